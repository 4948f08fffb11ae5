//! The NodeTaintPolicy spec.

use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{schema, selector::LabelSelector, status::NodeTaintPolicyStatus};

/// The taint to keep, the nodes to keep it on, and what those nodes wait for. All requirements must hold before a
/// node is released. Every field is optional and can be edited.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "taintgate.dev",
    version = "v1alpha1",
    kind = "NodeTaintPolicy",
    plural = "nodetaintpolicies",
    shortname = "ntp",
    status = "NodeTaintPolicyStatus",
    doc = "NodeTaintPolicy keeps nodes tainted until what workloads need there is ready.",
    printcolumn = r#"{"name":"Taint","type":"string","jsonPath":".status.taint"}"#,
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes.matched"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.nodes.ready"}"#,
    printcolumn = r#"{"name":"Tainted","type":"integer","jsonPath":".status.nodes.tainted"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.summary"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Waiting-For","type":"string","jsonPath":".status.waitingFor"}"#,
    validation = Rule::new(
        "(has(self.spec.taint) && has(self.spec.taint.key) && self.spec.taint.key != '') \
         || (size(self.metadata.name) <= 63 && self.metadata.name != 'fencing')"
    ).message("set spec.taint.key: the default, taintgate.dev/<name>, needs a name of at most 63 characters \
               other than 'fencing'"),
    validation = Rule::new(
        "!has(self.spec.publishCondition) || !self.spec.publishCondition || size(self.metadata.name) <= 63"
    ).message("spec.publishCondition needs a policy name of at most 63 characters; shorten the name"),
)]
#[x_kube(
    validation = Rule::new(
        "self.mode != 'Always' || (has(self.nodeSelector) \
         && ((has(self.nodeSelector.matchLabels) && size(self.nodeSelector.matchLabels) > 0) \
         || (has(self.nodeSelector.matchExpressions) && size(self.nodeSelector.matchExpressions) > 0)))"
    ).message("mode Always would taint every node for good; set nodeSelector"),
    validation = Rule::new(
        "self.mode != 'Always' || ((!has(self.daemonSets) || size(self.daemonSets) == 0) \
         && (!has(self.daemonSetSelectors) || size(self.daemonSetSelectors) == 0) \
         && (!has(self.pods) || size(self.pods) == 0) && (!has(self.conditions) || size(self.conditions) == 0) \
         && (!has(self.csiDrivers) || size(self.csiDrivers) == 0) \
         && (!has(self.resources) || size(self.resources) == 0) && (!has(self.devices) || size(self.devices) == 0) \
         && !has(self.nodeLabels) && (!has(self.jobs) || size(self.jobs) == 0))"
    ).message("mode Always waits for nothing; remove daemonSets, daemonSetSelectors, pods, conditions, csiDrivers, \
               resources, devices, nodeLabels and jobs"),
    validation = Rule::new("self.mode != 'Always' || !has(self.earlyPods)")
        .message("mode Always waits for nothing, so no pod is early; remove earlyPods"),
    validation = Rule::new(
        "self.mode == 'Always' || !has(self.taint) || !has(self.taint.effect) || self.taint.effect != 'NoExecute' \
         || (has(self.retaint) && has(self.retaint.after) && has(self.retaint.max))"
    ).message("taint.effect NoExecute evicts running pods; set retaint.after and retaint.max to say how soon and \
               on how many nodes"),
)]
#[serde(rename_all = "camelCase")]
pub struct NodeTaintPolicySpec {
    /// The taint that a held node carries. Default: taintgate.dev/<name>:NoSchedule. On the selected nodes the
    /// operator owns this key and effect, whoever set it, so a node pool may pre-set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taint: TaintSpec,

    /// Narrows the policy to the nodes with these labels. Default: all nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: LabelSelector,

    /// DaemonSets that must have a Ready pod on the node. Each is awaited only on the nodes where it would run, and
    /// must tolerate the taint. When any is listed, the other requirements apply only where one of these does. At
    /// most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub daemon_sets: Vec<DaemonSetRef>,

    /// DaemonSets chosen by their own labels. Each acts as an optional entry of daemonSets. At most 32 selectors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub daemon_set_selectors: Vec<DaemonSetSelector>,

    /// Pods that must be Ready on the node, whatever owns them. A Job's pod counts once it has succeeded. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub pods: Vec<PodsRef>,

