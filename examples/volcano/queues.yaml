# For `corral import volcano`, in the form that kubectl prints.
apiVersion: v1
kind: List
items:
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata:
    name: default
  spec:
    dequeueStrategy: traverse
    guarantee: {}
    parent: root
    reclaimable: true
    weight: 1
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata:
    name: research
  spec:
    capability:
      cpu: "64"
      huawei.com/Ascend910: "32"
      memory: 256Gi
    deserved:
      cpu: "48"
    parent: root
    weight: 1
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata:
    name: speech
  spec:
    affinity:
      nodeGroupAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - quiet
    deserved:
      cpu: 15500m
    parent: research
    weight: 1
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata:
    name: vision
  spec:
    capability:
      cpu: "40"
    deserved:
      cpu: "32"
    parent: research
    reclaimable: false
    weight: 1
  status:
    state: Open
