//! The shipped binaries, run against a cluster.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::OnceLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Cluster,
    api::text,
    eventually,
    ports::Port,
    process::{Process, Signal},
    repository, tls,
};

/// The path of `taintgate` or `kubectl-ntp`: in the folder `TAINTGATE_BIN` if that is set, else built first.
pub fn binary(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = || std::env::var_os("TAINTGATE_BIN").map_or_else(|| build(&["--workspace", "--bins"]), PathBuf::from);
    FOLDER.get_or_init(folder).join(name)
}

/// A command for cargo in the repository. What an outer cargo has set about its own package would force rebuilds.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    let inherited = |key: &String| key.starts_with("CARGO_PKG_") || key.starts_with("CARGO_MANIFEST_");
    std::env::vars().map(|(key, _)| key).filter(inherited).for_each(|key| _ = cargo.env_remove(key));
    cargo.current_dir(repository(""));
    cargo
}

/// Runs `cargo build` with these arguments, and returns the folder that holds `taintgate`.
pub fn build(args: &[&str]) -> PathBuf {
    let mut command = cargo();
    command
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(args)
        .stderr(std::process::Stdio::inherit());
    let output = command.output().expect("run cargo");
    assert!(output.status.success(), "cannot build taintgate");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    let mut programs = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    programs
        .find(|path| path.ends_with("taintgate"))
        .and_then(|path| Some(path.parent()?.to_owned()))
        .expect("the binary")
}

/// A component of `taintgate` that runs, with its metrics on loopback. Its log is printed if the test fails.
pub struct Operator {
    process: Process,
    metrics: Port,
}

impl Deref for Operator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Operator {
    /// Starts `taintgate ARGS --kubeconfig ...`, and does not wait for it.
    pub fn spawn(cluster: &Cluster, kubeconfig: &Path, args: &[&str]) -> Self {
        Self::spawn_program(cluster, &binary("taintgate"), kubeconfig, args)
    }

    /// The same for any program with these flags.
    pub fn spawn_program(cluster: &Cluster, program: &Path, kubeconfig: &Path, args: &[&str]) -> Self {
        let mut command = cluster.command(program);
        command.args(args);
        Self::of(command, kubeconfig, &cluster.scratch("taintgate.log"))
    }

    /// The same for a command that is ready but for these flags.
    pub fn of(mut command: Command, kubeconfig: &Path, log: &Path) -> Self {
        let metrics = Port::reserve();
        command.arg("--kubeconfig").arg(kubeconfig).args(["--metrics-addr", &metrics.address()]);
        Self { process: Process::spawn(command.env("KUBECONFIG", kubeconfig), log), metrics }
    }

    /// Starts the operator under the RBAC of `deploy/`, talking to `server`, and waits until it is ready.
    pub async fn start(cluster: &Cluster, server: &str, args: &[&str]) -> Self {
        Self::spawn(cluster, &cluster.operator_kubeconfig(server).await, args).ready().await
    }

    pub async fn ready(self) -> Self {
        let probe = async || {
            assert!(self.status().is_none(), "taintgate exited");
            self.http("/readyz").await.0
        };
        eventually("taintgate to be ready", 200, probe).await;
        self
    }

    /// The status and body of a GET on the metrics address. The status is 0 if nothing answers.
    pub async fn http(&self, path: &str) -> (u16, String) {
        let exchange = async {
            let mut stream = tokio::net::TcpStream::connect(self.metrics.address()).await.ok()?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.ok()?;
            Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.to_owned()))
        };
        exchange.await.unwrap_or_default()
    }

    /// The value of a series, written as in `name{label="value"}`.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        self.http("/metrics")
            .await
            .1
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn metrics_address(&self) -> String {
        self.metrics.address()
    }

    pub async fn is_leader(&self) -> bool {
        self.metric("taintgate_leader").await == Some(1.0)
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit().await
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the end of taintgate's log\n{}\n---", self.tail(30));
        }
    }
}

impl Cluster {
    /// A kubeconfig for the operator's ServiceAccount.
    pub async fn operator_kubeconfig(&self, server: &str) -> PathBuf {
        self.write_kubeconfig(server, &self.token("taintgate", "taintgate").await, "taintgate")
    }
}

/// A port and a certificate for the operator's webhook.
pub struct Webhook {
    pub url: String,
    pub folder: PathBuf,
    address: String,
    _port: Port,
}

impl Webhook {
    pub fn new(cluster: &Cluster) -> Self {
        let (port, folder) = (Port::reserve(), cluster.scratch("webhook"));
        tls::write_certificate(&folder);
        Self { url: format!("https://{}", port.address()), folder, address: port.address(), _port: port }
    }

    /// The flags that make the operator serve it.
    pub fn flags(&self) -> [&str; 4] {
        ["--webhook-addr", &self.address, "--webhook-cert-dir", self.folder.to_str().expect("a UTF-8 path")]
    }

    /// A client that trusts the present certificate.
    pub fn client(&self) -> crate::Api {
        crate::Api::new(&self.url, &self.folder.join("tls.crt"))
    }

    fn client_config(&self, path: &str) -> Value {
        let certificate = std::fs::read(self.folder.join("tls.crt")).expect("read tls.crt");
        json!({"url": format!("{}{path}", self.url), "caBundle": BASE64_STANDARD.encode(certificate)})
    }

    /// Sends here what one of the chart's objects would send to its Service.
    pub fn take_calls_of(&self, object: &mut Value) {
        for entry in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            entry["clientConfig"] = self.client_config(text(&entry["clientConfig"]["service"]["path"]));
        }
    }

    /// A MutatingWebhookConfiguration that sends Node creations here, and fails open.
    pub fn configuration(&self) -> Value {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": "taintgate"},
            "webhooks": [{
                "name": "nodes.taintgate.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
                "clientConfig": self.client_config("/mutate-node"),
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}],
            }],
        })
    }
}
