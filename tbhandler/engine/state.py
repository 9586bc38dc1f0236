"""An application's variables by name, and putting saved values into them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tbhandler.common.errors import ConfigError, log
from tbhandler.summaries.weights import by_path
from tbhandler.tensors.arrays import is_instance

_WEIGHTS, _OPTIMIZERS = "weights/", "optimizers/"


def variables_of(objects: Mapping[str, Any]) -> dict[str, Any]:
    """By `weights/<object>/<path>` and `optimizers/<object>/<path>`.

    A learning rate is left out, so that the INI file's stands after a resume.
    """
    named = {}
    for name, owner in objects.items():
        if not hasattr(owner, "variables"):
            named[_WEIGHTS + name] = owner
            continue
        kind = _OPTIMIZERS if is_instance(owner, "keras", "Optimizer") else _WEIGHTS
        for path, variable in by_path(owner.variables).items():
            if kind == _WEIGHTS or variable.name != "learning_rate":
                named[f"{kind}{name}/{path}"] = variable
    return named


def local_value(variable: Any) -> Any:
    """This worker's copy. Reading a distributed variable itself may need every worker."""
    value = variable.value if is_instance(variable, "keras", "Variable") else variable
    return getattr(value, "values", [value])[0]


def snapshot(objects: Mapping[str, Any]) -> dict[str, np.ndarray]:
    arrays = {key: np.asarray(local_value(v).numpy()) for key, v in variables_of(objects).items()}
    # NumPy cannot store bfloat16.
    return {key: a.astype(np.float32) if a.dtype.kind == "V" else a for key, a in arrays.items()}


def resume(objects: Mapping[str, Any], saved: Mapping[str, np.ndarray], source: str) -> None:
    """Every weight must fit. An optimizer takes what fits: a layer may have been (un)frozen."""
    variables = variables_of(objects)
    fitting = {key for key, variable in variables.items() if _fits(variable, saved.get(key))}
    for key in variables.keys() - fitting:
        if key.startswith(_WEIGHTS) and not _is_random_state(key):
            raise ConfigError(
                f"{source} has nothing that fits {key.removeprefix(_WEIGHTS)}; "
                "to start a changed model from its weights, use init_from"
            )
    for key in fitting:
        variables[key].assign(saved[key].astype(_numpy_type(variables[key])))


def warm_start(objects: Mapping[str, Any], saved: Mapping[str, np.ndarray], source: str) -> None:
    """Load each layer whose weights all fit, and list the others."""
    endings = defaultdict(list)
    for key in saved:
        if key.startswith(_WEIGHTS):
            for ending in _endings(key):
                endings[ending].append(key)
    layers = defaultdict(list)
    for key, variable in variables_of(objects).items():
        if key.startswith(_WEIGHTS) and not _is_random_state(key):
            # The layer may now be inside another model, so its path need only end alike.
            matches = next((endings[ending] for ending in _endings(key) if ending in endings), [])
            value = saved[matches[0]] if len(matches) == 1 else None
            layer = key.removeprefix(_WEIGHTS)
            layers[layer.rpartition("/")[0] or layer].append((variable, value))
    unfit = [name for name, pairs in layers.items() if not all(_fits(*pair) for pair in pairs)]
    if len(unfit) == len(layers):
        raise ConfigError(f"{source} fits none of the layers: {', '.join(unfit)}")
    if unfit:
        log.warning(
            "%s does not fit these layers, which start afresh: %s", source, ", ".join(unfit)
        )
    for name in layers.keys() - unfit:
        for variable, value in layers[name]:
            variable.assign(np.asarray(value, _numpy_type(variable)))


def _endings(key: str) -> list[str]:
    """From the whole path down to `layer/variable`."""
    parts = key.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts) - 1)]


def _fits(variable: Any, value: np.ndarray | None) -> bool:
    return value is not None and tuple(variable.shape) == value.shape


def _is_random_state(key: str) -> bool:
    return "seed_generator" in key


def _numpy_type(variable: Any) -> Any:
    return local_value(variable).dtype.as_numpy_dtype
