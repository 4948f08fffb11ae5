# The Secrets Store CSI driver and its AWS provider.
# agent: DaemonSet kube-system/csi-secrets-store-secrets-store-csi-driver
# agent: DaemonSet kube-system/csi-secrets-store-provider-aws
# driver: DaemonSet kube-system/csi-secrets-store-secrets-store-csi-driver <- secrets-store.csi.k8s.io
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: csi-secrets-store-secrets-store-csi-driver, namespace: kube-system,
  labels: {app.kubernetes.io/instance: csi-secrets-store, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app: secrets-store-csi-driver}},
  template: {metadata: {labels: {app: secrets-store-csi-driver}}, spec: {nodeSelector: {kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: type, operator: NotIn, values: [virtual-kubelet]}]}]}}},
  tolerations: [{operator: Exists}], containers: [{name: node-driver-registrar, image: registry.example/csi-node-driver-registrar, args: [--csi-address=/csi/csi.sock,
  --kubelet-registration-path=/var/lib/kubelet/plugins/csi-secrets-store/csi.sock], volumeMounts: [{name: v2, mountPath: /csi}, {name: v1, mountPath: /registration}]}, {name: secrets-store,
  image: registry.example/driver, args: ["--endpoint=$(CSI_ENDPOINT)", --provider-volume=/var/run/secrets-store-csi-providers,
  --additional-provider-volume-paths=/etc/kubernetes/secrets-store-csi-providers], env: [{name: CSI_ENDPOINT, value: "unix:///csi/csi.sock"}], volumeMounts: [{name: v2, mountPath: /csi},
  {name: v0, mountPath: /var/lib/kubelet/pods}, {name: v3, mountPath: /var/run/secrets-store-csi-providers}, {name: v4, mountPath: /etc/kubernetes/secrets-store-csi-providers}]},
  {name: liveness-probe, image: registry.example/livenessprobe, args: [--csi-address=/csi/csi.sock], volumeMounts: [{name: v2, mountPath: /csi}]}],
  volumes: [{name: v0, hostPath: {path: /var/lib/kubelet/pods}}, {name: v1, hostPath: {path: /var/lib/kubelet/plugins_registry/}},
  {name: v2, hostPath: {path: /var/lib/kubelet/plugins/csi-secrets-store/}}, {name: v3, hostPath: {path: /var/run/secrets-store-csi-providers}},
  {name: v4, hostPath: {path: /etc/kubernetes/secrets-store-csi-providers}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: csi-secrets-store-provider-aws, namespace: kube-system}, spec: {selector: {matchLabels: {app: csi-secrets-store-provider-aws}},
  template: {metadata: {labels: {app: csi-secrets-store-provider-aws}}, spec: {nodeSelector: {kubernetes.io/os: linux}, tolerations: [{operator: Exists}], containers: [{name: provider-aws-installer,
  image: registry.example/secrets-store-csi-driver-provider-aws, args: [--provider-volume=/var/run/secrets-store-csi-providers],
  volumeMounts: [{name: v0, mountPath: /var/run/secrets-store-csi-providers}, {name: v1, mountPath: /var/lib/kubelet/pods}]}],
  volumes: [{name: v0, hostPath: {path: /var/run/secrets-store-csi-providers}}, {name: v1, hostPath: {path: /var/lib/kubelet/pods}}]}}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: secrets-store.csi.k8s.io}, spec: {}}
