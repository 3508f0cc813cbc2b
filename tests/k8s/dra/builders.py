"""The objects of Dynamic Resource Allocation, as a driver and its users write them."""

import asyncio

from tests.k8s.control_plane import fake_node
from tests.k8s.shim import world

API = "/apis/resource.k8s.io/v1"
CLAIMS = f"{API}/namespaces/default/resourceclaims"
DRIVER = "gpu.example.com"
FINALIZER = "resource.kubernetes.io/delete-protection"
GPUS = "gpu.deviceclass.resource.k8s.io/devices"
ZONE = "topology.kubernetes.io/zone"
PATHS = {
    "Node": world.NODES,
    "Pod": world.PODS,
    "DeviceClass": f"{API}/deviceclasses",
    "ResourceSlice": f"{API}/resourceslices",
    "ResourceClaim": CLAIMS,
    "ResourceClaimTemplate": f"{API}/namespaces/default/resourceclaimtemplates",
}
_TYPES = {bool: "bool", int: "int", str: "string"}


def _object(kind, name, spec):
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def node(name, zone="east"):
    return fake_node(name, zone)


def device(name, memory="16Gi", **attributes):
    typed = {k: v if isinstance(v, dict) else {_TYPES[type(v)]: v} for k, v in attributes.items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def gpus(count, **attributes):
    return [device(f"g{n}", index=n, **attributes) for n in range(count)]


def in_zone(zone):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    return {"nodeSelectorTerms": [term]}


def on_node(name):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return {"nodeSelectorTerms": [term]}


def pool(name, devices, *, where=None, part=0, parts=1, generation=1, driver=DRIVER):
    """A slice. Unless `where` says otherwise, it is on the node of the pool's name."""
    spec = {"driver": driver, "devices": devices, **(where or {"nodeName": name})}
    spec["pool"] = {"name": name, "generation": generation, "resourceSliceCount": parts}
    return _object("ResourceSlice", f"{name}-{driver}-{generation}-{part}", spec)


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def attribute(name):
    return f'device.attributes["{DRIVER}"].{name}'


def config(*requests, **parameters):
    named = {"requests": list(requests)} if requests else {}
    return {"opaque": {"driver": DRIVER, "parameters": parameters}, **named}


def device_class(*selectors, name="gpu", driver=DRIVER, **spec):
    spec["selectors"] = cel(f'device.driver == "{driver}"', *selectors)
    return _object("DeviceClass", name, spec)


def option(count=1, *selectors, of="gpu", **rest):
    amount = {"allocationMode": "All"} if count == "all" else {"count": count}
    return {"deviceClassName": of, "selectors": cel(*selectors), **amount, **rest}


def request(count=1, *selectors, name="r", **rest):
    return {"name": name, "exactly": option(count, *selectors, **rest)}


def first_available(*options, name="r"):
    return {"name": name, "firstAvailable": [{"name": f"s{n}", **o} for n, o in enumerate(options)]}


def same(name, *requests):
    return {"matchAttribute": f"{DRIVER}/{name}", "requests": list(requests)}


def claim(name, /, *requests, **devices):
    """With no requests named, it is for one device."""
    return _object(
        "ResourceClaim", name, {"devices": {"requests": requests or [request()], **devices}}
    )


def template(name, *requests, **devices):
    return _object(
        "ResourceClaimTemplate", name, {"spec": claim(name, *requests, **devices)["spec"]}
    )


def result(pool, device, request="r", **rest):
    return {"request": request, "driver": DRIVER, "pool": pool, "device": device, **rest}


def allocated(name, pool, *devices, reserved_for=(), where=None):
    """A claim as another scheduler leaves it."""
    made = claim(name, request(len(devices)))
    made["metadata"]["finalizers"] = [FINALIZER]
    allocation = {"devices": {"results": [result(pool, each) for each in devices]}}
    allocation["nodeSelector"] = where or on_node(pool)
    return made | {"status": {"allocation": allocation, "reservedFor": list(reserved_for)}}


def outsiders(count):
    """Consumers that are no pods, which no controller takes off a claim."""
    kind = {"apiGroup": "example.com", "resource": "widgets"}
    return [kind | {"name": f"w{n}", "uid": f"w{n}"} for n in range(count)]


def using(pod, *claims, template=None):
    named = [{"name": f"c{n}", "resourceClaimName": name} for n, name in enumerate(claims)]
    named += [{"name": "own", "resourceClaimTemplateName": template}] if template else []
    pod["spec"]["resourceClaims"] = named
    return pod | {"apiVersion": "v1", "kind": "Pod"}


def pod(name, *claims, template=None, **options):
    return using(world.pod(name, **options), *claims, template=template)


async def create(kube, *items):
    async def make(item):
        made = await kube.create(PATHS[item["kind"]], item)
        if item["kind"] == "ResourceClaim" and "status" in item:
            path = f"{CLAIMS}/{item['metadata']['name']}/status"
            await kube.patch(path, {"status": item["status"]})
        return made

    return await asyncio.gather(*map(make, items))


def devices_of(claim):
    results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
    return [f"{each['pool']}/{each['device']}" for each in results]
