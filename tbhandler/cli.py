"""The `tbhandler` command."""

from __future__ import annotations

import argparse
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tbhandler.common.errors import ConfigError, NoLogsError, TbHandlerError, log
from tbhandler.common.paths import hide_credentials
from tbhandler.config.job import Job
from tbhandler.config.options import starter_file
from tbhandler.engine.driver import run_job
from tbhandler.reading.export import export_images, export_scalars
from tbhandler.reading.logs import logs_of
from tbhandler.reading.overview import overview
from tbhandler.reading.plot import plot
from tbhandler.storage import open_storage
from tbhandler.viewing.launch import DEFAULT_PORT, launch_tensorboard

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    messages = logging.StreamHandler()
    messages.setFormatter(logging.Formatter("tbhandler: %(message)s"))
    log.addHandler(messages)
    log.setLevel(logging.INFO)
    log.propagate = False  # TensorFlow gives the root logger a handler of its own
    try:
        return int(arguments.command(arguments) or 0)
    except (TbHandlerError, OSError) as error:
        if arguments.command is _train and not isinstance(error, TbHandlerError):
            raise  # from the user's own code, where the traceback helps
        log.error("%s", hide_credentials(str(error)))
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        log.removeHandler(messages)
        log.propagate = True


def _train(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    job = Job(arguments.ini, arguments.set)
    outcome = run_job(job)
    run = f"Run {outcome.run_name}"
    if outcome.app is None:
        print(f"{run} is already at step {outcome.last_step}; max_iter is {job.options.max_iter}.")
    elif outcome.status:
        print(f"{run} stopped at step {outcome.last_step}. To go on, set starting_iter = -1.")
    else:
        print(f"{run} finished at step {outcome.last_step}.")
    if outcome.logs is not None:
        print(f"The logs are in {outcome.logs}. To see them:")
        print(f"  {_own_command()} view {shlex.quote(hide_credentials(job.options.model_dir))}")
    return outcome.status


def _own_command() -> str:
    """As the user would type it, also in an environment that is not activated."""
    script = Path(sys.argv[0])
    if script.stem != "tbhandler":
        return f"{shlex.quote(sys.executable)} -m tbhandler"
    if str(script.parent) in os.get_exec_path():
        return "tbhandler"
    is_near = script.is_relative_to(Path.cwd())
    return shlex.quote(str(script.relative_to(Path.cwd()) if is_near else script))


def _init(_: argparse.Namespace) -> None:
    print(starter_file(), end="")


def _view(arguments: argparse.Namespace) -> int:
    storage = open_storage(arguments.model_dir)
    if not storage.exists(""):
        raise NoLogsError(f"there is nothing at {storage.locate()}")
    with launch_tensorboard(logs_of(arguments.model_dir), arguments.port, arguments.open) as board:
        print("Press Ctrl-C to stop it.", flush=True)
        return board.wait()


def _runs(arguments: argparse.Namespace) -> None:
    print(overview(logs_of(arguments.model_dir), arguments.best))


def _export(arguments: argparse.Namespace) -> None:
    if not arguments.output and not arguments.images:
        raise ConfigError("export needs -o FILE for scalars, or --images FOLDER")
    logs = logs_of(arguments.model_dir)
    if arguments.output:
        options = {"wide": arguments.wide, "superseded": arguments.superseded}
        count = export_scalars(logs, arguments.output, arguments.tags, **options)
        print(f"Wrote {count:,} points to {arguments.output}.")
    if arguments.images:
        count = export_images(logs, arguments.images, arguments.tags)
        print(f"Wrote {count:,} images to {arguments.images}.")


def _plot(arguments: argparse.Namespace) -> None:
    options = {"runs": arguments.runs, "smoothing": arguments.smoothing}
    plot(logs_of(arguments.model_dir), arguments.output, arguments.tags, **options)
    print(f"Wrote {arguments.output}.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tbhandler", description="Puts trainings into TensorBoard.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: object, name: str, about: str, *, reads: bool) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about)
        added.set_defaults(command=command)
        if reads:
            added.add_argument(
                "model_dir", metavar="MODEL_DIR", help="or any folder or URL of logs"
            )
        return added

    train = add(_train, "train", "train from an INI file", reads=False)
    train.add_argument("ini", metavar="FILE.ini")
    train.add_argument(
        "--set", action="append", default=[], metavar="SECTION.key=value", help="override a key"
    )
    add(_init, "init", "print a starter INI file", reads=False)

    view = add(_view, "view", "serve the logs in TensorBoard, on loopback", reads=True)
    view.add_argument("--port", type=int, default=DEFAULT_PORT, help="another is taken if busy")
    view.add_argument("--open", action="store_true", help="open a browser")

    runs = add(_runs, "runs", "compare the runs in a table", reads=True)
    runs.add_argument("--best", metavar="TAG:max", help="show the best round, by max or min")

    export = add(_export, "export", "write scalars as a table, and images as files", reads=True)
    export.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help=".csv, .jsonl or .parquet"
    )
    export.add_argument("--images", type=Path, metavar="FOLDER", help="where images go")
    layout = export.add_mutually_exclusive_group()
    layout.add_argument("--wide", action="store_true", help="a column per tag")
    layout.add_argument("--superseded", action="store_true", help="keep what resumes replaced")

    curves = add(_plot, "plot", "draw the curves", reads=True)
    curves.add_argument(
        "-o", "--output", type=Path, default="curves.png", metavar="FILE", help=".png, .pdf or .svg"
    )
    curves.add_argument("--runs", nargs="+", metavar="RUN", help="only these runs")
    curves.add_argument("--smoothing", type=float, default=0.0, help="from 0 to below 1")
    for command in (export, curves):
        command.add_argument("--tags", nargs="+", metavar="TAG", help="only these tags")
    return parser
