# The NFS CSI driver.
# agent: DaemonSet kube-system/csi-nfs-node
# driver: DaemonSet kube-system/csi-nfs-node <- nfs.csi.k8s.io
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: csi-nfs-node, namespace: kube-system, labels: {app.kubernetes.io/instance: csi-driver-nfs, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: csi-nfs-node}}, template: {metadata: {labels: {app: csi-nfs-node}}, spec: {hostNetwork: true, priorityClassName: system-cluster-critical,
  nodeSelector: {kubernetes.io/os: linux}, dnsPolicy: ClusterFirstWithHostNet, tolerations: [{operator: Exists}], containers: [{name: liveness-probe, image: registry.example/livenessprobe,
  args: [--csi-address=/csi/csi.sock], volumeMounts: [{name: v0, mountPath: /csi}]}, {name: node-driver-registrar, image: registry.example/csi-node-driver-registrar,
  args: [--csi-address=/csi/csi.sock, "--kubelet-registration-path=$(DRIVER_REG_SOCK_PATH)"], env: [{name: DRIVER_REG_SOCK_PATH, value: /var/lib/kubelet/plugins/csi-nfsplugin/csi.sock}],
  volumeMounts: [{name: v0, mountPath: /csi}, {name: v2, mountPath: /registration}]}, {name: nfs, image: registry.example/nfsplugin, args: ["--endpoint=$(CSI_ENDPOINT)", --drivername=nfs.csi.k8s.io],
  env: [{name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}], volumeMounts: [{name: v0, mountPath: /csi}, {name: v1, mountPath: /var/lib/kubelet/pods}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins/csi-nfsplugin}}, {name: v1, hostPath: {path: /var/lib/kubelet/pods}},
  {name: v2, hostPath: {path: /var/lib/kubelet/plugins_registry}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: csi-nfs-controller, namespace: kube-system, labels: {app.kubernetes.io/instance: csi-driver-nfs, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: csi-nfs-controller}}, template: {metadata: {labels: {app: csi-nfs-controller}}, spec: {hostNetwork: true, priorityClassName: system-cluster-critical,
  nodeSelector: {kubernetes.io/os: linux}, dnsPolicy: ClusterFirstWithHostNet, tolerations: [{effect: NoSchedule, key: node-role.kubernetes.io/master, operator: Exists},
  {effect: NoSchedule, key: node-role.kubernetes.io/controlplane, operator: Exists}, {effect: NoSchedule, key: node-role.kubernetes.io/control-plane, operator: Exists},
  {effect: NoSchedule, key: CriticalAddonsOnly, operator: Exists}], containers: [{name: csi-provisioner, image: registry.example/csi-provisioner, args: ["--csi-address=$(ADDRESS)"],
  env: [{name: ADDRESS, value: /csi/csi.sock}]}, {name: csi-resizer, image: registry.example/csi-resizer, args: ["-csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /csi/csi.sock}]},
  {name: csi-snapshotter, image: registry.example/csi-snapshotter, args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /csi/csi.sock}]},
  {name: liveness-probe, image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock]}, {name: nfs, image: registry.example/nfsplugin,
  args: ["--endpoint=$(CSI_ENDPOINT)", --drivername=nfs.csi.k8s.io], env: [{name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}], volumeMounts: [{name: v0, mountPath: /var/lib/kubelet/pods}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/pods}}]}}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: nfs.csi.k8s.io}, spec: {}}
