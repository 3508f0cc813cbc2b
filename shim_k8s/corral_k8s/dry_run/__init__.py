"""Scheduling beside the scheduler in charge, with a report in place of every write.

The API client drops all writes, and term.py runs a `Rehearsal` in place of the binder. Other code
looks at `cluster.rehearsal` only to tell it what a real run would have done or seen, or to leave
out a step that relies on a write. It is None in a real run, so a reader can skip those branches.
"""
