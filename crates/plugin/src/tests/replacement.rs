//! `init` and `plan` on the agents of `agents/`, against what those agents need.
//!
//! Each fixture holds every workload of a published chart, cut down to the facts that matter. Its comments say which
//! DaemonSets workloads need, what each workload needs to turn ready, and which drivers are registered. They are
//! model-labelled from the projects' manifests and source, and the code under test never reads them.

use std::collections::BTreeSet;

use taintgate_base::{Key, taint::Taint};
use taintgate_core::{
    decide::{Obstacles, decide_joining},
    facts::Node,
    rules::need::Need,
};

use super::{cluster::HOUR, *};
use crate::workload::Profile;

/// The labels that vendors' software sets on a GPU node some time after it has joined.
const LATE: [&str; 8] = [
    "feature.node.kubernetes.io/pci-10de.present",
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.deploy.driver",
    "nvidia.com/gpu.deploy.container-toolkit",
    "nvidia.com/gpu.deploy.operator-validator",
    "nvidia.com/gpu.deploy.device-plugin",
    "nvidia.com/gpu.deploy.gpu-feature-discovery",
    "nvidia.com/gpu.deploy.dcgm-exporter",
];

#[derive(Clone)]
pub(super) struct Scene {
    pub cluster: Cluster,
    comments: Vec<String>,
}

fn fixtures() -> Vec<String> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/agents")).unwrap();
    let names = folder.map(|entry| entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
    Vec::from_iter(names.collect::<BTreeSet<_>>())
}

impl Scene {
    /// Two pools of workers, one of them with GPUs. A managed cluster's control plane has no Nodes.
    pub fn of(names: &[&str], is_managed: bool) -> Self {
        let dns = json!({"tolerations": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]});
        let proxy = agent("kube-proxy", json!({"hostNetwork": true}));
        let mut scene =
            Self { cluster: Cluster::of([proxy, workload("Deployment", "coredns", dns)]), comments: Vec::new() };
        for name in names {
            let file = std::fs::read_to_string(format!("{}/src/tests/agents/{name}.yaml", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
            scene.comments.extend(file.lines().filter_map(|line| line.strip_prefix("# ")).map(str::to_owned));
            scene.cluster.apply(objects(&file));
        }
        let key = |id: &str| {
            id.trim_start_matches("DaemonSet ")
                .split_once('/')
                .map(|(namespace, name)| Key::new(namespace, name))
                .unwrap()
        };
        scene.cluster.drivers = scene.pairs("driver").map(|(plugin, driver)| (key(plugin), driver.into())).collect();
        let master = json!({"kube-ovn/role": "master"});
        let mut gpu = Value::from_iter(LATE.map(|label| (label, "true")));
        gpu["agentpool"] = json!("gpu");
        scene.cluster.join("gpu", HOUR, gpu);
        scene.cluster.join("plain", HOUR, json!({"agentpool": "plain"}));
        let first = scene.cluster.join("first", HOUR, master.clone());
        if !is_managed {
            let pool = crate::analyse::rehearsal::Pool::of_the_control_plane().next;
            first.labels =
                first.labels.iter().chain(pool.labels.iter()).map(|(key, value)| (&**key, &**value)).collect();
            first.taints = pool.taints;
        }
        scene
    }

    fn pairs(&self, kind: &str) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.comments.iter().filter_map(move |line| line.strip_prefix(kind)?.strip_prefix(": "));
        lines.map(|line| line.split_once(" <- ").unwrap_or((line, "")))
    }

