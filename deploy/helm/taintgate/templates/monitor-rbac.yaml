{{- if include "taintgate.enabled" . -}}
{{- if .Values.monitor.enabled -}}
{{- $labels := include "taintgate.labels" (list . "monitor") -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: taintgate-monitor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
{{- if include "taintgate.createsRbac" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-monitor
  labels:
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintgate-monitor
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintgate-monitor}
subjects:
  - {kind: ServiceAccount, name: taintgate-monitor, namespace: {{ .Release.Namespace | quote }}}
{{- if gt (dig "replicas" 1 .Values.monitor | int) 1 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintgate-monitor-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [taintgate-monitor], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintgate-monitor-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate-monitor-lease}
subjects:
  - {kind: ServiceAccount, name: taintgate-monitor, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- $cronJob := .Values.monitor.cronJob }}
{{- if $cronJob.name }}
{{- $namespace := $cronJob.namespace | default .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintgate-monitor
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [cronjobs], resourceNames: [{{ quote $cronJob.name }}], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list{{ if $cronJob.allowReplace }}, delete{{ end }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintgate-monitor
  namespace: {{ quote $namespace }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate-monitor}
subjects:
  - {kind: ServiceAccount, name: taintgate-monitor, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
