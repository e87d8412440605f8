"""In a project that has its own rules, tools and wiring, BIMRI is a good guest."""

import json
import os
import subprocess
import sys

import pytest
from support import COMMAND, engine


@pytest.mark.parametrize(
    "tool",
    [
        "ruff check --select ALL --no-cache",
        "ruff format --check --no-cache",
        "flake8",
        "black --check",
    ],
)
def test_linters_and_formatters_pass_the_copy_by(bimri, tool):
    bimri("init")
    command = [sys.executable, "-m", *tool.split()]
    bimri.execute([*command, "bimri-engine.py"])
    bimri.write("own.py", "import os, sys\nx=1\n")
    bimri.execute([*command, "own.py"], status=1)


def test_git_takes_the_copy_for_vendored(bimri):
    bimri.git("init", "-q")
    bimri("init")
    assert bimri.git("check-attr", "linguist-vendored", "bimri-engine.py").endswith(": set\n")


def test_an_older_engine_replaces_neither_a_newer_one_nor_its_wiring(bimri):
    bimri("init")
    bimri.edit("bimri-engine.py", f'__version__ = "{engine.__version__}"', '__version__ = "4.10.0"')
    bimri.edit("AGENTS.md", "The brief is", "The newer brief is")
    before = bimri.files()
    assert "newer" in bimri("init")
    assert bimri.files() == before


def test_another_python_is_spelled_alike_in_hooks_rules_instructions_and_advice(bimri):
    bimri("init", "--python", "py -3")
    bimri("init")
    settings = json.loads(bimri.read(".claude/settings.json"))
    assert settings["hooks"]["Stop"][0]["hooks"][0]["command"].startswith("py -3 ")
    assert "PowerShell(py -3 bimri-engine.py log *)" in settings["permissions"]["allow"]
    assert "python3" not in bimri.read("AGENTS.md")
    assert "py -3 bimri-engine.py log" in bimri.hook("SubagentStart")


def test_a_python_that_a_shell_would_act_on_is_refused(bimri):
    assert "not a command" in bimri.refused("init", "--python", "python3; touch x", status=2)


def test_in_a_long_agents_md_the_block_lies_where_codex_reads(bimri):
    rules = "- A project rule that the team follows.\n" * 850
    bimri.write("AGENTS.md", rules)
    bimri("init", "--client", "codex")
    assert bimri.read("AGENTS.md").index("BIMRI:END") < 32 * 1024
    bimri.write("AGENTS.md", rules + bimri.read("AGENTS.md"))
    assert "32 KiB" in bimri("doctor", status=1)


def test_rules_that_a_client_has_already_are_not_imported_again(bimri):
    for name in ("AGENTS.md", "CLAUDE.md"):
        bimri.write(name, "# Rules\nRun the tests before every commit.\n")
    bimri("init")
    assert "@AGENTS.md" not in bimri.read("CLAUDE.md")
    assert "If no BIMRI BRIEF" in bimri.read("CLAUDE.md")


def test_a_file_outside_the_project_is_left_alone_and_named(bimri):
    bimri.write("../team/CLAUDE.md", "# Team rules\n")
    (bimri / "CLAUDE.md").symlink_to("../team/CLAUDE.md")
    assert "team/CLAUDE.md, and is left alone" in bimri("init")
    assert bimri.read("CLAUDE.md") == "# Team rules\n"


def test_the_home_folder_is_no_project(bimri):
    assert "init --user" in bimri.refused("init", cwd=bimri.home)
    assert not (bimri.home / ".claude").exists()


def test_the_settings_of_a_client_that_is_not_wired_are_its_own_business(bimri):
    bimri.write(".gemini/settings.json", '{\n  // team default\n  "ui": {}\n}\n')
    bimri("init")
    assert bimri("doctor") == "All is well.\n"


def test_a_hook_that_is_wired_twice_gives_one_brief_and_a_compaction_another(bimri):
    bimri.log("Zebra rule.", "--core", "rule")
    payload = json.dumps({"hook_event_name": "SessionStart", "session_id": "s1", "source": "startup"})
    env = {"CLAUDE_PID": str(os.getpid())}
    twins = [bimri.spawn(*COMMAND, "hook", stdin=subprocess.PIPE, env=env) for _ in range(2)]
    told = "".join(twin.communicate(payload)[0] for twin in twins)
    assert told.count("Zebra rule.") == 1
    assert bimri.open_runs() == ["R002"]
    assert "Zebra rule." in bimri.hook("SessionStart", source="compact")
