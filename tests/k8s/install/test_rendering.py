import json
import re
import tomllib

import pytest
import yaml

from tests.k8s.chart import CHART, HelmError, collection_of, helm, render

pytestmark = pytest.mark.slow  # Helm is installed with the control plane.

ROOT = CHART.parents[1]
EVERYTHING = {
    "image": {"digest": "sha256:" + "0" * 64, "pullSecrets": ["pull"]},
    "only": {"namespaces": ["a", "1"], "nodes": "pool in (x, y)"},
    "config": {"queues.yaml": {"partitions": []}, "event.requestCapacity": 1_000_000, "x": True},
    "core": {"separate": True, "extraArgs": ["--seed", "1"]},
    "admission": {"routeAll": True, "failurePolicy": "Fail"},
    "why": {"enabled": True},
    "access": {"mutualTls": True},
    "recording": {"claim": "recordings", "sizeMiB": 1_000_000},
    "rbac": {"sharedGpus": True, "ascend": True, "ascendJobNamespaces": ["default", "*"]},
    "pods": {
        "listenOn": "[::]",
        "labels": {"team": "a"},
        "annotations": {"note": "a: b"},
        "env": [{"name": "DISABLE_RESERVATION", "value": "true"}],
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
    },
}
MISTAKES = {
    "a misspelt key": ({"scheduler": {"replica": 3}}, "replica"),
    "no scheduler name": ({"schedulerNames": []}, "schedulerNames"),
    "a lease that is too short": ({"scheduler": {"leaseDurationSeconds": 1}}, "leaseDuration"),
    "a setting that --set has split at its dots": ({"config": {"service": {"x": 1}}}, "service"),
}


def of_kind(items, *kinds):
    return [each for each in items if each["kind"] in kinds]


def granted(items):
    return {
        (verb, resource)
        for role in of_kind(items, "Role", "ClusterRole")
        if "admission" not in role["metadata"]["name"]
        for rule in role["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def test_rendering_is_deterministic_and_holds_no_state():
    items = render(EVERYTHING)
    assert render(EVERYTHING, "--is-upgrade") == items
    assert "caBundle" not in json.dumps(items)
    [defaults] = of_kind(items, "ConfigMap", "Secret", "Lease", "PersistentVolumeClaim")
    assert defaults["metadata"]["name"] == "yunikorn-defaults"
    want = {"queues.yaml": "partitions: []", "event.requestCapacity": "1000000", "x": "true"}
    assert defaults["data"] == want
    sources = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    assert not re.search(r"{{[^}]*\b(lookup|now|rand\w+|uuidv4|gen[A-Z]\w+|Revision)\b", sources)


async def test_the_server_takes_every_option(kube):
    await kube.ensure_namespace("mindx-dl")
    for item in render(EVERYTHING, namespace="kube-public"):
        path = collection_of(item)
        options = {"dryRun": "All", "fieldValidation": "Strict"}
        await kube.client.request("POST", path, item, params=options)


def test_by_default_pods_are_confined_and_the_rights_are_few():
    items = render()
    deployments = of_kind(items, "Deployment")
    assert [each["spec"]["replicas"] for each in deployments] == [2, 2]
    for each in deployments:
        [container] = each["spec"]["template"]["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    budgets = of_kind(items, "PodDisruptionBudget")
    assert {str(each["spec"]["selector"]) for each in budgets} == {
        str(each["spec"]["selector"]) for each in deployments
    }
    rights = granted(items)
    assert not [each for each in rights if "*" in each or "secrets" in each]
    assert ("patch", "nodes") not in rights
    assert not [each for each in of_kind(items, "ClusterRole") if "configmaps" in str(each)]


def test_by_default_nothing_outside_corral_waits_for_it_and_nor_do_its_own_pods():
    items = render({"core": {"separate": True}, "pods": {"labels": {"team": "a"}}})
    assert not of_kind(items, "APIService")
    pods = [each["spec"]["template"] for each in of_kind(items, "Deployment")]
    # The label by which YuniKorn's webhook leaves a pod to the default scheduler.
    assert [each["metadata"]["labels"]["app"] for each in pods] == ["yunikorn"] * 3


def test_a_dry_run_may_only_read_and_with_your_own_secrets_runs_alone():
    own = {"tlsSecret": "mine", "tokensSecret": "mine"}
    items = render({"dryRun": True, "why": {"enabled": True}, "access": own})
    assert {verb for verb, _ in granted(items)} == {"get", "list", "watch"}
    assert [each["metadata"]["name"] for each in of_kind(items, "Deployment")] == ["corral"]
    assert not [each for each in items if re.search("Webhook|APIService", each["kind"])]


@pytest.mark.parametrize(("values", "named"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_in_the_values_is_named(values, named):
    with pytest.raises(HelmError, match=named):
        render(values)


def test_the_chart_is_of_this_release_and_its_values_are_documented():
    helm("lint", "--strict", CHART)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    manual = (ROOT / "docs" / "install.md").read_text()
    for key, value in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        names = [f"{key}.{each}" for each in value] if isinstance(value, dict) else [key]
        assert not [name for name in names if f"`{name}`" not in manual]


def test_the_image_is_built_from_every_package():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"][
        "targets"
    ]
    copied = re.findall(r"^COPY (\S+) \1$", (CHART.parent / "Dockerfile").read_text(), re.MULTILINE)
    sent = (CHART.parent / "Dockerfile.dockerignore").read_text().split()
    assert all(each.startswith(tuple(copied)) for each in wheel["wheel"]["packages"])
    assert all(f"!{each}" in sent for each in copied)


def test_the_operating_guide_says_what_to_do_about_each_alert():
    rules = (ROOT / "examples" / "monitoring" / "alerts.yaml").read_text()
    guide = (ROOT / "docs" / "operating.md").read_text()
    assert not [name for name in re.findall(r"alert: (\w+)", rules) if f"`{name}`" not in guide]