    /// Replaces every node at once. Gives each node that stays held, and each that takes workloads before an agent that
    /// they need. A workload turns ready only where it gets past the taints, and only once what it needs has.
    fn replace_every_node(&self) -> (Vec<String>, Vec<String>) {
        let (engine, _) = self.cluster.read();
        let (rules, now, profiles) = (engine.rules(), self.cluster.now(), self.cluster.profiles());
        let settled = |node: &Node| Node {
            name: format!("new-{}", node.name).into(),
            record: Default::default(),
            ..node.clone()
        };
        let nodes: Vec<Node> = self.cluster.nodes.iter().map(settled).collect();
        let fits = |profile: &Profile, node: &Node| {
            profile.placement.targets(node) && Obstacles::of(rules, node).against(&profile.placement).is_none()
        };
        let mut closed: Vec<(usize, &Taint, Vec<String>)> = Vec::new();
        let mut awaited = BTreeSet::new();
        for (at, node) in nodes.iter().enumerate() {
            let joining =
                node.labels.iter().filter(|(key, _)| !LATE.contains(&&***key)).map(|(key, value)| (&**key, &**value));
            let decision =
                decide_joining(rules, engine.index(), Node { labels: joining.collect(), ..node.clone() }, now);
            for verdict in decision.verdicts.iter().filter(|verdict| verdict.holds_node()) {
                let needs = verdict.unmet().map(|(requirement, _)| match &requirement.need {
                    Need::CsiDriver(driver) => {
                        self.pairs("driver").find(|(_, name)| *driver == *name).unwrap().0.to_owned()
                    }
                    _ => requirement.label.to_string(),
                });
                closed.push((at, verdict.gate.taints().next().unwrap(), needs.collect()));
                awaited.extend(closed.last().unwrap().2.iter().map(|id| (id.clone(), at)));
            }
        }
        let mut ready: BTreeSet<(String, usize)> = BTreeSet::new();
        loop {
            let before = (ready.len(), closed.len());
            for (profile, (at, node)) in
                profiles.iter().flat_map(|profile| nodes.iter().enumerate().map(move |node| (profile, node)))
            {
                let id = profile.id.to_string();
                let is_up = |needed: &str| match needed.strip_prefix("any ") {
                    None if needed.starts_with("DaemonSet") => {
                        ready.contains(&(needed.to_owned(), at))
                            || !profiles.iter().any(|other| other.id.to_string() == needed && fits(other, node))
                    }
                    anywhere => ready.iter().any(|(other, _)| other == anywhere.unwrap_or(needed)),
                };
                let is_barred =
                    closed.iter().any(|(on, taint, _)| *on == at && profile.placement.is_repelled_by(taint));
                if fits(profile, node)
                    && !is_barred
                    && self.pairs("needs").filter(|(user, _)| *user == id).all(|(_, needed)| is_up(needed))
                {
                    ready.insert((id, at));
                }
            }
            closed.retain(|(at, _, needs)| !needs.iter().all(|id| ready.contains(&(id.clone(), *at))));
            if before == (ready.len(), closed.len()) {
                break;
            }
        }
        let held = closed.iter().map(|(at, taint, _)| format!("{} by {taint}", nodes[*at].name)).collect();
        // An agent that another awaited one needs on its node is ready first.
        let is_covered = |id: &str, at: usize| {
            awaited.contains(&(id.to_owned(), at))
                || self.pairs("needs").any(|(user, needed)| needed == id && awaited.contains(&(user.to_owned(), at)))
        };
        let agents = profiles.iter().filter(|profile| self.pairs("agent").any(|(id, _)| profile.id.to_string() == id));
        let places = agents.flat_map(|agent| {
            nodes
                .iter()
                .enumerate()
                .filter(|(_, node)| node.taints.is_empty() && fits(agent, node))
                .map(move |node| (agent.id.to_string(), node))
        });
        (
            held,
            places
                .filter(|(id, (at, _))| !is_covered(id, *at))
                .map(|(id, (_, node))| format!("{id} on {}", node.name))
                .collect(),
        )
    }

    /// `init`, `plan --strict` and `apply`, which must wedge no node. Gives what the file asks for next.
    fn three_commands(&mut self, what: &str) -> crate::analyse::init::Init {
        let (init, file) = self.cluster.init();
        assert_says(&file, &[]);
        let plan = self.cluster.plan(&objects(&file), None);
        assert!(plan.is_clear, "{what}:\n{file}\n{}", plan.screen);
        self.cluster.apply(objects(&file));
        assert_eq!(self.cluster.init().1, file, "{what}");
        assert_eq!(self.replace_every_node().0, NONE, "{what}:\n{file}");
        init
    }

    /// One round of fixes gates every agent.
    fn first_day(mut self, what: &str, applies_the_first_file: bool) {
        let untouched = self.clone();
        let first = self.three_commands(what);
        assert!(
            !first.is_complete() || !first.steps.is_empty() || self.replace_every_node().1.is_empty(),
            "{what} is all clear wrongly"
        );
        if !applies_the_first_file {
            self = untouched;
        }
        self.cluster.follow(&first.steps);
        let second = self.three_commands(what);
        let file = self.cluster.init().1;
        assert!(second.is_complete() && second.steps.is_empty(), "{what}:\n{file}");
        assert_eq!(self.replace_every_node().1, NONE, "{what}:\n{file}");
    }
}

