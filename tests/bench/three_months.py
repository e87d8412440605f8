"""Are briefs and reminders still true after three months? Exits 1 if they are not, or if they nag.

    python3 tests/bench/three_months.py [SEED...]

A scripted agent has two conversations a weekday in a real git repository, through the hooks. What it writes is
model-written. CALENDAR holds what happens to the project meanwhile: renames, deletions, branches that end in every
way, a changed decision, a deadline and a holiday. CHURN adds what happens by chance: constants change, make targets go,
choices are reversed, and code is tidied in ways that falsify nothing. A teammate, whom no hook sees, does some of that.

It is replayed with an agent that acts on what it is asked (after an edit, after a write, in a brief, in `maintain`),
and with one that never does. Neither acts on a label alone. The first always judges rightly.

The script keeps its own truth, from what it did and from the work tree, and never asks the engine. Every line of every
brief and reminder is checked against it: a doubt must be labelled, a label must be true, and what was closed or
superseded must be absent. A line is false if it gives an old value, names what is gone, states a reversed choice,
tells of finished work as open, comes from an abandoned branch, or is past its date. With the agent that acts, at most
one line in ten of the last month may be false. Nine in ten `has changed` labels must be right.

The deadline must stand unquestioned until its day, and the holiday must empty nothing. At most one brief in four may
ask for anything, and nothing may be asked more than twice. A replay in which some kind of doubt never came up proves
nothing, and fails too.
"""

import json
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
    FILLERS,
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
LAST_MONTH = DAYS - 30
DOUBTS = ("gone", "changed", "target", "branch", "date")
CATCHABLE = ("gone", "changed", "target", "abandoned", "date")
UNCATCHABLE = ("unnamed value", "moved", "reversed", "finished")
BROKEN = r"(?s)BIMRI: after your change(.*?)Correct each[^\n]*"
TEAMMATES_SHARE = 0.4  # of the churn
KNOBS = {"MAX_TRIES": "tries", "TIMEOUT_SECONDS": "seconds"}
VALUES = (3, 5, 8, 10, 15, 20, 25, 30, 40, 60)
LAYOUTS = (
    "{name} = {value}\n",
    "{name}: int = {value}  # agreed in 2025\n",
    '{name} = setting(\n    "shop",\n    default={value},\n)\n',
    "from shop.limits import {name}\n",
)
VALUE_NOTES = (
    "{name} in {file} is {value}: any more and {team} complains.",
    "Set {name} to {value}; with {n} the {topic} choked on {case}.",
    "The {topic} relies on {name}={value} when it meets {case}.",
    "The {topic} code in {file} gives up after {value} {unit}.",
)
MENTIONS = (  # these state no value, though a number in them may happen to be it
    "{name} exists because of {case}; ask {team} before touching it.",
    "Tested {name} against {n} orders with {case}, and it behaved.",
)
CHOICES = {
    "queue": ("Redis", "RabbitMQ", "Postgres", "SQS"),
    "storage format": ("JSON", "CSV", "Parquet", "XML"),
    "alerting": ("Slack", "PagerDuty", "email", "Sentry"),
}
CHOICE_NOTES = (
    "For its {purpose}, {file} uses {choice}, as {team} asked.",
    "Decided on {choice} as the {purpose} of the {topic} code in {file}.",
    "The {topic} {purpose} is {choice}, because of {case}.",
)
TARGET_NOTE = "Run make {target} after changing {file}, or CI trips over {case}."
LINE = rf"(?m)^ *({ENTRY_ID}) (?:\((.*?)\) )?"
RECAP = r"(?m)^(?:Last|Earlier) run (R\d+)(?: \((.*?)\))?: "


def date_of(day):
    return engine.iso_time(MONDAY + day * DAY)[:10]


