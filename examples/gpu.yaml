# Hold each node of a GPU pool until NVIDIA's operator has validated it, and all eight GPUs are there.
---
# This DaemonSet's pod is Ready once the image is on the node, so no workload holds GPUs while it waits for the pull.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pull-training-image
  namespace: gpu-operator
spec:
  selector:
    matchLabels: {app: pull-training-image}
  template:
    metadata:
      labels: {app: pull-training-image}
    spec:
      nodeSelector: {example.com/pool: gpu}
      # No gate keeps it out, nor does the pool's own taint.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        # The kubelet does not collect the image of a container that runs.
        - name: idle
          image: registry.example.com/training:1.0
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
---
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: gpu
spec:
  # A label that the pool's nodes have from the start.
  nodeSelector:
    matchLabels: {example.com/pool: gpu}
  daemonSets:
    # The validator runs with preinstalled drivers too. It selects on a label that arrives after the node.
    - {namespace: gpu-operator, name: nvidia-operator-validator, everywhere: true}
    - {namespace: gpu-operator, name: pull-training-image}
  devices:
    # The device plugin's resource, or the DRA driver's devices.
    - {resource: nvidia.com/gpu, driver: gpu.nvidia.com, atLeast: 8}
  # An upgrade of the driver does not close the node.
  mode: Startup
  timeout: {after: 30m}
