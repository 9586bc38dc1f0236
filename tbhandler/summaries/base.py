"""What every kind of summary has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tbhandler.events.values import Value


class Summary(ABC):
    """A typed value for `Writer.write`.

    Making one only keeps a reference to its data. Nothing is checked, copied or read from a
    device until it is written, so one that is not due costs nothing.
    """

    @abstractmethod
    def encode(self, tag: str) -> Sequence[Value]:
        """The values to store. Raises if the data is bad, saying what came and what would work."""
