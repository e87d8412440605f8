"""A year of interactive work and a month of an hourly loop, with everything on. Exits 1 if a promise is broken.

    pip install tokenizers==0.22.1
    [REPORT=page.html] python3 tests/bench/year.py [DAYS [LOOP_DAYS]]

Each lives in a git repository with branches, and has hooks, reminders and capture. The agent is a script, and what it
writes is model-written (shop.txt). Runs are owned by real processes, and a death is a kill. Tokens are counted with
GPT-2's tokenizer, fetched from huggingface.co: instructions, brief, reminders, and the agent's commands with answers.

The promises: the caps hold; no line is shown whole twice in a context, or at all after it was closed; no hook fails;
the outcomes are counted as they happened; every ID resolves; the first week's decision is the top result in the last;
Tier 1 holds only what the agent put there, what recurring failures taught and constraints, never an ordinary note,
though the agent accepts whatever is proposed for it; at most one brief in four asks for anything, and nothing is asked
more than twice; and the median run stays under 2,000 tokens. Failures need some 500 runs to become a rule, so fewer
break that promise.

REPORT is where to write the year's `status --html`.
"""

import json
import os
import random
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from shop import (
    CORE,
    NOTES,
    PLANS,
    REQUESTS,
    Conversation,
    Shop,
    asks_in,
    count_tokens,
    ids_in,
    print_table,
    subject_of,
)
from support import DAY, HOUR

BUDGET = 2000  # tokens, for the median run
CAPS = {1: 12, 2: 26, 3: 8}
FATES = {"success": 50, "partial": 12, "fail": 5, "death": 8, "idle": 25}
LESSONS = {  # a cause of failure, and what the agent makes of it when it recurs
    "Supplier import ran out of memory on the full catalogue.": "Test on the sample catalogue, never the full one.",
    "Browser tests timed out waiting for the Redis container.": "Start the Redis container before any browser test.",
    "Payment sandbox rejected the expired API certificate.": "Run make certs first: sandbox certificates expire daily.",
}
DECISION = "Chose Postgres over MongoDB for orders, because refunds need transactions across tables."


