//! One watch of pods for each namespace, however many requirements read it.
//!
//! Its selector is what all of theirs have in common. When a new requirement needs a wider one, the others go on with
//! the old watch until the new one has listed, so none of their nodes waits for that.

use std::collections::BTreeMap;

use taintgate_base::{
    Text,
    selector::{Expression, Operator, Selector},
};

use super::Gate;
use crate::facts::index::{Feed, Index};

/// The tests that every pod of the feed passes.
fn tests(feed: &Feed) -> Vec<Expression> {
    let Feed::Pods { selector, .. } = feed else { return Vec::new() };
    let mut tests = selector.parse::<Selector>().unwrap_or_default().0;
    let keys: Vec<Text> =
        tests.iter().filter(|test| test.operator == Operator::In).map(|test| test.key.clone()).collect();
    tests.extend(keys.into_iter().map(|key| Expression { key, operator: Operator::Exists, values: Vec::new() }));
    tests
}

/// The narrowest feed that has the pods of all of these.
fn common(namespace: &Text, feeds: &[&mut Feed], all: &[Vec<Expression>]) -> Feed {
    if feeds.iter().all(|feed| **feed == *feeds[0]) {
        return feeds[0].clone();
    }
    let mut shared: Vec<Expression> =
        all[0].iter().filter(|test| all.iter().all(|tests| tests.contains(test))).cloned().collect();
    shared.sort();
    shared.dedup();
    Feed::Pods { namespace: namespace.clone(), selector: Selector(shared).to_string().into() }
}

/// Replaces each requirement's own feed with its namespace's.
pub(super) fn share(gates: &mut [Gate], index: &Index) {
    let mut namespaces: BTreeMap<Text, Vec<&mut Feed>> = BTreeMap::new();
    for feed in gates
        .iter_mut()
        .flat_map(|gate| &mut gate.requirements)
        .filter_map(|requirement| requirement.need.pod_feed_mut())
    {
        namespaces.entry(feed.namespace().cloned().unwrap_or_default()).or_default().push(feed);
    }
    for (namespace, feeds) in namespaces {
        let all: Vec<Vec<Expression>> = feeds.iter().map(|feed| tests(feed)).collect();
        let wanted = common(&namespace, &feeds, &all);
        let running = index.feeds().filter(|feed| feed.namespace() == Some(&namespace) && index.is_current(feed));
        let running: Vec<(&Feed, Vec<Expression>)> = running.map(|feed| (feed, tests(feed))).collect();
        let has = |wide: &[Expression], narrow: &[Expression]| wide.iter().all(|test| narrow.contains(test));
        let whole = running.iter().find(|(_, wide)| all.iter().all(|narrow| has(wide, narrow)));
        for (feed, narrow) in feeds.into_iter().zip(&all) {
            let serving = whole.or_else(|| running.iter().find(|(_, wide)| has(wide, narrow)));
            *feed = serving.map_or(&wanted, |(feed, _)| feed).clone();
        }
    }
}
