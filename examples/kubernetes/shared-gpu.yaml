# A quarter of one GPU, on a node with HAMi's device plugin. See docs/kubernetes-gpus.md.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    nvidia.com/use-gputype: T4,A10
spec:
  schedulerName: corral
  containers:
    - name: main
      image: nvidia/cuda:12.4.1-base-ubuntu22.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4000  # MiB
          nvidia.com/gpucores: 25  # Percent
