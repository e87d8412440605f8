"""Skeletons from transcripts."""

import json
import os
import sys

import pytest
from support import COMMAND, engine
from support.user_install import User, make_repository


def user(content, **more):
    return {"type": "user", "message": {"content": content}, **more}


def assistant(*blocks, **more):
    return {"type": "assistant", "message": {"content": list(blocks)}, **more}


def reply(text):
    return assistant({"type": "text", "text": text})


def tool(id, name, failed=False, **given):
    result = {"type": "tool_result", "tool_use_id": id, "is_error": failed, "content": "TOOL OUTPUT"}
    return [assistant({"type": "tool_use", "id": id, "name": name, "input": given}), user([result])]


def transcribe(project, *rows):
    project.append(path := project.home / "t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return {"transcript_path": str(path)}


def typed(project, run):
    """A run's captures, as the user's data folder has them."""
    return next(project.home.glob(f".local/share/bimri/typed/*/*/{run}.md")).read_text("utf-8")


def test_a_skeleton_has_the_course_of_the_conversation_and_nothing_else(bimri):
    bimri.hook("SessionStart")
    bimri.hook(
        "SessionEnd",
        **transcribe(
            bimri,
            user("NOISE", isMeta=True), user("<command-name>/NOISE"), user("Fix the tax bug; token=abc123secret"),
            *tool("1", "Edit", file_path=str(bimri / "src/tax.py")), *tool("2", "Write", True, file_path="NOISE"),
            *tool("3", "Bash", True, command="make test"), *tool("4", "Bash", command="ls NOISE"),
            {"type": "user"}, {"type": "assistant", "message": 5}, [], reply("NOISE"), reply("Rounding fixed."),
        ),
    )  # fmt: skip
    lines = [
        "Asked: Fix the tax bug; token=<redacted>",
        "Changed: src/tax.py",
        "Failed: make test",
        "Last reply: Rounding fixed.",
    ]
    assert bimri.json("recall", "R001-C01")[0]["text"].split("\n") == lines
    assert bimri.recall("rounding") == ["R001-C01"]
    assert bimri.tier(2) == []
    assert all(line in bimri.hook("SessionStart", "s2") for line in lines)


def test_a_command_that_was_held_back_has_not_failed(bimri):
    bimri.hook("SessionStart")
    call, result = tool("1", "Bash", True, command="make deploy")
    result["message"]["content"][0]["content"] = f"PreToolUse:Bash hook error: {engine.DENIAL_OPENING}\nR001-E01 Ask."
    bimri.hook("SessionEnd", **transcribe(bimri, user("Ship it."), call, result))
    assert bimri.text_of("R001-C01") == "Asked: Ship it."


def test_a_killed_conversation_that_made_the_store_hands_over_its_request(tmp_path, client_process):
    project = make_repository(User(tmp_path / "project", session="first").installed())
    client = {"CLAUDE_PID": str(client_process.pid), "CLAUDE_CODE_SESSION_ID": "first"}
    project.hook("SessionStart", env=client)
    project.say("Port the labels.")
    answer = project("log", "Half done.", env=client, session="")
    project.bash("python3 bimri.py log 'Half done.'", answer, session="first", env=client)
    client_process.kill()
    client_process.wait()
    assert "Asked: Port the labels." in project.hook("SessionStart", "second")


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        ([{"type": "attachment", "attachment": {"type": "max_turns_reached"}}], "overflow"),
        ([assistant(isApiErrorMessage=True)], "fail"),
        ([assistant(isApiErrorMessage=True), user("Again."), reply("Done.")], "unrecorded"),
        (tool("1", "Bash", command="sleep 9")[:1], "overflow"),
    ],
)
def test_the_transcript_shows_how_a_cron_run_ended(bimri, rows, outcome):
    bimri.configure(cadence_class="hourly_cron", capture=False)("start")
    bimri.hook("SessionStart")
    bimri.hook("SessionEnd", **transcribe(bimri, user("Go."), *rows))
    bimri("close")
    assert bimri.outcomes() == {outcome: 1}
    assert "CAPTURE" not in bimri.run_log("R001")


