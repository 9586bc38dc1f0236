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
from tbhandler.storage import open_storage
from tbhandler.summaries.stored import Stored

_TAG, _PLUGIN = "_tbhandler_/note", "tbhandler"
Note = dict[str, Any]


def write_note(bridge: Bridge, **facts: Any) -> None:
    run = None if bridge.session is None else bridge.session.run
    if run is not None and not run.closed:
        note = tensor_value(_TAG, _PLUGIN, json.dumps(facts).encode())
        run.write_own(bridge.step, {_TAG: Stored(note)})


def read_notes(bridge: Bridge) -> dict[str, list[Note]]:
    """By run, oldest first, for the runs that the bridge could continue. Each has its "step"."""
    # Opened for writing, a store first gets what a dead process left in the spool.
    storage = open_storage(bridge.setup.options.model_dir, writing=True)
    try:
        return {
            run: [
                json.loads(value.tensor.string_val[0]) | {"step": event.step}
                for source in storage.sources(f"{LOGS}/{run}")
                for event in read_events(source)
                for value in event.summary.value
                if value.tag == _TAG and value.tensor.string_val
            ]
            for run in versions(storage, LOGS, bridge.setup.options.tensorboard_run)
        }
    finally:
        storage.close()
