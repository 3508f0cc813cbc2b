"""The hooks that put pods into sets, and give each its topology and rank."""

import asyncio
import logging
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

from corral_k8s.api import Client, Informer
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.members import KUEUE, TOPOLOGY_KEYS, Notes, member_of, topology_notes
from corral_k8s.hardware.family import Family
from corral_k8s.hardware.hub import Binding
from corral_k8s.objects import Pod
from corral_k8s.records import PodRecord
from corral_k8s.topology import levels
from corral_k8s.topology.levels import TopologyObject, Tree, Trees
from corral_k8s.topology.places import Place, place_of
from corral_k8s.topology.ranks import Numbering
from corral_k8s.topology.sets import terms_of
from corral_k8s.topology.terms import Terms
from corral_proto import pb
from corral_proto.interning import intern

log = logging.getLogger(__name__)

# The rank that the core chose for a pod with no index, after a version.
RANK = "corral.io/topology-rank"
_RANK_VERSION = "v1:"
_ADMITTED = KUEUE + "workload"


@dataclass(slots=True, eq=False)
class _Set:
    key: tuple[str, str, int]  # The application, the name and the size of a slice.
    numbering: Numbering
    members: dict[PodRecord, "_Member"] = field(default_factory=dict)
    # What its waiting pods ask for. Placeholders apart, since they may have had to guess.
    asked: Counter[Terms] = field(default_factory=Counter)


@dataclass(slots=True)
class _Member:
    notes: Notes = ()
    place: Place = field(default_factory=Place)
    left_to_kueue: bool = False
    chosen_rank: int | None = None
    # The rest follows from those, from its gang and from the trees.
    terms: Terms = field(default_factory=Terms)
    tree: Tree = ()
    obstacle: str = ""
    set: _Set | None = None
    asking: bool = False
    rank: int | None = None


