"""The chart, through the real helm, and the audit that holds Corral to the chart's permissions."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.k8s.control_plane import install

CHART = Path(__file__).parents[2] / "shim_k8s" / "chart"
# With no pods behind them, these would get in the way of every other test.
WITHOUT_HOOKS = {"admission": {"enabled": False}}
REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class HelmError(Exception):
    pass


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """It sees nothing of this machine's own cluster, plugins or settings."""
    with tempfile.TemporaryDirectory() as home:
        command = [install() / "helm", *arguments, "--kubeconfig", kubeconfig]
        command += ["--values", "-"] if values else []
        text = json.dumps(values or {})
        done = subprocess.run(
            command, input=text, env={"HOME": home}, capture_output=True, text=True, check=False
        )
    if done.returncode:
        raise HelmError(done.stderr or done.stdout)
    return done.stdout


def render(values=None, *flags, namespace="default"):
    text = helm("template", "corral", CHART, "--namespace", namespace, *flags, values=values)
    return [each for each in yaml.safe_load_all(text) if each]


def collection_of(item):
    group = "api" if item["apiVersion"] == "v1" else "apis"
    namespace = item["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{group}/{item['apiVersion']}{scope}/{item['kind'].lower()}s"


class Release:
    """The chart on a control plane. No controller runs, so its Deployments get no pods."""

    def __init__(self, plane, namespace="default", chart=CHART):
        self.plane, self.namespace, self.chart = plane, namespace, chart

    def helm(self, *arguments, values=None):
        options = {"values": values, "kubeconfig": self.plane.kubeconfig}
        return helm(*arguments, "--namespace", self.namespace, **options)

    def apply(self, values=None):
        self.helm("upgrade", "--install", "corral", self.chart, "--create-namespace", values=values)

    def kubeconfig(self, account="corral"):
        """Signs in as one of the namespace's service accounts."""
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{account}/token"
        reply = json.loads(self.plane.call(path, {"spec": {"expirationSeconds": 86400}}))
        config = yaml.safe_load(self.plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": reply["status"]["token"]}
        config["contexts"][0]["context"]["namespace"] = self.namespace
        file = self.plane.directory / f"{self.namespace}.{account}.kubeconfig"
        file.touch(mode=0o600)
        file.write_text(yaml.safe_dump(config))
        return file


class Audit:
    """What the chart's accounts were refused from now on, be it only logged or even ignored."""

    def __init__(self, plane):
        self._plane = plane
        self._offset = plane.audit_log.stat().st_size if plane.audit_log.exists() else 0

    def refusals(self):
        """Such as "corral may not list nodes"."""
        events = self.events(b'"forbid"', b'"requestObject"')
        doubts = {json.dumps(doubt) for event in events if (doubt := _doubt(event))}
        found = set()
        for spec in map(json.loads, doubts):
            # A server that is starting up forbids everything for a moment, so ask again.
            if not json.loads(self._plane.call(REVIEWS, {"spec": spec}))["status"]["allowed"]:
                found.add(_describe(spec))
        return sorted(found)

    def events(self, *words):
        """Those whose lines have any of these bytes. The first and last may be cut short."""
        if not self._plane.audit_log.exists():
            return
        with self._plane.audit_log.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                whole = line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")
                if whole and any(word in line for word in words):
                    yield json.loads(line)


def _doubt(event):
    """The access review that this request calls for, if any."""
    user, target = event["user"], event.get("objectRef")
    if not (target and user["username"].rpartition(":")[2].startswith("corral")):
        return None
    wanted = {key: target.get(key, "") for key in ("namespace", "resource", "subresource", "name")}
    wanted |= {"verb": event["verb"], "group": target.get("apiGroup", "")}
    if event["annotations"]["authorization.k8s.io/decision"] != "forbid":
        # Tests put their pods in Corral's namespace, where it may patch pods to label the leader.
        if "corral.io/leader" in json.dumps(event["requestObject"]):
            return None
        wanted["namespace"] = "elsewhere"
    return {"user": user["username"], "groups": user["groups"], "resourceAttributes": wanted}


def _describe(spec):
    wanted = spec["resourceAttributes"]
    what = "/".join(filter(None, (wanted[key] for key in ("group", "resource", "subresource"))))
    words = spec["user"].rpartition(":")[2], "may not", wanted["verb"], what, wanted["name"]
    return " ".join(filter(None, (*words, wanted["namespace"] and f"in {wanted['namespace']}")))
