# For a batch cluster whose jobs state how long they may run.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    placementrules:
      - name: fixed
        value: root.batch
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: batch
            properties:
              # Room is held for the first blocked job. Others use it if they end in time.
              corral.reservation.jobs: "1"
              # A job takes its place in line as if it had come later by this part of its limit.
              # Short jobs then go first, and a long one is overtaken for a bounded time only.
              corral.runlimit.weight: "0.4"
