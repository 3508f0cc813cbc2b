"""Placing a batch at once: the queue tree says who, a min-cost flow where, and turns check it."""
