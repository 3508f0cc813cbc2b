{{/* A namespace holds one release, as the names of Corral's ConfigMaps are fixed. So are ours. */}}
{{- define "corral.clusterName" -}}
corral-{{ .Release.Namespace }}
{{- end }}

{{/* Webhooks are called in the order of their names, and YuniKorn's refuses a pod to which ours has added a user. */}}
{{- define "corral.webhooksName" -}}
zz-{{ include "corral.clusterName" . }}-admission
{{- end }}

{{- define "corral.labels" -}}
app.kubernetes.io/name: corral
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and a name. */}}
{{- define "corral.metadata" -}}
name: {{ index . 1 }}
namespace: {{ quote (first .).Release.Namespace }}
labels: {{- include "corral.labels" (first .) | nindent 2 }}
{{- end }}

{{/* Takes a component. */}}
{{- define "corral.selector" -}}
app.kubernetes.io/name: corral
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Each of these three is empty if that part is off. */}}
{{- define "corral.webhooks" }}{{ if and .Values.admission.enabled (not .Values.dryRun) }}on{{ end }}{{ end }}
{{- define "corral.why" }}{{ if and .Values.why.enabled (not .Values.dryRun) }}on{{ end }}{{ end }}
{{- define "corral.separate" }}{{ if and .Values.core.separate (not .Values.dryRun) }}on{{ end }}{{ end }}

{{- define "corral.tokensSecret" }}{{ .Values.access.tokensSecret | default "corral-tokens" | quote }}{{ end }}

{{/* Takes the root and a Service's name. */}}
{{- define "corral.tlsSecret" }}{{ (first .).Values.access.tlsSecret | default (print (last .) "-tls") | quote }}{{ end }}

{{/* Takes the root, a name, the name of a template with rules, the account, and a namespace or "" for all. */}}
{{- define "corral.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (ne .namespace "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "corral.labels" .root | nindent 4 }}
rules:
{{- range $rule := include .rules .root | fromYamlArray }}
  {{- if and $.root.Values.dryRun (eq $.account "corral") }}
    {{- $_ := set $rule "verbs" (without $rule.verbs "create" "update" "patch" "delete") }}
  {{- end }}
  {{- if $rule.verbs }}
  {{- list $rule | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "corral.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/* Takes the root, a name and a component. */}}
{{- define "corral.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "corral.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "corral.selector" (last .) | nindent 6 }}
{{- end }}
