"""Every command and every output that the docs and the agent's files show is real.

Each page is played from top to bottom in a small shop of its own. An `sh` block must succeed. In a `console` block a
line that starts with `$` is a command, one that starts with `>` is an event of EVENTS, and the lines under either are
what it prints, or what the agent is told. A line of three dots stands for any lines.
"""

import json
import re
import shlex
import subprocess
import sys

import pytest
from support import COMMAND, DAY, REPO, Project, engine

SKILLS = [REPO / "templates/bimri/SKILL.md", REPO / ".claude-plugin/skills/bimri/SKILL.md"]
PAGES = [*sorted(REPO.glob("*.md")), *sorted(REPO.glob("docs/*.md")), SKILLS[0]]
FOR_AGENTS = ("AGENTS.md", "BIMRI-PROTOCOL.md", "SKILL.md")  # these are read inside a conversation
TESTED_ELSEWHERE = ("tests/run", "claude plugin ", "claude mcp ")  # this very suite; the real client; see below

SHOP = {
    "labels.py": "class Label:\n    def render(self): ...\n",
    "rates.py": "RETRY_LIMIT = 25\n\n\ndef load_rates(): ...\n",
    "db/migrations/0001_orders.sql": "",
    "leaked.txt": "a leaked string\n",
    "docs/decisions/0001-queue.md": (
        "# Use a table as the job queue\n\nDate: 2026-03-02\n\n## Context\n\nWe run no broker.\n\n"
        "## Decision\n\nWorkers poll the jobs table.\n"
    ),
}

# The tests' launcher stands in for the project's copy of the engine, which Python would compile for every line.
PYTHON = f"""#!/bin/sh
if [ "$1" = bimri-engine.py ]; then shift; exec {shlex.join(COMMAND)} "$@"; fi
exec {shlex.quote(sys.executable)} "$@"
"""


def text_of(page):
    return (REPO / page).read_text(encoding="utf-8")


def fenced(page, *languages):
    """The page's code blocks in these languages, in order, each as (language, text)."""
    return re.findall(rf"(?ms)^```({'|'.join(languages)})\n(.*?)^```$", text_of(page))


def pages_with(*languages):
    return [pytest.param(page, id=page.name) for page in PAGES if fenced(page, *languages)]


def blocks(language):
    return [pytest.param(text, id=page.name) for page in PAGES for _, text in fenced(page, language)]


