//! Power Jobs, the kubelets that run them, and the machines' switches.

use std::time::Duration;

use taintgate_fence_core::job::{Job, JobState, Report, Verb, order_life};

use crate::world::{Fault, TICK, World};

/// What a node's Secret says.
#[derive(Clone, Copy)]
pub struct Secret {
    pub machine: usize,
    pub version: u32,
}

pub struct PowerJob {
    job: Job,
    starts: Duration,
    not_after: Duration,
    report: Option<Report>,
    /// Its pod still runs if its kubelet does not hear of that.
    is_deleted: bool,
}

impl World {
    pub fn create_job(&mut self, job: Job, timeout: Duration) {
        let starts = self.now + self.job_delay + TICK * self.rng.u32(1..6);
        self.jobs.push(PowerJob {
            job,
            starts,
            not_after: self.now + order_life(timeout),
            report: None,
            is_deleted: false,
        });
    }

    /// Deletes the node's Jobs of which this is true.
    pub fn delete_jobs(&mut self, at: usize, which: impl Fn(&Job) -> bool) {
        let doomed = self.jobs.iter_mut().filter(|stored| stored.job.node == at.to_string() && which(&stored.job));
        doomed.for_each(|stored| stored.is_deleted = true);
        self.jobs.retain(|stored| !stored.is_deleted || (self.deaf_kubelets && stored.report.is_none()));
    }

    pub fn job_state(&self, job: &Job) -> JobState {
        let stored = self.jobs.iter().find(|stored| stored.job == *job && !stored.is_deleted);
        stored.map_or(JobState::Absent, |stored| stored.report.map_or(JobState::Running, JobState::Ended))
    }

    pub fn run_jobs(&mut self) {
        let (mut jobs, now) = (std::mem::take(&mut self.jobs), self.now);
        for stored in jobs.iter_mut().filter(|stored| stored.report.is_none() && now >= stored.starts) {
            stored.report = Some(self.act(stored));
        }
        self.jobs = jobs;
    }

    /// As the Job's script and a hypervisor's fence agent do. That calls a suspended machine off.
    fn act(&mut self, PowerJob { job, not_after, .. }: &PowerJob) -> Report {
        let Some(Secret { machine, .. }) = self.api.secrets[job.node.parse::<usize>().unwrap()] else {
            return Report::NoParameters;
        };
        match (job.verb, self.machines[machine].off) {
            _ if self.wrong_passwords => Report::Failed,
            (Verb::Status, true) => Report::Off,
            (Verb::Status, false) => Report::On,
            _ if self.now > *not_after => Report::Expired,
            (Verb::Off, true) => Report::Done,
            (Verb::Off, false) => {
                self.switched_off.push(machine);
                self.switched_off_in_service |= self.phase(machine).is_none();
                self.strike(Fault::PowerOff(machine));
                Report::SwitchedOff
            }
            (Verb::On, _) => {
                self.strike(Fault::PowerOn(machine));
                Report::Done
            }
        }
    }
}
