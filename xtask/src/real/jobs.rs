//! A Job tests a real node: after its agent, before any workload, and only once.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    accelerators::{JOBS_NAMESPACE, pod_template},
    guest::{Machine, SHARED},
};

use super::lab::{CNI, Lab, WORKER, chart, container, is_running, is_unschedulable, on_worker, workload};

/// It notes what it finds, and passes once the node has been repaired. It waits while it is told to.
const TEST: &str = "echo $(ls /shared) >> /shared/runs; while [ -e /shared/wait ]; do sleep 1; done; \
                    [ -e /shared/repaired ] || { echo GPU 3 has fallen off the bus; exit 7; }";

pub async fn play(lab: &Lab) {
    let mut template = pod_template("burn-in");
    template["template"]["spec"] = on_worker(TEST, json!({"terminationMessagePolicy": "FallbackToLogsOnError"}));
    lab.apply([namespace(JOBS_NAMESPACE), template]).await;
    lab.install_on(&lab.machine("system"), &chart(), &["--set=jobs.enabled=true"]).await;
    let key = lab.apply_readme().await;
    lab.edit_policy("network", json!({"jobs": [{"podTemplate": "burn-in"}]})).await;
    lab.observed("network").await;
    lab.apply([workload()]).await;
    let worker = lab.power_on(&Machine { images: Vec::new(), ..lab.machine(WORKER) });
    let jobs = async || lab.api.list("/apis/batch/v1/jobs").await.len();
    let runs = async || worker.run(&format!("cat {SHARED}/runs")).await;
    lab.expect_pod(CNI, "to run", is_running).await;
    assert_eq!(jobs().await, 0);

    lab.make_ready(&worker, CNI).await;
    let failed = lab.expect_waiting("network", WORKER, "JobFailed").await;
    assert_says(text(&failed["message"]), &["exit code 7: GPU 3 has fallen off the bus"]);
    assert_eq!(runs().await.lines().filter(|found| found.contains(CNI) && !found.contains("workload")).count(), 2);
    let why = ntp(lab, &["why", WORKER]).await.stdout;
    let logs = why.lines().find_map(|line| line.trim().strip_prefix("kubectl -n")).expect("the command for its log");
    let words: Vec<&str> = ["-n"].into_iter().chain(logs.split_whitespace()).collect();
    assert_says(&lab.kubectl(&words).await.ok(), &["GPU 3 has fallen off the bus"]);
    lab.expect_pod("workload", "to wait", is_unschedulable).await;
    assert_eq!(lab.taints(WORKER).await, [key]);
    lab.say("the Job ran after the agent and failed twice, the node is held, and why's command shows the log");

    worker.run(&format!("touch {SHARED}/wait")).await;
    ntp(lab, &["retest", WORKER]).await.ok();
    lab.expect_waiting("network", WORKER, "JobRunning").await;
    let agent = lab.expect_pod(CNI, "to run", is_running).await;
    worker.reset().await;
    let restarted =
        |old: &Value, pod: &Value| is_running(pod) && container(pod)["containerID"] != container(old)["containerID"];
    lab.expect_pod(CNI, "to run again", |pod| restarted(&agent, pod)).await;
    worker.run(&format!("touch {SHARED}/repaired")).await;
    let agent = lab.make_ready(&worker, CNI).await;
    lab.expect_pod("workload", "to run", is_running).await;
    assert!(!runs().await.contains("workload"));
    let record = lab.node(WORKER).await["metadata"]["annotations"]["taintgate.dev/jobs"].take();
    assert_says(text(&record), &["Passed", r#""failures":0"#]);
    lab.say(
        "retest ran it again, a reset in the middle did not count against the node, and the workload followed the pass",
    );

    lab.kubectl(&["delete", "jobs", "--all", "-n", JOBS_NAMESPACE]).await.ok();
    worker.reset().await;
    lab.expect_pod(CNI, "to run again", |pod| restarted(&agent, pod)).await;
    lab.expect_waiting("network", WORKER, "PodNotReady").await;
    lab.make_ready(&worker, CNI).await;
    lab.expect_taints(WORKER, NONE).await;
    assert_eq!(jobs().await, 0);
    lab.say("a reboot ran no second test");
}
