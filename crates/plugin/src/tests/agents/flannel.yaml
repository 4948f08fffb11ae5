# Flannel.
# agent: DaemonSet kube-flannel/kube-flannel-ds
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-flannel-ds, namespace: kube-flannel}, spec: {selector: {matchLabels: {app: flannel}}, template: {metadata: {labels: {app: flannel}},
  spec: {hostNetwork: true, priorityClassName: system-node-critical,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]}]}}},
  tolerations: [{operator: Exists, effect: NoSchedule}], initContainers: [{name: install-cni-plugin, image: registry.example/flannel-cni-plugin, volumeMounts: [{name: v1, mountPath: /opt/cni/bin}]},
  {name: install-cni, image: registry.example/flannel, volumeMounts: [{name: v2, mountPath: /etc/cni/net.d}]}], containers: [{name: kube-flannel, image: registry.example/flannel,
  readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /run/flannel}, {name: v3, mountPath: /run/xtables.lock}]}], volumes: [{name: v0, hostPath: {path: /run/flannel}},
  {name: v1, hostPath: {path: /opt/cni/bin}}, {name: v2, hostPath: {path: /etc/cni/net.d}}, {name: v3, hostPath: {path: /run/xtables.lock}}]}}}}
