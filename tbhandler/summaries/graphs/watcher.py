"""The graph of a PyTorch model, from watching a real pass. The model is never run for it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.module_tracker import ModuleTracker
from torch.utils.weak import WeakIdKeyDictionary

from tbhandler.summaries.graphs.nodes import UniqueNames, add_node
from tbhandler.summaries.graphs.torch import tensors_in
from tbhandler.tensors.shards import is_dtensor

MAX_NODES = 20_000


@dataclass
class _Call:
    name: str
    sources: list[str]
    is_leaf: bool = True


class GraphWatcher:
    """A node for each module that runs. What joins them is read from autograd's own record.

    Its hooks are global, since a hook on a module changes which kernels some layers use. With no
    `model`, any module counts, and `roots` gathers the outermost. Where watching is not safe, or
    sees nothing, the graph is the tree of modules.
    """

    def __init__(self, model: Any, *, may_watch: bool = True) -> None:
        self.roots: dict[int, Any] = {}
        self._model = model
        self._paths = {} if model is None else _paths_in(model)
        self._graph, self._unique = GraphDef(), UniqueNames()
        self._calls: list[_Call] = []
        self._by_grad_fn: dict[Any, str] = {}
        self._by_tensor = WeakIdKeyDictionary()  # for those that autograd does not follow
        self._thread, self._tracker = threading.get_ident(), ModuleTracker()
        hooks = ExitStack()
        if may_watch and (model is None or _is_plain(model)):
            hooks.enter_context(register_module_forward_pre_hook(self._hook(GraphWatcher._enter)))
            hooks.enter_context(register_module_forward_hook(self._hook(GraphWatcher._leave)))
        self.stop = weakref.finalize(self, hooks.close)

    def graph(self) -> GraphDef | None:
        self.stop()
        if not self._graph.node and self._model is not None:
            for path, module in self._model.named_modules():
                if next(module.children(), None) is None:
                    kind = type(module).__name__
                    name = "/".join([type(self._model).__name__, *filter(None, path.split("."))])
                    add_node(self._graph, name, kind)
        return self._graph if self._graph.node else None

    def _hook(self, method: Callable[..., None]) -> Callable[..., None]:
        """It holds the watcher weakly, so that a training that fails leaves no hook behind."""
        reference = weakref.ref(self)

        def hook(module: Any, *arguments: Any) -> None:
            if torch.compiler.is_compiling():
                return
            watcher = reference()
            if watcher is not None and watcher._is_watching(module):
                try:
                    method(watcher, module, *arguments)
                except Exception:
                    watcher._graph.Clear()
                    watcher.stop()

        return hook

    def _is_watching(self, module: Any) -> bool:
        is_ours = self._model is None or id(module) in self._paths
        is_forward = threading.get_ident() == self._thread and not self._tracker.is_bw
        return is_ours and is_forward and self.stop.alive and len(self._graph.node) < MAX_NODES

    def _enter(self, module: Any, inputs: Any) -> None:
        if not self._calls and id(module) not in self._paths:
            self.roots[id(module)] = module
            self._paths |= _paths_in(module)
        sources = [self._source(tensor) for tensor in tensors_in(inputs)]
        attribute = self._paths.get(id(module), "").rpartition(".")[2]
        name = type(module).__name__ + (f"[{attribute}]" if attribute else "")
        call = _Call(self._unique(self._scope() + name), sources)
        if self._calls:
            self._calls[-1].is_leaf = False
        self._calls.append(call)

    def _leave(self, module: Any, _: Any, output: Any) -> None:
        call, outputs = self._calls[-1], tensors_in(output)
        if call.is_leaf:
            shapes = [() if tensor.is_nested else tensor.shape for tensor in outputs]
            add_node(self._graph, call.name, type(module).__name__, call.sources, shapes)
            for index, tensor in enumerate(outputs):
                self._note(tensor, f"{call.name}:{index}" if index else call.name)
        else:
            for tensor in outputs:
                self._source(tensor)  # so that its last operations are drawn inside it
        self._calls.pop()

    def _scope(self) -> str:
        return f"{self._calls[-1].name}/" if self._calls else ""

    def _note(self, tensor: Any, name: str) -> None:
        if tensor.grad_fn is None:
            self._by_tensor[tensor] = name
        else:
            self._by_grad_fn[tensor.grad_fn] = name

    def _source(self, tensor: Any) -> str:
        if tensor.grad_fn is not None:
            return self._operation(tensor.grad_fn)
        if tensor not in self._by_tensor:
            name = self._by_tensor[tensor] = self._unique(self._scope() + "input")
            add_node(self._graph, name, "Input", (), [() if tensor.is_nested else tensor.shape])
        return str(self._by_tensor[tensor])

    def _operation(self, last: Any) -> str:
        """Add the operations between the modules that have run and this one."""
        known, pending = self._by_grad_fn, [last]
        while pending:
            parents = [parent for parent, _ in pending[-1].next_functions if parent is not None]
            if pending[-1] in known:
                pending.pop()
            elif unknown := [parent for parent in parents if parent not in known]:
                pending += unknown
            else:
                function = pending.pop()
                kind = function.name().partition("Backward")[0].rpartition("::")[2]
                kind = "Parameter" if kind == "AccumulateGrad" else kind
                known[function] = name = self._unique(self._scope() + kind)
                add_node(self._graph, name, kind, [known[parent] for parent in parents])
        return known[last]


def _paths_in(model: Any) -> dict[int, str]:
    """By `id`, since some modules' hashes change."""
    return {id(module): path for path, module in model.named_modules()}


def _is_plain(model: Any) -> bool:
    """Neither compiled, where a hook would be compiled in, nor sharded."""
    for module in model.modules():
        is_compiled = any(hasattr(part, "get_compiler_config") for part in _functions_of(module))
        if is_compiled or type(module).__name__ in ("OptimizedModule", "FullyShardedDataParallel"):
            return False
    return not any(map(is_dtensor, model.parameters()))


def _functions_of(module: Any) -> list[Any]:
    return [value for value in vars(module).values() if callable(value)]
