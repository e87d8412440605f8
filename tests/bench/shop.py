"""An imaginary shop's repository, and a scripted agent's conversations in it, for the scenario benchmarks.

The engine runs in this process. Its hooks get Claude Code's payloads, on file descriptor 0.
"""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.history import check_hooks, iso_time
from support import DAY, ENTRY_ID, T0, Project

MONDAY = T0 + 4 * DAY  # 2026-07-13, 09:00
CORE = [
    ("decision", "Chose integer cents for all stored amounts, because floats lost a cent on 3% of invoices."),
    ("rule", "Run make check before every commit; CI takes 25 minutes to say the same."),
    ("pref", "The owner wants small pull requests, each with one line on why."),
    ("rule", "Ask before adding a dependency."),
    ("fact", "Staging holds a masked copy of production, refreshed on Mondays."),
]
REQUESTS = [
    "Tidy up the {topic} code a little.",
    "Add the missing tests for {name}.",
    "The {topic} part feels slow. Profile it.",
    "Add type hints to {file}.",
    "Explain how {name} works.",
    "Review yesterday's change to the {topic}.",
    "Fix the lint warnings.",
    "Carry on where we stopped.",
    "Improve the logging around {name}.",
    "Update the docs on {topic}.",
]
NOTES = [
    "Split {name} into two functions; the tests still pass.",
    "Added {n} tests for the {topic}, mostly for {case}.",
    "Profiled {name}: {n} ms at the median, nearly all of it in {cost}.",
    "{team} reviewed the {topic} change and asked about {case}; answered in the pull request.",
    "Fixed a crash in {file} on {case}.",
    "Tried to speed up the {topic} by cutting down on {cost}; it gained {n} ms, so I reverted it.",
    "Renamed some locals in {file} and removed {n} lines of dead code.",
    "The docs on the {topic} now cover {case}.",
    "{team} reported odd behaviour of the {topic} with {case}; could not reproduce it on staging.",
    "{name} now logs how long it spends on {cost}.",
    "Walked {team} through the {topic}; the main question was {case}.",
    "A flaky {topic} test came down to {case}. It has passed {n} times in a row since.",
    "Type hints for {file} are in; they turned up a slip with {case}.",
    "Dashboard for the {topic} now charts {cost}, as {team} wanted.",
]
PLANS = [
    "Reworking how {name} handles {case}; the tests are left.",
    "Moving {cost} out of the {topic} request path; half done.",
    "Waiting for {team} to confirm what the {topic} should do with {case}.",
]
FILLERS = {
    "case": "empty input,very long names,a missing locale,duplicate submissions,leap days,slow connections,"
    "expired sessions,zero quantities,accented letters,concurrent edits,trailing spaces,a cold start".split(","),
    "cost": "serialisation,database queries,template rendering,network calls,validation,sorting,logging".split(","),
    "team": "Support Finance Marketing Legal Sales Design".split(),
}


@dataclass
class Constraint:
    module: "Module"
    trigger: str
    text: str
    cue: str = ""  # the later request, or error
    when: str = ""
    id: str = ""


@dataclass
class Module:
    file: str
    topic: str
    names: list
    constraints: list = field(default_factory=list)

    def source(self):
        form = "function {}() {{}}\n" if self.file.endswith(".js") else "def {}():\n    pass\n"
        return "".join(map(form.format, self.names))

    def phrase(self, forms, rng):
        fillers = {name: rng.choice(words) for name, words in FILLERS.items()}
        form, name = rng.choice(forms), rng.choice(self.names)
        return form.format(file=self.file, topic=self.topic, name=name, n=rng.randint(3, 60), **fillers)


def read_modules():
    modules = []
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            file, topic, names = line[3:].split(" | ")
            modules.append(Module(file, topic, names.split()))
        elif line.startswith("when | "):
            modules[-1].constraints[-1].when = line.removeprefix("when | ")
        elif line and not line.startswith("#"):
            modules[-1].constraints.append(Constraint(modules[-1], *line.split(" | ")))
    return modules


@cache
def tokenizer():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2")


def count_tokens(text):
    return len(tokenizer().encode(text).ids)


def ids_in(text):
    """The entries that a brief or a reminder has a line for."""
    return re.findall(rf"(?m)^ *({ENTRY_ID})\b", text)


