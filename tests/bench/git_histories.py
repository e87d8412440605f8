"""Random histories of writes, decisions and git commands, in two clones and a worktree with no merge driver.

    python3 tests/bench/git_histories.py [SEEDS [STEPS]]        (default: 24 80, for each of three kinds of store)
    python3 tests/bench/git_histories.py KIND SEED [STEPS]      replays one history, and prints its steps

It counts the histories that break each of five promises, and exits 1 if there are any. No two commits touch one file
of code, and no code is left uncommitted, so without BIMRI every git command here would succeed.
"""

import os
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import DAY, Project

KINDS = ("private", "shared", "shared-later")
PROMISES = {
    "lost": "every acknowledged entry resolves, and a run that ended is not taken for dead",
    "revived": "a retired entry, or wording, never comes back",
    "missing": "a Tier 1 line never goes missing",
    "diverged": "the clones converge",
    "blocked": "no git command fails, and reading changes nothing that git sees",
}


@dataclass
class Note:
    """What should be true of an entry. Its ID is the one that its author was given."""

    id: str
    author: Project
    text: str
    tier: int
    old_text: str = ""
    is_revised: bool = False
    fate: str = ""  # closed, superseded or forgotten
    retired_by: Project = None
    successor: "Note" = None


class Team:
    """Ann has a clone and a linked worktree, and Bob a clone."""

    def __init__(self, folder, kind, rng):
        self.kind, self.rng, self.serial = kind, rng, 0
        self.notes, self.trace, self.broken = [], [], []
        self.erasure_conflicts = 0
        first = Project(folder / "first").wired(*["--shared"] * (kind == "shared"))
        first.git("clone", "-q", "--bare", ".", folder / "origin")
        self.origin = first.at("origin")
        self.ann, self.bob = self.origin.clone("ann"), self.origin.clone("bob")
        for clone in (self.ann, self.bob):
            clone.write(".git/info/attributes", "* !merge\n")
            clone.work()
        self.tree = self.ann.worktree("tree", "-b", "tree")
        self.places = [self.ann, self.bob, self.tree]
        self.stashes = {self.ann: [], self.bob: []}  # where each was made, and its file of code
        for place in self.places:
            self.write(place)

    def machine(self, place):
        return self.bob if place is self.bob else self.ann

    def fresh(self, word):
        self.serial += 1
        return f"{word}{self.serial}"

    def sentence(self):
        return " ".join("".join(self.rng.choices("bcdfghklmnprstvz", k=7)) for _ in range(3))

    def expect(self, holds, promise, detail):
        if not holds:
            self.broken.append((promise, detail))
            self.trace.append(f"    BROKEN, {promise}: {detail}")

    def run(self, place, *words):
        """Returns what the command printed, if it was acknowledged."""
        done = place.attempt(*words)
        self.trace.append(f"    bimri {' '.join(words)}: {(done.stdout + done.stderr)[:150]!r}")
        self.expect(done.returncode == 0, "lost", f"{words[0]} was refused: {done.stderr}")
        return done.stdout if done.returncode == 0 else ""

    def git(self, place, *words):
        done = place.execute(["git", *words], status=None)
        self.trace.append(f"    git {' '.join(words)}")
        if done.returncode and self.settle_erasures(place):
            return True
        self.expect(done.returncode == 0, "blocked", f"git {' '.join(words)}: {done.stderr[:300]} {done.stdout[:300]}")
        if done.returncode:
            for undo in ("rebase --abort", "merge --abort", "reset --hard"):
                place.execute(["git", *undo.split()], status=None)
        return done.returncode == 0

    def settle_erasures(self, place):
        """`forget` rewrites a shared file, which conflicts if a rebase has had both sides add it. Take either."""
        names = place.git("diff", "--name-only", "--diff-filter=U").split()
        if not names or not all(
            name.startswith(".bimri/shared/") and "<forgotten>" in place.read(name) for name in names
        ):
            return False
        self.erasure_conflicts += 1
        place.git("checkout", "--theirs", *names)
        place.git("add", *names)
        is_rebase = "rebase in progress" in place.git("status")
        return self.git(place, "rebase" if is_rebase else "merge", "--continue")

    # ---- What agents and people do to the memory

    def write(self, place, *flags, tier=None):
        text = self.sentence()
        if tier is None:
            tier = self.rng.choice([0, 1, 1, 2, 2])
        tier *= tier != 1 or self.has_room()
        printed = self.run(place, "log", text, *[[], ["--core", "fact"], ["--hot"]][tier], *flags)
        if not printed:
            return None
        note = Note(printed.split()[0], self.machine(place), text, tier)
        self.expect(
            (note.id, note.author) not in [(old.id, old.author) for old in self.notes], "lost", "an ID is reused"
        )
        self.notes.append(note)
        return note

    def has_room(self):
        return sum(note.tier == 1 and note.retired_by is not note.author for note in self.notes) < 10

    def pick(self, place, is_fit=lambda note: True, of_anyone=False):
        """A current entry. Not a teammate's that has been revised: its higher revision would rightly win."""
        notes = [note for note in self.notes if not note.fate and is_fit(note)]
        self.rng.shuffle(notes)
        for note in notes:
            if note.author is self.machine(place):
                return note
            if of_anyone and not note.is_revised and note.text in place.attempt("recall", note.id).stdout:
                return note
        return None

    def retire(self, place, note, fate):
        note.fate, note.retired_by = fate, self.machine(place)

    def is_on_another_branch(self, place, note):
        return "branch" in place.attempt("recall", note.id).stdout.partition(note.text)[0]

    def close(self, place):
        successors = [note.successor for note in self.notes]  # to close another branch's would restore its predecessor
        note = self.pick(place, lambda note: note.tier and note not in successors, of_anyone=True)
        if note and self.run(place, "mark", "closed", note.id):
            self.retire(place, note, "closed")

    def supersede(self, place):
        note = self.pick(place, lambda note: note.tier, of_anyone=True)
        if note and (note.tier != 1 or self.has_room()):
            note.successor = self.write(place, "--supersedes", note.id, tier=note.tier)
            if note.successor:
                self.retire(place, note, "superseded")

    def promote(self, place):
        note = self.pick(place, lambda note: note.tier != 1)
        if note and self.has_room() and self.run(place, "mark", "core", note.id):
            note.tier, note.is_revised = 1, True

    def edit_by_hand(self, place):
        home = self.machine(place)
        place("status")
        hot = home.hot if (home / "bimri.md").exists() else ""
        note = self.pick(place, lambda note: f"[{note.id}]" in hot and note.text in hot)
        if not note:
            return
        line = home.line(note.id)
        if self.rng.random() < 0.5:
            self.trace.append(f"    delete {note.id}")
            home.edit("bimri.md", f"{line}\n", "")
            self.retire(place, note, "closed")
        else:
            note.old_text, note.text, note.is_revised = note.text, self.sentence(), True
            self.trace.append(f"    reword {note.id}: {note.text}")
            home.edit("bimri.md", note.old_text, note.text)
        place("status")

    def forget(self, place):
        """Erasing may change tracked files, so it is committed, or else thrown away."""
        note = self.pick(place, of_anyone=True)
        if note and self.run(place, "forget", note.id):
            self.retire(place, note, "forgotten")
            self.rng.choice([self.commit, self.commit, self.reset])(place)

    def maintain(self, place):
        self.run(place, "maintain")
        if any(note.fate == "forgotten" for note in self.notes):
            self.commit(place)

    def converse(self, place):
        if place.session:
            place.hook("Stop")
            place.hook("SessionEnd")
            place.session = ""
        else:
            place.session = self.fresh("session")
            self.check_brief(place, place.hook("SessionStart"))

    def read(self, place):
        before = place.changes()
        self.check_entry(place, self.rng.choice([note for note in self.notes if note.author is self.machine(place)]))
        place.attempt(self.rng.choice(["status", "history"]))
        self.check_brief(place, place.hook("SubagentStart"))
        self.expect(place.changes() == before, "blocked", f"reading changed {place.changes()}")

    # ---- What they do with git

    def branches(self, place, free=False):
        listed = place.git("branch", "--format=%(refname:short) %(worktreepath)").splitlines()
        return [line.split()[0] for line in listed if not (free and line.split()[1:])]

    def some_commit(self, place):
        return self.rng.choice([*place.git("rev-list", "-2", "HEAD").split(), "HEAD", "origin/main"])

    def commit(self, place):
        place.commit({self.fresh("code"): self.sentence()})

    def switch(self, place):
        free = self.branches(place, free=True)
        if not free or self.rng.random() < 0.3:
            self.git(place, "checkout", "-qb", self.fresh("branch"), self.some_commit(place))
        else:
            self.git(place, "checkout", self.rng.choice(["-q", "-q", "-qf"]), self.rng.choice(free), "--")

    def stash(self, place):
        code = self.fresh("draft")
        place.write(code, "draft\n")
        place.git("add", code)
        if self.git(place, "stash", "-q", *self.rng.choice([[], ["-u"], ["--all"]])):
            self.stashes[self.machine(place)].append((place, code))

    def pop(self, place):
        if stashes := self.stashes[self.machine(place)]:
            place, code = stashes.pop()
            if not self.git(place, "stash", "pop", "-q"):
                place.git("stash", "drop")
            place.git("rm", "-qf", "--ignore-unmatch", code)

    def reset(self, place):
        self.git(place, "reset", "-q", "--hard", self.some_commit(place))

    def clean(self, place):
        self.git(place, "clean", self.rng.choice(["-qxdf", "-qdf"]))

    def pull(self, place):
        if self.rng.random() < 0.7:
            self.commit(place)
        if self.git(place, "pull", "-q", self.rng.choice(["--rebase", "--no-rebase"]), "origin", "main"):
            self.git(place, "push", "-q", "origin", "HEAD:main")

    def combine(self, place):
        self.git(place, self.rng.choice(["rebase", "merge"]), "-q", self.rng.choice(self.branches(place)))

    def replace_worktree(self, _place):
        """A new shared file is untracked until it is committed, and then this takes --force."""
        if self.tree.session:
            self.converse(self.tree)
        self.git(self.ann, "worktree", "remove", "--force", str(self.tree.root))
        self.ann.git("worktree", "add", "-q", self.tree.root, "-b", self.fresh("tree"))

    def share(self, place):
        self.trace.append(f"{place.root.name} shares")
        self.run(place, "init", "--shared")
        self.commit(place)
        self.pull(place)

    # ---- The promises

    def check_entry(self, place, note):
        if note.fate != "forgotten":
            found = place.attempt("recall", note.id).stdout
            self.expect(note.text in found, "lost", f"{note.id} does not resolve: {found}")

    def check_brief(self, place, brief):
        """What a machine has decided holds there, whatever git has done since."""
        here = self.machine(place)
        for note in self.notes:
            is_shown = note.text in brief
            if note.retired_by is here and is_shown:
                is_due = note.successor and self.is_on_another_branch(place, note.successor)
                self.expect(is_due, "revived", f"{note.id} was {note.fate}:\n{brief}")
            if note.author is here and note.old_text:
                self.expect(note.old_text not in brief, "revived", f"{note.id} was reworded:\n{brief}")
            if note.author is here and note.tier == 1 and not note.fate:
                self.expect(is_shown, "missing", f"{note.id} is not in the brief:\n{brief}")

    def check_convergence(self):
        """Once everything is merged, both clones and a new one have the same Tier 1, and agree on every entry."""
        self.git(self.tree, "checkout", "-q", "--detach")
        for place in (self.ann, self.bob):
            self.pull(place)
            if self.kind == "shared-later":
                self.share(place)
            for branch in self.branches(place):  # what git took from a branch is published again on that branch
                self.git(place, "checkout", "-q", branch, "--")
                self.git(place, "merge", "-q", "origin/main")
                self.run(place, "maintain")
                self.commit(place)
                self.pull(place)
        for place in (self.ann, self.bob, self.ann):
            self.run(place, "maintain")
            self.commit(place)
            self.pull(place)
        core = {note.text for note in self.notes if note.tier == 1 and not note.fate}
        for place in (self.ann, self.bob, self.origin.clone("newcomer")):
            place.attempt("maintain")
            home = place if (place / "bimri.md").exists() else Project(place / ".git/bimri/top", place.home)
            tier1 = re.split(r"(?m)^#+ Tier \d.*$", home.hot)[1]
            shown = {note.text for note in self.notes if note.text in tier1}
            self.expect(shown == core, "diverged", f"Tier 1 of {place.root.name} differs by {shown ^ core}")
            for note in self.notes:
                found = note.text in place.attempt("recall", note.text, "--json").stdout
                self.expect(found != (note.fate == "forgotten"), "diverged", f"{place.root.name}: {note}")
                self.expect(not note.fate or note.text not in home.hot, "diverged", f"{place.root.name} shows {note}")

    def play(self, steps):
        memory = [self.write, self.write, self.converse, self.converse, self.read, self.read, self.maintain]
        memory += [self.write, self.close, self.supersede, self.promote, self.edit_by_hand, self.forget]
        git = [self.commit, self.switch, self.pull] * 2
        git += [self.stash, self.pop, self.reset, self.clean, self.combine, self.replace_worktree]
        for step in range(steps):
            if self.kind == "shared-later" and step == steps // 3:
                self.share(self.ann)
            place, move = self.rng.choice(self.places), self.rng.choice(memory + git)
            self.trace.append(f"{step} {place.root.name} {move.__name__}")
            move(place)
            for each in self.places:
                each.now += 60
        self.finish()

    def finish(self):
        for place in self.places:
            if place.session:
                self.converse(place)
        for place in self.places:
            self.trace.append(f"at last {place.root.name}")
            place.now += 2 * DAY  # so that a run left open would be taken for dead
            self.converse(place)
            self.converse(place)
            self.expect("overflow" not in place.outcomes(), "lost", "a run that ended is taken for dead")
            for note in self.notes:
                if note.author is self.machine(place):
                    self.check_entry(place, note)
        if self.kind != "private":
            self.check_convergence()


