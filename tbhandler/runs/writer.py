"""A writer for a folder in a storage, where earlier attempts may have left their files."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tbhandler.common.warnings import Warnings
from tbhandler.events.file import EventFile
from tbhandler.events.resume import EarlierEvents
from tbhandler.runs.resume import Resume
from tbhandler.storage import Storage
from tbhandler.writing.outputs import Output
from tbhandler.writing.writer import Writer


class StoredWriter(Writer):
    """With `first_stale_step`, the folder's earlier points from that step on are superseded."""

    def __init__(
        self,
        storage: Storage,
        folder: str,
        warnings: Warnings,
        *,
        first_stale_step: int | None = None,
        outputs: Iterable[Output] = (),
        filename_suffix: str = "",
    ) -> None:
        self._sources = storage.sources(folder)
        self._warnings = warnings
        self.resume: Resume | None = None
        local = storage.folder_for_events(folder)
        super().__init__(local, outputs=outputs, filename_suffix=filename_suffix)
        if self.event_file is not None:
            storage.event_files.add(self.event_file)
            if self._sources and first_stale_step is not None:
                self.resume = Resume(self.event_file, self._sources, first_stale_step)
                self._kinds.update((tag, kind) for tag, kind in self.earlier.kinds.items() if kind)

    @cached_property
    def earlier(self) -> EarlierEvents:
        """What the folder held before this writer came."""
        return EarlierEvents(self._sources) if self.resume is None else self.resume.earlier

    def _new_warnings(self) -> Warnings:
        return self._warnings

    def _open(self, folder: Path, suffix: str) -> EventFile:
        after = self._sources[-1].name if self._sources else ""
        return EventFile(folder, self._warnings, after=after, suffix=suffix)

    def _append(self, event: Event) -> None:
        if self.resume is None:
            super()._append(event)
        else:
            self.resume.append(event)

    def __getstate__(self) -> dict[str, Any]:
        """Only the original may supersede anything."""
        return super().__getstate__() | {"resume": None, "_sources": []}
