"""Which set a pod is in, and on which terms: its own, its task group's or its PodGroup's."""

from corral_k8s.cluster import Cluster
from corral_k8s.gangs.kinds import Reach
from corral_k8s.gangs.members import Notes, topology_notes
from corral_k8s.records import PodRecord
from corral_k8s.topology.levels import SETTING, Trees
from corral_k8s.topology.places import Place
from corral_k8s.topology.terms import Terms, label_in, read_terms

_WHOLE_GANG = "gang"


def terms_of(
    cluster: Cluster, trees: Trees, record: PodRecord, notes: Notes, place: Place
) -> tuple[Terms, str]:
    """And the name of its set. Raises ValueError."""
    gang = record.member
    terms = read_terms(notes or _task_group_notes(record))
    whole = _group_terms(cluster, trees, record)
    if (terms.levels or whole.levels) and place.fault:
        raise ValueError(place.fault)
    if whole.levels and (merged := _merged(whole, terms)):
        return merged, _WHOLE_GANG
    if gang is None and terms.slice_size:
        raise ValueError("slices are placed only for a gang: a PodGroup or task groups")
    role = (gang.role if gang else "") or place.role
    part = f"group {terms.group}" if terms.group else role and f"role {role}"
    if gang and part:
        return terms, part
    if not part and place.overall:  # Such pods tell their roles apart by nothing else.
        part = terms.level
    generated = record.identity and record.identity.app_id.endswith("-autogen")
    alone = generated and not (gang or place.workload or terms.group)
    return terms, " ".join(filter(None, (place.workload, part))) or (
        record.uid if alone else "pods"
    )


def _group_terms(cluster: Cluster, trees: Trees, record: PodRecord) -> Terms:
    """What its PodGroup asks for the whole gang. Raises ValueError."""
    link = record.member.link if record.member else None
    if not (link and (group := cluster.gangs.groups.get(link.group))):
        return Terms()
    spec = group.specs.get(link.part)
    try:
        terms = read_terms(topology_notes(group.meta.annotations))._replace(group="")
        if spec and spec.reach and (level := _level_of(trees, spec.reach)):
            if spec.reach.hard and terms.level not in ("", level):
                raise ValueError(f"{spec.reach.source} and its annotations name two levels")
            if spec.reach.hard or not terms.level:
                terms = terms._replace(level=level, hard=spec.reach.hard)
    except ValueError as error:
        raise ValueError(f"in {link.group}, {error}") from None
    return terms


def _level_of(trees: Trees, reach: Reach) -> str:
    """Empty for a wish that means nothing here. Raises ValueError."""
    tiers = trees.tiers()
    if reach.level and (reach.hard or reach.level in tiers):
        return label_in(f"the level in {reach.source}", reach.level)
    if 0 < reach.tier <= len(tiers):
        return tiers[reach.tier - 1]
    if reach.hard:
        legal = ", ".join(f"{tier} is {level}" for tier, level in enumerate(tiers, 1))
        legal = legal or f"there are none without the setting {SETTING}"
        raise ValueError(f"{reach.source} names tier {reach.tier}, but of the tiers {legal}")
    return ""


def _task_group_notes(record: PodRecord) -> Notes:
    gang = record.app.gang if record.app else None
    group = (
        gang.reservation.groups.get(record.member.role)
        if gang and gang.reservation and record.member
        else None
    )
    return topology_notes(group.annotations) if group else ()


def _merged(whole: Terms, own: Terms) -> Terms | None:
    """None if the pod's own terms are used instead of its group's wish. Raises ValueError."""
    same_level = not own.level or own.level == whole.level
    slices = {(each.slice_level, each.slice_size) for each in (whole, own) if each.slice_size}
    if same_level and len(slices) < 2 and (whole.hard or not own.hard):
        return Terms(whole.level, whole.hard, *next(iter(slices), ("", 0)))
    if not (whole.hard or whole.slice_size):
        return None
    if not (own.hard or own.slice_size):
        return whole
    raise ValueError(
        "the pod and its PodGroup require different topologies; ask for one level for the whole"
        " gang, with slices inside it, or for one for each role"
    )
