//! The page of metrics, from what each component serves in a cluster that gives every series a value.

use std::{collections::BTreeSet, path::Path};

use taintgate_e2e::prelude::*;
use taintgate_testbed::ports::Port;

use super::row;

pub async fn page(binaries: &Path) -> String {
    let cluster = Cluster::shared(Options::api_only()).await;
    let gate = policy("gate", &[]).spec(
        json!({"conditions": [{"type": "Agent", "status": "True"}], "earlyPods": {}, "timeout": {"action": "Replace"}}),
    );
    let fence =
        json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "metadata": {"name": "held"}, "spec": {}});
    for object in [
        gate,
        node("held"),
        node("ready"),
        open_for_an_hour("open").spec(json!({"allNodes": false, "nodes": ["other"]})),
        fence,
    ] {
        cluster.api.create(&object).await;
    }
    cluster.kubelet("ready").set_condition("Agent", "True", "").await;
    let (key, port) = (cluster.scratch("key"), Port::reserve());
    std::fs::write(&key, "a key of sixteen bytes").expect("write a key");
    let agent = [format!("--peer-key-file={}", key.display()), format!("--peer-addr={}", port.address())];
    let components: [(&str, &[&str]); 4] = [
        ("The operator", &["run"]),
        ("The monitor", &["monitor"]),
        ("The fence controller", &["fence", "controller"]),
        ("The fence agent", &["fence", "agent", "--node-name=ready", &agent[0], &agent[1]]),
    ];
    let mut page = "# Metrics\n\nEach component serves these on `/metrics`. [Monitoring](../monitoring.md) has the alerts, and notes on the series.\n".to_owned();
    let mut common = String::new();
    for (title, args) in components {
        let component = Operator::spawn_program(&cluster, &binaries.join("taintgate"), &cluster.kubeconfig, args);
        // The operator serves some series only once it has synced.
        let is_whole =
            |rows: &Vec<String>| args != ["run"] || rows.iter().any(|row| row.contains("taintgate_override_nodes"));
        let rows = found(title, async || rows(&component.http("/metrics").await.1).filter(is_whole)).await;
        let (shared, own): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.contains("`process_") || row.contains("_build_info`"));
        page += &table(title, &own.concat());
        common = shared.concat();
    }
    page + &table("All of them", &common)
}

fn table(title: &str, rows: &str) -> String {
    format!("\n## {title}\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n{rows}")
}

/// One for each family, if there are any and each has a series that shows its labels.
fn rows(scrape: &str) -> Option<Vec<String>> {
    let family = |text: &str| {
        let mut lines = text.lines();
        let ((name, help), kind) = (lines.next()?.split_once(' ')?, lines.next()?.rsplit(' ').next()?);
        let sample = lines.next().filter(|line| !line.starts_with('#'))?;
        let labels = sample
            .split_once('{')
            .map_or("", |(_, labels)| labels)
            .split("\",")
            .filter_map(|pair| pair.split_once("=\""));
        let labels: BTreeSet<String> =
            labels.filter(|(label, _)| *label != "le").map(|(label, _)| format!("`{label}`")).collect();
        let ending = if kind == "counter" && !name.ends_with("_total") { "_total" } else { "" };
        Some(row(&[&format!("`{name}{ending}`"), kind, &Vec::from_iter(labels).join(", "), help]))
    };
    let mut rows: Vec<String> = scrape.split("# HELP ").skip(1).map(family).collect::<Option<_>>()?;
    rows.sort();
    (!rows.is_empty()).then_some(rows)
}
