"""What is particular to Transformers."""

import pytest
import transformers

import tbhandler as tb
from tests.integrations.with_transformers import TensorBoardCallback, arguments
from tests.support.logs import curve, has_graph, names, steps, values

pytestmark = pytest.mark.filterwarnings("ignore")
TRAINING, VALIDATION, TEST = (f"out/logs/0/{phase}" for phase in (tb.TRAIN, tb.VALID, tb.TEST))
DATA = [{"input_ids": [n, 1, 2], "labels": n % 2} for n in range(8)]


def new_trainer(*callbacks, ours=None, **settings):
    config = transformers.DistilBertConfig(vocab_size=9, dim=8, hidden_dim=8, n_layers=1, n_heads=2)
    return transformers.Trainer(
        transformers.DistilBertForSequenceClassification(config),
        arguments(**{"max_steps": 6, "save_strategy": "no"} | settings),
        train_dataset=DATA,
        eval_dataset=DATA,
        callbacks=[*callbacks, TensorBoardCallback("out", **ours or {})],
    )


def history(trainer, name):
    logged = (logs for logs in trainer.state.log_history if name in logs)
    return [(logs["step"], pytest.approx(logs[name])) for logs in logged]


def test_any_number_of_evaluations_before_and_after(warnings):
    trainer = new_trainer(hub_token="hunter2", logging_steps=2)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = [trainer.evaluate(data)["eval_loss"] for data in (DATA, DATA[:3])]
    tested = trainer.evaluate(metric_key_prefix="test")["test_loss"]
    held_out = trainer.evaluate(DATA[:2], metric_key_prefix="held_out")["held_out_loss"]
    predicted = trainer.predict(DATA[:5]).metrics["test_loss"]
    assert curve(VALIDATION) == [(0, before), (6, after[0])] and names("out/logs") == ["0"]
    assert values(VALIDATION, "loss/2") == after[1:] and values(VALIDATION, "held_out_loss") == [
        held_out
    ]
    assert curve(TEST) == [(6, tested)] and curve(TEST, "loss/2") == [(6, predicted)]
    settings = tb.read_settings("out/logs")["0"]
    assert settings["hub_token"] == "***" and settings["config/n_heads"] == 2
    assert has_graph(TRAINING) and not warnings()


@pytest.mark.skipif(transformers.__version__ < "4.57", reason="it logs no tokens per second")
def test_counting_tokens_costs_no_point():
    trainer = new_trainer(
        include_num_input_tokens_seen="all", logging_steps=2, eval_strategy="steps", eval_steps=3
    )
    trainer.train()
    assert curve(TRAINING) == history(trainer, "loss") and steps(VALIDATION) == [3, 6]
    assert steps(TRAINING, "tokens_per_second") == [2, 4, 6]


def test_what_a_callback_evaluates_and_logs_goes_by_its_prefix():
    class Scorer(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if control.should_evaluate:
                trainer.evaluate(DATA[:2], metric_key_prefix="train")
                control.should_evaluate = control.should_log = True

        def on_evaluate(self, args, state, control, metrics, **_):
            if "eval_loss" in metrics:
                trainer.log({"eval_perplexity": 2 ** metrics["eval_loss"]})

    trainer = new_trainer(Scorer(), max_steps=5, logging_steps=2, eval_strategy="steps")
    trainer.train()
    assert curve(VALIDATION) == history(trainer, "eval_loss")
    assert curve(VALIDATION, "perplexity") == history(trainer, "eval_perplexity")
    assert curve(TRAINING) == history(trainer, "loss")
    first_at_each_step = dict(reversed(history(trainer, "train_loss")))
    assert dict(curve(TRAINING, "train_loss")) == first_at_each_step


@pytest.mark.parametrize(
    ("settings", "every_n", "logged"),
    [
        ({"logging_steps": 5}, None, list(range(5, 43, 5))),
        ({"logging_steps": 0.5}, None, [21, 42]),
        ({}, None, [20, 40]),
        ({"logging_first_step": True}, None, [1, 20, 40]),
        ({"logging_steps": 5}, 14, [14, 28, 42]),
        ({"logging_strategy": "no"}, None, []),
        ({"logging_strategy": "no"}, 21, [21, 42]),
    ],
)
def test_the_trainers_own_interval_holds(settings, every_n, logged):
    trainer = new_trainer(ours={"tensorboard_every_n": every_n}, max_steps=42, **settings)
    trainer.train()
    assert steps(TRAINING) == logged and curve(TRAINING) == history(trainer, "loss")


def test_the_run_is_named_by_run_name_and_resumed_under_it():
    settings = {"run_name": "lr/0.1", "logging_steps": 2, "save_strategy": "steps"}
    new_trainer(**settings).train()
    new_trainer(max_steps=8, **settings).train("saves/checkpoint-6")
    new_trainer(ours={"tensorboard_run": "mine"}, **settings).train()
    assert names("out/logs") == ["lr_0.1", "mine"] and steps("out/logs/lr_0.1") == [2, 4, 6, 8]


def test_a_checkpoint_scored_by_a_new_trainer_goes_to_its_run_and_step():
    trained = new_trainer(save_strategy="steps", save_steps=4)
    trained.train()
    scoring = transformers.Trainer(
        type(trained.model).from_pretrained("saves/checkpoint-4"),
        arguments(),
        compute_metrics=lambda _: {"by_class": [0.25, 0.5]},
        callbacks=[TensorBoardCallback("out")],
    )
    loss = scoring.evaluate(DATA, metric_key_prefix="test")["test_loss"]
    assert names("out/logs") == ["0"] and curve(TEST) == [(4, loss)]
    assert curve(TEST, "by_class/1") == [(4, 0.5)]