def history(folder, kind, seed, steps):
    """Play one history. The engine's random names come from the seed too."""
    with mock.patch.object(os, "urandom", random.Random(seed).randbytes):
        team = Team(folder, kind, random.Random(f"{kind} {seed}"))
        try:
            team.play(steps)
        except AssertionError as error:  # the driver's word that a command broke down
            team.expect(False, "lost", f"the history ended early: {error}")
    return team


def in_scratch(kind, seed, steps):
    with tempfile.TemporaryDirectory() as folder:
        return history(Path(folder).resolve(), kind, seed, steps)


def replay(kind, seed, steps=80):
    team = in_scratch(kind, int(seed), int(steps))
    print("\n".join(team.trace))
    return bool(team.broken)


def measure(seeds=24, steps=80):
    counts, erasures = Counter(), 0
    for seed in range(int(seeds)):
        for kind in KINDS:
            team = in_scratch(kind, seed, int(steps))
            first = dict(reversed(team.broken))
            erasures += bool(team.erasure_conflicts)
            counts.update(first.keys())
            for promise, detail in first.items():
                print(f"{kind} {seed}, {promise}: {' '.join(detail.split())[:200]}", flush=True)
        print(f"Seed {seed} is done.", file=sys.stderr)
    print(f"Of {int(seeds) * len(KINDS)} histories of {steps} steps, these broke a promise:")
    for promise, words in PROMISES.items():
        print(f"{counts[promise]:4}  {words}")
    print(f"In {erasures}, a file that `forget` had rewritten was in conflict, and one side of it was taken.")
    return bool(counts)


if __name__ == "__main__":
    sys.exit((replay if set(sys.argv[1:2]) & set(KINDS) else measure)(*sys.argv[1:]))
