"""What static filters may read of a node."""

from dataclasses import dataclass

from corral_k8s.objects import Node, Taint


@dataclass(frozen=True, slots=True)
class NodeView:
    """Equal from one heartbeat to the next, so that heartbeats cause no evaluation."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False

    @classmethod
    def of(cls, node: Node) -> "NodeView":
        meta, spec = node.metadata, node.spec
        return cls(meta.name, meta.labels, spec.taints, spec.unschedulable)
