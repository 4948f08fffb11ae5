//! A test that borrows a control plane finds nothing of the test before it.

use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster,
    api::{self, NODES, PODS, POLICIES},
    cluster::Options,
    eventually,
    fixtures::{Fixture, namespace, node, pod, policy},
    pool::Pool,
};

async fn borrow(pool: &Pool) -> Cluster {
    Cluster::borrowed(pool.socket(), Options::api_only()).await
}

async fn give_back(pool: &Pool, cluster: Cluster) {
    let returned = pool.tally().returned;
    drop(cluster);
    eventually("the returns", returned + 1, async || pool.tally().returned).await;
}

/// A webhook that refuses every node, since its port on loopback is closed.
fn broken_webhook(cluster: &Cluster) -> Value {
    let mut configuration = taintgate_testbed::operator::Webhook::new(cluster).configuration();
    configuration["webhooks"][0]["failurePolicy"] = json!("Fail");
    configuration
}

#[tokio::test]
async fn the_next_borrower_gets_the_same_server_without_objects_finalizers_or_webhooks() {
    let pool = Pool::start();
    let first = borrow(&pool).await;
    let stuck = json!({"metadata": {"finalizers": ["example.com/never"]}});
    for object in [namespace("team"), pod("web").in_namespace("team"), node("n1"), policy("gate", &["agent"])] {
        first.api.create(&object.merged(stuck.clone())).await;
    }
    first.api.create(&broken_webhook(&first)).await;
    eventually("the webhook's refusal", true, async || first.api.dry_run(&node("n2")).await.is_err()).await;
    let url = first.url.clone();
    give_back(&pool, first).await;

    let second = borrow(&pool).await;
    assert_eq!(second.url, url, "{:?}", pool.tally());
    for collection in [NODES, PODS, POLICIES] {
        let cached = second.api.list(&format!("{collection}?resourceVersion=0")).await;
        assert!(cached.is_empty(), "{cached:?}");
    }
    assert_eq!(second.api.get(&api::path_of(&namespace("team"))).await, Value::Null);
    second.api.create(&node("n1")).await;
}

#[tokio::test]
async fn a_server_is_not_lent_twice_at_once_nor_after_one_of_its_own_objects_was_changed() {
    let pool = Pool::start();
    let (first, second) = (borrow(&pool).await, borrow(&pool).await);
    assert_ne!(first.url, second.url);
    let default = api::path_of(&namespace("default"));
    first.api.patch(&default, &json!({}).labelled("team", "a")).await;
    give_back(&pool, first).await;
    give_back(&pool, second).await;

    let third = borrow(&pool).await;
    assert_eq!(third.api.get(&default).await["metadata"]["labels"]["team"], Value::Null);
    assert_eq!(pool.tally().discarded, ["/registry/namespaces/default was changed"]);
}
