"""Resetting what a forked child must not share with its parent."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_Owner = TypeVar("_Owner")
_resets: dict[int, tuple[weakref.ref[Any], Callable[[Any], None]]] = {}  # not all owners hash


def after_fork(owner: _Owner, reset: Callable[[_Owner], None]) -> None:
    """Call `reset(owner)` in each forked child, for as long as the owner lives."""
    key, forget = id(owner), _resets.pop
    _resets[key] = weakref.ref(owner, lambda _: forget(key, None)), reset


def _reset_all() -> None:
    for reference, reset in list(_resets.values()):
        if (owner := reference()) is not None:
            reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
