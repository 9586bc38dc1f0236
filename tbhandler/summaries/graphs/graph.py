"""Model graphs."""

from __future__ import annotations

import itertools
import sys
from functools import cached_property
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from tbhandler.summaries.graphs.nodes import add_node
from tbhandler.tensors.arrays import is_instance

LARGEST_CONSTANT_BYTES = 1024


class Graph:
    """A `tf.function`, Keras model, `tf.Graph`, PyTorch module, ONNX model or `GraphDef`.

    The other arguments are a sample input. A PyTorch module needs one; so does a `tf.function`
    that has no signature and has not run. Large constants are left out.

        run.write_graph(Graph(module, sample_batch))
    """

    def __init__(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        self.model = model
        self.args = args
        self.kwargs = kwargs

    @cached_property
    def serialized(self) -> bytes:
        """The `GraphDef`, traced once however many writers take it."""
        graph = self._graph_def()
        functions = (function.node_def for function in graph.library.function)
        for node in itertools.chain(graph.node, *functions):
            if node.op == "Const" and node.attr["value"].ByteSize() > LARGEST_CONSTANT_BYTES:
                del node.attr["value"]
        return graph.SerializeToString()

    def _graph_def(self) -> Any:
        model = self.model
        if isinstance(model, bytes):
            return GraphDef.FromString(model)
        if is_instance(model, "keras", "Model"):
            from tbhandler.summaries.graphs.keras import keras_graph

            return keras_graph(model)
        if is_instance(model, "torch.nn", "Module"):
            from tbhandler.summaries.graphs.torch import torch_graph

            return torch_graph(model, self.args, self.kwargs)
        if is_instance(model, "onnx", "ModelProto"):
            return _onnx_graph(model.graph)
        if hasattr(model, "get_concrete_function"):
            model = self._concrete(model)
        model = getattr(model, "graph", model)
        if hasattr(model, "as_graph_def"):
            return model.as_graph_def(add_shapes=True)
        if type(model).__name__ == "GraphDef":  # TensorFlow's class or TensorBoard's
            return GraphDef.FromString(model.SerializeToString())
        raise TypeError(
            f"got a {type(model).__name__}; expected a tf.function, a Keras model, a tf.Graph, "
            "or Graph(pytorch_module, sample_input)"
        )

    def _concrete(self, function: Any) -> Any:
        if not (self.args or self.kwargs) and function.experimental_get_tracing_count():
            # TensorFlow has no public way to ask for the traces that exist.
            return function._list_all_concrete_functions()[-1]
        return function.get_concrete_function(*self.args, **self.kwargs)


def default_graph() -> Any:
    """The default graph of a TensorFlow that is in graph mode, or None."""
    tf = sys.modules.get("tensorflow")
    if tf is None or tf.executing_eagerly():
        return None
    return tf.compat.v1.get_default_graph()


def _onnx_graph(onnx_graph: Any) -> GraphDef:
    graph = GraphDef()
    producers = {output: node.output[0] for node in onnx_graph.node for output in node.output}
    sources = {value.name for value in (*onnx_graph.input, *onnx_graph.initializer)}
    for name in sorted(sources):
        add_node(graph, name.lstrip("/"), "Input")
    for node in onnx_graph.node:
        inputs = [producers.get(name, name).lstrip("/") for name in node.input if name]
        add_node(graph, node.output[0].lstrip("/"), node.op_type, inputs)
    return graph
