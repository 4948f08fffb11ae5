//! The file that `init` prints, with its reasons as comments.

use taintgate_api::NodeTaintPolicy;

use super::{
    joined, nodes,
    policy_file::{
        Line::{self, Command, Prose},
        PolicyFile,
    },
    some_of,
};
use crate::{
    analyse::{
        Step,
        init::{Init, LeftOut, Note, Refuge},
    },
    workload::{Id, Sign},
};

impl Init {
    pub fn file(&self) -> PolicyFile {
        let mut head = vec![
            Prose("Gates for this cluster, from `kubectl ntp init`. Next:".to_owned()),
            Command("kubectl ntp plan --strict -f FILE && kubectl apply -f FILE".to_owned()),
        ];
        head.extend(self.warnings().into_iter().map(|warning| Prose(format!("WARNING: {warning}"))));
        let policies = self.policies.iter().map(|policy| {
            (
                policy.notes.iter().map(|note| Prose(note.words())).collect(),
                NodeTaintPolicy::new(&policy.name, policy.spec.clone()),
            )
        });
        let mut foot: Vec<Line> = Vec::new();
        let mut paragraph = |text: String| foot.extend([Prose(String::new()), Prose(text)]);
        self.left_out.iter().for_each(|(id, why)| paragraph(format!("Left out: {}", why.words(id))));
        self.awaited.iter().for_each(|(id, policy)| paragraph(format!("{id} is awaited already, by {policy}.")));
        let keys = |ids: &[Id]| joined(ids.iter().map(|id| &id.key));
        if !self.idle.is_empty() {
            paragraph(format!("Not gated, since they run on no node now: {}.", keys(&self.idle)));
        }
        if !self.others.is_empty() {
            paragraph(format!(
                "Not gated, since nothing shows that a workload needs them to start: {}.",
                keys(&self.others)
            ));
        }
        if !self.steps.is_empty() {
            let first = self
                .injection
                .as_ref()
                .map(|injection| format!("{}, or the add-on manager will undo this. Then ", injection.fix()));
            paragraph(format!(
                "To gate the rest, {}add these tolerations, which rolls those pods, and run `kubectl ntp init` again:",
                first.unwrap_or_default()
            ));
            foot.extend(self.steps.iter().flat_map(Step::lines));
        }
        PolicyFile { head, policies: policies.collect(), foot }
    }

    /// What the file does not protect.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = self.unread.iter().map(|why| format!("not checked: {why}")).collect();
        if !self.left_out.is_empty() {
            let agents = some_of(self.left_out.iter().map(|(id, _)| id));
            warnings.push(format!("no gate waits for {agents}, so workloads can still land early. The end of the file says why, and how to fix it."));
        } else if self.policies.is_empty() && self.awaited.is_empty() {
            warnings.push("no DaemonSet that runs on a node looks like an agent that workloads need.".to_owned());
        }
        warnings
    }
}

impl Note {
    fn words(&self) -> String {
        match self {
            Self::Agent(id, None) => return format!("{id} seems to serve a CSI plugin on its node."),
            Self::Agent(id, Some(Sign::Runs(program))) => return format!("{id} runs {program}."),
            Self::Agent(id, Some(Sign::Writes(path))) => return format!("{id} writes to {path}."),
            Self::Agent(id, Some(Sign::Registers)) => return format!("{id} registers a CSI driver."),
            Self::Agent(id, Some(Sign::Redirects(address))) => return format!("{id} redirects {address}."),
            Self::Refuge(refuge, needed) => {
                let nodes = match refuge {
                    Refuge::ControlPlane => "the control plane",
                    Refuge::SystemPools => "the system pools",
                    Refuge::NotKarpenters => "the nodes that Karpenter does not launch",
                };
                return format!("It does not gate {nodes}, so that what its agents seem to need can start there in a new cluster: {}.", some_of(needed));
            }
            Self::LateLabel(label) => {
                return format!("A node gets the label {label} only after it has joined, so the nodeSelector names the nodes that will run the agent. Add any such pool that you create.");
            }
            Self::DriverNotAwaited(Some(driver)) => {
                return format!("The driver {driver} is not awaited, because the CSINodes do not list it wherever the plugin is ready.");
            }
            Self::CountsDevices(Some(count)) => {
                return format!("Its smallest kind of node has {count} of these devices now. Lower atLeast if the pool can launch a smaller one.");
            }
            Self::CountsDevices(None) => "A label says how many devices each instance type has, and the present nodes bear that out.",
            Self::DevicesNotCounted => "No devices are counted, because some of its nodes show none or what offers them is left out. Add devices, since an agent is Ready before it has offered them all.",
            Self::DriverNotAwaited(None) => "No CSIDriver or CSINode gives the plugin's driver. Add its name to csiDrivers, since a plugin is Ready before the kubelet has registered it.",
            Self::AwaitsDriver => "A node plugin is Ready before the kubelet has registered it, so the driver is awaited too.",
            Self::NoProbe => "An agent with no readiness probe is Ready before it works, so the release is delayed.",
            Self::OnlySomePods => "Only some pods need this, so a later failure does not close the node.",
            Self::SparesRunningNodes => "Mode Startup taints no running node on which an agent fails. Remove it once they are ready on every node.",
            Self::Optimisation => "Images can be pulled without it, so no node waits for it beyond the timeout.",
            Self::Patience => "Replacing one of these pods can take as long as retaint.after, so a failure must last that long.",
        }
        .to_owned()
    }
}

impl LeftOut {
    fn words(&self, id: &Id) -> String {
        match self {
            Self::Lacks(lacks) => match lacks.get(id) {
                Some(own) => format!("{id} does not tolerate {}.", joined(&own.taints)),
                None => {
                    let taints: std::collections::BTreeSet<_> = lacks.values().flat_map(|lack| &lack.taints).collect();
                    format!(
                        "{id} or another agent seems to need {}, which {} would keep out.",
                        some_of(lacks.keys()),
                        joined(taints)
                    )
                }
            },
            Self::NeedsAnAddOn(needed) => {
                format!(
                    "{id} seems to need {needed}. The add-on manager would take a toleration off that, so it needs a pool that is not gated."
                )
            }
            Self::Reverts(injection) => {
                format!("the add-on manager will take the toleration off {id}. To allow it, {}.", injection.fix())
            }
            Self::NeverMet(never) => format!("{id}. {}. Fix that first.", never.message()),
            Self::Unready(names) => {
                format!("{id} is not ready on {}. A gate would taint them, so run this again once it is.", nodes(names))
            }
            Self::LateLabel(label) => {
                format!(
                    "{id} selects nodes by {label}, which they get only after they have joined. Have their pool set a label of its own, and run this again."
                )
            }
            Self::PolicyIsFull => {
                format!("{id} does not fit in its policy's list of DaemonSets. Use daemonSetSelectors.")
            }
        }
    }
}
