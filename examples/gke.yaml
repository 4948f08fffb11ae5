# Holds a GKE Standard node until its network agent and Workload Identity's metadata server are ready.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata: {name: gke-agents}
spec:
  daemonSets:
    - {namespace: kube-system, name: gke-metadata-server, optional: true}
    - {namespace: kube-system, name: netd, optional: true}
    - {namespace: kube-system, name: anetd, optional: true}
