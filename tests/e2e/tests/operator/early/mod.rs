//! Pods that started before their agent: found, reported and evicted, and no others.

mod evicting;
mod innocent;
mod reporting;

use taintgate_testbed::proxy::Call;

use crate::*;

/// Longer than the operator waits before it reads a node's pods, and before its first eviction.
const SETTLED: Duration = Duration::from_secs(4);

/// The policy `gate` with these `earlyPods`, and the right to evict.
async fn world(early_pods: Value) -> World {
    let world = World::start().await;
    world.allow_eviction().await;
    world.enforce(gate(json!({"earlyPods": early_pods}))).await;
    next_second().await;
    world
}

fn evict() -> Value {
    json!({"action": "Evict", "maxPerMinute": 600})
}

/// Registers a node, and takes it through its hold to its release.
async fn running(world: &World, name: &str, clock: i64) -> Kubelet {
    let kubelet = world.kubelet(name).with_clock(clock);
    kubelet.register(node(name)).await;
    world.expect_taints(name, [T]).await;
    kubelet.start("agent").await;
    world.expect_taints(name, NONE).await;
    kubelet
}

/// Binds a pod with a controller to the node, and starts it.
async fn settle(world: &World, kubelet: &Kubelet, pod: Value) -> Value {
    let bound = world.owned(pod).await.spec(json!({"nodeName": kubelet.name}));
    kubelet.start(api::name(&world.api.create(&bound).await)).await
}

/// A hard reset, after which these apps start a second ahead of the agent, which is not started yet.
async fn reset(kubelet: &Kubelet, apps: &[&str]) {
    next_second().await;
    kubelet.reboot().await;
    kubelet.lose("agent").await;
    for app in apps {
        kubelet.lose(app).await;
        kubelet.start(app).await;
    }
    next_second().await;
}

/// The same, and then the agent starts.
async fn reboot(world: &World, kubelet: &Kubelet, apps: &[&str]) {
    reset(kubelet, apps).await;
    world.expect_taints(&kubelet.name, [T]).await;
    kubelet.start("agent").await;
    world.expect_taints(&kubelet.name, NONE).await;
}

fn is_eviction(call: &Call) -> bool {
    call.path.ends_with("/eviction")
}

fn is_read(call: &Call) -> bool {
    call.is_list_of("pods") && call.query.contains("nodeName")
}

/// The pods that the operator has evicted, sorted.
fn evicted(proxy: &Proxy) -> Vec<String> {
    let done = proxy.calls().into_iter().filter(|call| is_eviction(call) && call.status == Some(201));
    let mut names: Vec<String> = done.map(|call| call.path.rsplit('/').nth(1).unwrap().to_owned()).collect();
    names.sort();
    names
}

async fn expect_early(world: &World, pods: u32, blocked: u32) {
    let counts = async || world.policy("gate").await["status"]["earlyPods"].take();
    eventually("the early pods", json!({"pods": pods, "blocked": blocked}), counts).await;
}

async fn expect_no_eviction(world: &World) {
    stays("the evictions", 0, SETTLED, async || world.proxy.count(is_eviction)).await;
}

/// The pods that have an Event `StartedEarly`, each as often as it was told.
async fn told(world: &World) -> Vec<String> {
    let events = world.api.list("/api/v1/events?fieldSelector=reason%3DStartedEarly").await;
    let times = |event: &Value| {
        vec![text(&event["involvedObject"]["name"]).to_owned(); event["count"].as_u64().unwrap_or(1) as usize]
    };
    let mut names: Vec<String> = events.iter().flat_map(times).collect();
    names.sort();
    names
}
