//! Reads the same history, and finds every eviction of a pod that was not early.

use std::collections::{HashMap, HashSet};

use taintgate_testbed::{
    api::{self, text},
    fixtures::condition_of,
    history::{Revision, version},
    kubelet::SANDBOX,
};

use super::{
    checker::{Kind, Violation},
    scenario::{WORKLOAD_APP, booted, ready_since},
    story::story,
};

struct Boot<'a> {
    /// The Node's UID and its boot ID.
    id: [&'a str; 2],
    second: &'a str,
    /// The second in which the agent was first Ready in it.
    first_held: Option<&'a str>,
}

/// Returns how many pods were evicted. A pod may have been early in the boot before, since a reboot can overtake an
/// eviction that is on its way.
pub fn check(history: &[Revision], violations: &mut Vec<Violation>) -> usize {
    let mut boots: HashMap<&str, Vec<Boot<'_>>> = HashMap::new();
    let mut evicted = HashSet::new();
    // Each pod's sandboxes, the latest last.
    let mut sandboxes: HashMap<&str, Vec<&str>> = HashMap::new();
    for (at, Revision { object, .. }) in history.iter().enumerate() {
        let uid = text(&object["metadata"]["uid"]);
        if object["kind"] == "Node" {
            let (id, known) =
                ([uid, text(&object["status"]["nodeInfo"]["bootID"])], boots.entry(api::name(object)).or_default());
            let is_new = known.last().is_none_or(|boot| boot.id != id);
            known.extend(is_new.then(|| Boot { id, second: booted(object), first_held: None }));
            continue;
        }
        let boots = boots.entry(text(&object["spec"]["nodeName"])).or_default();
        if let (Some(boot), Some(since)) = (boots.last_mut(), ready_since(object))
            && object["metadata"]["labels"]["app"] == "cni"
            && since >= boot.second
        {
            boot.first_held.get_or_insert(since);
        }
        let (sandbox, own) = (condition_of(object, SANDBOX), sandboxes.entry(uid).or_default());
        own.extend(
            Some(text(&sandbox["lastTransitionTime"]))
                .filter(|started| sandbox["status"] == "True" && own.last() != Some(started)),
        );
        if condition_of(object, "DisruptionTarget")["reason"] != "EvictionByEvictionAPI" || !evicted.insert(uid) {
            continue;
        }
        let is_in =
            |boot: &Boot<'_>, began: &str| began >= boot.second && boot.first_held.is_some_and(|held| began < held);
        let was_early = boots.iter().rev().take(2).any(|boot| own.iter().rev().take(2).any(|began| is_in(boot, began)));
        if !was_early || object["metadata"]["labels"]["app"] != WORKLOAD_APP {
            let windows: Vec<_> = boots.iter().map(|boot| (boot.second, boot.first_held)).collect();
            let (name, version) = (api::name(object), version(object));
            let story = story(&history[..at], text(&object["spec"]["nodeName"]));
            let detail =
                format!("{name} at version {version}: it began at {own:?}, and the windows are {windows:?}{story}");
            violations.push(Violation { kind: Kind::WrongEviction, detail });
        }
    }
    evicted.len()
}
