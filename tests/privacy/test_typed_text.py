"""What a person typed is never inside the project: not in the work tree, a cache there, or git's folder."""

import json
import shutil

import pytest
from support import HOUR
from support.user_install import User

CANARY = "zqxwalrus"  # one word with no ending, so that a search term of it would show too
PROMPT = f"Why does the voucher index fail for {CANARY}?"
NOTE = "The voucher index in labels.py must stay unique."
OLD_LOG = f"""\
# Run R001 | 2026-07-01T09:00:00Z | interactive
[ID:R001-E01] [I:3] {NOTE}
[CAPTURE:R001-C01] Asked: {PROMPT}
  Last reply: Done.
[OUTCOME:success]
[CLOSED:R001 2026-07-01T10:00:00Z]
"""


def readable_by_others(home):
    """The files in the data folder that hold the canary, and that no folder above them shields."""
    data = home / ".local/share/bimri"
    holders = [path for path in data.rglob("*") if path.is_file() and CANARY.encode() in path.read_bytes()]
    assert holders
    shields = [path for path in data.rglob("*") if not path.stat().st_mode & 0o077]
    return [path for path in holders if not any(shield in (path, *path.parents) for shield in shields)]


@pytest.mark.parametrize("flags", [[], ["--shared"], ["--user"]])
def test_at_no_moment_of_a_conversation_is_a_prompt_in_the_project(repo, flags):
    repo("init", *flags)
    project = User(repo.root, session="agent") if "--user" in flags else repo
    project.work(("log", NOTE))
    project.work(("log", "Something else."))
    project.session = "talk"
    project.hook("SessionStart")
    project.say(PROMPT)
    assert NOTE in project.hook("UserPromptSubmit", prompt=PROMPT)
    steps = [
        lambda: project.open("labels.py", session="talk"),
        lambda: project.hook("SessionStart", source="compact"),
        lambda: project.hook("Stop", last_assistant_message=PROMPT),
        lambda: project.hook("SessionEnd"),
        lambda: project("recall", CANARY),
        lambda: project.hook("SessionStart", "next"),
        lambda: project("maintain", session="next"),
        lambda: project("index"),
        lambda: project("status", "--html", "report.html"),
    ]
    for step in steps:
        assert project.holding(CANARY) == []
        step()
    assert project.holding(CANARY) == []
    assert [id[-4:] for id in project.recall(CANARY)] == ["-C01"]
    assert readable_by_others(project.home) == []


def test_a_dead_conversations_prompt_is_handed_over_but_never_published(repo, client_process):
    repo.wired("--shared")
    repo.write(".bimri/shared/state.json", json.dumps({"bimri_version": "4.0", "capture": True}))
    repo.hook("SessionStart", env={"CLAUDE_PID": str(client_process.pid)})
    repo.log("Half way.")
    repo.say(PROMPT)
    client_process.kill()
    client_process.wait()
    repo.now += HOUR
    assert PROMPT in repo.hook("SessionStart", "next")
    assert repo.holding(CANARY) == []


@pytest.mark.parametrize("command", ["start", "maintain", "index", f"recall {CANARY}"])
def test_the_captures_of_an_earlier_release_move_out(repo, command):
    repo.configure().write(".bimri/log/R001.md", OLD_LOG)
    repo.write(".bimri/local/reminders.log", f"2026-07-01T09:00:00Z {PROMPT}\n")
    repo.write(".bimri/local/search.sqlite", PROMPT)
    repo(*command.split())
    assert repo.holding(CANARY) == []
    assert repo.recall(CANARY) == ["R001-C01"]
    assert repo.text_of("R001-E01") == NOTE


def test_an_old_capture_stays_where_it_is_until_the_data_folder_can_take_it(repo):
    repo.configure().write(".bimri/log/R001.md", OLD_LOG)
    repo.write(blocker := repo.home / ".local", "")
    repo("start")
    assert CANARY in repo.run_log("R001")
    blocker.unlink()
    assert repo.recall(CANARY) == ["R001-C01"]
    assert repo.holding(CANARY) == []


def test_a_prompt_that_the_data_folder_cannot_take_does_not_land_in_the_project_or_keep_the_run_open(repo):
    repo.write(repo.home / ".local", "")
    repo.converse("talk", PROMPT)
    assert repo.holding(CANARY) == []
    assert repo.open_runs() == []


def test_one_projects_prompts_are_not_found_from_another(repo):
    repo.converse("talk", PROMPT)
    other = repo.at("other")
    other.converse("second", "Something else.")
    assert other.recall(CANARY) == []


def test_a_copy_of_a_project_keeps_the_prompts_so_far_and_shares_no_later_one(repo):
    repo.converse("before", PROMPT)
    shutil.copytree(repo.root, repo.root.parent / "copy")
    copy = repo.at("copy")
    repo.converse("here", "Mend the walnut report.")
    copy.converse("there", "Mend the hazel report.")
    found = [[project.recall(word) for word in (CANARY, "walnut", "hazel")] for project in (repo, copy)]
    assert found == [[["R001-C01"], ["R002-C01"], []], [["R001-C01"], [], ["R002-C01"]]]


def test_a_project_that_has_only_moved_keeps_its_one_folder_of_prompts(repo):
    repo.converse("before", PROMPT)
    repo.root.rename(repo.root.parent / "moved")
    assert repo.at("moved").recall(CANARY) == ["R001-C01"]
    assert len(list(repo.home.glob(".local/share/bimri/typed/*"))) == 1


@pytest.mark.parametrize("how", ["forget", "redact"])
def test_erasing_reaches_the_data_folder(repo, how):
    repo.log(NOTE)
    repo("close")
    repo.converse("talk", PROMPT)
    assert repo.recall(CANARY) == ["R002-C01"]
    repo(*(("forget", "R002-C01") if how == "forget" else ("redact",)), stdin=CANARY)
    assert repo.at("home/.local").holding(CANARY) == []
