# kube2iam, which hands AWS credentials to the pods of its node.
# agent: DaemonSet kube-system/kube2iam-kube2iam-chart
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube2iam-kube2iam-chart, namespace: kube-system, labels: {app.kubernetes.io/instance: kube2iam, app.kubernetes.io/managed-by: Helm}},
  spec: {selector: {matchLabels: {app.kubernetes.io/name: kube2iam-chart, app.kubernetes.io/instance: kube2iam}},
  template: {metadata: {labels: {app.kubernetes.io/name: kube2iam-chart, app.kubernetes.io/instance: kube2iam}}, spec: {hostNetwork: true, containers: [{name: kube2iam,
  image: registry.example/kube2iam, readinessProbe: {exec: {command: ["true"]}}}]}}}}
