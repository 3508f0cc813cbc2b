"""Writes a pod's choice of volumes, and waits until its claims are bound."""


class VolumeBindError(Exception):
    """The pod's claims were not bound. Forget the pod's choice and schedule it again."""
