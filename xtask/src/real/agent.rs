//! What the README's policy does, and says, when a real agent or its kubelet has trouble.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    guest::{Guest, SHARED, files::BUSYBOX},
    tools::kubernetes_minor,
};

use super::lab::{CNI, Lab, WORKER, chart, container, is_ready};

pub async fn play(lab: &Lab) {
    let worker = lab.install_on(&lab.machine(WORKER), &chart(), &[]).await;
    let gate = lab.apply_readme().await;
    lab.expect_taints(WORKER, [&gate]).await;
    lab.make_ready(&worker, CNI).await;
    lab.expect_taints(WORKER, NONE).await;
    let before = lab.taint_history(WORKER).await;

    restart_kubelet(lab, &worker).await;
    assert_eq!(lab.taint_history(WORKER).await, before);
    lab.say("a kubelet's restart wrote no taint");

    roll(lab, BUSYBOX, "2").await;
    lab.expect_pod(CNI, "of version 2 to be Ready", |pod| is_ready(pod) && version(pod) == "2").await;
    lab.expect_counts("network", [1, 1, 0, 0]).await;
    assert_eq!(lab.taint_history(WORKER).await, before);
    lab.say("a rollout wrote no taint");

    worker.run(&format!("touch {SHARED}/crash; killall -KILL httpd")).await;
    lab.expect_taints(WORKER, [&gate]).await;
    expect_told(lab, "CrashLoopBackOff", "the container main keeps exiting").await;

    roll(lab, "example.invalid/absent:1", "3").await;
    expect_told(lab, "ImagePullBackOff", "cannot pull the image example.invalid/absent:1").await;

    worker.run(&format!("rm {SHARED}/crash")).await;
    roll(lab, BUSYBOX, "4").await;
    lab.expect_taints(WORKER, NONE).await;
    assert_eq!(version(&lab.expect_pod(CNI, "to be Ready", is_ready).await), "4");
    assert_eq!(lab.taint_history(WORKER).await, [before, vec![gate, String::new()]].concat());
    assert_says(&ntp(lab, &["why", WORKER]).await.ok(), &["Released"]);
    lab.say("a fixed version released the node");

    let late = policy("late", &[])
        .spec(json!({"resources": ["example.com/gpu"], "nodeSelector": {"matchLabels": {"late": "yes"}}}));
    lab.enforce([late]).await;
    lab.label(WORKER, "late", Some("yes")).await;
    let labelled = lab.nodes.of(WORKER).await.into_iter().find(|node| node["metadata"]["labels"]["late"] == "yes");
    assert_eq!(labelled.as_ref().map(taints), Some(vec!["taintgate.dev/late".to_owned()]));
    worker.restart_kubelet().await;
    lab.expect_operators(2).await;
    let metrics = lab.kubectl(&["get", "--raw=/metrics"]).await.ok();
    let is_refusal = |line: &&str| {
        ["apiserver_request_total{", r#"code="403""#, r#"resource="nodes""#].iter().all(|part| line.contains(part))
    };
    assert_eq!(metrics.lines().filter(is_refusal).find(|line| !line.contains(r#"verb="GET""#)), None);
    lab.say("a late label closed a gate in the same write, and no write of the kubelet was ever refused");
}

pub async fn restart_kubelet(lab: &Lab, worker: &Guest) {
    let name = api::name(&lab.expect_pod(CNI, "to be Ready", is_ready).await).to_owned();
    let known = lab.pods.of(&name).await.len();
    let starts = async || lab.api.list("/api/v1/events?fieldSelector=reason%3DStarting").await.len();
    let started = starts().await;
    // Up to 1.34 a new kubelet reports a probed pod as not ready until its first probe has passed. If that is very
    // quick the API server never sees it, so the agent answers late.
    worker.run("killall -STOP httpd").await;
    worker.restart_kubelet().await;
    eventually("the new kubelet's Event", started + 1, starts).await;
    if kubernetes_minor() < 35 {
        let flapped = async || lab.pods.of(&name).await[known..].iter().any(|pod| !is_ready(pod));
        eventually("the agent to be reported as not ready", true, flapped).await;
    }
    worker.run("killall -CONT httpd").await;
    lab.expect_pod(CNI, "to be Ready again", is_ready).await;
    lab.expect_operators(2).await;
    stays("the node's taints", NONE, Duration::from_secs(5), async || lab.taints(WORKER).await).await;
}

pub async fn roll(lab: &Lab, image: &str, version: &str) {
    let containers = json!({"containers": [{"name": "main", "image": image}]});
    let template = json!({}).labelled("version", version).spec(containers);
    let patch = json!({"spec": {"template": template}}).to_string();
    lab.kubectl(&["--namespace=kube-system", "patch", "daemonset", CNI, "--patch", &patch]).await.ok();
}

pub fn version(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["version"])
}

/// Waits until the kubelet, the status and `why` all give this reason for the agent's pod. A kubelet goes back and
/// forth between reasons as it retries.
async fn expect_told(lab: &Lab, reason: &str, detail: &str) {
    let pod = lab.expect_pod(CNI, reason, |pod| container(pod)["state"]["waiting"]["reason"] == reason).await;
    let message = format!("kube-system/{}: {reason}", api::name(&pod));
    let status = async || lab.policy("network").await["status"]["waiting"][0]["message"].clone();
    eventually("the status", message.as_str(), status).await;
    let message = format!("{reason}: {detail}");
    let why = async || Some(ntp(lab, &["why", WORKER]).await).filter(|why| why.stdout.contains(&message));
    let why = found(&format!("`why` to say {message:?}"), why).await;
    assert_eq!(why.code, Some(1));
    assert_says(&why.stdout, &["Held", &format!("kubectl -n kube-system rollout undo daemonset {CNI}")]);
    lab.say(&format!("the node is held, the status gives the reason, and `why` says {message}"));
}
