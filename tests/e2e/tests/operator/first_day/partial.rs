//! A user who may read only part of the cluster.

use super::*;

#[tokio::test]
async fn the_answer_says_what_was_left_out_and_a_guard_fails() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let rbac = |kind: &str, rest: Value| {
        let scope = if kind.starts_with("Cluster") {
            json!({"name": "viewer"})
        } else {
            json!({"name": "viewer", "namespace": "kube-system"})
        };
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": scope}).merged(rest)
    };
    let listing = |group: &str, resource: &str| json!({"rules": [{"apiGroups": [group], "resources": [resource], "verbs": ["list"]}]});
    let binding = |kind: &str| {
        let subjects = json!([{"kind": "ServiceAccount", "name": "viewer", "namespace": "default"}]);
        json!({"subjects": subjects, "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "viewer"}})
    };
    let [agent, _] = cilium();
    let objects = [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "viewer", "namespace": "default"}}),
        rbac("ClusterRole", listing("", "nodes")),
        rbac("ClusterRoleBinding", binding("ClusterRole")),
        rbac("Role", listing("apps", "daemonsets")),
        rbac("RoleBinding", binding("Role")),
        agent,
    ];
    for object in &objects {
        cluster.api.apply(object).await;
    }
    cluster.join(node("n1")).await;
    let kubeconfig = cluster.write_kubeconfig(&cluster.url, &cluster.token("default", "viewer").await, "default");
    let run = async |args: &[&str], input: &str| {
        let mut command = cluster.command(binary("kubectl-ntp"));
        command.args(args).arg("--kubeconfig").arg(&kubeconfig);
        Output::of(command, input).await
    };

    let init = found("the rights", async || {
        Some(run(&["init"], "").await)
            .filter(|output| output.stdout.contains("name: cilium") && !output.stderr.contains("list nodes"))
    })
    .await;
    let gaps = [
        "daemonsets outside kube-system",
        "cannot list pods in kube-system",
        "cannot list deployments",
        "add this RBAC rule",
    ];
    assert_says(&init.stderr, &gaps);
    assert_says(&init.stdout, &["WARNING: not checked:"]);
    assert_eq!(init.code, Some(1));
    let plan = run(&["plan", "-f", "-"], &init.stdout).await.ok();
    assert_says(&plan, &gaps);
    assert_says(
        &plan,
        &["NotChecked:", "Would taint 0 nodes.", "nodes like n1: held", "No findings in what was checked."],
    );
    for (guard, said) in [("--strict", "--strict fails"), ("--max-tainted=100%", "cannot be counted")] {
        let guarded = run(&["plan", guard, "-f", "-"], &init.stdout).await;
        assert_eq!(guarded.code, Some(1), "{guarded:?}");
        assert_says(&guarded.stdout, &[said]);
    }
}
