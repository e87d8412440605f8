"""Is the brief still true, and quiet, after three months? Exits 1 if a line is labelled wrongly, or if it nags.

    python3 tests/bench/three_months.py [SEED]

A scripted agent has two conversations a weekday in a real git repository, through the hooks. What it writes is
model-written. CALENDAR holds what happens to the project meanwhile: renames, deletions, branches that end in every
way, a changed decision, a deadline and a holiday. It is replayed twice: with an agent that answers what a brief asks,
and with one that never does.

The script keeps its own truth, from what it did and from the work tree, and never asks the engine. Every line of every
brief and reminder is checked against it: a doubt must be labelled, a label must be true, and what was closed or
superseded must be absent. The deadline must stand unquestioned until its day, and the holiday must empty nothing. At
most one brief in four may ask for anything, and nothing may be asked more than twice. A replay in which some kind of
doubt never came up proves nothing, and fails too.
"""

import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from shop import (
    CORE,
    MONDAY,
    NOTES,
    PLANS,
    REQUESTS,
    Conversation,
    Module,
    Shop,
    asks_in,
    ids_in,
    print_table,
    subject_of,
)
from support import DAY, ENTRY_ID, HOUR, engine

DAYS = 91
HOLIDAY = range(49, 65)
DEADLINE = 67
OLD = 14  # days, after which a Tier 2 line shows its age
FATES = {"success": 76, "partial": 12, "fail": 5, "death": 7}
DOUBTS = ("gone", "branch", "date")
LINE = rf"(?m)^ *({ENTRY_ID}) (?:\((.*?)\) )?"
RECAP = r"(?m)^(?:Last|Earlier) run (R\d+)(?: \((.*?)\))?: "


def date_of(day):
    return engine.iso_time(MONDAY + day * DAY)[:10]


# ---- The truth


@dataclass
class Note:
    """An entry or a run, as the script knows it."""

    branch: str
    trunk: str  # main's commit at the time
    day: int  # when it was written, or last used
    paths: list = field(default_factory=list)  # what it names that existed then
    homes: dict = field(default_factory=dict)  # the same for functions, each with its file
    due: int = 0
    retired: bool = False
    obsolete: bool = False  # in a way that the engine cannot know


class Tree:
    """The source files that are checked out, and where each function is defined."""

    def __init__(self, shop):
        self.files = shop.git("ls-files", "-co", "*shop/*.py").split()
        self.homes = {name: file for file in self.files for name in re.findall(r"def (\w+)", shop.read(file))}

    def find(self, path):
        return next((file for file in self.files if f"/{file}".endswith(f"/{path}")), None)

    def gone(self, note):
        """The paths that end no file's, and the functions that are nowhere, or no longer in the file named."""
        gone = [path for path in note.paths if not self.find(path)]
        for name, home in note.homes.items():
            named = [path for path in note.paths if f"/{home}".endswith(f"/{path}")]
            if name not in self.homes or any(self.find(path) != self.homes[name] for path in named):
                gone.append(name)
        return gone


