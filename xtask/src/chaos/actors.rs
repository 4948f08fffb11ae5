//! Everything that happens to the cluster: nodes join, reboot and leave; pods fail and roll; people edit; rivals taint.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};
use taintgate_testbed::{
    Api, Cluster,
    api::{NODES, POLICIES, pod_path, text},
    eventually,
    fixtures::{Fixture, condition, node, pod, timestamp},
    history::{Task, version},
    kubelet::Kubelet,
};
use tokio::{task::JoinSet, time::sleep};

use super::{
    Flags, Plant,
    scenario::{AGENTS, BYPASS, MACHINE, PRE_SET, RIVAL, WORKLOAD_APP, ready_since, workload},
};

const FLEET: usize = 16;

pub struct Actors<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    rival_writes: HashSet<u64>,
    /// Kubelets that are about to report their pods after a boot.
    booting: JoinSet<()>,
    workload_pods: JoinSet<()>,
    /// What each of them is made from.
    workload_pod: Value,
    _kubelets: Task,
}

impl<'a> Actors<'a> {
    /// Starts with a running fleet, and an agent that then fails on most of it.
    pub async fn start(cluster: &'a Cluster, flags: &Flags) -> Self {
        // A planted window must stay open until the scheduler has used it.
        let least = match flags.plant {
            Some(Plant::Window) => 4000,
            Some(Plant::WrongEviction) => 1000,
            _ => 0,
        };
        // The pod's name is random, and so then is its time to start.
        let kubelets = cluster.run_kubelets(move |pod| {
            let wait = least + text(&pod["metadata"]["name"]).bytes().map(u64::from).sum::<u64>() * 97 % 1500;
            (pod["metadata"]["labels"]["app"] != WORKLOAD_APP).then(|| Duration::from_millis(wait))
        });
        let mut actors = Self {
            cluster,
            rng: Rng::with_seed(flags.seed),
            rival_writes: HashSet::new(),
            booting: JoinSet::new(),
            workload_pods: JoinSet::new(),
            workload_pod: cluster.owned(pod(WORKLOAD_APP)).await,
            _kubelets: kubelets,
        };
        for number in 0..FLEET - 4 {
            let name = format!("n{number}");
            actors.join(&name).await;
            actors.rival(&name).await;
        }
        let ready = async || {
            cluster.api.list("/api/v1/namespaces/kube-system/pods").await.iter().filter_map(ready_since).count()
        };
        eventually("the agents to start", (FLEET - 4) * AGENTS.len(), ready).await;
        actors.booting.shutdown().await;
        // No pod is evicted while its agent fails.
        if flags.plant != Some(Plant::WrongEviction) {
            actors.fail_widely().await;
        }
        actors
    }

    /// The resourceVersions of the node revisions that rivals made.
    pub fn rival_writes(&self) -> &HashSet<u64> {
        &self.rival_writes
    }

    pub async fn act_until(&mut self, end: Instant) {
        while Instant::now() < end {
            sleep(Duration::from_millis(self.rng.u64(50..350))).await;
            while self.booting.try_join_next().or_else(|| self.workload_pods.try_join_next()).is_some() {}
            self.act().await;
        }
    }

    pub async fn finish(&mut self) {
        while self.booting.join_next().await.is_some() {}
    }

    /// An act on a node that does not exist just fails, as it might in life.
    async fn act(&mut self) {
        let name = format!("n{}", self.rng.usize(..FLEET));
        let (api, kubelet, path) = (&self.cluster.api, self.cluster.kubelet(&name), format!("{NODES}/{name}"));
        let (agent, heads) = (AGENTS[self.rng.usize(..AGENTS.len())], self.rng.u8(..4) == 0);
        match self.rng.u8(..100) {
            0..12 => self.join(&name).await,
            12..15 => _ = api.try_delete(&path).await,
            15..21 => {
                if kubelet.try_reboot(&self.boot_id()).await.is_ok() {
                    self.boot(kubelet);
                }
            }
            21..31 => report(&kubelet, agent, Some("CrashLoopBackOff")).await,
            31..55 => report(&kubelet, agent, None).await,
            55..57 => self.fail_widely().await,
            57..58 => {
                let template = json!({"template": json!({}).annotated("rollout", &self.rng.u32(..).to_string())});
                api.patch(
                    &format!("/apis/apps/v1/namespaces/kube-system/daemonsets/{agent}"),
                    &json!({"spec": template}),
                )
                .await;
            }
            58..66 => {
                _ = kubelet
                    .try_post_status(
                        json!({"conditions": [condition("Healthy", if heads { "False" } else { "True" }, "")]}),
                    )
                    .await
            }
            66..70 => _ = api.try_patch(&path, &json!({}).labelled("pool", if heads { "b" } else { "a" })).await,
            70..74 => _ = api.try_patch(&path, &json!({}).labelled(BYPASS, &heads.to_string())).await,
            74..76 => {
                let key = format!("chaos.test/logs-{}", self.rng.u8(..3));
                api.patch(&format!("{POLICIES}/logs"), &json!({"spec": {"taint": {"key": key}}})).await;
            }
            76..78 => {
                _ = api
                    .patch(
                        &format!("{POLICIES}/cni"),
                        &json!({"spec": {"releaseDelay": if heads { "700ms" } else { "0s" }}}),
                    )
                    .await
            }
            78..82 => report(&kubelet, WORKLOAD_APP, heads.then_some("CrashLoopBackOff")).await,
            _ => self.rival(&name).await,
        }
    }

