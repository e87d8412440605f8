"""`init --user` wires every project of one user, and `--personal` keeps what holds in all of them."""

import json
import shutil

import pytest
from support import REPO, Project, engine
from support.user_install import RULE, User, fire, make_repository, users_command, wired_line

SETTINGS = ".claude/settings.json"


@pytest.fixture
def user(bimri):
    """A git project with no store, whose user has run `init --user`."""
    make_repository(bimri)("init", "--user")
    return bimri


def home_files(project):
    paths = (path for path in project.home.rglob("*") if path.is_file() and ".cache" not in path.parts)
    return {str(path.relative_to(project.home)): path.read_bytes() for path in paths}


def test_a_project_gets_its_store_at_the_first_write_and_git_does_not_see_it(user):
    assert f"{users_command(user)} log '" in fire(user, "SessionStart", user / "src")
    assert User(user.root).stores == []
    user.shell(f"{users_command(user)} log '{RULE}' --core rule", cwd=user / "src")
    assert RULE in User(user.root).store.hot
    assert user.git("status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize("flags", ["", "--personal"])
def test_a_search_before_the_first_write_finds_nothing_and_makes_no_store(user, flags):
    assert user.shell(f"{users_command(user)} recall tea {flags}") == "No match.\n"
    assert User(user.root).stores == []


def test_the_home_folder_never_gets_a_store(user):
    user.git("init", "-q", cwd=user.home)
    assert fire(user, "SessionStart", user.home) == ""
    for command in ("log x", "start", "import .claude/skills"):
        refused = user.execute(["sh", "-c", f"{users_command(user)} {command}"], cwd=user.home, status=1)
        assert "--personal" in refused.stderr
    assert User(user.root).stores == []
    assert not (user.home / ".bimri").exists()
    assert not (user.home / "bimri.md").exists()


def test_a_folder_in_a_home_that_git_tracks_gets_a_store_of_its_own(user):
    user.git("init", "-q", cwd=user.home)
    (user.home / "notes").mkdir()
    user.shell(f"{users_command(user)} log x", cwd=user.home / "notes")
    assert User(user.home / "notes", user.home).notes() == ["x"]
    assert User(user.home / "letters", user.home).notes() == []


@pytest.mark.parametrize("switch", ["variable", "setting"])
def test_either_switch_silences_the_hooks(user, switch):
    user.log(RULE, "--core", "rule")
    store = User(user.root).store.configure(enabled=switch != "setting")
    env = {"BIMRI_OFF": "1"} if switch == "variable" else {}
    before = store.files()
    assert fire(user, "SessionStart", env=env) == ""
    assert fire(user, "UserPromptSubmit", env=env, prompt=RULE) == ""
    assert store.files() == before


@pytest.mark.parametrize("settings", ['{"capture": false}', '{"capture": false,}'])
def test_the_user_can_turn_capture_off_for_every_project(user, settings):
    user.write(user.home / ".local/share/bimri/settings.json", settings)
    user.write(transcript := user.home / "t.jsonl", '{"type": "user", "message": {"content": "About herons."}}\n')
    user.log(RULE)
    fire(user, "SessionStart")
    fire(user, "SessionEnd", transcript_path=str(transcript))
    assert "[CLOSED:" in User(user.root).store.run_log("R002")
    assert user.at("home/.local").holding("About herons") == []


def test_an_outcome_alone_leaves_nothing_in_a_folder_that_is_no_project(user):
    (downloads := user.home / "Downloads").mkdir()
    user.shell(f"{users_command(user)} outcome success", cwd=downloads, env={"CLAUDE_CODE_SESSION_ID": "s1"})
    assert list(downloads.iterdir()) == []
    assert User(user.root).stores == []


@pytest.mark.parametrize(("hooks_come_here", "outcome"), [(True, "overflow"), (False, "unrecorded")])
def test_a_write_from_another_projects_conversation_is_no_death(user, client_process, hooks_come_here, outcome):
    command = f"{users_command(user)} log x"
    user.shell(command, env={"CLAUDE_CODE_SESSION_ID": "s1", "CLAUDE_PID": str(client_process.pid)})
    if hooks_come_here:
        fire(user, "PostToolBatch", tool_calls=[{"tool_input": {"command": command}}])
    client_process.kill()
    client_process.wait()
    user("start")
    assert user.outcomes() == {outcome: 1}


def test_a_bad_setting_does_not_switch_the_hooks_back_on(user):
    user.log(RULE)
    User(user.root).store.configure(enabled=False, tier1_max=0)
    assert fire(user, "SessionStart") == ""


def test_doctor_tries_the_users_hooks(user):
    user.shell(f"{users_command(user)} log x")
    assert user("doctor") == "All is well.\n"
    (user.home / ".local/share/bimri/bimri-engine.py").unlink()
    assert "init --user" in user("doctor", status=1)


def test_a_personal_rule_follows_the_projects_own_in_every_brief(user, tmp_path):
    user.log(RULE, "--core", "rule")
    user.shell(f"{users_command(user)} log 'Answer in British English.' --core pref --personal", cwd=user.home)
    brief = fire(user, "SessionStart")
    assert brief.index(RULE) < brief.index("British English")
    assert "British" not in User(user.root).store.hot
    assert "British English" in Project(tmp_path / "other")("start")
    assert user.recall("British", "--personal") == ["my:R001-E01"]
    user("mark", "closed", "R001-E01", "--personal")
    brief = user("start")
    assert "British English" not in brief
    assert RULE in brief


@pytest.mark.parametrize(
    "mine",
    [
        None,
        b"{}",
        b'\xef\xbb\xbf{\r\n\t"model":"\\u00e9", "hooks": {}, "permissions": {"allow": []}\r\n}',
        b'{"enabledPlugins": {"bimri@bimri": false}}',
    ],
    ids=["none", "empty", "windows", "names bimri"],
)
def test_remove_restores_the_home_folder_byte_for_byte(bimri, mine):
    if mine:
        bimri.write(bimri.home / SETTINGS, mine)
    before = home_files(bimri)
    bimri("init", "--user", "--client", "claude", "--client", "codex", "--client", "gemini")
    assert bimri("init", "--user").startswith("BIMRI is ready")
    bimri.shell(f"{users_command(bimri)} init --user --remove")
    assert home_files(bimri) == before


def test_linked_and_private_settings_stay_so(bimri):
    real = bimri.home / "dotfiles/claude.json"
    bimri.write(real, '{"env": {"TEA": "oolong"}}')
    real.chmod(0o600)
    (bimri.home / ".claude").mkdir()
    (bimri.home / SETTINGS).symlink_to(real)
    bimri("init", "--user")
    assert "hook --user" in wired_line(real)
    copies = [bimri.home / name for name, data in home_files(bimri).items() if b"oolong" in data]
    assert {path.stat().st_mode & 0o777 for path in copies} == {0o600}


def test_removing_one_client_leaves_the_engine_for_the_others(user):
    user("init", "--user", "--client", "codex")
    user("init", "--user", "--client", "codex", "--remove")
    assert not (user.home / ".codex").exists()
    assert "BIMRI BRIEF" in fire(user, "SessionStart")


def test_unreadable_settings_of_a_client_that_is_not_asked_for_do_not_matter(bimri):
    bimri.write(bimri.home / ".gemini/settings.json", "{}".encode("utf-16"))
    assert "BIMRI is ready" in bimri("init", "--user")


def test_an_upgrade_keeps_the_python_command(bimri):
    bimri("init", "--user", "--python", "py -3")
    bimri("init", "--user")
    assert wired_line(bimri.home / SETTINGS).startswith("py -3 ")


def test_an_older_engine_does_not_replace_the_users_newer_one(user):
    installed = user.home / ".local/share/bimri/bimri-engine.py"
    user.edit(installed, f'__version__ = "{engine.__version__}"', '__version__ = "4.10.0"')
    assert "newer" in user("init", "--user")
    assert user.shell(f"{users_command(user)} --version") == "bimri 4.10.0\n"


def test_the_wiring_outlives_the_package_that_made_it(bimri, tmp_path):
    package = tmp_path / "site/bimri"
    shutil.copytree(REPO / "templates", package / "templates")
    for name in ("AGENTS.md", "BIMRI-PROTOCOL.md"):
        shutil.copy(REPO / name, package)
    shutil.copy(engine.__file__, package / "__init__.py")
    bimri.execute(["python3", "-c", "import bimri; bimri.main(['init', '--user'])"], cwd=package.parent)
    shutil.rmtree(package)
    assert f"{users_command(bimri)} log '" in fire(bimri, "SessionStart")


def test_the_plugins_manifest_is_in_step_with_the_engine(user):
    manifest = json.loads((REPO / ".claude-plugin/plugin.json").read_text())
    wired = user.read(user.home / SETTINGS)
    wired = wired.replace(
        f"{user.home}/.local/share/bimri/bimri-engine.py", r"\"${CLAUDE_PLUGIN_ROOT}/bimri-engine.py\""
    )
    hooks = json.loads(wired)["hooks"]
    hooks.pop("PostToolUse", None)  # that one is for Copilot CLI, which does not load this plugin
    assert manifest["hooks"] == hooks
    assert manifest["version"] == engine.__version__


def test_every_command_in_the_plugins_skill_runs(user):
    skill = (REPO / ".claude-plugin/skills/bimri/SKILL.md").read_text()
    lines = [line.removeprefix("BIMRI") for line in skill.splitlines() if line.startswith("BIMRI ")]
    assert len(lines) > 3
    for line in lines:
        user.shell(users_command(user) + line)
