"""Transformers: fine-tune DistilBERT for a few steps, on sentences made from a template."""

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

from tbhandler.integrations.transformers import TensorBoardCallback

NAME = "distilbert/distilbert-base-uncased"
tokenizer = AutoTokenizer.from_pretrained(NAME)


def reviews(*words_by_label):
    return [
        {**tokenizer(f"The {thing} was {word}."), "labels": label}
        for label, words in enumerate(words_by_label)
        for word in words.split()
        for thing in ("film", "food", "hotel", "book")
    ]


Trainer(
    AutoModelForSequenceClassification.from_pretrained(NAME),
    TrainingArguments(
        "runs/transformers", max_steps=20, eval_strategy="steps", eval_steps=5, save_strategy="no"
    ),
    train_dataset=reviews("bad awful dull poor", "good great lovely superb"),
    eval_dataset=reviews("terrible boring", "wonderful excellent"),
    processing_class=tokenizer,
    callbacks=[TensorBoardCallback("runs/transformers", tensorboard_every_n=2)],
).train()
