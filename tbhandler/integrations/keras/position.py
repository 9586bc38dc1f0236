"""Which run and step a Keras model has reached. Its checkpoints cannot say, so notes do."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from typing import Any

from keras import Optimizer, ops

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

    def end_epoch(self, batches: int, at_most: int) -> int:
        """Returns its last step. Where a call runs several batches, the last may run any number."""
        if at_most > 0 and not self.may_skip_updates:
            counted = self._optimizer_batches() - self._batches
            batches = counted if 0 < counted <= at_most else batches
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
        counters = [v for v in getattr(self._optimizer, "variables", ()) if v.name == "iteration"]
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


def fingerprint(model: Any) -> str:
    """Of weights spread over the model and its very last, so that some are not frozen."""
    weights, checksum = model.weights, 0
    for weight in weights[:: -(len(weights) // _SAMPLED_WEIGHTS + 1)]:
        is_large = math.prod(weight.shape) > _SAMPLED_NUMBERS
        sample = ops.ravel(weight.value)[:_SAMPLED_NUMBERS] if is_large else weight
        with suppress(TypeError):  # a weight that holds no numbers
            checksum = zlib.crc32(to_numpy(sample).tobytes(), checksum)
    return f"{checksum:08x}" if weights else ""
