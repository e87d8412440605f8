"""Coverage-guided fuzzing of the engine's parsers, starting from the fixtures.

    pip install atheris pytest
    python3 tests/bench/fuzz.py TARGET [SECONDS]        (default: 180)

The targets are the checks of tests/support/parser_checks.py: hot, rules, log, decisions, shared, old, markdown, export,
remark, glob, shell, transcript, mcp, git and hook. A failing input is left in the current folder as crash-*; once it is
mended, shrink it by hand and add it to tests/grammar/test_any_bytes.py.
"""

import gc
import json
import random
import sys
import tempfile
from pathlib import Path
from types import FunctionType

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
from grammar.test_round_trips import PIECES
from runs.test_capture import codex_call, reply, tool, user
from support import FIXTURES, engine
from support.parser_checks import CHECKS, GIT_FILES, NOTE

WORDS = ["\r\n", "²", "٣", "İ", "\\ud800", "null", "[]", "{}", "[PATTERN]", "[obs:", "[ev:", "[L:", "restored:"]
WORDS += ["---\n", "date: ", "0001-01-01", "9999-12-31", "ref: ", "refs/heads/", "@", "%", "\0", "\x1b[0m"]
VALUES = [None, True, 0, -1, 10**30, 1.5, float("inf"), "", " ", "\0", "\ud800", "-", "R001-E01", "x" * 300, [], {}]
MAX_INPUT = 800  # bytes


def codex(kind, **fields):
    return {"type": "event_msg", "payload": {"type": "item_completed", "item": {"type": kind, **fields}}}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def tool_call(name, **arguments):
    return request("tools/call", name=name, arguments=arguments)


def event(name, **fields):
    return {"hook_event_name": name, "session_id": "s", "transcript_path": "t.jsonl", **fields}


FAILED = {"tool_input": {"command": "cd . && cat up.py"}, "tool_response": f"Exit code 1\nError: {NOTE}"}
DOCUMENTS = {
    "transcript": [
        user("Fix it."),
        *tool("1", "Edit", file_path="a.py"),
        *tool("2", "Bash", True, command="make"),
        reply("Done."),
        user("Summary: x", isCompactSummary=True),
        {"type": "attachment", "attachment": {"type": "max_turns_reached"}},
        codex("UserMessage", content=[{"text": "Fix it."}]),
        codex("AgentMessage", content=[{"text": "Done."}]),
        codex("CommandExecution", id="call_1", command=["sh", "-c", "make"], exit_code=2),
        *codex_call("call_2", "touch /a", 1),
        codex("FileChange", status="completed", changes={"a.py": {}}),
        {"type": "event_msg", "payload": {"type": "task_complete", "error": {"message": "Overloaded"}}},
    ],
    "export": [
        {"type": "entity", "name": "Shop", "entityType": "project", "observations": ["2026-01-02 Uses cents."]},
        {"type": "relation", "from": "Shop", "relationType": "uses", "to": "Redis"},
        {"observations": [{"title": "Tax", "content": "Rounds.", "project": "shop", "created_at": "2026-01-02"}]},
        {"type": "failure", "description": "It hung.", "resolution": "Retry.", "tags": ["ci"], "date": "2 May 2026"},
    ],
    "mcp": [
        request("initialize", protocolVersion="2025-06-18"),
        request("tools/list", _meta={f"{engine.MCP_META}protocolVersion": engine.MCP_VERSION}),
        tool_call("brief"),
        tool_call("log", text="Keep up.py small.", importance=4, hot=True, tags="a,b", supersedes=["R001-E01"]),
        tool_call("log", text="pnpm", key="manager", core="fact", about="up.py"),
        tool_call("recall", query="upload", limit=3, since="2026-01-01", about="up.py"),
        tool_call("mark", action="used", ids=["R001-E01"]),
        tool_call("pattern", text="Retries hide bugs.", evidence=["R001-E01"], falsify="One does not."),
        tool_call("outcome", result="partial", why="Half done."),
        tool_call("maintain", dismiss=["all"]),
    ],
    "hook": [
        event("SessionStart", source="resume"),
        event("SubagentStart", agent_id="a"),
        event("UserPromptSubmit", prompt="Why must retry_upload stay idempotent?"),
        event("PostToolBatch", tool_calls=[{"tool_input": {"file_path": "up.py"}}, FAILED]),
        event("PostToolUse", tool_use_id="call_1", **FAILED),
        event("PreToolUse", tool_name="Bash", tool_input={"command": "cd . && make deploy"}),
        event("Stop"),
        event("SessionEnd", reason="error"),
    ],
}
FILES = {
    "hot": "v4-store/bimri.md",
    "log": "v4-store/.bimri/[al]*/*.md",
    "old": "v3-*/**/*.md",
    "markdown": "imports/**/*.md",
}
REMARKS = [
    "<!-- [BEGAN:topic@0123456789ab@fresh] -->\n<!-- [CAUSE:stderr] It broke. -->\n",
    "[ID:R001-E01] [I:3] Text.\n<!-- [FOR:R001-E01] [ON:topic@0123456789ab] [ANCHORS:up.py@src/up.py] -->\n",
    "<!-- [DONE:R002] -->\n",
]
DECISIONS = [
    "[ID:R002k3f9-E01] [I:4] [KEY:db] Use cents.\n[STANDS:R002k3f9-E01] [REV:1] [TIER:1] [STATUS:rule] [TAGS:locked]\n",
    "[STANDS:R001-E01] [REV:2] [TIER:4] [WHEN:tax; sum] [IN:db/**] [BEFORE:make x] [AT:2026-07-02T09:00:00Z] Words.\n",
    "[STANDS:R001-E01] [REV:1] [F:R001] [L:R002] [I:2]\n[STANDS:R001-E01] [REV:1] [LEFT:superseded:R002k3f9-E01]\n",
    "[STANDS:P001] [REV:1] [TIER:3] [OBS:1] [EV:R001] Idea. | Falsify: No.\n[COUNTED:P001] [EV:R002]\n",
    "[STANDS:R001-E01] [LEFT:decayed:0.1] [AUTO:decay]\n[USED:R001-E01]\n[REDACTED:R001-E02] <forgotten>\n",
    "<!-- [AUTHOR:Ann] -->\n<!-- [JOB:wrapper] -->\n[OUTCOME:fail] It broke.\n[CLOSED:R002k3f9 2026-07-02]\n",
]
TEXTS = {
    "decisions": DECISIONS,
    "shared": DECISIONS + REMARKS,
    "rules": ["[R001-E01] [I:4] [when: tax; sum] [in: db/**] [before: make x] [locked] Text.\n- [in: a/*] More.\n"],
    "glob": ["src/**/*.{ts,tsx}\nsrc/app/[id]/page.tsx", "te?t_[a-z]*.py\ntests/test_a.py"],
    "shell": ["cd x && A=1 git -C y push 'a b' 2>&1 | tee f", 'cat >f <<E\nrm x\nE\nsudo sh -c "sed -i s/a/b/ f" # no'],
}


