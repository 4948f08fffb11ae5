//! Power fencing, with the real `fence_redfish` against a Redfish emulator.

use taintgate_e2e::{assert_says, ntp, prelude::*};

use crate::{
    bmc::{Bmc, JOBS, PASSWORD, TEMPLATE, number},
    lab::*,
    machine::{Machine, renew_lease},
};

/// With a healthy node, `well`, for the Jobs.
async fn start(timeout: &str) -> (Lab, Bmc) {
    let options = Options { controllers: vec!["job-controller"], scheduler: true, ..Options::api_only() };
    let lab = Lab::with(
        options,
        fence_policy().spec(json!({"proofs": {"power": {"podTemplate": TEMPLATE, "timeout": timeout}}})),
    )
    .await;
    lab.api.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "taintgate"}})).await;
    lab.join(node("well")).await;
    let bmc = Bmc::start(&lab).await;
    (lab, bmc)
}

async fn expect_step(lab: &Lab, node: &str, step: &str) {
    eventually("the step", step, async || lab.fence(node).await["status"]["power"]["step"].take()).await;
}

#[tokio::test]
async fn a_machine_is_off_before_the_taint_and_on_after_the_drain_though_the_controller_dies_between_the_actions() {
    let (mut lab, bmc) = start("2m").await;
    bmc.wire(&lab, "n0", &bmc.parameters(0)).await;
    let attachment = lab.attach("n0").await;
    bmc.hold("off");
    lab.dead_node(node("n0")).await;
    eventually("the Job", 1, async || lab.api.list(JOBS).await.len()).await;
    assert_eq!(lab.fencing("n0").await, [SUSPECT]);
    eventually("its pod", 1, async || lab.api.list(PODS).await.len()).await;

    ntp(&lab, &["fence", "pause"]).await.ok();
    assert!(lab.api.list(JOBS).await.is_empty());
    // As the garbage collector would.
    lab.api.delete(&api::pod_path(&found("its pod", async || lab.api.list(PODS).await.pop()).await)).await;
    ntp(&lab, &["fence", "resume"]).await.ok();
    eventually("the Job", 1, async || lab.api.list(JOBS).await.len()).await;

    lab.controller.kill();
    bmc.hold("status");
    eventually("the Job's end", 1, async || lab.api.list(JOBS).await[0]["status"]["succeeded"].take()).await;
    lab.restart_controller().await;
    eventually("the second Job", 2, async || lab.api.list(JOBS).await.len()).await;
    assert_eq!(lab.fencing("n0").await, [SUSPECT, QUARANTINE]);
    // The action "off" has succeeded, and that is no proof.
    lab.expect_fence("n0", "Fencing", "PoweringOff").await;
    stays("the fence", ["Fencing", "PoweringOff"], Duration::from_secs(3), async || lab.phase_and_reason("n0").await)
        .await;
    lab.restart_controller().await;
    bmc.hold("");

    lab.expect_fence("n0", "OutOfService", "VolumesRemain").await;
    assert_eq!(lab.fence("n0").await["status"]["proof"], "PowerOff");
    assert_eq!((bmc.by_hand(0, "status").await, bmc.orders(0)), ("Status: OFF".to_owned(), 1));
    lab.api.delete(&attachment).await;
    expect_step(&lab, "n0", "On").await;
    assert_eq!(bmc.by_hand(0, "status").await, "Status: ON");
    assert_eq!(bmc.actions("n0"), ["off", "status", "on"]);
    let place = |pod: &Value| json!([pod["spec"]["nodeName"], pod["spec"]["nodeSelector"]]);
    assert!(lab.api.list(PODS).await.iter().all(|pod| place(pod) == json!(["well", {"kubernetes.io/os": "linux"}])));

    // Its place is taken until it is back.
    lab.edit_fence_policy(json!({"maxConcurrent": 1, "proofs": {"power": {"timeout": "5s"}}})).await;
    lab.dead_node(node("n1")).await;
    assert_says(&lab.expect_fence("n1", "Suspect", "MaxConcurrent").await, &["returnTimeout"]);

    // It comes back in the boot that was proven to have ended.
    lab.set_ready("n0", "True").await;
    lab.expect_event("n0", "WrongMachine", "another machine").await;
    lab.expect_released("n0").await;
    lab.expect_fence("n1", "Admitted", "NoProof").await;
}

