"""Which steps are due."""

from __future__ import annotations

from dataclasses import dataclass

Due = tuple[bool, bool]  # for scalars, and for heavy summaries: histograms, pictures and text
NOT_DUE: Due = (False, False)


@dataclass(frozen=True)
class Schedule:
    """A step is due if it reaches a multiple of N that the step `before` it had not.

    For steps that rise by one, that is `step % N == 0`. It also serves steps that jump. The last
    step and an epoch's end are due too. Heavy summaries may have an interval of their own, and
    then an epoch's end does not count for them. With an interval of zero or less, none is due.
    """

    every_n: int
    heavy_every_n: int | None = None

    @property
    def has_heavy(self) -> bool:
        return self.every_n > 0 and (self.heavy_every_n is None or self.heavy_every_n > 0)

    def due(self, before: int, step: int, is_last: bool = False, ends_epoch: bool = False) -> Due:
        every_n, heavy_n = self.every_n, self.heavy_every_n
        if every_n <= 0:
            return NOT_DUE
        scalars = is_last or ends_epoch or step // every_n > before // every_n
        if heavy_n is None:
            return scalars, scalars
        return scalars, heavy_n > 0 and (is_last or step // heavy_n > before // heavy_n)
