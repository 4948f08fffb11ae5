//! The figures of several runs, as a Markdown table of their medians.

use std::time::Duration;

use taintgate_testbed::tools::kubernetes_version;

pub struct Report {
    title: String,
    rows: Vec<(String, Vec<Figure>)>,
}

/// What one run gave.
#[derive(Clone)]
enum Figure {
    Text(String),
    Number(f64, &'static str),
    Time(Duration, Option<Duration>),
}

/// The nearest-rank percentile.
pub fn percentile(times: &[Duration], rank: usize) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[(sorted.len() * rank).div_ceil(100).saturating_sub(1)]
}

fn median(numbers: impl Iterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = numbers.collect();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

fn written(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1000.0) } else { format!("{seconds:.1} s") }
}

/// The measure, the floor and the ratio. Each is a median of its own.
fn cells(runs: &[Figure]) -> [String; 3] {
    let times = || {
        runs.iter()
            .filter_map(|figure| if let Figure::Time(time, floor) = figure { Some((*time, *floor)) } else { None })
    };
    let numbers =
        runs.iter().filter_map(|figure| if let Figure::Number(number, _) = figure { Some(*number) } else { None });
    let mut measured: Vec<String> = runs
        .iter()
        .filter_map(|figure| if let Figure::Text(text) = figure { Some(text.clone()) } else { None })
        .collect();
    measured.dedup();
    measured.extend(median(times().map(|(time, _)| time.as_secs_f64())).map(written));
    if let (Some(number), Figure::Number(_, unit)) = (median(numbers), &runs[0]) {
        measured.push(format!("{number:.1} {unit}"));
    }
    let floor = median(times().filter_map(|(_, floor)| Some(floor?.as_secs_f64()))).map(written);
    let ratio = median(times().filter_map(|(time, floor)| Some(time.div_duration_f64(floor?))));
    [measured.join("; "), floor.unwrap_or_default(), ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default()]
}

impl Report {
    pub fn new(what: &str) -> Self {
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        Self { title: format!("{what}; Kubernetes {}, {cores} cores", kubernetes_version()), rows: Vec::new() }
    }

    pub fn figure(&mut self, name: &str, value: String) {
        self.add(name, Figure::Text(value));
    }

    pub fn number(&mut self, name: &str, number: f64, unit: &'static str) {
        self.add(name, Figure::Number(number, unit));
    }

    pub fn time(&mut self, name: &str, time: Duration, floor: Option<Duration>) {
        self.add(name, Figure::Time(time, floor));
    }

    fn add(&mut self, name: &str, figure: Figure) {
        eprintln!("  {name}  {}", cells(std::slice::from_ref(&figure)).join("  ").trim_end());
        match self.rows.iter_mut().find(|(known, _)| known == name) {
            Some((_, runs)) => runs.push(figure),
            None => self.rows.push((name.to_owned(), vec![figure])),
        }
    }

    pub fn print(&self) {
        println!("\n{}\n\n| Figure | Runs | Median | Floor | Ratio |\n|---|---|---|---|---|", self.title);
        for (name, runs) in &self.rows {
            let [measured, floor, ratio] = cells(runs);
            println!("| {name:48} | {} | {measured:24} | {floor:8} | {ratio:5} |", runs.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_the_median_of_each_runs_own() {
        let runs = [(2, 1), (9, 6), (4, 4)]
            .map(|(time, floor)| Figure::Time(Duration::from_secs(time), Some(Duration::from_secs(floor))));
        assert_eq!(cells(&runs), ["4.0 s", "4.0 s", "1.50"]);
    }
}
