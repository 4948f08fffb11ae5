# For any Karpenter. The NodePool must list the same key and effect. Editing startupTaints drifts all of the pool's
# nodes, and Karpenter then replaces them; karpenter-readiness.yaml needs no edit.
#
#   spec:
#     template:
#       spec:
#         startupTaints:
#           - {key: taintgate.dev/karpenter-agents, effect: NoSchedule}
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: karpenter-agents
spec:
  nodeSelector:
    matchExpressions:
      - {key: karpenter.sh/nodepool, operator: Exists}
  daemonSets:
    - {namespace: kube-system, name: node-agent}
  # Karpenter takes a startup taint that comes back as permanent.
  mode: Startup
  # Karpenter itself waits for ever.
  timeout: {after: 10m, action: Hold}
