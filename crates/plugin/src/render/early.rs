//! The pods that started early.

use taintgate_api::duration;
use taintgate_base::Key;
use taintgate_core::decide::early::Exemption;

use super::{Page, WARN};
use crate::analyse::{Fix, Step, early::EarlyPod};

impl EarlyPod {
    pub fn lead(&self) -> String {
        format!("started {} before {} was ready", duration::format(self.met.since(self.started)), self.policy)
    }

    pub fn render(pods: &[Self], page: &mut Page) {
        if !pods.is_empty() {
            page.blank();
            page.text(0, "Pods that started early:");
        }
        for early in pods {
            let fate = early.spared.map_or("it is to be evicted, as its disruption budget allows".to_owned(), |why| {
                format!("it is not evicted: {why}")
            });
            page.line(2, WARN, &early.pod, &format!("{}; {fate}", early.lead()));
            if early.spared == Some(Exemption::MirrorPod) {
                page.fix(
                    4,
                    &Fix::new(
                        "if it is broken, move its manifest out of the node's folder of static pods, and back",
                        [],
                    ),
                );
            } else if let (Some(_), Some((namespace, name))) = (early.spared, early.pod.split_once('/')) {
                page.fix(
                    4,
                    &Fix::new(
                        "if it is broken, start it again",
                        [Step::Object("delete pod", Key::new(namespace, name))],
                    ),
                );
            }
        }
    }
}
