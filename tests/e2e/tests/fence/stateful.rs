//! A StatefulSet's pod leaves a failed node, moved by Kubernetes' own controllers.

use taintgate_e2e::prelude::*;
use taintgate_testbed::history::{self, follow};

use crate::{lab::*, machine::Machine};

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

/// One pod, `NAME-0`, that prefers this node.
fn stateful_set(name: &str, node: &str) -> Value {
    let preference =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]}});
    let set = daemon_set(name).merged(json!({"kind": "StatefulSet"})).in_namespace("default");
    set.pod_spec(json!({"affinity": affinity}))
}

/// The machines on which the pod has started, in order.
fn starts(lab: &Lab, pod: &str) -> Vec<String> {
    lab.site.facts().starts.iter().filter(|(name, _)| name == pod).map(|(_, machine)| machine.clone()).collect()
}

/// Runs the set's pod on this node.
async fn place(lab: &Lab, set: Value, node: &str) {
    let is_open = async || items(&lab.node(node).await["spec"]["taints"]).is_empty();
    eventually("the node to open", true, is_open).await;
    lab.api.create(&set).await;
    eventually("the pod to start", [node], async || starts(lab, &format!("{}-0", api::name(&set)))).await;
}

async fn expect_moved_once(lab: &Lab, pod: &str) {
    eventually("the pod to start elsewhere", 2, async || starts(lab, pod).len()).await;
    assert_ne!(starts(lab, pod)[0], starts(lab, pod)[1]);
}

fn volume() -> [Value; 2] {
    let size = json!({"storage": "1Gi"});
    [
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"},
            "spec": {"capacity": size, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "disk.example.com", "volumeHandle": "1"}},
        }),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data", "namespace": "default"},
            "spec": {"volumeName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}},
        }),
    ]
}

