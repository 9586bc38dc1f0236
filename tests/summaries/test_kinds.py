"""Each kind, decoded back and compared with what went in."""

import html
import io
import math
import re
import time
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.compat.proto.graph_pb2 import GraphDef

import tbhandler as tb
from tbhandler.events.values import array_of
from tests.support.board import on_both_loaders
from tests.support.logs import curve, decode, events, values

rng = np.random.default_rng(0)
PICTURE = rng.integers(0, 256, (5, 7, 3), np.uint8)
AWKWARD_TEXT = "  *a*\t_b_ `c`\n\n\n# d <b>&amp; | e\\\n```"


def written(value):
    with tb.Writer("log") as writer:
        writer.write(1, {"it": value})
    return events("log")[-1].summary.value


def pixels(value):
    return decode(written(value)[0].image.encoded_image_string)


def frames(value):
    gif = Image.open(io.BytesIO(written(value)[0].image.encoded_image_string))
    return np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)])


def buckets(data):
    return array_of(written(tb.Histogram(data))[0].tensor)


def tensors_of(array):
    import jax.numpy as jnp
    import tensorflow as tf
    import torch

    yield array.tolist()
    for dtype in ("float32", "float64", "bfloat16", "int32"):
        yield tf.cast(array, dtype)
        yield jnp.asarray(array, dtype.replace("64", "32"))
        yield torch.tensor(array, dtype=getattr(torch, dtype), requires_grad="float" in dtype) * 1
    yield tf.Variable(array)


def test_scalars_keep_their_tags():
    with tb.Writer("log") as writer:
        writer.write(np.int64(1), {"a b": 1, "a_b": True, "p": {"c": {"d": np.ones((1, 1))}}})
        writer.write(2, {"a b": None, "\u00e9": 1e300})
    scalars = tb.read_scalars("log")
    assert list(scalars.tag) == ["a b", "a_b", "p/c/d", "a b", "\u00e9"]
    np.testing.assert_equal(scalars.value, [1, 1, 1, np.nan, np.inf])


def test_every_frameworks_tensors_in_every_type():
    with tb.Writer("log") as writer:
        for step, number in enumerate(tensors_of(np.array([2.0**20]))):
            writer.write(step, {"loss": number})
    assert set(values("log")) == {2.0**20}
    for matrix in tensors_of(np.array([[0.0, 100.0], [200.0, 200.0]])):
        assert buckets(matrix)[[0, 32, 63], 2].tolist() == [1, 1, 2]
        assert pixels(tb.Image(matrix, value_range=(0, 255))).tolist() == [[0, 100], [200, 200]]


