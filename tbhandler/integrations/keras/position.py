"""Which run and step a Keras model has reached. Its checkpoints cannot say, so notes do."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from typing import Any

from keras import ops

from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.notes import Note, find_note, read_notes, write_note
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
        if bridge.run is not None:
            step = self.step_after(0)
            offset = step - self._optimizer_batches() // self._accumulation
            write_note(bridge, step, epoch=epochs_done, offset=offset, weights=fingerprint(model))

    def find_start(self, bridge: Bridge, model: Any, epoch: int, epoch_batches: int) -> str | None:
        """Work out the starting step. Returns the run that these weights came from, if known."""
        updates = self.step_after(0)
        if not (epoch or updates) or not bridge.setup.options.is_on:
            return None
        runs = read_notes(bridge)
        match = find_note(bridge, runs, weights=fingerprint(model))
        of_the_run = runs[match["run"]] if match else next(reversed(runs.values()), [])
        notes = [note for note in of_the_run if "epoch" in note]
        reached = [note for note in notes if note["epoch"] <= epoch or not epoch]
        if match and updates and updates == match["step"] - match.get("offset", 0):
            self._offset = match["step"] - updates
        elif updates:  # from the middle of an epoch
            self._offset = reached[-1]["offset"] if reached else 0
        elif match:  # compiled again; the best weights may have come back after later epochs
            at_epoch = [note["step"] for note in notes if note["epoch"] == epoch]
            self._offset = max(match["step"], *at_epoch[-1:], 0)
        else:
            last: Note = reached[-1] if reached else {"step": 0, "epoch": 0}
            unnoted_batches = (epoch - last["epoch"]) * epoch_batches
            self._offset = last["step"] + unnoted_batches // self._accumulation
        return match["run"] if match else None

    def _optimizer_batches(self) -> int:
        counters = [v for v in getattr(self._optimizer, "variables", ()) if v.name == "iteration"]
        return int(to_numpy(counters[0])) if counters else 0


def fingerprint(model: Any) -> str:
    """Of weights spread over the model and its very last, so that some are not frozen."""
    weights, checksum = model.weights, 0
    for weight in weights[:: -(len(weights) // _SAMPLED_WEIGHTS + 1)]:
        is_large = math.prod(weight.shape) > _SAMPLED_NUMBERS
        sample = ops.ravel(weight.value)[:_SAMPLED_NUMBERS] if is_large else weight
        with suppress(TypeError):  # a weight that holds no numbers
            checksum = zlib.crc32(to_numpy(sample).tobytes(), checksum)
    return f"{checksum:08x}" if weights else ""
