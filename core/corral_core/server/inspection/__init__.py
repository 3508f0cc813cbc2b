"""Looks at the whole state: health checks, the survey behind the gauges, and prices."""

from corral_core.server.inspection.inspector import Inspector

__all__ = ["Inspector"]
