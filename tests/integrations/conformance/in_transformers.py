"""The Trainer's own record is its `log_history`."""

import torch
import torchmetrics
import transformers

from tbhandler.integrations.transformers import TensorBoardCallback
from tests.integrations.conformance import torch_parts as parts
from tests.integrations.conformance.table import (
    BATCH,
    TEST_X,
    VALID_X,
    Number,
    Result,
    X,
    labels,
    options,
)

TIMED = "_runtime", "_per_second", "_preparation_time"


class Model(parts.Network):
    def forward(self, x, labels):
        output = super().forward(x)
        return {"loss": ((output - labels) ** 2).mean(), "logits": output}


class TwoOptimizers(torch.optim.AdamW):
    """The Trainer takes one optimizer, so that has to step the other."""

    def __init__(self, model):
        super().__init__(model.body.parameters(), 0.05)
        self.other = torch.optim.SGD(model.head.parameters(), 0.01)

    def step(self, closure=None):
        super().step()
        self.other.step()


class Other(transformers.TrainerCallback):
    trainer = None

    def on_step_end(self, args, state, control, **_):
        wanted = control.should_log
        self.trainer.log({"at_each_step": state.global_step / 2})
        control.should_log = wanted

    def on_epoch_end(self, args, state, control, **_):
        wanted = control.should_evaluate
        self.trainer.evaluate(examples(X), metric_key_prefix="train")
        control.should_evaluate = wanted

    def on_evaluate(self, args, state, control, metrics, **_):
        if "eval_loss" in metrics:
            self.trainer.log({"eval_perplexity": 2 ** metrics["eval_loss"]})


def examples(x):
    return [{"x": row, "labels": label} for row, label in zip(x, labels(x), strict=True)]


def train(set_up, folder, way):
    parts.start()
    worsening = iter(range(100))

    def metrics(prediction):
        outputs, truth = map(torch.tensor, (prediction.predictions, prediction.label_ids))
        error = torchmetrics.MeanAbsoluteError(sync_on_compute=False)(outputs, truth)
        return {"worsening": next(worsening)} | ({"error": error} if set_up.metric_objects else {})

    def new_trainer(epochs):
        picks_best = set_up.scores_best or set_up.stops_early
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            max_steps=14 if set_up.unsized else -1,
            per_device_train_batch_size=BATCH,
            gradient_accumulation_steps=set_up.accumulation,
            learning_rate=0.05,
            optim="adamw_torch_fused" if set_up.mixed_precision else "adamw_torch",
            bf16=set_up.mixed_precision,
            torch_compile_backend="eager" if set_up.compiled else None,
            include_num_input_tokens_seen="all" if set_up.logs_everywhere else "no",
            logging_steps=2,
            eval_strategy="epoch",
            save_strategy="epoch",
            load_best_model_at_end=picks_best,
            metric_for_best_model="worsening" if picks_best else None,
            greater_is_better=False,
            report_to=[],
            use_cpu=True,
            disable_tqdm=True,
        )
        model, other = Model(), Other()
        model.main_input_name = "x"
        sets = {"one": examples(VALID_X), "other": examples(TEST_X)}
        other.trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=parts.Unsized(examples(X)) if set_up.unsized else examples(X),
            eval_dataset=sets if set_up.two_validation_sets else sets["one"],
            compute_metrics=metrics,
            optimizers=(TwoOptimizers(model) if set_up.two_optimizers else None, None),
            callbacks=[other] * set_up.logs_everywhere
            + [transformers.EarlyStoppingCallback()] * set_up.stops_early
            + ([TensorBoardCallback("out", **options(parts.meddle))] if way else []),
        )
        return other.trainer

    if set_up.resumes:
        new_trainer(1).train()
    trainer = new_trainer(3)
    trainer.train(set_up.resumes or None)
    trained_logs = len(trainer.state.log_history)
    if set_up.scores_best:
        trainer.evaluate(examples(TEST_X))
    if set_up.test_set:
        trainer.evaluate(examples(TEST_X), metric_key_prefix="test")

    numbers = []
    for index, logs in enumerate(trainer.state.log_history):
        is_of_best = index >= trained_logs and set_up.scores_best
        step = trainer.state.best_global_step if is_of_best else logs["step"]
        prefixes = {name.partition("_")[0] for name in logs}
        folder = (
            "validation" if "eval" in prefixes else "test" if "test" in prefixes else "training"
        )
        kept = {name: value for name, value in logs.items() if not name.endswith(TIMED)}
        numbers += [Number(folder, name, step, kept[name]) for name in kept if name != "step"]
    return Result(numbers, parts.state_of(trainer.model))
