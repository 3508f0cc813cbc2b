"""Checks a server's health again and again, from a process that nothing else holds up.

Standard input takes "pause" and "resume". At the start and after each, it prints the number of
checks so far and the slowest one's seconds.
"""

import sys
from select import select
from time import perf_counter
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.client import CHANNEL_OPTIONS, PATIENCE_S

INTERVAL_S = 0.02


def probe(address: str) -> None:
    with grpc.insecure_channel(address, options=CHANNEL_OPTIONS) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)

        def check() -> float:
            start = perf_counter()
            answer = stub.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE_S)
            if answer.status != health_pb2.HealthCheckResponse.SERVING:
                sys.exit("the server says that it is not serving")
            return perf_counter() - start

        checks, slowest_s, command = 1, check(), "resume"
        while command:
            print(checks, slowest_s, flush=True)
            while command == "resume" and not select([sys.stdin], [], [], INTERVAL_S)[0]:
                checks, slowest_s = checks + 1, max(slowest_s, check())
            command = sys.stdin.readline().strip()


if __name__ == "__main__":
    probe(sys.argv[1])
