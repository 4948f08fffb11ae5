//! The Job that runs a fence agent, and the one word in which it reports.
//!
//! A fence agent takes its parameters on standard input, and prints addresses and mistyped lines when it fails. So a
//! shell feeds it the node's Secret, keeps its output, and passes on nothing but one of [`Report`]'s words.

use std::{fmt, time::Duration};

use serde_json::{Value, json};
use taintgate_base::{
    Time,
    job::{Draft, is_over, list},
};

/// On a Job's pod: the Job's name.
pub const LABEL: &str = "taintgate.dev/power-job";
const MOUNT: &str = "/run/taintgate-power";

/// The PodTemplate that says where the controller may run. A Job whose own template names no place runs there too.
pub const PLACEMENT: &str = "taintgate-fence-placement";

/// `$1` is the agent, and the rest are parameters for every node. The exit code 2 alone could be the shell's or Python's.
///
/// An agent that cuts a machine off from its network or storage says "OFF" of one that runs. Its metadata shows it by
/// an action `on` that is automatic. `fence_azure_arm` does the same by a parameter, which its metadata does not show.
const SCRIPT: &str = r#"
report() { echo "$1"; printf %s "$1" > "$FENCE_REPORT"; exit "$2"; }
[ -s "$FENCE_PARAMETERS" ] || report no-parameters 1
agent=$1
shift
command -v "$agent" > /dev/null || report no-agent 1
parameters() { printf '%s\n' "$@"; sed '1s/^\xEF\xBB\xBF//' "$FENCE_PARAMETERS"; printf '\naction=%s\n' "$FENCE_ACTION"; }
metadata=$(echo action=metadata | "$agent" 2> /dev/null)
case "$metadata" in *"<resource-agent"*) ;; *) report no-metadata 1 ;; esac
[ -z "$(printf '%s\n' "$metadata" | sed -n '/<action name="on".*automatic="1"/p')" ] || report no-power 1
[ -z "$(parameters "$@" | sed -n '/^[[:space:]]*network[-_]fencing/p')" ] || report no-power 1
[ "$FENCE_ACTION" = status ] || [ "$(date +%s)" -le "$FENCE_NOT_AFTER" ] || report expired 1
said=$(parameters "$@" | "$agent" 2>&1)
case "$FENCE_ACTION $? $said" in
  "status 2 "*"Status: OFF"*) report off 0 ;;
  "status 0 "*"Status: ON"*) report on 0 ;;
  "off 0 "*"Powered OFF"*) report switched-off 0 ;;
  "off 0 "* | "on 0 "*) report done 0 ;;
  *"Timed out waiting to power"*) report stuck 1 ;;
  *CERTIFICATE_VERIFY_FAILED*) report untrusted 1 ;;
  *"Max retries"* | *"timed out"*) report unreachable 1 ;;
esac
report failed 1
"#;

/// For how long after it was ordered a Job may begin to switch a machine. Deleting the Job is not enough to recall the
/// order, since its kubelet may have lost the API server.
pub fn order_life(timeout: Duration) -> Duration {
    timeout.min(Duration::from_secs(30))
}

/// A fence agent's action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Off,
    Status,
    On,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Report {
    Off,
    On,
    /// The action `off` found the machine on.
    SwitchedOff,
    Done,
    NoParameters,
    NoAgent,
    NoMetadata,
    NoPower,
    Expired,
    Stuck,
    Untrusted,
    Unreachable,
    Failed,
    /// The Job ended, and its pod left no word.
    Nothing,
}

impl Report {
    /// From a container's termination message.
    pub fn read(word: &str) -> Self {
        match word {
            "off" => Self::Off,
            "on" => Self::On,
            "switched-off" => Self::SwitchedOff,
            "done" => Self::Done,
            "no-metadata" => Self::NoMetadata,
            "no-power" => Self::NoPower,
            "expired" => Self::Expired,
            "no-parameters" => Self::NoParameters,
            "no-agent" => Self::NoAgent,
            "stuck" => Self::Stuck,
            "untrusted" => Self::Untrusted,
            "unreachable" => Self::Unreachable,
            "failed" => Self::Failed,
            _ => Self::Nothing,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum JobState {
    #[default]
    Absent,
    /// It is absent, and cannot be made for this reason.
    Unrunnable(String),
    Running,
    Ended(Report),
}

impl JobState {
    /// Of a stored Job. A pod's word counts at once, since a sidecar may keep the Job from ending.
    pub fn of(job: &Value, pods: &[Value]) -> Self {
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let own = pods.iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]);
        let ending = own.flat_map(|pod| items(&pod["status"]["containerStatuses"])).find(|container| {
            container["name"] == job["spec"]["template"]["spec"]["containers"][0]["name"]
                && container["state"]["terminated"].is_object()
        });
        match ending {
            Some(container) => {
                Self::Ended(Report::read(container["state"]["terminated"]["message"].as_str().unwrap_or_default()))
            }
            // Its deadline and the caller's timeout fall together. The caller tells of that, whichever comes first.
            None if items(&job["status"]["conditions"]).iter().any(|one| one["reason"] == "DeadlineExceeded") => {
                Self::Running
            }
            None if is_over(job) => Self::Ended(Report::Nothing),
            None => Self::Running,
        }
    }
}

/// The name of a node's Secret. It follows from the Node's name, which a kubelet cannot choose.
pub fn secret(pod_template: &str, node: &str) -> String {
    format!("{pod_template}-{node}")
}

/// One action on one node's machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    pub verb: Verb,
    pub node: String,
    pub pod_template: String,
}

