"""A stand-in for KubeRay."""

import json

from tests.k8s.producers.job import (
    GROUP_ANNOTATION,
    GROUP_LABEL,
    PLUGINS,
    ROLE_ANNOTATION,
    VOLCANO,
    YUNIKORN,
    Job,
    example,
    owner,
    requests_of,
    total,
)
from tests.k8s.shim.world import Y

_DEFAULT_SUBMITTER = {
    "name": "ray-job-submitter",
    "image": "rayproject/ray",
    "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}},
}


class RayJob(Job):
    """A cluster, and once all of it runs, a pod that submits the work.

    For scheduler-plugins KubeRay takes only a RayCluster, so that form has no submitter.
    """

    def __init__(self, site, name, form, **workers):
        super().__init__(site, name, form)
        (job,) = example("rayjob.yaml")
        cluster = job["spec"]["rayClusterSpec"]
        (group,) = cluster["workerGroupSpecs"]
        group |= workers
        self._queue = job["metadata"]["labels"][Y + "queue"]
        self._parent = owner(job["apiVersion"], "RayCluster", name)
        self._roles = ["headgroup", *[group["groupName"]] * group["replicas"]]
        self._minimums = {"headgroup": 1, group["groupName"]: group["minReplicas"]}
        self._templates = {
            "headgroup": cluster["headGroupSpec"]["template"],
            group["groupName"]: group["template"],
            "submittergroup": {"spec": {"containers": [_DEFAULT_SUBMITTER]}},
        }

    async def submit(self):
        members = [self._templates[role] for role in self._roles]
        spec = {"minMember": len(members), "minResources": total(members)}
        if self.form == VOLCANO:
            everything = total([*members, self._templates["submittergroup"]])
            spec |= {"minResources": everything, "queue": self._queue}
            pending = {"phase": "Pending"}
            await self.add_group(f"ray-{self.name}-pg", spec, self._parent, status=pending)
        elif self.form == PLUGINS:
            await self.add_group(self.name, spec, self._parent)
        for role in self._roles:
            await self._add(role, self._parent)

    async def proceed(self):
        await super().proceed()
        if self.form != PLUGINS:
            await self._add("submittergroup", owner("batch/v1", "Job", self.name))
            await super().proceed()

    async def finish(self):
        await self.site.succeed(*self.pods[len(self._roles) :])
        await self.delete_pods(self.pods[: len(self._roles)])
        if self.form == VOLCANO:  # The group stays for as long as the RayJob does.
            await self.kube.patch(self.group, {"spec": {"minMember": 0, "minResources": None}})
        elif self.form == PLUGINS:
            await self.kube.delete(self.group)

    async def _add(self, role, parent):
        scheduler = self.form
        if self.form == YUNIKORN:
            labels = {"applicationId": self.name, "queue": self._queue}
            annotations = {Y + "task-groups": self._task_groups(), Y + "task-group-name": role}
        elif self.form == VOLCANO:
            labels = {"volcano.sh/queue-name": self._queue}
            annotations = {GROUP_ANNOTATION: f"ray-{self.name}-pg", ROLE_ANNOTATION: role}
        else:
            # The queue is the user's, from the pod template.
            labels, annotations = {GROUP_LABEL: self.name, "queue": self._queue}, {}
            scheduler = "scheduler-plugins-scheduler"
        name, template = f"{self.name}-{role}-{len(self.pods)}", self._templates[role]
        await self.add_pod(name, template, parent, labels, annotations, schedulerName=scheduler)

    def _task_groups(self):
        groups = [
            {
                "minResource": requests_of(each),
                "name": role,
                "minMember": self._minimums.get(role, 1),
            }
            for role, each in self._templates.items()
        ]
        return json.dumps(groups)
