//! The README's policy on the chart's default values, through all that befalls an agent: no window, and no needless taint.

use taintgate_e2e::{assert_says, ntp, prelude::*, readme_policy};
use taintgate_testbed::{kubelet::Kubelet, process::Signal};

use crate::{
    pods::Replica,
    site::{GATE, Site},
};

const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";

/// A cluster whose agent came with no toleration, and whose node `old` has been released.
struct Cluster {
    site: Site,
    replica: Replica,
    /// As its owner keeps it.
    agent: Value,
    old: Kubelet,
}

impl Cluster {
    async fn start() -> Self {
        let ((site, replica), policy) = (Site::install(json!({})).await, readme_policy());
        assert_eq!(policy["spec"].as_object().unwrap().keys().collect::<Vec<_>>(), ["daemonSets"]);
        let agent = daemon_set(text(&policy["spec"]["daemonSets"][0]["name"]));
        site.apply([agent.clone()]).await;
        site.enforce([policy]).await;
        ntp(&site, &["tolerate", "network", "--yes"]).await.ok();
        site.expect_admitted(&node("old"), [GATE]).await;
        let cluster = Self { old: site.join(node("old")).await, site, replica, agent };
        cluster.release(&cluster.old).await;
        cluster
    }

    fn name(&self) -> &str {
        api::name(&self.agent)
    }

    async fn release(&self, kubelet: &Kubelet) {
        kubelet.start(self.name()).await;
        self.site.expect_taints(&kubelet.name, NONE).await;
    }

    async fn kubectl(&self, line: &str) -> String {
        let output = self.site.kubectl(&line.split(' ').chain(["--namespace=kube-system"]).collect::<Vec<_>>()).await;
        let said = output.stderr.clone();
        output.ok();
        said
    }

    /// A node that joins now is held from its creation on, for this reason.
    async fn expect_held(&self, name: &str, reason: &str) -> Kubelet {
        let kubelet = self.site.join(node(name)).await;
        self.site.expect_waiting("network", name, reason).await;
        assert_eq!(self.site.taint_history(name).await, [GATE]);
        kubelet
    }

    async fn expect_old_untouched(&self) {
        stays("the running node's taints", [GATE, ""], QUIET, async || self.site.taint_history("old").await).await;
    }

    /// Ends the old node's pod, and starts the one that replaces it.
    async fn replace_pod(&self) {
        let is_ending = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
        let ending =
            found("the pod to end", async || self.old.pods(self.name()).await.into_iter().find(is_ending)).await;
        self.site.expect_counts("network", [1, 0, 0, 0]).await;
        self.site.api.delete(&api::pod_path(&ending)).await;
        self.old.start(self.name()).await;
        self.site.expect_counts("network", [1, 1, 0, 0]).await;
    }
}

#[tokio::test]
async fn a_rollout_a_kubelets_restart_and_a_rollback_taint_no_running_node_and_leave_new_ones_held() {
    let cluster = Cluster::start().await;
    cluster.kubectl(&format!("rollout restart daemonset {}", cluster.name())).await;
    cluster.replace_pod().await;
    cluster.expect_old_untouched().await;

    cluster.old.restart(cluster.name()).await;
    cluster.expect_old_untouched().await;

    // The first revision has no toleration.
    cluster.kubectl(&format!("rollout undo daemonset {} --to-revision=1", cluster.name())).await;
    cluster.replace_pod().await;
    let new = cluster.site.join(node("new")).await;
    new.fail(cluster.name()).await;
    cluster.site.expect_waiting("network", "new", "PodNotReady").await;
    assert_eq!(cluster.site.taint_history("new").await, [GATE]);
    cluster.release(&new).await;
    cluster.expect_old_untouched().await;
    assert_eq!(ntp(&cluster.site, &["check"]).await.stdout, "No findings.\n");
}

