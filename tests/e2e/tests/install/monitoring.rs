//! The metrics, alerts and dashboard, judged by promtool.

use std::{collections::BTreeMap, fs, process::Command};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{process::Output, repository, tools::Kit};

use crate::site::{GATE, template};

const ALERTS: &str = "deploy/helm/taintgate/files/alerts.yaml";
const ALERT_TESTS: &str = "tests/e2e/tests/install/alerts.test.yaml";
const DASHBOARD: &str = "deploy/helm/taintgate/files/dashboard.json";

async fn promtool(args: &[&str], input: &str) -> Output {
    let mut promtool = Command::new(Kit::promtool().program("promtool"));
    promtool.args(args).current_dir(repository(""));
    Output::of(promtool, input).await
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).expect(path)
}

fn alerts() -> Vec<Value> {
    items(&api::documents(&read(ALERTS))[0]["groups"])
        .iter()
        .flat_map(|group| items(&group["rules"]))
        .cloned()
        .collect()
}

#[tokio::test]
async fn every_alert_passes_its_unit_tests() {
    promtool(&["check", "rules", ALERTS], "").await.ok();
    promtool(&["test", "rules", ALERT_TESTS], "").await.ok();
    let tests = read(ALERT_TESTS);
    for alert in alerts() {
        assert!(tests.contains(&format!("alertname=\"{}\"", text(&alert["alert"]))), "{} has no test", alert["alert"]);
    }
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_every_query_finds_data_in_them() {
    let world = World::with(Options::api_only()).await;
    let kubelet = world.join(node("a")).await;
    world
        .enforce([
            policy("network", &[]).spec(json!({"conditions": [{"type": "Agent", "status": "True"}], "earlyPods": {}}))
        ])
        .await;
    world.expect_taints("a", [GATE]).await;
    world.join(node("held")).await;
    world.join(node("spared")).await;
    world.api.create(&open_for_an_hour("spared").spec(json!({"allNodes": false, "nodes": ["spared"]}))).await;
    let spared = async || world.operator().metric("taintgate_override_nodes{override=\"spared\"}").await;
    eventually("the spared nodes", Some(1.0), spared).await;
    let before = world.operator().http("/metrics").await.1;
    kubelet.set_condition("Agent", "True", "").await;
    for series in ["hold_duration_seconds_count{policy=\"network\"}", "node_first_ready_timestamp_seconds{node=\"a\"}"]
    {
        let counted = async || world.operator().metric(&format!("taintgate_{series}")).await > Some(0.0);
        eventually(series, true, counted).await;
    }
    let labels = r#"policy="network",requirement="condition Agent=True""#;
    assert_eq!(
        world.operator().metric(&format!("taintgate_requirement_wait_seconds_count{{{labels}}}")).await,
        Some(1.0)
    );
    let waiting = format!("taintgate_policy_waiting_nodes{{{labels},reason=\"ConditionNotMet\"}}");
    assert_eq!(world.operator().metric(&waiting).await, Some(1.0));
    let after = world.operator().http("/metrics").await.1;
    promtool(&["check", "metrics"], &after).await.ok();

    // promtool evaluates each query over the two scrapes. `>= 0` drops a NaN.
    let has_data = |query: &String| {
        let expr = format!("count(({query}) >= 0) > bool 0");
        json!({"expr": expr, "eval_time": "1m", "exp_samples": [{"labels": "{}", "value": 1}]})
    };
    let checks: Value = dashboard_queries().iter().chain(&alert_selectors()).map(has_data).collect();
    let test =
        json!({"tests": [{"interval": "1m", "input_series": series(&before, &after), "promql_expr_test": checks}]});
    let file = world.scratch("queries.json");
    fs::write(&file, test.to_string()).expect("write the test");
    promtool(&["test", "rules", &file.to_string_lossy()], "").await.ok();

    let manual = read("docs/reference/metrics.md") + &read("docs/monitoring.md");
    let families = after.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    for name in families.chain(alerts().iter().map(|alert| text(&alert["alert"]))) {
        assert!(manual.contains(&format!("`{name}`")), "the docs lack {name}");
    }
}

#[tokio::test]
async fn every_alert_links_to_a_section_of_the_runbook_that_names_it() {
    let url = "https://wiki.example.com/taintgate";
    let values = json!({"metrics": {"prometheusRule": {"enabled": true}, "runbookUrl": url}, "fence": {"enabled": true}, "monitor": {"enabled": true}});
    let objects = api::documents(&template(values, &[]).await.ok());
    let groups = objects
        .iter()
        .filter(|object| object["kind"] == "PrometheusRule")
        .flat_map(|object| items(&object["spec"]["groups"]));
    let (rules, runbook) = (Vec::from_iter(groups.flat_map(|group| items(&group["rules"]))), read("docs/runbook.md"));
    assert_eq!(rules.len(), alerts().len() + 5);
    for rule in rules {
        let link =
            |section: &str| format!("{url}#{}", section.lines().next().unwrap().to_lowercase().replace(' ', "-"));
        let section = runbook.split("\n## ").find(|section| rule["annotations"]["runbook_url"] == link(section));
        assert!(section.is_some_and(|section| section.contains(text(&rule["alert"]))), "{rule}");
    }
}

#[tokio::test]
async fn requirement_labels_are_bounded_stay_text_and_end_with_their_requirement() {
    let world = World::with(Options::api_only()).await;
    world.join(node("a")).await;
    let odd = json!([{"type": "Odd", "messageExcludes": "\"}\\\n".repeat(60)}]);
    let resources: Vec<String> = (0..30).map(|number| format!("example.com/r{number}")).collect();
    world.enforce([policy("network", &[]).spec(json!({"conditions": odd, "resources": resources}))]).await;
    let series = async |family: &str| {
        let scrape = world.operator().http("/metrics").await.1;
        scrape.lines().filter(|line| line.starts_with(family)).map(str::to_owned).collect::<Vec<_>>()
    };
    let (waiting, waits) = ("taintgate_policy_waiting_nodes{", "taintgate_requirement_wait_seconds_count{");
    eventually("the series", [17, 17], async || [series(waiting).await.len(), series(waits).await.len()]).await;
    assert!(
        series(waiting).await.iter().any(|line| line.ends_with(r#"requirement="other",reason="ResourceMissing"} 15"#))
    );
    assert!(series(waiting).await.iter().all(|line| line.len() < 350));
    promtool(&["check", "metrics"], &world.operator().http("/metrics").await.1).await.ok();
    world.edit_policy("network", json!({"resources": null})).await;
    eventually("the series", [1, 1], async || [series(waiting).await.len(), series(waits).await.len()]).await;
}

/// Two scrapes as promtool's input.
fn series(before: &str, after: &str) -> Value {
    fn samples(scrape: &str) -> BTreeMap<&str, &str> {
        scrape.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' ')).collect()
    }
    let before = samples(before);
    let both = |(series, value)| json!({"series": series, "values": format!("{} {value}", before.get(series).unwrap_or(&"_"))});
    samples(after).into_iter().map(both).collect()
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