    /// Node conditions that must hold. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub conditions: Vec<ConditionRef>,

    /// AllOf (default): every entry of conditions must hold. AnyOf: one is enough. Other requirements always hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub condition_policy: ConditionPolicy,

    /// CSI drivers that the node's CSINode must list, such as ebs.csi.aws.com. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::keys")]
    pub csi_drivers: Vec<String>,

    /// Resources of which the node must have some allocatable, such as nvidia.com/gpu. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::keys")]
    pub resources: Vec<String>,

    /// Devices of which the node must have enough, such as eight GPUs. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub devices: Vec<DevicesRef>,

    /// Labels that the node must come to have. Unlike nodeSelector, this is a requirement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_labels: LabelSelector,

    /// Jobs that must succeed on a new node. They run in order, once every other requirement is met, and never on a node
    /// that is in service. They need the chart's jobs.enabled. At most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub jobs: Vec<JobRef>,

    /// Continuous: the taint returns when a requirement fails. Startup: a released node stays released until it
    /// reboots. Always: the selected nodes keep the taint (dedicated nodes); needs nodeSelector and takes no
    /// requirements.
    #[serde(default)]
    pub mode: Mode,

    /// How long the requirements must hold, unbroken, before a held node is released. Default: 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub release_delay: Option<String>,

    /// Limits on tainting a running node. They do not apply to a node that joins, reboots or comes under the policy by
    /// a change of its own. With the effect NoExecute, after and max are required, and govern those nodes too, except a
    /// newly joined one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retaint: Retaint,

    /// What happens when a node has been held for too long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Timeout,

    /// Find the pods that started on a node before the gate first opened in its boot, as bound pods do after a reboot.
    /// Without this, no workload pod is read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub early_pods: Option<EarlyPods>,

    /// Also keep a Node condition of type taintgate.dev/<name>, which is False while the node waits. It is removed
    /// with the policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub publish_condition: bool,

    /// Have the webhook add this policy's tolerations to the DaemonSets that it awaits, whenever one is created or
    /// updated. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inject_tolerations: Option<bool>,

    /// Fill the status with what would happen, and touch no node. Turning it on cleans up as deleting the policy does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

/// A taint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaintSpec {
    /// Default: taintgate.dev/<name>. Keys under kubernetes.io and k8s.io are refused, except readiness.k8s.io/ and
    /// *.cluster-autoscaler.kubernetes.io/.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::taint_key")]
    pub key: String,

    /// Default: empty. Policies that share a key and effect on a node must agree on the value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::taint_value")]
    pub value: String,

    /// NoSchedule (default), PreferNoSchedule or NoExecute. NoExecute evicts running pods, so a gate with it needs
    /// retaint.after and retaint.max.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effect: Effect,
}

/// A DaemonSet to wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSetRef {
    /// The DaemonSet's namespace.
    #[schemars(schema_with = "schema::namespace")]
    pub namespace: String,

    /// The DaemonSet's name.
    #[schemars(schema_with = "schema::object_name")]
    pub name: String,

    /// Skip it in a cluster that lacks it. Otherwise new nodes are held while it is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,

    /// Wait on every selected node, also where the DaemonSet does not match, or exist, yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub everywhere: bool,
}

/// DaemonSets to wait for, by label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSetSelector {
    /// Their namespace. It is required, so that a tenant's label cannot close a cluster.
    #[schemars(schema_with = "schema::namespace")]
    pub namespace: String,

    /// The labels of the DaemonSets themselves, not of their pods. Default: all in the namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,

    /// Hold every selected node until at least one of them targets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub everywhere: bool,
}

/// Pods to wait for. One Ready pod on the node is enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodsRef {
    /// The pods' namespace.
    #[schemars(schema_with = "schema::namespace")]
    pub namespace: String,

    /// The pods' labels. Default: any pod in the namespace.
    #[serde(default)]
    pub selector: LabelSelector,
}

/// A Node condition to wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.status) || has(self.messageExcludes)")
    .message("set status, messageExcludes or both"))]
#[serde(rename_all = "camelCase")]
pub struct ConditionRef {
    /// The condition's type, such as Ready or KernelDeadlock.
    #[serde(rename = "type")]
    #[schemars(schema_with = "schema::key")]
    pub kind: String,

    /// The status it must have: "True", "False" or "Unknown", in quotes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<ConditionStatus>,

