apiVersion: v1
kind: Namespace
metadata:
  name: taintgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
