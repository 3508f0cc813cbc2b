"""Runs traces through a real core in virtual time. See docs/simulate.md."""

from corral_mock.simulator.fill import fill
from corral_mock.simulator.replay import replay
from corral_mock.simulator.report import Report
from corral_mock.simulator.session import Setup, SimulationError, VirtualClock
from corral_mock.simulator.timeline import Timeline

__all__ = ["Report", "Setup", "SimulationError", "Timeline", "VirtualClock", "fill", "replay"]