#[tokio::test]
async fn a_wrong_password_and_a_machine_that_is_on_again_prove_nothing_and_no_parameter_leaks() {
    let (lab, bmc) = start("2m").await;
    let wrong = format!("{}\nstray-{PASSWORD}\n", bmc.parameters(1).replace(PASSWORD, "sesame-2"));
    for (node, parameters) in [("n0", bmc.parameters(0)), ("n1", wrong)] {
        bmc.wire(&lab, node, &parameters).await;
    }
    for name in ["n0", "n1", "n2"] {
        lab.join(node(name)).await;
    }
    let test = async |node| ntp(&lab, &["fence", "test", node]).await;
    assert_says(&test("n0").await.ok(), &["On", "fence-redfish-n0"]);
    for (node, reason) in [("n1", "the password"), ("n2", "the Secret fence-redfish-n2 is missing")] {
        let tested = test(node).await;
        assert_eq!(tested.code, Some(1));
        assert_says(&tested.stdout, &[reason]);
    }
    let absent = ntp(&lab, &["fence", "test", "n0", "--pod-template=other"]).await;
    assert_says(&absent.err(), &["there is no PodTemplate other in the namespace taintgate"]);
    assert_eq!((bmc.orders(0), lab.api.list(JOBS).await.len()), (0, 0));

    bmc.hold("status");
    tokio::join!(lab.set_ready("n0", "Unknown"), lab.set_ready("n1", "Unknown"));
    assert_says(&lab.expect_fence("n1", "Admitted", "NoProof").await, &["the password", "fence-redfish-n1"]);
    lab.expect_event("n1", "PowerActionFailed", "the password").await;
    expect_step(&lab, "n0", "Checking").await;
    assert_eq!(bmc.by_hand(0, "on").await, "Success: Powered ON");
    bmc.hold("");
    assert_says(&lab.expect_fence("n0", "Fencing", "NoProof").await, &["then reported it on"]);
    assert_eq!((lab.out_of_service_at("n0").await, lab.out_of_service_at("n1").await), (None, None));
    assert_eq!(bmc.actions("n1"), ["status", "off"]);

    let mut seen = [bmc.printed(), lab.controller.log()].concat();
    for path in [JOBS, PODS, FENCES, "/api/v1/events"] {
        seen += &json!(lab.api.list(path).await).to_string();
    }
    assert!(!seen.contains("sesame") && !seen.contains("/redfish/v1"));
}

#[tokio::test]
async fn a_node_that_shows_life_after_off_voids_the_proof_loudly() {
    let (lab, bmc) = start("2m").await;
    bmc.wire(&lab, "n0", &bmc.parameters(3)).await;
    lab.join(node("n0")).await;
    renew_lease(&lab.kubelet("n0")).await;
    lab.set_ready("n0", "False").await;
    lab.expect_fence("n0", "Fencing", "Settling").await;
    renew_lease(&lab.kubelet("n0")).await;

    assert_says(&lab.expect_fence("n0", "Fencing", "WrongMachine").await, &["fence-redfish-n0"]);
    lab.expect_event("n0", "WrongMachine", "another machine").await;
    assert_eq!(lab.controller.metric("taintgate_fence_wrong_machines_total").await, Some(1.0));
    assert_eq!((lab.out_of_service_at("n0").await, bmc.orders(3)), (None, 1));

    lab.set_ready("n0", "True").await;
    let tested = ntp(&lab, &["fence", "test", "n0"]).await;
    assert_eq!(tested.code, Some(1));
    assert_says(&tested.stdout, &["Off", "names another machine"]);

    lab.api.delete(&format!("{FENCES}/n0")).await;
    lab.expect_released("n0").await;
    lab.set_ready("n0", "Unknown").await;
    assert_says(&lab.expect_fence("n0", "Admitted", "NoProof").await, &["is not used until it changes"]);
    bmc.wire(&lab, "n0", &bmc.parameters(0)).await;
    lab.label("n0", "example.com/look", Some("again")).await;
    expect_step(&lab, "n0", "Off").await;
    assert_eq!((bmc.orders(0), bmc.orders(3)), (1, 1));
}

