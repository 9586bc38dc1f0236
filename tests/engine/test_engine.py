from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tbhandler.cli import main
from tbhandler.engine import train
from tests.engine.jobs import APPLICATIONS, arguments, job, with_handler
from tests.support.board import on_both_loaders
from tests.support.logs import curve, names, steps, values
from tests.support.processes import ROOT

TRAINING, VALIDATION = "out/logs/0/training", "out/logs/0/validation"


def test_digits_in_tensorboard_through_a_second_run_a_fine_tuning_and_a_rewind():
    train(ROOT / "configs/digits.ini", ["TRAINING.max_iter=30"])
    train(ROOT / "configs/digits.ini")
    assert values("runs/digits/logs/1/validation", "accuracy")[-1] > 0.95
    train(ROOT / "configs/digits_finetune.ini")
    assert steps("runs/digits/logs/1/training") == list(range(20, 1501, 20))
    train(ROOT / "configs/digits_finetune.ini", ["TRAINING.max_iter=1110", "TRAINING.lr=0.25"])

    def check(board):
        assert board.steps("0/training") == [20, 30] and board.steps("0/validation") == [30]
        assert board.steps("1/training") == [*range(20, 1101, 20), 1110]
        assert board.steps("1/validation", "accuracy") == [*range(100, 1101, 100), 1110]
        assert dict(board.curve("1/training", "learning_rate"))[1020] == 0.25
        for tag, last in (
            ("weights/digits/hidden/kernel", 1110),
            ("gradients/digits/hidden/bias", 1000),
        ):
            shown = board.get("plugin/histograms/histograms", run="1/training", tag=tag)
            assert shown[-1][1] == last
        for run in ("0/training", "1/training", "1/validation"):
            assert b"MatMul" in board.raw("plugin/graphs/graph", run=run)
        assert sorted(row["hparams"]["max_iter"] for row in board.hparams()) == [30, 1000]

    on_both_loaders("runs/digits/logs", check)


def test_values_are_right_and_computed_only_when_due():
    from tests.engine.applications import X, Y

    app = job(max_iter=12, tensorboard_log_weights=True).app
    assert steps(TRAINING) == [5, 10, 12] and steps(VALIDATION) == [10, 12]
    assert app.summarised == [4, 4, *[4] * 5, 2, 4, *[4] * 5, 2]
    assert values(VALIDATION)[-1] == pytest.approx(np.mean((app.model(X) - Y) ** 2), 1e-5)
    assert values(VALIDATION, "mean_x")[-1] == pytest.approx(X.mean(), 1e-5)
    assert steps(TRAINING, "gradient_norm") == [5, 10, 12] and not steps(
        VALIDATION, "learning_rate"
    )


@pytest.mark.parametrize("name", ["Line", "Gan"])
def test_a_resumed_training_is_the_same_as_an_unbroken_one(name):
    application = f"APPLICATION.name={APPLICATIONS}.{name}"
    job(application, max_iter=7)
    job(application, starting_iter=-1)
    job(application)
    resumed = [point for point in curve(TRAINING) if point[0] != 7]
    assert resumed == curve("out/logs/1/training") and len(resumed) == 4
    with np.load("out/models/0/step-20.npz") as one, np.load("out/models/1/step-20.npz") as other:
        assert all(np.array_equal(one[key], other[key]) for key in one if key != "about")
        optimizers = {key.split("/")[1] for key in one if key.startswith("optimizers")}
    assert len(optimizers) == 1 + (name == "Gan")


def test_a_rewind_keeps_later_checkpoints_and_becomes_the_newest():
    job(max_iter=30)
    before = {path: path.read_bytes() for path in Path("out/models/0").iterdir()}
    with pytest.raises(RuntimeError, match="trouble"):
        job(*with_handler("Trouble", at=20), starting_iter=10, max_iter=30)
    job(starting_iter=-1, max_iter=30, max_checkpoints=1)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(before) == 3 and names("out/models/0")[-1] == "step-30.rewind-1.npz"
    assert len(names("out/models/0")) == 4 and steps(TRAINING) == [5, 10, 15, 20, 25, 30]


