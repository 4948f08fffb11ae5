//! The metrics that every component serves: its build, and the figures of its process.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

/// A registry that holds `taintgate_build_info` and the `process_*` metrics.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Process { started: crate::now().0 as f64 / 1000.0 }));
    registry
}

/// Encodes a gauge from a collector.
pub fn gauge(encoder: &mut DescriptorEncoder<'_>, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
    ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)
}

/// Encodes a family of gauges from a collector. Series that are not given any more simply end.
pub fn gauges<L: EncodeLabelSet, V: EncodeGaugeValue>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (L, V)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series.into_iter().try_for_each(|(labels, value)| ConstGauge::new(value).encode(family.encode_family(&labels)?))
}

#[derive(Debug)]
struct Process {
    started: f64,
}

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let encoder = &mut encoder;
        gauges(
            encoder,
            "taintgate_build_info",
            "The version that runs.",
            [([("version", env!("CARGO_PKG_VERSION"))], 1_i64)],
        )?;
        gauge(encoder, "process_start_time_seconds", "When the process started, in Unix time.", self.started)?;
        // Without /proc these are left out.
        if let Some((cpu, resident)) = usage() {
            let help = "CPU time spent, user and system.";
            ConstCounter::new(cpu).encode(encoder.encode_descriptor(
                "process_cpu_seconds",
                help,
                None,
                MetricType::Counter,
            )?)?;
            gauge(encoder, "process_resident_memory_bytes", "Resident memory.", resident)?;
        }
        if let Ok(open) = std::fs::read_dir("/proc/self/fd") {
            gauge(encoder, "process_open_fds", "Open file descriptors.", open.count() as i64)?;
        }
        Ok(())
    }
}

#[cfg(not(unix))]
fn usage() -> Option<(f64, i64)> {
    None
}

/// CPU seconds and resident bytes.
#[cfg(unix)]
fn usage() -> Option<(f64, i64)> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The command's name may hold spaces, so fields are counted from its closing bracket: the third comes first.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<i64>().ok();
    let cpu = (field(14)? + field(15)?) as f64 / rustix::param::clock_ticks_per_second() as f64;
    Some((cpu, field(24)? * rustix::param::page_size() as i64))
}
