//! The webhook, and the window at a node's creation that it closes.

use http::Method;
use taintgate_testbed::{operator::Webhook, process::Signal, tls};

use crate::*;

/// Starts the operator with its webhook, registers that, and waits until it taints this node.
async fn admit(world: &mut World, probe: Value) -> Webhook {
    let webhook = Webhook::new(world);
    world.start_operator(&webhook.flags()).await;
    world.apply([webhook.configuration()]).await;
    eventually("the webhook", true, async || !taints(&world.api.dry_run(&probe).await.unwrap()).is_empty()).await;
    webhook
}

#[tokio::test]
async fn a_node_is_created_with_exactly_the_taints_it_needs_and_no_duplicate() {
    let mut world = World::idle(Options::api_only()).await;
    let pool = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}});
    world.apply(gate(json!({}))).await;
    world
        .apply([
            health_policy("pool", pool),
            health_policy("dry", json!({"dryRun": true})),
            frozen_policy("frozen", json!({})),
        ])
        .await;
    let _webhook = admit(&mut world, node("probe")).await;
    let registered = async |node: Value| taints(&world.api.as_kubelet(api::name(&node)).create(&node).await);

    assert_eq!(registered(node("bare")).await, [T]);
    assert_eq!(registered(node("preset").tainted(&[T, "other"])).await, ["other", T]);
    assert_eq!(
        registered(node("pooled").labelled("pool", "a").tainted(&["taintgate.dev/gate=odd"])).await,
        ["taintgate.dev/gate=odd", "taintgate.dev/pool"]
    );
    assert_eq!(registered(healthy(node("healthy")).labelled("pool", "a")).await, [T]);
    assert_eq!(registered(node("virtual").labelled("type", "virtual-kubelet")).await, NONE);
    eventually("the adoption", true, async || {
        text(&world.node("bare").await["metadata"]["annotations"][STATE]).contains(T)
    })
    .await;
    world.delete_policy("gate").await;
    world.expect_taints("bare", NONE).await;

    world.kill_operator();
    assert_eq!(taints(&world.api.create(&node("unguarded").labelled("pool", "a")).await), NONE);
}

#[tokio::test]
async fn a_later_leader_removes_what_the_webhook_added_to_a_node_that_turned_out_not_to_be_selected() {
    let mut world = World::idle(Options::api_only()).await;
    world.apply([health_policy("gate", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}))]).await;
    let _webhook = admit(&mut world, node("probe").labelled("pool", "a")).await;
    world.proxy.inject(|call| if call.is_node_write() { Fault::Refuse(500) } else { Fault::None });
    world.join(node("guessed").tainted(&["karpenter.sh/unregistered:NoExecute"])).await;
    world.join(node("moved").labelled("pool", "a")).await;
    assert_eq!(world.carrying(T).await, ["guessed", "moved"]);

    world.kill_operator();
    world.api.edit_taints("guessed", |taints| taints.retain(|taint| taint["key"] == T)).await.unwrap();
    world.label("moved", "pool", Some("b")).await;
    world.proxy.heal();
    world.start_operator(&[]).await;
    eventually("the held nodes", NONE, async || world.carrying(T).await).await;
}

#[tokio::test]
async fn a_stopping_replica_answers_on_an_open_connection_and_has_the_caller_close_it() {
    let mut world = World::idle(Options::api_only()).await;
    world.apply(gate(json!({}))).await;
    let webhook = admit(&mut world, node("probe")).await;
    let (client, review) = (
        webhook.client(),
        json!({"request": {"uid": "u", "kind": {"kind": "Node"}, "operation": "CREATE", "object": node("n1")}}),
    );
    let closes = async || {
        let request = http::Request::post("/mutate-node").body(review.to_string().into_bytes().into()).unwrap();
        let response = client.send(request).await.expect("an answer");
        assert!(response.status().is_success());
        response.headers().get("connection").is_some_and(|value| value == "close")
    };
    assert!(!closes().await);
    let (status, ()) = tokio::join!(world.operator().stop(), eventually("the last answer", true, closes));
    assert!(status.success());
}

#[tokio::test]
async fn the_webhook_serves_on_a_standby_reloads_its_certificate_and_bounds_its_input() {
    let mut world = World::idle(Options::api_only()).await;
    world.apply([health_policy("gate", json!({}))]).await;
    let webhook = Webhook::new(&world);
    world
        .proxy
        .inject(|call| if call.is_lease() || call.is_list_of("nodes") { Fault::Refuse(500) } else { Fault::None });
    world.spawn_operator(&[&webhook.flags()[..], &["--leader-election"]].concat()).await;
    let post =
        async |body: Vec<u8>| webhook.client().bytes(Method::POST, "/mutate-node", "application/json", body).await;
    let review = async |operation: &str, object: Value| {
        let review =
            json!({"request": {"uid": "u", "operation": operation, "kind": {"kind": "Node"}, "object": object}});
        post(review.to_string().into_bytes())
            .await
            .map(|answer| serde_json::from_slice::<Value>(&answer).unwrap()["response"].take())
    };
    eventually("the answer before the sync", Some(503), async || {
        review("CREATE", node("n1")).await.err().map(|error| error.code)
    })
    .await;

    world.proxy.inject(|call| if call.is_lease() { Fault::Refuse(500) } else { Fault::None });
    let answer = found("the sync", async || review("CREATE", node("n1")).await.ok()).await;
    assert_eq!(
        [&answer["uid"], &answer["allowed"], &answer["patchType"]],
        [&json!("u"), &json!(true), &json!("JSONPatch")]
    );
    assert!(!world.operator().is_leader().await);
    assert_eq!(review("UPDATE", node("n1")).await.unwrap(), json!({"uid": "u", "allowed": true}));
    assert_eq!(review("CREATE", json!({"spec": 7})).await.unwrap()["allowed"], true);
    assert_eq!(post(b"{".to_vec()).await.unwrap_err().code, 400);
    // The server may close the connection before the client has sent it all.
    assert!(matches!(post(vec![b' '; 3 * 1024 * 1024 + 1]).await.unwrap_err().code, 0 | 413));

    std::fs::write(webhook.folder.join("tls.key"), "half written").unwrap();
    world.operator().logs("the last good certificate stays in use").await;
    assert!(review("CREATE", node("n1")).await.is_ok());
    tls::write_certificate(&webhook.folder);
    found("the new certificate", async || review("CREATE", node("n1")).await.ok()).await;
}

/// Joins nodes under pending workloads, and counts the workloads that were bound early.
async fn early_binds(world: &World, nodes: usize) -> usize {
    taintgate_e2e::joins::early_binds(world, nodes, 2, async |node| drop(world.join(node).await), async || ()).await
}

fn two_agents() -> [Value; 3] {
    [daemon_set("cni").tolerating_all(), daemon_set("logs").tolerating_all(), policy("gate", &["cni", "logs"])]
}

#[tokio::test]
async fn with_admission_200_nodes_join_and_no_workload_binds_early() {
    let mut world = World::idle(Options::default()).await;
    world.apply(two_agents()).await;
    let _webhook = admit(&mut world, node("probe")).await;

    assert_eq!(early_binds(&world, 200).await, 0);
    let created = world.nodes.all().await.into_iter().filter(|revision| revision.kind == "ADDED");
    assert_eq!(created.filter(|revision| taints(&revision.object) == [T]).count(), 200);
}

#[tokio::test]
async fn without_admission_and_with_the_operator_paused_workloads_do_bind_early() {
    let world = World::start().await;
    world.enforce(two_agents()).await;
    world.operator().signal(Signal::STOP);

    assert!(early_binds(&world, 200).await > 0);
}
