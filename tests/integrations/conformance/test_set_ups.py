"""Every bridge in every set-up: it loses none of the framework's numbers, and changes nothing."""

import importlib

import pytest

from tests.integrations.conformance.table import SET_UPS, check
from tests.support.processes import script, torchrun

pytestmark = pytest.mark.filterwarnings("ignore")
WAYS = {
    "keras": ("keras", "callback"),
    "lightning logger": ("lightning", "logger"),
    "lightning callback": ("lightning", "callback"),
    "ignite": ("ignite", "attach"),
    "transformers": ("transformers", "callback"),
}
_without_us = {}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SET_UPS)
def test_a_set_up(name, way, warnings):
    (framework, way), set_up = WAYS[way], SET_UPS[name]
    if framework == "keras" and set_up.two_optimizers:
        pytest.skip("`fit` takes one; a custom step with its own is among the Keras tests")
    train = importlib.import_module(f"tests.integrations.conformance.in_{framework}").train
    if (name, framework) not in _without_us:
        _without_us[name, framework] = train(set_up, "without", None)
    check(train(set_up, "with", way), _without_us[name, framework])
    assert not warnings()


def test_two_workers_of_pytorch():
    worker = script("""
        import importlib, shutil, torch.distributed as distributed
        from tests.integrations.conformance.table import SetUp, check
        from tests.integrations.conformance.test_set_ups import WAYS

        distributed.init_process_group("gloo")
        is_chief = distributed.get_rank() == 0
        for framework, way in list(WAYS.values())[1:]:
            train = importlib.import_module(f"tests.integrations.conformance.in_{framework}").train
            set_up = SetUp(workers=2, test_set=True)
            results = train(set_up, f"with_{way}", way), train(set_up, f"without_{way}", None)
            check(*results, is_chief=is_chief)
            if is_chief:
                shutil.rmtree("out")
            distributed.barrier()
        print("done", flush=True)
    """)
    result = torchrun(worker)
    assert result.stdout.count("done") == 2 and "not written" not in result.stderr
