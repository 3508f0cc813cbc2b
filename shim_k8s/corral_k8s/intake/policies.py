"""News of what sets terms for pods: namespaces, PriorityClasses and PodDisruptionBudgets."""

from corral_k8s import contract
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.state import Rank
from corral_k8s.objects import Namespace, PodDisruptionBudget, PriorityClass
from corral_k8s.predicates.terms import Term


def put_namespace(cluster: Cluster, namespace: Namespace) -> None:
    meta = namespace.metadata
    cluster.names[meta.uid] = meta.name
    cluster.namespaces[meta.name] = {
        key: value for key, value in meta.annotations.items() if key.startswith(contract.PREFIX)
    }
    cluster.predicates.set_namespace(namespace)
    cluster.changed.set()
    for record in cluster.early.pop(meta.name, ()):
        cluster.touch(record)


def delete_namespace(cluster: Cluster, uid: str) -> None:
    if name := cluster.names.pop(uid, ""):
        cluster.namespaces.pop(name, None)
        cluster.predicates.remove_namespace(name)
        cluster.changed.set()


def put_priority_class(cluster: Cluster, item: PriorityClass) -> None:
    meta = item.metadata
    cluster.names[meta.uid] = meta.name
    protected = meta.annotations.get(contract.ALLOW_PREEMPTION) == "false"
    rank = Rank(meta.name, item.value, item.preemption_policy != "Never", protected)
    cluster.priority_classes[meta.name] = rank
    for app in cluster.apps.values():
        if app.gang and app.gang.spec.priority_class == meta.name:
            cluster.touch_gang(app)


def delete_priority_class(cluster: Cluster, uid: str) -> None:
    cluster.priority_classes.pop(cluster.names.pop(uid, ""), None)


def put_budget(cluster: Cluster, budget: PodDisruptionBudget) -> None:
    _cover_again(cluster, cluster.budgets.put(budget))


def delete_budget(cluster: Cluster, uid: str) -> None:
    _cover_again(cluster, cluster.budgets.delete(uid))


def _cover_again(cluster: Cluster, selectors: list[Term]) -> None:
    for term in selectors:
        for pod in cluster.predicates.matching(term):
            record = cluster.pods.get(pod.uid)
            if record and record.identity:
                budgets = cluster.budgets.covering(pod)
                cluster.set_demand(record, record.demand._replace(budgets=budgets))
    cluster.changed.set()
