"""Engines that know blinker, and nothing of ours."""

from types import SimpleNamespace

import blinker
import pytest

import tbhandler as tb
from tests.support.logs import curve
from tests.support.processes import run_code

NAMES = "graph_created", "iteration_started", "iteration_finished", "session_finished"
CONSTANTS = "GRAPH_CREATED", "ITER_STARTED", "ITER_FINISHED", "SESS_FINISHED"


def train(created, started, finished, over=None):
    app = SimpleNamespace()
    created.send(app, iter_msg=None)
    for step in (1, 2, 3):
        message = SimpleNamespace(current_iter=step, phase="training", step_values={"loss": step})
        started.send(app, iter_msg=message)
        finished.send(app, iter_msg=message)
    if over is not None:
        over.send(app, iter_msg=None)


def test_ours_are_those_of_blinkers_default_namespace():
    assert [getattr(tb, constant) for constant in CONSTANTS] == list(map(blinker.signal, NAMES))
    assert tb.SESS_STARTED is blinker.signal("session_started")
    tb.TensorBoardLogger("out", tensorboard_every_n=2)
    train(*map(blinker.signal, NAMES))
    assert curve("out") == [(2, 2), (3, 3)]


def test_an_engine_may_make_them_first_and_never_say_that_it_is_over(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import blinker\nSIGNALS = list(map(blinker.signal, {NAMES}))"
    )
    code = """
        from sitecustomize import SIGNALS
        from types import SimpleNamespace
        assert tb.SESS_FINISHED is SIGNALS[3]
        tb.TensorBoardLogger("out")
        SIGNALS[0].send(app := SimpleNamespace(), iter_msg=None)
        message = SimpleNamespace(current_iter=7, phase="training", step_values={"loss": 1})
        SIGNALS[2].send(app, iter_msg=message)
    """
    run_code(code, env={"PYTHONPATH": str(tmp_path)})
    assert curve("out") == [(7, 1)]


@pytest.mark.parametrize("form", ["object", "mapping", "by name", "namespace"])
def test_every_handler_hears_an_engines_own_signals(form, capsys):
    namespace = blinker.Namespace()
    own = [blinker.Namespace().signal(name) for name in NAMES]
    holder = {
        "object": SimpleNamespace(**dict(zip(CONSTANTS, own, strict=True))),
        "mapping": dict(zip(CONSTANTS, own, strict=True)),
        "by name": dict(zip(NAMES, own, strict=True)),
        "namespace": namespace,
    }[form]
    handlers = [
        tb.TensorBoardLogger("out", tensorboard_every_n=2, signals=holder),
        tb.ConsoleLogger(signals=holder),
        tb.Handler(signals=holder),
    ]
    train(*map(blinker.signal, NAMES))
    assert not any(handler.closed for handler in handlers)
    train(*(map(namespace.signal, NAMES) if form == "namespace" else own))
    assert curve("out") == [(2, 2), (3, 3)] and all(handler.closed for handler in handlers)
    assert capsys.readouterr().err == "step 3 training: loss 3\n"


def test_an_engine_needs_only_three_signals():
    own = {constant: blinker.Signal() for constant in CONSTANTS[:3]}
    with tb.TensorBoardLogger("out", signals=own):
        train(*own.values())
    assert curve("out") == [(3, 3)]
    del own["ITER_STARTED"]
    with pytest.raises(tb.ConfigError, match="no blinker signal under ITER_STARTED"):
        tb.TensorBoardLogger("out", signals=own)