def prefix_of(target, rng):
    """A hook's input opens with a byte that chooses the client."""
    return bytes([rng.randrange(3)]) if target == "hook" else b""


def seeds(target):
    """Small pieces mutate best, so each file is cut into stretches of a few lines."""
    if target in DOCUMENTS:
        return [prefix_of(target, random) + json.dumps(document).encode() + b"\n" for document in DOCUMENTS[target]]
    if target in FILES:
        files = [path.read_bytes().split(b"\n") for path in FIXTURES.glob(FILES[target])]
        return [b"\n".join(lines[at : at + 6]) for lines in files for at in range(0, len(lines), 4)]
    if target == "git":
        return [bytes([number]) + text.encode() for number, text in enumerate(GIT_FILES.values())]
    return [text.encode() for text in TEXTS.get(target, REMARKS)]


def mutate_value(value, rng):
    """A JSON value with one part changed."""
    if value and isinstance(value, (dict, list)) and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutate_value(value[key], rng)
        return value
    if isinstance(value, str) and rng.random() < 0.5:
        at = rng.randint(0, len(value))
        return value[:at] + rng.choice(PIECES + WORDS + ["\ud800"]) + value[at:]
    return rng.choice([*VALUES, [value], {"text": value}])


def json_mutator(target):
    """Most changes to its bytes leave no JSON, so three times in four a value is changed instead."""

    def mutate(data, size, seed):
        rng = random.Random(seed)
        prefix = prefix_of(target, rng)
        try:
            document = json.loads(data[len(prefix) :])
        except ValueError:
            document = None
        if document is None or rng.random() < 0.25:
            return atheris.Mutate(data, size)
        return (prefix + json.dumps(mutate_value(document, rng)).encode() + b"\n")[:size]

    return mutate


def instrument_engine():
    """Instrumenting every module that is loaded would take longer than a short run."""
    for function in gc.get_objects():
        if isinstance(function, FunctionType) and function.__code__.co_filename == engine.__file__:
            atheris.instrument_func(function)


def main(target, seconds=180):
    instrument_engine()
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, seed in enumerate(seeds(target)):
            (corpus / str(number)).write_bytes(seed)
        words.write_text("".join('"' + "".join(f"\\x{b:02x}" for b in w.encode()) + '"\n' for w in PIECES + WORDS))
        flags = [f"-max_total_time={seconds}", f"-max_len={MAX_INPUT}", "-timeout=5", f"-dict={words}"]
        more = {"custom_mutator": json_mutator(target)} if target in DOCUMENTS else {}
        atheris.Setup([sys.argv[0], str(corpus), *flags], lambda data: CHECKS[target](data, Path(folder)), **more)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
