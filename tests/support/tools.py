"""Waiting for another process, and doing without a program."""

import os
import time


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def needs(found, reason):
    """Skip for want of a tool, except in CI, where every test must run."""
    import pytest

    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found
