"""What is remembered of the scheduler's journals: events, counts and recent evictions."""

from corral_core.server.observer.observer import Eviction, Observer

__all__ = ["Eviction", "Observer"]