    fn boot_id(&mut self) -> String {
        format!("{}/{:08x}", timestamp(), self.rng.u32(..))
    }

    async fn join(&mut self, name: &str) {
        let boot = self.boot_id();
        let conditions = [condition("Healthy", "True", "")];
        let joining = node(name)
            .labelled("pool", "a")
            .merged(json!({"status": {"conditions": conditions, "nodeInfo": {"bootID": boot}}}));
        // Nothing but a pre-set taint covers the moment of joining, since no webhook runs here.
        let (machine, is_covered) = (self.rng.u32(..).to_string(), self.rng.bool());
        let joining = if is_covered { joining.tainted(&[PRE_SET]).labelled(MACHINE, &machine) } else { joining };
        if is_covered && self.cluster.node(name).await.is_null() {
            self.cluster.api.create(&workload(&machine)).await;
        }
        let kubelet = self.cluster.kubelet(name);
        if kubelet.try_register(joining).await.is_ok() {
            self.boot(kubelet);
        }
    }

    /// Pods and conditions from before the boot keep their old status for a while, and are then reported anew.
    fn boot(&mut self, kubelet: Kubelet) {
        let delays = [(); 2].map(|()| Duration::from_millis(self.rng.u64(..4000)));
        self.workload_pods.spawn(start_workload_pods(
            self.cluster.api.clone(),
            kubelet.clone(),
            self.workload_pod.clone(),
            delays,
        ));
        let delay = Duration::from_millis(self.rng.u64(1200..3000));
        self.booting.spawn(async move {
            sleep(delay).await;
            for agent in AGENTS {
                report(&kubelet, agent, None).await;
            }
            _ = kubelet.try_post_status(json!({"conditions": [condition("Healthy", "True", "")]})).await;
        });
    }

    async fn fail_widely(&mut self) {
        let failing: Vec<Kubelet> = (0..FLEET)
            .filter(|_| self.rng.u8(..4) > 0)
            .map(|number| self.cluster.kubelet(&format!("n{number}")))
            .collect();
        futures::future::join_all(failing.iter().map(|kubelet| report(kubelet, "cni", Some("Error")))).await;
    }

    async fn rival(&mut self, name: &str) {
        let (key, value) = (format!("{RIVAL}{}", ["a", "b"][self.rng.usize(..2)]), self.rng.u16(..).to_string());
        let toggle = |taints: &mut Vec<Value>| {
            if taints.extract_if(.., |taint| taint["key"] == key).count() == 0 {
                taints.push(json!({"key": key, "value": value, "effect": "NoSchedule", "timeAdded": timestamp()}));
            }
        };
        self.rival_writes.extend(self.cluster.api.edit_taints(name, toggle).await.iter().map(version));
    }
}

async fn report(kubelet: &Kubelet, agent: &str, failure: Option<&str>) {
    for pod in kubelet.pods(agent).await {
        _ = kubelet.report(&pod, failure).await;
    }
}

/// Brings the node's workload pods up to their number, and gives each a new sandbox after its delay.
async fn start_workload_pods(api: Api, kubelet: Kubelet, model: Value, delays: [Duration; 2]) {
    let named = json!({"metadata": {"name": null, "generateName": format!("{WORKLOAD_APP}-{}-", kubelet.name)}});
    for _ in kubelet.pods(WORKLOAD_APP).await.len()..delays.len() {
        _ = api.try_create(&model.clone().merged(named.clone()).spec(json!({"nodeName": kubelet.name}))).await;
    }
    let initialized = condition("Initialized", "True", "");
    let start = async |(pod, delay): (Value, Duration)| {
        _ = kubelet.try_lose(&pod).await;
        sleep(delay).await;
        let mut status = kubelet.pod_status(&pod.clone().merged(json!({"status": null})), None);
        status["conditions"].as_array_mut().into_iter().for_each(|all| all.insert(0, initialized.clone()));
        _ = kubelet.api.try_patch(&format!("{}/status", pod_path(&pod)), &json!({"status": status})).await;
    };
    futures::future::join_all(kubelet.pods(WORKLOAD_APP).await.into_iter().zip(delays).map(start)).await;
}
