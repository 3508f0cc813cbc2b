apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-scheduler-configmap
  namespace: volcano-system
data:
  volcano-scheduler.conf: |
    actions: "enqueue, allocate, backfill, reclaim"
    tiers:
    - plugins:
      - name: priority
      - name: gang
      - name: conformance
      - name: volcano-npu_v6.0.0_linux-aarch64
    - plugins:
      - name: predicates
      - name: capacity
        enableHierarchy: true
      - name: nodeorder
    configurations:
      - name: init-params
        arguments: {"grace-over-time":"600","presetVirtualDevice":"true","nslb-version":"2.0",
    "shared-tor-num":"2","forceEnqueue":"true"}
