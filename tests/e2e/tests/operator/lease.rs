//! Leader election: one writer, a warm standby, and no write without the lease.

use crate::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/taintgate/leases/taintgate";

/// A leader behind the world's proxy, and a standby behind its own.
async fn pair() -> (World, Proxy, Operator) {
    let mut world = World::idle(Options::api_only()).await;
    world.start_operator(&["--leader-election"]).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    let proxy = Proxy::start(&world).await;
    let standby =
        Operator::start(&world, &proxy.url, &["-leader-election=true", "-leader-namespace", "taintgate"]).await;
    world.join(node("first")).await;
    world.expect_counts("gate", [1, 0, 1, 0]).await;
    assert!(!standby.is_leader().await);
    assert_eq!(proxy.count(|call| call.is_write()), 0);
    (world, proxy, standby)
}

#[tokio::test]
async fn a_leader_that_is_stopped_hands_over_without_waiting_for_the_lease_to_end() {
    let (world, proxy, standby) = pair().await;
    let leases = History::record(&world.api, "/apis/coordination.k8s.io/v1/namespaces/taintgate/leases").await;

    assert!(world.operator().stop().await.success());
    world.join(node("second")).await;
    world.expect_taints("second", [T]).await;
    assert!(standby.is_leader().await);
    assert!(leases.of("taintgate").await.iter().any(|lease| lease["spec"]["holderIdentity"] == ""));
    assert_eq!(world.api.get(LEASE).await["spec"]["leaseTransitions"], 1);
    assert_eq!(proxy.node_writes(), 1);
}

#[tokio::test]
async fn a_killed_leader_is_replaced_only_after_a_whole_lease() {
    let (mut world, proxy, _standby) = pair().await;
    world.kill_operator();
    let renewed = world
        .proxy
        .calls()
        .iter()
        .rfind(|call| call.is_lease() && call.is_write() && call.status.is_some())
        .unwrap()
        .at;

    world.join(node("second")).await;
    world.expect_taints("second", [T]).await;
    assert!(
        proxy.calls().iter().filter(|call| call.is_write()).all(|call| call.at >= renewed + Duration::from_secs(15))
    );
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_writing_before_the_standby_starts() {
    let (world, proxy, standby) = pair().await;
    world.proxy.inject(|call| if call.is_lease() { Fault::Hang } else { Fault::None });

    // A stream of joining nodes gives whoever leads something to write.
    for number in 0.. {
        let name = format!("n{number}");
        world.join(node(&name)).await;
        world.expect_taints(&name, [T]).await;
        if standby.is_leader().await {
            break;
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    let last = world.proxy.calls().iter().rfind(|call| call.is_node_write()).unwrap().at;
    assert!(last < proxy.calls().iter().find(|call| call.is_write()).unwrap().at);
    world.operator().logs("no longer leading").await;
    world.proxy.heal();
    stays("the old leader", false, QUIET * 3, async || world.operator().is_leader().await).await;
}

#[tokio::test]
async fn cleanup_refuses_a_leader_whose_clock_is_far_behind_and_not_one_that_has_died() {
    let mut world = World::idle(Options::api_only()).await;
    world.start_operator(&["--leader-election"]).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    let proxy = Proxy::before(world.api.clone()).await;
    let behind = Fault::Replace(r#""renewTime":"2"#, r#""renewTime":"1"#);
    proxy.inject(move |call| if call.is_list_of("leases") { behind.clone() } else { Fault::None });
    let cleanup = ["cleanup", "--yes", "--server", &proxy.url];
    assert_says(&ntp(&world, &cleanup).await.stderr, &["an operator holds the Lease"]);

    world.kill_operator();
    ntp(&world, &cleanup).await.ok();
}
