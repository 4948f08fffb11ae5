apiVersion: v2
name: taintgate
description: Keeps a Kubernetes node tainted until the DaemonSets that workloads need there are ready
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [taints, nodes, daemonsets, readiness]
