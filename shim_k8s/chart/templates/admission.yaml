{{- /* `corral admission` answers the webhooks, and makes the Secrets that you have not brought. */}}

{{- define "corral.issued" }}
{{- if not .Values.access.tlsSecret }}
- corral
{{- if include "corral.separate" . }}
- corral-core
{{- end }}
{{- end }}
{{- end }}

{{- define "corral.rules.admission" }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
# To keep caBundle filled in
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "corral.webhooksName" . }}]
  verbs: [get, list, watch, patch]
{{- end }}

{{- define "corral.rules.admissionOwn" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [yunikorn-defaults, yunikorn-configs]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [secrets]
  resourceNames:
    - corral-admission
    {{- range include "corral.issued" . | fromYamlArray }}
    - {{ . }}-tls
    {{- end }}
    {{- if not .Values.access.tokensSecret }}
    - corral-tokens
    {{- end }}
  verbs: [get, list, watch, create, patch]
{{- end }}

{{- $hooks := include "corral.webhooks" . }}
{{- if or $hooks (not .Values.access.tlsSecret) (not .Values.access.tokensSecret) }}
{{- $name := print (include "corral.clusterName" .) "-admission" }}
{{- $to := dict "root" . "account" "corral-admission" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "corral.metadata" (list . "corral-admission") | nindent 2 }}
{{ include "corral.grant" (merge (dict "name" $name "namespace" "" "rules" "corral.rules.admission") $to) }}
{{ include "corral.grant" (merge (dict "name" "corral-admission" "namespace" .Release.Namespace "rules" "corral.rules.admissionOwn") $to) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "corral.metadata" (list . "corral-admission") | nindent 2 }}
spec:
  replicas: {{ $hooks | empty | ternary 1 (int .Values.admission.replicas) }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "corral.selector" "admission" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corral.podLabels" (list . "admission") | nindent 8 }}
      {{- with .Values.pods.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: corral-admission
      {{- include "corral.pod" (list . "admission") | nindent 6 }}
      containers:
        - {{ include "corral.container" (list . "admission") | indent 10 | trim }}
          args:
            - admission
            - --namespace={{ .Release.Namespace }}
            - --listen={{ .Values.pods.listenOn }}:9089
            # It serves TLS, but few API servers have a certificate to show to a webhook.
            - --insecure
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- if not .Values.admission.routeAll }}
            - --no-routing
            {{- end }}
            {{- range include "corral.issued" . | fromYamlArray }}
            - --issue={{ . }}
            {{- end }}
            {{- if not .Values.access.tokensSecret }}
            - --issue-tokens=corral-tokens
            {{- with get .Values.config "service.clusterId" }}
            - {{ print "--cluster-id=" . | quote }}
            {{- end }}
            {{- end }}
            {{- include "corral.lastArgs" (list . "admission") | nindent 12 }}
          {{- with .Values.pods.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: 9089}
          lifecycle:
            # Until the API server has heard that this pod is going.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
{{- if $hooks }}
---
apiVersion: v1
kind: Service
metadata: {{- include "corral.metadata" (list . "corral-admission") | nindent 2 }}
spec:
  selector: {{- include "corral.selector" "admission" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
{{ include "corral.budget" (list . "corral-admission" "admission") }}
{{- end }}
{{- end }}
