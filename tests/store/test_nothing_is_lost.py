"""No entry is ever lost, in seeded random lives of commands and hand edits."""

import json
import random
import re
import shutil

import pytest
from support import DAY


class Life:
    """Random commands and hand edits, and every ID that they were given."""

    def __init__(self, project, seed):
        self.project, self.rng, self.ids, self.session = project, random.Random(seed), {}, "a"

    def run(self, *args):
        return self.project(*args, session=self.session)

    def log(self):
        flags = self.rng.choice([[], ["--hot"], ["--hot"], ["--core", "fact"], ["--key", self.rng.choice("xy")]])
        text = f"token{self.rng.randrange(10**9)}"
        self.ids[self.run("log", "-i", self.rng.randint(1, 5), *flags, text).split()[0]] = text

    def mark(self):
        action = self.rng.choice(["used", "worked", "failed", "active", "watch", "closed", "core"])
        id = self.rng.choice([id for id in self.ids if "-" in id])
        if not json.loads(self.run("recall", "--json", id))[0]["key"]:
            self.run("mark", action, id)

    def pattern(self):
        text, evidence = f"idea{self.rng.randrange(10**9)}", next(iter(self.ids))
        self.ids[self.run("pattern", text, "--evidence", evidence, "--falsify", "x").split()[0]] = text

    def add_by_hand(self):
        id, text = f"R001-E{500 + len(self.ids)}", f"typed{self.rng.randrange(10**9)}"
        self.project.edit("bimri.md", "\n## Tier 3", f"- **[{id}]** [I: 2] {text}\n\n## Tier 3")
        self.ids[id] = text
        self.run("start")

    def edit_by_hand(self):
        lines = self.project.hot.split("\n")
        if places := [n for n, line in enumerate(lines) if re.match(r"\W*\[[RP]\d", line)]:
            at = self.rng.choice(places)
            line = lines[at]
            lines[at] = self.rng.choice(
                ["", line.replace("[active]", "[CLOSED]"), f"<!-- {line} -->", f"{line}\n{line}"]
            )
            self.project.write("bimri.md", "\n".join(lines))

    def lose_files(self):
        self.run("start")
        if self.rng.random() < 0.5:
            shutil.rmtree(self.project / ".bimri/local")
        else:
            (self.project / "bimri.md").unlink()
        self.run("start")

    def wait(self):
        self.project.now += self.rng.randint(0, 9) * DAY
        self.session = self.rng.choice("abc")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow_fault
def test_no_id_ever_disappears(bimri, seed):
    life = Life(bimri.configure(tier1_max=3, tier2_max=4, tier2_hard=6, tier3_max=2), seed)
    life.log()
    steps = (
        [life.log] * 4
        + [life.mark] * 3
        + [life.pattern, life.add_by_hand, life.edit_by_hand, life.lose_files, life.wait]
    )
    steps += [lambda c=c: life.run(*c) for c in (["start"], ["close"], ["index"], ["maintain", "--apply", "all"])]
    for _ in range(150):
        life.rng.choice(steps)()
    life.run("start")
    tiers = bimri.json("status")["tiers"]
    assert tiers["1"] <= 3
    assert tiers["2"] <= 6
    assert tiers["3"] <= 2
    for id, text in life.ids.items():
        assert text in life.run("recall", id)
        assert f"\n{id}\t" in bimri.read(".bimri/index.tsv")
