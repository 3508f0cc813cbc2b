"""Kubeconfigs for other service accounts than that of the chart's default install."""

import json
from functools import cache
from itertools import count

import yaml

from tests.k8s.chart import collection_of, render
from tests.k8s.conftest import RBAC

_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
_numbers = count()


@cache
def _rendered(rbac):
    return json.dumps(render({"rbac": json.loads(rbac)}, "--show-only", "templates/rbac.yaml"))


async def the_charts(world, without="", **rbac):
    """As under these `rbac` values. `without` takes a resource away, and lets refusals pass."""
    account = f"{'partial' if without else 'corral'}-{next(_numbers)}"
    for item in json.loads(_rendered(json.dumps(rbac))):
        metadata = item["metadata"]
        if "subjects" in item:
            item["subjects"][0]["name"] = account
            if item["roleRef"]["name"] == metadata["name"]:
                item["roleRef"]["name"] += f"-{account}"
        if without and "rules" in item:
            item["rules"] = [rule for rule in item["rules"] if without not in rule["resources"]]
        is_account = item["kind"] == "ServiceAccount"
        metadata["name"] = account if is_account else f"{metadata['name']}-{account}"
        await world.kube.ensure_namespace(metadata.get("namespace", "default"))
        await world.kube.create(collection_of(item), item)
    return await kubeconfig_of(world, account)


async def yunikorns(world):
    kube, read, metadata = world.kube, ["get", "list", "watch"], {"name": "yunikorn"}
    rules = [
        {"apiGroups": [""], "resources": ["configmaps", "namespaces"], "verbs": read},
        {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": read},
        {"apiGroups": [""], "resources": ["pods"], "verbs": [*read, "create", "patch", "delete"]},
    ]
    await kube.create(_ACCOUNTS, {"metadata": metadata})
    await kube.create(f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
    for n, role in enumerate(["yunikorn", "system:kube-scheduler", "system:volume-scheduler"]):
        binding = {
            "metadata": {"name": f"yunikorn-{n}"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", **metadata}],
        }
        await kube.create(f"{RBAC}/clusterrolebindings", binding)
    return await kubeconfig_of(world, "yunikorn")


async def kubeconfig_of(world, account):
    await world.kube.roles_in_force()  # Or the shim would go on without what it is refused.
    reply = await world.kube.client.request("POST", f"{_ACCOUNTS}/{account}/token", {"spec": {}})
    config = yaml.safe_load(world.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": json.loads(reply)["status"]["token"]}
    path = world.directory / account
    path.write_text(yaml.safe_dump(config))
    return path
