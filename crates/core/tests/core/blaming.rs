//! Whether a node that two gates hold is to blame, and so may be replaced.

use serde_json::{Value, json};
use taintgate_core::{
    decide::replace::{Blame, blame},
    facts::index::Object,
};

use crate::{
    model::{self, seconds},
    scene::{Scene, T},
};

const OTHER: &str = "taintgate.dev/other";

/// The blame of `gate`, whose agent has no pod. The policy `other` waits for `second`, and for what its spec says.
fn blamed(agent_tolerates: &[&str], second: Second, spec: Value) -> Blame {
    let mut scene = Scene::new(json!({"timeout": {"after": "1m", "action": "Replace"}}), &[]);
    scene.daemon_set("agent", agent_tolerates);
    if second != Second::Misspelt {
        scene.daemon_set("second", if second == Second::KeptOut { &[OTHER] } else { &[""] });
    }
    scene.policy("other", &["second"], spec, 0);
    scene.join(&[]);
    if let Second::Ready | Second::Failing = second {
        let ready = (second == Second::Ready).then_some(seconds(1));
        scene.put(Object::Pod(model::pod("second", "n1", ready)), seconds(1));
    }
    scene.taints("n1", 200);
    let decision = scene.decision(200);
    blame(decision.verdict(&"gate".into()).unwrap(), &decision, &scene.n1())
}

#[derive(Clone, Copy, PartialEq)]
enum Second {
    Misspelt,
    Ready,
    Failing,
    KeptOut,
}

#[test]
fn a_node_is_not_blamed_for_what_another_gate_may_keep_from_it() {
    assert_eq!(blamed(&[T], Second::Misspelt, json!({})), Blame::None);
    assert_eq!(blamed(&[T], Second::Failing, json!({})), Blame::None);
    // The agent may need something that does not tolerate the other gate.
    assert_eq!(blamed(&[""], Second::Misspelt, json!({})), Blame::None);
    assert_eq!(blamed(&[""], Second::Ready, json!({"resources": ["example.com/misspelt"]})), Blame::None);
}

#[test]
fn a_node_is_blamed_if_the_other_gate_is_open_or_fails_there_too_or_waits_its_turn() {
    assert_eq!(blamed(&[T], Second::Ready, json!({})), Blame::Lasting);
    assert_eq!(blamed(&[""], Second::Failing, json!({})), Blame::Lasting);
    assert_eq!(blamed(&[""], Second::KeptOut, json!({})), Blame::Lasting);
}
