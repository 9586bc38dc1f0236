"""The package as users install it."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.logs import values
from tests.support.processes import ROOT, run_code


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source):
    shutil.copytree(ROOT / "tbhandler", "clone/tbhandler", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "clone")
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "clone")
        (target,) = Path("clone/dist").iterdir()
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
            run("git", *arguments, cwd="clone")
        target = f"git+{Path('clone').absolute().as_uri()}"
    alone = "--no-deps", "--no-build-isolation", "--no-index", "--target=site"
    run(sys.executable, "-m", "pip", "install", *alone, target)
    assert Path("site/tbhandler/py.typed").exists()

    # -S leaves out the link to the checkout; the dependencies come from the same environment.
    paths = os.pathsep.join([os.path.abspath("site"), sysconfig.get_path("purelib")])
    command, environment = (sys.executable, "-S", "site/bin/tbhandler"), {"PYTHONPATH": paths}
    Path("a.ini").write_text(run(*command, "init", env=os.environ | environment))
    run(*command, "train", "a.ini", env=os.environ | environment)
    assert values("runs/digits/logs/0/validation", "accuracy")[-1] > 0.9


def test_without_tensorflow_the_command_says_how_to_install_it():
    code = """
        from tbhandler.cli import main
        sys.modules["tensorflow"] = None
        sys.exit(main(["train", sys.argv[1]]))
    """
    said = run_code(code, ROOT / "configs/digits.ini", status=1).stderr
    assert 'pip install ".[tensorflow]"' in said and said.count("\n") == 1
    assert not Path("runs").exists()
