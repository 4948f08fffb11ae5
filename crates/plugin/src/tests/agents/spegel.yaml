# Spegel, a registry mirror on every node.
# agent: DaemonSet spegel/spegel
# needs: DaemonSet spegel/spegel <- Deployment kube-system/coredns
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: spegel, namespace: spegel, labels: {app.kubernetes.io/instance: spegel, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/component: spegel, app.kubernetes.io/name: spegel, app.kubernetes.io/instance: spegel}},
  template: {metadata: {labels: {app.kubernetes.io/component: spegel, app.kubernetes.io/name: spegel, app.kubernetes.io/instance: spegel}}, spec: {priorityClassName: system-node-critical,
  nodeSelector: {kubernetes.io/os: linux}, tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {effect: NoExecute, operator: Exists}, {effect: NoSchedule, operator: Exists}],
  initContainers: [{name: configuration, image: registry.example/spegel, args: [--mirror-targets, "http://$(NODE_IP):30020"], volumeMounts: [{name: v3, mountPath: /etc/containerd/certs.d}]}],
  containers: [{name: registry, image: registry.example/spegel, args: [--containerd-sock=/run/containerd/containerd.sock, --dns-bootstrap-domain=spegel-bootstrap.spegel.svc.cluster.local.],
  readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /var/lib/spegel}, {name: v1, mountPath: /run/containerd/containerd.sock},
  {name: v2, mountPath: /var/lib/containerd/io.containerd.content.v1.content, readOnly: true}]}], volumes: [{name: v0, hostPath: {path: /var/lib/spegel}},
  {name: v1, hostPath: {path: /run/containerd/containerd.sock}}, {name: v2, hostPath: {path: /var/lib/containerd/io.containerd.content.v1.content}},
  {name: v3, hostPath: {path: /etc/containerd/certs.d}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: spegel, namespace: spegel}, spec: {selector: {app.kubernetes.io/component: spegel, app.kubernetes.io/name: spegel, app.kubernetes.io/instance: spegel},
  ports: [{port: 9090}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: spegel-registry, namespace: spegel}, spec: {selector: {app.kubernetes.io/component: spegel, app.kubernetes.io/name: spegel,
  app.kubernetes.io/instance: spegel}, ports: [{port: 5000}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: spegel-bootstrap, namespace: spegel}, spec: {selector: {app.kubernetes.io/component: spegel, app.kubernetes.io/name: spegel,
  app.kubernetes.io/instance: spegel}, clusterIP: None}}
