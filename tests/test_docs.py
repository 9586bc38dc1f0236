"""The docs' code blocks run, their links lead somewhere, and their keys are the declared ones."""

import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from tbhandler.cli import main
from tbhandler.config.options import KEYS, default_text
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_command(line):
    arguments, _, target = line.removeprefix("tbhandler ").partition(" > ")
    with open(target or "output.txt", "w") as output, redirect_stdout(output):
        assert main(shlex.split(arguments)) == 0, line


@every_page
def test_the_code_blocks_run(page, warnings):
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for line in re.findall(r"^tbhandler (?!view).*", code, re.M):
                run_command(line)
    assert not warnings()


@every_page
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def keys_table():
    lines = ["| Section | Key | Default | Meaning |", "|---|---|---|---|"]
    for name, key in KEYS.items():
        default = "required" if key.starter else default_text(name)
        lines.append(f"| {key.section} | `{name}` | {default} | {key.about} |")
    return "\n".join(lines)


def test_the_table_of_keys_is_the_declared_one():
    table = keys_table()
    assert table in (ROOT / "docs/configuration.md").read_text(), f"it should be:\n{table}"
