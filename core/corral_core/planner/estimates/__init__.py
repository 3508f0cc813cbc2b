"""Estimated starts, for users. They play whole queues forward, and decide nothing."""
