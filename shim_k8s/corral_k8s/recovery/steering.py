"""Where a gang's waiting pods may go, and where those of a stopped job should."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from corral_k8s.predicates.demands import Demands
from corral_k8s.predicates.filters import TAINT_SCORE
from corral_k8s.predicates.view import NodeView
from corral_proto import pb
from corral_proto.predicates import PASS, Verdict
from corral_proto.recovery import Episode

# A node attribute of our own.
FAILED = "corral.io/node-failed"


@dataclass(frozen=True, slots=True)
class _NotFailed:
    """Whatever a member tolerates, since it would only be stopped again."""

    def __call__(self, node: NodeView) -> Verdict:
        return Verdict("are not ready or unhealthy") if FAILED in node.labels else PASS


@dataclass(frozen=True, slots=True)
class _Avoids:
    nodes: frozenset[str]

    def __call__(self, node: NodeView) -> Verdict:
        return Verdict(score=TAINT_SCORE) if node.name in self.nodes else PASS


@lru_cache(maxsize=256)
def _demands(faulty: frozenset[str]) -> Demands:
    return Demands(filters=(_NotFailed(), _Avoids(faulty)) if faulty else (_NotFailed(),))


class _Way(NamedTuple):
    home: str
    slot: int | None


class Steering:
    """What an episode means for the job's new pods."""

    def __init__(self, episode: Episode | None = None) -> None:
        self._episode = episode
        self._ways: dict[int, dict[str | int, _Way]] = {}  # By width, then by name and by rank.
        self.withholding = bool(episode and episode.withholding)
        faulty = episode.faulty() if episode else ()
        self.demands = _demands(frozenset(each.node for each in faulty))

    def fill_ask(self, name: str, rank: int | None, ask: pb.Ask) -> None:
        if self._episode is None or not ask.constraints.HasField("topology"):
            return
        width = ask.constraints.topology.rows.width
        if width not in self._ways:
            self._ways[width] = {
                key: _Way(home, slot)
                for place, home, slot in self._episode.returning(width)
                for key in (place.name, place.rank)
                if key is not None
            }
        # The name goes first, since pods of different roles can be given the same rank.
        ways = self._ways[width]
        if way := ways.get(name if name in ways or rank is None else rank):
            ask.rank.home = way.home
            if width and way.slot is not None:
                ask.rank.slot = way.slot


UNSTEERED = Steering()
