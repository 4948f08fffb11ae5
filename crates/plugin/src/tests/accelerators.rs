//! `init` and the recipe for GPUs, on the workloads of NVIDIA's charts.

use taintgate_core::facts::{Node, Slice};

use super::{replacement::Scene, *};

/// Three nodes of GPUs, one of which has lost one.
fn cluster(fixtures: &[&str], equip: impl Fn(&mut Node, u32) -> Vec<Slice>) -> Cluster {
    let mut cluster = Scene::of(fixtures, true).cluster;
    let model = cluster.nodes.remove(0);
    for (name, count) in [("a", 8), ("b", 7), ("c", 8)] {
        let mut node = Node { name: name.into(), uid: name.into(), ..model.clone() };
        cluster.slices.extend(equip(&mut node, count));
        cluster.nodes.push(node);
    }
    cluster
}

fn by_plugin(node: &mut Node, count: u32) -> Vec<Slice> {
    node.resources = vec![("cpu".into(), 96), ("nvidia.com/gpu".into(), count), ("vpc.amazonaws.com/efa".into(), 4)];
    Vec::new()
}

fn label(node: &mut Node, key: &str, value: &str) {
    node.labels = node.labels.iter().map(|(key, value)| (&**key, &**value)).chain([(key, value)]).collect();
}

/// The spec that counts devices, once the tolerations that `init` asks for are added.
fn initialized(mut cluster: Cluster) -> Value {
    cluster.follow(&cluster.init().0.steps);
    let (init, file) = cluster.init();
    let plan = cluster.plan(&objects(&file), None);
    assert!(init.is_complete() && plan.is_clear, "{file}{}", plan.screen);
    cluster.apply(objects(&file));
    assert_eq!(cluster.init().1, file);
    objects(&file)
        .into_iter()
        .map(|mut policy| policy["spec"].take())
        .find(|spec| spec["devices"].is_array())
        .expect(&file)
}

fn without_driver(mut cluster: Cluster) -> Cluster {
    cluster.objects.retain(|object| object["metadata"]["name"] != "nvidia-driver-daemonset");
    cluster
}

#[test]
fn init_awaits_the_validator_and_counts_what_the_healthy_nodes_have_with_or_without_the_operators_driver() {
    let cluster = cluster(&["nvidia-gpu-operator"], by_plugin);
    for spec in [cluster.clone(), without_driver(cluster)].map(initialized) {
        assert_eq!(spec["devices"], json!([{"resource": "nvidia.com/gpu", "atLeast": 8}]));
        let validator = json!({"namespace": "gpu-operator", "name": "nvidia-operator-validator", "everywhere": true});
        assert!(items(&spec["daemonSets"]).contains(&validator), "{spec}");
    }
}

#[test]
fn a_new_node_that_lacks_a_device_does_not_lower_the_count() {
    let mut cluster = cluster(&["nvidia-gpu-operator"], by_plugin);
    cluster.follow(&cluster.init().0.steps);
    let now = cluster.now();
    cluster.nodes.iter_mut().find(|node| node.name == "b").unwrap().created = now;
    let file = cluster.init().1;
    assert!(file.contains("atLeast: 8"), "{file}");
}

#[test]
fn init_takes_the_count_from_karpenters_label_and_awaits_the_partitioning() {
    const COUNT: &str = "karpenter.k8s.aws/instance-gpu-count";
    let spec = initialized(cluster(&["nvidia-gpu-operator"], |node, count| {
        label(node, COUNT, "8");
        label(node, "nvidia.com/mig.config.state", "success");
        by_plugin(node, count)
    }));
    assert_eq!(spec["devices"], json!([{"resource": "nvidia.com/gpu", "atLeastFromLabel": COUNT}]));
    assert_eq!(spec["nodeLabels"], json!({"matchLabels": {"nvidia.com/mig.config.state": "success"}}));
}

#[test]
fn init_counts_a_dra_drivers_gpus_and_not_its_other_devices() {
    let spec = initialized(cluster(&["nvidia-dra-driver"], |node, count| {
        let slice = |(driver, devices): (&str, u32)| Slice {
            node: node.name.clone(),
            pool: node.name.clone(),
            driver: driver.into(),
            pool_size: 1,
            devices,
            ..Slice::default()
        };
        [("gpu.nvidia.com", count), ("compute-domain.nvidia.com", 2)].map(slice).into()
    }));
    assert_eq!(spec["devices"], json!([{"driver": "gpu.nvidia.com", "atLeast": 8}]));
}

#[test]
fn the_recipe_passes_a_strict_plan_once_the_operators_daemon_sets_have_its_toleration() {
    let recipe = objects(include_str!("../../../../examples/gpu.yaml"));
    let full = cluster(&["nvidia-gpu-operator"], |node, count| {
        label(node, "example.com/pool", "gpu");
        by_plugin(node, count)
    });
    for mut cluster in [full.clone(), without_driver(full)] {
        cluster.apply([recipe[0].clone()]);
        assert!(!cluster.plan(&recipe[1..], None).is_clear);
        // As the values in docs/accelerators.md do.
        for object in cluster.objects.iter_mut().filter(|object| object["kind"] == "DaemonSet") {
            let list = &mut object["spec"]["template"]["spec"]["tolerations"];
            *list = items(list)
                .iter()
                .cloned()
                .chain([json!({"key": "taintgate.dev/gpu", "operator": "Exists"})])
                .collect();
        }
        let plan = cluster.plan(&recipe[1..], None);
        assert!(plan.is_clear, "{}", plan.screen);
    }
}
