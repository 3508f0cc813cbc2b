"""A resource manager that a script drives."""

from collections.abc import Mapping

from corral_mock.eviction_changes import EvictionChanges
from corral_mock.fault_changes import FaultChanges
from corral_mock.outcome import Allocation, Release


class ResourceManager(FaultChanges, EvictionChanges):
    """Plain methods buffer changes; `sync` sends them and returns what came of them.

    It is the record: `reconnect` replays everything, including what changed while there was no
    connection. The core is the judge of changes, so a bad one comes back in `Outcome.rejected`.
    Ids are unique across partitions. Only one task at a time may await its methods.
    """

    @property
    def allocations(self) -> Mapping[tuple[str, str], Allocation]:
        """What is running and not leaving, by (application, key)."""
        return self._record.allocations

    @property
    def pending(self) -> Mapping[tuple[str, str], int]:
        """How many allocations each ask still waits for, by (application, key)."""
        return self._record.pending

    @property
    def states(self) -> Mapping[str, str]:
        """The state of each live application, and of the last thousand that finished."""
        return self._record.states

    @property
    def leaving(self) -> Mapping[tuple[str, str], Release]:
        """Releases that the core has begun and that are not confirmed, by (application, key)."""
        return self._record.leaving.releases

    @property
    def nominated(self) -> Mapping[tuple[str, str], list[str]]:
        """The nodes on which room is held for each ask while its victims leave."""
        asks = self._record.asks
        return {name: list(ask.nominated) for name, ask in asks.items() if ask.nominated}
