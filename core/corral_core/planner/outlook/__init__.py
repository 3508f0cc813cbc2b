"""Looking ahead for one job, as the work that runs comes to the end of its run-time limits.

Holds and quotes rest on `promise`. It picks one of three ways: `one_ask`, `by_sums` or `on_trial`.
"""
