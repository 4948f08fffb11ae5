//! `kubectl ntp confirm-off`, and `why` on a fenced node.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, process::Output};

use crate::{lab::*, machine::renew_lease};

async fn ntp(lab: &Lab, args: &[&str], input: &str) -> Output {
    let mut command = lab.command(binary("kubectl-ntp"));
    command.args(args).arg("--kubeconfig").arg(&lab.cluster.kubeconfig);
    Output::of(command, input).await
}

#[tokio::test]
async fn confirm_off_explains_the_risk_and_asks_and_why_follows_the_episode() {
    let mut lab = Lab::bare(fence_policy().spec(json!({"nodeSelector": {"matchLabels": {"pool": "db"}}}))).await;
    lab.join(node("well")).await;
    lab.dead_node(node("n0").labelled("pool", "db")).await;
    lab.attach("n0").await;
    lab.expect_fence("n0", "Admitted", "NoProof").await;

    let why = ntp(&lab, &["why", "n0"], "").await;
    assert!(why.code == Some(1) && why.stdout.starts_with("n0 is held"), "{why:?}");
    assert!(why.stdout.contains("fencing (policy all): Admitted") && why.stdout.contains("kubectl ntp confirm-off n0"));
    assert!(!ntp(&lab, &["why", "well"], "").await.ok().contains("fencing"));

    let refused: [(&[&str], &str, &str); 6] = [
        (&["n0"], "", "two writers"),
        (&["n0"], "y\n", "nothing was confirmed"),
        (&["n0", "--yes", "--node-uid=another"], "", "for the Node UID"),
        (&["n0", "--yes", "--episode=another"], "", "for the episode"),
        (&["well", "--yes"], "", "well is Ready"),
        (&["absent", "--yes"], "", "cannot read the node absent"),
    ];
    for (args, input, reason) in refused {
        assert!(ntp(&lab, &[&["confirm-off"], args].concat(), input).await.err().contains(reason), "{reason}");
    }
    assert_eq!(lab.fence("n0").await["spec"], json!({}));

    assert!(ntp(&lab, &["confirm-off", "node/n0"], "n0\n").await.ok().contains("n0 is confirmed off"));
    assert_eq!(lab.fence("n0").await["spec"]["confirmation"]["by"], "admin");
    lab.expect_fence("n0", "OutOfService", "VolumesRemain").await;
    let why: Value = serde_json::from_str(&ntp(&lab, &["why", "n0", "-o", "json"], "").await.stdout).unwrap();
    assert_eq!([&why["fencing"]["phase"], &why["fencing"]["proof"]], ["OutOfService", "Confirmation"]);
    assert!(ntp(&lab, &["confirm-off", "n0", "--yes"], "").await.err().contains("already proven off"));

    // The taint comes back while the proof stands, and no longer.
    let untaint = ["taint", "node", "n0", "node.kubernetes.io/out-of-service-"];
    lab.kubectl(&untaint).await.ok();
    lab.expect_event("n0", "TaintsChanged", "someone removed it").await;
    renew_lease(&lab.kubelet("n0")).await;
    lab.expect_event("n0", "FenceBlocked", "keep the machine off").await;
    let why = ntp(&lab, &["why", "n0"], "").await.stdout;
    assert!(why.contains("NodeReturned") && !why.contains("check the CSI driver"), "{why}");
    lab.kubectl(&untaint).await.ok();
    lab.expect_event("n0", "FenceBlocked", "is not added again").await;
    assert_eq!(lab.fencing("n0").await, [SUSPECT, QUARANTINE]);

    // A node that no policy selects has no NodeFence until it is confirmed, and a refusal leaves none.
    lab.set_ready("well", "Unknown").await;
    assert!(ntp(&lab, &["confirm-off", "well", "--yes", "--node-uid=another"], "").await.err().contains("Node UID"));
    assert!(lab.fence("well").await.is_null());
    lab.controller.kill();
    let (refused, ()) = tokio::join!(ntp(&lab, &["confirm-off", "well", "--yes"], ""), async {
        eventually("the NodeFence", false, async || lab.fence("well").await.is_null()).await;
        renew_lease(&lab.kubelet("well")).await;
        let status = json!({"status": {"phase": "Admitted"}});
        lab.api.patch(&format!("{FENCES}/well/status"), &status).await;
    });
    assert!(refused.err().contains("the machine was on") && lab.fence("well").await.is_null());
    lab.restart_controller().await;
    ntp(&lab, &["confirm-off", "well", "--yes"], "").await.ok();
    lab.expect_fence("well", "Drained", "NodeUnhealthy").await;
}

#[tokio::test]
async fn a_confirmation_under_a_paused_policy_warns_and_is_void_once_the_node_has_run() {
    let mut lab = Lab::bare(fence_policy().spec(json!({"paused": true}))).await;
    for name in ["renewed", "reported", "off"] {
        lab.dead_node(node(name)).await;
        let confirmed = ntp(&lab, &["confirm-off", name, "--yes"], "").await;
        assert!(confirmed.code == Some(0) && confirmed.stderr.contains("has no effect yet"), "{confirmed:?}");
    }
    lab.controller.kill();
    renew_lease(&lab.kubelet("renewed")).await;
    let ready = condition("Ready", "Unknown", "").merged(json!({"lastHeartbeatTime": "2099-01-01T00:00:00Z"}));
    lab.kubelet("reported").post_status(json!({"conditions": [ready]})).await;
    lab.edit_fence_policy(json!({"paused": false})).await;
    lab.restart_controller().await;

    lab.expect_fence("off", "Drained", "NodeUnhealthy").await;
    for name in ["renewed", "reported"] {
        lab.expect_event(name, "ProofVoided", "Confirmation").await;
        assert!(lab.expect_fence(name, "Admitted", "NoProof").await.contains("the machine was on"));
        assert_eq!(lab.fencing(name).await, [SUSPECT]);
    }
}