#[tokio::test]
async fn a_pod_and_its_volume_leave_a_dead_node_after_proof_and_never_before_and_the_node_returns() {
    let mut options = Lab::full();
    options.controller_manager_flags =
        ["--node-monitor-grace-period=10s", "--node-monitor-period=1s"].map(Into::into).into();
    let lab = Lab::with(options, fence_policy()).await;
    let (attachments, attacher) = (History::record(&lab.api, ATTACHMENTS).await, lab.api.clone());
    let _csi_driver = follow(&lab.api, ATTACHMENTS, "0", move |_, attachment| {
        let (api, path) = (attacher.clone(), format!("{}/status", api::path_of(&attachment)));
        tokio::spawn(async move { api.try_patch(&path, &json!({"status": {"attached": true}})).await });
    });
    let attached_to = async || {
        lab.api
            .list(ATTACHMENTS)
            .await
            .iter()
            .map(|attachment| attachment["spec"]["nodeName"].clone())
            .collect::<Vec<_>>()
    };
    let mut kubelets = Vec::new();
    for name in ["n0", "n1"] {
        lab.join(node(name).annotated("volumes.kubernetes.io/controller-managed-attach-detach", "true")).await;
        kubelets.push(lab.site.run_kubelet(&lab, name));
    }
    lab.apply(volume()).await;
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    place(&lab, stateful_set("db", "n0").pod_spec(volumes), "n0").await;
    lab.kubelet("n0").post_status(json!({"volumesInUse": ["kubernetes.io/csi/disk.example.com^1"]})).await;
    eventually("the volume to attach", 1, async || items(&lab.node("n0").await["status"]["volumesAttached"]).len())
        .await;

    lab.site.power_off("n0");
    assert!(lab.expect_fence("n0", "Admitted", "NoProof").await.ends_with("kubectl ntp confirm-off n0"));
    // Longer than the margin, so that silence alone is shown to prove nothing.
    stays("the taints", [SUSPECT], Duration::from_secs(3), async || lab.fencing("n0").await).await;
    assert_eq!((starts(&lab, "db-0"), attached_to().await), (vec!["n0".to_owned()], vec![json!("n0")]));

    lab.confirm_off("n0").await;
    let confirmed = history::version(&lab.fence("n0").await);
    expect_moved_once(&lab, "db-0").await;
    eventually("the volume to follow", ["n1"], attached_to).await;
    lab.expect_fence("n0", "Drained", "NodeUnhealthy").await;
    assert_eq!(lab.fence("n0").await["status"]["proof"], "Confirmation");

    // One etcd orders the changes to all kinds of object.
    let nodes = lab.nodes.of("n0").await;
    let is_out = |node: &&Value| fencing_taints(node).contains(&OUT_OF_SERVICE.to_owned());
    let added = nodes.iter().find(is_out).map(history::version).unwrap();
    let removed = nodes
        .iter()
        .skip_while(|revision| !is_out(revision))
        .find(|revision| !is_out(revision))
        .map(history::version)
        .unwrap();
    let detached = attachments
        .all()
        .await
        .iter()
        .find(|revision| revision.kind == "DELETED")
        .map(|revision| history::version(&revision.object))
        .unwrap();
    assert!([confirmed, added, detached, removed].is_sorted(), "{:?}", [confirmed, added, detached, removed]);

    lab.kubelet("n0").reboot().await;
    lab.site.resume_kubelet("n0");
    lab.set_ready("n0", "True").await;
    lab.expect_released("n0").await;
    assert!(!lab.site.facts().two_copies);
    lab.expect_event("n0", "FenceOutOfService", "Confirmation").await;
    assert_eq!(lab.controller.metric(r#"taintgate_fence_transitions_total{phase="OutOfService"}"#).await, Some(1.0));
}

#[tokio::test]
async fn a_node_with_a_dead_kubelet_is_reset_once_and_its_pod_moves_once() {
    let lab = Lab::with(Lab::full(), fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;
    place(&lab, stateful_set("db", "n0"), "n0").await;

    lab.site.silence_kubelet("n0");
    lab.set_ready("n0", "Unknown").await;
    eventually("the reset", ["n0"], async || lab.site.resets()).await;

    expect_moved_once(&lab, "db-0").await;
    lab.expect_fence("n0", "Drained", "NodeUnhealthy").await;
    assert_eq!(lab.fence("n0").await["status"]["proof"], "Watchdog");
    assert!(lab.site.resets() == ["n0"] && !lab.site.facts().two_copies && !machines[0].watchdog.is_running());
}

#[tokio::test]
async fn two_of_five_that_are_cut_off_together_are_reset_before_their_pods_move() {
    let lab = Lab::with(Lab::full(), fence_policy()).await;
    let machines = Machine::armed::<5>(&lab).await;
    place(&lab, stateful_set("a", "n0"), "n0").await;
    place(&lab, stateful_set("b", "n1"), "n1").await;

    machines[..2].iter().for_each(Machine::cut_off);
    tokio::join!(lab.set_ready("n0", "Unknown"), lab.set_ready("n1", "Unknown"));
    tokio::join!(expect_moved_once(&lab, "a-0"), expect_moved_once(&lab, "b-0"));
    assert!(lab.site.resets() == ["n0", "n1"] && !lab.site.facts().two_copies);
    let resets = lab.site.facts().resets.clone();
    for (machine, reset_at) in resets {
        assert!(reset_at < lab.out_of_service_at(&machine).await.unwrap());
    }
}

/// The control: it shows that the oracle can see what the other tests say did not happen.
#[tokio::test]
async fn a_watchdog_that_never_fires_gives_two_copies() {
    let lab = Lab::with(Lab::full(), fence_policy()).await;
    let machines = Machine::armed::<2>(&lab).await;
    place(&lab, stateful_set("db", "n0"), "n0").await;

    lab.site.facts().broken_watchdogs = true;
    machines[0].cut_off();
    lab.set_ready("n0", "Unknown").await;
    expect_moved_once(&lab, "db-0").await;
    assert!(lab.site.facts().two_copies);
}
