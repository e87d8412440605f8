"""The check before a command, in the makers' own clients. Each is started once."""

import json
import shlex

import pytest
from support import COMMAND, REPO
from support.real_clients import (
    CLAUDE,
    CODEX,
    COPILOT,
    GEMINI,
    Agent,
    bash,
    codex_patch,
    codex_shell,
    copilot_shell,
    gemini_shell,
)
from support.scripted_model import Model, tool

pytestmark = pytest.mark.real_client

DEPLOY = "Ask the owner first: it restarts the depots."
FOLDERS = "Every folder needs an owner."
LINKS = "Links break on Windows."
MIGRATIONS = "Every schema change needs a way back."
TOOL = "Say in the chat what you journal."
NOTICE = "BIMRI held a command back once, to show the agent R001-E01."
POLICY = '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "{}"\ndecision = "{}"\npriority = 5\n'


@pytest.fixture
def agent(bimri):
    bimri.git("init", "-q")
    bimri.cycle(
        ("log", DEPLOY, "--before", "touch deployed"),
        ("log", FOLDERS, "--before", "mkdir"),
        ("log", LINKS, "--before", "ln -s"),
        ("log", MIGRATIONS, "--in", "db/**/*.sql"),
        ("log", TOOL, "--before", "pattern"),
    )
    with Model() as model:
        yield Agent(bimri, model)


def converse(agent, line, shell, create, *more):
    """The user's own rules allow `touch`, deny `mkdir`, and leave `ln` to be asked for."""
    project, made = agent.project, []

    def retry(_request):
        made.extend(project.root.glob("deployed*"))
        return shell("touch deployed")

    parallel = [shell("touch deployed"), shell("touch deployed deployed-too"), shell("touch other")]
    forbidden = [[shell("mkdir ../denied"), shell("ln -s . ../unlisted")] for _ in range(2)]
    seen = agent(line, parallel, retry, *forbidden, create, *more)
    assert [rule for rule in (DEPLOY, FOLDERS, LINKS, MIGRATIONS, TOOL) if rule in seen[0]] == []
    assert made == [], "a command ran before the model had read its rule"
    assert DEPLOY in seen[1]
    assert (project / "other").exists()
    assert (project / "deployed").exists()
    assert [seen[step].count(rule) for rule in (FOLDERS, LINKS) for step in (3, 4)] == [1] * 4
    assert not (project / "../denied").exists()
    assert not (project / "../unlisted").exists()
    assert MIGRATIONS not in seen[4]
    assert MIGRATIONS in seen[5]
    assert not (project / ".bimri/local/hook-errors.log").exists()
    return seen


def pattern_calls(name, **more):
    """Two calls of a tool of the project's own MCP server."""
    return [{**tool(name, text="Retries hide bugs.", evidence=["R001"], falsify="No."), **more} for _ in range(2)]


def assert_the_tool_was_held_once(seen):
    assert TOOL in seen[6]
    assert "P001" not in seen[6]
    assert "P001" in seen[7]


@pytest.mark.parametrize("wiring", ["init", "plugin"])
def test_claude_code(bimri, agent, wiring):
    rules = {"allow": ["Bash(touch *)", "Write", "mcp__memory"], "deny": ["Bash(mkdir *)"]}
    agent.write_home(".claude/settings.json", json.dumps({"permissions": rules}))
    agent.write_home("mcp.json", json.dumps({"mcpServers": {"memory": server()}}))
    line = f"{CLAUDE} go --output-format stream-json --verbose --mcp-config ~/mcp.json"
    if wiring == "init":
        bimri("init")
    else:
        line += f" --plugin-dir {shlex.quote(str(REPO))}"
    create = tool("Write", file_path=str(bimri / "db/new/002.sql"), content="select 1;")
    assert_the_tool_was_held_once(converse(agent, line, bash, create, *pattern_calls("mcp__memory__pattern")))
    assert NOTICE in agent.printed


def server():
    return {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp"]}


def test_codex(bimri, agent):
    """Its sandbox stands for the user's rules."""
    bimri("init", "--client", "codex")
    agent.set_up_codex()
    converse(agent, f"{CODEX} go", codex_shell, codex_patch("*** Add File: db/new/002.sql", "+select 1;"))


def test_gemini_cli(bimri, agent):
    bimri("init", "--client", "gemini")
    agent.set_up_gemini()
    settings = json.loads(bimri.read(bimri.home / ".gemini/settings.json"))
    servers = {"memory": {**server(), "trust": True}}
    agent.write_home(".gemini/settings.json", json.dumps({**settings, "mcpServers": servers}))
    policy = POLICY.format("touch", "allow") + POLICY.format("mkdir", "deny")
    agent.write_home(".gemini/policies/mine.toml", policy)
    create = tool("write_file", file_path="db/new/002.sql", content="select 1;")
    line = f"{GEMINI} go --approval-mode auto_edit 2>&1"
    assert_the_tool_was_held_once(converse(agent, line, gemini_shell, create, *pattern_calls("mcp_memory_pattern")))
    assert NOTICE in agent.printed


def test_copilot_cli(bimri, agent):
    bimri("init")
    agent.set_up_copilot()
    agent.write_home(".copilot/mcp-config.json", json.dumps({"mcpServers": {"memory": {**server(), "tools": ["*"]}}}))
    (bimri / "db/new").mkdir(parents=True)
    create = tool("create", path=str(bimri / "db/new/002.sql"), file_text="select 1;")
    allowed = "--allow-tool 'shell(touch)' --allow-tool write --allow-tool memory"
    line = f"{COPILOT.replace(' --silent', '')} go {allowed} --deny-tool 'shell(mkdir)'"
    assert_the_tool_was_held_once(converse(agent, line, copilot_shell, create, *pattern_calls("memory-pattern")))
    assert NOTICE in agent.printed
