//! What is reported, and in what form.

use taintgate_e2e::prelude::*;
use taintgate_testbed::operator::binary;

use crate::{
    receiver::Receiver,
    scene::{Scene, logged},
};

/// Waits for the receiver's payload with this number, and returns it without the fields that differ on each run.
async fn payload(receiver: &Receiver, number: usize) -> Value {
    let mut payload = found("a payload", async || receiver.applied().get(number).cloned()).await;
    let [id, time] = ["deliveryId", "time"].map(|field| payload.as_object_mut().unwrap().remove(field).unwrap());
    assert_eq!(text(&id).len(), 32);
    assert!(text(&time).starts_with("20") && text(&time).ends_with('Z'), "{time}");
    payload
}

#[tokio::test]
async fn a_nodes_life_is_reported_in_the_classic_fields_and_the_new_ones() {
    let (scene, receiver) = (Scene::with_nodes(&[]).await, Receiver::start().await);
    let first = node("n1").annotated("old", "1").annotated("note", "1").annotated("taintgate.dev/state", "{}");
    let uid = scene.api.create(&first.tainted(&["gpu=a"])).await["metadata"]["uid"].clone();
    let monitor = scene.monitor(&["-endpoint", &format!("{}/hook?a=1", receiver.address), "-logging=true"]).await;
    let expected = |event: &str, more: Value| {
        json!({
            "node": "n1", "event": event, "uid": uid, "taintsAdded": [], "taintsRemoved": [],
            "labelsAdded": {}, "labelsUpdated": {}, "labelsDeleted": [],
            "annotationsAdded": {}, "annotationsUpdated": {}, "annotationsDeleted": [],
        })
        .merged(more)
    };
    let all = json!({
        "labelsAdded": {"kubernetes.io/hostname": "n1", "kubernetes.io/os": "linux"},
        "annotationsAdded": {"old": "1", "note": "1"}, "taintsAdded": [taint("gpu=a")],
    });
    assert_eq!(payload(&receiver, 0).await, expected("sync", all));
    let head = &receiver.posts()[0].head;
    assert_eq!((head.method.as_str(), &*head.uri.to_string()), ("POST", "/hook?a=1"));
    assert_eq!(head.headers["content-type"], "application/json");

    // Neither of these is reported, so the next payload is the one after them.
    scene.edit("n1", json!({"metadata": {"annotations": {"taintgate.dev/state": "[]"}}})).await;
    scene.edit("n1", json!({"spec": {"unschedulable": true}})).await;
    let hostile = "two\nlines \"quoted\" \u{1b}[31m \u{9b} \u{2028} \u{e9}";
    let timed = json!({"key": "gpu", "value": "b", "effect": "NoSchedule", "timeAdded": "2024-01-02T03:04:05Z"});
    let metadata = json!({
        "labels": {"pool": "", "kubernetes.io/os": "windows", "kubernetes.io/hostname": null},
        "annotations": {"new": hostile, "note": "2", "old": null},
    });
    scene.edit("n1", json!({"metadata": metadata, "spec": {"taints": [timed]}})).await;
    let change = json!({
        "labelsAdded": {"pool": ""}, "labelsUpdated": {"kubernetes.io/os": "windows"}, "labelsDeleted": ["kubernetes.io/hostname"],
        "annotationsAdded": {"new": hostile}, "annotationsUpdated": {"note": "2"}, "annotationsDeleted": ["old"],
        "taintsAdded": [timed], "taintsRemoved": [taint("gpu=a")],
    });
    assert_eq!(payload(&receiver, 1).await, expected("changed", change));
    found("the log to have it too", async || {
        logged(&monitor).into_iter().find(|report| report["annotationsAdded"]["new"] == hostile)
    })
    .await;
    assert!(!monitor.log().contains(['\u{1b}', '\u{9b}', '\u{2028}']));

    scene.remove("n1").await;
    let gone = json!({"labelsDeleted": ["kubernetes.io/os", "pool"], "annotationsDeleted": ["new", "note"], "taintsRemoved": [timed]});
    assert_eq!(payload(&receiver, 2).await, expected("deleted", gone));
    scene.api.create(&node("n1")).await;
    assert_eq!(payload(&receiver, 3).await["event"], "added");
    assert_eq!(monitor.metric("taintgate_monitor_nodes").await, Some(1.0));
    assert_eq!(monitor.http("/healthz").await.0, 200);
    assert!(monitor.stop().await.success());
}

