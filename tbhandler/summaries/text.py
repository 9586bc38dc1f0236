"""Text, Markdown and tables. TensorBoard renders all text as Markdown."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

from tbhandler.events.values import TEXT, Value, tensor_value
from tbhandler.summaries.base import Summary
from tbhandler.tensors.arrays import is_instance, to_numpy

MAX_CHARACTERS = 1 << 25
MAX_CELLS = 1 << 20
# Markdown expands tabs and tidies blank lines even inside <pre>.
_REFERENCES = [(bytes([code]), b"&#%d;" % code) for code in b"&<\t\r\n"]
_MARKDOWN_IN_A_CELL = re.compile(r"[\\`*_\[\]<>&|#!~\x00-\x1f]|^ | $|(?<= ) ")


def _checked(text: Any) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"got a {type(text).__name__}; expected a str")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{len(text):,} characters are past the limit of {MAX_CHARACTERS:,}")
    return text.encode(errors="replace")


class Markdown(Summary):
    """Text to render as Markdown."""

    def __init__(self, text: str) -> None:
        self.text = text

    def encode(self, tag: str) -> list[Value]:
        return [tensor_value(tag, TEXT, _checked(self.text))]


class Text(Summary):
    """Text to show exactly as it is. A plain `str` means this."""

    def __init__(self, text: str) -> None:
        self.text = text

    def encode(self, tag: str) -> list[Value]:
        escaped = _checked(self.text)
        for special, reference in _REFERENCES:
            escaped = escaped.replace(special, reference)
        return [tensor_value(tag, TEXT, b"<pre>%b</pre>" % escaped)]

    @staticmethod
    def literal_in(markdown: str) -> str:
        """The inverse of encoding. Other Markdown is returned as it is."""
        inner = markdown.removeprefix("<pre>").removesuffix("</pre>")
        is_literal = len(inner) == len(markdown) - len("<pre></pre>") and "<" not in inner
        return html.unescape(inner) if is_literal else markdown


class Table(Summary):
    """A DataFrame, a mapping of columns, or rows (mappings, or sequences under `columns`).

    Cells are shown as text, never as Markdown or HTML.

        writer.write(step, {"answers": Table({"prompt": prompts, "reply": replies})})
    """

    def __init__(self, data: Any, *, columns: Sequence[str] | None = None) -> None:
        self.data = data
        self.columns = columns

    def encode(self, tag: str) -> list[Value]:
        header, rows = self._header_and_rows()
        _check_cells(len(rows) * len(header))
        if not header:
            return []
        if wrong := set(map(len, rows)) - {len(header)}:
            raise ValueError(f"got a row of {wrong.pop()} cells; expected {len(header)}")
        columns = map(_escaped, zip(header, *rows, strict=True))
        lines = [f"|{'|'.join(cells)}|" for cells in zip(*columns, strict=True)]
        lines.insert(1, "|" + "---|" * len(header))
        return [tensor_value(tag, TEXT, _checked("\n".join(lines)))]

    def _header_and_rows(self) -> tuple[list[Any], Sequence[Any]]:
        data = self.data
        if is_instance(data, "pandas", "DataFrame"):
            _check_cells(data.size)
            if data.index.name is not None or data.index.dtype.kind != "i":
                data = data.reset_index(allow_duplicates=True)
            return list(data.columns), list(
                zip(*(column.tolist() for _, column in data.items()), strict=True)
            )
        if isinstance(data, Mapping):
            columns = [listed(column, "a column") for column in data.values()]
            if len(lengths := {len(column) for column in columns}) > 1:
                raise ValueError(f"got columns of lengths {sorted(lengths)}; expected one length")
            return list(data), list(zip(*columns, strict=True))
        rows = listed(data, "a table")
        if len(rows) and isinstance(rows[0], Mapping):
            header = list(self.columns or dict.fromkeys(key for row in rows for key in row))
            return header, [[row.get(key, "") for key in header] for row in rows]
        rows = [listed(row, "a row") for row in rows]
        return list(self.columns or [""] * len(rows[0] if rows else ())), rows


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"{count:,} cells are past the limit of {MAX_CELLS:,}")


def listed(items: Any, role: str) -> Any:
    """The items of a list, an array or a tensor, on the host."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"got a {type(items).__name__} as {role}; expected a list or an array")
    _check_cells(len(items) if isinstance(items, Sized) else 0)
    if hasattr(items, "dtype") and type(items).__module__.split(".")[0] not in ("numpy", "pandas"):
        return _tensor_items(items)
    return list(items)


def _tensor_items(tensor: Any) -> Any:
    if getattr(tensor.dtype, "name", "") == "string":
        return tensor.numpy().tolist()
    return to_numpy(tensor)


def cell_text(cell: Any) -> str:
    if type(cell) is float or type(cell) is int:
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    is_tensor = hasattr(cell, "dtype") and not type(cell).__module__.startswith("numpy")
    return str(_tensor_items(cell) if is_tensor else cell)


def _escaped(column: Sequence[Any]) -> list[str]:
    texts = [cell if type(cell) is str else cell_text(cell) for cell in column]
    if {int, float}.issuperset(map(type, column[1:])):
        return [_escape(texts[0]), *texts[1:]]
    escaped = {text: _escape(text) for text in set(texts)}
    return [escaped[text] for text in texts]


def _escape(text: str) -> str:
    return _MARKDOWN_IN_A_CELL.sub(_character_reference, text) or " "


def _character_reference(match: re.Match[str]) -> str:
    return "<br>" if match[0] == "\n" else f"&#{ord(match[0])};"
