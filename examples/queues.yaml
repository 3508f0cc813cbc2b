# Check it with `corral validate examples/queues.yaml`. docs/config.md describes every key.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking  # Fill one node before the next, so that whole nodes stay free.
    placementrules:
      # The queue that the application asks for, if it exists and admits the user.
      - name: provided
      # Else root.teams.<namespace>, made on first use.
      - name: tag
        value: namespace
        create: true
        parent: {name: fixed, value: root.teams}
      # Anything else falls back on root.default.
    queues:
      - name: root
        properties:
          corral.reservation.delay: 5s
        queues:
          - name: default
            submitacl: '*'
          - name: production
            submitacl: ' operators'  # Users, a space, then groups: this is one group.
            properties:
              priority.offset: 100
            resources:
              guaranteed: {vcore: 64, memory: 256Gi}
          - name: research
            submitacl: '*'
            properties:
              application.sort.policy: fair
            resources:
              guaranteed: {vcore: 32, memory: 128Gi}
              max: {vcore: 256, memory: 2Ti}
            limits:
              - limit: an allowance for each user
                users: ['*']
                maxapplications: 20
                maxresources: {vcore: 192}
          - name: teams
            parent: true
            submitacl: '*'
            childtemplate:
              maxapplications: 50
              resources:
                max: {vcore: 128, memory: 512Gi}
