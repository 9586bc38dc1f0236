"""Asking a sender for collections of summaries, and reading its answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tbhandler.protocol.message import TF_SUMMARIES, IterationMessage
from tbhandler.protocol.sender import Sender
from tbhandler.summaries.stored import unpack


def ask_for(collections: Iterable[str], sender: Sender, message: IterationMessage) -> None:
    """A sender need not have the heavy collections, and is not asked for empty ones."""
    if not hasattr(sender, "outputs_collector"):
        return
    for collection in collections:
        try:
            variables = sender.outputs_collector.variables(collection)
        except Exception:
            if collection == TF_SUMMARIES:
                raise
            continue
        is_empty = variables is None or (type(variables) is dict and not variables)
        if not is_empty or (collection == TF_SUMMARIES and not _hands_over(message)):
            message.ops_to_run[collection] = variables


def answer_to(collections: Iterable[str], message: IterationMessage) -> dict[str, Any]:
    """By flat tag. An answer that cannot be read stands as an error under its collection's name."""
    outputs = message.current_iter_output
    if not isinstance(outputs, Mapping):
        outputs = {}
    values: dict[str, Any] = {}
    for collection in collections:
        try:
            if collection in outputs:
                values.update(unpack(outputs[collection]))
            elif collection == TF_SUMMARIES and not _hands_over(message):
                raise ValueError(
                    f"the sender gave none at step {message.current_iter}; expected "
                    f"current_iter_output[{collection!r}] or step_values in its message"
                )
        except Exception as error:
            values[collection] = error
    return values


def _hands_over(message: IterationMessage) -> bool:
    return message.step_values is not None or message.epoch_values is not None
