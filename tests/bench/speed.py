"""CPU time of each hook and command as a multiple of `python -c pass`, with peak memory, in a clean venv.

    python3 tests/bench/speed.py [RUNS ...]        (default: 100 8760 87600)

Each store is private, in a git repository that `init` has wired. Hooks run as their client runs them: the wired line,
under `sh`. Every command is timed in turn with the baseline, and the medians are compared. The first `recall`,
`index` and `maintain` are timed once. Needs Linux or macOS, and pip's index for the build backend.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from history import T0, WORDS, build, engine, sentence

REPO = Path(engine.__file__).parent
ROUNDS = 15

# A child's peak memory starts from its parent's, so each command is started by this small process.
METER = """
import os, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
_, status, usage = os.wait4(pid, 0)
unit = 1 if sys.platform == "darwin" else 1024
print(f"\\n{status}", usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6)
"""


class Meter:
    def __init__(self, venv, root):
        self.python, self.root = venv / "bin/python3", root
        self.samples = defaultdict(list)
        self.environment = {
            "BIMRI_NOW": engine.iso_time(T0),
            "HOME": str(root.parent / "home"),
            "PATH": f"{venv / 'bin'}:/usr/bin:/bin",
        }

    def execute(self, *command, stdin="", **more):
        environment = {**self.environment, **more}
        done = subprocess.run(command, input=stdin, text=True, cwd=self.root, env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, ""), done
        return done.stdout

    def measure(self, label, *command, **more):
        printed, _, figures = self.execute(self.python, "-S", "-c", METER, *command, **more).rstrip().rpartition("\n")
        status, seconds, megabytes = map(float, figures.split())
        assert status == 0, label
        self.samples[label].append((seconds, megabytes))
        return printed

    def __call__(self, *args, **more):
        self.measure("baseline", self.python, "-c", "pass")
        return self.measure(*args, **more)

    def hook(self, label, event, session, **fields):
        wiring = json.loads((self.root / ".claude/settings.json").read_text())
        line = wiring["hooks"][event][0]["hooks"][0]["command"]
        payload = json.dumps({"hook_event_name": event, "session_id": session, "cwd": str(self.root), **fields})
        return self(label, "/bin/sh", "-c", line, stdin=payload, CLAUDE_PROJECT_DIR=str(self.root))

    def results(self):
        baseline = median(seconds for seconds, _ in self.samples.pop("baseline"))
        rows = {"`python -c pass`": f"{1000 * baseline:.1f} ms"}
        for label, samples in self.samples.items():
            rows[label] = f"{median(s for s, _ in samples) / baseline:.1f}x, {median(mb for _, mb in samples):.0f} MB"
        return rows


def one_conversation(meter, installed, rng, session):
    """Each answer is checked, so that a hook that fails in silence cannot pass for a fast one."""

    def tool(label, name, answer, **given):
        call = {"tool_name": name, "tool_input": given, "tool_response": answer}
        return meter.hook(label, "PostToolBatch", session, tool_calls=[call])

    known = (meter.root / ".bimri/log" / f"R{rng.randint(20, 70):03}.md").read_text().split("\n")[2].split("] ")[-1]
    assert "BIMRI BRIEF" in meter.hook("SessionStart", "SessionStart", session, source="startup")
    meter.hook("A prompt, searched in vain", "UserPromptSubmit", session, prompt=sentence(rng, 12))
    meter.hook("A prompt of the commonest words", "UserPromptSubmit", session, prompt=" ".join(WORDS[:20]))
    assert "notes from" in meter.hook("A prompt, with a reminder", "UserPromptSubmit", session, prompt=known)
    assert not tool("A file read, with nothing to say", "Read", "", file_path=str(meter.root / "quiet.py")).strip()
    assert "A6" in tool("A file read, with a reminder", "Read", "", file_path=str(meter.root / "labels.py"))
    tool("A command that worked", "Bash", "ok", command="make test")
    tool("A command that failed", "Bash", f"Exit code 1\nError: {sentence(rng, 8)}", command="make test")
    for form, command in (("installed", [installed]), ("copied script", [meter.python, "bimri-engine.py"])):
        agent = {"CLAUDE_CODE_SESSION_ID": session}
        meter(f"`log`, {form}", *command, "log", sentence(rng), **agent)
        meter(f"`log --hot`, {form}", *command, "log", sentence(rng), "--hot", **agent)
        meter(f"`recall`, ten words, {form}", *command, "recall", sentence(rng, 10), **agent)
    meter("`status`, installed", installed, "status")
    meter.hook("Stop", "Stop", session)
    meter.hook("SessionEnd", "SessionEnd", session)


def one_store(venv, root, runs):
    build(root, runs)
    (root / "labels.py").write_text("def render_label():\n    pass\n")
    (root / "quiet.py").write_text("".join(f"def step_{n}():\n    return {n}\n\n\n" for n in range(100)))
    meter, installed, rng = Meter(venv, root), venv / "bin/bimri", random.Random(1)
    meter.execute("git", "init", "-q", "-b", "main")
    meter.execute(installed, "init")
    meter.execute("git", "add", "-A")
    meter.execute("git", "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "commit", "-qm", "Start")
    meter.execute(installed, "log", "render_label in labels.py must emit A6.")
    meter("First `recall`, which builds the cache", installed, "recall", sentence(rng, 10))
    meter("`index`", installed, "index")
    meter("`maintain`, all five stages", installed, "maintain")
    for number in range(ROUNDS):
        one_conversation(meter, installed, rng, f"bench{number}")
    assert not json.loads(meter.execute(installed, "status", "--json"))["open_runs"]
    return meter.results()


def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        venv = Path(folder, "venv")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        subprocess.run(
            [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "-q", REPO], check=True
        )
        columns = [one_store(venv, Path(folder, str(runs)), runs) for runs in sizes]
    print("| | " + " | ".join(f"{runs:,} runs" for runs in sizes) + " |\n|---" + "|---" * len(sizes) + "|")
    for label in columns[0]:
        print(f"| {label} | " + " | ".join(column[label] for column in columns) + " |")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 8760, 87600])
