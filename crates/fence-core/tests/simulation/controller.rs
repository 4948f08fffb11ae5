//! The controller's process: one write for each NodeFence in a tick, so that a fault can fall between any two.

use std::time::Duration;

use taintgate_api::fence::{FINALIZER, OUT_OF_SERVICE};
use taintgate_base::Time;
use taintgate_fence_core::controller::{Action, Controller, Evidence, Fence, Pod, View, taints};

use crate::world::World;

pub const MAX_CONCURRENT: usize = 2;

/// An action, and the versions of the NodeFence and the Node that it was decided on.
struct Write(usize, Action, String, String);

#[derive(Default)]
pub struct Leader {
    controller: Controller,
    pub pause_at_next_write: Option<Duration>,
    paused: Option<(Duration, Write)>,
}

impl Leader {
    pub fn restart(&mut self) {
        *self = Self::default();
    }
}

impl World {
    pub fn controller(&mut self) {
        if self.api.down {
            return self.leader.controller.lost_sight();
        }
        if let Some((_, write)) = self.leader.paused.take_if(|(until, _)| self.now >= *until) {
            self.apply(write);
        }
        if self.leader.paused.is_some() {
            return;
        }
        let policies = self.api.policies.clone();
        let (mut census, suspects) =
            self.leader.controller.survey(&policies, self.api.nodes.values(), &self.api.fences, self.now);
        for at in 0..self.machines.len() {
            let Some(fence) = self.api.fences.get(&self.api.names[at]) else { continue };
            let (node, evidence) = (self.api.node(at), self.evidence(at));
            let stamp = Time(self.now.as_millis() as i64);
            let view = View { node: Some(node), evidence: &evidence, began: self.now, ended: self.now, stamp };
            let Some(action) = self.leader.controller.step(&census, fence, &view) else { continue };
            if fence.is_admitted_by(&action) {
                census.spend(node);
            }
            let write = Write(at, action, fence.version.clone(), node.version.clone());
            if let Some(time) = self.leader.pause_at_next_write.take() {
                self.leader.paused = Some((self.now + time, write));
                return;
            }
            self.apply(write);
        }
        for name in suspects {
            let at = name.parse().unwrap();
            let pods = self.evidence(at).pods;
            if !self.leader.controller.suspects(&census, self.api.node(at), &pods, self.now) {
                continue;
            }
            let (uid, finalizers) = (self.api.fresh().into(), vec![FINALIZER.to_owned()]);
            self.api.fences.insert(name.clone(), Fence { name, uid, finalizers, ..Fence::default() });
        }
    }

    fn evidence(&self, at: usize) -> Evidence {
        let agent = self.api.agents[at].clone();
        let witnesses = agent.iter().flat_map(|agent| &agent.armed).flat_map(|arming| &arming.witnesses);
        let registered = |name: &String| Some((name.clone(), self.api.agents[name.parse::<usize>().unwrap()].clone()?));
        let pods = self.api.pods.iter().filter(|pod| pod.node == Some(at)).map(|pod| Pod {
            key: taintgate_base::Key { namespace: self.api.names[at].clone(), name: self.api.names[at].clone() },
            terminating: pod.terminating,
            evicted_by_quarantine: true,
            evicted_out_of_service: true,
            outlasts_a_drain: false,
        });
        let job = self.api.fences.get(&self.api.names[at]).and_then(Fence::job);
        Evidence {
            lease: self.api.leases[at].1.to_string(),
            witnesses: witnesses.filter_map(|witness| registered(&witness.node)).collect(),
            pods: pods.collect(),
            agent,
            secret: Some(self.api.secrets[at].map(|secret| secret.version.to_string()).ok_or("no Secret".to_owned())),
            job: job.map(|job| self.job_state(&job)).unwrap_or_default(),
            ..Evidence::default()
        }
    }

    fn apply(&mut self, Write(at, action, fence_version, node_version): Write) {
        let name = self.api.names[at].clone();
        let fence_unchanged = self.api.fences.get(&name).is_some_and(|fence| fence.version == fence_version);
        match action {
            Action::Taints(change) if self.api.node(at).version == node_version => {
                let was = taints::has(self.api.node(at), OUT_OF_SERVICE);
                self.api.edit_node(at, |node| (node.taints, node.record) = (change.taints, change.record));
                if !was && taints::has(self.api.node(at), OUT_OF_SERVICE) {
                    self.tainted_alive |= !self.machines[at].running.is_empty();
                    self.proofs.extend(
                        self.api.node(at).record.iter().filter_map(|line| line.rsplit(' ').next()).map(String::from),
                    );
                }
            }
            Action::Status(status) if fence_unchanged => self.api.edit_fence(at, |fence| fence.status = Some(*status)),
            Action::Delete(_) if fence_unchanged => self.api.edit_fence(at, |fence| fence.deleting = true),
            Action::Finish if fence_unchanged => {
                self.api.fences.remove(&name);
                self.delete_jobs(at, |_| true);
            }
            Action::DistrustSecret(version) => self.api.edit_node(at, |node| node.wrong_secret = Some(version)),
            Action::RunJob(job, timeout) if fence_unchanged => self.create_job(job, timeout),
            Action::StopJob(job) => self.delete_jobs(at, |stored| *stored == job),
            _ => {}
        }
    }
}
