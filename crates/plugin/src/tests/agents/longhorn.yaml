# Longhorn, with the workloads that it creates at run time.
# agent: DaemonSet longhorn-system/longhorn-csi-plugin
# agent: DaemonSet longhorn-system/longhorn-manager
# agent: DaemonSet longhorn-system/engine-image-ei-b907910b
# needs: DaemonSet longhorn-system/longhorn-manager <- Deployment kube-system/coredns
# needs: Deployment longhorn-system/longhorn-driver-deployer <- any DaemonSet longhorn-system/longhorn-manager
# needs: Deployment longhorn-system/longhorn-driver-deployer <- Deployment kube-system/coredns
# needs: DaemonSet longhorn-system/longhorn-csi-plugin <- any DaemonSet longhorn-system/longhorn-manager
# needs: DaemonSet longhorn-system/longhorn-csi-plugin <- Deployment longhorn-system/longhorn-driver-deployer
# needs: DaemonSet longhorn-system/longhorn-csi-plugin <- Deployment kube-system/coredns
# needs: DaemonSet longhorn-system/engine-image-ei-b907910b <- any DaemonSet longhorn-system/longhorn-manager
# needs: Deployment longhorn-system/csi-attacher <- DaemonSet longhorn-system/longhorn-csi-plugin
# needs: Deployment longhorn-system/csi-attacher <- Deployment longhorn-system/longhorn-driver-deployer
# needs: Deployment longhorn-system/csi-provisioner <- DaemonSet longhorn-system/longhorn-csi-plugin
# needs: Deployment longhorn-system/csi-provisioner <- Deployment longhorn-system/longhorn-driver-deployer
# needs: Deployment longhorn-system/csi-resizer <- DaemonSet longhorn-system/longhorn-csi-plugin
# needs: Deployment longhorn-system/csi-resizer <- Deployment longhorn-system/longhorn-driver-deployer
# needs: Deployment longhorn-system/csi-snapshotter <- DaemonSet longhorn-system/longhorn-csi-plugin
# needs: Deployment longhorn-system/csi-snapshotter <- Deployment longhorn-system/longhorn-driver-deployer
# driver: DaemonSet longhorn-system/longhorn-csi-plugin <- driver.longhorn.io
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: longhorn-manager, namespace: longhorn-system, labels: {app.kubernetes.io/instance: longhorn, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: longhorn-manager}}, template: {metadata: {labels: {app: longhorn-manager}}, spec: {priorityClassName: longhorn-critical, containers: [{name: longhorn-manager,
  image: registry.example/longhorn-manager, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /host/boot/, readOnly: true}, {name: v1, mountPath: /host/dev/},
  {name: v2, mountPath: /host/proc/, readOnly: true}, {name: v3, mountPath: /host/etc/, readOnly: true}, {name: v4, mountPath: /var/lib/longhorn/}]},
  {name: pre-pull-share-manager-image, image: registry.example/longhorn-share-manager}], volumes: [{name: v0, hostPath: {path: /boot/}}, {name: v1, hostPath: {path: /dev/}},
  {name: v2, hostPath: {path: /proc/}}, {name: v3, hostPath: {path: /etc/}}, {name: v4, hostPath: {path: /var/lib/longhorn/}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: longhorn-csi-plugin, namespace: longhorn-system}, spec: {selector: {matchLabels: {app: longhorn-csi-plugin}},
  template: {metadata: {labels: {app: longhorn-csi-plugin}}, spec: {priorityClassName: longhorn-critical, containers: [{name: node-driver-registrar, image: registry.example/csi-node-driver-registrar,
  args: ["--csi-address=$(ADDRESS)", --kubelet-registration-path=/var/lib/kubelet/plugins/driver.longhorn.io/csi.sock], env: [{name: ADDRESS, value: /csi/csi.sock}],
  volumeMounts: [{name: v2, mountPath: /csi/}, {name: v1, mountPath: /registration}]}, {name: longhorn-liveness-probe, image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock],
  volumeMounts: [{name: v2, mountPath: /csi/}]}, {name: longhorn-csi-plugin, image: registry.example/longhorn-manager, args: ["--endpoint=$(CSI_ENDPOINT)", --drivername=driver.longhorn.io,
  "--manager-url=http://longhorn-backend:9500/v1"], env: [{name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}], volumeMounts: [{name: v2, mountPath: /csi/},
  {name: v0, mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi}, {name: v3, mountPath: /var/lib/kubelet/pods}, {name: v4, mountPath: /dev}, {name: v5, mountPath: /host/proc},
  {name: v6, mountPath: /sys}, {name: v7, mountPath: /lib/modules, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi}},
  {name: v1, hostPath: {path: /var/lib/kubelet/plugins_registry}}, {name: v2, hostPath: {path: /var/lib/kubelet/plugins/driver.longhorn.io}}, {name: v3, hostPath: {path: /var/lib/kubelet/pods}},
  {name: v4, hostPath: {path: /dev}}, {name: v5, hostPath: {path: /proc}}, {name: v6, hostPath: {path: /sys}}, {name: v7, hostPath: {path: /lib/modules}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: engine-image-ei-b907910b, namespace: longhorn-system, ownerReferences: [{apiVersion: longhorn.io/v1beta2, kind: EngineImage, name: ei-b907910b,
  uid: "00000000-0000-4000-8000-000000000001"}]}, spec: {selector: {matchLabels: {longhorn.io/component: engine-image, longhorn.io/engine-image: ei-b907910b}},
  template: {metadata: {labels: {longhorn.io/component: engine-image, longhorn.io/engine-image: ei-b907910b}}, spec: {priorityClassName: longhorn-critical,
  containers: [{name: engine-image-ei-b907910b, image: registry.example/longhorn-engine, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /data/}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/longhorn/engine-binaries/longhornio-longhorn-engine-master-head}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: longhorn-driver-deployer, namespace: longhorn-system, labels: {app.kubernetes.io/instance: longhorn, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: longhorn-driver-deployer}}, template: {metadata: {labels: {app: longhorn-driver-deployer}}, spec: {priorityClassName: longhorn-critical,
  initContainers: [{name: wait-longhorn-manager, image: registry.example/longhorn-manager, args: ["http://longhorn-backend:9500/v1"]}], containers: [{name: longhorn-driver-deployer,
  image: registry.example/longhorn-manager, args: [--manager-url, "http://longhorn-backend:9500/v1"]}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: longhorn-ui, namespace: longhorn-system, labels: {app.kubernetes.io/instance: longhorn, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app: longhorn-ui}}, template: {metadata: {labels: {app: longhorn-ui}}, spec: {priorityClassName: longhorn-critical, containers: [{name: longhorn-ui,
  image: registry.example/longhorn-ui, env: [{name: LONGHORN_MANAGER_IP, value: "http://longhorn-backend:9500"}]}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: csi-attacher, namespace: longhorn-system}, spec: {selector: {matchLabels: {app: csi-attacher}},
  template: {metadata: {labels: {app: csi-attacher}}, spec: {priorityClassName: longhorn-critical, containers: [{name: csi-attacher, image: registry.example/csi-attacher,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /csi/csi.sock}], volumeMounts: [{name: v0, mountPath: /csi/}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins/driver.longhorn.io}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: csi-provisioner, namespace: longhorn-system}, spec: {selector: {matchLabels: {app: csi-provisioner}},
  template: {metadata: {labels: {app: csi-provisioner}}, spec: {priorityClassName: longhorn-critical, containers: [{name: csi-provisioner, image: registry.example/csi-provisioner,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /csi/csi.sock}], volumeMounts: [{name: v0, mountPath: /csi/}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins/driver.longhorn.io}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: csi-resizer, namespace: longhorn-system}, spec: {selector: {matchLabels: {app: csi-resizer}},
  template: {metadata: {labels: {app: csi-resizer}}, spec: {priorityClassName: longhorn-critical, containers: [{name: csi-resizer, image: registry.example/csi-resizer,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /csi/csi.sock}], volumeMounts: [{name: v0, mountPath: /csi/}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins/driver.longhorn.io}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: csi-snapshotter, namespace: longhorn-system}, spec: {selector: {matchLabels: {app: csi-snapshotter}},
  template: {metadata: {labels: {app: csi-snapshotter}}, spec: {priorityClassName: longhorn-critical, containers: [{name: csi-snapshotter, image: registry.example/csi-snapshotter,
  args: ["--csi-address=$(ADDRESS)"], env: [{name: ADDRESS, value: /csi/csi.sock}], volumeMounts: [{name: v0, mountPath: /csi/}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/plugins/driver.longhorn.io}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: longhorn-backend, namespace: longhorn-system}, spec: {selector: {app: longhorn-manager}, ports: [{port: 9500}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: longhorn-frontend, namespace: longhorn-system}, spec: {selector: {app: longhorn-ui}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: longhorn-admission-webhook, namespace: longhorn-system},
  spec: {selector: {longhorn.io/admission-webhook: longhorn-admission-webhook}, ports: [{port: 9502}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: longhorn-recovery-backend, namespace: longhorn-system},
  spec: {selector: {longhorn.io/recovery-backend: longhorn-recovery-backend}, ports: [{port: 9503}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: driver.longhorn.io}, spec: {}}
