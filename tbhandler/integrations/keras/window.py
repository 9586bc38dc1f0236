"""Keras's metrics over the batches since the last point, not since the epoch began."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
from keras import ops

from tbhandler.summaries.gather import flatten
from tbhandler.summaries.transfer import fetch_numbers

_LONGEST_VECTOR = 100


class MetricWindow:
    """A metric's state is sums, so a window's state is the difference between its two ends.

    Plain means are worked out on the host, which is far cheaper than eager operations. For the
    rest, the metric's own `result` runs on the device.
    """

    def __init__(self) -> None:
        self._means: dict[str, Any] = {}
        self._others: list[Any] = []
        self._starts: dict[int, Any] = {}  # by the variable's id; none means zero
        self._holds_epoch = False

    def begin_epoch(self) -> None:
        self._holds_epoch = True

    def end_epoch(self, model: Any) -> None:
        """Keras is about to zero the sums, so the window's start moves down with them."""
        with suppress(Exception):  # a state that is no sum: `take` fails too, and is reported
            ends = self._ends(model)
            fetch_numbers(sums := {key: ends[key] for key in self._mean_keys()})
            self._starts = {k: self._starts.get(k, 0) - end for k, end in (ends | sums).items()}
        self._holds_epoch = False

    def take(self, model: Any, step_values: Mapping[str, Any]) -> dict[str, Any]:
        """The window's metrics, over the step's own values. All come in one transfer."""
        ends, results = self._ends(model), dict(step_values)
        for metric in self._others:
            state = [ends[id(v)] - self._starts.get(id(v), 0) for v in metric.variables]
            result = metric.stateless_result(state)
            results |= result if isinstance(result, dict) else {metric.name: result}
        numbers: dict[Any, Any] = flatten(
            as_scalars({name: value for name, value in results.items() if name not in self._means})
        )
        fetch_numbers(numbers := numbers | {key: ends[key] for key in self._mean_keys()})
        for name, mean in self._means.items():
            keys = id(mean.total), id(mean.count)
            ends |= {key: float(numbers.pop(key)) for key in keys}
            total, count = (ends[key] - self._starts.get(key, 0) for key in keys)
            numbers[name] = total / count if count else None
        self._starts = ends
        return numbers

    def _ends(self, model: Any) -> dict[int, Any]:
        if not self._means and not self._others:
            self._sort(model.metrics)  # they exist only after the first batch
        ends = {id(v): ops.copy(v.value) for metric in self._others for v in metric.variables}
        ends |= {id(v): v.value for mean in self._means.values() for v in (mean.total, mean.count)}
        return ends if self._holds_epoch else {key: end * 0 for key, end in ends.items()}

    def _mean_keys(self) -> list[int]:
        return [id(v) for mean in self._means.values() for v in (mean.total, mean.count)]

    def _sort(self, metrics: list[Any]) -> None:
        for metric in {id(metric): metric for metric in metrics if metric.variables}.values():
            parts = metric.metrics if metric.name == "compile_metrics" else [metric]
            names = [metric.name] if parts == [metric] else list(metric.result())
            is_plain = all(type(part).result is keras.metrics.Mean.result for part in parts)
            if is_plain and len(names) == len(parts):
                self._means.update(zip(names, parts, strict=True))
            else:
                self._others.append(metric)


def as_scalars(results: Mapping[str, Any]) -> dict[str, Any]:
    """A short vector, such as F1 by class, becomes `name/0`, `name/1` and so on."""
    scalars = {}
    for name, value in results.items():
        shape: Any = getattr(value, "shape", ())
        is_vector = len(shape) == 1 and 1 < shape[0] <= _LONGEST_VECTOR
        scalars[name] = dict(enumerate(ops.unstack(value))) if is_vector else value
    return scalars
