{{- if include "taintgate.enabled" . -}}
{{- if .Values.monitor.enabled -}}
{{- $monitor := .Values.monitor -}}
{{- $endpoint := $monitor.endpoint -}}
{{- $component := list . "monitor" -}}
{{- $local := eq $monitor.kind "DaemonSet" -}}

{{- if not (or $monitor.logging $endpoint.url $monitor.cronJob.name) -}}
{{- fail "the monitor has nowhere to report to: set monitor.endpoint.url or monitor.cronJob.name, or leave monitor.logging on" -}}
{{- end -}}
{{- if and $endpoint.token.secretName (not $endpoint.url) -}}
{{- fail "monitor.endpoint.token needs monitor.endpoint.url" -}}
{{- end -}}
{{- $ca := or $endpoint.ca.secretName $endpoint.ca.configMapName -}}
{{- if and $ca (not (hasPrefix "https://" (lower $endpoint.url))) -}}
{{- fail "monitor.endpoint.ca needs a monitor.endpoint.url that starts with https://" -}}
{{- end -}}
{{- if and $endpoint.ca.secretName $endpoint.ca.configMapName -}}
{{- fail "monitor.endpoint.ca names both a Secret and a ConfigMap: keep one" -}}
{{- end -}}
{{- if and $local $monitor.state.existingClaim -}}
{{- fail "a DaemonSet's pods cannot share monitor.state.existingClaim: remove it, or set monitor.kind=Deployment" -}}
{{- end -}}
{{- $replicas := dig "replicas" 1 $monitor | int -}}
{{- $identity := ($endpoint.clientCertificate).secretName -}}
{{- if and $identity (not (hasPrefix "https://" (lower $endpoint.url))) -}}
{{- fail "monitor.endpoint.clientCertificate needs a monitor.endpoint.url that starts with https://" -}}
{{- end -}}
{{- if and $local (gt $replicas 1) -}}
{{- fail "a DaemonSet has one pod a node: remove monitor.replicas, or set monitor.kind=Deployment" -}}
{{- end -}}
{{- range $key, $_ := include "taintgate.selectorLabels" $component | fromYaml -}}
{{- if hasKey $monitor.podLabels $key -}}
{{- fail (printf "monitor.podLabels sets %s, by which the chart finds its pods: remove it" $key) -}}
{{- end -}}
{{- end -}}

{{- $args := list "monitor" (printf "--metrics-addr=:%d" (int .Values.metrics.port)) (printf "--log-format=%s" .Values.logFormat) (printf "--logging=%t" $monitor.logging) -}}
{{- if $local }}{{ $args = append $args "--local" }}{{ end -}}
{{- if gt $replicas 1 }}{{ $args = append $args "--leader-election" }}{{ end -}}
{{- if $monitor.reportReady }}{{ $args = append $args "--report-ready" }}{{ end -}}
{{- if $monitor.skipReplay }}{{ $args = append $args "--skip-replay" }}{{ end -}}
{{- with $monitor.selector }}{{ $args = append $args (printf "--node-selector=%s" .) }}{{ end -}}
{{- range $monitor.includeKeys }}{{ $args = append $args (printf "--include-keys=%s" .) }}{{ end -}}
{{- range $monitor.excludeKeys }}{{ $args = append $args (printf "--exclude-keys=%s" .) }}{{ end -}}
{{- with $endpoint.url }}{{ $args = concat $args (list (printf "--endpoint=%s" .) (printf "--endpoint-timeout=%s" $endpoint.timeout)) }}{{ end -}}
{{- with $monitor.cronJob.name -}}
{{- $args = append $args (printf "--cronjob=%s/%s" ($monitor.cronJob.namespace | default $.Release.Namespace) .) -}}
{{- $args = append $args (printf "--cronjob-debounce=%s" $monitor.cronJob.debounce) -}}
{{- end -}}

