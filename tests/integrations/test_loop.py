import contextlib
import gc
import math
import pickle
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tests.support.board import on_both_loaders
from tests.support.logs import curve, has_graph, names, steps, values
from tests.support.processes import run_code

TRAINING, VALIDATION, TEST = (f"out/logs/0/{phase}" for phase in (tb.TRAIN, tb.VALID, tb.TEST))


def texts(tag):
    return [(record.step, record.value) for record in tb.read_text(TRAINING, tag)]


def test_steps_are_written_every_n_and_the_last_too():
    with tb.LoopLogger("out", tensorboard_every_n=4) as log:
        for step in range(1, 11):
            log.training(step, {"loss": step})
            assert steps(TRAINING) == list(range(4, step + 1, 4))
            if step == 5:
                log.validation(step, {"loss": 0.5})
    assert curve(TRAINING) == [(4, 4), (8, 8), (10, 10)] and curve(VALIDATION) == [(5, 0.5)]
    with pytest.raises(ValueError, match="closed"):
        log.training(11, {"loss": 1})


def test_calls_at_one_step_add_up(warnings):
    with tb.LoopLogger("out") as log:
        for step in range(1, 1011):
            log.training(step, {"d": 1})
            log.training(step, {"g": 2})
    expected = [*range(20, 1001, 20), 1010]
    assert len(expected) == 51 and not warnings()
    assert curve(TRAINING, "d") == [(step, 1) for step in expected]
    assert curve(TRAINING, "g") == [(step, 2) for step in expected]


def test_a_rare_tag_keeps_every_point_also_in_tensorboard():
    with tb.LoopLogger("out") as log:
        for step in range(1, 1001):
            log.training(step, {"loss": 1} | ({"return": step} if step % 50 == 7 else {}))
        log.test(1000, {"loss": 3})

    def check(board):
        assert board.curve("0/training", "return") == [(s, s) for s in range(7, 1000, 50)]
        assert board.steps("0/training") == list(range(20, 1001, 20))
        assert board.curve("0/test") == [(1000, 3)]

    on_both_loaders("out/logs", check)


def test_a_kept_point_has_the_time_at_which_it_came():
    with tb.LoopLogger("out") as log:
        before = time.time()
        log.training(1, {"rare": 1})
        after = time.time()
        time.sleep(0.05)
        log.training(2, {"loss": 1})
    assert before <= tb.read_scalars(TRAINING, "rare").wall_time[0] <= after


def test_none_between_due_steps_hides_no_rare_value():
    with tb.LoopLogger("out") as log:
        for step in range(1, 41):
            log.training(step, {"return": step if step % 15 == 0 else None})
    expected = [(15, 15), (20, math.nan), (30, 30), (40, math.nan)]
    np.testing.assert_equal(curve(TRAINING, "return"), expected)


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (range(5, 101, 5), [20, 40, 60, 80, 100]),
        (range(1, 62, 10), [21, 41, 61]),
        (range(50, 151, 50), [50, 100, 150]),
        ([13, 25, 29, 31, 44, 52], [13, 25, 29, 31, 44, 52]),
    ],
    ids=["every fifth", "offset", "wider than N", "episodes"],
)
def test_only_evenly_spaced_steps_are_thinned(given, written):
    with tb.LoopLogger("out") as log:
        for step in given:
            log.training(step, {"loss": 1})
    assert steps(TRAINING) == written


def test_an_epochs_result_keeps_apart_from_the_steps(warnings):
    with tb.LoopLogger("out") as log:
        log.training(20, {"loss": 1})
        log.epoch(20, {"loss": 5})
        log.training(25, {"loss": 2, "note": "of a step"})
        log.epoch(25, {"loss": 6, "note": "of an epoch"})
        log.epoch(26, {"loss": 7, "loss_epoch": 8})
    assert curve(TRAINING) == [(20, 1), (25, 2)] and not warnings()
    assert curve(TRAINING, "loss_epoch") == [(20, 5), (25, 6), (26, 8)]
    assert curve(TRAINING, "loss_epoch_epoch") == [(26, 7)]
    assert texts("note") == [(25, "of a step")] and texts("note_epoch") == [(25, "of an epoch")]


def test_an_epoch_may_have_only_a_validation(warnings):
    with tb.LoopLogger("out") as log:
        log.epoch(1, None, {"loss": 1})
    assert curve("out") == [(1, 1)] and not warnings()


def test_an_epoch_costs_the_steps_no_last_point():
    with tb.LoopLogger("out") as log:
        for step in range(1, 6):
            log.training(step, {"loss": step})
        log.epoch(5, {"acc": 1})
    assert curve(TRAINING) == [(5, 5)] and curve(TRAINING, "acc") == [(5, 1)]


