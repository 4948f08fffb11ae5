# NodeLocal DNSCache, for kube-proxy in iptables mode.
# agent: DaemonSet kube-system/node-local-dns
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: node-local-dns, namespace: kube-system}, spec: {selector: {matchLabels: {k8s-app: node-local-dns}},
  template: {metadata: {labels: {k8s-app: node-local-dns}}, spec: {hostNetwork: true, priorityClassName: system-node-critical, dnsPolicy: Default,
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {effect: NoExecute, operator: Exists}, {effect: NoSchedule, operator: Exists}], containers: [{name: node-cache,
  image: registry.example/k8s-dns-node-cache, args: [-localip, "169.254.20.10,10.96.0.10", -upstreamsvc, kube-dns-upstream], volumeMounts: [{name: v0, mountPath: /run/xtables.lock}]}],
  volumes: [{name: v0, hostPath: {path: /run/xtables.lock}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: kube-dns-upstream, namespace: kube-system}, spec: {selector: {k8s-app: kube-dns}, ports: [{port: 53}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: node-local-dns, namespace: kube-system}, spec: {selector: {k8s-app: node-local-dns}, ports: [{port: 9253}]}}
