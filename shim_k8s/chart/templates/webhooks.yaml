{{- /*
The chart installs and removes these. `corral admission` writes their caBundle and nothing else,
so there must be none here: applying the chart again then leaves it alone.
*/ -}}
{{- define "corral.hook" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: {{ .seconds | default 5 }}
clientConfig:
  service: {name: corral-admission, namespace: {{ .namespace | quote }}, port: 443, path: {{ .path }}}
{{- if or .only .except }}
namespaceSelector:
  matchExpressions:
    {{- with .only }}
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    {{- with .except }}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    {{- end }}
{{- end }}
{{- end -}}

{{- /* Not even for a timeout: a new leader labels its pod before it is reached. */ -}}
{{- define "corral.notOurOwn" -}}
- name: not-our-own
  expression: >-
    request.?namespace.orValue('') != '{{ . }}'
    || object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') != 'corral'
{{- end -}}

{{- define "corral.podRules" -}}
- {apiGroups: [""], apiVersions: [v1], scope: Namespaced, operations: [CREATE, UPDATE], resources: [pods, pods/status]}
{{- end -}}
{{- define "corral.workloadRules" -}}
- {apiGroups: [""], apiVersions: [v1], scope: Namespaced, operations: [CREATE, UPDATE], resources: [replicationcontrollers]}
- {apiGroups: [apps], apiVersions: [v1], scope: Namespaced, operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
- {apiGroups: [batch], apiVersions: [v1], scope: Namespaced, operations: [CREATE, UPDATE], resources: [jobs]}
{{- end -}}
{{- define "corral.cronJobRules" -}}
- {apiGroups: [batch], apiVersions: [v1], scope: Namespaced, operations: [CREATE, UPDATE], resources: [cronjobs]}
{{- end -}}

{{- if include "corral.webhooks" . }}
{{- $only := .Values.only.namespaces }}
{{- $namespace := .Release.Namespace }}
{{- /* What the webhook itself needs in order to run must never wait for it. */}}
{{- $spared := ternary (list "kube-system" $namespace) list (eq .Values.admission.failurePolicy "Fail") }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "corral.webhooksName" . }}
  labels: {{- include "corral.labels" . | nindent 4 }}
webhooks:
  - name: route.admission.corral.io
    {{- include "corral.hook" (dict "namespace" $namespace "path" "/mutate" "only" $only "except" $spared) | nindent 4 }}
    failurePolicy: {{ .Values.admission.failurePolicy }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], scope: Namespaced, operations: [CREATE], resources: [pods]}
      {{- include "corral.workloadRules" . | nindent 6 }}
      {{- include "corral.cronJobRules" . | nindent 6 }}
    matchConditions: {{- include "corral.notOurOwn" $namespace | nindent 6 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "corral.webhooksName" . }}
  labels: {{- include "corral.labels" . | nindent 4 }}
webhooks:
  - name: config.admission.corral.io
    {{- include "corral.hook" (dict "namespace" $namespace "path" "/validate-conf" "seconds" 15 "only" (list $namespace)) | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], scope: Namespaced, operations: [CREATE, UPDATE], resources: [configmaps]}
    matchConditions:
      - name: ours
        expression: request.?name.orValue('') in ['yunikorn-defaults', 'yunikorn-configs']
  - name: check.admission.corral.io
    {{- include "corral.hook" (dict "namespace" $namespace "path" "/validate" "only" $only) | nindent 4 }}
    failurePolicy: Ignore
    rules:
      {{- include "corral.podRules" . | nindent 6 }}
      {{- include "corral.workloadRules" . | nindent 6 }}
      {{- include "corral.cronJobRules" . | nindent 6 }}
      - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.k8s.io]
        apiVersions: ["*"]
        scope: Namespaced
        operations: [CREATE, UPDATE]
        resources: [podgroups, workloads]
    matchConditions:
      {{- include "corral.notOurOwn" $namespace | nindent 6 }}
      # Most updates of a pod are of its status, and must not wait for us.
      - name: not-only-the-state-of-a-pod
        expression: >-
          request.operation == 'CREATE' || request.kind.kind != 'Pod'
          || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
          || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
  {{- /*
  The guards make the same check, but refuse if there is no answer. The API server asks them only
  about a user.info that could be forged, so nothing else depends on the webhook being up.
  */}}
  {{- if .Values.admission.guardIdentity }}
  {{- range list (list "pod" "") (list "workload" ".?spec.?template") (list "cronJob" ".?spec.?jobTemplate.?spec.?template") }}
  {{- $claim := printf "%s.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue('')" (last .) }}
  - name: {{ first . | lower }}-identity.admission.corral.io
    {{- include "corral.hook" (dict "namespace" $namespace "path" "/validate" "only" $only) | nindent 4 }}
    failurePolicy: Fail
    rules: {{- include (printf "corral.%sRules" (first .)) . | nindent 6 }}
    matchConditions:
      - name: sets-or-changes-the-user
        expression: >-
          object{{ $claim }} != (request.operation == 'CREATE' ? '' : oldObject{{ $claim }})
      - name: not-a-controller
        expression: >-
          !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
          && request.userInfo.username != 'system:kube-controller-manager'
      - name: not-plainly-the-caller
        expression: >-
          request.operation != 'CREATE'
          || (request.userInfo.username + request.userInfo.?groups.orValue([]).join('')).matches(r'["\\]')
          || object{{ $claim }} != '{"user":"' + request.userInfo.username
          + '","groups":["' + request.userInfo.?groups.orValue([]).join('","') + '"]}'
  {{- end }}
  {{- end }}
{{- end }}