@pytest.mark.parametrize("seed", range(30))
def test_histograms_count_every_finite_value_in_the_right_bucket(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice([np.float16, np.float32, np.float64, np.int64])
    scale = 10.0 ** rng.integers(-3, 4)
    data = (rng.normal(size=(rng.choice([2, 300, 40_000]), 3)) * scale + 1).astype(dtype).T
    if dtype != np.int64:
        data[0, 0] = rng.choice([np.nan, np.inf, -np.inf, 0])
    finite = np.sort(data[np.isfinite(data)].astype(np.float64))
    left, right, counts = buckets(data).T
    assert counts.sum() == finite.size and (left < right).all() and (left[1:] == right[:-1]).all()
    slack = (right[0] - left[0]) * 1e-4
    assert (np.searchsorted(finite, right - slack) <= counts.cumsum()).all()
    assert (counts.cumsum() <= np.searchsorted(finite, right + slack, "right")).all()


@pytest.mark.parametrize(
    "data", [[3.0] * 4, [0.0] * 4, [-1e308, 1e308, 0, 1], [5e-324, 0, 0, 0], [1, 1, 1, 1 + 2e-16]]
)
def test_extreme_histograms_have_finite_distinct_edges(data):
    left, right, counts = buckets(data).T
    assert np.isfinite([left, right]).all() and (left < right).all() and counts.sum() == 4


def test_a_narrow_histogram_keeps_its_shape():
    assert (buckets(np.linspace(1 - 1e-4, 1 + 1e-4, 6400, dtype=np.float32))[:, 2] > 80).all()


@pytest.mark.parametrize("data", [[], [np.nan, np.inf]])
def test_a_histogram_of_nothing_writes_nothing(data):
    assert not written(tb.Histogram(data))


def test_image_layouts():
    for image in (PICTURE, PICTURE.transpose(2, 0, 1), Image.fromarray(PICTURE)):
        np.testing.assert_equal(pixels(tb.Image(image)), PICTURE)
    np.testing.assert_equal(pixels(tb.Image(PICTURE[..., 0])), PICTURE[..., 0])
    ambiguous = PICTURE[:3, :3]
    np.testing.assert_equal(pixels(tb.Image(ambiguous, layout="CHW")), ambiguous.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("row", "dtype", "expected"),
    [
        ([10, 20], "uint8", [10, 20]),
        ([0.2, 0.4], "float32", [51, 102]),
        ([-0.2, 0.2], "float32", [102, 153]),
        ([-0.01, 0.2, 1.02], "float64", [0, 51, 255]),
        ([0, 51, 255], "float32", [0, 51, 255]),
        ([1000, 2000, 6000], "uint16", [0, 51, 255]),
        ([np.nan, 0.2, np.inf], "float32", [0, 51, 255]),
        ([0, 1], "bool", [0, 255]),
    ],
)
def test_image_ranges(row, dtype, expected):
    assert pixels(tb.Image(np.array([row], dtype))).tolist() == [expected]


def test_figures_and_pictures_outside_a_log():
    from matplotlib.figure import Figure

    assert pixels(Figure((2, 1), 50, facecolor="red"))[25, 99].tolist() == [255, 0, 0, 255]
    tb.Image(PICTURE).save("saved.png")
    assert Path("saved.png").read_bytes() == tb.Image(PICTURE)._repr_png_()
    np.testing.assert_equal(decode(Path("saved.png").read_bytes()), PICTURE)


def test_grids():
    batch = rng.integers(1, 256, (5, 6, 7, 3), np.uint8)
    grid = pixels(tb.Grid(batch.transpose(0, 3, 1, 2), columns=3, padding=1))
    assert grid.shape == (15, 25, 3) and not grid[8:, 17:].any()
    np.testing.assert_equal(grid[8:14, 9:16], batch[4])
    pair = np.array([[[0.0, 0.2]], [[0.0, 0.4]]])
    assert pixels(tb.Grid(pair, padding=0)).tolist() == [[0, 51, 0, 102]]
    assert pixels(tb.Grid(pair, padding=0, scale_each=True)).tolist() == [[0, 255, 0, 255]]


def test_boxes():
    drawn = pixels(tb.Boxes(tb.Image(np.zeros((20, 20))), [[5, 5, 15, 15]]))
    assert drawn[5, 10].tolist() == [255, 0, 0] and not drawn[10, 10].any()


def test_volumes_and_videos():
    scan = rng.integers(0, 256, (5, 6, 7), np.uint8)
    np.testing.assert_equal(frames(tb.Video(scan))[..., 0], scan)
    np.testing.assert_equal(frames(tb.Volume(scan, axis=2))[..., 0], scan.transpose(2, 0, 1))
    np.testing.assert_equal(pixels(tb.Volume(scan, planes=True))[:, :7], scan[2])
    labels = np.zeros(scan.shape, int)
    labels[2, 0, 0] = 1
    tinted = frames(tb.Volume(scan, labels=labels)).astype(int)
    assert np.argwhere(tinted[..., 0] - tinted[..., 2] > 50).tolist() == [[2, 0, 0]]
    assert np.abs(tinted[..., 0] - scan)[labels == 0].max() <= 1
    colour = np.full((2, 6, 7, 3), (200, 100, 0), np.uint8)
    colour[1] = (0, 50, 250)
    assert np.abs(frames(tb.Volume(colour)).astype(int) - colour).max() <= 4


@pytest.mark.parametrize("shape", [(100,), (100, 2), (2, 100)])
def test_audio(shape):
    samples = rng.uniform(-1, 1, shape)
    stored = written(tb.Audio(samples, sample_rate=8000))[0].tensor
    with wave.open(io.BytesIO(stored.string_val[0])) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 100)
        decoded = np.frombuffer(file.readframes(100), "<i2") / 32767
    np.testing.assert_allclose(
        decoded, (samples.T if shape[0] == 2 else samples).ravel(), atol=1e-4
    )


def test_pr_curves():
    labels, predictions = rng.random(200) < 0.4, rng.random(200)
    rows = array_of(written(tb.PRCurve(labels, predictions, thresholds=11))[0].tensor)
    above = predictions >= np.linspace(0, 1, 11)[:, None]
    true, false = (above & labels).sum(1), (above & ~labels).sum(1)
    np.testing.assert_equal(rows[:2], [true, false])
    np.testing.assert_allclose(
        rows[4:, :-1], [true[:-1] / above.sum(1)[:-1], true[:-1] / labels.sum()], 1e-6
    )


