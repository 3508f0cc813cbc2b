"""The state of a partition, and the bookkeeping that keeps its orders and totals right."""
