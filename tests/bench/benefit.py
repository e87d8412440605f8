"""Does memory help? Of 200 constraints journaled in passing, how many reach the agent when a later task needs them?

    pip install tokenizers==0.22.1
    python3 tests/bench/benefit.py [--when] [DAYS]

The history is model-written (shop.txt), and the agent is a script that never searches. It works in a real git
repository, three conversations a weekday, and journals the constraints among ordinary notes, with no flag. Each
constraint has one task, at least a week later, which touches it by a prompt in much the same words, by a paraphrase,
by a file, or by an error. Every task also opens its module's file. A constraint has reached the agent if it stands
anywhere in that conversation's context; whether a model would heed it there is not measured.

With --when, 70% of the constraints are journaled as rules, with model-written words for when they apply. The same kind
of model wrote the tasks, so the gain is an upper bound and no forecast for real work.

Every set-up is scored on the same history, which showing a reminder does not change. A notes file has one line for
each entry, and is charged for those lines alone. The weeded file is its best case: someone deletes every note that is
not a constraint, at no cost. Every reminder of every conversation is classed by what the script knows of it. Tokens are
GPT-2's. It exits with 1 if the median run, reminders and instructions included, is over 2,000.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from shop import CORE, MONDAY, NOTES, PLANS, REQUESTS, Conversation, Shop, count_tokens, ids_in, print_table
from support import DAY, HOUR

BUDGET = 2000  # tokens
CUT = 200  # lines
WEEK = 15  # conversations
TRIGGERS = ("prompt", "paraphrase", "file", "error")
VAGUE = ["Take the next ticket.", "Finish what was started yesterday.", "Have a look at this morning's bug report."]
NEEDED = "The task's own constraint"
NEARBY = "Another constraint on the module at hand"
ROUTINE = "An ordinary note on that module"
UNRELATED = "About another module"
WITH_REMINDERS = "The brief and reminders"


class Trial:
    def __init__(self, root, scoped):
        self.scoped = scoped
        self.shop, self.rng = Shop(root, "interactive"), random.Random(0)
        self.constraints = [constraint for module in self.shop.modules for constraint in module.constraints]
        self.tasks = Counter()  # by trigger
        self.reached, self.tokens = defaultdict(Counter), defaultdict(list)  # by set-up
        self.reminders = {occasion: Counter() for occasion in ("prompt", "file", "error")}
        self.cost = {}  # of each entry as a line of a notes file, in order
        self.module_of, self.learnt = {}, set()
        self.plans = []  # unfinished work

    def live(self, days):
        times = [MONDAY + day * DAY + hour * HOUR for day in range(days) if day % 7 < 5 for hour in (0, 3, 6)]
        slots = self.rng.sample(range(2 * WEEK, len(times)), min(len(self.constraints), len(times) // 3))
        tasks = dict(zip(slots, self.rng.sample(self.constraints, len(slots))))
        lessons = defaultdict(list)
        for slot, constraint in tasks.items():
            lessons[self.rng.randrange(slot - WEEK)].append(constraint)
        for slot, time in enumerate(times):
            self.shop.now = time
            self.converse(tasks.get(slot), lessons[slot], CORE[slot : slot + 1])
        self.shop.check_hooks()

    def converse(self, task, lessons, core):
        rng, talk, earlier = self.rng, Conversation(self.shop), list(self.cost)
        module = task.module if task else rng.choice(self.shop.modules)
        self.classify("prompt", talk.ask(self.request(task, module)), module, task)
        for opened in (module, rng.choice(self.shop.modules)):
            self.classify("file", talk.edit(opened), opened, task)
        if task and task.trigger == "error":
            self.classify("error", talk.fail(task.cue), module, task)
        for kind, text in core:
            self.journal(talk, None, text, "--core", kind)
        for lesson in lessons:
            scope = ["--when", lesson.when] if self.scoped and lesson.when else []
            lesson.id = self.journal(talk, lesson.module, lesson.text, "-i", rng.choice("34"), *scope)
            self.learnt.add(lesson.id)
        self.work(talk, module)
        self.score(talk, task, earlier)

    def request(self, task, module):
        if not task:
            return module.phrase(REQUESTS, self.rng)
        return task.cue if task.trigger in ("prompt", "paraphrase") else self.rng.choice(VAGUE)

    def work(self, talk, module):
        rng = self.rng
        for _ in range(rng.randint(1, 3)):
            self.journal(talk, module, module.phrase(NOTES, rng), "-i", rng.choice("2223333334"))
        if self.plans and rng.random() < 0.2:
            talk.do("mark", "closed", self.plans.pop(0))
        if rng.random() < 0.2:
            self.plans.append(self.journal(talk, module, module.phrase(PLANS, rng), "--hot"))
        self.shop.commit(message=f"Work on the {module.topic}")
        talk.finish("success", "As asked.")

    def journal(self, talk, module, text, *flags):
        id = talk.do("log", text, *flags)
        self.cost[id] = count_tokens(f"- {text}\n")
        self.module_of[id] = module
        return id

    def classify(self, occasion, ids, module, task):
        for id in ids:
            if task and id == task.id:
                relevance = NEEDED
            elif self.module_of[id] is not module:
                relevance = UNRELATED
            else:
                relevance = NEARBY if id in self.learnt else ROUTINE
            self.reminders[occasion][relevance] += 1

    def score(self, talk, task, earlier):
        """What each set-up would have put into this conversation's context, and at what cost."""
        written = list(self.cost)[len(earlier) :]

        def notes_file(ids, added=written):
            return ids, sum(map(self.cost.get, ids + added))

        def constraints(ids):
            return [id for id in ids if id in self.learnt]

        setups = {
            "The brief alone": (ids_in(talk.brief), talk.tokens(reminders=False)),
            WITH_REMINDERS: (ids_in(talk.brief) + talk.reminded(), talk.tokens()),
            "A notes file, whole": notes_file(earlier),
            f"Its first {CUT} lines": notes_file(earlier[:CUT]),
            f"Its last {CUT} lines": notes_file(earlier[-CUT:]),
            "A file weeded to the constraints alone": notes_file(constraints(earlier), constraints(written)),
        }
        for name, (ids, tokens) in setups.items():
            self.tokens[name].append(tokens)
            if task:
                self.reached[name][task.trigger] += task.id in ids
        if task:
            self.tasks[task.trigger] += 1


