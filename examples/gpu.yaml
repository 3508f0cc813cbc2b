# For a cluster whose GPUs are shared, and whose jobs come in many sizes.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    placementrules:
      - name: fixed
        value: root.gpu
    queues:
      - name: root
        submitacl: "*"
        properties:
          # Work goes where it leaves the most that later work can use. The policy above breaks ties.
          corral.packing: usable
        queues:
          - name: gpu
