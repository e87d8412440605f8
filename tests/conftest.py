import os
import pty
import shutil
import subprocess

import pytest
from support import FIXTURES, Project

NOT_QUICK = ("real_client", "slow_fault")  # markers


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the real clients and the slow fault tests")


def pytest_configure(config):
    if config.getoption("--quick"):
        wanted = f"not ({' or '.join(NOT_QUICK)})"
        config.option.markexpr = f"({config.option.markexpr or wanted}) and {wanted}"


@pytest.fixture
def bimri(tmp_path):
    """An empty project."""
    return Project(tmp_path / "project")


@pytest.fixture
def repo(tmp_path):
    """A repository with one file, and an agent at work in it."""
    return Project(tmp_path / "project", session="agent").under_git({"labels.py": ""})


@pytest.fixture
def shop(tmp_path):
    """A store after 40 runs of another v4 engine, on the morning after its last run."""
    return Project(shutil.copytree(FIXTURES / "v4-store", tmp_path / "project"))


@pytest.fixture
def client_process():
    """A process that stands in for an agent's client, for a test to kill."""
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.fixture
def terminal():
    """A terminal's file descriptor, to be a command's stdin."""
    ours, theirs = pty.openpty()
    yield theirs
    os.close(ours)
    os.close(theirs)
