{{- with and (include "taintgate.enabled" .) (include "taintgate.createsRbac" .) (include "taintgate.jobsNamespace" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintgate-jobs
  namespace: {{ quote . }}
  labels:
    {{- include "taintgate.labels" (list $ "jobs") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintgate-jobs
  namespace: {{ quote . }}
  labels:
    {{- include "taintgate.labels" (list $ "jobs") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate-jobs}
subjects:
  - {kind: ServiceAccount, name: {{ include "taintgate.serviceAccountName" $ | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
