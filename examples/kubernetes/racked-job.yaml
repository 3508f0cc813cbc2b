# Four workers in one block, each pair in one rack. See docs/kubernetes-topology.md.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: train
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: train
        kueue.x-k8s.io/podset-required-topology: example.com/block
        kueue.x-k8s.io/podset-slice-required-topology: example.com/rack
        kueue.x-k8s.io/podset-slice-size: "2"
    spec:
      schedulerName: corral
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1"}
