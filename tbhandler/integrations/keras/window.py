"""Keras's metrics over the batches since the last point, not since the epoch began."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keras import ops

_LONGEST_VECTOR = 100


class MetricWindow:
    """A metric's state is sums, so a window's state is the difference between its two ends.

    All of it stays on the device.
    """

    def __init__(self) -> None:
        self._starts: list[list[Any]] = []  # of this window, for each metric; none means zeros
        self._holds_epoch = False

    def begin_epoch(self) -> None:
        self._holds_epoch = True

    def end_epoch(self, model: Any) -> None:
        """Keras is about to zero the sums, so the window's start moves down with them."""
        if self._holds_epoch:
            try:
                self._starts = [[-part for part in state] for state in self._states(model)]
            except Exception:  # a state that is no sum; `take` fails too, and that is reported
                self._starts = []
            self._holds_epoch = False

    def take(self, model: Any) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for metric, state in zip(model.metrics, self._states(model), strict=False):
            result = metric.stateless_result(state) if state else {}
            results |= result if isinstance(result, dict) else {metric.name: result}
        held = model.metrics if self._holds_epoch else ()
        self._starts = [[ops.copy(v.value) for v in metric.variables] for metric in held]
        return results

    def _states(self, model: Any) -> list[list[Any]]:
        if not self._holds_epoch:
            return [[-part for part in start] for start in self._starts]
        if not self._starts:
            return [[ops.copy(v.value) for v in metric.variables] for metric in model.metrics]
        return [
            [v.value - part for v, part in zip(metric.variables, start, strict=True)]
            for metric, start in zip(model.metrics, self._starts, strict=True)
        ]


def as_scalars(results: Mapping[str, Any]) -> dict[str, Any]:
    """A short vector, such as F1 by class, becomes `name/0`, `name/1` and so on."""
    scalars = {}
    for name, value in results.items():
        shape = tuple(getattr(value, "shape", ()))
        is_vector = len(shape) == 1 and 1 < shape[0] <= _LONGEST_VECTOR
        scalars[name] = dict(enumerate(ops.unstack(value))) if is_vector else value
    return scalars
