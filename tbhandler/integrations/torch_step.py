"""What the bridges to PyTorch frameworks all observe of a training step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.first_call import FirstCall
from tbhandler.message import WEIGHT_SUMMARIES
from tbhandler.summaries.graph import Graph
from tbhandler.summaries.weights import model_tensors, weight_summaries


class TorchStep:
    """Gives a bridge the weights, gradients, learning rates and values of its current step.

    It holds only references until the step is due, so it reads nothing from the device.
    """

    def __init__(self, bridge: Bridge, model: Any) -> None:
        self.model = model
        self._bridge = bridge
        self._first_call: FirstCall | None = FirstCall(model)
        self._batches: list[Mapping[str, Any]] = []
        self._rates: dict[int, list[Any]] = {}
        self._gradients: dict[int, Any] = {}
        bridge.subject, bridge.scalars, bridge.weights = model, self._scalars, self._weights

    def begin(self, step: int, *, is_last: bool = False) -> bool:
        self._batches, self._gradients = [], {}
        return self._bridge.begin(step, is_last=is_last)

    def after_batch(self) -> None:
        """The first batch shows the model's graph, and the model itself if that is unknown."""
        if self._first_call is None:
            return
        graphs, self._first_call = self._first_call.finish(), None
        if graphs and self.model is None:
            self.model = self._bridge.subject = graphs[0].model
        if graphs and self._bridge.logs_graph:
            # Every worker traces, since a sharded model's pass needs them all.
            self._bridge.write_graph(next(filter(_traces, graphs), graphs[0]))

    def close(self) -> None:
        if self._first_call is not None:
            self._first_call.finish()

    def add_batch(self, values: Mapping[str, Any]) -> None:
        """A step's value is the mean over the batches that it accumulates."""
        self._batches.append(values)

    def before_update(self, optimizer: Any) -> None:
        groups = optimizer.param_groups
        self._rates[id(optimizer)] = [group.get("lr") for group in groups]
        if self._bridge.wants(WEIGHT_SUMMARIES):
            for weight in (w for group in groups for w in group["params"] if w.grad is not None):
                self._gradients[id(weight)] = weight.grad.detach().to("cpu", copy=True)

    def _scalars(self) -> dict[str, Any]:
        by_tag = defaultdict(list)
        for batch in self._batches:
            for tag, value in batch.items():
                by_tag[tag].append(value)
        rates = [rate for rates in self._rates.values() for rate in rates]
        scalars = {"learning_rate": rates[0]} if rates and rates[0] is not None else {}
        for index, rate in enumerate(rates):
            if rate is not None and rate is not rates[0] and rate != rates[0]:
                scalars[f"learning_rate/{index}"] = rate
        return scalars | {t: sum(v) / len(v) if len(v) > 1 else v[0] for t, v in by_tag.items()}

    def _weights(self) -> dict[str, Any]:
        weights = {} if self.model is None else model_tensors(self.model)[0]
        gradients = {name: self._gradients.get(id(weight)) for name, weight in weights.items()}
        return weight_summaries(weights, gradients)


def _traces(graph: Graph) -> bool:
    with suppress(Exception):  # reported if it is written all the same
        return bool(graph.serialized)
    return False


def numbers_in(values: Mapping[Any, Any]) -> dict[str, Any]:
    """The single numbers among a step's outputs, which may hold predictions too."""
    return {
        str(tag): value.detach() if isinstance(value, torch.Tensor) else value
        for tag, value in values.items()
        if isinstance(value, int | float) or getattr(value, "shape", None) == ()
    }
