"""The handler in a hand-written loop, with any framework or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tbhandler.integrations.bridge import Bridge
from tbhandler.message import HEAVY_SUMMARIES
from tbhandler.paths import PathLike
from tbhandler.runs import Run
from tbhandler.steps import as_initial_iter, as_step
from tbhandler.summaries.base import Summary
from tbhandler.summaries.gather import flatten
from tbhandler.summaries.weights import model_tensors, weight_summaries


class LoopLogger:
    """Logs a loop's results. `options` are those of every bridge, such as `tensorboard_every_n`.

    `initial_iter` is the last completed step, and `continues` the `reference` kept with it.

        with LoopLogger("out") as log:
            for step in range(1, 1001):
                log.training(step, {"loss": train_step()})
    """

    def __init__(
        self,
        model_dir: PathLike | None = None,
        initial_iter: int = 0,
        *,
        continues: str | None = None,
        graph: Any = None,
        **options: Any,
    ) -> None:
        self._bridge = bridge = Bridge(model_dir, **options)
        bridge.options.setdefault("tensorboard_log_weights", True)  # passing them is the request
        self._last_step = as_initial_iter(initial_iter)
        self._values: Mapping[str, Any] = {}
        bridge.start(self._last_step, continues)
        bridge.scalars = lambda: self._values
        if bridge.options.get("tensorboard_heavy_every_n") is not None:
            bridge.scalars = lambda: self._select(heavy=False)
            bridge.outputs_collector.add("", lambda _: self._select(heavy=True), HEAVY_SUMMARIES)
        bridge.write_graph(graph)
        self.run: Run | None = bridge.run
        self.reference = bridge.reference

    def training(
        self, step: int, values: Mapping[str, Any], *, weights: Any = None, gradients: Any = None
    ) -> None:
        """One step's results. They are read, and written, only if the step is due.

        `weights` is a model, or arrays in nested mappings or lists, as `gradients` are. A PyTorch
        model brings its own gradients, so call this before `zero_grad`.
        """
        self._send(step, values, weights, gradients, ends_epoch=False)

    def epoch(
        self,
        step: int,
        values: Mapping[str, Any],
        validation: Mapping[str, Any] | None = None,
        *,
        weights: Any = None,
        gradients: Any = None,
    ) -> None:
        """An epoch's results, which are always written. `step` may count epochs or steps."""
        self._send(step, values, weights, gradients, ends_epoch=True)
        if validation is not None:
            self.validation(step, validation)

    def validation(self, step: int, values: Mapping[str, Any]) -> None:
        """A validation round's final results, which are always written."""
        self._check_open()
        self._bridge.step = as_step(step)
        self._bridge.validate(values)

    def close(self) -> None:
        """Write the last step if it was not due, and let go of the run."""
        self._bridge.step = self._last_step
        self._bridge.stop(completed=True)

    def _send(
        self, step: int, values: Mapping[str, Any], weights: Any, gradients: Any, ends_epoch: bool
    ) -> None:
        self._check_open()
        bridge, self._last_step = self._bridge, as_step(step)
        self._values = {} if ends_epoch else values
        if bridge.begin(self._last_step, ends_epoch=ends_epoch):
            bridge.subject, bridge.weights = weights, lambda: _weight_summaries(weights, gradients)
        bridge.finish(values if ends_epoch else None)
        bridge.weights = dict  # by the time of `close`, these arrays may have been reused

    def _select(self, *, heavy: bool) -> dict[str, Any]:
        flat = flatten(self._values)
        return {tag: v for tag, v in flat.items() if isinstance(v, Summary | str) == heavy}

    def _check_open(self) -> None:
        if not self._bridge.is_training:
            raise ValueError("this LoopLogger is closed")

    def __enter__(self) -> LoopLogger:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _weight_summaries(weights: Any, gradients: Any) -> dict[str, Any]:
    if hasattr(weights, "trainable_variables") or hasattr(weights, "named_parameters"):
        weights, gradients = model_tensors(weights, gradients)
    return weight_summaries(weights, gradients)
