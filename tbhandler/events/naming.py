"""Names for event files. TensorBoard reads a folder in name order, so a new one sorts last."""

from __future__ import annotations

import re
import time

_STANDARD_NAME = re.compile(r"events\.out\.tfevents\.([0-9]{10})\b")
_LAST_SECOND = 9_999_999_999


def name_after(last: str, suffix: str) -> str:
    """A name that ends in `suffix` and sorts after `last`, whatever the clock says."""
    seconds = int(time.time())
    if match := _STANDARD_NAME.match(last):
        seconds = min(max(seconds, int(match[1]) + 1), _LAST_SECOND)
    name = f"events.out.tfevents.{seconds:010d}.{suffix}"
    return name if name > last else f"{last}.{suffix}"
