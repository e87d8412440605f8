"""Many conversations at once, through the wired hooks: does any lose its run, its outcome or an entry?

    python3 tests/bench/load.py [CONVERSATIONS [RUNS]]        (default: 40 8760)

They start on a backlog: a store of RUNS runs that has no search cache, and as many dead conversations as live ones,
each with an unread transcript of 10 MB. Exits 1 if anything is lost, or a hook takes over 2 s of CPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.history import build
from support import COMMAND, Project

ENTRIES = 2
CPU_LIMIT = 2  # seconds


class Conversation:
    """What Claude Code would do, with a sleeping process in its place."""

    def __init__(self, project, name):
        self.project, self.name = project, name
        self.client = subprocess.Popen(["sleep", "3600"])
        self.transcript = project.home / f"{name}.jsonl"
        self.wiring = json.loads(project.read(".claude/settings.json"))["hooks"]
        self.env = {"CLAUDE_PID": str(self.client.pid), "CLAUDE_CODE_SESSION_ID": name}
        self.costs = []  # of each hook: its event, CPU time and elapsed time
        self.entries = []

    def hook(self, event, **fields):
        line = self.wiring[event][0]["hooks"][0]["command"]
        payload = {"hook_event_name": event, "session_id": self.name, "transcript_path": str(self.transcript), **fields}
        env = {**self.env, "CLAUDE_PROJECT_DIR": str(self.project.root)}
        began = time.monotonic()
        with self.project.spawn("sh", "-c", line, env=env, stdin=subprocess.PIPE, stderr=subprocess.STDOUT) as hook:
            hook.stdin.write(json.dumps(payload))
            hook.stdin.close()
            told = hook.stdout.read()
            usage = os.wait4(hook.pid, 0)[2]
        self.costs.append((event, usage.ru_utime + usage.ru_stime, time.monotonic() - began))
        return told

    def command(self, *args):
        return self.project.execute([*COMMAND, *args], env=self.env, status=None).stdout

    def hold(self):
        self.brief = self.hook("SessionStart", source="startup")
        self.hook("UserPromptSubmit", prompt=f"Please port the labels of {self.name}.")
        for number in range(ENTRIES):
            self.entries.append(self.command("log", f"Step {number} of {self.name}.", "-i", "4").partition(" ")[0])
            self.hook("PostToolBatch", tool_calls=[{"tool_name": "Read", "tool_input": {"file_path": "AGENTS.md"}}])
        self.command("outcome", "success", self.name)
        self.hook("Stop")
        self.hook("SessionEnd")
        self.end()

    def end(self):
        self.client.kill()
        self.client.wait()

    def losses(self, runs):
        run = next((run for run in runs if run["why"] == self.name), None)
        if "BIMRI BRIEF" not in self.brief:
            yield f"{self.name} got no brief"
        if not run or run["outcome"] != "success":
            yield f"{self.name} lost its outcome"
        elif run["entries"] != self.entries:
            yield f"{self.name} wrote {self.entries}, and its run has {run['entries']}"


def leave_dead_conversations(project, count):
    row = json.dumps({"type": "user", "message": {"content": "Please do it. " * 20}}) + "\n"
    project.write(transcript := project.home / "long.jsonl", row * (10_000_000 // len(row)))
    dead = [Conversation(project, f"dead{number}") for number in range(count)]
    for conversation in dead:
        conversation.hook("SessionStart")
        os.link(transcript, conversation.transcript)
    for conversation in dead:
        conversation.end()


def converse(project, count):
    """Hold so many conversations at once. Returns what they lost, and what their hooks cost."""
    conversations = [Conversation(project, f"live{number}") for number in range(count)]
    try:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(Conversation.hold, conversations))
    finally:
        for conversation in conversations:
            conversation.end()
    project("start")  # closes the runs of hooks that could only leave word
    runs = project.json("history", "-n", 4 * count)
    losses = [loss for conversation in conversations for loss in conversation.losses(runs)]
    return losses, [cost for conversation in conversations for cost in conversation.costs]


def main(count=40, runs=8760):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "project"))
        build(project.root, runs)
        project.git("init", "-q")
        project("init")
        leave_dead_conversations(project, count)
        losses, costs = converse(project, count)
        errors = project / ".bimri/local/hook-errors.log"
        failures = errors.read_text().splitlines() if errors.exists() else []
    by_event = defaultdict(list)
    for event, *times in costs:
        by_event[event].append(times)
    print("| Hook | Calls | CPU, median | CPU, most | Elapsed, most |\n|---|---|---|---|---|")
    for event, samples in by_event.items():
        cpu, elapsed = zip(*samples)
        print(f"| {event} | {len(cpu)} | {median(cpu):.2f} s | {max(cpu):.2f} s | {max(elapsed):.1f} s |")
    print(f"\n{len(losses)} losses in {count} conversations.", *losses, *failures[-3:], sep="\n")
    return bool(losses) or max(cpu for _, cpu, _ in costs) > CPU_LIMIT


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
