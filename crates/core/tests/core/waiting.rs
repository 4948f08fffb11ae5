//! What the status and the metrics say that held nodes wait for.

use std::time::Duration;

use serde_json::json;
use taintgate_core::{
    engine::News,
    facts::{
        index::Object,
        pod::{Pod, PodState, Trouble},
    },
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{Scene, shown},
};

impl Scene {
    fn waiting_for(&mut self, second: i64) -> String {
        self.cluster.run(&mut self.engine, seconds(second));
        self.engine.status("gate", seconds(second)).waiting_for
    }

    fn failing(&mut self, agent: &str, node: &str, why: &str) {
        self.put(
            Object::Pod(Pod {
                state: PodState::NotReady(Trouble::Reported(why.into())),
                ..model::pod(agent, node, None)
            }),
            seconds(0),
        );
    }
}

#[test]
fn waiting_for_names_the_requirement_of_most_nodes_and_its_commonest_cause() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.daemon_set("another", &[""]);
    scene.policy("gate", &["agent", "another"], json!({}), 0);
    assert_eq!(scene.waiting_for(0), "");
    let nodes = [
        ("CrashLoopBackOff", Some("Pending")),
        ("ErrImagePull", Some("Pending")),
        ("ImagePullBackOff", Some("Pending")),
        ("Terminating", None),
    ];
    for (at, (agent, another)) in nodes.into_iter().enumerate() {
        let name = &format!("n{at}");
        scene.put(Object::Node(model::node(name, seconds(0)).into()), seconds(0));
        scene.failing("agent", name, agent);
        match another {
            Some(why) => scene.failing("another", name, why),
            None => scene.put(Object::Pod(model::pod("another", name, Some(seconds(0)))), seconds(0)),
        }
    }
    assert_eq!(scene.waiting_for(0), "DaemonSet ns/agent: ImagePullBackOff");
    let counts =
        shown(scene.engine.hold_reasons(&"gate".into()).map(|(hold, nodes)| format!("{} {nodes}", hold.reason)));
    assert_eq!(counts, ["PodNotReady 1", "PodNotReady 2", "PodNotReady 1", "PodNotReady 3"]);
}

#[test]
fn waiting_for_also_tells_of_a_missing_pod_the_delay_and_a_frozen_policy() {
    let mut scene = Scene::new(json!({"releaseDelay": "10s"}), &[]);
    scene.join(&[]);
    assert_eq!(scene.waiting_for(0), "DaemonSet ns/agent: PodMissing");
    scene.pod("n1", true, 1);
    assert_eq!(scene.waiting_for(1), "releaseDelay");
    scene.frozen_policy("gate", json!({"resources": ["disk"]}), 2);
    assert!(scene.waiting_for(2).starts_with("spec.releaseDelay"));
    scene.policy("gate", &["absent"], json!({}), 2);
    assert_eq!(scene.waiting_for(2), "DaemonSet ns/absent: DaemonSetNotFound");
    scene.policy("gate", &["agent"], json!({}), 3);
    assert_eq!(scene.waiting_for(3), "");
}

#[test]
fn the_leader_times_each_requirement_that_a_hold_waited_for() {
    let mut scene = Scene::new(json!({}), &[]);
    ["early", "slow"].into_iter().for_each(|name| scene.daemon_set(name, &[""]));
    scene.policy("gate", &["agent", "early", "slow"], json!({}), 0);
    scene.policy("dry", &["agent"], json!({"dryRun": true}), 0);
    scene.put(Object::Pod(model::pod("early", "n1", Some(seconds(0)))), seconds(0));
    scene.join(&[]);
    scene.taints("n1", 0);
    scene.pod("n1", true, 3);
    scene.taints("n1", 3);
    scene.put(Object::Pod(model::pod("slow", "n1", Some(seconds(8)))), seconds(8));
    scene.taints("n1", 8);
    let waits = scene.engine.news().into_iter().filter_map(|news| match news {
        News::RequirementMet { policy, requirement, after } => Some((format!("{policy} {requirement}"), after)),
        _ => None,
    });
    let expected = [("agent", 3), ("slow", 8)]
        .map(|(name, time)| (format!("gate DaemonSet ns/{name}"), Duration::from_secs(time)));
    assert_eq!(waits.collect::<Vec<_>>(), expected);
}
