//! An episode survives its controller, and ends safely when its objects go.

use taintgate_e2e::prelude::*;

use crate::lab::*;

#[tokio::test]
async fn a_controller_that_is_killed_in_each_phase_resumes() {
    let mut lab = Lab::bare(fence_policy().spec(json!({"maxConcurrent": 0, "releaseAfter": "1h"}))).await;
    lab.dead_node(node("n0").tainted(&["example.com/other"])).await;
    let pod = api::pod_path(&lab.api.create(&pod("db").spec(json!({"nodeName": "n0"}))).await);
    let attachment = lab.attach("n0").await;

    lab.expect_fence("n0", "Suspect", "MaxConcurrent").await;
    let reason = async || condition_of(&lab.api.get(&format!("{FENCE_POLICIES}/all")).await, "Ready")["reason"].clone();
    eventually("the policy's status", "CannotFence", reason).await;
    lab.restart_controller().await;
    lab.edit_fence_policy(json!({"maxConcurrent": 1})).await;
    lab.expect_fence("n0", "Admitted", "NoProof").await;
    lab.restart_controller().await;
    lab.confirm_off("n0").await;
    assert!(lab.expect_fence("n0", "Fencing", "EvictionPending").await.contains("default/db"));

    // This one dies between the taint and the status that would record it.
    lab.controller.kill();
    lab.api.request(http::Method::DELETE, &pod, "application/json", &Value::Null).await.unwrap();
    let is_record = |body: &[u8]| String::from_utf8_lossy(body).contains("OutOfService");
    lab.proxy.inject(move |call| if is_record(&call.body) { Fault::Hang } else { Fault::None });
    lab.restart_controller().await;
    eventually("the taint", [OUT_OF_SERVICE, SUSPECT, QUARANTINE], async || lab.fencing("n0").await).await;
    lab.controller.kill();
    lab.proxy.heal();
    lab.restart_controller().await;
    assert!(lab.expect_fence("n0", "OutOfService", "PodsRemain").await.contains("default/db"));
    lab.api.delete(&pod).await;
    assert!(lab.expect_fence("n0", "OutOfService", "VolumesRemain").await.contains("disk-of-n0"));
    let series = r#"taintgate_fence_nodes{phase="OutOfService",reason="VolumesRemain"}"#;
    eventually("the gauge", Some(1.0), async || lab.controller.metric(series).await).await;

    lab.restart_controller().await;
    lab.api.delete(&attachment).await;
    lab.expect_fence("n0", "Drained", "NodeUnhealthy").await;
    lab.restart_controller().await;
    lab.set_ready("n0", "True").await;
    lab.expect_fence("n0", "Recovering", "Holding").await;
    lab.restart_controller().await;
    lab.edit_fence_policy(json!({"releaseAfter": "1s"})).await;
    lab.expect_released("n0").await;

    let history: Vec<String> =
        lab.taint_history("n0").await.iter().map(|taints| taints.replacen("example.com/other", "", 1)).collect();
    let (suspect, quarantined) = (format!(",{SUSPECT}"), format!(",{SUSPECT},{QUARANTINE}"));
    assert_eq!(history, ["", &suspect, &quarantined, &format!(",{OUT_OF_SERVICE}{quarantined}"), &quarantined, ""]);
    assert_eq!(lab.taints("n0").await, ["example.com/other"]);
}

#[tokio::test]
async fn an_episode_ends_safely_when_its_fence_its_node_or_its_policy_is_deleted() {
    let lab = Lab::bare(fence_policy()).await;
    let names = ["deleted", "forced", "gone", "foreign"];
    for name in names {
        lab.dead_node(node(name).tainted(if name == "foreign" { &[OUT_OF_SERVICE] } else { &[] })).await;
        lab.attach(name).await;
        lab.confirm_off(name).await;
    }
    for name in names {
        lab.expect_fence(name, "OutOfService", "VolumesRemain").await;
    }

    // Taints that have lost their NodeFence get another, which finishes the drain.
    lab.controller.kill();
    lab.api.patch(&format!("{FENCES}/forced"), &json!({"metadata": {"finalizers": []}})).await;
    lab.api.delete(&format!("{FENCES}/forced")).await;
    lab.edit_fence_policy(json!({"paused": true})).await;
    let _controller = lab.another_controller(&["--leader-election"]).await;
    lab.expect_fence("forced", "OutOfService", "VolumesRemain").await;

    lab.api.delete(&format!("{FENCES}/deleted")).await;
    lab.expect_released("deleted").await;
    lab.api.delete(&format!("{NODES}/gone")).await;
    lab.expect_released("gone").await;
    lab.api.delete(&format!("{FENCES}/foreign")).await;
    eventually("the fence to go", Value::Null, async || lab.fence("foreign").await).await;
    assert_eq!(lab.fencing("foreign").await, [OUT_OF_SERVICE]);

    lab.edit_fence_policy(json!({"paused": false})).await;
    lab.expect_fence("deleted", "Admitted", "NoProof").await;
    lab.api.delete(&format!("{FENCE_POLICIES}/all")).await;
    lab.expect_released("deleted").await;
    assert_eq!(lab.phase_and_reason("forced").await, ["OutOfService", "VolumesRemain"]);

    // A person needs no policy, and a name that is no node's leaves nothing behind but the reason.
    for name in ["deleted", "misspelt"] {
        let fence = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "metadata": {"name": name}, "spec": {}});
        lab.api.create(&fence).await;
    }
    lab.expect_fence("deleted", "Suspect", "TooFewHealthy").await;
    lab.expect_event("misspelt", "FenceEnding", "no Node of this name").await;
    lab.expect_released("misspelt").await;
}

#[tokio::test]
async fn a_new_controller_waits_for_a_crd_that_is_missing() {
    let lab = Lab::bare(fence_policy()).await;
    lab.api.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodefenceagents.taintgate.dev").await;
    let served = async || lab.api.get("/openapi/v3/apis/taintgate.dev/v1alpha1").await.to_string();
    eventually("the CRD to go", false, async || served().await.contains("v1alpha1.NodeFenceAgent")).await;
    let controller = lab.spawn_controller(&[]);
    controller.logs("the CRD nodefenceagents.taintgate.dev is not installed; run: taintgate crds").await;
    assert_eq!(controller.http("/readyz").await.0, 503);

    lab.install_crds().await;
    controller.ready().await;
}
