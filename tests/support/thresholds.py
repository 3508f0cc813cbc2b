"""Histories are small, so only tiny thresholds reach the paths meant for large clusters."""

from corral_core.objects import endings, ledger
from corral_core.objects.constraints import counters
from corral_core.objects.nodes import node_collection, shortlists
from corral_core.objects.order import demand, node_gates, suitability, turns, vacancies, waiting
from corral_core.planner import packing

# None of these may change a decision.
_TINY = {
    counters: {"_KEEP_COLUMN_FROM": 2},
    demand: {"_MAX_SIZES": 3},
    endings: {"_MAX_ROWS": 2, "_MAX_SIZES": 2},
    ledger: {"_SPARE_ENTRIES": 0, "_AT_ONCE": 3},
    node_collection: {"LONGEST_JOURNAL": 12, "_FEW_NODES": 1},
    node_gates: {"MAX_NODES": 1, "_MAX_NEEDS": 1, "_MAX_SIZES": 2, "_FEW_NODES": 2},
    packing: {"_WORTH_COUNTING": 1},
    shortlists: {"_LENGTH": 2, "JOURNAL": 3, "_MAX_SIZES": 2},
    suitability: {"_MAX_CLASSES": 2},
    turns: {"MAX_NODES": 1},
    vacancies: {"_MAX_LIMITS": 1, "_MAX_GAINS": 5, "_FEW": 2},
    waiting: {"_MANY_SHAPES": 0, "_SKIPPED_AT_ONCE": 2},
}


def lower(monkeypatch):
    for module, values in _TINY.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
