"""What each RPC and route takes. Whatever is not named here counts as changing."""

from enum import Enum, auto


class Need(Enum):
    NOTHING = auto()
    READ = auto()
    CHANGE = auto()
    MANAGE = auto()  # Speaking for the resource manager that each message names.


_READING_QUERIES = (
    "ListQueues ListApplications ListNodes ListBrakes Why Preview Quote Market Flow FlowGraph Usage"
)
_RPCS = {
    "/grpc.health.v1.Health/Check": Need.NOTHING,
    "/grpc.health.v1.Health/Watch": Need.READ,  # It stays open, and no probe uses it.
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": Need.READ,
    **{f"/corral.v1.Query/{name}": Need.READ for name in _READING_QUERIES.split()},
    "/corral.v1.Control/SetBrake": Need.CHANGE,
    "/corral.v1.Core/Connect": Need.MANAGE,
    "/si.v1.Scheduler/RegisterResourceManager": Need.MANAGE,
    "/si.v1.Scheduler/UpdateAllocation": Need.MANAGE,
    "/si.v1.Scheduler/UpdateApplication": Need.MANAGE,
    "/si.v1.Scheduler/UpdateNode": Need.MANAGE,
}
_OPEN_ROUTES = ("/healthz", "/readyz", "/")
_OPEN_FILES = "/static/"  # The dashboard's, which then asks for a token.
_READING_POSTS = ("/api/v1/preview", "/api/v1/quote", "/ws/v1/validate-conf")


def of_rpc(method: str) -> Need:
    return _RPCS.get(method, Need.CHANGE)


def of_route(method: str, route: str) -> Need:
    """`route` is the pattern that matched, or empty, and never the client's own text."""
    if method in ("GET", "HEAD"):
        is_open = route in _OPEN_ROUTES or route.startswith(_OPEN_FILES)
        return Need.NOTHING if is_open else Need.READ
    return Need.READ if method == "POST" and route in _READING_POSTS else Need.CHANGE
