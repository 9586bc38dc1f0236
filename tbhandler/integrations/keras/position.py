"""Which run and step a Keras model has reached. Its checkpoints cannot say, so notes do."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from typing import Any

from keras import Optimizer, StatelessScope, ops

from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.notes import (
    Note,
    find_note,
    guess_run,
    read_notes,
    shapes_of,
    write_note,
)
from tbhandler.tensors.arrays import to_numpy

_SAMPLED_WEIGHTS, _SAMPLED_NUMBERS = 8, 16_384


class Position:
    """Counts batches on the host, and turns them into steps. A skipped update counts too.

    Every worker makes the same calls here, since reading a weight may need them all.
    """

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self.may_skip_updates = self._optimizer is not optimizer
        self._accumulation = getattr(self._optimizer, "gradient_accumulation_steps", None) or 1
        self._batches = self._optimizer_batches()  # before the current epoch
        self._noted_epoch = -1
        self._noted_weights: set[str] = set()
        self._offset = 0  # the steps that the optimizer has not counted

    def step_after(self, batches_of_epoch: int) -> int:
        return self._offset + (self._batches + batches_of_epoch) // self._accumulation

    def last_update_in(self, batches_of_epoch: int) -> int:
        """The index, in its epoch, of the last of these batches that completes a step."""
        return batches_of_epoch - 1 - (self._batches + batches_of_epoch) % self._accumulation

    def batches_run(self, at_most: int) -> int:
        """In this epoch, where a call runs several and the data may have ended within the last."""
        counted = 0 if self.may_skip_updates else self._optimizer_batches() - self._batches
        return counted if 0 < counted <= at_most else at_most

    def end_epoch(self, batches: int) -> int:
        """Returns its last step."""
        self._batches += batches
        return self.step_after(0)

    def note(self, bridge: Bridge, model: Any, epochs_done: int) -> None:
        """Once an epoch, and again for weights that no note has yet."""
        if bridge.run is None:
            return
        step, weights = self.step_after(0), fingerprint(model)
        if epochs_done != self._noted_epoch or weights not in self._noted_weights:
            self._noted_epoch = epochs_done
            self._noted_weights.add(weights)
            offset = step - self._optimizer_batches() // self._accumulation
            facts = {"weights": weights, "shapes": shapes_of(model.weights)}
            write_note(bridge, step, epoch=epochs_done, offset=offset, **facts)

    def find_start(self, bridge: Bridge, model: Any, epoch: int, epoch_batches: int) -> str | None:
        """Work out the starting step. Returns the run that goes on, if any."""
        updates = self.step_after(0)
        if not (epoch or updates) or not bridge.setup.options.is_on:
            return None

        def start_in(notes: list[Note]) -> tuple[int, bool]:
            notes = [note for note in notes if "epoch" in note]
            reached = [note for note in notes if note["epoch"] <= epoch or not epoch]
            last = reached[-1] if reached else {"step": 0, "epoch": 0, "offset": 0}
            if updates:
                step = last["offset"] + updates
            else:
                step = last["step"] + (epoch - last["epoch"]) * epoch_batches // self._accumulation
            return step, any(note["step"] == step for note in notes)

        runs = read_notes(bridge)
        match = find_note(bridge, runs, weights=fingerprint(model))
        run = match["run"] if match else guess_run(bridge, runs, shapes_of(model.weights), start_in)
        step, _ = start_in(runs[run] if run else [])
        if match and updates and updates == match["step"] - match.get("offset", 0):
            step = match["step"]
        elif match and not updates:  # compiled again, perhaps with an earlier epoch's best weights
            at_epoch = [note["step"] for note in runs[match["run"]] if note.get("epoch") == epoch]
            step = max([match["step"], *at_epoch[-1:]])
        self._offset = step - updates
        return run

    def _optimizer_batches(self) -> int:
        counters = _counters(self._optimizer)
        return int(to_numpy(counters[0])) if counters else 0


def optimizers_of(model: Any) -> dict[str, Any]:
    """By attribute. A GAN keeps its own, and leaves the one that `compile` made unused."""
    own = {
        name: value
        for name, value in vars(model).items()
        if isinstance(value, Optimizer) and value is not model.optimizer
    }
    is_unused = model.optimizer is None or (own and not int(to_numpy(model.optimizer.iterations)))
    return own if is_unused else {"": model.optimizer} | own


def learning_rate(optimizer: Any, batches_ahead: int) -> Any:
    """The one that it will use after so many more batches."""
    if not batches_ahead:
        return optimizer.learning_rate
    with StatelessScope([(each, each.value + batches_ahead) for each in _counters(optimizer)]):
        return optimizer.learning_rate


def _counters(optimizer: Any) -> list[Any]:
    return [each for each in getattr(optimizer, "variables", ()) if each.name == "iteration"]


def fingerprint(model: Any) -> str:
    """Of weights spread over the model and its very last, so that some are not frozen."""
    weights, checksum = model.weights, 0
    for weight in weights[:: -(len(weights) // _SAMPLED_WEIGHTS + 1)]:
        is_large = math.prod(weight.shape) > _SAMPLED_NUMBERS
        sample = ops.ravel(weight.value)[:_SAMPLED_NUMBERS] if is_large else weight
        with suppress(TypeError):  # a weight that holds no numbers
            checksum = zlib.crc32(to_numpy(sample).tobytes(), checksum)
    return f"{checksum:08x}" if weights else ""
