{{- if and (include "taintgate.enabled" .) (.Values.networkPolicy).enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: taintgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" (list . "operator") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: taintgate}
  policyTypes: [Ingress, Egress]
  {{- /* Not every CNI knows ports by their names. */}}
  ingress:
    {{- if .Values.webhook.enabled }}
    - ports: [{port: {{ int .Values.webhook.port }}}]
      from: {{ .Values.networkPolicy.webhookFrom | default list | toJson }}
    {{- end }}
    - ports: [{port: {{ int .Values.metrics.port }}}{{ if .Values.fence.enabled }}, {port: {{ int .Values.fence.metricsPort }}}{{ end }}]
      from: {{ .Values.networkPolicy.metricsFrom | default list | toJson }}
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