@dataclass
class Tuned(Module):
    """A module with constants, and with choices that its code does not spell out."""

    values: dict = field(default_factory=dict)
    layouts: dict = field(default_factory=dict)
    choices: dict = field(default_factory=dict)

    def definition(self, name):
        return self.layouts.get(name, LAYOUTS[0]).format(name=name, value=self.values[name])

    def source(self):
        uses = "".join(f"assert {name} > 0\n" for name in self.values)
        return "".join(map(self.definition, self.values)) + uses + super().source()

    def fill(self, form, rng, **given):
        fillers = {name: rng.choice(words) for name, words in FILLERS.items()}
        return form.format(file=self.file, topic=self.topic, n=rng.randint(3, 60), **fillers, **given)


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
    obsolete: str = ""  # "finished" or "reversed", which the engine cannot know
    constants: list = field(default_factory=list)  # those that it names
    value: tuple = ()  # a constant, and the value that it gives for it, by name or not
    target: str = ""
    choice: tuple = ()  # a module's topic, and a purpose


class Tree:
    """The source files that are checked out, and where each function is defined."""

    def __init__(self, shop):
        paths = [*shop.root.glob("shop/*.py"), *shop.root.glob("services/shop/*.py")]
        sources = {path.relative_to(shop.root).as_posix(): path.read_text() for path in paths}
        self.files = list(sources)
        self.homes = {name: file for file in sources for name in re.findall(r"def (\w+)", sources[file])}
        defined = re.findall(r"(?m)^([A-Z_]+)(?:: int)? = \D*(\d+)", "\n".join(sources.values()))
        self.values = {name: int(value) for name, value in defined}
        self.targets = re.findall(r"(?m)^([\w-]+):", shop.read("Makefile"))

    def find(self, path):
        return next((file for file in self.files if f"/{file}".endswith(f"/{path}")), None)

    def gone(self, note):
        """The paths that end no file's, and the names that are nowhere."""
        gone = [path for path in note.paths if not self.find(path)]
        return gone + [name for name in [*note.homes, *note.constants] if name not in {**self.homes, **self.values}]

    def has_moved(self, note):
        """Whether a function has left the file that the note names with it."""
        for name, home in note.homes.items():
            named = [path for path in note.paths if f"/{home}".endswith(f"/{path}")]
            if any(self.find(path) != self.homes.get(name) for path in named):
                return True
        return False

    def has_changed(self, note):
        return bool(note.value) and self.values.get(note.value[0], note.value[1]) != note.value[1]


