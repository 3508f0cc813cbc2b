"""Stand-ins for Kubeflow's training operator (v1) and its Trainer (v2)."""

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


class _Training(Job):
    """Pods that are all made at once, and are kept after they succeed."""

    def __init__(self, site, name, form, queue, parent, roles):
        """`roles` gives each one's count and pod template."""
        super().__init__(site, name, form)
        self.policy = ""  # For task groups.
        self._queue, self._parent, self._roles = queue, parent, roles

    async def finish(self):
        await self.site.succeed(*self.pods)

    async def _add_group(self, **more):
        members = [template for count, template in self._roles.values() for _ in range(count)]
        spec = {"minMember": len(members), "minResources": total(members), **more}
        if self.form == VOLCANO:
            spec["queue"] = self._queue
        await self.add_group(self.name, spec, self._parent)

    async def _add_pods(self):
        for role, (count, template) in self._roles.items():
            labels, annotations = self._marks(role)
            for index in range(count):
                name = f"{self.name}-{role}-{index}"
                if name not in self.pods:
                    await self.add_pod(name, template, self._parent, labels, annotations)

    def _marks(self, role):
        if self.form == VOLCANO:
            return {}, {GROUP_ANNOTATION: self.name}
        if self.form == PLUGINS:  # The queue is the user's, from the pod template.
            return {GROUP_LABEL: self.name, "queue": self._queue}, {}
        # Kubeflow does not know YuniKorn: the user writes all of this into the templates.
        groups = [
            {"name": name, "minMember": count, "minResource": requests_of(template)}
            for name, (count, template) in self._roles.items()
        ]
        labels = {Y + "app-id": self.name, "queue": self._queue}
        return labels, {
            Y + "task-groups": json.dumps(groups),
            Y + "task-group-name": role,
            Y + "schedulingPolicyParameters": self.policy,
        }


class PyTorchJob(_Training):
    def __init__(self, site, name, form):
        (job,) = example("pytorchjob.yaml")
        roles = {
            role.lower(): (spec["replicas"], spec["template"])
            for role, spec in job["spec"]["pytorchReplicaSpecs"].items()
        }
        queue = job["spec"]["runPolicy"]["schedulingPolicy"]["queue"]
        super().__init__(
            site, name, form, queue, owner(job["apiVersion"], job["kind"], name), roles
        )

    async def submit(self):
        if self.form != YUNIKORN:
            await self._add_group()
        await self.make_missing_pods()

    async def make_missing_pods(self):
        async def admitted():
            return await self.phase() not in ("", "Pending")

        if self.form == VOLCANO:
            await self.site.until(admitted)
        await self._add_pods()

    async def finish(self):
        await super().finish()
        if self.group:
            await self.kube.delete(self.group)

    def _marks(self, role):
        labels, annotations = super()._marks(role)
        return labels, annotations | ({ROLE_ANNOTATION: role} if self.form == VOLCANO else {})


class TrainJob(_Training):
    """Its pods do not wait for the PodGroup's phase, and the group outlives them."""

    def __init__(self, site, name, form, **trainer):
        runtime, job = example("trainjob.yaml")
        trainer = job["spec"]["trainer"] | trainer
        (replicated,) = runtime["spec"]["template"]["spec"]["replicatedJobs"]
        template = replicated["template"]["spec"]["template"]
        template["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"]
        queue = template["metadata"]["labels"].pop("queue")
        roles = {replicated["name"]: (trainer["numNodes"], template)}
        super().__init__(site, name, form, queue, owner("batch/v1", "Job", f"{name}-node-0"), roles)

    async def submit(self):
        if self.form == VOLCANO:
            await self._add_group()
        elif self.form == PLUGINS:
            await self._add_group(scheduleTimeoutSeconds=60)
        await self._add_pods()
