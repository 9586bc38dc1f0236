"""What a sender may hand over, and what happens to a message that is wrong."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tbhandler as tb
from tests.support.logs import curve, steps
from tests.support.sender import Sender

TRAINING = "out/logs/0/training"


def test_a_sender_may_both_hand_over_and_be_asked(warnings):
    tb.TensorBoardLogger("out", tensorboard_every_n=4)
    sender = Sender().begin()
    for step in range(1, 11):
        sender.iterate(step, step_values={"cheap": step} | ({"rare": 1} if step == 6 else {}))
    sender.iterate(10, ends_epoch=True, epoch_values={"cheap": 0.5})
    sender.end()
    assert steps(TRAINING) == [4, 8] and steps(TRAINING, "rare") == [6]
    assert steps(TRAINING, "cheap") == [4, 8, 10] and curve(TRAINING, "cheap_epoch") == [(10, 0.5)]
    assert set(tb.read_scalars(TRAINING).tag) == {"loss", "cheap", "rare", "cheap_epoch"}
    assert not warnings()


def test_an_asked_sender_gets_no_point_that_it_was_not_asked_for():
    tb.TensorBoardLogger("out", tensorboard_every_n=4)
    sender = Sender().begin()
    for step in range(1, 11):
        sender.iterate(step, output={"loss": step, "also": 1})
    sender.end()
    found = tb.read_scalars(TRAINING)
    assert found.step.tolist() == [4, 4, 8, 8] and set(found.tag) == {"loss", "also"}


def test_test_batches_make_one_weighted_mean_in_their_own_folder():
    history = tb.History()
    tb.TensorBoardLogger("out", outputs={tb.TEST: [history]})
    sender = Sender()
    sender.outputs_collector.add("note", str, tb.HEAVY_SUMMARIES)
    sender.begin().iterate(7, tb.VALID)
    assert not Path("out/logs/0/test").exists()
    sender.iterate(7, tb.TEST, {"loss": 1}, batch_size=3)
    sender.iterate(7, tb.TEST, step_values={"loss": 5}, batch_size=1)
    sender.end()
    assert curve("out/logs/0/test") == [(7, 2)] == list(history["loss"])
    assert curve("out/logs/0/validation") == [(7, 7)]
    assert [record.run for record in tb.read_text("out/logs")] == ["0/test"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"phase": "train"}, "'train' is unknown.* training, validation, test and inference"),
        ({"phase": None}, "None is unknown"),
        ({"phase": ["training"]}, "is unknown"),
        ({"current_iter": "5"}, "not '5'"),
        ({"current_iter": 0}, "step 0 came after step 1"),
        ({"current_iter": 0, "is_last": True}, "step 0 came after step 1"),
        ({"phase": tb.VALID}, "the sender gave none at step 1"),
        ({"phase": tb.VALID, "current_iter_output": {"summaries": 3.0}}, "got a float"),
        ({"phase": tb.VALID, "current_iter_output": {"summaries": b"\xff"}}, "'summaries'"),
        ({"phase": tb.VALID, "step_values": {}, "batch_size": "four"}, "batch_size is 'four'"),
        ({"step_values": np.ones(3)}, "got a ndarray as values"),
        (None, "expected iter_msg="),
    ],
)
def test_a_bad_message_gets_one_warning_and_the_rest_is_written(fields, named, warnings):
    tb.TensorBoardLogger("out", tensorboard_every_n=1)
    tb.ConsoleLogger()
    sender = Sender().begin()
    for step in (1, 2, 3):
        sender.iterate(step)
        usual = {"current_iter": step, "phase": tb.TRAIN, "ops_to_run": {}}
        keywords = (
            {"other": 1} if fields is None else {"iter_msg": SimpleNamespace(**usual | fields)}
        )
        tb.ITER_STARTED.send(sender, **keywords)
        tb.ITER_FINISHED.send(sender, **keywords)
    sender.end()
    assert curve(TRAINING) == [(1, 1), (2, 2), (3, 3)]
    (warning,) = warnings()
    assert re.search(named, warning)


def test_an_answer_under_no_collection_is_not_passed_over_in_silence(warnings):
    app = SimpleNamespace()
    with tb.TensorBoardLogger("out", 0, 1, app=app):
        for step in (1, 2):
            message = tb.IterationMessage(step, current_iter_output={"loss": 1})
            tb.ITER_FINISHED.send(app, iter_msg=message)
    (warning,) = warnings()
    assert "expected current_iter_output['summaries'] or step_values" in warning


def test_iterations_with_no_graph_created_are_logged_given_the_app_and_else_named(warnings):
    sender = Sender()
    with tb.TensorBoardLogger("given", 0, 1, app=sender), tb.TensorBoardLogger("out", 0, 1):
        sender.iterate(1)
        sender.iterate(2)
    assert steps("given") == [1, 2] and not Path("out").exists()
    (warning,) = warnings()
    assert "GRAPH_CREATED" in warning and "app=" in warning


def test_keywords_as_configparser_gives_them():
    keywords = {"tensorboard_log_weights": "false", "tensorboard_every_n": "10", "is_chief": "on"}
    tb.TensorBoardLogger("out", "0", tensorboard_heavy_every_n="", tensorboard_run="", **keywords)
    tb.ConsoleLogger("0", "20", "10", every_secs="0.5", is_chief="false")
    sender = Sender()
    sender.outputs_collector.add("w", lambda _: tb.Histogram([1]), tb.WEIGHT_SUMMARIES)
    sender.train(range(1, 21))
    assert steps(TRAINING) == [10, 20] and not tb.read_histograms("out")
    tb.Run("other", "0", is_chief="no").close()
    assert not Path("other").exists()


def test_an_engines_own_keywords_pass_but_a_near_miss_does_not(warnings):
    tb.TensorBoardLogger("out", lr=0.1, name="net", run=1, storage="nfs").close()
    assert not warnings()
    tb.TensorBoardLogger("out", every_n=5).close()
    assert "tensorboard_every_n" in warnings()[0]
    for wrong in ({"tensorbord_every_n": 5}, {"tensorboard_log_weights": "maybe"}):
        with pytest.raises(tb.ConfigError, match=next(iter(wrong))):
            tb.TensorBoardLogger("out", **wrong)
    with pytest.raises(TypeError, match="every_sec"):
        tb.ConsoleLogger(every_sec=1)
