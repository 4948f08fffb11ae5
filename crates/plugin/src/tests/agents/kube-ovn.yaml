# Kube-OVN with one database node.
# agent: DaemonSet kube-system/kube-ovn-cni
# agent: DaemonSet kube-system/ovs-ovn
# needs: DaemonSet kube-system/kube-ovn-cni <- DaemonSet kube-system/ovs-ovn
# needs: DaemonSet kube-system/kube-ovn-cni <- Deployment kube-system/kube-ovn-controller
# needs: DaemonSet kube-system/kube-ovn-cni <- Deployment kube-system/ovn-central
# needs: Deployment kube-system/kube-ovn-controller <- Deployment kube-system/ovn-central
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-ovn-cni, namespace: kube-system}, spec: {selector: {matchLabels: {app: kube-ovn-cni}}, template: {metadata: {labels: {app: kube-ovn-cni}},
  spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{effect: NoSchedule, operator: Exists},
  {effect: NoExecute, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}], initContainers: [{name: hostpath-init, image: registry.example/kube-ovn,
  volumeMounts: [{name: v1, mountPath: /run/xtables.lock}, {name: v8, mountPath: /var/run/netns}, {name: v10, mountPath: /var/log/kube-ovn}]}, {name: install-cni, image: registry.example/kube-ovn,
  volumeMounts: [{name: v7, mountPath: /opt/cni/bin}, {name: v6, mountPath: /etc/cni/net.d}]}], containers: [{name: cni-server, image: registry.example/kube-ovn,
  args: [--service-cluster-ip-range=10.96.0.0/12], readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /lib/modules, readOnly: true},
  {name: v1, mountPath: /run/xtables.lock}, {name: v2, mountPath: /var/lib/kubelet/pods}, {name: v3, mountPath: /etc/openvswitch, readOnly: true}, {name: v4, mountPath: /run/openvswitch},
  {name: v5, mountPath: /run/ovn}, {name: v9, mountPath: /host/var/run/dbus}, {name: v8, mountPath: /var/run/netns}, {name: v10, mountPath: /var/log/kube-ovn},
  {name: v12, mountPath: /var/log/openvswitch}, {name: v13, mountPath: /var/log/ovn}, {name: v11, mountPath: /etc/localtime, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /lib/modules}},
  {name: v1, hostPath: {path: /run/xtables.lock}}, {name: v2, hostPath: {path: /var/lib/kubelet/pods}}, {name: v3, hostPath: {path: /etc/origin/openvswitch}},
  {name: v4, hostPath: {path: /run/openvswitch}}, {name: v5, hostPath: {path: /run/ovn}}, {name: v6, hostPath: {path: /etc/cni/net.d}}, {name: v7, hostPath: {path: /opt/cni/bin}},
  {name: v8, hostPath: {path: /var/run/netns}}, {name: v9, hostPath: {path: /var/run/dbus}}, {name: v10, hostPath: {path: /var/log/kube-ovn}}, {name: v11, hostPath: {path: /etc/localtime}},
  {name: v12, hostPath: {path: /var/log/openvswitch}}, {name: v13, hostPath: {path: /var/log/ovn}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: ovs-ovn, namespace: kube-system}, spec: {selector: {matchLabels: {app: ovs}}, template: {metadata: {labels: {app: ovs}},
  spec: {hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{effect: NoSchedule, operator: Exists},
  {effect: NoExecute, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}], initContainers: [{name: hostpath-init, image: registry.example/kube-ovn,
  volumeMounts: [{name: v0, mountPath: /lib/modules, readOnly: true}, {name: v5, mountPath: /var/log/ovn}, {name: v2, mountPath: /var/run/ovn}, {name: v3, mountPath: /etc/openvswitch},
  {name: v1, mountPath: /var/run/openvswitch}, {name: v4, mountPath: /var/log/openvswitch}]}], containers: [{name: openvswitch, image: registry.example/kube-ovn,
  env: [{name: OVN_DB_IPS, value: "192.0.2.10"}], readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /lib/modules, readOnly: true},
  {name: v1, mountPath: /var/run/openvswitch}, {name: v2, mountPath: /var/run/ovn}, {name: v3, mountPath: /etc/openvswitch}, {name: v4, mountPath: /var/log/openvswitch},
  {name: v5, mountPath: /var/log/ovn}, {name: v6, mountPath: /etc/localtime, readOnly: true}, {name: v7, mountPath: /var/run/containerd, readOnly: true}]}],
  volumes: [{name: v0, hostPath: {path: /lib/modules}}, {name: v1, hostPath: {path: /run/openvswitch}}, {name: v2, hostPath: {path: /run/ovn}}, {name: v3, hostPath: {path: /etc/origin/openvswitch}},
  {name: v4, hostPath: {path: /var/log/openvswitch}}, {name: v5, hostPath: {path: /var/log/ovn}}, {name: v6, hostPath: {path: /etc/localtime}}, {name: v7, hostPath: {path: /var/run/containerd}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-ovn-pinger, namespace: kube-system}, spec: {selector: {matchLabels: {app: kube-ovn-pinger}},
  template: {metadata: {labels: {app: kube-ovn-pinger}}, spec: {priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{effect: NoSchedule, operator: Exists},
  {effect: NoExecute, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}], initContainers: [{name: hostpath-init, image: registry.example/kube-ovn,
  volumeMounts: [{name: v4, mountPath: /var/log/kube-ovn}]}], containers: [{name: pinger, image: registry.example/kube-ovn, args: [--external-address=1.1.1.1],
  readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /var/run/openvswitch}, {name: v1, mountPath: /var/run/ovn}, {name: v2, mountPath: /etc/openvswitch},
  {name: v3, mountPath: /var/log/openvswitch, readOnly: true}, {name: v5, mountPath: /var/log/ovn, readOnly: true}, {name: v4, mountPath: /var/log/kube-ovn},
  {name: v6, mountPath: /etc/localtime, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /run/openvswitch}}, {name: v1, hostPath: {path: /run/ovn}},
  {name: v2, hostPath: {path: /etc/origin/openvswitch}}, {name: v3, hostPath: {path: /var/log/openvswitch}}, {name: v4, hostPath: {path: /var/log/kube-ovn}},
  {name: v5, hostPath: {path: /var/log/ovn}}, {name: v6, hostPath: {path: /etc/localtime}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: ovn-central, namespace: kube-system}, spec: {selector: {matchLabels: {app: ovn-central}}, template: {metadata: {labels: {app: ovn-central}},
  spec: {hostNetwork: true, priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kube-ovn/role, operator: In, values: [master]}]}]}}},
  tolerations: [{effect: NoSchedule, operator: Exists}, {effect: NoExecute, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}], initContainers: [{name: hostpath-init,
  image: registry.example/kube-ovn, volumeMounts: [{name: v0, mountPath: /var/run/ovn}, {name: v1, mountPath: /etc/ovn}, {name: v2, mountPath: /var/log/ovn}]}], containers: [{name: ovn-central,
  image: registry.example/kube-ovn, env: [{name: NODE_IPS, value: "192.0.2.10"}], readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /var/run/ovn},
  {name: v1, mountPath: /etc/ovn}, {name: v2, mountPath: /var/log/ovn}, {name: v3, mountPath: /etc/localtime, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /run/ovn}},
  {name: v1, hostPath: {path: /etc/origin/ovn}}, {name: v2, hostPath: {path: /var/log/ovn}}, {name: v3, hostPath: {path: /etc/localtime}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: kube-ovn-controller, namespace: kube-system}, spec: {selector: {matchLabels: {app: kube-ovn-controller}},
  template: {metadata: {labels: {app: kube-ovn-controller}}, spec: {hostNetwork: true, priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  tolerations: [{effect: NoSchedule, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}], initContainers: [{name: hostpath-init, image: registry.example/kube-ovn,
  volumeMounts: [{name: v1, mountPath: /var/log/kube-ovn}]}], containers: [{name: kube-ovn-controller, image: registry.example/kube-ovn, args: [--default-cidr=10.16.0.0/16,
  --default-gateway=10.16.0.1, --node-switch-cidr=100.64.0.0/16, --service-cluster-ip-range=10.96.0.0/12], env: [{name: OVN_DB_IPS, value: "192.0.2.10"}], readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /etc/localtime, readOnly: true}, {name: v1, mountPath: /var/log/kube-ovn}, {name: v2, mountPath: /var/log/ovn}]}],
  volumes: [{name: v0, hostPath: {path: /etc/localtime}}, {name: v1, hostPath: {path: /var/log/kube-ovn}}, {name: v2, hostPath: {path: /var/log/ovn}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: kube-ovn-monitor, namespace: kube-system}, spec: {selector: {matchLabels: {app: kube-ovn-monitor}},
  template: {metadata: {labels: {app: kube-ovn-monitor}}, spec: {hostNetwork: true, priorityClassName: system-cluster-critical, nodeSelector: {kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kube-ovn/role, operator: In, values: [master]}]}]}}},
  tolerations: [{effect: NoSchedule, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}], initContainers: [{name: hostpath-init, image: registry.example/kube-ovn,
  volumeMounts: [{name: v4, mountPath: /var/log/kube-ovn}]}], containers: [{name: kube-ovn-monitor, image: registry.example/kube-ovn, readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /var/run/ovn}, {name: v1, mountPath: /etc/ovn}, {name: v2, mountPath: /var/log/ovn, readOnly: true}, {name: v3, mountPath: /etc/localtime, readOnly: true},
  {name: v4, mountPath: /var/log/kube-ovn}]}], volumes: [{name: v0, hostPath: {path: /run/ovn}}, {name: v1, hostPath: {path: /etc/origin/ovn}}, {name: v2, hostPath: {path: /var/log/ovn}},
  {name: v3, hostPath: {path: /etc/localtime}}, {name: v4, hostPath: {path: /var/log/kube-ovn}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: kube-ovn-controller, namespace: kube-system}, spec: {selector: {app: kube-ovn-controller}, ports: [{port: 10660}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: kube-ovn-monitor, namespace: kube-system}, spec: {selector: {app: kube-ovn-monitor}, ports: [{port: 10661}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: ovn-nb, namespace: kube-system}, spec: {selector: {app: ovn-central, ovn-nb-leader: "true"}, ports: [{port: 6641}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: ovn-northd, namespace: kube-system}, spec: {selector: {app: ovn-central, ovn-northd-leader: "true"}, ports: [{port: 6643}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: kube-ovn-cni, namespace: kube-system}, spec: {selector: {app: kube-ovn-cni}, ports: [{port: 10665}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: kube-ovn-pinger, namespace: kube-system}, spec: {selector: {app: kube-ovn-pinger}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: ovn-sb, namespace: kube-system}, spec: {selector: {app: ovn-central, ovn-sb-leader: "true"}, ports: [{port: 6642}]}}
