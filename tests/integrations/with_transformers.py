import torch
from torch.nn.functional import mse_loss
from transformers import Trainer, TrainerCallback, TrainingArguments

from tbhandler.integrations.transformers import TensorBoardCallback
from tests.integrations.recipe import BATCH, BATCHES, RATE, VALID_X, VALID_Y, X, Y
from tests.integrations.torch_model import Model


class WithLoss(Model):
    def forward(self, x, labels):
        return {"loss": mse_loss(super().forward(x), labels)}


class InOrder(Trainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(self.train_dataset)


class Interrupt(TrainerCallback):
    def __init__(self, after):
        self.after = after

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.after:
            raise KeyboardInterrupt


def arguments(folder="saves", **options):
    defaults = {"per_device_train_batch_size": BATCH, "use_cpu": True, "disable_tqdm": True}
    return TrainingArguments(folder, report_to=[], **defaults, **options)


def train(recipe):
    training, validation = (
        [{"x": x, "labels": y} for x, y in zip(*pair, strict=True)]
        for pair in ((X, Y), (VALID_X, VALID_Y))
    )
    trainer = InOrder(
        WithLoss(recipe.frozen),
        arguments(
            recipe.saves,
            num_train_epochs=recipe.epochs,
            gradient_accumulation_steps=recipe.accumulation,
            optim="sgd",
            learning_rate=RATE,
            lr_scheduler_type="constant",
            max_grad_norm=0,
            logging_steps=3,
            eval_strategy="epoch",
            save_strategy="epoch",
        ),
        train_dataset=training,
        eval_dataset=validation,
        callbacks=[
            TensorBoardCallback("out", **recipe.bridge_options),
            Interrupt(recipe.interrupt_after),
        ],
    )
    step = recipe.resume * BATCHES // recipe.accumulation
    trainer.train(f"{recipe.saves}/checkpoint-{step}" if step else None)
