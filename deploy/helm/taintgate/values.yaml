# For a parent chart's `condition`. With false, the chart renders nothing.
enabled: true
# A parent chart's values. None of them is used.
global: {}

image:
  # A released chart names its image here. In a checkout, give the one that you pushed with `cargo xtask image`.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-registry}]
imagePullSecrets: []

# NodeTaintPolicies: each name with its spec.
#   network:
#     daemonSets: [{namespace: kube-system, name: cilium}]
policies: {}

# One replica leads. The others keep their watches warm and serve the webhook.
replicas: 2
# The request covers 5,000 nodes with 4 policies. At that size each further policy takes about 0.3 MiB.
resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 384Mi}
# text or json
logFormat: text
# Taint keys that pass by themselves, so a DaemonSet that does not tolerate them is still awaited. A trailing * matches
# any rest.
transientTaints: []
# More flags for `taintgate run`.
extraArgs: []
# More variables for the operator, the fence controller and the uninstall Job, as in a container.
env: []

# Labels for every object and pod of the chart.
commonLabels: {}
podLabels: {}
podAnnotations: {}
# It replaces the default for every pod: user 65532 and the runtime's seccomp profile. On OpenShift the default names no user.
podSecurityContext: {}
# It replaces the default for every container but a privileged fence agent: no capabilities and a read-only root folder.
securityContext: {}
nodeSelector: {kubernetes.io/os: linux}
# Default: replicas prefer different nodes.
affinity: {}
# Default: every taint, because a policy may use any key, with a time limit on nodes that have failed.
tolerations: []
# Default: over zones, where possible.
topologySpreadConstraints: []
# Default: the chart's own class, taintgate, which has the highest priority below the system's.
priorityClassName: ""
podDisruptionBudget:
  enabled: true

# The operator's. The other components' have fixed names.
serviceAccount:
  create: true
  name: taintgate
  annotations: {}
rbac:
  # With false, the chart makes no role or binding. Grant those that it would make, the uninstall Job's included.
  create: true

# It applies to every pod of the chart that is not on the host's network.
networkPolicy:
  enabled: false
  # The peers that may call the webhook, which must include every API server. Default: any.
  webhookFrom: []
  # The peers that may scrape the metrics. Default: any.
  metricsFrom: []
  # Egress rules, which must allow the API server and the monitor's endpoint. Default: everything is allowed.
  egress: []

# For a cluster that has no CNI yet. The namespace must then allow the privileged pod security profile.
hostNetwork: false
# The API server's own address, for a cluster in which the kubernetes Service does not work yet.
apiServer:
  host: ""
  port: 6443

# Taints each Node and NodeClaim before anything can be scheduled there, and warns of mistakes at `kubectl apply`.
webhook:
  enabled: true
  port: 9443
  # While no replica answers, Ignore lets nodes register without the webhook, and Fail lets none register.
  failurePolicy: Ignore
  # How long the API server waits for a replica that hangs. Updates of Nodes, DaemonSets and policies get half of it.
  timeoutSeconds: 2
  certificate:
    # operator: made and renewed by the operator. cert-manager: issued and renewed by it. helm: made at install and
    # valid for ten years, but made anew by each `helm template`.
    source: operator
    # For cert-manager: {kind: ClusterIssuer, name: my-ca}. Default: a CA of the chart's own.
    issuerRef: {}
  # Adds the gates' tolerations to the DaemonSets that they wait for.
  daemonSets:
    enabled: true
    # While no replica answers, Ignore lets a DaemonSet lose its toleration, and Fail lets none be written.
    failurePolicy: Ignore
    # The namespaces whose DaemonSets pass through it. Default: all.
    namespaces: []

clusterAutoscaler:
  # Gives a new node that is held a PreferNoSchedule taint, by which cluster-autoscaler knows that it is still starting.
  marker: true

earlyPods:
  evict:
    # Grants the permission to evict any pod, which a policy with earlyPods.action: Evict needs.
    enabled: false

# The Jobs that test new nodes.
jobs:
  # Grants the permission to create Jobs in the namespace below, which a policy with jobs needs.
  enabled: false
  # Where their PodTemplates are. You create it, and it must not be the release's.
  namespace: taintgate-jobs

replace:
  # Grants the permission to delete Karpenter's NodeClaims, which a policy with timeout.action: Replace needs.
  enabled: false

