"""Saying each problem once, however many steps it lasts."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable

from tbhandler.common.errors import MessageError, TbHandlerError, log


class Warnings:
    """Remembers what it has warned about. Parts that share one never repeat each other."""

    def __init__(self) -> None:
        self._quiet_until: dict[Hashable, float] = {}

    def once(self, subject: Hashable, message: str, *, quiet_secs: float = math.inf) -> None:
        """A subject is new again once it has not come up for `quiet_secs`."""
        if self.is_new(subject, quiet_secs=quiet_secs):
            log.warning("%s", message)

    def about(self, error: Exception) -> None:
        """For an error that must not reach the training."""
        if isinstance(error, MessageError):
            self.once(error.subject, str(error))
        elif isinstance(error, TbHandlerError):
            self.once(type(error).__name__, str(error))
        else:
            self.once(
                type(error).__name__, f"something is not logged, and training goes on: {error!r}"
            )

    def is_new(self, subject: Hashable, *, quiet_secs: float = math.inf) -> bool:
        """For a warning that names several subjects. Asking counts as having warned."""
        now = time.monotonic()
        is_new = now >= self._quiet_until.get(subject, now)
        self._quiet_until[subject] = now + quiet_secs
        return is_new

    def forget(self, subject: Hashable) -> None:
        """The problem is over, so it is news if it comes back."""
        self._quiet_until.pop(subject, None)
