"""A model's weights and gradients as summaries."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tbhandler.common.trees import in_mappings_and_lists, leaves
from tbhandler.summaries.graphs.nodes import UniqueNames
from tbhandler.summaries.histogram import Histogram
from tbhandler.tensors.arrays import to_numpy

_WRAPPERS = re.compile(r"_orig_mod\.|^module\.")  # what torch.compile and DDP add to names


def by_path(variables: Iterable[Any]) -> dict[str, Any]:
    """Keras or TensorFlow variables by name. A repeated name gets a number."""
    unique = UniqueNames()
    return {unique(getattr(v, "path", None) or v.name.removesuffix(":0")): v for v in variables}


def model_summaries(model: Any, gradients: Any) -> dict[str, Any]:
    """`weight_summaries` of a model, or of arrays in nested mappings or lists."""
    if hasattr(model, "trainable_variables") or hasattr(model, "named_parameters"):
        return weight_summaries(*model_tensors(model, gradients))
    return weight_summaries(model, gradients)


def model_tensors(model: Any, gradients: Any = None) -> tuple[dict[str, Any], Any]:
    """The weights and gradients of a PyTorch, Keras or TensorFlow model, by name.

    A list of gradients goes with the trainable weights. A PyTorch model holds its own.
    """
    if hasattr(model, "trainable_variables"):
        weights = by_path(getattr(model, "weights", None) or model.variables)
        trainable = model.trainable_variables
    else:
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

    A gradient that is None, as a frozen layer's is, is left out. Gradients are copied now,
    because the optimizer is about to clear them.
    """
    summaries: dict[str, Any] = {
        tag: Histogram(weight) for tag, weight in _tensors_in(weights, "weights").items()
    }
    squares = []
    for tag, gradient in _tensors_in(gradients, "gradients").items():
        array = to_numpy(gradient)
        summaries[tag] = Histogram(array if array.flags.owndata else array.copy())
        flat = array.ravel()
        squares.append(np.einsum("i,i->", flat, flat, dtype=np.float64))
    if squares:
        summaries["gradient_norm"] = math.sqrt(sum(squares))
    return summaries


def _tensors_in(tree: Any, prefix: str) -> dict[str, Any]:
    found = leaves(tree, in_mappings_and_lists, prefix)
    return {tag: tensor for tag, tensor in found if tensor is not None}
