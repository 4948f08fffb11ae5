//! A workload that needs a file from its agent is broken by a hard reset, and fixed with no one's help.

use taintgate_e2e::{ntp, prelude::*};
use taintgate_testbed::guest::{Guest, Machine, files::BUSYBOX};

use super::{
    agent::{restart_kubelet, roll, version},
    lab::{CNI, Lab, WORKER, chart, container, is_ready, is_running, on_worker},
};

const APP: &str = "dependent";
/// Its clock is behind by this many seconds.
const CLOCK: i64 = -300;

/// It looks for the agent's file once, as it starts, and is never ready if that was missing.
fn dependent() -> Value {
    let script = format!("mkdir -p /www; cp /shared/{CNI} /www/ok; exec httpd -f -p 8080 -h /www");
    let probe = json!({"httpGet": {"path": "/ok", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20});
    let pods = on_worker(&script, json!({"readinessProbe": probe}));
    daemon_set(APP).in_namespace("default").merged(json!({"kind": "Deployment"})).pod_spec(pods)
}

pub async fn play(lab: &Lab) {
    lab.install_on(&lab.machine("system"), &chart(), &["--set=earlyPods.evict.enabled=true"]).await;
    lab.apply_readme().await;
    lab.edit_policy("network", json!({"earlyPods": {"action": "Evict"}})).await;
    lab.apply([dependent()]).await;
    let worker = lab.power_on(&Machine { clock: CLOCK, images: Vec::new(), ..lab.machine(WORKER) });
    lab.expect_pod(CNI, "to run", is_running).await;
    lab.make_ready(&worker, CNI).await;

    let broken = reset(lab, &worker).await;
    lab.make_ready(&worker, CNI).await;
    expect_fixed(lab, &broken).await;
    lab.say("a hard reset broke the workload, and its eviction fixed it");

    lab.scale_operator(0).await;
    let broken = reset(lab, &worker).await;
    lab.scale_operator(2).await;
    lab.expect_waiting("network", WORKER, "PodNotReady").await;
    lab.make_ready(&worker, CNI).await;
    let fixed = expect_fixed(lab, &broken).await;
    lab.say("so it did after a reset that no operator saw");

    restart_kubelet(lab, &worker).await;
    worker.run("killall -KILL httpd").await;
    lab.expect_pod(APP, "to have crashed", |pod| container(pod)["restartCount"] != 0).await;
    roll(lab, BUSYBOX, "2").await;
    lab.expect_pod(CNI, "of version 2 to be Ready", |pod| is_ready(pod) && version(pod) == "2").await;
    let present = async || api::name(&lab.expect_pod(APP, "to be Ready", is_ready).await).to_owned();
    stays("the workload", api::name(&fixed), Duration::from_secs(10), present).await;
    assert!(!ntp(lab, &["why", WORKER]).await.stdout.contains("early"));
    lab.say("a kubelet's restart, a crash and a rollout evicted nothing");
}

/// Resets the worker, and returns the workload once it runs again, broken.
async fn reset(lab: &Lab, worker: &Guest) -> Value {
    let old = [lab.expect_pod(APP, "to be Ready", is_ready).await, lab.expect_pod(CNI, "to be Ready", is_ready).await];
    worker.reset().await;
    for old in &old {
        let is_new = |pod: &Value| is_running(pod) && container(pod)["containerID"] != container(old)["containerID"];
        lab.expect_pod(text(&old["metadata"]["labels"]["app"]), "to run again", is_new).await;
    }
    let is_up = async || is_ready(&lab.expect_pod(APP, "to run", is_running).await);
    stays("the workload's readiness", false, Duration::from_secs(3), is_up).await;
    lab.expect_pod(APP, "to run", is_running).await
}

async fn expect_fixed(lab: &Lab, broken: &Value) -> Value {
    let event = lab.expect_event(api::name(broken), "StartedEarly", "network").await;
    assert_eq!(event["involvedObject"]["uid"], broken["metadata"]["uid"]);
    lab.expect_pod(APP, "to be replaced", |pod| is_ready(pod) && api::name(pod) != api::name(broken)).await
}
