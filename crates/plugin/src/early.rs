//! The pods that started before a gate's requirements first held, as the operator judges them.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use taintgate_api::{duration, status::EVICTION_DENIED};
use taintgate_base::{Text, Time};
use taintgate_cluster::Client;
use taintgate_core::{
    decide::{
        Decision, Verdict,
        early::{self, Exemption},
    },
    engine::Engine,
    facts::Node,
};
use taintgate_gate_client::workload_pods;

use crate::{
    output::{Page, WARN},
    snapshot::list_failure,
};

const PARALLEL: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlyPod {
    pub pod: String,
    pub node: Text,
    pub policy: Text,
    /// When its sandbox began, and when the requirements first held. Both are on the node's clock.
    pub started: Time,
    pub met: Time,
    /// Why it is not evicted, if so.
    pub spared: Option<Exemption>,
}

/// It reads the pods of those nodes alone on which a policy that is meant has `earlyPods` and a window.
pub async fn find(
    client: &Client,
    engine: &Engine,
    decisions: &[(&Node, Decision<'_>)],
    is_meant: impl Fn(&Text) -> bool,
) -> Result<Vec<EarlyPod>> {
    let asks = |verdict: &&Verdict<'_>| {
        is_meant(&verdict.gate.name) && verdict.gate.policy.early_pods.is_some() && verdict.window.is_some()
    };
    let of_node = async |(node, decision): &(&Node, Decision<'_>)| {
        let pods = workload_pods::list(client, &node.name)
            .await
            .map_err(|error| list_failure(&workload_pods::target(&node.name), &error))?;
        let mut found = Vec::new();
        for (verdict, span) in
            decision.verdicts.iter().filter(asks).filter_map(|verdict| Some((verdict, verdict.window?)))
        {
            let mut stored =
                engine.index().policy(&verdict.gate.name).into_iter().flat_map(|policy| &policy.status.conditions);
            let is_denied = stored.any(|condition| condition.reason == EVICTION_DENIED);
            found.extend(early::judge(verdict, node, &pods, engine.index()).early.into_iter().map(|early| EarlyPod {
                pod: early.pod.key.to_string(),
                node: node.name.clone(),
                policy: verdict.gate.name.clone(),
                started: early.sandbox,
                met: span.until,
                spared: early.exempt.or(early::restraint(verdict)).or(is_denied.then_some(Exemption::NoPermission)),
            }));
        }
        found.sort_by(|a, b| (&a.pod, &a.policy).cmp(&(&b.pod, &b.policy)));
        anyhow::Ok(found)
    };
    let concerned = decisions.iter().filter(|(_, decision)| decision.verdicts.iter().any(|verdict| asks(&verdict)));
    stream::iter(concerned).map(of_node).buffered(PARALLEL).try_concat().await
}

/// For a command whose other answers stand without them.
pub async fn of_node(client: &Client, engine: &Engine, decision: &[(&Node, Decision<'_>)]) -> Vec<EarlyPod> {
    find(client, engine, decision, |_| true).await.unwrap_or_else(|error| {
        crate::output::warning(&format!("early pods are not looked at: {error}"));
        Vec::new()
    })
}

impl EarlyPod {
    pub fn lead(&self) -> String {
        format!("started {} before {} was ready", duration::format(self.met.since(self.started)), self.policy)
    }
}

pub fn render(pods: &[EarlyPod], page: &mut Page) {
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
            page.fix(4, "if it is broken, move its manifest out of the node's folder of static pods, and back");
        } else if let (Some(_), Some((namespace, name))) = (early.spared, early.pod.split_once('/')) {
            page.fix(4, &format!("if it is broken, start it anew:\nkubectl -n {namespace} delete pod {name}"));
        }
    }
}
