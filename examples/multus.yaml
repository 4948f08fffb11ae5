# A pod that starts before Multus gets only the default network, and keeps it for life.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: multus
spec:
  daemonSets:
    - {namespace: kube-system, name: kube-multus-ds}
  # Multus can be Ready before the container runtime has read its CNI config.
  releaseDelay: 5s
  mode: Startup
