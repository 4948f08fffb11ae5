# Nodes labelled example.com/pool=database run only the pods that ask for them.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: database-pool
spec:
  mode: Always
  nodeSelector:
    matchLabels: {example.com/pool: database}
  taint: {key: dedicated, value: database}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
  namespace: default
  labels: {app: database}
spec:
  # The toleration lets it onto the pool, and the selector keeps it there.
  tolerations:
    - {key: dedicated, value: database, effect: NoSchedule}
  nodeSelector: {example.com/pool: database}
  containers:
    - name: database
      image: registry.k8s.io/pause:3.10
