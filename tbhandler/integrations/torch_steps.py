"""What the bridges to PyTorch frameworks all observe of a training step."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch

from tbhandler.integrations.bridge import Bridge
from tbhandler.protocol.message import Values
from tbhandler.summaries.graphs.watcher import GraphWatcher
from tbhandler.summaries.weights import (
    SPLIT_WEIGHTS,
    model_tensors,
    weight_summaries,
    without_overflow,
)
from tbhandler.tensors.shards import is_dtensor

_SAMPLES_OF_A_WEIGHT = 16


class TorchSteps:
    """The graph of the first step, and the learning rates and gradients of due ones.

    `is_split` says that each worker has only flat shards of the weights, as under FSDP1.
    """

    def __init__(
        self, bridge: Bridge, model: Any, *, may_watch: bool = True, is_split: bool = False
    ) -> None:
        options = bridge.setup.options
        self.model = model
        self.is_first = True
        self.is_scaled = False  # whether a loss scaler skips the updates that overflow
        self._bridge = bridge
        self._is_split = is_split
        self._watcher: GraphWatcher | None = None
        if options.is_on and (options.tensorboard_log_graph or model is None):
            self._watcher = GraphWatcher(model, may_watch=may_watch and not is_split)
        self._is_due = self._keeps_gradients = self._is_last = False
        self._optimizers: dict[int, Any] = {}  # in the order first seen
        self._rates: dict[int, list[tuple[Any, Any]]] = {}
        self._gradients: dict[int, Any] = {}
        self._hooks = ExitStack()

    def begin(self, *, is_last: bool = False) -> None:
        """Before each batch. The batches up to the next `finish` make one step."""
        bridge = self._bridge
        self._is_last = is_last
        self._is_due, is_heavy_due = bridge.due(bridge.step + 1, is_last=is_last)
        if not bridge.is_training:  # ignite's step is not known before its first batch
            self._is_due = is_heavy_due = True
        wants_gradients = bridge.setup.options.tensorboard_log_weights and not self._is_split
        self._keeps_gradients = is_heavy_due and wants_gradients
        for optimizer in self._optimizers.values() if self._is_due else ():
            self.note_rates(optimizer)  # also of one that sits this step out

    def stop_watching(self) -> None:
        """After a first pass. A model that was not given is the one module that it trained."""
        if self._watcher is not None:
            self._watcher.stop()
            roots = [root for root in self._watcher.roots.values() if _is_trained(root)]
            if self.model is None and len(roots) == 1:
                self.model = roots[0]

    def note_rates(self, optimizer: Any) -> None:
        self._optimizers.setdefault(id(optimizer), optimizer)
        if self._is_due:
            groups = [group for group in optimizer.param_groups if group.get("lr") is not None]
            self._rates[id(optimizer)] = [(g.get("name"), float(g["lr"])) for g in groups]

    def keep_gradients(self, optimizer: Any) -> None:
        """Just before an update, since the gradients may be gone after it."""
        for weight in weights_of(optimizer) if self._keeps_gradients else ():
            if weight.grad is not None:
                gradient = weight.grad.detach()
                copy = gradient.clone() if is_dtensor(gradient) else gradient.to("cpu", copy=True)
                self._gradients[id(weight)] = copy

    def unscale(self, optimizer: Any) -> None:
        """Inside `optimizer.step`. A fused optimizer gets its gradients scaled, with the scale."""
        scale = getattr(optimizer, "grad_scale", None)
        self.is_scaled |= hasattr(optimizer, "grad_scale")
        if scale is not None and self._gradients:
            for key in self._gradients.keys() & map(id, weights_of(optimizer)):
                self._gradients[key] /= float(scale)

    def keep_unscaled_gradients(self, optimizer: Any) -> None:
        self.keep_gradients(optimizer)
        self.unscale(optimizer)

    def call_inside(self, optimizer: Any, *, before: Any = None, after: Any = None) -> None:
        """If gradients are due, have this step's updates call a function with the optimizer."""
        if self._keeps_gradients:
            while hasattr(optimizer, "optimizer"):  # a framework's wrapper
                optimizer = optimizer.optimizer
            register = (
                optimizer.register_step_pre_hook if before else optimizer.register_step_post_hook
            )
            self._hooks.enter_context(register(lambda inner, *_: (before or after)(inner)))

    def finish(self, step: int, values: Values, epoch: int | None) -> None:
        bridge = self._bridge
        self.is_first = False
        if self._watcher is not None:
            watcher, self._watcher = self._watcher, None
            bridge.write_graph(watcher.graph())
        is_due, is_heavy_due = bridge.due(step, is_last=self._is_last)
        if is_due:
            rates = {t: r for t, r in self._named_rates().items() if not bridge.is_users(t)}
            values = rates | dict(values)
        bridge.advance(step, values, epoch=epoch, is_last=self._is_last)
        if is_heavy_due:
            self.summarise()
        if self._rates or self._keeps_gradients:
            self._rates, self._gradients = {}, {}
            self._hooks.close()

    def summarise(self) -> None:
        self._bridge.summarise(self._bridge.step, self.model, self._weight_summaries)

    def close(self) -> None:
        self._hooks.close()
        if self._watcher is not None:
            self._watcher.stop()

    def _weight_summaries(self) -> dict[str, Any]:
        if self._is_split:
            raise ValueError(SPLIT_WEIGHTS)
        if self.model is None:
            raise ValueError("it is not clear which module is the model; pass it as model=")
        weights, _ = model_tensors(self.model, {})
        gradients = {name: self._gradients.get(id(weight)) for name, weight in weights.items()}
        summaries = weight_summaries(weights, gradients)
        return without_overflow(summaries) if self.is_scaled else summaries

    def _named_rates(self) -> dict[str, float]:
        """A group without a name gets a curve only if its rate differs from the first's."""
        groups = [group for groups in self._rates.values() for group in groups]
        rates = {}
        for index, (name, rate) in enumerate(groups):
            if isinstance(name, str):
                rates[f"learning_rate/{name}"] = rate
            elif not index:
                rates["learning_rate"] = rate
            elif rate != groups[0][1]:
                rates[f"learning_rate/{index}"] = rate
        return rates


def weights_of(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def fingerprint(weights: Iterable[Any]) -> str:
    """Tells one state of a model from another, by a few numbers of each weight on this worker."""
    samples = []
    for weight in weights:
        if not torch.nn.parameter.is_lazy(weight) and not weight.is_meta:
            flat = (weight.to_local() if is_dtensor(weight) else weight).detach().flatten()
            samples.append(flat[:: len(flat) // _SAMPLES_OF_A_WEIGHT + 1].real.float().cpu())
    return f"{zlib.crc32(torch.cat(samples).numpy().tobytes()):08x}" if samples else ""


def _is_trained(module: Any) -> bool:
    return any(weight.requires_grad for weight in module.parameters())
