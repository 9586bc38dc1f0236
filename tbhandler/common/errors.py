"""The errors that users can cause, and the wording that they share."""

from __future__ import annotations

import difflib
import importlib
import logging
from collections.abc import Iterable, Mapping
from types import ModuleType

log = logging.getLogger("tbhandler")


class TbHandlerError(Exception):
    """A mistake whose message is complete, so the command line prints it without a traceback."""


class ConfigError(TbHandlerError, ValueError):
    """A setting is wrong."""


class StorageError(TbHandlerError, OSError):
    """A folder or a bucket cannot be used."""


class NoLogsError(TbHandlerError, FileNotFoundError):
    """There is nothing to read at a path."""


class MissingExtraError(TbHandlerError, ImportError):
    """An optional dependency is not installed."""


class SummaryError(TbHandlerError, ValueError):
    """Some values of a write were bad; the rest were written. `problems` maps tag to reason.

    `second_kinds` has the kind of each value whose only fault is that its tag holds another.
    """

    def __init__(
        self, problems: Mapping[str, str], second_kinds: Mapping[str, str] | None = None
    ) -> None:
        self.second_kinds = dict(second_kinds or {})
        super().__init__(dict(problems))
        self.problems = dict(problems)

    def __str__(self) -> str:
        return "; ".join(f"{tag!r} was not written: {why}" for tag, why in self.problems.items())


class MessageError(TbHandlerError, ValueError):
    """A sender's message cannot be logged. The handler warns once for each `subject`."""

    def __init__(self, text: str, subject: str = "") -> None:
        super().__init__(text)
        self.subject = subject or text


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name or module} is not installed; in a clone of tbhandler, "
            f'run: pip install ".[{extra}]"'
        ) from error


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the known word nearest to a wrong one, or all of them if none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean {nearest[0]}?"
    return f"the known ones are {', '.join(choices)}" if choices else "there are none"


def printable(text: str) -> str:
    """Users' text for a terminal, where a control character would be a command."""
    return text if text.isprintable() else repr(text)
