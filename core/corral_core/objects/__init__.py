"""The state of a partition, and the bookkeeping that keeps its orders and totals right.

Start with       partition, application, ask, queue, node, resource
Applications     states, lifecycle, history, placement, quorum, membership, swapping
Queues           queue_tree, quota, allowances, fairness, bids
Turns and sleep  order
Finding a node   nodes, constraints, devices, packing
Holds            hold, holds, endings, maintenance
Evictions        evictions, departures, thwarted, ledger
Brakes, errors   brakes, braking, incidents, recount
Watching         journal, chargeback
The rest         timers, ranking, flow, spelling
"""
