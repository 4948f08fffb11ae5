//! Starts and stops one throw-away control plane.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Api,
    api::{self, text},
    guest::network,
    ports::Port,
    process::{Output, Process, Reaper},
    repository, tls,
    tools::{Kit, kubernetes_minor},
    wait::found,
};

/// What to start. The default is the whole control plane, with taintgate's CRDs and RBAC installed.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to apply `crds/` and the RBAC of `deploy/base/`.
    pub install: bool,
    /// kube-controller-manager's controllers. With none, it does not run.
    pub controllers: Vec<&'static str>,
    pub scheduler: bool,
    /// More flags, which override the bed's own.
    pub api_server_flags: Vec<String>,
    pub controller_manager_flags: Vec<String>,
    /// Go's GOGC. Collecting garbage less often than Go's 100 leaves more CPU for the tests.
    pub gogc: u32,
    /// Whether real pods will run, which need credentials, and Services that lead to them. See [`crate::guest`].
    pub real_pods: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            install: true,
            controllers: vec![
                "daemonset-controller",
                "garbage-collector-controller",
                "node-lifecycle-controller",
                "taint-eviction-controller",
            ],
            scheduler: true,
            api_server_flags: Vec::new(),
            controller_manager_flags: Vec::new(),
            gogc: 400,
            real_pods: false,
        }
    }
}

impl Options {
    /// etcd and the API server alone. With no controller to lift it, new nodes get no not-ready taint.
    pub fn api_only() -> Self {
        let api_server_flags = vec!["--disable-admission-plugins=TaintNodesByCondition".to_owned()];
        Self { controllers: Vec::new(), scheduler: false, api_server_flags, ..Self::default() }
    }
}

/// One kube-apiserver on the cluster's etcd.
pub struct ApiServer {
    /// A client with no credentials.
    pub anonymous: Api,
    port: Port,
    process: Mutex<Option<Process>>,
}

impl ApiServer {
    fn new(folder: &Path) -> Self {
        let port = Port::reserve();
        let anonymous = Api::new(&format!("https://{}", port.address()), &folder.join("tls.crt"));
        Self { anonymous, port, process: Mutex::new(None) }
    }

    pub fn kill(&self) {
        self.process.lock().expect("lock").take();
    }
}

