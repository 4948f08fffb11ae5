//! A pool of accelerators under `jobs` and `Replace`, through seeded histories. The world and its rules use nothing of
//! the product's decisions.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{Key, Text};
use taintgate_core::{
    decide::{
        JobOrder,
        replace::{Inspection, NodeClaim},
    },
    engine::{Answer, Capacity, Engine, Input, Outcome, Output},
    facts::{
        Node, StoredPolicy,
        index::{Event, Feed, Object},
        jobs::{JobPod, JobPodState},
        pod::{Trouble, WorkloadPod},
    },
    rules::Settings,
};

use super::model::{self, Cluster, seconds};

const TIMEOUT: i64 = 60;
const TEMPLATES: [&str; 2] = ["first", "second"];

/// Something wrong that another machine would not fix.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    TemplateMissing,
    ImageMissing,
    CommandMisspelt,
    DaemonSetMisspelt,
    LabelMisspelt,
    ResourceMisspelt,
}

#[derive(Debug, Default)]
struct Machine {
    joined: i64,
    /// It has 7 of 8 devices.
    is_short: bool,
    /// How many more runs of a Job fail on it.
    failures: u32,
    has_claim: bool,
    is_protected: bool,
    has_workload: bool,
    has_agent: bool,
    was_open: bool,
    /// Whether it has been open with all that it needs. One that only a bypass has opened is held again afterwards.
    was_released: bool,
    was_bypassed: bool,
    /// How many of the Jobs have passed, and how often the next has failed.
    passed: usize,
    failed: u32,
    could_not_run: bool,
    is_deleted: bool,
}

impl Machine {
    fn is_bad(&self) -> bool {
        self.is_short || self.failed > 1
    }
}

