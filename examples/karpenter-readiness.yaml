# From 1.13 Karpenter waits for any key under readiness.k8s.io/ to go, so no NodePool has to change.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: karpenter-readiness
spec:
  taint:
    key: readiness.k8s.io/agents
  nodeSelector:
    matchExpressions:
      - {key: karpenter.sh/nodepool, operator: Exists}
  daemonSets:
    - {namespace: kube-system, name: node-agent}
  # Karpenter takes a startup taint that comes back as permanent.
  mode: Startup
  # Karpenter itself waits for ever.
  timeout: {after: 10m, action: Hold}
