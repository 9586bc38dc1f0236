"""The handler in ignite: `attach(trainer, evaluator, model_dir="out")`."""

from tbhandler.common.errors import require

require("ignite", "ignite")

from tbhandler.integrations.ignite.attachment import attach  # noqa: E402

__all__ = ["attach"]
