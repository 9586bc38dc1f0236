"""What a sender and its handlers tell each other about one iteration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tbhandler.common.errors import MessageError
from tbhandler.common.steps import as_step
from tbhandler.runs.phases import TRAIN, VALID

INFER = "inference"  # a phase that is never logged

# The collections that a handler can ask for.
TF_SUMMARIES = "summaries"
HEAVY_SUMMARIES = "heavy_summaries"
WEIGHT_SUMMARIES = "weight_summaries"

Values = Mapping[str, Any]  # by tag: numbers, tensors, text, typed values, or more such mappings


class Message(Protocol):
    """The least that an engine's own message has. It may have any field of `IterationMessage`."""

    current_iter: int
    phase: str
    ops_to_run: dict[str, Any]
    current_iter_output: Any


@dataclass
class IterationMessage:
    """Handlers fill `ops_to_run` by collection; the sender answers in `current_iter_output`.

    What a sender has at hand anyway, it hands over unasked: every step's or batch's
    `step_values`, and an epoch's results as `epoch_values`.

    `current_iter` counts training steps, and validation repeats the step that it follows.
    `is_last` marks a training's last step, or a round's last batch. `ends_epoch` marks an
    epoch's end. A handler sets `should_stop` to end training.
    """

    current_iter: int = 0
    phase: str = TRAIN
    batch_size: float | None = None
    epoch: int | None = None
    is_last: bool = False
    ends_epoch: bool = False
    should_stop: bool = False
    ops_to_run: dict[str, Any] = field(default_factory=dict)
    current_iter_output: Any = None
    step_values: Values | None = None
    epoch_values: Values | None = None

    @property
    def is_training(self) -> bool:
        return self.phase == TRAIN

    @property
    def is_validation(self) -> bool:
        return self.phase == VALID

    @property
    def is_inference(self) -> bool:
        return self.phase == INFER


def checked_values(values: object) -> Values:
    if not isinstance(values, Mapping):
        raise MessageError(
            f"got a {type(values).__name__} as values, which is left out; "
            'expected a mapping from tag to value, such as {"loss": 0.5}'
        )
    return values


def complete(message: Message | None) -> IterationMessage:
    """Any sender's message, with every field and an `int` step. The two share `ops_to_run`."""
    if type(message) is IterationMessage:
        step = message.current_iter
        if type(step) is int and step.bit_length() < 64:
            return message
    if message is None:
        raise MessageError("a signal came with no message; expected iter_msg=")
    for name in ("current_iter", "phase"):
        if not hasattr(message, name):
            raise MessageError(f"a message has no attribute {name}, so its values are left out")
    return IterationMessage(
        current_iter=checked_step(message.current_iter),
        phase=message.phase,
        batch_size=getattr(message, "batch_size", None),
        epoch=getattr(message, "epoch", None),
        is_last=getattr(message, "is_last", False),
        ends_epoch=getattr(message, "ends_epoch", False),
        ops_to_run=getattr(message, "ops_to_run", {}),
        current_iter_output=getattr(message, "current_iter_output", None),
        step_values=getattr(message, "step_values", None),
        epoch_values=getattr(message, "epoch_values", None),
    )


def checked_step(step: object) -> int:
    try:
        return as_step(step)
    except ValueError as error:
        raise MessageError(f"{error}; such steps are left out", subject="bad step") from None