class Truth:
    """What the script did, and so what each line must say."""

    def __init__(self, shop):
        self.shop, self.notes = shop, {}
        self.day, self.branch = 0, "main"
        self.holds = defaultdict(set)  # for each branch, the notes whose work it has
        self.forks = {}  # main's commit when each branch began
        self.untraceable = set()  # merged so that git cannot tell: a label may say so, until a `mark`
        self.seen, self.faults = Counter(), []

    def trunk(self):
        return self.shop.read(".git/refs/heads/main")

    def record(self, id, text="", due=0):
        tree = Tree(self.shop)
        paths = [path for path in re.findall(r"[\w/]+\.py", text) if tree.find(path)]
        homes = {name: tree.homes[name] for name in re.findall(r"\w+", text) if name in tree.homes}
        self.notes[id] = Note(self.branch, self.trunk(), self.day, paths, homes, due)
        self.holds[self.branch].add(id)

    def vouch(self, id):
        """The agent has used an entry. That renews it, and settles a deleted branch's label."""
        note = self.notes[id]
        note.day = self.day
        if not self.shop.git("branch", "--list", note.branch):
            self.untraceable.discard(id)
            self.holds[self.branch].add(id)

    def doubts(self, id, tree):
        """For each kind of doubt that an entry raises, the labels that would state it."""
        note, doubts = self.notes[id], {}
        if id not in self.holds[self.branch]:
            doubts["branch"] = {f"branch {note.branch}", f"deleted branch {note.branch}"}
        elif gone := tree.gone(note):
            doubts["gone"] = {f"{name} is gone" for name in gone}
        if 0 < note.due < self.day:
            doubts["date"] = {f"{date_of(note.due)} has passed"}
        return doubts

    def check(self, talk, where, text):
        """Check each line of a brief, or of a conversation's reminders."""
        tree = Tree(self.shop)
        for id, labels in re.findall(LINE, text) + re.findall(RECAP, text):
            labels = set(labels.split(", ")) - {"", "not known to be merged"}
            self.seen[where] += 1
            for kind, fault in self.faults_of(id, labels, tree, where):
                self.fault(kind, f"{where} of {talk.run}, on {self.branch}: {id} {fault}")

    def faults_of(self, id, labels, tree, where):
        note, doubts = self.notes[id], self.doubts(id, tree)
        if note.retired:
            yield "retired", "was closed or superseded"
        ages = {label for label in labels if re.fullmatch(r"\d+d", label)}
        allowed = ages.union({"watch"}, *doubts.values())
        if id in self.untraceable and f"deleted branch {note.branch}" in labels:
            self.seen["untraceable"] += 1
            doubts.pop("gone", None)
            allowed.add(f"deleted branch {note.branch}")
        if note.branch == "main" and note.trunk == self.forks.get(self.branch):
            doubts.pop("branch", None)  # written on a commit that is here, about work that is not: either is true
        for kind, wanted in doubts.items():
            self.seen[kind] += 1
            if not wanted & labels:
                yield "missing", f"lacks the label {min(wanted)!r}"
        for label in labels - allowed:
            yield "false", f"is falsely labelled {label!r}"
        if where != "brief" or "watch" in labels:  # a dead run's line ages from its recovery
            return
        age = self.day - note.day
        if ages - {f"{age}d"}:
            yield "false", f"is {age} days old, and labelled {min(ages)}"
        if age > OLD and not ages and id in self.shop.tier(2):
            yield "missing", f"is {age} days old, and does not say so"

    def fault(self, kind, text):
        self.seen[kind] += 1
        self.faults.append(f"{date_of(self.day)}, {text}")


# ---- The agent


