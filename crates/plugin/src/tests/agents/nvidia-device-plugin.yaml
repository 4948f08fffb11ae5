# NVIDIA's device plugin with GPU and node feature discovery.
# agent: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin <- Deployment nvidia-device-plugin/nvdp-node-feature-discovery-master
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin <- DaemonSet nvidia-device-plugin/nvdp-node-feature-discovery-worker
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin-gpu-feature-discovery <- Deployment nvidia-device-plugin/nvdp-node-feature-discovery-master
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin-gpu-feature-discovery <- DaemonSet nvidia-device-plugin/nvdp-node-feature-discovery-worker
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin-mps-control-daemon <- Deployment nvidia-device-plugin/nvdp-node-feature-discovery-master
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin-mps-control-daemon <- DaemonSet nvidia-device-plugin/nvdp-node-feature-discovery-worker
# needs: DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin-mps-control-daemon <- DaemonSet nvidia-device-plugin/nvdp-nvidia-device-plugin-gpu-feature-discovery
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvdp-node-feature-discovery-worker, namespace: nvidia-device-plugin,
  labels: {app.kubernetes.io/instance: nvdp, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: nvdp,
  role: worker}}, template: {metadata: {labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: nvdp, role: worker}}, spec: {dnsPolicy: ClusterFirstWithHostNet,
  tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/master, operator: Equal, value: ""}, {effect: NoSchedule, key: nvidia.com/gpu, operator: Equal, value: present}],
  containers: [{name: worker, image: registry.example/node-feature-discovery, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /host-boot, readOnly: true},
  {name: v1, mountPath: /host-etc/os-release, readOnly: true}, {name: v2, mountPath: /host-sys, readOnly: true}, {name: v3, mountPath: /host-usr/lib, readOnly: true},
  {name: v4, mountPath: /host-lib, readOnly: true}, {name: v5, mountPath: /host-proc/swaps, readOnly: true},
  {name: v6, mountPath: /etc/kubernetes/node-feature-discovery/features.d/, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /boot}}, {name: v1, hostPath: {path: /etc/os-release}},
  {name: v2, hostPath: {path: /sys}}, {name: v3, hostPath: {path: /usr/lib}}, {name: v4, hostPath: {path: /lib}}, {name: v5, hostPath: {path: /proc/swaps}},
  {name: v6, hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d/}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvdp-nvidia-device-plugin, namespace: nvidia-device-plugin, labels: {app.kubernetes.io/instance: nvdp, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: nvidia-device-plugin, app.kubernetes.io/instance: nvdp}}, template: {metadata: {labels: {app.kubernetes.io/name: nvidia-device-plugin,
  app.kubernetes.io/instance: nvdp}}, spec: {priorityClassName: system-node-critical,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In,
  values: ["true"]}]}, {matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]},
  {matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]}]}}}, tolerations: [{key: CriticalAddonsOnly, operator: Exists},
  {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], containers: [{name: nvidia-device-plugin-ctr, image: registry.example/k8s-device-plugin,
  volumeMounts: [{name: v0, mountPath: /var/lib/kubelet/device-plugins}, {name: v2, mountPath: /dev/shm}, {name: v1, mountPath: /mps}, {name: v3, mountPath: /var/run/cdi}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/device-plugins}}, {name: v1, hostPath: {path: /run/nvidia/mps}}, {name: v2, hostPath: {path: /run/nvidia/mps/shm}},
  {name: v3, hostPath: {path: /var/run/cdi}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvdp-nvidia-device-plugin-gpu-feature-discovery, namespace: nvidia-device-plugin,
  labels: {app.kubernetes.io/instance: nvdp, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: nvidia-device-plugin, app.kubernetes.io/instance: nvdp}},
  template: {metadata: {labels: {app.kubernetes.io/name: nvidia-device-plugin, app.kubernetes.io/instance: nvdp}}, spec: {priorityClassName: system-node-critical,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In,
  values: ["true"]}]}, {matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]},
  {matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]}]}}}, tolerations: [{key: CriticalAddonsOnly, operator: Exists},
  {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], containers: [{name: gpu-feature-discovery-ctr, image: registry.example/k8s-device-plugin,
  volumeMounts: [{name: v0, mountPath: /etc/kubernetes/node-feature-discovery/features.d}, {name: v1, mountPath: /sys}]}],
  volumes: [{name: v0, hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d}}, {name: v1, hostPath: {path: /sys}}, {name: v2, hostPath: {path: /}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvdp-nvidia-device-plugin-mps-control-daemon, namespace: nvidia-device-plugin,
  labels: {app.kubernetes.io/instance: nvdp, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: nvidia-device-plugin, app.kubernetes.io/instance: nvdp}},
  template: {metadata: {labels: {app.kubernetes.io/name: nvidia-device-plugin, app.kubernetes.io/instance: nvdp}}, spec: {priorityClassName: system-node-critical,
  nodeSelector: {nvidia.com/mps.capable: "true"},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In,
  values: ["true"]}]}, {matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]},
  {matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]}]}}}, tolerations: [{key: CriticalAddonsOnly, operator: Exists},
  {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: mps-control-daemon-mounts, image: registry.example/k8s-device-plugin,
  volumeMounts: [{name: v0, mountPath: /mps}]}], containers: [{name: mps-control-daemon-ctr, image: registry.example/k8s-device-plugin,
  volumeMounts: [{name: v1, mountPath: /dev/shm}, {name: v0, mountPath: /mps}]}], volumes: [{name: v0, hostPath: {path: /run/nvidia/mps}}, {name: v1, hostPath: {path: /run/nvidia/mps/shm}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: nvdp-node-feature-discovery-master, namespace: nvidia-device-plugin,
  labels: {app.kubernetes.io/instance: nvdp, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: nvdp,
  role: master}}, template: {metadata: {labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: nvdp, role: master}}, spec: {dnsPolicy: ClusterFirstWithHostNet,
  tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Equal, value: ""}], containers: [{name: master, image: registry.example/node-feature-discovery,
  readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: nvdp-node-feature-discovery-gc, namespace: nvidia-device-plugin,
  labels: {app.kubernetes.io/instance: nvdp, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: nvdp,
  role: gc}}, template: {metadata: {labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: nvdp, role: gc}}, spec: {dnsPolicy: ClusterFirstWithHostNet,
  containers: [{name: gc, image: registry.example/node-feature-discovery, readinessProbe: {exec: {command: ["true"]}}}]}}}}
