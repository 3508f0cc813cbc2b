"""The Kubernetes shim.

Starting              shim, term, failover, status
What it knows         cluster, records, objects
From the API server   api, watches, freshness, intake
Reading a pod         contract, membership, applications, gangs, quantities, times, bids,
                      typed_text
Where it may go       predicates, volumes
Hardware              families, hardware, topology, gpu_sharing, dra, ascend, recovery
To and from the core  changes, asks, node_changes, link, replies
Binding and evicting  placing, binder, bind_requests, preemption
Other writes          conditions, events, pod_writes, backlog, patience
ConfigMaps            configuration, settings, last_config, own_config_maps, usage, chargeback,
                      brakes
Staying safe          bugs, quarantine, rivals, scope, dry_run
Other servers         admission, certificates, why_api
"""
