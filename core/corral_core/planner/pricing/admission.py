"""Whether quotas would admit work once its victims had left."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from corral_core.objects.hold import Right
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add
from corral_core.planner import fit
from corral_core.planner.reasons import over_max
from corral_core.planner.refusals import Reason


def over_quota(
    quotas: Iterable[Quota], total: Shape, right: Right, freed: Mapping[Quota, Totals]
) -> Reason | None:
    for quota in quotas:
        if quota.max:
            used = dict(quota.used)
            add((used,), fit.expected_change(quota, right).items(), 1)
            add((used,), freed.get(quota, {}).items(), -1)
            if (reason := over_max(quota, total, projected=used)).shortfalls:
                return replace(reason, projected=False)
    return None