#[test]
fn each_agent_is_gated_after_one_round_of_fixes_and_no_gate_stays_closed() {
    for name in fixtures() {
        for is_managed in [false, true] {
            Scene::of(&[&name], is_managed).first_day(&format!("{name}, managed: {is_managed}"), is_managed);
        }
    }
}

#[test]
fn the_same_goes_for_any_mix_of_agents() {
    let (names, seeds) = (fixtures(), std::env::var("TAINTGATE_MIXES").map_or(25, |count| count.parse().unwrap()));
    for seed in (0..seeds).chain([78]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(2..5);
        let mut chosen = random.choose_multiple(names.iter().map(String::as_str), count);
        // These files are one install in three forms.
        let calico = chosen.iter().copied().find(|name| name.starts_with("calico"));
        chosen.retain(|name| !name.starts_with("calico") || Some(*name) == calico);
        Scene::of(&chosen, random.bool()).first_day(&format!("seed {seed}: {chosen:?}"), random.bool());
    }
}

#[test]
fn a_gate_that_keeps_out_what_its_agent_needs_stays_closed_and_plan_says_so() {
    for (name, key, needed) in [
        ("antrea", "kube-system/antrea-agent", "Deployment kube-system/antrea-controller"),
        ("longhorn", "longhorn-system/longhorn-csi-plugin", "DaemonSet longhorn-system/longhorn-manager"),
    ] {
        let (mut scene, (namespace, name_of_agent)) = (Scene::of(&[name], true), key.split_once('/').unwrap());
        let mut gate = policy("gate", &[], json!({}));
        gate["spec"]["daemonSets"] = json!([{"namespace": namespace, "name": name_of_agent}]);
        let own = scene
            .cluster
            .objects
            .iter_mut()
            .find(|object| object["kind"] == "DaemonSet" && object["metadata"]["name"] == name_of_agent);
        own.unwrap()["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        assert!(
            findings(&scene.cluster.plan(std::slice::from_ref(&gate), None).json)
                .contains(&format!("NeedKeptOut {needed}")),
            "{name}"
        );
        scene.cluster.apply([gate]);
        assert_eq!(scene.replace_every_node().0.len(), 3, "{name}");
    }
}

#[test]
fn a_node_that_gets_its_label_late_is_held_from_the_start_only_by_a_policy_that_names_its_pool() {
    let mut scene = Scene::of(&["nvidia-gpu-operator"], true);
    let steps = scene.cluster.init().0.steps;
    scene.cluster.follow(&steps);
    let mut devices = objects(&scene.cluster.init().1).pop().unwrap();
    let gpu = |plan: &Value| items(&plan["nextNodes"]).iter().find(|next| next["pool"] == "gpu").unwrap().clone();
    assert_eq!(gpu(&scene.cluster.plan(std::slice::from_ref(&devices), None).json)["heldBy"][0]["policy"], "devices");

    devices["spec"] = json!({"daemonSets": [{"namespace": "gpu-operator", "name": "nvidia-device-plugin-daemonset"}]});
    let plan = scene.cluster.plan(&[devices], None);
    assert_eq!(
        (findings(&plan.json), &gpu(&plan.json)["heldBy"]),
        (vec!["HeldTooLate NodeTaintPolicy devices".to_owned()], &json!([]))
    );
    assert_says(&plan.screen, &["gpu: not held", "nvidia.com/gpu.deploy.device-plugin", "everywhere: true"]);
}

#[test]
fn each_driver_is_awaited_and_an_agent_with_no_probe_delays_the_release() {
    for name in fixtures() {
        let mut scene = Scene::of(&[&name], true);
        let steps = scene.cluster.init().0.steps;
        scene.cluster.follow(&steps);
        let policies = objects(&scene.cluster.init().1);
        let awaited: BTreeSet<&str> =
            policies.iter().flat_map(|policy| items(&policy["spec"]["csiDrivers"])).map(text).collect();
        assert_eq!(awaited, scene.pairs("driver").map(|(_, driver)| driver).collect(), "{name}");
        if ["multus", "node-local-dns"].contains(&&*name) {
            assert_eq!(policies[0]["spec"]["releaseDelay"], "10s", "{name}");
        }
    }
}
