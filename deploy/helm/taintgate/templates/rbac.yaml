{{- if include "taintgate.enabled" . -}}
{{- if ne (toString (.Values.serviceAccount).create) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "taintgate.serviceAccountName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" (list . "operator") | nindent 4 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if include "taintgate.createsRbac" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate
  labels:
    {{- include "taintgate.labels" (list . "operator") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch]}
  {{- if ((.Values.earlyPods).evict).enabled }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  {{- if (.Values.replace).enabled }}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, delete]}
  {{- end }}
  - {apiGroups: [taintgate.dev], resources: [nodetaintpolicies], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [taintgate.dev], resources: [nodetaintoverrides], verbs: [list, watch]}
  - {apiGroups: [taintgate.dev], resources: [nodetaintpolicies/status, nodetaintoverrides/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintgate
  labels:
    {{- include "taintgate.labels" (list . "operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintgate}
subjects:
  - {kind: ServiceAccount, name: {{ include "taintgate.serviceAccountName" $ | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" (list . "operator") | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [taintgate], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" (list . "operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate}
subjects:
  - {kind: ServiceAccount, name: {{ include "taintgate.serviceAccountName" $ | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
