"""The input of a PyTorch model in its first step, from which its graph is made."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch

from tbhandler.summaries.graphs.graph import Graph


class FirstCall:
    """A step that calls only parts of the model gives the largest part.

    With no model, any module counts, which finds the model.
    """

    def __init__(self, model: Any) -> None:
        self._calls: dict[Any, tuple[Any, Any]] = {}
        self._hooks = ExitStack()
        if model is None:
            hook = torch.nn.modules.module.register_module_forward_pre_hook(self._note)
            self._hooks.enter_context(hook)
        for module in () if model is None else (model, *model.children()):
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                self._hooks.enter_context(
                    module.register_forward_pre_hook(self._note, with_kwargs=True)
                )

    def _note(self, module: Any, args: Any, kwargs: Any = None) -> None:
        if not torch.compiler.is_compiling():
            self._calls[module] = (args, kwargs or {})

    def finish(self) -> list[Graph]:
        """Stop listening, and return the graphs to try, best first.

        There are two because Lightning's DDP calls the model itself to reach `training_step`.
        """
        self._hooks.close()
        modules = sorted(self._calls, key=_size, reverse=True)[:2]
        return [Graph(m, *self._calls[m][0], **self._calls[m][1]) for m in modules]


def _size(module: Any) -> tuple[int, int]:
    weights = list(module.parameters())
    return sum(w.numel() for w in weights if w.requires_grad), len(weights)
