"""Logs as files for other programs: tables of scalars, and images."""

from __future__ import annotations

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tbhandler.common.errors import ConfigError, NoLogsError, require
from tbhandler.common.paths import PathLike, safe_name, whole_file
from tbhandler.events.values import IMAGES
from tbhandler.reading.logs import Tags, as_tag_set
from tbhandler.reading.records import iter_records
from tbhandler.reading.runs import check_tags
from tbhandler.reading.scalars import Scalars, read_scalars
from tbhandler.writing.outputs import image_path

Columns = Mapping[str, Any]
_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 10_000


def export_scalars(
    path: PathLike, target: Path, tags: Tags = None, *, wide: bool = False, superseded: bool = False
) -> int:
    """Write the format that `target`'s suffix names, and return the number of points."""
    write = _FORMATS.get(target.suffix.lower())
    if write is None:
        raise ConfigError(
            f"cannot tell a format from {target.name}; expected {', '.join(_FORMATS)}"
        )
    scalars = read_scalars(path, tags, superseded=superseded, progress=True)
    missing = (as_tag_set(tags) or frozenset()) - set(scalars.tag)
    if missing:
        check_tags(sorted(missing), read_scalars(path, progress=True).tag)
    if not len(scalars):
        raise NoLogsError(f"the logs in {path} hold no scalars")
    with whole_file(target) as file:
        write(_widen(scalars) if wide else scalars.columns, file)
    return len(scalars)


def export_images(path: PathLike, target: Path, tags: Tags = None) -> int:
    """Write `target/<run>/<tag>/<step>.png`, or `.gif` for an animation. Returns how many."""
    written: Counter[Path] = Counter()
    for record in iter_records(path, IMAGES, tags, progress=True):
        folder = target.joinpath(*(safe_name(p) for p in record.run.split("/") if p != "."))
        place = image_path(folder, record.tag, record.step, "")
        suffix = ".gif" if record.value.startswith(b"GIF") else ".png"
        number = f"-{written[place]}" if written[place] else ""
        written[place] += 1
        with whole_file(place.with_name(place.name + number + suffix)) as file:
            file.write(record.value)
    return written.total()


def _widen(scalars: Scalars) -> Columns:
    """A row per run and step, and a column per tag. A step that a tag repeats gets more rows."""
    repeats: Counter[tuple[str, str, int]] = Counter()
    runs = {run: index for index, run in enumerate(dict.fromkeys(scalars.run))}
    keys = []
    for point in zip(scalars.run, scalars.tag, scalars.step.tolist(), strict=True):
        keys.append((runs[point[0]], point[2], repeats[point]))
        repeats[point] += 1
    rows = {key: index for index, key in enumerate(sorted(set(keys)))}
    cells: dict[str, list[Any]] = {tag: [None] * len(rows) for tag in sorted(set(scalars.tag))}
    for key, tag, value in zip(keys, scalars.tag, scalars.value.tolist(), strict=True):
        cells[tag][rows[key]] = value
    names = list(runs)
    columns = {"run": [names[key[0]] for key in rows], "step": [key[1] for key in rows]}
    for tag, column in cells.items():
        name = tag
        while name in columns or (name != tag and name in cells):
            name += " (tag)"
        columns[name] = column
    return columns


def _rows(columns: Columns) -> Iterator[Sequence[Any]]:
    for start in range(0, len(columns["step"]), _ROWS_AT_ONCE):
        parts = (column[start : start + _ROWS_AT_ONCE] for column in columns.values())
        yield from zip(*(p.tolist() if hasattr(p, "tolist") else p for p in parts), strict=True)


def _write_csv(columns: Columns, file: BinaryIO) -> None:
    as_text = dict(columns)
    for name in {"run", "tag"} & columns.keys():
        if isinstance(columns[name][0], str):
            safe = {text: _not_a_formula(text) for text in set(columns[name])}
            as_text[name] = [safe[text] for text in columns[name]]
    with io.TextIOWrapper(file, "utf-8", "replace", newline="") as text:
        table = csv.writer(text)
        table.writerow(map(_not_a_formula, columns))
        table.writerows(_rows(as_text))


def _not_a_formula(text: str) -> str:
    is_risky = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_risky else text


def _write_json_lines(columns: Columns, file: BinaryIO) -> None:
    encode = json.JSONEncoder(allow_nan=False).encode
    for row in _rows(columns):
        try:
            line = encode(dict(zip(columns, row, strict=True)))
        except ValueError:
            line = encode(dict(zip(columns, map(_spell_out, row), strict=True)))
        file.write(f"{line}\n".encode())


def _spell_out(cell: Any) -> Any:
    """JSON has no NaN or infinity, so they go as the strings that `float` reads."""
    return json.dumps(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


def _write_parquet(columns: Columns, file: BinaryIO) -> None:
    table = require("pyarrow", "tables").table(dict(columns))
    require("pyarrow.parquet", "tables").write_table(table, file)


_FORMATS = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
