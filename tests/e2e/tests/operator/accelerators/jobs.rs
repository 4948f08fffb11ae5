//! The Jobs that test a new node, with the real Job controller and scheduler.

use super::*;

async fn start(spec: Value) -> World {
    let mut world = World::idle(with_jobs()).await;
    world.grant("jobs.enabled=true").await;
    world.apply(["first", "second"].map(pod_template)).await;
    world.start_operator(&WITH_JOBS).await;
    world.enforce(gate(spec)).await;
    world
}

async fn jobs(world: &World) -> Vec<String> {
    let template_and_attempt = |job: &Value| {
        let name = api::name(job);
        format!("{} {}", name.split('-').next().unwrap(), name.rsplit('-').next().unwrap())
    };
    world.api.list(JOBS).await.iter().map(template_and_attempt).collect()
}

#[tokio::test]
async fn jobs_run_in_order_after_the_agent_and_once_for_each_node_and_a_failure_can_be_retested() {
    let mut world = start(json!({})).await;
    let old = released(&world, "old").await;
    world.enforce(gate(json!({"jobs": [{"podTemplate": "first"}, {"podTemplate": "second"}]}))).await;
    let kubelet = world.join(node("n1").tainted(&["example.com/gpu"])).await;
    world.expect_waiting("gate", "n1", "PodNotReady").await;
    assert_eq!(jobs(&world).await, NONE);

    kubelet.start("agent").await;
    kubelet.end(&kubelet.job_pod().await, 0, "").await;
    let running = kubelet.job_pod().await;
    found("the pod's start", async || kubelet.report(&running, None).await.ok()).await;
    world.expect_waiting("gate", "n1", "JobRunning").await;
    world.start_operator(&WITH_JOBS).await;
    kubelet.end(&running, 1, "").await;
    kubelet.end(&kubelet.job_pod().await, 3, "testing\nGPU 5: Xid 79 \u{1b}[31m\n").await;
    expect_message(&world, "n1", "JobFailed", "Job second failed with exit code 3: GPU 5: Xid 79").await;
    assert_eq!(jobs(&world).await, ["first 0", "second 0", "second 1"]);
    let why = ntp(&world, &["why", "n1"]).await.stdout;
    assert_says(&why, &["exit code 3: GPU 5", "kubectl -n taintgate-jobs logs", "-1\n", "kubectl ntp retest n1"]);
    assert!(!why.contains('\u{1b}'));

    assert_says(&ntp(&world, &["retest", "old"]).await.stderr, &["no Job of a policy has failed on old"]);
    assert_says(&ntp(&world, &["retest", "n1"]).await.ok(), &["second will run again"]);
    kubelet.end(&kubelet.job_pod().await, 0, "").await;
    world.expect_taints("n1", ["example.com/gpu"]).await;
    assert_says(&ntp(&world, &["timeline", "n1"]).await.ok(), &["Job first", "Job second"]);

    // The passes outlast the Jobs, and neither a reboot nor a node in service gets another.
    world.kubectl(&["delete", "jobs", "--all", "-n", JOBS_NAMESPACE]).await.ok();
    for kubelet in [&kubelet, &old] {
        next_second().await;
        kubelet.reboot().await;
        world.expect_waiting("gate", &kubelet.name, "PodStale").await;
        kubelet.restart("agent").await;
        eventually("the release", false, async || world.taints(&kubelet.name).await.contains(&T.to_owned())).await;
    }
    assert_eq!(jobs(&world).await, NONE);
    assert_says(
        &ntp(&world, &["why", "old"]).await.ok(),
        &["The Job first has not run, because the node was in service"],
    );
}

