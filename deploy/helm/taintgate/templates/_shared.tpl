{{- /*
What every component's templates share. Objects have fixed names, because a cluster takes one taintgate: Helm then
refuses a second release instead of starting a second operator.

The label templates take (list $ "COMPONENT"). The others take the root context.
*/ -}}

{{- /* Empty if the chart is off. An upgrade with --reuse-values may lack the value. */ -}}
{{- define "taintgate.enabled" -}}
{{ if ne (toString .Values.enabled) "false" }}true{{ end }}
{{- end }}

{{- define "taintgate.selectorLabels" -}}
app.kubernetes.io/name: taintgate
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "taintgate.labels" -}}
{{- $root := index . 0 -}}
{{ include "taintgate.selectorLabels" . }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- range $key, $value := $root.Values.commonLabels }}
{{- if has $key (list "app.kubernetes.io/name" "app.kubernetes.io/component" "app.kubernetes.io/instance" "app.kubernetes.io/managed-by" "helm.sh/chart") }}
{{- fail (printf "commonLabels sets %s, which the chart sets itself: remove it" $key) }}
{{- end }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{- /* Takes (list $ "COMPONENT" MORE-LABELS). */ -}}
{{- define "taintgate.podLabels" -}}
{{ merge (include "taintgate.selectorLabels" . | fromYaml) (index . 2 | default dict) ((index . 0).Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{- /* Empty if the user brings the roles and their bindings. */ -}}
{{- define "taintgate.createsRbac" -}}
{{ if ne (toString (.Values.rbac).create) "false" }}true{{ end }}
{{- end }}

{{- /* The operator's. */ -}}
{{- define "taintgate.serviceAccountName" -}}
{{ (.Values.serviceAccount).name | default "taintgate" }}
{{- end }}

{{- /* The operator, as admission knows it. */ -}}
{{- define "taintgate.userName" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "taintgate.serviceAccountName" . }}
{{- end }}

{{- /* The image's address, quoted. Its entry point is taintgate. */ -}}
{{- define "taintgate.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "image.repository is not set, as in a checkout: use a released chart, or run `cargo xtask image --push REGISTRY/taintgate` and pass --set image.repository=REGISTRY/taintgate" $image.repository -}}
{{- if regexMatch "[:@][^/]*$" $repository -}}
{{- fail (printf "image.repository %q ends in a tag or digest: move that to image.tag or image.digest" $repository) -}}
{{- end -}}
{{- if $image.digest -}}
{{ printf "%s@%s" $repository $image.digest | quote }}
{{- else -}}
{{ printf "%s:%s" $repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end -}}
{{- end }}

{{- /*
With the container's below, this meets the restricted pod security profile. OpenShift assigns the user and the groups, and
refuses a pod that names others. Takes (list $ MORE-DEFAULTS).
*/ -}}
{{- define "taintgate.podSecurityContext" -}}
{{- $root := index . 0 -}}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- if not ($root.Capabilities.APIVersions.Has "security.openshift.io/v1") -}}
{{- $context = merge $context (dict "runAsUser" 65532 "runAsGroup" 65532) (index . 1) -}}
{{- end -}}
{{ $root.Values.podSecurityContext | default $context | toYaml }}
{{- end }}

{{- define "taintgate.containerSecurityContext" -}}
{{ .Values.securityContext | default (dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL"))) | toYaml }}
{{- end }}

{{- /*
The first toleration that matches a taint decides about eviction, so the limited ones come first. A node without a CNI
is not ready, and on the host's network that is no reason to leave it.
*/ -}}
{{- define "taintgate.tolerations" -}}
{{- if .Values.tolerations -}}
{{ toYaml .Values.tolerations }}
{{- else -}}
- {key: node.kubernetes.io/out-of-service, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
- {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
{{- if not .Values.hostNetwork }}
- {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
{{- end }}
- {operator: Exists}
{{- end -}}
{{- end }}

{{- define "taintgate.priorityClassName" -}}
{{ .Values.priorityClassName | default "taintgate" | quote }}
{{- end }}

{{- /* A container's `env` entries for apiServer, or nothing. */ -}}
{{- define "taintgate.apiServerEnv" -}}
{{- with .Values.apiServer.host -}}
{{- if not (regexMatch "^([-A-Za-z0-9.]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)$" .) -}}
{{- fail (printf "apiServer.host %q is not a bare name or IP address: leave out the scheme, and put the port in apiServer.port" .) -}}
{{- end -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ $.Values.apiServer.port | int | quote }}}
{{- end -}}
{{- end }}

{{- /* The fields of a pod's spec that let it start where the operator does, on a held node too. */ -}}
{{- define "taintgate.podPlacement" -}}
priorityClassName: {{ include "taintgate.priorityClassName" . }}
tolerations:
  {{- include "taintgate.tolerations" . | nindent 2 }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: Default
{{- end }}
{{- end }}

{{- /* A file of alerts, with its links led to metrics.runbookUrl. Takes (list $ FILE). */ -}}
{{- define "taintgate.alerts" -}}
{{- $root := index . 0 -}}
{{ $root.Files.Get (index . 1) | replace "docs/runbook.md" ($root.Values.metrics.runbookUrl | default "docs/runbook.md") }}
{{- end }}

{{- /* The newest API version of MutatingAdmissionPolicy that the cluster serves. Empty if there is none, or it is off. */ -}}
{{- define "taintgate.admissionPolicyVersion" -}}
{{- $version := "" -}}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" -}}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) -}}
{{- $version = . -}}
{{- end -}}
{{- end -}}
{{ if ne (toString .Values.admissionPolicies.taintNewNodes) "false" }}{{ $version }}{{ end }}
{{- end }}

{{- /* Empty if the marker is off. An upgrade with --reuse-values may lack the value. */ -}}
{{- define "taintgate.marksForAutoscaler" -}}
{{ if ne (toString (.Values.clusterAutoscaler).marker) "false" }}true{{ end }}
{{- end }}

{{- /* Empty unless Jobs are on. Whoever may create a Job can use every Secret and ServiceAccount of its namespace. */ -}}
{{- define "taintgate.jobsNamespace" -}}
{{- if (.Values.jobs).enabled -}}
{{- $namespace := .Values.jobs.namespace | default "taintgate-jobs" -}}
{{- if has $namespace (list .Release.Namespace "kube-system") -}}
{{- fail (printf "jobs.namespace is %s, whose Secrets and ServiceAccounts a Job could use: give the Jobs a namespace of their own" $namespace) -}}
{{- end -}}
{{ $namespace }}
{{- end -}}
{{- end }}
