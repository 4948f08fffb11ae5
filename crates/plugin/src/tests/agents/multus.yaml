# Multus as a thick plugin. It also needs the primary CNI, which is not here.
# agent: DaemonSet kube-system/kube-multus-ds
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-multus-ds, namespace: kube-system}, spec: {selector: {matchLabels: {name: multus}}, template: {metadata: {labels: {name: multus}},
  spec: {hostNetwork: true, tolerations: [{operator: Exists, effect: NoSchedule}, {operator: Exists, effect: NoExecute}], initContainers: [{name: install-multus-binary,
  image: registry.example/multus-cni, volumeMounts: [{name: v1, mountPath: /host/opt/cni/bin}]}], containers: [{name: kube-multus, image: registry.example/multus-cni,
  volumeMounts: [{name: v0, mountPath: /host/etc/cni/net.d}, {name: v1, mountPath: /opt/cni/bin}, {name: v3, mountPath: /host/run}, {name: v4, mountPath: /var/lib/cni/multus},
  {name: v5, mountPath: /var/lib/kubelet}, {name: v6, mountPath: /run/k8s.cni.cncf.io}, {name: v7, mountPath: /run/netns}, {name: v2, mountPath: /hostroot},
  {name: v8, mountPath: /etc/cni/multus/net.d}]}], volumes: [{name: v0, hostPath: {path: /etc/cni/net.d}}, {name: v1, hostPath: {path: /opt/cni/bin}}, {name: v2, hostPath: {path: /}},
  {name: v3, hostPath: {path: /run}}, {name: v4, hostPath: {path: /var/lib/cni/multus}}, {name: v5, hostPath: {path: /var/lib/kubelet}}, {name: v6, hostPath: {path: /run/k8s.cni.cncf.io}},
  {name: v7, hostPath: {path: /run/netns/}}, {name: v8, hostPath: {path: /etc/cni/multus/net.d}}]}}}}
