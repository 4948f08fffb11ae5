# The Amazon EFS CSI driver.
# agent: DaemonSet kube-system/efs-csi-node
# driver: DaemonSet kube-system/efs-csi-node <- efs.csi.aws.com
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: efs-csi-node, namespace: kube-system}, spec: {selector: {matchLabels: {app: efs-csi-node, app.kubernetes.io/name: aws-efs-csi-driver,
  app.kubernetes.io/instance: aws-efs-csi-driver}}, template: {metadata: {labels: {app: efs-csi-node, app.kubernetes.io/name: aws-efs-csi-driver, app.kubernetes.io/instance: aws-efs-csi-driver}},
  spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: eks.amazonaws.com/compute-type, operator: NotIn,
  values: [fargate, hybrid]}]}]}}}, tolerations: [{operator: Exists}], containers: [{name: efs-plugin, image: registry.example/aws-efs-csi-driver, args: ["--endpoint=$(CSI_ENDPOINT)"],
  env: [{name: CSI_ENDPOINT, value: "unix:/csi/csi.sock"}], volumeMounts: [{name: v0, mountPath: /var/lib/kubelet}, {name: v1, mountPath: /csi}, {name: v3, mountPath: /var/run/efs},
  {name: v4, mountPath: /var/amazon/efs}, {name: v5, mountPath: /etc/amazon/efs-legacy}]}, {name: csi-driver-registrar, image: registry.example/csi-node-driver-registrar,
  args: ["--csi-address=$(ADDRESS)", "--kubelet-registration-path=$(DRIVER_REG_SOCK_PATH)"], env: [{name: ADDRESS, value: /csi/csi.sock},
  {name: DRIVER_REG_SOCK_PATH, value: /var/lib/kubelet/plugins/efs.csi.aws.com/csi.sock}], volumeMounts: [{name: v1, mountPath: /csi}, {name: v2, mountPath: /registration}]}, {name: liveness-probe,
  image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock], volumeMounts: [{name: v1, mountPath: /csi}]}], volumes: [{name: v0, hostPath: {path: /var/lib/kubelet}},
  {name: v1, hostPath: {path: /var/lib/kubelet/plugins/efs.csi.aws.com/}}, {name: v2, hostPath: {path: /var/lib/kubelet/plugins_registry/}}, {name: v3, hostPath: {path: /var/run/efs}},
  {name: v4, hostPath: {path: /var/amazon/efs}}, {name: v5, hostPath: {path: /etc/amazon/efs}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: efs-csi-controller, namespace: kube-system}, spec: {selector: {matchLabels: {app: efs-csi-controller,
  app.kubernetes.io/name: aws-efs-csi-driver, app.kubernetes.io/instance: aws-efs-csi-driver}}, template: {metadata: {labels: {app: efs-csi-controller, app.kubernetes.io/name: aws-efs-csi-driver,
  app.kubernetes.io/instance: aws-efs-csi-driver}}, spec: {priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {key: efs.csi.aws.com/agent-not-ready, operator: Exists}], containers: [{name: efs-plugin, image: registry.example/aws-efs-csi-driver,
  args: ["--endpoint=$(CSI_ENDPOINT)"], env: [{name: CSI_ENDPOINT, value: "unix:///var/lib/csi/sockets/pluginproxy/csi.sock"}]}, {name: csi-provisioner, image: registry.example/csi-provisioner,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /var/lib/csi/sockets/pluginproxy/csi.sock}]},
  {name: liveness-probe, image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock]}]}}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: efs.csi.aws.com}, spec: {}}
