"""Curves as a picture: a panel per tag, a colour per run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from tbhandler.common.errors import ConfigError, NoLogsError, require, suggest
from tbhandler.common.paths import PathLike, whole_file
from tbhandler.reading.runs import check_tags, group_runs
from tbhandler.reading.scalars import FolderScalars, read_folders
from tbhandler.runs.phases import TEST, TRAIN, VALID

MAX_PANELS = 60
_PANEL_INCHES = (4.6, 3.2)
_MOST_MARKERS = 60
_STYLES: dict[str, dict[str, Any]] = {
    TRAIN: {"linewidth": 1.2},
    VALID: {"linewidth": 1.2, "linestyle": "--", "marker": "o", "markersize": 3.5},
    TEST: {"linestyle": "none", "marker": "*", "markersize": 9},
}
_RESUME_STYLE: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}
_LOOK = {
    "text.parse_math": False,  # a tag is plain text, whatever dollar signs it has
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def plot(
    path: PathLike,
    target: Path,
    tags: Sequence[str] | None = None,
    *,
    runs: Sequence[str] | None = None,
    smoothing: float = 0.0,
) -> None:
    """Draw to the format that `target`'s suffix names. `smoothing` applies to training curves."""
    if not 0 <= smoothing < 1:
        raise ConfigError(f"--smoothing is {smoothing}; expected at least 0 and below 1")
    if target.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ConfigError(f"cannot tell a format from {target.name}; expected .png, .pdf or .svg")
    matplotlib = require("matplotlib", "tables")
    found = {r: p for r, p in group_runs(read_folders(path, None, progress=True)).items() if p}
    for run in runs or ():
        if run not in found:
            raise ConfigError(f"there is no run {run!r}; {suggest(run, found)}")
    shown = {run: found[run] for run in runs or found}
    with matplotlib.rc_context(_LOOK), whole_file(target) as file:
        figure = draw(shown, _tags_to_draw(shown, tags), smoothing)
        figure.savefig(file, format=target.suffix[1:].lower(), dpi=150)


def draw(runs: dict[str, dict[str, FolderScalars]], tags: Sequence[str], smoothing: float) -> Any:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    across = 2 if len(tags) == 4 else min(len(tags), 3)
    down = math.ceil(len(tags) / across)
    size = (_PANEL_INCHES[0] * across + 1.5, _PANEL_INCHES[1] * down)
    figure = Figure(figsize=size, layout="constrained")
    palette = colormaps["tab10"] if len(runs) <= 10 else colormaps["turbo"].resampled(len(runs))
    colours = {run: palette(index) for index, run in enumerate(runs)}
    for index, tag in enumerate(tags, start=1):
        panel = figure.add_subplot(down, across, index, title=tag, xlabel="step")
        for run, phases in runs.items():
            for phase, folder in phases.items():
                _draw_curve(panel, folder, tag, phase, colours[run], smoothing * (phase == TRAIN))
    _add_legend(figure, runs, colours)
    return figure


def smooth(values: np.ndarray, weight: float) -> np.ndarray:
    """TensorBoard's smoothing: a moving average, corrected for its start. NaN passes through."""
    finite = np.isfinite(values)
    sums = accumulate(values[finite].tolist(), lambda total, value: total * weight + value)
    counts = (1 - weight ** np.arange(1, finite.sum() + 1)) / (1 - weight)
    smoothed = values.copy()
    smoothed[finite] = np.fromiter(sums, float) / counts
    return smoothed


def _tags_to_draw(runs: dict[str, dict[str, FolderScalars]], asked: Sequence[str] | None) -> Any:
    found = {tag for phases in runs.values() for folder in phases.values() for tag in folder.tags}
    if not found:
        raise NoLogsError("the logs hold no scalars")
    check_tags(asked or (), found)
    tags = asked or sorted(found, key=lambda tag: ("loss" not in tag, tag))
    if len(tags) > MAX_PANELS:
        raise ConfigError(f"there are {len(tags)} tags; choose up to {MAX_PANELS} with --tags")
    return tags


def _draw_curve(
    panel: Any, folder: FolderScalars, tag: str, phase: str, colour: Any, smoothing: float
) -> None:
    steps, values = folder.curve(tag)
    if not len(steps):
        return
    style = _STYLES[phase] | {"color": colour, "markevery": math.ceil(len(steps) / _MOST_MARKERS)}
    if len(steps) == 1 and phase != TEST:
        style["marker"] = "."
    if smoothing:
        panel.plot(steps, values, color=colour, alpha=0.2, linewidth=0.8)
        values = smooth(values, smoothing)
    panel.plot(steps, values, **style)
    for first_new_step in (step for step in folder.resumes if step <= steps.max()):
        panel.axvline(first_new_step - 1, color=colour, **_RESUME_STYLE)


def _add_legend(figure: Any, runs: dict[str, dict[str, FolderScalars]], colours: Any) -> None:
    from matplotlib.lines import Line2D

    entries = {f"run {run}": {"color": colour, "linewidth": 3} for run, colour in colours.items()}
    for phase, style in _STYLES.items():
        if any(phase in phases for phases in runs.values()):
            entries[phase] = style | {"color": "0.3"}
    if any(folder.resumes for phases in runs.values() for folder in phases.values()):
        entries["resumed"] = _RESUME_STYLE | {"color": "0.3"}
    lines = [Line2D([], [], **style) for style in entries.values()]
    rows_that_fit = int(figure.get_figheight() * 4)
    columns = math.ceil(len(lines) / rows_that_fit)
    figure.set_figwidth(figure.get_figwidth() + 1.5 * (columns - 1))
    figure.legend(lines, list(entries), loc="outside right upper", frameon=False, ncols=columns)
