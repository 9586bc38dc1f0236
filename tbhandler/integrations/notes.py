"""What a bridge must remember for a resume, where the framework's checkpoint has no room for it.

Notes are events in the run's own folder, so they last and travel as the logs do.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from tbhandler.events.reader import read_events
from tbhandler.events.resume import EarlierEvents
from tbhandler.events.values import tensor_value
from tbhandler.integrations.bridge import Bridge
from tbhandler.runs.claims import LOGS, versions
from tbhandler.runs.phases import TRAIN
from tbhandler.storage import writing_to
from tbhandler.summaries.stored import Stored

_TAG, _PLUGIN = "_tbhandler_/note", "tbhandler"
Note = dict[str, Any]


def write_note(bridge: Bridge, step: int, **facts: Any) -> None:
    if bridge.run is not None and not bridge.run.closed:
        note = tensor_value(_TAG, _PLUGIN, json.dumps(facts).encode())
        bridge.run.write_own(step, {_TAG: Stored(note)})


def read_notes(bridge: Bridge) -> dict[str, list[Note]]:
    """By run, oldest first, for the runs that the bridge could continue.

    Each also has its "run" and "step".
    """
    options = bridge.setup.options
    if not options.is_on:
        return {}
    # Opened for writing, a store first gets what a dead process left in the spool.
    with writing_to(options.model_dir) as storage:
        return {
            run: [
                json.loads(value.tensor.string_val[0]) | {"run": run, "step": event.step}
                for source in storage.sources(f"{LOGS}/{run}")
                for event in read_events(source)
                for value in event.summary.value
                if value.tag == _TAG and value.tensor.string_val
            ]
            for run in versions(storage, LOGS, options.tensorboard_run)
        }


def find_note(bridge: Bridge, runs: dict[str, list[Note]], **facts: Any) -> Note | None:
    """The latest note with these facts, from the bridge's own run if that has one."""
    own_run = (bridge.reference or "").partition("/")[0]
    for notes in (runs.get(own_run, []), *reversed(runs.values())):
        for note in reversed(notes):
            if all(fact != "" and note.get(name) == fact for name, fact in facts.items()):
                return note
    return None


def guess_run(
    bridge: Bridge,
    runs: dict[str, list[Note]],
    shapes: str,
    start_in: Callable[[list[Note]], tuple[int, bool]],
) -> str | None:
    """For weights that no note knows: the newest run of such a model that got so far, if any.

    `start_in` takes a run's notes, and says at which step we would start there and whether the
    run had other weights at that step. Then its later points are not ours to supersede.
    """
    options = bridge.setup.options
    for run, notes in reversed(runs.items()):
        if any(note.get("shapes", shapes) != shapes for note in notes):
            continue
        with writing_to(options.model_dir) as storage:
            points = EarlierEvents(storage.sources(f"{LOGS}/{run}/{TRAIN}")).standing_steps
        last_step = max(points.values(), default=0)
        step, had_other_weights = start_in(notes)
        if last_step > step and had_other_weights:
            return None
        if last_step > step:
            bridge.warnings.once(
                "guessed run",
                f"nothing says which run these weights came from, so run {run} goes on from step "
                f"{step} and its later points are superseded; tensorboard_run names another run",
            )
        if last_step > step - options.tensorboard_every_n:  # a kill may have cost its last window
            return run
    return None


def shapes_of(weights: Iterable[Any]) -> str:
    """Tells one model from another."""
    return f"{zlib.crc32(repr([tuple(weight.shape) for weight in weights]).encode()):08x}"
