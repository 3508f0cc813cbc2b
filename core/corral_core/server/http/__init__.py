"""The HTTP server: YuniKorn's REST API, Corral's own under /api/v1, and metrics."""

from corral_core.server.http.listener import listen_http

__all__ = ["listen_http"]
