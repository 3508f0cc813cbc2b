# Prometheus alerting rules. List this file under `rule_files`, and fit the thresholds to your site.
groups:
  - name: corral
    rules:
      - alert: CorralNotScheduling
        expr: absent(corral_resource_managers{state="scheduling"} > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No core is scheduling for any resource manager, or none can be scraped.
      - alert: CorralInternalError
        expr: increase(yunikorn_scheduler_container_allocation_attempt_total{state="error"}[15m]) > 0 or increase(corral_shim_faults_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The core or the shim has met a fault of its own, and gone on. See its log.
      - alert: CorralPlanningFault
        expr: corral_brakes{kind="fault"} > 0 or increase(corral_planning_faults_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Planning hit an internal error. `corral brakes` lists what is set aside, and the log has the cause.
      - alert: CorralBrakeLeftOn
        expr: corral_brakes{kind=~"evictions|partition|queue"} > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: A brake of kind {{ $labels.kind }} has been on for four hours. See `corral brakes`.
      - alert: CorralRivalScheduler
        expr: corral_rival_scheduler > 0
        labels: {severity: critical}
        annotations:
          summary: Corral has left a scheduler name to another scheduler. Stop that one, and restart Corral.
      - alert: CorralUnhealthy
        expr: corral_health_faults > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The health check {{ $labels.check }} fails. /ws/v1/scheduler/healthcheck says where.
      - alert: CorralRecordingStopped
        expr: corral_recording_stopped > 0
        labels: {severity: warning}
        annotations:
          summary: The recording has stopped until the core restarts. Its log says why.
      - alert: CorralSlowSteps
        expr: histogram_quantile(0.99, rate(yunikorn_scheduler_scheduling_cycle_milliseconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one scheduling step in a hundred takes over a second.
      - alert: CorralLongWait
        expr: corral_longest_wait_seconds > 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Work in {{ $labels.queue }} has waited for over six hours. Ask `corral apps` why.
      - alert: CorralGuaranteeNotMet
        expr: |
          yunikorn_queue_resource{state="allocated"} + ignoring (state) yunikorn_queue_resource{state="pending"}
            <= ignoring (state) yunikorn_queue_resource{state="guaranteed"}
          and ignoring (state) yunikorn_queue_resource{state="pending"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} waits for {{ $labels.resource }} that is within its guarantee."
      - alert: CorralManyEvictions
        expr: sum by (queue) (increase(corral_evictions_total{cause!="placeholder_timeout"}[1h])) > 100
        labels: {severity: warning}
        annotations:
          summary: Over 100 allocations in {{ $labels.queue }} were evicted within an hour.
      - alert: CorralFragmented
        expr: |
          corral_fragmentation_ratio{resource=~".+/.+"} > 0.9
          and corral_free_resource >= 16
          and on () sum(corral_pending_asks{reason=~"no_node|gang_no_room"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Work lacks nodes, while the free {{ $labels.resource }} is scattered over busy ones.
      - alert: CorralFlowFallsBack
        expr: |
          sum without (cause) (rate(corral_flow_fallbacks_total{cause=~"late|failed"}[15m]))
            > 0.2 * rate(corral_flow_rounds_total[15m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the flow rounds in {{ $labels.partition }} are late or fail.
