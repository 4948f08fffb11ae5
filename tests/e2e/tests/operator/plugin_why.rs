//! `kubectl ntp why` for the whole cluster.

use futures::{StreamExt, stream};

use crate::*;

/// The pod that the DaemonSet controller would make. With no node yet, it is pinned to one.
fn agent_pod(agent: &str, node: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": agent, "uid": "u", "controller": true});
    let pod = pod(&format!("{agent}-{node}")).in_namespace("kube-system").labelled("controller-revision-hash", "h");
    pod.merged(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": node}}))
}

fn said(groups: &Value) -> Vec<String> {
    items(groups).iter().map(|group| format!("{} {}", items(&group["nodes"]).len(), text(&group["reason"]))).collect()
}

#[tokio::test]
async fn five_hundred_nodes_with_three_causes_fit_one_screen_and_the_largest_leads() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let policy = policy("gate", &["agent"]).spec(json!({"csiDrivers": ["disks.example.com"]}));
    for object in [daemon_set("agent").tolerating_all(), policy] {
        cluster.api.create(&object).await;
    }
    let join = async |number: usize| {
        let name = &format!("ip-10-0-{}-{}.eu-central-1.compute.internal", number / 250, number % 250);
        cluster.api.create(&node(name).tainted(&[T])).await;
        let failure = match number {
            ..40 => return,
            40..200 => "CrashLoopBackOff",
            _ => ["ErrImagePull", "ImagePullBackOff"][number % 2],
        };
        let pod = cluster.api.create(&agent_pod("agent", name)).await;
        let mut status = taintgate_testbed::kubelet::pod_status(&pod, Some(failure));
        let end = json!({"exitCode": 3, "reason": "Error", "message": "\u{1b}[2Jstarting\nno \u{1b}[31mconfig\n"});
        status["containerStatuses"][0]["lastState"] = json!({"terminated": end});
        cluster.api.patch(&format!("{}/status", api::pod_path(&pod)), &json!({"status": status})).await;
    };
    stream::iter(0..500).for_each_concurrent(8, join).await;

    let expected = ["300 PodNotReady", "160 PodNotReady", "40 PodMissing"];
    eventually("the groups", expected, async || said(&ntp_json(&cluster, &["why"]).await.0["groups"])).await;
    let output = ntp(&cluster, &["why"]).await;
    let screen = &output.stdout;
    println!("{screen}");
    assert_eq!(output.code, Some(1));
    assert!(
        screen.lines().map(|line| line.len().div_ceil(80).max(1)).sum::<usize>() <= 23 && !screen.contains('\u{1b}')
    );
    let order = ["Held: 500 of 500", "cannot pull the image example.invalid/app", "exiting with code 3", "has no pod"];
    assert!(order.map(|part| screen.find(part).expect(part)).is_sorted());
}

#[tokio::test]
async fn it_looks_past_a_missing_pod_a_refused_one_and_a_gate_that_waits_its_turn() {
    let world = World::start().await;
    assert_eq!(ntp(&world, &["why"]).await.ok(), "None of 0 nodes is held.\n");
    let only_on = |name: &str| json!({"nodeSelector": {"kubernetes.io/hostname": name}});
    let greedy = json!({"containers": [{"name": "main", "image": "i", "resources": {"requests": {"cpu": "99"}}}]});
    world
        .enforce([
            daemon_set("greedy").tolerating_all().pod_spec(only_on("small")).pod_spec(greedy),
            daemon_set("refused")
                .tolerating_all()
                .pod_spec(only_on("strict"))
                .pod_spec(json!({"priorityClassName": "absent"})),
            daemon_set("later").tolerating(&["taintgate.dev/later"]),
            policy("gate", &["greedy", "refused"]),
            policy("later", &["later"]).spec(json!({"nodeSelector": {"matchLabels": {"later": "yes"}}})),
        ])
        .await;
    world.join(node("small").labelled("later", "yes").tainted(&[T])).await;
    world.join(node("strict")).await;
    world.join(node("stray").tainted(&["taintgate.dev/later", "taintgate.dev/orphan"])).await;

    let causes = async || {
        let groups = ntp_json(&world, &["why"]).await.0["groups"].take();
        let short = |group: &Value| text(&group["cause"]).chars().take(45).collect::<String>();
        items(&groups).iter().map(|group| format!("{}: {}", text(&group["nodes"][0]), short(group))).collect::<Vec<_>>()
    };
    let expected = [
        "small: its pod is not scheduled: Insufficient cpu",
        "strict: its pods are refused: pods \"refused-\" is forb",
        "stray: the policy later does not select the node, so",
        "stray: no policy has the taint taintgate.dev/orphan:",
    ];
    eventually("the causes", expected, causes).await;
}

#[tokio::test]
async fn it_names_the_daemon_set_that_would_bring_an_awaited_resource() {
    let world = World::start().await;
    let gpu = policy("gate", &[]).spec(json!({"resources": ["nvidia.com/gpu"]}));
    world.enforce([daemon_set("logs"), daemon_set("nvidia-device-plugin"), gpu]).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    world.expect_waiting("gate", "n1", "ResourceMissing").await;
    let (why, _) = ntp_json(&world, &["why"]).await;
    assert_eq!(
        (&why["groups"][0]["starting"], &why["keptOut"]),
        (&json!(true), &json!(["DaemonSet kube-system/nvidia-device-plugin"]))
    );
    let (names, all) = findings(&world).await;
    assert_eq!(names, ["DaemonSetKeptOut DaemonSet kube-system/nvidia-device-plugin"]);
    run_fix(&world, &all[0]).await;
    kubelet.pod("nvidia-device-plugin").await;
}

#[tokio::test]
async fn an_unrelated_workload_that_is_kept_out_does_not_hide_a_crash() {
    let mut world = World::start().await;
    let operator = pod("snapshot-operator").in_namespace("kube-system");
    world.enforce(gate(json!({})).into_iter().chain([daemon_set("promtail"), operator])).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    kubelet.fail("agent").await;
    world.expect_waiting("gate", "n1", "PodNotReady").await;
    let group = async |world: &World| ntp_json(world, &["why"]).await.0["groups"][0].take();
    eventually("the crash", true, async || text(&group(&world).await["cause"]).contains("keeps exiting")).await;
    assert_says(text(&group(&world).await["fix"]), &["logs agent-"]);
    assert_eq!(group(&world).await["alternative"], Value::Null);
    let kept_out = ntp_json(&world, &["why"]).await.0["keptOut"].take();
    assert_eq!(kept_out, json!(["DaemonSet kube-system/promtail", "Pod kube-system/snapshot-operator"]));

    let pending = ntp(&world, &["why", "pod/snapshot-operator", "-n", "kube-system"]).await;
    assert_says(&pending.stdout, &["is on 1 node: n1", "waits for DaemonSet kube-system/agent", "The scheduler says"]);
    let policy = shell(&world, pending.stdout.lines().find(|line| line.contains("kubectl")).unwrap()).await;
    assert_says(&policy.stdout, &["met on 0 of 1: DaemonSet kube-system/agent", "keeps exiting"]);
    assert_eq!([pending.code, policy.code], [Some(1); 2]);
    assert_says(&ntp(&world, &["why", "pod/snapshot-operator"]).await.err(), &["no pod", "-n"]);

    world.kill_operator();
    world.api.edit_taints("n1", Vec::clear).await.unwrap();
    eventually("the nodes that lack the taint", 1, async || group(&world).await["untainted"].take()).await;
}
