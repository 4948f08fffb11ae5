//! Many journeys: how long each requirement takes, and how often it comes last.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;
use taintgate_base::{Text, text::one_line};

use super::{BOLD, PLAIN, Page, Report, count, waterfall::written};
use crate::analyse::journey::{Journey, Mark};

const NAME: usize = 36;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    /// Those to which a gate applies.
    nodes: usize,
    /// Those of them whose reboot has replaced the times of their join.
    rebooted: usize,
    requirements: Vec<Row>,
    all_gates: Row,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: Text,
    /// The nodes whose time is known.
    timed: usize,
    p50_seconds: Option<u64>,
    p95_seconds: Option<u64>,
    /// On how many nodes it came last.
    last: usize,
    waiting: usize,
    unknown: usize,
}

impl Row {
    fn of(name: Text, ends: &[(Mark, bool)]) -> Self {
        let mut times: Vec<u64> = ends.iter().filter_map(|(mark, _)| mark.seconds()).collect();
        times.sort_unstable();
        let percentile = |rank: usize| times.get((times.len() * rank).div_ceil(100).saturating_sub(1)).copied();
        let waiting = ends.iter().filter(|(mark, _)| *mark == Mark::Waiting).count();
        Self {
            name,
            timed: times.len(),
            p50_seconds: percentile(50),
            p95_seconds: percentile(95),
            last: ends.iter().filter(|(_, last)| *last).count(),
            waiting,
            unknown: ends.len() - times.len() - waiting,
        }
    }

    fn render(&self, page: &mut Page, last: &str) {
        let [p50, p95] = [self.p50_seconds, self.p95_seconds].map(|seconds| seconds.map_or("?".to_owned(), written));
        let [timed, waiting, unknown] = [self.timed, self.waiting, self.unknown].map(|count| count.to_string());
        let is_long = self.name.chars().count() > NAME;
        if is_long {
            page.text(0, &one_line(&self.name, 150));
        }
        page.cells(&[(
            PLAIN,
            &line(if is_long { "" } else { &self.name }, [&timed, &p50, &p95, last, &waiting, &unknown]),
        )]);
    }
}

fn line(name: &str, [timed, p50, p95, last, waiting, unknown]: [&str; 6]) -> String {
    format!("{name:NAME$} {timed:>5} {p50:>6} {p95:>6} {last:>5} {waiting:>7} {unknown:>7}")
}

impl Fleet {
    pub fn of(journeys: &[Journey]) -> Self {
        let gated = || journeys.iter().filter(|journey| !journey.gates.is_empty());
        let joins = || gated().filter(|journey| !journey.rebooted);
        let mut ends: BTreeMap<&Text, Vec<(Mark, bool)>> = BTreeMap::new();
        for leg in joins().flat_map(|journey| &journey.requirements) {
            ends.entry(&leg.requirement).or_default().push((leg.end(), leg.last));
        }
        let mut requirements: Vec<Row> = ends.iter().map(|(name, ends)| Row::of((*name).clone(), ends)).collect();
        requirements.sort_by_key(|row| Reverse((row.last, row.p95_seconds)));
        let all_gates =
            Row::of("all gates open".into(), &joins().map(|journey| (journey.end(), false)).collect::<Vec<_>>());
        Self { nodes: gated().count(), rebooted: gated().count() - joins().count(), requirements, all_gates }
    }
}

impl Report for Fleet {
    fn render(&self, page: &mut Page) {
        if self.nodes == 0 {
            return page.text(0, "No gate applies to any of these nodes.");
        }
        page.text(0, &format!("From join to ready, over {}:", count(self.nodes - self.rebooted, "node")));
        page.blank();
        page.cells(&[(BOLD, &line("REQUIREMENT", ["TIMED", "P50", "P95", "LAST", "WAITING", "UNKNOWN"]))]);
        self.requirements.iter().for_each(|row| row.render(page, &row.last.to_string()));
        self.all_gates.render(page, "");
        if self.rebooted > 0 {
            page.blank();
            page.text(
                0,
                &format!("Left out: {} whose reboot has replaced the times of the join.", count(self.rebooted, "node")),
            );
        }
    }
}
