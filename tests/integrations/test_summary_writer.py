"""One script, run with PyTorch's writer and with ours."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import tbhandler as tb
from tests.support.board import on_both_loaders
from tests.support.logs import curve, decode, events, has_graph, names

pytestmark = pytest.mark.filterwarnings("ignore")


def use(writer):
    import onnx
    import torch
    from matplotlib.figure import Figure

    torch.manual_seed(0)
    for step in (1, 2):
        writer.add_scalar("loss/train", torch.rand(()), step, walltime=step + 0.5)
        writer.add_scalar("new style", step, torch.tensor(step), new_style=True)
        writer.add_scalars("both/x", {"a": step, "b": -step}, step)
        writer.add_histogram("weights", torch.randn(500), step)
        writer.add_histogram("binned", torch.randn(500), step, bins="auto", max_bins=5)
        writer.add_histogram_raw("raw", 0, 2, 3, 3, 5, [1, 2], [1, 2], step)
        writer.add_image("image", torch.rand(3, 5, 6), step)
        writer.add_image("bytes", torch.randint(255, (5, 6, 3)).byte(), step, dataformats="HWC")
        writer.add_images("images", torch.rand(10, 3, 5, 6), step)
        writer.add_image_with_boxes(
            "boxes", torch.rand(3, 9, 9), torch.tensor([[1, 1, 5, 5]]), step
        )
        writer.add_figure("figure", Figure((1, 1), facecolor="blue"), step)
        writer.add_video("video", torch.rand(4, 2, 3, 8, 8), step)
        writer.add_audio("audio", torch.rand(1, 50), step, sample_rate=8000)
        writer.add_text("text", f"**{step}**", step)
        writer.add_tensor("tensor", torch.rand(2, 2), step)
        writer.add_pr_curve("pr", torch.rand(50) > 0.5, torch.rand(50), step, 11)
        writer.add_pr_curve_raw("raw pr", *np.arange(18.0).reshape(6, 3), step, 3)
        writer.add_mesh(
            "mesh", torch.rand(1, 3, 3), faces=torch.tensor([[[0, 1, 2]]]), global_step=step
        )
    writer.add_scalar("stepless", 1)
    writer.add_graph(torch.nn.Linear(2, 1), torch.ones(2))
    relu = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "g", [], [])
    onnx.save(onnx.helper.make_model(relu), "model.onnx")
    writer.add_onnx_graph("model.onnx")
    writer.add_embedding(np.eye(2), [["a", 1], ["b", 2]], global_step=3, metadata_header=["l", "n"])
    writer.add_custom_scalars_marginchart(["loss/train"] * 3)
    writer.add_hparams({"lr": 0.5, "name": "x"}, {"score": 1}, run_name="trial")
    writer.close()
    writer.add_scalar("after close", 1, 1)
    writer.close()


def stored(folder):
    return {
        (value.tag, event.step): value for event in events(folder) for value in event.summary.value
    }


def test_one_script_gives_the_same_tags_steps_and_values():
    from torch.utils.tensorboard import SummaryWriter

    from tbhandler.events.values import array_of

    use(SummaryWriter("theirs"))
    use(tb.SummaryWriter("ours"))
    ours, theirs = stored("ours"), stored("theirs")
    assert ours.keys() == theirs.keys() and has_graph("ours")
    one, other = (tb.read_scalars(folder).to_pandas() for folder in ("ours", "theirs"))
    assert one.iloc[:, :4].equals(other.iloc[:, :4]) and len(one) == 11
    assert list(one.wall_time[one.tag == "loss/train"]) == [1.5, 2.5]
    assert tb.read_settings("ours") == tb.read_settings("theirs")

    def pairs(read):
        return zip(read("ours"), read("theirs"), strict=True)

    for mine, peer in pairs(tb.read_text):
        assert mine.value == peer.value
    for mine, peer in pairs(tb.read_histograms):
        assert mine.value[:, 2].sum() == peer.value[:, 2].sum()
        assert mine.value[-1, 1] == pytest.approx(peer.value[-1, 1])
    for mine, peer in pairs(tb.read_images):
        picture, expected = decode(mine.value).astype(int), decode(peer.value)
        assert picture.shape[:2] == expected.shape[:2]
        if mine.tag not in ("video", "boxes"):  # which have their own palette and pen
            assert np.abs(picture[..., :3] - expected).max() <= 1
    for tag in ("tensor", "pr", "raw pr", "mesh_VERTEX", "mesh_FACE"):
        np.testing.assert_allclose(*(array_of(s[tag, 2].tensor) for s in (ours, theirs)), 1e-6)
    assert ours["audio", 2].tensor.string_val[0] == theirs["audio", 2].audio.encoded_audio_string
    layout = "custom_scalars__config__", 0
    assert ours[layout].tensor.string_val == theirs[layout].tensor.string_val
    labels = (next(Path(folder).rglob("metadata.tsv")).read_text() for folder in ("ours", "theirs"))
    assert len(set(labels)) == 1


def test_the_signatures_are_pytorchs():
    from torch.utils.tensorboard import SummaryWriter

    def signatures(writer):
        return {
            name: [(p.name, p.default) for p in inspect.signature(method).parameters.values()]
            for name, method in vars(writer).items()
            if callable(method) and (name == "__init__" or not name.startswith("_"))
        }

    assert signatures(tb.SummaryWriter) == signatures(SummaryWriter)


def test_purge_step_also_clears_the_curves_of_add_scalars():
    for purge_step, written in ((None, (1, 2, 3, 4)), (2, (3,))):
        with tb.SummaryWriter("logs/run", purge_step=purge_step) as writer:
            for step in written:
                writer.add_scalar("loss", 1, step)
                writer.add_scalars("loss", {"a": 1}, step)

    def check(board):
        assert board.steps("run") == board.steps("run/loss_a") == [1, 3]

    on_both_loaders("logs", check)


def test_no_tag_leaves_the_log_folder():
    with tb.SummaryWriter("top/log") as writer:
        writer.add_scalars("x", {"/../../../up": 1, "a.tfevents": 2}, 1)
        writer.add_hparams({"a": 1}, {}, run_name="../up")
        writer.add_embedding([[1]], tag="../../up")
    assert names(".") == ["top"] and names("top") == ["log"] and len(curve("top", "x")) == 2
    assert not [path for path in Path("top").rglob("*tfevents*") if path.is_dir()]


def test_two_writers_opened_in_one_second_and_a_pickled_one():
    first, second = tb.SummaryWriter(comment="_note"), tb.SummaryWriter("log")
    assert Path(first.get_logdir()).match("runs/*_note")
    for step, writer in enumerate(
        (second, pickle.loads(pickle.dumps(second)), tb.SummaryWriter("log"))
    ):
        writer.add_scalar("loss", None if step else 0, step)
    assert sorted(step for step, _ in curve("log")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("method", "arguments", "options"),
    [
        ("add_scalar", ("a", 1, 2.5), {}),
        ("add_scalar", ("a", "0.5", 1), {}),
        ("add_scalar", ("a", np.float16(1), "3"), {}),
        ("add_scalar", ("a", np.ones((1, 1)), np.float32(2)), {"walltime": 5}),
        ("add_scalar", ("a", True, -1), {}),
        ("add_scalars", ("a", {"b": "2"}, 1.0), {}),
        ("add_hparams", ({"lr": 1}, {"a": 1}), {"run_name": "."}),
        ("add_hparams", ({"lr": 1}, {"a": 1}), {"run_name": "./trial/"}),
        ("add_pr_curve", ("a", np.array([0, 1, 1, 0]), np.array([-2, 0.5, 3, 1.0]), 1, 5), {}),
        ("add_image_with_boxes", ("a", np.ones((3, 9, 9)), np.ones((2, 4))), {"labels": ["x"]}),
        ("add_image", ("a", np.ones((4, 4))), {"dataformats": "hw"}),
        ("add_images", ("a", np.ones((2, 4, 4, 1))), {"dataformats": "NHWC"}),
        ("add_histogram", ("a", 3.0, 1), {}),
        ("add_histogram", ("a", np.arange(9), 1), {"bins": 3}),
        ("add_audio", ("a", np.full((1, 9), 2.0)), {}),
        ("add_text", ("a", ""), {}),
    ],
)
def test_what_pytorch_accepts_we_accept(method, arguments, options):
    from torch.utils.tensorboard import SummaryWriter

    from tbhandler.events.values import array_of

    for folder, kind in (("theirs", SummaryWriter), ("ours", tb.SummaryWriter)):
        with kind(folder) as writer:
            getattr(writer, method)(*arguments, **options)
    ours, theirs = (
        tb.read_scalars(folder).to_pandas().iloc[:, :4] for folder in ("ours", "theirs")
    )
    assert ours.equals(theirs) and tb.read_settings("ours") == tb.read_settings("theirs")
    ours, theirs = stored("ours"), stored("theirs")
    assert ours.keys() == {
        key for key in theirs if "experiment" not in key[0] and "_end" not in key[0]
    }
    if method == "add_pr_curve":
        np.testing.assert_allclose(*(array_of(each["a", 1].tensor) for each in (ours, theirs)))


def test_a_second_kind_gets_a_tag_of_its_own():
    with tb.SummaryWriter("log") as writer:
        writer.add_scalar("reward", 1, 1)
        writer.add_histogram("reward", np.ones(3), 1)
    assert [record.tag for record in tb.read_histograms("log")] == ["reward/histograms"]


def test_inside_lightnings_own_logger_and_with_a_librarys_own_protobufs():
    from lightning.pytorch.loggers import TensorBoardLogger
    from tensorboardX.summary import image

    class WithOurs(TensorBoardLogger):
        experiment = tb.SummaryWriter("logs/run")

    logger = WithOurs("unused")
    logger.log_hyperparams({"lr": 0.5, "api_key": "hunter2"}, {"score": 1})
    logger.experiment.file_writer.add_summary(image("picture", np.ones((3, 2, 2))), 4)
    logger.experiment.close()

    def check(board):
        (row,) = board.hparams()
        assert (
            row["hparams"] == {"lr": 0.5, "api_key": "***"} and row["metricValues"][0]["value"] == 1
        )
        assert board.get("plugin/images/images", run="run", tag="picture")[0]["step"] == 4

    on_both_loaders("logs", check)