    /// A substring that the condition's message must not contain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub message_excludes: Option<String>,

    /// What a node without this condition does: Hold (default) or Pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_absent: IfAbsent,

    /// The condition counts as unmet once its lastHeartbeatTime is this old. Most reporters renew that time every
    /// five minutes. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::positive_duration")]
    pub max_age: Option<String>,
}

/// Devices to wait for. With both a resource and a driver, either may have enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.resource) || has(self.driver)").message("set resource, driver or both"),
    validation = Rule::new("!has(self.atLeast) || !has(self.atLeastFromLabel)")
        .message("set atLeast or atLeastFromLabel, and not both"),
)]
#[serde(rename_all = "camelCase")]
pub struct DevicesRef {
    /// The resource to count among the Node's allocatable ones, such as nvidia.com/gpu.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::key")]
    pub resource: Option<String>,

    /// The DRA driver whose devices to count in the node's ResourceSlices, such as gpu.nvidia.com. Tainted devices and
    /// incomplete pools do not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::object_name")]
    pub driver: Option<String>,

    /// How many there must be. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::between::<1, 1_000_000>")]
    pub at_least: Option<u32>,

    /// The node's label that says how many there must be, such as karpenter.k8s.aws/instance-gpu-count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::key")]
    pub at_least_from_label: Option<String>,
}

/// A Job to run on each new node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobRef {
    /// The name of a PodTemplate in the operator's --jobs-namespace. It runs once for each Node, whichever policies name it.
    #[schemars(schema_with = "schema::object_name")]
    pub pod_template: String,

    /// How often to run it again after a failure. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::between::<0, 10>")]
    pub retries: Option<u32>,
}

/// Limits on tainting a running node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retaint {
    /// How long a failure must last. Default: 2m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub after: Option<String>,

    /// How many of the matched nodes may be tainted in this way at once: a count, or a share that is rounded up.
    /// Default: 20%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::count_or_share")]
    pub max: Option<IntOrString>,

    /// Another taint key for these nodes, because autoscalers treat startup and status taints differently.
    /// Default: taint.key.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "schema::taint_key")]
    pub key: String,
}

/// The end of a long hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeout {
    /// How long a hold may last, counted from its start. Default: 15m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::duration")]
    pub after: Option<String>,

    /// Hold (default): keep the taint and report the node as stalled. Release: let the node go; it is not held again
    /// until its requirements have been met once, or it reboots. Replace: delete the Karpenter NodeClaim of a node that was never
    /// released, one at a time and at most three in a row. That needs the chart's replace.enabled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: TimeoutAction,
}

/// What to do about pods that started early.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EarlyPods {
    /// Report (default): give each an Event, and count it. Evict: also evict it once the gate has opened, within its
    /// disruption budget, if a controller will replace it and it does not run to completion. Evict needs the chart's earlyPods.evict.enabled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: EarlyPodAction,

    /// The pods' labels. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,

    /// The labels of their namespaces. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_selector: LabelSelector,

    /// Also evict pods on the host's network. They use no CNI, so by default they are only reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: bool,

    /// The most evictions a minute, over the whole cluster. They are evenly spaced. Default: 30.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::between::<1, 6000>")]
    pub max_per_minute: Option<u32>,
}

/// Declares a string enum whose first variant is the default, and which prints as it is written.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $first:ident $(, $rest:ident)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $name { #[default] $first $(, $rest)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    stringify!($first) => Ok(Self::$first),
                    $(stringify!($rest) => Ok(Self::$rest),)*
                    _ => Err(format!("{text:?} is not one of {}", stringify!($first $(, $rest)*))),
                }
            }
        }
    };
}

choice!(
    /// What a taint does to pods that do not tolerate it.
    Effect { NoSchedule, PreferNoSchedule, NoExecute }
);
choice!(
    /// When a policy holds a node.
    Mode { Continuous, Startup, Always }
);
choice!(
    /// How the entries of `conditions` combine.
    ConditionPolicy { AllOf, AnyOf }
);
choice!(
    /// A condition's status.
    ConditionStatus { Unknown, True, False }
);
choice!(
    /// What a missing condition means.
    IfAbsent { Hold, Pass }
);
choice!(
    /// What a timeout does.
    TimeoutAction { Hold, Release, Replace }
);
choice!(
    /// What is done about an early pod.
    EarlyPodAction { Report, Evict }
);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
