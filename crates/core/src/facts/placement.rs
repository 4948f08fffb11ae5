//! Where a pod template may run, by the rules of the DaemonSet controller.

use std::fmt;

use serde::Deserialize;
use taintgate_base::{
    Text,
    selector::{Expression, Selector},
    taint::{Effect, Taint, Toleration},
};

use crate::facts::Node;

/// The scheduling constraints of a pod template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub node_name: Option<Text>,
    pub selector: Selector,
    /// Required node affinity: one term must match.
    pub affinity: Option<Vec<Term>>,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
}

/// A node affinity term.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Term {
    pub match_expressions: Selector,
    pub match_fields: Selector,
}

/// The tests of labels of which a node would have to pass one. With none, it is the node's name that does not fit.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch(Vec<Expression>);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wanted: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        match wanted.is_empty() {
            true => f.write_str("it is pinned to other nodes"),
            false => write!(f, "it needs the node label {}", wanted.join(" or ")),
        }
    }
}

impl Term {
    fn matches(&self, node: &Node) -> bool {
        let empty = self.match_expressions.0.is_empty() && self.match_fields.0.is_empty();
        // The API server admits no field but metadata.name.
        !empty
            && self.match_expressions.matches(&node.labels)
            && self.match_fields.0.iter().all(|field| field.accepts(Some(&node.name)))
    }
}

impl Placement {
    /// Whether the node's name and labels fit. Taints are a separate question.
    pub fn targets(&self, node: &Node) -> bool {
        self.node_name.as_ref().is_none_or(|name| *name == node.name)
            && self.selector.matches(&node.labels)
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }

    /// The same for a node of which only this is known: whether a selector may match its labels.
    pub(crate) fn may_target(&self, may_match: &dyn Fn(&Selector) -> bool) -> bool {
        may_match(&self.selector)
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| may_match(&term.match_expressions)))
    }

    /// Why [`Self::targets`] is false.
    pub fn mismatch(&self, node: &Node) -> Option<Mismatch> {
        if self.targets(node) {
            return None;
        }
        let affinity = self.affinity.iter().flatten().filter(|_| self.selector.matches(&node.labels));
        let selectors = affinity.map(|term| &term.match_expressions).chain([&self.selector]);
        Some(Mismatch(selectors.filter_map(|selector| selector.first_failure(&node.labels).cloned()).collect()))
    }

    /// Whether the taint stops the scheduler from placing a pod with exactly these tolerations.
    pub fn is_repelled_by(&self, taint: &Taint) -> bool {
        taint.effect != Effect::PreferNoSchedule
            && !self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Whether the taint stops the DaemonSet controller, which adds tolerations of its own, from creating the pod.
    pub fn is_kept_out_by(&self, taint: &Taint) -> bool {
        let automatic = match (taint.key.strip_prefix("node.kubernetes.io/"), taint.effect) {
            (Some("not-ready" | "unreachable"), Effect::NoExecute) => true,
            (Some("disk-pressure" | "memory-pressure" | "pid-pressure" | "unschedulable"), Effect::NoSchedule) => true,
            (Some("network-unavailable"), Effect::NoSchedule) => self.host_network,
            _ => false,
        };
        !automatic && self.is_repelled_by(taint)
    }
}
