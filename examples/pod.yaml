# A pod for `corral k8s`. docs/kubernetes.md lists the labels and annotations that it reads.
apiVersion: v1
kind: Pod
metadata:
  name: hello
  labels:
    yunikorn.apache.org/app-id: hello-job  # Pods with one id are one application.
spec:
  schedulerName: corral
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "60"]
      resources:
        requests: {cpu: 100m, memory: 64Mi}
