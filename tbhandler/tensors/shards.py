"""Tensors that are spread over a job's workers."""

from __future__ import annotations

import sys
from typing import Any


def is_dtensor(value: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(value, getattr(module, "DTensor", ()))


def is_sharded(value: Any) -> bool:
    """Whether reading it needs every worker. A Keras variable counts as its value."""
    value = value.value if hasattr(value, "trainable") and hasattr(value, "path") else value
    return is_dtensor(value) or _is_on_other_hosts(value)


def whole(value: Any) -> Any:
    """All of a sharded tensor. Every worker must ask for the same ones, in the same order."""
    if is_dtensor(value):
        return value.detach().full_tensor()
    if _is_on_other_hosts(value):
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(value, tiled=True)
    return value


def _is_on_other_hosts(value: Any) -> bool:
    is_jax = isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))
    return is_jax and not value.is_fully_addressable and not value.is_fully_replicated
