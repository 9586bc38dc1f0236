"""Event folders, grouped into runs with their phases."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from tbhandler.common.errors import ConfigError, suggest
from tbhandler.reading.scalars import FolderScalars
from tbhandler.runs.phases import OTHER_AXES, TEST, TRAIN, VALID

_PHASES = {TRAIN: TRAIN, "train": TRAIN, VALID: VALID, "eval": VALID, TEST: TEST}


def run_and_phase(folder: str) -> tuple[str, str | None]:
    parent, name = posixpath.split(folder)
    return (parent or ".", _PHASES[name]) if name in _PHASES else (folder, None)


def group_runs(folders: dict[str, FolderScalars]) -> dict[str, dict[str, FolderScalars]]:
    """Each run's folders by phase. A folder with points and no phase is a run's training."""
    runs: dict[str, dict[str, FolderScalars]] = defaultdict(dict)
    for name, folder in folders.items():
        run, phase = run_and_phase(name)
        if phase is None and posixpath.basename(name) in OTHER_AXES.values():
            continue
        phases = runs[run]
        if len(folder.step):
            (runs[name] if (phase or TRAIN) in phases else phases)[phase or TRAIN] = folder
    return dict(runs)


def check_tags(asked: Iterable[str], found: Iterable[str]) -> None:
    known = set(found)
    for tag in asked:
        if tag not in known:
            raise ConfigError(f"no run has the tag {tag!r}; {suggest(tag, known)}")
