//! A node's journey as bars.

use std::time::Duration;

use serde::Serialize;
use taintgate_api::duration;
use taintgate_base::{Time, text::one_line};

use super::{BAD, BOLD, GOOD, PLAIN, Page, Report, WARN};
use crate::analyse::{
    early::EarlyPod,
    journey::{Journey, Mark},
};

const NAME: usize = 20;
const BAR: usize = 40;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waterfall {
    #[serde(flatten)]
    pub journey: Journey,
    pub early_pods: Vec<EarlyPod>,
    #[serde(skip)]
    pub now: Time,
}

pub fn written(seconds: u64) -> String {
    duration::format(Duration::from_secs(seconds))
}

/// Draws rows on one scale.
struct Chart<'p> {
    page: &'p mut Page,
    /// The seconds that the whole width stands for.
    span: u64,
}

impl Chart<'_> {
    /// A bar from the step before to this one. Returns where the next one begins.
    fn row(&mut self, name: &str, from: u64, mark: Mark, is_last: bool) -> u64 {
        let column = |seconds: u64| (seconds.min(self.span) * (BAR as u64 - 1) / self.span) as usize;
        let (style, to, fill, note) = match mark {
            Mark::Done { seconds, .. } if is_last => (WARN, seconds, "█", format!("{:>9}  last", written(seconds))),
            Mark::Done { seconds, .. } => (GOOD, seconds, "█", format!("{:>9}", written(seconds))),
            Mark::Waiting => (BAD, self.span, "░", format!("{:>9}", "waiting")),
            Mark::Unknown { why } => {
                self.page.cells(&[(PLAIN, &format!("{name:NAME$} ? {why}"))]);
                return from;
            }
        };
        let (left, right) = (column(from.min(to)), column(to));
        let bar = format!("{:left$}{}{:rest$}", "", fill.repeat(right - left + 1), "", rest = BAR - 1 - right);
        self.page.cells(&[
            (PLAIN, &format!("{name:NAME$} ")),
            (style, &bar),
            (if is_last { BOLD } else { PLAIN }, &note),
        ]);
        mark.seconds().unwrap_or(from)
    }
}

impl Report for Waterfall {
    fn render(&self, page: &mut Page) {
        let Journey { node, start, rebooted, ready, requirements, gates } = &self.journey;
        let (verb, origin) = if *rebooted { ("rebooted", "node rebooted") } else { ("joined", "node created") };
        let age = self.now.since(*start).as_secs();
        let outcome = match self.journey.end() {
            Mark::Done { seconds, .. } => format!(", and its gates were open after {}.", written(seconds)),
            Mark::Waiting => format!(", and is still held after {}.", written(age)),
            Mark::Unknown { .. } if gates.is_empty() => ". No gate applies to it.".to_owned(),
            Mark::Unknown { .. } => ".".to_owned(),
        };
        page.line(0, BOLD, node, &format!("{verb} at {start}{outcome}"));
        page.blank();

        let steps = requirements.iter().flat_map(|leg| &leg.steps).chain(gates);
        let ends = steps
            .map(|step| step.mark)
            .chain([*ready])
            .filter_map(|mark| mark.seconds().or((mark == Mark::Waiting).then_some(age)));
        let span = ends.max().unwrap_or(0).max(1);
        page.cells(&[(PLAIN, &format!("{:NAME$} 0s{:>rest$}", "", written(span), rest = BAR - 2))]);
        let mut chart = Chart { page, span };
        chart.row(origin, 0, Mark::Done { at: *start, seconds: 0 }, false);
        chart.row("node Ready", 0, *ready, false);
        for leg in requirements {
            chart.page.line(0, BOLD, &one_line(&leg.requirement, 150), "");
            let mut from = 0;
            for (at, step) in leg.steps.iter().enumerate() {
                from = chart.row(&format!("  {}", step.name), from, step.mark, leg.last && at + 1 == leg.steps.len());
            }
        }
        for gate in gates {
            chart.page.line(0, BOLD, &format!("gate {}", gate.name), "");
            chart.row("  open", 0, gate.mark, false);
        }
        for early in &self.early_pods {
            chart.page.line(0, WARN, &format!("early pod {}", early.pod), &early.lead());
            // Both are on the node's clock after a reboot, and the join is on the API server's.
            let [from, to] = [early.started, early.met].map(|at| at.since(*start).as_secs());
            chart.row("  ran early", from, Mark::Done { at: early.met, seconds: to }, false);
        }
    }
}
