//! Decides when a sink is tried, and for which node.
//!
//! A node that fails rests on its own, so that one refused report holds up no other. Once several nodes have failed
//! with no success between, the sink itself is down and is probed by one request at a time. A report that the
//! sink rejects for its contents says nothing about the sink: such reports share a pace that slows only their retries.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use backon::ExponentialBackoff;
use taintgate_base::Text;
use taintgate_cluster::retry::delays;

/// How many nodes must fail in a row before the sink counts as down.
const OUTAGE: usize = 8;
/// Each rejection puts off the retries of all rejected reports by this long, so that many cannot flood the sink.
const REJECTION_COST: Duration = Duration::from_millis(100);
/// First tries are not paced, and must not run up a long wait for the retries.
const LONGEST_REJECTION_PAUSE: Duration = Duration::from_secs(1);
/// A burst is cut off after this many of its quiet times.
const LONGEST_BURST: u32 = 10;

/// How a sink takes its reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// One a delivery, for several nodes at once.
    Each { parallel: usize },
    /// All in one delivery, once nothing has changed for a time.
    Burst { quiet: Duration },
}

/// Every node with a report is in exactly one place: `new`, `resting`, `rejected`, or in flight.
pub struct Schedule {
    pub pace: Pace,
    /// In the order in which their reports were made, with the revision of the state file that holds each.
    new: VecDeque<(u64, Text)>,
    resting: BTreeSet<(Instant, Text)>,
    rejected: BTreeSet<(Instant, Text)>,
    rejected_paused_until: Option<Instant>,
    /// Neither new reports nor retries may starve the others, so they alternate.
    retry_first: bool,
    in_flight: usize,
    failing: HashMap<Text, ExponentialBackoff>,
    failed_in_a_row: HashSet<Text>,
    outage: Option<ExponentialBackoff>,
    paused_until: Option<Instant>,
    /// The first and last change of the burst.
    burst: Option<(Instant, Instant)>,
}

