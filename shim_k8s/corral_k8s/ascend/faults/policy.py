"""From a job's labels to its recovery policy."""

from corral_k8s.ascend import names
from corral_k8s.ascend.job import FORCE_EXIT, IGNORE, JobInfo
from corral_k8s.ascend.settings import AscendSettings, whole_number
from corral_proto.recovery import Mode, Policy, Scope

# Upstream counts scheduling cycles, each of a second.
_ESCALATE_S = 12
_HOLD_BEYOND_GRACE_S = 300
_CHIPS_OF_AN_A3 = 16
_MOST = 2**31 - 1
_MODES = {mode.value: mode for mode in Mode}
_ON_SUB_HEALTH = {FORCE_EXIT: Mode.FORCE, IGNORE: Mode.OFF}


def is_on(job: JobInfo, label: str) -> bool:
    return job.labels.get(label) == "on"


def policy_of(job: JobInfo, settings: AscendSettings, warnings: list[str]) -> Policy | None:
    """None if it has no `fault-scheduling`."""
    if (text := job.labels.get(names.FAULT_SCHEDULING)) is None:
        return None
    if text not in _MODES:
        warnings.append(_ignored(names.FAULT_SCHEDULING, text, "off, grace or force"))
    mode = _MODES.get(text, Mode.OFF)
    text = job.labels.get(names.RETRY_TIMES, "0")
    if (retries := whole_number(text, 0, _MOST)) is None:
        warnings.append(_ignored(names.RETRY_TIMES, text, "a whole number"))
    for label in names.POD_RESCHEDULING, names.PROCESS_RECOVERY, names.ELASTIC:
        if (text := job.labels.get(label, "off")) not in ("on", "off"):
            warnings.append(_ignored(label, text, "on or off"))
    scope = Scope.POD if is_on(job, names.POD_RESCHEDULING) else Scope.JOB
    block = whole_number(job.annotations.get(names.SP_BLOCK, ""), 1, _MOST)
    grace_s = settings.grace_over_time_s
    return Policy(
        mode,
        Scope.PROCESS if is_on(job, names.PROCESS_RECOVERY) else scope,
        retries or 0,
        on_mild=_ON_SUB_HEALTH.get(job.sub_health_strategy, Mode.GRACE),
        force_after_s=grace_s,
        cautious=False,
        hold_s=0 if is_on(job, names.ELASTIC) else grace_s + _HOLD_BEYOND_GRACE_S,
        led=True,
        escalate_s=_ESCALATE_S,
        chunk=max(1, block // _CHIPS_OF_AN_A3) if block else 0,
    )


def _ignored(label: str, text: str, wanted: str) -> str:
    if "|" in text:
        return f"label {label} is ignored: the job's PodGroup and pods differ in it ({text[:128]})"
    return f"label {label} is ignored: {text!r} is not {wanted}"
