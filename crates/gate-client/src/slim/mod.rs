//! The wire forms of the objects that the gate watches: only the fields it needs, each of them optional.

mod node;
mod pod;
mod pod_status;
mod policy;
mod workload;

pub use self::{
    node::{CsiNode, Node},
    pod::{Pod, PodSpec},
    pod_status::{Container, PodConditionType, PodStatus},
    policy::Policy,
    workload::{DaemonSet, Namespace, RuntimeClass},
};
