//! Clusters laid out as a provider would, from the short descriptions in `clusters/`.
//!
//! A workload is its pod spec, with three shorthands: `hostPaths`, `readPaths` and the one `container`.

use taintgate_testbed::{history::Task, repository};

use super::*;

pub struct Layout {
    pub world: World,
    description: Value,
    _kubelets: Task,
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn workload(kind: &str, key: &str, mut spec: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    let mut take = |field: &str| spec.as_object_mut().unwrap().remove(field).unwrap_or(json!({}));
    let (written, read, container) = (take("hostPaths"), take("readPaths"), take("container"));
    let paths = items(&written).iter().map(|path| (path, false)).chain(items(&read).iter().map(|path| (path, true)));
    let (volumes, mounts): (Vec<Value>, Vec<Value>) = (paths.enumerate())
        .map(|(at, (path, is_read))| {
            let name = format!("host-{at}");
            (
                json!({"name": name, "hostPath": {"path": path}}),
                json!({"name": name, "mountPath": format!("/{name}"), "readOnly": is_read}),
            )
        })
        .unzip();
    let container = json!({"name": "main", "image": "example.invalid/agent", "volumeMounts": mounts}).merged(container);
    let spec = spec.merged(json!({"volumes": volumes, "containers": [container]}));
    daemon_set(name).in_namespace(namespace).merged(json!({"kind": kind})).pod_spec(spec)
}

pub fn reset(workload: Value) -> Value {
    workload.labelled("addonmanager.kubernetes.io/mode", "Reconcile")
}

pub fn autoscaler_status() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "cluster-autoscaler-status"}})
}

impl Layout {
    /// Every pod runs, but on nodes whose names start with `new`.
    pub async fn of(name: &str) -> Self {
        let file = repository(&format!("tests/e2e/tests/operator/first_day/clusters/{name}.yaml"));
        let description = api::documents(&std::fs::read_to_string(file).unwrap()).remove(0);
        let world = World::start().await;
        let is_managed = description["managed"] == true;
        world.apply(is_managed.then(autoscaler_status)).await;
        for (kind, list) in [("DaemonSet", "daemonSets"), ("Deployment", "deployments")] {
            for (key, spec) in entries(&description[list]) {
                let (object, home) = (workload(kind, key, spec.clone()), key.split_once('/').unwrap().0);
                world
                    .apply([namespace(home), if is_managed && home == "kube-system" { reset(object) } else { object }])
                    .await;
            }
        }
        if description["nodePools"].is_object() {
            install_node_pools(&world).await;
            world
                .apply(entries(&description["nodePools"]).map(|(name, spec)| node_pool(name, "a", spec.clone())))
                .await;
        }
        let kubelets =
            world.run_kubelets(|pod| (!text(&pod["spec"]["nodeName"]).starts_with("new")).then_some(Duration::ZERO));
        let layout = Self { world, description, _kubelets: kubelets };
        for (name, _) in entries(&layout.description["nodes"]) {
            layout.join(name, name).await;
            layout.register_drivers(name, name).await;
        }
        layout.settle().await;
        layout
    }

    pub async fn join(&self, name: &str, like: &str) -> Kubelet {
        let model = &self.description["nodes"][like];
        let taints: Vec<&str> = items(&model["taints"]).iter().map(text).collect();
        let labelled = entries(&model["labels"]).fold(node(name), |node, (key, value)| node.labelled(key, text(value)));
        self.world.api.create(&labelled.tainted(&taints)).await;
        self.world.kubelet(name)
    }

    pub async fn register_drivers(&self, name: &str, like: &str) {
        let drivers = items(&self.description["nodes"][like]["drivers"])
            .iter()
            .map(|driver| json!({"name": driver, "nodeID": name}));
        let spec = json!({"drivers": drivers.collect::<Value>()});
        self.world.api.create(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": spec})).await;
    }

    /// Waits until every DaemonSet has rolled out, to every node that it can run on.
    pub async fn settle(&self) {
        let is_new = |node: &Value| {
            items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
        };
        eventually("the nodes to open", false, async || self.world.api.list(NODES).await.iter().any(is_new)).await;
        // The controller may not have seen the last node yet. It has once it has seen a later change.
        let all = "/apis/apps/v1/daemonsets";
        for stored in self.world.api.list(all).await {
            let limit = stored["spec"]["revisionHistoryLimit"].as_u64().unwrap() + 1;
            let path = api::path_of(&stored.merged(json!({"apiVersion": "apps/v1", "kind": "DaemonSet"})));
            self.world.api.patch(&path, &json!({"spec": {"revisionHistoryLimit": limit}})).await;
        }
        let is_out = |workload: &Value| {
            let (status, count) = (&workload["status"], |field: &str| workload["status"][field].as_u64().unwrap_or(0));
            status["observedGeneration"] == workload["metadata"]["generation"]
                && ["numberReady", "updatedNumberScheduled"]
                    .iter()
                    .all(|field| count(field) == count("desiredNumberScheduled"))
        };
        eventually("the rollouts", true, async || self.world.api.list(all).await.iter().all(is_out)).await;
    }
}
