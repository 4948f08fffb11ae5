//! What the scenes with real nodes share: a cluster, its guests, the chart, and agents that are ready when told to be.

use std::{
    ops::Deref,
    panic::{AssertUnwindSafe, resume_unwind},
    path::{Path, PathBuf},
    rc::Rc,
};

use futures::FutureExt;
use taintgate_e2e::{prelude::*, readme_policy};
use taintgate_testbed::{
    guest::{Guest, Machine, SHARED, files::BUSYBOX, network::Network},
    repository,
};

pub const IMAGE: &str = "example.invalid/taintgate";
pub const NAMESPACE: &str = "taintgate";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/taintgate/leases/taintgate";
const OPERATOR: &str = "/apis/apps/v1/namespaces/taintgate/deployments/taintgate";
pub const OPERATORS: &str = "/api/v1/namespaces/taintgate/pods?labelSelector=app.kubernetes.io/component%3Doperator";
/// The DaemonSet that the README's policy waits for.
pub const CNI: &str = "calico-node";
pub const WORKER: &str = "worker";

pub struct Lab {
    world: World,
    pub network: Network,
    /// Every revision of every pod.
    pub pods: History,
    pub image: PathBuf,
    guests: std::cell::RefCell<Vec<Rc<Guest>>>,
    started: Instant,
}

impl Deref for Lab {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Lab {
    pub async fn start(image: PathBuf, options: Options) -> Self {
        let (started, world) = (Instant::now(), World::around(Cluster::with(options).await).await);
        let (network, pods) = (Network::around(&world).await, History::record(&world.api, PODS).await);
        Self { world, network, pods, image, guests: Default::default(), started }
    }

    /// Plays a scene. If that fails, prints what the cluster and its nodes have to say.
    pub async fn observe(self, scene: impl AsyncFnOnce(&Self)) {
        let Err(panic) = AssertUnwindSafe(scene(&self)).catch_unwind().await else { return };
        let commands = [
            "get nodes,pods,ntp --all-namespaces --output=wide",
            "get nodefences,nodefenceagents --output=wide",
            "get events --all-namespaces --sort-by=.metadata.resourceVersion",
            "logs --namespace=taintgate --selector=app.kubernetes.io/name=taintgate --prefix --tail=30",
        ];
        for command in commands {
            let args: Vec<&str> = command.split(' ').chain(["--request-timeout=20s"]).collect();
            let output = self.kubectl(&args).await;
            println!("$ kubectl {command}\n{}{}", output.stdout, output.stderr);
        }
        for guest in self.guests.take() {
            println!("--- the console of {}\n{}", guest.name, guest.console());
            let logs = tokio::time::timeout(Duration::from_secs(10), guest.run("tail -n 15 /var/log/*.log")).await;
            println!("{}", logs.unwrap_or_default());
        }
        resume_unwind(panic)
    }

    /// Reports what has been seen to work.
    pub fn say(&self, line: &str) {
        println!("{:4} s  {line}", self.started.elapsed().as_secs());
    }

    pub fn power_on(&self, machine: &Machine) -> Rc<Guest> {
        let guest = Rc::new(Guest::power_on(self, &self.network, machine));
        self.guests.borrow_mut().push(Rc::clone(&guest));
        guest
    }

    /// A machine with taintgate's image, in the pool of its name.
    pub fn machine(&self, name: &'static str) -> Machine {
        Machine { name, labels: format!("pool={name}"), images: vec![self.image.clone()], ..Machine::default() }
    }

    /// Starts a node, installs the chart as the README does, and waits for its pods.
    pub async fn install(&self) -> Rc<Guest> {
        self.install_on(&self.machine("system"), &chart(), &[]).await
    }

    pub async fn install_on(&self, machine: &Machine, chart: &Path, flags: &[&str]) -> Rc<Guest> {
        self.network.serve_kubernetes().await;
        let guest = self.power_on(machine);
        self.release("install", chart, &[&["--create-namespace"], flags].concat()).await;
        self.expect_operators(2).await;
        guest
    }