impl Job {
    pub fn secret(&self) -> String {
        secret(&self.pod_template, &self.node)
    }

    /// The cause and the fix, if the report is of a failure.
    pub fn explain(&self, report: Report) -> Option<String> {
        let (secret, template) = (self.secret(), &self.pod_template);
        let why = match report {
            Report::Off | Report::On | Report::SwitchedOff | Report::Done => return None,
            Report::NoMetadata => {
                format!(
                    "the command of the PodTemplate {template} gives no metadata; use one of ClusterLabs' fence agents"
                )
            }
            Report::NoPower => {
                "it cuts the machine's network or storage and not its power, which proves nothing; use another"
                    .to_owned()
            }
            Report::Expired => {
                "its pod began too late each time; pull its image beforehand, and check the nodes' clocks".to_owned()
            }
            Report::NoParameters => format!("the Secret {secret} is missing, or has no entry `parameters`"),
            Report::NoAgent => format!("the image of the PodTemplate {template} lacks its command"),
            Report::Stuck => "the machine's power did not change in time; raise the parameter power_timeout".to_owned(),
            Report::Untrusted => "the device's certificate is not trusted; give the pod its authority".to_owned(),
            Report::Unreachable => format!("the device does not answer; check the address in the Secret {secret}"),
            Report::Failed => format!("check the user, the password and the other parameters in the Secret {secret}"),
            Report::Nothing => format!("its pod did not run to its end; see: kubectl describe job {}", self.name),
        };
        Some(format!("the fence agent's action {} failed: {why}", self.verb))
    }

    /// The Job object, from the stored PodTemplate and that of [`PLACEMENT`], for an order that is given `now`.
    pub fn manifest(&self, stored: &Value, placement: &Value, now: Time, timeout: Duration) -> Result<Value, String> {
        let flaw = |what: &str| format!("the PodTemplate {} {what}", self.pod_template);
        let mut pod = Draft::of(stored);
        let container = pod.spec().pointer_mut("/containers/0").ok_or_else(|| flaw("has no container"))?;
        let (command, parameters) =
            (list(&mut container["command"]).clone(), std::mem::take(list(&mut container["args"])));
        if command.len() != 1 || !parameters.iter().all(|parameter| parameter.as_str().is_some_and(is_parameter)) {
            return Err(flaw("must have the fence agent alone as its command, and only NAME=VALUE as its args"));
        }
        // Kubernetes would expand `$(`.
        container["command"] = json!(["/bin/sh", "-c", SCRIPT.replace('$', "$$"), "taintgate"]);
        container["args"] = [command, parameters].concat().into();
        container["terminationMessagePath"] = json!("/dev/termination-log");
        container["terminationMessagePolicy"] = json!("File");
        let variables = [
            ("FENCE_ACTION", self.verb.to_string()),
            ("FENCE_NOT_AFTER", ((now + order_life(timeout)).0 / 1000).to_string()),
            ("FENCE_PARAMETERS", format!("{MOUNT}/parameters")),
            ("FENCE_REPORT", "/dev/termination-log".to_owned()),
        ];
        list(&mut container["env"]).extend(variables.map(|(name, value)| json!({"name": name, "value": value})));
        list(&mut container["volumeMounts"])
            .push(json!({"name": "taintgate-power", "mountPath": MOUNT, "readOnly": true}));

        let spec = pod.spec();
        if spec["nodeName"] == self.node {
            return Err(flaw("names the very node to be switched; remove its nodeName"));
        }
        // The kubelet that runs the Job can read the Secret, and can report what it likes.
        if [&spec["nodeName"], &spec["nodeSelector"], &spec["affinity"]["nodeAffinity"]]
            .iter()
            .all(|place| place.is_null())
        {
            let mut usual = placement["template"]["spec"].clone();
            spec["nodeSelector"] = usual["nodeSelector"].take();
            list(&mut spec["tolerations"]).append(list(&mut usual["tolerations"]));
        }
        let secret = json!({"secretName": self.secret(), "optional": true});
        list(&mut spec["volumes"]).push(json!({"name": "taintgate-power", "secret": secret}));
        // A Job is ended when its action is no longer wanted.
        spec["terminationGracePeriodSeconds"] = json!(1);
        pod.require_node("NotIn", &self.node);
        let mut job = pod.into_job(&self.name, LABEL, Duration::from_secs(3600));
        job["spec"]["activeDeadlineSeconds"] = json!(timeout.as_secs().max(1));
        Ok(job)
    }
}

fn is_parameter(text: &str) -> bool {
    !text.starts_with('-') && text.contains('=')
}
