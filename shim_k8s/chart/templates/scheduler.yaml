{{- $ownCore := not (include "corral.separate" .) }}
{{- $why := include "corral.why" . }}
{{- $storage := list . "corral" $ownCore -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "corral.metadata" (list . "corral") | nindent 2 }}
spec:
  replicas: {{ .Values.dryRun | ternary 1 (int .Values.scheduler.replicas) }}
  # An old replica goes only when a new one has listed the cluster, and so can take over at once.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "corral.selector" "scheduler" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corral.podLabels" (list . "scheduler") | nindent 8 }}
      annotations:
        {{- /* The queues are reloaded, and the other keys need a restart. */}}
        corral.io/settings: {{ omit .Values.config "queues.yaml" | toJson | sha256sum | quote }}
        {{- with .Values.pods.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: corral
      # 15 seconds for binds under way, 5 for their events, and 10 for the recording's end.
      terminationGracePeriodSeconds: 45
      {{- include "corral.pod" (list . "scheduler") | nindent 6 }}
      containers:
        - {{ include "corral.container" (list . "scheduler") | indent 10 | trim }}
          args:
            - k8s
            - --namespace={{ .Release.Namespace }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- range .Values.only.namespaces }}
            - --only-namespace={{ . }}
            {{- end }}
            {{- with .Values.only.nodes }}
            - {{ print "--only-nodes=" . | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - --leader-elect
            - --lease-duration={{ int .Values.scheduler.leaseDurationSeconds }}
            {{- end }}
            {{- include "corral.serverArgs" . | nindent 12 }}
            {{- if $why }}
            - --api-service={{ .Values.pods.listenOn }}:9443
            {{- end }}
            {{- if $ownCore }}
            {{- include "corral.coreArgs" (list . "$(POD_NAME)") | nindent 12 }}
            {{- else }}
            - --core=corral-core.{{ .Release.Namespace }}.svc:9090
            - --core-token-file=/etc/corral/tokens/manager
            {{- end }}
            {{- include "corral.lastArgs" (list . "scheduler") | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- include "corral.clientEnv" . | nindent 12 }}
            {{- with .Values.pods.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 9080}
            {{- if $ownCore }}
            - {name: grpc, containerPort: 9090}
            {{- end }}
            {{- if $why }}
            - {name: why, containerPort: 9443}
            {{- end }}
          volumeMounts: {{- include "corral.mounts" $storage | nindent 12 }}
      volumes: {{- include "corral.volumes" $storage | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "corral.metadata" (list . "corral") | nindent 2 }}
spec:
  selector:
    {{- include "corral.selector" "scheduler" | nindent 4 }}
    {{- if not .Values.dryRun }}
    corral.io/leader: corral  # The leader gives its own pod this label.
    {{- end }}
  ports:
    - {name: https, port: 9080, targetPort: https}
    {{- if $ownCore }}
    - {name: grpc, port: 9090, targetPort: grpc}
    {{- end }}
    {{- if $why }}
    - {name: why, port: 9443, targetPort: why}
    {{- end }}
---
{{ include "corral.budget" (list . "corral" "scheduler") }}