class Replay:
    def __init__(self, root, seed, answers):
        self.shop, self.rng = Shop(root, "interactive"), random.Random(seed)
        self.truth, self.answers = Truth(self.shop), answers
        self.free = self.shop.modules[:18]  # main works on these, and each open branch on one of its own
        self.branches, self.plans = {}, {}
        self.subjects = {}  # the module of each hot entry
        self.briefs, self.asked = [], Counter()
        self.decision = self.deadline = self.killed = ""
        self.before_holiday = []

    def live(self):
        for day in range(DAYS):
            if day % 7 >= 5 or day in HOLIDAY:
                continue
            self.truth.day = day
            self.shop.now = MONDAY + day * DAY
            self.switch("main")
            self.converse(CALENDAR.get(day))
            self.shop.now += 5 * HOUR
            self.switch(self.rng.choice(list(self.branches) or ["main"]))
            self.converse()
        self.switch("main")
        self.read_brief(last := Conversation(self.shop))
        last.finish("success", "Nothing to do.")

    def switch(self, branch, *flags):
        self.shop.git("switch", *flags, branch)
        self.truth.branch = branch

    def converse(self, event=None):
        talk = Conversation(self.shop)
        self.read_brief(talk)
        if self.answers:
            self.answer(talk)
        if event:
            event(self, talk)
        self.truth.record(talk.run)
        module = self.branches.get(self.truth.branch) or self.rng.choice(self.free)
        talk.ask(module.phrase(REQUESTS, self.rng))
        talk.edit(module)
        self.truth.check(talk, "reminder", "\n".join(talk.reminders))
        (fate,) = self.rng.choices(list(FATES), list(FATES.values()))
        self.work(talk, module, fate)
        self.shop.commit(message=f"Work on the {module.topic}")
        if fate == "death":
            talk.die()
            self.killed = talk.run
        else:
            why = {"partial": f"The {module.topic} work is not finished.", "fail": f"The {module.topic} tests fail."}
            talk.finish(fate, why.get(fate, "As asked."))

    def log(self, talk, text, *flags, module=None, due=0):
        id = talk.do("log", text, *flags)
        self.truth.record(id, text, due)
        self.subjects[id] = module
        return id

    def close(self, talk, id):
        talk.do("mark", "closed", id)
        self.truth.notes[id].retired = True

    def work(self, talk, module, fate):
        """Journal in passing, and finish an earlier plan now and then. Half of those it forgets to close."""
        rng = self.rng
        for _ in range(rng.randint(1, 2)):
            self.log(talk, module.phrase(NOTES, rng), "-i", rng.choice("2223333334"))
        if module.constraints and rng.random() < 0.4:
            self.log(talk, module.constraints.pop().text, "-i", rng.choice("34"))
        at_hand = [id for id in self.plans if id in self.truth.holds[self.truth.branch]]
        if at_hand and rng.random() < 0.3:
            id = rng.choice(at_hand)
            del self.plans[id]
            self.truth.notes[id].obsolete = True
            if rng.random() < 0.5:
                self.close(talk, id)
        if fate == "partial" or rng.random() < 0.25:
            self.plan(talk, module, module.phrase(PLANS, rng))

    def plan(self, talk, module, text):
        id = self.log(talk, text, "--hot", "-i", self.rng.choice("334"), module=module)
        self.plans[id] = text

    def answer(self, talk):
        """Keep the plans that are still open, close the rest, and look through the worklist when told to."""
        for ask in asks_in(talk.brief):
            id = subject_of(ask)
            if id in self.plans and id in self.truth.holds[self.truth.branch]:
                talk.do("mark", "used", id)
                self.truth.vouch(id)
            elif id:
                self.close(talk, id)
            elif ask.startswith("Curation is due"):
                talk.do("maintain")
                talk.do("maintain", "--dismiss", "all")
            else:  # Tier 2 is crowded
                for id in self.shop.tier(2):
                    if id not in self.plans and id != self.deadline:
                        self.close(talk, id)

    def read_brief(self, talk):
        truth, shown = self.truth, ids_in(talk.brief)
        self.shop.check_hooks()
        self.briefs.append(talk.brief)
        if self.killed:  # it ends when it is found dead
            truth.notes[self.killed].day, self.killed = truth.day, ""
        truth.check(talk, "brief", talk.brief)
        for ask in asks_in(talk.brief):
            if id := subject_of(ask):
                self.asked[id, truth.notes[id].day] += 1  # once it has been used, it may be asked about anew
        if self.deadline and truth.day <= DEADLINE:
            questioned = any(self.deadline in ask for ask in asks_in(talk.brief))
            if questioned or self.deadline not in shown:
                truth.fault("lost", f"brief of {talk.run}: the deadline {self.deadline} is left out or questioned")
        if truth.day < HOLIDAY.start:
            self.before_holiday = [id for id in shown if id in self.plans and truth.day - truth.notes[id].day <= 3]
        while truth.day >= HOLIDAY.stop and self.before_holiday:
            id = self.before_holiday.pop()
            truth.seen["holiday"] += 1
            if id not in shown and not truth.notes[id].retired:
                truth.fault("lost", f"brief of {talk.run}: {id}, fresh before the holiday, is left out")

    def take_module(self, talk):
        """A module of main's that a line of this brief is about, so that changing it puts the labels to the test."""
        about = [self.subjects.get(id) for id in ids_in(talk.brief)]
        return self.rng.choice([module for module in self.free if module in about] or self.free)


# ---- What happens to the project


