"""Meshes and point clouds."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData

from tbhandler.events.values import Value, tensor_value
from tbhandler.summaries.base import Summary
from tbhandler.tensors.arrays import to_numpy


class Mesh(Summary):
    """Vertices as (N, 3) or a batch of them, with optional triangles and colours per vertex.

    Colours are 0..255, or floats within 0..1. `config` is TensorBoard's three.js scene settings.

        writer.write(step, {"surface": Mesh(vertices, faces=triangles)})
    """

    def __init__(
        self,
        vertices: Any,
        *,
        faces: Any = None,
        colors: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.vertices = vertices
        self.faces = faces
        self.colors = colors
        self.config = config

    def encode(self, tag: str) -> list[Value]:
        vertices = _triples(self.vertices, "vertices")
        parts = {MeshPluginData.VERTEX: vertices}
        if self.faces is not None:
            faces = parts[MeshPluginData.FACE] = _triples(self.faces, "faces")
            if len(faces) != len(vertices) or faces.min() < 0 or faces.max() >= vertices.shape[1]:
                raise ValueError(f"expected faces that index vertices of shape {vertices.shape}")
        if self.colors is not None:
            colors = _triples(self.colors, "colors")
            if colors.shape != vertices.shape:
                raise ValueError(f"got colors of shape {colors.shape}; expected {vertices.shape}")
            is_unit = colors.dtype.kind == "f" and colors.max() <= 1
            parts[MeshPluginData.COLOR] = np.rint(colors * 255) if is_unit else colors
        values = []
        for part, array in parts.items():
            about = MeshPluginData(
                name=tag,
                content_type=part,
                components=sum(1 << present for present in parts),
                shape=array.shape,
                json_config=json.dumps(self.config or {}, sort_keys=True),
            )
            part_tag = f"{tag}_{MeshPluginData.ContentType.Name(part)}"
            values.append(tensor_value(part_tag, "mesh", array.astype(np.float32), about))
        return values


def _triples(data: Any, name: str) -> np.ndarray:
    array = to_numpy(data)
    if array.ndim not in (2, 3) or array.shape[-1] != 3 or not array.size:
        raise ValueError(f"got {name} of shape {array.shape}; expected (N, 3) or (batch, N, 3)")
    return array if array.ndim == 3 else array[None]
