"""Running a user's function on a model in mid-training, without changing that training."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tbhandler.common.trees import in_mappings_and_lists, leaves
from tbhandler.tensors.arrays import is_instance
from tbhandler.tensors.shards import is_dtensor


@contextmanager
def undisturbed(models: Any) -> Iterator[None]:
    """Evaluation mode, no gradients and a random state of its own, for a model or a tree of them.

    Modes, buffers and Keras's metrics are put back afterwards.
    """
    found = [leaf for _, leaf in leaves(models, in_mappings_and_lists)]
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            in_use = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            undo.enter_context(torch.random.fork_rng(in_use))
            undo.enter_context(torch.no_grad())
        for model in found:
            if is_instance(model, "torch.nn", "Module"):
                _keep_torch_state(model, undo)
            if is_instance(model, "keras", "Model"):
                _keep_keras_state(model, undo)
        yield


def _keep_torch_state(model: Any, undo: ExitStack) -> None:
    for module in model.modules():
        undo.callback(setattr, module, "training", module.training)
        module.training = False  # not `eval()`, in which some layers merge their weights
        for name, buffer in module.named_buffers(recurse=False):
            if not is_dtensor(buffer):
                undo.callback(_put_back, module, name, buffer, buffer.detach().clone())


def _put_back(module: Any, name: str, buffer: Any, before: Any) -> None:
    setattr(module, name, buffer)
    buffer.data.copy_(before)  # through `data`, so that a backward pass to come is not spoilt


def _keep_keras_state(model: Any, undo: ExitStack) -> None:
    """A call of `evaluate` zeroes the metrics, and one in training mode moves the rest."""
    copy = sys.modules["keras"].ops.copy
    is_frozen = {id(weight) for layer in _frozen_layers(model) for weight in layer.weights}
    moving = [v for v in model.non_trainable_variables if id(v) not in is_frozen]
    for variable in (*model.metrics_variables, *moving):
        undo.callback(variable.assign, copy(variable.value))


def _frozen_layers(model: Any) -> Iterator[Any]:
    for layer in getattr(model, "layers", ()):
        yield from _frozen_layers(layer) if layer.trainable else [layer]
