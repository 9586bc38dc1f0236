"""Reading a million scalars, and a few from a log full of images."""

import tempfile

import numpy as np
import tbparse
import tensorboardX
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tbhandler as tb
from benchmarks.measure import OURS, in_new_process, race, row
from benchmarks.scalars import by_add_scalar, by_write, make_steps

PEAK_MEMORY = """
import sys, psutil, threading, time, tbhandler
peak, process = 0, psutil.Process()
reader = threading.Thread(target=tbhandler.read_scalars, args=sys.argv[1:])
reader.start()
while reader.is_alive():
    peak = max(peak, process.memory_info().rss)
    time.sleep(0.001)
print(peak)
"""


def readers(folder):
    return {
        OURS: lambda _: tb.read_scalars(folder),
        "EventAccumulator": lambda _: EventAccumulator(folder, {"scalars": 0}).Reload(),
        "tbparse": lambda _: tbparse.SummaryReader(folder).scalars,
    }


def rows(seed):
    rng = np.random.default_rng(seed)
    steps = make_steps(rng, 100_000, 10)
    with tempfile.TemporaryDirectory() as folder:
        by_add_scalar(tensorboardX.SummaryWriter, steps, folder)
        yield row("a million scalars, tensorboardX's file", race(readers(folder), 2), 1, "2x")
    for work, part in (("a million scalars, our file", steps), ("ten thousand", steps[:1000])):
        with tempfile.TemporaryDirectory() as folder:
            by_write(part, folder)
            yield row(work, race(readers(folder), 2), 1, "5x")
    with tempfile.TemporaryDirectory() as folder:
        noise = tb.Image(rng.integers(0, 256, (1000, 1000), np.uint8))
        by_write([(step, {"loss": 1.0, "noise": noise}) for step in range(2000)], folder)
        peak = int(in_new_process(PEAK_MEMORY, folder)) / 1e6
        yield "scalars from 2 GB of images", f"{peak:.0f} MB in all", "", "200 MB"
