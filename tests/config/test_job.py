import dataclasses
from pathlib import Path

import pytest

import tbhandler as tb
from tbhandler.cli import main
from tbhandler.config.job import Job
from tbhandler.config.options import Options, starter_file
from tests.support.processes import run_code

CLEAN = """\
[SYSTEM]
model_dir = runs/100% caf\u00e9
event_handler = console_logger, tensorboard_logger

[APPLICATION]
name = digits

[TRAINING]
max_iter = 10000
tensorboard_log_weights = true
"""


def load(text, *overrides):
    Path("job.ini").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Job("job.ini", overrides)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("[SYSTEM]", "\ufeff[SYSTEM]"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  \n"),
        ("\n", "  # a comment [x]\n"),
        ("\n", "\t; a comment\n"),
        ("[TRAINING]", "[ training ]"),
        ("max_iter", "Max_Iter"),
        ("tensorboard_log", "    tensorboard_log"),
        ("true", "YES"),
        (" = ", ": "),
        (" = ", "="),
        (" = ", "\u00a0=\u00a0"),
        ("runs/100% caf\u00e9", '"runs/100% caf\u00e9" # quoted'),
        ("digits", "'digits'"),
        ("digits", "\u201cdigits\u201d"),
        ("10000", "1e4"),
        ("10000", "10_000"),
        ("10000", "10000.0"),
        ("console_logger, ", "\n  console_logger\n\n  # checkpoint_saver\n  "),
        ("console_logger, ", "console_logger,\n  "),
        ("console_logger, tensorboard_logger", '"console_logger", "tensorboard_logger",'),
        ("true\n", "true\ntensorboard_run ="),
    ],
)
def test_a_file_as_people_save_it(clean, typed):
    expected = Options(
        model_dir="runs/100% caf\u00e9",
        event_handler=("console_logger", "tensorboard_logger"),
        name="digits",
        max_iter=10_000,
        tensorboard_log_weights=True,
    )
    assert load(CLEAN.replace(clean, typed)).options == expected


def test_comment_signs_inside_a_value_stay():
    for typed, meant in (('"run #1" # mine', "run #1"), ("run#1;b", "run#1;b")):
        assert load(CLEAN + f"tensorboard_run = {typed}").options.tensorboard_run == meant


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    with tb.Run(load(CLEAN, "system.model_dir=~/my runs").options.model_dir) as run:
        assert run.path == tmp_path / "home/my runs/logs/0"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "MAX_ITER = 5", "line 11: max_iter is given twice"),
        (CLEAN + "[training]", r"line 11: \[TRAINING\] is given twice"),
        (CLEAN + "save_evry_n = 5", "line 11: .* no key save_evry_n; did you mean save_every_n"),
        (CLEAN + "model_dir = x", r"line 11: .*belongs in \[SYSTEM\]"),
        (CLEAN + "lr = 0,01", "line 11: lr is '0,01'; expected a number"),
        (CLEAN + "lr = nan", "line 11: lr is 'nan'"),
        (
            CLEAN + "batch_size = 1.5",
            "line 11: batch_size is '1.5'; expected a whole number from 1",
        ),
        (CLEAN + "seed = 1e999999999", "line 11: seed is"),
        (CLEAN + "starting_iter = -2", "line 11: starting_iter is '-2'; .* from -1 up"),
        (CLEAN + "tensorboard_launch = maybe", "line 11: .*expected true or false"),
        (CLEAN + "tensorboard_run = a/b", "line 11: tensorboard_run is 'a/b'; expected"),
        (CLEAN + "just words", "line 11: expected `key = value`"),
        (CLEAN + "[TRAINNIG]", "line 11: .*did you mean TRAINING"),
        (CLEAN + "[console_logger]\nevery_sec = 1", "line 12: .*did you mean every_secs"),
        ("lr = 1\n" + CLEAN, "line 1: expected a section"),
        (CLEAN.encode("cp1252"), "line 2: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        (CLEAN.encode("utf-16-le"), "line 1: this is not UTF-8"),
        (CLEAN.replace("name = digits", ""), "needs a line like `name = digits`"),
        (CLEAN.replace("console_", "x_"), "line 3: .*checkpoint_saver, console_logger, tensorb"),
        (CLEAN.replace("console_", "no.such_"), "line 3: .*cannot be imported"),
        (CLEAN + "#" * 1_000_000, "1,000,000 bytes at most"),
    ],
    ids=lambda value: "" if len(value) > 80 else None,
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(tb.ConfigError, match=f"job.ini.*{message}"):
        load(text)


def test_overrides():
    assert load(CLEAN, "training.LR=1e-2", "TRAINING.max_iter=5").options.lr == 0.01
    with pytest.raises(tb.ConfigError, match="did you mean lr"):
        load(CLEAN, "TRAINING.lrr=1")
    with pytest.raises(tb.ConfigError, match=r"expected SECTION\.key=value"):
        load(CLEAN, "lr=1")


def test_a_plugins_keys_take_their_parameters_types():
    Path("typed_plugin.py").write_text(
        "from __future__ import annotations\n"
        "class Stop:\n"
        "    def __init__(self, patience: int, tag: str | None = None, sizes: list[int] = (),\n"
        "                 scale=1, on=False, **_unused): ...\n"
    )
    text = CLEAN.replace("console_logger", "typed_plugin.Stop") + "[Stop]\n"
    keys = "patience = 1e2\ntag = 007\nsizes = 1, 2\nscale = 0.5\non = Yes"
    expected = {"patience": 100, "tag": "007", "sizes": [1, 2], "scale": 0.5, "on": True}
    assert load(text + keys).handlers[0][1] == expected
    with pytest.raises(tb.ConfigError, match=r"\[STOP\] needs the key patience"):
        load(text)


def test_the_starter_file_holds_every_default():
    defaults = dataclasses.replace(Options(), model_dir="runs/digits", name="digits")
    assert load(starter_file()).options == defaults
    assert starter_file().count(" =") == len(dataclasses.fields(Options))


@pytest.mark.parametrize("override", ["TRAINING.lr=fast", "TRAINING.starting_iter=7"])
def test_the_command_fails_in_one_line_before_any_folder_or_tensorflow(override):
    load(CLEAN)
    code = """
        from tbhandler.cli import main
        print(main(["train", "job.ini", "--set", sys.argv[1]]), "tensorflow" in sys.modules)
    """
    result = run_code(code, override)
    assert result.stdout == "2 False\n" and not Path("runs").exists()
    assert result.stderr.startswith("tbhandler: job.ini") and result.stderr.count("\n") == 1


def test_a_missing_file(capsys):
    assert main(["train", "absent.ini"]) == 2
    assert "absent.ini: No such file" in capsys.readouterr().err
