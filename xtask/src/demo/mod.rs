//! The story of one node, told with the real kubectl.

#[cfg(test)]
mod tutorial;

use std::{fs, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster, Operator,
    api::{PODS, documents, text},
    eventually,
    fixtures::{self, condition_of, taints},
    history::{Task, follow},
    kubelet::Kubelet,
    operator::{Webhook, binary},
    repository,
    tools::Kit,
    wait::found,
};

const EXAMPLE: &str = "examples/quickstart.yaml";
const POLICY: &str = "/apis/taintgate.dev/v1alpha1/nodetaintpolicies/network";
const WORKLOAD: &str = "/api/v1/namespaces/default/pods/web";
const TAINTS: &str = "custom-columns=NAME:.metadata.name,TAINTS:.spec.taints[*].key";
/// The one image that the simulated kubelets cannot pull.
const BROKEN: &str = "example.invalid/broken";

struct Demo {
    _parts: (Operator, Webhook),
    kubelets: Vec<Task>,
    cluster: Cluster,
}

pub async fn run(keep: bool) -> Result<()> {
    let mut demo = Demo::play().await;
    if keep {
        let path = demo.go_on();
        say(
            "The cluster stays up until Ctrl-C, for docs/tutorial.md. New pods turn Ready after 10 s. In another terminal:",
        );
        println!("export KUBECONFIG='{}' PATH='{path}':\"$PATH\"", demo.cluster.kubeconfig.display());
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

impl Demo {
    async fn play() -> Self {
        // The build comes first.
        binary("taintgate");
        say("Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler and taintgate on loopback.");
        let cluster = Cluster::start().await;
        let webhook = Webhook::new(&cluster);
        let operator = Operator::start(&cluster, &cluster.url, &webhook.flags()).await;
        cluster.api.apply(&default_webhooks(&webhook)).await;
        let counted = async |field: &str, count: u32| {
            eventually("the status", count, async || cluster.api.get(POLICY).await["status"]["nodes"][field].take())
                .await;
        };

        say("A policy makes nodes wait for a network agent. A workload is waiting for a node.");
        println!("$ kubectl apply -f {EXAMPLE}");
        print!("{}", cluster.kubectl(&["apply", "-f", &repository(EXAMPLE).to_string_lossy()]).await.ok());
        cluster.api.create(&fixtures::pod("web")).await;
        let probe = fixtures::node("node-1");
        let admitted = async || taints(&cluster.api.dry_run(&probe).await.unwrap_or_default()).len();
        eventually("the webhook", 1, admitted).await;

        say("A node joins. It is tainted as it is created, and the agent on it is not ready.");
        let kubelet = cluster.join(probe.clone()).await;
        kubelet.fail("network-agent").await;
        counted("tainted", 1).await;
        let refusal = async || {
            let message = text(&condition_of(&cluster.api.get(WORKLOAD).await, "PodScheduled")["message"]).to_owned();
            (!message.is_empty()).then_some(())
        };
        found("the scheduler's refusal", refusal).await;
        let waiting = async || {
            text(&cluster.api.get(POLICY).await["status"]["waiting"][0]["message"]).contains("CrashLoopBackOff")
        };
        eventually("the reason", true, waiting).await;
        show(&cluster, &["get", "nodes", "-o", TAINTS]).await;
        show(&cluster, &["get", "ntp"]).await;
        show(&cluster, &["get", "ntp", "network", "-o", "jsonpath={.status.waiting}"]).await;
        show(&cluster, &["get", "pod", "web"]).await;

        say("The agent turns ready. The taint goes, and the workload is scheduled.");
        kubelet.start("network-agent").await;
        kubelet.start("web").await;
        counted("tainted", 0).await;
        show(&cluster, &["get", "ntp"]).await;
        show(
            &cluster,
            &["get", "pod", "web", "-o", "custom-columns=NAME:.metadata.name,STATUS:.status.phase,NODE:.spec.nodeName"],
        )
        .await;
        show(
            &cluster,
            &["get", "events", "--field-selector=reason=TaintsChanged", "-o", "custom-columns=EVENT:.message"],
        )
        .await;

        Self { _parts: (operator, webhook), kubelets: Vec::new(), cluster }
    }

    /// Runs every node's kubelet from now on, and returns the folders with kubectl and the plugin, as in a `PATH`.
    fn go_on(&mut self) -> String {
        let is_broken = |pod: &Value| pod["spec"]["containers"][0]["image"] == BROKEN;
        let admin = self.cluster.api.clone();
        let pulls = follow(&self.cluster.api, PODS, "0", move |_, pod| {
            if is_broken(&pod) && pod["spec"]["nodeName"].is_string() && pod["status"]["containerStatuses"].is_null() {
                let kubelet = Kubelet::new(&admin, text(&pod["spec"]["nodeName"]));
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    kubelet.report(&pod, Some("ImagePullBackOff")).await
                });
            }
        });
        self.kubelets =
            vec![pulls, self.cluster.run_kubelets(move |pod| (!is_broken(pod)).then_some(Duration::from_secs(10)))];
        [Kit::kubernetes().program("kubectl"), binary("taintgate")]
            .map(|path| path.with_file_name("").display().to_string())
            .join(":")
    }
}

/// Those of a default install. They have a name of their own, so that the chart can be installed beside them.
fn default_webhooks(webhook: &Webhook) -> Value {
    let objects = documents(&fs::read_to_string(repository("deploy/base/webhook.yaml")).expect("the manifest"));
    let mut configuration = objects.into_iter().find(|object| object["webhooks"].is_array()).expect("its webhooks");
    configuration["metadata"] = json!({"name": "taintgate-demo"});
    webhook.take_calls_of(&mut configuration);
    configuration
}

fn say(line: &str) {
    println!("\n# {line}");
}

async fn show(cluster: &Cluster, args: &[&str]) {
    let quoted = |arg: &&str| if arg.contains(['*', '{']) { format!("'{arg}'") } else { (*arg).to_owned() };
    println!("$ kubectl {}", args.iter().map(quoted).collect::<Vec<_>>().join(" "));
    println!("{}", cluster.kubectl(args).await.ok().trim_end());
}