#[tokio::test]
async fn filters_narrow_the_nodes_and_keys_and_the_replay_can_be_skipped() {
    let (scene, receiver) = (Scene::with_nodes(&["n1", "n2"]).await, Receiver::start().await);
    scene.label("n1", "pool", "gpu").await;
    let filters = ["--node-selector=pool in (gpu, tpu)", "--include-keys=a.io/*,pool", "--exclude-keys=*/beat"];
    let rest = ["--skip-replay", "--logging=false", "--endpoint", &receiver.address];
    let monitor = scene.monitor(&[&filters[..], &rest].concat()).await;

    scene.label("n2", "a.io/rack", "2").await;
    scene.label("n1", "a.io/beat", "1").await;
    let keys = json!({"a.io/rack": "1", "a.io/beat": "2", "b.io/rack": "1"});
    let taints = ["a.io/rack", "a.io/beat", "other"].map(taint);
    scene.edit("n1", json!({"metadata": {"labels": keys, "annotations": keys}, "spec": {"taints": taints}})).await;
    let first = payload(&receiver, 0).await;
    let added = ["labelsAdded", "annotationsAdded", "taintsAdded"].map(|field| &first[field]);
    assert_eq!(json!(added), json!([{"a.io/rack": "1"}, {"a.io/rack": "1"}, [taint("a.io/rack")]]));

    scene.label("n2", "pool", "tpu").await;
    scene.label("n1", "pool", "cpu").await;
    eventually("nodes to enter and leave", ["changed n1", "deleted n1", "added n2"], async || receiver.events(0)).await;
    assert_eq!(receiver.inventory()["n2"]["labels"], json!({"a.io/rack": "2", "pool": "tpu"}));
    assert_eq!(logged(&monitor), [] as [Value; 0]);
}

#[tokio::test]
async fn a_local_monitor_asks_for_its_own_node_alone_and_makes_up_for_a_lost_watch() {
    let (scene, receiver) = (Scene::with_nodes(&["other"]).await, Receiver::start().await);
    let proxy = Proxy::start(&scene).await;
    let program = binary("taintgate");
    let args = ["NODE_NAME=mine", program.to_str().unwrap(), "monitor", "-local", "-endpoint", &receiver.address];
    let monitor = Operator::spawn_program(&scene, "env".as_ref(), &scene.kubeconfig_for(&proxy), &args).ready().await;
    monitor.logs("no node named mine").await;

    scene.label("other", "a", "1").await;
    scene.api.create(&node("mine")).await;
    eventually("its node", ["added mine"], async || receiver.events(0)).await;

    proxy.inject(|call| if call.is_watch() { Fault::Expire } else { Fault::Refuse(500) });
    proxy.cut();
    eventually("the watch to break", Some(0.0), async || monitor.metric("taintgate_monitor_watching").await).await;
    scene.remove("mine").await;
    scene.api.create(&node("mine")).await;
    found("a new list", async || (proxy.count(|call| call.is_list_of("nodes")) > 1).then_some(())).await;
    proxy.heal();
    eventually("what it missed", ["added mine", "deleted mine", "added mine"], async || receiver.events(0)).await;
    assert!(monitor.metric(r#"taintgate_monitor_errors_total{operation="watch"}"#).await > Some(0.0));
    assert_eq!(proxy.count(|call| !call.query.contains("fieldSelector=metadata.name%3Dmine")), 0);
}
