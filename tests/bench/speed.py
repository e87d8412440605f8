"""CPU time of each hook and command as a multiple of `python -c pass`, with peak memory, in a clean venv.

    python3 tests/bench/speed.py [RUNS ...]        (default: 100 8760 87600)
    python3 tests/bench/speed.py --clone --steps --files

Each store is private, has 200 rules, and is in a git repository that `init` has wired. Hooks run as their client runs
them: the wired line, under `sh`. Every command is timed in turn with the baseline, and the medians are compared. The
first `recall`, `index` and `maintain` are timed once. A release that has no rules gets their texts as plain entries.

The three flags are cases that take minutes to set up, and each may be given a size. They report the longest time on the
clock too, since that is what a hook's timeout counts. Needs Linux or macOS, and pip's index for the build backend.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.history import WORDS, build, check_hooks, sentence
from bench.shop import print_table
from support import REPO, Project

RULES = 200
SMALL_STORE = 100  # runs, for the cases where something else is large
STEPS_A_PROMPT = 20
FILES_A_FOLDER = 100
SOURCES = {
    "labels.py": "def render_label():\n    pass\n",
    "quiet.py": "".join(f"def step_{n}():\n    return {n}\n\n\n" for n in range(100)),
    "area1/ruled.py": "pass\n",
}

# A child's peak memory starts from its parent's, so each command is started by this small process.
METER = """
import os, sys, time
began = time.monotonic()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
_, status, usage = os.wait4(pid, 0)
unit = 1 if sys.platform == "darwin" else 1024
print(f"\\n{status}", usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss * unit / 1e6)
"""


class Sample(NamedTuple):
    cpu: float
    clock: float
    megabytes: float


class Meter:
    """Times real processes in a project. What only sets a case up goes through the project itself, in this process."""

    def __init__(self, venv, project, rounds):
        self.python, self.installed = venv / "bin/python3", venv / "bin/bimri"
        self.project, self.rounds = project, rounds
        self.samples = defaultdict(list)
        self.environment = {"PATH": f"{venv / 'bin'}:/usr/bin:/bin"}

    def execute(self, *command, stdin="", **more):
        environment = self.project.environment({**self.environment, **more})
        done = subprocess.run(
            command, input=stdin, text=True, cwd=self.project.root, env=environment, capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, ""), done
        return done.stdout

    def measure(self, label, *command, **more):
        printed, _, figures = self.execute(self.python, "-S", "-c", METER, *command, **more).rstrip().rpartition("\n")
        status, *sample = map(float, figures.split())
        assert status == 0, label
        self.samples[label].append(Sample(*sample))
        return printed

    def __call__(self, *args, **more):
        self.measure("baseline", self.python, "-c", "pass")
        return self.measure(*args, **more)

    def wired_line(self, event, tool=""):
        groups = json.loads(self.project.read(".claude/settings.json"))["hooks"].get(event, [])
        for group in groups:
            if not tool or re.fullmatch(group.get("matcher") or ".*", tool):
                return group["hooks"][0]["command"]
        return None

    def hook(self, label, event, session, **fields):
        line, root = self.wired_line(event, fields.get("tool_name")), str(self.project.root)
        transcript = str(self.project.home / f"{session}.jsonl")
        payload = {"hook_event_name": event, "session_id": session, "cwd": root, "transcript_path": transcript}
        client = {"CLAUDE_PROJECT_DIR": root, "CLAUDE_PID": str(os.getpid())}
        return self(label, "/bin/sh", "-c", line, stdin=json.dumps({**payload, **fields}), **client)

    def results(self, clock=False):
        check_hooks(self.project)
        baseline = median(sample.cpu for sample in self.samples.pop("baseline"))
        rows = {"`python -c pass`": f"{1000 * baseline:.1f} ms"}
        for label, samples in self.samples.items():
            cpu, seconds, megabytes = zip(*samples)
            rows[label] = f"{median(cpu) / baseline:.1f}x, {median(megabytes):.0f} MB"
            if clock:
                rows[label] += f", {max(seconds):.2f} s"
        peak = max(sample.megabytes for samples in self.samples.values() for sample in samples)
        return {**rows, "The most memory that any of them took": f"{peak:.0f} MB"}


class Session:
    """One conversation's hooks, timed. Answers are checked, so that a silent failure cannot pass for speed."""

    def __init__(self, meter, id, rng):
        self.meter, self.id, self.rng = meter, id, rng

    def hook(self, label, event, **fields):
        return self.meter.hook(label, event, self.id, **fields)

    def start(self, label="SessionStart"):
        assert "BIMRI BRIEF" in self.hook(label, "SessionStart", source="startup")

    def prompt(self, label, text):
        return self.hook(label, "UserPromptSubmit", prompt=text)

    def tool(self, label, name, answer="", **given):
        call = {"tool_name": name, "tool_input": given, "tool_response": answer}
        return self.hook(label, "PostToolBatch", tool_calls=[call])

    def read(self, label, name):
        return self.tool(label, "Read", SOURCES[name], file_path=str(self.meter.project / name))

    def edit(self, label, name):
        path, words = str(self.meter.project / name), sentence(self.rng, 60)
        return self.tool(label, "Edit", file_path=path, old_string="pass", new_string=words)

    def before(self, label, command):
        return self.hook(label, "PreToolUse", tool_name="Bash", tool_input={"command": command}, tool_use_id=label)

    def command(self, label, *words):
        return self.meter(label, *words, CLAUDE_CODE_SESSION_ID=self.id)


