{{/* What the chart's pods share. Those that take a list take the root and a component. */}}

{{- define "corral.podLabels" -}}
{{- $ours := include "corral.selector" (last .) | fromYaml }}
{{- merge $ours (include "corral.labels" (first .) | fromYaml) (first .).Values.pods.labels | toYaml }}
{{- end }}

{{- define "corral.pod" -}}
{{- $root := first . }}
{{- $pods := $root.Values.pods -}}
enableServiceLinks: false
securityContext: {{- toYaml $pods.securityContext | nindent 2 }}
nodeSelector: {{- merge (dict) $pods.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $pods.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $pods.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
affinity:
{{- if $pods.affinity }}
  {{- toYaml $pods.affinity | nindent 2 }}
{{- else }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          # Not the pods that a rolling update is replacing, whose nodes will be free.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "corral.selector" (last .) | nindent 14 }}
{{- end }}
{{- end }}

{{- define "corral.container" -}}
{{- $root := first . }}
{{- $image := $root.Values.image }}
{{- $version := $image.digest | empty | ternary (print ":" ($image.tag | default $root.Chart.AppVersion)) (print "@" $image.digest) -}}
name: {{ last . }}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{- toYaml (get $root.Values (last .)).resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
startupProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
# Patient, as one large plan or reload can keep the loop from answering.
livenessProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: https, scheme: HTTPS}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 4
{{- end }}

{{- define "corral.lastArgs" -}}
{{- $root := first . -}}
- --log-level={{ $root.Values.log.level }}
- --log-format={{ $root.Values.log.format }}
{{- range (get $root.Values (last .)).extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The rest is for the scheduler and the separate core. */}}

{{- define "corral.serverArgs" -}}
- --http={{ .Values.pods.listenOn }}:9080
- --tls-cert=/etc/corral/tls/tls.crt
- --tls-key=/etc/corral/tls/tls.key
- --tokens=/etc/corral/tokens/tokens
{{- if .Values.access.mutualTls }}
- --client-ca=/etc/corral/tls/ca.crt
{{- end }}
{{- end }}

{{/* Takes the root and the recording's name. */}}
{{- define "corral.coreArgs" -}}
{{- $root := first . -}}
- --listen={{ $root.Values.pods.listenOn }}:9090
{{- if $root.Values.recording.enabled }}
- --record=/var/lib/corral/{{ last . }}.rec
- --record-size={{ int $root.Values.recording.sizeMiB }}
{{- end }}
{{- end }}

{{/* So that `kubectl exec ... -- corral queues` needs no flags. */}}
{{- define "corral.clientEnv" -}}
- {name: CORRAL_CORE_CA, value: /etc/corral/tls/ca.crt}
- {name: CORRAL_CORE_TOKEN_FILE, value: /etc/corral/tokens/operator}
{{- if .Values.access.mutualTls }}
- {name: CORRAL_CORE_CERT, value: /etc/corral/tls/tls.crt}
- {name: CORRAL_CORE_KEY, value: /etc/corral/tls/tls.key}
{{- end }}
{{- end }}

{{/* Takes the root, the Service's name, and whether the pod has a core. */}}
{{- define "corral.mounts" -}}
- {name: tls, mountPath: /etc/corral/tls, readOnly: true}
- {name: tokens, mountPath: /etc/corral/tokens, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- if and (last .) (first .).Values.recording.enabled }}
- {name: recordings, mountPath: /var/lib/corral}
{{- end }}
{{- end }}

{{/* Takes the same. */}}
{{- define "corral.volumes" -}}
{{- $root := first . }}
{{- $recording := $root.Values.recording -}}
# With the keys named, the kubelet waits for a Secret that is still empty.
- name: tls
  secret:
    secretName: {{ include "corral.tlsSecret" (initial .) }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
- name: tokens
  secret:
    secretName: {{ include "corral.tokensSecret" $root }}
    items: [{key: tokens, path: tokens}, {key: operator, path: operator}, {key: manager, path: manager}]
- name: tmp
  emptyDir: {sizeLimit: 64Mi}
{{- if and (last .) $recording.enabled }}
- name: recordings
  {{- if $recording.claim }}
  persistentVolumeClaim: {claimName: {{ quote $recording.claim }}}
  {{- else }}
  # The kubelet evicts a pod that exceeds this, so it leaves room.
  emptyDir: {sizeLimit: {{ add (div (mul $recording.sizeMiB 5) 4) 16 }}Mi}
  {{- end }}
{{- end }}
{{- end }}
