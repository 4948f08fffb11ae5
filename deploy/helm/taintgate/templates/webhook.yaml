{{- /* What every entry has. Takes (list $ PATH CA-BUNDLE). */ -}}
{{- define "taintgate.webhookClient" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: taintgate-webhook
    namespace: {{ $root.Release.Namespace | quote }}
    port: {{ int $root.Values.webhook.port }}
    path: {{ index . 1 }}
  {{- with index . 2 }}
  caBundle: {{ quote . }}
  {{- end }}
{{- end }}

{{- if and (include "taintgate.enabled" .) .Values.webhook.enabled }}
{{- $daemonSets := .Values.webhook.daemonSets | default dict }}
{{- $timeout := int .Values.webhook.timeoutSeconds }}
{{- $notOperator := printf "request.userInfo.username != '%s'" (include "taintgate.userName" .) }}
{{- $source := .Values.webhook.certificate.source }}
{{- $labels := include "taintgate.labels" (list . "webhook") }}
{{- $authority := "" }}
{{- if and .Values.webhook.certificate.issuerRef (ne $source "cert-manager") }}
{{- fail "webhook.certificate.issuerRef is for cert-manager: set webhook.certificate.source=cert-manager, or remove it" }}
{{- end }}
{{- if eq $source "operator" }}
{{- /* The bundle that is there stays, so that the old replicas are trusted while the source changes. */}}
{{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "taintgate").webhooks }}
{{- $authority = $authority | default .clientConfig.caBundle }}
{{- end }}
{{- else if eq $source "helm" }}
{{- /* A new certificate on upgrade would fail every call until the kubelets had refreshed the pods' volumes. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace "taintgate-webhook").data | default dict }}
{{- if not (and (get $data "ca.crt") (get $data "tls.crt") (get $data "tls.key")) }}
{{- $host := printf "taintgate-webhook.%s.svc" .Release.Namespace }}
{{- $ca := genCA "taintgate-webhook-ca" 3650 }}
{{- $pair := genSignedCert "taintgate-webhook" nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: taintgate-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: taintgate-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    {{- include "taintgate.selectorLabels" (list . "operator") | nindent 4 }}
  ports:
    - {name: webhook, port: {{ int .Values.webhook.port }}, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: taintgate
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    {{- /* Without it AKS keeps the webhook out of kube-system. It edits namespaceSelectors too, so none is used. */}}
    admissions.enforcer/disabled: "true"
    {{- if eq $source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ printf "%s/taintgate-webhook" .Release.Namespace | quote }}
    {{- end }}
webhooks:
  - name: nodes.taintgate.dev
    {{- include "taintgate.webhookClient" (list . "/mutate-node" $authority) | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ $timeout }}
    {{- /* A later webhook may add the labels that a policy selects. */}}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes], scope: Cluster}
  - name: node-updates.taintgate.dev
    {{- include "taintgate.webhookClient" (list . "/mutate-node" $authority) | nindent 4 }}
    failurePolicy: Ignore
    {{- /* A patch that meets a heartbeat is admitted a second time. */}}
    timeoutSeconds: {{ max 1 (div $timeout 2) }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes], scope: Cluster}
    matchConditions:
      {{- /* NodeRestriction would refuse a kubelet's write to which a taint was added. */}}
      - name: not-a-kubelet
        expression: "!('system:nodes' in request.userInfo.?groups.orValue([]))"
      - name: not-the-operator
        expression: {{ quote $notOperator }}
      {{- /* Every node loses these when it turns Ready, and no requirement depends on them. */}}
      - name: changes-a-label-or-removes-a-taint
        expression: >-
          object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
          || oldObject.?spec.?taints.orValue([]).exists(was,
            !(was.key in ['node.kubernetes.io/not-ready', 'node.kubernetes.io/unreachable'])
            && !object.?spec.?taints.orValue([]).exists(now, now.key == was.key && now.effect == was.effect))
  - name: nodeclaims.taintgate.dev
    {{- include "taintgate.webhookClient" (list . "/mutate-nodeclaim" $authority) | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: {{ $timeout }}
    rules:
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], operations: [CREATE], resources: [nodeclaims], scope: Cluster}
  - name: warnings.taintgate.dev
    {{- include "taintgate.webhookClient" (list . "/warn" $authority) | nindent 4 }}
    failurePolicy: Ignore
    {{- /* An override may be written because the operator is in trouble. */}}
    timeoutSeconds: {{ max 1 (div $timeout 2) }}
    rules:
      - apiGroups: [taintgate.dev]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [nodetaintpolicies, nodetaintoverrides]
        scope: Cluster
    matchConditions:
      - name: not-the-operator
        expression: {{ quote $notOperator }}
  {{- if $daemonSets.enabled }}
  - name: daemonsets.taintgate.dev
    {{- include "taintgate.webhookClient" (list . "/mutate-daemonset" $authority) | nindent 4 }}
    failurePolicy: {{ $daemonSets.failurePolicy | default "Ignore" }}
    {{- /* A patch that meets a write of the status is admitted a second time. */}}
    timeoutSeconds: {{ max 1 (div $timeout 2) }}
    reinvocationPolicy: IfNeeded
    {{- with $daemonSets.namespaces }}
    matchConditions:
      - name: namespaces
        expression: {{ printf "request.namespace in %s" (toJson .) | quote }}
    {{- end }}
    {{- /* With Fail, a broken operator would otherwise block the upgrade that fixes it. */}}
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [taintgate]}]
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets], scope: Namespaced}
  {{- end }}
  {{- if not .Values.tolerations }}
  - name: replicas.taintgate.dev
    {{- include "taintgate.webhookClient" (list . "/mutate-replica" $authority) | nindent 4 }}
    {{- /* With no replica to answer, the next one must start wherever it can. */}}
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchConditions:
      - name: own-namespace
        expression: {{ printf "request.namespace == '%s'" .Release.Namespace | quote }}
    objectSelector:
      matchLabels:
        {{- include "taintgate.selectorLabels" (list . "operator") | nindent 8 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  {{- end }}
{{- end }}
