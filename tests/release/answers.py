"""What a release's recorded answers promise: exit codes, IDs, and JSON keys and values. Keys may be added."""

import json
import re

# Keys that keep their type, but whose value is wording, an estimate, or a position in a list that may grow.
LOOSE_KEYS = {"brief_tokens", "judgment", "notices", "done", "more", "problem", "fix", "n", "command"}
# The same goes for where a record is kept.
LOOSE_IN_RESULTS = {"file", "line"}
# The other kinds of proposal are matters of judgment, which a release may make stricter.
FIRM_PROPOSALS = {"merge", "contradict"}

# What has changed on purpose, each with an upgrade step in CHANGELOG.md: the recorded answers, and the difference.
UPGRADE_STEPS = [
    # Where there are jobs, a streak counts jobs alone.
    ("4.0/commands", r"status --check --json .json .failure_streak: was 4, is 3"),
    ("4.0/questions", r"status --json .json .failure_streak: was 0, is 1"),
    # What finds Tier 1 full becomes a rule, and no longer waits in Tier 2.
    ("4.0/questions", r"status --json .json .tiers .2: was 12, is 11"),
    ("4.0/questions", r"R005-E01 .* \[5\] .(place: was 'tier2', is 'rule'|type: was 'episodic', is 'semantic')"),
    # A forgotten entry is not archived, and an edit by hand belongs to no run.
    ("4.1/", r".history: was \['[\d-]+ archived by R\d+: forgotten'\], is \[\]"),
    ("4.1/private", r"was '([\d-]+) archived by R005: removed-by-hand', is '\1 archived by hand: removed-by-hand'"),
    # A clone's own lines stand in its tiers beside the team's.
    ("4.1/withheld", r"status --json .json .tiers .(1: was 1, is 3|2: was 2, is 3|3: was 1, is 2)"),
]


def is_worded_by_the_engine(result):
    is_capture = "-C" in result["id"]
    return is_capture or result["text"].startswith("Redacted ")


def is_loose(key, holder, newly_written):
    """Whether only the type of this key's value is promised."""
    if key == "text" and "stage" in holder:  # a proposal's wording
        return True
    if key == "why" and "path" in holder:  # why an import skipped a file
        return True
    if key == "text" and "place" in holder and is_worded_by_the_engine(holder):
        return newly_written
    if key in ("commit", "owners"):  # these depend on the files that the engine wrote, and on the playing process
        return newly_written
    if key in LOOSE_IN_RESULTS:
        return "place" in holder
    return key in LOOSE_KEYS


def promised(value, newly_written):
    """The part of a JSON value that later releases must keep."""
    if isinstance(value, list):
        return [promised(item, newly_written) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if is_loose(key, value, newly_written):
            kept[key] = type(item).__name__
        elif key == "alarms":
            kept[key] = len(item)
        elif key == "proposals":
            firm = [proposal for proposal in item if proposal["kind"] in FIRM_PROPOSALS]
            kept[key] = promised(firm, newly_written)
        else:
            kept[key] = promised(item, newly_written)
    return kept


def differences(old, new, where):
    """Each way in which `new` departs from `old`, other than by having more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from differences(old[key], new.get(key, "(missing)"), f"{where} .{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new)):
            yield from differences(old_item, new_item, f"{where} [{index}]")
    elif old != new or type(old) is not type(new):
        yield f"{where}: was {old!r}, is {new!r}"


def broken_promises(answers, pinned, name, newly_written):
    """How answers depart from the recorded ones. `newly_written`: by this engine, as against by the release."""
    recorded = json.loads((pinned / "answers" / f"{name}.json").read_text(encoding="utf-8"))
    assert [answer["run"] for answer in answers] == [answer["run"] for answer in recorded], "run make.py"
    broken = []
    for old, new in zip(recorded, answers):
        broken += differences(promised(old, newly_written), promised(new, newly_written), old["run"])
    source = f"{pinned.name.removeprefix('release-')}/{name}"
    steps = [f"{change}$" for answers_of, change in UPGRADE_STEPS if source.startswith(answers_of)]
    return [difference for difference in broken if not any(re.search(step, difference) for step in steps)]


def record(answers, pinned, name):
    lines = ",\n".join(json.dumps(answer, ensure_ascii=False) for answer in answers)
    (pinned / "answers").mkdir(exist_ok=True)
    (pinned / "answers" / f"{name}.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")
