"""What the stand-ins for the producers of jobs share."""

import uuid
from pathlib import Path

import yaml

from tests.k8s.producers.site import node_of, reason_of, requested
from tests.k8s.shim import batch
from tests.k8s.shim.world import PODS

EXAMPLES = Path(__file__).parents[3] / "examples"

# The forms of a gang.
YUNIKORN, VOLCANO, PLUGINS = "yunikorn", "volcano", "scheduler-plugins"
GROUP_APIS = {VOLCANO: batch.VOLCANO, PLUGINS: batch.PLUGINS}
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
ROLE_ANNOTATION = "volcano.sh/task-spec"


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / "kubernetes" / name).read_text()))


def owner(api_version, kind, name, uid=None):
    """A reference to a controller. No garbage collector runs, so it need not exist."""
    uid = uid or str(uuid.uuid4())
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}


def total(templates):
    return {name: f"{amount}m" for name, amount in requested(*templates).items()}


def requests_of(template):
    return template["spec"]["containers"][0]["resources"]["requests"]


class Job:
    """A job in three steps, so that a test can act between them.

    `submit` makes what the producer makes at once. `proceed` waits for that to run, makes what
    comes only then, and waits for it too. `finish` ends the job as its producer would.
    """

    def __init__(self, site, name, form):
        self.site, self.kube, self.name, self.form = site, site.kube, name, form
        self.pods = []  # Their names.
        self.group = ""  # The PodGroup's path.

    async def proceed(self):
        await self.site.running(*self.pods)

    async def refused(self):
        """Waits until the core has tried the job, and found no room."""
        pods = self.site.pods.values()
        await self.site.until(lambda: "Unschedulable" in map(reason_of, filter(self.owns, pods)))

    def ever_bound(self):
        pods = filter(self.owns, self.site.history)
        return {pod["metadata"]["name"] for pod in pods if node_of(pod)}

    def owns(self, pod):
        """A placeholder is owned by one of its job's pods."""
        metadata = pod["metadata"]
        owners = [each["name"] for each in metadata.get("ownerReferences", ())]
        return not {metadata["name"], *owners}.isdisjoint(self.pods)

    async def add_pod(self, name, template, parent, labels=(), annotations=(), **spec):
        given = template.get("metadata", {})
        metadata = {
            "name": name,
            "labels": given.get("labels", {}) | dict(labels),
            "annotations": given.get("annotations", {}) | dict(annotations),
            "ownerReferences": [parent] if parent else [],
        }
        self.pods.append(name)
        return await self.kube.create(PODS, {"metadata": metadata, "spec": template["spec"] | spec})

    async def add_group(self, name, spec, parent, **rest):
        api = GROUP_APIS[self.form]
        metadata = {"name": name, "ownerReferences": [parent] if parent else []}
        body = {"apiVersion": api, "kind": "PodGroup", "metadata": metadata, "spec": spec, **rest}
        collection = f"/apis/{api}/namespaces/default/podgroups"
        await self.kube.create(collection, body)
        self.group = f"{collection}/{name}"

    async def phase(self):
        return (await self.kube.get(self.group)).get("status", {}).get("phase", "")

    async def delete_pods(self, names):
        for name in names:
            await self.kube.delete(f"{PODS}/{name}", grace_s=30)
