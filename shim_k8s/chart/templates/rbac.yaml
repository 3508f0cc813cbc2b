{{- /* All that the scheduler may do. The end-to-end tests run with these rules and no others. */}}

{{- define "corral.rules.cluster" }}
# What it schedules, and where
- apiGroups: [""]
  resources: [pods, persistentvolumes, persistentvolumeclaims]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- apiGroups: [kueue.x-k8s.io]
  resources: [topologies]
  verbs: [list, watch]
# Binding, and saying why not
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status, persistentvolumes, persistentvolumeclaims]
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
# Preemption, and recovery from faults
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
# PodGroups. Volcano's definition has no status subresource.
- apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [workloads]
  verbs: [list, watch]
- apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.k8s.io]
  resources: [podgroups/status]
  verbs: [patch]
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [patch]
# Resource claims. Kubernetes checks resourceclaims/binding from 1.36.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims, resourceslices, deviceclasses]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status, resourceclaims/binding]
  verbs: [patch]
{{- if .Values.rbac.taskGroups }}
# Placeholders. The second rule is for servers that check owner references, such as OpenShift's.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/finalizers]
  verbs: [update]
{{- end }}
{{- if .Values.rbac.sharedGpus }}
# HAMi's lock on a node
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, patch]
{{- end }}
{{- if .Values.rbac.ascend }}
# Ascend: the size of a Deployment's job, and slices that could not be cut
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
# What Ascend's components read. By name and not by namespace, as volcano-system may not exist yet.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [vcjob-fault-npu-cm, job-reschedule-reason, tor-share-cm]
  verbs: [list, create, patch]
{{- end }}
{{- end }}

{{- define "corral.rules.own" }}
# Its config, and the state that it keeps
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [corral-usage, corral-charges, corral-recovery, corral-brakes, corral-last-config]
  verbs: [create, patch]
# The election, and the leader's label. A rule for `create` cannot name the Lease.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}

{{- define "corral.rules.ascendReports" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
{{- end }}

{{- define "corral.rules.ascendJobs" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, patch]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "corral.metadata" (list . "corral") | nindent 2 }}
{{- $name := include "corral.clusterName" . }}
{{- $to := dict "root" . "account" "corral" }}
{{ include "corral.grant" (merge (dict "name" $name "namespace" "" "rules" "corral.rules.cluster") $to) }}
{{ include "corral.grant" (merge (dict "name" "corral" "namespace" .Release.Namespace "rules" "corral.rules.own") $to) }}
{{- if .Values.rbac.ascend }}
{{- range list "kube-system" "mindx-dl" }}
{{ include "corral.grant" (merge (dict "name" (print $name "-npu-reports") "namespace" . "rules" "corral.rules.ascendReports") $to) }}
{{- end }}
{{- range uniq .Values.rbac.ascendJobNamespaces }}
{{ include "corral.grant" (merge (dict "name" (print $name "-npu-jobs") "namespace" (trimAll "*" .) "rules" "corral.rules.ascendJobs") $to) }}
{{- end }}
{{- end }}
