"""Kubeconfigs for service accounts with limited rights."""

import json
import re
from pathlib import Path

import yaml

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"


def _permissions(page):
    text = (Path(__file__).parents[3] / "docs" / page).read_text()
    return re.search(r"## Permissions.*?```yaml\n(.*?)```", text, re.DOTALL)[1]


async def the_manuals(world, *pages):
    """With the rules that these pages add to the ClusterRole."""
    for item in yaml.safe_load_all(_permissions("kubernetes.md")):
        if item["kind"] == "ClusterRole":
            item["rules"] += [rule for page in pages for rule in yaml.safe_load(_permissions(page))]
        group = "api" if item["apiVersion"] == "v1" else "apis"
        scope = "/namespaces/default" if "namespace" in item["metadata"] else ""
        path = f"/{group}/{item['apiVersion']}{scope}/{item['kind'].lower()}s"
        await world.kube.create(path, item)
    return await _kubeconfig(world, "corral")


async def yunikorns(world):
    kube, read, metadata = world.kube, ["get", "list", "watch"], {"name": "yunikorn"}
    rules = [
        {"apiGroups": [""], "resources": ["configmaps", "namespaces"], "verbs": read},
        {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": read},
        {"apiGroups": [""], "resources": ["pods"], "verbs": [*read, "create", "patch", "delete"]},
    ]
    await kube.create(_ACCOUNTS, {"metadata": metadata})
    await kube.create(f"{_RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
    for n, role in enumerate(["yunikorn", "system:kube-scheduler", "system:volume-scheduler"]):
        binding = {
            "metadata": {"name": f"yunikorn-{n}"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", **metadata}],
        }
        await kube.create(f"{_RBAC}/clusterrolebindings", binding)
    return await _kubeconfig(world, "yunikorn")


async def _kubeconfig(world, account):
    reply = await world.kube.client.request("POST", f"{_ACCOUNTS}/{account}/token", {"spec": {}})
    config = yaml.safe_load(world.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": json.loads(reply)["status"]["token"]}
    path = world.directory / account
    path.write_text(yaml.safe_dump(config))
    return path
