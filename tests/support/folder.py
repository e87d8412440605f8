"""A project's files, read and written without the engine."""

import json
import os
import re
import shutil
from pathlib import Path

from .commands import REPO, engine

FIXTURES = REPO / "tests" / "fixtures"


class Folder:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.root / name

    def read(self, name):
        return (self / name).read_bytes().decode("utf-8", "surrogateescape")

    def write(self, name, text, mode="wb"):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        with open(self / name, mode) as file:
            file.write(text if isinstance(text, bytes) else text.encode())

    def append(self, name, text):
        self.write(name, text, "ab")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def with_engine(self):
        shutil.copy(engine.__file__, self.root)
        return self

    def configure(self, **settings):
        state = json.loads(self.read(".bimri/state.json")) if (self / ".bimri/state.json").exists() else {}
        self.write(".bimri/state.json", json.dumps({"bimri_version": "4.0", **state, **settings}, indent=2))
        return self

    def seed(self, tier1=(), tier2=(), tier3=()):
        tiers = enumerate((tier1, tier2, tier3), 1)
        self.write("bimri.md", "".join(f"## Tier {n}\n" + "".join(f"{line}\n" for line in t) + "\n" for n, t in tiers))

    @property
    def hot(self):
        return self.read("bimri.md")

    def tier(self, number):
        section = re.split(r"(?m)^#+ Tier \d.*$", self.hot)[number]
        return re.findall(r"(?m)^\[([RP]\d[\w-]*)\]", section)

    def line(self, id):
        return next(line for line in self.hot.split("\n") if line.startswith(f"[{id}]"))

    @property
    def archive(self):
        return "".join(self.read(path) for path in sorted(self.root.glob(".bimri/archive/*.md")))

    def run_log(self, run):
        return self.read(f".bimri/log/{run}.md")

    def files(self):
        """Every file but this machine's caches, to show that nothing changed."""
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in paths
            if not re.search(r"\.bimri/(local|index)|\.git/", str(path))
        }

    def holding(self, text):
        """The files that hold a text, in the work tree or the safe."""
        paths = [path for path in self.root.rglob("*") if path.is_file()]
        return sorted(str(path.relative_to(self.root)) for path in paths if text.encode() in path.read_bytes())


def load_runs(root, runs, cadence="interactive"):
    """Write one closed log per run, as another v4 engine would have. Returns each ID's entry."""
    (root / ".bimri/log").mkdir(parents=True, exist_ok=True)
    loaded = {}
    for number, run in enumerate(runs, 1):
        lines = [f"# Run R{number:03} | {run['date']} | {cadence}"]
        for serial, entry in enumerate(run["entries"], 1):
            id = f"R{number:03}-E{serial:02}"
            loaded[id] = entry
            lines.append(f"[ID:{id}] [I:{entry.get('importance', 3)}] " + entry["text"].replace("\n", "\n  "))
        lines += [f"[OUTCOME:{run.get('outcome', 'success')}] {run.get('why', '')}"]
        lines += [f"[CLOSED:R{number:03} {run['date']}]\n"]
        (root / f".bimri/log/R{number:03}.md").write_text("\n".join(lines), encoding="utf-8")
    return loaded


def copy_with_links(source, target):
    """Copy a folder, so that two names of one file are still one file."""
    copies = {}

    def copy(old, new):
        first = copies.setdefault(os.stat(old).st_ino, new)
        return shutil.copy2(old, new) if first == new else os.link(first, new)

    return shutil.copytree(source, target, symlinks=True, copy_function=copy)
