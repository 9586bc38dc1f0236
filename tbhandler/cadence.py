"""Which steps are due."""

from __future__ import annotations

import math
from typing import Any

from tbhandler.errors import ConfigError
from tbhandler.steps import as_step


class Cadence:
    """A step is due once `step // every_n` exceeds that of the last one written.

    For steps that rise by one, that is `step % every_n == 0`. It also serves steps that jump or
    stall. With `every_n` of zero or less, none is due.
    """

    def __init__(self, every_n: int, last_step: int) -> None:
        self.every_n = every_n
        self.next_step = math.inf
        self.mark_written(last_step)
        self.written_step: int | None = None

    def mark_written(self, step: int) -> None:
        self.written_step = step
        if self.every_n > 0:
            self.next_step = (step // self.every_n + 1) * self.every_n


def as_interval(name: str, value: Any) -> int:
    try:
        return as_step(value)
    except ValueError:
        raise ConfigError(f"{name} is {value!r}; expected a whole number of steps") from None
