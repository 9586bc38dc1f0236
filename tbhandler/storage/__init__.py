"""Where a `model_dir` is kept: on a disk, or in an object store."""

from tbhandler.storage.base import Storage
from tbhandler.storage.opening import locate, open_storage, sharing, writing_to

__all__ = ["Storage", "locate", "open_storage", "sharing", "writing_to"]
