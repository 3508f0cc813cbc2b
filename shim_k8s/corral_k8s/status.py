"""What the shim shows to probes and to Prometheus."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from corral_k8s import bugs
from corral_k8s.cluster import Cluster
from corral_k8s.rivals import Rivals


class Status:
    def __init__(self) -> None:
        self.informed = False  # It has listed the cluster, as the leader or as a standby.
        self.cluster: Cluster | None = None  # While it schedules.
        self.rivals: Rivals | None = None  # Likewise, and between the terms that a rival causes.

    def unready(self) -> str:
        return "" if self.informed else "the cluster's nodes and pods have not been listed yet"

    def metrics(self) -> Iterator[Metric]:
        cluster = self.cluster
        yield GaugeMetricFamily("corral_leader", "0 in a standby.", cluster is not None)
        left = len(self.rivals.contested) if self.rivals else 0
        yield GaugeMetricFamily("corral_rival_scheduler", "Names left to another scheduler.", left)
        yield CounterMetricFamily("corral_shim_faults_total", "Internal errors.", bugs.count)
        for name, text in (
            ("hits", "Pods whose filters were known already."),
            ("misses", "Pods whose filters were new."),
            ("evaluations", "Runs of one filter on one node."),
        ):
            count = getattr(cluster.predicates.stats, name) if cluster else 0
            yield CounterMetricFamily(f"corral_predicate_cache_{name}_total", text, count)
