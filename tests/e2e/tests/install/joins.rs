//! A hundred nodes join under waiting pods, in each way that could leave a window.

use std::cell::RefCell;

use taintgate_e2e::{joins::early_binds, prelude::*};

use crate::site::{GATE, Site};

const JOINS: usize = 100;
const THEIRS: &str = "setup.example.com/mirror";

/// On a busy machine a late answer would count as none.
fn patient() -> Value {
    json!({"webhook": {"timeoutSeconds": 30}})
}

async fn gate(site: &Site, spec: Value) {
    site.enforce([daemon_set("agent").tolerating(&[GATE]), policy("network", &["agent"]).spec(spec)]).await;
}

async fn lift(site: &Site, node: &str, key: &str) {
    site.api.edit_taints(node, |taints| taints.retain(|taint| taint["key"] != key)).await.unwrap();
}

/// The operator's own writes are held back while the nodes join, so only the webhook can close a gate.
async fn early_binds_behind(site: &Site, join: impl AsyncFn(Value)) -> usize {
    site.proxy.inject(|call| if call.is_node_write() { Fault::Refuse(500) } else { Fault::None });
    early_binds(site, JOINS, 1, join, async || site.proxy.heal()).await
}

#[tokio::test]
async fn behind_an_unknown_startup_taint_no_workload_binds_early() {
    let (site, _replica) = Site::install(patient()).await;
    gate(&site, json!({})).await;
    let join = async |node: Value| {
        let name = site.join(node.tainted(&[THEIRS])).await.name;
        assert_eq!(site.taints(&name).await, [THEIRS]);
        lift(&site, &name, THEIRS).await;
    };
    assert_eq!(early_binds_behind(&site, join).await, 0);
}

#[tokio::test]
async fn behind_a_late_label_no_workload_binds_early_and_no_kubelet_is_refused() {
    let (site, _replica) = Site::install(patient()).await;
    gate(&site, json!({"nodeSelector": {"matchLabels": {"pool": "late"}}})).await;
    // Workloads ask for the label too.
    let selector = ("scheduler.alpha.kubernetes.io/node-selector", "pool=late");
    site.api.patch("/api/v1/namespaces/default", &json!({}).annotated(selector.0, selector.1)).await;
    let join = async |node: Value| site.label(&site.join(node).await.name, "pool", Some("late")).await;
    assert_eq!(early_binds_behind(&site, join).await, 0);

    let kubelet = site.join(node("own")).await;
    kubelet.api.patch(&format!("{NODES}/own"), &json!({}).labelled("pool", "late")).await;
    site.expect_taints("own", [GATE]).await;
}

#[tokio::test]
async fn since_1_34_with_the_operator_down_no_workload_binds_early() {
    let (site, replica) = Site::install(json!({})).await;
    gate(&site, json!({})).await;
    drop(replica);
    site.expect_admitted(&node("probe"), [GATE]).await;
    let back = RefCell::new(None);
    let join = async |node: Value| drop(site.join(node).await);
    assert_eq!(early_binds(&site, JOINS, 1, join, async || drop(back.replace(Some(site.replica().await)))).await, 0);
}

#[tokio::test]
async fn a_startup_taint_whose_own_agent_the_gate_keeps_out_goes_first_and_leaves_no_window() {
    let (site, _replica) = Site::install(patient()).await;
    let theirs = "watcher.example.com/not-ready";
    site.apply([daemon_set("watcher").tolerating(&[theirs])]).await;
    gate(&site, json!({})).await;
    let kubelet = site.join(node("n1").tainted(&[theirs])).await;
    kubelet.start("watcher").await;
    lift(&site, "n1", theirs).await;
    kubelet.start("agent").await;
    site.expect_taints("n1", NONE).await;
    assert_eq!(site.taint_history("n1").await, [theirs, GATE, ""]);
}
