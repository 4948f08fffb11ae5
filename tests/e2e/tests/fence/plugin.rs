//! `kubectl ntp confirm-off`, and `why` on a fenced node.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, process::Output};

use crate::lab::*;

async fn ntp(lab: &Lab, args: &[&str], input: &str) -> Output {
    let mut command = lab.command(binary("kubectl-ntp"));
    command.args(args).arg("--kubeconfig").arg(&lab.cluster.kubeconfig);
    Output::of(command, input).await
}

#[tokio::test]
async fn confirm_off_explains_the_risk_and_asks_and_why_follows_the_episode() {
    let lab = Lab::bare(fence_policy().spec(json!({"nodeSelector": {"matchLabels": {"pool": "db"}}}))).await;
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

    // A node that no policy selects has no NodeFence until then.
    lab.set_ready("well", "Unknown").await;
    ntp(&lab, &["confirm-off", "well", "--yes"], "").await.ok();
    lab.expect_fence("well", "Drained", "NodeUnhealthy").await;
}
