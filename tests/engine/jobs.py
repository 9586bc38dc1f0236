from pathlib import Path

from tbhandler.engine import train

APPLICATIONS = "tests.engine.applications"
INI = f"""
[SYSTEM]
model_dir = out
event_handler = checkpoint_saver, tensorboard_logger
[APPLICATION]
name = {APPLICATIONS}.Line
[TRAINING]
max_iter = 20
batch_size = 4
lr = 0.01
tensorboard_every_n = 5
validation_every_n = 10
save_every_n = 10
"""


def overrides(*others, **training):
    Path("job.ini").write_text(INI)
    return [*others, *(f"TRAINING.{key}={value}" for key, value in training.items())]


def job(*others, **training):
    return train("job.ini", overrides(*others, **training))


def arguments(*others, **training):
    return ["train", "job.ini", *(f"--set={each}" for each in overrides(*others, **training))]


def with_handler(name, **keys):
    handlers = f"SYSTEM.event_handler=checkpoint_saver, tensorboard_logger, {APPLICATIONS}.{name}"
    return [handlers, *(f"{name}.{key}={value}" for key, value in keys.items())]
