# For Kubeflow Trainer (v2), with a PodGroup of scheduler-plugins. See docs/kubernetes-jobs.md.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-gang
spec:
  mlPolicy:
    torch: {}
  podGroupPolicy:
    coscheduling: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                metadata:
                  labels:
                    queue: research  # This kind of PodGroup has no queue of its own.
                spec:
                  schedulerName: corral
                  containers:
                    - name: node
                      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch-gang}
  trainer:
    numNodes: 3
    command: [torchrun, --no-python, printenv, RANK]
    resourcesPerNode:
      requests: {cpu: "2", memory: 2Gi}
