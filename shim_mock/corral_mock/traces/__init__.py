"""Readers for lists of jobs and nodes. docs/simulate.md describes the formats."""

from corral_mock.traces.model import Job, Node, Trace, TraceError
from corral_mock.traces.reader import read_jobs, read_nodes, slot_nodes

__all__ = ["Job", "Node", "Trace", "TraceError", "read_jobs", "read_nodes", "slot_nodes"]
