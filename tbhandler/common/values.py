"""From a setting's text to its type. Each raises a ValueError that says what would work."""

from __future__ import annotations

import configparser
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import hide_credentials, safe_name
from tbhandler.common.steps import as_step

_NAME = re.compile(r"""[^\s,;"'\[\]()]+""")
_Type = TypeVar("_Type")
_Default = TypeVar("_Default")


def keyword(
    name: str, given: Any, convert: Callable[[str], _Type], default: _Default
) -> _Type | _Default:
    """A keyword's value, which may come as its type or as the text of an INI file.

    None and an empty text mean the default.
    """
    try:
        text = _as_text(given)
        return default if given is None or not text else convert(text)
    except ValueError as error:
        raise ConfigError(f"{name} is {hide_credentials(repr(given))}; {error}") from None


def _as_text(given: Any) -> str:
    """True and a tensor stand for whole numbers, but do not print as such."""
    if isinstance(given, bool) or hasattr(given, "shape"):
        with suppress(ValueError):
            return str(as_step(given))
    return str(given).strip()


def initial_step(given: Any) -> int:
    try:
        return keyword("initial_iter", given, whole(0), 0)
    except ConfigError:
        raise ConfigError(
            f"initial_iter is {given!r}; expected the last completed step, or 0 for a fresh run"
        ) from None


def whole(lowest: float = -math.inf, highest: float = 2**63 - 1) -> Callable[[str], int]:
    def convert(text: str) -> int:
        with suppress(ArithmeticError):
            value = Decimal(text)
            if max(lowest, -highest) <= value <= highest and value == value.to_integral_value():
                return int(value)
        end = "up" if highest > 2**62 else f"to {highest}"
        bounds = f" from {lowest} {end}" if lowest > -math.inf else ""
        raise ValueError(f"expected a whole number{bounds}, written like 10000, 10_000 or 1e4")

    return convert


def number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise ValueError("expected a number, written like 0.001 or 1e-3")


def whole_or_number(text: str) -> float:
    with suppress(ValueError):
        return whole()(text)
    return number(text)


def rate(text: str) -> float:
    if not 0 <= (value := number(text)) < math.inf:
        raise ValueError("expected a number from 0 up, written like 0.001 or 1e-3")
    return value


def boolean(text: str) -> bool:
    with suppress(KeyError):
        return configparser.ConfigParser.BOOLEAN_STATES[text.lower()]
    raise ValueError("expected true or false")


def one_line(text: str) -> str:
    if "\n" in text:
        raise ValueError("expected one line, but the next is indented and so continues it")
    return text


def names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_NAME.findall(text)))


def items(text: str) -> list[str]:
    listed = re.split(r"[,\n]", text.strip("[]()"))
    return [item.strip().strip("\"'") for item in listed if item.strip()]


def choice(*choices: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text.lower()

    return convert


def run_name(text: str) -> str:
    if safe_name(text) != text:
        raise ValueError(
            "expected a folder's name: up to 160 bytes, without "
            '/ \\ : * ? " < > | % or "tfevents", and no dot at either end'
        )
    return text


def guess(text: str) -> Any:
    """For a key whose type nothing declares."""
    if text.lower() in ("true", "false"):
        return boolean(text)
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return text