def lay_down_rules(replay, talk):
    for kind, text in CORE:
        replay.log(talk, text, "--core", kind)
    replay.decision = replay.log(talk, "All mail goes out through Mailgun, for its EU region.", "--core", "decision")
    replay.log(talk, "Every amount is rounded by round_tax, never by hand.", "--core", "rule")
    replay.log(talk, "The outage of 2026-06-02 came from a Friday deploy: none since.", "--core", "rule")
    replay.log(talk, "old_sync and shop/sync.py were removed; never bring them back.", "--core", "rule")


def change_decision(replay, talk):
    text = "All mail goes out through Postmark: Mailgun bounced too much."
    replay.log(talk, text, "--supersedes", replay.decision)
    replay.truth.notes[replay.decision].retired = True


def set_deadline(replay, talk):
    text = f"The carrier switches off its old label API on {date_of(DEADLINE)}; we must be ported by then."
    replay.deadline = replay.log(talk, text, "--hot", "-i", "4", due=DEADLINE)


def set_freeze(replay, talk):
    due = replay.truth.day + 5
    replay.log(talk, f"Leave shop/checkout.py alone until the audit on {date_of(due)}.", "--hot", "-i", "5", due=due)


def plan_ahead(replay, talk):
    """Hot lines that name a function, a file, and both."""
    module = replay.rng.choice(replay.free)
    replay.plan(talk, module, f"{module.names[0]} is slow on large orders; profiling it is next.")
    replay.plan(talk, module, f"Splitting up {module.file}; the imports are left.")
    replay.plan(talk, module, f"{module.names[1]} in {Path(module.file).name} still needs its audit log.")


def rename_function(replay, talk, name=""):
    modules = [module for module in replay.shop.modules if name in module.names]
    module = modules[0] if name else replay.take_module(talk)
    old = name or module.names[0]
    module.names[module.names.index(old)] = new = f"{old}_v2"
    replay.shop.write(module.file, module.source())
    replay.shop.append("CHANGELOG.md", f"- {old} is now {new}.\n")
    replay.log(talk, f"{old} is now called {new}; the docs are left.", "--hot", module=module)


def move_function(replay, talk):
    source = replay.take_module(talk)
    target = replay.rng.choice([module for module in replay.free if module is not source])
    target.names.append(source.names.pop(1))
    source.names.append(f"check_{Path(source.file).stem}_{replay.truth.day}")
    for module in (source, target):
        replay.shop.write(module.file, module.source())


def move_file(replay, talk, form):
    module = replay.take_module(talk)
    path = form.format(path=module.file, stem=module.file.removesuffix(".py"))
    (replay.shop / path).parent.mkdir(parents=True, exist_ok=True)
    replay.shop.git("mv", module.file, path)
    module.file = path


def delete_module(replay, talk):
    module = replay.take_module(talk)
    replay.free.remove(module)
    replay.shop.git("rm", module.file)


def begin_branch(replay, talk, name, rule=""):
    """Each branch adds a module of its own."""
    truth = replay.truth
    replay.switch(name, "-c")
    truth.holds[name], truth.forks[name] = set(truth.holds["main"]), truth.trunk()
    module = replay.branches[name] = Module(f"shop/{name}.py", name, [f"{verb}_{name}" for verb in ("load", "save")])
    replay.shop.write(module.file, module.source())
    replay.plan(talk, module, f"Building {module.file}: load_{name} works, and save_{name} is left.")
    if rule:
        replay.log(talk, rule, "--core", "rule")


def end_branch(replay, _talk, name, way):
    git, truth = replay.shop.git, replay.truth
    module = replay.branches.pop(name)
    if way == "merge":
        git("merge", "--no-ff", "--no-edit", name)
    elif way == "rebase":
        git("cherry-pick", "--allow-empty", f"main..{name}")
    elif way in ("squash", "amended squash"):
        git("merge", "--squash", name)
        replay.shop.append(module.file, "# Reviewed\n" * (way == "amended squash"))
        replay.shop.commit(message=f"Add {name}")
    if way == "amended squash":
        truth.untraceable |= truth.holds[name] - truth.holds["main"]
    if way not in ("abandon", "shelve"):
        truth.holds["main"] |= truth.holds[name]
        replay.free.append(module)
    if way != "shelve":
        git("branch", "-D", name)


