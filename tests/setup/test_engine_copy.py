"""The copy of the engine in a project: its tools pass it by, and an older engine leaves it alone."""

import sys

import pytest
from support import engine


@pytest.mark.parametrize(
    "tool",
    [
        "ruff check --select ALL --no-cache",
        "ruff format --check --no-cache",
        "flake8",
        "black --check",
    ],
)
def test_linters_and_formatters_pass_the_copy_by(bimri, tool):
    bimri("init")
    command = [sys.executable, "-m", *tool.split()]
    bimri.execute([*command, "bimri-engine.py"])
    bimri.write("own.py", "import os, sys\nx=1\n")
    bimri.execute([*command, "own.py"], status=1)


def test_git_takes_the_copy_for_vendored(bimri):
    bimri.git("init", "-q")
    bimri("init")
    assert bimri.git("check-attr", "linguist-vendored", "bimri-engine.py").endswith(": set\n")


def test_an_older_engine_replaces_neither_a_newer_one_nor_its_wiring(bimri):
    bimri("init")
    bimri.edit("bimri-engine.py", f'__version__ = "{engine.__version__}"', '__version__ = "4.10.0"')
    bimri.edit("AGENTS.md", "The brief is", "The newer brief is")
    before = bimri.files()
    assert "newer" in bimri("init")
    assert bimri.files() == before
