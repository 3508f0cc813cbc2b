"""Keeping retry counts, holds and a suspension over a restart."""

import logging

from corral_k8s.api import Client
from corral_k8s.recovery.config_maps import Mirror
from corral_proto.recovery import Machine, NewerStateError

log = logging.getLogger(__name__)

NAME = "corral-recovery"
KEY = "recovery.json"
_MOST_BYTES = 950 << 10


class Store(Mirror):
    def __init__(self, client: Client, namespace: str, machine: Machine) -> None:
        super().__init__(client, namespace, NAME, self._text)
        self._machine = machine
        self._left_out = 0

    async def load(self) -> dict[str, float]:
        """Fills the machine, and returns the storm that it was suspended for."""
        problems: list[str] = []
        storm, self.left_alone = {}, True
        try:
            if text := (await self.read()).get(KEY, "").strip():
                storm = self._machine.load(text, problems)
            self.left_alone = False
        except ValueError as error:
            self.left_alone = isinstance(error, NewerStateError)
            problems.append(f"all of it is ignored: {error}")
        for problem in problems:
            log.warning("in ConfigMap %s, %s", self.name, problem)
        return storm

    def _text(self) -> dict[str, str]:
        text, left_out = self._machine.save(_MOST_BYTES)
        if left_out > self._left_out:
            log.warning("a restart would lose %d recoveries, as %s is full", left_out, self.name)
        self._left_out = left_out
        return {KEY: text}
