{{- if include "taintgate.enabled" . -}}
{{- $operator := list . "operator" -}}
{{- $mountsCertificate := ne .Values.webhook.certificate.source "operator" -}}
{{- if and .Values.webhook.enabled (eq (int .Values.webhook.port) (int .Values.metrics.port)) -}}
{{- fail "webhook.port and metrics.port are the same: change one" -}}
{{- end -}}
{{- range $key, $_ := include "taintgate.selectorLabels" $operator | fromYaml -}}
{{- if hasKey $.Values.podLabels $key -}}
{{- fail (printf "podLabels sets %s, by which the chart finds its pods: remove it" $key) -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taintgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" $operator | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    {{- /* A new pod may need the host ports of the old one. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "taintgate.selectorLabels" $operator | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "taintgate.podLabels" (append $operator .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "taintgate.serviceAccountName" . | quote }}
      {{- include "taintgate.podPlacement" . | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- /* Not a spread constraint: the scheduler scores none of those on a node that lacks one's label, the zone. */}}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "taintgate.selectorLabels" $operator | nindent 20 }}
        {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "taintgate.selectorLabels" $operator | nindent 14 }}
        {{- end }}
      securityContext:
        {{- include "taintgate.podSecurityContext" (list . dict) | nindent 8 }}
      containers:
        - name: taintgate
          image: {{ include "taintgate.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --leader-election
            - --metrics-addr=:{{ int .Values.metrics.port }}
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.webhook.enabled }}
            - --webhook-addr=:{{ int .Values.webhook.port }}
            {{- if $mountsCertificate }}
            - --webhook-cert-dir=/etc/taintgate/webhook
            {{- else }}
            - --webhook-cert-secret=taintgate-certificate
            {{- end }}
            {{- end }}
            {{- if not (include "taintgate.marksForAutoscaler" .) }}
            - --no-autoscaler-marker
            {{- end }}
            {{- with include "taintgate.jobsNamespace" . }}
            - --jobs-namespace={{ . }}
            {{- end }}
            {{- range .Values.transientTaints }}
            - {{ printf "--transient-taint=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with concat (include "taintgate.apiServerEnv" . | fromYamlArray) (.Values.env | default list) }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: {{ int .Values.webhook.port }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "taintgate.containerSecurityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if .Values.webhook.enabled }}
          {{- /* The API server calls a stopping pod until it has left the Service. A refused call is an ungated node. */}}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- if $mountsCertificate }}
          volumeMounts:
            - {name: webhook, mountPath: /etc/taintgate/webhook, readOnly: true}
      volumes:
        - {name: webhook, secret: {secretName: taintgate-webhook}}
          {{- end }}
          {{- end }}
{{- end }}
