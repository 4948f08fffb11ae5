# SPIRE with the SPIFFE CSI driver and the OIDC discovery provider.
# agent: DaemonSet spire-server/spire-agent
# agent: DaemonSet spire-server/spire-spiffe-csi-driver
# needs: DaemonSet spire-server/spire-agent <- StatefulSet spire-server/spire-server
# needs: DaemonSet spire-server/spire-agent <- Deployment kube-system/coredns
# needs: Deployment spire-server/spire-spiffe-oidc-discovery-provider <- DaemonSet spire-server/spire-agent
# needs: Deployment spire-server/spire-spiffe-oidc-discovery-provider <- DaemonSet spire-server/spire-spiffe-csi-driver
# needs: Deployment spire-server/spire-spiffe-oidc-discovery-provider <- StatefulSet spire-server/spire-server
# driver: DaemonSet spire-server/spire-spiffe-csi-driver <- csi.spiffe.io
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: spire-spiffe-csi-driver, namespace: spire-server, labels: {app.kubernetes.io/instance: spire, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: spiffe-csi-driver, app.kubernetes.io/instance: spire}},
  template: {metadata: {labels: {app.kubernetes.io/name: spiffe-csi-driver, app.kubernetes.io/instance: spire}}, spec: {containers: [{name: spiffe-csi-driver,
  image: registry.example/spiffe-csi-driver, args: [-plugin-name, csi.spiffe.io, -csi-socket-path, /spiffe-csi/csi.sock], volumeMounts: [{name: v0, mountPath: /spire-agent-socket, readOnly: true},
  {name: v1, mountPath: /spiffe-csi}, {name: v2, mountPath: /var/lib/kubelet/pods}]}, {name: node-driver-registrar, image: registry.example/csi-node-driver-registrar, args: [-csi-address,
  /spiffe-csi/csi.sock, -kubelet-registration-path, /var/lib/kubelet/plugins/csi.spiffe.io/csi.sock], volumeMounts: [{name: v1, mountPath: /spiffe-csi}, {name: v3, mountPath: /registration}]}],
  volumes: [{name: v0, hostPath: {path: /run/spire/agent-sockets}}, {name: v1, hostPath: {path: /var/lib/kubelet/plugins/csi.spiffe.io}}, {name: v2, hostPath: {path: /var/lib/kubelet/pods}},
  {name: v3, hostPath: {path: /var/lib/kubelet/plugins_registry}}]}}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: spire-agent, namespace: spire-server, labels: {app.kubernetes.io/instance: spire, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: agent, app.kubernetes.io/instance: spire, app.kubernetes.io/component: default}},
  template: {metadata: {labels: {app.kubernetes.io/name: agent, app.kubernetes.io/instance: spire, app.kubernetes.io/component: default}}, spec: {hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet,
  initContainers: [{name: ensure-alternate-names, image: registry.example/bash, volumeMounts: [{name: v1, mountPath: /run/spire/agent-sockets}]}], containers: [{name: spire-agent,
  image: registry.example/spire-agent, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /opt/spire/conf/agent, readOnly: true},
  {name: v1, mountPath: /tmp/spire-agent/public}]}], volumes: [{name: v0, configMap: {name: spire-agent}}, {name: v1, hostPath: {path: /run/spire/agent-sockets}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: spire-spiffe-oidc-discovery-provider, namespace: spire-server,
  labels: {app.kubernetes.io/instance: spire, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: spiffe-oidc-discovery-provider,
  app.kubernetes.io/instance: spire}}, template: {metadata: {labels: {app.kubernetes.io/name: spiffe-oidc-discovery-provider, app.kubernetes.io/instance: spire}}, spec: {initContainers: [{name: init,
  image: registry.example/spiffe-helper, volumeMounts: [{name: v0, mountPath: /spiffe-workload-api, readOnly: true}]}], containers: [{name: spiffe-oidc-discovery-provider,
  image: registry.example/oidc-discovery-provider, readinessProbe: {exec: {command: ["true"]}}, volumeMounts: [{name: v0, mountPath: /spiffe-workload-api, readOnly: true}]}, {name: spiffe-helper,
  image: registry.example/spiffe-helper, volumeMounts: [{name: v0, mountPath: /spiffe-workload-api, readOnly: true}]}], volumes: [{name: v0, csi: {driver: csi.spiffe.io}}]}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: spire-server, namespace: spire-server, labels: {app.kubernetes.io/instance: spire, app.kubernetes.io/managed-by: Helm}},
  spec: {serviceName: spire-server, selector: {matchLabels: {app.kubernetes.io/name: server, app.kubernetes.io/instance: spire, app.kubernetes.io/component: server}},
  template: {metadata: {labels: {app.kubernetes.io/name: server, app.kubernetes.io/instance: spire, app.kubernetes.io/component: server}},
  spec: {initContainers: [{name: chown, image: registry.example/busybox}], containers: [{name: spire-server, image: registry.example/spire-server, readinessProbe: {exec: {command: ["true"]}}},
  {name: spire-controller-manager, image: registry.example/spire-controller-manager, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: spire-spiffe-oidc-discovery-provider, namespace: spire-server},
  spec: {selector: {app.kubernetes.io/name: spiffe-oidc-discovery-provider, app.kubernetes.io/instance: spire}, ports: [{port: 443}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: spire-controller-manager-webhook, namespace: spire-server},
  spec: {selector: {app.kubernetes.io/name: server, app.kubernetes.io/instance: spire}, ports: [{port: 443}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: spire-server, namespace: spire-server}, spec: {selector: {app.kubernetes.io/name: server, app.kubernetes.io/instance: spire}, ports: [{port: 443}]}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: csi.spiffe.io}, spec: {}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: spire-agent, namespace: spire-server}, data: {agent.conf: "{\"agent\": {\"server_address\": \"spire-server.spire-server\"}}"}}
