"""Who is calling, and what they may do."""

from corral_core.server.access.gate import Gate

__all__ = ["Gate"]
