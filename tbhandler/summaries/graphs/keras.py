"""The graph of a Keras model, on any back end: a node for each layer or operation."""

from __future__ import annotations

from typing import Any

import keras
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tbhandler.summaries.graphs.nodes import UniqueNames, add_node


def keras_graph(model: Any) -> GraphDef:
    if not model.built and not any(layer.built for layer in model.layers):
        raise ValueError(f"the Keras model {model.name} is not built; call it on a batch first")
    builder = _Builder()
    builder.add_model(model, f"{model.name}/", None)
    return builder.graph


class _Builder:
    def __init__(self) -> None:
        self.graph = GraphDef()
        self._unique = UniqueNames()

    def add_model(self, model: Any, scope: str, sources: list[str] | None) -> list[str]:
        """Add a model whose inputs come from `sources`, and return its outputs' names."""
        inputs, outputs = _symbolic_ends(model)
        if not outputs:
            # Python code joins a subclassed model's layers, so only the layers are known.
            return [self._add(scope, layer, sources or [], []) for layer in model.layers][-1:]
        producers = dict(zip(map(id, inputs), sources or [], strict=False))
        # Keras has no public way from a symbolic tensor to the call that made it.
        pending = list(outputs)
        while pending:
            tensor = pending[-1]
            operation, call_index, _ = tensor._keras_history
            call = operation._inbound_nodes[call_index]
            missing = [t for t in call.input_tensors if id(t) not in producers]
            if id(tensor) in producers:
                pending.pop()
            elif missing:
                pending += missing
            else:
                arguments = [producers[id(t)] for t in call.input_tensors]
                names = self._add_call(scope, operation, arguments, call.outputs)
                producers.update(zip(map(id, call.outputs), names, strict=True))
        return [producers[id(tensor)] for tensor in outputs]

    def _add_call(self, scope: str, operation: Any, inputs: list[str], outputs: Any) -> list[str]:
        if isinstance(operation, keras.Model) and len(_symbolic_ends(operation)[1]) == len(outputs):
            return self.add_model(operation, self._unique(scope + operation.name) + "/", inputs)
        name = self._add(scope, operation, inputs, outputs)
        return [f"{name}:{index}" if index else name for index in range(len(outputs))]

    def _add(self, scope: str, operation: Any, inputs: list[str], outputs: Any) -> str:
        name = self._unique(scope + operation.name)
        add_node(self.graph, name, type(operation).__name__, inputs, [t.shape for t in outputs])
        return name


def _symbolic_ends(model: Any) -> tuple[list[Any], list[Any]]:
    return getattr(model, "inputs", None) or [], getattr(model, "outputs", None) or []
