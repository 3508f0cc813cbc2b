"""Searches for victims that have failed. None is made again until something has changed."""

from collections.abc import Hashable

from corral_core.objects.application import Application

Failure = tuple[str, int]  # Its cause, and when time alone may change that, or else 0.


class Thwarted:
    """A `version` is the partition's, which rises with each change that could help."""

    def __init__(self) -> None:
        self.apps: dict[Application, int] = {}  # With the version at which each failed, in order.
        self.retried_ns = 0  # When they last looked.
        self._failures: dict[Hashable, Failure] = {}  # By kind of work.
        self._version = 0  # Of those.

    def add(self, app: Application, version: int, now_ns: int) -> None:
        if not self.apps:
            self.retried_ns = now_ns
        self.discard(app)
        self.apps[app] = version

    def discard(self, app: Application) -> None:
        self.apps.pop(app, None)

    def any_outdated(self, version: int) -> bool:
        return next(iter(self.apps.values()), version) != version

    def take_outdated(self, version: int, now_ns: int) -> list[Application]:
        self.retried_ns = now_ns
        found = [app for app, failed_at in self.apps.items() if failed_at != version]
        for app in found:
            del self.apps[app]
        return found

    def failures(self, version: int) -> dict[Hashable, Failure]:
        """Those that still stand. The caller adds to them."""
        if version != self._version:
            self._version = version
            self.forget_failures()
        return self._failures

    def forget_failures(self) -> None:
        self._failures.clear()
