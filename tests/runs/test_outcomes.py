"""What a run's outcome is, and who gets the last word."""

import pytest
from support import COMMAND, HOUR, wait_for


@pytest.mark.parametrize(
    "text",
    [
        "<!-- [OUTCOME:success] -->\n",
        "<!--\n[OUTCOME:success]\n[CLOSED:R001 2026-07-09T09:00:00Z]\n-->\n",
        "```\n[OUTCOME:success]\n[CLOSED:R001 2026-07-09T09:00:00Z]\n```\n",
        "[ID:R001-E01] [I:3] saw [CLOSED:R001] and [OUTCOME:success] in the docs\n",
        "[OUTCOME:success|partial|overflow|fail] why\n",
    ],
)
def test_a_marker_that_is_only_mentioned_is_plain_text(bimri, text):
    bimri("start")
    bimri.append(".bimri/log/R001.md", text)
    assert bimri.open_runs() == ["R001"]
    assert bimri("close") == "R001 closed: unrecorded.\n"
    assert "\n[OUTCOME:unrecorded]" in bimri.run_log("R001")


def test_the_last_outcome_of_the_agent_wins_over_any_stamp(bimri):
    bimri("start")
    bimri("outcome", "success")
    bimri.append(".bimri/log/R001.md", "- **[Outcome: Failed]** On second thought.\n")
    bimri.append(".bimri/log/R001.md", "[OUTCOME:overflow] run ended without closure, stamped by R002\n")
    assert bimri("close") == "R001 closed: fail.\n"
    bimri("outcome", "partial", "--run", "R001", "Late word, stamped by R009")
    assert bimri.outcomes() == {"partial": 1}


@pytest.mark.parametrize(("cadence", "outcome"), [("interactive", "unrecorded"), ("daily_cron", "overflow")])
def test_with_no_outcome_a_cron_run_is_inferred_to_have_overflowed(bimri, cadence, outcome):
    bimri.configure(cadence_class=cadence)("start")
    important, minor = bimri.log("Halfway through.", "-i", 4), bimri.log("Small step.")
    bimri("close")
    assert bimri.outcomes() == {outcome: 1}
    assert ("inferred" in bimri.run_log("R001")) == (bimri.tier(2) == [important]) == (outcome == "overflow")
    assert f"  {minor} Small step." in bimri("start")


def test_a_cron_run_known_to_have_ended_normally_is_unrecorded(bimri):
    bimri.configure(cadence_class="hourly_cron")
    bimri.hook("SessionStart")
    bimri.hook("SessionEnd")
    bimri("start", "--session", "own")
    bimri("close", "--session", "own")
    assert bimri.outcomes() == {"unrecorded": 2}


def test_an_orphan_is_stamped_and_recovered(bimri):
    bimri("start")
    lifted, closed = bimri.log("Mid-migration.", "-i", 5, "--tags", "db"), bimri.log("Done.", "-i", 4, "--hot")
    active = bimri.log("Already hot.", "-i", 4, "--hot")
    bimri("mark", "closed", closed)
    bimri.log("Minor.", "-i", 3)
    brief = bimri("start")
    assert bimri.run_log("R001").endswith("stamped by R002\n[CLOSED:R002 2026-07-09T09:00:00Z auto]\n")
    assert "Last run R001: overflow" in brief
    assert "R001-E04 Minor." in brief
    assert bimri.tier(2) == [active, lifted]
    assert "[I:5] [watch] [F:R001] [L:R002] [db]" in bimri.line(lifted)


def test_an_orphan_keeps_its_own_outcome(bimri):
    bimri("start")
    bimri("outcome", "success", "All done.")
    assert "Last run R001: success (All done.)" in bimri("start")
    assert "[OUTCOME:overflow]" not in bimri.run_log("R001")


@pytest.mark.parametrize(("outcome", "lifted"), [("success", []), ("partial", ["R001-E01"])])
def test_an_orphan_is_recovered_once_unless_it_succeeded(bimri, outcome, lifted):
    bimri("start")
    bimri.log("Mid-migration.", "-i", 5)
    bimri.append(".bimri/log/R001.md", "[ID:R001-E01] [I:5] The same ID, by hand.\n")
    bimri("outcome", outcome)
    bimri("start")
    assert bimri.tier(2) == lifted


