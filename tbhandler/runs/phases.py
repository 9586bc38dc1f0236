"""The phases that are logged. Each has a folder of that name in a run."""

TRAIN, VALID, TEST = PHASES = ("training", "validation", "test")

# For a phase's values whose step counts something other than updates, such as batches.
OTHER_AXES = {phase: f"{phase}_own_step" for phase in PHASES}