/// A running control plane. Dropping it ends its processes and removes its files.
pub struct Cluster {
    /// An administrator's client.
    pub api: Api,
    /// A client with no credentials.
    pub anonymous: Api,
    pub url: String,
    /// An administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    options: Options,
    api_server: ApiServer,
    authorization: String,
    others: Vec<Process>,
    bin: PathBuf,
    /// For clients, and for peers.
    etcd_ports: [Port; 2],
    files: AtomicU32,
    folder: TempDir,
    _reaper: Reaper,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let bin = Kit::kubernetes().program("");
        let folder = tempfile::Builder::new().prefix("taintgate-bed-").tempdir().expect("create a temporary folder");
        let token = format!("{:032x}", fastrand::u128(..));
        write_credentials(folder.path(), &token);
        let (api_server, authorization) = (ApiServer::new(folder.path()), format!("Bearer {token}"));
        let mut cluster = Self {
            api: api_server.anonymous.with_header("authorization", &authorization),
            anonymous: api_server.anonymous.clone(),
            kubeconfig: PathBuf::new(),
            url: format!("https://{}", api_server.port.address()),
            options,
            api_server,
            authorization,
            others: Vec::new(),
            bin,
            etcd_ports: [(); 2].map(|()| Port::reserve()),
            files: AtomicU32::new(0),
            _reaper: Reaper::of_folder(folder.path()),
            folder,
        };
        cluster.kubeconfig = cluster.write_kubeconfig(&cluster.url, &token, "default");
        cluster.others.push(cluster.start_etcd());
        cluster.start_api_server().await;
        let controllers = cluster.start_controllers();
        cluster.others.extend(controllers);
        if cluster.options.install {
            cluster.install_crds().await;
            cluster.apply_file("deploy/base/namespace.yaml").await;
            cluster.apply_file("deploy/base/rbac.yaml").await;
        }
        cluster
    }

    /// A path in the cluster's folder that nothing else has, ending in `name`.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)))
    }

    /// The folder with the API server's `tls.crt` and `tls.key`.
    pub(crate) fn credentials(&self) -> &Path {
        self.folder.path()
    }

    /// Applies a YAML file of the repository.
    pub async fn apply_file(&self, path: &str) {
        self.api
            .apply_yaml(&std::fs::read_to_string(repository(path)).unwrap_or_else(|error| panic!("{path}: {error}")))
            .await;
    }

    /// Applies `crds/`, and waits until they are served.
    pub async fn install_crds(&self) {
        for file in std::fs::read_dir(repository("crds")).expect("read crds/") {
            let yaml = std::fs::read_to_string(file.expect("list crds/").path()).expect("read a CRD");
            for crd in api::documents(&yaml).iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
                self.api.apply(crd).await;
                let path = format!("/apis/taintgate.dev/v1alpha1/{}", text(&crd["spec"]["names"]["plural"]));
                found(&path, async || self.api.try_get(&path).await.ok()).await;
            }
        }
    }

    /// A token of a ServiceAccount.
    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let granted =
            api::expect(self.api.request(Method::POST, &path, "application/json", &request).await, "create", &path);
        text(&granted["status"]["token"]).to_owned()
    }

    /// Writes a kubeconfig for the API server, or for a proxy in front of it.
    pub fn write_kubeconfig(&self, server: &str, token: &str, namespace: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "bed",
            "clusters": [{"name": "bed", "cluster": {"server": server, "certificate-authority": self.folder.path().join("tls.crt")}}],
            "users": [{"name": "bed", "user": {"token": token}}],
            "contexts": [{"name": "bed", "context": {"cluster": "bed", "user": "bed", "namespace": namespace}}],
        });
        let path = self.scratch("kubeconfig");
        std::fs::write(&path, config.to_string()).expect("write a kubeconfig");
        path
    }

    /// A command that knows this cluster, as an administrator, and no other.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.folder.path().join("kube-cache"));
        command.env_remove("KUBERNETES_SERVICE_HOST");
        command
    }

    /// Runs the real kubectl.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_input(args, "").await
    }

    pub async fn kubectl_with_input(&self, args: &[&str], input: &str) -> Output {
        let mut command = self.command(self.bin.join("kubectl"));
        command.args(args);
        Output::of(command, input).await
    }

    pub async fn node(&self, name: &str) -> Value {
        self.api.get(&format!("{}/{name}", api::NODES)).await
    }

    pub fn kill_api_server(&self) {
        self.api_server.kill();
    }

    /// Starts the API server, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.revive(&self.api_server).await;
    }

    /// Starts a second API server, which can be killed while the first goes on.
    pub async fn another_api_server(&self) -> ApiServer {
        let server = ApiServer::new(self.folder.path());
        self.revive(&server).await;
        server
    }

    /// Starts an API server that does not run, and waits until it is ready.
    pub async fn revive(&self, server: &ApiServer) {
        let admin = server.anonymous.with_header("authorization", &self.authorization);
        let mut command = Command::new(self.bin.join("kube-apiserver"));
        command.args([
            &format!("--etcd-servers=http://{}", self.etcd_ports[0].address()),
            &format!("--secure-port={}", server.port.number),
            &format!("--service-account-issuer={}", self.url),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
            "--enable-admission-plugins=NodeRestriction,PodNodeSelector",
        ]);
        if self.options.real_pods {
            // With no kube-proxy, it calls a Service's pods directly.
            command.args(["--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP"]);
            command.arg(format!("--service-cluster-ip-range={}", network::SERVICES));
        } else {
            // A Service's address is then on loopback too.
            command.args(["--service-cluster-ip-range=127.77.0.0/16", "--disable-admission-plugins=ServiceAccount"]);
        }
        if matches!(kubernetes_minor(), 34 | 35) {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        let process = self.spawn(command.args(&self.options.api_server_flags), "kube-apiserver");
        let ready = async || {
            assert!(process.status().is_none(), "kube-apiserver exited:\n{}", process.tail(10));
            admin.try_get("/readyz").await.and(admin.try_get("/api/v1/namespaces/default").await).ok()
        };
        found("kube-apiserver to be ready", ready).await;
        *server.process.lock().expect("lock") = Some(process);
    }

    fn start_etcd(&self) -> Process {
        let [client, peer] = self.etcd_ports.each_ref().map(|port| format!("http://{}", port.address()));
        let mut command = Command::new(self.bin.join("etcd"));
        command.env("ETCD_UNSUPPORTED_ARCH", if cfg!(target_arch = "aarch64") { "arm64" } else { "" });
        command.args(["--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8589934592"]);
        command.args(["--heartbeat-interval=10", "--election-timeout=100"]);
        command.args([
            "--listen-client-urls",
            &client,
            "--advertise-client-urls",
            &client,
            "--listen-peer-urls",
            &peer,
        ]);
        command.args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")]);
        self.spawn(&mut command, "etcd")
    }

    fn start_controllers(&self) -> Vec<Process> {
        let start = |program: &str, flags: &[String]| {
            let mut command = Command::new(self.bin.join(program));
            command.arg("--kubeconfig").arg(&self.kubeconfig);
            command.args(["--bind-address=127.0.0.1", "--secure-port=0", "--leader-elect=false"]);
            self.spawn(command.args(["--kube-api-qps=500", "--kube-api-burst=1000"]).args(flags), program)
        };
        let Options { controllers, controller_manager_flags, scheduler, .. } = &self.options;
        // With these grace periods a simulated kubelet needs no heartbeat.
        let mut flags =
            ["--flex-volume-plugin-dir=flex", "--node-monitor-grace-period=24h", "--node-startup-grace-period=24h"]
                .map(str::to_owned)
                .to_vec();
        flags.push("--root-ca-file=tls.crt".to_owned());
        flags.push(format!("--controllers={}", controllers.join(",")));
        flags.extend_from_slice(controller_manager_flags);
        let manager = (!controllers.is_empty()).then(|| start("kube-controller-manager", &flags));
        manager.into_iter().chain(scheduler.then(|| start("kube-scheduler", &[]))).collect()
    }

    fn spawn(&self, command: &mut Command, name: &str) -> Process {
        command.env("GOGC", self.options.gogc.to_string()).env("GOMEMLIMIT", "6GiB");
        Process::spawn(command.current_dir(self.folder.path()), &self.scratch(&format!("{name}.log")))
    }
}

fn write_credentials(folder: &Path, token: &str) {
    tls::write_certificate_with(folder, &[network::HOST, network::KUBERNETES_SERVICE]);
    let signing = rcgen::KeyPair::generate().expect("make a key");
    let files = [
        ("sa.key", signing.serialize_pem()),
        ("sa.pub", signing.public_key_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ];
    for (name, contents) in files {
        std::fs::write(folder.join(name), contents).expect("write credentials");
    }
}