class Shop(Project):
    """~/shop under git, with a person or an agent at work in it."""

    def __init__(self, home):
        super().__init__(home / "shop", home)
        self.client, self.conversations = None, 0
        self.install("python3", PYTHON)
        for name, text in SHOP.items():
            self.write(name, text)
        self.write(home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
        self.git("init")

    def install(self, program, script):
        self.write(self.home / "bin" / program, script)
        (self.home / "bin" / program).chmod(0o755)

    def environment(self, extra=None):
        environment = super().environment(extra)
        environment["PATH"] = f"{self.home / 'bin'}:{environment['PATH']}"
        if self.client:
            environment.update(CLAUDE_PID=str(self.client.pid), CLAUDE_CODE_SESSION_ID=self.conversation)
        return environment

    @property
    def conversation(self):
        return f"conversation-{self.conversations}"

    def command(self, line):
        done = self.execute(["bash", "-c", f"exec 2>&1; {line}"], status=None)
        assert "internal error" not in done.stdout
        return done.stdout

    def event(self, name, **fields):
        told = self.hook(name, self.conversation, transcript_path=str(self.home / self.conversation), **fields)
        return told and told + "\n"

    def tool(self, name, given, answer=""):
        return self.event(
            "PostToolBatch", tool_calls=[{"tool_name": name, "tool_input": given, "tool_response": answer}]
        )

    def starts(self):
        self.is_killed()
        self.conversations += 1
        self.client = subprocess.Popen(["sleep", "600"])
        return self.event("SessionStart", source="startup")

    def asks(self, prompt):
        row = {"type": "user", "message": {"content": prompt}}
        self.append(self.home / self.conversation, json.dumps(row) + "\n")
        return self.event("UserPromptSubmit", prompt=prompt)

    def opens(self, path):
        return self.tool("Read", {"file_path": str(self / path)})

    def creates(self, path):
        self.write(path, "\n")
        return self.tool("Write", {"file_path": str(self / path), "content": "\n"})

    def changes_text(self, old, new, path):
        self.write(path, self.read(path).replace(old, new))
        return self.tool("Edit", {"file_path": str(self / path), "old_string": old, "new_string": new})

    def runs(self, command):
        """The reason for which the command is held back, or else what comes with its result."""
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        payload = {"hook_event_name": "PreToolUse", "session_id": self.conversation, "cwd": str(self.root), **call}
        denial = self("hook", stdin=json.dumps(payload))
        reason = denial and json.loads(denial)["hookSpecificOutput"]["permissionDecisionReason"] + "\n"
        return reason + self.tool("Bash", {"command": command}, reason)

    def fails(self, error):
        return self.tool("Bash", {"command": "make test"}, f"Exit code 1\n{error}")

    def ends(self):
        self.event("Stop")
        told = self.event("SessionEnd", reason="other")
        self.is_killed()
        return told

    def is_killed(self):
        if self.client:
            self.client.kill()
            self.client.wait()
        self.client = None
        return ""

    def waits(self, days):
        self.now += int(days) * DAY
        return ""

    def play(self, line):
        """What one line of a console block prints."""
        if line.startswith("$ "):
            return self.command(line[2:])
        for pattern, event in EVENTS.items():
            if match := re.fullmatch(pattern, line[2:]):
                return event(self, *match.groups())
        pytest.fail(f"{line!r} is none of the EVENTS")


EVENTS = {
    r"A conversation starts\.": Shop.starts,
    r'You ask: "(.*)"': Shop.asks,
    r"The agent opens (\S+)\.": Shop.opens,
    r"The agent creates (\S+)\.": Shop.creates,
    r"The agent changes (\S+) to (\S+) in (\S+)\.": Shop.changes_text,
    r'The agent runs "(.*)"(?: again)?\.': Shop.runs,
    r'A command fails: "(.*)"': Shop.fails,
    r"The conversation ends\.": Shop.ends,
    r"The client is killed\.": Shop.is_killed,
    r"(\d+) days pass\.": Shop.waits,
}


@pytest.fixture
def home_shop(tmp_path):
    shop = Shop(tmp_path / "home")
    shop("init")
    shop.git("add", "-A")
    shop.git("commit", "-m", "Open the shop")
    yield shop
    shop.is_killed()


def steps_of(block):
    """A console block as (line, what is shown under it)."""
    return re.findall(r"(?m)^([$>] .*)\n((?:(?![$>] ).*\n)*)", block)


VARYING = {  # a commit, a store's ID, a shared file's random part, a run's suffix
    r"\b[0-9a-f]{7}\b": "[0-9a-f]{7}",
    "k3f9x2m7q1zd": "[a-z0-9]{12}",
    "x2m7q1zd": "[a-z0-9]{8}",
    "k3f9": "[a-z][a-z0-9]{3}",
}


def is_shown_as(printed, shown):
    pattern = re.escape(shown).replace(re.escape("...\n"), r"(?:.*\n)*")
    for sample, any_such in VARYING.items():
        pattern = re.sub(sample, any_such, pattern)
    return re.fullmatch(pattern, printed)


@pytest.mark.parametrize("page", pages_with("sh", "console"))
def test_every_command_runs_and_prints_what_is_shown(home_shop, page):
    if page.name in FOR_AGENTS:
        home_shop.starts()
    for language, block in fenced(page, "sh", "console"):
        if language == "sh":
            lines = [line for line in block.split("\n") if not line.startswith(TESTED_ELSEWHERE)]
            home_shop.shell("\n".join(["set -e", *lines]), "bash")
            continue
        assert "".join(f"{line}\n{shown}" for line, shown in steps_of(block)) == block
        for line, shown in steps_of(block):
            printed = home_shop.play(line).replace(str(home_shop.home), "~")
            assert is_shown_as(printed, shown), f"{page.name} should show:\n{line}\n{printed}"


@pytest.mark.parametrize("shown", blocks("bimri-brief"))
def test_the_readmes_brief_is_real(home_shop, shown):
    home_shop.starts()
    home_shop.asks("Move the labels to the carrier's new API.")
    home_shop.log("Store all amounts as integer cents: floats lost a cent on 3% of invoices.", "--core", "decision")
    home_shop.log("Porting labels to API v2; printing is left.", "--hot")
    home_shop.log("Labels print too small; trying 203 dpi.")
    assert home_shop.starts() == shown


@pytest.mark.parametrize("lines", blocks("cron"))
def test_every_cron_line_runs(home_shop, lines):
    home_shop.install("claude", "#!/bin/sh\necho ran\n")
    home_shop.log("Something to curate.", "-i", 5)
    for line in lines.splitlines():
        printed = home_shop.shell(line.split(" ", 5)[5])
        assert ("ran\n" in printed) == ("claude" in line)
        assert home_shop.open_runs() == []


@pytest.mark.parametrize("flags", [[], ["--user"]], ids=["project install", "user install"])
def test_a_store_is_carried_to_another_machine_as_setup_md_says(home_shop, tmp_path, flags):
    home_shop.log("Never deploy on Fridays.", "--core", "rule")
    there = Shop(tmp_path / "other-home")
    there("init", "--user")
    there.execute(["cp", "-R", home_shop / "bimri.md", home_shop / ".bimri", "."])
    there("init", *flags)
    assert "R001-E01 Never deploy on Fridays." in there.hook("SessionStart", "s1", *flags)
    assert (there / "bimri.md").exists() == (not flags)


def mcp_servers():
    """The command that each client's configuration in docs/mcp.md starts."""
    found = dict(fenced("docs/mcp.md", "sh", "toml", "json"))
    cursor = json.loads(found["json"])["mcpServers"]["bimri"]
    codex = {name: json.loads(value) for name, value in re.findall(r"(?m)^(\w+) = (.*)", found["toml"])}
    return {
        "claude": shlex.split(found["sh"].partition(" -- ")[2]),
        "codex": [codex["command"], *codex["args"]],
        "cursor": [cursor["command"], *cursor["args"]],
    }


@pytest.mark.parametrize("client", ["claude", "codex", "cursor"])
def test_each_mcp_configuration_starts_a_server(home_shop, client):
    command = [word.replace("${workspaceFolder}", str(home_shop.root)) for word in mcp_servers()[client]]
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "brief"}}
    assert "BIMRI BRIEF R001" in home_shop.execute(command, stdin=json.dumps(request) + "\n").stdout


