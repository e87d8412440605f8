"""Release 4.0: its engine from git history, a player for scripts written against it, and what their answers promise.

A script is a file in fixtures/release-4.0/, one shell command a line. `at TIME` sets the clock. Scripts and answers
spell IDs without a shared store's random suffix, which the player puts in and takes out.
"""

import itertools
import json
import re
import shlex
import subprocess
import sys

from support import FIXTURES, REPO, engine

COMMIT = "9a7df82"
PINNED = FIXTURES / "release-4.0"
STORES = ("private", "shared")
CLIENT_SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
SUFFIXED_ID = r"\b([RP]\d{3})[a-z][a-z0-9]{3}\b"
PRINTS_ID_FIRST = r"\bbimri (start|log|pattern)\b(?!.*--help)"

# Keys that keep their type, but whose value is wording, an estimate, or a position in a list that may grow.
LOOSE_KEYS = {"brief_tokens", "judgment", "notices", "done", "more", "problem", "fix", "n", "command"}
# The other kinds of proposal are matters of judgment, which a release may make stricter.
FIRM_PROPOSALS = {"merge", "contradict"}

PICK_PROPOSAL = """
import json, sys
proposals = json.load(sys.stdin)["proposals"]
print(next(p["n"] for p in proposals if p["kind"] == sys.argv[1] and sys.argv[2] in p["ids"]))
"""


def check_out_release(folder):
    """Unpack the release into `folder`. Returns the command that runs its engine, or None if git lacks it."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=REPO, capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return [sys.executable, str(folder / "tests" / "launch.py")]


def shell_functions(command):
    """What a script can call. `proposal STAGE KIND ID` prints the number of that proposal."""
    pick = shlex.join([sys.executable, "-c", PICK_PROPOSAL])
    return f"""
        bimri() {{ {shlex.join(command)} "$@"; }}
        proposal() {{ bimri maintain --json --stage "$1" | {pick} "$2" "$3"; }}
        git() {{ command git -c user.name=Test -c user.email=test@example.invalid "$@"; }}
    """


def with_suffixes(project, line):
    """`line`, with each ID spelled as this store spells it."""
    names = [path.name for path in project.root.glob(".bimri/log/*.md")]
    hot = project.hot if (project / "bimri.md").exists() else ""
    spelling = {found[1]: found[0] for found in re.finditer(SUFFIXED_ID, " ".join([*names, hot, project.archive]))}
    return re.sub(r"\b[RP]\d{3}\b", lambda found: spelling.get(found[0], found[0]), line)


def without_suffixes(text):
    return re.sub(SUFFIXED_ID, r"\1", text)


def answer_to(line, done):
    answer = {"run": line, "exit": done.returncode}
    printed = without_suffixes(done.stdout)
    if printed and "--json" in line:
        answer["json"] = json.loads(printed)
    elif done.returncode == 0 and re.search(PRINTS_ID_FIRST, line):
        answer["id"] = re.search(r"[RP]\d{3}(-E\d+)?|$", printed)[0]
    return answer


def play(project, script, *commands, store="private"):
    """Run a script, with the engines in `commands` taking turns line by line. Returns each line's answer."""
    turns = itertools.cycle(commands)
    environment = {"STORE": store, "CODEX_THREAD_ID": "script", "TZ": "UTC"}
    answers = []
    for line in (PINNED / f"{script}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("at "):
            project.now = engine.parse_time(line.removeprefix("at "))
        elif line and not line.startswith("#"):
            # The last `exit` keeps the shell from replacing itself with the command, as some shells would.
            program = "\n".join([shell_functions(next(turns)), with_suffixes(project, line), "exit $?"])
            done = project.execute(["sh", "-c", program], env=environment, status=None)
            answers.append(answer_to(line, done))
    return answers


def recorded(name):
    return json.loads((PINNED / "answers" / f"{name}.json").read_text(encoding="utf-8"))


def is_loose(key, holder, newly_written):
    """Whether only the type of this key's value is promised."""
    if key == "text" and "stage" in holder:
        return True
    if newly_written and key == "text":
        return "-C" in holder["id"]  # a capture's wording
    return key in LOOSE_KEYS or (newly_written and key == "line" and "file" in holder)


def promised(value, newly_written):
    """The part of a JSON value that later releases must keep."""
    if isinstance(value, list):
        return [promised(item, newly_written) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if is_loose(key, value, newly_written):
            kept[key] = type(item).__name__
        elif key == "alarms":
            kept[key] = len(item)
        elif key == "proposals":
            firm = [proposal for proposal in item if proposal["kind"] in FIRM_PROPOSALS]
            kept[key] = promised(firm, newly_written)
        else:
            kept[key] = promised(item, newly_written)
    return kept


def differences(old, new, where):
    """Each way in which `new` departs from `old`, other than by having more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from differences(old[key], new.get(key, "(missing)"), f"{where} .{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new)):
            yield from differences(old_item, new_item, f"{where} [{index}]")
    elif old != new or type(old) is not type(new):
        yield f"{where}: was {old!r}, is {new!r}"


def assert_as_released(answers, name, newly_written=True):
    """Hold answers to the recorded ones. Line numbers and captures count only in logs that the release wrote."""
    expected = recorded(name)
    assert [answer["run"] for answer in answers] == [answer["run"] for answer in expected], "run make.py"
    broken = []
    for old, new in zip(expected, answers):
        newly_written = newly_written or "id" in old  # from a script's first write on
        broken += differences(promised(old, newly_written), promised(new, newly_written), old["run"])
    assert not broken, "\n".join(broken)
