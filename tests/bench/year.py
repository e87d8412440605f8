"""A year of an hourly loop and a year of interactive work, through the command line. Any broken promise stops it.

    pip install tokenizers==0.22.1
    [REPORT=page.html] python3 tests/bench/year.py [DAYS]

Tokens are counted with GPT-2's tokenizer, fetched from huggingface.co: the brief, plus every command that the agent
typed and what it printed. The agent is a script. Runs are owned by real processes, and a death is a kill.
"""

import json
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import DAY, HOUR, Project, call, engine

TOKENIZER = Tokenizer.from_pretrained("openai-community/gpt2")
PARTS = "checkout basket search invoice coupon refund label export login wishlist feed newsletter stock review".split()
THINGS = "page endpoint worker query template migration cache report form webhook".split()
WORK = [
    "Split the {} {} into two modules; the tests still pass, and the old import path forwards to the new one.",
    "The {} {} issues {n} queries per request. Prefetching should bring that under five; half done.",
    "Owner approved the {} {} redesign, on condition that the old URLs keep working for {n} days.",
    "Added validation to the {} {}: empty values now get a message instead of a 500.",
    "Profiled the {} {}: {n} ms at the median, nearly all of it in serialisation.",
]
CAUSES = [
    "Supplier import ran out of memory on the full catalogue.",
    "Browser tests timed out waiting for the Redis container.",
    "Payment sandbox rejected the expired API certificate.",
]
DECISION = "Chose integer cents for all amounts, because floats lost a cent on 3% of invoices."


