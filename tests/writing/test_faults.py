"""Real faults: killed processes, a limit on file size, deleted folders, children and threads."""

import gc
import json
import os
import random
import shutil
import signal
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

import tbhandler as tb
from tests.support.board import on_both_loaders
from tests.support.logs import curve, names, steps
from tests.support.processes import finish, run_code, script, start
from tests.support.sender import Sender

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals or rlimits")

# The kernel refuses to grow any file past this limit, and tears the write that crosses it.
LIMIT_FILES = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        def limit_files(size=resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
"""


@posix
@pytest.mark.parametrize(
    "ending",
    ["os.kill(os.getpid(), 9)", "os.kill(os.getpid(), 15)", "os._exit(1)", "1 / 0", "pass"],
)
def test_every_write_that_returned_is_readable(ending):
    code = f"""
        run, writer = tb.Run("out"), tb.SummaryWriter("plain")
        for step in range(1, 501):
            run.training.write(step, {{"loss": step}})
            writer.add_scalar("loss", step, step)
        {ending}
    """
    run_code(code, status=None)
    assert steps("out") == steps("plain") == list(range(1, 501))


@posix
@pytest.mark.parametrize("room", [0, 10, 45, 1000])
def test_a_full_disk_then_recovery(room):
    code = f"""
        from tests.support.sender import Sender
        tb.events.file._SLOW_RETRY_SECS = 60  # or a busy machine would pass for a slow disk
        tb.TensorBoardLogger("out", tensorboard_every_n=1)
        sender = Sender().begin()
        for step in range(1, 301):
            if step == 11: limit_files({room})
            if step == 201: limit_files()
            sender.iterate(step)
            sender.iterate(step, tb.VALID, is_last=True)
        os._exit(0)
    """
    warned = run_code(LIMIT_FILES + code).stderr.splitlines()
    assert steps("out") == list(range(1, 301)) * 2
    assert len(warned) == 1 and "cannot write" in warned[0]
    assert len(names("out/logs/0/training")) <= 2 + (room > 100) * 10


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_write_that_fails_with_no_space(warnings):
    with tb.Writer("log") as writer, open("/dev/full", "wb") as full:
        writer.write(1, {"loss": 1})
        os.dup2(full.fileno(), writer.event_file._file.fileno())
        for step in (2, 3):
            writer.write(step, {"loss": 1})
    assert steps("log") == [1, 2, 3]
    assert len(warnings()) == 1 and "No space left" in warnings()[0]


@posix
def test_a_lasting_fault_drops_heavy_summaries_first_and_says_so():
    code = """
        import numpy as np, tracemalloc
        noise = np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8)
        writer = tb.Writer("log")
        limit_files(0)
        tracemalloc.start()
        for step in range(1, 201):
            writer.write(step, {"loss": step, "noise": tb.Image(noise)})
        print(tracemalloc.get_traced_memory()[0])
        limit_files()
        writer.close()
    """
    result = run_code(LIMIT_FILES + code)
    kept = [record.step for record in tb.read_images("log")]
    assert int(result.stdout) < 65e6 and 55 < len(kept) <= 64 and kept[-1] == 200
    assert steps("log") == list(range(1, 201))
    assert f"dropped {200 - len(kept)} heavy summaries and 0 scalars" in result.stderr


def test_a_deleted_folder_is_made_again(warnings):
    with tb.Run("out") as run:
        run.training.write(1, {"loss": 1})
        shutil.rmtree("out")
        for step in range(2, 30):
            run.training.write(step, {"loss": 1})
            time.sleep(0.05)
        assert steps("out/logs/0/training")[-28:] == list(range(2, 30))
    assert "was removed" in warnings()[0]


@posix
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_and_data_loader_workers(method):
    code = """
        import multiprocessing as mp, threading

        def child(run, tag):
            for step in range(100):
                run.training.write(step, {tag: step})
            if tag == "child0":
                run.write_config({"from": tag})

        class Data:
            def __init__(self, run): self.run = run
            def __len__(self): return 20
            def __getitem__(self, index):
                self.run.training.write(index, {f"worker{index % 2}": index})
                return index

        if __name__ == "__main__":
            from torch.utils.data import DataLoader
            context = mp.get_context(sys.argv[1])
            with tb.Run("out") as run:
                busy = threading.Thread(target=lambda: [
                    run.training.write(step, {"thread": step}) for step in range(20_000)
                ])
                busy.start()
                children = [context.Process(target=child, args=(run, f"child{n}")) for n in "0123"]
                for process in children: process.start()
                list(DataLoader(Data(run), num_workers=2, multiprocessing_context=context))
                for process in (*children, busy): process.join()
                child(run, "parent")
    """
    run_code(code, method)
    for tag in ("parent", "child0", "child1", "child2", "child3"):
        assert curve("out", tag) == [(step, step) for step in range(100)]
    assert steps("out", "thread") == list(range(20_000))
    assert sorted(steps("out", "worker0") + steps("out", "worker1")) == list(range(20))
    assert len(names("out/logs/0/training")) == 1
    assert tb.read_settings("out/logs") == {"0": {"from": "child0"}}


@posix
def test_a_forked_child_repeats_no_backlog_and_no_open_round():
    code = """
        from tests.support.sender import Sender
        tb.TensorBoardLogger("out", tensorboard_every_n=1)
        sender = Sender().begin()
        limit_files(0)
        sender.iterate(1)
        limit_files()
        sender.iterate(1, tb.VALID)
        if os.fork():
            os.wait()
        sender.end()
    """
    run_code(LIMIT_FILES + code)
    assert steps("out/logs/0/training") == steps("out/logs/0/validation") == [1]


def test_threads_that_share_tags_mix_nothing_up():
    def write(first):
        for step in range(first, 20_000, 8):
            writer.write(step, {"a": step, "b": -step})

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with tb.Writer("log") as writer:
        threads = [threading.Thread(target=write, args=(first,)) for first in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    sys.setswitchinterval(interval)
    assert sorted(curve("log", "a")) == [(step, step) for step in range(20_000)]
    assert sorted(curve("log", "b")) == [(step, -step) for step in range(20_000)]


@posix
def test_many_runs_and_many_points_leave_nothing_behind():
    def usage():
        gc.collect()
        return np.array([psutil.Process().num_fds(), threading.active_count()])

    def work(runs, points):
        for index in range(runs):
            tb.TensorBoardLogger(f"out{index % 10}", tensorboard_every_n=1)
            Sender().train([1, 2], validate_every=1)
        for step in range(points):
            writer.write(step, {"loss": step})

    with tb.Writer("log") as writer:
        work(20, 100)
        before = usage()
        tracemalloc.start()
        work(300, 30_000)
        writer.flush()
        assert (usage() <= before).all()
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert grown < 300_000


@posix
def test_random_writes_faults_kills_and_resumes_agree_with_a_model():
    player = script(
        LIMIT_FILES
        + """
        import json
        for name, initial_iter, actions in json.loads(sys.argv[1]):
            writer = tb.Run(".", initial_iter, name=name, continues=name).training
            for action in actions:
                if isinstance(action, list):
                    writer.write(*action)
                else:
                    limit_files(action)
            limit_files()
            writer.flush()
        os.kill(os.getpid(), 9)
    """
    )
    rngs = {f"seed{seed}": random.Random(seed) for seed in range(25)}
    model = {name: {"a": {}, "b": {}} for name in rngs}
    reached = dict.fromkeys(rngs, 0)
    for attempt in range(5):
        plans = []
        for name, rng in rngs.items():
            step = initial_iter = rng.randint(min(1, reached[name]), reached[name])
            for tag, points in model[name].items():
                model[name][tag] = {s: v for s, v in points.items() if s <= initial_iter}
            actions = []
            for _ in range(rng.randint(attempt == 0, 12)):
                if rng.random() < 0.3:
                    actions.append(rng.choice([-1, 0, rng.randint(1, 400)]))
                step += rng.randint(1, 3)
                tags = rng.choice(["a", "b", "ab"])
                actions.append([step, dict.fromkeys(tags, attempt)])
                for tag in tags:
                    model[name][tag][step] = attempt
            reached[name] = step
            plans.append([name, initial_iter, actions])
        finish(start(player, json.dumps(plans)), -signal.SIGKILL)
        for name, rng in rngs.items():
            if rng.random() < 0.3:  # the kill came in the middle of one more write
                last = max(Path("logs", name, "training").iterdir())
                last.chmod(0o644)
                with last.open("ab") as file:
                    file.write(last.read_bytes()[: rng.randint(1, 25)] * is_whole(last))

    def check(board):
        for name, tags in model.items():
            for tag, points in tags.items():
                assert curve(f"logs/{name}", tag) == list(points.items())
                if points or tag in board.get("plugin/scalars/tags").get(f"{name}/training", ()):
                    assert board.curve(f"{name}/training", tag) == list(points.items())

    on_both_loaders("logs", check)


def is_whole(path):
    from tbhandler.events.records import read_payloads

    with path.open("rb") as file:
        return sum(len(payload) + 16 for payload in read_payloads(file)) == path.stat().st_size
