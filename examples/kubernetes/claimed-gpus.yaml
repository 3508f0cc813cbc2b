# Two large GPUs of one NUMA node, from a DRA driver. See docs/kubernetes-dra.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-large-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu
            count: 2
            selectors:
              - cel:
                  expression: device.capacity["gpu.example.com"].memory.isGreaterThan(quantity("40Gi"))
      constraints:
        - matchAttribute: gpu.example.com/numa
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  schedulerName: corral
  resourceClaims:
    - name: gpus
      resourceClaimTemplateName: two-large-gpus
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        claims:
          - name: gpus
