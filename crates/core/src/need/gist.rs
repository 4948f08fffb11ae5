//! A pod's trouble, without what differs from node to node or from minute to minute.

use crate::{Text, text::one_line};

/// `why` is as in [`PodState::NotReady`](crate::facts::PodState::NotReady).
pub(super) fn of(why: &Text) -> Text {
    match why.split_once(" nodes are available: ") {
        Some((_, refusals)) => one_line(&format!("not scheduled: {}", unnumbered(refusals)), 120).into(),
        // The kubelet alternates between the two.
        None if *why == "ErrImagePull" => "ImagePullBackOff".into(),
        None => why.clone(),
    }
}

/// The scheduler counts each refusal. Every other node refuses a DaemonSet's pod for its affinity.
fn unnumbered(refusals: &str) -> String {
    let sentence = refusals.split(". ").next().unwrap_or_default().trim_end_matches('.');
    let refusals = sentence.split(", ").map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start());
    let (affinity, own): (Vec<&str>, Vec<&str>) = refusals.partition(|it| it.ends_with("[NodeAffinity]"));
    if own.is_empty() { affinity } else { own }.join(", ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_schedulers_counts_and_the_other_nodes_are_left_out() {
        let refused = |rest: &str| format!("not scheduled: Unschedulable: 0/500 nodes are available: {rest}");
        let others = "499 node(s) didn't satisfy plugin(s) [NodeAffinity]";
        let cases = [
            (
                refused(&format!("1 Insufficient cpu, {others}. preemption: 0/500 nodes")),
                "not scheduled: Insufficient cpu",
            ),
            (refused("1 Insufficient cpu, 1 Too many pods."), "not scheduled: Insufficient cpu, Too many pods"),
            (refused(others), "not scheduled: node(s) didn't satisfy plugin(s) [NodeAffinity]"),
            ("ErrImagePull".to_owned(), "ImagePullBackOff"),
            ("CrashLoopBackOff".to_owned(), "CrashLoopBackOff"),
        ];
        for (why, gist) in cases {
            assert_eq!(super::of(&why.into()), gist);
        }
    }
}
