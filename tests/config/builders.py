"""Short ways to write a config."""

import pytest

from corral_core.config import ConfigError, parse_config


def partition(body):
    return f"partitions: [{{{body}}}]"


def root(body):
    return partition(f"queues: [{{name: root, {body}}}]")


def queue(body):
    """A config with the one queue root.a."""
    return root(f"queues: [{{name: a, {body}}}]")


def nested(outer, inner):
    """A config with root.a and root.a.b."""
    return queue(f"{outer}, queues: [{{name: b, {inner}}}]")


def rules(listed, queues="{name: leaf}, {name: p, parent: true}"):
    return partition(f"placementrules: [{listed}], queues: [{queues}]")


def read_root(text):
    return parse_config(text).partitions[0].root


def read_a(text):
    return read_root(text).children[0]


def problems(text):
    with pytest.raises(ConfigError) as caught:
        parse_config(text)
    return caught.value.problems
