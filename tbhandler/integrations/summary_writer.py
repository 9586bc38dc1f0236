"""PyTorch's `SummaryWriter`, as a translation onto `Writer`."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from tbhandler.common.errors import SummaryError
from tbhandler.common.paths import PathLike, safe_name
from tbhandler.common.steps import as_step
from tbhandler.common.warnings import Warnings
from tbhandler.events.values import tensor_value
from tbhandler.integrations.file_writer import FileWriter
from tbhandler.protocol.collector import evaluate
from tbhandler.runs.writer import StoredWriter
from tbhandler.storage import Storage, locate, open_storage
from tbhandler.summaries.audio import Audio
from tbhandler.summaries.boxes import Boxes
from tbhandler.summaries.embedding import Embedding
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.histogram import CountedHistogram, Histogram
from tbhandler.summaries.image import Grid, Image, Picture
from tbhandler.summaries.layout import Layout
from tbhandler.summaries.mesh import Mesh
from tbhandler.summaries.pixels import arrange, tile, to_bytes
from tbhandler.summaries.pr_curve import CountedPRCurve, PRCurve
from tbhandler.summaries.settings import Settings
from tbhandler.summaries.stored import Stored
from tbhandler.summaries.text import Markdown
from tbhandler.summaries.volume import Video
from tbhandler.tensors.arrays import to_numpy
from tbhandler.writing.writer import Writer

Step = Any
Time = float | None
_NO_TAG = "untitled"


class SummaryWriter:
    """The methods, signatures and tags of `torch.utils.tensorboard.SummaryWriter`.

    Nothing is queued, so `max_queue` and `flush_secs` have no effect.

        with SummaryWriter("runs/first") as writer:
            writer.add_scalar("loss", 0.5, 1)
    """

    def __init__(
        self,
        log_dir: PathLike | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        default_name = f"{time.strftime('%b%d_%H-%M-%S')}_{platform.node()}{comment}"
        self.log_dir = log_dir or os.path.join("runs", default_name)
        self.purge_step = purge_step
        self.max_queue = max_queue
        self.flush_secs = flush_secs
        self.filename_suffix = filename_suffix
        self._location = locate(self.log_dir)
        self._storage: Storage | None = None
        self._writers: dict[str, Writer] = {}
        self._purged: set[str] = set()
        self._open("")

    @property
    def file_writer(self) -> FileWriter:
        return FileWriter(self, partial(self._put, ""))

    @property
    def all_writers(self) -> dict[str, FileWriter]:
        return {str(self.log_dir): self.file_writer}

    def get_logdir(self) -> PathLike:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        value = scalar_value if type(scalar_value) is float else _number(scalar_value)
        self._put("", {tag or _NO_TAG: value}, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        for tag, value in tag_scalar_dict.items():
            folder = _subfolder(f"{main_tag.replace('/', '_')}_{tag}")
            self._put(folder, {main_tag: _number(value)}, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        folder = self._hparams_folder(run_name or str(time.time()))
        values = {tag: _number(value) for tag, value in metric_dict.items()}
        row = Settings(hparam_dict, as_text=False)
        self._put(folder, {"_hparams_": row, **values}, global_step, None)
        if folder and folder in self._writers:
            self._writers.pop(folder).close()

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Step = None, walltime: Time = None
    ) -> None:
        self._write(tag, evaluate(_raw_tensor, tensor), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        self._write(tag, evaluate(_histogram, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: int,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        edges = np.append(float(min), to_numpy(bucket_limits)).clip(float(min), float(max))
        self._write(tag, CountedHistogram(edges, bucket_counts), global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "CHW",
    ) -> None:
        self._write(tag, _picture(img_tensor, dataformats), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | None = None,
    ) -> None:
        labels = [labels] if isinstance(labels, str) else labels
        if labels is not None and len(labels) != len(box_tensor):
            labels = None  # as in PyTorch
        boxes = Boxes(_picture(img_tensor, dataformats), box_tensor, labels, rescale)
        self._write(tag, boxes, global_step, walltime)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Step = None,
        close: bool = True,
        walltime: Time = None,
    ) -> None:
        figures = figure if isinstance(figure, list) else [figure]
        grid = evaluate(lambda: _picture([Image(each).pixels for each in figures], "NHWC"))
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for each in figures:
                pyplot.close(each)
        self._write(tag, grid, global_step, walltime)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Step = None,
        fps: float = 4,
        walltime: Time = None,
    ) -> None:
        self._write(tag, evaluate(_videos, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: Time = None,
    ) -> None:
        self._write(tag, Audio(snd_tensor, sample_rate=sample_rate), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None
    ) -> None:
        self._write(f"{tag}/text_summary", Markdown(text_string), global_step, walltime)

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        is_several = isinstance(input_to_model, tuple | list)
        sample = input_to_model if is_several else [input_to_model] * (input_to_model is not None)
        self._write("graph", Graph(model, *sample))

    def add_onnx_graph(self, prototxt: Any) -> None:
        import onnx

        self._write("graph", Graph(onnx.load(prototxt, load_external_data=False)))

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        if metadata is not None and metadata_header:
            metadata = dict(zip(metadata_header, zip(*metadata, strict=True), strict=True))
        self._write(tag, Embedding(mat, labels=metadata, images=label_img), global_step)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        curve = evaluate(_pr_curve, labels, predictions, num_thresholds, weights)
        self._write(tag, curve, global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        positives = true_positive_counts, false_positive_counts
        negatives = true_negative_counts, false_negative_counts
        curve = CountedPRCurve([*positives, *negatives, precision, recall])
        self._write(tag, curve, global_step, walltime)

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ("Multiline", tags)}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ("Margin", tags)}})

    def add_custom_scalars(self, layout: Any) -> None:
        self._write("layout", Layout(layout))

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        mesh = Mesh(vertices, colors=colors, faces=faces, config=config_dict)
        self._write(tag, mesh, global_step, walltime)

    def flush(self) -> None:
        for writer in list(self._writers.values()):
            writer.flush()

    def close(self) -> None:
        """As in PyTorch, a later call opens the folder again."""
        with ExitStack() as closing:
            if self._storage is not None:
                closing.callback(self._storage.close)
            for writer in self._writers.values():
                closing.push(writer)
            self._storage, self._writers = None, {}

    def _write(self, tag: str, value: Any, step: Step = None, walltime: Time = None) -> None:
        self._put("", {tag or _NO_TAG: value}, step, walltime)

    def _put(self, folder: str, values: Mapping[str, Any], step: Step, walltime: Time) -> None:
        writer = self._writers.get(folder) or self._open(folder)
        if type(step) is not int:
            step = 0 if step is None else int(step)
        try:
            writer.write(step, values, wall_time=walltime)
        except SummaryError as error:
            # TensorBoard cannot show two kinds under one tag, and PyTorch does not refuse them.
            moved = {f"{tag}/{kind}": values[tag] for tag, kind in error.second_kinds.items()}
            if len(moved) < len(error.problems):
                raise
            writer.write(step, moved, wall_time=walltime)

    def _get_file_writer(self) -> FileWriter:
        return self.file_writer

    def _hparams_folder(self, run_name: str) -> str:
        """As in PyTorch, "." or the log folder's full path is the log folder itself."""
        log_dir = locate(self.log_dir)
        inside = os.path.relpath(os.path.join(log_dir, run_name), log_dir).replace(os.sep, "/")
        return "" if inside == "." else _subfolder(inside)

    def _open(self, folder: str) -> Writer:
        if folder not in self._writers:
            if self._storage is None:
                self._storage = open_storage(self._location, writing=True)
                self._storage.check_writable("")
            purges = self.purge_step is not None and folder not in self._purged
            writer = StoredWriter(
                self._storage,
                folder,
                Warnings(),
                first_stale_step=as_step(self.purge_step) if purges else None,
                filename_suffix=self.filename_suffix,
            )
            self._purged.add(folder)
            if self._writers.setdefault(folder, writer) is not writer:
                writer.close()  # another thread came first
        return self._writers[folder]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_storage": None}

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _number(value: Any) -> Any:
    """PyTorch takes a number's text for the number."""
    return evaluate(float, value) if isinstance(value, str | bytes) else value


