"""Puts a training run into TensorBoard, and loses nothing on the way."""

from tbhandler.common.errors import (
    ConfigError,
    NoLogsError,
    StorageError,
    SummaryError,
    TbHandlerError,
)
from tbhandler.config.any_engine import handlers_from_ini
from tbhandler.handler.console import ConsoleLogger
from tbhandler.handler.lifetime import Handler
from tbhandler.handler.logger import TensorBoardLogger
from tbhandler.integrations.loop import LoopLogger
from tbhandler.integrations.summary_writer import SummaryWriter
from tbhandler.protocol.collector import OutputsCollector
from tbhandler.protocol.message import (
    HEAVY_SUMMARIES,
    INFER,
    TF_SUMMARIES,
    WEIGHT_SUMMARIES,
    IterationMessage,
)
from tbhandler.protocol.signals import (
    GRAPH_CREATED,
    ITER_FINISHED,
    ITER_STARTED,
    SESS_FINISHED,
    SESS_STARTED,
)
from tbhandler.reading.records import read_histograms, read_images, read_settings, read_text
from tbhandler.reading.scalars import Scalars, read_scalars
from tbhandler.runs.phases import TEST, TRAIN, VALID
from tbhandler.runs.run import Run
from tbhandler.summaries.audio import Audio
from tbhandler.summaries.boxes import Boxes
from tbhandler.summaries.embedding import Embedding
from tbhandler.summaries.graphs.graph import Graph
from tbhandler.summaries.histogram import Histogram
from tbhandler.summaries.image import Grid, Image
from tbhandler.summaries.layout import Layout
from tbhandler.summaries.mesh import Mesh
from tbhandler.summaries.pr_curve import PRCurve
from tbhandler.summaries.text import Markdown, Table, Text
from tbhandler.summaries.volume import Video, Volume
from tbhandler.summaries.weights import weight_summaries
from tbhandler.viewing.launch import launch_tensorboard
from tbhandler.writing.outputs import History, Output
from tbhandler.writing.writer import Writer

__all__ = [
    "GRAPH_CREATED",
    "HEAVY_SUMMARIES",
    "INFER",
    "ITER_FINISHED",
    "ITER_STARTED",
    "SESS_FINISHED",
    "SESS_STARTED",
    "TEST",
    "TF_SUMMARIES",
    "TRAIN",
    "VALID",
    "WEIGHT_SUMMARIES",
    "Audio",
    "Boxes",
    "ConfigError",
    "ConsoleLogger",
    "Embedding",
    "Graph",
    "Grid",
    "Handler",
    "Histogram",
    "History",
    "Image",
    "IterationMessage",
    "Layout",
    "LoopLogger",
    "Markdown",
    "Mesh",
    "NoLogsError",
    "Output",
    "OutputsCollector",
    "PRCurve",
    "Run",
    "Scalars",
    "StorageError",
    "SummaryError",
    "SummaryWriter",
    "Table",
    "TbHandlerError",
    "TensorBoardLogger",
    "Text",
    "Video",
    "Volume",
    "Writer",
    "handlers_from_ini",
    "launch_tensorboard",
    "read_histograms",
    "read_images",
    "read_scalars",
    "read_settings",
    "read_text",
    "weight_summaries",
]
