"""The time that logging adds to a real training, and our engine beside Keras's `fit`.

Each logger writes the loss and the learning rate, and no graph. The model is small, so that the
difference stands out from the noise.
"""

import time
from functools import partial
from pathlib import Path

import keras
import lightning
import numpy as np
import torch
import transformers
from ignite.engine import Events, create_supervised_trainer
from ignite.handlers import TensorboardLogger
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import TensorBoardLogger
from torch.nn.functional import cross_entropy

import tbhandler as tb
from benchmarks.measure import OURS, duration, race
from tbhandler.engine import train
from tbhandler.engine.digits import digits_model, load_digits
from tbhandler.integrations import ignite as our_ignite
from tbhandler.integrations import keras as our_keras
from tbhandler.integrations import lightning as our_lightning
from tbhandler.integrations import transformers as our_transformers

STEPS, ROUNDS = 400, 31
NONE, THEIRS = "none", "theirs"
X, Y = load_digits()[tb.TRAIN]
BATCHES = [
    (torch.tensor(X[n : n + 32]).flatten(1), torch.tensor(Y[n : n + 32])) for n in range(STEPS)
]


def options(every_n):
    return {"tensorboard_every_n": every_n, "tensorboard_log_graph": False}


def compiled():
    model = digits_model()
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    return model


def keras_trainer():
    models = {logger: compiled() for logger in (NONE, OURS, THEIRS)}
    x, y = X[: STEPS * 2], Y[: STEPS * 2]

    def fit(logger, every_n, folder):
        callbacks = {
            NONE: list,
            OURS: lambda: [our_keras.TensorBoardCallback(folder, **options(every_n))],
            THEIRS: lambda: [
                keras.callbacks.TensorBoard(folder, update_freq=every_n, write_graph=False)
            ],
        }
        models[logger].optimizer.iterations.assign(0)
        models[logger].fit(x, y, 2, verbose=0, callbacks=callbacks[logger]())

    return fit


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)

    def forward(self, x, labels):
        return {"loss": cross_entropy(self.layer(x), labels)}

    def training_step(self, batch):
        self.log("loss", loss := self(*batch)["loss"])
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def with_lightning(logger, every_n, folder):
    loggers = {
        NONE: lambda: False,
        OURS: lambda: our_lightning.TensorBoardLogger(folder, **options(every_n)),
        THEIRS: lambda: TensorBoardLogger(folder),
    }
    lightning.Trainer(
        max_epochs=1,
        logger=loggers[logger](),
        callbacks=[LearningRateMonitor()] if logger == THEIRS else [],
        log_every_n_steps=every_n,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Module(), torch.utils.data.DataLoader(BATCHES, None))


def with_ignite(logger, every_n, folder):
    model = torch.nn.Linear(64, 10)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = create_supervised_trainer(model, optimizer, cross_entropy)
    if logger == OURS:
        our_ignite.attach(trainer, model_dir=folder, **options(every_n))
    elif logger == THEIRS:
        theirs, due = TensorboardLogger(folder), Events.ITERATION_COMPLETED(every=every_n)
        theirs.attach_output_handler(trainer, due, "training", output_transform=lambda loss: loss)
        theirs.attach_opt_params_handler(trainer, due, optimizer)
        trainer.add_event_handler(Events.COMPLETED, theirs.close)
    trainer.run(BATCHES)


def with_transformers(logger, every_n, folder):
    ours = (
        [our_transformers.TensorBoardCallback(folder, **options(every_n))] if logger == OURS else []
    )
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        logging_steps=every_n,
        report_to=["tensorboard"] * (logger == THEIRS),
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        Module(),
        arguments,
        lambda items: items[0],
        [{"x": x, "labels": y} for x, y in BATCHES],
        callbacks=ours,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def added_time(name, fit, every_n):
    """The median, over rounds, of the difference from a training with no logger."""
    results = race(
        {logger: partial(fit, logger, every_n) for logger in (OURS, NONE, THEIRS)}, ROUNDS
    )
    (ours, our_text), (theirs, their_text) = (
        median_per_step(np.subtract(results[logger].times, results[NONE].times))
        for logger in (OURS, THEIRS)
    )
    work = f"{name}, N = {every_n} (a step takes {duration(results[NONE].secs / STEPS)})"
    return work, f"adds {our_text}", f"{ours / theirs:.2f} of its own {their_text}", "0.5"


def median_per_step(secs):
    """And that as text, with its standard error by resampling."""
    median = np.median(secs) / STEPS
    error = (
        np.median(np.random.default_rng(0).choice(secs, (1000, len(secs))), axis=1).std() / STEPS
    )
    return median, f"{median * 1e6:.0f} ± {error * 1e6:.0f} µs"


class Clock(keras.callbacks.Callback):
    """Both loops are timed once they are compiled."""

    def __init__(self):
        self.times = []

    def on_epoch_end(self, *_):
        self.times.append(time.perf_counter())


def engine_rates(folder, rates):
    ini = Path(__file__).parents[1] / "configs/digits.ini"
    keys = "max_iter=4500", "validation_every_n=0", "save_every_n=0", "tensorboard_log_weights=no"
    handlers = "SYSTEM.event_handler=checkpoint_saver, tensorboard_logger"
    train(ini, [f"SYSTEM.model_dir={folder}", handlers, *(f"TRAINING.{key}" for key in keys)])
    logged = tb.read_scalars(folder, "loss")
    rates[OURS].append(
        (logged.step[-1] - logged.step[2]) / (logged.wall_time[-1] - logged.wall_time[2])
    )
    clock, repeats = Clock(), 32
    compiled().fit(X.repeat(repeats, 0), Y.repeat(repeats), 32, 4, verbose=0, callbacks=[clock])
    rates[THEIRS].append(3 * len(X) / (clock.times[-1] - clock.times[0]))


def rows(seed):
    keras.utils.set_random_seed(seed)
    trainers = {
        "Keras": keras_trainer(),
        "Lightning": with_lightning,
        "ignite": with_ignite,
        "Transformers": with_transformers,
    }
    for name, fit in trainers.items():
        for every_n in (1, 20):
            yield added_time(name, fit, every_n)
    rates = {OURS: [], THEIRS: []}
    race({OURS: partial(engine_rates, rates=rates)})
    ours, theirs = max(rates[OURS]), max(rates[THEIRS])
    yield "our engine on digits", f"{ours:,.0f} steps/s", f"{ours / theirs:.1f}x Keras `fit`", "1x"
