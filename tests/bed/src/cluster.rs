//! One test's control plane: a [plane](crate::plane), with controllers and files that are the test's alone.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use crate::plane::ApiServer;
use crate::{
    Api,
    api::{self, text},
    plane::{self, Access, Plane, Setup},
    pool::{self, Loan},
    ports::Port,
    process::{Output, Process, Reaper},
    tools::Kit,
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

    fn setup(&self) -> Setup {
        let Self { install, gogc, real_pods, .. } = *self;
        Setup { install, gogc, real_pods, api_server_flags: self.api_server_flags.clone() }
    }
}

/// A running control plane. Dropping it ends its processes and removes its files, or gives a shared plane back.
pub struct Cluster {
    /// An administrator's client.
    pub api: Api,
    /// A client with no credentials.
    pub anonymous: Api,
    pub url: String,
    /// An administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    /// Before the tenure, so that they have ended when a plane goes back to its pool.
    controllers: Vec<Process>,
    tenure: Tenure,
    access: Access,
    files: AtomicU32,
    folder: TempDir,
    _reaper: Reaper,
}

enum Tenure {
    Owned(Box<Plane>),
    Borrowed { _loan: Loan },
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    /// A control plane that nothing has used before, and that ends with this value.
    pub async fn with(options: Options) -> Self {
        let plane = Plane::start(options.setup()).await;
        Self::on(plane.access.clone(), Tenure::Owned(Box::new(plane)), &options)
    }

    /// A control plane whose etcd and API server come from a [pool](crate::pool). It holds the same objects as a new
    /// one, and its controllers and scheduler are new.
    pub async fn shared(options: Options) -> Self {
        Self::borrowed(&pool::default_socket(), options).await
    }

    /// The same, from the pool with this socket.
    pub async fn borrowed(socket: &Path, options: Options) -> Self {
        let (access, loan) = pool::borrow(socket, &options.setup()).await.expect("borrow a control plane");
        Self::on(access, Tenure::Borrowed { _loan: loan }, &options)
    }

    fn on(access: Access, tenure: Tenure, options: &Options) -> Self {
        let folder = tempfile::Builder::new().prefix("taintgate-bed-").tempdir().expect("create a temporary folder");
        let anonymous = access.anonymous();
        let mut cluster = Self {
            api: access.as_admin(&anonymous),
            anonymous,
            url: access.url.clone(),
            kubeconfig: PathBuf::new(),
            controllers: Vec::new(),
            tenure,
            access,
            files: AtomicU32::new(0),
            _reaper: Reaper::of_folder(folder.path()),
            folder,
        };
        cluster.kubeconfig = cluster.write_kubeconfig(&cluster.url, &cluster.access.token, "default");
        cluster.controllers = cluster.start_controllers(options);
        cluster
    }

    /// A path in the cluster's folder that nothing else has, ending in `name`.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{}-{name}", self.files.fetch_add(1, Ordering::Relaxed)))
    }

    /// The folder with the API server's `tls.crt` and `tls.key`.
    pub fn credentials(&self) -> &Path {
        &self.access.credentials
    }

    /// Applies a YAML file of the repository.
    pub async fn apply_file(&self, path: &str) {
        plane::apply_file(&self.api, path).await;
    }

    /// Applies `crds/`, and waits until they are served.
    pub async fn install_crds(&self) {
        plane::install_crds(&self.api).await;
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
            "clusters": [{"name": "bed", "cluster": {"server": server, "certificate-authority": self.access.certificate()}}],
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
        let mut command = self.command(Kit::kubernetes().program("kubectl"));
        command.args(args);
        Output::of(command, input).await
    }

    pub async fn node(&self, name: &str) -> Value {
        self.api.get(&format!("{}/{name}", api::NODES)).await
    }

    pub fn kill_api_server(&self) {
        self.own_api_server().kill();
    }

    /// Starts the API server, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.revive(self.own_api_server()).await;
    }

    fn own_api_server(&self) -> &ApiServer {
        match &self.tenure {
            Tenure::Owned(plane) => &plane.api_server,
            Tenure::Borrowed { .. } => panic!("a shared API server cannot be stopped; use Cluster::with"),
        }
    }

    /// Starts a second API server, which can be killed while the first goes on.
    pub async fn another_api_server(&self) -> ApiServer {
        let server = ApiServer::new(Port::reserve(), &self.access);
        self.revive(&server).await;
        server
    }

    /// Starts an API server that does not run, and waits until it is ready.
    pub async fn revive(&self, server: &ApiServer) {
        server.start(&self.access, &self.scratch("kube-apiserver.log")).await;
    }

    fn start_controllers(&self, options: &Options) -> Vec<Process> {
        let start = |program: &str, flags: &[String]| {
            let mut command = self.access.setup.command(program, self.folder.path());
            command.arg("--kubeconfig").arg(&self.kubeconfig);
            command.args(["--bind-address=127.0.0.1", "--secure-port=0", "--leader-elect=false"]);
            command.args(["--kube-api-qps=500", "--kube-api-burst=1000"]).args(flags);
            Process::spawn(&mut command, &self.scratch(&format!("{program}.log")))
        };
        let Options { controllers, controller_manager_flags, scheduler, .. } = options;
        // With these grace periods a simulated kubelet needs no heartbeat.
        let mut flags =
            ["--flex-volume-plugin-dir=flex", "--node-monitor-grace-period=24h", "--node-startup-grace-period=24h"]
                .map(str::to_owned)
                .to_vec();
        flags.push(format!("--root-ca-file={}", self.access.certificate().display()));
        flags.push(format!("--controllers={}", controllers.join(",")));
        flags.extend_from_slice(controller_manager_flags);
        let manager = (!controllers.is_empty()).then(|| start("kube-controller-manager", &flags));
        manager.into_iter().chain(scheduler.then(|| start("kube-scheduler", &[]))).collect()
    }
}