def asks_in(brief):
    """Whatever a brief asks the agent to do: the items for judgment, and any other line that offers a `mark`."""
    told, _, judgment = brief.partition("JUDGMENT NEEDED:")
    return re.findall(r"(?m)^.* mark closed .*", told) + re.findall(r"(?m)^- (.*)", judgment)


def subject_of(ask):
    """The entry or the run that a brief asks about, if any."""
    found = re.search(rf"{ENTRY_ID}|R\d+", ask)
    return found[0] if found else ""


def print_table(columns):
    """A Markdown table, from {heading: {row: cell}}."""
    print("| | " + " | ".join(columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        cells = [str(column[row]) for column in columns.values()]
        print(f"| {row} | " + " | ".join(cells) + " |")


class Shop(Project):
    """A git repository with the shop's files, wired by `init`."""

    def __init__(self, root, cadence):
        super().__init__(root)
        self.now = MONDAY
        self.modules = read_modules()
        self.conversations = 0
        for module in self.modules:
            self.write(module.file, module.source())
        self.git("init")
        self("init", "--client", "claude", "--cadence", cadence)
        self.commit(message="Open the shop")

    @cached_property
    def instructions(self):
        return count_tokens(self.read("AGENTS.md"))

    def environment(self, extra=None):
        """Git goes by the simulated clock too."""
        date = iso_time(self.now)
        return super().environment({"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date, **(extra or {})})

    def check_hooks(self):
        check_hooks(self)


class Conversation:
    """One session of a client, which is a real process: a death is a kill."""

    def __init__(self, shop):
        shop.conversations += 1
        self.shop, self.session = shop, f"session-{shop.conversations}"
        self.client = subprocess.Popen(["sleep", "600"])
        self.environment = {"CLAUDE_PID": str(self.client.pid), "CLAUDE_CODE_SESSION_ID": self.session}
        self.transcript = shop.home / f"{self.session}.jsonl"
        self.typed, self.reminders = [], []
        self.brief = self.hook("SessionStart", source="startup")
        self.run = re.search(r"\bR\d{3}\w*", self.brief)[0]

    def hook(self, event, **fields):
        return self.shop.hook(event, self.session, env=self.environment, transcript_path=str(self.transcript), **fields)

    def hear(self, event, **fields):
        """An event that may bring reminders. Returns their IDs."""
        self.reminders.append(self.hook(event, **fields))
        return ids_in(self.reminders[-1])

    def transcribe(self, speaker, block):
        self.shop.append(self.transcript, json.dumps({"type": speaker, "message": {"content": [block]}}) + "\n")

    def ask(self, prompt):
        self.transcribe("user", {"type": "text", "text": prompt})
        return self.hear("UserPromptSubmit", prompt=prompt)

    def use_tool(self, name, given, response="", failed=False):
        id = f"call-{len(self.reminders)}"
        self.transcribe("assistant", {"type": "tool_use", "id": id, "name": name, "input": given})
        self.transcribe("user", {"type": "tool_result", "tool_use_id": id, "is_error": failed})
        call = {"tool_name": name, "tool_input": given, "tool_use_id": id, "tool_response": response}
        return self.hear("PostToolBatch", tool_calls=[call])

    def edit(self, module):
        comment = "//" if module.file.endswith(".js") else "#"
        self.shop.write(module.file, f"{module.source()}{comment} {self.session}\n")
        return self.use_tool("Edit", {"file_path": str(self.shop / module.file)})

    def fail(self, error):
        return self.use_tool("Bash", {"command": "make check"}, f"Exit code 2\n{error}", failed=True)

    def do(self, *args):
        """A command that the agent types. Returns the first word of the answer, which for `log` is the ID."""
        answer = self.shop(*args, env=self.environment)
        self.typed += [f"python3 bimri-engine.py {shlex.join(args)}", answer]
        return answer.split()[0]

    def finish(self, outcome, why):
        self.do("outcome", outcome, why)
        self.transcribe("assistant", {"type": "text", "text": why})
        self.hook("Stop")
        self.hook("SessionEnd", reason="other")
        self.die()

    def die(self):
        self.client.kill()
        self.client.wait()

    def reminded(self):
        return ids_in("\n".join(self.reminders))

    def tokens(self, reminders=True):
        """All that the memory adds to this context: instructions, brief, commands with their answers, reminders."""
        said = [self.brief, *self.typed, *(self.reminders if reminders else [])]
        return self.shop.instructions + count_tokens("\n".join(filter(None, said)))
