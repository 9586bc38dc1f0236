import random
import re
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tbhandler.events import records
from tests.support.board import on_both_loaders
from tests.support.logs import curve, decode, steps
from tests.support.processes import run_code

pytestmark = pytest.mark.filterwarnings("ignore")
POINTS = [(step, float(np.float32(value))) for step, value in enumerate([0.1, 0.0, -3e30, 7.0] * 3)]
PICTURE = np.arange(90, dtype=np.uint8).reshape(5, 6, 3)


def with_summary_writer(writer):
    for step, value in POINTS:
        writer.add_scalar("loss", value, step)
    writer.add_image("image", PICTURE, 1, dataformats="HWC")
    writer.add_histogram("histogram", np.arange(10), 1)
    writer.add_text("text", "hello", 1)
    writer.close()


def pytorch():
    from torch.utils.tensorboard import SummaryWriter

    with_summary_writer(SummaryWriter("log"))


def tensorboardx():
    from tensorboardX import SummaryWriter

    with_summary_writer(SummaryWriter("log"))


def tensorflow2():
    import tensorflow as tf

    with tf.summary.create_file_writer("log").as_default():
        for step, value in POINTS:
            tf.summary.scalar("loss", value, step)
        tf.summary.image("image", PICTURE[None], 1)
        tf.summary.histogram("histogram", np.arange(10), 1)
        tf.summary.text("text", "hello", 1)


def tensorflow1():
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.Session() as session, tf.summary.FileWriter("log") as writer:
        loss = tf.placeholder(tf.float32)
        tf.summary.image("image", PICTURE[None])
        tf.summary.histogram("histogram", np.arange(10))
        tf.summary.text("text", tf.constant("hello"))
        writer.add_summary(session.run(tf.summary.merge_all()), 1)
        scalar = tf.summary.scalar("loss", loss)
        for step, value in POINTS:
            writer.add_summary(session.run(scalar, {loss: value}), step)


def ours():
    with_summary_writer(tb.SummaryWriter("log"))


@pytest.mark.parametrize("write", [pytorch, tensorboardx, tensorflow1, tensorflow2, ours])
def test_each_writers_files_read_back_exactly(write):
    write()
    assert curve("log") == POINTS and set(tb.read_scalars("log").tag) == {"loss"}
    (image,), (histogram,), (text,) = (
        tb.read_images("log"),
        tb.read_histograms("log"),
        tb.read_text("log"),
    )
    np.testing.assert_equal(decode(image.value), PICTURE)
    assert (histogram.value[0, 0], histogram.value[-1, 1], histogram.value[:, 2].sum()) == (
        0,
        9,
        10,
    )
    assert (text.run, text.step, text.value) == (".", 1, "hello")


def test_keras_logs():
    from tests.integrations import with_keras

    history = with_keras.fit(with_keras.build(), 3, with_keras.keras.callbacks.TensorBoard("log"))
    for folder, key in (("train", "loss"), ("validation", "val_loss")):
        assert curve(f"log/{folder}", "epoch_loss") == list(enumerate(history.history[key]))


def test_doubles_and_a_kind_that_is_named_only_once():
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("log") as writer:
        writer.add_scalar("loss", 0.1, 1, new_style=True, double_precision=True)
        from tensorboard.compat.proto.summary_pb2 import Summary

        bare = Summary(value=[{"tag": "loss", "tensor": {"dtype": "DT_INT64", "int64_val": [5]}}])
        writer.file_writer.add_summary(bare, 2)
    assert curve("log") == [(1, 0.1), (2, 5)]


def test_a_peers_repeated_steps_are_kept_unless_it_marks_a_resume():
    from tensorboardX import SummaryWriter

    for index, (purge_step, written) in enumerate([(None, [1, 2, 3]), (None, [2, 3]), (3, [3])]):
        with SummaryWriter("log", purge_step=purge_step, filename_suffix=f".{index}") as writer:
            for step in written:
                writer.add_scalar("loss", index, step)
        assert steps("log") == [[1, 2, 3], [1, 2, 3, 2, 3], [1, 2, 2, 3]][index]


def test_columns_runs_and_superseded_points():
    for initial_iter in (0, 1):
        with tb.Run("out", initial_iter) as run:
            for step in range(initial_iter + 1, 4 - initial_iter):
                values = {"loss": initial_iter, "other": 5, "text": f"<{initial_iter}>\n"}
                run.training.write(step, values, wall_time=step)
    frame = tb.read_scalars("out/logs", ["loss"]).to_pandas()
    assert frame.to_dict("list") == {
        "run": ["0/training"] * 2,
        "tag": ["loss"] * 2,
        "step": [1, 2],
        "value": [0, 1],
        "wall_time": [1, 2],
    }
    everything = tb.read_scalars("out", "loss", superseded=True)
    assert everything["superseded"].tolist() == [False, True, True, False]
    assert [(r.step, r.value) for r in tb.read_text("out")] == [(1, "<0>\n"), (2, "<1>\n")]
    assert len(tb.read_text("out", superseded=True)) == 4
    on_both_loaders(
        "out/logs", lambda b: np.testing.assert_equal(b.curve("0/training"), curve("out"))
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_cut_or_damaged_file_gives_every_whole_record_before_the_fault(seed, warnings):
    rng, ends = random.Random(seed), []
    with tb.Writer("log") as writer:
        (path,) = Path("log").iterdir()
        for step in range(20):
            ends.append(path.stat().st_size)
            writer.write(step, {"loss": step, "text": "x" * rng.randrange(50)})
    content = bytearray(path.read_bytes())
    ends.append(len(content))
    fault, is_cut = rng.randrange(len(content)), seed % 2
    content[fault] ^= 1 << rng.randrange(8)
    path.write_bytes(content[:fault] if is_cut else content)
    whole = [end for end in ends if end <= fault]
    assert steps("log") == list(range(len(whole) - 1))
    expected = f"{re.escape(str(path))}: the record at byte {max(whole, default=0)} is damaged"
    assert [bool(re.search(expected, text)) for text in warnings()] == [True] * (not is_cut)


@pytest.mark.parametrize("length", [2**62, 40_000_000])
def test_a_length_that_lies_allocates_nothing(length):
    with tb.Writer("log") as writer:
        writer.write(1, {"loss": 1})
    with next(Path("log").iterdir()).open("ab") as file:
        packed = struct.pack("<Q", length)
        file.write(packed + records._masked(records.crc32c(packed)))
        file.truncate(50_000_000)
    tracemalloc.start()
    assert curve("log") == [(1, 1)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000_000


def test_no_logs_is_a_message():
    for path in (".", "absent"):
        with pytest.raises(tb.NoLogsError, match="no TensorBoard event files in"):
            tb.read_scalars(path)


def test_importing_writing_and_reading_load_no_framework():
    code = """
        with tb.Run("out") as run:
            run.write_config({"a": 1})
            run.training.write(1, {"a": 1, "b": tb.Histogram([1]), "c": tb.Image([[1]]), "d": "e"})
        tb.read_scalars("out"), tb.read_histograms("out"), tb.read_settings("out")
        import tbhandler.cli
        print({"tensorflow", "torch", "jax", "keras", "pandas", "matplotlib"} & set(sys.modules))
    """
    assert run_code(code).stdout == "set()\n"
