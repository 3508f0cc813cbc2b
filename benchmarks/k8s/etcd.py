"""Three calls of etcd's gRPC interface. Every field they need is bytes, so no schema is used."""

from collections.abc import Iterable

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from tests.k8s.control_plane import ControlPlane

WRITES_PER_TRANSACTION = 128  # etcd's limit.


class Etcd:
    def __init__(self, plane: ControlPlane) -> None:
        pair = (plane.directory / "server.pem").read_bytes()
        tls = grpc.ssl_channel_credentials(plane.ca.cert_pem.bytes(), pair, pair)
        address = plane.etcd.removeprefix("https://")
        self.channel = grpc.aio.secure_channel(address, tls, [("grpc.enable_http_proxy", 0)])

    async def get(self, key: str) -> bytes:
        found = await self._call("Range", _field(1, key.encode()))
        return _read(_read(found, 2), 5)  # RangeResponse.kvs, KeyValue.value

    async def put(self, values: Iterable[tuple[str, bytes]]) -> None:
        puts = (_field(1, key.encode()) + _field(2, value) for key, value in values)
        # TxnRequest.success, RequestOp.request_put
        await self._call("Txn", b"".join(_field(2, _field(2, put)) for put in puts))

    async def delete_under(self, prefix: str) -> None:
        end = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        await self._call("DeleteRange", _field(1, prefix.encode()) + _field(2, end.encode()))

    async def _call(self, method: str, request: bytes) -> bytes:
        reply: bytes = await self.channel.unary_unary(f"/etcdserverpb.KV/{method}")(request)
        return reply


def _field(number: int, value: bytes) -> bytes:
    """BytesValue does the encoding; only the tag in its first byte differs."""
    return bytes([number << 3 | 2]) + BytesValue(value=value).SerializeToString()[1:]


def _read(message: bytes, number: int) -> bytes:
    fields = UnknownFieldSet(Empty.FromString(message))
    value: bytes = next(field.data for field in fields if field.field_number == number)
    return value
