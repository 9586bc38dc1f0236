"""The handler in Transformers: `Trainer(..., callbacks=[TensorBoardCallback("out")])`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbhandler.common.errors import require
from tbhandler.common.paths import PathLike, readable_name
from tbhandler.integrations.bridge import Bridge, guarded
from tbhandler.integrations.names import phase_named_by, spread
from tbhandler.integrations.notes import read_notes
from tbhandler.integrations.setup import make_setup
from tbhandler.runs.claims import is_version
from tbhandler.runs.phases import TEST, TRAIN, VALID
from tbhandler.tensors.shards import is_dtensor

if not TYPE_CHECKING:
    require("transformers", "transformers")
    require("torch", "transformers")
from transformers import TrainerCallback

from tbhandler.integrations.torch_steps import TorchSteps

_STATE_KEY = "tbhandler"
_TRAINERS_DEFAULT_INTERVAL = 500
_IN_EVERY_LOG = ("epoch", "num_input_tokens_seen")
_LABEL_TABLES = ("id2label", "label2id")  # which would be a column for each class


class TensorBoardCallback(TrainerCallback):
    """Writes whatever the Trainer logs, when it logs it. `options` are those of every bridge."""

    def __init__(self, model_dir: PathLike | None = None, **options: Any) -> None:
        self._setup = make_setup(model_dir, **options)
        self.bridge = Bridge(self._setup, kept_free=["loss"])
        self._steps: TorchSteps | None = None
        self._sets_interval = False

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self._stop()  # an error skips on_train_end
        # This part of the state goes into each checkpoint, and comes back with it.
        continues = state.stateful_callbacks.get(_STATE_KEY, {}).get("run")
        self._configure(args, state, continues)
        self.bridge.start(state.global_step, continues, _is_chief(state))
        state.stateful_callbacks[_STATE_KEY] = {"run": self.bridge.reference}
        self.bridge.write_settings(args.to_dict() | _model_settings(model))
        is_split = bool(args.fsdp or args.deepspeed) and not any(
            map(is_dtensor, model.parameters())
        )
        self._steps = TorchSteps(
            self.bridge, model, may_watch=not args.torch_compile, is_split=is_split
        )

    @guarded
    def on_pre_optimizer_step(
        self, args: Any, state: Any, control: Any, optimizer: Any, **_: Any
    ) -> None:
        if self._steps is not None:
            self._steps.begin(is_last=state.global_step + 1 >= state.max_steps)
            self._steps.call_inside(optimizer, before=self._steps.keep_unscaled_gradients)

    @guarded
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if self._sets_interval:
            is_due, _is_heavy_due = self.bridge.due(step)
            if is_due or (args.logging_strategy == "steps" and step % state.logging_steps == 0):
                control.should_log = is_due or (step == 1 and args.logging_first_step)
        if self._steps is not None:
            self._steps.finish(step, {}, int(state.epoch or 0))

    @guarded
    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **given: Any) -> None:
        # The Trainer's own printing takes `total_flos` out of the logs before they get here.
        recorded = state.log_history[-1] if state.log_history else {}
        flos = {"total_flos": recorded["total_flos"]} if "total_flos" in recorded else {}
        self._write(args, state, given.get("model"), _by_phase(flos | logs))

    @guarded
    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **given: Any) -> None:
        self._write(args, state, given.get("model"), _by_phase(metrics, unnamed_evaluation=TEST))

    @guarded
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._steps is not None and not _has_best_model(args, state):
            self._steps.summarise()  # if the last step came unforeseen
        self._stop()

    def _configure(self, args: Any, state: Any, continues: str | None) -> None:
        options = self._setup.options
        changes: dict[str, Any] = {}
        is_left_at_default = args.logging_steps == _TRAINERS_DEFAULT_INTERVAL
        is_by_steps = args.logging_strategy == "steps"
        self._sets_interval = options.is_on and (
            self._setup.is_every_n_given or (is_by_steps and is_left_at_default)
        )
        if options.is_on and is_by_steps and not self._sets_interval:
            changes["tensorboard_every_n"] = max(int(state.logging_steps), 1)
        if options.tensorboard_run is None and args.run_name not in (None, "", args.output_dir):
            name = readable_name(args.run_name)
            if continues is None or is_version(continues.partition("/")[0], name):
                changes["tensorboard_run"] = name
        self.bridge.configure(**changes)

    def _write(self, args: Any, state: Any, model: Any, by_phase: Mapping[str, Any]) -> None:
        bridge, step = self.bridge, state.global_step
        if not bridge.is_training:
            continues = None
            if bridge.reference is None:
                self._configure(args, state, None)
                continues, step = self._checkpoint_of(model) or (None, step)
            elif _has_best_model(args, state):
                step = state.best_global_step
            bridge.open_for_results(continues, _is_chief(state))
        for phase, values in by_phase.items():
            bridge.log(phase, step, bridge.tags(phase, spread(values)))
        if not bridge.is_training:
            bridge.stop()

    def _checkpoint_of(self, model: Any) -> tuple[str, int] | None:
        """The run and step of the checkpoint folder that a model was loaded from, if it is ours."""
        path = Path(getattr(model, "name_or_path", None) or "-", "trainer_state.json")
        if not path.is_file():
            return None
        saved = json.loads(path.read_bytes())
        run = (saved.get("stateful_callbacks") or {}).get(_STATE_KEY, {}).get("run") or ""
        is_here = run.partition("/")[0] in read_notes(self.bridge)
        return (run, saved["global_step"]) if is_here else None

    def _stop(self) -> None:
        if self._steps is not None:
            self._steps.close()
        self._steps = None
        self.bridge.stop()


def _by_phase(logs: Mapping[str, Any], unnamed_evaluation: str = VALID) -> dict[str, Any]:
    """Each key goes by its prefix. An evaluation is known by its runtime, whatever its prefix."""
    runtimes = [key for key in logs if key.endswith("_runtime")]
    prefixes = tuple(key.removesuffix("runtime") for key in runtimes)
    by_phase: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in logs.items():
        if key not in _IN_EVERY_LOG:
            unnamed = unnamed_evaluation if key.startswith(prefixes) else TRAIN
            by_phase[phase_named_by(key) or unnamed][key] = value
    main_phase = TRAIN if TRAIN in by_phase else next(iter(by_phase), TRAIN)
    by_phase[main_phase] |= {key: logs[key] for key in _IN_EVERY_LOG if key in logs}
    return by_phase


def _model_settings(model: Any) -> dict[str, Any]:
    config = getattr(model, "config", None)
    fields = config.to_dict() if hasattr(config, "to_dict") else {}  # type: ignore[union-attr]
    kept = {name: value for name, value in fields.items() if name not in _LABEL_TABLES}
    return {"model": getattr(model, "name_or_path", ""), "config": kept}


def _has_best_model(args: Any, state: Any) -> bool:
    """Whether the end of training loads a checkpoint."""
    return bool(args.load_best_model_at_end and state.best_model_checkpoint)


def _is_chief(state: Any) -> bool | None:
    return None if state.is_world_process_zero else False
