"""Prometheus metrics. Nothing is kept for them: each scrape reads the tally and the state."""

from corral_core.server.metrics.exposition import scrape

__all__ = ["scrape"]
