//! Machines' BMCs, as sushy-tools emulates them on loopback, and what a kubelet does with the pods of power fencing.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use taintgate_e2e::prelude::*;
use taintgate_testbed::{
    Api,
    history::Task,
    kubelet::Kubelet,
    ports::Port,
    process::{Output, Process},
    repository, tls,
    tools::redfish,
};

use crate::lab::Lab;

pub const PASSWORD: &str = "op3n $(sesame)";
const PASSWORD_HASH: &str = "$2b$04$9t6.8.2Psk3Y1kKSy2Cw3.1yyxD1IkC7rhvZ7koB2xbUwi9tvAh.K";
pub const TEMPLATE: &str = "fence-redfish";
pub const JOBS: &str = "/apis/batch/v1/namespaces/taintgate/jobs";

pub struct Bmc {
    agent: PathBuf,
    folder: PathBuf,
    port: Port,
    emulator: Process,
    log: Arc<Mutex<Log>>,
    _kubelets: Task,
}

#[derive(Default)]
struct Log {
    /// Each pod that ran, as `ACTION SECRET`.
    actions: Vec<String>,
    printed: String,
    /// Pods of this action do not start.
    held: &'static str,
}

fn system(machine: usize) -> String {
    format!("00000000-0000-4000-8000-{machine:012}")
}

impl Bmc {
    /// Starts four machines that are on, and applies the example's PodTemplate.
    pub async fn start(lab: &Lab) -> Self {
        let tools = redfish::locate().unwrap_or_else(|error| panic!("{error:#}"));
        let (folder, port) = (lab.scratch("bmc"), Port::reserve());
        tls::write_certificate(&folder);
        let systems: Vec<_> =
            (0..4).map(|n| json!({"uuid": system(n), "name": format!("m{n}"), "power_state": "On"})).collect();
        // The emulator would take up to eleven seconds for each change.
        let config = format!(
            "import random\nrandom.randint = min\nSUSHY_EMULATOR_STATE_DIR = '.'\nSUSHY_EMULATOR_AUTH_FILE = 'users'\n\
             SUSHY_EMULATOR_FAKE_SYSTEMS = {}\n",
            json!(systems)
        );
        fs::write(folder.join("config"), config).unwrap();
        fs::write(folder.join("users"), format!("fence:{PASSWORD_HASH}\n")).unwrap();
        let mut emulator = Command::new(tools.join(redfish::EMULATOR));
        emulator.current_dir(&folder).env("TMPDIR", &folder).arg("--config").arg(folder.join("config"));
        emulator.args(["--fake", "--interface=127.0.0.1", "--ssl-certificate=tls.crt", "--ssl-key=tls.key"]);
        let emulator = Process::spawn(emulator.arg(format!("--port={}", number(&port.address()))), &folder.join("log"));
        emulator.logs("Running on").await;

        let example = api::documents(&fs::read_to_string(repository("examples/fence-redfish.yaml")).unwrap());
        lab.api.create(&example[0]).await;
        let (agent, log) = (tools.join(redfish::AGENT), Arc::default());
        let kubelets = Task::spawn(run_pods(lab.api.clone(), agent.clone(), folder.clone(), Arc::clone(&log)));
        Self { agent, folder, port, emulator, log, _kubelets: kubelets }
    }

    /// As an editor on Windows would save them.
    pub fn parameters(&self, machine: usize) -> String {
        let (port, system) = (number(&self.port.address()), system(machine));
        format!(
            "\u{feff}ip=127.0.0.1\r\nipport={port}\r\nusername=fence\r\npassword={PASSWORD}\r\nsystems_uri=/redfish/v1/Systems/{system}"
        )
    }

