"""Which run and step a Keras model has reached. Its checkpoints cannot say, so notes do."""

from __future__ import annotations

import math
import zlib
from typing import Any

from keras import ops

from tbhandler.integrations.bridge import Bridge
from tbhandler.integrations.notes import read_notes, write_note
from tbhandler.tensors.arrays import to_numpy

_SAMPLED_WEIGHTS, _SAMPLED_NUMBERS = 8, 16_384


class Position:
    """Counts batches on the host, and turns them into steps."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self.accumulation = getattr(self._optimizer, "gradient_accumulation_steps", None) or 1
        self.batches = self._first_batches = self._optimizer_batches()
        self._offset = 0  # the steps before the last `compile`

    def step_after(self, more_batches: int = 0) -> int:
        return self._offset + (self.batches + more_batches) // self.accumulation

    def correct(self) -> None:
        """Ask the device, unless the model's own `train_step` uses other optimizers."""
        if (batches := self._optimizer_batches()) != self._first_batches:
            self.batches = batches

    def note(self, bridge: Bridge, model: Any, epochs_done: int) -> None:
        run = None if bridge.session is None else bridge.session.run
        if run is not None and run.is_chief:
            facts = {"epoch": epochs_done, "offset": self._offset, "weights": _fingerprint(model)}
            write_note(bridge, **facts)

    def settle(self, bridge: Bridge, model: Any, epoch: int, epoch_batches: int) -> str | None:
        """Work out the starting step. Returns the run that these weights came from, if known."""
        updates = self.step_after()
        if not (epoch or updates) or not bridge.setup.options.is_on:
            return None
        runs, weights = read_notes(bridge), _fingerprint(model)
        same = [(r, n) for r, notes in runs.items() for n in notes if n.get("weights") == weights]
        run, match = same[-1] if same and weights else (None, None)
        notes = [note for note in runs.get(run or ["", *runs][-1], []) if "epoch" in note]
        reached = [note for note in notes if note["epoch"] <= epoch or not epoch]
        if match and updates in (0, match["step"] - match["offset"]):
            steps = [match["step"]]
            if not updates and epoch:  # the best weights may have come back after later epochs
                steps += [note["step"] for note in notes if note["epoch"] == epoch][-1:]
            self._offset = max(steps) - updates
        elif updates:
            self._offset = reached[-1]["offset"] if reached else 0
        else:
            last = reached[-1] if reached else {"step": 0, "epoch": 0}
            self._offset = (
                last["step"] + (epoch - last["epoch"]) * epoch_batches // self.accumulation
            )
        return run

    def _optimizer_batches(self) -> int:
        counters = [v for v in getattr(self._optimizer, "variables", ()) if v.name == "iteration"]
        return int(to_numpy(counters[0])) if counters else 0


def _fingerprint(model: Any) -> str:
    """Of weights spread over the model and its very last, so that some are not frozen."""
    weights, checksum = model.weights, 0
    try:
        for weight in weights[:: -(len(weights) // _SAMPLED_WEIGHTS + 1)]:
            is_large = math.prod(weight.shape) > _SAMPLED_NUMBERS
            sample = ops.ravel(weight.value)[:_SAMPLED_NUMBERS] if is_large else weight
            checksum = zlib.crc32(to_numpy(sample).tobytes(), checksum)
    except Exception:  # they are spread over other hosts
        return ""
    return f"{checksum:08x}" if weights else ""
