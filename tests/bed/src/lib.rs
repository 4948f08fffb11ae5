//! A real Kubernetes control plane on loopback, for tests, the demo and the benchmarks.
//!
//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler are the real programs. Kubelets are simulated, or
//! real in a [`guest`]. The bed shares no code with taintgate, so it can judge it. Its helpers panic on failure, with
//! the cause.

pub mod accelerators;
pub mod api;
mod baseline;
pub mod boot;
pub mod cluster;
mod etcd;
mod eviction;
pub mod fixtures;
pub mod guest;
pub mod helm;
pub mod history;
pub mod image;
pub mod kubelet;
pub mod operator;
mod plane;
pub mod pool;
pub mod ports;
pub mod process;
pub mod proxy;
pub mod tls;
pub mod tools;
pub mod wait;

use std::path::{Path, PathBuf};

pub use api::Api;
pub use cluster::Cluster;
pub use operator::Operator;
pub use proxy::{Fault, Proxy};
pub use wait::{eventually, stays};

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the bed is two folders deep").join(path)
}
