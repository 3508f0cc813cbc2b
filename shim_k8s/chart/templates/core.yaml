{{- if include "corral.separate" . }}
{{- $storage := list . "corral-core" true -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "corral.metadata" (list . "corral-core") | nindent 2 }}
spec:
  # Never two at once: the Service could send questions to the one that knows nothing.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "corral.selector" "core" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corral.podLabels" (list . "core") | nindent 8 }}
      {{- with .Values.pods.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "corral.pod" (list . "core") | nindent 6 }}
      containers:
        - {{ include "corral.container" (list . "core") | indent 10 | trim }}
          args:
            - serve
            {{- include "corral.serverArgs" . | nindent 12 }}
            {{- include "corral.coreArgs" (list . "corral-core") | nindent 12 }}
            {{- include "corral.lastArgs" (list . "core") | nindent 12 }}
          env:
            {{- include "corral.clientEnv" . | nindent 12 }}
            {{- with .Values.pods.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 9080}
            - {name: grpc, containerPort: 9090}
          volumeMounts: {{- include "corral.mounts" $storage | nindent 12 }}
      volumes: {{- include "corral.volumes" $storage | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "corral.metadata" (list . "corral-core") | nindent 2 }}
spec:
  selector: {{- include "corral.selector" "core" | nindent 4 }}
  ports:
    - {name: https, port: 9080, targetPort: https}
    - {name: grpc, port: 9090, targetPort: grpc}
{{- end }}
