"""The MCP server, through the official client package and the real Claude Code and Codex."""

import json
import shlex

import pytest
from support import COMMAND, REPO
from support.real_clients import CLAUDE, CLIENTS, CODEX, Agent
from support.scripted_model import Model, tool

pytestmark = pytest.mark.real_client

SERVER = [*COMMAND, "mcp"]
ENTRY = {"text": "Chose pnpm for workspaces.", "core": "decision"}


@pytest.fixture
def agent(bimri):
    bimri.git("init", "-q")
    bimri.now = None  # Codex would not pass the tests' clock on to a server
    with Model() as model:
        yield Agent(bimri, model)


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_official_client_in_both_protocol_generations(bimri, agent, mode, version):
    calls = json.dumps([["log", ENTRY], ["brief", {}]])
    agent(shlex.join(["node", str(REPO / "tests/clients/mcp_client.mjs"), str(CLIENTS.parent), mode, calls, *SERVER]))
    got = json.loads(agent.printed)
    assert got["version"] == version
    assert [tool["name"] for tool in got["tools"]] == "brief log recall mark pattern outcome maintain".split()
    assert "R001-E01 Chose pnpm" in got["answers"][1]
    assert bimri.outcomes() == {"unrecorded": 1}


@pytest.mark.parametrize("hooks", [False, True], ids=["alone", "beside hooks"])
@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_conversation_is_one_run_that_ends_normally(bimri, agent, client, hooks):
    if hooks:
        bimri("init", "--client", client)
    if client == "claude":
        line = f"{CLAUDE} hi --allowedTools mcp__bimri"
        step = tool("mcp__bimri__log", **ENTRY)
        agent(f"claude mcp add bimri -- {shlex.join(SERVER)}")
    else:
        line = f"{CODEX} -m scripted hi"  # a model that Codex does not know is offered the tools without a search
        step = {**tool("log", **ENTRY), "namespace": "mcp__bimri"}
        agent.set_up_codex()
        agent(f"codex mcp add bimri -- {shlex.join(SERVER)}")
        config = bimri.home / ".codex/config.toml"
        bimri.edit(config, "[mcp_servers.bimri]\n", '[mcp_servers.bimri]\ndefault_tools_approval_mode = "approve"\n')
    seen = agent(line, step)
    assert "R001-E01" in seen[-1]
    assert "Chose pnpm" in bimri.run_log("R001")
    assert bimri.outcomes() == {"unrecorded": 1}
    assert bimri.open_runs() == []
