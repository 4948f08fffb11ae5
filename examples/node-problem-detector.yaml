# Keep new pods off a node for which node-problem-detector reports a lasting problem.
apiVersion: taintgate.dev/v1alpha1
kind: NodeTaintPolicy
metadata:
  name: node-problems
spec:
  conditions:
    - {type: KernelDeadlock, status: "False", ifAbsent: Pass}
    - {type: ReadonlyFilesystem, status: "False", ifAbsent: Pass}
  retaint: {max: 10%}
  publishCondition: true
