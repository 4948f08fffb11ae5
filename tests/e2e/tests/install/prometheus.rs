//! A real Prometheus, which scrapes the operator and evaluates the alerts and the dashboard's queries.

use std::{fs, process::Command};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{ports::Port, process::Process, tools::Kit};

use crate::{
    monitoring::{ALERTS, alerts, promtool, read},
    site::GATE,
};

const DASHBOARD: &str = "deploy/helm/taintgate/files/dashboard.json";

struct Prometheus {
    _process: Process,
    port: Port,
}

impl Prometheus {
    /// Its alerts are the chart's, but wait only for two seconds.
    fn start(world: &World) -> Self {
        let (port, rules, file) = (Port::reserve(), world.scratch("alerts.yaml"), world.scratch("prometheus.yaml"));
        let hurried =
            |line: &str| line.split_once(" for: ").map_or(line.to_owned(), |(start, _)| format!("{start} for: 2s"));
        fs::write(&rules, read(ALERTS).lines().map(|line| hurried(line) + "\n").collect::<String>()).unwrap();
        let job =
            json!({"job_name": "taintgate", "static_configs": [{"targets": [world.operator().metrics_address()]}]});
        let global = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        fs::write(&file, json!({"global": global, "rule_files": [rules], "scrape_configs": [job]}).to_string())
            .unwrap();
        let mut command = Command::new(Kit::prometheus().program("prometheus"));
        command.arg("--config.file").arg(file).arg("--storage.tsdb.path").arg(world.scratch("tsdb"));
        command.args(["--web.listen-address", &port.address()]);
        Self { _process: Process::spawn(&mut command, &world.scratch("prometheus.log")), port }
    }

    /// `>= 0` drops a NaN.
    async fn expect_data(&self, query: &str) {
        let (server, numbers) = (format!("http://{}", self.port.address()), format!("({query}) >= 0"));
        let has_data = async || promtool(&["query", "instant", &server, &numbers], "").await.stdout.contains(" => ");
        eventually(query, true, has_data).await;
    }
}

#[tokio::test]
async fn prometheus_scrapes_the_operator_fires_an_alert_and_has_data_for_every_query() {
    let world = World::with(Options::api_only()).await;
    let prometheus = Prometheus::start(&world);
    let kubelet = world.join(node("a")).await;
    let timeout = json!({"after": "1s", "action": "Replace"});
    let spec = json!({"conditions": [{"type": "Agent", "status": "True"}], "earlyPods": {}, "timeout": timeout});
    world.grant("replace.enabled=true").await;
    world.enforce([policy("network", &[]).spec(spec)]).await;
    world.expect_taints("a", [GATE]).await;
    world.join(node("held")).await;
    world.join(node("spared")).await;
    world.api.create(&open_for_an_hour("spared").spec(json!({"allNodes": false, "nodes": ["spared"]}))).await;
    prometheus.expect_data(r#"taintgate_override_nodes{override="spared"} == 1"#).await;
    kubelet.set_condition("Agent", "True", "").await;

    let labels = r#"policy="network",requirement="condition Agent=True""#;
    let known = [
        r#"taintgate_hold_duration_seconds_count{policy="network"} > 0"#.to_owned(),
        r#"taintgate_node_first_ready_timestamp_seconds{node="a"} > 0"#.to_owned(),
        format!("taintgate_requirement_wait_seconds_count{{{labels}}} == 1"),
        format!(r#"taintgate_policy_waiting_nodes{{{labels},reason="ConditionNotMet"}} == 1"#),
        r#"ALERTS{alertname="TaintgateNodesStalled",alertstate="firing",policy="network"}"#.to_owned(),
        r#"absent(ALERTS{severity="critical",alertstate="firing"})"#.to_owned(),
    ];
    for query in known.into_iter().chain(dashboard_queries()).chain(alert_selectors()) {
        prometheus.expect_data(&query).await;
    }

    let scrape = world.operator().http("/metrics").await.1;
    promtool(&["check", "metrics"], &scrape).await.ok();
    let manual = read("docs/reference/metrics.md") + &read("docs/monitoring.md");
    let families = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    for name in families.chain(alerts().iter().map(|alert| text(&alert["alert"]))) {
        assert!(manual.contains(&format!("`{name}`")), "the docs lack {name}");
    }
}

/// The queries of every panel and variable, with the variables filled in.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)).expect("JSON");
    let mut queries = Vec::new();
    for panel in items(&dashboard["panels"]) {
        assert!(!items(&panel["targets"]).is_empty(), "{} has no query", panel["title"]);
        for target in items(&panel["targets"]) {
            queries.push(text(&target["expr"]).replace("$policy", "network").replace("$__rate_interval", "5m"));
        }
    }
    for variable in items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let arguments = text(&variable["query"]).strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let (metric, label) =
            arguments.and_then(|arguments| arguments.split_once(", ")).expect("label_values(METRIC, LABEL)");
        queries.push(format!("{metric}{{{label}!=\"\"}}"));
    }
    queries
}

/// The series that the alerts read. Their unit tests make those up, and would not notice a renamed one.
fn alert_selectors() -> Vec<String> {
    let selector = |rest: &str| {
        let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        let end = if rest[name..].starts_with('{') { rest.find('}').expect("a closing brace") + 1 } else { name };
        format!("taintgate_{}", &rest[..end])
    };
    alerts().iter().flat_map(|alert| text(&alert["expr"]).split("taintgate_").skip(1).map(selector)).collect()
}