class Year:
    def __init__(self, root, cadence):
        self.project, self.rng = Project(root).configure(cadence_class=cadence), random.Random(cadence)
        self.truth, self.items, self.ids, self.tokens, self.briefs = Counter(), Counter(), set(), [], []
        self.sessions = 0

    def run(self, *args, session="curator", **env):
        return call(self.project.root, *args, now=engine.iso_time(self.project.now), session=session, **env)

    def conversation(self):
        """One run, which pauses after its start so that others can overlap it."""
        self.sessions += 1
        session, rng = str(self.sessions), self.rng
        client = subprocess.Popen(["sleep", "600"])
        said = [self.run("start", session=session, CLAUDE_PID=str(client.pid))]
        self.read_brief(said[0])

        def do(*args):
            said.extend([f"python3 bimri-engine.py {shlex.join(args)}", self.run(*args, session=session)])
            self.ids.update(said[-1].split()[:1] if args[0] == "log" else [])

        yield
        if self.sessions == 3:
            do("log", DECISION)
        fate = rng.choices(["success", "partial", "fail", "death", "idle"], [50, 12, 5, 8, 25])[0]
        for _ in range(0 if fate == "idle" else rng.randint(1, 4)):
            text = rng.choice(WORK).format(rng.choice(PARTS), rng.choice(THINGS), n=rng.randint(10, 99))
            flags = rng.choices([[], ["--hot"], ["--core", "fact"]], [75, 24.5, 0.5])[0]
            do("log", text, "-i", rng.choice("2233334"), *flags)
        shown = re.findall(r"(?m)^R\d+-E\d+", said[0].partition("Tier 2")[2])
        if shown and fate != "idle" and rng.random() < 0.5:
            do("mark", rng.choice(["used", "closed"]), rng.choice(shown))
        if fate != "death":
            do("outcome", fate.replace("idle", "success"), rng.choice(CAUSES) if fate == "fail" else "As planned.")
            do("close")
            self.check_caps()
        client.kill()
        client.wait()
        self.truth[{"idle": "success", "death": "overflow"}.get(fate, fate)] += 1
        self.tokens.append(len(TOKENIZER.encode("\n".join(said)).ids))
        assert self.tokens[-1] < 2000, "\n".join(said)

    def read_brief(self, brief):
        self.briefs.append(brief)
        self.check_caps()
        self.items.update(re.findall(r'(?m)^- (R\d+-E\d+) ".*" (has faded|waits for)', brief))

    def check_caps(self):
        assert len(self.project.tier(1)) <= 12 and len(self.project.tier(2)) <= 26 and len(self.project.tier(3)) <= 8

    def work(self, parallel):
        conversations = [self.conversation() for _ in range(parallel)]
        for conversation in conversations:
            next(conversation)
        for conversation in self.rng.sample(conversations, parallel):
            next(conversation, None)

    def curate(self):
        """What a careful agent would do: name recurring failures, make rules and keep them, decline the rest."""
        while proposals := json.loads(self.run("maintain", "--json"))["proposals"]:
            for proposal in proposals:
                cause = next((cause for cause in CAUSES if cause in proposal["text"]), None)
                if proposal["kind"] == "pattern" and cause:
                    command = proposal["command"].replace("HYPOTHESIS", f"Check first: {cause}")
                    self.ids.add(self.run(*shlex.split(command)[2:]).split()[0])
                elif proposal["kind"] in ("graduate", "remove") or proposal["kind"] == "review" and not cause:
                    self.run("maintain", "--apply", proposal["n"])
                    break  # it may have changed the others
            else:
                self.run("maintain", "--dismiss", "all")

    def edit_by_hand(self):
        if ids := self.project.tier(2):
            line = self.project.line(self.rng.choice(ids))
            self.project.edit(
                "bimri.md", line + "\n", self.rng.choice(["", line.replace("[active]", "[CLOSED]") + "\n"])
            )

    def report(self):
        counted = len(TOKENIZER.encode(self.run("start")).ids)
        estimated = self.project.json("status")["brief_tokens"]
        outcomes = self.project.outcomes()
        assert outcomes == self.truth, (outcomes, self.truth)
        self.run("close")
        store = engine.Store(str(self.project.root), self.project.now)
        with engine.open_catalog(store) as catalog:
            assert set(catalog.facts(self.ids)) == self.ids
        found = [result["text"] for result in self.project.json("recall", "why do we store amounts in cents?")]
        rules = self.project.archive.count("[graduated:")
        assert found[0] == DECISION, found
        assert rules and "[rule]" in self.project.hot, self.project.hot
        assert max(self.items.values()) <= 4 * engine.SHOWINGS  # an entry that is used and fades again is asked anew
        return {
            "Runs": sum(self.truth.values()),
            "Deaths, all counted as overflow": self.truth["overflow"],
            "IDs written, all of which resolve": len(self.ids),
            "Tokens per run, median and most": f"{median(self.tokens):,.0f} and {max(self.tokens):,}",
            "A late brief, in tokens, and `status`'s estimate": f"{counted:,} and {estimated:,}",
            "Most briefs that asked about one entry": max(self.items.values()),
            "Patterns that became rules": rules,
        }


def loop(root, days):
    year = Year(root, "hourly_cron")
    for hour in range(days * 24):
        year.work(2 if year.rng.random() < 0.05 else 1)
        if hour % 24 == 3:
            year.curate()
        year.project.now += HOUR
    return year


def interactive(root, days):
    year = Year(root, "interactive")
    for day in range(days):
        if day % 7 < 5 and not days // 2 <= day < days // 2 + 21:
            for _ in range(3):
                year.work(year.rng.choice([1, 1, 2]))
            year.edit_by_hand()
            if day % 7 == 4:
                year.curate()
        year.project.now += DAY
    return year


def main(days=365):
    with tempfile.TemporaryDirectory() as folder:
        columns = []
        for live in (interactive, loop):
            year = live(Path(folder, live.__name__), int(days))
            print(random.Random(0).choice(year.briefs[-50:]), flush=True)
            columns.append(year.report())
        if os.environ.get("REPORT"):
            year.project("status", "--html", os.path.abspath(os.environ["REPORT"]))
    print("| | Interactive | Hourly loop |\n|---|---|---|")
    for label in columns[0]:
        print(
            f"| {label} | "
            + " | ".join(f"{c[label]:,}" if isinstance(c[label], int) else c[label] for c in columns)
            + " |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
