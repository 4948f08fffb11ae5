//! Policies: what they refuse, and how they hold back a storm.

use taintgate_e2e::prelude::*;

use crate::lab::*;

#[tokio::test]
async fn the_budget_admits_one_node_at_a_time_and_none_while_too_few_are_healthy() {
    let lab = Lab::bare(fence_policy().spec(json!({"minHealthy": "51%", "maxConcurrent": 1, "paused": true}))).await;
    lab.join(node("well-0")).await;
    for name in ["a", "b", "c"] {
        lab.dead_node(node(name)).await;
    }
    let policy = async || lab.api.get(&format!("{FENCE_POLICIES}/all")).await["status"].take();
    let counts = async || policy().await["nodes"].take();
    eventually("the counts", json!({"governed": 4, "healthy": 1, "fencing": 0}), counts).await;
    assert!(lab.api.list(FENCES).await.is_empty() && policy().await["conditions"][0]["reason"] == "Paused");

    lab.edit_fence_policy(json!({"paused": false})).await;
    for name in ["a", "b", "c"] {
        assert!(lab.expect_fence(name, "Suspect", "TooFewHealthy").await.contains("fewer than 3"));
    }
    for name in ["well-1", "well-2", "well-3"] {
        lab.join(node(name)).await;
    }
    // A node that can only wait for a person keeps no other waiting.
    for name in ["a", "b", "c"] {
        lab.expect_fence(name, "Admitted", "NoProof").await;
    }

    let reads = || lab.proxy.count(|call| call.is_list_of("pods"));
    let before = reads();
    stays("few reads for them", true, Duration::from_secs(5), async || reads() <= before + 9).await;

    // A machine that is off holds the place until its clean-up ends.
    let attachment = lab.attach("c").await;
    lab.confirm_off("c").await;
    lab.expect_fence("c", "OutOfService", "VolumesRemain").await;
    lab.set_ready("a", "True").await;
    lab.expect_released("a").await;
    lab.dead_node(node("d")).await;
    lab.expect_fence("d", "Suspect", "MaxConcurrent").await;
    assert!(lab.kubectl(&["get", "nodefences"]).await.ok().contains("MaxConcurrent"));
    lab.api.delete(&attachment).await;
    lab.expect_fence("d", "Admitted", "NoProof").await;

    for name in ["master-0", "master-1", "master-2"] {
        lab.api.create(&node(name).labelled("node-role.kubernetes.io/control-plane", "")).await;
    }
    lab.set_ready("master-0", "Unknown").await;
    eventually("the counts", json!({"governed": 11, "healthy": 7, "fencing": 0}), counts).await;
    assert!(lab.fence("master-0").await.is_null());
    lab.edit_fence_policy(json!({"controlPlane": true, "maxConcurrent": 5})).await;
    lab.expect_fence("master-0", "Admitted", "NoProof").await;
    lab.confirm_off("master-0").await;
    lab.expect_fence("master-0", "Drained", "NodeUnhealthy").await;
    lab.set_ready("master-1", "Unknown").await;
    assert!(lab.expect_fence("master-1", "Suspect", "ControlPlane").await.contains("fix the others first"));
}

#[tokio::test]
async fn a_policy_that_cannot_be_safe_is_refused_with_the_reason() {
    let lab = Lab::bare(fence_policy()).await;
    let cases = [
        (json!({"proofs": {"margin": "1999ms"}}), "a margin below 2s cannot be safe"),
        (json!({"proofs": {"cloudSettle": "5s"}}), "a cloudSettle below 10s cannot be safe"),
        (json!({"unhealthy": [{"type": "Ready", "status": "True"}]}), "every healthy node"),
        (json!({"releaseAfter": "-1m"}), "must be a duration"),
        (json!({"minHealthy": "150%"}), "from 0% to 100%"),
    ];
    for (spec, reason) in cases {
        let refusal = lab.api.try_patch(&format!("{FENCE_POLICIES}/all"), &json!({"spec": spec})).await.unwrap_err();
        assert!(refusal.message.contains(reason), "{}", refusal.message);
    }

    // The controller checks too, for a policy that was stored under another CRD.
    lab.dead_node(node("n0")).await;
    lab.expect_fence("n0", "Admitted", "NoProof").await;
    lab.proxy.inject(|_| Fault::Replace(r#""margin":"2s""#, r#""margin":"0s""#));
    lab.proxy.cut();
    lab.edit_fence_policy(json!({"releaseAfter": "3s"})).await;
    assert!(lab.expect_fence("n0", "Admitted", "PolicyInvalid").await.contains("spec.proofs.margin cannot be safe"));
    lab.confirm_off("n0").await;
    stays("the taints", [SUSPECT], QUIET, async || lab.fencing("n0").await).await;
    let reason = async || condition_of(&lab.api.get(&format!("{FENCE_POLICIES}/all")).await, "Ready")["reason"].clone();
    eventually("the policy's status", "Invalid", reason).await;
}
