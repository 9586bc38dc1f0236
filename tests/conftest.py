import logging
import os
import sys

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"
pytest.register_assert_rewrite("tests.support", "tests.integrations.conformance.table")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("TBHANDLER_SPOOL", str(tmp_path / "spool"))


@pytest.fixture
def warnings(caplog):
    """The messages that tbhandler has logged so far, from warnings up."""
    caplog.set_level(logging.WARNING, "tbhandler")
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "tbhandler" and record.levelno >= logging.WARNING
    ]
