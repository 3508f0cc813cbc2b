"""Noticing that another scheduler serves one of our names, and leaving that name to it.

The only proof is a Binding, which no tenant can forge: a pod that we saw waiting has a node, and
lacks the mark that all our own binds carry.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from corral_k8s.events import Subject
from corral_k8s.failover.lease import EPOCH
from corral_k8s.objects import Pod
from corral_proto import pb

if TYPE_CHECKING:
    from corral_k8s.cluster import Cluster

log = logging.getLogger(__name__)

BOUND_BY = "corral.io/bound-by"
# One pod that is bound by hand must not stop a cluster.
BINDS = 3
WITHIN_S = 600
# The API server gives up on a request after 60 s, so a predecessor's binds have landed by then.
PREDECESSOR_S = 90
_REASON = "RivalScheduler"


class Rivals:
    def __init__(
        self, names: frozenset[str] = frozenset(), namespace: str = "", lease: str = ""
    ) -> None:
        """Replicas share their Lease's mark. A process without one has a mark of its own."""
        self.names = names
        self.mark = f"{namespace}/{lease or '~' + secrets.token_hex(4)}" if names else ""
        self.contested: dict[str, str] = {}  # Why, by name.
        self.found = asyncio.Event()  # The term has to start again, without a name.
        self.clock = time.monotonic
        self._began = self.clock()
        self._kin = f"{namespace}/"
        self._seen: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=BINDS))
        self._waiting: dict[str, tuple[str, str]] = {}  # The pod's and scheduler's names, by UID.

    def begin(self) -> frozenset[str]:
        """Returns the names that the term is to serve."""
        self.found.clear()
        self._waiting.clear()
        self._began = self.clock()
        return self.names.difference(self.contested)

    def note_bind(self, cluster: Cluster, pod: Pod) -> None:
        """For a pod of ours that was last seen waiting, and has a node."""
        name, now = pod.spec.scheduler_name, self.clock()
        mark = pod.metadata.annotations.get(BOUND_BY, "")
        if self.mark in (mark, "") or name in self.contested:
            return
        # A release from before the mark still wrote its epoch.
        kin = mark.startswith(self._kin) if mark else EPOCH in pod.metadata.annotations
        if kin and now - self._began < PREDECESSOR_S:
            return
        seen, subject = self._seen[name], _subject(pod)
        seen.append(now)
        who = f"another Corral ({mark[:130]})" if mark else "something else"
        note = f"{who} bound {subject.namespace}/{subject.name}, whose schedulerName is {name}"
        if len(seen) < BINDS or now - seen[0] > WITHIN_S:
            log.warning("%s", note)
        else:
            note = self.contested[name] = (
                f"another scheduler serves the name {name}, so Corral has stopped binding and "
                f"evicting under it; stop that scheduler and restart Corral. Last seen: {note}"
            )
            log.error("%s", note)
            self.found.set()
        cluster.events.post(subject, _REASON, note, warning=True, action="Binding")

    def follow(self, cluster: Cluster, pod: Pod) -> None:
        """For a pod that is not ours. One that would have been is told why not."""
        meta, name = pod.metadata, pod.spec.scheduler_name
        if name not in self.contested or not cluster.scope.has_namespace(meta.namespace):
            return
        if pod.spec.node_name:
            self.forget(cluster, meta.uid)
        elif meta.uid not in self._waiting:
            self._waiting[meta.uid] = f"{meta.namespace}/{meta.name}", name
            cluster.notify(self._withheld(meta.uid))
            # No condition: that is the other scheduler's to write, and autoscalers act on it.
            cluster.events.post(_subject(pod), _REASON, self.contested[name], warning=True)

    def forget(self, cluster: Cluster, uid: str) -> None:
        if self._waiting.pop(uid, None):
            cluster.notify(pb.Change(withheld=pb.Withheld(key=uid)))

    def replay(self) -> Iterator[pb.Change]:
        return map(self._withheld, self._waiting)

    def _withheld(self, uid: str) -> pb.Change:
        pod, name = self._waiting[uid]
        return pb.Change(withheld=pb.Withheld(key=uid, name=pod, reason=self.contested[name]))


def _subject(pod: Pod) -> Subject:
    meta = pod.metadata
    return Subject("Pod", meta.namespace, meta.name, meta.uid)
