{{- if include "taintgate.enabled" . -}}
{{- if .Values.fence.agent.enabled }}
{{- $labels := include "taintgate.labels" (list . "fence-agent") }}
{{- /*
Helm, Argo CD and Flux keep the account and its rights. They would otherwise delete them while the agents are still
stopping, and an agent that cannot withdraw its registration resets its node.
*/}}
{{- $keep := `{helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false", kustomize.toolkit.fluxcd.io/prune: disabled}` }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: taintgate-fence-agent
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ $keep }}
  labels:
    {{- $labels | nindent 4 }}
{{- if include "taintgate.createsRbac" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: taintgate-fence-agent
  annotations: {{ $keep }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [taintgate.dev], resources: [nodefencepolicies], verbs: [list, watch]}
  - {apiGroups: [taintgate.dev], resources: [nodefences], verbs: [list]}
  - {apiGroups: [taintgate.dev], resources: [nodefenceagents], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: taintgate-fence-agent
  annotations: {{ $keep }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintgate-fence-agent}
subjects:
  - {kind: ServiceAccount, name: taintgate-fence-agent, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
---
{{- /* RBAC cannot say "its own". An agent that could register for another node could forge a proof. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taintgate-fence-agent
  labels:
    {{- $labels | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [taintgate.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodefenceagents]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:taintgate-fence-agent"
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may register only the node that its pod runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintgate-fence-agent
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: taintgate-fence-agent
  validationActions: [Deny]
---
{{- /* It is evaluated once for each registration, and only for these deletions. Without the CRD it refuses nothing. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taintgate-fence-agent-removal
  annotations: {{ $keep }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: taintgate.dev/v1alpha1, kind: NodeFenceAgent}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [namespaces], resourceNames: [{{ quote .Release.Namespace }}]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [serviceaccounts], resourceNames: [taintgate-fence-agent]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [clusterroles, clusterrolebindings], resourceNames: [taintgate-fence-agent]}
  matchConditions:
    - name: in-the-release
      expression: oldObject.metadata.?namespace.orValue("") in ["", {{ quote .Release.Namespace }}]
  validations:
    - expression: "!has(params.spec.armed)"
      reason: Forbidden
      messageExpression: >-
        "the fence agent on " + params.metadata.name + " is armed, and would reset its node if it could not withdraw; " +
        "first delete the NodeFencePolicies, then wait until `kubectl get nodefenceagents` shows none armed, " +
        "and delete the NodeFenceAgent of any machine that is off"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintgate-fence-agent-removal
  annotations: {{ $keep }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: taintgate-fence-agent-removal
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
{{- end }}
