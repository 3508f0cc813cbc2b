# For a KubeRay operator that runs with --batch-scheduler=yunikorn. See docs/kubernetes-jobs.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: count
  labels:
    ray.io/gang-scheduling-enabled: "true"
    yunikorn.apache.org/app-id: count  # Give each job its own.
    yunikorn.apache.org/queue: research
spec:
  entrypoint: python -c "import ray; ray.init(); print(ray.cluster_resources())"
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
            - name: head
              image: rayproject/ray:2.46.0
              resources:
                requests: {cpu: "1", memory: 2Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2  # The size of the task group.
        maxReplicas: 4
        template:
          spec:
            containers:
              - name: worker
                image: rayproject/ray:2.46.0
                resources:
                  requests: {cpu: "2", memory: 2Gi}
