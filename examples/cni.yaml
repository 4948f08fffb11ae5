# Hold nodes until Cilium is Ready, and again when it has been down for a minute.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: cni
spec:
  daemonSets:
    - {namespace: kube-system, name: cilium}
  retaint: {after: 1m, max: 20%}
