# TopoLVM with lvmd as a DaemonSet.
# agent: DaemonSet topolvm-system/topolvm-node
# agent: DaemonSet topolvm-system/topolvm-lvmd-0
# needs: DaemonSet topolvm-system/topolvm-node <- DaemonSet topolvm-system/topolvm-lvmd-0
# driver: DaemonSet topolvm-system/topolvm-node <- topolvm.io
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: topolvm-lvmd-0, namespace: topolvm-system, labels: {app.kubernetes.io/instance: topolvm, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {idx: "0", app.kubernetes.io/component: lvmd, app.kubernetes.io/name: topolvm, app.kubernetes.io/instance: topolvm}}, template: {metadata: {labels: {idx: "0",
  app.kubernetes.io/component: lvmd, app.kubernetes.io/name: topolvm, app.kubernetes.io/instance: topolvm}}, spec: {containers: [{name: lvmd, image: registry.example/topolvm-with-sidecar,
  volumeMounts: [{name: v0, mountPath: /dev}, {name: v1, mountPath: /run/topolvm}]}], volumes: [{name: v0, hostPath: {path: /dev}}, {name: v1, hostPath: {path: /run/topolvm}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: topolvm-node, namespace: topolvm-system, labels: {app.kubernetes.io/instance: topolvm, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/component: node, app.kubernetes.io/name: topolvm, app.kubernetes.io/instance: topolvm}},
  template: {metadata: {labels: {app.kubernetes.io/component: node, app.kubernetes.io/name: topolvm, app.kubernetes.io/instance: topolvm}}, spec: {containers: [{name: topolvm-node,
  image: registry.example/topolvm-with-sidecar, args: [--csi-socket=/var/lib/kubelet/plugins/topolvm.io/node/csi-topolvm.sock, --lvmd-socket=/run/topolvm/lvmd.sock],
  volumeMounts: [{name: v2, mountPath: /var/lib/kubelet/plugins/topolvm.io/node/}, {name: v5, mountPath: /run/topolvm}, {name: v4, mountPath: /var/lib/kubelet/pods},
  {name: v3, mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi}, {name: v0, mountPath: /dev}]}, {name: csi-registrar, image: registry.example/topolvm-with-sidecar,
  args: [--csi-address=/var/lib/kubelet/plugins/topolvm.io/node/csi-topolvm.sock, --kubelet-registration-path=/var/lib/kubelet/plugins/topolvm.io/node/csi-topolvm.sock],
  volumeMounts: [{name: v2, mountPath: /var/lib/kubelet/plugins/topolvm.io/node/}, {name: v1, mountPath: /registration}]}, {name: liveness-probe, image: registry.example/topolvm-with-sidecar,
  args: [--csi-address=/var/lib/kubelet/plugins/topolvm.io/node/csi-topolvm.sock], volumeMounts: [{name: v2, mountPath: /var/lib/kubelet/plugins/topolvm.io/node/}]}],
  volumes: [{name: v0, hostPath: {path: /dev}}, {name: v1, hostPath: {path: /var/lib/kubelet/plugins_registry/}}, {name: v2, hostPath: {path: /var/lib/kubelet/plugins/topolvm.io/node}},
  {name: v3, hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi}}, {name: v4, hostPath: {path: /var/lib/kubelet/pods/}}, {name: v5, hostPath: {path: /run/topolvm}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: topolvm-controller, namespace: topolvm-system, labels: {app.kubernetes.io/instance: topolvm, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/component: controller, app.kubernetes.io/name: topolvm, app.kubernetes.io/instance: topolvm}},
  template: {metadata: {labels: {app.kubernetes.io/component: controller, app.kubernetes.io/name: topolvm, app.kubernetes.io/instance: topolvm}}, spec: {containers: [{name: topolvm-controller,
  image: registry.example/topolvm-with-sidecar, readinessProbe: {exec: {command: ["true"]}}}, {name: csi-provisioner, image: registry.example/topolvm-with-sidecar,
  args: [--csi-address=/run/topolvm/csi-topolvm.sock]}, {name: csi-resizer, image: registry.example/topolvm-with-sidecar, args: [--csi-address=/run/topolvm/csi-topolvm.sock]}, {name: csi-snapshotter,
  image: registry.example/topolvm-with-sidecar, args: [--csi-address=/run/topolvm/csi-topolvm.sock]}, {name: liveness-probe, image: registry.example/topolvm-with-sidecar,
  args: [--csi-address=/run/topolvm/csi-topolvm.sock]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: topolvm-controller, namespace: topolvm-system}, spec: {selector: {app.kubernetes.io/component: controller, app.kubernetes.io/name: topolvm,
  app.kubernetes.io/instance: topolvm}, ports: [{port: 443}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: topolvm.io}, spec: {}}
