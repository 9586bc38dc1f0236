"""Writing points into a run, so that each tag's steps rise and none comes twice."""

from __future__ import annotations

import math
from typing import Any

from tbhandler.common.errors import SummaryError
from tbhandler.common.warnings import Warnings
from tbhandler.handler.points import Point
from tbhandler.runs.phases import PHASES
from tbhandler.runs.run import Run


class Curves:
    """A point that is written stands. A later one for its tag and step is left out."""

    def __init__(self, run: Run, warnings: Warnings) -> None:
        self._run = run
        self._warnings = warnings
        self._written = {phase: _Written() for phase in PHASES}

    def put(self, phase: str, point: Point, may_repeat: bool = False) -> None:
        step, values, written = point.step, point.values, self._written[phase]
        if step <= written.highest_step:
            values = self._without_repeats(phase, point, may_repeat)
        if not values:
            return
        tags = tuple(values)
        try:
            self._run.writer(phase).write(step, values, wall_time=point.wall_time)
        except SummaryError as error:
            self.warn_about(error)
            tags = tuple(tag for tag in tags if tag not in error.problems)
        written.note(step, tags)

    def warn_about(self, error: SummaryError) -> None:
        for tag, why in error.problems.items():
            self._warnings.once(("bad value", tag), str(SummaryError({tag: why})))

    def _without_repeats(self, phase: str, point: Point, may_repeat: bool) -> dict[str, Any]:
        last_steps, step = self._written[phase].last_steps(), point.step
        fresh, unreported = {}, []
        for tag, value in point.values.items():
            if last_steps.get(tag, step - 1) < step or isinstance(value, Exception):
                fresh[tag] = value
            elif not may_repeat and self._warnings.is_new(("repeat", phase, tag)):
                unreported.append(tag)
        if unreported:
            self._warnings.once(
                ("repeats", phase, unreported[0]),
                f"{phase} step {step} is left out for {_listed(unreported)}, already written at "
                f"step {last_steps[unreported[0]]}; give a tag one value a step, at rising steps",
            )
        return fresh


class _Written:
    """The last step of each tag in one phase. A row of points with the same tags is noted once."""

    def __init__(self) -> None:
        self.highest_step = -math.inf
        self._earlier: dict[str, int] = {}
        self._step = 0
        self._tags: tuple[str, ...] = ()

    def note(self, step: int, tags: tuple[str, ...]) -> None:
        if tags != self._tags:
            self.last_steps()
        self._step, self._tags = step, tags
        if step > self.highest_step:
            self.highest_step = step

    def last_steps(self) -> dict[str, int]:
        self._earlier.update(dict.fromkeys(self._tags, self._step))
        return self._earlier


def _listed(tags: list[str]) -> str:
    more = f" and {len(tags) - 5} more" if len(tags) > 5 else ""
    return ", ".join(map(repr, tags[:5])) + more
