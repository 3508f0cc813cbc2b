"""Nodes in racks and blocks, and the annotations that ask for them."""

from tests.k8s.control_plane import fake_node

BLOCK, RACK, HOST = "example.com/block", "example.com/rack", "kubernetes.io/hostname"
K = "kueue.x-k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"
LEVELS = {"topology.levels": f"{BLOCK}, {RACK}"}


def racks(**sizes):
    """`a1=3` is rack 1 of block a, with nodes a1-0 to a1-2. Each holds one pod of one CPU."""
    nodes = []
    for rack, size in sizes.items():
        for n in range(size):
            nodes.append(node := fake_node(f"{rack}-{n}"))
            node["metadata"]["labels"] |= {BLOCK: rack[0], RACK: rack}
            node["status"]["allocatable"]["cpu"] = "1"
    return nodes


def required(level):
    return {K + "podset-required-topology": level}


def preferred(level):
    return {K + "podset-preferred-topology": level}


def slices(level, size):
    return {K + "podset-slice-required-topology": level, K + "podset-slice-size": str(size)}


def grouped(name):
    return {K + "podset-group-name": name}


def racks_of(placements, names):
    return [placements.get(name, "")[:2] for name in names]
