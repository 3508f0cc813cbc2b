"""Refusing a change to either ConfigMap that would leave the two unusable."""

from collections.abc import Mapping

from corral_k8s.admission.review import Verdict
from corral_k8s.admission.rules import read_rules
from corral_k8s.configuration import ConfigCheck
from corral_k8s.objects import ConfigMap
from corral_k8s.settings import CONFIG_MAPS, BadConfigError, overlay, queue_config, read_settings


def keys_of(maps: Mapping[str, ConfigMap]) -> dict[str, str]:
    """`maps` are by name. Raises BadConfigError."""
    return overlay(maps[name] for name in CONFIG_MAPS if name in maps)


def judge(new: ConfigMap, stored: Mapping[str, ConfigMap], check: ConfigCheck) -> Verdict:
    warnings: list[str] = []
    fault = _fault({**stored, new.metadata.name: new}, check, warnings)
    # Otherwise one that got in unchecked would freeze the other, and its own metadata.
    if fault and fault == _fault(stored, check, []):
        return Verdict(warnings=[f"the config is still invalid: {fault}"])
    return Verdict(warnings=warnings, refusal=fault and f"the config is invalid: {fault}")


def _fault(maps: Mapping[str, ConfigMap], check: ConfigCheck, warnings: list[str]) -> str:
    try:
        keys = keys_of(maps)
        read_rules(keys, warnings)
    except BadConfigError as error:
        return str(error)
    name, text = queue_config(keys, read_settings(keys, warnings).policy_group, warnings)
    return check(text, name)
