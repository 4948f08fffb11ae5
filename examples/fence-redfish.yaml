# Power fencing over Redfish. It needs the chart's fence.enabled and fence.power.enabled; see docs/fencing.md.
# Each node has a Secret named TEMPLATE-NODE, whose entry `parameters` is what the fence agent reads on standard input:
#
#   printf '%s\n' ip=192.0.2.7 username=fence "password=$PASSWORD" systems_uri=/redfish/v1/Systems/1 |
#     kubectl -n taintgate create secret generic fence-redfish-n7 --from-file=parameters=/dev/stdin
#   kubectl ntp fence test n7
apiVersion: v1
kind: PodTemplate
metadata:
  name: fence-redfish
  namespace: taintgate
template:
  spec:
    # The kubelet that runs a Job can read its Secret. With no nodeSelector, Jobs run where the controller may.
    automountServiceAccountToken: false
    priorityClassName: system-cluster-critical
    securityContext:
      runAsNonRoot: true
      runAsUser: 65534
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: agent
        # Any image with /bin/sh, sed and ClusterLabs' fence-agents, such as Debian with that package.
        image: example.invalid/fence-agents:1
        command: [/usr/sbin/fence_redfish]
        # Parameters for every node. Mount the BMCs' authority and name it in REQUESTS_CA_BUNDLE, or add ssl_insecure=1.
        # Any value of ssl_insecure turns verification off, 0 too.
        args: [power_timeout=60]
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
---
apiVersion: taintgate.dev/v1alpha1
kind: NodeFencePolicy
metadata:
  name: bare-metal
spec:
  nodeSelector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  proofs:
    power:
      podTemplate: fence-redfish
      timeout: 2m
      powerOn: true
