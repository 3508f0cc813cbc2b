"""What can go wrong between us and the API server. No message holds a secret."""

from http.client import responses

import msgspec

MAX_MESSAGE_CHARS = 1000


class CredentialsError(Exception):
    """The kubeconfig, service account or credential plugin is unusable."""


class UnreachableError(Exception):
    """No answer came. A write may have happened all the same."""


class ApiError(Exception):
    """The server answered with a failure."""

    def __init__(self, status: int, reason: str, message: str, retry_after_s: float = 0) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.retry_after_s = retry_after_s

    def __str__(self) -> str:
        return f"{self.status} {self.reason}: {self.message}"


class _Details(msgspec.Struct, rename="camel"):
    retry_after_seconds: int = 0


class _Status(msgspec.Struct):
    code: int = 500
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def parse_failure(body: bytes, http_status: int = 0, retry_after: str = "") -> ApiError:
    """Read a Status object, or the plain text that flow control and proxies answer with."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        status = _Status()
    code = http_status or status.code
    reason = status.reason or responses.get(code, "Unknown").replace(" ", "")
    message = status.message or body.decode(errors="replace")
    wait_s: float = status.details.retry_after_seconds if status.details else 0
    if retry_after.isdecimal():
        wait_s = float(retry_after)
    return ApiError(code, one_line(reason), one_line(message), wait_s)


def one_line(text: str) -> str:
    """Make someone else's text safe for a log or a terminal."""
    return "".join(c if c.isprintable() else " " for c in text[:MAX_MESSAGE_CHARS]).strip()