#[tokio::test]
async fn a_job_that_cannot_start_says_why_and_starts_once_its_template_is_corrected() {
    let world = start(json!({"jobs": [{"podTemplate": "late"}]})).await;
    let missing = "there is no PodTemplate late in the namespace taintgate-jobs";
    assert_says(&world.expect_condition("gate", "Ready", "False", "JobUnavailable").await, &[missing]);
    let kubelet = world.join(node("n1")).await;
    kubelet.start("agent").await;
    expect_message(&world, "n1", "JobBlocked", missing).await;
    assert_says(&ntp(&world, &["why"]).await.stdout, &["JobUnavailable", missing]);

    let mut greedy = pod_template("late");
    greedy["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {RESOURCE: 8}});
    world.apply([greedy]).await;
    expect_message(&world, "n1", "JobPending", "Insufficient example.com/gpu").await;
    world.expect_condition("gate", "Ready", "True", "Enforced").await;

    world.apply([pod_template("late")]).await;
    let pod = kubelet.job_pod().await;
    found("the pull to fail", async || kubelet.report(&pod, Some("ErrImagePull")).await.ok()).await;
    expect_message(&world, "n1", "JobPending", "ImagePullBackOff").await;

    // A gate that is opened lets workloads in, so the Job goes and does not come back.
    world.label("n1", BYPASS, Some("true")).await;
    eventually("the Jobs", NONE, async || jobs(&world).await).await;
    world.label("n1", BYPASS, None).await;
    stays("the taints and the Jobs", (0, 0), QUIET, async || {
        (world.taints("n1").await.len(), jobs(&world).await.len())
    })
    .await;
}

#[tokio::test]
async fn a_node_that_reboots_under_its_test_fails_it_and_is_tested_under_a_new_name_all_the_same() {
    let world = start(json!({"jobs": [{"podTemplate": "first"}]})).await;
    let kubelet = world.join(node("n1")).await;
    kubelet.start("agent").await;
    for _ in 0..3 {
        kubelet.end(&kubelet.job_pod().await, 255, "").await;
    }
    expect_message(&world, "n1", "JobFailed", "the node rebooted 3 times while it ran").await;
    next_second().await;
    kubelet.reboot().await;
    world.expect_waiting("gate", "n1", "PodStale").await;
    kubelet.restart("agent").await;
    world.enforce(gate(json!({"jobs": [{"podTemplate": "second"}]}))).await;
    let pod = kubelet.job_pod().await;
    assert_eq!(world.taints("n1").await, [T]);
    kubelet.end(&pod, 0, "").await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn a_young_node_that_already_has_a_workload_is_not_tested_and_one_with_a_tolerant_pod_is() {
    let world =
        start(json!({"nodeSelector": {"matchLabels": {"pool": "gpu"}}, "jobs": [{"podTemplate": "first"}]})).await;
    for (name, tolerations) in [("busy", json!([])), ("idle", json!([{"operator": "Exists"}]))] {
        let kubelet = world.join(node(name)).await;
        world.api.create(&pod(name).spec(json!({"nodeName": name, "tolerations": tolerations}))).await;
        world.label(name, "pool", Some("gpu")).await;
        world.expect_taints(name, [T]).await;
        kubelet.start("agent").await;
    }
    world.kubelet("idle").job_pod().await;
    world.expect_taints("busy", NONE).await;
    assert_eq!((jobs(&world).await.len(), world.taints("idle").await.len()), (1, 1));
}

#[tokio::test]
async fn without_the_permission_the_policy_and_the_node_name_the_charts_value() {
    let cluster = Cluster::shared(Options::api_only()).await;
    cluster.api.create(&policy("gate", &[]).spec(json!({"jobs": [{"podTemplate": "first"}]}))).await;
    for (name, flags) in [("n1", &WITH_JOBS[..]), ("n2", &[])] {
        let _operator = Operator::start(&cluster, &cluster.url, flags).await;
        cluster.join(node(name)).await;
        let says =
            |why: &String| why.split_whitespace().collect::<String>().contains("cannotstart:theoperatormaynotrunJobs");
        let why = found("the cause", async || Some(ntp(&cluster, &["why", name]).await.stdout).filter(says)).await;
        assert_says(&why, &["is held", "set the chart's jobs.enabled"]);
    }
}

#[tokio::test]
async fn since_1_34_a_jobs_pod_gets_its_resource_claim_on_its_own_node() {
    let mut options = with_jobs();
    options.controllers.push("resourceclaim-controller");
    let mut world = World::idle(options).await;
    world.grant("jobs.enabled=true").await;
    let object = |kind: &str, spec: Value| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpus"}, "spec": spec});
    let request = json!({"name": "all", "exactly": {"deviceClassName": "gpus", "allocationMode": "All"}});
    let claims = object("ResourceClaimTemplate", json!({"spec": {"devices": {"requests": [request]}}}));
    let wanted =
        json!({"template": {"spec": {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "gpus"}]}}});
    world
        .apply([
            object("DeviceClass", json!({})),
            claims.in_namespace(JOBS_NAMESPACE),
            pod_template("first").merged(wanted),
        ])
        .await;
    world.start_operator(&WITH_JOBS).await;
    world
        .enforce([policy("gate", &[])
            .spec(json!({"devices": [{"driver": DRIVER, "atLeast": 2}], "jobs": [{"podTemplate": "first"}]}))])
        .await;
    let kubelet = world.join(node("n1")).await;
    world.apply([slice("n1", 2)]).await;

    let pod = kubelet.job_pod().await;
    let claim = world.api.list("/apis/resource.k8s.io/v1/resourceclaims").await.remove(0);
    assert_eq!(items(&claim["status"]["allocation"]["devices"]["results"]).len(), 2);
    kubelet.end(&pod, 0, "").await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn among_pods_a_jobs_counts_once_it_has_succeeded_and_a_failed_one_never_does() {
    let world = World::with(Options::api_only()).await;
    world.enforce([policy("gate", &[]).spec(json!({"pods": [{"namespace": "default"}]}))]).await;
    let kubelet = world.join(node("n1")).await;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "test", "uid": "1", "controller": true});
    let running = async |name: &str| {
        let own = pod(name).spec(json!({"nodeName": "n1"})).merged(json!({"metadata": {"ownerReferences": [owner]}}));
        let own = world.api.create(&own).await;
        found("its start", async || kubelet.report(&own, None).await.ok()).await
    };
    let first = running("first").await;
    expect_message(&world, "n1", "PodNotReady", "its Job has not succeeded yet").await;
    // Its Ready condition stays as it was.
    kubelet.api.patch(&format!("{}/status", api::pod_path(&first)), &json!({"status": {"phase": "Failed"}})).await;
    expect_message(&world, "n1", "PodNotReady", "Failed").await;
    kubelet.end(&running("second").await, 0, "").await;
    world.expect_taints("n1", NONE).await;
}
