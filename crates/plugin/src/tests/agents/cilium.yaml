# Cilium with its Envoy DaemonSet and its operator.
# agent: DaemonSet kube-system/cilium
# needs: DaemonSet kube-system/cilium <- Deployment kube-system/cilium-operator
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cilium, namespace: kube-system, labels: {app.kubernetes.io/part-of: cilium}}, spec: {selector: {matchLabels: {k8s-app: cilium}},
  template: {metadata: {labels: {k8s-app: cilium}}, spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{operator: Exists}],
  initContainers: [{name: config, image: registry.example/cilium}, {name: mount-cgroup, image: registry.example/cilium,
  volumeMounts: [{name: v3, mountPath: /hostproc}, {name: v5, mountPath: /hostbin}]}, {name: apply-sysctl-overwrites, image: registry.example/cilium,
  volumeMounts: [{name: v3, mountPath: /hostproc}, {name: v5, mountPath: /hostbin}]}, {name: mount-bpf-fs, image: registry.example/cilium, volumeMounts: [{name: v2, mountPath: /sys/fs/bpf}]},
  {name: clean-cilium-state, image: registry.example/cilium, volumeMounts: [{name: v2, mountPath: /sys/fs/bpf}, {name: v4, mountPath: /run/cilium/cgroupv2}, {name: v0, mountPath: /var/run/cilium}]},
  {name: install-cni-binaries, image: registry.example/cilium, volumeMounts: [{name: v5, mountPath: /host/opt/cni/bin}]}], containers: [{name: cilium-agent, image: registry.example/cilium,
  readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v9, mountPath: /var/run/cilium/envoy/sockets}, {name: v10, mountPath: /host/proc/sys/net},
  {name: v11, mountPath: /host/proc/sys/kernel}, {name: v2, mountPath: /sys/fs/bpf}, {name: v0, mountPath: /var/run/cilium}, {name: v1, mountPath: /var/run/cilium/netns},
  {name: v6, mountPath: /host/etc/cni/net.d}, {name: v7, mountPath: /lib/modules, readOnly: true}, {name: v8, mountPath: /run/xtables.lock}]}], volumes: [{name: v0, hostPath: {path: /var/run/cilium}},
  {name: v1, hostPath: {path: /var/run/netns}}, {name: v2, hostPath: {path: /sys/fs/bpf}}, {name: v3, hostPath: {path: /proc}}, {name: v4, hostPath: {path: /run/cilium/cgroupv2}},
  {name: v5, hostPath: {path: /opt/cni/bin}}, {name: v6, hostPath: {path: /etc/cni/net.d}}, {name: v7, hostPath: {path: /lib/modules}}, {name: v8, hostPath: {path: /run/xtables.lock}},
  {name: v9, hostPath: {path: /var/run/cilium/envoy/sockets}}, {name: v10, hostPath: {path: /proc/sys/net}}, {name: v11, hostPath: {path: /proc/sys/kernel}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cilium-envoy, namespace: kube-system, labels: {app.kubernetes.io/part-of: cilium}}, spec: {selector: {matchLabels: {k8s-app: cilium-envoy}},
  template: {metadata: {labels: {k8s-app: cilium-envoy}}, spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: cilium.io/no-schedule, operator: NotIn, values: ["true"]}]}]}}},
  tolerations: [{operator: Exists}], containers: [{name: cilium-envoy, image: registry.example/cilium-envoy, readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /var/run/cilium/envoy/sockets}, {name: v1, mountPath: /var/run/cilium/envoy/artifacts, readOnly: true}, {name: v2, mountPath: /sys/fs/bpf}]}],
  volumes: [{name: v0, hostPath: {path: /var/run/cilium/envoy/sockets}}, {name: v1, hostPath: {path: /var/run/cilium/envoy/artifacts}}, {name: v2, hostPath: {path: /sys/fs/bpf}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: cilium-operator, namespace: kube-system, labels: {app.kubernetes.io/part-of: cilium}},
  spec: {selector: {matchLabels: {io.cilium/app: operator, name: cilium-operator}}, template: {metadata: {labels: {io.cilium/app: operator, name: cilium-operator}}, spec: {hostNetwork: true,
  priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists},
  {key: node-role.kubernetes.io/master, operator: Exists}, {key: node.kubernetes.io/not-ready, operator: Exists}, {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists},
  {key: node.cilium.io/agent-not-ready, operator: Exists}], containers: [{name: cilium-operator, image: registry.example/operator-generic, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: cilium-envoy, namespace: kube-system}, spec: {selector: {k8s-app: cilium-envoy}, ports: [{port: 9964}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: hubble-peer, namespace: kube-system}, spec: {selector: {k8s-app: cilium}, ports: [{port: 443}]}}