#[tokio::test]
async fn a_bmc_that_hangs_gives_way_to_the_watchdog() {
    let (lab, bmc) = start("10s").await;
    let _machines = Machine::armed::<2>(&lab).await;
    // Its kubelet would take the Job's pod for its own.
    lab.api.patch(&format!("{NODES}/n1"), &json!({"spec": {"unschedulable": true}})).await;
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = number(&mute.local_addr().unwrap().to_string());
    bmc.wire(&lab, "n0", &format!("{}\nipport={port}", bmc.parameters(0))).await;

    lab.site.silence_kubelet("n0");
    lab.set_ready("n0", "Unknown").await;
    eventually("the action", ["off"], async || bmc.actions("n0")).await;
    assert!(lab.fence("n0").await["status"]["reset"].is_null());
    lab.expect_event("n0", "PowerActionFailed", "action off did not end within 10s").await;
    eventually("the proof", "Watchdog", async || lab.fence("n0").await["status"]["proof"].take()).await;
    assert_eq!(lab.site.resets(), ["n0"]);
}

#[tokio::test]
async fn nothing_is_evicted_without_a_template_or_a_secret_and_a_machine_that_was_off_stays_off() {
    let (lab, bmc) = start("2m").await;
    let expect_policy = async |reason: &str, message: &str| {
        let ready = async || condition_of(&lab.api.get(&format!("{FENCE_POLICIES}/all")).await, "Ready").clone();
        let says = |ready: &Value| ready["reason"] == reason && text(&ready["message"]).contains(message);
        assert_eq!(
            found(message, async || Some(ready().await).filter(says)).await["status"] == "True",
            reason == "Ready"
        );
    };
    let use_template = async |name| lab.edit_fence_policy(json!({"proofs": {"power": {"podTemplate": name}}})).await;
    use_template("absent").await;
    lab.dead_node(node("n0")).await;
    expect_policy("PowerUnavailable", "there is no PodTemplate absent").await;
    assert_says(&lab.expect_fence("n0", "Admitted", "NoProof").await, &["there is no PodTemplate absent"]);
    use_template(TEMPLATE).await;
    expect_policy("PowerUnavailable", "create fence-redfish-n0, fence-redfish-well").await;
    assert_eq!((lab.fencing("n0").await, lab.api.list(JOBS).await.len()), (vec![SUSPECT.to_owned()], 0));

    assert_eq!(bmc.by_hand(0, "off").await, "Success: Powered OFF");
    for (machine, node) in ["n0", "well"].into_iter().enumerate() {
        bmc.wire(&lab, node, &bmc.parameters(machine)).await;
    }
    lab.label("n0", "example.com/look", Some("again")).await;
    expect_policy("Ready", "failed nodes are fenced").await;
    let message = async || {
        Some(lab.expect_fence("n0", "Drained", "NodeUnhealthy").await).filter(|said| said.contains("suspended"))
    };
    found("the advice", message).await;
    stays("the actions", ["off", "status"], QUIET, async || bmc.actions("n0")).await;
}

#[tokio::test]
async fn an_agent_that_cuts_no_power_is_refused() {
    let (lab, bmc) = start("2m").await;
    lab.join(node("n0")).await;
    let cases =
        [("fence_scsi", ""), ("fence_mpath", ""), ("fence_ifmib", ""), ("fence_azure_arm", " network_fencing=1")];
    for (agent, parameter) in cases {
        bmc.use_agent(&lab, agent).await;
        bmc.wire(&lab, "n0", &format!("plug=1\n{parameter}")).await;
        assert_says(&ntp(&lab, &["fence", "test", "n0"]).await.stdout, &["and not its power"]);
    }
    lab.set_ready("n0", "Unknown").await;
    assert_says(&lab.expect_fence("n0", "Admitted", "NoProof").await, &["and not its power"]);
}

#[tokio::test]
async fn a_pod_that_starts_after_its_node_was_released_switches_nothing_off() {
    let (lab, bmc) = start("6s").await;
    bmc.wire(&lab, "n0", &bmc.parameters(0)).await;
    bmc.hold("off");
    lab.dead_node(node("n0")).await;
    // With no garbage collector it outlasts its Job, as on a kubelet that has lost the API server.
    eventually("the pod", 1, async || lab.api.list(PODS).await.len()).await;
    lab.set_ready("n0", "True").await;
    lab.expect_released("n0").await;
    bmc.hold("");
    eventually("its word", "expired\n", async || bmc.printed()).await;
    assert_eq!(bmc.orders(0), 0);
}
