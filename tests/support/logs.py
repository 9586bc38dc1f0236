"""Looking at what was written."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

import tbhandler as tb
from tbhandler.events.reader import read_events
from tbhandler.storage import open_storage


def curve(folder, tag="loss"):
    scalars = tb.read_scalars(folder, tag)
    return list(zip(scalars.step.tolist(), scalars.value.tolist(), strict=True))


def steps(folder, tag="loss"):
    return [step for step, _ in curve(folder, tag)]


def values(folder, tag="loss"):
    return [value for _, value in curve(folder, tag)]


def events(folder):
    sources = open_storage(folder).sources("")
    return [event for source in sources for event in read_events(source)]


def has_graph(folder):
    return any(event.graph_def for event in events(folder))


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def decode(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)))
