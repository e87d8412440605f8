"""A project in a temporary folder, driven through the command line with an empty environment and a throwaway HOME."""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import launch

engine = launch.engine
REPO = Path(launch.ENGINE).parent
FIXTURES = REPO / "tests" / "fixtures"
COMMAND = [sys.executable, launch.__file__]
T0 = engine.parse_time("2026-07-09T09:00:00Z")
HOUR, DAY = 3600, 86400
ENTRY_ID = r"R\d{3,}(?:[a-z][a-z0-9]{3})?-E\d+"


def clean_environment(home):
    coverage = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}
    return {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(home), **coverage}


class Project:
    def __init__(self, root):
        self.root, self.now = Path(root), T0
        self.root.mkdir(parents=True, exist_ok=True)
        self.home = self.root.parent / "home"
        self.home.mkdir(exist_ok=True)

    def __truediv__(self, name):
        return self.root / name

    def environment(self, extra=None):
        clock = {"BIMRI_NOW": engine.iso_time(self.now)} if self.now else {}
        return {**clean_environment(self.home), **clock, **(extra or {})}

    def execute(self, command, stdin="", env=None, cwd=None, status=0, **more):
        done = subprocess.run(
            command,
            input=stdin,
            cwd=cwd or self.root,
            env=self.environment(env),
            capture_output=True,
            encoding="utf-8",
            timeout=120,
            **more,
        )
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done
        return done

    def __call__(self, *args, **more):
        """Run a command that must succeed, and return its output."""
        return self.execute([*COMMAND, *map(str, args)], **more).stdout

    def refused(self, *args, status=1, **more):
        return self.execute([*COMMAND, *map(str, args)], status=status, **more).stderr

    def json(self, *args, **more):
        return json.loads(self(args[0], "--json", *args[1:], **more))

    def spawn(self, *command, env=None, **more):
        more = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **more}
        return subprocess.Popen(command, cwd=self.root, env=self.environment(env), text=True, **more)

    def with_engine(self):
        shutil.copy(launch.ENGINE, self.root)
        return self

    def shell(self, line, shell="sh", **more):
        return self.execute([shell, "-c", line], **more).stdout

    def git(self, *args, **more):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "init.defaultBranch=main"]
        return self.execute(["git", *who, *map(str, args)], **more).stdout

    def hook(self, event, session="s1", *flags, env=None, **fields):
        payload = {"hook_event_name": event, "session_id": session, "cwd": str(self.root), **fields}
        told = self("hook", *flags, stdin=json.dumps(payload), env={"CLAUDE_PID": str(os.getpid()), **(env or {})})
        return told and json.loads(told)["hookSpecificOutput"]["additionalContext"]

    def log(self, text, *flags, **more):
        return self("log", text, *flags, **more).split()[0]

    def cycle(self, *commands, outcome="success", why="", hours=1):
        """One whole run, in this process for speed. Returns what each command printed."""
        steps = [("start",), *commands, ("outcome", outcome, why), ("close",)]
        printed = [call(self.root, *step, now=engine.iso_time(self.now)) for step in steps]
        self.now += hours * HOUR
        return printed

    def recall(self, *args):
        return [result["id"] for result in self.json("recall", *args)]

    def proposals(self, *args):
        return self.json("maintain", *args)["proposals"]

    def read(self, name):
        return (self / name).read_bytes().decode("utf-8", "surrogateescape")

    def write(self, name, text, mode="wb"):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        with open(self / name, mode) as file:
            file.write(text if isinstance(text, bytes) else text.encode())

    def append(self, name, text):
        self.write(name, text, "ab")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def configure(self, **settings):
        state = json.loads(self.read(".bimri/state.json")) if (self / ".bimri/state.json").exists() else {}
        self.write(".bimri/state.json", json.dumps({"bimri_version": "4.0", **state, **settings}, indent=2))
        return self

    def seed(self, tier1=(), tier2=(), tier3=()):
        tiers = enumerate((tier1, tier2, tier3), 1)
        self.write("bimri.md", "".join(f"## Tier {n}\n" + "".join(f"{line}\n" for line in t) + "\n" for n, t in tiers))

    @property
    def hot(self):
        return self.read("bimri.md")

    def tier(self, number):
        section = re.split(r"(?m)^#+ Tier \d.*$", self.hot)[number]
        return re.findall(r"(?m)^\[([RP]\d[\w-]*)\]", section)

    def line(self, id):
        return next(line for line in self.hot.split("\n") if line.startswith(f"[{id}]"))

    @property
    def archive(self):
        return "".join(self.read(path) for path in sorted(self.root.glob(".bimri/archive/*.md")))

    def run_log(self, run):
        return self.read(f".bimri/log/{run}.md")

    def outcomes(self):
        return {name: count for name, count in self.json("status")["outcomes"].items() if count}

    def open_runs(self):
        return self.json("status")["open_runs"]

    def files(self):
        """Every file but this machine's caches, to show that nothing changed."""
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in paths
            if not re.search(r"\.bimri/(local|index)|\.git/", str(path))
        }


def call(root, *args, now, session="in-process", **more):
    """The command line inside this process, for histories of hundreds of runs."""
    environment = {"BIMRI_ROOT": str(root), "BIMRI_NOW": now, "CODEX_THREAD_ID": session, **more}
    printed = io.StringIO()
    with mock.patch.dict(os.environ, environment, clear=True), contextlib.redirect_stdout(printed):
        status = engine.main([str(arg) for arg in args])
    assert status == 0, (args, printed.getvalue())
    return printed.getvalue()


def load_runs(root, runs, cadence="interactive"):
    """Write one closed log per run, as another v4 engine would have. Returns each ID's entry."""
    (root / ".bimri/log").mkdir(parents=True, exist_ok=True)
    loaded = {}
    for number, run in enumerate(runs, 1):
        lines = [f"# Run R{number:03} | {run['date']} | {cadence}"]
        for serial, entry in enumerate(run["entries"], 1):
            id = f"R{number:03}-E{serial:02}"
            loaded[id] = entry
            lines.append(f"[ID:{id}] [I:{entry.get('importance', 3)}] " + entry["text"].replace("\n", "\n  "))
        lines += [f"[OUTCOME:{run.get('outcome', 'success')}] {run.get('why', '')}"]
        lines += [f"[CLOSED:R{number:03} {run['date']}]\n"]
        (root / f".bimri/log/R{number:03}.md").write_text("\n".join(lines), encoding="utf-8")
    return loaded


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def needs(found, reason):
    """Skip for want of a tool, except in CI, where every test must run."""
    import pytest

    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found
