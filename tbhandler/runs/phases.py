"""The phases that are logged. Each has a folder of that name in a run."""

TRAIN, VALID, TEST = PHASES = ("training", "validation", "test")
