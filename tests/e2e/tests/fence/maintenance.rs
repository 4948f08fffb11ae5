//! What people do to a running cluster, none of which may reset a node.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::process::Signal;

use crate::{
    lab::*,
    machine::{Machine, OUTLAST},
    watchdog::hardware,
};

fn running(machines: &[Machine]) -> Vec<bool> {
    machines.iter().map(|machine| machine.watchdog.is_running()).collect()
}

#[tokio::test]
async fn a_pause_returns_once_the_watchdogs_have_stopped_and_a_resume_ends_no_other() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;
    lab.apply([fence_policy().merged(json!({"metadata": {"name": "younger"}, "spec": {"paused": true}}))]).await;

    machines[2].link.inject(|call| if call.is_write() { Fault::Refuse(503) } else { Fault::None });
    let late = ntp(&lab, &["fence", "pause", "--timeout=2s"]).await;
    assert_eq!(late.code, Some(1));
    assert_says(&late.stdout, &["has not stopped its watchdog on", "n2"]);
    machines[2].link.heal();
    assert_says(&ntp(&lab, &["fence", "pause"]).await.ok(), &["Paused"]);
    assert_eq!(running(&machines), [false; 3]);

    machines[0].cut_off();
    machines[1].signal(Signal::STOP);
    stays("the resets", NONE, OUTLAST, async || lab.site.resets()).await;
    machines[1].signal(Signal::CONT);
    machines[0].reconnect();

    let resumed = ntp(&lab, &["fence", "resume"]).await;
    assert_says(&resumed.stderr, &["kubectl ntp fence resume younger"]);
    assert_says(&resumed.ok(), &["Resumed"]);
    assert_eq!(lab.api.get(&format!("{FENCE_POLICIES}/younger")).await["spec"]["paused"], true);
    for machine in &machines {
        machine.expect_witnesses(&lab, 2).await;
    }
    assert_eq!(running(&machines), [true; 3]);
}

#[tokio::test]
async fn an_orderly_removal_resets_nothing_and_admission_refuses_any_other() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;
    let is_the_guard = |object: &Value| api::name(object) == "taintgate-fence-agent-removal";
    lab.apply(rendered(&WITH_AGENTS).await.into_iter().filter(is_the_guard)).await;
    let guarded = [
        "/api/v1/namespaces/taintgate",
        "/api/v1/namespaces/taintgate/serviceaccounts/taintgate-fence-agent",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/taintgate-fence-agent",
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/taintgate-fence-agent",
    ];
    let is_refused = async |path: &str| {
        let options = json!({"dryRun": ["All"]});
        let outcome = lab.api.request(http::Method::DELETE, path, "application/json", &options).await;
        outcome
            .map(|_| false)
            .unwrap_or_else(|error| error.message.contains("first delete the NodeFencePolicies") || panic!("{error:?}"))
    };
    for path in guarded {
        eventually(path, true, async || is_refused(path).await).await;
    }
    assert!(!is_refused("/api/v1/namespaces/taintgate/serviceaccounts/taintgate-fence").await);

    // A registration that someone deletes comes back.
    lab.api.delete(&format!("{AGENTS}/n1")).await;
    machines[1].expect_witnesses(&lab, 2).await;
    lab.api.delete(&format!("{NODES}/n0")).await;
    eventually("the watchdogs", [false, true, true], async || running(&machines)).await;
    // As the garbage collector would.
    lab.api.delete(&format!("{AGENTS}/n0")).await;

    lab.api.delete(&format!("{FENCE_POLICIES}/all")).await;
    eventually("the watchdogs", [false; 3], async || running(&machines)).await;
    for path in guarded {
        eventually(path, false, async || is_refused(path).await).await;
    }
    eventually("the registration", "NoPolicy", async || machines[1].registration(&lab).await["standby"].take()).await;
    assert_eq!(lab.site.resets(), NONE);
}

