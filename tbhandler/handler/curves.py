"""Writing points into a run, so that each tag's steps rise and no point hides another."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tbhandler.common.errors import SummaryError, log
from tbhandler.common.warnings import Warnings
from tbhandler.handler.points import Point
from tbhandler.runs.phases import TRAIN
from tbhandler.runs.run import Run


class Curves:
    """A point that is written stands.

    A later one for its tag and step is left out. One that would repeat or hide an earlier
    attempt's, such as a checkpoint's score, goes to `<tag>/2`, `<tag>/3` and so on.
    """

    def __init__(self, run: Run, warnings: Warnings) -> None:
        self._run = run
        self._warnings = warnings
        self._written: dict[str, _Written] = defaultdict(_Written)  # by folder

    def put(self, phase: str, point: Point, may_repeat: bool = False) -> None:
        step, values, written = point.step, point.values, self._written[phase]
        if not values:
            return
        if written.highest_step is None:
            written.highest_step = max(self._run.earlier_steps(phase).values(), default=-math.inf)
        if step <= written.highest_step:
            values = self._without_repeats(phase, step, self._apart(phase, point), may_repeat)
        else:
            written.highest_step = step
        self._write(phase, step, values, point.wall_time)

    def numbered(self, folder: str, step: int, values: dict[str, Any]) -> dict[str, Any]:
        """Under tags that have no point yet at this step or later, so that none is left out."""
        last_steps = {**self._run.earlier_steps(folder), **self._written[folder].last_steps()}
        return _renamed(values, lambda tag: last_steps.get(tag, -math.inf) >= step)

    def put_on_other_axis(self, folder: str, point: Point) -> None:
        """There a step may well come again, and only one that goes back needs another tag."""
        values = self.numbered(folder, point.step + 1, point.values)
        self._write(folder, point.step, values, point.wall_time)

    def warn_about(self, error: SummaryError) -> None:
        for tag, why in error.problems.items():
            self._warnings.once(("bad value", tag), str(SummaryError({tag: why})))

    def _write(self, folder: str, step: int, values: dict[str, Any], wall_time: float) -> None:
        tags = tuple(values)
        try:
            self._run.writer(folder).write(step, values, wall_time=wall_time)
        except SummaryError as error:
            self.warn_about(error)
            tags = tuple(tag for tag in tags if tag not in error.problems)
        self._written[folder].note(step, tags)

    def _apart(self, phase: str, point: Point) -> dict[str, Any]:
        if phase == TRAIN and point.step == self._run.initial_iter > 0:
            return point.values  # a loop that counts from zero does this step again
        earlier = self._run.earlier_steps(phase)
        return _renamed(point.values, lambda tag: earlier.get(tag, -math.inf) >= point.step)

    def _without_repeats(
        self, phase: str, step: int, values: dict[str, Any], may_repeat: bool
    ) -> dict[str, Any]:
        last_steps = self._written[phase].last_steps()
        fresh, unreported = {}, []
        for tag, value in values.items():
            if last_steps.get(tag, -math.inf) < step or isinstance(value, Exception):
                fresh[tag] = value
            elif not may_repeat and self._warnings.is_new(("repeat", phase, tag)):
                unreported.append(tag)
        if unreported:
            log.warning(
                "%s step %d is left out for %s, already written at step %d; "
                "give a tag one value a step, such as its batches' mean, at rising steps",
                *(phase, step, _listed(unreported), last_steps[unreported[0]]),
            )
        return fresh


class _Written:
    """The last step of each tag in one folder. A row of points with the same tags is noted once."""

    def __init__(self) -> None:
        self.highest_step: float | None = None  # of any attempt, once that has been looked up
        self._earlier: dict[str, int] = {}
        self._step = 0
        self._tags: tuple[str, ...] = ()

    def note(self, step: int, tags: tuple[str, ...]) -> None:
        if tags != self._tags:
            self.last_steps()
        self._step, self._tags = step, tags

    def last_steps(self) -> dict[str, int]:
        self._earlier.update(dict.fromkeys(self._tags, self._step))
        return self._earlier


def _renamed(values: dict[str, Any], is_taken: Callable[[str], bool]) -> dict[str, Any]:
    renamed = {}
    for tag, value in values.items():
        name, number = tag, 1
        while is_taken(name) or name in renamed or (name != tag and name in values):
            number += 1
            name = f"{tag}/{number}"
        renamed[name] = value
    return renamed


def _listed(tags: list[str]) -> str:
    more = f" and {len(tags) - 5} more" if len(tags) > 5 else ""
    return ", ".join(map(repr, tags[:5])) + more
