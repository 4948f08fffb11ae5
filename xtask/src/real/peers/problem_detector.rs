//! node-problem-detector on a real node: what it reads in the kernel's log closes the example's gate.

use taintgate_e2e::{assert_says, prelude::*};
use taintgate_testbed::guest::Machine;

use super::{Flags, account, example, node_agent};
use crate::real::lab::{Lab, WORKER, chart};

const AGENT: &str = "node-problem-detector";

pub async fn play(lab: &Lab, flags: &Flags) {
    let programs = vec![(AGENT, flags.node_problem_detector.clone().expect("node-problem-detector's flag"))];
    let worker = lab.install_on(&Machine { programs, ..lab.machine(WORKER) }, &chart(), &[]).await;
    let config = json!({
        "plugin": "kmsg", "logPath": "/dev/kmsg", "lookback": "1s", "bufferSize": 10, "source": "kernel-monitor",
        "conditions": [{"type": "KernelDeadlock", "reason": "NoDeadlock", "message": "no task hangs"}],
        "rules": [{"type": "permanent", "condition": "KernelDeadlock", "reason": "TaskHung", "pattern": "task \\S+ blocked for .*"}],
    });
    worker.run(&format!("echo '{config}' > /opt/kernel.json")).await;
    let flags = "--config.system-log-monitor=/host/opt/kernel.json --port=0 --prometheus-port=0";
    let rules = json!([{"apiGroups": [""], "resources": ["nodes", "nodes/status", "events"], "verbs": ["get", "create", "patch"]}]);
    let policy = example(AGENT).spec(json!({"retaint": {"after": "5s"}}));
    lab.enforce(
        account(AGENT, rules)
            .into_iter()
            .chain([node_agent(AGENT, &format!("exec /host/opt/{AGENT} {flags}")), policy]),
    )
    .await;
    let status = async |kind| condition_of(&lab.node(WORKER).await, kind)["status"].clone();
    eventually("the first report", "False", async || status("KernelDeadlock").await).await;
    lab.expect_counts("node-problems", [1, 1, 0, 0]).await;

    worker.run("echo 'task writer:1 blocked for more than 120 seconds.' > /dev/kmsg").await;
    lab.expect_taints(WORKER, ["taintgate.dev/node-problems"]).await;
    let waiting = lab.expect_waiting("node-problems", WORKER, "ConditionNotMet").await;
    assert_says(text(&waiting["message"]), &["KernelDeadlock is True", "blocked for more than"]);
    eventually("the published condition", "False", async || status("taintgate.dev/node-problems").await).await;
    lab.say("a line in the kernel's log closed the gate, and the status quotes it");

    // Only a new start ends a permanent problem.
    lab.kubectl(&["--namespace=kube-system", "delete", "pods", &format!("--selector=app={AGENT}")]).await.ok();
    lab.expect_taints(WORKER, NONE).await;
    assert_eq!(lab.taint_history(WORKER).await, ["", "taintgate.dev/node-problems", ""]);
    lab.say("the next report opened it");
}
