{{- if include "taintgate.enabled" . -}}
{{- if (.Values.fence.remediation).enabled }}
{{- $labels := include "taintgate.labels" (list . "fence-controller") }}
{{- if include "taintgate.createsRbac" $ }}
{{- /* The labels add these rights to those of NodeHealthCheck's and Cluster API's controllers. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-fence-remediation
  labels:
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
    cluster.x-k8s.io/aggregate-to-manager: "true"
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [taintgate.dev], resources: [nodefenceremediationtemplates], verbs: [get, list, watch]}
  - {apiGroups: [taintgate.dev], resources: [nodefenceremediations], verbs: [get, list, watch, create, update, patch, delete]}
{{- end }}
---
apiVersion: taintgate.dev/v1alpha1
kind: NodeFenceRemediationTemplate
metadata:
  name: taintgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  template: {spec: {}}
{{- end }}
{{- end }}
