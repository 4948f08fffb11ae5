apiVersion: v2
name: taintgate
description: Keeps a Kubernetes node tainted until the DaemonSets that workloads need there are ready
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [taints, nodes, daemonsets, readiness]
annotations:
  artifacthub.io/category: integration-delivery
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
  artifacthub.io/operatorCapabilities: Seamless Upgrades
  artifacthub.io/crds: |
    - {kind: NodeTaintPolicy, version: v1alpha1, name: nodetaintpolicies.taintgate.dev, displayName: Node taint policy, description: Keeps a taint on nodes until their requirements are met.}
    - {kind: NodeTaintOverride, version: v1alpha1, name: nodetaintoverrides.taintgate.dev, displayName: Node taint override, description: Opens gates for a time.}
    - {kind: NodeFencePolicy, version: v1alpha1, name: nodefencepolicies.taintgate.dev, displayName: Node fence policy, description: Frees the stateful workloads of dead nodes.}
  artifacthub.io/crdsExamples: |
    - apiVersion: taintgate.dev/v1alpha1
      kind: NodeTaintPolicy
      metadata: {name: network}
      spec:
        daemonSets: [{namespace: kube-system, name: calico-node}]
