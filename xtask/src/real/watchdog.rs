//! The chart's fence agent on two guests, one with QEMU's watchdog and one with softdog. Each is the other's witness.
//!
//! What ran when is read from the guests' serial consoles, which no fault of theirs or of the network's can touch.

use std::{cell::RefCell, path::Path, rc::Rc};

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    guest::{BOOTED, Guest, Machine, SHARED, Watchdog, files::BUSYBOX},
    repository,
};

use super::{
    lab::{IMAGE, Lab, NAMESPACE, chart, is_ready, is_running},
    previous::{self, COMMIT},
};
use crate::image::VERSION;

const FENCES: &str = "/apis/taintgate.dev/v1alpha1/nodefences";
const AGENTS: &str = "/apis/taintgate.dev/v1alpha1/nodefenceagents";
const AGENT_PODS: &str = "/api/v1/namespaces/taintgate/pods?labelSelector=app.kubernetes.io/component%3Dfence-agent";
const TIMEOUT: u32 = 20;
const WRITER: &str = "writer ";

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Agent,
    Kubelet,
    Network,
}

struct Site<'a> {
    lab: &'a Lab,
    guests: [Rc<Guest>; 2],
    /// Each line of both consoles, with its guest and the time when it was first seen.
    lines: RefCell<Vec<(&'static str, Instant, String)>>,
}

pub async fn play(lab: &Lab, trouble: Trouble) {
    let previous = (trouble == Trouble::Agent).then(|| previous::locate().expect("the previous release"));
    lab.network.serve_kubernetes().await;
    let guests =
        [("hard", Watchdog::Hardware(TIMEOUT)), ("soft", Watchdog::Softdog(TIMEOUT))].map(|(name, watchdog)| {
            let images = previous.iter().map(|previous| previous.image.clone()).chain([lab.image.clone()]).collect();
            lab.power_on(&Machine { watchdog: Some(watchdog), images, ..lab.machine(name) })
        });
    let site = Site { lab, guests, lines: RefCell::default() };
    let story = async {
        let _controller = match &previous {
            Some(previous) => site.install(&previous.chart, COMMIT).await,
            None => site.install(&chart(), VERSION).await,
        };
        match trouble {
            Trouble::Agent => site.trouble_the_agents().await,
            Trouble::Kubelet => site.kill_kubelets().await,
            Trouble::Network => site.cut_off().await,
        }
    };
    tokio::select! {
        () = story => {}
        () = site.read_consoles() => {}
    }
}