class Truth:
    """What the script did, and so what each line must say."""

    def __init__(self, shop):
        self.shop, self.notes = shop, {}
        self.day, self.branch = 0, "main"
        self.holds = defaultdict(set)  # for each branch, the notes whose work it has
        self.forks = {}  # main's commit when each branch began
        self.untraceable = set()  # merged so that git cannot tell: a label may say so, until a `mark`
        self.abandoned = set()
        self.seen, self.faults = Counter(), []
        self.lately = Counter()  # the lines of the last month

    def trunk(self):
        return self.shop.read(".git/refs/heads/main")

    def record(self, id, text="", due=0):
        tree = Tree(self.shop)
        paths = [path for path in re.findall(r"[\w/]+\.py", text) if tree.find(path)]
        homes = {name: tree.homes[name] for name in re.findall(r"\w+", text) if name in tree.homes}
        constants = [name for name in re.findall(r"\w+", text) if name in tree.values]
        self.notes[id] = Note(self.branch, self.trunk(), self.day, paths, homes, due, constants=constants)
        self.holds[self.branch].add(id)

    def vouch(self, id):
        """The agent has used an entry. That renews it and its claims, and settles a deleted branch's label."""
        note, tree = self.notes[id], Tree(self.shop)
        note.day = self.day
        note.paths = list(filter(tree.find, note.paths))
        note.homes = {name: home for name, home in note.homes.items() if name in tree.homes}
        if not self.shop.git("branch", "--list", note.branch):
            self.untraceable.discard(id)
            self.holds[self.branch].add(id)

    def doubts(self, id, tree):
        """For each kind of doubt that an entry raises, the labels that would state it."""
        note, doubts = self.notes[id], {}
        if id not in self.holds[self.branch]:
            doubts["branch"] = {f"branch {note.branch}", f"deleted branch {note.branch}"}
        else:
            if gone := tree.gone(note):
                doubts["gone"] = {f"{name} is gone" for name in gone}
            if note.constants and tree.has_changed(note):
                doubts["changed"] = {f"{note.value[0]} has changed"}
            if note.target and note.target not in tree.targets:
                doubts["target"] = {f"make {note.target} is gone"}
        if 0 < note.due < self.day:
            doubts["date"] = {f"{date_of(note.due)} has passed"}
        return doubts

    def falsehood(self, id, tree):
        """Why an entry is false in this checkout, if it is. What is true on another branch that lives is not."""
        note, doubts = self.notes[id], self.doubts(id, tree)
        if "branch" in doubts:
            return "abandoned" if note.branch in self.abandoned else ""
        hidden = {"unnamed value": tree.has_changed(note), "moved": tree.has_moved(note)}
        return next(iter([*doubts, *filter(hidden.get, hidden)]), note.obsolete)

    def count(self, where, id, labels, tree):
        if any(label.endswith(" has changed") for label in labels):
            self.seen["changed labels"] += 1
            self.seen["right changed labels"] += tree.has_changed(self.notes[id])
        if self.day >= LAST_MONTH and "-E" in id:
            why = self.falsehood(id, tree)
            self.lately[where] += 1
            if why and where != "word":
                is_labelled = any(re.search("gone|changed|passed|branch", label) for label in labels)
                self.lately.update([why, f"false {where}", "labelled" if is_labelled else "unlabelled"])

    def check(self, talk, where, text):
        """Check each line of a brief, a reminder, or the word after an edit."""
        tree = Tree(self.shop)
        for id, labels in re.findall(LINE, text) + re.findall(RECAP, text):
            labels = set(labels.split(", ")) - {"", "not known to be merged"}
            self.seen[where] += 1
            self.count(where, id, labels, tree)
            for kind, fault in self.faults_of(id, labels, tree, where):
                self.fault(kind, f"{where} of {talk.run}, on {self.branch}: {id} {fault}")

    def faults_of(self, id, labels, tree, where):
        note, doubts = self.notes[id], self.doubts(id, tree)
        if note.retired:
            yield "retired", "was closed or superseded"
        ages = {label for label in labels if re.fullmatch(r"\d+d", label)}
        counted = {label for label in labels if label.endswith(" has changed")}  # these may err one time in ten
        allowed = ages.union({"watch", "rule"}, counted, *doubts.values())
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
        self.shop.modules[:18] = map(self.tune, self.shop.modules[:18])
        self.free = self.shop.modules[:18]  # main works on these, and each open branch on one of its own
        self.branches, self.plans = {}, {}
        self.subjects = {}  # the module of each hot entry
        self.briefs, self.asked = [], Counter()
        self.decision = self.deadline = self.killed = ""
        self.before_holiday = []
        self.targets = {f"check-{Path(module.file).stem}": module for module in self.free}
        self.plot = random.Random(f"plot {seed}")  # for the churn, and the notes that it bears on
        self.write_code()
        self.shop.commit(message="Add the limits and the checks")

    def tune(self, module):
        values = {f"{Path(module.file).stem.upper()}_{knob}": self.rng.choice(VALUES) for knob in KNOBS}
        return Tuned(**vars(module), values=values)

    def write_code(self):
        """Write main's modules, limits and Makefile as they should be. Returns the files that this changes."""
        files = {module.file: module.source() for module in self.free}
        files["Makefile"] = "".join(f"{target}:\n\tpytest\n" for target in self.targets)
        files["shop/limits.py"] = "".join(
            f"{name} = {module.values[name]}\n"
            for module in self.free
            for name in module.layouts
            if module.layouts[name] == LAYOUTS[-1]
        )
        changed = []
        for file, text in files.items():
            before = self.shop.read(file) if (self.shop / file).exists() else None
            if before is None or re.sub(r"(?m)^# .*\n", "", before) != text:
                self.shop.write(file, text)
                changed.append(file)
        return changed

    def hear(self, talk):
        """Check what the last hook said. After an edit, an agent that acts corrects or closes what it is told of."""
        said = talk.reminders[-1]
        word = "".join(re.findall(BROKEN, said))
        self.truth.check(talk, "word", word)
        self.truth.check(talk, "reminder", re.sub(BROKEN, "", said))
        for id in ids_in(word) * self.answers:
            self.settle(talk, id)

    def settle(self, talk, id):
        note, tree = self.truth.notes[id], Tree(self.shop)
        why = self.truth.falsehood(id, tree)
        if why == "changed":
            module = next(module for module in self.free if note.value[0] in module.values)
            self.note_value(talk, module, note.value[0], VALUE_NOTES[0], "--supersedes", id)
            note.retired = True
        elif why:
            self.close(talk, id)
        else:
            talk.do("mark", "used", id)
            self.truth.vouch(id)

    def edited(self, talk, *files):
        for file in files:
            talk.use_tool("Edit", {"file_path": str(self.shop / file)})
            self.hear(talk)

    def ran(self, talk, command):
        talk.use_tool("Bash", {"command": command})
        self.hear(talk)

    def churn(self, talk):
        for change, chance in CHURN.items():
            if self.plot.random() < chance:
                change(self, talk, is_own=self.plot.random() >= TEAMMATES_SHARE)

    def note_value(self, talk, module, name, form, *flags):
        value, unit = module.values[name], next(KNOBS[knob] for knob in KNOBS if name.endswith(knob))
        text = module.fill(form, random.Random(len(self.truth.notes)), name=name, value=value, unit=unit)
        self.log(talk, text, *flags, value=(name, value) if form in VALUE_NOTES else ())

    def note_choice(self, talk, module, purpose):
        choice = module.choices.setdefault(purpose, self.plot.choice(CHOICES[purpose]))
        text = module.fill(self.plot.choice(CHOICE_NOTES), self.plot, purpose=purpose, choice=choice)
        self.log(talk, text, "-i", self.plot.choice("34"), choice=(module.topic, purpose))

    def note_facts(self, talk, module):
        """Notes of the kinds that churn can make false."""
        plot = self.plot
        if module.values and plot.random() < 0.8:
            flags = plot.choice([[], [], [], ["-i", "4"], ["-i", "4"], ["--hot"], ["--in", module.file]])
            self.note_value(talk, module, plot.choice(list(module.values)), plot.choice(VALUE_NOTES + MENTIONS), *flags)
        for target in [target for target in self.targets if self.targets[target] is module]:
            if plot.random() < 0.25:
                self.log(talk, module.fill(TARGET_NOTE, plot, target=target), target=target)
        if plot.random() < 0.3:
            self.note_choice(talk, module, plot.choice(list(CHOICES)))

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
        module = self.branches.get(self.truth.branch) or self.plot.choice(self.free)
        talk.ask(module.phrase(REQUESTS, self.rng))
        self.hear(talk)
        talk.edit(module)
        self.hear(talk)
        if self.truth.branch == "main":
            talk.use_tool("Read", {"file_path": str(self.shop / self.plot.choice(self.free).file)})
            self.hear(talk)
            self.churn(talk)
            self.note_facts(talk, module)
        (fate,) = self.rng.choices(list(FATES), list(FATES.values()))
        self.work(talk, module, fate)
        self.shop.commit(message=f"Work on the {module.topic}")
        if fate == "death":
            talk.die()
            self.killed = talk.run
        else:
            why = {"partial": f"The {module.topic} work is not finished.", "fail": f"The {module.topic} tests fail."}
            talk.finish(fate, why.get(fate, "As asked."))

    def log(self, talk, text, *flags, module=None, due=0, **claims):
        """An agent that acts closes the false ones of the notes that `log` names."""
        id = talk.do("log", text, *flags)
        named = re.findall(rf"mark closed ({ENTRY_ID})", talk.typed[-1])
        self.truth.record(id, text, due)
        vars(self.truth.notes[id]).update(claims)
        self.subjects[id] = module
        self.truth.seen["writes"] += 1
        for old in named:
            is_false = bool(self.truth.falsehood(old, Tree(self.shop)))
            self.truth.seen.update({"named": 1, "rightly named": is_false})
            if is_false and self.answers:
                self.close(talk, old)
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
            self.truth.notes[id].obsolete = "finished"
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
                self.curate(talk)

    def curate(self, talk):
        """Settle what is stale or contradicted, and dismiss the rest."""
        while proposals := json.loads(self.shop("maintain", "--json", env=talk.environment))["proposals"]:
            doubted = [id for found in proposals if found["kind"] in ("stale", "contradict") for id in found["ids"]]
            for id in doubted:
                if not self.truth.notes[id].retired:
                    self.settle(talk, id)
            talk.do("maintain", "--dismiss", "all")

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
            if id not in shown and not truth.notes[id].retired and not truth.doubts(id, Tree(self.shop)):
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
    replay.edited(talk, module.file)
    replay.log(talk, f"{old} is now called {new}; the docs are left.", "--hot", module=module)


