"""Looking ahead, as the work that runs comes to the end of its run-time limits.

`promise` answers for one job and the cluster as it is, and holds and quotes rest on that.
`forecast` plays whole queues forward. It is an estimate for users, and decides nothing.
"""
