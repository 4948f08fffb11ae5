//! Policies that suit the cluster as it is.
//!
//! They are drafted twice. The first draft takes an agent only if nothing then lacks a toleration, and is what gets
//! printed. The second takes every toleration that can be added as added, and so gives all of them in one list.

mod agents;
mod devices;
mod draft;

use taintgate_api::NodeTaintPolicySpec;
use taintgate_base::Text;
use taintgate_core::facts::index::Index;

pub use self::agents::namespaces;
use self::{agents::Group, draft::Drafter};
use super::{Injection, NeverMet, Snapshot, Step, rehearsal::Lacks};
use crate::workload::{Id, Manager, Sign};

/// What `init` reads beyond a snapshot.
#[derive(Default)]
pub struct Agents {
    /// The CSINodes, the ResourceSlices, and the DaemonSets' pods in the agents' namespaces.
    pub index: Index,
    /// The names of the CSIDriver objects.
    pub drivers: Vec<Text>,
}

#[derive(Default)]
pub struct Init {
    pub policies: Vec<Proposal>,
    /// The agents that run on some node, and that no policy awaits.
    pub left_out: Vec<(Id, LeftOut)>,
    /// What lets the next `init` gate more.
    pub steps: Vec<Step>,
    /// What must change first, so that the add-on manager does not undo those.
    pub injection: Option<Injection>,
    /// Each with the other policy that awaits it.
    pub awaited: Vec<(Id, Text)>,
    /// The agents that run on no node.
    pub idle: Vec<Id>,
    /// The DaemonSets that are no agents.
    pub others: Vec<Id>,
    pub unread: Vec<String>,
}

pub struct Proposal {
    pub name: Text,
    pub spec: NodeTaintPolicySpec,
    /// They follow from the spec and the workloads alone, so that a policy reads the same once it is applied.
    pub notes: Vec<Note>,
}

pub enum Note {
    /// With what shows that it is one. Otherwise a CSI plugin needs it.
    Agent(Id, Option<Sign>),
    /// These nodes are not gated, so that these workloads can start there.
    Refuge(Refuge, Vec<Id>),
    LateLabel(Text),
    /// With the number of devices, unless a label gives it.
    CountsDevices(Option<u32>),
    DevicesNotCounted,
    AwaitsDriver,
    /// With its name, if that is known.
    DriverNotAwaited(Option<Text>),
    NoProbe,
    OnlySomePods,
    /// The mode is `Startup` although all pods need the agents.
    SparesRunningNodes,
    Optimisation,
    Patience,
}

#[derive(Clone, Copy)]
pub enum Refuge {
    ControlPlane,
    SystemPools,
    NotKarpenters,
}

pub enum LeftOut {
    Lacks(Lacks),
    /// It needs this workload, whose toleration the add-on manager would take off.
    NeedsAnAddOn(Id),
    Reverts(Injection),
    NeverMet(NeverMet),
    /// It is not ready on these nodes, which a new policy would taint.
    Unready(Vec<Text>),
    /// It selects its nodes by this label, and none that they join with tells them apart.
    LateLabel(Text),
    PolicyIsFull,
}

impl Init {
    pub fn of(snapshot: &Snapshot<'_>, agents: &Agents) -> Self {
        let groups = agents::groups(snapshot, agents);
        let (mut init, _) = Drafter::new(snapshot, &agents.index, None).draft(&groups);
        let is_incomplete = !init.left_out.is_empty()
            || init.policies.iter().flat_map(|policy| &policy.notes).any(|note| matches!(note, Note::Refuge(..)));
        if is_incomplete {
            let (_, lacks) = Drafter::new(snapshot, &agents.index, Some(&init.policies)).draft(&groups);
            let mut add_ons = lacks.keys().filter(|id| snapshot.around.manager(id) == Some(&Manager::AddOns));
            init.injection = add_ons
                .find_map(|id| snapshot.around.blocks_injection(&id.key))
                .filter(|_| snapshot.around.is_installed());
            init.steps = snapshot.tolerating(&lacks);
        }
        let is_agent =
            |id: &Id| groups.iter().flat_map(|group: &Group<'_>| &group.agents).any(|agent| agent.profile.id == *id);
        init.others = snapshot
            .around
            .workloads
            .daemon_sets()
            .map(|workload| workload.id.clone())
            .filter(|id| !is_agent(id))
            .collect();
        init.unread = snapshot.around.unread.clone();
        init
    }

    /// Whether every agent is gated, as far as the whole cluster shows.
    pub fn is_complete(&self) -> bool {
        self.left_out.is_empty() && self.unread.is_empty() && !(self.policies.is_empty() && self.awaited.is_empty())
    }
}