@pytest.mark.parametrize("text", blocks("bimri-hot"))
def test_hot_examples_parse(bimri, text):
    bimri.write("bimri.md", text)
    status = bimri.json("status")
    assert sum(status["tiers"].values()) == text.count("\n[")
    assert status["notices"] == []


@pytest.mark.parametrize("text", blocks("bimri-rules"))
def test_rule_examples_parse(bimri, text):
    bimri("start")
    bimri.write(".bimri/rules.md", text)
    bimri("start")
    status = bimri.json("status")
    assert status["rules"] == text.count("\n")
    assert status["notices"] == []


@pytest.mark.parametrize("text", blocks("bimri-log"))
def test_log_examples_parse(bimri, text):
    bimri.write(".bimri/log/R047.md", text)
    assert bimri.outcomes() == {"partial": 1}
    assert "\nlike this one." in bimri("recall", "R047-E01")


@pytest.mark.parametrize("text", blocks("bimri-archive"))
def test_archive_examples_parse(bimri, text):
    bimri.write(".bimri/archive/2026-07.md", text)
    assert "archived by R053: status:closed" in bimri("recall", "R047-E02")


@pytest.mark.parametrize("name", engine.COMMANDS)
def test_every_help_has_an_example_that_is_valid(name):
    example = re.search(r"example:\n  python3 bimri-engine.py ([^<]*)", engine.usage(name))[1]
    command, *rest = shlex.split(example)
    assert command == name
    engine.parse_arguments(engine.Options(name), rest)


# ---- The reference


def table(*rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n\n"


def command_table():
    rows = [(f"`{f'{name} {command.words}'.strip()}`", command.purpose) for name, command in engine.COMMANDS.items()]
    return table(("Command", "Does"), *rows)


def flag_table():
    rows = []
    for name, flag in engine.FLAGS.items():
        takers = [command for command in engine.COMMANDS if name in engine.COMMANDS[command].flags.split()]
        rows.append((f"`{f'{name} {flag.value}'.strip()}`", ", ".join(takers), flag.help.replace("<", r"\<")))
    return table(("Flag", "Commands", "Meaning"), *rows)


@pytest.mark.parametrize("generate", [command_table, flag_table])
def test_the_tables_of_commands_and_flags_are_the_engines(generate):
    if generate() not in text_of("docs/commands.md"):
        pytest.fail(f"docs/commands.md should have:\n\n{generate()}", pytrace=False)


def missing_from(page, names):
    return sorted(name for name in names if f"`{name}`" not in text_of(page))


@pytest.mark.parametrize("command", ["status", "recall P001", "history", "maintain", "doctor", "import"])
def test_every_json_key_is_documented(shop, command):
    answer = json.loads(shop(*command.split(), "--json", status=None))
    keys = answer[0] if isinstance(answer, list) else answer
    nested = keys["proposals"][0] if command == "maintain" else {}
    assert missing_from("docs/commands.md", [*keys, *nested]) == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        pytest.param("docs/commands.md", vars(engine.Settings()), id="settings"),
        pytest.param("docs/commands.md", re.findall(r'"(BIMRI_[A-Z]+)"', text_of(engine.ENGINE)), id="variables"),
        pytest.param("docs/curation.md", engine.PROPOSALS, id="proposals"),
        pytest.param("docs/mcp.md", engine.TOOLS, id="tools"),
        pytest.param("docs/setup.md", engine.EVERYDAY, id="allowed commands"),
        pytest.param("docs/architecture.md", [name.upper() for name in engine.REMARK_FIELDS], id="remarks"),
        pytest.param("docs/import.md", [place for place in engine.IMPORT_PLACES if "?" not in place], id="sources"),
    ],
)
def test_every_name_is_documented(page, names):
    assert missing_from(page, names) == []


