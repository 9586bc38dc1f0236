import copy
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tests.integrations.recipe import Recipe, X, Y
from tests.support.logs import curve, names, steps, values
from tests.support.processes import ROOT, finish, free_port, script, start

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
    files = (
        ROOT / "tests/integrations/test_every_bridge.py",
        __file__,
        Path(__file__).parent / "conformance",
    )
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
    assert steps(TRAINING) == [4, 6, 8, 12, 16, 18, 20, 24] and names("out/logs") == ["0", "1"]
    assert values(TRAINING, "learning_rate")[3:5] == pytest.approx([0.05, 0.5])


def test_backup_and_restore(kit):
    def attempt(*others):
        backup = kit.keras.callbacks.BackupAndRestore("backup")
        kit.fit(kit.build(), 3, callback(kit), backup, *others)

    with pytest.raises(KeyboardInterrupt):
        attempt(kit.Interrupt(9))
    attempt()
    assert steps(TRAINING) == [4, 6, 8, 12, 16, 18] and names("out/logs") == ["0"]


def test_steps_per_execution(kit):
    kit.fit(kit.build(steps_per_execution=4), 2, callback(kit, 5))
    losses = Recipe().expected()[0]
    spans = (0, 4), (0, 6), (6, 10), (6, 12)  # uneven steps, so none is thinned away
    means = [(b, np.mean([losses[s + 1] for s in range(a, b)])) for a, b in spans]
    np.testing.assert_allclose(curve(TRAINING), means, 1e-3)


@pytest.mark.parametrize("is_sized", [True, False])
def test_the_rate_is_that_of_a_calls_last_batch(kit, is_sized):
    import tensorflow as tf

    schedule = kit.keras.optimizers.schedules.PolynomialDecay(0.05, 12, 0.0)
    model = kit.build()
    model.compile(kit.keras.optimizers.SGD(schedule), "mse", steps_per_execution=4)
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(2)
    data = data if is_sized else data.filter(lambda *_: True)
    model.fit(data, epochs=2, verbose=0, callbacks=[callback(kit, 1)])
    logged = [4, 6, 10, 12] if is_sized else [4, 10]
    expected = [(step, float(schedule(step - 1))) for step in logged]
    np.testing.assert_allclose(curve(TRAINING, "learning_rate"), expected, 1e-5)


def test_the_rate_where_a_call_ends_between_updates(kit):
    model, schedule = kit.build(), kit.keras.optimizers.schedules.PolynomialDecay(0.05, 12, 0.0)
    for folder, batches_a_call in ("one", 1), ("three", 3):
        optimizer = kit.keras.optimizers.SGD(schedule, gradient_accumulation_steps=2)
        model.compile(optimizer, "mse", steps_per_execution=batches_a_call)
        kit.fit(model, 2, kit.TensorBoardCallback(folder, tensorboard_every_n=1))
    rates = dict(curve("one", "learning_rate"))
    assert curve("three", "learning_rate") == [(step, rates[step]) for step in (1, 3, 4, 6)]


def test_a_dataset_of_unknown_length_and_metrics(kit):
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(2).filter(lambda *_: True)
    model = kit.build(metrics=[kit.keras.metrics.RootMeanSquaredError("rmse")])
    model.fit(data, epochs=3, shuffle=False, verbose=0, callbacks=[callback(kit, 7)])
    assert steps(TRAINING) == [6, 7, 12, 14, 18]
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


def test_an_older_jax_gets_weights_and_a_warning_about_gradients(kit, monkeypatch, warnings):
    if kit.keras.backend.backend() != "jax":
        pytest.skip("only JAX needs a recent version for this")
    monkeypatch.delattr("jax.new_ref", raising=False)
    kit.fit(kit.build(), 1, callback(kit, tensorboard_log_weights=True))
    assert {record.tag.split("/")[0] for record in tb.read_histograms("out")} == {"weights"}
    (warning,) = warnings()
    assert "newer JAX" in warning and steps(TRAINING) == [4, 6]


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


