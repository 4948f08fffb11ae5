# The Amazon VPC CNI.
# agent: DaemonSet kube-system/aws-node
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: aws-node, namespace: kube-system, labels: {app.kubernetes.io/instance: aws-vpc-cni, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: aws-node, app.kubernetes.io/instance: aws-vpc-cni}},
  template: {metadata: {labels: {app.kubernetes.io/name: aws-node, app.kubernetes.io/instance: aws-vpc-cni}}, spec: {hostNetwork: true, priorityClassName: system-node-critical,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]},
  {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}, {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid, auto]}]}]}}}, tolerations: [{operator: Exists}],
  initContainers: [{name: aws-vpc-cni-init, image: registry.example/amazon-k8s-cni-init, volumeMounts: [{name: v1, mountPath: /host/opt/cni/bin}]}], containers: [{name: aws-node,
  image: registry.example/amazon-k8s-cni, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v1, mountPath: /host/opt/cni/bin}, {name: v2, mountPath: /host/etc/cni/net.d},
  {name: v3, mountPath: /host/var/log/aws-routed-eni}, {name: v4, mountPath: /var/run/aws-node}, {name: v5, mountPath: /run/xtables.lock}]}, {name: aws-eks-nodeagent,
  image: registry.example/aws-network-policy-agent, volumeMounts: [{name: v1, mountPath: /host/opt/cni/bin}, {name: v0, mountPath: /sys/fs/bpf}, {name: v3, mountPath: /var/log/aws-routed-eni},
  {name: v4, mountPath: /var/run/aws-node}]}], volumes: [{name: v0, hostPath: {path: /sys/fs/bpf}}, {name: v1, hostPath: {path: /opt/cni/bin}}, {name: v2, hostPath: {path: /etc/cni/net.d}},
  {name: v3, hostPath: {path: /var/log/aws-routed-eni}}, {name: v4, hostPath: {path: /var/run/aws-node}}, {name: v5, hostPath: {path: /run/xtables.lock}}]}}}}
