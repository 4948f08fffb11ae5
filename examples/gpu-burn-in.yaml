# The policy of gpu.yaml, with a test of each new node. Karpenter replaces one that fails.
# It needs the chart's jobs.enabled and replace.enabled.
apiVersion: v1
kind: Namespace
metadata:
  name: taintgate-jobs
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: burn-in
  namespace: taintgate-jobs
template:
  spec:
    containers:
      - name: test
        image: registry.example.com/dcgm:4
        command: [sh, -c, nv-hostengine && dcgmi diag -r 2]
        # The last line of a failure's log then shows in `kubectl ntp why`.
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits: {nvidia.com/gpu: 8}
---
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {example.com/pool: gpu}
  daemonSets:
    - {namespace: gpu-operator, name: nvidia-operator-validator, everywhere: true}
    - {namespace: gpu-operator, name: pull-training-image, optional: true}
  devices:
    - {resource: nvidia.com/gpu, driver: gpu.nvidia.com, atLeast: 8}
  jobs:
    - podTemplate: burn-in
  mode: Startup
  timeout: {after: 30m, action: Replace}