def settle_squash(replay, talk):
    """The agent knows that the branch was merged, and says so with one `mark` for each line that doubts it."""
    for id in ids_in(talk.brief):
        if id in replay.truth.untraceable:
            talk.do("mark", "used", id)
            replay.truth.vouch(id)


CALENDAR = {  # by day; day 0 is a Monday
    0: lay_down_rules,
    1: plan_ahead,
    2: rename_function,
    3: partial(begin_branch, name="loyalty", rule="Every order earns loyalty points, refunds included."),
    7: plan_ahead,
    8: partial(move_file, form="services/{path}"),
    9: partial(end_branch, name="loyalty", way="merge"),
    10: set_deadline,
    11: partial(begin_branch, name="graphql", rule="New endpoints are GraphQL only."),
    14: plan_ahead,
    15: move_function,
    16: set_freeze,
    17: partial(end_branch, name="graphql", way="abandon"),
    21: partial(begin_branch, name="bundles"),
    22: plan_ahead,
    23: partial(move_file, form="{stem}_core.py"),
    25: partial(end_branch, name="bundles", way="squash"),
    28: change_decision,
    29: plan_ahead,
    30: delete_module,
    31: partial(begin_branch, name="pickup"),
    32: rename_function,
    36: partial(end_branch, name="pickup", way="rebase"),
    37: partial(rename_function, name="round_tax"),
    38: partial(begin_branch, name="chatbot"),
    43: partial(end_branch, name="chatbot", way="shelve"),
    45: plan_ahead,
    65: rename_function,
    66: partial(begin_branch, name="preorders", rule="No card is charged before a preorder ships."),
    72: partial(end_branch, name="preorders", way="amended squash"),
    74: settle_squash,
    77: plan_ahead,
    78: delete_module,
    84: plan_ahead,
    86: move_function,
}


# ---- The verdict


def judge(replay):
    """The figures of a replay. What is wrong with it as a whole joins its faults."""
    truth, briefs, seen = replay.truth, replay.briefs, replay.truth.seen
    asking = sum(bool(asks_in(brief)) for brief in briefs)
    if 4 * asking > len(briefs):
        truth.fault("nag", f"{asking} of {len(briefs)} briefs asked for something")
    for (id, _), times in replay.asked.items():
        if times > 2:
            truth.fault("nag", f"{id} was asked about in {times} briefs")
    for kind in (*DOUBTS, "holiday"):
        if not seen[kind]:
            truth.fault("untried", f"no line tested the case {kind!r}")
    tree, last = Tree(replay.shop), ids_in(briefs[-1])
    doubtful = [id for id in last if truth.doubts(id, tree)]
    unknowable = [id for id in last if truth.notes[id].obsolete and id not in doubtful]
    return {
        "Briefs that asked for anything": f"{asking} of {len(briefs)}",
        "Most briefs that asked one thing": max(replay.asked.values(), default=0),
        "Lines checked: in briefs, in reminders": f"{seen['brief']:,}, {seen['reminder']:,}",
        "Doubtful: a gone name, another branch, a passed date": ", ".join(str(seen[kind]) for kind in DOUBTS),
        "Labels missing": seen["missing"],
        "Labels false": seen["false"],
        "Closed or superseded lines shown": seen["retired"],
        "Lines lost before a deadline or to the holiday": seen["lost"],
        "Labels on a squash that git cannot trace, until one `mark`": seen["untraceable"],
        "The last brief: lines, doubtful": f"{len(last)}, {len(doubtful)}",
        "Its lines on finished work that nobody closed": len(unknowable),
    }


def main(seed=0):
    columns, faults = {}, []
    for agent, answers in (("An agent that answers", True), ("One that never does", False)):
        with tempfile.TemporaryDirectory() as folder:
            replay = Replay(Path(folder, "shop"), int(seed), answers)
            replay.live()
            columns[agent] = judge(replay)
        faults += [f"{agent}: {fault}" for fault in replay.truth.faults]
        print(f"{agent}:\n{replay.briefs[-1]}\n", flush=True)
    print_table(columns)
    print("", *faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