admissionPolicies:
  # A ValidatingAdmissionPolicy that keeps kubelets from changing the Node annotations under taintgate.dev/.
  protectAnnotations: true
  # A ValidatingAdmissionPolicy that limits the operator's writes on a Node to taints, its conditions and its annotations.
  limitNodeWrites: true
  # A MutatingAdmissionPolicy that taints new Nodes for every policy, even while the operator is down. It is installed
  # only where the cluster serves that kind.
  taintNewNodes: true

metrics:
  # Also serves the probes.
  port: 8080
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # Where your staff can read docs/runbook.md. Each alert links to its section there.
  runbookUrl: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Reports changes to nodes' labels, annotations and taints. It shares image, imagePullSecrets, logFormat, apiServer,
# metrics.port and metrics.serviceMonitor with the operator.
monitor:
  enabled: false
  # Deployment: one pod follows every node. DaemonSet: each pod follows its own.
  kind: Deployment
  # Of a Deployment. Several elect a leader.
  replicas: 1
  # Report when all of a node's gates have opened.
  reportReady: false
  # The nodes to report, as in kubectl's --selector.
  selector: ""
  # The keys of labels, annotations and taints to report, with * for any text. Default: all.
  includeKeys: []
  # The keys to leave out.
  excludeKeys: []
  # Do not report the nodes found at start-up.
  skipReplay: false
  # Write each report to the log.
  logging: true
  endpoint:
    # Where to POST each report.
    url: ""
    timeout: 10s
    # A bearer token, in the release's namespace.
    token: {secretName: "", key: token}
    # The CAs to trust instead of the system's, from a Secret or a ConfigMap there.
    ca: {secretName: "", configMapName: "", key: ca.crt}
    # A Secret of the type kubernetes.io/tls, to show to the endpoint.
    clientCertificate: {secretName: ""}
  cronJob:
    # The CronJob to start a Job from after each burst of changes.
    name: ""
    # Default: the release's. The monitor may create any Job there.
    namespace: ""
    debounce: 2s
    # Lets it delete Jobs there too, which concurrencyPolicy: Replace needs.
    allowReplace: false
  # The state file is on an emptyDir, which outlasts a container. On a PersistentVolumeClaim it outlasts the pod.
  state:
    enabled: true
    existingClaim: ""
  # More variables for its container, such as HTTPS_PROXY and NO_PROXY.
  env: []
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {kubernetes.io/os: linux}
  # Default: none for a Deployment, every taint for a DaemonSet.
  tolerations: []
  priorityClassName: ""

# A Job that `helm uninstall` runs first. It stops admission and the operator, and takes their taints off every node.
cleanup:
  enabled: true
  # Also delete the NodeTaintPolicies that are not in `policies`, and every NodeTaintOverride.
  deletePolicies: false

# Frees the stateful workloads of dead nodes. Read docs/fencing.md first.
fence:
  # The fence controller. It is placed as the operator is.
  enabled: false
  # NodeFencePolicies: each name with its spec.
  #   workers: {}
  policies: {}
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  metricsPort: 8081
  # For the controller and the agents. Needs the Prometheus Operator's CRDs.
  podMonitor:
    enabled: false
    labels: {}
  # Lets the controller run the Jobs of proofs.power in this namespace.
  power:
    enabled: false
  # Serves NodeHealthCheck and MachineHealthCheck, through the NodeFenceRemediationTemplate `taintgate`.
  remediation:
    enabled: false
    # The namespaces whose requests are served, besides the release's.
    namespaces: []
  # Resets its node when that is fenced or isolated. The namespace must allow the privileged pod security profile.
  agent:
    enabled: false
    # Required: a Secret of yours whose entry `key` the agents share.
    keySecret: ""
    # Such as /dev/watchdog. Without one an agent is a witness, and no proof.
    watchdog: ""
    allowSoftdog: false
    # Accept a watchdog that cannot be stopped. Its node resets whenever no agent runs for its timeout.
    allowNowayout: false
    # How long each node's new agent must be ready before a rollout goes on.
    minReadySeconds: 30
    # Reboot by sysrq where there is no watchdog, or it has not fired.
    softwareReboot: false
    permitSeconds: 60
    # Both are opened on the host's network. Nodes must reach each other's peerPort.
    peerPort: 9743
    metricsPort: 9744
    nodeSelector: {kubernetes.io/os: linux}
    # An agent that is killed resets its node. So the kubelet must not evict it, and it has no memory limit.
    priorityClassName: system-node-critical
    resources:
      requests: {cpu: 10m, memory: 24Mi}
