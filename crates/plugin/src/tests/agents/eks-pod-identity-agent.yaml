# The EKS Pod Identity agent.
# agent: DaemonSet kube-system/eks-pod-identity-agent
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: eks-pod-identity-agent, namespace: kube-system,
  labels: {app.kubernetes.io/instance: eks-pod-identity-agent, app.kubernetes.io/managed-by: Helm}}, spec: {selector: {matchLabels: {app.kubernetes.io/name: eks-pod-identity-agent,
  app.kubernetes.io/instance: eks-pod-identity-agent}}, template: {metadata: {labels: {app.kubernetes.io/name: eks-pod-identity-agent, app.kubernetes.io/instance: eks-pod-identity-agent}},
  spec: {hostNetwork: true, priorityClassName: system-node-critical,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]},
  {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}, {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid, auto]}]}]}}}, tolerations: [{operator: Exists}],
  initContainers: [{name: eks-pod-identity-agent-init, image: registry.example/eks-pod-identity-agent}], containers: [{name: eks-pod-identity-agent, image: registry.example/eks-pod-identity-agent,
  readinessProbe: {exec: {command: ["true"]}}}]}}}}
