"""Real processes."""

import os
import socket
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[2]


def script(code):
    path = Path(f"script_{uuid.uuid4().hex}.py").absolute()
    path.write_text("import os, sys, time\nimport tbhandler as tb\n" + textwrap.dedent(code))
    return path


def start(*arguments, env=None, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)


def finish(process, status=0, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert status is None or process.returncode == status, f"{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_code(code, *arguments, status=0, env=None):
    return finish(start(script(code), *arguments, env=env), status)


def command(*arguments, status=0):
    return finish(start("-m", "tbhandler", *arguments), status)


def torchrun(worker, status=0):
    flags = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    return finish(start("-m", "torch.distributed.run", *flags, worker), status)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
