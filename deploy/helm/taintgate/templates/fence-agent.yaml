{{- if include "taintgate.enabled" . -}}
{{- $agent := .Values.fence.agent }}
{{- if $agent.enabled }}
{{- $component := list . "fence-agent" }}
{{- if eq (int $agent.peerPort) (int $agent.metricsPort) }}
{{- fail "fence.agent.peerPort and fence.agent.metricsPort are the same: change one" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: taintgate-fence-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "taintgate.labels" $component | nindent 4 }}
spec:
  {{- /* A node never has two agents, and an agent never lacks more than one of its witnesses. */}}
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- /* An agent that cannot serve turns unready within this time, which stops a rollout at its first node. */}}
  minReadySeconds: {{ dig "minReadySeconds" 30 $agent | int }}
  selector:
    matchLabels:
      {{- include "taintgate.selectorLabels" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "taintgate.podLabels" (append $component dict) | nindent 8 }}
    spec:
      serviceAccountName: taintgate-fence-agent
      priorityClassName: {{ quote $agent.priorityClassName }}
      {{- /* A failed CNI must not look like isolation. */}}
      hostNetwork: true
      dnsPolicy: Default
      {{- /* The time that it has to withdraw. */}}
      terminationGracePeriodSeconds: 120
      tolerations: [{operator: Exists}]
      nodeSelector: {{ toJson $agent.nodeSelector }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- if not (or $agent.watchdog $agent.softwareReboot) }}
      securityContext:
        {{- include "taintgate.podSecurityContext" (list . dict) | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "taintgate.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - fence
            - agent
            - --peer-key-file=/etc/taintgate/peers/key
            - --peer-addr=:{{ int $agent.peerPort }}
            - --permit={{ int $agent.permitSeconds }}s
            - --metrics-addr=:{{ int $agent.metricsPort }}
            - --log-format={{ .Values.logFormat }}
            {{- if $agent.watchdog }}
            - --watchdog=/host/watchdog
            - --allow-softdog={{ $agent.allowSoftdog }}
            {{- if $agent.allowNowayout }}
            - --allow-nowayout
            {{- end }}
            {{- end }}
            {{- if $agent.softwareReboot }}
            - --sysrq-trigger=/host/sysrq-trigger
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- include "taintgate.apiServerEnv" . | nindent 12 }}
          ports:
            - {name: peers, containerPort: {{ int $agent.peerPort }}}
            - {name: metrics, containerPort: {{ int $agent.metricsPort }}}
          {{- /* It has no liveness probe: the watchdog is one. */}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            {{- if or $agent.watchdog $agent.softwareReboot }}
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "taintgate.containerSecurityContext" . | nindent 12 }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: peers, mountPath: /etc/taintgate/peers, readOnly: true}
            {{- if $agent.watchdog }}
            - {name: watchdog, mountPath: /host/watchdog}
            {{- end }}
            {{- if $agent.softwareReboot }}
            - {name: sysrq-trigger, mountPath: /host/sysrq-trigger}
            {{- end }}
      volumes:
        - name: peers
          secret:
            secretName: {{ required "fence.agent.keySecret is not set: run `kubectl create secret generic taintgate-fence --from-literal=key=$(openssl rand -hex 32)` in the release's namespace, and give its name" $agent.keySecret | quote }}
        {{- if $agent.watchdog }}
        - {name: watchdog, hostPath: {path: {{ quote $agent.watchdog }}, type: CharDevice}}
        {{- end }}
        {{- if $agent.softwareReboot }}
        - {name: sysrq-trigger, hostPath: {path: /proc/sysrq-trigger}}
        {{- end }}
{{- end }}
{{- end }}
