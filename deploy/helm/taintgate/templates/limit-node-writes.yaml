{{- /* CEL that is true if two maps differ only in keys that pass a test. Takes (list NOW WAS TEST). */ -}}
{{- define "taintgate.differsOnlyIn" -}}
{{- $now := index . 0 }}{{ $was := index . 1 }}{{ $test := index . 2 -}}
{{ $now }}.all(key, {{ $test }} || (key in {{ $was }} && {{ $now }}[key] == {{ $was }}[key])) && {{ $was }}.all(key, {{ $test }} || key in {{ $now }})
{{- end }}

{{- if and (include "taintgate.enabled" .) (ne (toString .Values.admissionPolicies.limitNodeWrites) "false") }}
{{- /* RBAC cannot narrow a patch to some fields. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: taintgate-limit-node-writes
  labels:
    {{- include "taintgate.labels" (list . "admission") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: operator
      expression: {{ printf "request.userInfo.username == '%s'" (include "taintgate.userName" .) | quote }}
  variables:
    - {name: now, expression: dyn(object)}
    - {name: was, expression: dyn(oldObject)}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - expression: {{ include "taintgate.differsOnlyIn" (list "variables.now.spec" "variables.was.spec" "key == 'taints'") | quote }}
      reason: Forbidden
      message: taintgate may change nothing in a Node's spec but its taints
    - expression: {{ include "taintgate.differsOnlyIn" (list "variables.now.metadata" "variables.was.metadata" "key in ['annotations', 'managedFields', 'resourceVersion']") | quote }}
      reason: Forbidden
      message: taintgate may not change a Node's labels, owners or finalizers
    - expression: {{ include "taintgate.differsOnlyIn" (list "variables.annotations" "variables.oldAnnotations" "key.startsWith('taintgate.dev/')") | quote }}
      reason: Forbidden
      message: taintgate may change only the Node annotations under taintgate.dev/
    - expression: >-
        request.?subResource.orValue('') != 'status'
        || ({{ include "taintgate.differsOnlyIn" (list "variables.now.status" "variables.was.status" "key == 'conditions'") }}
        && object.status.?conditions.orValue([]).all(one, one.type.startsWith('taintgate.dev/') || one in oldObject.status.?conditions.orValue([]))
        && oldObject.status.?conditions.orValue([]).all(one, one.type.startsWith('taintgate.dev/') || one in object.status.?conditions.orValue([])))
      reason: Forbidden
      message: taintgate may change nothing in a Node's status but the conditions under taintgate.dev/
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: taintgate-limit-node-writes
  labels:
    {{- include "taintgate.labels" (list . "admission") | nindent 4 }}
spec:
  policyName: taintgate-limit-node-writes
  validationActions: [Deny]
{{- end }}
