# Keys that cluster-autoscaler knows with no flag, so that it adds no node for one that is held.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: agents
spec:
  taint:
    key: startup-taint.cluster-autoscaler.kubernetes.io/agents
  daemonSets:
    - {namespace: kube-system, name: node-agent}
  retaint:
    key: status-taint.cluster-autoscaler.kubernetes.io/agents
    after: 1m