def move_function(replay, talk):
    source = replay.take_module(talk)
    target = replay.rng.choice([module for module in replay.free if module is not source])
    target.names.append(source.names.pop(1))
    source.names.append(f"check_{Path(source.file).stem}_{replay.truth.day}")
    for module in (source, target):
        replay.shop.write(module.file, module.source())
    replay.edited(talk, source.file, target.file)


def move_file(replay, talk, form):
    module = replay.take_module(talk)
    path = form.format(path=module.file, stem=module.file.removesuffix(".py"))
    (replay.shop / path).parent.mkdir(parents=True, exist_ok=True)
    replay.shop.git("mv", module.file, path)
    old, module.file = module.file, path
    replay.ran(talk, f"git mv {old} {path}")


def delete_module(replay, talk):
    module = replay.take_module(talk)
    replay.free.remove(module)
    replay.shop.git("rm", module.file)
    changed = replay.write_code()
    replay.ran(talk, f"git rm {module.file}")
    replay.edited(talk, *changed)


def begin_branch(replay, talk, name, rule=""):
    """Each branch adds a module of its own."""
    truth = replay.truth
    replay.switch(name, "-c")
    truth.holds[name], truth.forks[name] = set(truth.holds["main"]), truth.trunk()
    module = replay.branches[name] = Tuned(f"shop/{name}.py", name, [f"{verb}_{name}" for verb in ("load", "save")])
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
    if way == "abandon":
        truth.abandoned.add(name)
    if way != "shelve":
        git("branch", "-D", name)