def test_a_dead_runs_transcript_is_read_when_it_is_recovered(bimri, client_process):
    bimri.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)}, **transcribe(bimri))
    transcribe(bimri, user("Port the labels."), assistant(isApiErrorMessage=True))
    client_process.kill()
    client_process.wait()
    assert "R001: fail (the API returned an error)\n  Asked: Port the labels." in bimri.hook("SessionStart", "s2")


def test_what_was_seen_before_and_an_echoed_brief_write_nothing(shop):
    path = transcribe(shop, user("First question."))
    brief = shop.hook("SessionStart", **path)
    for _ in range(5):
        shop.hook("SessionStart", source="compact", **path)
    transcribe(shop, user(brief), reply(brief), reply("\n".join(brief.split("\n")[2:6])))
    shop.hook("SessionEnd", **path)
    shop.hook("SessionStart", source="resume", **path)
    shop.hook("SessionEnd", **path)
    assert shop.run_log("R041").count("[CAPTURE") == 1
    assert "[CAPTURE" not in shop.run_log("R042")


def test_a_compaction_summary_is_kept_once_and_everything_is_bounded(bimri):
    bimri.hook("SessionStart")
    long = "用户 " * 9000
    rows = [user("Continued.\nSummary:\nWe chose pnpm.", isCompactSummary=True), reply(long)]
    for n in range(50):
        rows += [
            user(long),
            *tool(f"a{n}", "Write", file_path=f"{n}{long}"),
            *tool(f"b{n}", "Bash", True, command=long),
        ]
    bimri.hook("SessionStart", source="compact", **transcribe(bimri, *rows))
    bimri.hook("SessionEnd", **transcribe(bimri))
    assert typed(bimri, "R001").count("We chose pnpm.") == 1
    assert len(bimri.text_of("R001-C01").encode()) <= 2048


@pytest.mark.parametrize("path", ["/no/such/file", "/", sys.executable, "/dev/zero"])
def test_an_absent_or_unknown_transcript_is_no_error(bimri, path):
    bimri.hook("SessionStart", transcript_path=path)
    bimri.hook("SessionEnd", transcript_path=path)
    assert "CAPTURE" not in bimri.run_log("R001")
    assert bimri("doctor") == "All is well.\n"


def test_a_600_mb_transcript_with_a_torn_last_line(bimri):
    bimri.hook("SessionStart", **transcribe(bimri))
    path = transcribe(bimri, user("The first request."))
    os.truncate(path["transcript_path"], 600 << 20)
    transcribe(bimri, {}, reply("The last reply."))
    bimri.append(path["transcript_path"], '{"type": "user", "message": {"content": "tor')
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
    payload = json.dumps({"hook_event_name": "SessionStart", "source": "compact", "session_id": "s1", **path})
    peak = bimri.execute(
        [sys.executable, "-c", measure, *COMMAND, "hook"], stdin=payload, env={"COVERAGE_PROCESS_START": ""}
    )
    assert int(peak.stdout.split()[-1]) < 50 * 1024 * (1024 if sys.platform == "darwin" else 1)
    assert "Asked: The first request.\n  Last reply: The last reply." in typed(bimri, "R001")
    bimri.append(path["transcript_path"], 'n no more"}}\n')
    bimri.hook("SessionEnd", **path)
    assert "Asked: torn no more" in typed(bimri, "R001")


def captured(project, *rows):
    project.hook("SessionStart")
    project.hook("SessionEnd", **transcribe(project, *rows))
    return project.json("recall", "R001-C01")[0]["text"].split("\n")


def test_only_what_the_person_typed_is_a_request(bimri):
    made_by_the_client = [
        "<ide_opened_file>The user opened a.py in the IDE.</ide_opened_file>",
        "<bash-input>env</bash-input>",
        "<bash-stdout>MAIL_LOGIN=canary</bash-stdout><bash-stderr></bash-stderr>",
        "[Request interrupted by user for tool use]",
        "<task-notification><status>completed</status></task-notification>",
        "<command-name>/model</command-name>\n<command-message>model</command-message>\n<command-args>x</command-args>",
        "<local-command-stdout>Set model</local-command-stdout>",
    ]
    selection = {"type": "text", "text": "<ide_selection>total = 1</ide_selection>"}
    typed = {"type": "text", "text": "Fix the <b> tag<system-reminder>Be brief.</system-reminder>"}
    assert captured(bimri, user([selection, typed]), *map(user, made_by_the_client)) == ["Asked: Fix the <b> tag"]


