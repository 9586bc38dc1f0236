"""Building a `GraphDef` for a framework that has none."""

from __future__ import annotations

from collections.abc import Iterable

from tensorboard.compat.proto.graph_pb2 import GraphDef


def add_node(
    graph: GraphDef,
    name: str,
    op: str,
    inputs: Iterable[str] = (),
    shapes: Iterable[Iterable[int | None]] = (),
) -> None:
    """Slashes in `name` nest the node in groups. `shapes` has one entry per output."""
    node = graph.node.add(name=name, op=op, input=inputs)
    for shape in shapes:
        dims = node.attr["_output_shapes"].list.shape.add().dim
        for size in shape:
            dims.add(size=-1 if size is None else size)


class UniqueNames:
    """Hands out `name`, then `name_1`, `name_2` and so on."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name