#[tokio::test]
async fn a_key_that_reaches_the_agents_one_by_one_splits_none_off_and_a_stranger_is_unready() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<3>(&lab).await;
    let armings = async || {
        futures::future::join_all(machines.iter().map(async |machine| machine.registration(&lab).await["armed"].take()))
            .await
    };
    let before = armings().await;

    let stranger = Machine::join(&lab, "n3", hardware()).await;
    std::fs::write(&stranger.key_file, "a key of some other cluster").unwrap();
    let agent = stranger.start_agent(&lab, &[]);
    agent.logs("do all agents have the same key?").await;
    eventually("its readiness", true, async || agent.http("/readyz").await.1.contains("no other agent answers")).await;

    std::fs::write(&machines[0].key_file, "the key that replaces the first").unwrap();
    // Only the others' answers keep it alive now.
    machines[0].cut_api_link();
    stays("the armings", before, OUTLAST, armings).await;
    assert_eq!(lab.site.resets(), NONE);
}

#[tokio::test]
async fn an_agent_that_never_armed_stops_its_watchdog_without_the_api_server() {
    let lab = Lab::bare(fence_policy()).await;
    let machine = Machine::join(&lab, "n0", hardware()).await;
    let agent = machine.start_agent(&lab, &[]);
    agent.logs("opened the watchdog").await;
    eventually("its readiness", 200, async || agent.http("/readyz").await.0).await;
    eventually("the watchdog", true, async || machine.watchdog.is_running()).await;
    machine.link.inject(|_| Fault::Refuse(401));
    assert!(agent.stop().await.success());
    eventually("the watchdog", false, async || machine.watchdog.is_running()).await;
    assert_eq!(lab.site.resets(), NONE);
}

#[tokio::test]
async fn agents_whose_tokens_are_refused_stop_their_watchdogs_on_each_others_word() {
    let lab = Lab::bare(fence_policy()).await;
    let machines = Machine::armed::<4>(&lab).await;
    machines.iter().for_each(|machine| machine.link.inject(|_| Fault::Refuse(401)));
    machines[..3].iter().for_each(|machine| machine.signal(Signal::TERM));
    for machine in &machines[..3] {
        assert!(machine.agent().exit().await.success());
    }
    // The last one has neither the API server nor a witness.
    stays("the resets", NONE, OUTLAST, async || lab.site.resets()).await;
    assert!(machines[3].agent().stop().await.success());
    eventually("the watchdogs", [false; 4], async || running(&machines)).await;
}

#[tokio::test]
async fn a_node_that_is_drained_or_excluded_is_left_alone() {
    let lab = Lab::bare(fence_policy()).await;
    let (cordoned, label) = (json!({"unschedulable": true}), "remediation.medik8s.io/exclude-from-remediation");
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1", "controller": true});
    let resident = pod("logs").merged(json!({"metadata": {"ownerReferences": [owner]}}));
    lab.apply([resident.spec(json!({"nodeName": "drained"})), pod("db").spec(json!({"nodeName": "busy"}))]).await;
    lab.dead_node(node("drained").spec(cordoned.clone())).await;
    lab.dead_node(node("excluded").labelled(label, "true")).await;
    lab.dead_node(node("busy").spec(cordoned)).await;
    lab.expect_fence("busy", "Admitted", "NoProof").await;
    stays("the NodeFences", 1, QUIET, async || lab.api.list(FENCES).await.len()).await;

    lab.label("busy", label, Some("true")).await;
    lab.expect_event("busy", "FenceEnding", label).await;
    lab.expect_released("busy").await;
}

#[tokio::test]
async fn the_role_for_on_call_staff_allows_what_the_runbook_asks() {
    let lab = Lab::bare(fence_policy().spec(json!({"requestsOnly": true}))).await;
    lab.dead_node(node("n0")).await;
    let bind = ["create", "clusterrolebinding", "staff", "--clusterrole=taintgate-fence-on-call", "--user=staff"];
    lab.kubectl(&bind).await.ok();
    let staff = lab.api.with_header("impersonate-user", "staff");
    found("the binding", async || staff.try_get(FENCES).await.ok()).await;
    for command in [&["fence", "pause"][..], &["fence", "resume"], &["confirm-off", "n0", "--yes"]] {
        ntp(&lab, &[command, &["--as=staff"]].concat()).await.ok();
    }
    lab.kubectl(&["delete", "nodefence", "n0", "--as=staff"]).await.ok();
}
