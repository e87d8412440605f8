"""A few of the random histories of bench/git_histories.py, which states the five promises and runs many more."""

import pytest
from bench.git_histories import KINDS, history


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow_fault
def test_a_random_history_keeps_every_promise(tmp_path, kind):
    team = history(tmp_path, kind, seed=0, steps=60)
    assert team.broken == [], "\n".join(team.trace)
