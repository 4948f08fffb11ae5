# The node plugin is Ready before the kubelet has registered it, so wait for both.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: ebs
spec:
  daemonSets:
    - {namespace: kube-system, name: ebs-csi-node}
    - {namespace: kube-system, name: ebs-csi-node-windows, optional: true}
  csiDrivers: [ebs.csi.aws.com]
  mode: Startup
