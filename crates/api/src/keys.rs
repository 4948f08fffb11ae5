//! The labels, annotations and taint keys that users and other controllers may rely on.

/// The prefix of default taint keys, published conditions and annotations.
pub const PREFIX: &str = "taintgate.dev/";

/// On a DaemonSet: `KEY[=VALUE][:EFFECT]`, the taint that gates its nodes.
pub const TAINT: &str = "taintgate.dev/taint";
/// On a DaemonSet, beside [`TAINT`]: the policy's `mode`.
pub const MODE: &str = "taintgate.dev/mode";
/// On a DaemonSet, beside [`TAINT`]: the policy's `releaseDelay`.
pub const RELEASE_DELAY: &str = "taintgate.dev/release-delay";
/// On a DaemonSet, beside [`TAINT`]: the policy's `retaint.after`.
pub const RETAINT_AFTER: &str = "taintgate.dev/retaint-after";
/// On a DaemonSet: `NAME[,NAME]`, the policies that also wait for it.
pub const POLICY: &str = "taintgate.dev/policy";

/// A label on a DaemonSet, a Deployment or a StatefulSet, set to `false`: `kubectl ntp` does not guess that an agent needs it.
pub const NEEDED: &str = "taintgate.dev/needed";

/// On a Namespace, set to [`ANNOTATIONS_ALLOWED`]: its DaemonSets' annotations count.
pub const ANNOTATIONS: &str = "taintgate.dev/annotations";
/// The value of [`ANNOTATIONS`] that opts a namespace in.
pub const ANNOTATIONS_ALLOWED: &str = "allowed";

/// On a NodeTaintPolicy, set to [`SOURCE_ANNOTATION`]: the operator keeps it for an annotated DaemonSet.
pub const SOURCE: &str = "taintgate.dev/source";
/// The value of [`SOURCE`] on mirrored policies.
pub const SOURCE_ANNOTATION: &str = "annotation";

/// On a Node: the operator's versioned record of its gates.
pub const STATE: &str = "taintgate.dev/state";
/// On a Node, after a Nidhogg config's prefix: the same record, of the operator that runs with that config.
pub const NIDHOGG_STATE: &str = "/taintgate-state";
/// On a Node: the operator's versioned record of the Jobs that it has run there.
pub const JOBS: &str = "taintgate.dev/jobs";
/// A label on the Jobs that test nodes, and on their pods: the Job's name.
pub const NODE_JOB: &str = "taintgate.dev/node-job";
/// On a Node: when all its gates were first open. Set once.
pub const FIRST_TIME_READY: &str = "taintgate.dev/first-time-ready";
/// On a Node: since when all its gates have been open. Absent while one is closed.
pub const READY_SINCE: &str = "taintgate.dev/ready-since";
/// On a NodeClaim, from which Karpenter copies it to the Node: `KEY:EFFECT[,KEY:EFFECT]`, the startup taints that the
/// webhook has added.
pub const STARTUP_TAINTS: &str = "taintgate.dev/startup-taints";
/// On a Node, set to `true`: releases it from every gate. A kubelet cannot set it.
pub const BYPASS: &str = "node-restriction.kubernetes.io/taintgate-bypass";

/// On a NodeTaintOverride: the user who created it.
pub const OPENED_BY: &str = "taintgate.dev/opened-by";
/// On a NodeTaintOverride: the user who ended it with `kubectl ntp close`.
pub const CLOSED_BY: &str = "taintgate.dev/closed-by";

/// On the Node of a dry run, set to [`PROBE_SENT`]: asks the webhook to show that it was called.
pub const PROBE: &str = "taintgate.dev/probe";
/// The value of [`PROBE`] in the request.
pub const PROBE_SENT: &str = "sent";
/// What the webhook changes it to.
pub const PROBE_ANSWERED: &str = "answered";

/// The taint key that fencing keeps for itself.
pub const FENCING: &str = "taintgate.dev/fencing";
/// The key of the `PreferNoSchedule` taint that tells cluster-autoscaler that a held node is still starting.
pub const AUTOSCALER_MARKER: &str = "startup-taint.cluster-autoscaler.kubernetes.io/taintgate";