def test_the_functions_that_the_architecture_page_follows_exist():
    routes = text_of("docs/architecture.md").partition("## Three routes")[2].partition("\n## ")[0]
    names = {name.rpartition(".")[2] for name in re.findall(r"`((?:[A-Z]\w+\.|[a-z]+_)[a-z_]+)`", routes)}
    assert sorted(names - set(re.findall(r"def (\w+)", text_of(engine.ENGINE)))) == []


@pytest.mark.parametrize("counted", ["places", "mechanisms"])
def test_the_architecture_pages_counts_are_those_of_its_lists(counted):
    heading = re.search(rf"(?ms)^### (\d+) {counted}\b.*?(?=^#)", text_of("docs/architecture.md"))
    assert len(re.findall(r"(?m)^\d+\. |\(\d+\)", heading[0])) == int(heading[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_engines_own_words_stay_on_the_architecture_page(page):
    prose = re.sub(r"`[^`\n]*`|\]\([^)]*\)", "", text_of(page))
    inner = re.findall(r"(?i)\b(?:the safe|gate|anchor|ledger|ruling|remark|door|fold|catalog|note run)s?\b", prose)
    assert inner == [] or page.name in ("architecture.md", "benchmarks.md")


@pytest.mark.parametrize(
    ("rule", "command", "is_held"),
    [
        (rule, command, column == 0)
        for rule, *cells in re.findall(r"(?m)^\| `--before '(.*?)'` \|(.*)\|(.*)\|$", text_of("docs/rules.md"))
        for column, cell in enumerate(cells)
        for command in re.findall(r"`(.*?)`", cell)
    ],
)
def test_a_rule_holds_back_the_commands_that_its_page_says(bimri, rule, command, is_held):
    bimri.log("Ask first.", "--before", rule)
    payload = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash"}
    assert ("deny" in bimri("hook", stdin=json.dumps({**payload, "tool_input": {"command": command}}))) == is_held


def test_the_changelog_opens_with_this_release():
    assert re.search(r"(?m)^## (\S+)", text_of("CHANGELOG.md"))[1] == engine.__version__


def headings_of(page):
    return [
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text_of(page))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not heading or heading in headings_of(target), heading


def test_the_readme_links_every_page():
    assert [page.name for page in REPO.glob("docs/*.md") if f"](docs/{page.name})" not in text_of("README.md")] == []


# ---- The agent's files


def test_the_two_skills_say_the_same():
    own, plugins = (text_of(skill).partition("\n## ")[2] for skill in SKILLS)
    assert plugins == own.replace("python3 bimri-engine.py", "BIMRI").replace("```sh", "```text")


def test_agents_md_is_short():
    assert len(text_of("AGENTS.md")) <= 2400


def test_agents_md_opens_with_how_to_get_a_brief():
    assert text_of("AGENTS.md").startswith("If no BIMRI BRIEF is in your context, run `python3 bimri-engine.py start`")


def test_claude_md_imports_agents_md():
    assert text_of("CLAUDE.md") == "@AGENTS.md\n"


def test_a_lone_engine_makes_the_store_that_the_templates_show(bimri):
    bimri.with_engine().shell("python3 bimri-engine.py log x")
    assert bimri.hot == text_of("templates/BIMRI-MEMORY.template.md")
    template = json.loads(text_of("templates/BIMRI-STATE.template.json"))
    assert json.loads(bimri.read(".bimri/state.json")) == {**template, "project_id": "project", "run_count": 1}
