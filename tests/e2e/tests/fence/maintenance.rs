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