class Topology(Family):
    SETTINGS = "topology."

    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._trees = Trees()
        self._members: dict[PodRecord, _Member] = {}
        self._sets: dict[tuple[str, str, int], _Set] = {}
        for key, text in cluster.settings.hardware:
            try:
                if key == levels.SETTING:
                    self._trees.configured = levels.read_setting(text)
                elif key.lower().startswith(self.SETTINGS):
                    raise ValueError(f"the only such setting is {levels.SETTING}")
            except ValueError as error:
                cluster.hardware.warn_of_setting(f"{key} is ignored: {error}")

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        (path, *older), put, delete = levels.PATHS, self.put_tree, self.delete_tree
        informer = Informer(
            self.client, path, TopologyObject, put, delete, optional=True, fallbacks=older
        )
        tasks.create_task(informer.run())
        await informer.synced.wait()

    def put_tree(self, item: TopologyObject) -> None:
        try:
            tree = levels.checked([level.node_label for level in item.spec.levels])
        except ValueError as error:
            log.warning("Topology %s is ignored: %s", item.metadata.name, error)
            return
        if tree and tree != self._trees.kueues.get(item.metadata.uid):
            self._trees.kueues[item.metadata.uid] = tree
            self._settle_all()

    def delete_tree(self, uid: str) -> None:
        if self._trees.kueues.pop(uid, None):
            self._settle_all()

    def follows(self, pod: Pod) -> bool:
        """A gang's members too, as what defines the gang may speak for them."""
        asks = not TOPOLOGY_KEYS.isdisjoint(pod.metadata.annotations) or member_of(pod) is not None
        return asks and self.cluster.owns(pod)

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        member, annotations = self._members.get(record), pod.metadata.annotations
        if member is None or record.pod:  # What runs keeps its place, whatever its labels become.
            member = member or self._members.setdefault(record, _Member())
            member.notes, member.place = topology_notes(annotations), place_of(pod.metadata)
            # Kueue has chosen its domain and written that into its node selector.
            member.left_to_kueue = bool(member.notes) and _ADMITTED in annotations
            version, _, rank = annotations.get(RANK, "").partition(_RANK_VERSION)
            if pod.spec.node_name and not version and rank.isascii() and rank.isdigit():
                member.chosen_rank = int(rank) if len(rank) < 10 else None
        self._settle(record, member)

    def remove_pod(self, record: PodRecord) -> None:
        if member := self._members.pop(record, None):
            self._move(record, member, None, Terms())

    def group_changed(self, record: PodRecord) -> None:
        if member := self._members.get(record):
            self._settle(record, member)

    def obstacle(self, record: PodRecord) -> str:
        member = self._members[record]
        if member.set and member.asking and len(member.set.asked) > 1:
            return f"the waiting pods of set {member.set.key[1]!r} must all ask for one topology"
        return member.obstacle

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        member = self._members[record]
        if member.set is None:
            return
        terms, topology = member.terms, ask.constraints.topology
        topology.name = member.set.key[1]
        topology.levels.extend(member.tree)
        topology.required, topology.preferred = (
            (terms.level, "") if terms.hard else ("", terms.level)
        )
        topology.chunk, topology.chunk_level = terms.slice_size, terms.slice_level
        rank = member.chosen_rank if member.rank is None else member.rank
        if rank is not None and record.node:
            ask.seat.rank = rank
        elif rank is not None:
            ask.rank.index = rank

    def assume(self, record: PodRecord, node: str, seat: pb.Seat) -> str:
        member = self._members[record]
        if member.set is None:
            return ""
        labels = self.cluster.predicates.node_view(node).labels
        if lost := [level for level in member.tree if level not in labels]:
            return f"it has lost its label {lost[0]}"
        if member.rank is None and seat.HasField("rank"):
            member.chosen_rank = seat.rank
        return ""

    def forget(self, record: PodRecord) -> None:
        if member := self._members.get(record):
            member.chosen_rank = None

    def binding(self, record: PodRecord) -> Binding | None:
        rank = self._members[record].chosen_rank if record in self._members else None
        return None if rank is None else nullcontext({RANK: f"{_RANK_VERSION}{rank}"})

    def _settle_all(self) -> None:
        for record, member in self._members.items():
            self._settle(record, member)

    def _settle(self, record: PodRecord, member: _Member) -> None:
        """Works out all that follows, and has the pod sent again if any of it is new."""
        before = member.terms, member.tree, member.obstacle, member.set, member.rank
        terms, name, member.tree, member.obstacle = Terms(), "", (), ""
        try:
            if not member.left_to_kueue:
                terms, name = terms_of(
                    self.cluster, self._trees, record, member.notes, member.place
                )
            member.tree = self._trees.tree_for(terms) if terms.levels else ()
        except ValueError as error:
            member.obstacle = str(error)
        target = None
        if member.tree and record.identity:
            key = record.identity.app_id, intern(name), terms.slice_size
            target = self._sets.get(key) or _Set(key, Numbering(terms.slice_size))
        self._move(record, member, target, terms)
        member.rank = None
        if target and record.member:
            for other, each in target.members.items() if target.numbering.add(member.place) else ():
                if (rank := target.numbering.rank(each.place)) != each.rank:
                    each.rank = rank
                    self.cluster.touch(other)
            member.rank = target.numbering.rank(member.place)
        if before != (terms, member.tree, member.obstacle, target, member.rank):
            self.cluster.touch(record)

    def _move(self, record: PodRecord, member: _Member, target: _Set | None, terms: Terms) -> None:
        old = member.set
        split = {each: len(each.asked) > 1 for each in (old, target) if each}
        if old:
            del old.members[record]
            if member.asking:
                old.asked -= {member.terms: 1}
        member.set, member.terms = target, terms
        member.asking = bool(
            record.pod and not record.placeholder and not record.demand.terminating
        )
        if target:
            self._sets[target.key] = target
            target.members[record] = member
            if member.asking:
                target.asked[terms] += 1
        for each, was_split in split.items():
            if not each.members:
                del self._sets[each.key]
            for other in each.members if was_split != (len(each.asked) > 1) else ():
                self.cluster.touch(other)
