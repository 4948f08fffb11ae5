{{- if and (include "taintgate.enabled" .) (include "taintgate.createsRbac" .) -}}
{{- /* Nothing binds these. RBAC cannot narrow a patch to one taint, so that right is a role of its own. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-on-call
  labels:
    {{- include "taintgate.labels" (list . "on-call") | nindent 4 }}
rules:
  - {apiGroups: [taintgate.dev], resources: [nodetaintoverrides], verbs: [get, list, watch, create, patch, update, delete]}
  - {apiGroups: [taintgate.dev], resources: [nodetaintpolicies, nodefences, nodefenceagents, nodefencepolicies], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, pods, namespaces, events, services], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, csidrivers], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [taintgate], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-patch-nodes
  labels:
    {{- include "taintgate.labels" (list . "on-call") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- if .Values.fence.enabled }}
---
{{- /* A confirmation that is wrong gives a volume two writers, so this is a role of its own too. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-fence-on-call
  labels:
    {{- include "taintgate.labels" (list . "fence-on-call") | nindent 4 }}
rules:
  - {apiGroups: [taintgate.dev], resources: [nodefences], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [taintgate.dev], resources: [nodefencepolicies], verbs: [get, list, watch, patch]}
  - {apiGroups: [taintgate.dev], resources: [nodefenceagents], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- end }}
{{- end }}