class Year:
    def __init__(self, root, cadence):
        self.shop, self.rng = Shop(root, cadence), random.Random(cadence)
        self.unlearnt = [constraint for module in self.shop.modules for constraint in module.constraints]
        self.rng.shuffle(self.unlearnt)
        self.truth, self.asked, self.uses = Counter(), Counter(), Counter()
        self.ids, self.closed, self.plans = set(), set(), set()
        self.tokens, self.reminders, self.asking = [], 0, 0
        self.branch = ""
        self.broken = {}  # each broken promise, with the first evidence

    def promise(self, kept, words, evidence):
        if not kept:
            self.broken.setdefault(words, evidence)

    def conversation(self):
        """One run, which pauses after its start so that others can overlap it."""
        rng, talk = self.rng, Conversation(self.shop)
        number, closed = self.shop.conversations, set(self.closed)
        self.read_brief(talk)
        yield
        (fate,) = rng.choices(list(FATES), list(FATES.values()))
        module = rng.choice(self.shop.modules)
        talk.ask("Anything to do?" if fate == "idle" else module.phrase(REQUESTS, rng))
        if number <= len(CORE):
            kind, text = CORE[number - 1]
            self.log(talk, text, "--core", kind)
        if number == 3:
            self.log(talk, DECISION)
        if fate != "idle":
            self.work_on(talk, module, fate)
        self.end(talk, module, fate)
        reminded = talk.reminded()
        self.check_lines("\n".join([talk.brief, *talk.reminders]), closed, talk.run)
        self.reminders += len(reminded)
        self.truth[{"idle": "success", "death": "overflow"}.get(fate, fate)] += 1
        self.tokens.append(talk.tokens())

    def log(self, talk, text, *flags):
        id = talk.do("log", text, *flags)
        self.ids.add(id)
        return id

    def work_on(self, talk, module, fate):
        rng = self.rng
        talk.edit(module)
        for _ in range(rng.randint(1, 3)):
            self.log(talk, module.phrase(NOTES, rng), "-i", rng.choice("2223333334"))
        if self.unlearnt and rng.random() < 0.25:
            constraint = self.unlearnt.pop()
            scope = ["--in", constraint.module.file] * (constraint.trigger == "file")
            self.log(talk, constraint.text, "-i", rng.choice("34"), *scope)
        if fate == "partial" or rng.random() < 0.15:
            self.plans.add(self.log(talk, module.phrase(PLANS, rng), "--hot"))
        if talk.reminded() and rng.random() < 0.3:
            self.mark(talk, "used", rng.choice(talk.reminded()))
        open_plans = [id for id in ids_in(talk.brief) if id in self.plans - self.closed]
        if open_plans and rng.random() < 0.4:
            id = rng.choice(open_plans)
            self.mark(talk, rng.choice(["used", "closed"]), id)

    def mark(self, talk, action, id):
        talk.do("mark", action, id)
        if action == "closed":
            self.closed.add(id)
        else:
            self.uses[id] += 1

    def end(self, talk, module, fate):
        if fate == "death":
            talk.die()
            return
        why = {"idle": "Nothing to do.", "partial": f"The {module.topic} work is not finished."}.get(fate, "As asked.")
        if fate == "fail":
            why = self.rng.choice(list(LESSONS))
            talk.fail(f"Error: {why}")
        elif fate != "idle":
            self.shop.commit(message=f"Work on the {module.topic}")
        talk.finish(fate.replace("idle", "success"), why)
        self.check_caps()

    def read_brief(self, talk):
        self.check_caps()
        self.shop.check_hooks()
        asks = asks_in(talk.brief)
        self.asking += bool(asks)
        for id in filter(None, map(subject_of, asks)):
            self.asked[id, self.uses[id]] += 1  # once it has been used, it may be asked about anew
            self.promise(self.asked[id, self.uses[id]] <= 2, "Nothing is asked more than twice", id)

    def check_lines(self, told, closed, run):
        shown = ids_in(told)
        whole = ids_in("\n".join(line for line in told.split("\n") if not line.endswith("…")))
        self.promise(len(set(whole)) == len(whole), "No line is shown whole twice", run)
        self.promise(closed.isdisjoint(shown), "No closed line is shown", (run, closed.intersection(shown)))

    def check_caps(self):
        for tier, cap in CAPS.items():
            self.promise(len(self.shop.tier(tier)) <= cap, f"Tier {tier} keeps its cap", self.shop.conversations)

    def work(self, parallel):
        conversations = [self.conversation() for _ in range(parallel)]
        for conversation in conversations:
            next(conversation)
        for conversation in self.rng.sample(conversations, parallel):
            next(conversation, None)

    def change_branch(self):
        """Begin a branch, or leave the present one: merged, squashed or given up."""
        git = self.shop.git
        self.shop.commit(message="Save the work")
        if not self.branch:
            self.branch = f"change-{self.shop.conversations}"
            git("switch", "-c", self.branch)
            return
        git("switch", "main")
        (way,) = self.rng.choices(["--no-ff", "--squash", ""], [5, 4, 1])
        if way:
            git("merge", way, "--no-commit", self.branch)
            git("commit", "--allow-empty", "-m", f"Merge {self.branch}")
        git("branch", "-D", self.branch)
        self.branch = ""

    def curator(self, *args):
        return self.shop(*args, env={"CODEX_THREAD_ID": "curator"})

    def curate(self):
        """A trusting agent: it names recurring failures, and accepts whatever is proposed for Tier 1."""
        while proposals := json.loads(self.curator("maintain", "--json"))["proposals"]:
            for proposal in proposals:
                lesson = next((LESSONS[cause] for cause in LESSONS if cause in proposal["text"]), None)
                if proposal["kind"] == "pattern" and lesson:
                    command = proposal["command"].replace("HYPOTHESIS", lesson).replace("CONDITION", "It recurs.")
                    self.ids.add(self.curator(*shlex.split(command)[2:]).split()[0])
                elif proposal["kind"] in ("graduate", "promote", "remove"):
                    self.curator("maintain", "--apply", proposal["n"])
                    break  # it may have changed the others
            else:
                self.curator("maintain", "--dismiss", "all")

    def edit_by_hand(self):
        """The owner deletes a Tier 2 line, or closes it."""
        if ids := self.shop.tier(2):
            line = self.shop.line(self.rng.choice(ids))
            edited = self.rng.choice(["", line.replace("[active]", "[CLOSED]") + "\n"])
            self.shop.edit("bimri.md", line + "\n", edited)

    def check_tier1(self):
        """Returns how many lessons have become rules."""
        lines = [self.shop.line(id) for id in self.shop.tier(1)]

        def count(text):
            return sum(text in line for line in lines)

        core = [count(text) for _, text in CORE]
        rules = [count(lesson) for lesson in LESSONS.values()]
        constraints = [count(constraint.text) for module in self.shop.modules for constraint in module.constraints]
        self.promise(set(core) == {1}, "Tier 1 keeps what the agent put there", lines)
        self.promise(max(rules) == 1, "Recurring failures become rules, once each", lines)
        self.promise(sum(core + rules + constraints) == len(lines), "Tier 1 holds nothing else", lines)
        return sum(rules)

    def count_resolving(self):
        ids, found = sorted(self.ids), set()
        for first in range(0, len(ids), 100):
            results = json.loads(self.curator("recall", "--json", *ids[first : first + 100]))
            found.update(result["id"] for result in results)
        self.promise(found == self.ids, "Every ID resolves", sorted(self.ids - found)[:5])
        return len(found)

    def report(self):
        """Print the last brief, check the whole, and return the figures."""
        shop, last = self.shop, Conversation(self.shop)
        print(last.brief, end="\n\n", flush=True)
        estimated = shop.json("status")["brief_tokens"]
        outcomes, runs = shop.outcomes(), sum(self.truth.values())
        self.promise(outcomes == self.truth, "Outcomes are counted as they happened", (outcomes, self.truth))
        last.finish("success", "Nothing to do.")
        found = [result["text"] for result in shop.json("recall", "why are orders not in MongoDB?")]
        self.promise(found[:1] == [DECISION], "The first week's decision is the top result", found)
        self.promise(4 * self.asking <= runs, "At most one brief in four asks", self.asking)
        self.promise(median(self.tokens) < BUDGET, "The median run is within the budget", median(self.tokens))
        return {
            "Runs": f"{runs:,}",
            "Deaths, and runs counted as overflow": f"{self.truth['overflow']:,}, {outcomes.get('overflow', 0):,}",
            "IDs written, and those that resolve": f"{len(self.ids):,}, {self.count_resolving():,}",
            "Entries shown as reminders": f"{self.reminders:,}",
            "Tokens a run: median, most": f"{median(self.tokens):,.0f}, {max(self.tokens):,}",
            "Tokens of the last brief, and the estimate in `status`": f"{count_tokens(last.brief):,}, {estimated:,}",
            "Briefs that asked for anything": f"{self.asking / runs:.0%}",
            "Most briefs that asked one thing": max(self.asked.values(), default=0),
            "Patterns that became rules": self.check_tier1(),
        }


