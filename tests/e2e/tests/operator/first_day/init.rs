//! `kubectl ntp init`, on clusters that are laid out as the providers' are.

use super::{layout::Layout, *};

/// Each policy in one line: its name, mode, the selector's keys, and what it waits for.
fn summary(file: &str) -> Vec<String> {
    let line = |policy: Value| {
        let spec = &policy["spec"];
        let scope = items(&spec["nodeSelector"]["matchExpressions"])
            .iter()
            .map(|test| format!("[{} {}]", text(&test["key"]), text(&test["operator"])));
        let agents = items(&spec["daemonSets"])
            .iter()
            .map(|entry| format!("{}{}", text(&entry["name"]), if entry["optional"] == true { "?" } else { "" }));
        let rest = scope.chain(agents).chain(items(&spec["csiDrivers"]).iter().map(|driver| text(driver).to_owned()));
        format!("{} {}: {}", api::name(&policy), text(&spec["mode"]), rest.collect::<Vec<_>>().join(" "))
    };
    api::documents(file).into_iter().map(line).collect()
}

/// The three commands. No node is tainted, a new one is held by these policies, and then released.
async fn first_day(layout: &Layout, holding: &[&str]) -> String {
    let world = &layout.world;
    let before = world.nodes.all().await.len();
    let Output { stdout: file, code, .. } = ntp(world, &["init"]).await;
    assert_eq!(code, Some(i32::from(file.contains("# Left out:"))), "{file}");
    let plan = ntp_with_input(world, &["plan", "--strict", "--max-tainted=0", "-f", "-"], &file).await.ok();
    assert_says(&plan, &["Would taint 0 nodes.", "No findings."]);
    assert_eq!(ntp_with_input(world, &["validate", "-f", "-"], &file).await.code, Some(0));
    assert_eq!(world.nodes.all().await.len(), before);

    world.kubectl_with_input(&["apply", "-f", "-"], &file).await.ok();
    let policies = api::documents(&file);
    for policy in &policies {
        let status = world.observed(api::name(policy)).await["status"].take();
        assert_eq!((text(&status["summary"]), &status["nodes"]["tainted"]), ("Ready", &json!(0)), "{status}");
    }
    let keys: Vec<String> = policies.iter().map(|policy| format!("taintgate.dev/{}", api::name(policy))).collect();
    assert!(
        !world
            .nodes
            .all()
            .await
            .iter()
            .flat_map(|revision| taints(&revision.object))
            .any(|taint| keys.contains(&taint))
    );
    assert_eq!(ntp(world, &["init"]).await.stdout, file);

    let kubelet = layout.join("new", "worker").await;
    let names = async || {
        world.taints("new").await.iter().map(|taint| taint.rsplit('/').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    eventually("the new node's gates", holding, names).await;
    layout.register_drivers("new", "worker").await;
    let start_all = async || {
        for pod in world.api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3Dnew,status.phase%3DPending")).await {
            _ = kubelet.report(&pod, None).await;
        }
        world.taints("new").await
    };
    eventually("the release", NONE, start_all).await;
    // No webhook runs here to tell the autoscalers.
    assert!(findings(world).await.0.iter().all(|finding| finding.starts_with("StartupTaintUnknown")));
    world.api.delete(&format!("{NODES}/new")).await;
    file
}

/// Runs the commands in the file's closing comments, and `init` again, whose output must pass too.
async fn allow(layout: &Layout, file: &str) -> Vec<String> {
    let left_out = file.split_once("# To gate the rest").unwrap().1;
    for command in left_out.lines().filter_map(|line| line.strip_prefix("#   ")) {
        shell(&layout.world, command).await.ok();
    }
    for pod in layout.world.api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3Dnew")).await {
        _ = layout.world.api.try_delete(&api::pod_path(&pod)).await;
    }
    layout.settle().await;
    let again = ntp(&layout.world, &["init"]).await.ok();
    ntp_with_input(&layout.world, &["plan", "--strict", "--max-tainted=0", "-f", "-"], &again).await.ok();
    assert!(!again.contains("# To gate the rest"), "{again}");
    summary(&again)
}

