"""The protocol, and what every shim needs to speak it.

`si` holds the si.v1 messages. Of corral.v1, `pb` holds those of the stream, `rules` those that say
where an ask may go, `brakes`, `charges`, `devices`, `topology`, `flow`, `pricing` and `whatif`
those of their .proto files, and `query` those of the queries.
"""

from corral_proto.corral.v1 import brakes_pb2 as brakes
from corral_proto.corral.v1 import charges_pb2 as charges
from corral_proto.corral.v1 import corral_pb2 as pb
from corral_proto.corral.v1 import devices_pb2 as devices
from corral_proto.corral.v1 import flow_pb2 as flow
from corral_proto.corral.v1 import predicates_pb2 as rules
from corral_proto.corral.v1 import pricing_pb2 as pricing
from corral_proto.corral.v1 import query_pb2 as query
from corral_proto.corral.v1 import topology_pb2 as topology
from corral_proto.corral.v1 import whatif_pb2 as whatif
from corral_proto.si.v1 import si_pb2 as si

__all__ = [
    "brakes",
    "charges",
    "devices",
    "flow",
    "pb",
    "pricing",
    "query",
    "rules",
    "si",
    "topology",
    "whatif",
]
