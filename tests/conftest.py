import gc
import os
import pty
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import FIXTURES, Project

NOT_QUICK = ("real_client", "slow_fault", "wine")  # markers
IN_MEMORY = "/dev/shm"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the real clients and the slow fault tests")


def use_memory_for_temporary_folders():
    """On a disk, making and syncing small files is much of the tests' time."""
    if sys.platform != "linux" or "TMPDIR" in os.environ or not os.access(IN_MEMORY, os.W_OK):
        return
    system = os.statvfs(IN_MEMORY)
    is_roomy = system.f_bavail * system.f_frsize > 2 << 30
    if is_roomy and not system.f_flag & os.ST_NOEXEC:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", IN_MEMORY)


def pytest_configure(config):
    use_memory_for_temporary_folders()
    if config.getoption("--quick"):
        wanted = f"not ({' or '.join(NOT_QUICK)})"
        config.option.markexpr = f"({config.option.markexpr or wanted}) and {wanted}"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since some tests mostly wait."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    """The engine's own process collects no cycles. Here it must, but seldom, and not among pytest's objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def tmp_path(request, tmp_path):
    """A real client gets a folder on the disk: Codex's sandbox has a /dev of its own."""
    if not request.node.get_closest_marker("real_client"):
        yield tmp_path
        return
    folder = tempfile.mkdtemp(prefix="bimri-")
    yield Path(folder).resolve()
    shutil.rmtree(folder, ignore_errors=True)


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
