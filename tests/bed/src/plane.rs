//! An etcd and a kube-apiserver: the part of a control plane that is slow to start, and that tests can take turns on.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{
    Api,
    api::{self, text},
    guest::network,
    ports::Port,
    process::{Process, Reaper},
    repository, tls,
    tools::{Kit, kubernetes_minor},
    wait::found,
};

/// A start takes about five seconds of CPU, and on a machine that is also compiling it can take over a minute.
const LONGEST_START: Duration = Duration::from_secs(300);

/// All that makes one plane differ from another. The fields are those of [`crate::cluster::Options`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub install: bool,
    pub api_server_flags: Vec<String>,
    pub gogc: u32,
    pub real_pods: bool,
}

impl Setup {
    /// A command for one of the control plane's programs.
    pub fn command(&self, program: &str, folder: &Path) -> Command {
        let mut command = Command::new(Kit::kubernetes().program(program));
        command.env("GOGC", self.gogc.to_string()).env("GOMEMLIMIT", "6GiB").current_dir(folder);
        command
    }
}

/// What any process needs in order to use a plane.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Access {
    pub setup: Setup,
    pub url: String,
    /// The address at which etcd serves clients.
    pub etcd: String,
    /// An administrator's.
    pub token: String,
    /// The folder with the API server's certificate and keys.
    pub credentials: PathBuf,
}

impl Access {
    pub fn certificate(&self) -> PathBuf {
        self.credentials.join("tls.crt")
    }

    pub fn anonymous(&self) -> Api {
        Api::new(&self.url, &self.certificate())
    }

    pub fn as_admin(&self, anonymous: &Api) -> Api {
        anonymous.with_header("authorization", &format!("Bearer {}", self.token))
    }
}

/// One kube-apiserver on a plane's etcd.
pub struct ApiServer {
    /// A client with no credentials.
    pub anonymous: Api,
    process: Mutex<Option<Process>>,
    port: Port,
}

impl ApiServer {
    pub(crate) fn new(port: Port, access: &Access) -> Self {
        let anonymous = Api::new(&format!("https://{}", port.address()), &access.certificate());
        Self { anonymous, port, process: Mutex::new(None) }
    }

    pub fn kill(&self) {
        self.process.lock().expect("lock").take();
    }

    /// Starts it, and waits until it is ready.
    pub(crate) async fn start(&self, access: &Access, log: &Path) {
        let mut command = access.setup.command("kube-apiserver", &access.credentials);
        command.args([
            &format!("--etcd-servers=http://{}", access.etcd),
            &format!("--secure-port={}", self.port.number),
            &format!("--service-account-issuer={}", access.url),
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
        if access.setup.real_pods {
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
        let process = Process::spawn(command.args(&access.setup.api_server_flags), log);
        let admin = access.as_admin(&self.anonymous);
        let deadline = Instant::now() + LONGEST_START;
        while admin.try_get("/readyz").await.and(admin.try_get("/api/v1/namespaces/default").await).is_err() {
            assert!(process.status().is_none(), "kube-apiserver exited:\n{}", process.tail(10));
            assert!(Instant::now() < deadline, "kube-apiserver did not become ready:\n{}", process.tail(10));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        *self.process.lock().expect("lock") = Some(process);
    }
}

/// Dropping it ends its processes and removes its files.
pub(crate) struct Plane {
    pub access: Access,
    pub admin: Api,
    pub api_server: ApiServer,
    _etcd: Process,
    /// For clients, and for peers.
    _etcd_ports: [Port; 2],
    _folder: TempDir,
    _reaper: Reaper,
}

impl Plane {
    pub async fn start(setup: Setup) -> Self {
        let folder = tempfile::Builder::new().prefix("taintgate-plane-").tempdir().expect("create a temporary folder");
        let reaper = Reaper::of_folder(folder.path());
        let (port, etcd_ports) = (Port::reserve(), [(); 2].map(|()| Port::reserve()));
        let access = Access {
            setup,
            url: format!("https://{}", port.address()),
            etcd: etcd_ports[0].address(),
            token: format!("{:032x}", fastrand::u128(..)),
            credentials: folder.path().to_owned(),
        };
        write_credentials(&access);
        let etcd = start_etcd(&access, &etcd_ports[1]);
        let api_server = ApiServer::new(port, &access);
        api_server.start(&access, &folder.path().join("kube-apiserver.log")).await;
        let admin = access.as_admin(&api_server.anonymous);
        if access.setup.install {
            install_crds(&admin).await;
            apply_file(&admin, "deploy/base/namespace.yaml").await;
            apply_file(&admin, "deploy/base/rbac.yaml").await;
        }
        Self { access, admin, api_server, _etcd: etcd, _etcd_ports: etcd_ports, _folder: folder, _reaper: reaper }
    }
}

pub(crate) async fn apply_file(admin: &Api, path: &str) {
    let yaml = std::fs::read_to_string(repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    admin.apply_yaml(&yaml).await;
}

pub(crate) async fn install_crds(admin: &Api) {
    let mut paths = Vec::new();
    for file in std::fs::read_dir(repository("crds")).expect("read crds/") {
        let yaml = std::fs::read_to_string(file.expect("list crds/").path()).expect("read a CRD");
        for crd in api::documents(&yaml).iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            admin.apply(crd).await;
            paths.push(format!("/apis/taintgate.dev/v1alpha1/{}", text(&crd["spec"]["names"]["plural"])));
        }
    }
    for path in paths {
        found(&path, async || admin.try_get(&path).await.ok()).await;
    }
}

fn start_etcd(access: &Access, peer: &Port) -> Process {
    let (client, peer) = (format!("http://{}", access.etcd), format!("http://{}", peer.address()));
    let mut command = access.setup.command("etcd", &access.credentials);
    command.env("ETCD_UNSUPPORTED_ARCH", if cfg!(target_arch = "aarch64") { "arm64" } else { "" });
    command.args(["--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8589934592"]);
    // A shorter timeout makes the first election quicker, but the heartbeats that go with it keep an idle etcd busy.
    command.args(["--heartbeat-interval=100", "--election-timeout=500"]);
    command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client, "--listen-peer-urls", &peer]);
    command.args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")]);
    Process::spawn(&mut command, &access.credentials.join("etcd.log"))
}

fn write_credentials(access: &Access) {
    tls::write_certificate_with(&access.credentials, &[network::HOST, network::KUBERNETES_SERVICE]);
    let signing = rcgen::KeyPair::generate().expect("make a key");
    let files = [
        ("sa.key", signing.serialize_pem()),
        ("sa.pub", signing.public_key_pem()),
        ("tokens.csv", format!("{},admin,admin,system:masters\n", access.token)),
    ];
    for (name, contents) in files {
        std::fs::write(access.credentials.join(name), contents).expect("write credentials");
    }
}