def test_a_loss_that_falls_from_1e8_is_kerass_own_figure(kit):
    keras, seen = kit.keras, []
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.4), "mse")
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: seen.append(logs["loss"])
    )
    y = 1e4 + np.random.default_rng(0).normal(size=400)
    model.fit(np.zeros((400, 1)), y, 4, verbose=0, callbacks=[callback(kit, 20), watch])
    assert values(TRAINING) == seen[19::20] and min(seen) > 0


def test_logs_that_come_out_of_order_from_a_thread_pool(kit):
    model, ours = kit.build(), callback(kit, 2)
    ours.set_model(model)
    ours.set_params({"steps": 6, "epochs": 1})
    ours.on_train_begin()
    ours.on_epoch_begin(0)
    for batch in range(6):
        ours.on_train_batch_begin(batch)
    for batch in (3, 1, 5, 0, 4, 2):
        ours.on_train_batch_end(batch, {"loss": batch + 1.0})
    ours.on_epoch_end(0, {"loss": 6.5})
    ours.on_train_end()
    assert curve(TRAINING) == [(2, 2), (4, 4), (6, 6.5)]


def test_keras_need_not_wait_for_its_batches_and_nothing_of_its_own_is_replaced(kit):
    model, ours, threads = kit.build(), callback(kit), set()
    model.make_train_function()

    class Watch(kit.keras.callbacks.Callback):
        async_safe = True

        def on_train_batch_end(self, batch, logs):
            threads.add(threading.get_ident())
            functions.add(self._model.train_function)

    functions = {model.train_function}
    kit.fit(model, 1, Watch())
    waits_by_itself = threads == {threading.get_ident()}
    threads.clear()
    kit.fit(model, 1, copy.deepcopy(ours), Watch())
    assert (threading.get_ident() in threads) == waits_by_itself and len(functions) == 1


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_skipped_updates_move_no_step_also_in_a_second_fit(kit, steps_per_execution, warnings):
    keras, model = kit.keras, kit.build()
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.01), 2.0**127)
    model.compile(optimizer, "mse", steps_per_execution=steps_per_execution)
    for _ in range(2):
        kit.fit(model, 2, callback(kit, 1, tensorboard_log_weights=True))
    assert int(keras.ops.convert_to_numpy(optimizer.iterations)) < 24
    assert steps("out/logs/0/validation") == [6, 12, 18, 24] and names("out/logs") == ["0"]
    assert np.isfinite(values(TRAINING, "gradient_norm")).all() and not warnings()


def test_unsized_data_in_calls_of_several_batches(kit):
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(2).filter(lambda *_: True)
    model = kit.build(steps_per_execution=4)
    ours = callback(kit, tensorboard_log_weights=True)
    history = model.fit(data, epochs=2, verbose=0, callbacks=[ours]).history
    assert steps(TRAINING) == [4, 6, 10, 12]
    histograms = tb.read_histograms("out")
    assert {record.step for record in histograms} <= {4, 6, 10, 12}
    assert {record.tag.rpartition("/")[2] for record in histograms} == {"kernel"}
    assert values(TRAINING)[1::2] == pytest.approx(history["loss"])


def test_evaluations_before_and_after_are_tests_of_the_same_run(kit):
    model, ours = kit.build(), callback(kit)
    losses = [model.evaluate(X, Y, verbose=0, callbacks=[ours])]
    kit.fit(model, 2, ours, kit.keras.callbacks.ModelCheckpoint("{epoch}.keras"))
    losses += [model.evaluate(x, Y, verbose=0, callbacks=[ours]) for x in (X, -X)]
    earlier = kit.keras.saving.load_model("1.keras")
    losses.append(earlier.evaluate(X, Y, verbose=0, callbacks=[callback(kit)]))
    found = tb.read_scalars("out/logs/0/test")
    assert list(zip(found.tag, found.step, strict=True)) == [
        ("loss", 0), ("loss", 12), ("loss/2", 12), ("loss/3", 6),
    ]  # fmt: skip
    assert found.value == pytest.approx(losses) and names("out/logs") == ["0"]
    assert steps("out/logs/0/validation") == [6, 12]


def test_a_model_of_keras_2_is_refused_in_one_line(kit):
    model = type("Model", (), {"__module__": "tf_keras.src.engine.training"})()
    with pytest.raises(tb.ConfigError, match="only Keras 3"):
        callback(kit).set_model(model)


