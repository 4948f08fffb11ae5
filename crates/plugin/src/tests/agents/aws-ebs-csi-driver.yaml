# The Amazon EBS CSI driver, with its Windows DaemonSet.
# agent: DaemonSet kube-system/ebs-csi-node
# agent: DaemonSet kube-system/ebs-csi-node-windows
# needs: Deployment kube-system/ebs-csi-controller <- Deployment kube-system/coredns
# driver: DaemonSet kube-system/ebs-csi-node <- ebs.csi.aws.com
# driver: DaemonSet kube-system/ebs-csi-node-windows <- ebs.csi.aws.com
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: ebs-csi-node-windows, namespace: kube-system, labels: {app.kubernetes.io/instance: aws-ebs-csi-driver, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: ebs-csi-node, app.kubernetes.io/name: aws-ebs-csi-driver, app.kubernetes.io/instance: aws-ebs-csi-driver}}, template: {metadata: {labels: {app: ebs-csi-node,
  app.kubernetes.io/name: aws-ebs-csi-driver, app.kubernetes.io/instance: aws-ebs-csi-driver}}, spec: {priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: windows},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: eks.amazonaws.com/compute-type, operator: NotIn,
  values: [fargate, auto, hybrid]}]}]}}}, tolerations: [{operator: Exists}], containers: [{name: ebs-plugin, image: registry.example/aws-ebs-csi-driver, args: ["--endpoint=$(CSI_ENDPOINT)"],
  env: [{name: CSI_ENDPOINT, value: "unix:/csi/csi.sock"}], readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: "C:\\var\\lib\\kubelet"},
  {name: v1, mountPath: "C:\\csi"}, {name: v3, mountPath: "\\\\.\\pipe\\csi-proxy-disk-v1"}, {name: v4, mountPath: "\\\\.\\pipe\\csi-proxy-volume-v1"},
  {name: v5, mountPath: "\\\\.\\pipe\\csi-proxy-filesystem-v1"}]}, {name: node-driver-registrar, image: registry.example/csi-node-driver-registrar,
  args: ["--csi-address=$(ADDRESS)", "--kubelet-registration-path=$(DRIVER_REG_SOCK_PATH)"], env: [{name: ADDRESS, value: "unix:/csi/csi.sock"},
  {name: DRIVER_REG_SOCK_PATH, value: "C:\\var\\lib\\kubelet\\plugins\\ebs.csi.aws.com\\csi.sock"}], volumeMounts: [{name: v1, mountPath: "C:\\csi"}, {name: v2, mountPath: "C:\\registration"}]},
  {name: liveness-probe, image: registry.example/livenessprobe, args: ["--csi-address=unix:/csi/csi.sock"], volumeMounts: [{name: v1, mountPath: "C:\\csi"}]}],
  volumes: [{name: v0, hostPath: {path: "C:\\var\\lib\\kubelet"}}, {name: v1, hostPath: {path: "C:\\var\\lib\\kubelet\\plugins\\ebs.csi.aws.com"}},
  {name: v2, hostPath: {path: "C:\\var\\lib\\kubelet\\plugins_registry"}}, {name: v3, hostPath: {path: "\\\\.\\pipe\\csi-proxy-disk-v1"}},
  {name: v4, hostPath: {path: "\\\\.\\pipe\\csi-proxy-volume-v1"}}, {name: v5, hostPath: {path: "\\\\.\\pipe\\csi-proxy-filesystem-v1"}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: ebs-csi-node, namespace: kube-system, labels: {app.kubernetes.io/instance: aws-ebs-csi-driver, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: ebs-csi-node, app.kubernetes.io/name: aws-ebs-csi-driver, app.kubernetes.io/instance: aws-ebs-csi-driver}}, template: {metadata: {labels: {app: ebs-csi-node,
  app.kubernetes.io/name: aws-ebs-csi-driver, app.kubernetes.io/instance: aws-ebs-csi-driver}}, spec: {priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: eks.amazonaws.com/compute-type, operator: NotIn,
  values: [fargate, auto, hybrid]}]}]}}}, tolerations: [{operator: Exists}], containers: [{name: ebs-plugin, image: registry.example/aws-ebs-csi-driver, args: ["--endpoint=$(CSI_ENDPOINT)",
  --csi-mount-point-prefix=/var/lib/kubelet/plugins/kubernetes.io/csi/ebs.csi.aws.com/], env: [{name: CSI_ENDPOINT, value: "unix:/csi/csi.sock"}], readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /var/lib/kubelet}, {name: v1, mountPath: /csi}, {name: v3, mountPath: /dev}]}, {name: node-driver-registrar, image: registry.example/csi-node-driver-registrar,
  args: ["--csi-address=$(ADDRESS)", "--kubelet-registration-path=$(DRIVER_REG_SOCK_PATH)"], env: [{name: ADDRESS, value: /csi/csi.sock},
  {name: DRIVER_REG_SOCK_PATH, value: /var/lib/kubelet/plugins/ebs.csi.aws.com/csi.sock}], volumeMounts: [{name: v1, mountPath: /csi}, {name: v2, mountPath: /registration}]}, {name: liveness-probe,
  image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock], volumeMounts: [{name: v1, mountPath: /csi}]}], volumes: [{name: v0, hostPath: {path: /var/lib/kubelet}},
  {name: v1, hostPath: {path: /var/lib/kubelet/plugins/ebs.csi.aws.com/}}, {name: v2, hostPath: {path: /var/lib/kubelet/plugins_registry/}}, {name: v3, hostPath: {path: /dev}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: ebs-csi-controller, namespace: kube-system, labels: {app.kubernetes.io/instance: aws-ebs-csi-driver, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: ebs-csi-controller, app.kubernetes.io/name: aws-ebs-csi-driver, app.kubernetes.io/instance: aws-ebs-csi-driver}},
  template: {metadata: {labels: {app: ebs-csi-controller, app.kubernetes.io/name: aws-ebs-csi-driver, app.kubernetes.io/instance: aws-ebs-csi-driver}},
  spec: {priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{key: CriticalAddonsOnly, operator: Exists},
  {effect: NoExecute, operator: Exists, tolerationSeconds: 300}], containers: [{name: ebs-plugin, image: registry.example/aws-ebs-csi-driver, args: ["--endpoint=$(CSI_ENDPOINT)"],
  env: [{name: CSI_ENDPOINT, value: "unix:///var/lib/csi/sockets/pluginproxy/csi.sock"}], readinessProbe: {exec: {command: ["true"]}}}, {name: csi-provisioner, image: registry.example/csi-provisioner,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /var/lib/csi/sockets/pluginproxy/csi.sock}]}, {name: csi-attacher, image: registry.example/csi-attacher,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /var/lib/csi/sockets/pluginproxy/csi.sock}]}, {name: csi-resizer, image: registry.example/csi-resizer,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /var/lib/csi/sockets/pluginproxy/csi.sock}]},
  {name: liveness-probe, image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock]}]}}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: ebs.csi.aws.com}, spec: {}}