def has_rules(project):
    return "--before" in project("log", "--help")


def add_rules(project, rng):
    """A third of each kind. Those before a command all name the program that the timed command runs."""
    scoped, commands = has_rules(project), []
    for number in range(RULES):
        scopes = [("--before", f"make target{number}"), ("--in", f"area{number}/**"), ("--when", sentence(rng, 6))]
        scope = scopes[number % len(scopes)] if scoped else ()
        commands.append(("log", sentence(rng), *scope))
    project.cycle(*commands, ("log", "render_label in labels.py must emit A6."))


def wire(meter, runs, rng):
    project = meter.project
    build(project.root, runs)
    for name, text in SOURCES.items():
        project.write(name, text)
    project.git("init")
    meter.execute(meter.installed, "init")
    meter.execute("git", "add", "-A")  # with no time limit, for the large repository
    meter.execute("git", "-c", "gc.auto=0", "commit", "-qm", "Start")
    add_rules(project, rng)


def one_conversation(session):
    meter, rng = session.meter, session.rng
    run = f"R{rng.randint(20, 70):03}"
    known = meter.project.run_log(run).split("\n")[2].split("] ")[-1]
    session.start()
    assert not session.read("A file read, with nothing to say", "quiet.py").strip()
    assert "A6" in session.read("A file read, with a reminder", "labels.py")
    assert f"{run}-E02" in session.prompt("A prompt, with a reminder", known)
    session.prompt("A prompt of twelve random words", sentence(rng, 12))
    session.prompt("A prompt of the commonest words", " ".join(WORDS[:20]))
    session.read("A file read, after a prompt", "area1/ruled.py")
    session.edit("An edit of 60 words", "labels.py")
    if has_rules(meter.project):
        assert not session.before("Before a command that matches nothing", "make test").strip()
        assert "deny" in session.before("Before a command that a rule holds back", "make target0")
    session.tool("A command that worked", "Bash", "ok", command="make test")
    session.tool("A command that failed", "Bash", f"Exit code 1\nError: {sentence(rng, 8)}", command="make test")
    forms = {"installed": [meter.installed], "copied script": [meter.python, "bimri-engine.py"]}
    for form, command in forms.items():
        session.command(f"`log`, {form}", *command, "log", sentence(rng))
        session.command(f"`log --hot`, {form}", *command, "log", sentence(rng), "--hot")
        session.command(f"`recall`, ten words, {form}", *command, "recall", sentence(rng, 10))
    meter("`status`, installed", meter.installed, "status")
    session.hook("Stop", "Stop")
    session.hook("SessionEnd", "SessionEnd")


def many_runs(meter, runs, rng):
    wire(meter, runs, rng)
    meter("First `recall`", meter.installed, "recall", sentence(rng, 10))
    meter("`index`", meter.installed, "index")
    meter("`maintain`, all five stages", meter.installed, "maintain")
    for number in range(meter.rounds):
        one_conversation(Session(meter, f"bench{number}", rng))
    assert not meter.project.open_runs()
    return meter.results()