@pytest.mark.skipif("KERAS_TESTS_INSIDE" in os.environ, reason="it chooses its own back end")
def test_two_jax_hosts_with_a_sharded_kernel():
    worker = script("""
        import jax, numpy as np
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]))
        import keras
        from tbhandler.integrations.keras import TensorBoardCallback

        mesh = keras.distribution.DeviceMesh((1, 2), ["batch", "model"], jax.devices())
        layouts = keras.distribution.LayoutMap(mesh)
        layouts["wide/kernel"] = (None, "model")
        keras.distribution.set_distribution(keras.distribution.ModelParallel(
            layout_map=layouts, batch_dim_name="batch", auto_shard_dataset=False
        ))
        x = np.random.default_rng(0).normal(size=(8, 200)).astype("f4")

        def train(*callbacks):
            keras.utils.set_random_seed(0)
            layers = keras.layers.Dense(100, name="wide"), keras.layers.Dense(1)
            model = keras.Sequential([keras.Input((200,)), *layers], name="model")
            model.compile("sgd", "mse")
            how = {"verbose": 0, "shuffle": False, "callbacks": list(callbacks)}
            return [model.fit(x, x[:, :1], 4, **how).history["loss"][0] for _ in range(2)]

        losses = train(TensorBoardCallback("out", tensorboard_log_weights=True))
        assert np.allclose(losses, train(), 1e-6)
        print(*losses)
    """)
    address, variables = f"127.0.0.1:{free_port()}", {"KERAS_BACKEND": "jax"}
    workers = [start(worker, address, rank, env=variables) for rank in range(2)]
    try:
        results = [finish(each, timeout=120) for each in workers]
    finally:
        for each in workers:
            each.kill()
    losses = map(float, results[0].stdout.splitlines()[-1].split())
    assert curve(TRAINING) == list(zip((2, 4), losses, strict=True)) and names("out/logs") == ["0"]
    for kind in ("weights", "gradients"):
        (*_, last) = tb.read_histograms("out", f"{kind}/model/wide/kernel")
        assert last.value[:, 2].sum() == 200 * 100


@pytest.mark.parametrize("warm_up", ["same model", "other model"])
def test_an_unrelated_model_that_has_trained_before_takes_no_run_over(kit, warm_up):
    kit.fit(kit.build(), 3, callback(kit))
    if warm_up == "same model":
        kit.fit(model := kit.build(frozen=True), 1)
    else:
        model = kit.keras.Sequential([kit.keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.train_on_batch(X, Y)
    kit.fit(model, 1, callback(kit))
    assert steps("out/logs/0/validation") == [6, 12, 18]
    assert steps("out/logs/1/validation") == [12 if warm_up == "same model" else 7]


def test_a_checkpoint_from_the_middle_of_an_epoch_continues_its_run_and_says_so(kit, warnings):
    saver = kit.keras.callbacks.ModelCheckpoint("saved.keras", save_freq=9)
    kit.fit(kit.build(), 2, callback(kit), saver)
    kit.fit(kit.keras.saving.load_model("saved.keras"), 1, callback(kit))
    assert steps("out/logs/0/validation") == [6, 15] and names("out/logs") == ["0"]
    assert len(warnings()) == 1 and "run 0 goes on from step 9" in warnings()[0]


def test_a_gan_shows_the_rates_that_it_uses_and_goes_on_in_a_second_fit(kit, warnings):
    keras = kit.keras
    if keras.backend.backend() != "tensorflow":
        pytest.skip("a custom step is written for one back end")

    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.critic = kit.build()
            self.critic_optimizer = keras.optimizers.SGD(0.25)

        def train_step(self, data):
            weights = self.critic.trainable_weights
            self.critic_optimizer.apply([keras.ops.ones(w.shape) for w in weights], weights)
            return {"loss": keras.ops.sum(weights[0])}

    model = Gan()
    model.compile()
    for _ in range(2):
        kit.fit(model, 1, callback(kit, 6), validation_data=None)
    assert curve(TRAINING, "learning_rate/critic_optimizer") == [(6, 0.25), (12, 0.25)]
    assert not steps(TRAINING, "learning_rate") and not warnings()
