{{- if include "taintgate.enabled" . -}}
{{- if and .Values.webhook.enabled (eq .Values.webhook.certificate.source "operator") }}
{{- $labels := include "taintgate.labels" (list . "webhook") }}
{{- /* The operator fills it. It is made here, because the right to create a Secret cannot be narrowed to one name. */}}
---
apiVersion: v1
kind: Secret
metadata:
  name: taintgate-certificate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
{{- if include "taintgate.createsRbac" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taintgate-certificate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [taintgate-certificate], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taintgate-certificate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate-certificate}
subjects:
  - {kind: ServiceAccount, name: {{ include "taintgate.serviceAccountName" $ | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-certificate
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [taintgate]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintgate-certificate
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintgate-certificate}
subjects:
  - {kind: ServiceAccount, name: {{ include "taintgate.serviceAccountName" $ | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- /* Whoever can widen a mutating webhook can rewrite any object. RBAC cannot narrow a patch to the caBundle. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taintgate-certificate
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
  matchConditions:
    - name: operator
      expression: {{ printf "request.userInfo.username == '%s'" (include "taintgate.userName" .) | quote }}
  validations:
    - expression: >-
        size(object.?webhooks.orValue([])) == size(oldObject.?webhooks.orValue([]))
        && object.?webhooks.orValue([]).all(now, oldObject.webhooks.exists(was, now.name == was.name
        {{- range list "rules" "namespaceSelector" "objectSelector" "matchConditions" "matchPolicy" "failurePolicy" "timeoutSeconds" }}
        && now.?{{ . }} == was.?{{ . }}
        {{- end }}
        && now.clientConfig.?service == was.clientConfig.?service && now.clientConfig.?url == was.clientConfig.?url))
      reason: Forbidden
      message: taintgate may change only the caBundle of its webhooks
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintgate-certificate
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: taintgate-certificate
  validationActions: [Deny]
{{- end }}
{{- end }}
