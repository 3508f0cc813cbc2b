# docs/install.md explains these, and docs/operating.md how to size them.

image:
  # No image is published: build shim_k8s/Dockerfile, and push it where your nodes can pull it.
  repository: corral
  tag: ""  # The chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Pods with one of these in spec.schedulerName are scheduled.
schedulerNames: [corral, yunikorn]
# For a canary, or one part of a large site: these namespaces, and the nodes of this label selector.
only:
  namespaces: []
  nodes: ""
# Only log what would be done. One replica, which may only read, and no webhook.
dryRun: false

# The keys of the ConfigMap yunikorn-defaults. Your own yunikorn-configs overlays it.
config: {}

scheduler:
  replicas: 2
  leaseDurationSeconds: 15
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  extraArgs: []

# The core in a pod of its own, and not in each scheduler's process.
core:
  separate: false
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 4Gi}
  extraArgs: []

admission:
  enabled: true
  # Send every pod to Corral, whichever scheduler it names.
  routeAll: false
  failurePolicy: Ignore
  guardIdentity: true
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraArgs: []

# Lets users ask why their pods wait, through the API server. One release in a cluster can.
# While Corral is down, Kubernetes then finishes deleting no namespace.
why:
  enabled: false

access:
  # A Secret of yours with tls.crt, tls.key and ca.crt. Otherwise Corral makes and renews one.
  tlsSecret: ""
  # A Secret of yours with tokens, reader, operator and manager. Otherwise Corral makes one.
  tokensSecret: ""
  # gRPC callers also need a certificate that ca.crt has signed.
  mutualTls: false

recording:
  enabled: true
  sizeMiB: 1024
  # A PersistentVolumeClaim, which outlives the pod. An emptyDir outlives only its container.
  claim: ""

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Permissions that not every cluster needs.
rbac:
  # Create pods in any namespace: the placeholders of YuniKorn's task groups.
  taskGroups: true
  # Patch nodes: the lock that HAMi's device plugin expects.
  sharedGpus: false
  # Read and write the ConfigMaps of Ascend's components. The namespace mindx-dl must exist.
  ascend: false
  # Where Ascend jobs run, for their reset-config ConfigMaps. ["*"] means everywhere.
  ascendJobNamespaces: []

log:
  level: info
  format: text

# For every pod of the chart.
pods:
  listenOn: 0.0.0.0  # "[::]" where pods have IPv6 addresses
  labels:
    app: yunikorn  # Or YuniKorn's webhook, where it still runs, has Corral's pods wait for Corral.
  annotations: {}
  env: []
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}  # By default, replicas prefer different nodes.
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