def settle_squash(replay, talk):
    """The agent knows that the branch was merged, and says so with one `mark` for each line that doubts it."""
    for id in ids_in(talk.brief):
        if id in replay.truth.untraceable:
            talk.do("mark", "used", id)
            replay.truth.vouch(id)


def noted_constant(replay):
    """A constant that some note has given a value for, if there is one, with its module."""
    noted = {note.value[0] for note in replay.truth.notes.values() if note.value}
    constants = [(module, name) for module in replay.free for name in module.values]
    return replay.plot.choice([pair for pair in constants if pair[1] in noted] or constants)


def save(replay, talk, is_own):
    changed = replay.write_code()
    replay.edited(talk, *changed * is_own)


def change_value(replay, talk, is_own):
    """Half of the agent's own changes get a note, which supersedes nothing."""
    module, name = noted_constant(replay)
    module.values[name] = replay.plot.choice([value for value in VALUES if value != module.values[name]])
    save(replay, talk, is_own)
    if is_own and replay.plot.random() < 0.5:
        replay.note_value(talk, module, name, replay.plot.choice(VALUE_NOTES))


def tidy_constant(replay, talk, is_own):
    module, name = noted_constant(replay)
    module.layouts[name] = replay.plot.choice(LAYOUTS)
    save(replay, talk, is_own)


def remove_target(replay, talk, is_own):
    noted = sorted({note.target for note in replay.truth.notes.values()} & set(replay.targets))
    if noted:
        del replay.targets[replay.plot.choice(noted)]
        save(replay, talk, is_own)


