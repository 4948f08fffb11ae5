//! The two replicas, and all that goes wrong between them and their API server.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    path::PathBuf,
    time::{Duration, Instant},
};

use fastrand::Rng;
use taintgate_testbed::{Cluster, Fault, Operator, Proxy, cluster::ApiServer, process::Signal, proxy::Call};
use tokio::time::{sleep, sleep_until};

use super::{Flags, Plant, knowledge::Knowledge, replacements::DO_NOT_DISRUPT};

const ARGS: [&str; 1] = ["--leader-election"];

struct Replica {
    operator: Operator,
    proxy: Proxy,
    kubeconfig: PathBuf,
    /// When it is to be woken from SIGSTOP.
    stopped_until: Option<Instant>,
    /// When it was stopped and woken.
    stops: Vec<Range<Instant>>,
}

pub struct Replicas<'a> {
    cluster: &'a Cluster,
    flags: &'a Flags,
    server: ApiServer,
    replicas: Vec<Replica>,
    rng: Rng,
    injected: BTreeMap<&'static str, usize>,
}

impl<'a> Replicas<'a> {
    pub async fn start(cluster: &'a Cluster, flags: &'a Flags) -> Self {
        let server = cluster.another_api_server().await;
        let mut replicas = Vec::new();
        for _ in 0..2 {
            let proxy = Proxy::before(server.anonymous.clone()).await;
            flags.plant.into_iter().for_each(|plant| proxy.inject(move |call| falsify(plant, call)));
            let kubeconfig = cluster.operator_kubeconfig(&proxy.url).await;
            let operator = Operator::spawn(cluster, &kubeconfig, &ARGS).ready().await;
            replicas.push(Replica { operator, proxy, kubeconfig, stopped_until: None, stops: Vec::new() });
        }
        if flags.plant == Some(Plant::DeadWatch) {
            replicas[1].operator.signal(Signal::STOP);
        }
        Self { cluster, flags, server, replicas, rng: Rng::with_seed(!flags.seed), injected: BTreeMap::new() }
    }

    pub async fn disturb_until(&mut self, end: Instant) {
        let started = Instant::now();
        let mut minutes = 0;
        while self.flags.plant.is_none() && Instant::now() < end {
            let fault = self.disturb().await;
            *self.injected.entry(fault).or_default() += 1;
            sleep_until((Instant::now() + Duration::from_millis(self.rng.u64(1000..4000))).min(end).into()).await;
            self.calm(Instant::now());
            if self.flags.soak && started.elapsed().as_secs() / 60 >= minutes {
                let memory: Vec<String> = self
                    .replicas
                    .iter()
                    .map(|replica| format!("{:.1} MiB", replica.operator.memory("VmRSS")))
                    .collect();
                println!("minute {minutes}: {}", memory.join(", "));
                minutes += 1;
            }
            // Some quiet between faults, so that gates open and close at all.
            sleep_until((Instant::now() + Duration::from_millis(self.rng.u64(..1500))).min(end).into()).await;
        }
    }

    /// Connections that have died silently stay dead: the operator must notice by itself.
    pub fn heal(&mut self) {
        if self.flags.plant.is_none() {
            self.calm(Instant::now() + Duration::from_secs(3600));
        }
    }

    fn calm(&mut self, now: Instant) {
        for replica in &mut self.replicas {
            assert!(replica.operator.status().is_none(), "a replica exited:\n{}", replica.operator.tail(20));
            replica.proxy.heal();
            if replica.stopped_until.take_if(|until| *until <= now).is_some() {
                replica.operator.signal(Signal::CONT);
                replica.stops.last_mut().into_iter().for_each(|stop| stop.end = Instant::now());
            }
        }
    }

