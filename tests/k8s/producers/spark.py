"""Stand-ins for spark-submit in cluster mode, and for the Spark operator, which runs it."""

import json
import re
import uuid

from tests.k8s.producers.job import (
    EXAMPLES,
    GROUP_ANNOTATION,
    GROUP_LABEL,
    PLUGINS,
    VOLCANO,
    YUNIKORN,
    Job,
    example,
    owner,
)
from tests.k8s.shim.world import Y

ROLES = ("driver", "executor")
K8S = "spark.kubernetes."


def read_properties(name):
    text = (EXAMPLES / "kubernetes" / name).read_text()
    lines = re.sub(r"\\\n\s*", "", text).splitlines()
    return dict(line.split(" ", 1) for line in lines if line and not line.startswith("#"))


class _Spark(Job):
    """A driver that asks for its executors once it runs, and deletes them before it ends."""

    def __init__(self, site, name, form, conf):
        super().__init__(site, name, form)
        self.conf = conf
        self.executors = int(conf["spark.executor.instances"])  # How many it will ask for.
        self.app_id = f"spark-{uuid.uuid4().hex}"
        self._driver = None

    async def submit(self):
        made = await self._add(f"{self.name}-driver", "driver")
        self._driver = owner("v1", "Pod", made["metadata"]["name"], made["metadata"]["uid"])

    async def ask_for_executors(self):
        await self.site.running(self.pods[0])
        for number in range(len(self.pods), self.executors + 1):
            await self._add(f"{self.name}-exec-{number}", "executor")

    async def proceed(self):
        await self.ask_for_executors()
        await super().proceed()

    async def finish(self):
        await self.delete_pods(self.pods[1:])
        await self.site.succeed(self.pods[0])

    def _requests(self, role):
        heap = int(self.conf[f"spark.{role}.memory"].removesuffix("m"))
        overhead = self.conf.get(f"spark.{role}.memoryOverhead", f"{max(heap // 10, 384)}m")
        memory = heap + int(overhead.removesuffix("m"))
        return {"cpu": self.conf[f"spark.{role}.cores"], "memory": f"{memory}Mi"}

    def _set_on_both(self, key, value):
        self.conf |= {f"{K8S}{role}.{key}": value for role in ROLES}

    async def _add(self, name, role):
        def given(kind):
            prefix = f"{K8S}{role}.{kind}."
            keys = [key for key in self.conf if key.startswith(prefix)]
            return {key.removeprefix(prefix): self.conf[key] for key in keys}

        image, resources = self.conf[K8S + "container.image"], {"requests": self._requests(role)}
        return await self.add_pod(
            name,
            {"spec": {"containers": [{"name": role, "image": image, "resources": resources}]}},
            self._driver,
            labels=given("label") | {"spark-app-selector": self.app_id, "spark-role": role},
            annotations=given("annotation"),
            schedulerName=self.conf[K8S + "scheduler.name"],
            restartPolicy="Never",
        )


class SparkSubmit(_Spark):
    def __init__(self, site, name, form):
        conf = read_properties("spark-submit.conf")
        if form == VOLCANO:
            conf = {key: value for key, value in conf.items() if Y not in key}
        super().__init__(site, name, form, conf)

    async def submit(self):
        if self.form == VOLCANO:
            (template,) = example("spark-podgroup.yaml")
            await self.add_group(f"{self.app_id}-podgroup", template["spec"], None)
            self._set_on_both(f"annotation.{GROUP_ANNOTATION}", f"{self.app_id}-podgroup")
        await super().submit()
        if self.group:  # It now lasts as long as the driver's pod, finished or not.
            await self.kube.patch(self.group, {"metadata": {"ownerReferences": [self._driver]}})


class SparkOperator(_Spark):
    def __init__(self, site, name, form, **executor):
        (application,) = example("spark-operator.yaml")
        spec = application["spec"]
        spec["executor"] |= executor
        conf = {
            f"spark.{role}.{key}": str(spec[role][key])
            for role in ROLES
            for key in ("cores", "memory")
        }
        conf["spark.executor.instances"] = spec["executor"]["instances"]
        conf[K8S + "container.image"] = spec["image"]
        conf[K8S + "scheduler.name"] = "corral" if form == PLUGINS else form
        super().__init__(site, name, form, conf)
        self._queue = spec["batchSchedulerOptions"]["queue"]
        self._counts = {"driver": 1, "executor": self.executors}
        self._parent = owner(application["apiVersion"], application["kind"], name)

    async def submit(self):
        spec = {"minMember": 1, "minResources": self._min_resources()}
        if self.form == YUNIKORN:
            self._define_task_groups()
        elif self.form == VOLCANO:
            name, spec["queue"] = f"spark-{self.name}-pg", self._queue
            await self.add_group(name, spec, self._parent, status={"phase": "Pending"})
            self._set_on_both(f"annotation.{GROUP_ANNOTATION}", name)
        else:
            await self.add_group(f"{self.name}-pg", spec, self._parent)
            self._set_on_both(f"label.{GROUP_LABEL}", f"{self.name}-pg")
            self._set_on_both("label.queue", self._queue)  # The user's: the operator sets none.
        await super().submit()

    async def finish(self):
        await super().finish()
        if self.group:
            await self.kube.delete(self.group)

    def _define_task_groups(self):
        groups = [
            {"name": f"spark-{role}", "minMember": count, "minResource": self._requests(role)}
            for role, count in self._counts.items()
            if count
        ]
        self.conf[f"{K8S}driver.annotation.{Y}task-groups"] = json.dumps(groups)
        for role in ROLES:
            self.conf[f"{K8S}{role}.annotation.{Y}task-group-name"] = f"spark-{role}"
        self._set_on_both("label.queue", self._queue)

    def _min_resources(self):
        """The operator reads Spark's "512m" as a quantity, which makes it half a byte."""

        def summed(key):
            sizes = {role: self.conf[f"spark.{role}.{key}"].removesuffix("m") for role in ROLES}
            return sum(count * int(sizes[role]) for role, count in self._counts.items())

        return {"cpu": str(summed("cores")), "memory": f"{summed('memory')}m"}
