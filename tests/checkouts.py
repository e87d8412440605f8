"""Real git repositories, with the engine's command line run inside this process from wherever the user stands."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import tempfile
from unittest import mock

from support import Project, engine

GIT_CONFIG = """\
[user]
name = Test
email = test@example.invalid
[init]
defaultBranch = main
[core]
editor = true
[maintenance]
auto = false
[protocol "file"]
allow = always
"""


@contextlib.contextmanager
def reading(text):
    """Make `text` this process's standard input."""
    saved = os.dup(0)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file, mock.patch("sys.stdin", file):
        file.write(text)
        file.seek(0)
        os.dup2(file.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(saved, 0)
            os.close(saved)


class Checkout(Project):
    """A project whose commands find their store from the working directory, as a typed command does."""

    def __init__(self, root, home=None):
        self.root, self.now, self.session = root, engine.parse_time("2026-07-09T09:00:00Z"), "s1"
        self.home = home or root.parent / "home"
        self.root.mkdir(parents=True, exist_ok=True)
        self.home.mkdir(exist_ok=True)
        (self.home / ".gitconfig").write_text(GIT_CONFIG)

    def attempt(self, *args, stdin="", cwd=None, env=None):
        out, err, before = io.StringIO(), io.StringIO(), os.getcwd()
        session = {"CODEX_THREAD_ID": self.session} if self.session and args[0] != "hook" else {}
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, self.environment({**session, **(env or {})}), clear=True))
            stack.enter_context(reading(stdin))
            stack.enter_context(contextlib.redirect_stdout(out))
            stack.enter_context(contextlib.redirect_stderr(err))
            stack.callback(os.chdir, before)
            os.chdir(cwd or self.root)
            status = engine.main(list(map(str, args)))
        assert "internal error" not in err.getvalue(), (args, err.getvalue())
        return subprocess.CompletedProcess(args, status, out.getvalue(), err.getvalue())

    def __call__(self, *args, **more):
        done = self.attempt(*args, **more)
        assert done.returncode == 0, done
        return done.stdout

    def hook(self, event, session=None, **fields):
        session = session or self.session
        return super().hook(event, session, transcript_path=str(self.home / f"{session}.jsonl"), **fields)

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

    def text_of(self, id):
        return self.json("recall", id)[0]["text"]

    def at(self, path):
        """Another folder, with the same user."""
        return Checkout(self.root.parent / path, self.home)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "work", "--allow-empty")

    def begin(self, *flags):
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

    def holding(self, text):
        """The files that hold a text, in the work tree or the safe."""
        paths = [path for path in self.root.rglob("*") if path.is_file()]
        return sorted(str(path.relative_to(self.root)) for path in paths if text.encode() in path.read_bytes())


def copy_with_links(source, target):
    """Copy a folder, so that two names of one file are still one file."""
    copies = {}

    def copy(old, new):
        first = copies.setdefault(os.stat(old).st_ino, new)
        return shutil.copy2(old, new) if first == new else os.link(first, new)

    return shutil.copytree(source, target, symlinks=True, copy_function=copy)
