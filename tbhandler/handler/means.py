"""The means of scalars that share a step, such as those of a validation round's batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tbhandler.common.errors import MessageError


class Means:
    """Each scalar's mean over the batches that gave it, weighted by their sizes."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}
        self._other_tags: set[str] = set()

    def add(self, gathered: Mapping[str, Any], batch_size: float | None = None) -> dict[str, Any]:
        """Count a batch in. Returns what has no mean, if this is the first batch to give it."""
        try:
            weight = 1.0 if batch_size is None else float(batch_size)
        except (TypeError, ValueError):
            message = f"batch_size is {batch_size!r}, so its batch is left out; expected a number"
            raise MessageError(message, subject="batch_size") from None
        others = {}
        for tag, value in gathered.items():
            if value is None or type(value) is float:
                sums = self._sums.setdefault(tag, [0.0, 0.0])
                if value is not None and weight > 0:
                    sums[0] += value * weight
                    sums[1] += weight
            elif tag not in self._other_tags:
                self._other_tags.add(tag)
                others[tag] = value
        return others

    def result(self) -> dict[str, float | None]:
        return {
            tag: total / weight if weight else None for tag, (total, weight) in self._sums.items()
        }
