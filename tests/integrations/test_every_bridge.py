"""What every bridge must do, on its real framework."""

import gc
import importlib
import itertools
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tests.integrations.recipe import BATCHES, RATE, Recipe
from tests.support.logs import curve, has_graph, names, steps, values

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["keras", "lightning", "ignite", "transformers"])
def framework(request, warnings):
    yield importlib.import_module(f"tests.integrations.with_{request.param}")
    assert not [
        r for r in request.getfixturevalue("caplog").get_records("call") if r.name == "tbhandler"
    ]


def assert_curves(framework, recipe, training_steps, run=0, restarts=(), validated=None):
    losses, _, validation = recipe.expected()
    validation = {step: validation[step] for step in validated or validation}
    expected = []
    for previous, step in itertools.pairwise([0, *training_steps]):
        epoch_steps = BATCHES // recipe.accumulation
        since = {
            "step": step - 1,
            "mean since the last point": max(s for s in (previous, *restarts) if s < step),
            "mean over the epoch": (step - 1) // epoch_steps * epoch_steps,
        }
        window = range(since[framework.POINT] + 1, step + 1)
        expected.append((step, np.mean([losses[s] for s in window])))
    np.testing.assert_allclose(curve(f"out/logs/{run}/training"), expected, 1e-3)
    np.testing.assert_allclose(curve(f"out/logs/{run}/validation"), list(validation.items()), 1e-3)


def test_a_fresh_run_with_validation_overlaid(framework):
    recipe = Recipe(epochs=3, options={"settings": {"mine": 7}})
    framework.train(recipe)
    assert_curves(framework, recipe, [4, 8, 12, 16, 18])
    training = "out/logs/0/training"
    assert values(training, "learning_rate") == pytest.approx([RATE] * 5)
    assert len(values(training, "steps_per_second")) == 5
    assert set(tb.read_scalars("out/logs/0/validation").tag) == {"loss"}
    assert has_graph(training) and has_graph("out/logs/0/validation")
    settings = tb.read_settings("out/logs")["0"]
    assert settings["mine"] == 7 and len(settings) > 1 and not tb.read_histograms("out")


def test_a_second_run_then_a_resume_of_the_first(framework):
    framework.train(Recipe())
    second = Recipe(epochs=1, frozen=True, saves="other")
    framework.train(second)
    framework.train(Recipe(epochs=3, resume=2))
    assert names("out/logs") == ["0", "1"]
    assert_curves(framework, Recipe(epochs=3), [4, 8, 12, 16, 18])
    assert_curves(framework, second, [4, 6], run=1)


def test_a_rewind(framework):
    framework.train(Recipe(epochs=3))
    framework.train(Recipe(epochs=2, resume=1))
    assert_curves(framework, Recipe(epochs=2), [4, 8, 12], restarts=[6])


def test_accumulation_also_across_a_resume(framework):
    options = {"tensorboard_every_n": 2, "tensorboard_log_weights": True}
    framework.train(Recipe(epochs=2, accumulation=2, options=options))
    recipe = Recipe(epochs=3, accumulation=2, resume=2, options=options)
    framework.train(recipe)
    assert_curves(framework, recipe, [2, 4, 6, 8, 9])
    last = [r.value for r in tb.read_histograms("out") if "gradients" in r.tag and "head" in r.tag][
        -1
    ]
    gradient = recipe.expected()[1][9]
    assert (last[0, 0], last[-1, 1]) == pytest.approx((gradient.min(), gradient.max()), 1e-3)


def test_an_interrupt_then_a_resume(framework):
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        framework.train(Recipe(interrupt_after=8))
    assert steps("out/logs/0/training") == [4, 8] and steps("out/logs/0/validation") == [6]
    framework.train(Recipe(resume=1))
    assert names("out/logs") == ["0"]
    assert_curves(framework, Recipe(), [4, 8, 12], restarts=[6])


def test_the_last_window_is_written_when_a_training_fails(framework):
    recipe = Recipe(interrupt_after=9)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        framework.train(recipe)
    gc.collect()  # Keras tells no callback of an error
    assert_curves(framework, recipe, [4, 8, 9], validated=[6])


def test_a_listener_hears_every_step_once(framework):
    class Listener(tb.Handler):
        def on_iter_finished(self, app, iter_msg):
            heard.append((iter_msg.phase, iter_msg.current_iter))

    heard = []
    Listener()
    framework.train(Recipe(epochs=1, options={"tensorboard_log_weights": True}))
    assert heard == [*((tb.TRAIN, step) for step in range(1, 7)), (tb.VALID, 6)]


def test_a_frozen_layer_and_heavy_summaries_from_an_ini_file(framework):
    Path("job.ini").write_text(
        "[TRAINING]\nepochs = 2\ntensorboard_log_weights = yes\ntensorboard_heavy_every_n = 5"
    )
    calls = []
    summaries = {"note": lambda model: calls.append(model) or "text"}
    recipe = Recipe(frozen=True, options={"ini": "job.ini", "summaries": summaries})
    framework.train(recipe)
    assert_curves(framework, recipe, [4, 8, 12])
    kinds = {(r.tag.partition("/")[0], "head" in r.tag) for r in tb.read_histograms("out")}
    assert kinds == {("weights", False), ("weights", True), ("gradients", True)}
    gradients = recipe.expected()[1]
    norms = [(step, np.linalg.norm(gradients[step])) for step in (5, 10, 12)]
    np.testing.assert_allclose(curve("out", "gradient_norm"), norms, 1e-3)
    assert [record.step for record in tb.read_text("out", "note")] == [5, 10, 12]
    assert len(calls) == 3 and None not in calls


def test_switched_off(framework):
    framework.train(Recipe(epochs=1, options={"tensorboard_every_n": 0}))
    assert not Path("out").exists()


def test_only_due_steps_are_read_from_the_device(framework, monkeypatch):
    from tbhandler.tensors import arrays, transfer

    transfers = []
    for name in ("_fetch_torch", "_fetch_jax", "_fetch_tensorflow", "_torch_to_numpy"):
        module = transfer if hasattr(transfer, name) else arrays
        fetch = getattr(module, name)
        monkeypatch.setattr(module, name, lambda t, fetch=fetch: transfers.append(1) or fetch(t))
    counts = []
    for every_n in (1, 6):
        framework.train(Recipe(options={"tensorboard_every_n": every_n}))
        counts.append(len(transfers) - sum(counts))
    # Ten more due steps cost ten more transfers, or none where the framework has read them.
    assert counts[0] - counts[1] == (0 if "transformers" in framework.__name__ else 10)
