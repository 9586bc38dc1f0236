"""A model's weights and gradients as summaries."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tbhandler.common.trees import in_mappings_and_lists, leaves
from tbhandler.summaries.graphs.nodes import UniqueNames
from tbhandler.summaries.histogram import Histogram
from tbhandler.tensors.arrays import to_numpy
from tbhandler.tensors.shards import is_sharded

SPLIT_WEIGHTS = "under FSDP1 or DeepSpeed, a worker has only shards of the weights and gradients"
_NORM_TAG = "gradient_norm"
_WRAPPERS = re.compile(r"_orig_mod\.|^module\.")  # what torch.compile and DDP add to names


def by_path(variables: Iterable[Any]) -> dict[str, Any]:
    """Keras or TensorFlow variables by name. A repeated name gets a number."""
    unique = UniqueNames()
    return {unique(getattr(v, "path", None) or v.name.removesuffix(":0")): v for v in variables}


def model_summaries(models: Any, gradients: Any) -> dict[str, Any]:
    """`weight_summaries` of a model, or of models or arrays in nested mappings or lists."""
    if _is_model(models):
        return weight_summaries(*model_tensors(models, gradients))
    if isinstance(models, Iterator):  # as from `parameters()` or `named_parameters()`
        listed = list(models)
        models = dict(listed) if listed and isinstance(listed[0], tuple) else listed
    weights, own_gradients = dict(leaves(models, in_mappings_and_lists)), {}
    for path, model in weights.items():
        if _is_model(model):
            weights[path], own_gradients[path] = model_tensors(model)
    if list(weights) == [""]:  # one array, or none
        weights = models
    return weight_summaries(weights, own_gradients if gradients is None else gradients)


def _is_model(value: Any) -> bool:
    return hasattr(value, "trainable_variables") or hasattr(value, "named_parameters")


def model_tensors(model: Any, gradients: Any = None) -> tuple[dict[str, Any], Any]:
    """The weights and gradients of a PyTorch, Keras or TensorFlow model, by name.

    A list of gradients goes with the trainable weights. A PyTorch model holds its own.
    """
    if hasattr(model, "trainable_variables"):
        weights = by_path(getattr(model, "weights", None) or model.variables)
        trainable = model.trainable_variables
    else:
        if _has_split_weights(model):
            raise ValueError(SPLIT_WEIGHTS)
        weights = {_WRAPPERS.sub("", name): weight for name, weight in model.named_parameters()}
        trainable = [weight for weight in weights.values() if weight.requires_grad]
        if gradients is None:
            gradients = [weight.grad for weight in trainable]
    if isinstance(gradients, list | tuple):
        by_id = dict(zip(map(id, trainable), gradients, strict=True))
        gradients = {name: by_id.get(id(weight)) for name, weight in weights.items()}
    return weights, gradients


def weight_summaries(weights: Any, gradients: Any) -> dict[str, Any]:
    """`weights/<name>`, `gradients/<name>` and `gradient_norm`, from nested mappings or lists.

    A gradient that is None, as a frozen layer's is, is left out. Gradients are counted now,
    because the optimizer is about to clear them. So are sharded weights, for which every worker
    must make this call.
    """
    summaries: dict[str, Any] = {
        tag: Histogram(weight).counted() if is_sharded(weight) else Histogram(weight)
        for tag, weight in _tensors_in(weights, "weights").items()
    }
    squares = []
    for tag, gradient in _tensors_in(gradients, "gradients").items():
        array = to_numpy(gradient)
        summaries[tag] = Histogram(array).counted()
        flat = array.ravel()
        squares.append(np.einsum("i,i->", flat, flat, dtype=np.float64))
    if squares:
        summaries[_NORM_TAG] = math.sqrt(sum(squares))
    return summaries


def without_overflow(summaries: dict[str, Any]) -> dict[str, Any]:
    """Under loss scaling, gradients that overflow were never applied, and mean nothing."""
    if math.isfinite(summaries.get(_NORM_TAG, 0)):
        return summaries
    return {tag: value for tag, value in summaries.items() if not tag.startswith("gradient")}


def _has_split_weights(model: Any) -> bool:
    kinds = {type(module).__name__ for module in model.modules()}
    is_zero_3 = any(hasattr(weight, "ds_id") for weight in model.parameters())
    return is_zero_3 or not kinds.isdisjoint(("FullyShardedDataParallel", "DeepSpeedEngine"))


def _tensors_in(tree: Any, prefix: str) -> dict[str, Any]:
    found = leaves(tree, in_mappings_and_lists, prefix)
    return {tag: tensor for tag, tensor in found if tensor is not None}
