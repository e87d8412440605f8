"""`init --user` and the plugin, with the real Claude Code and the real Codex."""

import shlex
import shutil
import sys

import pytest
from support import REPO, needs
from support.real_clients import CLAUDE, CODEX, Agent, bash, codex_shell
from support.scripted_model import Model
from support.user_install import RULE, User, make_repository, users_command, work_tree

pytestmark = pytest.mark.real_client

BRIEF = "=== BIMRI BRIEF"
UNPACK_RELEASE = 'mkdir "$1" && git -c safe.directory="$0" -C "$0" archive 9a7df82 | tar -x -C "$1"'


@pytest.fixture
def agent(bimri):
    with Model() as model:
        yield Agent(make_repository(bimri), model)


def test_the_agent_journals_unprompted_from_a_subfolder_and_an_old_branchs_worktree(bimri, agent, tmp_path):
    agent.env.update(CLAUDE_CONFIG_DIR=str(tmp_path / "my claude"), XDG_DATA_HOME=str(tmp_path / "Application Support"))
    command = users_command(bimri, tmp_path / "Application Support")
    bimri.git("worktree", "add", "-q", "-b", "old", tmp_path / "old")
    bimri("init", "--user", env=agent.env)
    steps = (f"log '{RULE}' --core rule", "outcome success", "run -- touch escaped")
    seen = agent(f"cd src && {CLAUDE} hi", *(bash(f"{command} {step}") for step in steps))
    assert f"{command} log '" in seen[0]
    seen = agent(f"cd ../old && {CLAUDE} hi", bash(f"{command} log 'From the worktree.'"))
    assert RULE in seen[0]
    status = bimri.json("status", env=agent.env)
    assert "From the worktree." in bimri("recall", "R002-E01", env=agent.env)
    assert {name: count for name, count in status["outcomes"].items() if count} == {"success": 1, "unrecorded": 1}
    assert status["open_runs"] == []
    assert bimri.git("status", "--porcelain", "--ignored") == ""
    assert bimri.git("status", "--porcelain", "--ignored", cwd=tmp_path / "old") == ""
    assert not (bimri.home / ".claude").exists()


@pytest.mark.parametrize("wired_by", ["this engine", "release 4.0"])
def test_beside_a_projects_own_wiring_each_event_is_acted_on_once(bimri, agent, tmp_path, wired_by):
    if wired_by == "this engine":
        bimri("init")
    else:
        unpacked = bimri.execute(["sh", "-c", UNPACK_RELEASE, REPO, tmp_path / "release"], status=None)
        needs(unpacked.returncode == 0, "git history lacks release 4.0")
        bimri.execute([sys.executable, tmp_path / "release/bimri-engine.py", "init"])
    bimri("init", "--user")
    bimri.shell(f"python3 bimri-engine.py log '{RULE}' --core rule")
    bimri.shell("python3 bimri-engine.py log 'A voucher is redeemed twice without the unique index.'")
    prompt = shlex.quote("Why is a voucher redeemed twice?")
    seen = agent(f"{CLAUDE} {prompt}", bash("python3 bimri-engine.py outcome success"))
    assert seen[-1].count(BRIEF) == 1
    assert seen[-1].count("without the unique index") == 1
    assert bimri.outcomes() == {"success": 1}
    assert bimri.open_runs() == []


def test_the_plugin_installs_and_behaves_as_init_user_does(bimri, agent, tmp_path):
    source = tmp_path / "the marketplace"
    shutil.copytree(REPO, source, ignore=shutil.ignore_patterns(".git", ".tools", "tests", "__pycache__", ".*_cache"))
    agent(f"claude plugin marketplace add {shlex.quote(str(source))} && claude plugin install bimri@bimri")
    command = users_command(bimri)
    steps = (f"log '{RULE}' --core rule", "outcome success")
    seen = agent(f"cd src && {CLAUDE} /bimri --allowedTools Bash", *(bash(f"{command} {step}") for step in steps))
    assert f"{command} log '" in seen[0]
    assert "BIMRI maintain" in seen[0]
    assert bimri.git("status", "--porcelain", "--ignored") == ""
    bimri("init", "--user")
    seen = agent(f"{CLAUDE} again")
    assert RULE in seen[0]
    assert seen[0].count(BRIEF) == 1
    assert bimri.outcomes() == {"success": 1, "unrecorded": 1}
    assert bimri.open_runs() == []


def test_codex_journals_from_inside_its_sandbox_which_opens_no_more_than_the_stores(bimri, agent):
    agent.set_up_codex()
    user, command, before = User(bimri.root), users_command(bimri), work_tree(bimri)
    bimri("init", "--user", "--client", "codex")
    steps = [
        f"{command} log '{RULE}' --core rule",
        f"{command} log 'Answer in British English.' --core pref --personal",
        f"cd / && {command} log 'From elsewhere.'",
        f"touch {shlex.quote(str(user.data / 'escaped'))}",
    ]
    seen = agent(f"{CODEX} 'Patch this for Walrus Ltd.'", *map(codex_shell, steps))
    assert f"{command} log '" in seen[0]
    assert "R001-E01 is in Tier 1" in seen[1]
    assert not (user.data / "escaped").exists()
    seen = agent(f"{CODEX} again", codex_shell(f"{command} recall 'From elsewhere'"))
    assert RULE in seen[0]
    assert "British English" in seen[0]
    assert "R001-E02" in seen[1].rpartition("recall 'From elsewhere'")[2]
    assert user.recall("Walrus") == ["R001-C01"]
    assert user.open_runs() == []
    assert work_tree(bimri) == before


def test_in_a_sandbox_that_leaves_the_stores_out_codex_is_told_the_remedy(bimri, agent):
    bimri("init", "--user", "--client", "codex")
    agent.set_up_codex()  # which replaces config.toml
    seen = agent(f"{CODEX} hi", codex_shell(f"{users_command(bimri)} log '{RULE}'"))
    assert "keep the memory in the project with `init .`" in seen[1]
    assert User(bimri.root).stores == []


def test_what_codex_itself_adds_to_its_settings_outlasts_remove(bimri, agent):
    bimri("init", "--user", "--client", "codex")
    agent("codex mcp add mine -- true")
    bimri("init", "--user", "--remove")
    assert bimri.read(bimri.home / ".codex/config.toml").strip() == '[mcp_servers.mine]\ncommand = "true"'
