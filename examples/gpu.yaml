# Hold a GPU pool until its driver runs and the GPUs can be scheduled.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: gpu
spec:
  # A label that the pool's nodes have from the start.
  nodeSelector:
    matchLabels: {example.com/pool: gpu}
  daemonSets:
    # The driver selects on a label that node-feature-discovery adds later.
    - {namespace: gpu-operator, name: nvidia-driver-daemonset, everywhere: true}
  resources: [nvidia.com/gpu]
  timeout: {after: 30m}
