# The kubelet reports a missing CNI only in the message of its Ready condition. This makes that a taint of its own.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: no-cni
spec:
  conditions:
    - {type: Ready, messageExcludes: NetworkReady=false}
---
apiVersion: v1
kind: Pod
metadata:
  name: bootstrap
  namespace: kube-system
  labels: {app: bootstrap}
spec:
  # It needs no CNI.
  hostNetwork: true
  tolerations:
    # Without this it is not scheduled.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
    # Without this it is evicted after five minutes.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}
    # Clouds that program routes add this one.
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    - {key: taintgate.dev/no-cni, operator: Exists, effect: NoSchedule}
  containers:
    - name: bootstrap
      image: registry.k8s.io/pause:3.10