{{- /* Whole folders are mounted, because a subPath would not follow a rotated Secret. */ -}}
{{- $volumes := list -}}
{{- $mounts := list -}}
{{- with $endpoint.token.secretName -}}
{{- $args = append $args "--endpoint-token-file=/etc/taintgate/token/token" -}}
{{- $items := list (dict "key" $endpoint.token.key "path" "token") -}}
{{- $volumes = append $volumes (dict "name" "token" "secret" (dict "secretName" . "items" $items)) -}}
{{- $mounts = append $mounts (dict "name" "token" "mountPath" "/etc/taintgate/token" "readOnly" true) -}}
{{- end -}}
{{- if $ca -}}
{{- $args = append $args "--endpoint-ca-file=/etc/taintgate/ca/ca.crt" -}}
{{- $items := list (dict "key" $endpoint.ca.key "path" "ca.crt") -}}
{{- $secret := dict "name" "ca" "secret" (dict "secretName" $ca "items" $items) -}}
{{- $configMap := dict "name" "ca" "configMap" (dict "name" $ca "items" $items) -}}
{{- $volumes = append $volumes (ternary $configMap $secret (empty $endpoint.ca.secretName)) -}}
{{- $mounts = append $mounts (dict "name" "ca" "mountPath" "/etc/taintgate/ca" "readOnly" true) -}}
{{- end -}}
{{- with $identity -}}
{{- $args = concat $args (list "--endpoint-cert-file=/etc/taintgate/client/tls.crt" "--endpoint-key-file=/etc/taintgate/client/tls.key") -}}
{{- $items := list (dict "key" "tls.crt" "path" "tls.crt") (dict "key" "tls.key" "path" "tls.key") -}}
{{- $volumes = append $volumes (dict "name" "client" "secret" (dict "secretName" . "items" $items)) -}}
{{- $mounts = append $mounts (dict "name" "client" "mountPath" "/etc/taintgate/client" "readOnly" true) -}}
{{- end -}}
{{- if or $monitor.state.enabled $monitor.state.existingClaim -}}
{{- $args = append $args "--state-file=/var/lib/taintgate/monitor.json" -}}
{{- $claim := dict "name" "state" "persistentVolumeClaim" (dict "claimName" $monitor.state.existingClaim) -}}
{{- $volumes = append $volumes (ternary (dict "name" "state" "emptyDir" dict) $claim (empty $monitor.state.existingClaim)) -}}
{{- $mounts = append $mounts (dict "name" "state" "mountPath" "/var/lib/taintgate") -}}
{{- end -}}

apiVersion: apps/v1
kind: {{ $monitor.kind }}
metadata:
  name: taintgate-monitor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" $component | nindent 4 }}
spec:
  {{- if $local }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  {{- else }}
  replicas: {{ $replicas }}
  {{- /* A single replica holds no Lease, so it must be gone before another starts. */}}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "taintgate.selectorLabels" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "taintgate.podLabels" (append $component $monitor.podLabels) | nindent 8 }}
      {{- with $monitor.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: taintgate-monitor
      {{- with $monitor.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $monitor.tolerations | default (ternary (list (dict "operator" "Exists")) list $local) }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $monitor.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if gt $replicas 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "taintgate.selectorLabels" $component | nindent 14 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        {{- include "taintgate.podSecurityContext" (list . (dict "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch")) | nindent 8 }}
      containers:
        - name: monitor
          image: {{ include "taintgate.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- /* The kubelet would expand $(NAME) in a URL. */}}
            {{- range concat $args $monitor.extraArgs }}
            - {{ replace "$" "$$" . | quote }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with $monitor.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- with include "taintgate.apiServerEnv" . }}
            {{- . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml $monitor.resources | nindent 12 }}
          securityContext:
            {{- include "taintgate.containerSecurityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if $volumes }}
          volumeMounts:
            {{- toYaml $mounts | nindent 12 }}
      volumes:
        {{- toYaml $volumes | nindent 8 }}
          {{- end }}
{{- end }}
{{- end }}
