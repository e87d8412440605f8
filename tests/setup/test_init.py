"""Wiring a project, and taking the wiring out."""

import json

import pytest
from support import REPO, Project

SETTINGS = ".claude/settings.json"
FOREIGN = '{\n\t"model": "é",\n\t"env": {},\n'
FOREIGN += '\t"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "make start"}]}]}\n}'
ALL = ["--client", "claude", "--client", "codex", "--client", "gemini"]


def commands(project, event):
    return [hook["command"] for group in json.loads(project.read(SETTINGS))["hooks"][event] for hook in group["hooks"]]


def test_from_nothing_to_working_in_a_path_with_spaces(tmp_path):
    project = Project(tmp_path / "my 100% shop")
    project.git("init", "-q")
    said = project("init", project.root, "--cadence", "hourly_cron", *ALL, cwd=tmp_path)
    assert json.loads(project.read(SETTINGS)) == json.loads((REPO / "hooks-example.json").read_text())
    assert project.read("bimri-engine.py").endswith((REPO / "bimri-engine.py").read_text("utf-8").partition("\n")[2])
    rules = json.loads(project.read(".claude/settings.local.json"))["permissions"]["allow"]
    assert {rule.split()[2] for rule in rules}.isdisjoint({"run", "init", "redact", "migrate", "doctor", "*)"})
    assert project("doctor") == "All is well.\n"
    assert project.json("status")["runs"] == 0
    line = said.split("\n")[-2].removeprefix("0 * * * * ").replace("\\%", "%").replace("claude -p", "echo")
    assert project.shell(line, cwd=tmp_path) == "Do the next task.\n"
    assert project.outcomes() == {"success": 1}
    assert "bimri.md" not in (untracked := project.git("status", "--porcelain", "-uall"))
    assert ".bimri" not in untracked


def test_install_twice_then_remove_leaves_the_users_files_as_they_were(shop):
    mine = {
        SETTINGS: FOREIGN,
        "AGENTS.md": "Mine.\r\n<!-- BIMRI:START -->\r\nAlso mine.",
        "CLAUDE.md": "\ufeffNotes.\n",
    }
    for name, text in mine.items():
        shop.write(name, text)
    shop("init", *ALL)
    installed = shop.files()
    shop("init")
    assert shop.files() == installed
    assert len(commands(shop, "SessionStart")) == 2
    assert shop.read("AGENTS.md").startswith(mine["AGENTS.md"])
    assert "\n" not in shop.read("AGENTS.md").replace("\r\n", "")
    shop.with_engine().execute(["python3", "bimri-engine.py", "init", "--remove"])
    assert {name: shop.read(name) for name in mine} == mine
    assert {name for name in shop.files() if not name.startswith(".bimri/")} == {
        *mine,
        "bimri.md",
        "bimri-engine.py",
        ".gitignore",
    }
    assert not (shop / ".gemini").exists()
    assert shop.json("status")["runs"] == 40


def test_older_hook_entries_are_replaced_and_later_settings_survive_removal(bimri):
    old = [
        'python3 "$CLAUDE_PROJECT_DIR/bimri-engine.py" start 2>&1',
        "cd x && python bimri-engine.py start || true",
        "lint && echo bimri start",
    ]
    bimri.write(
        SETTINGS, json.dumps({"hooks": {"SessionStart": [{"hooks": [{"command": command} for command in old]}]}})
    )
    bimri("init")
    assert commands(bimri, "SessionStart")[:-1] == old[2:]
    bimri.edit(SETTINGS, '"allow": [', '"allow": ["Read",')
    bimri("init", "--remove")
    assert json.loads(bimri.read(SETTINGS)) == {
        "hooks": {"SessionStart": [{"hooks": [{"command": old[2]}]}]},
        "permissions": {"allow": ["Read"]},
    }


@pytest.mark.parametrize(
    ("name", "data"),
    [
        (SETTINGS, b'{\n"a": 1,\n}'),
        (SETTINGS, b"// mine\n{}"),
        (SETTINGS, b"[]"),
        (SETTINGS, b'{"hooks": []}'),
        (SETTINGS, b'{"a": 1, "a": 2}'),
        (SETTINGS, b'{"permissions": {"allow": "x"}}'),
        ("AGENTS.md", "Mine".encode("utf-16")),
    ],
)
def test_a_file_that_cannot_be_parsed_stops_everything(bimri, name, data):
    bimri.write(name, data)
    assert name in bimri.refused("init")
    assert bimri.files() == {name: data}


def test_a_dry_run_shows_the_changes_and_makes_none(bimri):
    shown = bimri("init", "--dry-run")
    assert "create .claude/settings.json" in shown
    assert "+@AGENTS.md" in shown
    assert list(bimri.root.iterdir()) == []


def test_the_users_own_skill_import_and_links_are_respected(bimri):
    bimri.write(skill := ".claude/skills/bimri/SKILL.md", "Mine.")
    bimri.write("AGENTS.md", (REPO / "AGENTS.md").read_text())
    bimri.write("GEMINI.md", "@AGENTS.md\n")
    bimri.write("BIMRI-PROTOCOL.md", "Mine.")
    (bimri / "CLAUDE.md").symlink_to("AGENTS.md")
    bimri("init", *ALL)
    assert (bimri.read(skill), bimri.read("GEMINI.md")) == ("Mine.", "@AGENTS.md\n")
    assert bimri.read("BIMRI-PROTOCOL.md") == "Mine."
    assert bimri.read("AGENTS.md").count("If no BIMRI BRIEF") == 1
    assert "@AGENTS" not in bimri.read("CLAUDE.md")
    bimri("init", "--remove", "--client", "codex")
    assert "BIMRI BRIEF" in bimri.read("AGENTS.md")
    assert not (bimri / ".codex").exists()


def test_a_wired_projects_own_copy_changes_the_wiring_and_doctor_misses_lost_hooks(bimri):
    bimri("init")
    (bimri / SETTINGS).unlink()
    assert "no SessionStart hook" in bimri("doctor", status=1)
    bimri.shell("python3 bimri-engine.py init --shared")
    assert bimri.json("status")["shared"]
    assert bimri("doctor") == "All is well.\n"


def test_init_refuses_what_it_cannot_do(bimri):
    assert "no project folder" in bimri.refused("init", "missing")
    assert "lone copy" in bimri.with_engine().execute(["python3", "bimri-engine.py", "init"], status=1).stderr
    bimri.write(".bimri/state.json", "{")
    assert "state.json" in bimri.refused("init", "--shared")


def test_removing_the_wiring_leaves_the_projects_folder(bimri):
    bimri("init")
    for name in ("bimri.md", "bimri-engine.py", ".gitignore"):
        (bimri / name).unlink()
    bimri.execute(["rm", "-r", ".bimri"])
    bimri("init", "--remove")
    assert bimri.root.is_dir()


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
