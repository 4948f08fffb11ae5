# kube-router for networking and policy on kubeadm.
# agent: DaemonSet kube-system/kube-router
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-router, namespace: kube-system}, spec: {selector: {matchLabels: {k8s-app: kube-router, tier: node}},
  template: {metadata: {labels: {k8s-app: kube-router, tier: node}}, spec: {hostNetwork: true, priorityClassName: system-node-critical, tolerations: [{effect: NoSchedule, operator: Exists},
  {key: CriticalAddonsOnly, operator: Exists}, {effect: NoExecute, operator: Exists}], initContainers: [{name: install-cni, image: registry.example/kube-router,
  volumeMounts: [{name: v1, mountPath: /etc/cni/net.d}, {name: v4, mountPath: /opt}]}], containers: [{name: kube-router, image: registry.example/kube-router,
  volumeMounts: [{name: v0, mountPath: /lib/modules, readOnly: true}, {name: v1, mountPath: /etc/cni/net.d}, {name: v2, mountPath: /var/lib/kube-router/kubeconfig, readOnly: true},
  {name: v3, mountPath: /run/xtables.lock}]}], volumes: [{name: v0, hostPath: {path: /lib/modules}}, {name: v1, hostPath: {path: /etc/cni/net.d}},
  {name: v2, hostPath: {path: /var/lib/kube-router/kubeconfig}}, {name: v3, hostPath: {path: /run/xtables.lock}}, {name: v4, hostPath: {path: /opt}}]}}}}
