# Market mode: bids order the work and decide preemption. See docs/pricing.md.
#
#   corral serve --config examples/market.yaml
#   corral quote --members 2 --resources vcore=4,memory=8Gi --queue root.default
#   corral market
partitions:
  - name: default
    placementrules:
      - {name: provided, create: true}
      - {name: tag, value: namespace, create: true}
      - {name: fixed, value: root.default}
    queues:
      - name: root
        submitacl: "*"
        properties:
          corral.market: enabled
          corral.market.cutoff: "0.9"
          corral.market.unit: vcore=1,memory=4Gi
          corral.market.shape.small: members=1 resources=vcore=1,memory=1Gi
          corral.market.shape.training: members=8 resources=vcore=4,memory=8Gi
          preemption.delay: 1s
        childtemplate:  # For the queues that the rules create.
          properties:
            preemption.delay: 1s
        queues:
          - name: default
          - name: students
            properties:
              corral.market.maxbid: "5"
              corral.preemption.minruntime: 10m
