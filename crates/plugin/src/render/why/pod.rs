//! `kubectl ntp why pod/NAME`.

use serde::Serialize;
use taintgate_base::Text;

use crate::{
    analyse::{
        Fix, Step,
        why::pod::{Barrier, Fit},
    },
    render::{BAD, BOLD, GOOD, Page, Report, count, nodes, some_of},
};

#[derive(Serialize)]
pub struct Why {
    pub pod: String,
    /// The one that it is bound to.
    pub node: Option<Text>,
    /// What the scheduler last said.
    pub scheduler: Option<Text>,
    #[serde(flatten)]
    pub fit: Fit,
}

impl Report for Why {
    fn render(&self, page: &mut Page) {
        let (pod, Fit { gates, open, unselected, otherwise_tainted }) = (&self.pod, &self.fit);
        match (&self.node, gates.is_empty()) {
            (Some(node), _) => {
                return page.line(0, GOOD, &format!("{pod} is on the node {node},"), "so no gate keeps it waiting.");
            }
            (None, true) => page.line(0, GOOD, &format!("No gate keeps {pod} off a node."), ""),
            (None, false) => page.line(0, BAD, &format!("{pod} is kept off nodes that it could use."), ""),
        }
        for Barrier { policy, taint, dedicates, waits_for, nodes: names } in gates {
            page.blank();
            page.line(0, BOLD, policy.as_deref().unwrap_or("No policy"), &format!("({taint}) is on {}", nodes(names)));
            if !waits_for.is_empty() {
                page.text(2, &format!("The gate waits for {}.", some_of(waits_for)));
            }
            page.fix(
                2,
                &match policy {
                    _ if *dedicates => {
                        Fix::new("these nodes are dedicated. If the pod is meant for them, add the toleration", [])
                    }
                    Some(policy) => Fix::new(
                        "see what holds these nodes",
                        [Step::on("ntp why", &format!("policy/{policy}").into())],
                    ),
                    None => Fix::new("see why the taint stays", [Step::on("ntp why", &names[0])]),
                },
            );
        }
        page.blank();
        let others = [
            (unselected, "Its node selector or affinity rules out"),
            (otherwise_tainted, "Other taints keep it off"),
            (open, "Neither a taint nor its selector keeps it off"),
        ];
        for (number, lead) in others.into_iter().filter(|(number, _)| **number > 0) {
            page.text(0, &format!("{lead} {}.", count(*number, "node")));
        }
        self.scheduler.iter().for_each(|message| page.text(0, &format!("The scheduler says: {message}")));
    }
}
