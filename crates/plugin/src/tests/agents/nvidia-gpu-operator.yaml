# NVIDIA's GPU operator on containerd, with the DaemonSets that it creates.
# The validator counts as ready once it has written the file that the device plugin waits for.
# agent: DaemonSet gpu-operator/nvidia-device-plugin-daemonset
# agent: DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# agent: DaemonSet gpu-operator/nvidia-driver-daemonset
# needs: DaemonSet gpu-operator/nvidia-driver-daemonset <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-driver-daemonset <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-driver-daemonset <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-driver-daemonset <- Deployment kube-system/coredns
# needs: DaemonSet gpu-operator/nvidia-container-toolkit-daemonset <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-container-toolkit-daemonset <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-container-toolkit-daemonset <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-container-toolkit-daemonset <- DaemonSet gpu-operator/nvidia-driver-daemonset
# needs: DaemonSet gpu-operator/nvidia-operator-validator <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-operator-validator <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-operator-validator <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-operator-validator <- DaemonSet gpu-operator/nvidia-driver-daemonset
# needs: DaemonSet gpu-operator/nvidia-operator-validator <- DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# needs: DaemonSet gpu-operator/nvidia-device-plugin-daemonset <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-device-plugin-daemonset <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-device-plugin-daemonset <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-device-plugin-daemonset <- DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# needs: DaemonSet gpu-operator/nvidia-device-plugin-daemonset <- DaemonSet gpu-operator/nvidia-operator-validator
# needs: DaemonSet gpu-operator/gpu-feature-discovery <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/gpu-feature-discovery <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/gpu-feature-discovery <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/gpu-feature-discovery <- DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# needs: DaemonSet gpu-operator/gpu-feature-discovery <- DaemonSet gpu-operator/nvidia-operator-validator
# needs: DaemonSet gpu-operator/nvidia-dcgm-exporter <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-dcgm-exporter <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-dcgm-exporter <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-dcgm-exporter <- DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# needs: DaemonSet gpu-operator/nvidia-dcgm-exporter <- DaemonSet gpu-operator/nvidia-operator-validator
# needs: DaemonSet gpu-operator/nvidia-mig-manager <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-mig-manager <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-mig-manager <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-mig-manager <- DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# needs: DaemonSet gpu-operator/nvidia-mig-manager <- DaemonSet gpu-operator/nvidia-operator-validator
# needs: DaemonSet gpu-operator/nvidia-device-plugin-mps-control-daemon <- Deployment gpu-operator/gpu-operator
# needs: DaemonSet gpu-operator/nvidia-device-plugin-mps-control-daemon <- Deployment gpu-operator/gpu-operator-node-feature-discovery-master
# needs: DaemonSet gpu-operator/nvidia-device-plugin-mps-control-daemon <- DaemonSet gpu-operator/gpu-operator-node-feature-discovery-worker
# needs: DaemonSet gpu-operator/nvidia-device-plugin-mps-control-daemon <- DaemonSet gpu-operator/nvidia-container-toolkit-daemonset
# needs: DaemonSet gpu-operator/nvidia-device-plugin-mps-control-daemon <- DaemonSet gpu-operator/nvidia-operator-validator
# needs: DaemonSet gpu-operator/nvidia-device-plugin-mps-control-daemon <- DaemonSet gpu-operator/gpu-feature-discovery
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: gpu-operator-node-feature-discovery-worker, namespace: gpu-operator,
  labels: {app.kubernetes.io/instance: gpu-operator, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: node-feature-discovery,
  app.kubernetes.io/instance: gpu-operator, role: worker}}, template: {metadata: {labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: gpu-operator, role: worker}},
  spec: {priorityClassName: system-node-critical, dnsPolicy: ClusterFirstWithHostNet, tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Equal, value: ""},
  {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], containers: [{name: worker, image: registry.example/node-feature-discovery, readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /host-boot, readOnly: true}, {name: v1, mountPath: /host-etc/os-release, readOnly: true}, {name: v2, mountPath: /host-sys, readOnly: true},
  {name: v3, mountPath: /host-usr/lib, readOnly: true}, {name: v4, mountPath: /host-lib, readOnly: true}, {name: v5, mountPath: /host-proc/swaps, readOnly: true},
  {name: v6, mountPath: /etc/kubernetes/node-feature-discovery/features.d/, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /boot}}, {name: v1, hostPath: {path: /etc/os-release}},
  {name: v2, hostPath: {path: /sys}}, {name: v3, hostPath: {path: /usr/lib}}, {name: v4, hostPath: {path: /lib}}, {name: v5, hostPath: {path: /proc/swaps}},
  {name: v6, hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d/}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-driver-daemonset, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator},
  ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]},
  spec: {selector: {matchLabels: {app: nvidia-driver-daemonset}}, template: {metadata: {labels: {app: nvidia-driver-daemonset}}, spec: {priorityClassName: system-node-critical,
  nodeSelector: {nvidia.com/gpu.deploy.driver: "true"}, tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: k8s-driver-manager,
  image: registry.example/k8s-driver-manager, volumeMounts: [{name: v0, mountPath: /run/nvidia}, {name: v9, mountPath: /host, readOnly: true}, {name: v10, mountPath: /sys},
  {name: v7, mountPath: /run/mellanox/drivers}]}], containers: [{name: nvidia-driver-ctr, image: registry.example/driver, volumeMounts: [{name: v0, mountPath: /run/nvidia},
  {name: v4, mountPath: /run/nvidia-fabricmanager}, {name: v5, mountPath: /run/nvidia-topologyd}, {name: v1, mountPath: /var/log}, {name: v2, mountPath: /dev/log},
  {name: v3, mountPath: /host-etc/os-release, readOnly: true}, {name: v6, mountPath: /run/mellanox/drivers/usr/src}, {name: v7, mountPath: /run/mellanox/drivers},
  {name: v12, mountPath: /sys/devices/system}, {name: v11, mountPath: /sys/module/firmware_class/parameters/path}, {name: v13, mountPath: /lib/firmware}]}],
  volumes: [{name: v0, hostPath: {path: /run/nvidia}}, {name: v1, hostPath: {path: /var/log}}, {name: v2, hostPath: {path: /dev/log}}, {name: v3, hostPath: {path: /etc/os-release}},
  {name: v4, hostPath: {path: /run/nvidia-fabricmanager}}, {name: v5, hostPath: {path: /run/nvidia-topologyd}}, {name: v6, hostPath: {path: /run/mellanox/drivers/usr/src}},
  {name: v7, hostPath: {path: /run/mellanox/drivers}}, {name: v8, hostPath: {path: /run/nvidia/validations}}, {name: v9, hostPath: {path: /}}, {name: v10, hostPath: {path: /sys}},
  {name: v11, hostPath: {path: /sys/module/firmware_class/parameters/path}}, {name: v12, hostPath: {path: /sys/devices/system}}, {name: v13, hostPath: {path: /run/nvidia/driver/lib/firmware}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-container-toolkit-daemonset, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator},
  ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]},
  spec: {selector: {matchLabels: {app: nvidia-container-toolkit-daemonset}}, template: {metadata: {labels: {app: nvidia-container-toolkit-daemonset}}, spec: {priorityClassName: system-node-critical,
  nodeSelector: {nvidia.com/gpu.deploy.container-toolkit: "true"}, tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: driver-validation,
  image: registry.example/gpu-operator, volumeMounts: [{name: v2, mountPath: /run/nvidia/driver}, {name: v1, mountPath: /run/nvidia/validations}, {name: v3, mountPath: /host, readOnly: true},
  {name: v6, mountPath: /host-dev-char}]}], containers: [{name: nvidia-container-toolkit-ctr, image: registry.example/container-toolkit,
  env: [{name: CONTAINERD_SOCKET, value: /runtime/sock-dir/containerd.sock}], volumeMounts: [{name: v0, mountPath: /run/nvidia/toolkit}, {name: v1, mountPath: /run/nvidia/validations},
  {name: v4, mountPath: /usr/local/nvidia}, {name: v5, mountPath: /usr/share/containers/oci/hooks.d}, {name: v2, mountPath: /driver-root}, {name: v3, mountPath: /host, readOnly: true},
  {name: v7, mountPath: /var/run/cdi}, {name: v8, mountPath: /runtime/config-dir/}, {name: v9, mountPath: /runtime/config-dir.d/}, {name: v10, mountPath: /runtime/sock-dir/}]}],
  volumes: [{name: v0, hostPath: {path: /run/nvidia/toolkit}}, {name: v1, hostPath: {path: /run/nvidia/validations}}, {name: v2, hostPath: {path: /run/nvidia/driver}}, {name: v3, hostPath: {path: /}},
  {name: v4, hostPath: {path: /usr/local/nvidia}}, {name: v5, hostPath: {path: /run/containers/oci/hooks.d}}, {name: v6, hostPath: {path: /dev/char}}, {name: v7, hostPath: {path: /var/run/cdi}},
  {name: v8, hostPath: {path: /etc/containerd}}, {name: v9, hostPath: {path: /etc/containerd/conf.d}}, {name: v10, hostPath: {path: /run/containerd}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-operator-validator, namespace: gpu-operator,
  labels: {app.kubernetes.io/managed-by: gpu-operator, app.kubernetes.io/part-of: gpu-operator}, ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy,
  uid: "00000000-0000-4000-8000-000000000002", controller: true}]}, spec: {selector: {matchLabels: {app: nvidia-operator-validator, app.kubernetes.io/part-of: gpu-operator}},
  template: {metadata: {labels: {app: nvidia-operator-validator, app.kubernetes.io/part-of: gpu-operator}}, spec: {priorityClassName: system-node-critical, runtimeClassName: nvidia,
  nodeSelector: {nvidia.com/gpu.deploy.operator-validator: "true"}, tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: driver-validation,
  image: registry.example/gpu-operator, volumeMounts: [{name: v2, mountPath: /host, readOnly: true}, {name: v1, mountPath: /run/nvidia/driver}, {name: v0, mountPath: /run/nvidia/validations},
  {name: v3, mountPath: /host-dev-char}]}, {name: toolkit-validation, image: registry.example/gpu-operator, volumeMounts: [{name: v0, mountPath: /run/nvidia/validations}]}, {name: cuda-validation,
  image: registry.example/gpu-operator, volumeMounts: [{name: v0, mountPath: /run/nvidia/validations}]}, {name: plugin-validation, image: registry.example/gpu-operator,
  volumeMounts: [{name: v0, mountPath: /run/nvidia/validations}]}], containers: [{name: nvidia-operator-validator, image: registry.example/gpu-operator,
  volumeMounts: [{name: v0, mountPath: /run/nvidia/validations}]}], volumes: [{name: v0, hostPath: {path: /run/nvidia/validations}}, {name: v1, hostPath: {path: /run/nvidia/driver}},
  {name: v2, hostPath: {path: /}}, {name: v3, hostPath: {path: /dev/char}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-device-plugin-daemonset, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator},
  ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]},
  spec: {selector: {matchLabels: {app: nvidia-device-plugin-daemonset}}, template: {metadata: {labels: {app: nvidia-device-plugin-daemonset}}, spec: {priorityClassName: system-node-critical,
  runtimeClassName: nvidia, nodeSelector: {nvidia.com/gpu.deploy.device-plugin: "true"}, tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}],
  initContainers: [{name: toolkit-validation, image: registry.example/gpu-operator, args: [/run/nvidia/validations/toolkit-ready], volumeMounts: [{name: v1, mountPath: /run/nvidia/validations}]}],
  containers: [{name: nvidia-device-plugin, image: registry.example/k8s-device-plugin, volumeMounts: [{name: v0, mountPath: /var/lib/kubelet/device-plugins},
  {name: v1, mountPath: /run/nvidia/validations}, {name: v2, mountPath: /driver-root}, {name: v3, mountPath: /host, readOnly: true}, {name: v4, mountPath: /var/run/cdi},
  {name: v6, mountPath: /dev/shm}, {name: v5, mountPath: /mps}]}], volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/device-plugins}}, {name: v1, hostPath: {path: /run/nvidia/validations}},
  {name: v2, hostPath: {path: /run/nvidia/driver}}, {name: v3, hostPath: {path: /}}, {name: v4, hostPath: {path: /var/run/cdi}}, {name: v5, hostPath: {path: /run/nvidia/mps}},
  {name: v6, hostPath: {path: /run/nvidia/mps/shm}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-device-plugin-mps-control-daemon, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator},
  ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]},
  spec: {selector: {matchLabels: {app: nvidia-device-plugin-mps-control-daemon}}, template: {metadata: {labels: {app: nvidia-device-plugin-mps-control-daemon}},
  spec: {priorityClassName: system-node-critical, runtimeClassName: nvidia, nodeSelector: {nvidia.com/gpu.deploy.device-plugin: "true", nvidia.com/mps.capable: "true"},
  tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: toolkit-validation, image: registry.example/gpu-operator,
  args: [/run/nvidia/validations/toolkit-ready], volumeMounts: [{name: v0, mountPath: /run/nvidia}]}, {name: mps-control-daemon-mounts, image: registry.example/k8s-device-plugin,
  volumeMounts: [{name: v1, mountPath: /mps}]}], containers: [{name: mps-control-daemon-ctr, image: registry.example/k8s-device-plugin,
  volumeMounts: [{name: v2, mountPath: /dev/shm}, {name: v1, mountPath: /mps}]}], volumes: [{name: v0, hostPath: {path: /run/nvidia}}, {name: v1, hostPath: {path: /run/nvidia/mps}},
  {name: v2, hostPath: {path: /run/nvidia/mps/shm}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: gpu-feature-discovery, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator, app.kubernetes.io/part-of: nvidia-gpu},
  ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]},
  spec: {selector: {matchLabels: {app: gpu-feature-discovery, app.kubernetes.io/part-of: nvidia-gpu}},
  template: {metadata: {labels: {app: gpu-feature-discovery, app.kubernetes.io/part-of: nvidia-gpu}}, spec: {priorityClassName: system-node-critical, runtimeClassName: nvidia,
  nodeSelector: {nvidia.com/gpu.deploy.gpu-feature-discovery: "true"}, tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: toolkit-validation,
  image: registry.example/gpu-operator, args: [/run/nvidia/validations/toolkit-ready], volumeMounts: [{name: v2, mountPath: /run/nvidia}]}], containers: [{name: gpu-feature-discovery,
  image: registry.example/k8s-device-plugin, volumeMounts: [{name: v0, mountPath: /etc/kubernetes/node-feature-discovery/features.d}, {name: v1, mountPath: /sys, readOnly: true}]}],
  volumes: [{name: v0, hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d}}, {name: v1, hostPath: {path: /sys}}, {name: v2, hostPath: {path: /run/nvidia}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-dcgm-exporter, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator},
  ownerReferences: [{apiVersion: nvidia.com/v1, kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]},
  spec: {selector: {matchLabels: {app: nvidia-dcgm-exporter}}, template: {metadata: {labels: {app: nvidia-dcgm-exporter}}, spec: {priorityClassName: system-node-critical, runtimeClassName: nvidia,
  nodeSelector: {nvidia.com/gpu.deploy.dcgm-exporter: "true"}, tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: toolkit-validation,
  image: registry.example/gpu-operator, args: [/run/nvidia/validations/toolkit-ready], volumeMounts: [{name: v1, mountPath: /run/nvidia}]}], containers: [{name: nvidia-dcgm-exporter,
  image: registry.example/dcgm-exporter, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/pod-resources}}, {name: v1, hostPath: {path: /run/nvidia}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: nvidia-mig-manager, namespace: gpu-operator, labels: {app.kubernetes.io/managed-by: gpu-operator}, ownerReferences: [{apiVersion: nvidia.com/v1,
  kind: ClusterPolicy, name: cluster-policy, uid: "00000000-0000-4000-8000-000000000002", controller: true}]}, spec: {selector: {matchLabels: {app: nvidia-mig-manager}},
  template: {metadata: {labels: {app: nvidia-mig-manager}}, spec: {priorityClassName: system-node-critical, runtimeClassName: nvidia, nodeSelector: {nvidia.com/gpu.deploy.mig-manager: "true"},
  tolerations: [{effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}], initContainers: [{name: toolkit-validation, image: registry.example/gpu-operator,
  args: [/run/nvidia/validations/toolkit-ready], volumeMounts: [{name: v1, mountPath: /run/nvidia/validations}]}], containers: [{name: nvidia-mig-manager, image: registry.example/k8s-mig-manager,
  volumeMounts: [{name: v1, mountPath: /run/nvidia/validations}, {name: v0, mountPath: /sys}, {name: v3, mountPath: /host}, {name: v2, mountPath: /driver-root}, {name: v4, mountPath: /var/run/cdi}]}],
  volumes: [{name: v0, hostPath: {path: /sys}}, {name: v1, hostPath: {path: /run/nvidia/validations}}, {name: v2, hostPath: {path: /run/nvidia/driver}}, {name: v3, hostPath: {path: /}},
  {name: v4, hostPath: {path: /var/run/cdi}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: gpu-operator-node-feature-discovery-master, namespace: gpu-operator,
  labels: {app.kubernetes.io/instance: gpu-operator, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: node-feature-discovery,
  app.kubernetes.io/instance: gpu-operator, role: master}}, template: {metadata: {labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: gpu-operator, role: master}},
  spec: {priorityClassName: system-node-critical, dnsPolicy: ClusterFirstWithHostNet, tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Equal, value: ""}],
  containers: [{name: master, image: registry.example/node-feature-discovery, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: gpu-operator-node-feature-discovery-gc, namespace: gpu-operator,
  labels: {app.kubernetes.io/instance: gpu-operator, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: node-feature-discovery,
  app.kubernetes.io/instance: gpu-operator, role: gc}}, template: {metadata: {labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: gpu-operator, role: gc}},
  spec: {priorityClassName: system-node-critical, dnsPolicy: ClusterFirstWithHostNet, containers: [{name: gc, image: registry.example/node-feature-discovery,
  readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: gpu-operator, namespace: gpu-operator, labels: {app.kubernetes.io/instance: gpu-operator, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/component: gpu-operator, app: gpu-operator}}, template: {metadata: {labels: {app.kubernetes.io/component: gpu-operator, app: gpu-operator}},
  spec: {priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Equal, value: ""}],
  containers: [{name: gpu-operator, image: registry.example/gpu-operator, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: gpu-operator, namespace: gpu-operator}, spec: {selector: {app: gpu-operator}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: nvidia-dcgm-exporter, namespace: gpu-operator}, spec: {selector: {app: nvidia-dcgm-exporter}, ports: [{port: 9400}]}}
