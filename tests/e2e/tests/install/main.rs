//! What `deploy/` ships: the chart, the kustomize base, the admission policies, the alerts and the dashboard.

mod admission;
mod defaults;
mod gitops;
mod joins;
mod kustomize;
mod lifecycle;
mod monitoring;
mod placement;
mod platform;
mod pods;
mod prometheus;
mod site;
mod uninstall;
mod values;
mod warnings;
