import dataclasses
import gc
import math
import random
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tbhandler as tb
from tests.support.board import on_both_loaders
from tests.support.logs import curve, has_graph, names, steps
from tests.support.processes import run_code
from tests.support.sender import Sender

TRAINING, VALIDATION = "out/logs/0/training", "out/logs/0/validation"


def receivers():
    signals = tb.GRAPH_CREATED, tb.ITER_STARTED, tb.ITER_FINISHED, tb.SESS_FINISHED
    return sum(len(signal.receivers) for signal in signals)


def test_asks_and_writes_only_on_due_steps():
    tb.TensorBoardLogger(model_dir="out", initial_iter=0, tensorboard_every_n=20, other=1)
    gc.collect()
    sender = Sender().train(range(1, 66))
    assert curve(TRAINING) == [(20, 20), (40, 40), (60, 60)]
    assert sender.asked == [(tb.TRAIN, step, tb.TF_SUMMARIES) for step in (20, 40, 60)]


@pytest.mark.parametrize("seed", range(20))
def test_cadence_serves_steps_that_jump_or_stall(seed):
    rng = random.Random(seed)
    every_n, last = rng.randint(1, 9), rng.choice([0, 7])
    sent = (last + np.cumsum([rng.choice([0, 1, 1, 3, 11]) for _ in range(40)])).tolist()
    tb.TensorBoardLogger("out", last, every_n)
    Sender().train(sent)
    expected = []
    for step in sent:
        if step // every_n > last // every_n:
            expected.append(last := step)
    assert steps(TRAINING) == expected


def test_marked_steps_are_due_once():
    tb.TensorBoardLogger("out")
    sender = Sender().begin()
    sender.iterate(3, ends_epoch=True)
    sender.iterate(4)
    sender.iterate(20)
    sender.iterate(20, is_last=True)
    sender.end()
    assert steps(TRAINING) == [3, 20]


@pytest.mark.parametrize("every_n", [0, -1])
def test_switched_off_it_creates_nothing(every_n):
    tb.TensorBoardLogger("out", tensorboard_every_n=every_n)
    assert Sender().train(range(1, 30), 10).asked == []
    assert not Path("out").exists()


def test_inference_is_never_logged():
    tb.TensorBoardLogger("out", tensorboard_every_n=1)
    sender = Sender().begin()
    sender.iterate(1, tb.INFER, is_last=True)
    sender.end()
    assert sender.asked == [] and len(tb.read_scalars("out")) == 0


@pytest.mark.parametrize("ending", ["mark", "next step", "next round", "close"])
def test_a_round_is_one_weighted_mean(ending):
    handler = tb.TensorBoardLogger("out")
    sender = Sender().begin()
    sender.iterate(3, tb.VALID, {"loss": 1.0, "rare": None}, batch_size=3)
    assert steps(VALIDATION) == []
    sender.iterate(3, tb.VALID, {"loss": 5.0, "rare": 2}, batch_size=1, is_last=ending == "mark")
    if ending == "close":
        handler.close()
    elif ending != "mark":
        sender.iterate(4, tb.TRAIN if ending == "next step" else tb.VALID)
    assert curve(VALIDATION) == [(3, 2.0)] and curve(VALIDATION, "rare") == [(3, 2.0)]
    handler.close()


def test_heavy_summaries_have_their_own_cadence_in_each_phase():
    tb.TensorBoardLogger("out", 0, 5, tensorboard_heavy_every_n=12, tensorboard_log_weights=True)
    sender = Sender()
    sender.outputs_collector.add("note", str, tb.HEAVY_SUMMARIES)
    sender.outputs_collector.add("w", lambda step: tb.Histogram([step]), tb.WEIGHT_SUMMARIES)
    sender.begin()
    for step in range(1, 32):
        sender.iterate(step, is_last=step == 31)
        for _ in range(2 * (step % 10 == 0 or step == 31)):
            sender.iterate(step, tb.VALID)
    sender.end()
    assert [record.step for record in tb.read_text(TRAINING)] == [12, 24, 31]
    assert [record.step for record in tb.read_histograms(TRAINING)] == [12, 24, 31]
    heavy_rounds = [s for p, s, c in sender.asked if (p, c) == (tb.VALID, tb.HEAVY_SUMMARIES)]
    assert heavy_rounds == [record.step for record in tb.read_text(VALIDATION)] == [20, 30, 31]
    assert steps(TRAINING) == [5, 10, 15, 20, 25, 30, 31]


def test_a_sender_needs_only_niftynets_fields_and_one_collection():
    app = SimpleNamespace(
        outputs_collector=SimpleNamespace(variables={"summaries": "op"}.__getitem__)
    )
    tb.TensorBoardLogger("out", tensorboard_every_n=1)
    tb.GRAPH_CREATED.send(app, iter_msg=None)
    for step, output in enumerate([None, {}, b"", {"loss": 1}], start=1):
        message = SimpleNamespace(current_iter=step, phase="training", ops_to_run={})
        tb.ITER_STARTED.send(app, iter_msg=message)
        assert message.ops_to_run == {"summaries": "op"}
        message.current_iter_output = {"summaries": output}
        tb.ITER_FINISHED.send(app, iter_msg=message)
    tb.SESS_FINISHED.send(app, iter_msg=None)
    assert curve(TRAINING) == [(4, 1)]