    /// Starts one fault, mostly at the leader, and returns its name.
    async fn disturb(&mut self) -> &'static str {
        let leader = self.leader().await;
        let at = if self.rng.u8(..5) == 0 { 1 - leader } else { leader };
        let (replica, mut rng) = (&mut self.replicas[at], self.rng.fork());
        let proxy = &replica.proxy;
        let mut often = |share: u8, chosen: fn(&Call) -> bool, faults: Vec<Fault>| {
            let mut rng = rng.fork();
            proxy.inject(move |call| {
                if chosen(call) && rng.u8(..100) < share {
                    faults[rng.usize(..faults.len())].clone()
                } else {
                    Fault::None
                }
            });
        };
        match self.rng.u8(..20) {
            0..4 => {
                often(50, |_| true, [409, 429, 500].map(Fault::Refuse).into());
                "409, 429, 500"
            }
            4..7 => {
                often(60, Call::is_write, vec![Fault::LoseReply]);
                "lost replies"
            }
            7..9 => {
                often(
                    70,
                    Call::is_node_write,
                    [300, 2000].map(|millis| Fault::Delay(Duration::from_millis(millis))).into(),
                );
                "slow writes"
            }
            9..11 => {
                often(40, |_| true, vec![Fault::Drop]);
                proxy.cut();
                "dropped connections"
            }
            11..13 => {
                proxy.expire_watches();
                "410"
            }
            13 => {
                proxy.inject(move |call| match call.is_watch() {
                    true => Fault::Expire,
                    false if call.query.contains("limit=") && rng.u8(..4) == 0 => Fault::Hang,
                    false => Fault::None,
                });
                proxy.cut();
                "hanging lists"
            }
            14 | 15 => {
                proxy.freeze();
                "dead connections"
            }
            16 => {
                self.server.kill();
                sleep(Duration::from_millis(500)).await;
                self.cluster.revive(&self.server).await;
                "API server restart"
            }
            17 if !self.flags.soak => {
                replica.operator.kill();
                (replica.operator, replica.stopped_until) =
                    (Operator::spawn(self.cluster, &replica.kubeconfig, &ARGS), None);
                "SIGKILL"
            }
            18 if !self.flags.soak && replica.stopped_until.is_none() => {
                replica.operator.stop().await;
                replica.operator = Operator::spawn(self.cluster, &replica.kubeconfig, &ARGS);
                "SIGTERM"
            }
            _ => {
                replica.stops.extend(replica.stopped_until.is_none().then(|| Instant::now()..Instant::now()));
                replica.operator.signal(Signal::STOP);
                replica.stopped_until.get_or_insert(Instant::now() + Duration::from_secs([2, 6, 18][rng.usize(..3)]));
                "SIGSTOP"
            }
        }
    }

    async fn leader(&self) -> usize {
        let second = &self.replicas[1];
        usize::from(second.stopped_until.is_none() && second.operator.is_leader().await)
    }

    /// The longest time for which a replica neither watched nor listed one of its resources afresh, and that one's path.
    pub fn longest_silence(&self) -> (Duration, String) {
        // Events are looked up once for a boot, and never watched.
        let follows = |call: &Call| {
            call.is_watch() || (call.is_list() && call.query.contains("limit=") && !call.path.ends_with("/events"))
        };
        let mut silences = Vec::new();
        for replica in &self.replicas {
            let mut last: HashMap<String, Instant> = HashMap::new();
            for call in replica.proxy.calls().into_iter().filter(follows) {
                silences.extend(last.insert(call.path.clone(), call.at).map(|before| (call.at - before, call.path)));
            }
            silences.extend(last.into_iter().map(|(path, at)| (at.elapsed(), path)));
        }
        silences.into_iter().max().unwrap_or_default()
    }

    pub fn knowledge(&self) -> Vec<Knowledge> {
        self.replicas.iter().map(|replica| Knowledge::of(&replica.proxy, replica.stops.clone())).collect()
    }

    pub fn summary(&self) -> String {
        self.injected.iter().map(|(fault, count)| format!("{fault} x{count}")).collect::<Vec<_>>().join("; ")
    }

    pub fn print_logs(&self) {
        self.replicas
            .iter()
            .for_each(|replica| println!("--- the end of a replica's log\n{}", replica.operator.tail(60)));
    }
}

fn falsify(plant: Plant, call: &Call) -> Fault {
    match plant {
        Plant::EarlyRelease if call.path.ends_with("/pods") => {
            Fault::Replace(r#""type":"PodScheduled""#, r#""type":"Ready""#)
        }
        Plant::Window if call.path.ends_with("/daemonsets") => {
            Fault::Replace(r#"{"operator":"Exists"}"#, r#"{"key":"none","operator":"Exists"}"#)
        }
        Plant::LostTaint if call.path.contains("/nodes") => Fault::Replace(r#""key":"rival-a""#, r#""key":"rival-z""#),
        Plant::Overrun if call.path.contains("/nodetaintpolicies") => Fault::Replace(r#""max":3"#, r#""max":99"#),
        Plant::Wedge if call.path.ends_with("/pods") => Fault::Replace(r#""type":"Ready""#, r#""type":"Other""#),
        Plant::WrongEviction if call.path.ends_with("/pods") => {
            Fault::Replace(r#""type":"Initialized""#, r#""type":"PodReadyToStartContainers""#)
        }
        Plant::WrongDeletion if call.path.contains("/nodes/") => {
            Fault::Replace(DO_NOT_DISRUPT, "karpenter.sh/do-not-disturb")
        }
        _ => Fault::None,
    }
}