#[tokio::test]
async fn a_reinstall_and_a_typo_taint_no_running_node_and_leave_new_ones_held() {
    let cluster = Cluster::start().await;
    let site = &cluster.site;
    cluster.kubectl(&format!("delete daemonset {}", cluster.name())).await;
    site.expect_condition("network", "Ready", "False", "DaemonSetNotFound").await;
    let during = cluster.expect_held("during", "DaemonSetNotFound").await;
    site.apply([cluster.agent.clone()]).await;
    cluster.release(&during).await;
    cluster.expect_old_untouched().await;

    let (right, mut policy) = (cluster.name(), readme_policy());
    policy["spec"]["daemonSets"][0]["name"] = json!(format!("{right}s"));
    let applied = site.kubectl_with_input(&["apply", "-f", "-"], &policy.to_string()).await;
    assert_says(
        &applied.stderr,
        &[&format!("{right}s does not exist, so new nodes are held"), &format!("kube-system/{right},")],
    );
    site.observed("network").await;
    let misspelt = cluster.expect_held("misspelt", "DaemonSetNotFound").await;
    cluster.expect_old_untouched().await;
    site.apply([readme_policy()]).await;
    cluster.release(&misspelt).await;
}

#[tokio::test]
async fn in_a_scale_up_each_autoscaler_is_told_that_the_node_is_starting() {
    let cluster = Cluster::start().await;
    let site = &cluster.site;
    let scaled = cluster.expect_held("scaled", "PodNotReady").await;
    assert!(has_marker(&site.nodes.of("scaled").await[0]));
    cluster.release(&scaled).await;
    assert!(site.nodes.of("scaled").await.iter().all(|node| has_marker(node) == (taints(node) == [GATE])));

    taintgate_e2e::install_karpenter_kind(site, "NodeClaim").await;
    let spec = json!({"startupTaints": [taint("theirs")], "requirements": [{"key": "cpu", "operator": "Gte", "values": ["2"]}]});
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "c"}, "spec": spec});
    site.api.create(&claim).await;
    let claim = site.api.get(&format!("{CLAIMS}/c")).await;
    assert_eq!(claim["spec"]["startupTaints"], json!([taint("theirs"), taint(GATE)]));

    // As Karpenter registers the node, the policy is gone already.
    let launched = site.join(node("launched").tainted(&[GATE, "karpenter.sh/unregistered:NoExecute"])).await;
    assert!(!has_marker(&site.node("launched").await));
    site.delete_policy("network").await;
    site.expect_taints("launched", ["karpenter.sh/unregistered:NoExecute"]).await;
    let registration =
        json!({"metadata": {"annotations": claim["metadata"]["annotations"]}, "spec": {"taints": [taint(GATE)]}});
    site.api.patch(&format!("{NODES}/{}", launched.name), &registration).await;
    site.expect_taints("launched", NONE).await;
}

#[tokio::test]
async fn a_hung_operator_refuses_no_write_and_delays_none_by_more_than_its_timeout() {
    let cluster = Cluster::start().await;
    let site = &cluster.site;
    let configuration =
        site.api.get("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/taintgate").await;
    for webhook in items(&configuration["webhooks"]) {
        assert!(webhook["failurePolicy"] == "Ignore" && webhook["timeoutSeconds"].as_u64() <= Some(2), "{webhook}");
    }
    let calls = async || {
        let metrics = site.kubectl(&["get", "--raw=/metrics"]).await.ok();
        let own = metrics.lines().filter(|line| {
            line.starts_with("apiserver_admission_webhook_request_total{") && line.contains("node-updates")
        });
        own.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum::<u32>()
    };
    cluster.replica.operator.signal(Signal::STOP);
    let before = calls().await;
    cluster.old.set_condition("Ready", "True", "").await;
    cluster.old.api.patch(&format!("{NODES}/old"), &json!({"metadata": {"labels": {"rack": "7"}}})).await;
    site.api.patch(&format!("{NODES}/old"), &json!({"metadata": {"annotations": {"note": "a"}}})).await;
    site.api.edit_taints("old", |taints| taints.push(taint("added"))).await.unwrap();
    assert_eq!(calls().await, before, "a heartbeat, a kubelet's write or one that opens nothing reached the webhook");

    site.label("old", "rack", Some("8")).await;
    assert_eq!(calls().await, before + 1);
    site.join(node("new")).await;
    site.apply([daemon_set("other"), open_for_an_hour("o")]).await;
}
