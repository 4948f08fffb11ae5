{{- if include "taintgate.enabled" . -}}
{{- if .Values.fence.enabled }}
{{- $labels := include "taintgate.labels" (list . "fence-controller") }}
{{- $account := printf "{kind: ServiceAccount, name: taintgate-fence, namespace: %q}" .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: taintgate-fence
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
{{- if include "taintgate.createsRbac" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-fence
  labels:
    {{- $labels | nindent 4 }}
{{- /* It cannot delete a Node, a pod or a VolumeAttachment. */}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [taintgate.dev], resources: [nodefencepolicies], verbs: [list, watch]}
  - {apiGroups: [taintgate.dev], resources: [nodefences], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [taintgate.dev], resources: [nodefencepolicies/status, nodefences/status], verbs: [patch]}
  - {apiGroups: [taintgate.dev], resources: [nodefenceagents], verbs: [get]}
  {{- if (.Values.fence.remediation).enabled }}
  - {apiGroups: [taintgate.dev], resources: [nodefenceremediations], verbs: [list, watch]}
  - {apiGroups: [taintgate.dev], resources: [nodefenceremediations/status], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintgate-fence
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintgate-fence}
subjects: [{{ $account }}]
{{- range $namespace := list .Release.Namespace "kube-node-lease" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintgate-fence
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  {{- if eq $namespace "kube-node-lease" }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  {{- else }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [taintgate-fence], verbs: [get, update]}
  {{- if ($.Values.fence.power).enabled }}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  {{- /* It asks only for their names and versions. Whoever may create a Job can mount them anyway. */}}
  - {apiGroups: [""], resources: [secrets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintgate-fence
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate-fence}
subjects: [{{ $account }}]
{{- end }}
{{- end }}
{{- end }}
{{- end }}