def loop(root, days):
    year = Year(root, "hourly_cron")
    for hour in range(days * 24):
        year.work(2 if year.rng.random() < 0.05 else 1)
        if hour % 24 == 3:
            year.curate()
        if hour % 24 in (8, 16):
            year.change_branch()
        year.shop.now += HOUR
    return year


def interactive(root, days):
    year = Year(root, "interactive")
    for day in range(days):
        if day % 7 < 5 and not days // 2 <= day < days // 2 + 21:
            for _ in range(3):
                year.work(year.rng.choice([1, 1, 2]))
            if day % 7 == 2:
                year.edit_by_hand()
            if day % 7 in (0, 3):
                year.change_branch()
            if day % 7 == 4:
                year.curate()
        year.shop.now += DAY
    return year


def main(days=365, loop_days=30):
    columns, broken = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for name, live, length in (("Interactive", interactive, days), ("Hourly loop", loop, loop_days)):
            year = live(Path(folder, live.__name__, "shop"), int(length))
            columns[name] = {"Days": length, **year.report()}
            broken += [f"{name}, broken: {words}. {evidence}" for words, evidence in year.broken.items()]
            if live is interactive and os.environ.get("REPORT"):
                year.shop("status", "--html", os.path.abspath(os.environ["REPORT"]))
    print_table(columns)
    print("", *broken, sep="\n")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
