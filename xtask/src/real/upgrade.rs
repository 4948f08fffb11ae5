//! `helm upgrade` from the previous release, whose replicas run beside the new ones meanwhile, and then `helm uninstall`, with a node held throughout.

use std::cell::Cell;

use taintgate_e2e::prelude::*;

use super::{
    lab::{CNI, IMAGE, LEASE, Lab, NAMESPACE, OPERATORS, WORKER, agent, chart, container, is_ready},
    previous::{self, COMMIT},
};
use crate::image::VERSION;

const DEDICATED: &str = "taintgate.dev/dedicated";
const LOGS: &str = "taintgate.dev/logs";
const STORAGE: &str = "taintgate.dev/storage";

pub async fn play(lab: &Lab) {
    let previous = previous::locate().expect("the previous release");
    let mut machine = lab.machine(WORKER);
    machine.images.push(previous.image);
    let worker = lab.install_on(&machine, &previous.chart, &[&format!("--set=image.tag={COMMIT}")]).await;
    lab.enforce([
        agent(CNI).tolerating_all(),
        agent("disks").tolerating_all(),
        policy("network", &[CNI]).spec(json!({"publishCondition": true})),
        policy("storage", &["disks"]),
        agent("intolerant"),
        policy("unawaited", &["intolerant"]),
        policy("logs", &[]).spec(json!({"csiDrivers": ["logs.example.com"]})),
        policy("dedicated", &[]).spec(json!({"mode": "Always", "nodeSelector": {"matchLabels": {"pool": WORKER}}})),
    ])
    .await;
    lab.make_ready(&worker, CNI).await;
    lab.expect_taints(WORKER, [DEDICATED, LOGS, STORAGE]).await;
    let before = lab.taint_history(WORKER).await;
    lab.say(&format!("{COMMIT} has opened one gate, holds two, and has dedicated the node"));

    let old_image = container(&lab.expect_operators(2).await[0])["imageID"].clone();
    let crds = chart().join("crds");
    lab.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds.to_string_lossy()]).await.ok();
    let generations = async || {
        let agents = lab.api.list("/apis/apps/v1/namespaces/kube-system/daemonsets").await;
        agents.iter().map(|agent| agent["metadata"]["generation"].clone()).collect::<Vec<_>>()
    };
    let generations_before = generations().await;
    let is_new = |pod: &Value| is_ready(pod) && pod["spec"]["containers"][0]["image"] == format!("{IMAGE}:{VERSION}");
    let new = async || Some(lab.api.list(OPERATORS).await).filter(|pods| pods.len() == 2 && pods.iter().all(is_new));
    let upgrade = async {
        lab.release("upgrade", &chart(), &["--reset-then-reuse-values", &format!("--set=image.tag={VERSION}")]).await;
        found("the new replicas alone", new).await
    };
    // The label shows that the webhook has answered, where the taint could be the admission policy's.
    let (probe, joins, cut_off) = (node("probe").labelled("taintgate.dev/probe", "sent"), Cell::new(0), Cell::new(0));
    let keep_joining = async {
        loop {
            let admitted = lab.api.dry_run(&probe).await.expect("a node to be admitted");
            if admitted["metadata"]["labels"]["taintgate.dev/probe"] != "answered" {
                // Each of the two old replicas exits with the API server's connection open, and so can cut off a call.
                let error = last_failed_call(lab);
                let is_cut_off = error.ends_with("connection reset by peer") || error.ends_with(": EOF");
                assert!(is_cut_off && cut_off.replace(cut_off.get() + 1) < 2, "join {}: {error}", joins.get());
                continue;
            }
            assert!(taints(&admitted).contains(&LOGS.to_owned()));
            joins.set(joins.get() + 1);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let pods = tokio::select! {
        pods = upgrade => pods,
        () = keep_joining => unreachable!(),
    };
    assert!(pods[0]["spec"]["containers"][0]["args"].to_string().contains("--webhook-cert-secret"));
    lab.say(&format!(
        "the webhook answered {} joins while its certificate's source changed, and an old replica's exit cut off {}",
        joins.get(),
        cut_off.get()
    ));
    assert_ne!(container(&pods[0])["imageID"], old_image, "the two releases have one image");
    let leads = async || {
        let lease = lab.api.get(LEASE).await;
        pods.iter().any(|pod| text(&lease["spec"]["holderIdentity"]).starts_with(api::name(pod)))
    };
    eventually("a new replica to lead", true, leads).await;
    lab.make_ready(&worker, "disks").await;
    lab.expect_taints(WORKER, [DEDICATED, LOGS]).await;
    assert_eq!(lab.taint_history(WORKER).await, [before, vec![format!("{DEDICATED},{LOGS}")]].concat());
    assert_eq!(generations().await, generations_before);
    lab.say("the upgrade changed no taint and rolled no agent, and the new release opened a gate that the old one had closed");

    let marks = |node: &Value| {
        [&node["metadata"]["annotations"], &node["status"]["conditions"]]
            .map(|part| part.to_string().contains("taintgate"))
    };
    assert_eq!(marks(&lab.node(WORKER).await), [true; 2]);
    lab.helm_in(NAMESPACE, &["uninstall", "taintgate", "--wait", "--timeout=10m"], "").await.ok();
    let is_job = |pod: &Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "cleanup";
    let jobs: Vec<Value> = lab.pods.all().await.into_iter().map(|revision| revision.object).filter(is_job).collect();
    assert!(jobs.iter().all(|pod| api::name(pod) == api::name(&jobs[0])), "the Job had to try again");
    assert_eq!(container(jobs.last().expect("the Job's pod"))["state"]["terminated"]["exitCode"], 0);
    let node = lab.node(WORKER).await;
    assert_eq!(taints(&node), NONE);
    assert_eq!(marks(&node), [false; 2], "{node}");
    assert_eq!(lab.api.list(POLICIES).await.len(), 5, "the policies are not the chart's");
    eventually("taintgate's processes", "", async || worker.run("pidof taintgate kubectl-ntp || true").await).await;
    lab.say("the uninstall Job ran as a pod, and left the node clean");
}

/// What the API server has logged of the last webhook call that it skipped.
fn last_failed_call(lab: &Lab) -> String {
    let log = std::fs::read_to_string(lab.credentials().join("kube-apiserver.log")).unwrap_or_default();
    log.lines().rfind(|line| line.contains("Failed calling webhook, failing open")).unwrap_or_default().to_owned()
}
