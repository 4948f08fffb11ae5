//! The metrics and the alerts, judged by promtool.

use std::{fs, process::Command};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{process::Output, repository, tools::Kit};

use crate::site::template;

pub const ALERTS: &str = "deploy/helm/taintgate/files/alerts.yaml";
const ALERT_TESTS: &str = "tests/e2e/tests/install/alerts.test.yaml";

pub async fn promtool(args: &[&str], input: &str) -> Output {
    let mut promtool = Command::new(Kit::prometheus().program("promtool"));
    promtool.args(args).current_dir(repository(""));
    Output::of(promtool, input).await
}

pub fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).expect(path)
}

pub fn alerts() -> Vec<Value> {
    items(&api::documents(&read(ALERTS))[0]["groups"])
        .iter()
        .flat_map(|group| items(&group["rules"]))
        .cloned()
        .collect()
}

#[tokio::test]
async fn every_alert_passes_its_unit_tests() {
    promtool(&["check", "rules", ALERTS], "").await.ok();
    promtool(&["test", "rules", ALERT_TESTS], "").await.ok();
    let tests = read(ALERT_TESTS);
    for alert in alerts() {
        assert!(tests.contains(&format!("alertname=\"{}\"", text(&alert["alert"]))), "{} has no test", alert["alert"]);
    }
}

#[tokio::test]
async fn every_alert_links_to_a_section_of_the_runbook_that_names_it() {
    let url = "https://wiki.example.com/taintgate";
    let values = json!({"metrics": {"prometheusRule": {"enabled": true}, "runbookUrl": url}, "fence": {"enabled": true}, "monitor": {"enabled": true}});
    let objects = api::documents(&template(values, &[]).await.ok());
    let groups = objects
        .iter()
        .filter(|object| object["kind"] == "PrometheusRule")
        .flat_map(|object| items(&object["spec"]["groups"]));
    let (rules, runbook) = (Vec::from_iter(groups.flat_map(|group| items(&group["rules"]))), read("docs/runbook.md"));
    assert_eq!(rules.len(), alerts().len() + 5);
    for rule in rules {
        let link =
            |section: &str| format!("{url}#{}", section.lines().next().unwrap().to_lowercase().replace(' ', "-"));
        let section = runbook.split("\n## ").find(|section| rule["annotations"]["runbook_url"] == link(section));
        assert!(section.is_some_and(|section| section.contains(text(&rule["alert"]))), "{rule}");
    }
}

#[tokio::test]
async fn requirement_labels_are_bounded_stay_text_and_end_with_their_requirement() {
    let world = World::with(Options::api_only()).await;
    world.join(node("a")).await;
    let odd = json!([{"type": "Odd", "messageExcludes": "\"}\\\n".repeat(60)}]);
    let resources: Vec<String> = (0..30).map(|number| format!("example.com/r{number}")).collect();
    world.enforce([policy("network", &[]).spec(json!({"conditions": odd, "resources": resources}))]).await;
    let series = async |family: &str| {
        let scrape = world.operator().http("/metrics").await.1;
        scrape.lines().filter(|line| line.starts_with(family)).map(str::to_owned).collect::<Vec<_>>()
    };
    let (waiting, waits) = ("taintgate_policy_waiting_nodes{", "taintgate_requirement_wait_seconds_count{");
    eventually("the series", [17, 17], async || [series(waiting).await.len(), series(waits).await.len()]).await;
    assert!(
        series(waiting).await.iter().any(|line| line.ends_with(r#"requirement="other",reason="ResourceMissing"} 15"#))
    );
    assert!(series(waiting).await.iter().all(|line| line.len() < 350));
    promtool(&["check", "metrics"], &world.operator().http("/metrics").await.1).await.ok();
    world.edit_policy("network", json!({"resources": null})).await;
    eventually("the series", [1, 1], async || [series(waiting).await.len(), series(waits).await.len()]).await;
}
