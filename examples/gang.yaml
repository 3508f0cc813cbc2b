# Four pods of 20 CPUs that start together or not at all. See docs/kubernetes-gangs.md.
apiVersion: v1
kind: List
items:
  - &worker
    apiVersion: v1
    kind: Pod
    metadata:
      name: train-0
      labels: &labels
        yunikorn.apache.org/app-id: train
        yunikorn.apache.org/queue: research
      annotations: &annotations
        yunikorn.apache.org/task-group-name: workers
        yunikorn.apache.org/task-groups: '[{"name": "workers", "minMember": 4, "minResource": {"cpu": "20"}}]'
    spec:
      schedulerName: corral
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: "20"}
  - <<: *worker
    metadata: {name: train-1, labels: *labels, annotations: *annotations}
  - <<: *worker
    metadata: {name: train-2, labels: *labels, annotations: *annotations}
  - <<: *worker
    metadata: {name: train-3, labels: *labels, annotations: *annotations}
