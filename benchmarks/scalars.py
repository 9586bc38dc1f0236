"""Scalars through each way in, and what a step costs when none is due."""

import time
from functools import partial

import blinker
import numpy as np
import tensorboardX
import tensorflow as tf
import torch
import tuffbird
import tuffbird.compat
from tensorboard.summary import Writer as TensorBoardWriter
from torch.utils.tensorboard import SummaryWriter

import tbhandler as tb
from benchmarks.measure import OURS, duration, in_new_process, race, row


class App:
    def __init__(self, tags):
        self.outputs_collector = tb.OutputsCollector()
        for tag in tags:
            self.outputs_collector.add(tag, tag)


def by_write(steps, folder):
    with tb.Writer(folder) as writer:
        for step, values in steps:
            writer.write(step, values)


def by_signals(steps, folder):
    app = App(steps[0][1])
    tb.TensorBoardLogger(folder, tensorboard_every_n=1)
    tb.GRAPH_CREATED.send(app, iter_msg=None)
    for step, values in steps:
        message = tb.IterationMessage(step)
        tb.ITER_STARTED.send(app, iter_msg=message)
        message.current_iter_output = {tb.TF_SUMMARIES: values}
        tb.ITER_FINISHED.send(app, iter_msg=message)
    tb.SESS_FINISHED.send(app, iter_msg=None)


def by_loop_logger(steps, folder, every_n=1):
    with tb.LoopLogger(folder, tensorboard_every_n=every_n) as log:
        for step, values in steps:
            log.training(step, values)


def by_add_scalar(make_writer, steps, folder):
    writer = make_writer(folder)
    for step, values in steps:
        for tag, value in values.items():
            writer.add_scalar(tag, value, step)
    writer.close()


def by_tuffbird(steps, folder):
    with tuffbird.Run(folder, board=False, capture_output=False, system_metrics=False) as run:
        for step, values in steps:
            run.log(values, step)


def by_tf_summary(compile_with, steps, folder):
    writer, tags = tf.summary.create_file_writer(folder), list(steps[0][1])

    @compile_with
    def write(step, values):
        for tag, value in zip(tags, tf.unstack(values), strict=True):
            tf.summary.scalar(tag, value, step)

    with writer.as_default():
        for step, values in steps:
            write(tf.constant(step, tf.int64), tf.constant(list(values.values())))
    writer.close()


def contenders(steps, *, with_tensorflow=True):
    ways = {
        OURS: by_write,
        "ours, signals": by_signals,
        "ours, loop": by_loop_logger,
        "ours, add_scalar": partial(by_add_scalar, tb.SummaryWriter),
        "PyTorch": partial(by_add_scalar, SummaryWriter),
        "tensorboardX": partial(by_add_scalar, tensorboardX.SummaryWriter),
        "tuff-bird": by_tuffbird,
        "tuff-bird add_scalar": partial(
            by_add_scalar, partial(tuffbird.compat.SummaryWriter, board=False)
        ),
    }
    if with_tensorflow:
        ways["TensorBoard"] = partial(by_add_scalar, TensorBoardWriter)
        ways["tf.summary"] = partial(by_tf_summary, lambda function: function)
        ways["tf.function"] = partial(by_tf_summary, tf.function)
    return {name: partial(way, steps) for name, way in ways.items()}


def make_steps(rng, count, width, convert=float):
    tags = [f"{rng.choice(['loss', 'metrics/iou', 'lr'])}_{n}" for n in range(width)]
    return [(step + 1, {tag: convert(rng.random()) for tag in tags}) for step in range(count)]


def dispatch_secs(started, finished, app, count=20_000):
    message, start = tb.IterationMessage(1), time.perf_counter()
    for _ in range(count):
        started.send(app, iter_msg=message)
        finished.send(app, iter_msg=message)
    return (time.perf_counter() - start) / count


def not_due(folder, times):
    app, bare = App(["loss"]), (blinker.Signal(), blinker.Signal())
    for signal in bare:
        signal.connect(lambda app, iter_msg: None, app, weak=False)
    with tb.TensorBoardLogger(folder, app=app):
        for _ in range(5):
            times[OURS].append(dispatch_secs(tb.ITER_STARTED, tb.ITER_FINISHED, app))
            times["bare"].append(dispatch_secs(*bare, app))


def loop_logger_rows(steps):
    """With N as long as the training, only its last step is due."""
    ways = {
        "write": partial(by_write, steps),
        "due": partial(by_loop_logger, steps),
        "N = 20, on average": partial(by_loop_logger, steps, every_n=20),
        "not due": partial(by_loop_logger, steps, every_n=len(steps)),
    }
    results = race(ways, 15)
    for name, goal in (("due", "2"), ("not due", "1"), ("N = 20, on average", "")):
        secs = results[name].secs
        against = f"{secs / results['write'].secs:.2f} of `Writer.write`"
        yield f"a `LoopLogger` step, {name}", duration(secs / len(steps)), against, goal


def rows(seed):
    rng = np.random.default_rng(seed)
    results = race(contenders(make_steps(rng, 2000, 10)))
    ten = partial(row, results=results, count=2000, also=["PyTorch"])
    yield ten("ten scalars a step, `Writer.write`", goal="20x PyTorch, 8x tuff-bird")
    yield ten("as ten `add_scalar` calls", goal="5x PyTorch, 2x tuff-bird", ours="ours, add_scalar")
    yield ten("through the signals", goal="10x PyTorch, 4x tuff-bird", ours="ours, signals")
    yield ten("through `LoopLogger`", goal="2x", ours="ours, loop")
    sizes = {name: result.size / 20_000 for name, result in results.items()}
    smallest = min((name for name in sizes if not name.startswith(OURS)), key=sizes.get)
    against = ", ".join(
        f"{sizes[OURS] / sizes[name]:.2f} of {name}" for name in (smallest, "PyTorch")
    )
    yield "bytes per scalar, ten a step", f"{sizes[OURS]:.1f}", against, "0.5"

    yield from loop_logger_rows(make_steps(rng, 10_000, 10))

    for work, count, width, convert in (
        ("one scalar a step", 5000, 1, float),
        ("200 scalars a step", 100, 200, float),
        ("ten PyTorch tensors a step", 1000, 10, torch.tensor),
    ):
        steps = make_steps(rng, count, width, convert)
        yield row(work, race(contenders(steps, with_tensorflow=False)), count, "2x")

    times = {OURS: [], "bare": []}
    race({OURS: partial(not_due, times=times)}, 1)
    ours, bare = (min(found) for found in times.values())
    yield "a step that is not due", duration(ours), f"{duration(ours - bare)} over blinker", "1 µs"

    code = "import time; t = time.perf_counter(); import tbhandler; print(time.perf_counter() - t)"
    yield (
        "`import tbhandler`",
        duration(min(float(in_new_process(code)) for _ in range(20))),
        "",
        "0.25 s",
    )