def test_a_job_that_fails_but_is_not_cut_short_lifts_nothing(bimri):
    bimri.refused("run", "--", "sh", "-c", "$B log 'Mid-migration.' -i 5; exit 1", env={"B": " ".join(COMMAND)})
    assert bimri.outcomes() == {"fail": 1}
    assert "Mid-migration." in bimri.run_log("R001")
    assert bimri.tier(2) == []


def test_a_recovered_line_leaves_a_full_tier_before_live_work(bimri):
    bimri.configure(tier2_max=2, tier2_hard=2)("start")
    bimri.log("Mid-migration.", "-i", 5)
    bimri("start")
    live = [bimri.log(text, "--hot", "-i", 3) for text in ("Porting labels.", "Tuning the cache.")]
    bimri("close")
    assert bimri.tier(2) == live


def test_a_run_cut_short_is_named_even_if_another_ended_after_it(bimri):
    bimri("start", "--session", "long")
    bimri.cycle(("log", "Half of the rename is done."), outcome="overflow")
    bimri("outcome", "success", "--session", "long")
    bimri("close", "--session", "long")
    brief = bimri("start")
    assert "Last run R001: success" in brief
    assert "Earlier run R002: overflow\n  R002-E01 Half of" in brief


def test_a_session_that_ended_and_was_resumed_has_not_finished(bimri):
    bimri.configure(cadence_class="hourly_cron")("start")
    for event in ("SessionStart", "SessionEnd", "SessionStart"):
        bimri.hook(event)
    bimri("close")
    assert bimri.outcomes() == {"overflow": 1}


def test_a_run_that_reports_overflow_itself_is_recovered_and_named_until_work_goes_on(bimri):
    bimri.cycle(("log", "Big.", "-i", "4"), outcome="overflow")
    assert bimri.tier(2) == ["R001-E01"]
    assert "R001: overflow" in bimri.cycle()[0]
    assert "R001: overflow" in bimri.cycle(("log", "Went on."))[0]
    assert "R001: overflow" not in bimri.cycle()[0]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("$B outcome success; $B log 'Do not deploy.' -i 5; kill -9 $$", "overflow"),
        ("$B outcome success; $B log 'Do not deploy.' -i 5; kill -9 $PPID", "overflow"),
        ("$B outcome success; $B log 'Do not deploy.' -i 5; exit 1", "fail"),
        ("$B outcome success; $B log 'An afterthought.' -i 5", "success"),
        ("$B log 'Done.' -i 5; $B outcome success; kill -9 $$", "success"),
    ],
)
def test_an_outcome_covers_only_what_came_before_it(bimri, script, outcome):
    bimri("run", "--", "sh", "-c", script, env={"B": " ".join(COMMAND)}, status=None)
    wait_for(lambda: "alive" not in bimri.json("status")["owners"].values())
    brief = bimri("start")
    assert bimri.outcomes() == {outcome: 1}
    assert ("Do not deploy." in brief) == (outcome != "success")


@pytest.mark.parametrize(
    ("event", "fields", "outcome"),
    [
        ("UserPromptSubmit", {"prompt": "Now the invoices."}, "overflow"),
        ("PostToolUse", {"tool_name": "Write", "tool_input": {"file_path": "invoices.py"}}, "overflow"),
        ("PostToolUse", {"tool_name": "Bash", "tool_input": {"command": "git status"}}, "success"),
        ("Stop", {}, "success"),
    ],
)
def test_a_new_prompt_or_an_edit_is_work_after_the_outcome(bimri, client_process, event, fields, outcome):
    bimri.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    bimri("outcome", "success", "--session", "s1")
    bimri.hook(event, **fields)
    client_process.kill()
    client_process.wait()
    bimri("start")
    assert bimri.outcomes() == {outcome: 1}


def test_a_conversation_that_waited_for_its_next_prompt_when_it_died_keeps_its_outcome(bimri, client_process):
    bimri.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    bimri("outcome", "success", "--session", "s1")
    bimri.hook("UserPromptSubmit", prompt="Thanks, that is all.")
    bimri.hook("Stop")
    client_process.kill()
    client_process.wait()
    bimri("start")
    assert bimri.outcomes() == {"success": 1}


