"""Taking in what the API server says. Each function is the handler of one watch."""

from corral_k8s.intake.nodes import delete_node, put_node
from corral_k8s.intake.pods import delete_finished_pod, delete_pod, put_finished_pod, put_pod
from corral_k8s.intake.policies import (
    delete_budget,
    delete_namespace,
    delete_priority_class,
    put_budget,
    put_namespace,
    put_priority_class,
)

__all__ = [
    "delete_budget",
    "delete_finished_pod",
    "delete_namespace",
    "delete_node",
    "delete_pod",
    "delete_priority_class",
    "put_budget",
    "put_finished_pod",
    "put_namespace",
    "put_node",
    "put_pod",
    "put_priority_class",
]