@pytest.mark.parametrize(
    ("row", "request_"),
    [
        (
            user("<command-message>f</command-message><command-name>/f</command-name><command-args>tax</command-args>"),
            "/f tax",
        ),
        ({"type": "attachment", "attachment": {"type": "queued_command", "prompt": "And tax."}}, "And tax."),
        (user("<my-button> does not render in Safari"), "<my-button> does not render in Safari"),
    ],
    ids=["slash command", "sent during a turn", "starts with a tag"],
)
def test_other_forms_of_a_typed_request(bimri, row, request_):
    assert captured(bimri, row, reply("Done."))[0] == f"Asked: {request_}"


def test_the_first_and_the_latest_request_are_kept_and_every_cut_is_marked(bimri):
    lines = captured(bimri, user("many words " * 100), user("Second."), user("Third."), user("Switch to euros."))
    assert lines[0].startswith("Asked: many words")
    assert lines[0].endswith("…")
    assert lines[1:] == ["Asked: Switch to euros.", "Omitted: 2 requests"]
    assert "Asked: Switch to euros." in bimri.hook("SessionStart", "s2")


def test_a_request_too_long_to_parse_leaves_its_opening_words(bimri):
    assert captured(bimri, user("Fix this crash: " + "x y " * 300_000))[0].startswith("Asked: Fix this crash: x y")


def test_a_fork_whose_history_is_written_after_its_start_does_not_record_it(bimri):
    bimri.hook("SessionStart", source="fork", transcript_path=str(bimri.home / "t.jsonl"))
    rows = [user("Old.", timestamp="2026-07-09T08:59:59.900Z"), user("New.", timestamp="2026-07-09T09:00:00.100Z")]
    bimri.hook("SessionEnd", **transcribe(bimri, *rows))
    assert bimri.json("recall", "R001-C01")[0]["text"] == "Asked: New."


def test_a_backlog_of_dead_conversations_is_worked_off_over_several_starts(bimri, client_process):
    path = transcribe(bimri, *[user("Do it."), *tool("1", "Bash", command="ls"), reply("Done. " * 40)] * 300)
    for number in range(4):
        os.link(path["transcript_path"], own := bimri.home / f"{number}.jsonl")
        bimri.hook("SessionStart", f"s{number}", env={"CLAUDE_PID": str(client_process.pid)}, transcript_path=str(own))
    client_process.kill()
    client_process.wait()
    hurried = "import launch, sys; launch.engine.ORPHAN_STEP = 1e-9; sys.exit(launch.engine.main())"
    start = [sys.executable, "-c", hurried, "start", "--session", "next"]
    for left in (3, 2, 1, 0):
        bimri.execute(start, env={"PYTHONPATH": os.path.dirname(COMMAND[1])})
        assert len(bimri.open_runs()) == left + 1
    assert all("Asked: Do it." in typed(bimri, f"R00{number}") for number in (1, 2, 3, 4))


def codex_call(id, command, status, printed=""):
    call = {"type": "function_call", "call_id": id, "arguments": json.dumps({"cmd": command})}
    output = f"Process exited with code {status}\nOutput:\n{printed}"
    answer = {"type": "function_call_output", "call_id": id, "output": output}
    return [{"type": "response_item", "payload": item} for item in (call, answer)]


def test_a_command_that_codex_refused_without_an_event_is_a_failed_one(bimri):
    bimri.hook("SessionStart")
    refused = codex_call("1", "touch ../outside", 1)
    worked = codex_call("2", "cat old.log", 0, "Process exited with code 1")
    bimri.hook("SessionEnd", **transcribe(bimri, user("Tidy up."), *refused, *worked))
    assert bimri.json("recall", "R001-C01")[0]["text"] == "Asked: Tidy up.\nFailed: touch ../outside"


def test_a_long_error_is_masked_before_it_is_cut(bimri):
    key = "ghp_" + "Ab3" * 12
    error = {"type": "text", "text": "Denied. " * 248 + key}
    bimri.hook("SessionStart")
    bimri.hook("SessionEnd", **transcribe(bimri, user("Go."), assistant(error, isApiErrorMessage=True)))
    assert "Denied." in bimri.run_log("R001")
    assert key[:12] not in bimri.run_log("R001")
