"""Allocations that have ended, which a new core must be told of to charge for them."""

from msgspec import Struct

from corral_mock.entries import CREATION_TAG, STARTED_TAG, Application, Node, Spec, fill
from corral_proto import charges

MODEL_ATTRIBUTE = "corral.io/device-model"


class Ended(Struct, frozen=True, gc=False):
    application: Application
    node: Node | None
    spec: Spec
    preempted: bool


def describe(ended: Ended) -> charges.EndedWork:
    spec = ended.spec
    work = charges.EndedWork(
        application=ended.application.recovery(running=True).application.request,
        model=ended.node.attributes.get(MODEL_ATTRIBUTE, "") if ended.node else "",
        started_ns=_started_s(spec) * 10**9,
        placeholder=spec.placeholder,
        preempted=ended.preempted,
    )
    fill(work.resources, spec.resources)
    return work


def _started_s(spec: Spec) -> int:
    text = spec.tags.get(STARTED_TAG) or str(spec.started_s or spec.tags.get(CREATION_TAG, ""))
    return int(text) if text.isdecimal() and len(text) <= 10 and int(text) < 2**33 else 0
