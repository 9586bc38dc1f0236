from pathlib import Path
from types import SimpleNamespace

import blinker
import pytest

import tbhandler as tb
from tests.support.logs import curve, names, steps
from tests.support.sender import Sender

INI = """\
[SYSTEM]
model_dir = out
strategy = ddp
workers = 4

[3d/network]
name = unet
model_dir = pretrained
use_tensorboard = yes
sizes =
  [1, 2]

[TRAINING]
lr = 0.1, 0.01
max_iter = forever
tensorboard_every_n = 5
"""
PLUGINS = """
import tbhandler as tb

class Watcher(tb.Handler):
    def __init__(self, app, history, tensorboard_every_n, max_iter=None, patience: int = 3):
        super().__init__(app)
        self.seen = history, tensorboard_every_n, max_iter, patience

class Broken:
    def __init__(self):
        raise RuntimeError("broken")
"""


def from_ini(text=INI, handlers=None, **keywords):
    if handlers is not None:
        text = text.replace("workers", f"event_handler = {handlers}\nworkers")
    Path("conf").mkdir(exist_ok=True)
    Path("conf/job.ini").write_text(text)
    Path("conf/engine_plugins.py").write_text(PLUGINS)
    return tb.handlers_from_ini("conf/job.ini", **keywords)


@pytest.mark.parametrize("listed", [None, "", "tensorboard_logger"])
def test_an_engines_own_sections_and_keys_are_left_alone(listed):
    (handler,) = from_ini(handlers=listed)
    Sender().train(range(1, 13), validate_every=10)
    assert isinstance(handler, tb.TensorBoardLogger) and handler.closed
    assert steps("out/logs/0/training") == [5, 10] and steps("out/logs/0/validation") == [10]


def test_a_fine_tuning_continues_the_newest_run_or_the_one_that_it_names():
    references = []
    for _ in range(2):
        (handler,) = from_ini()
        Sender().train(range(1, 11))
        references.append(handler.run.reference)
    from_ini(initial_iter="5")
    Sender(0.5).train(range(6, 11))
    from_ini(initial_iter=10, continues=references[0])
    Sender().train(range(11, 16))
    assert names("out/logs") == ["0", "1"] and steps("out/logs/0") == [5, 10, 15]
    assert curve("out/logs/1") == [(5, 5), (10, 10.5)]


def test_listed_handlers_get_their_keys_the_sender_and_its_own_signals(capsys):
    own, app = blinker.Namespace(), SimpleNamespace()
    text = INI.replace("forever", "1e2") + "[Watcher]\npatience = 7\n"
    text += "[tensorboard_logger]\ntensorboard_run = 007\n"
    listed = "console_logger, engine_plugins.Watcher, tensorboard_logger"
    console, watcher, logger = from_ini(text, listed, app=app, signals=own)
    own.signal("graph_created").send(app, iter_msg=None)
    message = tb.IterationMessage(5, step_values={"loss": 2})
    own.signal("iteration_finished").send(app, iter_msg=message)
    own.signal("session_finished").send(app, iter_msg=None)
    history, *keys = watcher.seen
    assert keys == [5, 100, 7] and history[tb.TRAIN]["loss"] == ((5, 2),)
    assert console.closed and watcher.closed and logger.run.name == "007"
    assert capsys.readouterr().err == "step 5 training: loss 2\n"


def test_an_engines_flags_and_repeated_keys_pass_and_defaults_count():
    text = INI.replace("model_dir = out\n", "").replace("name = unet", "flag\npath = a\npath = b")
    from_ini("[DEFAULT]\nmodel_dir = out\ntensorboard_every_n = 1\n" + text)
    Sender().train(range(1, 6))
    assert steps("out") == [5]


def test_leaving_it_off_the_list_switches_it_off():
    (console,) = from_ini(INI.replace("model_dir = out\n", ""), "console_logger")
    Sender().train(range(1, 6))
    assert console.closed and not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "listed", "message"),
    [
        (INI + "tensorboard_evry_n = 1", None, "line 17: .*did you mean tensorboard_every_n"),
        (INI + "tensorbord_launch = 1", None, "line 17: .*did you mean tensorboard_launch"),
        (INI + "tensorboard_launch = 2", None, "line 17: .*expected true or false"),
        (INI + "tensorboard_every_n = 1", None, "line 17: tensorboard_every_n is given twice"),
        (INI + "tensorboard_launch", None, "line 17: expected `key = value`"),
        (INI + "event_handler = console_logger", None, r"line 17: .*belongs in \[SYSTEM\]"),
        (INI + "[LOG]\ntensorboard_run = a", None, r"line 18: .*belongs in \[TRAINING\]"),
        (INI + "[tensorboard_logger]\nlog = 1", None, "line 18: .*has no key log"),
        (INI.replace("workers", "event_handlers"), None, "line 4: .*did you mean event_handler"),
        (INI.replace("model_dir = out", ""), None, r"\[SYSTEM\] needs a line like `model_dir"),
        (INI.replace("= out", "= %(root)s/out"), None, r"line 2: .*%\(root\)s, which is not"),
        (INI, "tensorboard_loger", "line 4: .*one of .*tensorboard_logger"),
        (INI, "checkpoint_saver", "line 4: checkpoint_saver works only in tbhandler's own engine"),
    ],
    ids=lambda value: "" if value and len(value) > 80 else None,
)
def test_a_mistake_is_named_with_its_line(text, listed, message):
    with pytest.raises(tb.ConfigError, match=f"job.ini.*{message}"):
        from_ini(text, listed)


def test_a_handler_that_cannot_be_built_leaves_none_listening():
    with pytest.raises(RuntimeError, match="broken"):
        from_ini(handlers="tensorboard_logger, engine_plugins.Broken")
    Sender().train(range(1, 6))
    assert not Path("out").exists()
