{{- if and (include "taintgate.enabled" .) .Values.fence.enabled }}
{{- $labels := include "taintgate.labels" (list . "fence-controller") }}
{{- /* GKE admits pods of the system's priority classes only to a namespace with a quota for them. This one limits nothing. */}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: taintgate-fence
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- if (.Values.fence.power).enabled }}
---
{{- /*
Only its placement is read, for power Jobs whose own template names none. The controller's default tolerations would let a
Job onto another node that has failed.
*/}}
apiVersion: v1
kind: PodTemplate
metadata:
  name: taintgate-fence-placement
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
template:
  spec:
    nodeSelector: {{ toJson .Values.nodeSelector }}
    {{- with .Values.tolerations }}
    tolerations: {{ toJson . }}
    {{- else }}
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: CriticalAddonsOnly, operator: Exists}
    {{- end }}
    containers:
      - {name: unused, image: {{ include "taintgate.image" . }}}
{{- end }}
{{- end }}
