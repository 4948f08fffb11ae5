# Istio in ambient mode: istiod, the CNI agent and ztunnel.
# agent: DaemonSet istio-system/istio-cni-node
# agent: DaemonSet istio-system/ztunnel
# needs: DaemonSet istio-system/ztunnel <- Deployment istio-system/istiod
# needs: DaemonSet istio-system/ztunnel <- DaemonSet istio-system/istio-cni-node
# needs: DaemonSet istio-system/ztunnel <- Deployment kube-system/coredns
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: istio-cni-node, namespace: istio-system, labels: {app.kubernetes.io/instance: istio-cni, app.kubernetes.io/managed-by: Helm,
  app.kubernetes.io/part-of: istio}}, spec: {selector: {matchLabels: {k8s-app: istio-cni-node}}, template: {metadata: {labels: {k8s-app: istio-cni-node}},
  spec: {priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/os: linux}, tolerations: [{effect: NoSchedule, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists},
  {effect: NoExecute, operator: Exists}], containers: [{name: install-cni, image: registry.example/install-cni, readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /host/opt/cni/bin}, {name: v1, mountPath: /host/proc, readOnly: true}, {name: v3, mountPath: /host/etc/cni/net.d}, {name: v4, mountPath: /var/run/istio-cni},
  {name: v5, mountPath: /host/var/run/netns}, {name: v2, mountPath: /var/run/ztunnel}]}], volumes: [{name: v0, hostPath: {path: /opt/cni/bin}}, {name: v1, hostPath: {path: /proc}},
  {name: v2, hostPath: {path: /var/run/ztunnel}}, {name: v3, hostPath: {path: /etc/cni/net.d}}, {name: v4, hostPath: {path: /var/run/istio-cni}}, {name: v5, hostPath: {path: /var/run/netns}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: ztunnel, namespace: istio-system, labels: {app.kubernetes.io/instance: ztunnel, app.kubernetes.io/managed-by: Helm,
  app.kubernetes.io/part-of: istio}}, spec: {selector: {matchLabels: {app: ztunnel}}, template: {metadata: {labels: {app: ztunnel}}, spec: {priorityClassName: system-node-critical,
  nodeSelector: {kubernetes.io/os: linux}, tolerations: [{effect: NoSchedule, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}, {effect: NoExecute, operator: Exists}],
  containers: [{name: istio-proxy, image: registry.example/ztunnel, env: [{name: CA_ADDRESS, value: "istiod.istio-system.svc:15012"}, {name: XDS_ADDRESS, value: "istiod.istio-system.svc:15012"}],
  readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /var/run/ztunnel}]}], volumes: [{name: v0, hostPath: {path: /var/run/ztunnel}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: istiod, namespace: istio-system, labels: {app.kubernetes.io/instance: istiod, app.kubernetes.io/managed-by: Helm,
  app.kubernetes.io/part-of: istio}}, spec: {selector: {matchLabels: {istio: pilot}}, template: {metadata: {labels: {istio: pilot, app: istiod}},
  spec: {tolerations: [{key: cni.istio.io/not-ready, operator: Exists}], containers: [{name: discovery, image: registry.example/pilot, env: [{name: PILOT_CERT_PROVIDER, value: istiod}],
  readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: istiod, namespace: istio-system}, spec: {selector: {app: istiod, istio: pilot}, ports: [{port: 15010}]}}
