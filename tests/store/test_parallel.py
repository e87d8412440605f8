"""Many processes at once."""

import fcntl
import re
import signal
import subprocess
import sys
import threading

import pytest
from bench.load import converse
from support import COMMAND, REPO, wait_for


def together(project, commands):
    processes = [project.spawn(*command) for command in commands]
    results = [process.communicate() for process in processes]
    assert [(process.returncode, errors) for process, (_, errors) in zip(processes, results)] == [(0, "")] * len(
        results
    )
    return [printed for printed, _ in results]


def test_sixteen_starts_get_sixteen_ids(bimri):
    briefs = together(bimri, [[*COMMAND, "start", "--session", str(n)] for n in range(16)])
    assert sorted(brief.split()[3] for brief in briefs) == bimri.open_runs() == [f"R{n:03}" for n in range(1, 17)]


def test_twenty_writers_of_ten_entries(bimri):
    bimri("start")
    loop = "import sys, launch\nfor n in range(10): assert not launch.engine.main(['log', f'w{sys.argv[1]} n{n}'])"
    script = f"import sys; sys.path.insert(0, {str(REPO / 'tests/support')!r})\n{loop}"
    printed = "".join(together(bimri, [[sys.executable, "-c", script, str(n)] for n in range(20)]))
    written = dict(re.findall(r"\[ID:(\S+)\] \[I:3\] (.*)", bimri.run_log("R001")))
    assert len(set(written.values())) == 200
    assert set(written) == set(re.findall(r"R001-E\d+", printed))


def test_writers_of_one_key_leave_one_current_value_and_lose_none(bimri):
    together(bimri, [[*COMMAND, "log", f"value {n}", "--key", "k", "--core", "fact"] for n in range(6)])
    values = bimri.json("recall", "--key", "k")
    assert sorted(value["text"] for value in values) == [f"value {n}" for n in range(6)]
    assert [value["id"] for value in values if not value["superseded_by"]] == bimri.tier(1) == [values[0]["id"]]


def test_searches_and_writes_at_once_on_a_cold_cache(shop):
    commands = []
    for n in range(4):
        commands += [[*COMMAND, "recall", "webhooks"], [*COMMAND, "log", f"Item {n}.", "--hot"], [*COMMAND, "index"]]
    assert all("R004-E01" in printed for printed in together(shop, commands)[::3])
    assert len(shop.tier(2)) == 12


@pytest.mark.slow_fault
def test_a_killed_lock_holder_blocks_nobody(shop):
    shop("start")
    script = "import fcntl, time; f = open('.bimri/local/lock'); fcntl.flock(f, 2); open('held', 'w'); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=shop.root) as holder:
        try:
            wait_for((shop / "held").exists)
            assert "Store all amounts" in shop.hook("SessionStart")  # gives up waiting, and still briefs
            writer = shop.spawn(*COMMAND, "log", "Waited.")
        finally:
            holder.kill()
    assert writer.communicate()[0].startswith("R041-E01")
    assert "has held" in shop("start")


def test_a_wait_for_the_lock_leaves_no_alarm_to_ring_while_the_agent_works(shop):
    shop("start")
    with open(shop / ".bimri/local/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        threading.Timer(0.3, fcntl.flock, [lock, fcntl.LOCK_UN]).start()
        shop.cycle()
    assert signal.setitimer(signal.ITIMER_REAL, 0) == (0, 0)


def test_conversations_at_once_through_the_wired_hooks_lose_nothing(bimri):
    bimri("init")
    losses, _ = converse(bimri, 5)
    assert losses == []
