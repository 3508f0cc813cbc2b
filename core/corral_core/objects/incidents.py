"""What planner/faults.py knows of the exceptions in one partition's turns."""

from corral_core.objects.application import Application


class Incidents:
    __slots__ = ("beyond_repair", "caught", "half_placed", "stray_ns", "suspect")

    def __init__(self) -> None:
        self.caught: list[tuple[str, Exception]] = []  # With the application's id. To be taken.
        # Until then, a second exception that is no application's is one too many.
        self.stray_ns = 0
        # Of the one that is on its way up.
        self.suspect: Application | None = None
        self.half_placed = False
        self.beyond_repair = False
