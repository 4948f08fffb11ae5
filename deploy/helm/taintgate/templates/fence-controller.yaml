{{- if include "taintgate.enabled" . -}}
{{- if .Values.fence.enabled }}
{{- $controller := list . "fence-controller" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taintgate-fence
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" $controller | nindent 4 }}
spec:
  replicas: {{ int .Values.fence.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "taintgate.selectorLabels" $controller | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "taintgate.podLabels" (append $controller dict) | nindent 8 }}
    spec:
      serviceAccountName: taintgate-fence
      {{- include "taintgate.podPlacement" . | nindent 6 }}
      {{- /* The node that dies may be the leader's. */}}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "taintgate.selectorLabels" $controller | nindent 20 }}
      securityContext:
        {{- include "taintgate.podSecurityContext" (list . dict) | nindent 8 }}
      containers:
        - name: controller
          image: {{ include "taintgate.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - fence
            - controller
            - --leader-election
            {{- if (.Values.fence.remediation).enabled }}
            - --remediations
            {{- with .Values.fence.remediation.namespaces }}
            - {{ prepend . $.Release.Namespace | uniq | join "," | printf "--remediation-namespaces=%s" | quote }}
            {{- end }}
            {{- end }}
            - --metrics-addr=:{{ int .Values.fence.metricsPort }}
            - --log-format={{ .Values.logFormat }}
          {{- with concat (include "taintgate.apiServerEnv" . | fromYamlArray) (.Values.env | default list) }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.fence.metricsPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.fence.resources | nindent 12 }}
          securityContext:
            {{- include "taintgate.containerSecurityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- $crd := .Files.Get "crds/nodefencepolicies.yaml" | fromYaml }}
{{- range $name, $spec := .Values.fence.policies }}
{{- include "taintgate.refuseUnknownFields" (list $spec (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec (printf "fence.policies.%s" $name)) }}
---
apiVersion: taintgate.dev/v1alpha1
kind: NodeFencePolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "taintgate.labels" $controller | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if .Values.fence.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: taintgate-fence
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.fence.podMonitor.labels | default dict) (include "taintgate.labels" $controller | fromYaml) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels: {app.kubernetes.io/name: taintgate}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [fence-controller, fence-agent]}
  podMetricsEndpoints:
    - {port: metrics}
{{- end }}
{{- if .Values.metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: taintgate-fence
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.metrics.prometheusRule.labels | default dict) (include "taintgate.labels" $controller | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- include "taintgate.alerts" (list . "files/fence-alerts.yaml") | nindent 2 }}
{{- end }}
{{- else if or .Values.fence.agent.enabled .Values.fence.policies (.Values.fence.power).enabled (.Values.fence.remediation).enabled }}
{{- fail "fence.agent, fence.policies, fence.power and fence.remediation need the fence controller: set fence.enabled=true" }}
{{- end }}
{{- end }}