def share(part, whole):
    return f"{part / max(whole, 1):.0%}"


def report_reach(trial):
    tasks, reached = trial.tasks, trial.reached
    total = sum(tasks.values())
    columns = {"Reached the agent": {name: share(sum(reached[name].values()), total) for name in reached}}
    for trigger in TRIGGERS:
        shares = {name: share(reached[name][trigger], tasks[trigger]) for name in reached}
        columns[f"By {trigger} ({tasks[trigger]})"] = shares
    costs = {name: f"{median(tokens):,.0f}, {max(tokens):,}" for name, tokens in trial.tokens.items()}
    print_table({**columns, "Tokens a run: median, most": costs})


def report_relevance(trial):
    counts = {f"On {occasion}s": count for occasion, count in trial.reminders.items()}
    counts["All"] = sum(trial.reminders.values(), Counter())
    columns = {}
    for heading, count in counts.items():
        total = sum(count.values())
        shares = {relevance: share(count[relevance], total) for relevance in (NEEDED, NEARBY, ROUTINE, UNRELATED)}
        columns[heading] = {"Reminders": f"{total:,}", **shares}
    print_table(columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("days", nargs="?", type=int, default=365)
    parser.add_argument("--when", action="store_true", help="journal most constraints as rules")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder, "shop"), options.when)
        trial.live(options.days)
    shop = trial.shop
    print(f"A model-written history of {shop.conversations} runs and {len(trial.cost):,} entries.")
    if options.when:
        rules = sum(bool(constraint.id and constraint.when) for constraint in trial.constraints)
        print(f"{rules} of its {len(trial.learnt)} constraints have `--when`.")
    print(f"The instructions are {shop.instructions} of BIMRI's tokens; a notes file is charged none.\n")
    report_reach(trial)
    print()
    report_relevance(trial)
    return int(median(trial.tokens[WITH_REMINDERS]) > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
