//! `validate`, on what a file can hold.

use taintgate_base::yaml::Limits;

use super::*;
use crate::analyse::{Manifest, validate::Validation};

fn validate(text: &str) -> anyhow::Result<Value> {
    let mut manifest = Manifest::default();
    manifest.add(text, Limits::LARGE)?;
    Ok(json!(Validation::of(manifest, Cluster::default().now())))
}

#[test]
fn each_error_is_a_finding_with_its_own_fix() {
    let result = validate(&policy("gate", &["agent"], json!({"mdoe": "Startup", "dryRnu": true})).to_string()).unwrap();
    let said: Vec<[&str; 2]> =
        items(&result["findings"]).iter().map(|found| [text(&found["message"]), text(&found["fix"])]).collect();
    assert_eq!(said, [["unknown field spec.dryRnu", "write dryRun"], ["unknown field spec.mdoe", "write mode"]]);
}

#[test]
fn another_groups_daemon_set_is_not_the_one_that_a_policy_names() {
    let mut daemon_set = workload("DaemonSet", "agent", json!({}));
    let gate = policy("gate", &["agent"], json!({"injectTolerations": false}));
    assert_eq!(
        findings(&validate(&format!("{gate}{daemon_set}")).unwrap()),
        ["TolerationMissing DaemonSet kube-system/agent"]
    );
    daemon_set["apiVersion"] = json!("apps.kruise.io/v1alpha1");
    let result = validate(&format!("{gate}{daemon_set}")).unwrap();
    assert_eq!(
        (findings(&result), text(&result["skipped"][0])),
        (vec![], "DaemonSets that are not in the files: kube-system/agent")
    );
}

#[test]
fn a_commit_that_looks_like_a_huge_number_is_a_string() {
    let file = "apiVersion: taintgate.dev/v1alpha1\nkind: NodeTaintPolicy\nmetadata:\n  name: gate\n  labels: {commit: 1234e567}\nspec: {resources: [a/b]}\n";
    assert_eq!(findings(&validate(file).unwrap()), NONE);
}

#[test]
fn a_list_of_more_objects_than_a_cluster_has_is_refused() {
    let error = validate(&format!("{{\"kind\": \"List\", \"items\": [{}1]}}", "1,".repeat(200_000))).unwrap_err();
    assert!(error.to_string().starts_with("a list has over 200000 items"), "{error}");
}
