# One annotation and no policy: the operator keeps the NodeTaintPolicy kube-system.log-shipper for it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: log-shipper
  namespace: kube-system
  annotations:
    taintgate.dev/taint: taintgate.dev/logs
    taintgate.dev/mode: Startup
spec:
  selector:
    matchLabels: {app: log-shipper}
  template:
    metadata:
      labels: {app: log-shipper}
    spec:
      tolerations:
        - {key: taintgate.dev/logs, operator: Exists}
      containers:
        - name: shipper
          image: registry.k8s.io/pause:3.10
