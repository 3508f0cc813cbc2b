"""The state of a partition, and the bookkeeping that keeps its orders and totals right.

Start with       partition, application, ask, queue, node, resource
Applications     states, lifecycle, history, placement, quorum, membership, swapping
Queues           queue_tree, quota, allowances, fairness, bids
Finding a node   node_collection, node_iterators, shortlists, columns, node_ranking
Constraints      filters, classes, selectors, rules, counters, sets
Devices          layouts, device_fit, device_columns
Packing          fragmentation, worth, ask_mix, device_reach
Turns and sleep  turns, waiting, node_gates, vacancies, suitability, demand, held_gangs,
                 watchers
Holds            hold, holds, endings, maintenance
Evictions        evictions, departures, thwarted, ledger
Brakes, errors   brakes, braking, incidents, recount
Watching         journal, meter, books, books_format
The rest         timers, ranking, flow, spelling
"""