struct World {
    now: i64,
    rng: Rng,
    cluster: Cluster,
    engine: Engine,
    policy: StoredPolicy,
    mistake: Option<Mistake>,
    machines: BTreeMap<Text, Machine>,
    /// By the Job's name.
    pods: BTreeMap<Text, JobPod>,
    /// Requests that have been sent, and not yet carried out.
    in_flight: Vec<Output>,
    edited: i64,
    in_a_row: u32,
    /// Passes, replacements and pauses.
    counts: [usize; 3],
}

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// The first violation in a seed's history, or how many nodes passed and were replaced, and how often that stopped.
pub fn play(seed: u64) -> Result<[usize; 3], String> {
    let mut world = World::new(seed);
    let share_of_bad = [10, 40, 100][seed as usize % 3];
    for step in 0..70 {
        world.now += [1, 1, 2, 5, 11, 31][world.rng.usize(..6)];
        world.act(step, share_of_bad);
        world.run(true)?;
    }
    // Once nothing goes wrong any more, every healthy node is released and every bad one goes.
    world.edit(None);
    for _ in 0..60 {
        world.now += 7;
        world.machines.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| world.progress(name));
        world.run(false)?;
    }
    let is_paused = world
        .policy
        .status
        .conditions
        .iter()
        .any(|condition| condition.type_ == "ReplacementPaused" && condition.status == "True");
    for (name, machine) in &world.machines {
        let is_open = world.cluster.node(name).unwrap().taints.is_empty();
        require!(
            is_open || machine.is_bad() || machine.could_not_run || machine.was_bypassed,
            "{name} is wedged: {machine:?}"
        );
        let is_spared = !machine.has_claim || machine.is_protected || machine.has_workload || machine.could_not_run;
        require!(
            !machine.is_bad() || machine.was_open || is_spared || is_paused,
            "{name} is not replaced: {machine:?}"
        );
    }
    Ok(world.counts)
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            now: 0,
            rng: Rng::with_seed(seed),
            cluster: Cluster::default(),
            engine: Engine::default(),
            policy: model::policy("gpu", json!({})),
            mistake: None,
            machines: BTreeMap::new(),
            pods: BTreeMap::new(),
            in_flight: Vec::new(),
            edited: 0,
            in_a_row: 0,
            counts: [0; 3],
        };
        world.cluster.put(Object::DaemonSet(model::daemon_set("agent", &[""]).into()));
        if seed.is_multiple_of(2) {
            world.add_veteran();
        }
        world.edit(None);
        world.restart();
        world
    }

    /// A node that was in service before the policy came.
    fn add_veteran(&mut self) {
        let (labels, resources) = ([("count", "8")].into_iter().collect(), vec![("example.com/gpu".into(), 8)]);
        self.put(Object::Node(Node { labels, resources, ..model::node("old", seconds(-3600)) }.into()));
        self.put(Object::Pod(model::pod("agent", "old", Some(seconds(-3000)))));
        let machine =
            Machine { has_claim: true, has_agent: true, was_open: true, was_released: true, ..Machine::default() };
        self.machines.insert("old".into(), machine);
    }

    fn put(&mut self, object: Object) {
        let (feed, event) = self.cluster.put(object);
        self.engine.handle(Input::Watched(feed, event), seconds(self.now));
    }

    fn store_policy(&mut self) {
        self.policy.version = (self.policy.version.parse().unwrap_or(0) + 1).to_string();
        self.put(Object::Policy(self.policy.clone().into()));
    }

    fn edit(&mut self, mistake: Option<Mistake>) {
        let spec = json!({
            "daemonSets": [{"namespace": "ns", "name": if mistake == Some(Mistake::DaemonSetMisspelt) { "agnet" } else { "agent" }}],
            "devices": [{"resource": if mistake == Some(Mistake::ResourceMisspelt) { "example.com/gpus" } else { "example.com/gpu" }, "atLeastFromLabel": if mistake == Some(Mistake::LabelMisspelt) { "cuont" } else { "count" }}],
            "jobs": TEMPLATES.map(|name| json!({"podTemplate": name})),
            "timeout": {"after": format!("{TIMEOUT}s"), "action": "Replace"},
            "mode": "Startup",
        });
        (self.policy.spec, self.policy.generation) = (model::policy("gpu", spec).spec, self.policy.generation + 1);
        (self.mistake, self.edited, self.in_a_row) = (mistake, self.now, 0);
        self.store_policy();
    }

    /// What the old leader had sent may still land, and nobody hears of it.
    fn restart(&mut self) {
        self.engine = Engine::new(Settings { jobs_namespace: Some("jobs".into()), ..Settings::default() });
        self.engine.handle(Input::Leading(true), seconds(self.now));
    }

    fn set_pod(&mut self, job: &Text, pod: Option<JobPod>) {
        let key = Key::new("jobs", job);
        let event = pod.clone().map_or(Event::Delete(key.clone()), |pod| Event::Put(key, Object::JobPod(pod)));
        self.engine.handle(Input::Watched(Feed::JobPods("jobs".into()), event), seconds(self.now));
        self.pods.remove(job);
        self.pods.extend(pod.map(|pod| (job.clone(), pod)));
    }

    fn act(&mut self, step: usize, share_of_bad: u8) {
        let name = self.rng.choice(self.machines.keys()).cloned();
        let roll = self.rng.u8(..100);
        let Some(name) = name.filter(|_| roll >= 18 || self.machines.len() > 5) else {
            return self.join(step, share_of_bad);
        };
        let (mut node, machine) = (self.cluster.node(&name).unwrap(), self.machines.get_mut(&name).unwrap());
        match roll {
            0..78 => {
                let names: Vec<Text> = self.machines.keys().filter(|_| self.rng.bool()).cloned().collect();
                names.iter().for_each(|name| self.progress(name));
            }
            78..84 => {
                node.boot_id = step.to_string().into();
                machine.has_agent = false;
                self.put(Object::Node(node.into()));
                self.put(Object::Pod(model::pod("agent", &name, None)));
                for pod in
                    self.pods.values().filter(|pod| pod.node == name && pod.is_live()).cloned().collect::<Vec<_>>()
                {
                    self.set_pod(&pod.job.clone(), Some(JobPod { state: JobPodState::Interrupted, ..pod }));
                }
            }
            84..87 if !machine.is_deleted => {
                let is_bypassed = !node.labels.has(keys::BYPASS, "true");
                node.labels =
                    [("count", "8"), (keys::BYPASS, if is_bypassed { "true" } else { "" })].into_iter().collect();
                machine.was_bypassed = true;
                self.put(Object::Node(node.into()));
            }
            87..91 => {
                use Mistake::*;
                let mistake = self.rng.choice([
                    TemplateMissing,
                    ImageMissing,
                    CommandMisspelt,
                    DaemonSetMisspelt,
                    LabelMisspelt,
                    ResourceMisspelt,
                ]);
                self.edit(mistake.filter(|_| self.mistake.is_none()));
            }
            _ => self.restart(),
        }
    }

    fn join(&mut self, step: usize, share_of_bad: u8) {
        let (name, is_bad, is_short) = (format!("n{step}"), self.rng.u8(..100) < share_of_bad, self.rng.bool());
        let machine = Machine {
            joined: self.now,
            is_short: is_bad && is_short,
            failures: if is_bad && !is_short { 2 } else { self.rng.u32(..4) / 3 },
            has_claim: self.rng.u8(..10) > 0,
            is_protected: self.rng.u8(..12) == 0,
            has_workload: self.rng.u8(..12) == 0,
            ..Machine::default()
        };
        let node = Node {
            labels: [("count", "8")].into_iter().collect(),
            resources: vec![("example.com/gpu".into(), 8 - u32::from(machine.is_short))],
            taints: vec!["taintgate.dev/gpu".parse().unwrap()].into(),
            ..model::node(&name, seconds(self.now))
        };
        self.machines.insert(name.into(), machine);
        self.put(Object::Node(node.into()));
    }

    /// The next thing that the machine, or Karpenter, does by itself.
    fn progress(&mut self, name: &Text) {
        let (now, machine) = (seconds(self.now), self.machines.get_mut(name).unwrap());
        if machine.is_deleted {
            self.machines.remove(name);
            let (feed, event) = self.cluster.delete(Feed::Nodes, name.clone().into());
            return self.engine.handle(Input::Watched(feed, event), now);
        }
        if !std::mem::replace(&mut machine.has_agent, true) {
            return self.put(Object::Pod(model::pod("agent", name, Some(now))));
        }
        let Some(pod) = self.pods.values().find(|pod| pod.node == *name && pod.is_live()).cloned() else { return };
        let failed = |code, has_run| JobPodState::Failed {
            ended: now,
            exit_code: Some(code),
            message: Text::default(),
            has_run,
        };
        let state = match (&pod.state, self.mistake) {
            (JobPodState::Pending(_), Some(Mistake::ImageMissing)) => {
                JobPodState::Pending(Trouble::Reported("ErrImagePull".into()))
            }
            (JobPodState::Pending(_), Some(Mistake::CommandMisspelt)) => {
                machine.failed += 1;
                machine.could_not_run = machine.failed > 1;
                failed(127, false)
            }
            (JobPodState::Pending(_), _) => JobPodState::Running,
            _ if machine.failures > 0 => {
                (machine.failures, machine.failed) = (machine.failures - 1, machine.failed + 1);
                failed(1, true)
            }
            _ => {
                (machine.passed, machine.failed) = (machine.passed + 1, 0);
                JobPodState::Succeeded(now)
            }
        };
        self.set_pod(&pod.job.clone(), Some(JobPod { state, ..pod }));
    }

    /// Lets the operator work. With `faults`, answers are lost, and the leader dies between any two requests.
    fn run(&mut self, faults: bool) -> Result<(), String> {
        let now = seconds(self.now);
        for _ in 0..500 {
            self.sync();
            let capacity = Capacity { records: true, policies: true, tests: true, ..Capacity::default() };
            let next = self.engine.next_output(capacity, now);
            let is_idle = next.is_none();
            // One batch of statuses is written at a time.
            match next {
                Some(output @ Output::WritePolicies(_)) => self.carry_out(output, false)?,
                other => self.in_flight.extend(other),
            }
            if self.in_flight.is_empty() && is_idle {
                return Ok(());
            }
            if faults && self.rng.u8(..60) == 0 {
                for output in std::mem::take(&mut self.in_flight) {
                    self.carry_out(output, true)?;
                }
                self.restart();
            } else if is_idle {
                let output = self.in_flight.swap_remove(self.rng.usize(..self.in_flight.len()));
                let is_lost = faults && self.rng.u8(..10) == 0;
                self.carry_out(output, is_lost)?;
            }
        }
        Err("the engine never stops".to_owned())
    }

    fn sync(&mut self) {
        let (feed, now) = (Feed::JobPods("jobs".into()), seconds(self.now));
        loop {
            while !self.engine.catch_up(now) {}
            let index = self.engine.index();
            let Some(missing) = index.feeds().find(|feed| !index.is_current(feed)).cloned() else { return };
            let mut events = self.cluster.list(&missing);
            let pods = self.pods.iter().filter(|_| missing == feed);
            events.splice(1..1, pods.map(|(job, pod)| Event::Put(Key::new("jobs", job), Object::JobPod(pod.clone()))));
            events.into_iter().for_each(|event| self.engine.handle(Input::Watched(missing.clone(), event), now));
        }
    }

    fn carry_out(&mut self, output: Output, is_lost: bool) -> Result<(), String> {
        let done = if is_lost { Outcome::Unknown } else { Outcome::Done };
        let template = if self.mistake == Some(Mistake::TemplateMissing) {
            Outcome::Refused("no template".into())
        } else {
            done.clone()
        };
        let input = match output {
            Output::WriteNode(write) => match self.cluster.node(&write.node) {
                Some(node) if node.version == write.version => {
                    self.write(write.change.applied_to(&node))?;
                    let written = Answer::Written(self.cluster.node(&write.node).unwrap().into());
                    Input::NodeWritten(write, if is_lost { Answer::Unknown } else { written })
                }
                other => Input::NodeWritten(write, Answer::Conflict(other.map(Box::new))),
            },
            Output::WritePolicies(writes) => {
                for write in writes.statuses {
                    require!(write.version.as_ref() == Some(&self.policy.version), "a status is written blindly");
                    self.counts[2] += usize::from(write.status.summary == "ReplacementPaused");
                    self.policy.status = write.status;
                    self.store_policy();
                }
                return Ok(());
            }
            Output::OrderJob(node, order) => {
                match &order {
                    JobOrder::Stop(job) => self.set_pod(job, None),
                    JobOrder::Start(job) if !matches!(template, Outcome::Refused(_)) => {
                        self.start(&node, &job.name, &job.template)?
                    }
                    JobOrder::Start(_) => {}
                }
                Input::JobOrdered { node, order, outcome: template, is_in_service: false }
            }
            Output::CheckPodTemplate(name) => Input::PodTemplateChecked(name, template, None),
            Output::CheckReplacePermission => Input::ReplacePermissionChecked(done),
            Output::Inspect { policy, node } => {
                let read = self.machines.get(&node).filter(|_| !is_lost).map(|machine| Inspection {
                    version: self.cluster.node(&node).unwrap().version,
                    claim: machine.has_claim.then(|| NodeClaim { name: node.clone(), uid: node.clone() }),
                    is_leaving: machine.is_deleted,
                    is_protected: machine.is_protected,
                    has_outdated_failure: false,
                    pods: Vec::from_iter(
                        machine.has_workload.then(|| WorkloadPod { is_live: true, ..WorkloadPod::default() }),
                    ),
                });
                Input::Inspected { policy, node, read }
            }
            Output::Replace(replacement) => {
                if !is_lost || self.rng.bool() {
                    self.delete(&replacement.claim.name)?;
                }
                Input::Replaced(replacement, done)
            }
            other => unreachable!("{other:?}"),
        };
        self.engine.handle(input, seconds(self.now));
        Ok(())
    }

    fn write(&mut self, node: Node) -> Result<(), String> {
        let (name, machine) = (&node.name, self.machines.get_mut(&node.name).unwrap());
        if node.taints.is_empty() && !std::mem::replace(&mut machine.was_open, true) && !machine.was_bypassed {
            require!(machine.passed == TEMPLATES.len() && !machine.is_short, "{name} is released early: {machine:?}");
            (self.in_a_row, self.counts[0]) = (0, self.counts[0] + 1);
        }
        machine.was_released |= node.taints.is_empty() && !node.labels.has(keys::BYPASS, "true");
        // A node that is bypassed after its last pass has passed all the same.
        if node.first_released().is_some() && machine.was_bypassed && machine.passed == TEMPLATES.len() {
            self.in_a_row = 0;
        }
        self.put(Object::Node(node.into()));
        Ok(())
    }

    fn start(&mut self, name: &Text, job: &Text, template: &Text) -> Result<(), String> {
        let Some(machine) = self.machines.get(name) else { return Ok(()) };
        if self.pods.get(job).is_some_and(|pod| pod.state != JobPodState::Interrupted) {
            return Ok(());
        }
        require!(!machine.was_open, "a Job runs on {name}, which has been in service");
        require!(machine.has_agent && !machine.is_short, "a Job runs on {name} before its other requirements are met");
        require!(
            TEMPLATES.get(machine.passed) == Some(&&**template),
            "{template} runs out of turn on {name}: {machine:?}"
        );
        require!(machine.failed < 2, "{template} is tried too often on {name}");
        let state = JobPodState::Pending(Trouble::Unscheduled(None));
        self.set_pod(job, Some(JobPod { node: name.clone(), job: job.clone(), template_version: None, state }));
        Ok(())
    }

    fn delete(&mut self, name: &Text) -> Result<(), String> {
        require!(self.machines.values().all(|machine| !machine.is_deleted), "{name} goes while another still does");
        let is_running = self.pods.values().any(|pod| pod.node == *name && pod.state == JobPodState::Running);
        let machine = self.machines.get_mut(name).unwrap();
        require!(!machine.was_released, "{name} was released, and is replaced");
        require!(
            !self.cluster.node(name).unwrap().labels.has(keys::BYPASS, "true"),
            "{name} is bypassed, and replaced"
        );
        require!(
            machine.has_claim && !machine.is_protected && !machine.has_workload,
            "{name} is to be spared: {machine:?}"
        );
        let is_sound = !matches!(
            self.mistake,
            Some(Mistake::DaemonSetMisspelt | Mistake::LabelMisspelt | Mistake::ResourceMisspelt)
        );
        let has_timed_out = self.now >= machine.joined.max(self.edited) + TIMEOUT;
        let is_at_fault = (machine.failed > 1 && !machine.could_not_run)
            || (has_timed_out && (machine.is_short || !machine.has_agent || is_running));
        require!(is_sound && is_at_fault, "{name} is replaced for nothing under {:?}: {machine:?}", self.mistake);
        require!(self.policy.status.replaced.last().is_some_and(|last| last.node == **name), "{name} goes uncounted");
        (machine.is_deleted, self.in_a_row, self.counts[1]) = (true, self.in_a_row + 1, self.counts[1] + 1);
        require!(self.in_a_row <= 3, "{name} is the fourth in a row");
        Ok(())
    }
}
