# Calico for policy alone, beside another CNI, so with no CNI folder.
# agent: DaemonSet kube-system/calico-node
# needs: DaemonSet kube-system/calico-node <- Deployment kube-system/calico-typha
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: calico-node, namespace: kube-system, labels: {app.kubernetes.io/instance: aws-calico, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: calico-node}}, template: {metadata: {labels: {app.kubernetes.io/name: calico-node}}, spec: {hostNetwork: true,
  priorityClassName: system-node-critical, nodeSelector: {beta.kubernetes.io/os: linux},
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}]}]}}},
  tolerations: [{effect: NoSchedule, operator: Exists}, {key: CriticalAddonsOnly, operator: Exists}, {effect: NoExecute, operator: Exists}], containers: [{name: calico-node,
  image: registry.example/node, env: [{name: FELIX_TYPHAK8SSERVICENAME, value: calico-typha}], readinessProbe: {exec: {command: ["true"]}},
  volumeMounts: [{name: v0, mountPath: /lib/modules, readOnly: true}, {name: v3, mountPath: /run/xtables.lock}, {name: v1, mountPath: /var/run/calico}, {name: v2, mountPath: /var/lib/calico}]}],
  volumes: [{name: v0, hostPath: {path: /lib/modules}}, {name: v1, hostPath: {path: /var/run/calico}}, {name: v2, hostPath: {path: /var/lib/calico}},
  {name: v3, hostPath: {path: /run/xtables.lock}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: calico-typha, namespace: kube-system, labels: {app.kubernetes.io/instance: aws-calico, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: calico-typha}}, template: {metadata: {labels: {app.kubernetes.io/name: calico-typha}}, spec: {hostNetwork: true,
  priorityClassName: system-cluster-critical, nodeSelector: {beta.kubernetes.io/os: linux}, tolerations: [{key: CriticalAddonsOnly, operator: Exists}], containers: [{name: calico-typha,
  image: registry.example/typha, readinessProbe: {exec: {command: ["true"]}}}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: calico-typha-horizontal-autoscaler, namespace: kube-system,
  labels: {app.kubernetes.io/instance: aws-calico, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: calico-typha-autoscaler}},
  template: {metadata: {labels: {app.kubernetes.io/name: calico-typha-autoscaler}}, spec: {priorityClassName: system-cluster-critical, nodeSelector: {beta.kubernetes.io/os: linux},
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}], containers: [{name: autoscaler, image: registry.example/cluster-proportional-autoscaler-amd64}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: calico-typha, namespace: kube-system}, spec: {selector: {app.kubernetes.io/name: calico-typha}, ports: [{port: 5473}]}}
