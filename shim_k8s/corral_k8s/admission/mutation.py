"""What is added to a pod or a template. Asked again, it adds nothing more."""

from corral_k8s import contract
from corral_k8s.admission import identity
from corral_k8s.admission.review import Patch, Request, Verdict, add_entries
from corral_k8s.admission.submission import Site, Submission, read_submission
from corral_k8s.contract import ALLOW_PREEMPTION, APP_ID, QUEUE, USER_INFO
from corral_k8s.gangs.placeholder_pod import LABEL_VALUE

_OLD_LABELS = {APP_ID: "applicationId", QUEUE: "queue"}


def mutate(request: Request, site: Site) -> Verdict:
    """It refuses nothing: a later webhook may change the object, so that is left to validation."""
    item = read_submission(request)
    if item is None:
        return Verdict()
    meta, labels, annotations = item.new.metadata, {}, {}
    patch: Patch = []
    if user := identity.stamp(item, site):
        annotations[USER_INFO] = user
    if item.is_pod and item.old is None and item.is_processed(site):
        if not item.names_us(site):
            name = site.scheduler_names[0]
            patch.append({"op": "add", "path": "/spec/schedulerName", "value": name})
        if site.rules.labels(item.namespace, site.namespace_annotations):
            labels = _labels(item, site)
            protected = item.new.spec.priority_class_name in site.protected_classes
            # Never "true", which would overrule a PodGroup's class and Volcano's annotation.
            if protected and not meta.annotations.get(ALLOW_PREEMPTION):
                annotations[ALLOW_PREEMPTION] = "false"
    path = f"{item.path}/metadata"
    if (labels or annotations) and not item.has_metadata:
        patch.append({"op": "add", "path": path, "value": {}})
    patch += add_entries(f"{path}/labels", meta.labels, labels)
    patch += add_entries(f"{path}/annotations", meta.annotations, annotations)
    return Verdict(patch)


def _labels(item: Submission, site: Site) -> dict[str, str]:
    """None is overwritten, or a controller might lose sight of its pods and make more for ever."""
    meta = item.new.metadata
    labels = dict(meta.labels)
    if not contract.id_named(meta):
        app_id = contract.generated_id(item.namespace, site.rules.unique_app_ids)
        # Cut short, it may end in a dash. The scheduler then works out the same id itself.
        if LABEL_VALUE.fullmatch(app_id):
            labels.setdefault(APP_ID, app_id)
    for key, old_key in _OLD_LABELS.items():
        if labels.get(key):
            labels.setdefault(old_key, labels[key])
    return {key: value for key, value in labels.items() if key not in meta.labels}
