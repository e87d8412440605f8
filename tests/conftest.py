import os
import pty
import shutil
import subprocess

import pytest
from support import FIXTURES, Project

# What `--quick` leaves out: real clients, long histories, and tests that mostly wait.
SLOW = """branch_labels cron_line curation damage docs faults features_together git git_property guest import links
    loader merges migrate parallel properties proposal_quality real_clients real_codex real_gemini_and_copilot real_mcp
    real_user_install release release_engine release_wiring roots secrets sharing status surroundings user_install
    wrapper""".split()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow files")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--quick") and collection_path.stem.removeprefix("test_") in SLOW:
        return True
    return None


@pytest.fixture
def bimri(tmp_path):
    """An empty project."""
    return Project(tmp_path / "project")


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
