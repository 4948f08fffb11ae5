//! Machines: a simulated kubelet, the real agent, a watchdog, and links that can be cut. And the oracle, which goes by
//! what runs on them and not by what the API says.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{history::Task, kubelet::Kubelet, ports::Port, process::Signal};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::{
    lab::{AGENTS, Lab},
    watchdog::{self, Watchdog},
};

pub const KEY: &str = "the key that the agents share";
/// Longer than a permit and a watchdog's timeout together: an agent that had no permit would have been reset.
pub const OUTLAST: Duration = Duration::from_secs(11);

#[derive(Default)]
pub struct Facts {
    /// The pods whose containers run, by machine.
    pub running: BTreeMap<String, BTreeSet<String>>,
    /// Each pod that started, with its machine.
    pub starts: Vec<(String, String)>,
    pub two_copies: bool,
    pub resets: Vec<(String, Instant)>,
    /// Machines that reach only each other.
    cut_off: BTreeSet<String>,
    /// Machines whose kubelet is dead or has no API.
    silent: BTreeSet<String>,
    pub broken_watchdogs: bool,
    agents: BTreeMap<String, Arc<Operator>>,
}

#[derive(Clone, Default)]
pub struct Site(Arc<Mutex<Facts>>);

impl Site {
    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// The machines that were reset, sorted, once for each time.
    pub fn resets(&self) -> Vec<String> {
        let mut names: Vec<String> = self.facts().resets.iter().map(|(name, _)| name.clone()).collect();
        names.sort();
        names
    }

    pub fn power_off(&self, machine: &str) {
        let mut facts = self.facts();
        facts.silent.insert(machine.to_owned());
        facts.running.remove(machine);
        facts.agents.get(machine).inspect(|agent| agent.kill());
    }

    pub fn silence_kubelet(&self, machine: &str) {
        self.facts().silent.insert(machine.to_owned());
    }

    pub fn resume_kubelet(&self, machine: &str) {
        self.facts().silent.remove(machine);
    }

    fn run(&self, machine: &str, pods: BTreeSet<String>) {
        let facts = &mut *self.facts();
        if facts.silent.contains(machine) {
            return;
        }
        let before = facts.running.remove(machine).unwrap_or_default();
        facts.two_copies |= facts.running.values().any(|others| !others.is_disjoint(&pods));
        facts.starts.extend(pods.difference(&before).map(|pod| (pod.clone(), machine.to_owned())));
        facts.running.insert(machine.to_owned(), pods);
    }

    /// Renews the node's Lease, runs its pods, and finishes their deletion, unless it is silent.
    pub fn run_kubelet(&self, cluster: &Cluster, name: &str) -> Task {
        let (site, kubelet, admin) = (self.clone(), cluster.kubelet(name), cluster.api.clone());
        Task::spawn(async move {
            let path = format!("{PODS}?fieldSelector=spec.nodeName%3D{}", kubelet.name);
            loop {
                if !site.facts().silent.contains(&kubelet.name)
                    && let Ok(list) = admin.try_get(&path).await
                {
                    let (live, ending): (Vec<_>, Vec<_>) =
                        items(&list["items"]).iter().partition(|pod| pod["metadata"]["deletionTimestamp"].is_null());
                    site.run(&kubelet.name, live.iter().map(|pod| api::name(pod).to_owned()).collect());
                    renew_lease(&kubelet).await;
                    for pod in live.iter().filter(|pod| pod["status"]["phase"] != "Running") {
                        _ = kubelet.report(pod, None).await;
                    }
                    for pod in ending {
                        _ = admin.try_delete(&api::pod_path(pod)).await;
                    }
                }
                tokio::time::sleep(Duration::from_millis(700)).await;
            }
        })
    }
}

pub async fn renew_lease(kubelet: &Kubelet) {
    let now = timestamp().replace('Z', &format!(".{:06}Z", fastrand::u32(..1_000_000)));
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": kubelet.name, "namespace": "kube-node-lease"}, "spec": {"renewTime": now},
    });
    if kubelet.api.try_patch(&api::path_of(&lease), &lease).await.is_err() {
        _ = kubelet.api.try_create(&lease).await;
    }
}

pub struct Machine {
    pub name: String,
    pub watchdog: Watchdog,
    /// The agent's link to the API server.
    pub link: Proxy,
    pub key_file: PathBuf,
    site: Site,
    kubeconfig: PathBuf,
    flags: Vec<String>,
    _parts: (Port, [Task; 2]),
}

