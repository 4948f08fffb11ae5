# Give the cluster this as an initialization taint. A pool's ordinary taints cannot be removed through Kubernetes.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: aks-agents
spec:
  taint:
    key: example.com/agents
    value: starting
  daemonSets:
    - {namespace: kube-system, name: node-agent}
  mode: Startup
