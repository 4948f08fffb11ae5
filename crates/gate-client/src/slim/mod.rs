//! The wire forms of the objects that the gate watches: only the fields it needs, each of them optional.

mod job_pod;
mod node;
mod pod;
mod pod_status;
mod policy;
mod slice;
mod workload;

pub use self::{
    job_pod::JobPod,
    node::{CsiNode, Node},
    pod::{Pod, PodSpec},
    pod_status::{Container, PodConditionType, PodStatus},
    policy::Policy,
    slice::Slice,
    workload::{DaemonSet, Namespace, RuntimeClass},
};
