//! The three commands on real agents' workloads, and then every node is replaced.
//!
//! The controllers, the scheduler and the webhook are real. A pod turns ready only once what it needs is up, by the
//! comments of the plugin's fixtures. `TAINTGATE_AGENTS=FOLDER:NAME+NAME,NAME` takes other files of that form.

use std::{collections::BTreeSet, path::PathBuf};

use taintgate_testbed::{operator::Webhook, repository};

use super::*;

const POOLS: [&str; 3] = ["first", "gpu", "plain"];

struct Site {
    world: World,
    comments: Vec<String>,
    /// The labels that DaemonSets select GPU nodes by, and that the vendor's software sets.
    late: Value,
    _webhook: Webhook,
}

/// A pod's workload, as the comments name it.
fn owner(pod: &Value) -> String {
    let (reference, namespace) = (&pod["metadata"]["ownerReferences"][0], text(&pod["metadata"]["namespace"]));
    match (text(&reference["kind"]), text(&reference["name"])) {
        ("ReplicaSet", name) => format!("Deployment {namespace}/{}", name.rsplit_once('-').unwrap().0),
        (kind, name) => format!("{kind} {namespace}/{name}"),
    }
}

fn is_ready(pod: &Value) -> bool {
    condition_of(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}

impl Site {
    async fn of(files: impl Iterator<Item = PathBuf>) -> Self {
        let mut options = with_deployments();
        options.controllers.push("statefulset-controller");
        let mut world = World::idle(options).await;
        let webhook = Webhook::new(&world);
        world.start_operator(&webhook.flags()).await;
        let proxy = workload("DaemonSet", "kube-system/kube-proxy", json!({"hostNetwork": true})).tolerating_all();
        world.apply([webhook.configuration(), proxy, workload("Deployment", "kube-system/coredns", json!({}))]).await;
        let (mut comments, mut late) = (Vec::new(), json!({}));
        for file in files.map(|path| std::fs::read_to_string(path).unwrap()) {
            comments.extend(file.lines().filter_map(|line| line.strip_prefix("# ")).map(str::to_owned));
            for object in api::documents(&file) {
                let (home, pods) = (text(&object["metadata"]["namespace"]), &object["spec"]["template"]["spec"]);
                if let Some(account) = pods["serviceAccountName"]
                    .as_str()
                    .or(pods["serviceAccount"].as_str())
                    .or(pods.as_object().map(|_| "default"))
                {
                    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": home, "name": account}});
                    world.apply([namespace(home), account]).await;
                } else if !home.is_empty() {
                    world.apply([namespace(home)]).await;
                }
                let class = |api: &str, kind: &str, name: &str| json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}});
                let priority = pods["priorityClassName"].as_str().filter(|name| !name.starts_with("system-"));
                world
                    .apply(priority.map(|name| {
                        class("scheduling.k8s.io/v1", "PriorityClass", name).merged(json!({"value": 1000}))
                    }))
                    .await;
                let runtime = pods["runtimeClassName"]
                    .as_str()
                    .map(|name| class("node.k8s.io/v1", "RuntimeClass", name).merged(json!({"handler": name})));
                world.apply(runtime.into_iter().chain([object])).await;
            }
            let words = file.split(|c: char| !c.is_ascii_alphanumeric() && !"./-_".contains(c));
            let is_late =
                |word: &&str| word.starts_with("nvidia.com/gpu.deploy.") || word.ends_with("/pci-10de.present");
            words.filter(is_late).for_each(|label| late[label] = json!("true"));
        }
        Self { world, comments, late, _webhook: webhook }
    }

    fn pairs(&self, kind: &str) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.comments.iter().filter_map(move |line| line.strip_prefix(kind)?.strip_prefix(": "));
        lines.map(|line| line.split_once(" <- ").unwrap_or((line, "")))
    }

    /// Gives the policies that hold each pool's node as it is created.
    async fn join(&self, generation: &str) -> Vec<BTreeSet<String>> {
        let (mut held, disk) = (Vec::new(), json!({"ephemeral-storage": "100Gi"}));
        for pool in POOLS {
            let name = format!("{generation}-{pool}");
            let plain = node(&name)
                .labelled("agentpool", pool)
                .labelled("kubernetes.io/arch", "amd64")
                .merged(json!({"status": {"capacity": disk, "allocatable": disk}}));
            let created = self
                .world
                .api
                .create(&if pool == "first" { plain.labelled("kube-ovn/role", "master") } else { plain })
                .await;
            held.push(
                taints(&created)
                    .iter()
                    .filter_map(|taint| taint.strip_prefix("taintgate.dev/"))
                    .map(str::to_owned)
                    .collect(),
            );
        }
        self.world.api.patch(&format!("{NODES}/{generation}-gpu"), &json!({"metadata": {"labels": self.late}})).await;
        held
    }

    /// One turn of the stand-ins. Gives the pods that still wait.
    async fn turn(&self) -> Vec<String> {
        let (pods, nodes) = tokio::join!(self.world.api.list(PODS), self.world.api.list(NODES));
        let mut waiting = Vec::new();
        for pod in pods.iter().filter(|pod| !is_ready(pod) && pod["spec"]["nodeName"].is_string()) {
            let (id, node) = (owner(pod), text(&pod["spec"]["nodeName"]));
            let is_up = |needed: &str| {
                let (name, is_local) =
                    needed.strip_prefix("any ").map_or((needed, needed.starts_with("DaemonSet")), |name| (name, false));
                pods.iter().any(|other| {
                    owner(other) == name && is_ready(other) && (!is_local || other["spec"]["nodeName"] == node)
                })
            };
            if !pod["metadata"]["deletionTimestamp"].is_null()
                || !nodes.iter().any(|present| api::name(present) == node)
            {
                _ = self.world.api.try_delete(&api::pod_path(pod)).await;
            } else if self.pairs("needs").filter(|(user, _)| *user == id).all(|(_, needed)| is_up(needed)) {
                let runs = |plugin: &str| plugin == id || is_up(plugin);
                let drivers: BTreeSet<&str> =
                    self.pairs("driver").filter(|(plugin, _)| runs(plugin)).map(|(_, driver)| driver).collect();
                if self.pairs("driver").any(|(plugin, _)| plugin == id) {
                    let path = format!("/apis/storage.k8s.io/v1/csinodes/{node}");
                    let stored = self.world.api.try_get(&path).await.unwrap_or_default();
                    let all: BTreeSet<&str> = items(&stored["spec"]["drivers"])
                        .iter()
                        .map(|driver| text(&driver["name"]))
                        .chain(drivers)
                        .collect();
                    let spec = json!({"drivers": Value::from_iter(all.iter().map(|name| json!({"name": name, "nodeID": node})))});
                    self.world.apply([json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node}, "spec": spec})]).await;
                }
                _ = self.world.kubelet(node).report(pod, None).await;
            }
            waiting.push(format!("{id} on {node}"));
        }
        waiting
    }

    /// Runs the stand-ins until every DaemonSet has rolled out and no node is tainted.
    async fn settle(&self) {
        let unsettled = async || {
            let mut rest = self.turn().await;
            rest.retain(|pod| pod.starts_with("DaemonSet"));
            for set in self.world.api.list("/apis/apps/v1/daemonsets").await {
                let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
                let is_out = set["status"]["observedGeneration"] == set["metadata"]["generation"]
                    && count("numberReady") == count("desiredNumberScheduled")
                    && (count("updatedNumberScheduled") == count("numberReady")
                        || set["spec"]["updateStrategy"]["type"] == "OnDelete");
                rest.extend((!is_out).then(|| api::name(&set).to_owned()));
            }
            rest.extend(self.world.api.list(NODES).await.iter().flat_map(taints));
            rest
        };
        eventually("the agents", NONE, unsettled).await;
        // The controllers may not have seen the last change when all looked done.
        eventually("init", false, async || {
            let rest = unsettled().await;
            let file = ntp(&self.world, &["init"]).await.stdout;
            !rest.is_empty()
                || file.contains("not ready on")
                || file.contains("ready on no node")
                || file.contains("do not list")
        })
        .await;
    }

    async fn first_day(&self) {
        let world = &self.world;
        self.join("old").await;
        self.settle().await;
        let first = ntp(world, &["init"]).await;
        if first.stdout.contains("\n---\n") {
            ntp_with_input(world, &["plan", "--strict", "-f", "-"], &first.stdout).await.ok();
        }
        for command in first.stdout.lines().skip(2).filter_map(|line| line.strip_prefix("#   kubectl")) {
            shell(world, &format!("kubectl{command}")).await.ok();
        }
        self.settle().await;
        let file = ntp(world, &["init"]).await.ok();
        let plan = ntp_with_input(world, &["plan", "--strict", "-f", "-", "-o", "json"], &file).await.ok();
        world.kubectl_with_input(&["apply", "-f", "-"], &file).await.ok();
        for policy in api::documents(&file) {
            assert_eq!(world.observed(api::name(&policy)).await["status"]["summary"], "Ready");
        }
        assert_eq!(ntp(world, &["init"]).await.ok(), file);

        for pool in POOLS {
            world.api.delete(&format!("{NODES}/old-{pool}")).await;
        }
        eventually("the old pods to go", 0, async || {
            let pods = world.api.list(&format!("{PODS}?fieldSelector=spec.nodeName!%3D")).await;
            futures::future::join_all(pods.iter().map(async |pod| world.api.try_delete(&api::pod_path(pod)).await))
                .await
                .len()
        })
        .await;
        let plan: Value = serde_json::from_str(&plan).unwrap();
        let said = items(&plan["nextNodes"])
            .iter()
            .map(|next| items(&next["heldBy"]).iter().map(|hold| text(&hold["policy"]).to_owned()).collect());
        let held = self.join("new").await;
        assert_eq!(held, said.collect::<Vec<BTreeSet<String>>>());
        assert!(held.iter().all(|policies| !policies.is_empty()));
        self.settle().await;
        println!("The first init exited with {:?}. These gates closed and opened: {held:?}", first.code);
    }
}

#[tokio::test]
async fn every_gate_closes_on_the_new_nodes_as_plan_said_and_then_opens() {
    let own = format!("{}:antrea+longhorn+nvidia-gpu-operator", repository("crates/plugin/src/tests/agents").display());
    let chosen = std::env::var("TAINTGATE_AGENTS").unwrap_or(own);
    let (folder, mixes) = chosen.split_once(':').unwrap();
    for mix in mixes.split(',') {
        println!("{mix}");
        Site::of(mix.split('+').map(|name| format!("{folder}/{name}.yaml").into())).await.first_day().await;
    }
}
