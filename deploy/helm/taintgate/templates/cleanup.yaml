{{- /* All of this is a hook, so its rights exist only while `helm uninstall` runs. Takes (list $ WEIGHT). */ -}}
{{- define "taintgate.cleanupMetadata" -}}
name: taintgate-cleanup
labels:
  {{- include "taintgate.labels" (list (first .) "cleanup") | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- /* `helm template` prints hooks too, and applying this one would run it. Only a real release can look a namespace up. */}}
{{- if and (include "taintgate.enabled" .) .Values.cleanup.enabled (lookup "v1" "Namespace" "" "kube-system") }}
{{- $namespace := .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "taintgate.cleanupMetadata" (list . 0) | nindent 2 }}
  namespace: {{ quote $namespace }}
{{- if include "taintgate.createsRbac" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "taintgate.cleanupMetadata" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [taintgate.dev], resources: [nodetaintpolicies], verbs: [list{{ if .Values.cleanup.deletePolicies }}, delete{{ end }}]}
  {{- if .Values.cleanup.deletePolicies }}
  - {apiGroups: [taintgate.dev], resources: [nodetaintoverrides], verbs: [list, delete]}
  {{- end }}
  - {apiGroups: [taintgate.dev], resources: [nodefences], verbs: [list]}
  {{- /* Helm deletes these only after the Job, and until then they would taint nodes that nothing cleans. */}}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, mutatingadmissionpolicybindings]
    resourceNames: [taintgate]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "taintgate.cleanupMetadata" (list . 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: taintgate-cleanup}
subjects:
  - {kind: ServiceAccount, name: taintgate-cleanup, namespace: {{ quote $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "taintgate.cleanupMetadata" (list . 0) | nindent 2 }}
  namespace: {{ quote $namespace }}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [taintgate], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [taintgate], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [taintgate], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "taintgate.cleanupMetadata" (list . 1) | nindent 2 }}
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: taintgate-cleanup}
subjects:
  - {kind: ServiceAccount, name: taintgate-cleanup, namespace: {{ quote $namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "taintgate.cleanupMetadata" (list . 2) | nindent 2 }}
  namespace: {{ quote $namespace }}
spec:
  backoffLimit: 3
  {{- /* A Job that never started must not stop an operator that is installed later. */}}
  activeDeadlineSeconds: 900
  template:
    metadata:
      labels:
        {{- include "taintgate.podLabels" (list . "cleanup" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: taintgate-cleanup
      {{- include "taintgate.podPlacement" . | nindent 6 }}
      affinity:
        {{- with (.Values.affinity | default dict).nodeAffinity }}
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- /* It tolerates nodes that cannot run it. The operator's can, and have the image. */}}
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "taintgate.selectorLabels" (list . "operator") | nindent 20 }}
      securityContext:
        {{- include "taintgate.podSecurityContext" (list . dict) | nindent 8 }}
      containers:
        - name: cleanup
          image: {{ include "taintgate.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/kubectl-ntp]
          args:
            - cleanup
            - --yes
            - --delete-admission=taintgate
            - {{ printf "--stop-operator=%s/taintgate" $namespace | quote }}
            - {{ printf "--leader-namespace=%s" $namespace | quote }}
            {{- if .Values.cleanup.deletePolicies }}
            - --delete-policies
            {{- end }}
          {{- with concat (include "taintgate.apiServerEnv" . | fromYamlArray) (.Values.env | default list) }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "taintgate.containerSecurityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
