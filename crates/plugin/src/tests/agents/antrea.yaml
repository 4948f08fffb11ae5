# Antrea.
# agent: DaemonSet kube-system/antrea-agent
# needs: DaemonSet kube-system/antrea-agent <- Deployment kube-system/antrea-controller
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: antrea-agent, namespace: kube-system}, spec: {selector: {matchLabels: {app: antrea, component: antrea-agent}},
  template: {metadata: {labels: {app: antrea, component: antrea-agent}}, spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {effect: NoSchedule, operator: Exists}, {effect: NoExecute, operator: Exists}], initContainers: [{name: install-cni,
  image: registry.example/antrea-agent-ubuntu, volumeMounts: [{name: v0, mountPath: /host/etc/cni/net.d}, {name: v1, mountPath: /host/opt/cni/bin}, {name: v6, mountPath: /lib/modules, readOnly: true},
  {name: v4, mountPath: /var/run/antrea}]}], containers: [{name: antrea-agent, image: registry.example/antrea-agent-ubuntu, readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v4, mountPath: /var/run/antrea}, {name: v4, mountPath: /var/run/openvswitch}, {name: v4, mountPath: /var/lib/cni}, {name: v5, mountPath: /var/log/antrea},
  {name: v2, mountPath: /host/proc, readOnly: true}, {name: v3, mountPath: /host/var/run/netns, readOnly: true}, {name: v7, mountPath: /run/xtables.lock},
  {name: v8, mountPath: /var/lib/kubelet/pod-resources}]}, {name: antrea-ovs, image: registry.example/antrea-agent-ubuntu,
  volumeMounts: [{name: v4, mountPath: /var/run/openvswitch}, {name: v5, mountPath: /var/log/openvswitch}]}], volumes: [{name: v0, hostPath: {path: /etc/cni/net.d}},
  {name: v1, hostPath: {path: /opt/cni/bin}}, {name: v2, hostPath: {path: /proc}}, {name: v3, hostPath: {path: /var/run/netns}}, {name: v4, hostPath: {path: /var/run/antrea}},
  {name: v5, hostPath: {path: /var/log/antrea}}, {name: v6, hostPath: {path: /lib/modules}}, {name: v7, hostPath: {path: /run/xtables.lock}},
  {name: v8, hostPath: {path: /var/lib/kubelet/pod-resources}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: antrea-controller, namespace: kube-system}, spec: {selector: {matchLabels: {app: antrea, component: antrea-controller}},
  template: {metadata: {labels: {app: antrea, component: antrea-controller}}, spec: {hostNetwork: true, priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {effect: NoSchedule, key: node-role.kubernetes.io/master}, {effect: NoSchedule, key: node-role.kubernetes.io/control-plane},
  {effect: NoExecute, key: node.kubernetes.io/unreachable, operator: Exists, tolerationSeconds: 0}], containers: [{name: antrea-controller, image: registry.example/antrea-controller-ubuntu,
  readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /var/log/antrea}]}], volumes: [{name: v0, hostPath: {path: /var/log/antrea}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: antrea, namespace: kube-system}, spec: {selector: {app: antrea, component: antrea-controller}, ports: [{port: 443}]}}
