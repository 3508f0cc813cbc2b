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
              # A job takes its place in line as if it had come later by twice its limit, so
              # short jobs go first.
              corral.runlimit.weight: "2"
              # But by no more than this, so that long jobs do not wait for days longer.
              corral.runlimit.cap: 36h