    pub async fn wire(&self, lab: &Lab, node: &str, parameters: &str) {
        let metadata = json!({"name": format!("{TEMPLATE}-{node}"), "namespace": "taintgate"});
        let data = json!({"parameters": BASE64_STANDARD.encode(parameters)});
        lab.api.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})).await;
    }

    /// Runs the fence agent as a person would, and returns what it printed.
    pub async fn by_hand(&self, machine: usize, action: &str) -> String {
        let input = format!("{}\naction={action}\n", self.parameters(machine).trim_start_matches('\u{feff}'));
        Output::of(command(&self.agent, &self.folder), &input).await.stdout.trim().to_owned()
    }

    /// How often the machine was told to change its power.
    pub fn orders(&self, machine: usize) -> usize {
        self.emulator.log().matches(&format!("POST /redfish/v1/Systems/{}/Actions", system(machine))).count()
    }

    pub fn actions(&self, node: &str) -> Vec<String> {
        let ending = format!(" {TEMPLATE}-{node}");
        self.log
            .lock()
            .unwrap()
            .actions
            .iter()
            .filter_map(|action| action.strip_suffix(&ending))
            .map(str::to_owned)
            .collect()
    }

    /// The logs of all pods.
    pub fn printed(&self) -> String {
        self.log.lock().unwrap().printed.clone()
    }

    /// Makes another of the package's agents the template's command. It is given no address.
    pub async fn use_agent(&self, lab: &Lab, agent: &str) {
        let (tools, script) = (self.agent.parent().unwrap().display(), self.folder.join(agent));
        let run = format!(
            "PYTHONPATH={tools}/debian/usr/share/fence exec {tools}/python/bin/python {tools}/debian/usr/sbin/{agent}"
        );
        // Whatever the script decides, the agent gets to do nothing but describe itself.
        let guard = format!("read line; [ \"$line\" = action=metadata ] || exit 1; echo \"$line\" | ({run})");
        fs::write(&script, format!("#!/bin/sh\n{guard}\n")).unwrap();
        fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("/api/v1/namespaces/taintgate/podtemplates/{TEMPLATE}");
        let mut containers = lab.api.get(&path).await["template"]["spec"]["containers"].take();
        (containers[0]["command"], containers[0]["args"]) = (json!([script]), Value::Null);
        lab.api.patch(&path, &json!({"template": {"spec": {"containers": containers}}})).await;
    }

    pub fn hold(&self, action: &'static str) {
        self.log.lock().unwrap().held = action;
    }
}

pub fn number(address: &str) -> String {
    address.rsplit(':').next().unwrap().to_owned()
}

fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("REQUESTS_CA_BUNDLE", folder.join("tls.crt"));
    command
}

async fn run_pods(admin: Api, agent: PathBuf, folder: PathBuf, log: Arc<Mutex<Log>>) {
    let (mut started, mut running) = (BTreeSet::new(), Vec::new());
    loop {
        let pods = admin.try_get("/api/v1/namespaces/taintgate/pods?labelSelector=taintgate.dev/power-job").await;
        for pod in items(&pods.unwrap_or_default()["items"]).iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let action = text(&pod["spec"]["containers"][0]["env"][0]["value"]);
            if log.lock().unwrap().held != action && started.insert(api::name(pod).to_owned()) {
                running.push(Task::spawn(run_pod(
                    admin.clone(),
                    pod.clone(),
                    agent.clone(),
                    folder.clone(),
                    Arc::clone(&log),
                )));
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Runs the pod's own command, with files of this machine in place of its mounts.
async fn run_pod(admin: Api, pod: Value, agent: PathBuf, folder: PathBuf, log: Arc<Mutex<Log>>) {
    let (container, node) = (&pod["spec"]["containers"][0], text(&pod["spec"]["nodeName"]));
    let (action, secret) =
        (text(&container["env"][0]["value"]), text(&pod["spec"]["volumes"][0]["secret"]["secretName"]));
    log.lock().unwrap().actions.push(format!("{action} {secret}"));
    let [parameters, report] = ["parameters", "report"].map(|file| folder.join(format!("{}.{file}", api::name(&pod))));
    if let Some(data) =
        admin.get(&format!("/api/v1/namespaces/taintgate/secrets/{secret}")).await["data"]["parameters"].as_str()
    {
        fs::write(&parameters, BASE64_STANDARD.decode(data).unwrap()).unwrap();
    }
    let words = items(&container["command"]).iter().chain(items(&container["args"])).map(text);
    let mut words =
        words.map(|word| word.replace("$$", "$").replace("/usr/sbin/fence_redfish", agent.to_str().unwrap()));
    let mut shell = command(Path::new(&words.next().unwrap()), &folder);
    shell.args(words).env("FENCE_ACTION", action).env("FENCE_PARAMETERS", parameters).env("FENCE_REPORT", &report);
    shell.env("FENCE_NOT_AFTER", text(&container["env"][1]["value"]));
    let output = Output::of(shell, "").await;
    log.lock().unwrap().printed.push_str(&[output.stdout, output.stderr].concat());

    let ending = json!({"exitCode": output.code, "message": fs::read_to_string(report).unwrap_or_default()});
    let state = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": ending}});
    let status =
        json!({"phase": if output.code == Some(0) { "Succeeded" } else { "Failed" }, "containerStatuses": [state]});
    let (kubelet, path) = (Kubelet::new(&admin, node), api::pod_path(&pod));
    // The API server may not have linked the pod to its node yet.
    while kubelet.api.try_patch(&format!("{path}/status"), &json!({"status": status})).await.is_err() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
