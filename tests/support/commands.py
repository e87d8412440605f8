"""The engine's command line, run inside this process as if it were a child of it."""

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from . import launch

engine = launch.engine
REPO = Path(launch.ENGINE).parent
COMMAND = [sys.executable, launch.__file__]  # the same command line, as a real process
ancestry = engine.ancestry


def clean_environment(home):
    coverage = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "HOME": str(home),
        "GIT_CONFIG_SYSTEM": str(Path(__file__).with_name("gitconfig")),
        **coverage,
    }


@contextmanager
def reading(text):
    """Make `text` this process's standard input."""
    saved = os.dup(0)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file, mock.patch.object(sys, "stdin", file):
        file.write(text)
        file.seek(0)
        os.dup2(file.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(saved, 0)
            os.close(saved)


@contextmanager
def standing_in(folder, environment):
    before = os.getcwd()
    try:
        with mock.patch.dict(os.environ, environment, clear=True):
            time.tzset()
            os.chdir(folder)
            yield
    finally:
        os.chdir(before)
        time.tzset()


def ancestry_of_a_child(pid, *limit):
    """This process is both the command and its parent, so that whatever started the tests owns no run."""
    found = ancestry(pid, *limit)
    if pid == os.getpid() and not limit:
        return found[:1] + found
    return found


def run_in_process(args, stdin, cwd, environment):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with ExitStack() as stack:
        stack.enter_context(reading(stdin))
        stack.enter_context(standing_in(cwd, environment))
        stack.enter_context(redirect_stdout(out))
        stack.enter_context(redirect_stderr(err))
        stack.enter_context(mock.patch.object(engine, "ancestry", ancestry_of_a_child))
        stack.enter_context(mock.patch.object(engine, "ENGINE_FOLDER", engine.ENGINE_FOLDER))  # the plugin moves it
        status = engine.main(args)
    return subprocess.CompletedProcess(args, status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