def _pr_curve(labels: Any, predictions: Any, thresholds: int, weights: Any) -> PRCurve:
    """PyTorch takes any scores, and counts those that fall into one of its buckets."""
    scores = to_numpy(predictions).squeeze()
    buckets = np.floor(scores * (thresholds - 1))
    is_counted = (buckets >= 0) & (buckets <= thresholds - 1)
    weights = is_counted * (1.0 if weights is None else to_numpy(weights).squeeze())
    return PRCurve(labels, np.nan_to_num(scores).clip(0, 1), thresholds=thresholds, weights=weights)


def _subfolder(name: str) -> str:
    return "/".join(safe_name(part) for part in name.split("/"))


def _picture(data: Any, layout: str) -> Picture:
    return Grid(data, layout=layout, padding=0) if len(layout) == 4 else Image(data, layout=layout)


def _videos(batch: Any, fps: float) -> Video:
    clips = to_bytes(arrange(batch, "NTHW", "NTCHW"))
    rows = 1 << (len(clips).bit_length() - 1) // 2
    return Video(tile(clips, -(-len(clips) // rows), 0), fps=fps, layout="THWC")


def _histogram(values: Any, bins: Any, max_bins: int | None) -> Histogram:
    if isinstance(bins, str) and bins == "tensorflow":
        bins = Histogram(values).buckets
    elif isinstance(bins, str):
        values = to_numpy(values)
        bins = len(np.histogram_bin_edges(values[np.isfinite(values)], bins)) - 1
    if max_bins is not None and (bins if np.ndim(bins) == 0 else len(bins) - 1) > max_bins:
        bins = max_bins
    return Histogram(values, buckets=bins)


def _raw_tensor(tensor: Any) -> Stored:
    array = to_numpy(tensor)
    exact = array if array.dtype.kind == "f" else array.astype(np.float64)
    return Stored(tensor_value("", "tensor", exact))
