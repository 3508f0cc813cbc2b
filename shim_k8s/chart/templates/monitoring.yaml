{{- if .Values.serviceMonitor.enabled }}
{{- $services := dict "scheduler" "corral" }}
{{- if include "corral.separate" . }}
{{- $_ := set $services "core" "corral-core" }}
{{- end }}
{{- range $component, $name := $services }}
---
# Every replica is scraped, and not only the leader.
apiVersion: v1
kind: Service
metadata:
  {{- include "corral.metadata" (list $ (print $name "-metrics")) | nindent 2 }}
    app.kubernetes.io/component: {{ $component }}-metrics
spec:
  clusterIP: None
  selector: {{- include "corral.selector" $component | nindent 4 }}
  ports:
    - {name: https, port: 9080, targetPort: https}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (dict) $.Values.serviceMonitor.labels (include "corral.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "corral.selector" (print $component "-metrics") | nindent 6 }}
  endpoints:
    - port: https
      path: /metrics
      scheme: https
      interval: {{ $.Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "corral.tokensSecret" $ }}, key: reader}
      tlsConfig:
        serverName: {{ $name }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "corral.tlsSecret" (list $ $name) }}, key: ca.crt}
{{- end }}
{{- end }}
