"""The MCP server, over its own pipes."""

import json
import signal
import subprocess

import pytest
from support import COMMAND


def call(tool, **arguments):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def serve(project, *messages, **more):
    """The responses of one server to these messages. Every line that it prints must be one."""
    lines = [message if isinstance(message, str) else json.dumps(message) for message in messages]
    return [json.loads(line) for line in project("mcp", stdin="\n".join(lines) + "\n", **more).splitlines()]


def said(response):
    return response["result"]["content"][0]["text"]


def ask(server, message):
    print(json.dumps(message), file=server.stdin, flush=True)
    return said(json.loads(server.stdout.readline()))


@pytest.fixture
def project(bimri):
    bimri.git("init", "-q")
    return bimri


def test_each_tool_does_what_its_command_does(project):
    answers = serve(
        project,
        call("brief"),
        call("log", text="--hot is text here, as is 茶.\nSecond line.", hot=True, importance=4, tags=["tea", "a b"]),
        call("recall", query="second line", limit=1),
        call("pattern", text="Retries hide bugs.", evidence=["R001-E01"], falsify="A retry fixes one."),
        call("mark", action="closed", ids=["R001-E01"]),
        call("maintain"),
        call("outcome", result="partial", why="Half done."),
        call("log", text="Answer briefly.", core="pref", personal=True),
    )
    assert [answer["result"]["isError"] for answer in answers] == [False] * 8
    assert said(answers[0]).startswith("=== BIMRI BRIEF R001")
    assert "--hot is text here, as is 茶." in said(answers[2])
    assert project.json("recall", "R001-E01")[0]["tags"] == ["tea", "a-b"]
    assert project.tier(2) == []
    assert project.tier(3) == ["P001"]
    assert project.outcomes() == {"partial": 1}
    assert project.recall("briefly", "--personal") == ["my:R001-E01"]
    assert project.git("status", "--porcelain") == ""


BAD_LINES = [
    ("{", -32700),
    ("[" * 100_000, -32700),
    ('{"id": NaN, "method": "ping"}', -32700),
    ("[]", -32600),
    ("5", -32600),
    ({"id": 1}, -32600),
    ({"id": 1, "method": "resources/list"}, -32601),
    ({"id": 1, "method": ["ping"]}, -32601),
    ({"id": 1, "method": "tools/call", "params": [1]}, -32602),
    ({"id": 1, "method": "ping", "params": {"_meta": {"io.modelcontextprotocol/protocolVersion": "1"}}}, -32022),
    (call("forget", ids=["R001-E01"]), -32602),
]
BAD_CALLS = [  # and what the answer must name
    (call("log"), "text"),
    (call("log", text=""), "text"),
    (call("log", text=5), "text"),
    (call("log", text="x", importance=9), "5"),
    (call("log", text="x", hot="yes"), "hot"),
    (call("log", text="x", root="elsewhere"), "root"),
    (call("log", text="x", when=[" "]), "when"),
    (call("log", text="x", before=["make; make deploy"]), "one command"),
    (call("log", text="x", **{"in": ["../*.py"]}), "../*.py"),
    (call("mark", action="closed", ids=["R001-E01"], unlock=True), "unlock"),
    (call("mark", action="closed", ids=["one"]), "one"),
    (call("recall", since="last tuesday"), "last tuesday"),
    (call("outcome", result="great"), "success"),
]


def test_a_bad_line_gets_an_error_and_the_server_goes_on(project):
    unanswered = ["", {"method": "notifications/initialized"}, {"id": 7, "result": {}}]
    *errors, last = serve(project, *unanswered, *(line for line, _ in BAD_LINES), {"id": 0, "method": "ping"})
    assert [error.get("error", {}).get("code") for error in errors] == [code for _, code in BAD_LINES]
    assert last == {"jsonrpc": "2.0", "id": 0, "result": {}}


def test_a_bad_argument_is_the_tools_error_so_that_the_model_reads_it(project):
    answers = serve(project, *(message for message, _ in BAD_CALLS))
    assert [answer["result"]["isError"] for answer in answers] == [True] * len(BAD_CALLS)
    assert [said(answer) for answer, (_, named) in zip(answers, BAD_CALLS) if named not in said(answer)] == []
    assert "[ID:" not in project.run_log("R001")


def test_it_agrees_only_to_versions_that_it_speaks_in_full(project):
    """A server of 2025-03-26 must take batches."""
    agreed = {"2024-11-05": "2024-11-05", "2025-03-26": "2025-11-25", "2025-06-18": "2025-06-18", "9": "2025-11-25"}
    answers = serve(project, *({"id": v, "method": "initialize", "params": {"protocolVersion": v}} for v in agreed))
    assert {answer["id"]: answer["result"]["protocolVersion"] for answer in answers} == agreed


