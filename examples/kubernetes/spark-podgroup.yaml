# A template for spark-submit's Volcano step, which names it. See docs/kubernetes-jobs.md.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
spec:
  queue: research
  minMember: 1  # The driver alone: no executor exists until it runs.
  minResources: {cpu: "5", memory: 5Gi}  # The driver and both executors.
