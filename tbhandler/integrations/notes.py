"""What a bridge must remember for a resume, where the framework's checkpoint has no room for it.

Notes are events in the run's own folder, so they last and travel as the logs do.
"""

from __future__ import annotations

import json
from typing import Any

from tbhandler.events.reader import read_events
from tbhandler.events.values import tensor_value
from tbhandler.integrations.bridge import Bridge
from tbhandler.runs.claims import LOGS, versions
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
