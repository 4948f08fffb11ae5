# NVIDIA's DRA driver. Its node labels and GPU driver come from other installs.
# agent: DaemonSet dra-driver-nvidia-gpu/dra-driver-nvidia-gpu-kubelet-plugin
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: dra-driver-nvidia-gpu-kubelet-plugin, namespace: dra-driver-nvidia-gpu,
  labels: {app.kubernetes.io/instance: dra-driver-nvidia-gpu, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {dra-driver-nvidia-gpu-component: kubelet-plugin}},
  template: {metadata: {labels: {dra-driver-nvidia-gpu-component: kubelet-plugin}}, spec: {priorityClassName: system-node-critical,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In,
  values: ["true"]}]}, {matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"]}]},
  {matchExpressions: [{key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"]}]},
  {matchExpressions: [{key: feature.node.kubernetes.io/cpu-model.vendor_id, operator: In, values: [NVIDIA]}]}, {matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]}]}}},
  tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: init-container, image: registry.example/dra-driver-nvidia-gpu,
  env: [{name: KUBELET_REGISTRAR_DIRECTORY_PATH, value: /var/lib/kubelet/plugins_registry}, {name: KUBELET_PLUGINS_DIRECTORY_PATH, value: /var/lib/kubelet/plugins}],
  volumeMounts: [{name: v3, mountPath: /driver-root-parent, readOnly: true}]}], containers: [{name: compute-domains, image: registry.example/dra-driver-nvidia-gpu,
  env: [{name: KUBELET_REGISTRAR_DIRECTORY_PATH, value: /var/lib/kubelet/plugins_registry}, {name: KUBELET_PLUGINS_DIRECTORY_PATH, value: /var/lib/kubelet/plugins}],
  volumeMounts: [{name: v0, mountPath: /var/lib/kubelet/plugins_registry}, {name: v1, mountPath: /var/lib/kubelet/plugins}, {name: v2, mountPath: /var/run/cdi},
  {name: v4, mountPath: /driver-root, readOnly: true}]}, {name: gpus, image: registry.example/dra-driver-nvidia-gpu,
  env: [{name: KUBELET_REGISTRAR_DIRECTORY_PATH, value: /var/lib/kubelet/plugins_registry}, {name: KUBELET_PLUGINS_DIRECTORY_PATH, value: /var/lib/kubelet/plugins}],
  volumeMounts: [{name: v0, mountPath: /var/lib/kubelet/plugins_registry}, {name: v1, mountPath: /var/lib/kubelet/plugins}, {name: v2, mountPath: /var/run/cdi}, {name: v4, mountPath: /driver-root}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins_registry}}, {name: v1, hostPath: {path: /var/lib/kubelet/plugins}}, {name: v2, hostPath: {path: /var/run/cdi}},
  {name: v3, hostPath: {path: /}}, {name: v4, hostPath: {path: /}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: dra-driver-nvidia-gpu-controller, namespace: dra-driver-nvidia-gpu,
  labels: {app.kubernetes.io/instance: dra-driver-nvidia-gpu, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {dra-driver-nvidia-gpu-component: controller}},
  template: {metadata: {labels: {dra-driver-nvidia-gpu-component: controller}}, spec: {priorityClassName: system-node-critical,
  tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Exists}, {effect: NoSchedule, key: node-role.kubernetes.io/master, operator: Exists},
  {key: CriticalAddonsOnly, operator: Exists}], containers: [{name: compute-domain, image: registry.example/dra-driver-nvidia-gpu}]}}}}
