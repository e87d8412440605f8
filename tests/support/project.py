"""The driver: a project in a temporary folder, used with an empty environment and a throwaway HOME.

A command runs inside this process, and finds its store from the working directory as a typed one does. Where the
process is the point, pass `real=True`, or give `COMMAND` to `execute`, `shell` or `spawn`.
"""

import json
import os
import subprocess

from .commands import COMMAND, clean_environment, engine, run_in_process
from .folder import Folder

T0 = engine.parse_time("2026-07-09T09:00:00Z")
HOUR, DAY = 3600, 86400
ALWAYS_REAL = ("run", "mcp")  # these take over their process's signals and streams


def checked(done, status):
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done
    return done


class Project(Folder):
    """With a `session`, commands come from an agent in that conversation. Without, they come from a person."""

    def __init__(self, root, home=None, session=""):
        super().__init__(root)
        self.now, self.session, self.events = T0, session, 0
        self.home = home or self.root.parent / "home"
        self.home.mkdir(exist_ok=True)

    def at(self, path):
        """Another folder beside this one, with the same user, clock and session."""
        other = Project(self.root.parent / path, self.home, self.session)
        other.now = self.now
        return other

    def environment(self, extra=None):
        clock = {"BIMRI_NOW": engine.iso_time(self.now)} if self.now else {}
        return {**clean_environment(self.home), **clock, **(extra or {})}

    # ---- Commands

    def attempt(self, *args, stdin="", env=None, cwd=None, session=None, status=None, real=False):
        """Run a command, and return its `returncode`, `stdout` and `stderr`."""
        args = [str(arg) for arg in args]
        if session is None:
            session = self.session
        if session:
            env = {"CODEX_THREAD_ID": session, **(env or {})}
        if real or (args and args[0] in ALWAYS_REAL):
            return self.execute([*COMMAND, *args], stdin, env, cwd, status)
        return checked(run_in_process(args, stdin, cwd or self.root, self.environment(env)), status)

    def __call__(self, *args, status=0, **more):
        """Run a command that must succeed, and return its output."""
        return self.attempt(*args, status=status, **more).stdout

    def refused(self, *args, status=1, **more):
        return self.attempt(*args, status=status, **more).stderr

    def json(self, *args, **more):
        return json.loads(self(args[0], "--json", *args[1:], **more))

    def log(self, text, *flags, **more):
        return self("log", text, *flags, **more).split()[0]

    def cycle(self, *commands, outcome="success", why="", hours=1):
        """One whole run of an agent. Returns what each command printed."""
        steps = [("start",), *commands, ("outcome", outcome, why), ("close",)]
        printed = [self(*step, session=self.session or "agent") for step in steps]
        self.now += hours * HOUR
        return printed

    def work(self, *commands, hours=1):
        """One whole run that ends well. Returns its brief."""
        return self.cycle(*commands, hours=hours)[0]

    def recall(self, *args):
        return [result["id"] for result in self.json("recall", *args)]

    def text_of(self, id):
        return self.json("recall", id)[0]["text"]

    def labels(self, id):
        return self.json("recall", id)[0]["labels"]

    def proposals(self, *args):
        return self.json("maintain", *args)["proposals"]

    def outcomes(self):
        return {name: count for name, count in self.json("status")["outcomes"].items() if count}

    def open_runs(self):
        return self.json("status")["open_runs"]

    # ---- Real processes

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
        return checked(done, status)

    def shell(self, line, shell="sh", **more):
        return self.execute([shell, "-c", line], **more).stdout

    def spawn(self, *command, env=None, **more):
        more = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **more}
        return subprocess.Popen(command, cwd=self.root, env=self.environment(env), text=True, **more)

    # ---- Git

    def git(self, *args, **more):
        return self.execute(["git", *map(str, args)], **more).stdout

    def commit(self, files=None, message="Work"):
        for name, text in (files or {}).items():
            self.write(name, text)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)

    def under_git(self, files, private=True):
        """Make it a repository whose first commit has these files. Nothing is wired."""
        self.git("init")
        self.append(".git/info/exclude", "/bimri.md\n/.bimri/\n" * private)
        self.commit(files)
        return self

    def wired(self, *flags):
        """Make it a repository, with BIMRI wired and committed."""
        self.git("init", "-q")
        self("init", *flags)
        self.commit()
        return self

    def clone(self, name):
        self.git("clone", "-q", ".", self.root.parent / name)
        return self.at(name)

    def worktree(self, name, *words):
        self.git("worktree", "add", "-q", self.root.parent / name, *words)
        return self.at(name)

    def pull(self, other):
        other.commit()
        self.commit()
        self.git("pull", "-q", "--no-rebase", "--no-edit", other.root, "main")

    def changes(self):
        return self.git("status", "--porcelain", "-uall")

    # ---- Hooks, with Claude Code's payloads

    def hook(self, event, session="", *flags, env=None, real=False, **fields):
        """What the model is told."""
        if session == "":
            session = self.session or "s1"
        payload = {"hook_event_name": event, "session_id": session, "cwd": str(self.root)}
        if self.session:
            payload["transcript_path"] = str(self.home / f"{session}.jsonl")
        env = {"CLAUDE_PID": str(os.getpid()), **(env or {})}
        told = self("hook", *flags, stdin=json.dumps({**payload, **fields}), env=env, session="", real=real)
        return told and json.loads(told)["hookSpecificOutput"]["additionalContext"]

    def event(self, name, session="", **fields):
        """A hook in a conversation of its own, unless one is named."""
        self.events += 1
        return self.hook(name, session or f"conversation-{self.events}-in-{self.root.name}", **fields)

    def ask(self, prompt, **more):
        return self.event("UserPromptSubmit", prompt=prompt, **more)

    def open(self, *paths, tool="Read", **more):
        calls = [{"tool_name": tool, "tool_input": {"file_path": str(self / path)}} for path in paths]
        return self.event("PostToolBatch", tool_calls=calls, **more)

    def bash(self, command, output="", **more):
        calls = [{"tool_name": "Bash", "tool_input": {"command": command}, "tool_response": output}]
        return self.event("PostToolBatch", tool_calls=calls, **more)

    def say(self, prompt):
        """Add a turn to the session's transcript."""
        with open(self.home / f"{self.session}.jsonl", "a") as transcript:
            for role, content in (("user", prompt), ("assistant", [{"type": "text", "text": "Noted."}])):
                turn = {"type": role, "sessionId": self.session, "message": {"role": role, "content": content}}
                print(json.dumps(turn), file=transcript)

    def converse(self, session, prompt):
        self.session = session
        self.hook("SessionStart")
        self.say(prompt)
        self.hook("SessionEnd")
