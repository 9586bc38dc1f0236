"""Checking step numbers, which may come as any framework's integers."""

from __future__ import annotations

from contextlib import suppress
from typing import Any


def as_step(step: Any) -> int:
    if type(step) is int and step.bit_length() < 64:
        return step
    with suppress(Exception):
        whole = int(step)
        if not isinstance(step, str) and float(whole) == float(step) and abs(whole) < 2**63:
            return whole
    raise ValueError(f"a step is a whole number that fits 64 bits, not {step!r}")
