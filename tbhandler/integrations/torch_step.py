"""What the bridges to PyTorch frameworks all observe of a training step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.first_call import FirstCall
from tbhandler.integrations.session import Session
from tbhandler.protocol.message import TF_SUMMARIES, WEIGHT_SUMMARIES
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.weights import model_tensors


class TorchStep:
    """Gathers a step's values, learning rates and gradients, and gives them to the session.

    It reads nothing from the device unless the step is due for its weights.
    """

    def __init__(self, bridge: Bridge, session: Session, model: Any) -> None:
        self.model = model
        self.is_open = False
        self.is_due = False
        self._bridge = bridge
        self._session = session
        self._first_step = bridge.step
        self._first_call: FirstCall | None = FirstCall(model)
        self._is_last = self._keeps_gradients = False
        self._batches: list[Mapping[str, Any]] = []
        self._rates: dict[int, list[Any]] = {}
        self._gradients: dict[int, Any] = {}

    def begin(self, *, is_last: bool = False) -> None:
        """Before each batch. The batches up to the next `finish` make one step."""
        if not self.is_open:
            self.is_open, self._batches, self._gradients = True, [], {}
        due = self._session.due(self._bridge.step + 1, is_last=is_last)
        self.is_due, self._keeps_gradients = TF_SUMMARIES in due, WEIGHT_SUMMARIES in due
        self._is_last = is_last

    def finish(self, epoch: int | None) -> None:
        self.is_open = False
        self._bridge.step += 1
        self._session.step(
            self._bridge.step,
            self._scalars(),
            epoch=epoch,
            is_last=self._is_last,
            model=self.model,
            gradients=self._named_gradients(),
        )

    def after_batch(self) -> None:
        """The first batch shows the model's graph, and the model itself if that is unknown."""
        if self._first_call is None:
            return
        graphs, self._first_call = self._first_call.finish(), None
        options = self._bridge.setup.options
        if graphs and self.model is None:
            self.model = graphs[0].model
        if graphs and options.is_on and options.tensorboard_log_graph:
            # Every worker traces, since a sharded model's pass needs them all.
            self._session.write_graph(next(filter(_traces, graphs), graphs[0]))

    def close(self, *, completed: bool = False) -> None:
        if completed and self._bridge.step != self._first_step:
            self._session.summarise_last(self._bridge.step, self.model)
        if self._first_call is not None:
            self._first_call.finish()

    def add_batch(self, values: Mapping[str, Any]) -> None:
        """A step's value is the mean over the batches that it accumulates."""
        self._batches.append(values)

    def before_update(self, optimizer: Any) -> None:
        groups = optimizer.param_groups
        self._rates[id(optimizer)] = [group.get("lr") for group in groups]
        if self._keeps_gradients:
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

    def _named_gradients(self) -> dict[str, Any] | None:
        if self.model is None or not self._keeps_gradients:
            return None
        weights = model_tensors(self.model)[0]
        return {name: self._gradients.get(id(weight)) for name, weight in weights.items()}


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