impl Machine {
    /// Joins the cluster. Its agent does not run yet.
    pub async fn join(lab: &Lab, name: &str, description: Value) -> Self {
        lab.join(node(name)).await;
        let (site, machine) = (lab.site.clone(), name.to_owned());
        let watchdog = Watchdog::start(lab, description, move || {
            if !site.facts().broken_watchdogs {
                site.power_off(&machine);
                site.facts().resets.push((machine.clone(), Instant::now()));
            }
        });
        let (link, port) = (Proxy::start(lab).await, Port::reserve());
        let front = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let [key_file, boot_id_file] = [("key", KEY), ("boot_id", "first-boot\n")].map(|(file, contents)| {
            let path = lab.scratch(file);
            std::fs::write(&path, contents).expect("write a file");
            path
        });
        let flags = vec![
            format!("--node-name={name}"),
            format!("--peer-addr={}", port.address()),
            "--advertise-ip=127.0.0.1".to_owned(),
            format!("--advertise-port={}", front.local_addr().expect("an address").port()),
            format!("--peer-key-file={}", key_file.display()),
            format!("--boot-id-file={}", boot_id_file.display()),
            "--permit=6s".to_owned(),
        ];
        let kubeconfig =
            lab.write_kubeconfig(&link.url, &lab.token("taintgate", "taintgate-fence-agent").await, "taintgate");
        let tasks =
            [lab.site.run_kubelet(lab, name), Task::spawn(relay(front, port.address(), name.into(), lab.site.clone()))];
        Self {
            name: name.to_owned(),
            watchdog,
            link,
            key_file,
            site: lab.site.clone(),
            kubeconfig,
            flags,
            _parts: (port, tasks),
        }
    }

    /// Machines `n0`, `n1` and so on, once every agent has armed with all the others as witnesses.
    pub async fn armed<const N: usize>(lab: &Lab) -> [Self; N] {
        let mut machines = Vec::new();
        for number in 0..N {
            machines.push(Self::join(lab, &format!("n{number}"), watchdog::hardware()).await);
        }
        machines.iter().for_each(|machine| drop(machine.start_agent(lab, &[])));
        for machine in &machines {
            machine.expect_witnesses(lab, N - 1).await;
        }
        machines.try_into().unwrap_or_else(|_| unreachable!())
    }

    pub fn start_agent(&self, lab: &Lab, more: &[&str]) -> Arc<Operator> {
        self.start_bare_agent(lab, &[&[&*format!("--watchdog={}", self.watchdog.path.display())], more].concat())
    }

    /// Starts the agent with no watchdog.
    pub fn start_bare_agent(&self, lab: &Lab, more: &[&str]) -> Arc<Operator> {
        let flags = self.flags.iter().map(String::as_str).chain(more.iter().copied());
        let args: Vec<&str> = ["fence", "agent"].into_iter().chain(flags).collect();
        let agent = Arc::new(Operator::spawn(lab, &self.kubeconfig, &args));
        self.site.facts().agents.insert(self.name.clone(), Arc::clone(&agent));
        agent
    }

    pub fn agent(&self) -> Arc<Operator> {
        Arc::clone(&self.site.facts().agents[&self.name])
    }

    pub fn signal(&self, signal: Signal) {
        self.agent().signal(signal);
    }

    pub async fn registration(&self, lab: &Lab) -> Value {
        lab.api.get(&format!("{AGENTS}/{}", self.name)).await["spec"].take()
    }

    pub async fn expect_witnesses(&self, lab: &Lab, count: usize) {
        let is_another = |witness: &&Value| witness["node"] != *self.name;
        let witnesses =
            async || items(&self.registration(lab).await["armed"]["witnesses"]).iter().filter(is_another).count();
        eventually(&format!("the witnesses of {}", self.name), count, witnesses).await;
    }

    /// The agent and the kubelet lose the API server, as behind a firewall that drops packets.
    pub fn cut_api_link(&self) {
        self.link.inject(|_| Fault::Hang);
        self.site.silence_kubelet(&self.name);
    }

    /// Also loses the machines that are not cut off.
    pub fn cut_off(&self) {
        self.cut_api_link();
        self.site.facts().cut_off.insert(self.name.clone());
    }

    pub fn reconnect(&self) {
        self.link.heal();
        self.link.cut();
        self.site.resume_kubelet(&self.name);
        self.site.facts().cut_off.remove(&self.name);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.site.facts().agents.remove(&self.name);
        let forbidden = self.link.count(|call| call.status == Some(403));
        assert!(std::thread::panicking() || forbidden == 0, "the agent lacks a right");
    }
}

/// Passes a question on to the machine's agent, if the asker is on its side of the partition.
async fn relay(front: TcpListener, agent: String, machine: String, site: Site) {
    while let Ok((stream, _)) = front.accept().await {
        let (agent, machine, site) = (agent.clone(), machine.clone(), site.clone());
        tokio::spawn(async move {
            let (mut stream, mut line) = (BufReader::new(stream), String::new());
            stream.read_line(&mut line).await.ok()?;
            let question: Value = serde_json::from_str(line.split_once(' ')?.1).ok()?;
            let cut_off = site.facts().cut_off.clone();
            if cut_off.contains(text(&question["node"])) != cut_off.contains(&machine) {
                return stream.read_line(&mut line).await.ok().map(drop);
            }
            let mut onward = TcpStream::connect(agent).await.ok()?;
            onward.write_all(line.as_bytes()).await.ok()?;
            tokio::io::copy(&mut onward, &mut stream).await.ok().map(drop)
        });
    }
}
