//! What `kubectl apply` and `kubectl annotate` say and do, on the chart's default values.

use taintgate_e2e::{assert_says, prelude::*};

use crate::site::Site;

#[tokio::test]
async fn one_annotation_gives_a_working_gate_and_a_write_that_will_not_do_what_it_says_gets_a_warning() {
    let (site, _replica) = Site::install(json!({})).await;
    let kubectl = async |line: &str| site.kubectl(&line.split(' ').collect::<Vec<_>>()).await.stderr;
    site.apply([daemon_set("agent"), daemon_set("plain"), daemon_set("tenant").in_namespace("default")]).await;
    site.apply([daemon_set("circular").tolerating(&["taintgate.dev/p"])]).await;
    let said = kubectl("-n kube-system annotate daemonset agent taintgate.dev/taint=example.com/agent").await;
    assert_says(&said, &["a toleration for example.com/agent is added", "the pods will roll"]);
    site.observed("kube-system.agent").await;
    let kubelet = site.join(node("n1").labelled("example.com/pool", "workers")).await;
    kubelet.start("agent").await;
    site.expect_taints("n1", NONE).await;
    assert_eq!(site.taint_history("n1").await, ["example.com/agent", ""]);
    assert_eq!(kubectl("-n kube-system annotate daemonset agent note=a").await, "");

    let annotations = [
        ("kube-system annotate daemonset plain taintgate.dev/tiant=a", "rename it to taintgate.dev/taint"),
        ("kube-system annotate daemonset plain taintgate.dev/taint=a:NoExecute", "cannot ask for NoExecute"),
        ("kube-system annotate daemonset plain taintgate.dev/policy=absent", "which does not exist"),
        ("default annotate daemonset tenant taintgate.dev/taint=a", "kubectl label namespace default"),
    ];
    for (line, expected) in annotations {
        assert_says(&kubectl(&format!("--dry-run=server -n {line}")).await, &[expected]);
    }
    let mirror = kubectl(r#"patch ntp kube-system.agent --type=merge -p {"spec":{"mode":"Startup"}}"#).await;
    assert_says(&mirror, &["the edit will be undone"]);

    let sound = || policy("p", &["agent"]).spec(json!({"taint": {"key": "example.com/agent"}}));
    let selecting = |key: &str, value: &str| sound().spec(json!({"nodeSelector": {"matchLabels": {key: value}}}));
    let optional = json!({"daemonSets": [{"namespace": "kube-system", "name": "absent", "optional": true}]});
    let opening = |spec: Value| open_for_an_hour("o").spec(spec);
    let cases = [
        (sound(), ""),
        (selecting("example.com/pool", "scaled-to-zero"), ""),
        (opening(json!({})), ""),
        (
            policy("p", &["plain"]),
            "is not awaited yet; to add the toleration, which rolls its pods, run: kubectl ntp tolerate p",
        ),
        (
            policy("p", &["circular"]),
            "kube-system.agent keep out each other's agents, and the newer does not wait for its own; to add the toleration, \
             which rolls its pods, run: kubectl ntp tolerate p",
        ),
        (policy("p", &["tenant"]), "if you meant default/tenant"),
        (policy("p", &[]), "not enforced: there is nothing to wait for"),
        (sound().spec(json!({"taint": {"value": "other"}})), "the older policy kube-system.agent sets"),
        (sound().spec(optional), "so it holds no node"),
        (selecting("example.com/pol", "workers"), "if you meant example.com/pool"),
        (selecting("example.com/pool", "worker"), "if you meant workers"),
        (opening(json!({"policies": ["kube-system.agnet"]})), "write kube-system.agent"),
        (opening(json!({"allNodes": false, "nodes": ["n9"]})), "there is no node n9"),
        (opening(json!({"allNodes": false, "nodeSelector": {"matchLabels": {"a": "b"}}})), "matches no node"),
        (opening(json!({"until": timestamp_in(-60)})), "so it opens nothing"),
    ];
    for (object, expected) in cases {
        let output = site.kubectl_with_input(&["apply", "--dry-run=server", "-f", "-"], &object.to_string()).await;
        assert_eq!((output.code, output.stderr.is_empty()), (Some(0), expected.is_empty()), "{object}: {output:?}");
        assert_says(&output.stderr, &[expected]);
    }
}

#[tokio::test]
async fn each_further_annotation_gives_a_working_gate_and_applying_the_agents_again_rolls_none() {
    let (site, _replica) = Site::install(json!({})).await;
    let keys = ["example.com/a", "example.com/b", "example.com/c"];
    let agents = keys.map(|key| daemon_set(&key[12..]).tolerating(&["own"]).annotated("taintgate.dev/taint", key));
    for agent in &agents {
        site.apply([agent.clone()]).await;
        site.observed(&format!("kube-system.{}", api::name(agent))).await;
    }
    site.apply(agents.clone()).await;
    for agent in &agents {
        assert_eq!(site.api.get(&api::path_of(agent)).await["metadata"]["generation"], 1, "{agent}");
    }
    let kubelet = site.join(node("n1")).await;
    site.expect_taints("n1", keys).await;
    kubelet.start("c").await;
    kubelet.start("b").await;
    site.expect_taints("n1", ["example.com/a"]).await;
    kubelet.start("a").await;
    site.expect_taints("n1", NONE).await;
}
