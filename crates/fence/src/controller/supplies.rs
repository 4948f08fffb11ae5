//! Reads the PodTemplates and the names of the Secrets that power fencing needs, for the policies' conditions.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use taintgate_cluster::{Client, Error};
use taintgate_fence_core::controller::{Policy, Supplies};

use crate::jobs::Jobs;

#[derive(Default)]
pub struct Stock {
    pub supplies: Supplies,
    /// The PodTemplates that were read, and when they are to be read again.
    known: Option<(BTreeSet<String>, Instant)>,
}

impl Stock {
    /// It makes no request while no policy has power fencing.
    pub async fn refresh(&mut self, client: &Client, policies: &[Policy]) -> Result<(), Error> {
        let powered = policies.iter().filter_map(|policy| policy.rules.as_ref().ok()?.power.as_ref());
        let templates: BTreeSet<String> = powered.map(|power| power.pod_template.clone()).collect();
        let is_fresh = self.known.as_ref().is_some_and(|(known, due)| *known == templates && Instant::now() < *due);
        if is_fresh || templates.is_empty() {
            return Ok(());
        }
        let (jobs, mut supplies) = (Jobs::new(client, client.namespace()), Supplies::default());
        let secrets = jobs.secrets(String::new()).await?;
        for template in &templates {
            let flaw = jobs.flaw(template).await?.or_else(|| secrets.as_ref().err().cloned());
            supplies.flaws.extend(flaw.map(|flaw| (template.clone(), flaw)));
        }
        supplies.secrets = secrets.unwrap_or_default();
        // A large fleet's list is read less often, so that it costs no more than a small one's.
        let pause = Duration::from_secs(5).max(Duration::from_millis(20) * supplies.secrets.len() as u32);
        *self = Self { supplies, known: Some((templates, Instant::now() + pause)) };
        Ok(())
    }
}
