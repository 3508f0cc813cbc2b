# Work goes to the fullest node that has room, by CPU and GPUs alike. Compare it with gpu.yaml.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
      resourceweights:
        vcore: 1
        gpu_milli: 1
    placementrules:
      - name: fixed
        value: root.gpu
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: gpu