    /// Runs `helm install` or `helm upgrade`.
    pub async fn release(&self, verb: &str, chart: &Path, flags: &[&str]) {
        let (chart, image) = (chart.to_string_lossy(), format!("--set=image.repository={IMAGE}"));
        // An emulated guest can take seconds to answer.
        let patience = "--set=webhook.timeoutSeconds=30";
        self.helm_in(NAMESPACE, &[&[verb, "taintgate", &chart, &image, patience], flags].concat(), "").await.ok();
    }

    /// Waits until the operator has exactly this many pods, all Ready, and returns them.
    pub async fn expect_operators(&self, count: usize) -> Vec<Value> {
        let all_ready = |pods: &Vec<Value>| pods.len() == count && pods.iter().all(is_ready);
        found(&format!("{count} Ready pods of the operator"), async || {
            Some(self.api.list(OPERATORS).await).filter(all_ready)
        })
        .await
    }

    /// Its new pods stay off the worker, which reboots.
    pub async fn scale_operator(&self, replicas: usize) {
        let spec = json!({"replicas": replicas, "template": {"spec": {"nodeSelector": {"pool": "system"}}}});
        self.api.patch(OPERATOR, &json!({"spec": spec})).await;
        self.expect_operators(replicas).await;
    }

    /// Applies the README's policy and its agent, waits until the webhook knows of them, and returns the taint.
    pub async fn apply_readme(&self) -> String {
        let policy = readme_policy();
        let key = format!("taintgate.dev/{}", api::name(&policy));
        self.enforce([policy]).await;
        let is_injected = async || self.api.dry_run(&agent(CNI)).await.unwrap_or_default().to_string().contains(&key);
        eventually("the webhook to add the toleration", true, is_injected).await;
        self.apply([agent(CNI)]).await;
        let joining = node("probe").labelled("pool", WORKER);
        let admitted = async || taints(&self.api.dry_run(&joining).await.unwrap_or_default()).contains(&key);
        eventually("the webhook", true, admitted).await;
        key
    }

    /// Waits for a pod of the app that is not terminating and passes the test.
    pub async fn expect_pod(&self, app: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        let path = format!("{PODS}?labelSelector=app%3D{app}");
        let fits = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null() && test(pod);
        found(&format!("a pod of {app} {what}"), async || self.api.list(&path).await.into_iter().find(fits)).await
    }

    /// Lets the agent pass its probe, and waits until the kubelet has said so.
    pub async fn make_ready(&self, guest: &Guest, agent: &str) -> Value {
        guest.run(&format!("touch {SHARED}/{agent}")).await;
        self.expect_pod(agent, "to be Ready", is_ready).await
    }
}

pub fn chart() -> PathBuf {
    repository("deploy/helm/taintgate")
}

/// A DaemonSet for the workers. Its readiness probe passes while the guest's shared folder has a file of its name.
pub fn agent(name: &str) -> Value {
    let script = "[ ! -e /shared/crash ] && exec httpd -f -p 8080 -h /shared";
    let probe =
        json!({"httpGet": {"path": format!("/{name}"), "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20});
    daemon_set(name).pod_spec(on_worker(script, json!({"readinessProbe": probe})))
}

/// A pod for the workers, which notes in the shared folder whether the agent was ready as its container started.
pub fn workload() -> Value {
    let script = format!("([ -e /shared/{CNI} ] && echo after || echo before) >> /shared/workload; exec idle");
    pod("workload").spec(on_worker(&script, json!({})))
}

pub fn on_worker(script: &str, more: Value) -> Value {
    let container = json!({
        "name": "main", "image": BUSYBOX, "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    });
    json!({
        "nodeSelector": {"pool": WORKER}, "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
        "containers": [container.merged(more)], "volumes": [{"name": "shared", "hostPath": {"path": SHARED}}],
    })
}

pub fn is_ready(pod: &Value) -> bool {
    condition_of(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}

/// The status of a pod's only container.
pub fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

pub fn is_running(pod: &Value) -> bool {
    container(pod)["state"]["running"].is_object()
}

pub fn is_unschedulable(pod: &Value) -> bool {
    condition_of(pod, "PodScheduled")["reason"] == "Unschedulable"
}
