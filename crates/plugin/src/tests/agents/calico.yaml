# Calico from its plain manifest, with Typha.
# agent: DaemonSet kube-system/calico-node
# needs: DaemonSet kube-system/calico-node <- Deployment kube-system/calico-typha
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: calico-node, namespace: kube-system}, spec: {selector: {matchLabels: {k8s-app: calico-node}},
  template: {metadata: {labels: {k8s-app: calico-node}}, spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{effect: NoSchedule, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}, {effect: NoExecute, operator: Exists}], initContainers: [{name: upgrade-ipam,
  image: registry.example/calico, volumeMounts: [{name: v11, mountPath: /var/lib/cni/networks}, {name: v8, mountPath: /host/opt/cni/bin}]}, {name: install-cni, image: registry.example/calico,
  volumeMounts: [{name: v8, mountPath: /host/opt/cni/bin}, {name: v9, mountPath: /host/etc/cni/net.d}]}, {name: ebpf-bootstrap, image: registry.example/node,
  volumeMounts: [{name: v4, mountPath: /sys/fs}, {name: v1, mountPath: /var/run/calico}, {name: v7, mountPath: /nodeproc, readOnly: true}]}], containers: [{name: calico-node,
  image: registry.example/node, env: [{name: FELIX_TYPHAK8SSERVICENAME, valueFrom: {configMapKeyRef: {name: calico-config, key: typha_service_name}}}], readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v9, mountPath: /host/etc/cni/net.d}, {name: v0, mountPath: /lib/modules, readOnly: true}, {name: v3, mountPath: /run/xtables.lock}, {name: v1, mountPath: /var/run/calico},
  {name: v2, mountPath: /var/lib/calico}, {name: v12, mountPath: /var/run/nodeagent}, {name: v5, mountPath: /sys/fs/bpf}, {name: v6, mountPath: /sys/kernel/security, readOnly: true},
  {name: v10, mountPath: /var/log/calico/cni, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /lib/modules}}, {name: v1, hostPath: {path: /var/run/calico}},
  {name: v2, hostPath: {path: /var/lib/calico}}, {name: v3, hostPath: {path: /run/xtables.lock}}, {name: v4, hostPath: {path: /sys/fs/}}, {name: v5, hostPath: {path: /sys/fs/bpf}},
  {name: v6, hostPath: {path: /sys/kernel/security}}, {name: v7, hostPath: {path: /proc}}, {name: v8, hostPath: {path: /opt/cni/bin}}, {name: v9, hostPath: {path: /etc/cni/net.d}},
  {name: v10, hostPath: {path: /var/log/calico/cni}}, {name: v11, hostPath: {path: /var/lib/cni/networks}}, {name: v12, hostPath: {path: /var/run/nodeagent}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: calico-kube-controllers, namespace: kube-system}, spec: {selector: {matchLabels: {k8s-app: calico-kube-controllers}},
  template: {metadata: {labels: {k8s-app: calico-kube-controllers}}, spec: {priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {key: node-role.kubernetes.io/master, effect: NoSchedule}, {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}],
  containers: [{name: calico-kube-controllers, image: registry.example/calico, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: calico-typha, namespace: kube-system}, spec: {selector: {matchLabels: {k8s-app: calico-typha}},
  template: {metadata: {labels: {k8s-app: calico-typha}}, spec: {hostNetwork: true, priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {effect: NoSchedule, operator: Exists}, {effect: NoExecute, operator: Exists}], containers: [{name: calico-typha,
  image: registry.example/calico, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: calico-typha, namespace: kube-system}, spec: {selector: {k8s-app: calico-typha}, ports: [{port: 5473}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: calico-config, namespace: kube-system}, data: {typha_service_name: calico-typha}}
