"""A project under git, in which commands and hooks run inside this process: a history takes hundreds of them."""

import json
import os
import re
from unittest import mock

from support import ENTRY_ID, HOUR, Project, call, engine


class Repo(Project):
    def __init__(self, root):
        super().__init__(root)
        self.events = 0

    def do(self, *args, session="in-process", **environment):
        """Run a command that must succeed, from the checkout's top folder."""
        environment = {"BIMRI_ROOT": "", **self.environment(environment)}
        before = os.getcwd()
        os.chdir(self.root)
        try:
            return call(self.root, *args, now=environment.pop("BIMRI_NOW"), session=session, **environment)
        finally:
            os.chdir(before)

    def data(self, command, *args):
        return json.loads(self.do(command, "--json", *args))

    def note(self, text, *flags, **more):
        return self.do("log", text, *flags, **more).split()[0]

    def work(self, *commands, hours=1):
        """One whole run that ends well. Returns its brief."""
        brief = self.do("start")
        for command in (*commands, ("outcome", "success"), ("close",)):
            self.do(*command)
        self.now += hours * HOUR
        return brief

    def labels(self, id):
        return self.data("recall", id)[0]["labels"]

    # ---- Git

    def begin(self, files, private=True):
        """Make the repository and its first commit."""
        self.git("init")
        self.append(".git/info/exclude", "/bimri.md\n/.bimri/\n" * private)
        self.commit(files)
        return self

    def commit(self, files=None, message="Work"):
        for name, text in (files or {}).items():
            self.write(name, text)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)

    def worktree(self, branch):
        self.git("worktree", "add", "-b", branch, self.root.parent / branch)
        other = Repo(self.root.parent / branch)
        other.now = self.now
        return other

    # ---- Hooks, with Claude Code's payloads

    def event(self, name, session="", **fields):
        """What the model is told. With no session named, each event is in a conversation of its own."""
        self.events += 1
        session = session or f"conversation-{self.events}"
        payload = {"hook_event_name": name, "session_id": session, "cwd": str(self.root), **fields}
        with mock.patch.object(engine, "read_payload", return_value=payload):
            told = self.do("hook", session="", CLAUDE_PID=str(os.getpid()))
        return told and json.loads(told)["hookSpecificOutput"]["additionalContext"]

    def ask(self, prompt, **more):
        return self.event("UserPromptSubmit", prompt=prompt, **more)

    def open(self, *paths, tool="Read", **more):
        calls = [{"tool_name": tool, "tool_input": {"file_path": str(self / path)}} for path in paths]
        return self.event("PostToolBatch", tool_calls=calls, **more)

    def bash(self, command, output="", **more):
        calls = [{"tool_name": "Bash", "tool_input": {"command": command}, "tool_response": output}]
        return self.event("PostToolBatch", tool_calls=calls, **more)


def ids(told):
    """The entries that a brief or a reminder has a line for."""
    return re.findall(rf"(?m)^ *({ENTRY_ID}) ", told)


def labels_in(told, id):
    """The labels of an entry's line, as they are printed."""
    line = re.search(rf"(?m)^ *{id} (?:\((.*?)\) )?", told)
    assert line, told
    return line[1] or ""


def asks_in(brief):
    return re.findall(r"(?m)^- (.*)", brief.partition("JUDGMENT NEEDED:")[2])
