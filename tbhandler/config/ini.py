"""Reading an INI file as people save it, keeping each value's line for messages."""

from __future__ import annotations

import configparser
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import PathLike, hide_credentials

MAX_BYTES = 1_000_000
# An indented line in brackets may continue a value, so there only a plain name is a section.
_HEADER = re.compile(r"(?:\[\s*([^]\s][^]]*?)|\s+\[\s*([A-Za-z_][\w.: -]*?))\s*\]\s*(?:[#;].*)?\n?")
_KEY = re.compile(r"\s*\w+\s*(?:=|:\s)")
_QUOTES = (('"', '"'), ("'", "'"), ("\u201c", "\u201d"), ("\u2018", "\u2019"))
_QUOTED = re.compile("(?:" + "|".join(f"{a}([^{b}]*){b}" for a, b in _QUOTES) + r")\s*(?:[#;].*)?")
_COMMENT = re.compile(r"(?:^|\s)[#;].*")


class Entry(NamedTuple):
    key: str
    text: str
    origin: str

    def parse(self, convert: Callable[[str], Any]) -> Any:
        """`convert` raises a ValueError that says what would work."""
        try:
            return convert(self.text)
        except ValueError as error:
            raise self.error(f"{self.key} is {hide_credentials(self.text)!r}; {error}") from None

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {message}")


class Section(dict[str, Entry]):
    """Entries by lower-case key."""

    def __init__(self, origin: str) -> None:
        self.origin = origin


IsOurs = Callable[[str, str], bool]  # given a section and a key


def read_ini(
    path: PathLike, overrides: Iterable[str] = (), is_ours: IsOurs = lambda section, key: True
) -> dict[str, Section]:
    """Sections by upper-case name. Each override is `SECTION.key=value`.

    A key that is not ours may come twice or have no value, as its own program may allow.
    """
    sections = _parse(str(path), _read_text(Path(path)), is_ours)
    for override in overrides:
        target, equals, text = override.partition("=")
        name, _, key = target.strip().rpartition(".")
        if not (name and key and equals):
            raise ConfigError(f"--set got {target!r}; expected SECTION.key=value")
        origin = f"{path}, --set {target}"
        section = sections.setdefault(name.upper(), Section(origin))
        section[key.lower()] = Entry(key.lower(), _unquote(text.strip()), origin)
    return sections


def _read_text(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        hint = "`tbhandler init` prints a starter file"
        raise ConfigError(f"{path}: {error.strerror}; {hint}") from error
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: an INI file may have {MAX_BYTES:,} bytes at most")
    try:
        # UTF-16 with no byte-order mark would pass for UTF-8, but for its zero bytes.
        return content.replace(b"\0", b"\xff").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from None


class _Parser(configparser.ConfigParser):
    """Notes the line of each section and key, in the order that they come."""

    def __init__(self) -> None:
        self.line = 0
        self.lines: list[int] = []
        super().__init__(interpolation=None, default_section="\n")

    def optionxform(self, optionstr: str) -> str:
        self.lines.append(self.line)
        return optionstr.lower()

    def tidy(self, text: str, is_ours: IsOurs) -> Iterator[str]:
        section = ""
        keys: set[str] = set()
        for self.line, line in enumerate(io.StringIO(text, newline=None), start=1):
            if header := _HEADER.fullmatch(line):
                section, keys = (header[1] or header[2]).upper(), set()
                self.lines.append(self.line)
                yield f"[{section}]"
            elif line.startswith("["):
                yield "?"  # a header that would be read only in part
            elif _KEY.match(line) or line[0].isalnum():
                # Flush left, since configparser would take an indented key for more of a value.
                key, *value = re.split("[=:]", line.strip().lower(), maxsplit=1)
                is_odd = not value or key.strip() in keys
                keys.add(key.strip())
                if is_odd and section and not is_ours(section, key.strip()):
                    line = f"line {self.line} ="  # which takes any lines that continue it
                yield line.lstrip()
            else:
                yield line


def _parse(path: str, text: str, is_ours: IsOurs) -> dict[str, Section]:
    parser = _Parser()
    try:
        parser.read_file(parser.tidy(text, is_ours))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [[0]])[0][0]
        raise ConfigError(f"{path}, line {line}: {_explain(error)}") from None
    origins = iter([f"{path}, line {line}" for line in parser.lines])
    sections = {}
    for name in parser.sections():
        section = sections[name] = Section(next(origins, path))
        for key, value in parser.items(name):
            lines = (_unquote(line, _COMMENT.sub("", line)) for line in value.split("\n"))
            section[key] = Entry(key, "\n".join(lines).strip("\n"), next(origins, path))
    return sections


def _unquote(text: str, otherwise: str | None = None) -> str:
    quoted = _QUOTED.fullmatch(text)
    if quoted is None:
        return text if otherwise is None else otherwise.strip()
    return "".join(group or "" for group in quoted.groups())


def _explain(error: configparser.Error) -> str:
    if isinstance(error, configparser.DuplicateOptionError):
        return f"{error.option} is given twice in [{error.section}]; keep one"
    if isinstance(error, configparser.DuplicateSectionError):
        return f"[{error.section}] is given twice; join the two"
    if isinstance(error, configparser.MissingSectionHeaderError):
        return "expected a section, such as [SYSTEM], before this line"
    return "expected `key = value` or `[SECTION]`; indent a line that continues a value"
