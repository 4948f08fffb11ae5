# Hold nodes until Cilium is Ready, and again when it has been down for two minutes.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: cni
spec:
  daemonSets:
    - {namespace: kube-system, name: cilium}
