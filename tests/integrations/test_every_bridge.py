"""What every bridge must do, on its real framework."""

import gc
import importlib
import itertools
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tests.integrations.recipe import BATCHES, RATE, Recipe
from tests.support.logs import curve, has_graph, names, steps

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["keras", "lightning", "ignite", "transformers"])
def framework(request, warnings):
    yield importlib.import_module(f"tests.integrations.with_{request.param}")
    assert not [
        r for r in request.getfixturevalue("caplog").get_records("call") if r.name == "tbhandler"
    ]


def assert_curves(framework, recipe, run=0, restarts=(), last_step=None):
    """All log at the interval. ignite adds the last step, and Keras each epoch's too."""
    losses, _, validation = recipe.expected()
    last_step, epoch_steps = last_step or len(losses), BATCHES // recipe.accumulation
    every_n, name = recipe.bridge_options["tensorboard_every_n"], framework.__name__.split("_")[-1]
    more = {"keras": [*validation, last_step], "ignite": [last_step]}.get(name, [])
    logged = [s for s in range(1, last_step + 1) if s % every_n == 0 or s in more]
    expected = []
    for previous, step in itertools.pairwise([0, *logged]):
        since = {
            "keras": (step - 1) // epoch_steps * epoch_steps,
            "transformers": max(s for s in (previous, *restarts) if s < step),
        }
        window = range(since.get(name, step - 1) + 1, step + 1)
        loss = np.mean([losses[s] for s in window])
        expected.append((step, recipe.last_batch_losses[step] if name == "lightning" else loss))
    validated = [(step, loss) for step, loss in validation.items() if step <= last_step]
    np.testing.assert_allclose(curve(f"out/logs/{run}/training"), expected, 1e-3)
    np.testing.assert_allclose(curve(f"out/logs/{run}/validation"), validated, 1e-3)


def test_a_fresh_run_with_validation_overlaid(framework):
    recipe = Recipe(epochs=3, options={"settings": {"mine": 7}})
    framework.train(recipe)
    assert_curves(framework, recipe)
    training = "out/logs/0/training"
    rates = dict(curve(training, "learning_rate"))
    assert [rates[step] for step in steps(training)] == pytest.approx([RATE] * len(steps(training)))
    assert set(steps(training)) <= set(steps(training, "steps_per_second"))
    assert "loss" in tb.read_scalars("out/logs/0/validation").tag
    assert has_graph(training) and has_graph("out/logs/0/validation")
    settings = tb.read_settings("out/logs")["0"]
    assert settings["mine"] == 7 and len(settings) > 1 and not tb.read_histograms("out")


def test_a_second_run_then_a_resume_of_the_first(framework):
    framework.train(Recipe())
    second = Recipe(epochs=1, frozen=True, saves="other")
    framework.train(second)
    framework.train(Recipe(epochs=3, resume=2))
    assert names("out/logs") == ["0", "1"]
    assert_curves(framework, Recipe(epochs=3))
    assert_curves(framework, second, run=1)


def test_a_rewind(framework):
    framework.train(Recipe(epochs=3))
    framework.train(Recipe(epochs=2, resume=1))
    assert_curves(framework, Recipe(epochs=2), restarts=[6])


def test_accumulation_also_across_a_resume(framework):
    options = {"tensorboard_every_n": 2, "tensorboard_log_weights": True}
    framework.train(Recipe(epochs=2, accumulation=2, options=options))
    recipe = Recipe(epochs=3, accumulation=2, resume=2, options=options)
    framework.train(recipe)
    assert_curves(framework, recipe)
    last = [r.value for r in tb.read_histograms("out") if "gradients" in r.tag and "head" in r.tag][
        -1
    ]
    gradient = recipe.expected()[1][9]
    assert (last[0, 0], last[-1, 1]) == pytest.approx((gradient.min(), gradient.max()), 1e-3)


def test_an_interrupt_then_a_resume(framework):
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        framework.train(Recipe(interrupt_after=8))
    gc.collect()
    assert_curves(framework, Recipe(), last_step=8)
    framework.train(Recipe(resume=1))
    assert names("out/logs") == ["0"]
    assert_curves(framework, Recipe(), restarts=[6])


def test_the_last_window_is_written_when_a_training_fails(framework):
    recipe = Recipe(interrupt_after=9)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        framework.train(recipe)
    gc.collect()  # Keras and ignite tell no listener of an error
    assert_curves(framework, recipe, last_step=9)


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
    assert_curves(framework, recipe)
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
    # Ten more due steps cost ten more transfers, of ignite's outputs or of Keras's rate.
    assert counts[0] - counts[1] == (10 if framework.__name__.endswith(("ignite", "keras")) else 0)
