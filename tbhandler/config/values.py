"""From a value's text to its type. Each raises a ValueError that says what would work."""

from __future__ import annotations

import configparser
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tbhandler.errors import ConfigError
from tbhandler.folders import check_run_name

_NAME = re.compile(r"""[^\s,;"'\[\]()]+""")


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


def run_name(text: str) -> str | None:
    try:
        return check_run_name(text)
    except ConfigError as error:
        raise ValueError(str(error).partition("; ")[2]) from None


def guess(text: str) -> Any:
    """For a key whose type nothing declares."""
    if text.lower() in ("true", "false"):
        return boolean(text)
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return text
