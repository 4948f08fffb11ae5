//! Both state machines in a simulated cluster, under virtual time.
//!
//! Each machine runs one StatefulSet pod at first. The oracle looks at the machines, not at the API: it sees a pod
//! that runs on two of them, and an out-of-service taint on one that runs any.

mod agent;
mod cases;
mod controller;
mod harm;
mod hazards;
mod kubernetes;
mod power;
mod resets;
mod schedules;
mod world;
