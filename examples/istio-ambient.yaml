# Holds a node until Istio's ambient mode can capture its pods.
#
# ztunnel needs istiod and the cluster's DNS. Let those in, or leave a pool ungated: `kubectl ntp plan` tells which.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata: {name: mesh}
spec:
  daemonSets:
    - {namespace: istio-system, name: istio-cni-node}
    - {namespace: istio-system, name: ztunnel}
