"""What the config of Volcano's scheduler means here, apart from its queues."""

from typing import Any

from corral.volcano.source import Conf, Source
from corral_k8s.ascend.settings import PREFIX, read_settings, whole_number

SCHEDULER = "scheduler"

_ASCEND = (
    "grace-over-time",
    "presetVirtualDevice",
    "useClusterInfoManager",
    "nslb-version",
    "shared-tor-num",
    "super-pod-size",
    "reserve-nodes",
)
_ACTIONS = ("enqueue", "allocate", "backfill", "preempt", "reclaim", "gangpreempt", "gangreclaim")
# Corral does their work, always or by what is imported.
_PLUGINS = (
    *("priority", "gang", "predicates", "nodeorder", "pdb"),
    *("proportion", "capacity", "drf", "binpack"),
)
_INSTEAD = {
    "conformance": "critical pods are kept from eviction only by their priority",
    "overcommit": "every PodGroup is let in at once, so all its pods are made",
    "resourcequota": "every PodGroup is let in at once, so all its pods are made",
    "deviceshare": "GPUs are shared only with HAMi's device plugin, not with Volcano's",
    "network-topology-aware": "HyperNodes are not read; networkTopology goes by node labels",
    "nodegroup": "a queue is not tied to nodes; give its pods a nodeSelector",
    "sla": "any job that is blocked holds room, after corral.reservation.delay",
    "cdp": "the nearest is the queue property corral.preemption.minruntime",
}
_NONE = "it has no equivalent"
_MOST_WEIGHT = 2**31


def ascend_keys(conf: Conf, source: Source) -> dict[str, str]:
    """A value that Ascend's plugin would not use is left out, and the same default applies."""
    keys = {}
    for name, arguments in conf.configurations.items():
        for key, text in arguments.items():
            faults: list[str] = []
            if name != "init-params" or key not in _ASCEND:
                faults.append(_NONE)
            else:
                read_settings([(PREFIX + key, text)], faults.append)
                faults = [each for each in faults if " is ignored: " in each]
            if faults:
                source.note(SCHEDULER, f"{name}.{key}", faults[0])
            else:
                keys[PREFIX + key] = text.strip()
    read_settings(keys.items(), lambda text: source.note(SCHEDULER, "init-params", text))
    return keys


def node_order(conf: Conf, source: Source) -> dict[str, Any]:
    """Volcano adds up its plugins' scores, and Corral has one order. The heavier one is taken."""
    scoring = {
        name: plugin.arguments
        for name, plugin in conf.plugins.items()
        if plugin.switches.get("enableNodeOrder", True)
    }
    binpack, others = scoring.get("binpack", {}), scoring.get("nodeorder", {})
    packing = _weight(binpack, "binpack.weight", "binpack" in scoring)
    packing += _weight(others, "mostrequested.weight", 0)
    spreading = _weight(others, "leastrequested.weight", "nodeorder" in scoring)
    if packing and spreading:
        chosen = "binpacking" if packing > spreading else "fair"
        text = f"packing and spreading are not mixed, so nodesortpolicy is {chosen}"
        source.note(SCHEDULER, "plugin binpack", text)
    if packing <= spreading:
        return {}
    names = [
        name for each in binpack.get("binpack.resources", "").split(",") if (name := each.strip())
    ]
    weights = {
        "vcore": _weight(binpack, "binpack.cpu", 1),
        "memory": _weight(binpack, "binpack.memory", 1),
        **{name: _weight(binpack, f"binpack.resources.{name}", 1) for name in names},
    }
    return {"nodesortpolicy": {"type": "binpacking", "resourceweights": weights}}


def note_the_rest(conf: Conf, source: Source) -> None:
    for action in conf.actions:
        if action not in _ACTIONS:
            source.note(SCHEDULER, f"action {action}", _NONE)
    if conf.plugins and "gang" not in conf.plugins:
        source.note(SCHEDULER, "plugin gang", "it was off, and here a PodGroup is always a gang")
    for name, plugin in conf.plugins.items():
        if name not in _PLUGINS and not name.startswith("volcano-npu"):
            source.note(SCHEDULER, f"plugin {name}", _INSTEAD.get(name, _NONE))
            continue
        read = ("binpack.", "leastrequested.", "mostrequested.")
        unread = [key for key in plugin.arguments if not key.startswith(read)]
        unread += [
            key for key, on in plugin.switches.items() if not on and key != "enableNodeOrder"
        ]
        for key in unread:
            source.note(SCHEDULER, f"plugin {name}, {key}", _NONE)


def _weight(arguments: dict[str, str], key: str, default: int) -> int:
    number = whole_number(arguments.get(key, ""), 0, _MOST_WEIGHT)
    return int(default) if number is None else number
