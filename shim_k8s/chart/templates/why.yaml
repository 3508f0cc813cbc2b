{{- define "corral.rules.why" }}
# To check that whoever asks may read the pod
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}

{{- if include "corral.why" . }}
{{- $name := include "corral.clusterName" . -}}
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.why.corral.io
  labels: {{- include "corral.labels" . | nindent 4 }}
spec:
  group: why.corral.io
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: {{ quote .Release.Namespace }}, name: corral, port: 9443}
  # No credential of a user travels here, and the chart knows no certificate.
  insecureSkipTLSVerify: true
{{ include "corral.grant" (dict "root" . "account" "corral" "name" (print $name "-why") "namespace" "" "rules" "corral.rules.why") }}
---
# To know the API server by its certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-why
  namespace: kube-system
  labels: {{- include "corral.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: corral, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-asker
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - apiGroups: [why.corral.io]
    resources: [explanations]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-asker
  labels: {{- include "corral.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-asker}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