#[tokio::test]
async fn on_eks_with_karpenter_it_leaves_out_the_device_plugin() {
    let layout = Layout::of("eks").await;
    let file = first_day(&layout, &["credentials", "ebs.csi.aws.com", "network"]).await;
    let gated = [
        "network Continuous: aws-node kube-proxy",
        "credentials Continuous: eks-pod-identity-agent",
        "ebs.csi.aws.com Startup: ebs-csi-node ebs.csi.aws.com",
    ];
    assert_eq!(summary(&file), gated);
    assert_says(&file, &["nvidia-device-plugin does not tolerate", "logging/fluent-bit", "security/scanner"]);
    assert_eq!(allow(&layout, &file).await[3], "devices Startup: nvidia-device-plugin");
}

#[tokio::test]
async fn on_gke_it_sets_no_key_and_no_limit() {
    let file = first_day(&Layout::of("gke").await, &["credentials", "network", "pd.csi.storage.gke.io"]).await;
    let gated = [
        "network Continuous: netd",
        "credentials Continuous: gke-metadata-server",
        "pd.csi.storage.gke.io Startup: pdcsi-node pdcsi-node-windows? pd.csi.storage.gke.io",
    ];
    assert_eq!(summary(&file), gated);
    assert!(!file.contains("key:") && !file.contains("retaint"), "{file}");
}

#[tokio::test]
async fn on_aks_it_leaves_the_system_pool_to_what_the_mesh_needs() {
    let file =
        first_day(&Layout::of("aks").await, &["disk.csi.azure.com", "file.csi.azure.com", "mesh", "network"]).await;
    let gated = [
        "network Continuous: azure-cns kube-proxy",
        "mesh Continuous: [kubernetes.azure.com/mode NotIn] istio-cni-node ztunnel",
        "disk.csi.azure.com Startup: csi-azuredisk-node disk.csi.azure.com",
        "file.csi.azure.com Startup: csi-azurefile-node file.csi.azure.com",
    ];
    assert_eq!(summary(&file), gated);
    assert_says(&file, &["istio-system/istiod", "kube-system/coredns"]);
}

#[tokio::test]
async fn on_kubeadm_it_leaves_the_control_plane_to_ciliums_operator() {
    let layout = Layout::of("kubeadm").await;
    let file = first_day(&layout, &["network"]).await;
    let scope = "[node-role.kubernetes.io/control-plane DoesNotExist]";
    assert_eq!(summary(&file), [format!("network Continuous: {scope} cilium kube-proxy")]);
    assert_says(&file, &["patch deployment cilium-operator", "patch daemonset longhorn-csi-plugin"]);

    let gated =
        ["network Continuous: cilium kube-proxy", "driver.longhorn.io Startup: longhorn-csi-plugin driver.longhorn.io"];
    assert_eq!(allow(&layout, &file).await, gated);
}

#[tokio::test]
async fn one_policy_suits_two_autoscalers_and_gates_no_agent_that_is_broken() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let [agent, _] = cilium();
    let init = async || ntp(&cluster, &["init"]).await;
    assert_eq!(init().await.code, Some(1));

    install_node_pools(&cluster).await;
    for object in [agent, node_pool("plain", "a", json!({})), autoscaler_status()] {
        cluster.api.apply(&object).await;
    }
    let file = init().await.ok();
    assert_eq!(summary(&file), ["network Continuous: cilium"]);
    assert_eq!(strict(&cluster, &api::documents(&file)).await.1, NONE);
    assert_eq!(ntp_json(&cluster, &["init"]).await.0["items"], json!(api::documents(&file)));

    cluster.join(node("bare")).await;
    let broken = init().await;
    assert_eq!((broken.code, summary(&broken.stdout)), (Some(1), vec![]));
    assert_says(&broken.stdout, &["kube-system/cilium. It is ready on no node of nodes like bare"]);
}

#[tokio::test]
async fn the_first_node_of_a_new_pool_costs_no_gate_and_a_file_that_holds_no_node_is_no_success() {
    let cluster = Cluster::shared(Options::default()).await;
    let [agent, _] = cilium();
    let idle = agent.clone().pod_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}}));
    cluster.api.apply(&idle).await;
    let kubelet = cluster.join(node("n1").labelled("agentpool", "old")).await;
    assert_says(&ntp(&cluster, &["init"]).await.err(), &["no DaemonSet that runs on a node looks like an agent"]);

    cluster.api.apply(&agent).await;
    kubelet.start("cilium").await;
    cluster.join(node("n2").labelled("agentpool", "new")).await.pod("cilium").await;
    let file = ntp(&cluster, &["init"]).await.ok();
    assert_eq!(summary(&file), ["network Continuous: cilium"]);
    assert_eq!(strict(&cluster, &api::documents(&file)).await.1, NONE);
}
