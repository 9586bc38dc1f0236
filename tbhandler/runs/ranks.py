"""Whether this process is the one of its job that writes."""

from __future__ import annotations

import json
import os
import sys

from tbhandler.common.errors import ConfigError
from tbhandler.common.values import boolean, keyword

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK")


def detect_chief(is_chief: bool | str | None = None) -> bool:
    """True unless a framework says that this process is another worker of one job.

    A scheduler's variables are never read: the tasks of an array are separate jobs, and each
    must log. `is_chief` is the user's word on it, which settles the matter.
    """
    if (given := keyword("is_chief", is_chief, boolean, None)) is not None:
        return given
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    jax = sys.modules.get("jax")
    if jax and hasattr(jax.distributed, "is_initialized") and jax.distributed.is_initialized():
        return bool(jax.process_index() == 0)
    if _was_launched_as_a_worker():
        return all(os.environ.get(name, "0") == "0" for name in _RANK_VARIABLES)
    return _is_tensorflow_chief(os.environ.get("TF_CONFIG") or "{}")


def _was_launched_as_a_worker() -> bool:
    """By torchrun, Lightning, Fabric, Accelerate or DeepSpeed, before any process group exists."""
    has_peers = "MASTER_ADDR" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    return has_peers or "TORCHELASTIC_RUN_ID" in os.environ


def _is_tensorflow_chief(text: str) -> bool:
    try:
        config = json.loads(text)
        cluster, task = config.get("cluster"), config.get("task")
        if not cluster or not task or task["type"] == "evaluator":  # which is a job of its own
            return True
        chief_type = next((name for name in ("chief", "master") if name in cluster), "worker")
        return bool(task["type"] == chief_type and int(task.get("index", 0)) == 0)
    except (ValueError, AttributeError, KeyError) as error:
        raise ConfigError(f"TF_CONFIG is not a cluster's description in JSON: {error}") from error
