"""The protocol, and what every shim needs to speak it.

`si` holds the si.v1 messages, `pb` those of the corral.v1 stream and `query` those of its queries.
"""

from corral_proto.corral.v1 import corral_pb2 as pb
from corral_proto.corral.v1 import query_pb2 as query
from corral_proto.si.v1 import si_pb2 as si

__all__ = ["pb", "query", "si"]
