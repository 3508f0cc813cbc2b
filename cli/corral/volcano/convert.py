"""Making the ConfigMap."""

from typing import Any

import yaml

from corral.volcano import settings, tree
from corral.volcano.settings import SCHEDULER
from corral.volcano.source import Amounts, Conf, Source
from corral.volcano.tree import DEFAULT, Branch
from corral_core.config import ROOT, parse_config
from corral_core.config.values import format_quantity
from corral_k8s.settings import CONFIG_MAPS

_MAX_CONFIG_MAP_BYTES = 2**20
_PLENTY = 2**60


def convert(source: Source, total: Amounts) -> dict[str, Any]:
    """Adds to the source's notes. Raises ConfigError."""
    conf, root = source.conf, tree.grow(source)
    tree.set_amounts(root, {}, total, source)
    tree.fit_guarantees(root, {}, source)
    _note_differences(root, source, weighted=bool(total))
    # Without its config, nothing says that Volcano did not reclaim.
    actions = {each.removeprefix("gang") for each in conf.actions} if conf else {"reclaim"}
    ranked = len({branch.queue.priority for branch in root.walk()}) > 1
    below = [_queue(each, actions, ranked) for each in root.children.values()]
    properties = {}
    if "preempt" in actions:
        properties["corral.preemption.priority"] = "enabled"
    if conf and "drf" in conf.plugins:
        properties["application.sort.policy"] = "fair"
    partition = {
        "name": "default",
        "preemption": {"enabled": not actions.isdisjoint(("preempt", "reclaim"))},
        **(settings.node_order(conf, source) if conf else {}),
        "placementrules": _rules(root),
        "queues": [_filled(name=ROOT, submitacl="*", properties=properties, queues=below)],
    }
    text = as_yaml({"partitions": [partition]})
    parse_config(text, "the imported queues.yaml")  # What is past the core's limits is not printed.
    data = {"queues.yaml": text}
    if conf:
        data |= settings.ascend_keys(conf, source)
        settings.note_the_rest(conf, source)
    if len(text) > _MAX_CONFIG_MAP_BYTES:
        source.note("ConfigMap", "queues.yaml", "it is over 1 MiB: store it as queues.yaml.gz")
    metadata = {"name": CONFIG_MAPS[-1]}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _queue(branch: Branch, actions: set[str], ranked: bool) -> dict[str, Any]:
    queue, most, properties = branch.queue, branch.most, {}
    if most and not any(most.values()):  # The core takes only zeros for no limit.
        most = most | {"memory" if "pods" in most else "pods": _PLENTY}
    if ranked:  # In Volcano no job's priority moves its queue.
        highest = max(each.queue.priority for each in branch.walk() if not each.children)
        properties = {"priority.policy": "fence", "priority.offset": str(highest)}
    if not (branch.children or queue.reclaimable) and "reclaim" in actions:
        properties["preemption.policy"] = "disabled"
    elif not branch.children and "preempt" in actions and "reclaim" not in actions:
        properties["preemption.policy"] = "fence"
    guaranteed = {name: amount for name, amount in branch.guaranteed.items() if amount}
    return _filled(
        name=tree.spelling(queue.name),
        parent=bool(branch.children),
        resources=_filled(guaranteed=_quantities(guaranteed), max=_quantities(most)),
        properties=properties,
        queues=[_queue(each, actions, ranked) for each in branch.children.values()],
    )


def _rules(root: Branch) -> list[dict[str, Any]]:
    """A job names only its leaf, so that is looked for under each parent in turn."""
    rules: list[dict[str, Any]] = [{"name": "provided"}]
    leaves = [each for each in root.walk() if not each.children]
    for path in dict.fromkeys(each.path.rpartition(".")[0] for each in leaves):
        if path != ROOT:
            rules.append({"name": "provided", "parent": {"name": "fixed", "value": path}})
    return rules + [{"name": "fixed", "value": e.path} for e in leaves if e.queue.name == DEFAULT]


def _note_differences(root: Branch, source: Source, *, weighted: bool) -> None:
    conf = source.conf or Conf([], {}, {})
    if not source.conf:
        source.note(
            SCHEDULER, "config", "it was not given, so queues reclaim and jobs do not preempt"
        )
    if not source.queues:
        source.note(SCHEDULER, "queues", "none was given, so all jobs go to root.default")
    capacity = conf.plugins.get("capacity")
    flat = conf.plugins and not (capacity and capacity.switches.get("enableHierarchy"))
    for parent in root.walk():
        uneven = len({each.weight for each in parent.children.values()}) > 1
        for branch in parent.children.values():
            queue = branch.queue
            if uneven and not (weighted or capacity):
                text = f"{branch.weight:g} has no equivalent; with --total it becomes a guarantee"
                source.note(queue, "spec.weight", text)
            if any(queue.guarantee.values()):
                text = "it is not kept idle: others may use it until they are evicted"
                source.note(queue, "spec.guarantee", text)
            if queue.deserved and conf.plugins and not capacity:
                source.note(
                    queue, "spec.deserved", "it counts, though no plugin of Volcano read it"
                )
            if queue.parent not in ("", ROOT) and flat:
                text = f"{queue.parent} limits it and takes no jobs, though the hierarchy was off"
                source.note(queue, "spec.parent", text)
            if queue.priority and parent is not root:
                text = "it orders siblings, and a parent has the priority of its highest leaf"
                source.note(queue, "spec.priority", text)
            if not (queue.reclaimable or branch.children) and {"preempt", "reclaim"} <= {
                *conf.actions
            }:
                source.note(
                    queue, "spec.reclaimable", "its own jobs cannot preempt each other either"
                )


def _quantities(amounts: Amounts) -> dict[str, str | int]:
    texts = {name: format_quantity(name, amount) for name, amount in sorted(amounts.items())}
    return {name: int(text) if text.isdigit() else text for name, text in texts.items()}


def _filled(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False)
