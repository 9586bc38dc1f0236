"""The graph of a PyTorch module, recorded from one forward pass."""

from __future__ import annotations

import itertools
from contextlib import ExitStack
from typing import Any

import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef
from torch.utils.weak import WeakIdKeyDictionary

from tbhandler.common.trees import in_mappings_and_lists, leaves
from tbhandler.summaries.graphs.nodes import UniqueNames, add_node


def torch_graph(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GraphDef:
    """The pass leaves no trace: no gradients, running statistics or random numbers used up."""
    if not args and not kwargs:
        raise ValueError("a PyTorch module needs a sample input: Graph(module, sample)")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module
    recorder = _Recorder()
    for tensor in tensors_in((args, kwargs)):
        recorder.add("input/input", "Input", (), [tensor])
    with ExitStack() as restore:
        recorder.follow(module, restore)
        devices = {p.device for p in module.parameters() if p.device.type == "cuda"}
        with torch.no_grad(), torch.random.fork_rng(list(devices)), recorder:
            result = module(*args, **kwargs)
    for tensor in tensors_in(result):
        recorder.add("output/output", "Output", [tensor], [tensor])
    return recorder.graph


class _Recorder(torch.overrides.TorchFunctionMode):
    """Notes each operation on tensors, under the names of the modules that are running."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = GraphDef()
        self._unique = UniqueNames()
        self._scopes = [""]
        self._producers = WeakIdKeyDictionary()
        self._weights: dict[int, str] = {}

    def follow(self, root: Any, restore: ExitStack) -> None:
        for name, weight in itertools.chain(root.named_parameters(), root.named_buffers()):
            self._weights[id(weight)] = name.rpartition(".")[2]
        for path, module in root.named_modules():
            restore.callback(setattr, module, "training", module.training)
            module.training = False
            if isinstance(module, torch.jit.ScriptModule):
                continue  # takes no hooks
            name = type(module).__name__ + (f"[{path.rpartition('.')[2]}]" if path else "")
            enter = module.register_forward_pre_hook(lambda *_, name=name: self._enter(name))
            restore.enter_context(enter)
            restore.enter_context(module.register_forward_hook(self._leave))

    def add(self, wanted_name: str, op: str, inputs: Any, outputs: list[Any]) -> None:
        for tensor in inputs:
            if tensor not in self._producers and id(tensor) in self._weights:
                self.add(self._scopes[-1] + self._weights[id(tensor)], "Parameter", (), [tensor])
        sources = [self._producers[tensor] for tensor in inputs if tensor in self._producers]
        name = self._unique(wanted_name)
        shapes = [() if tensor.is_nested else tensor.shape for tensor in outputs]
        add_node(self.graph, name, op, sources, shapes)
        for index, tensor in enumerate(outputs):
            self._producers[tensor] = f"{name}:{index}" if index else name

    def _enter(self, name: str) -> None:
        self._scopes.append(self._unique(self._scopes[-1] + name) + "/")

    def _leave(self, *_: Any) -> None:
        self._scopes.pop()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if outputs := tensors_in(result):
            op = getattr(function, "__name__", "op").strip("_")
            self.add(self._scopes[-1] + op, op, tensors_in((args, kwargs)), outputs)
        return result


def tensors_in(tree: Any) -> list[Any]:
    found = leaves(tree, in_mappings_and_lists)
    return [leaf for _, leaf in found if isinstance(leaf, torch.Tensor)]
