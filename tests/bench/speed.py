"""CPU time of each command as a multiple of `python -c pass`, with peak memory, in a clean venv.

    python3 tests/bench/speed.py [RUNS ...]        (default: 100 8760 87600)

Every command is timed in turn with the baseline, and the medians are compared. `maintain` is timed once, since a
second pass has nothing new to see. Needs Linux or macOS, and pip's index for the build backend.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from history import T0, build, engine, sentence

REPO = Path(engine.__file__).parent
ROUNDS, SLOW_ROUNDS = 15, 3

# A child's peak memory starts from its parent's, so each command is started by this small process.
METER = """
import os, sys
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, 1, 0)])
_, status, usage = os.wait4(pid, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
"""


class Meter:
    def __init__(self, python, root):
        self.python, self.root, self.samples = python, root, defaultdict(list)

    def measure(self, label, *command, stdin="", **env):
        environment = {"BIMRI_NOW": engine.iso_time(T0), **env}
        meter = [self.python, "-S", "-c", METER, *map(str, command)]
        done = subprocess.run(meter, input=stdin, text=True, cwd=self.root, env=environment, capture_output=True)
        status, seconds, megabytes = map(float, done.stdout.split())
        assert (status, done.stderr) == (0, ""), done
        self.samples[label].append((seconds, megabytes))

    def __call__(self, *args, **more):
        self.measure("baseline", self.python, "-c", "pass")
        self.measure(*args, **more)

    def results(self):
        baseline = median(seconds for seconds, _ in self.samples.pop("baseline"))
        rows = {"`python -c pass`": f"{1000 * baseline:.1f} ms"}
        for label, samples in self.samples.items():
            rows[label] = f"{median(s for s, _ in samples) / baseline:.1f}x, {max(mb for _, mb in samples):.0f} MB"
        return rows


def one_store(venv, root, runs):
    build(root, runs)
    shutil.copy(REPO / "bimri-engine.py", root)
    python, rng = venv / "bin/python", random.Random(1)
    meter, script = Meter(python, root), [python, "bimri-engine.py"]
    for _ in range(SLOW_ROUNDS):
        (root / engine.CATALOG).unlink(missing_ok=True)
        meter("first `recall`, which builds the cache", *script, "recall", sentence(rng, 10))
        meter("`index`", *script, "index")
    meter("`maintain`, all five stages", *script, "maintain")
    for _ in range(ROUNDS):
        for form, command in (("installed", [venv / "bin/bimri"]), ("copied script", script)):
            session = {"CODEX_THREAD_ID": "bench"}
            meter(f"`start`, {form}", *command, "start", **session)
            meter(f"`log`, {form}", *command, "log", sentence(rng), **session)
            meter(f"`log --hot`, {form}", *command, "log", sentence(rng), "--hot", **session)
            meter(f"`close`, {form}", *command, "close", **session)
            for event in ("SessionStart", "SessionEnd"):
                payload = json.dumps({"hook_event_name": event, "session_id": "bench"})
                meter(f"`hook` {event}, {form}", *command, "hook", stdin=payload)
            meter(f"`status`, {form}", *command, "status")
            meter(f"`recall`, ten words, {form}", *command, "recall", sentence(rng, 10))
        meter("`--version`, copied script", *script, "--version")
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
