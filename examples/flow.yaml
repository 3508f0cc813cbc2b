# For a cluster where much work waits at once, and some of it can use only some of the nodes.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    placementrules:
      - name: provided
      - name: fixed
        value: root.default
    queues:
      - name: root
        submitacl: "*"
        properties:
          # Waiting work is placed a batch at a time. Nodes that are in demand are taken last.
          corral.flow: backlog
          # Among the nodes that the flow finds alike, this keeps shared GPUs usable.
          corral.packing: usable
        queues:
          - name: default
