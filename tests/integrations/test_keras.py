import os

import numpy as np
import pytest

import tbhandler as tb
from tests.integrations.recipe import Recipe, X, Y
from tests.support.logs import curve, names, steps, values
from tests.support.processes import ROOT, finish, start

pytestmark = pytest.mark.filterwarnings("ignore")
TRAINING = "out/logs/0/training"


@pytest.fixture
def kit():
    from tests.integrations import with_keras

    return with_keras


def callback(kit, every_n=4, **options):
    return kit.TensorBoardCallback("out", tensorboard_every_n=every_n, **options)


@pytest.mark.skipif("KERAS_TESTS_INSIDE" in os.environ, reason="this is that run")
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_other_back_ends(backend):
    files = ROOT / "tests/integrations/test_every_bridge.py", __file__
    variables = {"KERAS_BACKEND": backend, "KERAS_TESTS_INSIDE": "1"}
    options = "-q", "-k", "keras", "--basetemp=inner", "-p", "no:cacheprovider", "--tb=short"
    assert " passed" in finish(start("-m", "pytest", *options, *files, env=variables)).stdout


@pytest.mark.parametrize("initial_epoch", [2, 1], ids=["next epoch", "last epoch"])
def test_unfreeze_compile_again_and_fit_on(kit, initial_epoch):
    model = kit.build(frozen=True)
    kit.fit(model, 2, callback(kit))
    kit.fit(kit.build(), 1, callback(kit))
    model.layers[0].trainable = True
    model.compile(kit.keras.optimizers.Adam(0.5), "mse")
    kit.fit(model, initial_epoch + 1, callback(kit), initial_epoch=initial_epoch)
    kit.fit(model, 1, callback(kit))
    assert steps(TRAINING) == [4, 8, 12, 16, 18, 20, 24] and names("out/logs") == ["0", "1"]
    assert values(TRAINING, "learning_rate")[2:4] == pytest.approx([0.05, 0.5])


def test_backup_and_restore(kit):
    def attempt(*others):
        backup = kit.keras.callbacks.BackupAndRestore("backup")
        kit.fit(kit.build(), 3, callback(kit), backup, *others)

    with pytest.raises(KeyboardInterrupt):
        attempt(kit.Interrupt(9))
    attempt()
    assert steps(TRAINING) == [4, 8, 12, 16, 18] and names("out/logs") == ["0"]


def test_steps_per_execution(kit):
    kit.fit(kit.build(steps_per_execution=4), 2, callback(kit, 5))
    losses = Recipe().expected()[0]
    spans = (0, 4), (0, 6), (6, 10), (6, 12)  # uneven steps, so none is thinned away
    means = [(b, np.mean([losses[s + 1] for s in range(a, b)])) for a, b in spans]
    np.testing.assert_allclose(curve(TRAINING), means, 1e-3)


def test_a_dataset_of_unknown_length_and_metrics(kit):
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(2).filter(lambda *_: True)
    model = kit.build(metrics=[kit.keras.metrics.RootMeanSquaredError("rmse")])
    model.fit(data, epochs=3, shuffle=False, verbose=0, callbacks=[callback(kit, 7)])
    assert steps(TRAINING) == [7, 14, 18]
    assert values(TRAINING, "rmse") == pytest.approx(np.sqrt(values(TRAINING)), 1e-3)


def test_metrics_of_several_outputs_keep_kerass_names(kit):
    keras = kit.keras
    x = keras.Input((3,))
    model = keras.Model(x, [keras.layers.Dense(1, name=name)(x) for name in "ab"])
    model.compile("sgd", ["mse", "mae"], metrics=[["mae"], ["mse"]], weighted_metrics=[["mae"], []])
    history = model.fit(X, [Y, Y], 2, 2, verbose=0, callbacks=[callback(kit, 6)]).history
    assert len(history) == 6
    for name, epoch_means in history.items():
        assert values(TRAINING, name) == pytest.approx(epoch_means, 1e-4)


def test_loss_scaling_a_schedule_and_predictions_in_a_summary(kit):
    model = kit.build()
    schedule = kit.keras.optimizers.schedules.ExponentialDecay(0.05, 1, 0.5)
    model.compile(
        kit.keras.optimizers.LossScaleOptimizer(kit.keras.optimizers.SGD(schedule)), "mse"
    )
    summaries = {"guess": lambda model: model.predict(X, verbose=0).mean()}
    kit.fit(model, 1, callback(kit, 1, tensorboard_log_weights=True, summaries=summaries))
    assert values(TRAINING, "learning_rate") == pytest.approx(0.05 * 0.5 ** np.arange(6))
    assert values(TRAINING, "guess")[-1] == pytest.approx(model.predict(X, verbose=0).mean())
    first = Recipe().expected()[1][1]
    logged = tb.read_histograms("out", "gradients/model/head/kernel")[0].value
    assert logged[0, 0] == pytest.approx(first.min(), 1e-3)


def test_a_fit_without_the_callback_logs_nothing_after_an_interrupt(kit):
    model = kit.build()
    with pytest.raises(KeyboardInterrupt):
        kit.fit(model, 1, callback(kit, 1), kit.Interrupt(2))
    kit.fit(model, 1)
    assert steps(TRAINING) == [1, 2]


def test_a_custom_step_with_its_own_optimizers(kit):
    if kit.keras.backend.backend() != "tensorflow":
        pytest.skip("a custom step is written for one back end")

    class Custom(kit.keras.Model):
        def call(self, x):
            return x

        def train_step(self, data):
            return {"own": kit.keras.ops.sum(data[1])}

    model = Custom()
    model.compile()
    kit.fit(model, 1, callback(kit, 2), validation_data=None)
    np.testing.assert_allclose(values(TRAINING, "own"), Y.reshape(6, 2).sum(1)[1::2], 1e-5)
