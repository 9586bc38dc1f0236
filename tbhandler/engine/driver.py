"""From an INI file to a finished training: settle the start, build everything, run the loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from tbhandler.common.errors import ConfigError, log
from tbhandler.common.paths import PathLike
from tbhandler.config.handlers import build_handlers
from tbhandler.config.job import Job
from tbhandler.engine import checkpoints, state
from tbhandler.engine.application import Application
from tbhandler.engine.checkpoints import Checkpoint
from tbhandler.engine.cluster import Cluster
from tbhandler.engine.loop import ASKED_TO_STOP, Loop
from tbhandler.engine.start import checkpoint_to_resume, path_to_init_from
from tbhandler.handler.logger import TensorBoardLogger
from tbhandler.protocol.signals import OUR_SIGNALS
from tbhandler.runs.claims import MODELS, claim_run
from tbhandler.storage import Storage, open_storage, sharing

if TYPE_CHECKING:
    from tbhandler.engine.steps import Steps


class Outcome(NamedTuple):
    """`status` is 130 or 143 after a signal, else 0. `app` is None if nothing was left to do."""

    run_name: str
    last_step: int
    status: int = 0
    logs: Any = None
    app: Any = None


def train(ini: PathLike, overrides: Iterable[str] = ()) -> Outcome:
    """Run an INI file's job. Each override is `SECTION.key=value`."""
    return run_job(Job(ini, overrides))


def run_job(job: Job) -> Outcome:
    options, cluster = job.options, Cluster(job.options.strategy)
    with ExitStack() as closing:
        storage = open_storage(options.model_dir, writing=cluster.is_chief)
        closing.callback(storage.close)
        found = cluster.share(lambda: checkpoint_to_resume(job, storage))
        resumed = Checkpoint(*found) if found else None
        initial_iter = resumed.step if resumed else 0
        earlier_run = resumed.folder.rpartition("/")[2] if resumed else None
        if earlier_run and initial_iter >= options.max_iter:
            return Outcome(earlier_run, initial_iter)

        app, steps = _build(job, cluster, storage, resumed)
        run_name = cluster.share(lambda: _claim(storage, job, earlier_run, closing))
        if resumed and cluster.is_chief:
            log.info("run %s goes on from step %d", run_name, initial_iter)
        loop = Loop(app, steps, cluster, options)
        offered = dataclasses.asdict(options) | {
            "app": app,
            "signals": OUR_SIGNALS,
            "initial_iter": initial_iter,
            "is_chief": cluster.is_chief,
            "run_name": run_name,
            "resumed": resumed,
            "storage": storage,
        }
        closing.enter_context(sharing(options.model_dir, storage))
        handlers = build_handlers(job.handlers, offered, closing)
        reason = loop.run(initial_iter)
    runs = (h.run for h in handlers if isinstance(h, TensorBoardLogger) and h.run)
    logs = next((run.path for run in runs), None)
    status = 0 if reason == ASKED_TO_STOP else reason
    return Outcome(run_name, app.completed_iter or 0, status, logs, app)


def _build(
    job: Job, cluster: Cluster, storage: Storage, resumed: Checkpoint | None
) -> tuple[Application, Steps]:
    options, start_step = job.options, resumed.step if resumed else 0
    if resumed:
        path, restore = resumed.path, state.resume
    elif options.init_from:
        storage, restore = open_storage(options.init_from), state.warm_start
        path = path_to_init_from(job, storage)
    saved = checkpoints.load(storage, path) if resumed or options.init_from else None

    strategy = cluster.strategy  # before the application's module can run any operation
    import keras

    from tbhandler.engine.steps import Steps

    application, keywords = job.load_application(Application)
    _restart_layer_names(keras)
    keras.utils.set_random_seed(options.seed)
    with strategy.scope():
        app = application(lr=options.lr, batch_size=options.batch_size, seed=options.seed)
        app.build(**keywords)
        if app.optimizer is None and application.train_step is Application.train_step:
            app.optimizer = keras.optimizers.Adam(options.lr)
    # An input that ignores its starting step still does not replay the same shuffle.
    keras.utils.set_random_seed((options.seed + start_step) % 2**31)
    steps = Steps(
        app,
        strategy,
        start_step,
        validates=options.validation_every_n > 0,
        gradients=options.tensorboard_log_weights,
    )
    if steps.validates and steps.validation_is_endless and not options.validation_max_iter:
        raise ConfigError(f"{job.path}: the validation data never ends; set validation_max_iter")
    if saved is not None:
        restore(app.checkpoint_objects(), saved, str(storage.locate(path)))
    app.graph = steps.train if app.graph is None else app.graph
    app.run_settings = job.settings()
    return app, steps


def _restart_layer_names(keras: Any) -> None:
    """Checkpoints go by name, so "dense" must not become "dense_2" in a process's second job."""
    policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.config.set_dtype_policy(policy)


def _claim(storage: Storage, job: Job, earlier_run: str | None, closing: ExitStack) -> str:
    claim = claim_run(storage, MODELS, job.options.tensorboard_run, earlier_run)

    @closing.callback
    def release() -> None:
        claim.release()
        with suppress(OSError):  # it stays unless nothing was saved
            storage.local(f"{MODELS}/{claim.name}").rmdir()

    return claim.name
