"""The leaves of nested containers, each under a path such as `parent/child`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Branches = Iterable[tuple[object, Any]] | None


def in_mappings(node: object) -> Branches:
    return node.items() if isinstance(node, Mapping) else None


def in_mappings_and_lists(node: object) -> Branches:
    return enumerate(node) if isinstance(node, list | tuple) else in_mappings(node)


def leaves(
    tree: object, branches_of: Callable[[Any], Branches], path: str = ""
) -> Iterator[tuple[str, Any]]:
    """`branches_of` gives a node's keys and children, or None for a leaf."""
    branches = branches_of(tree)
    if branches is None:
        yield path, tree
        return
    for key, branch in branches:
        yield from leaves(branch, branches_of, f"{path}/{key}" if path else str(key))