impl Schedule {
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            new: VecDeque::new(),
            resting: BTreeSet::new(),
            rejected: BTreeSet::new(),
            rejected_paused_until: None,
            retry_first: false,
            in_flight: 0,
            failing: HashMap::new(),
            failed_in_a_row: HashSet::new(),
            outage: None,
            paused_until: None,
            burst: None,
        }
    }

    pub fn push(&mut self, node: Text, revision: u64) {
        self.new.push_back((revision, node));
    }

    /// Takes note of a change, which starts or prolongs a burst.
    pub fn changed(&mut self, now: Instant) {
        if let Pace::Burst { quiet } = self.pace {
            let first = self.burst.filter(|(_, last)| now < *last + quiet).map_or(now, |(first, _)| first);
            self.burst = Some((first, now));
        }
    }

    /// When the next delivery may start, unless that depends on something other than time.
    pub fn due(&self, saved: u64, now: Instant) -> Option<Instant> {
        let (room, settled) = match self.pace {
            Pace::Each { parallel } => (if self.outage.is_some() { 1 } else { parallel }, None),
            Pace::Burst { quiet } => {
                (1, self.burst.map(|(first, last)| (last + quiet).min(first + quiet * LONGEST_BURST)))
            }
        };
        let work = if self.has_new(saved) { now } else { self.next_retry()? };
        [Some(work), settled, self.paused_until].into_iter().max().flatten().filter(|_| self.in_flight < room)
    }

    /// The next node whose report may be sent.
    pub fn pop(&mut self, saved: u64, now: Instant) -> Option<Text> {
        self.burst = None;
        self.retry_first = !self.retry_first;
        let rested = self.next_retry().is_some_and(|until| until <= now);
        match (self.has_new(saved), rested) {
            (true, false) => self.new.pop_front().map(|(_, node)| node),
            (true, true) if !self.retry_first => self.new.pop_front().map(|(_, node)| node),
            (_, true) if self.next_rejected() == self.next_retry() => self.rejected.pop_first().map(|(_, node)| node),
            (_, true) => self.resting.pop_first().map(|(_, node)| node),
            (false, false) => None,
        }
    }

    fn next_retry(&self) -> Option<Instant> {
        self.resting.first().map(|(until, _)| *until).into_iter().chain(self.next_rejected()).min()
    }

    fn next_rejected(&self) -> Option<Instant> {
        self.rejected.first().and_then(|(until, _)| self.rejected_paused_until.max(Some(*until)))
    }

    fn has_new(&self, saved: u64) -> bool {
        self.new.front().is_some_and(|(revision, _)| *revision <= saved)
    }

    pub fn started(&mut self) {
        self.in_flight += 1;
    }

    /// A pause that the sink asked for still holds, even if another request was let in meanwhile.
    pub fn succeeded(&mut self) {
        self.in_flight -= 1;
        self.failed_in_a_row.clear();
        self.outage = None;
    }

    /// `wait` is how long the sink asked to be left alone.
    pub fn failed(&mut self, nodes: impl Iterator<Item = Text>, wait: Duration, now: Instant) {
        self.in_flight -= 1;
        let together = matches!(self.pace, Pace::Burst { .. });
        for node in nodes {
            let own = self.next_delay(&node);
            self.failed_in_a_row.insert(node.clone());
            self.resting.insert((if together { now } else { now + own }, node));
        }
        // Requests that were in flight together fail together, and lengthen the pause once.
        let paused = self.paused_until.is_some_and(|until| until > now);
        let down = !paused && (together || self.failed_in_a_row.len() >= OUTAGE);
        let pause = down.then(|| self.outage.get_or_insert_with(delays).next()).flatten().unwrap_or_default();
        self.paused_until = self.paused_until.max(Some(now + pause.max(wait)));
    }

    /// The sink objects to these reports alone, which neither starts an outage nor ends one.
    pub fn rejected(&mut self, nodes: impl Iterator<Item = Text>, wait: Duration, now: Instant) {
        self.in_flight -= 1;
        for node in nodes {
            let own = self.next_delay(&node);
            self.failed_in_a_row.remove(&node);
            self.rejected.insert((now + own, node));
        }
        let from = self.rejected_paused_until.map_or(now, |until| until.max(now));
        self.rejected_paused_until = Some((from + REJECTION_COST).min(now + LONGEST_REJECTION_PAUSE));
        self.paused_until = self.paused_until.max(Some(now + wait));
    }

    fn next_delay(&mut self, node: &Text) -> Duration {
        self.failing.entry(node.clone()).or_insert_with(delays).next().unwrap_or_default()
    }

    /// The node's report was delivered, or is needed no more.
    pub fn forget(&mut self, node: &Text) {
        self.failing.remove(node);
        self.failed_in_a_row.remove(node);
    }

    pub fn is_failing(&self) -> bool {
        !self.failing.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Fails every delivery for a minute, and returns how many there were.
    fn fail_for_a_minute(schedule: &mut Schedule, start: Instant) -> usize {
        let (mut now, mut tries) = (start, 0);
        while let Some(due) = schedule.due(0, now).filter(|due| *due < start + 60 * SECOND) {
            now = now.max(due);
            let node = schedule.pop(0, now).unwrap();
            schedule.started();
            schedule.failed([node].into_iter(), Duration::ZERO, now);
            tries += 1;
        }
        tries
    }

    #[test]
    fn a_sink_that_is_down_is_probed_and_not_flooded() {
        let mut schedule = Schedule::new(Pace::Each { parallel: 8 });
        (0..1000).for_each(|n| schedule.push(n.to_string().into(), 0));
        let tries = fail_for_a_minute(&mut schedule, Instant::now());
        assert!((15..50).contains(&tries), "{tries}");
    }

    #[test]
    fn a_node_that_keeps_failing_delays_no_other() {
        let (mut schedule, start) = (Schedule::new(Pace::Each { parallel: 8 }), Instant::now());
        schedule.push("refused".into(), 0);
        assert!(fail_for_a_minute(&mut schedule, start) < 40);
        schedule.push("fine".into(), 0);
        assert_eq!(schedule.due(0, start + 60 * SECOND), Some(start + 60 * SECOND));
    }

    #[test]
    fn rejected_reports_are_retried_at_a_bounded_pace_delay_no_other_and_drain_once_accepted() {
        let (mut schedule, start) = (Schedule::new(Pace::Each { parallel: 8 }), Instant::now());
        (0..1000).for_each(|n| schedule.push(n.to_string().into(), 0));
        let (mut now, mut tries) = (start, 0);
        while now < start + 60 * SECOND {
            now = now.max(schedule.due(0, now).unwrap());
            let node = schedule.pop(0, now).unwrap();
            schedule.started();
            schedule.rejected([node].into_iter(), Duration::ZERO, now);
            tries += 1;
        }
        assert!((1500..=1600).contains(&tries), "{tries}");

        schedule.push("fine".into(), 0);
        assert_eq!((schedule.due(0, now), schedule.pop(0, now)), (Some(now), Some("fine".into())));
        assert_eq!(std::iter::from_fn(|| schedule.pop(0, now + 5 * SECOND)).count(), 1000);
    }

    #[test]
    fn retry_after_holds_back_every_node() {
        let (mut schedule, now) = (Schedule::new(Pace::Each { parallel: 8 }), Instant::now());
        schedule.started();
        schedule.failed(["a".into()].into_iter(), 30 * SECOND, now);
        schedule.push("b".into(), 0);
        assert_eq!(schedule.due(0, now), Some(now + 30 * SECOND));
    }

    #[test]
    fn a_burst_ends_when_it_is_quiet_or_has_lasted_too_long() {
        let (mut schedule, start) = (Schedule::new(Pace::Burst { quiet: 2 * SECOND }), Instant::now());
        schedule.push("a".into(), 0);
        (0..=3).for_each(|second| schedule.changed(start + second * SECOND));
        assert_eq!(schedule.due(0, start), Some(start + 5 * SECOND));
        (4..=19).for_each(|second| schedule.changed(start + second * SECOND));
        assert_eq!(schedule.due(0, start), Some(start + 20 * SECOND));
        schedule.changed(start + 100 * SECOND);
        assert_eq!(schedule.due(0, start), Some(start + 102 * SECOND));
    }
}
