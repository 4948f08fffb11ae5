//! Fencing on the real control plane, through the shipped binaries and under the RBAC that the chart renders.
//!
//! No test opens a real watchdog or reboots anything: watchdogs are sockets, and the sysrq trigger is a plain file.

mod agent;
mod budget;
mod chart;
mod episode;
mod lab;
mod machine;
mod partitions;
mod plugin;
mod proofs;
mod stateful;
mod watchdog;
