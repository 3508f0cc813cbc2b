"""A resource manager to script, and a simulator. See docs/mock.md."""

from corral_mock.manager import ResourceManager
from corral_mock.outcome import Allocation, Outcome, Rejection, Release, StateChange

__all__ = ["Allocation", "Outcome", "Rejection", "Release", "ResourceManager", "StateChange"]