def test_a_checkpoint_continues_the_run_that_wrote_it():
    job(tensorboard_run="base")
    job(max_iter=5)
    assert job(starting_iter=-1, tensorboard_run="base", max_iter=25).run_name == "base"
    assert job(starting_iter=5, max_iter=6).run_name == "0"
    assert job(starting_iter=-1, tensorboard_run="other", max_iter=1).run_name == "other"
    assert steps("out/logs/base/training") == [5, 10, 15, 20, 25]
    with pytest.raises(tb.ConfigError, match="run 0 has 5, 6; run base has 10, 20, 25"):
        job(starting_iter=7)


def test_the_command_says_where_to_look_and_a_finished_job_writes_nothing(capsys):
    assert main(arguments(starting_iter=-1)) == 0
    said = capsys.readouterr().out
    assert str(Path("out/logs/0").absolute()) in said and "view out" in said
    before = sorted(Path("out").rglob("*"))
    assert main(arguments(starting_iter=-1)) == 0
    assert "already at step 20" in capsys.readouterr().out
    assert sorted(Path("out").rglob("*")) == before


def test_a_frozen_backbone_with_a_new_head(warnings):
    source = job().app.model
    changes = "APPLICATION.outputs=2", "APPLICATION.frozen=true"
    options = {"init_from": "out/models/0", "starting_iter": -1, "tensorboard_log_weights": True}
    tuned = job(*changes, max_iter=5, **options)
    assert tuned.run_name == "1" and steps("out/logs/1/training") == [5]
    assert int(tuned.app.optimizer.iterations) == 5
    np.testing.assert_equal(tuned.app.model.get_weights()[:2], source.get_weights()[:2])
    (warning,) = warnings()
    assert warning.endswith("afresh: model/sequential/head")
    tags = {record.tag for record in tb.read_histograms("out/logs/1")}
    assert "gradients/sequential/head/bias" in tags and "weights/sequential/backbone/bias" in tags
    assert "gradients/sequential/backbone/bias" not in tags
    assert job(*changes, max_iter=10, **options).run_name == "1"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("TRAINING.init_from=first/models/0/step-1.npz", "fits none of the layers"),
        ("TRAINING.init_from=absent", "holds no checkpoint"),
        ("TRAINING.init_from=job.ini", "no usable checkpoint"),
        ("APPLICATION.widht=3", "did you mean width"),
        ("APPLICATION.name=digit", "one of digits"),
    ],
)
def test_a_job_that_cannot_start_makes_no_folder(override, message):
    if "first" in override:
        job("SYSTEM.model_dir=first", "APPLICATION.prefix=other_", max_iter=1)
    with pytest.raises(tb.TbHandlerError, match=message):
        job(override)
    assert not Path("out").exists()


def test_a_changed_model_cannot_resume():
    job(max_iter=1)
    with pytest.raises(tb.ConfigError, match="use init_from"):
        job("APPLICATION.width=5", starting_iter=1)


def test_with_logging_off_there_are_only_checkpoints():
    assert job(tensorboard_every_n=0).app.summarised == []
    assert names("out") == ["models"]


def test_a_handler_can_stop_early_on_the_history():
    assert job(*with_handler("StopAfterTwoRounds"), max_iter=99, save_every_n=0).last_step == 20
    assert names("out/models/0") == ["step-20.npz"]


def test_when_a_handler_raises_the_open_round_is_written_and_its_step_is_not_saved():
    with pytest.raises(RuntimeError, match="trouble"):
        job(*with_handler("Trouble", at=20), validation_max_iter=0, max_iter=30)
    assert steps(VALIDATION)[0] == 10 and steps(TRAINING) == [5, 10, 15, 20]
    assert names("out/models/0") == ["step-10.npz"]


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_stops_at_the_steps_end_and_saves(name, status):
    assert main(arguments(*with_handler("Trouble", at=13, kind=name))) == status
    assert names("out/models/0") == ["step-10.npz", "step-13.npz"]
    assert steps(TRAINING) == [5, 10, 13]


def test_the_last_window_is_written_when_the_training_fails():
    job("SYSTEM.model_dir=unbroken", tensorboard_every_n=1)
    with pytest.raises(RuntimeError, match="trouble"):
        job(*with_handler("Trouble", at=13), validation_every_n=13)
    every_step = dict(curve("unbroken/logs/0/training"))
    assert curve(TRAINING) == [(step, every_step[step]) for step in (5, 10, 13)]