impl Site<'_> {
    async fn read_consoles(&self) {
        let mut known = [0; 2];
        loop {
            for (guest, known) in self.guests.iter().zip(&mut known) {
                let printed = guest.printed();
                let whole = printed.rfind('\n').map_or(0, |at| at + 1);
                let new =
                    printed[*known..whole].lines().map(|line| (guest.name, Instant::now(), line.trim().to_owned()));
                self.lines.borrow_mut().extend(new);
                *known = whole;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// When it was seen to start again. Each reset came a few seconds earlier.
    fn resets(&self, guest: &Guest) -> Vec<Instant> {
        let lines = self.lines.borrow();
        lines
            .iter()
            .filter(|(name, _, line)| *name == guest.name && line == BOOTED)
            .map(|(_, at, _)| *at)
            .skip(1)
            .collect()
    }

    /// The guests on which the StatefulSet's pod has written, in order, with one entry for each change of copy.
    fn writers(&self) -> Vec<&'static str> {
        let lines = self.lines.borrow();
        let mut copies: Vec<_> =
            lines.iter().filter_map(|(name, _, line)| Some((*name, line.strip_prefix(WRITER)?))).collect();
        // A reset can cut a line short.
        copies.retain(|(_, uid)| uid.len() == 36);
        copies.dedup();
        copies.into_iter().map(|(name, _)| name).collect()
    }

    /// Both guests fail in turn, so the controller runs beside the control plane, under the chart's account.
    async fn install(&self, chart: &Path, tag: &str) -> Operator {
        let lab = self.lab;
        let metadata = json!({"name": "peers", "namespace": NAMESPACE});
        let key = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "the key that the agents share"}});
        lab.apply([namespace(NAMESPACE), key]).await;
        let unhealthy = json!([{"type": "Ready", "status": "Unknown", "after": "5s"}]);
        let policy = json!({"unhealthy": unhealthy, "minHealthy": 1, "proofs": {"softdog": true, "margin": "5s"}, "releaseAfter": "5s"});
        let agent = json!({"enabled": true, "keySecret": "peers", "watchdog": "/dev/watchdog", "allowSoftdog": true, "permitSeconds": 30});
        let fence = json!({"enabled": true, "replicas": 0, "policies": {"all": policy}, "agent": agent});
        let flags =
            [&format!("--set=replicas=0,webhook.enabled=false,image.tag={tag}"), &*format!("--set-json=fence={fence}")];
        lab.release("install", chart, &flags).await;
        self.expect_armed().await;
        lab.say(&format!("the agents of {tag} have armed, on hardware and on softdog"));
        // The controller is always of this release, and an upgrade begins with the CRDs.
        let crds = repository("crds");
        lab.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds.to_string_lossy()]).await.ok();
        let kubeconfig = lab.write_kubeconfig(&lab.url, &lab.token(NAMESPACE, "taintgate-fence").await, NAMESPACE);
        Operator::spawn(lab, &kubeconfig, &["fence", "controller"]).ready().await
    }

    async fn expect_armed(&self) {
        for (guest, kind) in self.guests.iter().zip(["Hardware", "Softdog"]) {
            let boot = guest.run("cat /proc/sys/kernel/random/boot_id").await;
            let terms = async || {
                let spec =
                    self.lab.api.try_get(&format!("{AGENTS}/{}", guest.name)).await.unwrap_or_default()["spec"].take();
                json!([spec["bootID"], spec["armed"]["watchdog"], spec["armed"]["timeoutSeconds"]])
            };
            eventually("an arming", json!([boot.trim(), kind, TIMEOUT]), terms).await;
        }
    }

    async fn expect_watchdogs(&self, state: &str) {
        for guest in &self.guests {
            assert_eq!(guest.run("cat /sys/class/watchdog/watchdog0/state").await.trim(), state, "{}", guest.name);
        }
    }

    async fn expect_resets(&self, counts: [usize; 2]) {
        let resets = async || self.guests.each_ref().map(|guest| self.resets(guest).len());
        eventually("the resets", counts, resets).await;
        stays("the resets", counts, Duration::from_secs((TIMEOUT + 10).into()), resets).await;
    }

    async fn trouble_the_agents(&self) {
        let (lab, [_, soft]) = (self.lab, &self.guests);
        lab.release("upgrade", &chart(), &["--reset-then-reuse-values", &format!("--set=image.tag={VERSION}")]).await;
        let is_new =
            |pod: &&Value| is_ready(pod) && pod["spec"]["containers"][0]["image"] == format!("{IMAGE}:{VERSION}");
        for count in [1, 2] {
            eventually("new agents", count, async || lab.api.list(AGENT_PODS).await.iter().filter(is_new).count())
                .await;
            self.expect_armed().await;
        }
        self.expect_resets([0, 0]).await;
        lab.say("an upgrade reset neither guest, and an old agent and a new one were each other's witness");

        ntp(lab, &["fence", "pause"]).await.ok();
        self.expect_watchdogs("inactive").await;
        soft.run("rmmod softdog; insmod /modules/softdog.ko nowayout=1").await;
        ntp(lab, &["fence", "resume", "--timeout=0s"]).await;
        let is_refusal = |pod: &Value| pod["status"]["containerStatuses"].to_string().contains("pass --allow-nowayout");
        eventually("the refusal", true, async || lab.api.list(AGENT_PODS).await.iter().any(is_refusal)).await;
        soft.run(&format!("rmmod softdog; insmod /modules/softdog.ko soft_margin={TIMEOUT}")).await;
        self.expect_armed().await;
        self.expect_watchdogs("active").await;
        lab.say("a pause stopped both watchdogs, and one with nowayout was refused before it was started");

        self.try_a_power_job().await;
        // Their tokens are bound to their pods, so neither can withdraw.
        let selector = "--selector=app.kubernetes.io/component=fence-agent";
        lab.kubectl(&["--namespace", NAMESPACE, "delete", "pods", selector, "--force", "--grace-period=0"]).await.ok();
        self.expect_resets([0, 0]).await;
        eventually("new agents", 2, async || lab.api.list(AGENT_PODS).await.iter().filter(is_new).count()).await;
        self.expect_watchdogs("active").await;
        lab.say("deleting every agent's pod by force reset neither guest");

        for guest in &self.guests {
            guest.run("sync; killall -STOP taintgate").await;
        }
        eventually("the resets", [1, 1], async || self.guests.each_ref().map(|guest| self.resets(guest).len())).await;
        self.expect_armed().await;
        self.expect_resets([1, 1]).await;
        lab.say("a frozen agent reset its guest, once");
    }

    /// A real kubelet runs the Job's shell, with a script in place of a fence agent.
    async fn try_a_power_job(&self) {
        let script = r##"#!/bin/sh\necho "<resource-agent>"\ngrep -qxF "password=\\$(secret)" && echo "Status: ON"\n"##;
        self.guests[1].run(&format!("printf '{script}' > {SHARED}/agent; chmod +x {SHARED}/agent")).await;
        let mounts = json!([{"name": "shared", "mountPath": "/shared"}]);
        let container =
            json!({"name": "agent", "image": BUSYBOX, "command": ["/shared/agent"], "volumeMounts": mounts});
        let spec = json!({"containers": [container], "volumes": [{"name": "shared", "hostPath": {"path": SHARED}}]});
        let object =
            |kind, name| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}});
        let secret =
            object("Secret", "script-hard").merged(json!({"stringData": {"parameters": "password=$(secret)"}}));
        self.lab.apply([object("PodTemplate", "script").merged(json!({"template": {"spec": spec}})), secret]).await;
        assert_says(&ntp(self.lab, &["fence", "test", "hard", "--pod-template=script"]).await.ok(), &["On"]);
        self.lab.say("a power Job ran on the other guest, and its word came back");
    }

    /// Starts a pod on the first guest that writes its UID to its machine's console twice a second.
    async fn start_writer(&self) {
        let lab = self.lab;
        let container = json!({
            "name": "main", "image": BUSYBOX, "securityContext": {"privileged": true},
            "command": ["sh", "-c", format!("while :; do echo {WRITER}$POD >> /log; sleep 0.5; done")],
            "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
            "volumeMounts": [{"name": "log", "mountPath": "/log"}],
        });
        let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": [{"name": "log", "hostPath": {"path": "/dev/ttyS0"}}]});
        lab.kubectl(&["cordon", self.guests[1].name]).await.ok();
        lab.apply([daemon_set("db").merged(json!({"kind": "StatefulSet"})).in_namespace("default").pod_spec(spec)])
            .await;
        lab.expect_pod("db", "to run", is_running).await;
        lab.kubectl(&["uncordon", self.guests[1].name]).await.ok();
        eventually("the writers", ["hard"], async || self.writers()).await;
    }

    /// Waits for the failed guest's fence to end in its proof, and for the pod to have moved on.
    async fn expect_fenced(&self, at: usize, what: &str) {
        let (lab, guest, began) = (self.lab, &self.guests[at], Instant::now());
        let status = async || lab.api.get(&format!("{FENCES}/{}", guest.name)).await["status"].take();
        eventually("the fence", "Drained", async || status().await["phase"].take()).await;
        assert_eq!(status().await["proof"], ["Watchdog", "Softdog"][at]);
        let is_out = |node: &Value| {
            api::name(node) == guest.name && taints(node).iter().any(|taint| taint.contains("out-of-service"))
        };
        let tainted = lab.nodes.all().await.iter().find(|revision| is_out(&revision.object)).expect("the taint").at;
        let [reset] = self.resets(guest)[..] else { panic!("{} was not reset once", guest.name) };
        assert!(reset < tainted, "{} was taken out of service before its reset", guest.name);
        eventually("the writers", ["hard", "soft", "hard"][..at + 2].to_vec(), async || self.writers()).await;
        let [reset, tainted] = [reset, tainted].map(|at| (at - began).as_secs());
        lab.say(&format!(
            "{what}: {} started again after {reset} s, was out of service after {tainted} s, and its pod moved",
            guest.name
        ));
    }

    async fn expect_recovered(&self, at: usize) {
        eventually("the release", 0, async || self.lab.api.list(FENCES).await.len()).await;
        self.expect_armed().await;
        assert_eq!(self.writers().len(), at + 2, "two copies ran");
        assert_eq!(self.guests.each_ref().map(|guest| self.resets(guest).len()), [1, at]);
    }

    async fn kill_kubelets(&self) {
        self.start_writer().await;
        for (at, guest) in self.guests.iter().enumerate() {
            guest.kill_kubelet().await;
            self.expect_fenced(at, "a dead kubelet").await;
            guest.revive_kubelet().await;
            self.expect_recovered(at).await;
        }
    }

    async fn cut_off(&self) {
        self.start_writer().await;
        for (at, guest) in self.guests.iter().enumerate() {
            guest.run("sync").await;
            guest.set_link(false);
            self.expect_fenced(at, "no network").await;
            guest.set_link(true);
            self.expect_recovered(at).await;
        }
        self.guests[0].disable_watchdog().await;
        self.guests[0].set_link(false);
        eventually("two copies", true, async || self.writers().len() > 5).await;
        self.lab.say("the control: with a watchdog that does nothing, the log shows two copies");
    }
}