def test_niftynets_table():
    def train(first, last, every_n=5):
        tb.TensorBoardLogger("out", first, every_n)
        Sender(shift=first / 100).train(range(first + 1, last + 1), validate_every=10)

    def both(run):
        return steps(f"out/logs/{run}/training"), steps(f"out/logs/{run}/validation")

    train(0, 20)
    train(0, 20)
    assert both(0) == both(1) == ([5, 10, 15, 20], [10, 20])
    train(10, 20)
    assert len(names("out/logs/1/training")) == 2 and both(1) == both(0)
    assert [round(v % 1, 2) for _, v in curve("out/logs/1/training")] == [0, 0, 0.1, 0.1]
    train(20, 30)
    assert both(1) == ([5, 10, 15, 20, 25, 30], [10, 20, 30])
    train(0, 20, every_n=0)
    assert names("out/logs") == ["0", "1"]

    tb.TensorBoardLogger("out", 0, 5)
    sender = Sender().begin()
    for step in range(1, 21):
        sender.iterate(step)
        for loss in (1.0, 2.0) * (step % 3 == 0):
            sender.iterate(step, tb.VALID, {"loss": loss})
    sender.end()
    assert curve("out/logs/2/validation") == [(step, 1.5) for step in range(3, 21, 3)]


def test_graph_mode_tensorflow():
    run_code("""
        import tensorflow.compat.v1 as tf
        from types import SimpleNamespace
        tf.disable_eager_execution()
        x = tf.placeholder(tf.float32, name="famous_input")
        tf.summary.scalar("loss", x * 2), tf.summary.histogram("spread", [x, x + 1])
        merged = {tb.TF_SUMMARIES: tf.summary.merge_all()}
        app = SimpleNamespace(outputs_collector=SimpleNamespace(variables=merged.get))
        tb.TensorBoardLogger("out", tensorboard_every_n=2)
        tb.GRAPH_CREATED.send(app, iter_msg=None)
        with tf.Session() as session:
            for step in range(1, 5):
                for phase, value in (tb.TRAIN, step), (tb.VALID, 1), (tb.VALID, 2):
                    message = tb.IterationMessage(step, phase)
                    tb.ITER_STARTED.send(app, iter_msg=message)
                    message.current_iter_output = session.run(message.ops_to_run, {x: value})
                    tb.ITER_FINISHED.send(app, iter_msg=message)
        tb.SESS_FINISHED.send(app, iter_msg=None)
    """)

    def check(board):
        assert board.curve("0/training") == [(2, 4), (4, 8)]
        assert board.curve("0/validation") == [(step, 3) for step in (1, 2, 3, 4)]
        assert len(board.get("plugin/histograms/histograms", run="0/training", tag="spread")) == 2
        for run in ("0/training", "0/validation"):
            assert b"famous_input" in board.raw("plugin/graphs/graph", run=run)

    on_both_loaders("out/logs", check)


def test_a_bad_summary_is_reported_once_and_the_rest_go_on(warnings):
    tb.TensorBoardLogger("out", tensorboard_every_n=1)
    sender = Sender()
    sender.outputs_collector.add("raises", lambda step: 1 / 0)
    sender.outputs_collector.add("vector", lambda step: np.zeros(3))
    sender.train(range(1, 4), validate_every=1)
    assert steps(TRAINING) == steps(VALIDATION) == [1, 2, 3]
    raised, misshapen = warnings()
    assert "'raises'" in raised and "ZeroDivisionError" in raised
    assert "'vector'" in misshapen and "(3,)" in misshapen


def test_the_first_value_that_is_not_finite_gets_one_warning(warnings):
    tb.TensorBoardLogger("out", tensorboard_every_n=1)
    sender = Sender().begin()
    for step, loss in enumerate([1.0, None, 1.0, math.inf, math.nan], start=1):
        sender.iterate(step, output={"loss": loss})
        sender.iterate(step, tb.VALID, {"loss": loss})
    sender.end()
    np.testing.assert_equal([v for _, v in curve(TRAINING)], [1, np.nan, 1, np.inf, np.nan])
    (warning,) = warnings()
    assert "'loss'" in warning and "step 4" in warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_iter": -1}, "initial_iter is -1"),
        ({"tensorboard_every_n": "often"}, "tensorboard_every_n is 'often'"),
        ({"tensorboard_evry_n": 5}, "did you mean tensorboard_every_n"),
        ({"tensorboard_run": "../up"}, "expected a folder's name"),
        ({"model_dir": None}, "expected a path"),
    ],
)
def test_wrong_settings_raise_at_once(options, message):
    before = receivers()
    with pytest.raises(tb.ConfigError, match=message):
        tb.TensorBoardLogger(**{"model_dir": "out"} | options)
    assert receivers() == before


