{{- /* Never yunikorn-configs, which is the operator's, nor a ConfigMap in which Corral keeps state. */}}
{{- with .Values.config -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "corral.metadata" (list $ "yunikorn-defaults") | nindent 2 }}
data:
  {{- range $key, $value := . }}
  {{- if kindIs "map" $value }}
  {{- $value = toYaml $value }}
  {{- else if not (kindIs "string" $value) }}
  {{- $value = toJson $value }}
  {{- end }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
