"""Random nodes and pods that an API server accepts. Few keys and values, so that they interact."""

from tests.k8s.predicates.builders import (
    HOST,
    PREFERRED,
    REQUIRED,
    container,
    expressions,
    node,
    pod,
    port,
    requirement,
    taint,
)

NAMESPACES = ["red", "green", "blue"]
NAMESPACE_LABELS = {"team": ["x", "y"]}
NODES = [f"n{index}" for index in range(8)]
NODE_LABELS = {"zone": ["a", "b", "c"], "rack": ["r1", "r2", ""], "size": ["2", "010", "1_0"]}
POD_LABELS = {"app": ["web", "db", "job"], "tier": ["1", "2"]}
TOPOLOGY_KEYS = [HOST, "zone", "zone", "rack"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


def some(rng, make, most=2):
    return [make(rng) for _ in range(rng.randint(1, most))]


def maybe(rng, chance, **fields):
    """Each field independently. The values are functions of the generator."""
    return {name: make(rng) for name, make in fields.items() if rng.random() < chance}


def random_labels(rng, choices, chance=0.85):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < chance}


def random_node(rng, name):
    keys = [key for key in ("gpu", "spot") if rng.random() < 0.15]
    room = {"cpu": rng.choice(["1", "2500m", "8"]), "memory": rng.choice(["2Gi", "16G"])}
    room |= {"pods": rng.choice(["3", "110", "110"]), "example.com/chip": rng.choice("024")}
    return node(
        name,
        random_labels(rng, NODE_LABELS),
        room=room,
        taints=[taint(key, rng.choice(["", "v"]), rng.choice(EFFECTS)) for key in keys],
        unschedulable=rng.random() < 0.1,
    )


def random_pod(rng, name, on=""):
    affinity = maybe(rng, 0.2, nodeAffinity=_node_affinity, podAffinity=_pod_affinity)
    # A placed pod's anti-affinity shuts out many others, which would leave little to compare.
    affinity |= maybe(rng, 0.12 if on else 0.25, podAntiAffinity=_pod_affinity)
    spec = maybe(
        rng,
        0.35,
        tolerations=lambda rng: some(rng, _toleration, 3),
        topologySpreadConstraints=_spread,
    )
    spec |= maybe(
        rng,
        0.15,
        nodeSelector=lambda rng: random_labels(rng, NODE_LABELS, 0.3),
        initContainers=_init_containers,
    )
    if rng.random() < 0.1:
        # The server wants at least the sum of the containers' requests here.
        spec |= {"resources": {"requests": {"memory": "3Gi"}}}
    return pod(
        random_labels(rng, POD_LABELS),
        on=on,
        name=name,
        namespace=rng.choice([*NAMESPACES, "red", "red"]),
        containers=[_container(rng, "main")],
        affinity=affinity,
        **spec,
    )


def _container(rng, name):
    requests = random_labels(rng, {"cpu": ["100m", ".25", "1"], "memory": ["1e8", "0.5Gi"]}, 0.5)
    limits = {"example.com/chip": "1"} if rng.random() < 0.1 else {}
    resources = {"requests": requests | limits, "limits": limits}
    return container(name=name, resources=resources, **maybe(rng, 0.2, ports=_ports))


def _init_containers(rng):
    return [
        _container(rng, f"init-{index}") | rng.choice([{}, {"restartPolicy": "Always"}])
        for index in range(rng.randint(1, 3))
    ]


def _ports(rng):
    choices = {"protocol": ["TCP", "UDP"], "hostIP": ["0.0.0.0", "10.0.0.1", "10.0.0.2", "::"]}
    return [port(rng.choice([80, 80, 81]), **random_labels(rng, choices, 0.5))]


def _toleration(rng):
    key = rng.choice(["gpu", "spot", "node.kubernetes.io/unschedulable", ""])
    match = [{"operator": "Exists"}, {"operator": "Equal", "value": "v"}, {}]
    return {"key": key, "effect": rng.choice(["", *EFFECTS])} | rng.choice(match[: 3 if key else 1])


def _requirement(rng, choices):
    key = rng.choice(list(choices))
    operator = rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
    values = rng.sample(choices[key], rng.randint(1, 2)) if operator.endswith("In") else []
    return requirement(key, operator, *values)


def _node_term(rng):
    roll = rng.random()
    if roll < 0.05:
        return {}
    if roll < 0.2:
        operator = rng.choice(["In", "NotIn"])
        return {"matchFields": [requirement("metadata.name", operator, rng.choice(NODES))]}
    if roll < 0.4:
        return expressions(requirement("size", rng.choice(["Gt", "Lt"]), rng.choice("29x")))
    return expressions(*some(rng, lambda rng: _requirement(rng, NODE_LABELS)))


def _node_affinity(rng):
    def preference(rng):
        return {"weight": 5, "preference": expressions(_requirement(rng, NODE_LABELS))}

    required = {REQUIRED: {"nodeSelectorTerms": some(rng, _node_term)}}
    return required | maybe(rng, 0.3, **{PREFERRED: lambda rng: some(rng, preference)})


def _selector(rng, choices):
    if rng.random() < 0.6:
        return {"matchLabels": random_labels(rng, choices, 0.7)}
    return expressions(*some(rng, lambda rng: _requirement(rng, choices)))


def _selection(rng, *label_key_fields):
    roll = rng.random()
    if roll < 0.05:
        return {}
    if roll < 0.2:
        selector = _selector(rng, {"app": POD_LABELS["app"]})
        return {"labelSelector": selector, rng.choice(label_key_fields): ["tier"]}
    return {"labelSelector": _selector(rng, POD_LABELS)}


def _pod_term(rng):
    where = maybe(
        rng,
        0.25,
        namespaces=lambda rng: rng.sample(NAMESPACES, 2),
        namespaceSelector=lambda rng: _selector(rng, NAMESPACE_LABELS),
    )
    selection = _selection(rng, "matchLabelKeys", "mismatchLabelKeys")
    return {"topologyKey": rng.choice(TOPOLOGY_KEYS)} | selection | where


def _pod_affinity(rng):
    preferred = [{"weight": rng.choice([1, 50]), "podAffinityTerm": _pod_term(rng)}]
    return {REQUIRED: some(rng, _pod_term)} | ({PREFERRED: preferred} if rng.random() < 0.3 else {})


def _spread(rng):
    policies = {name: ["Honor", "Ignore"] for name in ("nodeAffinityPolicy", "nodeTaintsPolicy")}
    found = []
    for key in dict.fromkeys(rng.sample(TOPOLOGY_KEYS, rng.randint(1, 2))):
        each = {"topologyKey": key, "maxSkew": rng.choice([1, 1, 2])}
        each |= _selection(rng, "matchLabelKeys") | random_labels(rng, policies, 0.5)
        if rng.random() < 0.2:
            found.append(each | {"whenUnsatisfiable": "ScheduleAnyway"})
        else:
            each |= random_labels(rng, {"minDomains": [2, 3, 4]}, 0.3)
            found.append(each | {"whenUnsatisfiable": "DoNotSchedule"})
    return found
