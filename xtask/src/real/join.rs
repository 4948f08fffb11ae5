//! The chart's pods gate a node that joins while a workload waits.

use taintgate_e2e::{ntp, prelude::*};
use taintgate_testbed::{
    guest::{Guest, Machine, SHARED},
    operator::binary,
    tools::Kit,
};

use super::lab::{CNI, Lab, WORKER, container, is_ready, is_running, is_unschedulable, workload};

/// The line after which the runner says how to enter the cluster's network.
pub const KEPT: &str = "The cluster stays up until Ctrl-C. In another terminal:";

pub async fn play(lab: &Lab) {
    let system = lab.install().await;
    expect_confined(&system).await;
    lab.say("both replicas are Ready, unprivileged, read-only and under their memory limit");

    let gate = lab.apply_readme().await;
    lab.api.create(&workload()).await;
    lab.expect_pod("workload", "to wait", is_unschedulable).await;
    let worker = lab.power_on(&Machine { images: Vec::new(), ..lab.machine(WORKER) });
    lab.expect_pod(CNI, "to run", is_running).await;
    assert_eq!(lab.taint_history(WORKER).await, [gate.as_str()], "the node is tainted from its creation on");
    lab.expect_waiting("network", WORKER, "PodNotReady").await;
    let waits = async || is_unschedulable(&lab.api.get(&api::path_of(&workload())).await);
    stays("the workload's waiting", true, Duration::from_secs(5), waits).await;
    lab.say("the webhook tainted the node as it registered, and the workload waits");

    lab.make_ready(&worker, CNI).await;
    lab.expect_pod("workload", "to be Ready", is_ready).await;
    let noted = async || worker.run(&format!("cat {SHARED}/workload || true")).await;
    eventually("when the workload started, to its agent's turning ready", "after\n", noted).await;
    assert_eq!(lab.taint_history(WORKER).await, [gate.as_str(), ""]);
    let restarts = lab.expect_operators(2).await.iter().map(|pod| container(pod)["restartCount"].clone()).collect();
    assert_eq!(Value::Array(restarts), json!([0, 0]), "the operator's restarts");
    lab.say("the workload's container started only after the agent was Ready");
    expect_timeline(lab).await;
}

/// `timeline` must give the times of the pod's own status, in their order.
async fn expect_timeline(lab: &Lab) {
    let timeline: Value =
        serde_json::from_str(&ntp(lab, &["timeline", WORKER, "-o", "json"]).await.ok()).expect("JSON");
    let pod = lab.expect_pod(CNI, "to be Ready", is_ready).await;
    let since = |kind| &condition_of(&pod, kind)["lastTransitionTime"];
    let (leg, gate) = (&timeline["requirements"][0], &timeline["gates"][0]);
    let times: Vec<&Value> = items(&leg["steps"]).iter().map(|step| &step["at"]).collect();
    assert_eq!(times, [since("PodScheduled"), &container(&pod)["state"]["running"]["startedAt"], since("Ready")]);
    assert_eq!(
        [&leg["last"], &gate["state"], &timeline["ready"]["state"]],
        [&json!(true), &json!("Done"), &json!("Done")]
    );
    println!("{}", ntp(lab, &["timeline", WORKER]).await.ok());
    assert_eq!(ntp(lab, &["check"]).await.ok(), "No findings.\n", "the dry run must reach the webhook's pods");
}

/// Asks the guest's kernel about each of the operator's processes.
async fn expect_confined(system: &Guest) {
    let script = r#"for pid in $(pidof taintgate); do
        awk '/^(Uid|CapBnd|NoNewPrivs|Seccomp):/ {printf "%s%s ", $1, $2}' /proc/$pid/status
        awk '$2 == "/" {printf "%.2s ", $4}' /proc/$pid/mounts
        cat /sys/fs/cgroup$(cut -d : -f 3 /proc/$pid/cgroup)/memory.max
    done"#;
    let expected = format!("Uid:65532 CapBnd:0000000000000000 NoNewPrivs:1 Seccomp:2 ro {}\n", 384 << 20);
    assert_eq!(system.run(script).await, expected.repeat(2));
}

pub async fn keep(lab: &Lab) {
    lab.say("starting a node, and installing the chart");
    lab.install().await;
    lab.apply_readme().await;
    lab.say("starting a worker, under the README's policy");
    let worker = lab.power_on(&lab.machine(WORKER));
    lab.expect_pod(CNI, "to run", is_running).await;
    let programs = [Kit::kubernetes().program("kubectl"), Kit::helm().program("helm"), binary("kubectl-ntp")];
    let path = programs.map(|program| program.with_file_name("").display().to_string()).join(":");
    println!("\n{KEPT}");
    println!("export KUBECONFIG='{}' PATH='{path}':\"$PATH\"", lab.kubeconfig.display());
    println!("kubectl ntp why {WORKER}");
    println!("kubectl -n kube-system exec daemonset/{CNI} -- touch /shared/{CNI}   # makes the agent ready");
    println!("{}   # reboots the worker; any other command works too", worker.remote("kill -TERM 1"));
    std::future::pending().await
}