def graph_of(graph):
    with tb.Writer("log") as writer:
        writer.write_graph(graph)
    return GraphDef.FromString(events("log")[-1].graph_def)


def test_tensorflow_and_keras_graphs():
    import keras
    import tensorflow as tf

    function = tf.function(lambda x: x @ tf.constant(rng.random((300, 300), np.float32)))
    graph = graph_of(tb.Graph(function, tf.ones((1, 300))))
    assert "MatMul" in {node.op for node in graph.node} and graph.ByteSize() < 5000
    assert graph_of(function) == graph
    with tf.Graph().as_default() as session_graph:
        tf.constant(1, name="one")
    assert [node.name for node in graph_of(session_graph).node] == ["one"]
    x = keras.Input((3,), name="x")
    model = keras.Model(x, keras.layers.Dense(2, name="out")(x * 2.0), name="m")
    first, doubled, last = graph_of(model).node
    assert (first.name, doubled.input, last.input) == ("m/x", ["m/x"], [doubled.name])


def test_a_pytorch_graph_leaves_the_module_as_it_was():
    import torch

    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    state = torch.get_rng_state()
    graph = graph_of(tb.Graph(module, torch.ones(2, 3)))
    assert "Sequential/Linear[0]/linear" in {node.name for node in graph.node}
    assert {source for node in graph.node for source in node.input} <= {n.name for n in graph.node}
    assert module.training and not module[1].num_batches_tracked
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(3), r"\(3,\).*Histogram"),
        (object(), "got a object; expected a number"),
        (1j, "complex"),
        (tb.Image(np.zeros((5, 6, 7))), r"\(5, 6, 7\); expected HW"),
        (tb.Image(PICTURE, value_range=(1, 1)), "value_range"),
        (tb.Grid(np.zeros(4)), r"\(4,\); expected NHW"),
        (tb.Histogram(["a"]), "expected real numbers"),
        (tb.Volume(np.zeros((2, 2, 2)), labels=np.zeros(3)), "labels of shape"),
        (tb.Table({"a": [1], "b": []}), "lengths"),
        (tb.PRCurve([0, 1], [3, 4]), r"predictions in 3\.\.4"),
        (tb.Embedding(np.zeros((2, 2)), labels=["a"]), "1 labels; expected 2"),
        (tb.Graph(3), "expected a tf.function"),
        (tb.Image(np.broadcast_to(0.5, (50_000, 50_000))), "past the limit"),
    ],
)
def test_a_bad_value_is_named_and_the_rest_are_written(value, message):
    with tb.Writer("log") as writer, pytest.raises(tb.SummaryError, match=f"'bad'.*{message}"):
        writer.write(1, {"bad": value, "loss": 2})
    assert curve("log") == [(1, 2)]


def test_a_tag_keeps_its_kind_also_after_a_resume():
    for initial_iter, number in ((0, {"loss": 1}), (1, {})):
        with tb.Run("out", initial_iter) as run:
            run.training.write(1, number)
            with pytest.raises(tb.SummaryError, match=r"'loss'.*holds scalars.*histograms"):
                run.training.write(2, {"loss": tb.Histogram([1])})


def test_a_closed_writer_raises():
    with tb.Writer("log") as writer:
        writer.write(1, {"loss": 1})
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write(2, {"loss": 1})


def every_kind(step):
    import pandas

    return {
        "loss": step,
        "histogram": tb.Histogram([1, 2, step]),
        "image": tb.Image(PICTURE),
        "grid": tb.Grid(PICTURE[None]),
        "volume": tb.Volume(rng.random((3, 5, 6))),
        "text": AWKWARD_TEXT,
        "markdown": tb.Markdown("**bold**"),
        "table": tb.Table(pandas.DataFrame({"a|b": ["*x* <i>", 2]})),
        "rows": tb.Table([{"a|b": "*x* <i>"}, {"a|b": 2}]),
        "audio": tb.Audio(np.zeros(10)),
        "pr": tb.PRCurve([0, 1], [0.2, 0.9]),
        "mesh": tb.Mesh(np.eye(3), faces=[[0, 1, 2]], colors=np.eye(3)),
        "points": tb.Embedding(np.eye(2) * step, labels=["a\tb", "c"], images=np.ones((2, 4, 4))),
        "layout": tb.Layout({"all": {"chart": ("Multiline", ["loss"])}}),
    }