def test_a_folder_that_cannot_be_written_fails_before_training():
    Path("out").write_text("a file")
    tb.TensorBoardLogger("out")
    with pytest.raises(tb.StorageError, match=r"cannot write to .*out"):
        Sender().begin()


def test_two_engines_keep_to_their_own_folders():
    senders = [Sender(shift) for shift in (0.25, 0.5)]
    for sender in senders:
        tb.TensorBoardLogger("out", tensorboard_every_n=1)
        sender.begin()
    for step in (1, 2):
        for sender in senders:
            sender.iterate(step)
    senders[0].end()
    senders[1].iterate(3)
    senders[1].end()
    assert curve(TRAINING) == [(1, 1.25), (2, 2.25)]
    assert curve("out/logs/1/training") == [(1, 1.5), (2, 2.5), (3, 3.5)]


def test_engines_in_threads():
    def train(index):
        sender = Sender(index / 8)
        tb.TensorBoardLogger("out", 0, 1, app=sender, tensorboard_run=f"t{index}")
        sender.train(range(1, 201))

    threads = [threading.Thread(target=train, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index in range(8):
        assert curve(f"out/logs/t{index}") == [(s, s + index / 8) for s in range(1, 201)]


@pytest.mark.parametrize("same_sender", [True, False])
@pytest.mark.parametrize("initial_iter", [0, 1])
def test_a_cell_run_again_after_an_interrupt(same_sender, initial_iter):
    first, sender = tb.TensorBoardLogger("out", 0, 1), Sender().begin()
    sender.iterate(1, output={"loss": -1})
    sender.iterate(2, output={"loss": -2})
    tb.TensorBoardLogger("out", initial_iter, 1)
    (sender if same_sender else Sender()).train(range(initial_iter + 1, 4))
    if initial_iter:
        assert names("out/logs") == ["0"] and curve(TRAINING) == [(1, -1), (2, 2), (3, 3)]
    else:
        assert curve(TRAINING) == [(1, -1), (2, -2)] and steps("out/logs/1") == [1, 2, 3]
    assert first.closed == (same_sender or bool(initial_iter))
    first.close()


def test_it_lets_go_when_its_sender_is_gone():
    gc.collect()
    before = receivers()
    tb.TensorBoardLogger("out")
    Sender().begin().iterate(7, tb.VALID)
    gc.collect()
    assert curve(VALIDATION) == [(7, 7)] and receivers() == before


@pytest.mark.parametrize("signal", [tb.ITER_STARTED, tb.SESS_FINISHED])
def test_it_closes_though_other_handlers_raise(signal):
    handler, sender = tb.TensorBoardLogger("out"), Sender().begin()
    sender.iterate(7, tb.VALID)
    failing = [lambda *_, **__: 1 / 0 for _ in range(20)]
    for receiver in failing:
        signal.connect(receiver, sender)
    with pytest.raises(ZeroDivisionError):
        try:
            sender.iterate(8)
        finally:
            sender.end()
    assert handler.closed and curve(VALIDATION) == [(7, 7)]


def test_the_open_round_is_written_when_an_engine_dies_with_no_finally():
    code = """
        from tests.support.sender import Sender
        tb.TensorBoardLogger("out")
        sender = Sender().begin()
        sender.iterate(7, tb.VALID)
        raise RuntimeError
    """
    run_code(code, status=1)
    assert curve(VALIDATION) == [(7, 7)]


def test_images_are_saved_and_outputs_are_fed():
    history = tb.History()
    tb.TensorBoardLogger("out", 0, 2, tensorboard_save_images=True, outputs={tb.VALID: [history]})
    sender = Sender()
    sender.outputs_collector.add("../up", lambda _: tb.Image(np.eye(3)), tb.HEAVY_SUMMARIES)
    sender.train(range(1, 5), validate_every=4)
    saved = sorted(Path("out/logs/0/images/training").rglob("*.png"))
    assert [path.read_bytes() for path in saved] == [r.value for r in tb.read_images(TRAINING)]
    assert len(saved) == 2 and history["loss"] == ((4, 4.0),)


def test_a_tf_function_that_has_not_run_yet_gives_its_graph_later(warnings):
    import tensorflow as tf

    sender = Sender()
    sender.graph = tf.function(lambda x: x * 2)
    sender.outputs_collector.add("double", lambda step: sender.graph(tf.constant(step)))
    tb.TensorBoardLogger("out")
    sender.train([20])
    assert has_graph(TRAINING) and has_graph(VALIDATION) and not warnings()


def test_a_handler_may_be_a_dataclass():
    @dataclasses.dataclass
    class Counter(tb.Handler):
        count: int = 0

        def __post_init__(self):
            super().__init__()

        def on_iter_finished(self, app, iter_msg):
            self.count += 1

    counter = Counter()
    Sender().train([1, 2])
    assert counter.count == 2 and counter.closed
