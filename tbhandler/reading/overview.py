"""A table with one row per run."""

from __future__ import annotations

import time
from datetime import timedelta
from itertools import groupby
from typing import Any

import numpy as np

from tbhandler.common.errors import ConfigError, printable
from tbhandler.common.paths import PathLike
from tbhandler.reading.logs import open_logs
from tbhandler.reading.records import settings_in
from tbhandler.reading.runs import check_tags, group_runs, run_and_phase
from tbhandler.reading.scalars import FolderScalars
from tbhandler.runs.phases import VALID

_CHOOSERS = {"max": np.nanargmax, "min": np.nanargmin}
_WIDEST_CELL = 40


def overview(path: PathLike, best: str | None = None) -> str:
    """Each run's last validation metrics or, with `best` as "TAG:max", its best round's."""
    best_tag, _, direction = (best or ":max").rpartition(":")
    if direction not in _CHOOSERS or (best and not best_tag):
        raise ConfigError(f"--best is {best!r}; expected TAG:max or TAG:min")
    with open_logs(path, progress=True) as found:
        runs = group_runs({name: FolderScalars(sources, None) for name, sources in found.items()})
        own_folders = (name for name in found if run_and_phase(name)[1] is None)
        settings = {name: settings_in(found[name]) for name in own_folders}
    if best:
        check_tags([best_tag], (t for p in runs.values() if VALID in p for t in p[VALID].tags))
    blocks = [
        [{"run": run} | _progress(list(phases.values())) for run, phases in runs.items()],
        [_metrics(phases.get(VALID), best_tag, direction) for phases in runs.values()],
        _differences([settings.get(run, []) for run in runs]),
    ]
    columns = []
    for rows in blocks:
        for name in dict.fromkeys(name for row in rows for name in row):
            columns.append([_cell(name), *(_cell(row.get(name, "")) for row in rows)])
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def _progress(folders: list[FolderScalars]) -> dict[str, Any]:
    if not folders:
        return {}
    start = min(folder.wall_time.min() for folder in folders)
    end = max(folder.wall_time.max() for folder in folders)
    return {
        "start": time.strftime("%Y-%m-%d %H:%M", time.localtime(start)),
        "duration": str(timedelta(seconds=round(end - start))),
        "last step": max(int(folder.step[~folder.superseded].max(initial=0)) for folder in folders),
    }


def _metrics(validation: FolderScalars | None, best_tag: str, direction: str) -> dict[str, Any]:
    if validation is None:
        return {}
    curves = {tag: validation.curve(tag) for tag in sorted(validation.tags)}
    if not best_tag:
        return {tag: f"{values[-1]:.4g}" for tag, (_, values) in curves.items() if len(values)}
    steps, values = validation.curve(best_tag)
    if np.isnan(values).all():
        return {}
    step = int(steps[_CHOOSERS[direction](values)])
    there = {tag: values[steps == step] for tag, (steps, values) in curves.items()}
    return {"best step": step} | {tag: f"{at[-1]:.4g}" for tag, at in there.items() if len(at)}


def _differences(runs: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """A setting that a resume changed shows each of its values, in order."""
    rows: list[dict[str, Any]] = [{} for _ in runs]
    for key in sorted({key for attempts in runs for settings in attempts for key in settings}):
        histories = [[v for v, _ in groupby(s[key] for s in run if key in s)] for run in runs]
        if len({tuple(h) for h, attempts in zip(histories, runs, strict=True) if attempts}) > 1:
            for row, history in zip(rows, histories, strict=True):
                row[key] = " > ".join(map(_cell, history))
    return rows


def _cell(value: Any) -> str:
    text = f"{value:.12g}" if isinstance(value, float) else printable(str(value))
    return text if len(text) <= _WIDEST_CELL else f"...{text[3 - _WIDEST_CELL :]}"
