"""The scalars since the last due step, and which of them become points."""

from __future__ import annotations

import time
from collections.abc import Set
from typing import Any

from tbhandler.handler.means import Means
from tbhandler.handler.points import Point
from tbhandler.summaries.gather import gather
from tbhandler.tensors.transfer import fetch_numbers

SPEED_TAG = "steps_per_second"


class Window:
    """Keeps each step's scalars until a step is due, and then gives the points to write.

    A tag is steady if it came with every step of the window, at even spacing. Such a tag gets
    one point, at the window's last step. Any other tag keeps every point.
    """

    def __init__(self, initial_iter: int, *, measures_speed: bool) -> None:
        self.tags: set[str] = set()  # all that it was ever given
        self._initial_iter = initial_iter
        self._measures_speed = measures_speed
        self._points: list[Point] = []
        self._repeats: list[tuple[Point, dict[str, Any]]] = []  # more values for a tag and step
        self._has_tensors = False
        self._steady: set[str] = set()  # these two cover all points but the last
        self._unsteady: set[str] = set()
        self._last_due: Point | None = None
        self._undecided: list[Point] = []  # of steady tags that the due step has yet to give

    def add(
        self, step: int, scalars: dict[str, Any], is_due: bool, on_device: bool = False
    ) -> list[Point]:
        """Take one call's scalars, which become ours. Returns the points that are now certain."""
        self.tags.update(scalars)
        if on_device:
            self._has_tensors = True
        certain = self._decide(step, scalars) if self._undecided else []
        points = self._points
        if not points:
            is_due = is_due or self._was_due(step)
            points.append(Point(step, scalars, time.time()))
        elif points[-1].step == step:
            self._add_up(points[-1], scalars)
        else:
            self._note_tags(points[-1])
            points.append(Point(step, scalars, time.time()))
        return certain + self._settle() if is_due else certain

    def close(self) -> list[Point]:
        """The latest step is the last, and gives nothing more."""
        certain = self._settle() if self._points else []
        undecided, self._undecided = self._undecided, []
        return undecided + certain

    def _was_due(self, step: int) -> bool:
        return self._last_due is not None and self._last_due.step == step

    def _add_up(self, point: Point, scalars: dict[str, Any]) -> None:
        for tag, value in scalars.items():
            if tag in point.values:
                self._repeats.append((point, {tag: value}))
            else:
                point.values[tag] = value

    def _note_tags(self, finished: Point) -> None:
        """Done step by step, so that a due step has little left to do."""
        tags = finished.values.keys()
        if finished is self._points[0]:
            self._steady = set(tags)
        elif tags != self._steady:
            self._unsteady |= tags ^ self._steady
            self._steady.intersection_update(tags)

    def _settle(self) -> list[Point]:
        points, self._points = self._points, []
        if self._has_tensors or self._repeats:
            self._read(points)
        before, self._last_due = self._last_due, points[-1]
        if self._measures_speed and SPEED_TAG not in self.tags:
            _add_speed(points[-1], since=before or points[0])
        last = points.pop()
        if not points:
            return [last]
        unsteady, self._unsteady = self._unsteady, set()
        if not self._is_evenly_spaced(before, [point.step for point in points] + [last.step]):
            return [*points, last]
        if missing := self._steady.difference(last.values):
            self._undecided = _only(missing, points)
        return [*_only(unsteady, points), last] if unsteady else [last]

    def _read(self, points: list[Point]) -> None:
        """Fetch all from their devices, and average the values that share a tag and step."""
        repeats, self._repeats, self._has_tensors = self._repeats, [], False
        fetch_numbers(*(point.values for point in points), *(values for _, values in repeats))
        means: dict[int, Means] = {}
        for point, values in repeats:
            if point.step not in means:
                means[point.step] = Means()
                means[point.step].add(gather(point.values))
            means[point.step].add(gather(values))
        for point in points:
            if point.step in means:
                point.values.update(means[point.step].result())

    def _is_evenly_spaced(self, before: Point | None, steps: list[int]) -> bool:
        """The gap from the window before counts too, since any two steps alone look even."""
        if before is not None:
            steps = [before.step, *steps]
        elif len(steps) == 2:
            steps = [self._initial_iter, *steps]
        gap = steps[-1] - steps[-2]
        return steps == list(range(steps[-1] - gap * (len(steps) - 1), steps[-1] + 1, gap))

    def _decide(self, step: int, scalars: dict[str, Any]) -> list[Point]:
        """A further call at the due step shows a tag to be steady. A later step shows it is not."""
        undecided, self._undecided = self._undecided, []
        if not self._was_due(step):
            return undecided
        self._undecided = _only(undecided[0].values.keys() - scalars.keys(), undecided)
        return []


def _add_speed(point: Point, since: Point) -> None:
    steps, secs = point.step - since.step, point.wall_time - since.wall_time
    if steps > 0 and secs > 0:
        point.values[SPEED_TAG] = steps / secs


def _only(tags: Set[str], points: list[Point]) -> list[Point]:
    """The points that have any of these tags, with no others."""
    narrowed = []
    for point in points:
        if values := {tag: value for tag, value in point.values.items() if tag in tags}:
            narrowed.append(Point(point.step, values, point.wall_time))
    return narrowed
