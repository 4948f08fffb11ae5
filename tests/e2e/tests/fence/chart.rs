//! The chart's fencing values.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, process::Output};

use crate::lab::*;

#[tokio::test]
async fn fencing_is_off_by_default_and_half_a_setup_is_refused() {
    assert_eq!(rendered(&[]).await, Vec::<Value>::new());
    let with_rules = rendered(&["fence.enabled=true", "metrics.prometheusRule.enabled=true"]).await;
    let rules = with_rules.iter().find(|object| object["kind"] == "PrometheusRule").expect("fencing's alerts");
    assert_eq!(rules["spec"]["groups"][0]["rules"][0]["alert"], "TaintgateFenceBlocked");
    let cases: [(&[&str], &str); 3] = [
        (&WITH_AGENTS[1..], "set fence.enabled=true"),
        (&WITH_AGENTS[..2], "fence.agent.keySecret is not set"),
        (&["fence.enabled=true", "fence.policies.all.nodeSelecter.a=b"], "is not a field of a NodeFencePolicy"),
    ];
    for (values, reason) in cases {
        assert!(helm(values).await.err().contains(reason), "{reason}");
    }
}

#[tokio::test]
async fn the_server_takes_the_objects_the_binary_takes_their_flags_and_an_agent_registers_only_its_own_node() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let more = [
        "fence.agent.watchdog=/dev/example",
        "fence.agent.softwareReboot=true",
        "fence.policies.all.paused=true",
        "fence.agent.allowNowayout=true",
        "fence.power.enabled=true",
        "fence.remediation.enabled=true",
    ];
    for object in rendered(&[&WITH_AGENTS[..], &more].concat()).await {
        cluster.api.apply(&object).await;
        for container in items(&object["spec"]["template"]["spec"]["containers"]) {
            // With --help last, the flags are parsed and nothing runs.
            let mut command = cluster.command(binary("taintgate"));
            command.args(items(&container["args"]).iter().map(text)).arg("--help");
            assert!(Output::of(command, "").await.ok().contains("Usage: taintgate fence"));
        }
    }

    let agent = (cluster.api.with_header("impersonate-user", "system:serviceaccount:taintgate:taintgate-fence-agent"))
        .with_header("impersonate-extra-authentication.kubernetes.io%2fnode-name", "n0");
    let register = async |node: &str| {
        let registration = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFenceAgent", "metadata": {"name": node}, "spec": {}});
        agent
            .dry_run(&registration)
            .await
            .map(drop)
            .map_err(|refusal| refusal.message.contains("only the node that its pod"))
    };
    eventually("the admission policy", Err(true), async || register("n1").await).await;
    assert_eq!(register("n0").await, Ok(()));
}