def test_epochs_may_be_counted_by_themselves_beside_the_steps(warnings):
    with tb.LoopLogger("out") as log:
        for step in range(1, 61):
            log.training(step, {"loss": 1})
            if step % 30 == 0:
                log.epoch(step // 30, {"acc": 1}, {"acc": 1})
    assert steps(TRAINING) == [20, 40, 60] and not warnings()
    assert steps(TRAINING, "acc") == steps(VALIDATION, "acc") == [1, 2]


def test_epochs_are_always_written_and_resume_their_own_run():
    with tb.LoopLogger("out") as first:
        for epoch in range(3):
            first.epoch(epoch, {"loss": 1}, {"loss": 1})
    tb.LoopLogger("out").close()
    with tb.LoopLogger("out", 1, continues=first.reference) as log:
        log.epoch(1, {"loss": 2}, {"loss": 2})
    assert curve("out/logs/0") == [(0, 1), (1, 2)] * 2 and names("out/logs") == ["0", "1"]


def test_values_are_taken_as_they_were_when_given():
    metrics, total = {"loss": 5, "nested": {"rate": 6}}, np.array(7.0)
    with tb.LoopLogger("out") as log:
        log.training(4, flat := {"flat": 4.0})
        log.training(5, metrics | {"total": total})
        flat["flat"] = metrics["loss"] = metrics["nested"]["rate"] = 0
        total += 1
    found = tb.read_scalars(TRAINING, ["flat", "loss", "nested/rate", "total"])
    assert found.value.tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize(("every_n", "written"), [(1, [0, 1, 2, 3, 4]), (3, [0, 3, 4])])
def test_step_zero_is_due(every_n, written):
    with tb.LoopLogger("out", tensorboard_every_n=every_n) as log:
        for step in range(5):
            log.training(step, {"loss": 1})
    assert steps(TRAINING) == written


def test_a_loop_that_counts_from_zero_resumes_without_a_gap():
    for start in (0, 6):
        with tb.LoopLogger("out", start, tensorboard_every_n=3) as log:
            for step in range(start, start + 6):
                log.training(step, {"loss": 1})
    assert steps(TRAINING) == [0, 3, 5, 6, 9, 11]


@pytest.mark.parametrize("length", [100, 90])
def test_steps_that_start_again_each_epoch_get_one_warning(length, warnings):
    with tb.LoopLogger("out") as log:
        for epoch in range(5):
            for step in range(1, length + 1):
                log.training(step, {"loss": epoch, "accuracy": epoch})
    assert curve(TRAINING) == [(step, 0) for step in (20, 40, 60, 80, length)]
    (warning,) = warnings()
    assert f"step 1 came after step {length}" in warning


def test_a_step_below_a_resume_hides_nothing(warnings):
    for start in (0, 40):
        with tb.LoopLogger("out", start) as log:
            log.training(0, {"parameters": 7})
            for step in range(start + 1, start + 41):
                log.training(step, {"loss": 1})
    assert steps(TRAINING) == [20, 40, 60, 80] and len(warnings()) == 1


def test_values_for_one_step_are_averaged_until_the_point_is_written(warnings):
    with tb.LoopLogger("out", tensorboard_every_n=2) as log:
        for step in (1, 2, 3):
            for batch in (1, 2, 6):
                log.training(step, {"loss": batch, "accuracy": batch})
    assert curve(TRAINING) == [(2, 1), (3, 3)]
    (warning,) = warnings()
    assert "step 2" in warning and "'loss', 'accuracy'" in warning


@pytest.mark.parametrize("method", ["validation", "test", "epoch"])
def test_a_result_stands_once_it_is_written(method, warnings):
    with tb.LoopLogger("out") as log:
        for step, given in (5, {"loss": 1}), (5, {"loss": 2, "more": 3}), (4, {"loss": 4}):
            getattr(log, method)(step, given)
        getattr(log, method)(6, {"loss": 5})
    assert curve("out") == [(5, 1), (6, 5)] and curve("out", "more") == [(5, 3)]
    assert len(warnings()) == 1 and "'loss'" in warnings()[0]


def test_the_test_folder_appears_at_first_use_and_follows_a_rewind():
    with tb.LoopLogger("out") as log:
        log.training(10, {"loss": 1})
        assert not Path(TEST).exists()
        for step in (5, 10):
            log.test(step, {"loss": step})
    with tb.LoopLogger("out", 10) as log:
        log.test(10, {"other_set": 1})
    assert curve(TEST) == [(5, 5), (10, 10)] and curve(TEST, "other_set") == [(10, 1)]
    tb.LoopLogger("out", 7).close()
    assert curve(TEST) == [(5, 5)]


@pytest.mark.parametrize(
    ("step", "given", "named"),
    [
        (2.5, {"other": 1}, "2.5"),
        (None, {"other": 1}, "None"),
        ("3", {"other": 1}, "'3'"),
        (2**70, {"other": 1}, "64 bits"),
        ("now", 0.5, "float"),
        ("now", [("other", 1)], "list"),
        ("now", {"other": np.zeros(3)}, "'other'"),
        ("now", {"other": object()}, "'other'"),
        ("now", {"other": 1j}, "'other'"),
        ("now", {"other": 10**400}, "'other'"),
        ("now", {"other": tb.Image(np.zeros(3))}, "'other'"),
        ("now", {"": 1}, "empty"),
        ("now", {"loss": "n/a"}, "'loss'"),
    ],
)
@pytest.mark.parametrize("method", ["training", "epoch", "validation"])
def test_bad_input_gets_one_warning_and_the_rest_is_written(method, step, given, named, warnings):
    if named == "'loss'" and method != "training":
        given, named = {"other": b"bytes"}, "'other'"
    with tb.LoopLogger("out", tensorboard_every_n=4) as log:
        for now in range(1, 11):
            log.training(now, {"loss": now})
            getattr(log, method)(now if step == "now" else step, given)
    assert curve(TRAINING) == [(4, 4), (8, 8), (10, 10)]
    (warning,) = warnings()
    assert named in warning


@pytest.mark.parametrize(
    "ending", ["raise RuntimeError", "raise KeyboardInterrupt", "sys.exit(3)", "pass"]
)
def test_the_last_window_is_written_though_the_logger_is_never_closed(ending):
    code = f"""
        log = tb.LoopLogger("out")
        for step in range(1, 28):
            log.training(step, {{"loss": step}} | ({{"rare": 1}} if step == 23 else {{}}))
        {ending}
    """
    run_code(code, status=None)
    assert curve(TRAINING) == [(20, 20), (27, 27)] and steps(TRAINING, "rare") == [23]


def test_the_last_window_is_written_when_the_block_raises_or_the_logger_is_dropped():
    with contextlib.suppress(ZeroDivisionError), tb.LoopLogger("out") as log:
        for step in (3, 2, 1, 0):
            log.training(4 - step, {"loss": 6 / step})
    tb.LoopLogger("out").training(7, {"loss": 1})
    gc.collect()
    assert curve(TRAINING) == [(3, 6)] and curve("out/logs/1") == [(7, 1)]


def test_a_cell_run_again_takes_the_run_over_and_the_old_logger_says_so(warnings):
    first = tb.LoopLogger("out")
    for step in range(1, 8):
        first.training(step, {"loss": 1})
    with tb.LoopLogger("out", 7) as second:
        first.training(8, {"loss": -1})
        second.training(8, {"loss": 2})
    assert curve(TRAINING) == [(7, 1), (8, 2)]
    assert len(warnings()) == 1 and "run 0 is closed" in warnings()[0]


@pytest.mark.parametrize("method", ["spawn", *["fork"] * (sys.platform == "linux")])
def test_a_child_process_logs_to_the_same_run(method):
    code = """
        import multiprocessing as mp

        def child(log):
            for step in range(1, 46):
                log.training(step, {"child": step})
            log.validation(45, {"child": 1})

        def by_hand(writer):
            writer.write(1, {"by_hand": 1})

        def task(log, step):
            log.training(step, {"task": step})

        if __name__ == "__main__":
            context = mp.get_context(sys.argv[1])
            with tb.LoopLogger("out", outputs={tb.TRAIN: [tb.History()]}) as log:
                log.training(1, {"rare": 1})
                log.training(2, {"loss": 2})
                for target, given in ((child, log), (by_hand, log.run.training)):
                    process = context.Process(target=target, args=(given,))
                    process.start(), process.join()
                with context.Pool(1) as pool:
                    pool.starmap(task, [(log, 3), (log, 9)])
                log.training(50, {"loss": 50})
    """
    assert not run_code(code, method).stderr
    assert curve(TRAINING, "child") == [(20, 20), (40, 40), (45, 45)]
    assert steps(VALIDATION, "child") == [45] and steps(TRAINING, "task") == [3, 9]
    assert steps(TRAINING, "rare") == steps(TRAINING, "by_hand") == [1] and steps(TRAINING) == [
        2,
        50,
    ]
    assert names("out/logs") == ["0"] and len(names(TRAINING)) == 1


def test_of_spawned_workers_only_the_chief_logs(monkeypatch):
    with tb.LoopLogger("out") as log:
        for rank in (0, 1):
            monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
            monkeypatch.setenv("RANK", str(rank))
            with pickle.loads(pickle.dumps(log)) as copy:
                copy.training(20, {"loss": rank})
    assert curve(TRAINING) == [(20, 0)]


def test_a_thread_may_validate_while_another_trains(warnings):
    with tb.LoopLogger("out", tensorboard_every_n=10) as log:
        scoring = threading.Thread(
            target=lambda: [log.validation(step, {"loss": step}) for step in range(3000)]
        )
        scoring.start()
        for step in range(1, 10_001):
            log.training(step, {"loss": step})
        scoring.join()
    assert values(TRAINING) == list(range(10, 10_001, 10)) and not warnings()
    assert values(VALIDATION) == list(range(3000))


def test_weights_and_gradients_as_a_tree():
    with tb.LoopLogger("out", tensorboard_every_n=1) as log:
        tree = {"layer": [np.array([3.0]), np.array([4.0])]}
        log.training(1, {}, weights=tree, gradients=tree)
    tags = [record.tag for record in tb.read_histograms("out")]
    assert tags == [f"{kind}/layer/{n}" for kind in ("weights", "gradients") for n in (0, 1)]
    assert curve("out", "gradient_norm") == [(1, 5)]


def test_each_call_at_a_due_step_may_bring_weights(warnings):
    calls = []
    summaries = {"note": lambda model: calls.append(model) or "text"}
    with tb.LoopLogger("out", tensorboard_every_n=2, summaries=summaries) as log:
        for step in (1, 2, 3, 4):
            log.training(step, {"d": 1}, weights={"critic": np.ones(2)})
            log.training(step, {"g": 1}, weights={"generator": np.ones(2)})
        log.epoch(4, {}, weights={"critic": np.ones(2)})
    written = [(record.step, record.tag) for record in tb.read_histograms("out")]
    assert written == [(s, f"weights/{name}") for s in (2, 4) for name in ("critic", "generator")]
    assert len(calls) == 2 and not warnings()


def test_host_reads_of_a_pytorch_loop():
    import torch
    from torch.overrides import TorchFunctionMode

    class Reads(TorchFunctionMode):
        def __init__(self):
            super().__init__()
            self.names = []

        def __torch_function__(self, function, types, args=(), kwargs=None):
            reads = "item", "tolist", "numpy", "__float__", "__bool__", "__array__"
            if function.__name__ in reads:
                self.names.append(function.__name__)
            return function(*args, **(kwargs or {}))

    model = torch.nn.Linear(2, 1)
    model(torch.ones(2)).backward()
    options = {"tensorboard_every_n": 2, "tensorboard_heavy_every_n": 4}
    reads = {}
    with tb.LoopLogger("out", graph=tb.Graph(model, torch.ones(2)), **options) as log:
        for step in range(1, 5):
            scalars = {"loss": torch.ones(()), "count": torch.ones((), dtype=int)}
            scalars[f"only_at_{step}"] = torch.full((1,), step)
            with Reads() as counted:
                log.training(step, scalars, weights=model)
            reads[step] = sorted(counted.names)
    assert reads == {1: [], 2: ["tolist"], 3: [], 4: ["numpy"] * 4 + ["tolist"]}
    assert steps("out", "gradient_norm") == [4] and has_graph(TRAINING)
    assert curve(TRAINING, "only_at_3") == [(3, 3)]


@pytest.mark.parametrize(
    ("keyword", "right"),
    [
        ("run_name", "tensorboard_run"),
        ("name", "tensorboard_run"),
        ("every_n", "tensorboard_every_n"),
        ("tensorboard_every", "tensorboard_every_n"),
        ("log_dir", "model_dir"),
        ("setting", "settings"),
        ("app", "known ones are"),
        ("storage", "known ones are"),
    ],
)
def test_a_keyword_that_would_be_ignored_is_refused(keyword, right):
    with pytest.raises(tb.ConfigError, match=f"no option {keyword}; .*{right}"):
        tb.LoopLogger("out", **{keyword: "base"})
    assert not Path("out").exists()


def test_keywords_may_be_an_ini_files_strings():
    strings = {"tensorboard_every_n": "1e1", "tensorboard_log_weights": "No", "is_chief": "yes"}
    with tb.LoopLogger("out", "0", tensorboard_heavy_every_n="", **strings) as log:
        for step in range(1, 21):
            log.training(step, {"loss": 1}, weights=[np.ones(2)])
    assert steps(TRAINING) == [10, 20] and not tb.read_histograms("out")


@pytest.mark.parametrize("every_n", [20, 0])
def test_a_listener_hears_every_step_once_and_can_ask_for_its_values(every_n):
    class Listener(tb.Handler):
        def on_iter_started(self, app, iter_msg):
            iter_msg.ops_to_run[tb.TF_SUMMARIES] = app.outputs_collector.variables()

        def on_iter_finished(self, app, iter_msg):
            heard.append((iter_msg.current_iter, iter_msg.current_iter_output[tb.TF_SUMMARIES]))

    heard, listener = [], Listener()
    with tb.LoopLogger("out", tensorboard_every_n=every_n) as log:
        for step in (1, 2, 3):
            log.training(step, {"loss": np.float32(step)})
    assert heard == [(step, {"loss": step}) for step in (1, 2, 3)] and listener.closed


def test_a_text_is_written_if_it_is_due_or_was_absent_from_the_step_before():
    with tb.LoopLogger("out", tensorboard_every_n=2, tensorboard_heavy_every_n=5) as log:
        for step in range(1, 12):
            rare = {"alarm": "look"} if step in (3, 7, 8) else {}
            log.training(step, {"loss": 1, "sample": {"text": "words"}} | rare)
    assert [step for step, _ in texts("sample/text")] == [1, 5, 10]
    assert [step for step, _ in texts("alarm")] == [3, 7]
    assert steps(TRAINING) == [2, 4, 6, 8, 10, 11]


def test_steps_per_second_is_measured_unless_the_loop_gives_its_own(monkeypatch):
    for own in ({}, {"steps_per_second": 7}):
        with tb.LoopLogger("out", tensorboard_every_n=4) as log:
            for step in range(1, 11):
                monkeypatch.setattr(time, "time", lambda step=step: 1e9 + step / 2)
                log.training(step, {"loss": 1} | own)
    assert curve(TRAINING, "steps_per_second") == [(4, 2), (8, 2), (10, 2)]
    assert values("out/logs/1", "steps_per_second") == [7, 7, 7]


def test_a_resume_whose_epochs_are_counted_by_themselves_hides_nothing(warnings):
    for first, last in ((1, 4), (5, 6), (6, 7)):
        with tb.LoopLogger("out", (first - 1) * 10, tensorboard_every_n=30) as log:
            log.validation(0, {"loss": first})
            for epoch in range(first, last + 1):
                for step in range(epoch * 10 - 9, epoch * 10 + 1):
                    log.training(step, {"loss": 1})
                log.epoch(epoch, {"acc": first})
                log.validation(step, {"loss": 1})
    assert steps(TRAINING) == [30, 40, 60, 70] and not warnings()
    assert steps(VALIDATION) == list(range(0, 71, 10)) and curve(VALIDATION, "loss/2") == [(0, 5)]
    assert steps(TRAINING, "acc") == list(range(1, 8)) and curve(TRAINING, "acc/2") == [(6, 6)]


def test_an_epochs_result_keeps_its_tag_after_a_resume():
    with tb.LoopLogger("out") as log:
        log.training(20, {"loss": 1})
        log.epoch(20, {"loss": 5})
    with tb.LoopLogger("out", 20) as log:
        log.epoch(21, {"loss": 6})
    assert curve(TRAINING) == [(20, 1)] and curve(TRAINING, "loss_epoch") == [(20, 5), (21, 6)]


def test_a_checkpoint_may_be_scored_after_the_block_or_in_another_program():
    with tb.LoopLogger("out") as log:
        for step in (20, 40):
            log.training(step, {"loss": 1})
    log.test(40, {"loss": 2})
    with tb.LoopLogger("out", continues=log.reference) as later:
        later.test(20, {"loss": 3})
    assert steps(TRAINING) == [20, 40] and names("out/logs") == ["0"]
    assert curve(TEST) == [(40, 2)] and curve(TEST, "loss/2") == [(20, 3)]


def test_the_weights_of_several_models_or_of_an_iterator():
    import torch

    model = torch.nn.Linear(1, 1, bias=False)
    model(torch.ones(1)).backward()
    forms = {"g": model, "d": [model]}, model.named_parameters(), model.parameters()
    with tb.LoopLogger("out", tensorboard_every_n=1) as log:
        for step, weights in enumerate(forms, start=1):
            log.training(step, {}, weights=weights)
    assert [record.tag for record in tb.read_histograms("out")] == [
        *(f"{kind}/{name}/weight" for kind in ("weights", "gradients") for name in ("g", "d/0")),
        *("weights/weight", "weights/0"),
    ]
