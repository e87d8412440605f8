"""What hooks note of conversations does not pile up."""

import os
import time

from support import DAY

SESSIONS = ".bimri/local/sessions"


def test_the_files_of_conversations_that_are_a_month_old_are_pruned(bimri):
    bimri.hook("SessionStart", "old")
    bimri.hook("SessionEnd", "old")
    old = set((bimri / SESSIONS).iterdir())
    bimri.hook("SessionStart", "recent")
    recent = set((bimri / SESSIONS).iterdir()) - old
    for paths, days in ((old, 31), (recent, 29)):
        for path in paths:
            os.utime(path, (time.time() - days * DAY,) * 2)
    bimri.configure(run_count=19).work()
    assert old
    assert set((bimri / SESSIONS).iterdir()) & (old | recent) == recent


def test_the_steps_of_a_turn_add_nothing_to_its_files(bimri):
    def size():
        return sum(path.stat().st_size for path in (bimri / SESSIONS).iterdir())

    def step():
        bimri.open("a.py", tool="Edit", session="s1")
        bimri.bash("make", session="s1")

    bimri.write("a.py", "")
    bimri.hook("SessionStart", "s1")
    step()
    before = size()
    for _ in range(5):
        step()
    assert size() == before
