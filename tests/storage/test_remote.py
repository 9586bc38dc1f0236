import itertools
import os
import subprocess
import uuid
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest

import tbhandler as tb
from tbhandler.cli import main
from tbhandler.storage import spooled
from tests.engine.jobs import job
from tests.support.board import eventually, serving
from tests.support.logs import curve, steps
from tests.support.processes import finish, free_port, run_code, script, start
from tests.support.sender import Sender
from tests.support.store import Relay

SECRET = "dummy/secret+key"


@pytest.fixture(scope="module")
def server_port():
    if port := os.environ.get("TBHANDLER_TEST_S3_PORT"):  # another server, already on loopback
        yield int(port)
        return
    port, quiet = free_port(), subprocess.DEVNULL
    server = start("-m", "moto.server", "-H", "127.0.0.1", "-p", port, stdout=quiet, stderr=quiet)
    try:
        eventually(lambda: urlopen(f"http://127.0.0.1:{port}").close(), 60)
        yield port
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def store(server_port, monkeypatch):
    """A relay to the server, with a new bucket's `model_dir` and `fs`."""
    import s3fs

    relay = Relay(server_port)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    variables = {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": SECRET,
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
        "MAX_ATTEMPTS": "1",
        "ENDPOINT_URL": relay.url,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    relay.fs = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
    bucket = f"b{uuid.uuid4().hex}"
    relay.fs.mkdir(bucket)
    relay.model_dir = f"s3://{bucket}/my job"
    yield relay
    relay.close()


@pytest.fixture
def quick_cuts(monkeypatch):
    monkeypatch.setattr(spooled, "cut_intervals", lambda: itertools.repeat(0.2))
    monkeypatch.setattr(spooled, "CHECK_EVERY_SECS", 0.05)


def pieces(store):
    found = store.fs.find(f"{store.model_dir}/logs/0/training", detail=True)
    return {key: (about["ETag"], about["LastModified"]) for key, about in found.items()}


def spooled_files():
    return [path for path in Path("spool").rglob("*") if path.is_file()]


def test_a_training_loses_nothing_through_an_outage(store, quick_cuts, warnings):
    tb.TensorBoardLogger(store.model_dir, tensorboard_every_n=1)
    sender, counter = Sender().begin(), itertools.count(1)

    def train_until(condition):
        def check():
            sender.iterate(next(counter))
            assert condition()

        eventually(check, 60)

    train_until(lambda: len(pieces(store)) > 1)
    early = pieces(store)
    store.is_down = True
    train_until(warnings)
    store.is_down = False
    with serving(f"{store.model_dir}/logs", fast=False) as board:
        train_until(lambda: board.curve("0/training"))
        sender.iterate(last := next(counter))
        sender.end()
        expected = list(range(1, last + 1))
        assert steps(store.model_dir) == expected
        eventually(lambda: np.testing.assert_equal(board.steps("0/training"), expected))
    assert early.items() < pieces(store).items() and not spooled_files()
    assert len(warnings()) == 1 and "training goes on" in warnings()[0]


def test_an_absent_store_holds_up_no_step_and_only_briefly_the_end(store, monkeypatch, warnings):
    monkeypatch.setattr(spooled, "CLOSE_WAIT_SECS", 0.1)
    with tb.Run(store.model_dir) as run:
        store.is_down = True
        run.training.write(1, {"loss": 1})
    assert "the rest waits in" in warnings()[-1] and spooled_files()
    store.is_down = False
    eventually(lambda: tb.Run(store.model_dir, 1).close() or steps(store.model_dir)[0])
    assert steps(store.model_dir) == [1]


def test_the_next_start_uploads_what_a_dead_process_left(store):
    code = """
        run = tb.Run(sys.argv[1])
        for step in range(1, 11):
            run.training.write(step, {"loss": 1, "points": tb.Embedding([[step]])})
        os._exit(0)
    """
    run_code(code, store.model_dir)
    assert not pieces(store)
    with tb.Run(store.model_dir, 5) as run:
        run.training.write(6, {"loss": 2, "points": tb.Embedding([[0]])})
    assert curve(store.model_dir) == [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (6, 2)]
    listed = store.fs.cat(f"{store.model_dir}/logs/0/training/projector_config.pbtxt")
    assert listed.count(b"tensor_name") == 6 and not spooled_files()


def test_a_process_that_never_closes_uploads_at_its_exit(store):
    code = """
        from tests.support.sender import Sender
        tb.SummaryWriter(sys.argv[1]).add_scalar("loss", 1, 1)
        tb.TensorBoardLogger(sys.argv[1])
        sender = Sender().begin()
        sender.iterate(2, tb.VALID)
    """
    assert not run_code(code, store.model_dir).stderr
    assert curve(store.model_dir) == [(1, 1), (2, 2)]


def test_racing_jobs_never_share_a_number(store):
    racer = script("""
        import s3fs
        print(flush=True), input()
        print(*(tb.Run(sys.argv[1]).name for _ in range(3)))
    """)
    racers = [start(racer, store.model_dir, stdin=subprocess.PIPE) for _ in range(5)]
    for process in racers:
        process.stdout.readline()
    for process in racers:
        print(file=process.stdin, flush=True)
    claimed = [int(name) for process in racers for name in finish(process).stdout.split()]
    assert sorted(claimed) == list(range(15))


def test_the_engine_saves_resumes_and_prunes_in_a_bucket(store, capsys):
    place = f"SYSTEM.model_dir={store.model_dir}"
    job(place)
    job(place, starting_iter=-1, max_iter=40, max_checkpoints=2)
    job(max_iter=40)
    assert curve(f"{store.model_dir}/logs/0/training") == curve("out/logs/0/training")
    saved = store.fs.glob(f"{store.model_dir}/models/0/*.npz")
    assert [key.rpartition("/")[2] for key in saved] == ["step-30.npz", "step-40.npz"]
    assert job(init_from=store.model_dir, max_iter=1).last_step == 1
    assert main(["runs", store.model_dir]) == 0
    assert " 40 " in capsys.readouterr().out


def test_a_checkpoint_is_uploaded_only_after_its_events(store, quick_cuts, monkeypatch):
    uploads, upload = [], spooled.SpooledDir.upload

    def note(self, file, key):
        if file.suffix == ".npz":
            step = int(file.stem.removeprefix("step-"))
            uploads.append(step in steps(f"{store.model_dir}/logs/0/validation"))
        upload(self, file, key)

    monkeypatch.setattr(spooled.SpooledDir, "upload", note)
    job(f"SYSTEM.model_dir={store.model_dir}", max_iter=600, max_checkpoints=1)
    assert len(uploads) > 1 and all(uploads)


def test_a_wrong_bucket_fails_at_start_up_and_names_no_credentials(store):
    if "TBHANDLER_TEST_S3_PORT" not in os.environ:  # some servers make a bucket on first use
        with pytest.raises(tb.StorageError, match=r"cannot write to s3://absent/x: .*bucket"):
            tb.Run("s3://absent/x")
    with pytest.raises(tb.ConfigError, match=r"s3://\*\*\*@bucket: give credentials") as raised:
        tb.Run(f"s3://dummy:{SECRET}@bucket")
    assert "secret" not in str(raised.value) and not spooled_files()


def test_a_week_has_under_a_thousand_pieces():
    times = itertools.accumulate(spooled.cut_intervals())
    cuts = list(itertools.takewhile(lambda secs: secs < 7 * 24 * 3600, times))
    assert cuts[0] == 60 and cuts[-1] - cuts[-2] == pytest.approx(900) and len(cuts) < 1000
