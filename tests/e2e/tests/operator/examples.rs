//! Every file in `examples/` applies, and each recipe does what its comment says.

use taintgate_testbed::repository;

use crate::*;

async fn kubectl_file(cluster: &Cluster, verb: &str, name: &str) {
    cluster.kubectl(&[verb, "-f", repository(&format!("examples/{name}.yaml")).to_str().unwrap()]).await.ok();
}

/// Applies the example, joins the node, sees it held by the taint, makes it ready and sees it released.
async fn recipe(world: &World, name: &str, joining: Value, held_by: &str, make_ready: impl AsyncFn(&Kubelet)) {
    kubectl_file(world, "apply", name).await;
    let kubelet = world.join(joining).await;
    world.expect_taints(&kubelet.name, [held_by]).await;
    make_ready(&kubelet).await;
    world.expect_taints(&kubelet.name, NONE).await;
    kubectl_file(world, "delete", name).await;
    world.api.delete(&format!("{NODES}/{}", kubelet.name)).await;
}

#[tokio::test]
async fn every_example_applies() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let folder = repository("examples");
    let objects = |file: std::io::Result<std::fs::DirEntry>| {
        api::documents(&std::fs::read_to_string(file.unwrap().path()).unwrap()).len()
    };
    let expected: usize = std::fs::read_dir(&folder).unwrap().map(objects).sum();

    cluster.api.apply(&namespace("gpu-operator")).await;
    let applied = cluster.kubectl(&["apply", "-f", folder.to_str().unwrap()]).await.ok();
    // One example extends another's policy.
    assert_eq!(
        applied.lines().filter(|line| line.ends_with(" created") || line.ends_with("/gpu configured")).count(),
        expected,
        "{applied}"
    );
}

#[tokio::test]
async fn the_recipes_for_agents_hold_and_release_a_node() {
    let world = World::start().await;
    world.apply(["cilium", "kube-multus-ds", "ebs-csi-node"].map(|name| daemon_set(name).tolerating_all())).await;
    let starting = |app: &'static str| async move |kubelet: &Kubelet| drop(kubelet.start(app).await);

    recipe(&world, "quickstart", node("quickstart"), "taintgate.dev/network", starting("network-agent")).await;
    recipe(&world, "annotation", node("annotation"), "taintgate.dev/logs", starting("log-shipper")).await;
    recipe(&world, "cni", node("cni"), "taintgate.dev/cni", starting("cilium")).await;
    recipe(&world, "multus", node("multus"), "taintgate.dev/multus", starting("kube-multus-ds")).await;
    let mesh = ["istio-cni-node", "ztunnel"];
    world.apply([namespace("istio-system")]).await;
    world.apply(mesh.map(|name| daemon_set(name).in_namespace("istio-system").tolerating_all())).await;
    let both = async |kubelet: &Kubelet| drop(futures::future::join_all(mesh.map(|app| kubelet.start(app))).await);
    recipe(&world, "istio-ambient", node("mesh"), "taintgate.dev/mesh", both).await;
    world.apply([daemon_set("netd").tolerating_all()]).await;
    recipe(&world, "gke", node("gke"), "taintgate.dev/gke-agents", starting("netd")).await;
    let register = async |kubelet: &Kubelet| {
        kubelet.start("ebs-csi-node").await;
        let spec = json!({"drivers": [{"name": "ebs.csi.aws.com", "nodeID": "i-1"}]});
        kubelet.api.create(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "csi"}, "spec": spec})).await;
    };
    recipe(&world, "csi", node("csi"), "taintgate.dev/ebs", register).await;
    let driver = daemon_set("nvidia-operator-validator").in_namespace("gpu-operator").tolerating_all();
    world
        .apply([
            namespace("gpu-operator"),
            driver.pod_spec(json!({"nodeSelector": {"nvidia.com/gpu.deploy.operator-validator": "true"}})),
        ])
        .await;
    let discover = async |kubelet: &Kubelet| {
        world.label("gpu", "nvidia.com/gpu.deploy.operator-validator", Some("true")).await;
        kubelet.start("nvidia-operator-validator").await;
        kubelet.start("pull-training-image").await;
        kubelet.post_status(json!({"allocatable": {"nvidia.com/gpu": "8"}})).await;
    };
    recipe(&world, "gpu", node("gpu").labelled("example.com/pool", "gpu"), "taintgate.dev/gpu", discover).await;
}

#[tokio::test]
async fn the_recipes_for_aks_and_node_problems_hold_and_release_a_node() {
    let world = World::start().await;
    world.apply([daemon_set("node-agent").tolerating_all()]).await;
    let start = async |kubelet: &Kubelet| drop(kubelet.start("node-agent").await);

    let initialization = "example.com/agents=starting";
    recipe(&world, "aks", node("aks").tainted(&[initialization]), initialization, start).await;
    let conditions =
        json!({"status": {"conditions": [condition("Ready", "True", ""), condition("KernelDeadlock", "True", "")]}});
    let recover = async |kubelet: &Kubelet| kubelet.set_condition("KernelDeadlock", "False", "").await;
    recipe(&world, "node-problem-detector", node("stuck").merged(conditions), "taintgate.dev/node-problems", recover)
        .await;
}

#[tokio::test]
async fn only_the_bootstrap_pod_lands_on_a_node_without_a_cni_and_only_the_database_on_its_pool() {
    let world = World::start().await;
    let no_cni = condition(
        "Ready",
        "False",
        "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady",
    );
    let conditions = json!({"status": {"conditions": [no_cni, condition("NetworkUnavailable", "True", "")]}});
    let bare = world.join(node("bare").merged(conditions).tainted(&["taintgate.dev/no-cni"])).await;
    let unavailable = "node.kubernetes.io/network-unavailable";
    world.expect_taints("bare", [unavailable, "taintgate.dev/no-cni"]).await;
    kubectl_file(&world, "apply", "bootstrap").await;
    bare.pod("bootstrap").await;

    let pool = world.join(node("pool").labelled("example.com/pool", "database")).await;
    kubectl_file(&world, "apply", "dedicated-pool").await;
    world.expect_taints("pool", ["dedicated=database"]).await;
    pool.pod("database").await;
    world.api.create(&pod("web")).await;
    let scheduled = async || {
        condition_of(&world.api.get("/api/v1/namespaces/default/pods/web").await, "PodScheduled")["status"].clone()
    };
    eventually("the scheduler's refusal", "False", scheduled).await;

    bare.post_status(json!({"conditions": [condition("Ready", "True", "kubelet is ready"), condition("NetworkUnavailable", "False", "")]})).await;
    bare.pod("web").await;
}
