# Nodes carry taintgate.dev/network:NoSchedule until the agent's pod on them is Ready.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: network-agent
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: network-agent}
  template:
    metadata:
      labels: {app: network-agent}
    spec:
      # The agent must be able to start on a held node.
      tolerations:
        - {key: taintgate.dev/network, operator: Exists}
      containers:
        - name: agent
          image: registry.k8s.io/pause:3.10
---
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: network
spec:
  daemonSets:
    - {namespace: kube-system, name: network-agent}
