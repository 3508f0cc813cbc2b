# For a Kubeflow training operator (v1) that runs with --gang-scheduler-name=volcano.
# See docs/kubernetes-jobs.md.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
spec:
  runPolicy:
    schedulingPolicy:
      queue: research
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &template
        spec:
          schedulerName: corral
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
              command: [python, -c, "import torch.distributed as d; d.init_process_group('gloo')"]
              resources:
                requests: {cpu: "2", memory: 2Gi}
    Worker:
      replicas: 2
      template: *template
