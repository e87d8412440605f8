"""The plain line `cd PROJECT && start && AGENT ; close`, under each shell."""

import os
import random
import shutil
import signal

import pytest
from support import COMMAND, HOUR, needs, wait_for

B = " ".join(COMMAND)


@pytest.fixture(params=["sh", "bash", "zsh"])
def job(request, bimri):
    shell = needs(shutil.which(request.param), f"{request.param} is not installed")
    bimri.configure(cadence_class="hourly_cron")
    started = []

    def start(script):
        bimri.write(name := f"agent{len(started)}.sh", script)
        line = f"cd {bimri.root} && {B} start && sh {name} ; {B} close"
        started.append(bimri.spawn(shell, "-c", line, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def waiting(name):
    return f"{B} log {name} -i 4\ntouch {name}.in\nwhile [ ! -e {name}.go ]; do sleep 0.05; done\n"


def test_overlapping_jobs_each_close_their_own_run(bimri, job):
    first = job(waiting("a") + f"{B} outcome success")
    wait_for((bimri / "a.in").exists)
    second = job(waiting("b") + f"{B} outcome partial")
    wait_for((bimri / "b.in").exists)
    bimri.write("a.go", "")
    assert first.communicate()[0].endswith("R001 closed: success.\n")
    assert bimri.open_runs() == ["R002"]
    bimri.write("b.go", "")
    assert second.communicate()[0].endswith("R002 closed: partial.\n")


def test_the_next_agent_is_told_what_a_killed_one_was_doing(bimri, job):
    job(f"{B} log 'Dropping the old column' -i 4\nkill -9 $$").wait()
    job(f"{B} start > brief\n{B} outcome success").wait()
    assert "(watch) Dropping the old column" in bimri.read("brief")
    assert "R001: overflow" in bimri.read("brief")
    assert bimri.outcomes() == {"overflow": 1, "success": 1}


def test_a_killed_shell_is_recovered_by_the_next_job(bimri, job):
    first = job(waiting("a"))
    wait_for((bimri / "a.in").exists)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    job(f"{B} start > brief\n{B} outcome success").wait()
    assert "R001: overflow" in bimri.read("brief")
    assert "--run" not in bimri.read("brief")
    assert (bimri.outcomes(), bimri.tier(2)) == ({"overflow": 1, "success": 1}, ["R001-E01"])


def test_after_a_failed_start_close_leaves_another_job_alone(bimri, job):
    job(waiting("a"))
    wait_for((bimri / "a.in").exists)
    line = f"BIMRI_NOW=never {B} start && touch ran ; {B} close"
    assert bimri.shell(line, "bash").startswith("No open run")
    assert bimri.open_runs() == ["R001"]
    assert not (bimri / "ran").exists()


def test_an_agent_that_calls_start_and_close_and_fires_hooks_makes_one_run(bimri, job):
    hook = """echo '{"session_id": "%s", "hook_event_name": "Session%s"}' | CLAUDE_PID=$$ %s hook\n"""
    script = "".join(hook % (session, event, B) for session in "ab" for event in ("Start", "End"))
    job(f"{B} close\n{B} start\n{script}{B} close\n{B} log 'Still mine'\n{B} outcome success").wait()
    assert (bimri.outcomes(), bimri.open_runs(), bimri.recall("mine")) == ({"success": 1}, [], ["R001-E01"])


@pytest.mark.slow_fault
def test_two_weeks_of_hourly_jobs_with_a_fifth_of_the_agents_killed(bimri):
    """In this process, for speed. All that the line sees of a killed agent is that its outcome never comes."""

    def command(*args):
        return bimri(*args)

    bimri.configure(cadence_class="hourly_cron")
    killed = set(random.Random(1).sample(range(1, 337), 66))
    for number in range(1, 337):
        command("start")
        command(*(["log", f"Step{number}", "-i", 4] if number in killed else ["outcome", "success"]))
        command("close")
        assert (f"[R{number:03}-E01] [I:4] [watch]" in bimri.hot) == (number in killed)
        bimri.now += HOUR
    assert bimri.outcomes() == {"overflow": 66, "success": 270}
    recalled = command("recall", *(f"R{number:03}-E01" for number in killed))
    assert [number for number in killed if f"Step{number}" not in recalled.split()] == []
