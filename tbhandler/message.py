"""What an engine and its handlers tell each other about one iteration."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

TRAIN, VALID, INFER = "training", "validation", "inference"

# The collections that a handler can ask for.
TF_SUMMARIES = "summaries"
HEAVY_SUMMARIES = "heavy_summaries"
WEIGHT_SUMMARIES = "weight_summaries"


@dataclass
class IterationMessage:
    """Handlers fill `ops_to_run` by collection; the sender answers in `current_iter_output`.

    `current_iter` counts training steps, and validation repeats the step that it follows.
    `is_last` marks a training's last step, or a validation round's last batch. `ends_epoch`
    marks a step that carries an epoch's results. A handler sets `should_stop` to end training.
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

    @property
    def is_training(self) -> bool:
        return self.phase == TRAIN

    @property
    def is_validation(self) -> bool:
        return self.phase == VALID

    @property
    def is_inference(self) -> bool:
        return self.phase == INFER
