"""The files that the embedding projector reads from a log folder."""

from __future__ import annotations

from pathlib import Path

from google.protobuf import text_format
from tensorboard.plugins.projector.projector_config_pb2 import EmbeddingInfo, ProjectorConfig

from tbhandler.common.paths import safe_name, whole_file
from tbhandler.summaries.embedding import EmbeddingFiles

CONFIG_NAME = "projector_config.pbtxt"


def add_embedding(folder: Path, tag: str, step: int, files: EmbeddingFiles) -> None:
    def store(name: str, content: bytes) -> str:
        path = f"embeddings/{safe_name(tag)}/{step:05d}/{name}"
        with whole_file(folder / path) as file:
            file.write(content)
        return path

    entry = EmbeddingInfo(
        tensor_name=f"{tag}:{step:05d}",
        tensor_shape=files.shape,
        tensor_path=store("tensors.tsv", files.vectors),
    )
    if files.labels is not None:
        entry.metadata_path = store("metadata.tsv", files.labels)
    if files.sprite is not None:
        entry.sprite.image_path = store("sprite.png", files.sprite)
        entry.sprite.single_image_dim.extend(files.thumbnail_size)
    others = [other for other in _entries(folder) if other.tensor_name != entry.tensor_name]
    _list_entries(folder, [*others, entry])


def supersede_embeddings(folder: Path, first_stale_step: int) -> None:
    """Take the embeddings from that step on off the projector's list. Their files stay."""

    def is_stale(entry: EmbeddingInfo) -> bool:
        step = entry.tensor_name.rpartition(":")[2]
        return step.isdecimal() and int(step) >= first_stale_step

    entries = _entries(folder)
    if any(map(is_stale, entries)):
        _list_entries(folder, [entry for entry in entries if not is_stale(entry)])


def _entries(folder: Path) -> list[EmbeddingInfo]:
    path = folder / CONFIG_NAME
    if not path.exists():
        return []
    return list(text_format.Parse(path.read_bytes(), ProjectorConfig()).embeddings)


def _list_entries(folder: Path, entries: list[EmbeddingInfo]) -> None:
    with whole_file(folder / CONFIG_NAME) as file:
        file.write(text_format.MessageToString(ProjectorConfig(embeddings=entries)).encode())