def test_rules_are_written_and_marked_with_their_scopes(project):
    scope = {"when": ["release", "ship"], "in": ["db/*.{sql,py}"], "before": ["psql -c 'drop a, b'", "make deploy"]}
    listed, logged, _, marked = serve(
        project,
        {"id": 1, "method": "tools/list"},
        call("log", text="Ask first.", **scope),
        call("log", text="Tag from main."),
        call("mark", action="rule", ids=["R001-E02"], before="git tag"),
    )
    takes = [
        tool["name"] for tool in listed["result"]["tools"] if scope.keys() <= tool["inputSchema"]["properties"].keys()
    ]
    assert takes == ["log", "mark"]
    assert said(logged).startswith("R001-E01 is a rule")
    assert "before git tag" in said(marked)
    assert [found["scope"] for found in project.json("recall", "R001-E01", "R001-E02")] == [
        scope,
        {"before": ["git tag"]},
    ]


def test_text_past_the_limit_is_refused(project):
    (answer,) = serve(project, call("log", text="x" * 70_000))
    assert answer["result"]["isError"]
    assert "64 KB" in said(answer)


def test_empty_arguments_count_as_absent_and_advice_names_no_script(project):
    steps = [call("log", text=f"Porting labels to v2; {rest} left.", hot=True, key="") for rest in ("tests", "docs")]
    assert said(serve(project, *steps)[1]).endswith('": mark closed R001-E01')


def test_half_a_character_does_not_spoil_the_store(project):
    logged, found = serve(project, call("log", text="Oolong \ud83c is stocked."), call("recall", query="oolong"))
    assert said(logged).startswith("R001-E01")
    assert "is stocked" in said(found)


def test_ids_of_two_stores_in_one_list_supersede_nothing(project):
    own, personal = project.log("Use pnpm.", "--core", "rule"), project.log("Be brief.", "--core", "pref", "--personal")
    (answer,) = serve(project, call("log", text="Changed.", supersedes=[own, personal]))
    assert "two stores" in said(answer)
    assert "Be brief." in project("start")


def test_a_refusal_names_a_personal_id_as_one(project):
    project.log("Be brief.", "--personal")
    (answer,) = serve(project, call("mark", action="closed", ids=["my:R001-E09"]))
    assert "my:R001-E09" in said(answer)


def test_a_locked_line_cannot_be_changed(project):
    id = project.log("Never deploy on Fridays.", "--core", "rule", "--locked")
    serve(project, call("mark", action="closed", ids=[id]), call("log", text="Deploy any day.", supersedes=[id]))
    assert project.tier(1) == [id]


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [(None, "unrecorded"), (signal.SIGTERM, "unrecorded"), (signal.SIGINT, "unrecorded"), (signal.SIGKILL, "overflow")],
)
def test_only_a_killed_server_overflows(project, ending, outcome):
    with project.spawn(*COMMAND, "mcp", stdin=subprocess.PIPE) as server:
        ask(server, call("log", text="Did it."))
        assert project.open_runs() == ["R001"]
        if ending:
            server.send_signal(ending)
            server.wait()
    project("start")
    assert project.outcomes() == {outcome: 1}


def test_it_joins_the_hooks_run_and_leaves_it_open(project):
    project.hook("SessionStart", source="startup")
    brief, logged = serve(project, call("brief"), call("log", text="Did it."))
    assert said(brief).startswith("=== BIMRI BRIEF R001")
    assert said(logged).startswith("R001-E01")
    assert project.open_runs() == ["R001"]


def test_it_follows_the_hooks_into_the_next_conversation_and_holds_no_lock(project):
    project.hook("SessionStart", source="startup")
    with project.spawn(*COMMAND, "mcp", stdin=subprocess.PIPE, env={"CLAUDE_CODE_SESSION_ID": "s1"}) as server:
        assert ask(server, call("log", text="Before.")).startswith("R001-E01")
        project.hook("SessionEnd", reason="clear")
        project.hook("SessionStart", "s2", source="clear")
        assert ask(server, call("log", text="After.")).startswith("R002-E01")


@pytest.mark.parametrize("place", ["a bare folder", "home"])
def test_a_folder_that_is_no_project_gets_no_store(bimri, place):
    folder = bimri.home if place == "home" else bimri.root
    (bimri.home / "README.md").touch()
    (answer,) = serve(bimri, call("log", text="x"), cwd=folder)
    assert answer["result"]["isError"]
    assert "--root" in said(answer)
    assert not (folder / ".bimri").exists()


def test_a_server_that_is_never_called_makes_no_store(project):
    serve(project, {"id": 1, "method": "tools/list"})
    assert not (project / ".bimri").exists()
