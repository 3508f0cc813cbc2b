"""A job's `reset-config-*` ConfigMap, which its training processes read."""

import time

import msgspec

from corral_k8s.api import ApiError, Client
from corral_k8s.ascend.check_code import check_code, go_json
from corral_k8s.objects import ConfigMap
from corral_proto.json_text import decode

PREFIX = "reset-config-"
_KEY = "reset.json"
_TRIES = 5


class _Rank(msgspec.Struct, rename="pascal"):
    rank_id: int = 0
    logic_id: int = 0
    status: str = ""
    policy: str = ""
    initial_policy: str = ""
    error_code: list[int] | None = None
    error_code_hex: str = ""


class _Reset(msgspec.Struct, rename="pascal"):
    rank_list: list[_Rank | None] | None = None
    update_time: int = 0
    retry_time: int = 0
    fault_flushing: bool = False
    graceful_exit: int = 0


async def update(
    client: Client, namespace: str, job: str, graceful_exit: int | None, in_part: bool | None
) -> None:
    """Does nothing if there is none. `in_part` says how the job has been placed, if it has.

    Raises ValueError, ApiError or UnreachableError.
    """
    path = f"/api/v1/namespaces/{namespace}/configmaps/{PREFIX}{job}"
    for tries_left in reversed(range(_TRIES)):
        try:
            found = msgspec.json.decode(await client.request("GET", path), type=ConfigMap)
            if data := _changed(found.data.get(_KEY), graceful_exit, in_part):
                # The device plugin writes it too.
                version = found.metadata.resource_version
                metadata = {"resourceVersion": version, "labels": {"reset": "true"}}
                body, kind = {"metadata": metadata, "data": data}, "application/merge-patch+json"
                await client.request("PATCH", path, body, content_type=kind)
        except ApiError as error:
            if error.status == 409 and tries_left:
                continue
            if error.status != 404:
                raise
        return


def _changed(text: str | None, graceful_exit: int | None, in_part: bool | None) -> dict[str, str]:
    if text is None:
        return {}
    reset, data = decode(text.removeprefix("\ufeff"), _Reset), {}
    if in_part is not None:
        reset.rank_list, reset.update_time = [], int(time.time())
        reset.retry_time = reset.retry_time + 1 if in_part else 0
        data["restartType"] = "podReschedule"
    elif graceful_exit in (None, reset.graceful_exit):
        return {}
    if graceful_exit is not None:
        reset.graceful_exit = graceful_exit
    return data | {_KEY: go_json(reset), "checkCode": check_code(reset)}
