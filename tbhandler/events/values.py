"""What a stored `Summary.Value` is, in any of the encodings that writers use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto

Value: TypeAlias = Summary.Value

# A kind is the name of the TensorBoard plugin that shows it.
SCALARS, HISTOGRAMS, IMAGES, AUDIO = "scalars", "histograms", "images", "audio"
TEXT, HPARAMS, LAYOUT = "text", "hparams", "custom_scalars"
_KIND_OF_FIELD = {"simple_value": SCALARS, "histo": HISTOGRAMS, "image": IMAGES, "audio": AUDIO}

# For each stored type: the layout of its raw bytes, and the field that lists it otherwise.
_NUMBER_TYPES = {
    types_pb2.DT_FLOAT: ("<f4", "float_val"),
    types_pb2.DT_DOUBLE: ("<f8", "double_val"),
    types_pb2.DT_HALF: ("<u2", "half_val"),
    types_pb2.DT_BFLOAT16: ("<u2", "half_val"),
    types_pb2.DT_BOOL: ("?", "bool_val"),
    types_pb2.DT_INT8: ("i1", "int_val"),
    types_pb2.DT_INT16: ("<i2", "int_val"),
    types_pb2.DT_INT32: ("<i4", "int_val"),
    types_pb2.DT_INT64: ("<i8", "int64_val"),
    types_pb2.DT_UINT8: ("u1", "int_val"),
    types_pb2.DT_UINT16: ("<u2", "int_val"),
    types_pb2.DT_UINT32: ("<u4", "uint32_val"),
    types_pb2.DT_UINT64: ("<u8", "uint64_val"),
}


def kind_of(value: Value) -> str:
    """The value's kind, or "" if it does not say: some writers say so only once per tag."""
    return _KIND_OF_FIELD.get(value.WhichOneof("value")) or value.metadata.plugin_data.plugin_name


def number_of(value: Value) -> float:
    """The number in a value of the scalar kind."""
    if value.HasField("simple_value"):
        return value.simple_value
    return float(array_of(value.tensor).item())


def array_of(tensor: TensorProto) -> np.ndarray:
    # TensorBoard's own converter would import TensorFlow where that is installed.
    layout, field = _NUMBER_TYPES[tensor.dtype]
    raw = tensor.tensor_content
    array = np.frombuffer(raw, layout) if raw else np.array(getattr(tensor, field), layout)
    if tensor.dtype == types_pb2.DT_HALF:
        array = array.view("<f2")
    elif tensor.dtype == types_pb2.DT_BFLOAT16:
        array = (array.astype("<u4") << 16).view("<f4")
    return array.reshape([dim.size for dim in tensor.tensor_shape.dim])


def tensor_value(
    tag: str, kind: str, data: np.ndarray | bytes | Sequence[bytes], about: Any = None
) -> Value:
    """A value that holds an array or byte strings. `about` is the plugin's own message."""
    value = Value(tag=tag)
    value.metadata.plugin_data.plugin_name = kind
    if about is not None:
        value.metadata.plugin_data.content = about.SerializeToString()
    tensor = value.tensor
    if isinstance(data, np.ndarray):
        double = data.dtype == np.float64
        tensor.dtype = types_pb2.DT_DOUBLE if double else types_pb2.DT_FLOAT
        tensor.tensor_content = data.astype("<f8" if double else "<f4", copy=False).tobytes()
        shape = data.shape
    else:
        tensor.dtype = types_pb2.DT_STRING
        tensor.string_val.extend([data] if isinstance(data, bytes) else data)
        shape = () if isinstance(data, bytes) else (len(data),)
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)
    return value
