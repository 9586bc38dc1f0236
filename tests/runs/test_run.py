import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

import tbhandler as tb
from tbhandler.summaries.settings import is_secret
from tests.support.board import on_both_loaders
from tests.support.logs import curve, names, steps
from tests.support.processes import finish, run_code, script, start


def opened(initial_iter=0, **options):
    with tb.Run("out", initial_iter, **options) as run:
        return run.name


def test_numbers_follow_the_highest_and_ignore_other_folders():
    for name in ("2", "10", "notes", "3x", "\u0663\u0663"):
        Path("out/logs", name).mkdir(parents=True)
    assert [opened(), opened(5), opened()] == ["11", "11", "12"]
    assert names("out/logs/11") == ["training", "validation"]


def test_a_resume_with_no_run_is_run_zero():
    assert opened(5) == "0"


def test_named_runs_get_versions():
    assert [opened(name="base") for _ in range(3)] == ["base", "base.1", "base.2"]
    assert [opened(5, name="base"), opened(5, name="new"), opened()] == ["base.2", "new", "0"]


def test_a_name_that_looks_like_a_version_is_its_own_run():
    assert [opened(name="lr_0"), opened(name="lr_0.1")] == ["lr_0", "lr_0.1"]
    assert [opened(5, name="lr_0"), opened(name="lr_0")] == ["lr_0", "lr_0.2"]


def test_a_reference_finds_its_run_and_no_namesake():
    with tb.Run("first") as run:
        reference = run.reference
    tb.Run("first").close()
    shutil.move("first", "out")
    assert opened(5, continues=reference) == "0"
    shutil.rmtree("out")
    assert [opened(), opened(5, continues=reference)] == ["0", "1"]


def test_a_run_that_another_process_writes_is_not_continued(warnings):
    code = """
        run = tb.Run("out")
        print("ready", flush=True)
        time.sleep(300)
    """
    other = start(script(code))
    other.stdout.readline()
    assert opened(5) == "1"
    assert "another process is writing run 0" in warnings()[0]
    other.kill()
    finish(other, None)
    assert opened(5, continues="0") == "0"


def test_32_runs_started_at_once_get_32_folders():
    run_code("""
        import multiprocessing as mp

        def train(index, barrier):
            barrier.wait()
            with tb.Run("out") as run:
                for step in range(1, 21):
                    run.training.write(step, {"loss": index})

        if __name__ == "__main__":
            barrier = mp.Barrier(32)
            jobs = [mp.Process(target=train, args=(index, barrier)) for index in range(32)]
            for job in jobs: job.start()
            for job in jobs: job.join()
    """)
    curves = sorted(curve(f"out/logs/{number}") for number in range(32))
    assert curves == [[(step, index) for step in range(1, 21)] for index in range(32)]
    assert len(names("out/logs")) == 32


def test_a_rewind_shows_one_point_per_step_and_changes_no_file():
    def attempt(first, last, value, initial_iter):
        with tb.Run("out", initial_iter) as run:
            for step in range(first, last):
                run.training.write(step, {"loss": value})
                run.validation.write(step, {"loss": value})

    attempt(0, 10, 1, 0)
    before = {path: path.read_bytes() for path in Path("out").rglob("*tfevents*")}
    attempt(5, 7, 2, 5)  # a loop that counts from zero

    def check(board):
        for run in ("0/training", "0/validation"):
            assert board.curve(run) == curve(f"out/logs/{run}") == expected

    expected = [(step, 1 if step < 5 else 2) for step in range(7)]
    on_both_loaders("out/logs", check)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(tb.read_scalars("out/logs/0/training", superseded=True)) == 12


def test_a_new_file_sorts_after_one_from_the_future():
    with tb.Run("out") as run:
        run.training.write(9, {"loss": 1})
    (file,) = Path("out/logs/0/training").iterdir()
    file.rename(file.with_name("events.out.tfevents.4102444800.zzz"))
    with tb.Run("out", 5) as run:
        run.training.write(6, {"loss": 2})
    assert steps("out/logs/0/training") == [6]


def test_settings_share_a_row_with_their_runs_metrics():
    @dataclass
    class Config:
        lr: float
        model: dict
        note: None = None

    for lr in (0.5, 0.25):
        with tb.Run("out") as run:
            model = {"sizes": [1, 2], "api_key": "hunter2", "data": "ftp://me:hunter2@host/x"}
            run.write_config(Config(lr, model))
            run.validation.write(10, {"loss": lr * 2})
    with tb.Run("out", 10) as run:
        run.write_config({"lr": 0.125})

    def check(board):
        rows = sorted(board.hparams(), key=lambda row: row["name"])
        assert [row["hparams"]["lr"] for row in rows] == [0.5, 0.25]
        assert [row["metricValues"][0]["value"] for row in rows] == [1, 0.5]
        assert rows[0]["hparams"] == {
            "lr": 0.5,
            "model/sizes": "[1, 2]",
            "model/api_key": "***",
            "model/data": "ftp://***@host/x",
            "note": "None",
        }
        assert "0.125" in board.get("plugin/text/text", run="1", tag="settings")[-1]["text"]

    on_both_loaders("out/logs", check)
    assert not any(b"hunter2" in path.read_bytes() for path in Path("out").rglob("*tfevents*"))


@pytest.mark.parametrize(
    "key", ["password", "hf_token", "AWS_SECRET_ACCESS_KEY", "apiKey", "db.passwd", "token"]
)
def test_secret_keys(key):
    assert is_secret(key)


@pytest.mark.parametrize(
    "key", ["max_tokens", "tokenizer", "pad_token", "eos_token_id", "key_dim", "passes", "author"]
)
def test_other_keys(key):
    assert not is_secret(key)


def cluster(task_type, index, *types):
    task = {"type": task_type, "index": index}
    return {"TF_CONFIG": json.dumps({"cluster": dict.fromkeys(types, ("a", "b")), "task": task})}


@pytest.mark.parametrize(
    ("variables", "writes"),
    [
        ({"SLURM_PROCID": "3", "SLURM_ARRAY_TASK_ID": "3", "RANK": "3", "LOCAL_RANK": "1"}, True),
        ({"TORCHELASTIC_RUN_ID": "x", "RANK": "0"}, True),
        ({"TORCHELASTIC_RUN_ID": "x", "RANK": "1"}, False),
        ({"MASTER_ADDR": "a", "WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}, True),
        ({"MASTER_ADDR": "a", "WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "0"}, False),
        ({"MASTER_ADDR": "a", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "NODE_RANK": "0"}, False),
        (cluster("evaluator", 0, "chief", "worker"), True),
        (cluster("worker", 0, "worker"), True),
        (cluster("worker", 1, "worker"), False),
        (cluster("worker", 0, "chief", "worker"), False),
        (cluster("chief", 0, "chief", "worker"), True),
    ],
)
def test_only_a_jobs_chief_writes(variables, writes, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with tb.Run("out") as run:
        run.training.write(1, {"loss": 1})
        run.write_config({"lr": 1})
    assert Path("out").exists() == writes
    tb.Run("forced", is_chief=not writes).close()
    assert Path("forced").exists() != writes


def test_a_jax_too_old_to_say_whether_it_is_distributed(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(distributed=SimpleNamespace()))
    assert opened() == "0"
