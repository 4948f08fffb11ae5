# Frees the StatefulSet pods and volumes of a dead worker, once there is proof that it has stopped. It needs the fence
# controller; see docs/fencing.md. The values are the defaults, except for the selector.
apiVersion: taintgate.dev/v1alpha1
kind: NodeFencePolicy
metadata:
  name: workers
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  unhealthy:
    - {type: Ready, status: "False", after: 5m}
    - {type: Ready, status: "Unknown", after: 5m}
  minHealthy: 51%
  maxConcurrent: 1
  returnTimeout: 10m
  proofs:
    watchdog: true
    softdog: false
    cloudShutdown: false
    margin: 15s
  releaseAfter: 2m
