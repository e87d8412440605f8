"""A user whose every project is wired, by `init --user` or by the plugin."""

import json
import os
import shlex
from unittest import mock

from .commands import engine
from .project import Project

RULE = "Store amounts as integer cents."


def make_repository(project):
    project.write("src/app.py", "")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "start"]):
        project.git(*command)
    return project


def users_command(project, data=None):
    """How the agent is told to call the engine."""
    return f"python3 {shlex.quote(str((data or project.home / '.local/share') / 'bimri/bimri.py'))}"


def wired_line(settings, event="SessionStart"):
    return json.loads(settings.read_text(encoding="utf-8"))["hooks"][event][-1]["hooks"][0]["command"]


def fire(project, event, folder=None, env=None, **fields):
    """Run the user's hook as Claude Code would, launched in `folder`. Returns what the model is told."""
    folder = folder or project.root
    payload = {"hook_event_name": event, "session_id": "s1", "cwd": str(folder), **fields}
    env = {"CLAUDE_PROJECT_DIR": str(folder), "CLAUDE_PID": str(os.getpid()), **(env or {})}
    line = wired_line(project.home / ".claude/settings.json", event)
    told = project.shell(line, stdin=json.dumps(payload), env=env, cwd=folder)
    return told and json.loads(told)["hookSpecificOutput"]["additionalContext"]


def work_tree(project):
    """Every name outside git's own folders, with a file's bytes."""
    paths = (path for path in project.root.rglob("*") if ".git" not in path.relative_to(project.root).parts)
    return {str(path.relative_to(project.root)): path.is_file() and path.read_bytes() for path in paths}


class User(Project):
    """A folder in which commands and hooks reach the user's engine, in process. Until there is one, it is a plugin."""

    @property
    def data(self):
        return self.home / ".local/share/bimri"

    @property
    def stores(self):
        return sorted(path.parent.parent for path in self.data.glob("stores/*/.bimri/state.json"))

    @property
    def store(self):
        """The only store in the data folder."""
        (root,) = self.stores
        return Project(root, self.home)

    def installed(self):
        Project(self.root, self.home)("init", "--user")
        return self

    def at(self, path):
        other = User(self.root.parent / path, self.home, self.session)
        other.now = self.now
        return other

    def attempt(self, *args, **more):
        is_plugin = args[:1] == ("hook",) and not (self.home / ".claude/settings.json").exists()
        with mock.patch.object(engine, "ENGINE_FOLDER", engine.ENGINE_FOLDER if is_plugin else str(self.data)):
            return super().attempt(*args, **more)

    def hook(self, event, session="", *flags, **more):
        return super().hook(event, session, "--user", *flags, **more)

    def notes(self):
        """The texts of the entries that this folder's memory has."""
        return sorted(found["text"] for found in self.json("recall", "--since", "2000-01-01", "-n", 50))