def fresh_clone(meter, runs, rng):
    """A teammate's first conversations, in a store where each run has left a file."""
    origin = meter.project.wired("--shared")
    for number in range(runs):
        origin.session = f"agent{number}"
        origin.cycle(("log", sentence(rng)))
    origin.work(("log", "render_label in labels.py must emit A6."))
    origin.commit(SOURCES)
    meter.project = origin.clone(f"{origin.root.name}-clone")
    files = len(meter.project.git("ls-files", ".bimri").splitlines())
    for turn in ("first", "second"):
        session = Session(meter, turn, rng)
        session.start(f"The {turn} SessionStart")
        session.prompt(f"The {turn} prompt", sentence(rng, 12))
        assert "A6" in session.command(f"The {turn} `recall`", meter.installed, "recall", "render_label")
        session.hook(f"The {turn} SessionEnd", "SessionEnd")
    return {"Tracked files in the store": f"{files:,}", **meter.results(clock=True)}


def take_step(project, session, number, rng):
    """An untimed step, with its turn in the transcript. Each read and edit is of a new file."""
    if number % STEPS_A_PROMPT == 0:
        project.hook("Stop", session)
        project.hook("UserPromptSubmit", session, prompt=sentence(rng, 12))
    name = f"area{number % RULES}/step{number}.py"
    project.write(name, sentence(rng))
    tool, given = [
        ("Read", {"file_path": str(project / name)}),
        ("Edit", {"file_path": str(project / name), "old_string": ".", "new_string": sentence(rng)}),
        ("Bash", {"command": f"make step{number}"}),
    ][number % 3]
    use = {"type": "tool_use", "id": f"call-{number}", "name": tool, "input": given}
    turn = {"type": "assistant", "message": {"content": [use]}}
    project.append(project.home / f"{session}.jsonl", json.dumps(turn) + "\n")
    call = {"tool_name": tool, "tool_input": given, "tool_use_id": use["id"], "tool_response": "ok"}
    project.hook("PostToolBatch", session, tool_calls=[call])


def long_conversation(meter, steps, rng):
    """The same hooks, early and late in one conversation."""

    def time_hooks(when):
        for _ in range(meter.rounds):
            session.prompt(f"A prompt, {when}", sentence(rng, 12))
            session.read(f"A read, {when}", "quiet.py")
            session.edit(f"An edit, {when}", "labels.py")
            if has_rules(meter.project):
                session.before(f"Before a command, {when}", "make test")
            session.hook(f"Stop, {when}", "Stop")

    wire(meter, SMALL_STORE, rng)
    session = Session(meter, "long", rng)
    meter.project.session = session.id
    session.start()
    time_hooks("early")
    for number in range(steps):
        take_step(meter.project, session.id, number, rng)
    time_hooks("late")
    session.hook("SessionEnd", "SessionEnd")
    return meter.results(clock=True)


def large_repository(meter, files, rng):
    for number in range(files):
        name = f"area{number // FILES_A_FOLDER}/part{number}.py"
        meter.project.write(name, f"def handle_part{number}():\n    pass\n")
    wire(meter, SMALL_STORE, rng)
    for number in range(meter.rounds):
        one_conversation(Session(meter, f"bench{number}", rng))
        session = Session(meter, f"names{number}", rng)
        session.start()
        text = f"handle_part{number} in part{number}.py calls absent_name{number}. {sentence(rng)}"
        session.command("`log` that names a file and functions", meter.installed, "log", text)
        session.hook("SessionEnd", "SessionEnd")
    meter("`recall --about .`", meter.installed, "recall", "--about", ".")
    return meter.results(clock=True)


def install(venv):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "-q", REPO], check=True)
    return venv


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=int, help="sizes of store, 100 at least")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--clone", nargs="?", type=int, const=10_000, help="a fresh clone of so many shared runs")
    parser.add_argument("--steps", nargs="?", type=int, const=10_000, help="a conversation of so many steps")
    parser.add_argument("--files", nargs="?", type=int, const=200_000, help="a repository of so many files")
    options = parser.parse_args()
    if not (options.runs or options.clone or options.steps or options.files):
        options.runs = [100, 8760, 87600]
    return options


def main():
    options = read_options()
    with tempfile.TemporaryDirectory() as folder:
        venv = install(Path(folder, "venv"))

        def run(case, size):
            project = Project(Path(folder, f"{case.__name__}-{size}", "project"))
            return case(Meter(venv, project, options.rounds), size, random.Random(1))

        if options.runs:
            print_table({f"{runs:,} runs": run(many_runs, runs) for runs in options.runs})
        for case, size, heading in (
            (fresh_clone, options.clone, "A clone of {:,} shared runs"),
            (long_conversation, options.steps, "A conversation of {:,} steps"),
            (large_repository, options.files, "A repository of {:,} files"),
        ):
            if size:
                print()
                print_table({heading.format(size): run(case, size)})


if __name__ == "__main__":
    main()
