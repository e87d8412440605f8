"""Random writes and git commands in two clones and a worktree. Nothing acknowledged is lost, and reading is free.

BIMRI_GIT_SEEDS=100 runs that many histories of each kind, and BIMRI_GIT_STEPS makes each longer.
"""

import os
import random
import re

import pytest
from support import Project

SEEDS = int(os.environ.get("BIMRI_GIT_SEEDS", "1"))
STEPS = int(os.environ.get("BIMRI_GIT_STEPS", "50"))


class Team:
    """Ann has a clone and a linked worktree, and Bob a clone."""

    def __init__(self, folder, kind, seed):
        self.rng, self.kind, self.serial = random.Random(f"{kind} {seed}"), kind, 0
        first = Project(folder / "first", session="s1").wired(*["--shared"] * (kind == "shared"))
        first.git("clone", "-q", "--bare", ".", folder / "origin")
        origin = first.at("origin")
        self.ann, self.bob = origin.clone("ann"), origin.clone("bob")
        self.tree = self.ann.worktree("tree", "-b", "tree")
        self.written = {self.ann: {}, self.bob: {}}
        self.ended = {self.ann: [], self.bob: []}
        self.runs = {}
        for place in (self.ann, self.bob, self.tree):
            place.session = ""
            self.write(place)

    def machine(self, place):
        return self.bob if place is self.bob else self.ann

    def fresh(self, word):
        self.serial += 1
        return f"{word}{self.serial}"

    def git(self, place, *words):
        """Git may refuse, as it does with changes in the way. The trace is shown when the test fails."""
        done = place.execute(["git", *words], status=None)
        print(f"    git {' '.join(words)}: {done.returncode} {done.stderr[:200]!r}")
        return done.returncode == 0

    def converse(self, place):
        if place.session:
            place.hook("Stop")
            place.hook("SessionEnd")
            self.ended[self.machine(place)].append(self.runs.pop(place))
            place.session = ""
        else:
            place.session = self.fresh("session")
            brief = place.hook("SessionStart")
            assert "BIMRI BRIEF R" in brief
            assert "failed" not in brief
            self.runs[place] = re.search(r"BRIEF (R\w+)", brief)[1]
            print("   ", self.runs[place])

    def write(self, place):
        text = self.fresh("Finding number ")
        flags = self.rng.choice([[], [], ["--hot"], ["--core", "fact"], ["-i", "5"]])
        done = place.attempt("log", text, *flags)
        print("   ", text, flags, done.stdout[:60].strip(), done.stderr)
        if "is shared, and not on this branch" in done.stderr:  # journaled, but this branch has no hot file
            done.stdout = done.stderr.removeprefix("bimri: ")
        else:
            assert done.returncode == 0
        id = done.stdout.split()[0]
        assert id not in self.written[self.machine(place)]
        self.written[self.machine(place)][id] = text

    def read(self, place):
        before = place.changes(), place.git("diff")
        self.resolves(place, self.rng.choice(list(self.written[self.machine(place)])))
        place("recall", "something never written")
        place.attempt(self.rng.choice(["status", "history", "doctor"]))
        if place.session:
            place.hook("UserPromptSubmit", prompt="Which finding has the number?")
        assert (place.changes(), place.git("diff")) == before

    def commit(self, place):
        place.write(self.fresh("code"), "code\n")
        place.commit()

    def switch(self, place):
        branches = place.git("branch", "--format=%(refname:short)").split()
        if self.rng.random() < 0.4:
            self.git(place, "checkout", "-qb", self.fresh("branch"), self.rng.choice(["HEAD", "origin/main", "HEAD~"]))
        else:
            self.git(place, "checkout", self.rng.choice(["-q", "-qf"]), self.rng.choice(branches), "--")

    def stash(self, place):
        self.git(place, "stash", "-q", *self.rng.choice([[], ["-u"], ["-a"]]))

    def pop(self, place):
        if not self.git(place, "stash", "pop", "-q"):
            self.git(place, "reset", "-q", "--hard")

    def reset(self, place):
        self.git(place, "reset", "-q", "--hard", self.rng.choice(["HEAD", "HEAD", "HEAD~", "origin/main"]))

    def clean(self, place):
        self.git(place, "clean", self.rng.choice(["-qxdf", "-qxdf", "-qdf"]))

    def pull(self, place):
        place.commit()
        how = self.rng.choice(["rebase", "merge"])
        if self.git(place, "pull", "-q", "--rebase" if how == "rebase" else "--no-rebase", "origin", "main"):
            self.git(place, "push", "-q", "origin", "HEAD:main")
        else:
            self.git(place, how, "--abort")

    def rebase(self, place):
        onto = self.rng.choice(place.git("branch", "--format=%(refname:short)").split())
        if not self.git(place, "rebase", "-q", "--autostash", onto):
            self.git(place, "rebase", "--abort")
        if "UU " in place.changes() or "DU " in place.changes():
            self.git(place, "reset", "-q", "--hard")

    def remove_worktree(self, _place):
        self.ann.git("worktree", "remove", "--force", self.tree.root)
        self.ann.git("worktree", "add", "-q", self.tree.root, "-b", self.fresh("tree"))
        self.tree.session = ""

    def share(self):
        print("ann shares")
        self.ann("init", "--shared")
        self.pull(self.ann)

    def resolves(self, place, id):
        """Where a shared store has replaced a private one, an ID that both had has gained a suffix."""
        text = self.written[self.machine(place)][id]
        if self.kind == "shared later" and place is self.bob and re.match(r"R\d+-", id):
            renamed = [found["id"] for found in place.json("recall", text) if found["text"] == text]
            assert renamed, (id, text)
            assert re.sub(r"p\w{3}-", "-", renamed[0]) == id
            id = renamed[0]
        assert place.text_of(id) == text

    def step(self):
        place = self.rng.choice([self.ann, self.bob, self.tree])
        moves = [self.write] * 5 + [self.converse] * 3 + [self.read, self.commit, self.switch, self.pull] * 2
        move = self.rng.choice(
            [*moves, self.stash, self.pop, self.reset, self.clean, self.rebase, self.remove_worktree]
        )
        print(place.root.name, move.__name__)
        move(place)
        for each in (self.ann, self.bob, self.tree):
            each.now += 60


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", ["private", "shared", "shared later"])
@pytest.mark.slow_fault
def test_no_git_command_loses_an_entry_or_fakes_an_overflow(tmp_path, kind, seed):
    team = Team(tmp_path, kind, seed)
    for step in range(STEPS):
        if kind == "shared later" and step == STEPS // 3:
            team.share()
        team.step()
    for place in (team.ann, team.tree, team.bob):
        print("at last", place.root.name)
        if place.session:
            team.converse(place)
        place.now += 2 * 86400  # so that a run left open would be taken for dead
        team.converse(place)
        team.converse(place)
        for id in team.written[team.machine(place)]:
            team.resolves(place, id)
        for run in team.ended[team.machine(place)]:
            for copy in place.root.parent.glob(f"{team.machine(place).root.name}/**/.bimri/log/{run}.md"):
                assert "[OUTCOME:overflow]" not in copy.read_text()
