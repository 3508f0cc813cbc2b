"""The trees that the cluster has, and the one that a set's levels belong to."""

import re

from corral_k8s.objects import Meta, Object
from corral_k8s.topology.terms import Terms, label_in
from corral_k8s.typed_text import trimmed

SETTING = "topology.levels"
PATHS = [f"/apis/kueue.x-k8s.io/{each}/topologies" for each in ("v1beta2", "v1beta1", "v1alpha1")]
MAX_LEVELS = 16

_HOST = "kubernetes.io/hostname"

Tree = tuple[str, ...]  # Node labels, from the outermost in.


class _Level(Object, frozen=True):
    node_label: str = ""


class _Spec(Object, frozen=True):
    levels: tuple[_Level, ...] = ()


class TopologyObject(Object, frozen=True):
    metadata: Meta = Meta()
    spec: _Spec = _Spec()


def read_setting(text: str) -> Tree:
    """Raises ValueError."""
    return checked(re.findall(r"[^\s,]+", trimmed(text)))


def checked(labels: list[str]) -> Tree:
    """Raises ValueError."""
    if len(labels) > MAX_LEVELS:
        raise ValueError(f"a tree may have {MAX_LEVELS} levels, not {len(labels)}")
    if len(set(labels)) < len(labels):
        raise ValueError("it has a level twice")
    if _HOST in labels[:-1]:
        raise ValueError(f"levels go from the outermost in, so {_HOST} must be the last")
    return tuple(label_in("each level", label) for label in labels)


class Trees:
    def __init__(self) -> None:
        self.configured: Tree = ()
        self.kueues: dict[str, Tree] = {}  # By UID.

    def tree_for(self, terms: Terms) -> Tree:
        """Raises ValueError."""
        tree = self._having(terms.levels) or terms.levels
        if len(terms.levels) > 1 and tree.index(terms.slice_level) < tree.index(terms.level):
            legal = ", ".join(tree[tree.index(terms.level) :])
            raise ValueError(f"the level of its slices must be one of {legal}")
        return tree

    def tiers(self) -> Tree:
        """Volcano's, from 1. Its lowest is a group of nodes."""
        return tuple(label for label in reversed(self._having(())) if label != _HOST)

    def _having(self, labels: tuple[str, ...]) -> Tree:
        if self.configured and set(labels) <= set(self.configured):
            return self.configured
        # A node must have every level, so of several trees only what they share is safe.
        trees = sorted(tree for tree in self.kueues.values() if set(labels) <= set(tree))
        return tuple(x for x in trees[0] if all(x in tree for tree in trees)) if trees else ()
