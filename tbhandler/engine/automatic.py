"""The summaries that every application has without asking."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from tbhandler.engine.application import Application
from tbhandler.engine.state import local_value
from tbhandler.protocol.message import WEIGHT_SUMMARIES
from tbhandler.runs.phases import TRAIN
from tbhandler.summaries.weights import by_path, weight_summaries
from tbhandler.tensors.arrays import is_instance


class Outputs(dict[str, Any]):
    """A step's outputs by name, as a summary's function gets them."""

    gradients: Mapping[int, Any]  # by their variable's id


def add_automatic_summaries(app: Application, scalar_names: list[str]) -> list[str]:
    """Any handler can then ask for a step's numbers, the learning rates and the weights.

    Returns the numbers that are logged as they are, since no summary had taken their names.
    """
    collector, objects = app.outputs_collector, app.checkpoint_objects()
    optimizers = {n: o for n, o in objects.items() if is_instance(o, "keras", "Optimizer")}
    taken = set(collector.variables())
    plain_names = [name for name in dict.fromkeys(scalar_names) if name not in taken]
    for name in plain_names:
        collector.add(name, partial(_output, name))
    for name, optimizer in optimizers.items():
        tag = "learning_rate" if len(optimizers) == 1 else f"learning_rate/{name}"
        if tag not in taken and tag not in scalar_names:
            collector.add(tag, partial(_learning_rate, optimizer), phase=TRAIN)
    variables = {
        id(variable): variable
        for name, owner in objects.items()
        if name not in optimizers
        for variable in getattr(owner, "weights", None) or getattr(owner, "variables", [owner])
    }
    collector.add("", partial(_weights, by_path(variables.values())), WEIGHT_SUMMARIES)
    return plain_names


def _output(name: str, outputs: Outputs) -> Any:
    return outputs.get(name, {})


def _learning_rate(optimizer: Any, _: Outputs) -> Any:
    return local_value(optimizer.learning_rate)


def _weights(variables: Mapping[str, Any], outputs: Outputs) -> dict[str, Any]:
    return weight_summaries(
        {name: local_value(variable) for name, variable in variables.items()},
        {name: outputs.gradients.get(id(variable)) for name, variable in variables.items()},
    )
