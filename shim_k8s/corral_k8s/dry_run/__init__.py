"""Scheduling beside the scheduler in charge, with a report in place of every write."""