def test_tensorboard_serves_every_kind_after_a_rewind():
    import torch

    for initial_iter, written_steps in ((0, (1, 2, 3, 4)), (1, (3,))):
        with tb.Run("out", initial_iter) as run:
            run.write_graph(tb.Graph(torch.nn.Linear(1, 1), torch.ones(1)))
            run.write_config({"lr": 1})
            for step in written_steps:
                run.training.write(step, every_kind(step))
            if not initial_iter:  # the rewind leaves these tags with no point
                run.validation.write(4, every_kind(4))

    def check(board):
        def get(route, tag, run="0/training", **query):
            return board.get(f"plugin/{route}", run=run, tag=tag, **query)

        def shown(route, tag, **query):
            entries = get(route, tag, **query)
            assert [entry["step"] for entry in entries] == [1, 3], tag
            return entries[-1]

        assert board.steps("0/training") == [1, 3]
        assert [entry[1] for entry in get("histograms/histograms", "histogram")] == [1, 3]
        assert set(board.get("plugin/images/tags")["0/training"]) == {"image", "grid", "volume"}
        for tag in ("image", "grid", "volume"):
            blob = shown("images/images", tag)["query"].partition("=")[2]
            image = decode(board.raw("plugin/images/individualImage", blob_key=blob))
            assert tag != "image" or np.array_equal(image, PICTURE)
        text = shown("text/text", "text")["text"]
        assert html.unescape(re.fullmatch(r"<pre>([^<]*)</pre>", text)[1]) == AWKWARD_TEXT
        assert "<strong>bold</strong>" in shown("text/text", "markdown")["text"]
        for tag in ("table", "rows"):
            cells = re.findall(r"<t[hd]>([^<]*)</t[hd]>", shown("text/text", tag)["text"])
            assert list(map(html.unescape, cells)) == ["a|b", "*x* <i>", "2"]
        assert shown("audio/audio", "audio")["contentType"] == "audio/wav"
        assert [e["step"] for e in get("pr_curves/pr_curves", "pr")["0/training"]] == [1, 3]
        assert sorted(entry["step"] for entry in get("mesh/meshes", "mesh")) == [1] * 3 + [3] * 3
        vertices = {"run": "0/training", "tag": "mesh", "content_type": "VERTEX", "step": 3}
        assert board.raw("plugin/mesh/data", **vertices) == np.eye(3, dtype="f4").tobytes()
        assert board.get("plugin/custom_scalars/layout")["category"][0]["title"] == "all"
        assert b"linear" in board.raw("plugin/graphs/graph", run="0/training")
        listed = board.get("plugin/projector/info", run="0/training")["embeddings"]
        assert [entry["tensorName"] for entry in listed] == ["points:00001", "points:00003"]
        point = {"run": "0/training", "name": "points:00003"}
        assert (
            board.raw("plugin/projector/tensor", **point) == (np.eye(2, dtype="f4") * 3).tobytes()
        )
        assert board.raw("plugin/projector/metadata", **point) == b"a b\nc\n"
        assert [metric["value"] for metric in board.hparams()[0]["metricValues"]] == [3]
        for plugin in ("scalars", "histograms", "text", "audio", "pr_curves", "mesh"):
            assert "0/training" in board.get(f"plugin/{plugin}/tags")
        for route, tag in (("images/images", "image"), ("audio/audio", "audio")):
            if tag in board.get(f"plugin/{route.partition('/')[0]}/tags").get("0/validation", ()):
                assert get(route, tag, "0/validation") == []

    on_both_loaders("out/logs", check)


def test_history_is_bounded_and_read_only():
    history = tb.History({"loss": 2})
    writer = tb.Writer(None, outputs=[history])
    for step in (1, 2, 3, 4, 4):
        writer.write(step, {"loss": step, "other": None, "image": tb.Image(PICTURE), "text": "a"})
    assert history["loss"] == ((3, 3.0), (4, 4.0)) and list(history) == ["loss", "other", "image"]
    assert len(history["other"]) == 4 and math.isnan(history["other"][0][1])
    np.testing.assert_equal(history["image"][-1][1].pixels, PICTURE)
    with pytest.raises(TypeError):
        history["loss"] = ()


def test_a_failing_output_stops_no_other(warnings):
    class Failing:
        def write(self, step, values):
            raise RuntimeError

    history = tb.History(max_to_keep=1)
    with tb.Writer("log", outputs=[Failing(), history]) as writer:
        for step in (1, 2):
            writer.write(step, {"loss": step}, wall_time=time.time())
    assert history["loss"] == ((2, 2),) and len(curve("log")) == 2 and len(warnings()) == 1
