{{- with and (include "taintgate.enabled" .) (include "taintgate.admissionPolicyVersion" .) }}
apiVersion: {{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: taintgate
  labels:
    {{- include "taintgate.labels" (list $ "admission") | nindent 4 }}
spec:
  failurePolicy: Ignore
  # The webhook comes later, and takes off what the node does not need.
  reinvocationPolicy: Never
  # It runs once for each policy.
  paramKind: {apiVersion: taintgate.dev/v1alpha1, kind: NodeTaintPolicy}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes]}
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: taints
      expression: object.?spec.?taints.orValue([])
    - name: key
      expression: "params.spec.?taint.?key.orValue('') == '' ? 'taintgate.dev/' + params.metadata.name : params.spec.taint.key"
    - name: effect
      expression: params.spec.?taint.?effect.orValue('NoSchedule')
    - name: dedicates
      expression: params.spec.?mode.orValue('') == 'Always'
    - name: enforced
      expression: >-
        !params.spec.?dryRun.orValue(false)
        && !params.?status.?conditions.orValue([]).exists(condition,
          condition.reason in ['Invalid', 'Conflict', 'NoRequirements']
          && condition.?observedGeneration.orValue(0) == params.metadata.generation)
    - name: selected
      expression: >-
        params.spec.?nodeSelector.?matchLabels.orValue({}).all(key,
          key in variables.labels && variables.labels[key] == params.spec.nodeSelector.matchLabels[key])
        && params.spec.?nodeSelector.?matchExpressions.orValue([]).all(test,
          (test.operator in ['In', 'Exists']) == (test.key in variables.labels
            && (test.operator in ['Exists', 'DoesNotExist'] || variables.labels[test.key] in test.values)))
    # Its labels may still arrive.
    - name: unlabelled
      expression: >-
        variables.taints.exists(taint,
          taint.key in ['karpenter.sh/unregistered', 'node.cloudprovider.kubernetes.io/uninitialized'])
    # It has the bypass label, or runs no DaemonSet.
    - name: exempt
      expression: >-
        variables.labels[?'node-restriction.kubernetes.io/taintgate-bypass'].orValue('') == 'true'
        || variables.labels[?'eks.amazonaws.com/compute-type'].orValue('') == 'fargate'
        || variables.labels[?'type'].orValue('') == 'virtual-kubelet'
    - name: holds
      expression: >-
        variables.enforced && !variables.dedicates && !variables.exempt
        && (variables.selected || (variables.unlabelled && variables.effect == 'NoSchedule'))
    # timeAdded marks a taint as taintgate's, so that it goes even if its policy goes first.
    - name: wanted
      expression: >-
        (variables.holds || (variables.enforced && variables.dedicates && variables.selected)
          ? [{'key': string(variables.key), 'value': string(params.spec.?taint.?value.orValue('')),
              'effect': string(variables.effect), 'timeAdded': '1970-01-01T00:00:01Z'}] : [])
        {{- if include "taintgate.marksForAutoscaler" $ }}
        + (variables.holds && variables.effect != 'PreferNoSchedule' && !('karpenter.sh/nodepool' in variables.labels)
          && !variables.taints.exists(taint, taint.key == 'karpenter.sh/unregistered')
          ? [{'key': 'startup-taint.cluster-autoscaler.kubernetes.io/taintgate', 'value': '',
              'effect': 'PreferNoSchedule', 'timeAdded': '1970-01-01T00:00:01Z'}] : [])
        {{- end }}
    # A second taint with the same key and effect would make the Node invalid.
    - name: added
      expression: >-
        variables.wanted.filter(new, !variables.taints.exists(taint, taint.key == new.key && taint.effect == new.effect))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.added) == 0 ? []
          : size(variables.taints) == 0 ? [JSONPatch{op: 'add', path: '/spec/taints', value: variables.added}]
          : variables.added.map(taint, JSONPatch{op: 'add', path: '/spec/taints/-', value: taint})
---
apiVersion: {{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: taintgate
  labels:
    {{- include "taintgate.labels" (list $ "admission") | nindent 4 }}
spec:
  policyName: taintgate
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