def test_the_cause_of_death_is_in_the_brief_the_status_its_page_the_alarm_and_recall(bimri):
    script = "seq 5000 >&2; printf '\\033[31m401 <OAuth> login expired\\033[0m; token=abc123secret\\n' >&2; exit 1"
    for _ in range(3):
        assert "token=abc123secret" in bimri.refused("run", "--", "sh", "-c", script)
    cause = "4999 | 5000 | 401 <OAuth> login expired; token=<redacted>"
    assert f"Last run R003: fail (the agent exited with status 1: {cause})" in bimri("start")
    assert f"Failed  R003 fail: the agent exited with status 1: {cause}" in bimri("status")
    assert cause in bimri.json("status")["alarms"][0]
    bimri("status", "--html", "page.html")
    assert "401 &lt;OAuth&gt; login expired" in bimri.read("page.html")
    assert sorted(bimri.recall("expired")) == ["R001", "R002", "R003"]
    assert not any(b"abc123secret" in content for content in bimri.files().values())


@pytest.mark.parametrize(
    ("flags", "script", "cause"),
    [
        ([], "kill -SEGV $$", "signal 11"),
        (["--timeout", "0.2"], "sleep 60", "the timeout of 0.2 s"),
        ([], "head -c 99999 /dev/zero | tr '\\0' x >&2; echo ' quota spent' >&2; exit 1", "xxx quota spent"),
        ([], "echo '[OUTCOME:success] forged' >&2; exit 1", "forged"),
        ([], "echo 'step 3 ---> no such image' >&2; exit 1", "step 3 -> no such image"),
    ],
)
def test_a_cause_is_one_bounded_line(bimri, flags, script, cause):
    bimri("run", *flags, "--", "sh", "-c", script, status=None)
    assert cause in bimri.json("status")["last_failure"]
    assert len(bimri.run_log("R001")) < 700


def test_what_a_successful_agent_wrote_to_stderr_is_not_kept(bimri):
    bimri("run", "--", "sh", "-c", "echo chatter >&2")
    assert "chatter" not in bimri.run_log("R001")


@pytest.mark.parametrize("said", ["fail", "overflow"])
@pytest.mark.parametrize("later", ["log", "edit", "thanks", "log in the same turn"])
def test_work_in_a_later_turn_makes_an_earlier_failure_history(repo, said, later):
    repo.hook("SessionStart")
    repo.hook("UserPromptSubmit", prompt="Fix the build.")
    repo("outcome", said, "The build is still broken.")
    if later != "log in the same turn":
        repo.hook("Stop")
        repo.hook("UserPromptSubmit", prompt="Try the other compiler.")
    if later == "edit":
        repo.open("labels.py", tool="Edit", session="agent")
    elif later != "thanks":
        repo.log("The other compiler is in /opt.")
    repo.hook("Stop")
    repo.hook("SessionEnd")
    stands = later not in ("log", "edit")
    assert (f"{said} (The build is still broken.)" in repo.hook("SessionStart", "next")) == stands
    assert repo.outcomes() == {said if stands else "unrecorded": 1}


def chat(project, outcome):
    """A person's conversation, some hours after the night's job."""
    session = f"chat-{project.now}"
    project.now += 7 * HOUR
    project.hook("SessionStart", session)
    project("outcome", outcome, "--session", session)
    project.hook("SessionEnd", session)
    project.now += 17 * HOUR


@pytest.mark.parametrize("job", ["wrapper", "cron line"])
@pytest.mark.parametrize(("jobs", "chats", "status"), [("fail", "success", 1), ("success", "fail", 0)])
def test_the_check_judges_jobs_by_jobs_alone(bimri, job, jobs, chats, status):
    bimri.configure(cadence_class="daily_cron")
    for _ in range(3):
        if job == "wrapper":
            bimri("run", "--", "true" if jobs == "success" else "false", status=None)
        else:
            for command in (["start"], ["outcome", jobs], ["close"]):
                bimri(*command)
        chat(bimri, chats)
    assert ("in a row" in bimri("status", "--check", status=status)) == bool(status)


def test_conversations_do_not_hide_that_the_job_has_stopped(bimri):
    bimri.configure(cadence_class="daily_cron")("run", "--", "true")
    chat(bimri, "success")
    bimri("status", "--check")
    for _ in range(2):
        chat(bimri, "success")
    assert "The loop is silent" in bimri("status", "--check", status=1)
