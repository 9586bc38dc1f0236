"""What the handler passes on to be written or shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(slots=True)
class Point:
    """Values by flat tag, with the step and the time at which they came."""

    step: int
    values: dict[str, Any]
    wall_time: float


class Destination(Protocol):
    def put(self, phase: str, point: Point, may_repeat: bool = False) -> None:
        """With `may_repeat`, it is no one's mistake if some of its tags already have this step."""