def reverse_choice(replay, talk, is_own):
    """The agent notes its new choice, and not that it reverses one. A teammate notes nothing."""
    if made := [(module, purpose) for module in replay.free for purpose in module.choices]:
        module, purpose = replay.plot.choice(made)
        module.choices[purpose] = replay.plot.choice(sorted(set(CHOICES[purpose]) - {module.choices[purpose]}))
        for note in replay.truth.notes.values():
            if note.choice == (module.topic, purpose):
                note.obsolete = "reversed"
        if is_own:
            replay.note_choice(talk, module, purpose)


CHURN = {change_value: 0.4, tidy_constant: 0.3, remove_target: 0.1, reverse_choice: 0.15}  # in a conversation on main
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


def check_whole(replay):
    """What is wrong with a replay as a whole joins its faults."""
    truth, briefs = replay.truth, replay.briefs
    truth.seen.update(briefs=len(briefs), asking=sum(bool(asks_in(brief)) for brief in briefs))
    if 4 * truth.seen["asking"] > len(briefs):
        truth.fault("nag", f"{truth.seen['asking']} of {len(briefs)} briefs asked for something")
    for (id, _), times in replay.asked.items():
        if times > 2:
            truth.fault("nag", f"{id} was asked about in {times} briefs")
    for kind in (*DOUBTS, "holiday"):
        if not truth.seen[kind]:
            truth.fault("untried", f"no line tested the case {kind!r}")


def share(part, whole):
    return f"{part:,} of {whole:,} ({part / max(1, whole):.1%})"


def figures(seen, lately):
    false, shown = lately["labelled"] + lately["unlabelled"], lately["brief"] + lately["reminder"]
    return {
        "Last month: false lines": share(false, shown),
        "In briefs": share(lately["false brief"], lately["brief"]),
        "In reminders": share(lately["false reminder"], lately["reminder"]),
        "False and without a label": share(lately["unlabelled"], shown),
        "Of the false, those that no label can catch": share(sum(lately[why] for why in UNCATCHABLE), false),
        f"Catchable: {', '.join(CATCHABLE)}": ", ".join(str(lately[why]) for why in CATCHABLE),
        f"Not: {', '.join(UNCATCHABLE)}": ", ".join(str(lately[why]) for why in UNCATCHABLE),
        "Lines of the word after an edit, not counted above": lately["word"],
        "All three months: `has changed` labels that were right": share(
            seen["right changed labels"], seen["changed labels"]
        ),
        "Lines checked: in briefs, in reminders": f"{seen['brief']:,}, {seen['reminder']:,}",
        f"Doubtful: {', '.join(DOUBTS)}": ", ".join(str(seen[kind]) for kind in DOUBTS),
        "Labels missing": seen["missing"],
        "Other labels false": seen["false"],
        "Closed or superseded lines shown": seen["retired"],
        "Lines lost before a deadline or to the holiday": seen["lost"],
        "Labels on a squash that git cannot trace, until one `mark`": seen["untraceable"],
        "Notes that `log` named, and that were false": share(seen["rightly named"], seen["named"]),
        "Writes": f"{seen['writes']:,}",
        "Briefs that asked for anything": share(seen["asking"], seen["briefs"]),
    }


def main(*seeds):
    columns, faults = {}, []
    for agent, answers in (("An agent that acts", True), ("One that never does", False)):
        seen, lately = Counter(), Counter()
        for seed in seeds or [0]:
            with tempfile.TemporaryDirectory() as folder:
                replay = Replay(Path(folder, "shop"), int(seed), answers)
                replay.live()
                check_whole(replay)
            seen += replay.truth.seen
            lately += replay.truth.lately
            faults += [f"{agent}, seed {seed}: {fault}" for fault in replay.truth.faults]
        print(f"{agent}:\n{replay.briefs[-1]}\n", flush=True)
        columns[agent] = figures(seen, lately)
        if answers and 10 * (lately["labelled"] + lately["unlabelled"]) > lately["brief"] + lately["reminder"]:
            faults.append(f"{agent}: more than one line in ten of the last month was false")
        if 10 * seen["right changed labels"] < 9 * seen["changed labels"]:
            faults.append(f"{agent}: more than one `has changed` label in ten was wrong")
    print_table(columns)
    print("", *faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
