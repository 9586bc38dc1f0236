"""Which checkpoint a job starts from."""

from __future__ import annotations

from collections.abc import Iterable

from tbhandler.common.errors import ConfigError
from tbhandler.common.paths import hide_credentials, natural_order
from tbhandler.config.job import Job
from tbhandler.engine.checkpoints import Checkpoint, checkpoints_in, describe
from tbhandler.runs.claims import MODELS, versions
from tbhandler.storage import Storage

_MOST_STEPS_LISTED = 12


def checkpoint_to_resume(job: Job, storage: Storage) -> Checkpoint | None:
    wanted, name = job.options.starting_iter, job.options.tensorboard_run
    if not wanted:
        return None
    runs = storage.names(MODELS) if name is None else versions(storage, MODELS, name)
    by_run = {run: found for run in runs if (found := checkpoints_in(storage, f"{MODELS}/{run}"))}
    if init_from := job.options.init_from:
        # A restarted fine-tuning must find itself, not the run that it began from.
        by_run = {
            run: found
            for run, found in by_run.items()
            if describe(storage, found[-1].path)["init_from"] == hide_credentials(init_from)
        }
    candidates = ([c for c in found if wanted in (-1, c.step)] for found in by_run.values())
    checkpoint = _newest(storage, candidates)
    if checkpoint is None and wanted > 0:
        listed = "; ".join(
            f"run {run} has {_steps(by_run[run])}" for run in sorted(by_run, key=natural_order)
        )
        raise ConfigError(
            f"{job.origin('starting_iter')}: starting_iter is {wanted}, but "
            f"{storage.locate(MODELS)} has no such checkpoint; {listed or 'there are none'}"
        )
    return checkpoint


def path_to_init_from(job: Job, source: Storage) -> str:
    """Within `source`, which is a checkpoint, a run's folder of them, or a whole `model_dir`."""
    folders = ["", *source.names(""), *(f"{MODELS}/{run}" for run in source.names(MODELS))]
    if checkpoint := _newest(source, (checkpoints_in(source, folder) for folder in folders)):
        return checkpoint.path
    if "" in source.files():
        return ""
    raise ConfigError(
        f"{job.origin('init_from')}: init_from is {source.locate()}, which holds no checkpoint; "
        f"expected a file such as MODEL_DIR/{MODELS}/0/step-500.npz, or a folder above one"
    )


def _newest(storage: Storage, runs: Iterable[list[Checkpoint]]) -> Checkpoint | None:
    """Within a run the names tell, so that a wrong clock cannot; between runs, the times do."""
    lasts = [found[-1] for found in runs if found]
    if len(lasts) < 2:
        return next(iter(lasts), None)
    return max(lasts, key=lambda last: describe(storage, last.path)["saved_at"])


def _steps(found: list[Checkpoint]) -> str:
    steps = [str(step) for step in sorted({checkpoint.step for checkpoint in found})]
    if len(steps) > _MOST_STEPS_LISTED:
        steps[2 : 3 - _MOST_STEPS_LISTED] = ["..."]
    return ", ".join(steps)
