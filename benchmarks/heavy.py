"""Histograms, pictures, text, audio and graphs."""

import tracemalloc
from functools import partial

import numpy as np
import pandas
import tensorboardX
import tensorflow as tf
import torch
import tuffbird.compat
from nilearn.datasets import load_mni152_template
from sklearn.datasets import load_sample_image
from torch.utils.tensorboard import SummaryWriter

import tbhandler as tb
from benchmarks.measure import OURS, race, row

PEERS = {"PyTorch": SummaryWriter, "tensorboardX": tensorboardX.SummaryWriter}


def compare(count, value, add, tf_summary=None, peers=PEERS):
    """`value()` is ours, `add(writer, step)` a SummaryWriter's, and `tf_summary(step)` its op."""

    def ours(folder):
        with tb.Writer(folder) as writer:
            for step in range(count):
                writer.write(step, {"it": value()})

    def by_add(make_writer, folder):
        with make_writer(folder) as writer:
            for step in range(count):
                add(writer, step)

    def by_tensorflow(compile_with, folder):
        writer, write = tf.summary.create_file_writer(folder), compile_with(tf_summary)
        with writer.as_default():
            for step in range(count):
                write(tf.constant(step, tf.int64))
        writer.close()

    contenders = {OURS: ours, "ours, add": partial(by_add, tb.SummaryWriter)}
    contenders |= {name: partial(by_add, make) for name, make in peers.items()}
    if tf_summary:
        contenders["tf.summary"] = partial(by_tensorflow, lambda function: function)
        contenders["tf.function"] = partial(by_tensorflow, lambda f: tf.function(lambda s: f(s)))
    return race(contenders), count


def histograms(rng):
    for size, count, goal in ((1500, 1000, "8x"), (3_000_000, 8, "4x"), (30_000_000, 1, "4x")):
        data = rng.standard_normal(size, np.float32)
        held = tf.Variable(data)
        results = compare(
            count,
            partial(tb.Histogram, data),
            lambda writer, step, data=data: writer.add_histogram("it", data, step),
            partial(tf.summary.histogram, "it", held),
        )
        yield row(f"histogram of {size:,} values", *results, goal)
        if size == 3_000_000:
            tracemalloc.start()
            tb.Histogram(data).encode("it")
            share = tracemalloc.get_traced_memory()[1] / data.nbytes
            tracemalloc.stop()
            yield "its extra memory", f"{share:.1%} of the input", "", "10%"


def pictures(seed):
    photograph = load_sample_image(("china.jpg", "flower.jpg")[seed % 2])
    for work, picture, count, goal in (
        ("a 427x640 photograph", photograph, 20, "15x"),
        ("a 32x32 picture", photograph[200:232, 300:332].copy(), 1000, "2x"),
        ("a 4K picture", np.tile(photograph, (5, 6, 1)), 1, "2x"),
    ):
        results, _ = compare(
            count,
            partial(tb.Image, picture),
            lambda writer, step, picture=picture: writer.add_image(
                "it", picture, step, None, "HWC"
            ),
            partial(tf.summary.image, "it", tf.Variable(picture[None])),
        )
        yield row(work, results, count, goal)
        if picture is photograph:
            smallest = min(r.size for name, r in results.items() if not name.startswith(OURS))
            size = results[OURS].size
            larger = f"{size / smallest - 1:.0%} larger than the smallest"
            yield "its file", f"{size / count / 1000:.0f} kB", larger, "15%"

    tiles = photograph[:384].reshape(6, 64, 10, 64, 3).transpose(0, 2, 4, 1, 3)
    batch = torch.tensor(tiles.reshape(60, 3, 64, 64) / 255).float()
    results = compare(10, partial(tb.Grid, batch), lambda w, step: w.add_images("it", batch, step))
    yield row("a grid of 60 float pictures, 64x64", *results, "2x")

    scan = np.ascontiguousarray(load_mni152_template(resolution=2).get_fdata(), np.float32)
    clip = np.repeat(scan[None, :, None], 3, axis=2)
    results = compare(1, partial(tb.Volume, scan), lambda w, step: w.add_video("it", clip, step))
    yield row("a 99x117x95 brain scan, animated", *results, "2x")


def texts(rng):
    peers = PEERS | {"tuff-bird": partial(tuffbird.compat.SummaryWriter, board=False)}
    words = ["the", "model", "says", "a < b", "*so*", "caf\u00e9", "end.\n"]
    for length, count in ((40, 2000), (20_000, 100)):
        text = " ".join(rng.choice(words, length))
        results = compare(
            count,
            partial(tb.Text, text),
            lambda writer, step, text=text: writer.add_text("it", text, step),
            partial(tf.summary.text, "it", text),
            peers,
        )
        yield row(f"text of {length:,} words", *results, "2x")

    frame = pandas.DataFrame({"word": rng.choice(words[:-1], 100), "score": rng.random(100)})

    def as_markdown():  # what a peer's user writes, with no escaping
        lines = [frame.columns, ["---"] * 2, *frame.itertuples(index=False)]
        return "\n".join("|".join(map(str, line)) for line in lines)

    results = compare(
        200,
        partial(tb.Table, frame),
        lambda writer, step: writer.add_text("it", as_markdown(), step),
        peers=peers,
    )
    yield row("a DataFrame of 100 rows", *results, "2x")


def rows(seed):
    rng = np.random.default_rng(seed)
    yield from histograms(rng)
    yield from pictures(seed)
    yield from texts(rng)

    for secs, count in ((1, 200), (60, 5)):
        sound = rng.uniform(-1, 1, 16_000 * secs).astype(np.float32)
        results = compare(
            count,
            partial(tb.Audio, sound, sample_rate=16_000),
            lambda writer, step, sound=sound: writer.add_audio("it", sound, step, 16_000),
            partial(tf.summary.audio, "it", tf.Variable(sound[None, :, None]), 16_000),
            {"PyTorch": SummaryWriter},
        )
        yield row(f"{secs} s of audio", *results, "2x")

    for depth in (2, 40):
        layers = [(torch.nn.Conv2d(8, 8, 3, padding=1), torch.nn.ReLU()) for _ in range(depth)]
        module, sample = torch.nn.Sequential(*sum(layers, ())), torch.ones(1, 8, 16, 16)
        results = compare(
            1,
            partial(tb.Graph, module, sample),
            lambda writer, _, module=module, sample=sample: writer.add_graph(module, sample),
        )
        yield row(f"graph of {depth} convolutions", *results, "2x")
