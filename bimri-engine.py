#!/usr/bin/env python3
"""BIMRI: a bounded memory for coding agents, with the full record behind it.

`bimri.md` holds a few dozen one-line entries, and `start` puts them in the agent's context. Everything ever written
stays in append-only run logs, and every line that leaves `bimri.md` goes to the archive first. The engine does the
arithmetic (IDs, decay, caps, outcomes); the agent or a person supplies the judgment. No daemon, network or model call.

Durability: one lock guards every write. An append is one synced write. A rewrite archives what leaves, writes a
temporary file, checks that nobody edited the old one, links that into the backups, and renames.

Each chapter uses only those above it:

    Settings   defaults, limits, the one error class
    Grammar    text to records and back; masking; search terms
    Policy     decay, caps, outcomes, ranking, likeness; no clock, no disk
    Files      lock, append, replace, back up
    Store      hot file, logs, archive, index, state
    Runs       owners, liveness; open, join, close, recover
    Search     the SQLite cache, and recall
    Journal    what an agent decides: log, mark, pattern
    Curation   the table of stages, and their proposals
    Views      brief, results, status, report
    Clients    hook payloads, transcripts, the table of clients
    Sessions   what a run is told when it begins, and what `status` knows
    Set-up     init, migrate, redact, doctor
    Commands   one short function each, the parser, main

Start-up is most of a command's cost, so modules that only some commands need are imported where they are used, and
regular expressions are strings that `re` compiles on first use.

The BIMRI format is Stu Jordan's; this is an independent implementation. MIT licence.
"""

from __future__ import annotations

import os
import sys

# Python looks for modules beside a script first, and there a project's own json.py or signal.py would be run.
if __name__ == "__main__" and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

import gc
import json
import re
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timezone
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3
    import subprocess
    from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
    from typing import Any

__version__ = "4.0.0"

# ======================================================================================================================
# Settings: defaults, limits, the one error class
# ======================================================================================================================

ENGINE = "bimri-engine.py"
HOT = "bimri.md"
LOGS = ".bimri/log"
ARCHIVE = ".bimri/archive"
INBOX = ".bimri/inbox"
CONSUMED = f"{ARCHIVE}/inbox"
BACKUPS = ".bimri/backups"
LOCAL = ".bimri/local"
STATE = ".bimri/state.json"
INDEX = ".bimri/index.tsv"
MIGRATED = f"{LOGS}/R000-migrated.md"
LEDGER = f"{LOCAL}/ledger.json"
LAST_SEEN = f"{LOCAL}/last-seen.md"
HOOK_ERRORS = f"{LOCAL}/hook-errors.log"
CATALOG = f"{LOCAL}/search.sqlite"

HOUR, DAY = 3600, 86400
MAX_ENTRY = 64 * 1024  # bytes
MAX_HOT = 4 * 1024 * 1024
MAX_PAYLOAD = 1024 * 1024
MAX_QUERY = 2000  # characters
MAX_HEADLINE = 160
MAX_BRIEF = 9000  # UTF-16 units; past 10,000 Claude Code shows the model only a fragment
MAX_SKELETON = 2000  # bytes
KEPT_BACKUPS = 50
FAILURE_STREAK = 3

OUTCOMES = ("success", "partial", "overflow", "fail", "unrecorded")
FAILURES = ("overflow", "fail")
KINDS = ("decision", "fact", "pref", "rule")
STATUSES = ("active", "watch", "closed", "decision")
USES = ("used", "worked", "failed")
HALF_LIVES = {"episodic": 7, "procedural": 45, "semantic": 90}  # days
PERIODS = {"interactive": 0, "daily_cron": DAY, "hourly_cron": HOUR}
CHOICES = {
    "cadence_class": tuple(PERIODS),
    "maintenance_mode": ("ask", "warn", "auto"),
    "prune_policy": ("archive_only",),
}
COUNTERS: dict[str, Any] = {
    "run_count": 0,
    "current_run_id": None,
    "last_started_at": None,
    "last_closed_at": None,
    "last_maintenance_run": 0,
    "run_dates": {},
    "orphans_stamped": [],
}
DEFAULTS: dict[str, Any] = {
    "bimri_version": "4.0",
    "project_id": "my-project",
    "cadence_class": "interactive",
    "maintenance_mode": "warn",
    "prune_policy": "archive_only",
    "tier1_max": 12,
    "tier2_max": 20,
    "tier2_hard": 26,
    "tier3_max": 8,
    "flag_threshold": 0.5,
    "auto_archive_threshold": 0.2,
    "recency_weight": 0.03,
    "use_weight": 0.03,
    "harvest_hours": 1.0,
    "merge_hours": 12.0,
    "refine_hours": 24.0,
    "consolidate_hours": 72.0,
    "distil_hours": 144.0,
    "exclude": [],
}

# Five fixed lines stand between two tiers: with three or fewer, git's union merge would move lines across a heading.
HOT_TEMPLATE = """\
# BIMRI Memory

<!-- One line per entry; edit freely. The formats are in BIMRI-PROTOCOL.md. -->

## Tier 1: Core Intelligence

<!-- What holds in nearly every session. It does not decay. -->
<!-- [Rnnn-Enn] [decision|fact|pref|rule] [tags] sentence -->

## Tier 2: Active Context

<!-- Work in flight. It decays into the archive unless it is used. -->
<!-- [Rnnn-Enn] [I:1..5] [active|watch|closed|decision] [F:Rnnn] [L:Rnnn] [tags] headline -> pointer -->

## Tier 3: Pattern Recognition

<!-- Hypotheses with their evidence. Established ones become rules. -->
<!-- [Pnnn] [emerging|developing|established] [obs:n] [ev:ID,ID] hypothesis | Falsify: condition -->

<!-- END BIMRI -->
"""
TIER_NAMES = {1: "Core Intelligence", 2: "Active Context", 3: "Pattern Recognition"}


class Refusal(Exception):
    """What went wrong, where, and what to do. The status is 1, or 2 for a mistake in the command line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Problem:
    """Something in a file that needs a person. The brief, `status` and `doctor` all report these."""

    def __init__(self, path: str, line: int, problem: str, fix: str) -> None:
        self.path, self.line, self.problem, self.fix = path, line, problem, fix

    def __str__(self) -> str:
        return f"{self.path}:{self.line} {self.problem}; {self.fix}"


def line_of(text: str, part: str) -> int:
    return text.count("\n", 0, max(0, text.find(part))) + 1


def as_meant(value: object, default: object) -> object:
    """A setting as it was plainly meant: " Daily_Cron" is daily_cron, and "12" and 12.0 are 12."""
    if isinstance(value, str) and type(default) in (int, float) and re.fullmatch(r" *\d+(\.\d+)? *", value):
        value = float(value)
    if isinstance(value, float) and type(default) is int and value.is_integer():
        return int(value)
    return value.strip().lower() if isinstance(value, str) and isinstance(default, str) else value


def setting_rule(name: str, value: object, default: object) -> str:
    """What a setting must be, if `value` is not that; otherwise nothing."""
    if name in CHOICES:
        return "" if value in CHOICES[name] else "one of " + ", ".join(CHOICES[name])
    if isinstance(default, bool):
        return "" if isinstance(value, bool) else "true or false"
    if isinstance(default, int):
        return "" if type(value) is int and value > 0 else "a whole number above 0"
    if isinstance(default, float):
        number = isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 1e9
        return "" if number else "a number, 0 or more"
    if isinstance(default, list):
        return "" if isinstance(value, list) and all(isinstance(v, str) for v in value) else "a list of globs"
    return ""


def read_settings(state: dict[str, Any], text: str) -> tuple[dict[str, Any], list[Problem]]:
    """The settings in force, and the bad ones, for which defaults stand in."""
    settings = {**DEFAULTS, "shared": False, "capture": state.get("shared") is not True}
    problems = []
    for name, default in list(settings.items()):
        value = as_meant(state.get(name, default), default)
        if name == "tier2_hard" and type(value) is int and value < settings["tier2_max"]:
            rule, settings[name] = "at least tier2_max", max(default, settings["tier2_max"])
        elif not (rule := setting_rule(name, value, default)):
            settings[name] = value
            continue
        problems.append(Problem(STATE, line_of(text, name), f"{name} is {json.dumps(value)[:40]}", f"make it {rule}"))
    return settings, problems


# ======================================================================================================================
# Grammar: text to records and back; masking; search terms
# ======================================================================================================================

# ---- Plain text and time


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", "surrogateescape")


def encode(text: str, like: bytes = b"") -> bytes:
    """The bytes of `text`, with a byte order mark if `like` has one."""
    return text.encode("utf-8-sig" if like.startswith(b"\xef\xbb\xbf") else "utf-8", "surrogateescape")


def newline_of(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def one_line(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, limit: int) -> str:
    """One line of at most `limit` characters, cut between words where that costs little."""
    text = one_line(text)
    if len(text) <= limit:
        return text
    space = text.rfind(" ", limit * 3 // 4, limit)
    return text[: space if space > 0 else limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("s" if count != 1 else "")


def parse_time(text: str) -> float | None:
    """Seconds since the epoch for an ISO 8601 date or time, UTC unless it says otherwise."""
    try:
        moment = datetime.fromisoformat(re.sub(r"(?<=:\d\d)[.,]\d+", "", text.strip().upper()).replace("Z", "+00:00"))
    except ValueError:
        return None
    seconds = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return seconds if 0 <= seconds < 3e10 else None


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def iso_date(seconds: float) -> str:
    return iso_time(seconds)[:10]


def parse_when(text: str, now: float, end_of_day: bool = False) -> float:
    """A date as typed in a flag. 01/02/2026 and 3m can each mean two things, so they are refused."""
    if span := re.fullmatch(r"(\d{1,4}) ?([hdwy])", text.strip().lower()):
        return max(0.0, now - int(span[1]) * {"h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}[span[2]])
    moment = parse_time(text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
    if moment is None:
        raise Refusal(f"{text!r} is not a clear date. Write 2026-06-10, 2026-06-10T09:00:00Z, 12h, 3d, 2w or 1y.", 2)
    return moment + (DAY - 1 if end_of_day and len(text.strip()) == 10 else 0)


# ---- Masking. A pattern runs only where its trigger occurs, and none can backtrack far. Group 1 stays.

MASK = "<redacted>"
SECRET_WORDS = "pass pwd secret token key"
SECRET_NAME = (
    r"(?i:passw(?:or)?d|_pass|_pwd|secret|token|(?:api|access|secret|private|account)[_-]?key(?:_base)?)"
    r"""["'*`]{0,2} {0,8}(?:=>|[:=])\*{0,2} {0,8}`?"""
)
NO_SECRET = r"(?![$<\[{>*]|(?i:none|null|true|false|\d{1,5}|\d{4}-\d\d-\d\d)(?![\w-]))"
SECRETS = (
    ("<private>", r"(?is)()<private>.*?(?:</private>|\Z)"),
    ("-----begin", r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)"),
    ("://", r"(://[^\s:/@]{0,200}:)(?!\d+[/?#])\S{1,200}(?=@)"),
    ("bearer", r"(?i)(\bbearer[ \t`']{1,8})(?=[\w.~+/=-]{0,40}\d|[\w.~+/=-]{24})[\w.~+/=-]{8,}"),
    ("authorization", r"(?i)(authorization\W{1,4}(?:basic|token) )[\w+/=-]{8,}"),
    ("eyj", r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    ("sk-", r"()(?<![\w-])sk-(?=[\w-]{0,60}[\dA-Z]|ant-|proj-)[\w-]{20,}"),
    ("k_live_ k_test_ whsec_", r"()\b(?:[sr]k_live|[sr]k_test|whsec)_\w{12,}"),
    ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"()\b(?:gh[pousr]|github_pat)_\w{20,}"),
    ("npm_ hf_", r"()\b(?:npm|hf)_[A-Za-z0-9]{30,}"),
    ("xox glpat- pypi-ag aiza", r"()\b(?:xox[a-z]-|glpat-|pypi-Ag|AIza)[\w-]{16,}"),
    ("akia asia", r"()\bA[KS]IA[A-Z0-9]{16}\b"),
    ("hooks.slack", r"(hooks\.slack\.com/services/)[\w/]{20,}"),
    ("--passw", r"(--passw(?:or)?d )(?![-$<])(?=\S{0,40}[\dA-Z])\S{4,}"),
    ("curl", r"((?: -u| --user) [\w.@-]{1,80}:)(?![$<])\S+"),
    (SECRET_WORDS, rf"""({SECRET_NAME}(["']))(?![$<{{])[^"'\n]{{4,200}}(?=\2)"""),
    (SECRET_WORDS, rf"""({SECRET_NAME}){NO_SECRET}(?:(?<=\w=)|(?=\S{{0,40}}(?:\d|[a-z][A-Z])))[^\s"'`]{{4,}}"""),
)
TRIGGERS = [(word, pattern) for words, pattern in SECRETS for word in words.split()]
CONTROLS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], " ")


def mask(text: str) -> str:
    """`text` without credentials or private spans. Always mask before clipping: half a key matches no pattern."""
    lowered = text.lower()
    for pattern in dict.fromkeys(pattern for word, pattern in TRIGGERS if word in lowered):
        text = re.sub(pattern, rf"\1{MASK}", text)
    return text


def presentable(text: str) -> str:
    """`text` made fit for a context, a terminal or a cache: masked, with no control codes or stray bytes."""
    return mask(text if text.isprintable() else text.translate(CONTROLS).encode("utf-8", "replace").decode())


def excerpt(text: str, limit: int) -> str:
    return clip(presentable(text), limit)


def cite(id: str, text: str, limit: int = 110) -> str:
    return f'{id} "{excerpt(text, limit)}"'


# ---- IDs

ID = r"(?i)([RP])(\d{1,9})([a-z][a-z0-9]{3})?(?:-([EC])(\d{1,9}))?"
LOG_NAME = r"(R\d{3,9}(?:[a-z][a-z0-9]{3})?)\.md"


@lru_cache(1024)
def parse_id(text: str) -> str:
    """The run (R047), entry (R047-E02), skeleton (R047-C01) or pattern (P003) ID that `text` spells, or nothing."""
    match = re.fullmatch(ID, text.strip())
    if not match:
        return ""
    head = f"{match[1].upper()}{int(match[2]):03}{(match[3] or '').lower()}"
    return f"{head}-{match[4].upper()}{int(match[5]):02}" if match[4] else head


def run_of(id: str) -> str:
    return id.partition("-")[0]


def id_order(id: str) -> tuple[int, str, int]:
    """A sort key in which R1000 follows R999: the run's or pattern's number, its suffix, the entry's number."""
    match = re.match(ID, id)
    return (int(match[2]), match[3] or "", int(match[5] or 0)) if match else (0, id, 0)


def split_list(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\s,;]+", text)))


# ---- Bracketed fields: one tokenizer for hot lines, logs, archives and the old formats

OPENERS = ("<!--", "```", "~~~")
SEAL = "<!-- Whatever is open above ends here. -->"
BULLET = r"""(?:(?:\d{1,3}[.)]|[^\w\s\[\\"'(<#!|*`]{1,3}|\*(?= ))\s*){0,3}(?:\[[ xX]\]\s)?"""
FIELD = r"[\s*_`]*\[([^\[\]]*)\](?!\()"
LIKE_A_FIELD = r"\\*(?:[*_`]|[^\S\n])*\["
ALIASES = {
    "pattern": "id", "imp": "i", "importance": "i", "first": "f", "last": "l", "tag": "tags", "kind": "status",
    "confidence": "status", "observations": "obs", "evidence": "ev", "w": "weight", "last_used": "lastused",
    "last_used_session": "lastsession",
}  # fmt: skip
OLD_FIELDS = {"ttl", "weight", "created", "session", "lastused", "lastsession"}
HOT_FIELDS = {"id", "i", "status", "f", "l", "tags", "obs", "ev", *OLD_FIELDS}
MARKERS = {"id", "outcome", "closed", "notes", "capture", "miss", "settled", "counted", *USES}
LOG_FIELDS = {"at", "key", "rev", "valid", "type", "about", "supersedes", "blocked", "ids", "as", *HOT_FIELDS, *MARKERS}
TIER_WORDS = {"1": 1, "i": 1, "one": 1, "2": 2, "ii": 2, "two": 2, "3": 3, "iii": 3, "three": 3}
OUTCOME_WORDS = {**{word: word for word in OUTCOMES}, "failed": "fail", "failure": "fail"}
STATUS_WORDS = {
    **{word: word for word in (*KINDS, *STATUSES, "emerging", "developing", "established")},
    "done": "closed", "completed": "closed", "resolved": "closed", "archived": "closed",
    "promoted": "decision", "preference": "pref",
}  # fmt: skip


def name_field(body: str, names: Collection[str], seen: dict[str, str]) -> tuple[str, str]:
    """The name and value of the text between two brackets. Nothing, where that is no field but text."""
    label, colon, value = body.replace("=", ":", body.find(":") < 0).partition(":")
    label = label.strip().lower()
    name = ALIASES.get(label, label)
    if name in names and name not in seen and (colon or label == "pattern"):
        return name, value.strip()
    if "id" not in seen and (id := parse_id(body)) and (id[0] == "P" or "-" in id):
        return "id", id
    if body.strip().lower() in STATUS_WORDS and "status" not in seen and (names is HOT_FIELDS or "id" in seen):
        return "status", label
    if names is not HOT_FIELDS or "tags" in seen and label not in ("locked", *PROPERTIES):
        return "", ""
    return "tags", re.sub(": +", ":", f"{seen.get('tags', '')},{body}")


def unformatted(line: str) -> str:
    """Some Markdown editors save a backslash before each bracket and star. An escaped first bracket gives them away."""
    return re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", line) if line.partition("[")[0].endswith("\\") else line


def read_fields(line: str, names: Collection[str]) -> tuple[dict[str, str], str]:
    """A line's leading fields, in any order or decoration, and the text after them."""
    fields: dict[str, str] = {}
    line = unformatted(line)
    bullet, field = re.match(BULLET, line), re.compile(FIELD)
    at = bullet.end() if bullet else 0
    while match := field.match(line, at):
        name, value = name_field(match[1].strip("*`"), names, fields)
        if not name:
            break
        fields[name], at = value, match.end()
    text = line[at:].lstrip("*_`:").lstrip()
    return fields, text[1:] if text.startswith("\\") and re.match(LIKE_A_FIELD, text) else text


def escape(text: str) -> str:
    """Keep text that opens with a bracket from being read as a field."""
    return "\\" + text if re.match(LIKE_A_FIELD, text) else text


def tier_heading(line: str) -> int:
    """The tier that a heading opens, or 0. Without decoration, `Tier 2: Active` is one and `Tier 2 is full` is not."""
    match = "tier" in line[:30].lower() and re.match(r"([\W_]*)(?:\d\. )?tier[\s_-]*(\w+)(.*)", line.lower())
    if match and (re.search(r"#|\*\*|__|==", match[1]) or not match[1] and match[3].strip()[:1] in ":(–—-"):
        return TIER_WORDS.get(match[2].strip("_"), 0)
    return 0


def hidden_lines(lines: Sequence[str], hot: bool) -> dict[int, str]:
    """The lines inside comments and fences, each with what opened it.

    An opener that never closes hides nothing: an agent that dies inside a code block must not swallow what is appended
    later. In a log only the first column counts, so the indented text of an entry can never open one.
    """
    lines = [line.strip() if hot else line.rstrip() for line in lines]
    hidden: dict[int, str] = {}
    searched = dict.fromkeys(OPENERS, -1)  # how far each kind is known to have no closer
    for start, line in enumerate(lines):
        opener = line[:4] if line.startswith("<!--") else line[:3]
        if opener not in OPENERS or start in hidden or start < searched[opener]:
            continue
        comment = opener == "<!--"
        for end in range(start if comment else start + 1, len(lines)):
            later, searched[opener] = lines[end], end
            abandoned = later.startswith("<!--") if comment else later.startswith(SEAL) or hot and tier_heading(later)
            if abandoned and end > start:
                break
            if "-->" in later if comment else later.startswith(opener) and not later.strip("`~"):
                hidden.update(dict.fromkeys(range(start, end + 1), opener))
                break
    return hidden


def seal_for(log: str) -> str:
    """A line to put before the next record if something above it is unclosed, so that no later closer can hide it."""
    lines = log.rpartition(SEAL)[2].split("\n")
    opening = {number for number, line in enumerate(lines) if line.startswith(OPENERS)}
    return f"{SEAL}\n" if opening and opening - set(hidden_lines(lines, hot=False)) else ""


# ---- Logs


class Record:
    """A marker at the start of a log line, with its fields and text. Loose prose is a record of kind `prose`."""

    def __init__(self, fields: dict[str, str], text: str, line: int = 0) -> None:
        self.fields, self.text, self.line = fields, text, line
        self.kind = "id" if "id" in fields else next(iter(fields), "prose")
        self.value = fields.get(self.kind, "")

    @cached_property
    def id(self) -> str:
        return parse_id(self.value)

    @property
    def is_marker(self) -> bool:
        """`[Closed: issue 12]` and `[Notes: see above]` are prose."""
        if self.kind in ("closed", "notes", "capture", "counted", *USES):
            return bool(re.match(r"[RrPp]?\d", self.value))
        return self.kind in MARKERS

    @property
    def importance(self) -> int:
        return {"1": 1, "2": 2, "4": 4, "5": 5}.get(self.fields.get("i", "")[:1], 3)

    def render(self) -> str:
        """Continuation lines are indented, so that nothing in the text can pass for a marker."""
        head = " ".join(f"[{name.upper()}:{value}]" for name, value in self.fields.items() if value)
        return f"{head} {escape(self.text)}".rstrip().replace("\n", "\n  ") + "\n"


def read_records(text: str) -> list[Record]:
    """Every record of a log, or of a file in an old format. Lines that follow a marker belong to it."""
    lines = text.split("\n")
    hidden = hidden_lines(lines, hot=False)
    found: list[tuple[Record, list[str]]] = []
    body: list[str] | None = None
    for number, line in enumerate(lines):
        line = line.rstrip("\r")
        if hidden.get(number) == "<!--" or number not in hidden and line.startswith("#"):
            body = None
            continue
        marked = "[" in line and number not in hidden and not line[0].isspace()
        fields, rest = read_fields(line, LOG_FIELDS) if marked else ({}, "")
        if (record := Record(fields, "", number + 1)).is_marker:
            found.append((record, body := [rest]))
        elif body is not None and (line[:1] in ("", " ", "\t") or found[-1][0].kind in ("id", "prose")):
            body.append(line.removeprefix("  "))
        elif line.strip():
            found.append((Record({}, "", number + 1), body := [line]))
    for record, body in found:
        record.text = "\n".join(body).strip()
    return [record for record, _ in found]


def read_header(text: str) -> tuple[float, str, int]:
    """When a run started (0 if the log does not say), its cadence, and how many note runs came before it."""
    header = re.search(r"Run R\w+ *\|([^|\n]*)(?:\| *(\w+))?\s*(?:\\?\[NOTES:(\d+))?", text[:200])
    if not header:
        return 0.0, "", 0
    return parse_time(header[1]) or 0.0, (header[2] or "").lower(), int(header[3] or 0)


class Log:
    """One run's log. A note run holds writes that had no run of their own, and counts for nothing."""

    def __init__(self, run: str, text: str) -> None:
        self.run, self.records = run, read_records(text)
        self.started, self.cadence, self.notes_before = read_header(text)
        self.is_note = self.cadence == "note"
        self.entries = [record for record in self.all("id") if record.id]
        self.closed, self.ended = False, self.started
        self.outcome, self.why, self.stamped = "", "", True
        for record in self.all("closed", "outcome"):
            if record.kind == "closed":
                self.closed, self.ended = True, parse_time("".join(record.value.split()[1:2])) or self.started
            elif outcome := OUTCOME_WORDS.get(record.value.lower()):
                why, stamps = re.subn(r",? ?stamped by R\w+\.?$", "", record.text)
                if self.stamped or not stamps:  # the agent's own word beats any stamp
                    self.outcome, self.why, self.stamped = outcome, why, bool(stamps)
        self.outcome = self.outcome or ("unrecorded" if self.closed else "")

    def all(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]


def log_path(run: str) -> str:
    return f"{LOGS}/{run}.md"


def log_name(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(".md")


# ---- The hot file

POINTER = r" ?(?:--?>|→|⇒|=>|—>) ?[`*]*([\w./\\-]{0,60}log[/\\][\w-]{1,30}\.md)[`*]*$"
FALSIFY = r"(?is)(?:\||\n|(?<=\. ))[ *_]{0,4}falsif(?:y|ied)(?: if| by| when)?[*_]{0,2}:[*_]{0,2}"
PROPERTIES = ("key", "type", "about", "kind", "restored")  # ride in the tags, as key:pkg-manager
V4_LINE = r"(?im)^[^\w\n]{0,9}\[[RP]\d"
V3_LINE = r"(?im)^[^\w\n]{0,9}\[(?:ID:|PATTERN)[^\n]*(?:\][ \r]*$|\[(?:TTL|WEIGHT):)"
NO_TAGS = "general"  # the grammar has no empty tag field


class Entry:
    """One line of hot memory. It keeps the text it was read from until something about it changes."""

    def __init__(self, id: str, tier: int, text: str, status: str = "", importance: int = 3) -> None:
        self.id, self.tier, self.text, self.importance = id, tier, text, importance
        self.status = status or ("fact" if tier == 1 else "active")
        self.first = self.last = run_of(id)
        self.tags: list[str] = []
        self.pointer = self.falsify = ""
        self.evidence: list[str] = []
        self.observations = self.line = 0
        self.source = self.as_read = ""

    def get(self, name: str) -> str:
        return next((tag[len(name) + 1 :] for tag in self.tags if tag.lower().startswith(name + ":")), "")

    def set(self, name: str, value: str) -> None:
        self.tags = [tag for tag in self.tags if not tag.lower().startswith(name + ":")]
        if value:
            self.tags.append(f"{name}:{value}")

    def refresh(self, run: str) -> None:
        """Note that it mattered in `run`. A long-open run must not set the clock back."""
        self.last = max(self.last, run, key=id_order)

    @property
    def key(self) -> str:
        return self.get("key").lower()

    @property
    def statement(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text

    @property
    def locked(self) -> bool:
        return any(tag.lower() == "locked" for tag in self.tags)

    @property
    def generation(self) -> int:
        """How often the entry has been brought back from the archive."""
        return int(self.get("restored")) if self.get("restored").isdecimal() else 0

    @property
    def confidence(self) -> str:
        return "established" if self.observations >= 6 else "developing" if self.observations >= 3 else "emerging"

    def render(self) -> str:
        text, tags = escape(self.text), ",".join(self.tags) or NO_TAGS
        if name_field(tags, HOT_FIELDS, {"id": "", "status": ""})[0] != "tags":  # `obs:x` would pass for a field
            tags = f"{NO_TAGS},{tags}"
        pointer = self.pointer or log_path(run_of(self.id))
        if self.tier == 1:
            return f"[{self.id}] [{self.status}] [{tags}] {text} -> {pointer}"
        if self.tier == 2:
            fields = f"[I:{self.importance}] [{self.status}] [F:{self.first}] [L:{self.last}] [{tags}]"
            return f"[{self.id}] {fields} {text} -> {pointer}"
        fields = f"[{self.confidence}] [obs:{self.observations}] [ev:{','.join(self.evidence)}]"
        restored = f" (restored:{self.generation})" if self.generation else ""  # a pattern has no tag field
        return f"[{self.id}] {fields} {text} | Falsify: {self.falsify or 'not stated'}{restored}"

    def verbatim(self) -> str:
        """The line as it stands in the file, unwrapped."""
        return one_line(self.source) if self.render() == self.as_read else self.render()


def build_entry(fields: dict[str, str], text: str, tier: int = 0) -> Entry:
    """The entry that these fields describe. Without a heading above it, its shape tells the tier."""
    id, status = parse_id(fields.get("id", "")), STATUS_WORDS.get(fields.get("status", "").lower(), "")
    if not id or not (id[0] == "P" or "-E" in id):
        raise Refusal("it has no ID such as [R012-E01]")
    if fields.get("status") and not status:
        raise Refusal("its status is not one of " + ", ".join(dict.fromkeys(STATUSES + KINDS)))
    if fields.get("i", "3") not in ("1", "2", "3", "4", "5"):
        raise Refusal("its importance is not 1 to 5")
    if not fields.get("obs", "0").isdecimal():
        raise Refusal("its obs is not a number")
    if id[0] == "P":
        tier = 3
    elif tier not in (1, 2):
        tier = 1 if status in KINDS and not {"i", "f", "l"} & set(fields) else 2
    allowed = (*KINDS, "closed") if tier == 1 else STATUSES
    entry = Entry(id, tier, one_line(text), status if status in allowed else "", int(fields.get("i", 3)))
    entry.tags = [tag.lstrip("#") for tag in split_list(fields.get("tags", "")) if tag != NO_TAGS]
    entry.first = run_of(parse_id("R" + fields.get("f", "").lstrip("Rr"))) or entry.first
    entry.last = run_of(parse_id("R" + fields.get("l", "").lstrip("Rr"))) or entry.first
    if tier == 3:
        entry.evidence = [parse_id(item) or item for item in split_list(fields.get("ev", ""))]
        entry.observations = int(fields["obs"][:9]) if "obs" in fields else len(entry.evidence)
        if restored := re.search(r" \(restored:(\d{1,6})\)$", text):
            text = text[: restored.start()]
            entry.set("restored", restored[1])
        claim, *conditions = re.split(FALSIFY, text)
        entry.text, entry.falsify = one_line(claim), one_line(" ".join(conditions))
    elif pointer := re.search(POINTER, entry.text[max(0, entry.text.rfind(" ") - 5) :][-120:]):
        entry.text, entry.pointer = entry.text[: -len(pointer[0])], pointer[1]
    if not entry.text:
        raise Refusal("it has no text")
    return entry


def read_entry(source: str, tier: int = 0) -> Entry:
    entry = build_entry(*read_fields(one_line(source), HOT_FIELDS), tier)
    entry.source, entry.as_read = source, entry.render()
    return entry


def starts_entry(line: str) -> bool:
    """Whether a line looks like an entry: it opens with a field or an ID, or is an item of a list."""
    if re.match(rf"\s*{BULLET}[*_`]*(?:\\?\[(?![^\]]*\]\()|[Rr]\d+\w*-[Ee]\d|P\d{{3}}\b)", line):
        return line[0] not in " \t" or "id" in read_fields(line.strip(), HOT_FIELDS)[0]
    return bool(re.match(r"(?:[-*+•]|\d{1,3}[.)]) +\S*\w", line))


def hot_blocks(text: str) -> Iterator[tuple[int, str, str]]:
    """The hot file as (line number, role, text): a `hidden`, `plain` or `end` line, or an `entry` as wrapped."""
    lines = text.split("\n")
    hidden = hidden_lines(lines, hot=True)

    def role(number: int, line: str) -> str:
        if number in hidden:
            return "end" if hidden[number] == "<!--" and re.match(r"(?i)\s*<!--\W*END BIMRI", line) else "hidden"
        return "entry" if starts_entry(line) and not tier_heading(line) else "plain"

    roles = [role(number, line) for number, line in enumerate(lines)]
    start = 0
    while start < len(lines):
        end = start + 1
        while roles[start] == "entry" and end < len(lines) and roles[end] == "plain":
            apart = re.match(r"\s*(?:$|#+ |[-=*_`~]{3}|<!--)", lines[end]) or tier_heading(lines[end])
            if apart or re.search(POINTER, one_line(lines[end - 1][-200:])):  # a pointer ends its entry
                break
            end += 1
        yield start + 1, roles[start], "\n".join(lines[start:end]) + ("\n" if end < len(lines) else "")
        start = end


def fault_in(text: str) -> Problem | None:
    """Why a hot file must be left alone, if it must."""
    if len(text) > MAX_HOT or len(encode(text)) > MAX_HOT:
        return Problem(HOT, 1, "is over 4 MB, and is left alone", f"move the bulk of it to {INBOX}/")
    if "\0" in text or "\r" in text and "\n" not in text:
        return Problem(HOT, 1, "is not UTF-8 with LF or CRLF line ends, and is left alone", "save it as that")
    for marker in ("\n<<<<<<<", "\n>>>>>>> "):
        if marker in "\n" + text:
            line = line_of("\n" + text, marker)
            return Problem(HOT, line, "has merge conflict markers, and is left alone", "resolve them")
    return None


class Hot:
    """bimri.md as text and entries, in order. A number in `parts` marks where a tier's new lines go; 0, new tiers."""

    def __init__(self, text: str) -> None:
        self.text, self.newline, self.fault = text, newline_of(text), fault_in(text)
        self.parts: list[str | Entry | int] = []
        self.unreadable: list[tuple[int, Problem]] = []  # each with its tier
        self.leaving: list[tuple[Entry, str]] = []
        ends: dict[int, int] = {}
        filled: set[int] = set()
        tier, aside = 0, "tier" in text.lower()  # aside: in the preamble, or under a heading of the user's own
        for number, role, source in hot_blocks(text) if len(text) <= MAX_HOT else ():
            if role == "end":
                tier, aside = 0, False
                self.parts.append(0)
            elif role == "plain" and (tier_heading(source) or source.startswith("## ")):
                tier = tier_heading(source)
                aside = not tier
            self.parts.append(self.read(source, tier, aside, number) if role == "entry" else source)
            if role == "entry":
                filled.add(tier)
            if tier and (role == "entry" or tier not in filled and source.strip("-*_ \r\n")):
                ends[tier] = len(self.parts)
        for tier, end in sorted(ends.items(), key=lambda item: -item[1]):
            self.parts.insert(end, tier)

    def read(self, source: str, tier: int, aside: bool, number: int) -> Entry | str:
        try:
            entry = read_entry(source, tier)
        except Refusal as cause:
            if not aside or re.search(r"(?i)\[(R\d+\w*-E\d|P\d{3})", source[:80]):
                problem = f'cannot be read, as {cause}: "{excerpt(source, 160)}"'
                fix = f"mend it, or move it to `log {'--core rule' if tier == 1 else '--hot'}`"
                self.unreadable.append((tier or 2, Problem(HOT, number, problem, fix)))
            return source
        entry.line = number
        return entry

    def entries(self, tier: int = 0) -> list[Entry]:
        return [part for part in self.parts if isinstance(part, Entry) and tier in (0, part.tier)]

    def problems(self) -> list[Problem]:
        return ([self.fault] if self.fault else []) + [problem for _, problem in self.unreadable]

    def find(self, id: str) -> Entry | None:
        return next((entry for entry in self.entries() if entry.id == id), None)

    def size(self, tier: int) -> int:
        return len(self.entries(tier)) + sum(place == tier for place, _ in self.unreadable)

    def add(self, entry: Entry) -> None:
        """Put `entry` at the end of its tier, moving it there if it stands elsewhere."""
        if entry in self.parts:
            self.parts.remove(entry)
        if entry.tier not in self.parts:
            at = self.parts.index(0) if 0 in self.parts else len(self.parts)
            heading = f"\n## Tier {entry.tier}: {TIER_NAMES[entry.tier]}\n\n".replace("\n", self.newline)
            self.parts[at:at] = [heading, entry.tier]
        self.parts.insert(self.parts.index(entry.tier), entry)

    def rewritten(self) -> Hot:
        """The file as it would be read back. A stray `<!--` above and a new line with `-->` would hide all between."""
        again = Hot(self.render())
        if hidden := {entry.id for entry in self.entries()} - {entry.id for entry in again.entries()}:
            raise Refusal(f"an unclosed comment or fence in {HOT} would hide {min(hidden)}. Close it, and try again.")
        return again

    def retire(self, entry: Entry, reason: str) -> None:
        self.parts.remove(entry)
        self.leaving.append((entry, reason))

    def render(self) -> str:
        chunks = []
        for part in self.parts:
            if isinstance(part, Entry):
                line = part.render()
                chunks.append(part.source if line == part.as_read else line + self.newline)
            elif isinstance(part, str) and part:
                chunks.append(part)
        return "".join([c if c.endswith("\n") else c + self.newline for c in chunks[:-1]] + chunks[-1:])


# ---- The archive

PROVENANCE = r"(?i)(?:[-*] )?\[ARCHIVED: ?(\w+),? ?([\d-]*)[^\]]*\] *(?:\[(?![RP]\d)([^\]]*)\])?"  # run, date, reason
COPY = "merge-copy"  # the reason that keeps a merge's spare copy of a line without retiring the entry


class Archived:
    """An entry as it left hot memory."""

    def __init__(self, entry: Entry, reason: str, run: str, date: str, path: str = "") -> None:
        self.entry, self.reason, self.run, self.date = entry, reason, run, date
        self.path = path or f"{ARCHIVE}/{date[:7]}.md"

    def render(self) -> str:
        return f"[ARCHIVED:{self.run} {self.date}] [{self.reason}] {mask(self.entry.verbatim())}\n"


def read_archive(text: str, path: str) -> tuple[list[Archived], str]:
    """An archive's entries, those that v3 kept in free form included, and whatever else it says."""
    found, lines = [], text.split("\n")
    for number, line in enumerate(map(unformatted, lines)):
        if match := re.match(PROVENANCE, line):
            with suppress(Refusal):
                found.append(Archived(read_entry(line[match.end() :]), match[3] or "", match[1], match[2], path))
                found[-1].entry.line, lines[number] = number + 1, ""
    prose = []
    for record in read_records("\n".join(lines)):
        try:
            found.append(Archived(build_entry(record.fields, record.text), "v3", "R000", "", path))
            found[-1].entry.line = record.line
        except Refusal:
            prose.append(f"{record.value} {record.text}".strip())
    return found, "\n".join(prose)


# ---- Search terms

STOPWORDS = frozenset(
    """a about after all also am an and any are as at be because been before being both but by can could d did do does
    doing done for from had has have having he her here hers him his how i if in into is it its just ll m may me might
    more most much must my no nor not of on or other our out over re s shall she should so some such t than that the
    their them then there these they this those through to too until up us ve very was we were what when where which
    while who whom whose why will with would you your""".split()
)
UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+"
CAMEL_HUMP = "(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
MONTHS = "january february march april may june july august september october november december".split()


def fold(text: str) -> str:
    """Drop accents, and set apart what any script uses as punctuation or symbols."""
    if text.isascii():
        return text
    import unicodedata

    def plain(char: str) -> str:
        group = "" if char.isascii() else unicodedata.category(char)[0]
        return "" if "\u0300" <= char <= "\u036f" else {"P": " ", "C": " ", "S": f" {char} "}.get(group, char)

    return unicodedata.normalize("NFC", "".join(map(plain, unicodedata.normalize("NFKD", text.replace("’", "'")))))


@lru_cache(1 << 16)
def stem(word: str) -> str:
    """Strip English endings, so that `retries`, `retried` and `retrying` meet."""
    if len(word) < 4 or not word.isalpha():
        return word
    word = re.sub(r"(?<=..)ie[sd]$", "y", word)
    word = re.sub(r"(?<![su])s$", "", word)
    word = re.sub(r"(?<=...)(?:ing|(?<!e)ed)$|(?<=....)(?:ly|ment|(?<=[st])ion|er|or|al|ful|nes)$", "", word)
    word = re.sub(r"(?<=....)ate?$|(?<=...)e$", "", word)
    return word[:-1] if len(word) > 3 and word[-1] == word[-2] else word


@lru_cache(1 << 16)
def chunk_terms(chunk: str) -> tuple[str, ...]:
    """The terms of one run of non-blank text: its words, and the whole where it is a path, flag or identifier."""
    if plain := re.fullmatch(r"([A-Za-z][a-z]{0,40})[.,]?", chunk):  # most chunks, so worth a short cut
        return () if plain[1].lower() in STOPWORDS else (stem(plain[1].lower()),)
    found = []
    for piece in fold(chunk).split():
        if not piece.isascii():
            for run in re.findall(UNSPACED, piece):  # no spaces between words, so characters and their pairs
                found += [*run, *(run[n : n + 2] for n in range(len(run) - 1))]
            piece = re.sub(UNSPACED, " ", piece)
        for whole in re.findall(r"[^\s\"(),;<>\[\]{}`|*=]+", piece):
            whole = whole.strip(".:!?'").removesuffix("'s")
            tokens = re.findall(r"[^\x00-/:-@\[-`{-\x7f]+(?:\+\+|#(?!\w))?", whole)
            words = [word for token in tokens for word in re.split(CAMEL_HUMP, token)]
            found += [stem(word) for word in map(str.casefold, words) if word not in STOPWORDS]
            if words and words != [whole]:
                found += dict.fromkeys(stem(t.casefold()) for t in (whole, *tokens) if t not in words)
    return tuple(term[:64] for term in found)


def terms(text: str) -> list[str]:
    return [term for chunk in text.split() for term in chunk_terms(chunk)]


def names_day(words: Collection[str], seconds: float) -> float:
    """How well a query's words name a day: 1 for its month, 1.5 for the day itself, 0 if they name another year."""
    day, date = time.gmtime(seconds), iso_date(seconds)
    years = [word for word in words if re.fullmatch(r"20\d\d", word)]
    if MONTHS[day.tm_mon - 1] in words and (not years or date[:4] in years):
        return 1.5 if str(day.tm_mday) in words else 1.0
    return 1.5 if date in words else 0.0


# ======================================================================================================================
# Policy: decay, caps, outcomes, ranking, likeness. No clock and no disk.
# ======================================================================================================================

MULTIPLIERS = (1.0, 0.8, 0.5, 0.35, 0.2, 0.15, 0.1)
DAY_STEPS = (1, 3, 5, 10, 15, 20)
RUN_STEPS = {"interactive": (1, 3, 5, 10), "daily_cron": (2, 6, 12, 24), "hourly_cron": (24, 72, 168, 336)}
CUT_SHORT = (124, 129, 130, 137, 143)  # how `timeout` exits, and how a shell reports HUP, INT, KILL and TERM


def days_between(then: float, now: float) -> int:
    """Calendar days in UTC, so that every time zone sees the same ages."""
    return max(0, int(now // DAY - then // DAY))


class Decay:
    """How far a Tier 2 entry has faded since it last mattered."""

    def __init__(self, entry: Entry, days: int, runs: int, settings: dict[str, Any]) -> None:
        by_days = sum(days > step for step in DAY_STEPS)
        by_runs = sum(runs > step for step in RUN_STEPS[settings["cadence_class"]])
        self.entry, self.days, self.runs = entry, days, runs
        self.weight = round(entry.importance * MULTIPLIERS[max(by_days, by_runs)], 2)
        self.spent = entry.importance <= 2 and self.weight <= settings["auto_archive_threshold"]
        at_its_floor = entry.importance == 5 and days > DAY_STEPS[-1]  # an I:5 never weighs less than 0.5
        self.flagged = self.spent or at_its_floor or self.weight < settings["flag_threshold"]


def archive_closed(hot: Hot) -> None:
    for entry in hot.entries():
        if entry.status == "closed":
            hot.retire(entry, "status:closed")


def fit_tier2(hot: Hot, decays: list[Decay], settings: dict[str, Any]) -> None:
    """Past the hard cap, archive down to the soft one: closed first, then the lightest, healthy I:4 and I:5 last."""

    def order(decay: Decay) -> tuple[Any, ...]:
        entry = decay.entry
        healthy = entry.importance >= 4 and not decay.flagged
        return entry.status != "closed", healthy, decay.weight, id_order(entry.last), id_order(entry.id)

    if hot.size(2) > settings["tier2_hard"]:
        for decay in sorted(decays, key=order)[: hot.size(2) - settings["tier2_max"]]:
            hot.retire(decay.entry, "status:closed" if decay.entry.status == "closed" else "cap:tier2")


def move(hot: Hot, entry: Entry, tier: int, status: str, run: str) -> None:
    """Give an entry its tier and status. Tier 2 has no field for a Tier 1 kind, so a tag remembers it."""
    if entry.tier == 1 and tier == 2:
        entry.set("kind", entry.status)
        entry.importance = 5 if status == "decision" else 4
    elif tier == 1:
        entry.set("kind", "")
    stays = entry.tier == tier and entry in hot.parts
    entry.tier, entry.status = tier, status
    entry.refresh(run)
    if not stays:
        hot.add(entry)


def fit_tier1(hot: Hot, settings: dict[str, Any], run: str, newcomers: Collection[str] = ()) -> None:
    """Tier 1 is never archived by arithmetic: its newest unlocked lines wait in Tier 2 for room."""
    movable = [entry for entry in hot.entries(1) if not entry.locked and entry.status != "closed"]
    movable.sort(key=lambda entry: (entry.id in newcomers, id_order(entry.id)), reverse=True)
    for entry in movable[: max(0, hot.size(1) - settings["tier1_max"])]:
        move(hot, entry, 2, "decision", run)


def fit_tier3(hot: Hot, settings: dict[str, Any]) -> None:
    weakest = sorted(hot.entries(3), key=lambda entry: (entry.observations, id_order(entry.id)))
    for entry in weakest[: max(0, hot.size(3) - settings["tier3_max"])]:
        hot.retire(entry, "cap:tier3")


def add_evidence(pattern: Entry, ids: Iterable[str]) -> None:
    new = [id for id in dict.fromkeys(ids) if id not in pattern.evidence]
    pattern.evidence += new
    pattern.observations += len(new)


def is_retired(entry: Entry, archived: Iterable[Archived]) -> bool:
    """Whether the archive has this entry from its latest stay in hot memory. It needs no clock, so clones agree."""
    return any(a.entry.id == entry.id and a.reason != COPY and a.entry.generation >= entry.generation for a in archived)


def repair_merge(hot: Hot, archived: list[Archived]) -> None:
    """Undo what a union merge does: it revives retired lines, and doubles those that both sides changed.

    Of two copies, one that shows a decision stays: the other may only have come along with a neighbour that changed.
    """

    def standing(entry: Entry) -> tuple[Any, ...]:
        demoted = bool(entry.get("kind")) and entry.status != "decision"
        failures = len(entry.evidence) - entry.observations
        return entry.generation, demoted, -entry.tier, failures, id_order(entry.last)[0], entry.render()

    copies = defaultdict(list)
    for entry in hot.entries():
        if is_retired(entry, archived):
            hot.retire(entry, COPY)
        else:
            copies[entry.id].append(entry)
    for twins in copies.values():
        *spare, kept = sorted(twins, key=standing)
        for entry in spare:
            hot.retire(entry, COPY)
        if spare and kept.tier == 3:
            add_evidence(kept, (id for entry in spare for id in entry.evidence))
            kept.evidence.sort(key=id_order)


def infer_outcome(shown: str, status: int | None, finished: bool, cadence: str) -> tuple[str, str]:
    """The outcome of a run whose agent recorded none. A negative exit status is a signal or a timeout."""
    if shown:
        return shown, "the turn limit was reached" if shown == "overflow" else "the API returned an error"
    if status is not None and (status < 0 or status in CUT_SHORT):
        return "overflow", "the agent was killed or timed out"
    if status is not None:
        return "fail" if status else "success", f"the agent exited with status {status}"
    if PERIODS.get(cadence) and not finished:
        return "overflow", "inferred: the agent recorded no outcome"
    return "unrecorded", "the agent recorded no outcome"


def failure_streak(latest_first: Iterable[str]) -> int:
    return len(list(takewhile(lambda outcome: outcome in FAILURES, latest_first)))


# ---- Ranking

BM25_K1, BM25_B = 1.1, 0.4
KIN_SHARE = 0.7  # for a word that starts the query's word, or starts with it: config and configuration
NEIGHBOURS = {-1: 0.4, -2: 0.35, 1: 0.35, 2: 0.3}  # the share of a nearby entry's score, by its offset
ANSWER_SHARE = 0.8  # the share instead, where the entry before is a question
DATE_SHARE = 0.4  # of the best score, for a run in the month that the query names


def bm25(postings: list[tuple[int, int, int]], weight: float, average_length: float) -> dict[int, float]:
    """One term's score in each document, from (document, occurrences, length)."""
    floor, slope = BM25_K1 * (1 - BM25_B), BM25_K1 * BM25_B / average_length
    return {doc: weight * count / (count + floor + slope * length) for doc, count, length in postings}


def rarity(holders: int, documents: float) -> float:
    from math import log

    return log(1 + max(0.5, documents - holders + 0.5) / (holders + 0.5))


def similarity(doc: int, scores: list[dict[int, float]], answers: bool) -> float:
    """A journal is a narrative: per word, an entry takes the best of its own score and a share of its neighbours'."""
    shares = [(doc + offset, share) for offset, share in NEIGHBOURS.items()]
    shares += [(doc, 1.0), (doc - 1, ANSWER_SHARE if answers else 0.0)]
    return sum(max([share * by_word[at] for at, share in shares if at in by_word] or [0.0]) for by_word in scores)


def strength(days: float, type: str, uses: int, settings: dict[str, Any]) -> float:
    """What recency and use add to a similarity of 0 to 1."""
    from math import log

    return float(settings["recency_weight"] * 2 ** (-days / HALF_LIVES[type]) + settings["use_weight"] * log(1 + uses))


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared) if shared else 0.0


# ---- Likeness. Wording only ever suggests: a rule and its negation are as alike as two copies.

NEGATIONS = frozenset("not no never without revert reverted".split())
FILLERS = frozenset("a an the do does did always longer now still".split())
LINKS = frozenset(
    "is are was be use uses using with via through to on in at by from as run runs prefer prefers".split()
)
STATES = frozenset(
    """is are has have must should can may needs need requires require uses use runs run goes go lives live listens
    holds keeps takes expires supports prefers wants always never only do does""".split()
)
LABELS = frozenset("pr issue ticket bug order invoice migration step run job build test line batch page part".split())


def words_of(text: str) -> list[str]:
    text = re.sub(r"n't\b", " not", fold(text).casefold().replace("can't", "can not").replace("cannot", "can not"))
    return re.findall(r"#?\w+(?:[.:/'-]\w+)*[+#%]*", text)


def has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def is_statement(text: str) -> bool:
    """Whether a text says how things are, as against what was done."""
    words = words_of(text)
    return bool(STATES.intersection(words[:6])) and not re.fullmatch("fix|feat|add|chore|test|docs|.*ed", words[0])


def likeness(first: str, second: str) -> str:
    """`same`, `near` or `contradict` for two texts that seem to be about one thing; otherwise nothing."""
    a, b = words_of(first), words_of(second)
    if a == b:
        return "same"
    said, other = ([w for w in words if w not in NEGATIONS | FILLERS] for words in (a, b))
    stems, other_stems = [stem(w) for w in said], [stem(w) for w in other]
    opposed = len([w for w in a if w in NEGATIONS]) % 2 != len([w for w in b if w in NEGATIONS]) % 2
    ours, theirs = (frozenset(stem(w) for w in words if w not in STOPWORDS) for words in (said, other))
    changed = [n for n, (x, y) in enumerate(zip(stems, other_stems)) if x != y]
    if opposed:
        return "contradict" if overlap(ours, theirs) >= 0.8 else ""
    if len(said) == len(other) and len(changed) == 1 and not {said[changed[0]], other[changed[0]]} <= STOPWORDS:
        at = changed[0]  # one word differs: the value of one statement, or the subject of another?
        if at == 0 or not STATES.intersection(a[: a.index(said[at])] + b[: b.index(other[at])]):
            return ""
        if has_digit(said[at]) and has_digit(other[at]):
            return "" if said[at - 1] in LABELS or said[at].startswith("#") else "contradict"
        return "contradict" if said[at - 1] in LINKS else ""
    if any(map(has_digit, ours - theirs)) and any(map(has_digit, theirs - ours)):
        return ""
    return "near" if overlap(ours, theirs) >= (0.75 if ours - theirs and theirs - ours else 0.66) else ""


# Words too common in a journal to make a theme, and words that mark an entry as a lesson rather than as work done
COMMONPLACE = """add fix update remove use make new now get set run change improve implement support check work need
    resolve bump one two three first second third again still time today instead only via every each off down without"""
TROUBLE = r"""(?ix)\b(?:fail|flaky|crash|brok|break|time[ds]?[ -]?out|deadlock|hang|hung|ran\ out|out\ of|exceed|expired
    |refus|reject|denied|wrong|leak|corrupt|lost|stuck|killed|revert|rolled\ back|again\b|because|twice|skipped
    |asked|want|prefer|insist)"""


def tells_of_trouble(id: str, text: str, failed: Collection[str]) -> bool:
    return run_of(id) in failed or bool(re.search(TROUBLE, text))


def themes(texts: dict[str, str], failed: Collection[str]) -> Iterator[tuple[frozenset[str], list[str]]]:
    """Groups of texts from three or more runs that have their main words in common: those words, and the IDs.

    Work on one feature shares its words too, so a group that tells of no trouble must share more of them.
    """
    common = frozenset(terms(COMMONPLACE))
    said = {id: words_of(re.sub(r"^\w+(\(\S+\))?: ", "", text)) for id, text in texts.items()}  # less any `fix(ci):`
    words = {
        id: frozenset(stem(w) for w in held if w not in STOPWORDS and w.replace("-", "").isalpha()) - common
        for id, held in said.items()
    }
    troubled = {id for id, text in texts.items() if tells_of_trouble(id, text, failed)}
    frequency = Counter(word for held in words.values() for word in held)
    pairs = defaultdict(list)
    for id, held in words.items():
        rarest = sorted(sorted((w for w in held if frequency[w] >= 3), key=lambda w: (frequency[w], w))[:8])
        for n, word in enumerate(rarest):
            for other in rarest[:n]:
                pairs[other, word].append(id)
    groups = []
    for members in dict.fromkeys(tuple(ids) for ids in pairs.values() if len(ids) >= 3):
        ids = list({run_of(id): id for id in reversed(members)}.values())
        counts = Counter(word for id in ids for word in words[id])
        core = frozenset(word for word, count in counts.items() if 4 * count >= 3 * len(ids))
        share = sum(len(words[id] & core) / len(words[id]) for id in ids) / len(ids)
        lesson = 3 * len(troubled.intersection(ids)) >= 2 * len(ids)
        if len(ids) >= 3 and (len(core) >= 2 and share >= 0.3 if lesson else len(core) >= 4 and share >= 0.6):
            groups.append((len(ids) * share * len(core) ** 0.5, sorted(ids, key=id_order), core))
    taken: set[str] = set()
    told: list[frozenset[str]] = []
    for _, ids, core in sorted(groups, key=lambda group: (-group[0], group[1])):
        if 3 * len(taken.intersection(ids)) < len(ids) and all(len(core & other) < 2 for other in told):
            taken.update(ids)
            told.append(core)
            yield core, ids


# ======================================================================================================================
# Files: lock, append, replace, back up. Every write to disk goes through here.
# ======================================================================================================================


def read_bytes(path: str, limit: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_text(path: str, limit: int = -1) -> str:
    return decode(read_bytes(path, limit) or b"")


def list_names(folder: str) -> list[str]:
    """A folder's files. Dotfiles don't count, and a link could lead out of the project."""
    try:
        with os.scandir(folder) as items:
            return sorted(item.name for item in items if item.name[0] != "." and item.is_file(follow_symlinks=False))
    except FileNotFoundError:
        return []


def file_stamp(path: str) -> str:
    """Something that changes whenever the file does, or nothing if it is missing."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def inside(root: str, path: str) -> bool:
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(root), ""))


def fingerprint(data: str | bytes) -> str:
    from zlib import crc32

    return f"{crc32(encode(data) if isinstance(data, str) else data):08x}"


def try_lock(descriptor: int) -> bool:
    if sys.platform == "win32":
        import msvcrt

        with suppress(OSError):  # not every C runtime says EACCES for a lock that is held
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)  # the locked byte may lie past the end of the file
            return True
    else:
        import fcntl

        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


@contextmanager
def locked(path: str, patience: float) -> Iterator[None]:
    """Hold an advisory lock. The system releases it when its holder dies, so it is never stale."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        deadline = time.monotonic() + patience
        while not try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise Refusal(f"another process has held {path} for {patience:.0f} s. Try again, or end that process.")
            time.sleep(0.005)
        yield


@contextmanager
def writing_to(path: str) -> Iterator[None]:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        yield
    except OSError as error:
        raise Refusal(f"could not write {path} ({error.strerror}); it is as it was. Fix that and try again.") from error


def write_all(descriptor: int, data: bytes, sync: bool) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
    if sync:
        os.fsync(descriptor)


def sync_folder(path: str) -> None:
    """Make a file's name durable. Windows and some network file systems cannot sync a folder, and need not."""
    with suppress(OSError):
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def append(path: str, text: str, sync: bool = True) -> None:
    """Add whole lines in one write, starting on a line of their own. A failed write is taken back."""
    with writing_to(path), open(path, "a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 2))
        tail = file.read(2)
        text = ("\n" if tail[-1:] not in b"\n" else "") + text
        try:
            write_all(file.fileno(), encode(text.replace("\n", "\r\n") if tail == b"\r\n" else text), sync)
        except OSError:
            file.truncate(size)
            raise
    if sync and not size:
        sync_folder(path)


def replace(path: str, data: bytes, sync: bool = True, ready: Callable[[], bool] = lambda: True) -> bool:
    """Swap in new content, whole or not at all, keeping the mode and any symlink. `ready` has the last word."""
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.tmp")
    with writing_to(path):
        try:
            remove(temporary)  # left by a kill
            with open(temporary, "xb", buffering=0) as file:
                with suppress(FileNotFoundError):
                    os.chmod(temporary, os.stat(path).st_mode & 0o7777)
                write_all(file.fileno(), data, sync)
            if not ready():
                return False
            rename(temporary, path)
        finally:
            remove(temporary)
    if sync:
        sync_folder(path)
    return True


def rename(source: str, target: str) -> None:
    """Windows refuses to rename over a file while any process reads it, so wait a moment for the reader."""
    for _ in range(40):
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.01)
    return os.replace(source, target)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def back_up(path: str, folder: str, now: float) -> None:
    """Keep a file as it is now, and rotate. A hard link needs no space, so it works on a full disk."""
    ours = [name for name in list_names(folder) if re.fullmatch(r"bimri-\d{8}-\d{6}-\d{4}\.md", name)]
    prefix = time.strftime("bimri-%Y%m%d-%H%M%S-", time.gmtime(now))
    serial = max((int(name[-7:-3]) + 1 for name in ours if name.startswith(prefix)), default=0)
    target = os.path.join(folder, f"{prefix}{serial:04}.md")
    os.makedirs(folder, exist_ok=True)
    try:
        os.link(os.path.realpath(path), target)
    except OSError:  # another file system, or one without hard links
        replace(target, read_bytes(path) or b"")
    for name in ours[: 1 - KEPT_BACKUPS]:
        remove(os.path.join(folder, name))


def warn(message: object) -> None:
    print(f"bimri: {message}", file=sys.stderr)


def with_progress(paths: Sequence[str], label: str) -> Iterator[str]:
    """Yield `paths`, counting them on a terminal if there are enough to wait for."""
    shown = len(paths) > 1000 and sys.stderr.isatty()
    for done, path in enumerate(paths):
        if shown and done % 200 == 0:
            print(f"\r{label} {done}/{len(paths)}", end="", file=sys.stderr, flush=True)
        yield path
    if shown:
        print("\r" + " " * (len(label) + 20) + "\r", end="", file=sys.stderr, flush=True)


# ======================================================================================================================
# Store: hot file, logs, archive, index, state
# ======================================================================================================================

RECENT_RUNS, RECENT_NOTES, SCANNED_LOGS = 50, 8, 256  # bounds on what `start` and `close` read
SMALL_STORE = 2000  # runs; up to here a stale index is rebuilt in passing
INDEX_HEADER = "id\tloc\tstatus\timp\tfirst\tlast\ttags\tfile\theadline\n"


def is_store(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in (".bimri", HOT, "BIMRI.md"))


def main_checkout(folder: str) -> str:
    """The checkout that a linked git worktree belongs to, or nothing."""
    link = os.path.join(folder, ".git")
    text = read_text(link, 4096) if os.path.isfile(link) else ""
    git_dir = os.path.join(folder, text.partition("gitdir:")[2].strip())
    common = os.path.normpath(os.path.join(git_dir, read_text(os.path.join(git_dir, "commondir")).strip()))
    return os.path.dirname(common) if text and os.path.basename(common) == ".git" else ""


def find_root(start: str) -> str:
    """The nearest store upward within this git checkout, else the main checkout's, else `start` itself.

    A folder with .bimri/ comes before one with only a bimri.md, which may be a page of the project's docs.
    """
    folders = [start := os.path.abspath(start)]
    while not os.path.exists(os.path.join(folders[-1], ".git")) and os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    if stores := list(filter(is_store, folders)):
        return next((folder for folder in stores if os.path.isdir(os.path.join(folder, ".bimri"))), stores[0])
    main = main_checkout(folders[-1])
    return find_root(os.path.join(main, os.path.relpath(start, folders[-1]))) if main else start


def restore(target: object, saved: object) -> None:
    """Give `target` those of the saved attributes that it has, and with the same type."""
    for name, value in saved.items() if isinstance(saved, dict) else ():
        if type(value) is type(getattr(target, name, ...)):
            setattr(target, name, value)


class Run:
    """An open run, as this machine knows it."""

    def __init__(self, id: str, cadence: str = "", started: float = 0.0) -> None:
        self.id, self.cadence, self.started = id, cadence, float(started)
        self.opener = "agent"  # or hook, or wrapper
        self.host = self.owner = self.session = ""
        self.mortal = False  # whether the owner's end is the run's end; an agent's throwaway shell proves nothing
        self.terminal = self.shell = self.finished = False
        self.guests: list[str] = []  # the sessions and processes that joined
        self.heard, self.size, self.serial = self.started, 0, 0  # the last write: when, the log's size, the entry
        self.transcripts: list[str] = []
        self.shown = ""  # the outcome that a transcript shows
        self.notices: list[str] = []  # kept so that whoever joins is told the same
        self.lost: list[str] = []

    def follow(self, transcript: str) -> None:
        if transcript not in ("", *self.transcripts):
            self.transcripts = [*self.transcripts[-7:], transcript]


class Ledger:
    """What this machine remembers between commands, so that none has to list or read the whole store."""

    def __init__(self, text: str) -> None:
        self.count = self.notes = 0  # the highest run number, and how many note runs it includes
        self.recent: list[str] = []
        self.recent_notes: list[str] = []
        self.runs: dict[str, Run] = {}
        self.stamp = ""  # the store as we left it; if it differs, a pull, a person or a kill came between
        self.merged = self.index_stale = False
        self.index_cut = self.index_size = 0  # where the rows that can change begin, and where they end
        self.index_hot = ""  # the hot file that they show
        self.notices: list[str] = []  # for the next brief
        self.lost: list[str] = []  # overflowed runs that no brief has named yet
        self.asked: dict[str, list[str]] = {}  # judgment item: the runs that were shown it
        self.hook_errors = ""  # the hook failures that a brief has told of
        self.offsets: dict[str, int] = {}  # transcript: how far it has been read
        self.curation_due = self.reminded = 0.0
        self.stages: dict[str, list[Any]] = {}  # stage: when it last ran, and on what
        self.proposals: dict[str, list[Any]] = {}  # open proposal: its number and stage
        self.numbered = 0
        with suppress(ValueError):
            restore(self, json.loads(text))
        for id, saved in self.runs.items():
            self.runs[id] = Run(id)
            restore(self.runs[id], saved)

    def render(self) -> str:
        return json.dumps({**vars(self), "runs": {id: vars(run) for id, run in self.runs.items()}})


def index_row(id: str, place: str, path: str, text: str, *fields: object) -> str:
    return "\t".join(map(str, (id, place, *fields, path, excerpt(text, MAX_HEADLINE)))) + "\n"


def entry_row(entry: Entry, place: str, path: str) -> str:
    dated = (entry.importance, entry.first, entry.last) if entry.tier == 2 else ("", "", "")
    status = entry.confidence if entry.tier == 3 else entry.status
    return index_row(entry.id, place, path, entry.text, status, *dated, presentable(",".join(entry.tags)))


def record_rows(records: Iterable[Record], path: str) -> str:
    return "".join(
        index_row(r.id, "log", path, r.text, "detail", r.importance, "", "", excerpt(r.fields.get("tags", ""), 200))
        for r in records
        if r.kind in ("id", "capture") and r.id
    )


class Store:
    """One project's memory. Read at any time; write only inside `writing()`."""

    def __init__(self, root: str, now: float, patience: float = 60) -> None:
        self.root, self.now, self.patience = root, now, patience
        self.rows = ""  # index rows that this command has yet to add
        self.reading = b"", Hot("")  # the hot file, as last parsed
        self.load()

    def path(self, name: str) -> str:
        return os.path.join(self.root, *name.split("/"))

    def load(self) -> None:
        self.logs: dict[str, Log | None] = {}
        self.ledger = Ledger(read_text(self.path(LEDGER)))
        data = read_bytes(self.path(STATE))
        text = "{}" if data is None else decode(data)
        self.damage: Problem | None = None
        try:
            self.state: dict[str, Any] = {**json.loads(text)}
        except (ValueError, TypeError) as error:
            cause = f"cannot be read ({getattr(error, 'msg', 'it is no JSON object')})"
            self.damage = Problem(STATE, getattr(error, "lineno", 1), cause, "mend or delete it")
            self.state = dict(re.findall(r'"(bimri_version)"\s*:\s*"?([\w.]+)', text))
            self.state["shared"] = bool(re.search(r'"shared"\s*:\s*true', text))
        self.settings, problems = read_settings(self.state, text)
        self.problems = [self.damage] if self.damage else problems
        self.shared: bool = self.settings["shared"]
        counted = self.state.get("run_count")
        self.ledger.count = max(self.ledger.count, counted if type(counted) is int else 0)

    def generation(self) -> int:
        """The store's format: 4, 3 for anything older, or a later number."""
        if version := re.match(r"v?(\d+)", str(self.state.get("bimri_version", ""))):
            return max(3, int(version[1]))
        text = read_text(self.path(HOT), MAX_HOT)
        return 3 if self.hot_name() != HOT or re.search(V3_LINE, text) and not re.search(V4_LINE, text) else 4

    def hot_name(self) -> str:
        """v3's folder edition has BIMRI.md. Only a listing tells the two apart where file names ignore case."""
        names = list_names(self.root)
        return "BIMRI.md" if "BIMRI.md" in names and HOT not in names else HOT

    def check(self, create: bool = False) -> None:
        if not is_store(self.root) and not (create and os.path.isdir(self.root)):
            raise Refusal(f"no BIMRI store in {self.root} or above it. Run `start` in the project, or pass --root.")
        if (generation := self.generation()) == 3:
            raise Refusal(f"the store in {self.root} has an older format. Run `{self.command} migrate` once.")
        if generation > 4:
            raise Refusal(
                f"{self.path(STATE)} says this is a v{generation} store, which another engine checks by hash: a write "
                "from this one would break it. Use the engine that made it."
            )

    @cached_property
    def command(self) -> str:
        """How to call the engine. Permission rules match one spelling, so the project's own copy comes first."""
        installed = os.path.basename(__file__) == "__init__.py" and not os.path.exists(self.path(ENGINE))
        return "bimri" if installed else f"python3 {ENGINE}"

    @contextmanager
    def writing(self, create: bool = False) -> Iterator[None]:
        """Hold the lock, with a fresh view of the store; afterwards bring the index and the ledger up to date."""
        self.check(create)
        with locked(self.path(f"{LOCAL}/lock"), self.patience):
            self.load()
            before = self.ledger.render()
            if self.stamp() != self.ledger.stamp:
                self.rescan()
            self.notice_hand_edits()
            try:
                yield
            finally:
                try:
                    self.update_index()
                except (Refusal, OSError):
                    self.ledger.index_stale = True
                self.ledger.stamp = self.stamp()
                if (after := self.ledger.render()) != before:
                    with suppress(Refusal):  # the truth is written; the next command's rescan makes up for this
                        replace(self.path(LEDGER), after.encode(), sync=False)

    def stamp(self) -> str:
        watched = [LOGS, HOT, *self.archives()] if self.shared else [LOGS]
        return "".join(f"{file_stamp(self.path(name))}|" for name in watched)

    # ---- State

    def save_state(self, **changes: object) -> None:
        """A damaged file is never overwritten. A shared one holds no counters, which would conflict in every merge."""
        fresh = {**DEFAULTS, "project_id": os.path.basename(self.root), **COUNTERS}
        state = {**(self.state or fresh), **changes}
        if state.get("shared") is True:
            state = {name: value for name, value in state.items() if name not in COUNTERS or name not in changes}
        if state != self.state and not self.damage:
            replace(self.path(STATE), (json.dumps(state, indent=2) + "\n").encode())
            self.state = state

    # ---- Logs

    def run_ids(self) -> list[str]:
        """Every run, oldest first. This lists the whole folder, so everyday commands avoid it."""
        names = map(re.compile(LOG_NAME).fullmatch, list_names(self.path(LOGS)))
        return sorted((name[1] for name in names if name), key=id_order)

    def log(self, run: str) -> Log | None:
        if run not in self.logs:
            data = read_bytes(self.path(log_path(run)))
            self.logs[run] = None if data is None else Log(run, decode(data))
        return self.logs[run]

    def read_logs(self, runs: Iterable[str]) -> Iterator[Log]:
        return (log for log in map(self.log, runs) if log)

    def records(self, run: str, *kinds: str) -> list[Record]:
        return log.all(*kinds) if (log := self.log(run)) else []

    @property
    def latest(self) -> str:
        """The newest run, in whose name the archive records a change that had no run."""
        return f"R{self.ledger.count:03}"

    def rescan(self) -> None:
        """Catch up with logs that we did not write. In a private store an open one becomes ours, owner unknown."""
        ledger, runs = self.ledger, self.run_ids()
        logs = list(self.read_logs(runs[-SCANNED_LOGS:]))
        ledger.count = max(ledger.count, id_order(runs[-1])[0] if runs else 0)
        ledger.notes = logs[-1].notes_before + logs[-1].is_note if logs else 0
        ledger.recent = [log.run for log in logs if not log.is_note][-RECENT_RUNS:]
        ledger.recent_notes = [log.run for log in logs if log.is_note][-RECENT_NOTES:]
        ledger.merged = ledger.index_stale = True
        self.adopt(logs)
        if not runs:  # bimri.md came without its logs: its IDs are taken all the same
            ids = re.findall(r"\bR(\d{3,9})", "".join(read_text(self.path(p)) for p in (HOT, *self.archives())))
            ledger.count = max(ledger.count, *map(int, ids), 0)

    def adopt(self, logs: Iterable[Log]) -> None:
        for log in logs:
            if not log.closed and not self.shared:
                self.ledger.runs.setdefault(log.run, Run(log.run, log.cadence, log.started))

    def suffix(self) -> str:
        """What keeps two clones from choosing one ID. It starts with a letter, to stand apart from the number."""
        alphabet, chance = "abcdefghijklmnopqrstuvwxyz0123456789", os.urandom(4 if self.shared else 0)
        return "".join(alphabet[byte % (36 if n else 26)] for n, byte in enumerate(chance))

    def create_log(self, cadence: str, closed: bool = False) -> str:
        """Take the next run ID. Each log says how many note runs came before it, so decay can leave them out."""
        ledger, number = self.ledger, self.ledger.count + 1
        while os.path.exists(self.path(log_path(run := f"R{number:03}{self.suffix()}"))):
            number += 1
        text = f"# Run {run} | {iso_time(self.now)} | {cadence}\n"
        text += f"[NOTES:{ledger.notes}]\n" if ledger.notes else ""
        text += f"[CLOSED:{run} {iso_time(self.now)}]\n" if closed else ""
        started = {} if cadence == "note" else {"current_run_id": run, "last_started_at": iso_time(self.now)}
        self.save_state(run_count=number, **started)
        replace(self.path(log_path(run)), encode(text))
        self.logs.pop(run, None)
        ledger.count = number
        if cadence == "note":
            ledger.notes += 1
            ledger.recent_notes = [*ledger.recent_notes, run][-RECENT_NOTES:]
        else:
            ledger.recent = [*ledger.recent, run][-RECENT_RUNS:]
        return run

    def record(self, run: str, *records: Record) -> None:
        path = self.path(log_path(run))
        append(path, seal_for(read_text(path)) + "".join(record.render() for record in records))
        self.logs.pop(run, None)
        if known := self.ledger.runs.get(run):
            known.heard, known.size = self.now, os.path.getsize(path)
        else:
            self.rows += record_rows(records, log_path(run))

    def next_id(self, run: str, letter: str = "E") -> str:
        """An ID that nothing has taken: not a hand append, a hand-made headline, or the log on another branch."""
        known = self.ledger.runs.get(run) if letter == "E" else None
        ids = [record.id for record in self.records(run, "id", "capture")]
        if run[1:].lstrip("0").encode() in self.hot_bytes():  # mostly not, and then it need not be parsed
            ids += [entry.id for entry in self.hot().entries()]
        taken = [id_order(id)[2] for id in ids if id.startswith(f"{run}-{letter}")]
        serial = max(known.serial if known else 0, *taken, 0) + 1
        if known:
            known.serial = serial
        return f"{run}-{letter}{serial:02}"

    def expect_curation(self, stage: str) -> None:
        due = self.now + self.settings[f"{stage}_hours"] * HOUR
        self.ledger.curation_due = float(min(self.ledger.curation_due or due, due))

    # ---- Age

    def run_age(self, run: str) -> tuple[float, int]:
        """When a run started, or 0 if nothing says, and how many runs have followed it, leaving out note runs."""
        started, cadence, notes_before = read_header(read_text(self.path(log_path(run)), 200))
        if not started:  # its log is gone, or it is from before a migration
            dates = self.state.get("run_dates")
            dated = parse_time(str(dates.get(run))) if isinstance(dates, dict) else None
            started = dated or read_header(read_text(self.path(MIGRATED), 200))[0]
        notes = max(0, self.ledger.notes - notes_before - (cadence == "note"))
        return started, max(0, self.ledger.count - id_order(run)[0] - notes)

    def decays(self, hot: Hot) -> list[Decay]:
        found = []
        for entry in hot.entries(2):
            started, runs = self.run_age(entry.last)
            found.append(Decay(entry, days_between(started or self.now, self.now), runs, self.settings))
        return found

    # ---- The hot file

    def hot_bytes(self) -> bytes:
        return read_bytes(self.path(HOT), MAX_HOT + 1) or b""

    def hot(self, to_change: bool = False) -> Hot:
        """The hot file as it is now. It is parsed again only if its bytes have changed."""
        data = self.hot_bytes()
        if self.reading[0] != data:
            self.reading = data, Hot(decode(data))
        if to_change and self.reading[1].fault:
            raise Refusal(f"{self.reading[1].fault}.")
        return self.reading[1]

    def edit(self, run: str, change: Callable[[Hot], object]) -> list[tuple[Entry, str]]:
        """Apply `change` to the hot file, and return what left it. Editors take no lock, so it may run again."""
        archived: set[str] = set()
        for _ in range(20):
            hot, old = self.hot(to_change=True), self.reading[0]
            self.reading = b"", Hot("")  # `hot` is about to differ from the file
            change(hot)
            result = hot if hot.render() == hot.text else hot.rewritten()
            lines = [Archived(entry, reason, run, iso_date(self.now)) for entry, reason in hot.leaving]
            self.archive([line for line in lines if line.render() not in archived])
            archived.update(line.render() for line in lines)
            left, hot.leaving, new = hot.leaving, [], encode(result.text, like=old)
            if result is hot or self.replace_hot(old, new):
                self.reading = new, result
                return left
        raise Refusal(f"{HOT} keeps changing while the engine writes it. Stop whatever is saving it, and try again.")

    def replace_hot(self, old: bytes, new: bytes) -> bool:
        def unchanged() -> bool:
            if self.hot_bytes() != old:
                return False
            if old:
                back_up(self.path(HOT), self.path(BACKUPS), self.now)
            return True

        if not replace(self.path(HOT), new, ready=unchanged):
            return False
        self.remember_hot(new)
        return True

    def remember_hot(self, data: bytes) -> None:
        with suppress(Refusal):  # an older copy only means that a line may be archived twice
            replace(self.path(LAST_SEEN), data, sync=False)

    def notice_hand_edits(self) -> None:
        """Archive what vanished by hand, and restore an emptied file. In a shared store, a checkout looks the same."""
        current, seen = self.hot_bytes(), read_bytes(self.path(LAST_SEEN)) or b""
        if current == seen != b"" or (hot := self.hot()).fault:
            return
        if not hot.text.strip():
            restorable = bool(seen.strip()) and not self.shared
            if self.replace_hot(current, seen if restorable else HOT_TEMPLATE.encode()) and restorable:
                self.ledger.notices.append(f"{HOT} was missing or empty, and has been restored from its last copy.")
        elif not self.shared:
            present = {entry.id for entry in hot.entries()}
            gone = [entry for entry in Hot(decode(seen)).entries() if entry.id not in present]
            # After a kill in mid-rewrite the copy is behind, and what left is in the archive already.
            archived = self.archived([entry.id for entry in gone], since=self.now - 31 * DAY)
            gone = [e for e in gone if not is_retired(e, (a for a in archived if a.entry.text == mask(e.text)))]
            self.archive([Archived(entry, "removed-by-hand", self.latest, iso_date(self.now)) for entry in gone])
            if core := " ".join(entry.id for entry in gone if entry.tier == 1):
                self.ledger.notices.append(f"Deleted from Tier 1 by hand, so archived: {core}. `mark core` restores.")
            self.remember_hot(current)

    # ---- The archive

    def archives(self) -> list[str]:
        return [f"{ARCHIVE}/{name}" for name in list_names(self.path(ARCHIVE))]

    def archive(self, lines: list[Archived]) -> None:
        if lines:
            append(self.path(lines[0].path), "".join(line.render() for line in lines))
        for line in lines:
            self.rows += entry_row(line.entry, "arc", line.path)
            if known := self.ledger.runs.get(run_of(line.entry.id)):  # a hand-made headline has no log record
                known.serial = max(known.serial, id_order(line.entry.id)[2])

    def archived(self, ids: Collection[str], since: float = 0.0) -> list[Archived]:
        """The archive's lines for these IDs, oldest first. Only files that mention one are parsed."""
        found = []
        for path in self.archives() if ids else ():
            if path >= f"{ARCHIVE}/{iso_date(since)[:7]}":
                text = read_text(self.path(path))
                if re.search("|".join(ids), text):
                    found += [line for line in read_archive(text, path)[0] if line.entry.id in ids]
        return found

    def journaled(self, id: str) -> tuple[Record, str] | None:
        """An entry's full record, and the log that holds it."""
        runs = (run_of(id), "R000-migrated")
        return next(((r, log_path(run)) for run in runs for r in self.records(run, "id") if r.id == id), None)

    def resolves(self, id: str) -> bool:
        if id[:1] == "R" and "-E" not in id:  # a run, or its skeleton
            log = self.log(run_of(id))
            return bool(log and (id == log.run or any(record.id == id for record in log.records)))
        return bool(id and (self.hot().find(id) or self.journaled(id) or self.archived([id])))

    # ---- The inbox

    def notes(self, top: str) -> list[str]:
        found = []
        for folder, subfolders, _ in os.walk(self.path(top)):
            subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
            prefix = os.path.relpath(folder, self.root).replace(os.sep, "/")
            found += [f"{prefix}/{name}" for name in list_names(folder)]
        return found

    def consume(self, note: str) -> None:
        """Move an inbox note to the archive, masked, under a name that its content makes unique."""
        source = next(self.path(path) for path in self.notes(INBOX) if presentable(path) == presentable(note))
        data = read_bytes(source) or b""
        name = f"{iso_date(self.now)}-{fingerprint(data)}-{os.path.basename(source)[-100:]}"
        replace(self.path(f"{CONSUMED}/{name}"), data if b"\0" in data else encode(mask(decode(data)), like=data))
        remove(source)

    # ---- The index. Rows that can still change, those of open runs and the hot file, come last.

    def update_index(self) -> None:
        ledger, path = self.ledger, self.path(INDEX)
        size = os.path.getsize(path) if os.path.exists(path) else -1
        if size != ledger.index_size:
            ledger.index_stale, ledger.index_cut = True, max(0, size)
        if ledger.index_stale and ledger.count <= SMALL_STORE:
            self.rebuild_index()
            return
        if size > 0 and not self.rows and ledger.index_hot == fingerprint(self.hot_bytes()):
            return
        if size > 0:
            os.truncate(path, ledger.index_cut)
        self.extend_index((INDEX_HEADER if size <= 0 else "") + self.rows)

    def extend_index(self, settled: str) -> None:
        path, ledger = self.path(INDEX), self.ledger
        unsettled = "".join(record_rows(log.records, log_path(log.run)) for log in self.read_logs(ledger.runs))
        unsettled += "".join(entry_row(entry, f"T{entry.tier}", HOT) for entry in self.hot().entries())
        append(path, settled + unsettled, sync=False)
        self.rows, ledger.index_size = "", os.path.getsize(path)
        ledger.index_cut, ledger.index_hot = ledger.index_size - len(encode(unsettled)), fingerprint(self.hot_bytes())

    def rebuild_index(self) -> None:
        """Write the index afresh, holding only a batch of rows in memory."""
        replace(self.path(INDEX), INDEX_HEADER.encode(), sync=False)
        logs = sorted(list_names(self.path(LOGS)), key=id_order)
        batch = []
        for name in with_progress([f"{LOGS}/{name}" for name in logs] + self.archives(), "Indexing"):
            text, run = read_text(self.path(name)), log_name(name)
            if name.startswith(ARCHIVE):
                batch += [entry_row(line.entry, "arc", name) for line in read_archive(text, name)[0]]
            else:
                log = Log(run, text)
                self.adopt([log] if run == parse_id(run) else [])
                batch.append("" if run in self.ledger.runs else record_rows(log.records, name))
            if len(batch) > 1000:
                append(self.path(INDEX), "".join(batch), sync=False)
                batch = []
        self.extend_index("".join(batch))
        self.ledger.index_stale = False


# ======================================================================================================================
# Runs: owners, liveness; open, join, close, recover
# ======================================================================================================================

# ---- Processes. A probe gives (parent, start time, name), None for one that is gone, and OSError if it cannot tell.

SHELLS = frozenset("sh bash zsh dash ash ksh fish busybox cmd powershell pwsh".split())
LAUNCHERS = frozenset("timeout gtimeout uv uvx env time nice nohup sudo doas flock pipx poetry py bimri".split())
IMMORTALS = frozenset(("init", "systemd", "launchd"))  # as owners they would keep a run open for ever


def probe_proc(pid: int) -> tuple[int, str, str] | None:
    with open(f"/proc/{pid}/stat", "rb") as file:
        head, _, tail = decode(file.read()).rpartition(")")
    fields = tail.split()
    boot = read_text("/proc/sys/kernel/random/boot_id")[:8]  # start times count from the boot
    return None if fields[0] in "ZX" else (int(fields[1]), f"{boot}.{fields[19]}", head.partition("(")[2])


def probe_ps(pid: int) -> tuple[int, str, str] | None:
    """macOS and the BSDs have no /proc. `lstart` follows the locale and the time zone, so both are fixed."""
    import subprocess

    command = ["ps", "-o", "state=", "-o", "ppid=", "-o", "lstart=", "-o", "ucomm=", "-p", str(pid)]
    environment = {"PATH": "/bin:/usr/bin", "LC_ALL": "C", "TZ": "UTC"}
    fields = decode(subprocess.run(command, capture_output=True, env=environment, check=False).stdout).split(None, 7)
    if len(fields) < 8:
        raise OSError(f"ps does not describe process {pid}")
    return None if fields[0][0] == "Z" else (int(fields[1]), "-".join(fields[3:7]), fields[7].strip())


if sys.platform == "win32":

    def probe(pid: int) -> tuple[int, str, str] | None:
        """On Windows `os.kill(pid, 0)` sends Ctrl-C or ends the process, so ask the kernel."""
        import ctypes

        kernel, pointer = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.byref
        kernel.OpenProcess.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(kernel.OpenProcess(0x1000, False, pid))  # PROCESS_QUERY_LIMITED_INFORMATION
        if not handle:
            if ctypes.get_last_error() == 87:  # ERROR_INVALID_PARAMETER: no such process
                return None
            raise ctypes.WinError(ctypes.get_last_error())
        status, size, image = ctypes.c_ulong(), ctypes.c_ulong(1024), ctypes.create_unicode_buffer(1024)
        times, basic = [ctypes.c_ulonglong() for _ in range(4)], (ctypes.c_size_t * 6)()  # the parent comes sixth
        known = kernel.GetExitCodeProcess(handle, pointer(status))
        known = known and kernel.GetProcessTimes(handle, *map(pointer, times))
        kernel.QueryFullProcessImageNameW(handle, 0, image, pointer(size))
        ctypes.WinDLL("ntdll").NtQueryInformationProcess(handle, 0, basic, ctypes.sizeof(basic), None)
        kernel.CloseHandle(handle)
        if not known:
            raise OSError(f"Windows does not describe process {pid}")
        redirector = sys.prefix != sys.base_prefix and image.value.lower() == sys.executable.lower()  # a venv's python
        name = "py" if redirector else os.path.basename(image.value).lower().removesuffix(".exe")
        return (basic[5], str(times[0].value), name) if status.value == 259 else None  # STILL_ACTIVE

else:

    def probe(pid: int) -> tuple[int, str, str] | None:
        try:
            os.kill(pid, 0)
        except (ProcessLookupError, OverflowError):
            return None
        except PermissionError:
            pass  # it exists, and is someone else's
        return probe_proc(pid) if os.path.exists("/proc/self/stat") else probe_ps(pid)


@cache
def this_host() -> str:
    """Where a process ID means something: containers that share a name do not share their processes."""
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename + (os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else "")


def ancestry(pid: int) -> list[tuple[str, str]]:
    """A process and its ancestors, each as (pid@start, name). The start time tells a reused pid from the first."""
    found: list[tuple[str, str]] = []
    with suppress(OSError):
        while pid > 0 and len(found) < 32 and (process := probe(pid)):
            found.append((f"{pid}@{process[1]}", process[2]))
            pid = process[0]
    return found


def liveness(run: Run) -> str:
    """Whether a run's owner is alive, dead or unknown. What cannot be known is never dead."""
    pid, _, started = run.owner.partition("@")
    if not pid.isdecimal() or run.host != this_host():
        return "unknown"
    try:
        process = probe(int(pid))
    except OSError:
        return "unknown"
    if process and process[1] == started:
        return "alive"
    return "dead" if run.mortal else "unknown"


class Caller:
    """Who is asking: an agent or person, a hook, or the `run` wrapper."""

    def __init__(self, role: str = "agent", run: str = "", session: str = "") -> None:
        self.role, self.run = role, run
        self.session = session or os.environ.get("CLAUDE_CODE_SESSION_ID") or os.environ.get("CODEX_THREAD_ID") or ""
        self.writes_to = ""

    @cached_property
    def client(self) -> list[tuple[str, str]]:
        pid = os.environ.get("CLAUDE_PID", "")
        return ancestry(int(pid))[:1] if pid.isdecimal() else []

    @cached_property
    def lineage(self) -> list[tuple[str, str]]:
        return ancestry(os.getpid())

    @cached_property
    def owner(self) -> tuple[str, str]:
        """The process whose life stands for the life of a run that this caller opens."""
        if self.role == "wrapper":
            return (self.lineage or [("", "")])[0]
        above = [process for process in self.lineage[1:] if process[1] not in LAUNCHERS]
        if self.role == "hook" and above and above[0][1] in SHELLS:
            del above[0]
        owner = (self.client or above or [("", "")])[0]
        return ("", "") if owner[1] in IMMORTALS else owner


# ---- Finding a run


def run_by_name(runs: Sequence[Run], caller: Caller) -> Run | None:
    """The open run that the caller names, by flag, session key or BIMRI_RUN."""
    if caller.run:
        return next((run for run in runs if run.id == caller.run), None)
    keyed = [run for run in runs if caller.session and caller.session in (run.session, *run.guests)]
    return next(iter(keyed or [run for run in runs if run.id == os.environ.get("BIMRI_RUN")]), None)


def runs_by_owner(runs: Sequence[Run], caller: Caller) -> list[Run]:
    """The runs of the nearest owner among the caller and its ancestors. Two session keys never share a run."""
    runs = [run for run in runs if run.host == this_host() and not (caller.session and run.session)]
    owned = ([run for run in runs if run.owner == process] for process, _ in caller.lineage + caller.client)
    return next(filter(None, owned), []) if runs else []


def open_runs(store: Store) -> list[Run]:
    """This machine's open runs, forgetting those that were closed behind the ledger's back."""
    for id in list(store.ledger.runs):
        log = store.log(id)
        if log.closed if log else not store.shared:  # in a shared store the log may be on another branch
            del store.ledger.runs[id]
            store.ledger.index_stale = True
    return [run for run in store.ledger.runs.values() if store.log(run.id)]


def find_run(store: Store, caller: Caller) -> Run | None:
    """The caller's open run. Where two would fit there is none: it is never simply the newest."""
    runs = open_runs(store)
    if caller.run and not store.log(caller.run):
        raise Refusal(f"there is no run {caller.run}. `status` lists the open ones.")
    if (run := run_by_name(runs, caller)) or caller.run:
        return run
    candidates = runs_by_owner(runs, caller) or [
        run
        for run in runs
        if run.host in ("", this_host()) and not (caller.session and run.session) and liveness(run) == "unknown"
    ]
    return candidates[0] if len(candidates) == 1 else None


def own_log(store: Store, caller: Caller) -> str:
    """The log that the caller may write to, if any. A shared store's other logs belong to other machines."""
    run = find_run(store, caller)
    return run.id if run else "" if store.shared else caller.run


def writing_run(store: Store, caller: Caller) -> str:
    """The log for this command's writes: the caller's own, or else a new note run."""
    caller.writes_to = caller.writes_to or own_log(store, caller) or store.create_log("note", closed=True)
    return caller.writes_to


def may_close(run: Run, caller: Caller) -> bool:
    """Whoever opened a run closes it; one who only joined leaves it open."""
    if caller.run:
        return True
    if run.opener == "wrapper" or run.opener == "hook" and caller.role != "hook":
        return False
    if caller.session:
        return caller.session == run.session or not run.owner and not run.session
    itself = caller.lineage[0][0] if caller.lineage else ""  # bash and zsh exec the last command of a line
    if itself in run.guests:
        return False
    if run.owner in (itself, caller.owner[0]) or liveness(run) != "alive":
        return True
    return not run.shell and not run.guests  # the agent that opened it, through another of its shells


# ---- Opening


def is_orphan(store: Store, run: Run) -> bool:
    """A dead owner's run is an orphan at once, an unknown one's after a silent day, a live one's never."""
    if (owner := liveness(run)) != "unknown":
        return owner == "dead"
    stat = os.stat(store.path(log_path(run.id)))
    by_hand = stat.st_mtime if stat.st_size != run.size and stat.st_mtime <= store.now else 0.0
    return store.now - max(run.heard, by_hand) > DAY


def choose_run(store: Store, caller: Caller) -> tuple[Run | None, list[Run]]:
    """The open run that a `start` joins, if any, and the orphans that it must end."""
    runs = open_runs(store)
    orphans = [run for run in runs if run.id != caller.run and is_orphan(store, run)]
    runs = [run for run in runs if run not in orphans]
    if caller.role == "wrapper":
        return None, orphans
    if run := run_by_name(runs, caller):
        return run, orphans
    owned = runs_by_owner(runs, caller)
    if len(owned) != 1:
        return None, orphans
    run = owned[0]
    if not caller.session and not run.session and (run.owner, run.opener) == (caller.owner[0], caller.role):
        return None, [*orphans, run]
    return None if run.terminal and store.now - run.started > 60 else run, orphans


def open_run(store: Store, caller: Caller, note: bool = False) -> Run:
    cadence = "note" if note else store.settings["cadence_class"]
    run = Run(store.create_log(cadence), cadence, store.now)
    run.opener, run.host, run.owner = caller.role, this_host(), caller.owner[0]
    run.session = caller.session if caller.role != "wrapper" else ""
    run.terminal = caller.role == "agent" and os.isatty(0)
    run.shell = caller.owner[1] in SHELLS
    run.mortal = caller.role != "agent" or bool(caller.client or PERIODS.get(cadence))
    run.size = os.path.getsize(store.path(log_path(run.id)))
    store.ledger.runs[run.id] = run
    return run


def join_run(store: Store, run: Run, caller: Caller) -> None:
    if caller.role == "hook" and caller.session and caller.session == run.session:
        run.host, run.owner = this_host(), caller.owner[0]  # a resumed session has a new process
    elif (guest := caller.session or caller.owner[0]) not in (run.session, run.owner, *run.guests):
        run.guests = [*run.guests, guest][-100:]
    run.heard, run.finished, run.shown = store.now, False, ""


def needs_run_flag(store: Store, run: Run, caller: Caller) -> bool:
    """Whether this caller's next command, from a fresh shell, might fail to find the run."""
    if caller.session or caller.client or run.owner != caller.owner[0] or os.environ.get("BIMRI_RUN") == run.id:
        return bool(caller.run)
    return run.mortal or len(store.ledger.runs) > 1


# ---- Upkeep and closing


def upkeep(store: Store, run: str, decay: bool) -> list[tuple[Entry, str]]:
    """The safe pass over hot memory: repair a merge, archive what is closed or spent, and hold the three caps."""
    settings, repair = store.settings, store.shared and store.ledger.merged

    def tidy(hot: Hot) -> None:
        if repair:
            repair_merge(hot, store.archived({entry.id for entry in hot.entries()}))
        if decay:
            archive_closed(hot)
        if decay and not store.problems and settings["maintenance_mode"] != "ask":
            for spent in (d for d in store.decays(hot) if d.spent):
                hot.retire(spent.entry, f"decayed:{spent.weight}")
        fit_tier1(hot, settings, run)
        fit_tier2(hot, store.decays(hot) if hot.size(2) > settings["tier2_hard"] else [], settings)
        fit_tier3(hot, settings)

    if store.hot().fault:
        return []
    left = store.edit(run, tidy)
    store.ledger.merged = False
    return left


def headline(record: Record, path: str, run: str, status: str = "active", text: str = "") -> Entry:
    """The Tier 2 line for a journaled entry."""
    entry = Entry(record.id, 2, clip(mask(text or record.text), MAX_HEADLINE), status, record.importance)
    entry.last, entry.pointer, entry.tags = run, path, split_list(mask(record.fields.get("tags", "")))
    for name in ("key", "type", "about"):
        if name in record.fields:
            entry.set(name, record.fields[name])
    return entry


def recover(store: Store, logs: list[Log], run: str) -> None:
    """Put the important entries of runs that were cut short into Tier 2, unless they have been there already."""
    important = [
        (record, log_path(log.run))
        for log in logs
        for record in log.entries
        if record.importance >= 4 and record.text and not {"key", "blocked"} & set(record.fields)
    ]
    if important and not store.hot().fault:
        archived = store.archived({record.id for record, _ in important}, min(log.started for log in logs))
        known = {line.entry.id for line in archived}

        def lift(hot: Hot) -> None:
            taken = known | {entry.id for entry in hot.entries()}
            for record, path in important:
                if record.id not in taken:
                    hot.add(headline(record, path, run, "watch"))
                    taken.add(record.id)

        store.edit(run, lift)


def end_runs(store: Store, endings: list[tuple[Run, str, str]], by: str) -> None:
    """Close runs, each with the outcome and reason to stamp if its agent wrote none.

    Recovery comes before the stamps, so that after a kill in between the next `start` does both again.
    """
    logs = {log.run: log for log in store.read_logs(run.id for run, _, _ in endings)}
    outcomes = {run.id: outcome if logs[run.id].stamped else logs[run.id].outcome for run, outcome, _ in endings}
    lost = [
        log
        for id, log in logs.items()
        if not log.is_note and (outcomes[id] == "overflow" or id != by and outcomes[id] != "success")
    ]
    recover(store, lost, by)
    for run, outcome, why in endings:
        stamp = [Record({"outcome": outcome}, f"{why}, stamped by {by}")] if logs[run.id].stamped else []
        closure = Record({"closed": f"{by} {iso_time(store.now)}" + (" auto" if run.id != by else "")}, "")
        store.record(run.id, *stamp, closure)
        del store.ledger.runs[run.id]
        store.rows += record_rows(logs[run.id].records, log_path(run.id))
    store.ledger.lost += [log.run for log in lost if outcomes[log.run] in FAILURES]
    store.ledger.lost = store.ledger.lost[-1000:]


def end_orphans(store: Store, orphans: list[Run], by: str) -> None:
    died = ("overflow", "the run ended without closing")
    end_runs(store, [(run, *(infer_outcome(run.shown, None, False, "") if run.shown else died)) for run in orphans], by)


def close_run(store: Store, run: Run, status: int | None = None) -> list[tuple[Entry, str]]:
    """End a run, then bring hot memory back under its caps."""
    end_runs(store, [(run, *infer_outcome(run.shown, status, run.finished, run.cadence))], run.id)
    if run.cadence != "note":
        store.save_state(last_closed_at=iso_time(store.now))
    return upkeep(store, run.id, decay=False)


# ---- The agent under `run`

GRACE = 5  # seconds between asking a timed-out agent to stop and killing it


def running_job(store: Store, note: bool) -> str:
    """A live run of a wrapper or a cron line, if there is one. Curation and the loop do not hold each other up."""
    store.load()
    for run in open_runs(store):
        job = run.opener == "wrapper" or run.opener == "agent" and PERIODS.get(run.cadence)
        if job and (run.cadence == "note") == note and liveness(run) == "alive":
            return run.id
    return ""


def signal_agent(agent: subprocess.Popen[bytes], number: int, group: bool) -> bool:
    """Signal the agent and, if it has a group of its own, all that it started. False if nobody is left."""
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/T", "/F", "/PID", str(agent.pid)], capture_output=True, check=False)
        agent.kill()  # in case taskkill could not
        return False
    try:
        os.kill(-agent.pid if group else agent.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def supervise(command: list[str], environment: dict[str, str], timeout: float | None) -> tuple[int, bool]:
    """Run the agent to its end. Returns its exit status as a shell gives it, and whether it was cut short.

    At a terminal, with no timeout, it stays in our process group: it keeps its terminal, and gets Ctrl-C from there.
    """
    import shutil
    import signal
    import subprocess

    group = timeout is not None or not os.isatty(0)
    received: list[int] = []
    started: list[subprocess.Popen[bytes]] = []

    def forward(number: int, _frame: object = None) -> None:
        if group or number != signal.SIGINT:
            received.append(number)
            for agent in started:
                signal_agent(agent, number, group)

    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # respect nohup
            signal.signal(getattr(signal, name), forward)
    try:
        program = shutil.which(command[0]) or command[0]  # finds claude.cmd on Windows
        started.append(agent := subprocess.Popen([program, *command[1:]], env=environment, start_new_session=group))
    except OSError as error:
        warn(f"cannot start {command[0]}: {error.strerror}. Check its name and PATH.")
        return 127 if isinstance(error, FileNotFoundError) else 126, False
    for number in received[:1]:  # came while the agent was being started
        forward(number)
    try:
        status = agent.wait(timeout)
    except subprocess.TimeoutExpired:
        deadline, alive = time.monotonic() + GRACE, signal_agent(agent, signal.SIGTERM, group)
        while alive and time.monotonic() < deadline:
            time.sleep(0.05)
            alive = agent.poll() is None or signal_agent(agent, 0, group)
        if alive:
            signal_agent(agent, 9, group)
        agent.wait()
        return 124, True
    return 128 - status if status < 0 else status, status < 0 or bool(received)


# ======================================================================================================================
# Search: the SQLite cache, and recall
# ======================================================================================================================

# A plain postings table needs no FTS5, which some Python builds lack. Raise user_version when `terms` changes.
SCHEMA = """
CREATE TABLE files (id INTEGER PRIMARY KEY, path UNIQUE, stamp, time, run, outcome, documents, length);
CREATE TABLE records (doc INTEGER PRIMARY KEY, kind, id, importance, time, line, fields, text, terms);
CREATE TABLE postings (term, doc, count, length, PRIMARY KEY (term, doc)) WITHOUT ROWID;
CREATE INDEX records_by_id ON records (id);
CREATE INDEX records_by_kind ON records (kind, time);
PRAGMA user_version = 1;
"""
SEARCHABLE = ("id", "capture", "run", "hot", "archived", "note")
PER_FILE = 1 << 24  # a document's number is its file's number times this, plus its place in the file
APART = 1 << 20  # records other than a log's entries are numbered from here, too far apart to be neighbours
MAX_CONTEXT = 2  # results that only their neighbours matched
POOL = 300  # the best matches, around which neighbours are scored


def entry_record(kind: str, entry: Entry, **fields: str) -> Record:
    """A hot or archived line in the form that the cache keeps."""
    fields = {kind: entry.id, "tier": str(entry.tier), "tags": ",".join(entry.tags), "key": entry.key, **fields}
    return Record({**fields, "line": entry.render()}, f"{entry.text} {entry.falsify}".strip(), entry.line)


def log_records(log: Log) -> list[Record]:
    """A log's records for the cache. Its outcome and loose prose become one record under the run's own ID."""
    records, prose = [], ["" if log.stamped else log.why]
    for record in log.records:
        if record.kind != "closed" and record.id or record.kind in ("miss", "settled"):
            records.append(record)
        elif record.kind in ("prose", "id"):
            prose.append(record.text)
        for id in split_list(record.fields["supersedes"]) if "supersedes" in record.fields else ():
            records.append(Record({"superseded": id, "by": record.id}, ""))
    return [*records, Record({"run": log.run, "outcome": log.outcome}, "\n".join(prose).strip(), 1)]


def index_terms(text: str, fields: dict[str, str]) -> tuple[dict[str, int], int]:
    """A record's terms with their counts, and its length. Terms that start with `=` are labels, for filters."""
    labels = split_list(fields["tags"]) if "tags" in fields else []
    words = terms(" ".join([text, fields.get("key", ""), *(tag for tag in labels if ":" not in tag)]))
    if fields.get("key"):
        labels.append(f"key:{fields['key']}")
    if text.endswith("?"):
        labels.append("?")
    return Counter(words + [f"={label.lower()}" for label in labels]), len(words)


class Fact:
    """All that the store knows about one ID, gathered from the logs, the hot file and the archive."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.record: Record | None = None
        self.hot: Entry | None = None
        self.archived: list[Archived] = []
        self.events: list[tuple[float, str, str, Record]] = []  # time, run, kind, record
        self.path, self.line, self.recorded, self.replaced_by = "", 0, 0.0, ""
        self.score, self.coverage = 0.0, 1.0  # set by a search; a coverage of 0 means that only neighbours matched

    def absorb(self, record: Record, path: str, when: float) -> None:
        fields = record.fields
        if record.kind == "superseded":
            self.replaced_by = fields["by"]
        elif record.kind not in SEARCHABLE:
            self.events.append((when, parse_id(log_name(path)), record.kind, record))
        elif record.kind in ("hot", "archived"):
            with suppress(Refusal):  # masking can leave a line without text
                entry = read_entry(fields["line"], int(fields["tier"]))
                if record.kind == "hot":
                    self.hot = entry
                else:
                    self.archived.append(Archived(entry, fields["reason"], fields["by"], fields["date"], path))
            if not self.record and (record.kind == "hot" or not self.hot):
                self.path, self.line, self.recorded = path, record.line, when
        elif not self.record:
            self.record, self.path, self.line, self.recorded = record, path, record.line, when
        else:  # an ID written twice by hand
            self.record.text += f"\n{record.text}"

    @cached_property
    def departure(self) -> Archived | None:
        """How it last left hot memory, unless it is there now."""
        lines = [line for line in self.archived if line.reason != COPY]
        return None if self.hot or not lines else sorted(lines, key=lambda line: line.entry.generation)[-1]

    @cached_property
    def entry(self) -> Entry | None:
        return self.hot or (self.departure and self.departure.entry) or next((a.entry for a in self.archived), None)

    def get(self, name: str) -> str:
        return (self.entry.get(name) if self.entry else "") or (self.record.fields.get(name, "") if self.record else "")

    @cached_property
    def text(self) -> str:
        """The full record, after the headline if that says something else: someone may have corrected it by hand."""
        body, head = self.record.text if self.record else "", self.entry.text if self.entry else ""
        if one_line(body).startswith(head.rstrip("…")):
            return body
        return f"{head}\nJournaled as: {body}" if body else head

    @property
    def wordings(self) -> list[str]:
        return [one_line(source.text) for source in (self.record, self.entry) if source]

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text[:2000]))

    @property
    def place(self) -> str:
        if self.hot:
            return f"tier{self.hot.tier}"
        return "archive" if self.archived else self.path.removeprefix(".bimri/").partition("/")[0]

    @property
    def tags(self) -> list[str]:
        written = split_list(self.record.fields.get("tags", "")) if self.record else []
        tags = dict.fromkeys((self.entry.tags if self.entry else []) + written)
        return [tag for tag in tags if tag.partition(":")[0] not in PROPERTIES]

    @property
    def importance(self) -> int:
        return self.record.importance if self.record else self.entry.importance if self.entry else 3

    @property
    def type(self) -> str:
        usual = "semantic" if self.entry and self.entry.tier == 1 else "episodic"
        return self.get("type") if self.get("type") in HALF_LIVES else usual

    @property
    def key(self) -> str:
        return "" if self.get("blocked") else self.get("key").lower()

    @property
    def valid(self) -> float:
        return parse_time(self.get("valid")) or self.recorded

    @property
    def successor(self) -> str:
        reason = self.departure.reason if self.departure else ""
        return "" if self.hot else reason.partition("superseded:")[2] or self.replaced_by

    @property
    def closed(self) -> bool:
        """Retired by someone's decision, as against faded or pushed out."""
        if self.departure:
            return not self.departure.reason.startswith(("decayed", "cap:"))
        return bool(self.hot and self.hot.status == "closed" or self.successor)

    def runs(self, *kinds: str) -> set[str]:
        return {run for _, run, kind, _ in self.events if kind in kinds}

    @property
    def last_used(self) -> float:
        return max([self.recorded] + [when for when, _, kind, _ in self.events if kind in USES])

    @property
    def texture(self) -> str:
        return "tested" if self.runs("worked") else "absorbed"


class Catalog:
    """A disposable copy of the store in SQLite, which follows the files by size and time."""

    def __init__(self, store: Store, path: str) -> None:
        self.store, self.path = store, path
        self.database: sqlite3.Connection | None = None
        self.files: dict[int, tuple[str, float]] = {}  # path and time

    def close(self) -> None:
        if self.database:
            self.database.close()
        self.database = None

    def discard(self) -> None:
        self.close()
        for path in (self.path, self.path + "-journal"):
            with suppress(OSError):
                os.unlink(path)

    def sync(self) -> sqlite3.Connection:
        """Catch up with the files. A broken cache is rebuilt, in memory if the disk will not have it."""
        import sqlite3

        for path in (self.path, self.path, ":memory:"):
            try:
                self.database = self.database or sqlite3.connect(path)
                if self.database.execute("PRAGMA user_version").fetchone()[0] != 1:
                    self.database.executescript(SCHEMA)
                with self.database:
                    self.follow(self.database)
                return self.database
            except sqlite3.DatabaseError:
                self.discard()
        raise Refusal("SQLite cannot build the search cache. Check that this Python's sqlite3 module works.")

    def select(self, query: str, *values: object) -> list[Any]:
        """Files keep their numbers through a rebuild, so a question can go on after the cache breaks under it."""
        import sqlite3

        try:
            return (self.database or self.sync()).execute(query, values).fetchall()
        except sqlite3.DatabaseError:
            self.discard()
            return self.sync().execute(query, values).fetchall()

    def sources(self) -> dict[str, str]:
        """Every file to search, with its stamp. The `exclude` setting hides text, but a run's outcome still counts."""
        from fnmatch import fnmatch

        store, found = self.store, {}
        with suppress(FileNotFoundError), os.scandir(store.path(LOGS)) as items:
            for item in items:
                if item.name.endswith(".md") and item.is_file(follow_symlinks=False):
                    stat = item.stat()
                    found[f"{LOGS}/{item.name}"] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        for path in (HOT, *store.archives(), *store.notes(INBOX), *store.notes(CONSUMED)):
            found[path] = file_stamp(store.path(path))
        for glob in store.settings["exclude"]:
            for path in [path for path in found if fnmatch(path, glob) or fnmatch(path, f"*/{glob}")]:
                found[path] += " excluded"
        return {path if path.isascii() else presentable(path): stamp for path, stamp in found.items()}

    def follow(self, database: sqlite3.Connection) -> None:
        sources, known, current, changed = self.sources(), self.files, {}, []
        for number, path, stamp, when in database.execute("SELECT id, path, stamp, time FROM files"):
            if sources.get(path) == stamp:
                current[number] = path, when
                del sources[path]
            else:
                changed.append(number)
        self.files = current
        for number in changed:
            self.drop(database, number)
        numbers, postings = {file[0]: number for number, file in known.items()}, []
        for unused, path in enumerate(with_progress(sorted(sources), "Reading"), max([0, *known, *current]) + 1):
            postings += self.add(database, numbers.get(path, unused), path, sources.pop(path))
            if len(postings) > 30_000 or not sources:  # in the table's own order, they need no large page cache
                postings.sort(key=lambda posting: posting[0])
                database.executemany("INSERT INTO postings VALUES (?, ?, ?, ?)", postings)
                postings.clear()

    def drop(self, database: sqlite3.Connection, number: int) -> None:
        span = (number * PER_FILE, (number + 1) * PER_FILE - 1)
        old = database.execute("SELECT doc, terms FROM records WHERE doc BETWEEN ? AND ?", span).fetchall()
        gone = [(term, doc) for doc, words in old for term in words.split()]
        database.executemany("DELETE FROM postings WHERE term = ? AND doc = ?", gone)
        database.execute("DELETE FROM records WHERE doc BETWEEN ? AND ?", span)
        database.execute("DELETE FROM files WHERE id = ?", (number,))

    def read(self, path: str) -> tuple[list[Record], float, Log | None]:
        store = self.store
        if path == HOT:
            hot = store.hot()
            prose = "".join(part for part in hot.parts if isinstance(part, str))
            prose = re.sub(r"(?ms)^\s*<!--.*?(?:-->|\Z)|^#[^\n]*", "", prose[:MAX_ENTRY]).strip()
            return [Record({"note": HOT}, prose, 1), *(entry_record("hot", e) for e in hot.entries())], 0.0, None
        if path.startswith(LOGS):
            log = Log(log_name(path), read_text(store.path(path)))
            return log_records(log), log.started, log
        lines: list[Archived] = []
        if path.startswith((INBOX, CONSUMED)):
            text = read_text(store.path(path), MAX_HOT)
        else:
            lines, text = read_archive(read_text(store.path(path)), path)
        records = [entry_record("archived", a.entry, reason=a.reason, by=a.run, date=a.date) for a in lines]
        if text.strip():
            records.append(Record({"note": path}, "" if "\0" in text else text.strip(), 1))
        return records, int((file_stamp(store.path(path)) or "0 0").split()[1]) / 1e9, None

    def add(self, database: sqlite3.Connection, number: int, path: str, stamp: str) -> list[tuple[str, int, int, int]]:
        """Take in a file and its records, and return their postings."""
        records, when, log = self.read(path)
        rows, postings, lengths = [], [], []
        in_sequence, apart = number * PER_FILE + 2, number * PER_FILE + APART
        for record in [] if stamp.endswith("excluded") else records:
            if record.kind == "id" and path != MIGRATED:
                doc = in_sequence = in_sequence + 1
            else:
                doc = apart = apart + 4
            text, fields = presentable(record.text), record.fields
            for name in fields.keys() - {"id", "i", "outcome", "run"}:
                fields[name] = presentable(fields[name])
            counts, length = index_terms(text, fields) if text and record.kind in SEARCHABLE else ({}, 0)
            lengths += [length] if counts else []
            postings += [(term, doc, count, length) for term, count in counts.items()]
            id, at = record.id or fields.get(record.kind, ""), "at" in fields and parse_time(fields["at"]) or when
            row = (doc, record.kind, id, record.importance, at, record.line, json.dumps(fields), text, " ".join(counts))
            rows.append(row)
        run = log.run if log and log.run == parse_id(log.run) else ""
        outcome = (log.outcome if log.closed else "") if log and run and not log.is_note else None
        file = (number, path, stamp, when, run, outcome, len(lengths), sum(lengths))
        database.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", file)
        database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.files[number] = path, when
        return postings

    def among(self, query: str, values: Iterable[object]) -> list[Any]:
        """Run a query that ends in IN, in batches that any SQLite takes."""
        items = list(values)
        batches = (items[at : at + 900] for at in range(0, len(items), 900))
        return [row for batch in batches for row in self.select(f"{query} ({','.join('?' * len(batch))})", *batch)]

    def facts(self, ids: Iterable[str]) -> dict[str, Fact]:
        facts = {id: Fact(id) for id in ids}
        rows = self.among("SELECT doc, id, time, line, fields, text FROM records WHERE id IN", facts)
        for doc, id, when, line, fields, text in sorted(rows, key=lambda r: (self.files[r[0] // PER_FILE][0], r[0])):
            facts[id].absorb(Record(json.loads(fields), text, line), self.files[doc // PER_FILE][0], when)
        for fact in facts.values():
            fact.events.sort(key=lambda event: (event[0], id_order(event[1])))
            if fact.entry and not fact.record:  # never journaled: date it by its run, or a pattern by its evidence
                runs = [run_of(id) for id in fact.entry.evidence[-1:]] if fact.entry.tier == 3 else [fact.entry.first]
                fact.recorded = self.store.run_age(parse_id("".join(runs)))[0] or fact.recorded
        return {id: fact for id, fact in facts.items() if fact.record or fact.entry}

    def fact(self, id: str) -> Fact | None:
        return self.facts([id]).get(id)

    def ids(self, condition: str, *values: object) -> list[str]:
        return list(dict.fromkeys(row[0] for row in self.select(f"SELECT id FROM records WHERE {condition}", *values)))

    def documents(self, term: str) -> set[int]:
        return {row[0] for row in self.select("SELECT doc FROM postings WHERE term = ?", term)}

    def holding(self, term: str) -> list[str]:
        return self.ids("doc IN (SELECT doc FROM postings WHERE term = ?)", term)

    def timeline(self, key: str) -> list[Fact]:
        """A key's values in the order in which they were true. Whatever is in hot memory is the current one."""
        facts = [fact for fact in self.facts(self.holding(f"=key:{key}")).values() if fact.key == key]
        return sorted(facts, key=lambda f: (bool(f.hot), f.valid, f.get("rev").zfill(9), id_order(f.id)))

    def history(self) -> list[tuple[str, float, str]]:
        """Every run but the notes, oldest first, as (ID, start, outcome). An open run has no outcome."""
        order = "CAST(substr(run, 2) AS INT), time, run"
        return self.select(f"SELECT run, time, outcome FROM files WHERE outcome NOT NULL ORDER BY {order}")


@contextmanager
def open_catalog(store: Store, fresh: bool = False, create: bool = False) -> Iterator[Catalog]:
    """The cache, up to date and ours alone. Its lock is taken before the store's, so a rebuild delays no hook."""
    store.check(create)
    with locked(store.path(f"{LOCAL}/search.lock"), 600) if os.access(store.root, os.W_OK) else nullcontext():
        catalog = Catalog(store, store.path(CATALOG))
        try:
            if fresh:
                catalog.discard()
            catalog.sync()
            yield catalog
        finally:
            catalog.close()


class Query:
    def __init__(self, text: str, limit: int = 10) -> None:
        self.text, self.limit = text, limit
        self.tags: list[str] = []
        self.key = self.type = ""
        self.since = 0.0
        self.as_of = self.known_at = float("inf")
        self.values: dict[str, list[str]] = {}  # key: the entry that held it at that time

    @property
    def ids(self) -> list[str]:
        """The IDs, or the note, that the query names, if it is nothing else. P99 is a percentile."""
        if self.text.startswith(".bimri/"):
            return [self.text]
        ids = [parse_id(word.strip("[].")) if re.search(r"\d{3}|-", word) else "" for word in split_list(self.text)]
        return ids if all(ids) else []

    @property
    def in_the_past(self) -> bool:
        return min(self.as_of, self.known_at) < float("inf")

    def sees(self, fact: Fact) -> bool:
        return fact.valid <= self.as_of and fact.recorded <= self.known_at

    def admits(self, fact: Fact, catalog: Catalog) -> bool:
        if fact.recorded < self.since or self.type not in ("", fact.type) or not self.sees(fact):
            return False
        if not self.in_the_past:
            return True
        if fact.key:
            if fact.key not in self.values:
                self.values[fact.key] = [f.id for f in catalog.timeline(fact.key) if self.sees(f)][-1:]
            return fact.id in self.values[fact.key]
        successor = catalog.fact(fact.successor)
        return not (successor and self.sees(successor))


def score_word(catalog: Catalog, word: str, documents: float, length: float) -> dict[int, float]:
    """A word's score in each document that holds it or, for less, a longer or shorter form of it."""
    select = "SELECT doc, count, length FROM postings WHERE term"
    exact, kin = catalog.select(f"{select} = ?", word), []
    if len(word) >= 4 and word.isalpha():
        kin = catalog.select(f"{select} BETWEEN ? AND ? AND term NOT GLOB '*[^a-z]*'", word + "a", word + "{")
        kin += catalog.among(f"{select} IN", [word[:size] for size in range(6, len(word))])
    scores = bm25(kin, KIN_SHARE * rarity(max(len(exact), len(kin)), documents), length / documents)
    scores.update(bm25(exact, rarity(len(exact), documents), length / documents))
    return scores


def match_words(catalog: Catalog, text: str, allowed: set[int] | None) -> dict[int, tuple[float, float]]:
    """Each matching document's similarity, and the share of the query's words that it holds itself."""
    documents, length = catalog.select("SELECT total(documents), total(length) FROM files")[0]
    scores = [score_word(catalog, word, documents, length) for word in dict.fromkeys(terms(text)) if length]
    own: dict[int, float] = defaultdict(float)
    for by_word in scores:
        for doc, score in by_word.items():
            own[doc] += score
    if allowed is not None:
        own = {doc: score for doc, score in own.items() if doc in allowed}
    words = set(re.findall(r"\d{4}-\d\d-\d\d|\w+", text.lower()))
    if own and any(word in MONTHS or word.count("-") == 2 for word in words):
        best = DATE_SHARE * max(own.values())
        dated = {file: best * names_day(words, catalog.files[file][1]) for file in {doc // PER_FILE for doc in own}}
        own = {doc: score + dated[doc // PER_FILE] for doc, score in own.items()}
    else:
        dated = defaultdict(float)
    found = {doc: (score, 1.0) for doc, score in own.items()}
    questions = catalog.documents("=?")
    for doc in {doc - offset for doc in in_order(catalog, own)[:POOL] for offset in (0, *NEIGHBOURS)}:
        if allowed is None or doc in allowed:
            score = similarity(doc, scores, doc - 1 in questions) + dated[doc // PER_FILE]
            found[doc] = score, sum(doc in by_word for by_word in scores) / len(scores)
    return found


def match_literally(catalog: Catalog, text: str, allowed: set[int] | None) -> dict[int, tuple[float, float]]:
    """For a query with no terms, such as `AND` or a lone quote: the documents that hold it as typed."""
    kinds = ", ".join(map(repr, SEARCHABLE))
    sql = f"SELECT doc, text FROM records WHERE kind IN ({kinds}) AND text != '' AND instr(lower(text), lower(?))"
    pattern = (r"(?<!\w)" if text[:1].isalnum() else "") + re.escape(text) + (r"(?!\w)" if text[-1:].isalnum() else "")
    return {
        doc: (1.0 if re.search(pattern, held) else 0.5, 1.0)
        for doc, held in catalog.select(sql, text)
        if (allowed is None or doc in allowed) and re.search(pattern, held, re.IGNORECASE)
    }


def in_order(catalog: Catalog, scores: dict[int, float]) -> list[int]:
    """Best first, then newest. Ties never fall to document numbers, which differ between one cache and the next."""
    docs = sorted(scores, key=scores.__getitem__, reverse=True)
    floor = scores[docs[POOL - 1]] if len(docs) > POOL else 0.0
    head = [doc for doc in docs if scores[doc] >= floor]

    def rank(doc: int) -> tuple[float, float, str, int]:
        path, when = catalog.files[doc // PER_FILE]
        return scores[doc], when, path, doc

    return sorted(head, key=rank, reverse=True) + docs[len(head) :]


def candidates(catalog: Catalog, query: Query) -> list[Fact]:
    """The best matches that pass the filters, one per ID, with similarity scaled to 0..1."""
    allowed = None
    for label in query.tags + ([f"key:{query.key}"] if query.key else []):
        docs = catalog.documents(f"={label}")
        allowed = docs if allowed is None else allowed & docs
    text = presentable(query.text).strip()
    matches = match_words(catalog, text, allowed) if terms(text) else match_literally(catalog, text, allowed)
    ranked = in_order(catalog, {doc: match[0] for doc, match in matches.items()})
    found: dict[str, Fact] = {}
    wanted = max(60, 3 * query.limit)
    for at in range(0, len(ranked), wanted):
        batch = ranked[at : at + wanted]
        ids = dict(catalog.among("SELECT doc, id FROM records WHERE doc IN", batch))
        facts = catalog.facts(ids.values())
        for doc in batch:
            fact = facts.get(ids.get(doc, ""))
            if fact and fact.id not in found and query.admits(fact, catalog):
                fact.score, fact.coverage = matches[doc]
                found[fact.id] = fact
        if len(found) >= wanted:
            break
    top = max((fact.score for fact in found.values()), default=1.0)
    for fact in found.values():
        fact.score /= top
    return list(found.values()) if any(fact.coverage for fact in found.values()) else []


def search(catalog: Catalog, query: Query) -> list[Fact]:
    """Ranked results, each superseded one after its successor."""
    store = catalog.store
    if query.key and not query.text:
        return [fact for fact in reversed(catalog.timeline(query.key)) if query.admits(fact, catalog)][: query.limit]
    facts = candidates(catalog, query)
    for fact in facts:
        days = max(0.0, store.now - fact.last_used) / DAY
        fact.score += strength(days, fact.type, len(fact.runs(*USES)), store.settings)
        fact.score /= 2 if fact.get("blocked") else 1
    facts.sort(key=lambda fact: -fact.score)
    context = [fact for fact in facts if not fact.coverage and not fact.closed][:MAX_CONTEXT]
    facts = [fact for fact in facts if fact.coverage or fact in context][: query.limit]
    for n in range(len(facts)):  # of two that say nearly the same, the newer takes the better place
        for m in range(n + 1, len(facts)):
            if facts[m].recorded > facts[n].recorded and overlap(facts[n].terms, facts[m].terms) >= 0.7:
                facts[n], facts[m] = facts[m], facts[n]
    results: dict[str, Fact] = {}
    for fact in facts:
        chain = [fact]
        while not query.in_the_past and len(chain) < 1000 and (later := catalog.fact(chain[-1].successor)):
            chain.append(later)
        results.setdefault(chain[-1].id, chain[-1])
        results.setdefault(fact.id, fact)
    return list(results.values())[: query.limit]


def in_vain(results: list[Fact]) -> bool:
    """Whether a search failed: no result holds more than half of the query's words."""
    return all(fact.coverage <= 0.5 for fact in results)


def citing(catalog: Catalog, id: str) -> list[Fact]:
    """The patterns that cite an ID, and the entries that mention it."""
    patterns = catalog.ids("kind IN ('hot', 'archived') AND id LIKE 'P%' AND instr(fields, ?)", id)
    cited = [fact for fact in catalog.facts(patterns).values() if fact.entry and id in fact.entry.evidence]
    mentions = catalog.facts(sorted(catalog.holding(id.lower()), key=id_order)[-10:]).values()
    return sorted((fact for fact in (*cited, *mentions) if fact.id != id), key=lambda f: (f.id[0], id_order(f.id)))


# ======================================================================================================================
# Journal: what an agent decides (log, mark, pattern), and what is put before it to decide
# ======================================================================================================================


class Draft:
    """An entry about to be journaled, and what is asked of it."""

    def __init__(self, text: str, importance: int = 3, **fields: str) -> None:
        self.text, self.importance = text, importance
        self.fields = {name: value for name, value in fields.items() if value}
        self.hot = self.locked = self.unlock = False
        self.headline = self.core = ""


def journal(store: Store, caller: Caller, draft: Draft) -> Record:
    run = writing_run(store, caller)
    record = Record({"id": store.next_id(run), "i": str(draft.importance), **draft.fields}, mask(draft.text))
    store.record(run, record)
    store.expect_curation("harvest" if draft.importance >= 4 and not draft.hot else "merge")
    return record


def note_event(store: Store, caller: Caller, kind: str, id: str) -> bool:
    """Record a use or a result, once per entry and run. False if this run has recorded it already."""
    run = writing_run(store, caller)
    if any(record.id == id for record in store.records(run, kind)):
        return False
    store.record(run, Record({kind: id, "at": iso_time(store.now)}, ""))
    store.expect_curation("refine")
    return True


def content_mark(store: Store, about: str) -> str:
    """`path@checksum` for a file as it is now, from an earlier such mark. Paths outside the project are never read."""
    quoted = about.rpartition("@")[0] or about
    path = store.path(about_path(about))
    if not inside(store.root, path) or not os.path.isfile(path):
        return f"{quoted}@gone"
    data = read_bytes(path, MAX_HOT) or b""
    beyond = max(0, os.path.getsize(path) - MAX_HOT)
    return quoted + "@" + fingerprint(data.replace(b"\r\n", b"\n") + b"%d" % beyond)  # one sum on every checkout


def about_path(about: str) -> str:
    return re.sub("%([0-9A-F]{2,4});?", lambda match: chr(int(match[1], 16)), about.rpartition("@")[0] or about)


def changed_file(store: Store, entry: Entry) -> str:
    """What has happened to the file that an entry is about, if anything."""
    about = entry.get("about")
    if "@" not in about or (now := content_mark(store, about)) == about:
        return ""
    return f"{about_path(about)} " + ("is gone" if now.endswith("@gone") else "has changed")


def find_entry(store: Store, id: str) -> Entry:
    """An entry from hot memory or, as a line ready to be lifted, from the archive or a log."""
    if entry := store.hot().find(id):
        return entry
    if lines := store.archived([id]):
        entry = sorted(lines, key=lambda line: line.entry.generation)[-1].entry
        entry.set("restored", str(entry.generation + 1))
        entry.text, entry.as_read = mask(entry.text), ""
        entry.pointer = entry.pointer or (store.journaled(id) or (None, lines[-1].path))[1]
        return entry
    if (found := store.journaled(id)) and found[0].text:
        return headline(found[0], found[1], run_of(id))
    raise Refusal(f"there is no entry {id}. Find its ID with `recall WORDS`.")


def retire(hot: Hot, entry: Entry, reason: str) -> None:
    """Archive an entry wherever it is. One that was never hot gets a line too, so that the archive tells every end."""
    for line in (lines := [line for line in hot.entries() if line.id == entry.id]):
        if reason == "status:closed" and line.tier == 2:
            line.status = "closed"
        hot.retire(line, reason)
    if not lines:
        hot.leaving.append((entry, reason))


def guard(store: Store, caller: Caller, entries: Iterable[Entry], attempt: Draft) -> None:
    """A locked line is the owner's. An attempt on it is journaled, and the next briefs put it to them."""
    for entry in entries:
        if entry.locked and not attempt.unlock:
            attempt.fields.pop("supersedes", "")
            attempt.fields["blocked"] = entry.id
            record = journal(store, caller, attempt)
            raise Refusal(
                f"{entry.id} is locked, so it stays; your attempt is kept as {record.id}. "
                "With the owner's word, add --unlock."
            )


def log_entry(store: Store, caller: Caller, draft: Draft, timeline: Sequence[Fact] = ()) -> str:
    """Journal an entry, give it the headline it asks for, and retire what it supersedes."""
    old = [find_entry(store, id) for id in split_list(draft.fields.get("supersedes", ""))]
    current = timeline[-1] if timeline and (timeline[-1].hot or not timeline[-1].closed) else None
    valid = parse_time(draft.fields.get("valid", "")) or store.now
    if current and valid < current.valid and iso_date(valid) == iso_date(current.valid):
        draft.fields["valid"] = iso_time(valid := current.valid)  # a bare date cannot order two events of one day
    if "key" in draft.fields:
        draft.fields["rev"] = str(len(timeline) + 1)
    if current and valid < current.valid and "valid" in draft.fields:
        record = journal(store, caller, draft)
        line = headline(record, log_path(caller.writes_to), caller.writes_to)
        store.archive([Archived(line, f"superseded:{current.id}", caller.writes_to, iso_date(store.now))])
        return f"{record.id} journaled as history; {current.id} became true later, and stays current."
    rivals = [fact for fact in timeline if fact.hot or fact is current]
    if len(rivals) == 1 and current and one_line(draft.text) in current.wordings and not old:
        return confirm(store, caller, current, draft)
    old += [find_entry(store, fact.id) for fact in rivals if fact.id not in [entry.id for entry in old]]
    guard(store, caller, old, draft)
    if keys := [entry.key for entry in old if entry.key]:
        draft.fields.setdefault("key", keys[0])
    record = journal(store, caller, draft)
    inherited = [entry for entry in old if store.hot().find(entry.id) and entry.tier != 3]
    kinds = [entry.get("kind") or entry.status for entry in inherited if entry.tier == 1 or entry.status == "decision"]
    draft.core = draft.core or next((kind for kind in kinds if kind in KINDS), "")
    if not (draft.hot or draft.core or old):
        return f"{record.id} journaled."
    try:
        return publish(store, caller.writes_to, record, draft, old, bool(draft.hot or draft.core or inherited))
    except Refusal as refusal:
        kept = f"{record.id} is journaled, but not in hot memory"
        raise Refusal(f"{kept}: {refusal} Then: mark active {record.id}") from None


def publish(store: Store, run: str, record: Record, draft: Draft, old: list[Entry], shown: bool) -> str:
    def change(hot: Hot) -> None:
        for entry in old:
            retire(hot, entry, f"superseded:{record.id}")
        entry = headline(record, log_path(run), run, text=draft.headline)
        if draft.locked:
            entry.tags.append("locked")
        if shown:
            move(hot, entry, 1 if draft.core else 2, draft.core or "active", run)
        fit_tier1(hot, store.settings, run, [record.id])

    store.edit(run, change)
    superseded = "".join(f" It supersedes {entry.id}." for entry in old)
    return f"{record.id} {whereabouts(store, record.id) if shown else 'journaled'}.{superseded}"


def confirm(store: Store, caller: Caller, current: Fact, draft: Draft) -> str:
    """The same value again is a use of the entry that holds it, which comes back or moves up if asked to."""
    rises = draft.core and not (current.hot and current.hot.tier == 1)
    mark(store, caller, "core" if rises else "used" if current.hot else "active", [current.id], kind=draft.core)

    def lock(hot: Hot) -> None:
        if (entry := hot.find(current.id)) and not entry.locked:
            entry.tags.append("locked")

    if draft.locked:
        store.edit(caller.writes_to, lock)
    return f"{current.id} confirmed: it holds that value already."


def whereabouts(store: Store, id: str) -> str:
    entry = store.hot().find(id)
    if not entry:
        return "is in the archive"
    if entry.status == "decision" and entry.tier == 2:
        return "waits in Tier 2, because Tier 1 is full: close a Tier 1 line, then `mark core` it"
    return f"is {entry.confidence} (obs:{entry.observations})" if entry.tier == 3 else f"is in Tier {entry.tier}"


def mark(store: Store, caller: Caller, action: str, ids: list[str], unlock: bool = False, kind: str = "") -> str:
    """Record a use, or change the standing of entries. Every ID is checked before anything is written."""
    entries = [find_entry(store, id) for id in ids]
    hot = store.hot(to_change=action not in USES)
    for entry in entries if action in ("active", "watch", "core") else ():
        holder = next((e for e in hot.entries() if entry.key and e.key == entry.key), entry)
        if holder.id != entry.id and not hot.find(entry.id):
            raise Refusal(f"{holder.id} is the current value of {entry.key}. Change it with `log --key {entry.key}`.")
    attempt = Draft(f"Tried to mark {' '.join(ids)} {action}.")
    attempt.unlock = unlock
    guard(store, caller, [e for e in entries if action not in USES and (action, e.tier) != ("core", 1)], attempt)
    if action == "core":
        entries = [graduate(store, caller, entry) if entry.tier == 3 else entry for entry in entries]
    use = action if action in USES else "used"
    fresh = {entry.id for entry in entries if action != "closed" and note_event(store, caller, use, entry.id)}
    run = writing_run(store, caller)

    def change(hot: Hot) -> None:
        for id, found in zip(ids, entries):
            if id != found.id and (pattern := hot.find(id)):
                hot.retire(pattern, f"graduated:{found.id}")
            if action not in USES or hot.find(id):
                apply_mark(store, hot, hot.find(found.id) or found, action, run, found.id in fresh, kind)
        fit_tier1(hot, store.settings, run, [entry.id for entry in entries])
        fit_tier3(hot, store.settings)

    if not store.hot().fault:
        store.edit(run, change)
    if action in USES:
        return "\n".join(f"{id} marked {action}." for id in ids)
    return "\n".join(
        f"{e.id} {whereabouts(store, e.id)}." + (f" It replaces {id}." if id != e.id else "")
        for id, e in zip(ids, entries)
    )


def apply_mark(store: Store, hot: Hot, entry: Entry, action: str, run: str, fresh: bool, kind: str) -> None:
    if entry.get("about") and action != "failed":
        entry.set("about", content_mark(store, entry.get("about")))
    if action == "closed":
        retire(hot, entry, "status:closed")
    elif entry.tier == 3 and action == "failed":
        entry.observations -= fresh
        if entry.observations <= 0:
            entry.observations = 0
            hot.retire(entry, "falsified")
    elif action in USES:
        entry.refresh(run)
    elif entry.tier == 3:
        move(hot, entry, 3, entry.status, run)
    elif action == "core":
        known = [word for word in (kind, entry.get("kind"), entry.status) if word in KINDS]
        move(hot, entry, 1, (known or ["decision"])[0], run)
    else:
        entry.tags = [tag for tag in entry.tags if tag.lower() != "locked"]
        move(hot, entry, 2, action, run)


def graduate(store: Store, caller: Caller, pattern: Entry) -> Entry:
    """The rule that a pattern becomes. Its record keeps the evidence and the condition that would refute it."""
    if not store.hot().find(pattern.id):
        raise Refusal(f"{pattern.id} is in the archive. Bring it back first: mark active {pattern.id}")
    origin = f"Graduated from {pattern.id}. Evidence: {', '.join(pattern.evidence)}. Falsify: {pattern.falsify}"
    draft = Draft(f"{pattern.text}\n{origin}", 5)
    draft.hot = True
    entry = headline(journal(store, caller, draft), log_path(caller.writes_to), caller.writes_to, text=pattern.text)
    entry.set("kind", "rule")
    return entry


def observe(store: Store, caller: Caller, subject: str, evidence: list[str], falsify: str) -> str:
    """Start a pattern, or strengthen the one that `subject` names. Evidence must resolve, and counts once."""
    for cited in evidence:
        if cited[0] != "R" or not store.resolves(cited):
            raise Refusal(f"the evidence {cited} is no entry or run in this store. Find its ID with `recall WORDS`.")
    twin = next((e.id for e in store.hot(to_change=True).entries(3) if e.text == clip(subject, MAX_HEADLINE)), "")
    if (id := parse_id(subject) or twin).startswith("P"):
        pattern, said = find_entry(store, id), ""
    elif falsify:
        texts = (read_text(store.path(path)) for path in (HOT, *store.archives()))
        taken = [int(n) for text in texts for n in re.findall(r"(?i)\[ ?(?:\w+: ?)?P(\d{1,8})", text)]
        pattern = Entry(f"P{max(taken, default=0) + 1:03}{store.suffix()}", 3, clip(subject, MAX_HEADLINE))
        said = subject
    else:
        raise Refusal("a new pattern needs --falsify 'what would prove it wrong'.", 2)
    run = writing_run(store, caller)

    def change(hot: Hot) -> None:
        entry = hot.find(pattern.id) or pattern
        entry.falsify = clip(falsify, MAX_HEADLINE) or entry.falsify
        add_evidence(entry, evidence)
        move(hot, entry, 3, entry.status, run)
        fit_tier3(hot, store.settings)

    reached = pattern.observations + len(set(evidence) - set(pattern.evidence))
    fields = {"counted": pattern.id, "ev": ",".join(evidence), "at": iso_time(store.now)}
    if pattern.observations < 6 <= reached:
        fields["as"] = "established"
    store.record(run, Record(fields, f"{said} | Falsify: {falsify}" if falsify else ""))
    store.expect_curation("distil")
    store.edit(run, change)
    return f"{pattern.id} {whereabouts(store, pattern.id)}."


def note_recall(store: Store, caller: Caller, opened: list[str], missed: str) -> None:
    """Inside a run, opening an entry is a use and a vain search is a miss. Neither may spoil the answer."""

    def refresh(hot: Hot) -> None:
        for entry in hot.entries(2):
            if entry.id in opened:
                entry.refresh(caller.writes_to)

    if store.ledger.stamp and not store.ledger.runs:
        return
    with suppress(Refusal, OSError), store.writing():
        if run := find_run(store, caller):
            if missed and all(record.text != missed for record in store.records(run.id, "miss")):
                store.record(run.id, Record({"miss": "recall"}, missed))
            if [id for id in opened if note_event(store, caller, "used", id)]:
                store.edit(run.id, refresh)


# ---- What the brief puts to the agent

SHOWINGS = 5  # briefs; after that an unanswered item waits in `status` and `maintain` instead of nagging
ITEMS = 4


def challenges(store: Store, hot: Hot) -> Iterator[tuple[Entry, Record]]:
    """Recent attempts on locked lines that nobody has answered by using the line since."""
    owned = {entry.id: entry for entry in hot.entries(1) if entry.locked}
    attempts: dict[str, Record] = {}
    runs = sorted(store.ledger.recent[-10:] + store.ledger.recent_notes, key=id_order) if owned else []
    for record in (record for log in store.read_logs(runs) for record in log.records):
        if record.fields.get("blocked") in owned:
            attempts[record.fields["blocked"]] = record
        elif record.kind in USES:
            attempts.pop(record.id, None)
    return ((owned[id], record) for id, record in attempts.items())


def agenda(store: Store, hot: Hot) -> dict[str, str]:
    """The judgment items, most pressing first, each under a key that lasts as long as its cause."""
    items: dict[str, str] = {}
    settings = store.settings

    def named(entry: Entry) -> str:
        return cite(entry.id, entry.statement, 70)

    def ask(key: str, matter: str, action: str) -> None:
        items[key] = f"{matter}: {store.command} mark {action}"

    for entry, attempt in challenges(store, hot):
        matter = f"Locked {named(entry)} was challenged by {cite(attempt.id, attempt.text, 70)}"
        ask(attempt.id, f"{matter}. Ask the owner; if it stands", f"used {entry.id}")
    holders: dict[str, Entry] = {}
    for entry in hot.entries():
        if entry.key and (other := holders.setdefault(entry.key, entry)).id != entry.id:
            ask(f"key {entry.id}", f"One key has two values, {named(other)} and {named(entry)}", "closed ID")
        if change := changed_file(store, entry):
            matter = f"{excerpt(change, 120)} since {named(entry)}. If it holds"
            ask(f"about {entry.id}", matter, f"used {entry.id} (or mark closed)")
    room = "Tier 1 is full; close a line there, then" if hot.size(1) >= settings["tier1_max"] else "Promote it"
    for entry in (entry for entry in hot.entries(2) if entry.status == "decision"):
        ask(f"core {entry.id} {room}", f"{named(entry)} waits for Tier 1. {room}", f"core {entry.id}")
    if hot.size(2) > settings["tier2_max"]:
        ask("cap", f"Tier 2 holds {hot.size(2)} lines, over its {settings['tier2_max']}. Retire some", "closed ID")
    for decay in sorted(store.decays(hot), key=lambda decay: (-decay.entry.importance, decay.weight)):
        if decay.flagged and (entry := decay.entry).status in ("active", "watch"):
            ask(f"faded {entry.id} {entry.last}", f"{named(entry)} has faded", f"used {entry.id} (or mark closed)")
    return items


def choose_items(ledger: Ledger, items: dict[str, str], run: str) -> list[str]:
    """The items for this run's brief, and a count of the rest. A changed file is named until it is settled."""
    ledger.asked = {key: runs for key, runs in ledger.asked.items() if key in items}
    live = [key for key in items if run in (runs := ledger.asked.get(key, [])) or len(runs) < SHOWINGS]
    for key in live[:ITEMS]:
        if not key.startswith("about") and run not in ledger.asked.setdefault(key, []):
            ledger.asked[key].append(run)
    more = [f"{len(live) - ITEMS} more: see `status`."] if len(live) > ITEMS else []
    return [items[key] for key in live[:ITEMS]] + more


# ======================================================================================================================
# Curation: the table of stages, and their proposals. The engine finds and counts; the agent or a person decides.
# ======================================================================================================================

WORKLIST = 12
WINDOW = 3000  # wording is compared among hot memory and this many of the newest entries
ROUTINE = 4  # a line journaled this often with only its numbers changed is a routine, not a finding


class Proposal:
    """One suggestion. If it has a `command`, it needs words that only the agent can supply."""

    def __init__(
        self, kind: str, ids: list[str], text: str, rank: float = 0.0, command: str = "", salt: str = ""
    ) -> None:
        self.kind, self.ids, self.text, self.rank, self.command = kind, ids, text, rank, command
        self.key = fingerprint(" ".join([kind, *sorted(ids), salt])) + fingerprint(" ".join([salt, *sorted(ids)])[::-1])
        self.stage, self.number = "", 0
        self.certain = False  # needs no judgment, so `auto` mode applies it


def quote(fact: Fact) -> str:
    return cite(fact.id, f"{fact.key}: {fact.text}" if fact.key else fact.text)


def gist(fact: Fact) -> str:
    return fact.hot.text if fact.hot and not fact.hot.text.endswith("…") else fact.text[:600]


class Survey:
    """What the stages look at. They work from the whole record, not from a position in it, so no run is skipped."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        catalog.sync()
        self.store, self.catalog, self.hot = store, catalog, store.hot()
        self.moved: set[str] = set()
        settled = [json.loads(row[0]) for row in catalog.select("SELECT fields FROM records WHERE kind = 'settled'")]
        self.settled = {fields["settled"] for fields in settled}
        self.consumed: dict[str, set[str]] = defaultdict(set)
        for fields in settled:
            self.consumed[fields.get("as", "")].update(split_list(fields.get("ids", "")))

    def facts(self, condition: str, *values: object) -> list[Fact]:
        facts = self.catalog.facts(self.catalog.ids(condition, *values)).values()
        return sorted(facts, key=lambda fact: id_order(fact.id))

    @cached_property
    def history(self) -> list[tuple[str, float, str]]:
        return self.catalog.history()

    @cached_property
    def failed(self) -> set[str]:
        return {run for run, _, outcome in self.history if outcome in FAILURES}

    @cached_property
    def signature(self) -> str:
        """Changes when there is something new to look at. An idle run changes nothing that is counted here."""
        not_idle = "kind != 'run' OR text != ''"
        counts = self.catalog.select(f"SELECT count(*), total(length(text)) FROM records WHERE {not_idle}")
        faded = [decay.entry.id for decay in self.store.decays(self.hot) if decay.flagged]
        changed = [changed_file(self.store, entry) for entry in self.hot.entries()]
        waiting = any(entry.confidence == "established" for entry in self.hot.entries(3)) and len(self.history)
        return fingerprint(repr((counts, self.hot.text, faded, changed, waiting, self.store.now // (7 * DAY))))

    @cached_property
    def in_hot(self) -> list[Fact]:
        return [fact for fact in self.facts("kind = 'hot'") if fact.hot]

    @cached_property
    def recent(self) -> list[Fact]:
        newest = self.facts(f"kind = 'id' AND text != '' ORDER BY time DESC, id DESC LIMIT {WINDOW}")
        facts = {fact.id: fact for fact in newest + self.in_hot if fact.id[0] == "R" and not fact.get("blocked")}
        return sorted(facts.values(), key=lambda fact: id_order(fact.id))

    @cached_property
    def routine(self) -> set[str]:
        shapes = defaultdict(list)
        for fact in self.recent:
            shapes[re.sub(r"\S*\d\S*", "0", gist(fact)[:300].lower())].append(fact.id)
        return {id for ids in shapes.values() if len(ids) >= ROUTINE for id in ids}

    @cached_property
    def alike(self) -> list[tuple[Fact, Fact, str]]:
        """Pairs of live entries with like wording. Each meets only the last few that share one of its rarest words."""
        live = [fact for fact in self.recent if not fact.closed and not fact.key]
        live = [fact for fact in live if fact.hot or fact.importance >= 3 and fact.id not in self.routine]
        words = {fact.id: frozenset(w for w in terms(gist(fact)) if not has_digit(w)) for fact in live}
        frequency = Counter(word for held in words.values() for word in held)
        shelves: dict[str, list[Fact]] = defaultdict(list)
        pairs = []
        for fact in live:
            held = words[fact.id]
            rarest = sorted((w for w in held if frequency[w] > 1), key=lambda w: (frequency[w], w))[:3]
            for other in {f.id: f for word in rarest for f in shelves[word][:1] + shelves[word][-12:]}.values():
                if overlap(held, words[other.id]) >= 0.5 and (verdict := likeness(gist(other), gist(fact))):
                    pairs.append((other, fact, verdict))
            for word in rarest:
                shelves[word].append(fact)
        return pairs


# ---- Finders


def find_additions(survey: Survey) -> Iterator[Proposal]:
    never_hot = "id NOT IN (SELECT id FROM records WHERE kind IN ('hot', 'archived', 'superseded'))"
    ids = set(survey.catalog.ids(f"kind = 'id' AND importance >= 4 AND text != '' AND {never_hot}"))
    ids -= survey.consumed["add"]
    newest = sorted(ids, key=lambda id: (run_of(id) in survey.failed, id_order(id)), reverse=True)[:200]
    said = [fact.terms for fact in survey.in_hot]
    for fact in survey.catalog.facts(newest).values():
        if not fact.get("blocked") and all(overlap(fact.terms, other) < 0.7 for other in said):
            said.append(fact.terms)
            failed = run_of(fact.id) in survey.failed
            reason = f"is I:{fact.importance}{', from a failed run,' * failed} and never had a headline"
            yield Proposal("add", [fact.id], f"{quote(fact)} {reason}.", fact.importance + 10 * failed)
    for fact in survey.facts("kind = 'note' AND id LIKE ?", f"{INBOX}/%"):
        yield Proposal("add", [fact.id], f"{quote(fact)} awaits judgment.", 6, salt=fingerprint(fact.text))
    asked = set()
    for fact in reversed(survey.facts("kind = 'capture' ORDER BY time DESC, id DESC LIMIT 200")):
        run, ask = run_of(fact.id), fact.text.partition("\n")[0]
        log, failed = survey.store.log(run), run in survey.failed
        silent = log and not (log.entries or log.is_note)
        if silent and (failed or "Changed: " in fact.text) and (ask, failed) not in asked:
            asked.add((ask, failed))
            yield Proposal("add", [fact.id], f"{quote(fact)} is all that {run} left behind.", 1 + 10 * failed)


def find_removals(survey: Survey) -> Iterator[Proposal]:
    for decay in survey.store.decays(survey.hot):
        if decay.flagged and not (entry := decay.entry).locked:
            idle = f"{plural(decay.days, 'day')} and {plural(decay.runs, 'run')}"
            text = f"{cite(entry.id, entry.statement)} has not mattered for {idle}."
            yield Proposal("remove", [entry.id], text, -decay.weight)


def find_contradictions(survey: Survey) -> Iterator[Proposal]:
    named = set()
    for old, new, verdict in reversed(survey.alike):
        if verdict == "contradict" and (old.hot or new.hot or is_statement(gist(new))) and old.id not in named:
            named.add(old.id)
            text = f"{quote(old)} and {quote(new)} disagree. Close the wrong one."
            yield Proposal("contradict", [old.id, new.id], text, bool(old.hot) + bool(new.hot), f"mark closed {old.id}")


def find_duplicates(survey: Survey) -> Iterator[Proposal]:
    groups: dict[str, list[Fact]] = {}
    for old, new, verdict in survey.alike:
        # Like lines in a journal mostly tell of two like events. Only a headline or a statement is worth merging.
        worth = verdict == "same" or verdict == "near" and (old.hot or new.hot or is_statement(gist(new)))
        first = groups.get(old.id, [old])[0] is old
        if worth and first and new.id not in groups and not {old.id, new.id} <= survey.consumed["merge"]:
            groups[new.id] = groups.setdefault(old.id, [old])
            groups[new.id].append(new)

    def standing(fact: Fact) -> tuple[Any, ...]:
        return (fact.hot.locked, -fact.hot.tier) if fact.hot else (False, -9), len(fact.terms), id_order(fact.id)

    for group in {group[0].id: group for group in groups.values()}.values():
        kept, *others = sorted(group, key=standing, reverse=True)
        if others := [fact for fact in others if not (fact.hot and fact.hot.locked)]:
            certain = all(one_line(fact.text) == one_line(kept.text) for fact in others)
            copies = ", ".join(fact.id if certain else quote(fact) for fact in others[:3])
            copies += ", …" if len(others) > 3 else ""
            ids = [fact.id for fact in (kept, *others)]
            proposal = Proposal("merge", ids, f"{quote(kept)} would replace {copies}.", sum(bool(f.hot) for f in group))
            proposal.certain = certain
            yield proposal


def find_promotions(survey: Survey) -> Iterator[Proposal]:
    often = "kind IN ('used', 'worked') GROUP BY id HAVING count(*) >= 5 OR max(kind) = 'worked'"
    for fact in survey.facts(often):
        uses, worked, failed = len(fact.runs(*USES)), len(fact.runs("worked")), len(fact.runs("failed"))
        core = fact.hot and (fact.hot.tier == 1 or fact.hot.status == "decision")
        if "-E" in fact.id and not (fact.closed or core) and (worked > failed or uses >= 5 and not failed):
            reason = f"was used in {plural(uses, 'run')}" + (f" and worked in {worked}" if worked else "")
            yield Proposal("promote", [fact.id], f"{quote(fact)} {reason}: into Tier 1.", uses + 2 * worked)


def find_stale(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.in_hot:
        if fact.hot and not fact.hot.locked and (change := changed_file(survey.store, fact.hot)):
            text = f"{excerpt(change, 120)} since {quote(fact)}. Apply to close it; `mark used` if it holds."
            yield Proposal("stale", [fact.id], text, salt=content_mark(survey.store, fact.get("about")))


def find_gaps(survey: Survey) -> Iterator[Proposal]:
    searches: dict[frozenset[str], tuple[str, set[int]]] = {}
    misses = "SELECT time, text, doc FROM records WHERE kind = 'miss' ORDER BY time DESC LIMIT 500"
    for _, text, doc in sorted(survey.catalog.select(misses)):
        words = frozenset(terms(text))
        known = next((other for other in searches if overlap(words, other) >= 0.5), words)
        searches.setdefault(known, (text, set()))[1].add(doc // PER_FILE)
    for words, (text, runs) in searches.items():
        if len(runs) >= 2 and words and in_vain(candidates(survey.catalog, Query(text))):
            reason = f'"{excerpt(text, 110)}" was searched for in vain in {len(runs)} runs.'
            yield Proposal("gap", [], reason, len(runs), "log 'THE ANSWER' --hot", " ".join(sorted(words)))


def takes_evidence(catalog: Catalog, pattern: str) -> bool:
    """Not once it is refuted or closed, nor while its rule stands. One that was merely forgotten may come back."""
    fact = catalog.facts([pattern])[pattern]
    rule = catalog.fact(fact.departure.reason.partition("graduated:")[2]) if fact.departure else None
    return not (rule.hot or rule.successor if rule else fact.closed)


def find_patterns(survey: Survey) -> Iterator[Proposal]:
    """Recurring themes. One that a pattern already states is offered as evidence for that pattern."""
    patterns = [fact.entry for fact in survey.facts("kind IN ('hot', 'archived') AND id LIKE 'P%'") if fact.entry]
    counted = {id for pattern in patterns for id in pattern.evidence}
    spent = survey.consumed["pattern"] | counted | set(map(run_of, counted))  # a run's entry and its failure are one
    sources = [f for f in survey.recent if f.id not in spent and not f.key and not (f.entry and f.entry.tier == 1)]
    chores = {f.id for f in sources if f.id in survey.routine and not tells_of_trouble(f.id, f.text, survey.failed)}
    reasons = survey.catalog.facts(sorted(survey.failed - spent, key=id_order)[-500:]).values()
    facts = {fact.id: fact for fact in (*sources, *reasons) if fact.text and fact.id not in chores}
    texts = {id: fact.text[:300] for id, fact in facts.items()}
    for core, ids in themes(texts, survey.failed):
        sample = "; ".join(quote(facts[id]) for id in ids[-2:])
        words = " ".join(dict.fromkeys(w for w in words_of(texts[ids[-1]]) if stem(w) in core))
        evidence = f"--evidence {','.join(ids[-8:])}"
        command = f"pattern 'HYPOTHESIS' {evidence} --falsify 'CONDITION'"
        for pattern in patterns:
            cited = survey.catalog.facts(pattern.evidence[-3:]).values()
            said = terms(" ".join([pattern.text, *(fact.text[:300] for fact in cited)]))
            if len(core.intersection(said)) >= max(2, len(core) / 2):
                command = f"pattern {pattern.id} {evidence}" if takes_evidence(survey.catalog, pattern.id) else ""
        rank = len(ids) + 3 * sum(run_of(id) in survey.failed for id in ids)
        if command:
            yield Proposal("pattern", ids, f'"{words}" recurs in {len(ids)} runs, as in {sample}.', rank, command)


def find_graduates(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.in_hot:
        if fact.hot and fact.hot.tier == 3 and fact.hot.confidence == "established":
            counted = [run for _, run, _, record in fact.events if record.fields.get("as") == "established"]
            since = [*(counted[-1:] or sorted(fact.hot.evidence, key=id_order)[:6]), *fact.runs("failed")]
            last = max((id_order(id)[0] for id in since), default=0)
            if (survived := sum(id_order(run)[0] > last for run, _, _ in survey.history[-1000:])) >= 10:
                text = f"{quote(fact)} has stood unfalsified for {survived} runs: into Tier 1 as a rule."
                proposal = Proposal("graduate", [fact.id], text, fact.hot.observations, salt=fact.get("restored"))
                proposal.certain = True
                yield proposal


def find_skills(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.facts("kind = 'worked' GROUP BY id HAVING count(*) >= 3"):
        worked, tried = len(fact.runs("worked")), len(fact.runs("worked")) + len(fact.runs("failed"))
        if fact.type == "procedural" and not fact.closed and worked >= 3 and 10 * worked >= 7 * tried:
            text = f"{quote(fact)} worked {worked} times of {tried}: write a SKILL.md."
            yield Proposal("skill", [fact.id], text, worked)


def find_reviews(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.in_hot:
        days = days_between(fact.last_used or survey.store.now, survey.store.now)
        if fact.hot and fact.hot.tier == 1 and not fact.hot.locked and days >= 2 * HALF_LIVES[fact.type]:
            text = f"{quote(fact)} is unused for {days} days. Apply to let it fade in Tier 2, dismiss if it holds."
            yield Proposal("review", [fact.id], text, days)


# ---- Carrying proposals out


def add_headline(store: Store, caller: Caller, facts: list[Fact]) -> str:
    fact = facts[0]
    if "-E" in fact.id:
        return mark(store, caller, "active", [fact.id])
    draft = Draft(f"{encode(fact.text)[: MAX_ENTRY - 1000].decode(errors='ignore')}\nFrom {fact.id}.")
    draft.hot, draft.headline = True, fact.text.lstrip("# ")
    return log_entry(store, caller, draft)


def merge_entries(store: Store, caller: Caller, facts: list[Fact]) -> str:
    kept, others = facts[0], [find_entry(store, fact.id) for fact in facts[1:]]
    run = writing_run(store, caller)

    def change(hot: Hot) -> None:
        for other in others:
            retire(hot, other, f"superseded:{kept.id}")
            if entry := hot.find(kept.id):
                entry.importance = max(entry.importance, other.importance)
                entry.refresh(other.last)
                entry.tags += [tag for tag in other.tags if tag not in entry.tags and ":" not in tag]

    store.edit(run, change)
    return f"{kept.id} supersedes {', '.join(other.id for other in others)}."


def write_skill(store: Store, _caller: Caller, facts: list[Fact]) -> str:
    fact = facts[0]
    words = [word for word in re.findall("[a-z0-9]+", fold(fact.text[:200]).lower()) if word not in STOPWORDS]
    slug = "-".join([word for word in words if word not in ("claude", "anthropic")][:4])[:36].strip("-") or "procedure"
    description = json.dumps(re.sub("[<>]", "", clip(fact.text, 300)), ensure_ascii=False)
    for name in (slug, f"{slug}-{fact.id.lower()}"):
        path = f".claude/skills/{name}/SKILL.md"
        if not os.path.lexists(store.path(path)):
            report = f"After following this, say how it went: `{store.command} mark worked {fact.id}` (or `failed`)."
            skill = f"---\nname: {name}\ndescription: {description}\n---\n\n{fact.text}\n\n{report}\n"
            replace(store.path(path), encode(skill))
            return f"{fact.id} is now {path}."
    return f"{path} exists already, and was left alone."


def marking(action: str) -> Callable[[Store, Caller, list[Fact]], str]:
    return lambda store, caller, facts: mark(store, caller, action, [fact.id for fact in facts])


HEARTBEATS = {"micro": "harvest", "daily": "refine", "weekly": "consolidate", "monthly": "distil"}
# kind: its stage, how it is found, how it is carried out. The most valuable kinds come first.
PROPOSALS: dict[str, tuple[str, Callable[[Survey], Iterator[Proposal]], Callable[..., str] | None]] = {
    "contradict": ("harvest", find_contradictions, None),
    "graduate": ("distil", find_graduates, marking("core")),
    "stale": ("refine", find_stale, marking("closed")),
    "pattern": ("consolidate", find_patterns, None),
    "skill": ("distil", find_skills, write_skill),
    "add": ("harvest", find_additions, add_headline),
    "merge": ("merge", find_duplicates, merge_entries),
    "promote": ("refine", find_promotions, marking("core")),
    "gap": ("refine", find_gaps, None),
    "remove": ("harvest", find_removals, marking("closed")),
    "review": ("distil", find_reviews, marking("watch")),
}
STAGES = ("harvest", "merge", "refine", "consolidate", "distil")


def due_stages(survey: Survey) -> set[str]:
    """The stages whose interval has passed, and that have something new to see."""
    store, due = survey.store, set()
    for stage in STAGES:
        when, seen = store.ledger.stages.get(stage, (0, ""))
        if not 0 <= store.now - when < store.settings[f"{stage}_hours"] * HOUR and seen != survey.signature:
            due.add(stage)
    return due


def propose(survey: Survey, stages: Collection[str]) -> list[Proposal]:
    """What these stages find, and the earlier proposals that still stand. Kinds take turns, best first within each."""
    numbered, turns = survey.store.ledger.proposals, []
    for place, (stage, finder, _) in enumerate(PROPOSALS.values()):
        if stage in stages or any(stage == earlier for _, earlier in numbered.values()):
            found = [proposal for proposal in finder(survey) if proposal.key not in survey.settled]
            found = [proposal for proposal in found if stage in stages or proposal.key in numbered]
            for turn, proposal in enumerate(sorted(found, key=lambda proposal: -proposal.rank)):
                proposal.stage, proposal.number = stage, numbered.get(proposal.key, [0])[0]
                turns.append((turn // 3, place, turn, proposal))
    return [proposal for *_, proposal in sorted(turns, key=lambda turn: turn[:3])]


def publish_worklist(survey: Survey, proposals: list[Proposal], stages: Collection[str], only: str) -> list[Proposal]:
    """Number the best proposals. A number is never used again; a stage with more to offer stays due."""
    store, ledger = survey.store, survey.store.ledger
    listed = [proposal for proposal in proposals if only in ("", proposal.stage)][:WORKLIST]
    for proposal in listed:
        if not proposal.number:
            proposal.number = ledger.numbered = ledger.numbered + 1
    ledger.proposals = {p.key: [p.number, p.stage] for p in proposals if p.number}
    for stage in stages:
        unlisted = any(proposal.stage == stage and not proposal.number for proposal in proposals)
        ledger.stages[stage] = [0, ""] if unlisted else [store.now, survey.signature]
    if not only:  # what has come in for a stage that was not due is still waiting
        waiting = [(stage, when) for stage, (when, seen) in ledger.stages.items() if seen != survey.signature]
        times = [when + store.settings[f"{stage}_hours"] * HOUR for stage, when in waiting]
        ledger.curation_due = float(max(min(times), ledger.curation_due) if times and ledger.curation_due else 0)
    return listed


def settle(survey: Survey, caller: Caller, proposal: Proposal, apply: bool) -> str:
    """Carry out or decline a proposal. Either way the log records it, and it never comes back."""
    store, action = survey.store, PROPOSALS[proposal.kind][2]
    said = "dismissed."
    if apply and action:
        said = action(store, caller, list(survey.catalog.facts(proposal.ids).values()))
    for path in (id for id in proposal.ids if id.startswith(INBOX)):
        store.consume(path)
    ids = ",".join(id for id in proposal.ids if parse_id(id))
    record = Record({"settled": proposal.key, "as": proposal.kind, "ids": ids}, "applied" if apply else "dismissed")
    store.record(writing_run(store, caller), record)
    store.ledger.proposals.pop(proposal.key, None)
    survey.settled.add(proposal.key)
    return f"{proposal.number or 'auto'} {proposal.kind}: {said}"


def settle_all(survey: Survey, caller: Caller, choices: list[tuple[Proposal, bool]]) -> list[str]:
    """Settle in order. Once an entry has been retired or moved, what else was proposed for it is looked at anew."""
    said = []
    for proposal, apply in choices:
        moves = set(proposal.ids) if apply and proposal.kind != "skill" else set()
        if moves & survey.moved:
            said.append(f"{proposal.number} {proposal.kind}: skipped, as an earlier one changed its entries.")
        elif proposal.key not in survey.settled:
            said.append(settle(survey, caller, proposal, apply))
            survey.moved |= moves
    return said


def pick(store: Store, proposals: list[Proposal], numbers: list[str], apply: bool) -> list[tuple[Proposal, bool]]:
    """The proposals that these numbers name. One wrong number refuses them all."""
    known = {str(proposal.number): proposal for proposal in proposals if proposal.number}
    if "all" in numbers:
        numbers = [number for number, proposal in known.items() if not (apply and proposal.command)]
    for number in numbers:
        if number not in known:
            raise Refusal(f"there is no open proposal {number}: it is settled, or no longer applies. Run `maintain`.")
        if apply and (command := known[number].command):
            raise Refusal(f"proposal {number} needs your words. Complete and run: {store.command} {command}")
    return [(known[number], apply) for number in numbers]


def curate(
    store: Store, caller: Caller, only: str, apply: list[str], dismiss: list[str]
) -> tuple[list[str], list[Proposal], int]:
    """The safe pass, then the stages that are due. Returns what was done, the worklist, and how much it omits."""
    with open_catalog(store) as catalog:
        with store.writing():
            listing = not (apply or dismiss) or "all" in apply + dismiss and not store.ledger.proposals
            left = upkeep(store, own_log(store, caller) or store.latest, decay=True) if listing else []
            if store.ledger.index_stale:
                store.rebuild_index()
        done = [f"Archived {entry.id} ({reason})." for entry, reason in left]
        survey = Survey(store, catalog)  # outside the store's lock, so that no hook waits for it
        stages = {only} if only else due_stages(survey) if listing else set()
        proposals = propose(survey, stages)
        with store.writing():
            if listing and store.settings["maintenance_mode"] == "auto" and not survey.hot.fault:
                done += settle_all(survey, caller, [(proposal, True) for proposal in proposals if proposal.certain])
                proposals = [proposal for proposal in proposals if survey.moved.isdisjoint(proposal.ids)]
            listed = publish_worklist(survey, proposals, stages, only) if listing or only else proposals
            choices = [pick(store, listed, apply, True), pick(store, listed, dismiss, False)]
            if "all" in apply:  # a number given by name comes before `all`, and a proposal is settled once
                choices.reverse()
            done += settle_all(survey, caller, choices[0] + choices[1])
            if stages:
                store.save_state(last_maintenance_run=store.ledger.count)
    more = sum(not proposal.number and only in ("", proposal.stage) for proposal in proposals)
    return done, [proposal for proposal in listed if proposal.key not in survey.settled], more


# ======================================================================================================================
# Views: brief, results, status, report. Data in, text out.
# ======================================================================================================================

SKELETON_LABELS = ("Asked", "Changed", "Failed", "Last reply", "Summary")


def units(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2 + 1


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1)


def fit(lines: Iterable[str], room: int) -> list[str]:
    """The leading lines that fit in `room` UTF-16 units."""
    kept = []
    for line in lines:
        if (room := room - units(line)) < 0:
            break
        kept.append(line)
    return kept


def memory_line(entry: Entry) -> str:
    label = entry.confidence if entry.tier == 3 else "locked" if entry.locked else entry.status
    shown = f" ({label})" if entry.tier == 3 or label in ("locked", "watch") else ""
    return f"{entry.id}{shown} {excerpt(entry.statement, 320)}"


def memory_lines(hot: Hot, room: int, tiers: Sequence[int] = (1, 2, 3)) -> list[str]:
    """Hot memory within `room`: Tier 1 first, keyed facts by key, and a count of whatever had to stay out."""
    lines: list[str] = []
    omitted = 0
    for tier in tiers:
        entries = [entry for entry in hot.entries(tier) if entry.status != "closed"]
        entries = sorted(entries, key=lambda e: (-e.importance, -id_order(e.last)[0]) if tier == 2 else (0, 0))
        entries.sort(key=lambda entry: (not entry.key, entry.key))
        kept = fit(map(memory_line, entries), room - 100) if not omitted else []
        omitted += len(entries) - len(kept)
        lines += ([f"Tier {tier}, {('core', 'active', 'patterns')[tier - 1]}:"] if kept else []) + kept
        room -= sum(map(units, kept)) + 20
    return lines + ([f"({omitted} more omitted here: see {HOT}.)"] if omitted else [])


def recap(log: Log, lead: str, hot: Hot) -> list[str]:
    """How a run ended and, unless its agent called it a success, what it was doing."""
    why = f" ({excerpt(log.why, 160)})" if log.why and log.outcome != "unrecorded" else ""
    lines = [f"{lead} {log.run}: {log.outcome}{why}"]
    if log.outcome == "success" and not log.stamped:
        return lines
    unseen = [record for record in log.entries[-3:] if not hot.find(record.id) and "blocked" not in record.fields]
    lines += [f"  {record.id} {excerpt(record.text, 140)}" for record in unseen]
    captured = "\n".join(record.text for record in log.all("capture"))
    for label in SKELETON_LABELS[: 4 if log.outcome in FAILURES or not log.entries else 0]:
        if said := re.findall(rf"(?m)^{label}: (.*)", captured):
            lines.append(f"  {label}: {excerpt('; '.join(said[-2:]), 160)}")
    return lines


def render_brief(title: str, hot: Hot, notices: list[str], runs: list[str], items: list[str]) -> str:
    """The brief. Each part has a bound of its own, and memory gets all the room that they leave."""
    told = fit((excerpt(notice, 300) for notice in notices), 1200)
    if len(told) < len(notices):
        told.append(f"({len(notices) - len(told)} more notices: run `doctor`.)")
    told += fit(runs, 1700) + (["JUDGMENT NEEDED:"] if items else []) + fit((f"- {item}" for item in items), 1500)
    memory = memory_lines(hot, MAX_BRIEF - 300 - sum(map(units, told))) or ["Hot memory is empty."]
    body = re.sub("(?i)=== (?=END BRIEF|BIMRI)", "= = ", "\n".join(memory + told))
    return f"=== BIMRI BRIEF {title} ===\n{body}\n=== END BRIEF ==="


def passage(text: str, query: str) -> str:
    """A short stretch of `text` that shows the first of the query's words in it."""
    places = (text.lower().find(word) for word in query.lower().split() if word not in STOPWORDS)
    first = min((place for place in places if place >= 0), default=0)
    return clip(text, 280) if first <= 200 else "…" + clip(text[first - 80 : first + 400], 280)


def describe(fact: Fact, now: float, query: str = "") -> dict[str, Any]:
    """A result as JSON has it."""
    return {
        "id": fact.id,
        "text": passage(one_line(fact.text), query),
        "date": iso_date(fact.recorded or now),
        "file": fact.path,
        "line": fact.line,
        "place": fact.place,
        "age_days": days_between(fact.recorded or now, now),
        "texture": fact.texture,
        "type": fact.type,
        "tags": fact.tags,
        "key": fact.key or None,
        "valid_from": iso_date(fact.valid or now),
        "uses": len(fact.runs(*USES)),
        "failures": len(fact.runs("failed")),
        "superseded_by": fact.successor or None,
        "closed": fact.closed,
        "blocked_by": fact.get("blocked") or None,
        "context": not fact.coverage,
    }


def result_line(result: dict[str, Any]) -> str:
    labels = {
        f"{result['age_days']}d, {result['place']}, {result['texture']}": True,
        f"failed {result['failures']}x": result["failures"],
        "context": result["context"],
        f"superseded by {result['superseded_by']}": result["superseded_by"],
        "closed": result["closed"] and not result["superseded_by"],
        f"refused by locked {result['blocked_by']}": result["blocked_by"],
    }
    key = f"{result['key']} (from {result['valid_from']}): " if result["key"] else ""
    return f"{result['id']} ({', '.join(label for label, shown in labels.items() if shown)}) {key}{result['text']}"


def render_results(results: list[dict[str, Any]]) -> str:
    lines = fit(map(result_line, results), 8000)
    if len(lines) < len(results):
        lines.append(f"({len(results) - len(lines)} more omitted.)")
    return "\n".join(lines) or "No match."


def record_history(fact: Fact) -> list[str]:
    events = [(line.date, f"archived by {line.run}: {line.reason}") for line in fact.archived if line.reason != COPY]
    for when, run, kind, record in fact.events:
        events.append((iso_date(when), f"{kind} in {run}" + (f": {record.text}" if record.text else "")))
    lines = [f"{date} {event}".strip() for date, event in sorted(events, key=lambda event: event[0])]
    return ([f"({len(lines) - 12} earlier events)"] if len(lines) > 12 else []) + lines[-12:]


def render_record(result: dict[str, Any]) -> str:
    """One entry in full: its text, where it stands, what became of it, and what cites it."""
    lines = [result_line(result), f"From {result['file']}:{result['line']}, {result['date']}."]
    lines += [f"{name.title()}: {', '.join(result[name])}" for name in ("tags", "evidence") if result[name]]
    lines += [f"{name.title()}: {result[name]}" for name in ("falsify", "outcome", "about") if result[name]]
    lines += [f"History: {event}" for event in result["history"]]
    lines += [f"Related: {other['id']} {other['text']}" for other in result["related"]]
    return "\n".join(lines)


def render_worklist(proposals: list[dict[str, Any]], more: int, command: str) -> str:
    if not proposals:
        return "Nothing to curate."
    lines = []
    for proposal in proposals:
        lines.append(f"{proposal['n']}. {proposal['kind']}: {proposal['text']}")
        if proposal["command"]:
            lines.append(f"   Complete and run: {proposal['command']}")
    settle = f"Settle with `{command} maintain --apply N...` or `--dismiss N...`."
    return "\n".join([*lines, settle + (f" {more} more will follow." if more else "")])


# outcome: its mark in the strip, its colour in a terminal and on the page
LOOKS = {
    "success": ("+", 32, "#2f9e63"),
    "partial": ("~", 33, "#e0b03a"),
    "overflow": ("!", 35, "#9b5de5"),
    "fail": ("x", 31, "#dc4b4b"),
    "unrecorded": (".", 2, "#9aa3ad"),
    "open": ("o", 36, "#3b9bd6"),
}


def percent(count: int, counts: dict[str, int]) -> str:
    return f"{count / max(1, sum(counts.values())):.0%}"


def render_status(status: dict[str, Any], colour: bool) -> str:
    def paint(text: str, code: int) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if colour else text

    title = f"{status['project']} | {status['cadence']} | {plural(status['runs'], 'run')}"
    lines = [paint(f"BIMRI {title}", 1), ""]
    for tier, name in TIER_NAMES.items():
        size, cap = status["tiers"][str(tier)], status["caps"][str(tier)]
        filled = min(20, round(20 * size / cap))
        bar = paint("█" * filled, 33 if size > cap else 32) + paint("░" * (20 - filled), 2)
        lines.append(f"Tier {tier}  {bar} {size:>3}/{cap:<3} {name}")
    lines += [f"Brief   about {status['brief_tokens']:,} tokens", "", f"{'Outcomes':<14}{'overall':>12}{'last 20':>12}"]
    for outcome in OUTCOMES:
        cells = "".join(
            f"{counts[outcome]:>7}{percent(counts[outcome], counts):>5}"
            for counts in (status["outcomes"], status["lately"])
        )
        lines.append(f"{paint(LOOKS[outcome][0], LOOKS[outcome][1])} {outcome:<12}{cells}")
    strip = "".join(paint(*LOOKS[run["outcome"]][:2]) for run in status["latest"])
    lines += ["", f"Latest  {strip} {status['latest'][-1]['id']}"] if strip else [""]
    owners = [f"{id} (owner {owner})" for id, owner in list(status["owners"].items())[-8:]]
    more = len(status["owners"]) - len(owners)
    lines.append(f"Open    {', '.join(owners) or 'none'}" + (f", and {more} more" if more else ""))
    for heading, name, code in (("Alarms", "alarms", 31), ("Notices", "notices", 33), ("For judgment", "judgment", 1)):
        if status[name]:
            lines += ["", paint(heading, code), *(f"- {line}" for line in status[name][:30])]
    return "\n".join(lines)


REPORT_MARK = "<!doctype html>\n<!-- BIMRI report -->"
REPORT_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin: 0 } h2 { margin: 1.8rem 0 .5rem; font-size: 1.1rem } p { margin: .3rem 0 }
table { border-collapse: collapse; width: 100% } th { text-align: left; opacity: .6; font-weight: 500 }
td, th { padding: .25rem .7rem .25rem 0; border-bottom: 1px solid #8883; vertical-align: top; white-space: nowrap }
td:last-child { white-space: normal; overflow-wrap: anywhere; width: 100% }
svg text { fill: currentColor; font-size: 12px; opacity: .7 } .alarm { color: #dc4b4b; font-weight: 600 }
"""


def swatch(colour: str, width: float = 10) -> str:
    return f'<svg width="{width:.0f}" height="10"><rect width="{width:.0f}" height="10" rx="2" fill="{colour}"/></svg> '


def outcome_chart(history: list[tuple[str, float, str]]) -> str:
    """Runs per period as stacked bars. A period is as many days as it takes to fit the history in sixty bars."""
    dated = [(int(when // DAY), outcome or "open") for _, when, outcome in history if when]
    if not dated:
        return "<p>No runs yet.</p>"
    first, last = min(dated)[0], max(dated)[0]
    days = (last - first) // 60 + 1
    bars: dict[int, Counter[str]] = defaultdict(Counter)
    for day, outcome in dated:
        bars[(day - first) // days][outcome] += 1
    tallest, step = max(sum(bar.values()) for bar in bars.values()), 960 / max(12, max(bars) + 1)
    shapes = []
    for place, bar in bars.items():
        top = 150.0
        for outcome in (outcome for outcome in LOOKS if bar[outcome]):
            top -= (height := 128 * bar[outcome] / tallest)
            box = f'x="{place * step:.1f}" y="{top:.1f}" width="{step * 0.84:.1f}" height="{height:.1f}"'
            tip = f"{iso_date((first + place * days) * DAY)}: {bar[outcome]} {outcome}"
            shapes.append(f'<rect {box} fill="{LOOKS[outcome][2]}"><title>{tip}</title></rect>')
    return (
        f'<svg viewBox="0 0 960 170" role="img" aria-label="Outcomes over time">{"".join(shapes)}'
        f'<text y="12">Runs per {plural(days, "day").removeprefix("1 ")}, at most {tallest}</text>'
        f'<text y="166">{iso_date(first * DAY)}</text>'
        f'<text x="{max(200, (max(bars) + 0.84) * step):.0f}" y="166" text-anchor="end">'
        f"{iso_date(last * DAY)}</text></svg>"
    )


def render_report(
    status: dict[str, Any], history: list[tuple[str, float, str]], hot: Hot, decays: list[Decay], logs: list[Log]
) -> str:
    """One self-contained page. Every word that came from the store passes through `text`."""
    import html

    def text(words: str) -> str:
        return html.escape(excerpt(words, 400))

    def table(title: str, heads: str, rows: Iterable[Sequence[object]]) -> str:
        cells = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>\n" for row in rows)
        head = "".join(f"<th>{name}</th>" for name in heads.split(","))
        return f"<h2>{title}</h2>\n" + (f"<table><tr>{head}</tr>\n{cells}</table>" if cells else "<p>None yet.</p>")

    def tier(number: int) -> str:
        return f"Tier {number}: {TIER_NAMES[number]} ({hot.size(number)} of {status['caps'][str(number)]})"

    def active(decay: Decay) -> tuple[str, ...]:
        bar = swatch(LOOKS["partial" if decay.flagged else "open"][2], 2 + 16 * decay.weight)
        return decay.entry.id, f"{bar}{decay.weight:g}", decay.entry.last, text(decay.entry.statement)

    def pattern(entry: Entry) -> tuple[str, ...]:
        evidence = f"<br><small>Evidence: {text(', '.join(entry.evidence))}</small>"
        return entry.id, f"{entry.confidence} ({entry.observations})", text(entry.text) + evidence

    counts = status["outcomes"]
    legend = (f"{swatch(LOOKS[name][2])}{name} {count} ({percent(count, counts)})" for name, count in counts.items())
    runs = [
        (log.run, iso_time(log.started)[:16].replace("T", " "), swatch(LOOKS[outcome][2]) + outcome, text(log.why))
        for log in logs
        for outcome in [log.outcome if log.closed else "open"]
    ]
    parts = [
        f'{REPORT_MARK}\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>BIMRI: {text(status['project'])}</title><style>{REPORT_STYLE}</style>",
        f"<h1>{text(status['project'])}</h1>",
        f"<p>{status['cadence']} · {plural(status['runs'], 'run')} ·",
        f"a brief of about {status['brief_tokens']:,} tokens</p>",
        *(f'<p class="alarm">{text(alarm)}</p>' for alarm in status["alarms"]),
        f"<h2>Outcomes</h2>{outcome_chart(history)}",
        f"<p>{' &emsp; '.join(legend)}</p>",
        table(tier(1), "ID,Kind,Entry", ((entry.id, entry.status, text(entry.statement)) for entry in hot.entries(1))),
        table(tier(2), "ID,Weight,Last used,Entry", map(active, sorted(decays, key=lambda decay: -decay.weight))),
        table(tier(3), "ID,Confidence,Hypothesis", map(pattern, hot.entries(3))),
        table("Recent runs", "Run,Started (UTC),Outcome,Reason", runs),
    ]
    return "\n".join(parts) + "\n</html>\n"


# ======================================================================================================================
# Clients: hook payloads, transcripts, the table of clients
# ======================================================================================================================

# `|| true`, because Python exits 2 when the script is missing, and a client takes that as an order to block.
# `allow` is where a client keeps permission rules, and their form. Claude Code ignores those of settings.json in an
# untrusted folder, so they go into settings.local.json as well.
CLIENTS: dict[str, dict[str, Any]] = {
    "claude": {
        "settings": (".claude/settings.json", ".claude/settings.local.json"),
        "command": f'python3 "${{CLAUDE_PROJECT_DIR}}/{ENGINE}" hook || true',
        "events": ("SessionStart", "SessionEnd", "SubagentStart"),
        "timeout": 10,
        "allow": ("permissions", "allow", "Bash({} *)"),
        "instructions": ("CLAUDE.md", "@AGENTS.md"),
        "directory": "CLAUDE_PROJECT_DIR",
        "headless": "claude -p",
    },
    "codex": {
        "settings": (".codex/hooks.json",),
        "command": f'until [ -f {ENGINE} ] || [ "$PWD" = / ]; do cd ..; done; '
        f"python3 {ENGINE} hook --client codex || true",
        "events": ("SessionStart", "SessionEnd"),
        "timeout": 10,
        "headless": "codex exec",
    },
    "gemini": {
        "settings": (".gemini/settings.json",),
        "command": f'python3 "${{GEMINI_PROJECT_DIR}}/{ENGINE}" hook --client gemini || true',
        "events": ("SessionStart", "SessionEnd"),
        "timeout": 10000,
        "allow": ("tools", "allowed", "run_shell_command({})"),
        "instructions": ("GEMINI.md", "@./AGENTS.md"),
        "directory": "GEMINI_PROJECT_DIR",
        "headless": "gemini -p",
    },
}
EVERYDAY = ("start", "close", "log", "mark", "pattern", "outcome", "recall", "status", "maintain")
TRANSCRIPT_HEAD, TRANSCRIPT_TAIL, TRANSCRIPT_LINE = 1 << 20, 8 << 20, 1 << 20  # bytes


def read_payload() -> dict[str, str]:
    """One JSON object from stdin, which may stay open: so no waiting for its end, and no waiting for ever."""
    import threading

    received = bytearray()
    parsed: list[object] = []

    def read() -> None:
        with suppress(OSError):
            while not parsed and len(received) <= MAX_PAYLOAD and (chunk := os.read(0, MAX_PAYLOAD)):
                received.extend(chunk)
                with suppress(ValueError, RecursionError):
                    parsed.append(json.loads(decode(bytes(received))))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(0.7)
    if len(received) > MAX_PAYLOAD or not parsed or not isinstance(parsed[0], dict):
        raise Refusal("its payload was over 1 MB" if len(received) > MAX_PAYLOAD else "its payload was no JSON object")
    return {name: value for name, value in parsed[0].items() if isinstance(value, str)}


class Skeleton:
    """The bare course of a conversation, from Claude Code's transcript. It takes no tool output."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.parts: dict[str, list[str]] = {label: [] for label in SKELETON_LABELS}
        self.calls: dict[str, tuple[str, str]] = {}  # tool call: the label and text that it stands for
        self.shown, self.finished, self.spoke = "", False, False

    def say(self, label: str, text: str) -> None:
        if words := re.sub(r"(?s)=== BIMRI BRIEF.*?(?:=== END BRIEF ===|\Z)", "", text[:100_000]).strip():
            self.parts[label] = [*self.parts[label][:1], *self.parts[label][1:][-2:], words]

    def follow(self, path: str, offset: int) -> int:
        """Read on from `offset`, and say how far. Only the ends of a long file are read, and a torn last line waits."""
        with suppress(OSError), open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = offset = file.seek(offset if offset <= size else 0)
            while file.tell() < size and (line := file.readline(TRANSCRIPT_LINE)):
                with suppress(ValueError, RecursionError, AttributeError, KeyError, TypeError):  # the format may change
                    row, offset = json.loads(line), file.tell()
                    self.read(row)
                if start + TRANSCRIPT_HEAD < file.tell() < size - TRANSCRIPT_TAIL:
                    file.seek(size - TRANSCRIPT_TAIL)
        return offset

    def read(self, row: dict[str, Any]) -> None:
        kind, content = row.get("type"), row.get("message", {}).get("content", [])
        if kind == "attachment" and row["attachment"]["type"] == "max_turns_reached":
            self.shown = "overflow"
        elif row.get("isApiErrorMessage"):
            self.shown = "fail"
        elif row.get("isCompactSummary"):
            self.say("Summary", str(content).rpartition("\nSummary:")[2])
        elif kind in ("user", "assistant") and not row.get("isMeta") and not row.get("isSidechain"):
            if isinstance(content, str) and content.startswith(("<command-", "<local-command-")):
                return
            self.spoke, self.finished = True, False
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                self.read_block(block, kind == "assistant")

    def read_block(self, block: dict[str, Any], assistant: bool) -> None:
        if block["type"] == "text":
            self.say("Last reply" if assistant else "Asked", block["text"])
            self.shown, self.finished = "", assistant
        elif block["type"] == "tool_use":
            self.finished, given = False, block["input"]
            if block["name"] in ("Write", "Edit", "MultiEdit", "NotebookEdit"):
                path = str(given.get("file_path") or given["notebook_path"])
                self.calls[block["id"]] = "Changed", path.removeprefix(os.path.join(self.root, ""))
            elif "command" in given:
                self.calls[block["id"]] = "Ran", str(given["command"])[:10_000]
        elif block["type"] == "tool_result" and block.get("is_error"):
            label, text = self.calls.pop(block["tool_use_id"], ("", ""))
            self.say("Failed", text if label == "Ran" else "")

    def lines(self, known: Collection[str]) -> list[str]:
        """At most 2 KB in all, without the lines of memory that a reply merely repeats."""

        def fresh(text: str) -> str:
            return "\n".join(line for line in mask(text).split("\n") if not any(echo in line for echo in known))

        changed = list(dict.fromkeys(text for label, text in self.calls.values() if label == "Changed"))
        parts = {**self.parts, "Changed": changed[:40], "Last reply": self.parts["Last reply"][-1:]}
        lines = []
        for label, said in parts.items():
            if text := "; ".join(filter(None, (excerpt(fresh(text), 380 // min(3, len(said))) for text in said))):
                lines.append(encode(f"{label}: {text}")[: MAX_SKELETON // 5 - 20].decode(errors="ignore"))
        return lines


def capture(store: Store, run: Run, summary: str = "") -> None:
    """Learn from the run's transcripts how it ended, and journal a skeleton of what is new in them."""
    skeleton, offsets = Skeleton(store.root), store.ledger.offsets
    skeleton.say("Summary", summary)
    read = {path: skeleton.follow(path, offsets.get(path, 0)) for path in run.transcripts if os.path.isfile(path)}
    if skeleton.spoke or skeleton.shown:
        run.shown, run.finished = skeleton.shown, skeleton.finished
    earlier = "\n".join(record.text for record in store.records(run.id, "capture"))
    known = [entry.text[:60] for entry in store.hot().entries() if len(entry.text) >= 20][:100]
    lines = [line for line in skeleton.lines(known) if line not in earlier]
    if lines and store.settings["capture"]:
        store.record(run.id, Record({"capture": store.next_id(run.id, "C")}, "\n".join(lines)))
        store.expect_curation("refine")
    store.ledger.offsets = dict([*((p, n) for p, n in offsets.items() if p not in read), *read.items()][-100:])


def note_hook_failure(root: str, now: float, error: object) -> None:
    """A hook has nobody to tell, so it leaves word for the next brief. It takes no lock: that may be what failed."""
    path = os.path.join(root, HOOK_ERRORS)
    with suppress(Refusal, OSError):
        if len(earlier := read_text(path)) > 20_000:
            replace(path, encode("\n".join(earlier.split("\n")[-20:])), sync=False)
        if os.path.isdir(os.path.join(root, ".bimri")):
            append(path, f"{iso_time(now)} {excerpt(str(error), 240)}\n", sync=False)


# ======================================================================================================================
# Sessions: what a run is told when it begins, and what `status` knows
# ======================================================================================================================


def standing_notices(store: Store) -> list[str]:
    paused = [f"{problem}. Until then nothing is archived for decay." for problem in store.problems]
    missing = [] if store.hot().text.strip() else [f"{HOT} is missing or empty; `start` restores it."]
    return paused + missing + [f"{problem}." for problem in store.hot().problems()]


def streak_alarm(latest_first: Iterable[str]) -> list[str]:
    streak = failure_streak(latest_first)
    return [f"The last {streak} runs in a row ended in fail or overflow."] if streak >= FAILURE_STREAK else []


def run_lines(store: Store, lost: list[str]) -> list[str]:
    """Any streak of failures, how the last run ended, and what the dead ones were doing."""
    lines = streak_alarm(log.outcome for log in store.read_logs(reversed(store.ledger.recent)) if log.closed)
    closed = [log for log in store.read_logs(store.ledger.recent[-8:]) if log.closed]
    last = sorted(closed, key=lambda log: log.ended)[-1:]
    lost = [run for run in lost if run not in [log.run for log in last]]
    if len(lost) > 2:
        lines.append(f"{len(lost) - 2} earlier runs were cut short too, and are omitted here.")
    for log in (*last, *store.read_logs(lost[-2:])):
        lines += recap(log, "Last run" if log in last else "Earlier run", store.hot())
    return lines


def brief(store: Store, run: Run | None, notices: list[str]) -> str:
    told = run or Run("no run")
    title = f"{told.id} | {iso_date(store.now)} | {store.settings['cadence_class']}"
    items = choose_items(store.ledger, agenda(store, store.hot()), told.id)
    notices = notices + told.notices + standing_notices(store)
    return render_brief(title, store.hot(), notices, run_lines(store, told.lost), items)


def hand_over_news(store: Store, run: Run) -> None:
    """Give a run what no brief has told yet. Curation comes up once a day, or an hourly agent would do no work."""
    ledger, errors = store.ledger, read_text(store.path(HOOK_ERRORS))
    if errors and ledger.hook_errors != fingerprint(errors):
        ledger.hook_errors = fingerprint(errors)
        ledger.notices.append("A hook failed, so a write may be missing: " + errors.strip().rpartition("\n")[2])
    if (0 < ledger.curation_due <= store.now or store.notes(INBOX)) and abs(store.now - ledger.reminded) >= DAY:
        ledger.reminded = store.now
        ledger.notices.append(f"Curation is due: {store.command} maintain")
    run.notices, run.lost = (run.notices + ledger.notices)[-10:], run.lost + ledger.lost
    ledger.notices, ledger.lost = [], []


def enter(store: Store, caller: Caller, transcript: str, note: bool) -> tuple[Run, list[Run]]:
    """The run that the caller joins or opens, and the orphans that it finds."""
    if caller.run and not find_run(store, caller):
        raise Refusal(f"{caller.run} is not open here. Run `start` without --run.", 2)
    run, orphans = choose_run(store, caller)
    if run:
        capture(store, run)
        join_run(store, run, caller)
    run = run or open_run(store, caller, note)
    run.follow(transcript)
    return run, orphans


def begin(store: Store, caller: Caller, transcript: str = "", note: bool = False) -> tuple[Run | None, str]:
    """Open or join a run, end the orphans, do the upkeep, and make the brief. A failed write only adds a notice."""
    if store.generation() == 3:
        return None, f"BIMRI: this memory has an older format. Run `{store.command} migrate` once, then `start`."
    store.check(create=True)
    run = None
    try:
        with store.writing(create=True):
            run, orphans = enter(store, caller, transcript, note)
            for orphan in orphans:
                capture(store, orphan)
            end_orphans(store, orphans, run.id)
            upkeep(store, run.id, decay=True)
            if run.cadence != "note":  # a curation run is not the loop's next run
                hand_over_news(store, run)
            hint = f"Pass --run {run.id} to every BIMRI command in this run."
            return run, brief(store, run, [hint] if needs_run_flag(store, run, caller) else [])
    except (Refusal, OSError) as error:
        if caller.run and not run:
            raise
        warn(error)
        if caller.role == "hook":
            note_hook_failure(store.root, store.now, error)
        return run, brief(store, run, [f"A write failed: {error}"])


def act_on_event(store: Store, payload: dict[str, str]) -> str:
    """Act on one hook event, and return what the model should be told."""
    event, transcript = payload.get("hook_event_name"), payload.get("transcript_path", "")
    caller = Caller("hook", session=payload.get("session_id", "")[:200])
    if event == "SessionStart" and caller.session:
        return begin(store, caller, transcript)[1]
    if not is_store(store.root) or store.generation() != 4:
        return ""
    if event == "SessionStart":  # with no session to close it, a run would only become a false orphan
        return brief(store, None, [])
    if event == "SubagentStart":
        how = f"Journal what later sessions must know: {store.command} log 'TEXT'. Do not run start, outcome or close."
        return "\n".join(["=== BIMRI BRIEF for a subagent ===", *memory_lines(store.hot(), 6000, [1]), how])
    if event in ("SessionEnd", "PreCompact", "PostCompact") and caller.session:
        with store.writing():
            if run := run_by_name(open_runs(store), caller):
                run.follow(transcript)
                run.finished = run.finished or event == "SessionEnd"  # unless the transcript shows otherwise
                capture(store, run, payload.get("compact_summary", ""))
                if event == "SessionEnd" and may_close(run, caller):
                    close_run(store, run)
    return ""


def gather_status(store: Store, history: list[tuple[str, float, str]]) -> dict[str, Any]:
    hot, settings = store.hot(), store.settings
    outcomes = [outcome for _, _, outcome in history if outcome]
    opened = [run for run, _, outcome in history if not outcome]
    alarms = streak_alarm(reversed(outcomes))
    silence = store.now - max((when for _, when, _ in history), default=store.now)
    if 0 < 2 * PERIODS[settings["cadence_class"]] < silence:
        alarms.append(f"The loop is silent: no run has started for {silence / HOUR:.0f} hours.")
    if store.stamp() != store.ledger.stamp:
        store.rescan()  # in memory only: `status` writes nothing
    return {
        "project": excerpt(str(store.state.get("project_id") or os.path.basename(store.root)), 80),
        "cadence": settings["cadence_class"],
        "shared": store.shared,
        "runs": len(history),
        "open_runs": opened,
        "owners": {run: liveness(store.ledger.runs.get(run) or Run(run)) for run in opened},
        "tiers": {str(tier): hot.size(tier) for tier in TIER_NAMES},
        "caps": {str(tier): settings[f"tier{tier}_max"] for tier in TIER_NAMES},
        "outcomes": {outcome: outcomes.count(outcome) for outcome in OUTCOMES},
        "lately": {outcome: outcomes[-20:].count(outcome) for outcome in OUTCOMES},
        "latest": [{"id": run, "outcome": outcome or "open"} for run, _, outcome in history[-48:]],
        "failure_streak": failure_streak(reversed(outcomes)),
        "alarms": alarms,
        "notices": standing_notices(store),
        "judgment": list(agenda(store, hot).values())[:100],
        "brief_tokens": round(len(brief(store, None, [])) / 3.6 / 10) * 10,  # IDs make it denser than prose
    }


# ======================================================================================================================
# Set-up: init, migrate, redact, doctor
# ======================================================================================================================

# ---- init works out every file's new text first, so that one refusal leaves all of them alone

SKILL = ".claude/skills/bimri/SKILL.md"
PROTOCOL = "BIMRI-PROTOCOL.md"
ORIGINALS = f"{BACKUPS}/before-init"
ALWAYS_IGNORED = "/.claude/settings.local.json\n/.bimri.md.tmp\n"
IGNORED = {False: f"/{HOT}\n/.bimri/\n", True: f"/{LOCAL}/\n/{BACKUPS}/\n/{INDEX}\n/.bimri/**/.*.tmp\n"}
UNION = "".join(f"/{path} merge=union\n" for path in (HOT, f"{ARCHIVE}/*.md", f"{LOGS}/*.md"))
OUR_HOOK = (  # a command that does nothing but call the engine
    r"(?:cd [^&;|]+&& *)?[^&;|]*bimri(?:-engine\.py)?[\"']? +(?:hook|start|close)\b"
    r"[^&;|]*(?:&\d *)?(?:\|\| *(?:true|:))? *"
)


def assets_folder() -> str:
    """Where the files that `init` copies are: beside the engine, in the checkout and in the installed package alike."""
    folder = os.path.dirname(os.path.realpath(__file__))
    return folder if os.path.exists(os.path.join(folder, "templates", "bimri", "SKILL.md")) else ""


def with_block(text: str, body: str, comment: str = "<!-- {} -->") -> str:
    """`text` with BIMRI's marked block set to `body`, or taken out. A stray marker encloses nothing."""
    newline, begin, end = newline_of(text), comment.format("BIMRI:START"), comment.format("BIMRI:END")
    block = f"{begin}\n{body}{end}\n".replace("\n", newline) if body else ""
    found = re.search(rf"(?ms)^{begin}[ \r]*\n(?:(?!{begin}).)*?^{end}[ \r]*(?:\n|\Z)", text)
    if not found:
        return text + newline + block if text and block else text + block
    before, after = text[: found.start()], text[found.end() :]
    return before + block + after if body or after else before.removesuffix(newline)


def read_client_settings(text: str, name: str) -> dict[str, Any] | Problem:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key occurs twice")
        return dict(pairs)

    try:
        settings: dict[str, Any] = json.loads(text if text.strip() else "{}", object_pairs_hook=unique)
        for client in CLIENTS.values():
            rewire(settings, client, False, False)
    except (ValueError, AttributeError, TypeError) as error:
        cause = getattr(error, "msg", error) if isinstance(error, ValueError) else "it has an unexpected shape"
        fix = "mend it as strict JSON, with no comments or trailing commas"
        return Problem(name, getattr(error, "lineno", 1), f"cannot be read ({cause})", fix)
    return settings


def is_our_hook(hook: dict[str, Any]) -> bool:
    command = hook.get("command", "")
    return command == CLIENTS["codex"]["command"] or bool(re.fullmatch(OUR_HOOK, command))


def rewire(settings: dict[str, Any], client: dict[str, Any], hooks: bool, rules: bool) -> dict[str, Any]:
    """A copy of a client's settings with BIMRI's old entries taken out and, if asked, the current ones put in."""
    result: dict[str, Any] = json.loads(json.dumps(settings))

    def put(section: str, name: str, keep: Callable[[Any], list[Any]], ours: list[Any]) -> None:
        old = result.get(section, {}).get(name, [])
        if not isinstance(old, list):
            raise TypeError(name)
        if new := [kept for item in old for kept in keep(item)] + ours:
            result.setdefault(section, {})[name] = new
        elif old:
            del result[section][name]
            if not result[section]:
                del result[section]

    def their_hooks(group: dict[str, Any]) -> list[dict[str, Any]]:
        theirs = [hook for hook in group.get("hooks", []) if not is_our_hook(hook)]
        return [group] if theirs == group.get("hooks", []) else [{**group, "hooks": theirs}] if theirs else []

    group = {"hooks": [{"type": "command", "command": client["command"], "timeout": client["timeout"]}]}
    listed = [event for event in result.get("hooks", {}).keys() if event[:1].isupper()]  # noqa: SIM118 (fails on a list)
    for event in dict.fromkeys([*listed, *client["events"]]):
        put("hooks", event, their_hooks, [group] if hooks and event in client["events"] else [])
    if "allow" in client:
        section, name, form = client["allow"]
        everyday = [form.format(f"python3 {ENGINE} {command}") for command in EVERYDAY]
        put(section, name, lambda rule: [] if rule in everyday else [rule], everyday if rules else [])
    return result


def plan_settings(store: Store, name: str, client: dict[str, Any], install: bool) -> str:
    text, has_hooks = read_text(store.path(name)), name == client["settings"][0]
    if isinstance(settings := read_client_settings(text, name), Problem):
        raise Refusal(f"{settings}. Nothing was changed.")
    result = rewire(settings, client, install and has_hooks, install)
    if result == settings:
        return text
    original = read_text(store.path(f"{ORIGINALS}/{name}"))
    had = read_client_settings(original, name)
    only_wired = isinstance(had, dict) and had != settings == rewire(had, client, has_hooks, True)
    if only_wired and not install and ENGINE not in original:
        return original  # nothing else has changed since, so give back the very text that the user had
    indent = re.search(r'(?m)^([ \t]+)"', text)
    written = json.dumps(result, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    return written.replace("\n", newline_of(text)) if result else ""


def plan_wiring(store: Store, clients: Collection[str], install: bool, shared: bool) -> dict[str, str]:
    """The new text of every file that wires BIMRI in or out. An empty text removes the file."""

    def current(name: str) -> str:
        if "\0" in (text := read_text(store.path(name))):
            raise Refusal(f"{name} is not UTF-8 text. Save it as UTF-8, and try again.")
        return text

    def asset(name: str) -> str:
        return read_text(os.path.join(assets_folder(), name)).replace("\r\n", "\n") if install else ""

    plan = {}
    if assets_folder() or not install:
        guide = asset("AGENTS.md")
        plan["AGENTS.md"] = with_block("" if current("AGENTS.md") == guide else current("AGENTS.md"), guide)
        if not current(PROTOCOL) or "BIMRI" in current(PROTOCOL)[:200]:
            plan[PROTOCOL] = asset(PROTOCOL)
        if "claude" in clients and (not current(SKILL) or "BIMRI:SKILL" in current(SKILL)):
            plan[SKILL] = asset("templates/bimri/SKILL.md")
    elif "BIMRI" not in current("AGENTS.md"):  # a lone copy can change the wiring, but has no guide to install
        raise Refusal("this is a lone copy of the engine. Run `init` from a BIMRI checkout, or as `bimri init`.")
    for client in (CLIENTS[name] for name in clients):
        plan.update({path: plan_settings(store, path, client, install) for path in client["settings"]})
        path, line = client.get("instructions", ("AGENTS.md", ""))
        if os.path.realpath(store.path(path)) != os.path.realpath(store.path("AGENTS.md")):
            imported = re.search(r"(?m)^@(\./)?AGENTS\.md", with_block(current(path), ""))
            plan[path] = with_block(current(path), f"{line}\n" if install and not imported else "")
    if install:  # these stay with the memory: without them a private store would be committed
        plan[ENGINE] = read_text(__file__)
        plan[".gitignore"] = with_block(current(".gitignore"), IGNORED[shared] + ALWAYS_IGNORED, "# {}")
        plan[".gitattributes"] = with_block(current(".gitattributes"), UNION if shared else "", "# {}")
    return {name: text for name, text in plan.items() if text != read_text(store.path(name))}


def write_wiring(store: Store, plan: dict[str, str]) -> None:
    for name, text in plan.items():
        path, old = store.path(name), read_bytes(store.path(name))
        if old and not os.path.exists(store.path(f"{ORIGINALS}/{name}")) and is_store(store.root):
            replace(store.path(f"{ORIGINALS}/{name}"), old)
        if text or os.path.islink(path):
            replace(path, encode(text, like=old or b""))
        else:
            remove(path)
            with suppress(OSError):
                os.removedirs(os.path.dirname(path))


def configure(store: Store, cadence: str, shared: bool) -> None:
    """Create the store if need be, and change its settings."""
    with store.writing(create=True):
        store.save_state(**{"cadence_class": cadence} if cadence else {})
        if not shared or store.shared:
            return

        def vouch(hot: Hot) -> None:
            """A line put back by hand would look, to the repair after a merge, like one that the merge revived."""
            archived = store.archived({entry.id for entry in hot.entries()})
            for entry in hot.entries():
                while is_retired(entry, archived):
                    entry.set("restored", str(entry.generation + 1))

        store.edit(store.latest, vouch)
        store.save_state(shared=True, **{name: None for name in COUNTERS if name != "run_dates"})


def describe_change(name: str, old: str, new: str, in_full: bool) -> str:
    import difflib

    line = f"{'update' if old and new else 'create' if new else 'remove'} {name}"
    if not in_full or name in (ENGINE, PROTOCOL, SKILL):
        return line
    return "\n    ".join([line, *list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))[2:]])


def next_steps(store: Store, clients: Collection[str], cadence: str, shared: bool) -> Iterator[str]:
    import shlex

    if "codex" in clients:
        yield "Codex runs hooks only once you have approved them there."
    if shared:
        yield f"Commit {HOT}, .bimri/ and the files above. Whoever can push can write to your agent's memory."
    if PERIODS.get(cadence):
        folder, engine = shlex.quote(store.root).replace("%", r"\%"), f"python3 {ENGINE}"
        schedule = "0 * * * *" if cadence == "hourly_cron" else "0 6 * * *"
        agent = next(client["headless"] for name, client in CLIENTS.items() if name in clients)
        yield "Add this line with `crontab -e`, under a PATH line that finds python3 and the agent:"
        yield f"{schedule} cd {folder} && {engine} start && {agent} 'Do the next task.' ; {engine} close"


# ---- migrate

BEFORE_V4 = f"{BACKUPS}/before-v4"
MIGRATION_MARK = f"<!-- Migrated; the original is in {BEFORE_V4}/ -->"


def old_records(text: str) -> Iterator[tuple[int, Record]]:
    """An old hot file's entries and prose, each with the tier that it stands under. They read like a log's."""
    lines = [re.sub(r"^\s+(?=\W*\[(?:ID|PATTERN)\b)", "", line) for line in text.split("\n")]
    tiers = [0]
    for number, line in enumerate(lines):
        if tier := tier_heading(line):
            lines[number] = "#"
        tiers.append(tier or (0 if line.startswith(("# ", "## ")) else tiers[-1]))
    free_form = bool(re.search(r"\[IMP:|\[PATTERN\]", text))  # the folder edition, whose Tier 1 has no IDs
    for record in read_records("\n".join(lines)):
        if record.kind == "prose" and free_form and tiers[record.line] == 1:
            for item in re.split(r"\n\s*\n|\n(?=[-*+] )", record.text):
                yield 1, Record({"id": "", "i": "5"}, re.sub("^[-*+] +", "", item))
        else:
            yield tiers[record.line], record


def convert(text: str, archives: str) -> tuple[Hot, list[Record], list[str]]:
    """An old hot file as a v4 one, the records that hold the full bodies, and whatever could not be placed."""
    hot, bodies, unplaced = Hot(HOT_TEMPLATE.replace("\n\n", f"\n\n{MIGRATION_MARK}\n", 1)), [], []
    taken = {parse_id(id) for id in re.findall(r"(?i)(?:P|R0+-E)\d+", text + archives)}
    for tier, record in old_records(text):
        fields, body, was = dict(record.fields), mask(record.text), record.value
        if record.kind == "id" and (not record.id or hot.find(record.id)):
            form = "P{:03}" if tier == 3 else "R000-E{:02}"
            fields["id"] = next(id for id in map(form.format, range(1, len(taken) + 2)) if id not in taken)
            taken.add(fields["id"])
        if fields.get("status", "").lower() not in STATUS_WORDS:
            fields["status"] = ""
        try:
            hot.add(entry := build_entry(fields, body, tier))
        except Refusal:
            unplaced += [record.render().strip()] if re.search(r"\w", record.render()) else []
            continue
        if entry.tier != 3:
            origin = f"\n(was {was} {fields.get('created', '')})" if was not in ("", fields["id"]) else ""
            head = {"id": entry.id, "i": str(entry.importance), "tags": ",".join(entry.tags)}
            bodies.append(Record(head, body + origin))
            entry.text, entry.pointer = clip(body, MAX_HEADLINE), MIGRATED
    return hot, bodies, unplaced


def migrate(store: Store, dry_run: bool) -> str:
    """Bring an older store to v4. The state comes last, so a migration that is cut short is simply run again."""
    source = store.hot_name()
    text = read_text(store.path(source), MAX_HOT + 1)
    without_ids = not (store.state or re.search(V4_LINE, text) or text in ("", HOT_TEMPLATE))
    if store.generation() == 4 and not (without_ids and MIGRATION_MARK not in text):
        return "Nothing to migrate: this store is v4 already."
    if fault := store.damage or fault_in(text):
        raise Refusal(f"{fault}, then run `migrate` again.")
    hot, bodies, unplaced = convert(text, "".join(read_text(store.path(path)) for path in store.archives()))
    tiers = "/".join(str(hot.size(tier)) for tier in TIER_NAMES)
    report = [f"{source}: tiers {tiers}, full bodies in {MIGRATED}, the original in {BEFORE_V4}/."]
    report += [f"Not placed, so in {INBOX}/migrated.md: {excerpt(block, 80)}" for block in unplaced[:20]]
    if dry_run:
        return "Would migrate " + "\n".join(report)
    files = {f"{BEFORE_V4}/{os.path.basename(name)}": read_bytes(store.path(name)) for name in (source, STATE)}
    log = read_text(store.path(MIGRATED)) or f"# Run R000 | {iso_time(store.now)} | migrated\n"
    files[MIGRATED] = encode(log + "".join(body.render() for body in bodies if body.render() not in log))
    files[f"{INBOX}/migrated.md"] = encode(mask("".join(f"{block}\n\n" for block in unplaced)))
    files[source] = encode(hot.render())
    with locked(store.path(f"{LOCAL}/lock"), store.patience):
        for name, data in files.items():
            if data and MIGRATION_MARK not in text:
                replace(store.path(name), data)
        rename(store.path(source), store.path(HOT))
        store.save_state(**{**DEFAULTS, **COUNTERS, **store.state, "bimri_version": "4.0"} if store.state else {})
    with store.writing():
        return "Migrated " + "\n".join(report)


# ---- redact


def redact(store: Store, caller: Caller, secret: str) -> str:
    """Replace a leaked string in every copy: the one exception to append-only. No entry is removed."""
    words = [re.escape(word) for word in secret.split()]
    pattern = r"\s+".join(words)  # a log indents the later lines of a text, and a headline joins them
    stubs = [one_line(secret)[:size] + "…" for size in range(min(len(secret), 400), 7, -1)]  # cut off by a headline
    paths = [store.path(HOT)]
    for folder, _, _ in os.walk(store.path(".bimri")):
        paths += [os.path.join(folder, name) for name in os.listdir(folder) if not name.endswith("lock")]
    paths = [path for path in paths if os.path.isfile(path) and (path == paths[0] or not os.path.islink(path))]

    def clean(text: str) -> str:
        for stub in stubs if "…" in text and stubs and stubs[-1][:-1] in text else ():
            text = text.replace(stub, MASK)
        return re.sub(pattern, MASK, text)

    def outline(text: str) -> list[str]:
        return re.findall(r'(?m)^# Run .*|^#+ Tier|^(?:[-*] )?\**\[[^\]\n]*\]|^  "\w+":', text)

    holding = [path for path in paths if clean(text := read_text(path)) != text]
    if any(outline(clean(text)) != outline(text) for text in map(read_text, holding)):
        raise Refusal("that string is part of the store's own markers, and nothing was changed. Give the secret alone.")
    for path in holding:
        data = read_bytes(path) or b""
        replace(path, encode(clean(decode(data)), like=data))
    store.load()
    store.rebuild_index()
    if left := [path for path in paths if re.search(pattern, read_text(path))]:
        raise Refusal(f"the string is still in {left[0]}. Stop whatever writes it there, and run `redact` again.")
    if not holding:
        return "That string is not in the store."
    record = journal(store, caller, Draft(f"Redacted a leaked string in {plural(len(holding), 'file')}.", 2))
    return (
        f"{record.id} {record.text} Verified: it is gone from the store and its caches.\n"
        "Git history, other clones and the client's transcripts may still have it, so rotate the secret."
    )


# ---- doctor


def check_hot(store: Store) -> Iterator[Problem]:
    hot = store.hot()
    yield from hot.problems()
    seen: dict[str, int] = {}
    for entry in hot.entries():
        if seen.setdefault(entry.id, entry.line) != entry.line:
            fix = "run `start`, which repairs a merge" if store.shared else "keep one of the two lines"
            yield Problem(HOT, entry.line, f"duplicate ID {entry.id}, also on line {seen[entry.id]}", fix)
        targets = [store.path(folder + entry.pointer.replace("\\", "/")) for folder in ("", ".bimri/")]
        if entry.pointer and not any(inside(store.root, path) and os.path.exists(path) for path in targets):
            yield Problem(HOT, entry.line, f"dangling pointer {entry.pointer}", "restore the file, or drop the pointer")
        for id in (id for id in entry.evidence if not store.resolves(parse_id(id))):
            yield Problem(HOT, entry.line, f"dangling evidence {excerpt(id, 40)}", "correct the ID, or take it out")


def check_records(store: Store) -> Iterator[Problem]:
    for run in with_progress(store.run_ids(), "Checking"):
        path, seen = log_path(run), set()
        for record in Log(run, read_text(store.path(path))).all("id", "outcome"):
            if record.kind == "outcome" and record.value.lower() not in OUTCOME_WORDS:
                yield Problem(path, record.line, "this outcome cannot be read", f"write {' or '.join(OUTCOMES[:4])}")
            elif record.kind == "id" and (not record.id or record.id in seen):
                problem = f"duplicate ID {record.id}" if record.id else "this ID cannot be read"
                yield Problem(path, record.line, problem, f"give the entry an unused ID, such as {run}-E99")
            seen.add(record.id)
    for line, error in enumerate(read_text(store.path(HOOK_ERRORS)).split("\n")[:-1], 1):
        yield Problem(HOOK_ERRORS, line, f"a hook failed at {error}", "remove the cause, then delete this file")


def try_hook(store: Store, client: dict[str, Any], command: str) -> str:
    """Run an installed hook as its client would, but on a scratch store. Returns what went wrong, if anything."""
    import shutil
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CLAUDE", "BIMRI"))}
        environment.update({"BIMRI_ROOT": scratch, client.get("directory", "PWD"): store.root})
        payload = encode(json.dumps({"hook_event_name": "SessionStart", "session_id": "doctor", "cwd": scratch}))
        shell = [shutil.which("sh") or "sh", "-c", command]
        try:
            done = subprocess.run(
                shell, input=payload, cwd=store.root, env=environment, capture_output=True, timeout=20, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    return "" if b"BIMRI BRIEF R001" in done.stdout else excerpt(decode(done.stderr), 200) or "it printed no brief"


def check_wiring(store: Store) -> Iterator[Problem]:
    for name, client in CLIENTS.items():
        path, fix = client["settings"][0], f"run `init --client {name}`"
        text = read_text(store.path(path))
        if isinstance(settings := read_client_settings(text, path), Problem):
            yield settings
            continue
        commands = {
            event: hook["command"]
            for event in client["events"]
            for group in settings.get("hooks", {}).get(event, [])
            for hook in filter(is_our_hook, group.get("hooks", []))
        }
        line = line_of(text, "SessionStart")
        if commands or "instructions" in client and "BIMRI:START" in read_text(store.path(client["instructions"][0])):
            for event in sorted({"SessionStart", "SessionEnd"} - set(commands)):
                yield Problem(path, line, f"there is no {event} hook", fix)
        if "SessionStart" in commands and (failure := try_hook(store, client, commands["SessionStart"])):
            yield Problem(path, line, f"the hook does not work: {failure}", f"see that python3 is on PATH, and {fix}")


# ======================================================================================================================
# Commands: one short function each, the parser, main
# ======================================================================================================================


MARKS = "used|worked|failed|active|watch|closed|core"
RESULTS = "success|partial|overflow|fail"


def clock() -> float:
    now = parse_time(setting) if (setting := os.environ.get("BIMRI_NOW")) else float(int(time.time()))
    if now is None:
        raise Refusal(f"BIMRI_NOW is {setting!r}. Unset it, or give an ISO 8601 time such as 2026-06-10T09:00:00Z.")
    return now


def open_store(args: SimpleNamespace, start: str = "") -> Store:
    """The store that the caller means. An agent that has left the project still finds its session's run."""
    if root := args.root or os.environ.get("BIMRI_ROOT"):
        return Store(os.path.abspath(root), clock())
    root, home = find_root(start or os.getcwd()), os.path.dirname(os.path.abspath(__file__))
    if not start and not is_store(root) and is_store(home):
        store = Store(home, clock())
        if run_by_name(list(store.ledger.runs.values()), Caller()):
            return store
    return Store(root, clock())


def identify(args: SimpleNamespace) -> tuple[Store, Caller]:
    """Plain `start` and `close` are hooks when the client's project directory is set: only hooks get it."""
    project = os.environ.get("CLAUDE_PROJECT_DIR", "") if args.name in ("start", "close") else ""
    return open_store(args, project), Caller("hook" if project else "agent", args.run, args.session)


def given_text(words: Sequence[str]) -> str:
    """Text from the command line or, for `-`, from stdin: within its limit, with one kind of line end, masked."""
    data = sys.stdin.buffer.read(MAX_ENTRY + 2) if words == ["-"] else encode(" ".join(words))
    if len(data.removesuffix(b"\n")) > MAX_ENTRY:
        raise Refusal("the text is over the limit of 64 KB. Put it in a file, and journal the file's path.")
    return mask(re.sub("\r\n?", "\n", decode(data)).replace("\0", " ").strip())


def one_of(text: str, choices: str) -> str:
    if text.lower() not in choices.split("|"):
        raise Refusal(f"{excerpt(text, 40)!r} is not one of {choices.replace('|', ', ')}.", 2)
    return text.lower()


def read_ids(text: str) -> list[str]:
    ids = [parse_id(word.strip("[]")) for word in split_list(text)]
    if not ids or not all(ids):
        raise Refusal(f"{excerpt(text, 60)!r} is not an ID such as R047-E02 or P003.", 2)
    return list(dict.fromkeys(ids))


def read_run(text: str) -> str:
    if not re.fullmatch(LOG_NAME, f"{parse_id(text)}.md"):
        raise Refusal(f"{excerpt(text, 60)!r} is not a run ID such as R047.", 2)
    return parse_id(text)


def read_name(text: str) -> str:
    if not re.fullmatch(r"[\w./+#@:-]{1,64}", text) or mask(text) != text:
        raise Refusal("a key or tag is up to 64 letters, digits, dots and dashes, and no secret.", 2)
    return text.lower()


def read_tags(text: str) -> list[str]:
    tags = [read_name("-".join(tag.split()).lstrip("#")) for tag in text.split(",") if tag.strip("# ")]
    reserved = ("locked,", *(f"{name}:" for name in PROPERTIES))
    if len(tags) > 20 or any(f"{tag},".startswith(reserved) for tag in tags):
        raise Refusal("give up to 20 tags; `locked` and names such as `key:` have flags of their own.", 2)
    return tags


def read_number(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text) or not float(text):
        raise Refusal(f"{excerpt(text, 60)!r} is not a number above 0.", 2)
    return float(text)


# ---- Runs


def command_start(args: SimpleNamespace) -> str:
    """Open or join a run, and print the brief."""
    return begin(*identify(args))[1]


def command_close(args: SimpleNamespace) -> str:
    """End your run, and hold the caps."""
    store, caller = identify(args)
    if not is_store(store.root) or store.generation() == 3:
        return "No open run to close."
    with store.writing():
        run = find_run(store, caller)
        if run is None:
            others = list(store.ledger.runs)[-5:]
            return "No open run to close." + (f" If one of {', '.join(others)} is yours, pass --run." if others else "")
        capture(store, run)
        run.finished = run.finished or bool(caller.session or caller.role == "hook")
        if not may_close(run, caller):
            run.finished = True
            return f"{run.id} stays open: whoever opened it will close it."
        archived = close_run(store, run)
        outcome = next(store.read_logs([run.id])).outcome
    tidied = f" Archived {plural(len(archived), 'line')} over the caps." if archived else ""
    return f"{run.id} closed: {outcome}.{tidied}"


def command_run(args: SimpleNamespace) -> tuple[str, int]:
    """Wrap an agent, named after --, in start and close.

    Stdout and stdin are the agent's, and it runs even if the store cannot be written.
    """
    store, caller, note = open_store(args), Caller("wrapper"), bool(args.curate)
    if note and not (is_store(store.root) and curate(store, caller, "", [], [])[1]):
        return "", 0
    exclusive = args.skip_if_running and store.generation() == 4
    with locked(store.path(f"{LOCAL}/run.lock"), 60) if exclusive else nullcontext():
        if exclusive and (busy := running_job(store, note)):
            warn(f"skipped, because {busy} is still running.")
            return "", 0
        run, _ = begin(store, Caller("wrapper"), note=note)
    outer = ("CLAUDE_CODE_SESSION_ID", "CLAUDE_PID", "CODEX_THREAD_ID", "BIMRI_RUN")  # they would name another run
    environment = {name: value for name, value in os.environ.items() if name not in outer}
    if run:
        environment.update(BIMRI_RUN=run.id, BIMRI_ROOT=store.root)
    status, cut_short = supervise(args.words, environment, args.timeout or None)
    try:
        store.now = clock()
        with store.writing():
            if run and (own := run_by_name(open_runs(store), Caller(run=run.id))):
                capture(store, own)
                close_run(store, own, -1 if cut_short else status)
    except (Refusal, OSError) as error:
        warn(error)
    return "", status


def command_outcome(args: SimpleNamespace) -> str:
    """Record how your run went."""
    store, caller = identify(args)
    outcome, why = one_of(OUTCOME_WORDS.get(args.words[0], args.words[0]), RESULTS), given_text(args.words[1:])
    with store.writing():
        if not (run := own_log(store, caller)):
            raise Refusal("you have no open run to give an outcome. Run `start` first, or pass --run.")
        why = re.sub(r"(stamped by R\w+)\.?$", r"(\1)", why)  # or it would read as the engine's stamp
        store.record(run, Record({"outcome": outcome}, why))
        if outcome in FAILURES:
            store.expect_curation("consolidate")
    return f"{run} outcome: {outcome}."


def command_hook(args: SimpleNamespace) -> str:
    """Act on one hook payload from stdin.

    Whatever goes wrong, it exits 0 and leaves word for the next brief: a hook must never hurt a session.
    """
    project = os.environ.get(CLIENTS[(args.client or ["claude"])[0]].get("directory", ""), "")
    failure, told = args.mistake, ""
    try:
        payload = read_payload()
        store = open_store(args, project := project or payload.get("cwd") or os.getcwd())
        store.patience = 5
        told = act_on_event(store, payload)
    except Exception as error:
        failure = f"{error}"
    with suppress(Exception):
        if failure and (store := open_store(args, project)).generation() == 4:
            note_hook_failure(store.root, store.now, failure)
    output = {"hookEventName": payload["hook_event_name"], "additionalContext": told} if told else {}
    return json.dumps({"hookSpecificOutput": output}) if output else ""


# ---- Writing and reading memory


def draft_from(args: SimpleNamespace, store: Store) -> Draft:
    text, title = given_text(args.words), one_line(given_text((args.headline,)))
    if not text:
        raise Refusal("there is no text to journal. Write: log 'what happened, and why'", 2)
    if args.key and mask(f"{args.key}: {text}") != f"{args.key}: {text}":  # as in --key db-password
        text = MASK
    if args.locked and not args.core:
        raise Refusal("only a Tier 1 line can be locked. Add --core rule.", 2)
    valid = parse_when(args.valid_from, store.now) if args.valid_from else None
    if valid and valid > store.now:
        raise Refusal("--valid-from says when a fact became true, so it cannot lie ahead. Put the date in the text.", 2)
    about = ""
    if args.about:
        if not os.path.isfile(args.about) or not inside(store.root, args.about):
            raise Refusal(f"--about needs a file inside {store.root}, and {args.about} is not one.")
        path = os.path.relpath(os.path.realpath(args.about), os.path.realpath(store.root)).replace(os.sep, "/")
        about = content_mark(store, re.sub(r"[\s,;\[\]@%*`]", lambda match: f"%{ord(match[0]):04X}", path))
    draft = Draft(
        text + (f"\nHeadline: {title}" if len(title) > MAX_HEADLINE else ""),
        int(args.i or (5 if args.core else 3)),
        tags=",".join(args.tags), key=args.key, type=args.type, about=about, supersedes=",".join(args.supersedes),
        valid=iso_time(valid) if valid else "", at=iso_time(store.now) if args.key or args.supersedes else "",
    )  # fmt: skip
    draft.hot = bool(args.hot or title or args.core or args.key or about)
    draft.headline, draft.core, draft.locked, draft.unlock = title, args.core, args.locked, args.unlock
    return draft


def command_log(args: SimpleNamespace) -> str:
    """Journal an entry (- reads it from stdin), and print its ID."""
    store, caller = identify(args)
    draft = draft_from(args, store)
    with open_catalog(store, create=True) if args.key else nullcontext() as catalog, store.writing(create=True):
        if catalog:
            catalog.sync()  # another writer may have set the key while we waited
        said = log_entry(store, caller, draft, catalog.timeline(args.key) if catalog else [])
    return f"{said} Part of it looked secret, and is masked." if MASK in draft.text else said


def command_mark(args: SimpleNamespace) -> str:
    """Record a use, or change the standing of entries."""
    store, caller = identify(args)
    action, ids = one_of(args.words[0], MARKS), read_ids(" ".join(args.words[1:]))
    with store.writing():
        return mark(store, caller, action, ids, bool(args.unlock))


def command_pattern(args: SimpleNamespace) -> str:
    """Start a pattern, or strengthen one."""
    store, caller = identify(args)
    subject, falsify = one_line(given_text(args.words)), one_line(given_text((args.falsify,)))
    if not subject or not args.evidence:
        raise Refusal("state the pattern, or the ID of one, and name the entries that show it with --evidence.", 2)
    with store.writing():
        return observe(store, caller, subject, args.evidence, falsify)


def query_from(args: SimpleNamespace, now: float) -> Query:
    text = given_text(args.words)
    if len(text) > MAX_QUERY:
        raise Refusal(f"the query is over the limit of {MAX_QUERY:,} characters. Search for a few words.")
    query = Query(text, min(int(args.n) or 1, 100) if args.n else 10)
    query.tags, query.key, query.type = args.tags, args.key, args.type
    query.since = parse_when(args.since, now) if args.since else query.since
    query.as_of = parse_when(args.as_of, now, end_of_day=True) if args.as_of else query.as_of
    query.known_at = parse_when(args.known_at, now, end_of_day=True) if args.known_at else query.known_at
    if not (args.words or query.tags or query.key or query.type or query.since or query.in_the_past):
        raise Refusal("say what to recall: some words, an ID, or a filter such as --key.", 2)
    return query


def whole_record(catalog: Catalog, fact: Fact) -> dict[str, Any]:
    """One ID in full, with the patterns that cite it, the entries that mention it and, for a run, its own entries."""
    now, entry = catalog.store.now, fact.entry
    inner = catalog.facts(catalog.ids("id > ? AND id < ? LIMIT 40", f"{fact.id}-", f"{fact.id}."))
    return {
        **describe(fact, now),
        "text": fact.text[: 2 * MAX_ENTRY],
        "history": record_history(fact),
        "evidence": entry.evidence if entry else [],
        "falsify": entry.falsify if entry else "",
        "outcome": fact.get("outcome"),
        "about": entry and changed_file(catalog.store, entry) or about_path(fact.get("about")),
        "related": [{"id": f.id, "text": clip(f.text, 120)} for f in (*citing(catalog, fact.id), *inner.values())],
    }


def command_recall(args: SimpleNamespace) -> str:
    """Search everything, or open entries by their IDs."""
    store, caller = identify(args)
    query = query_from(args, store.now)
    ids = query.ids
    with open_catalog(store) as catalog:
        opened = catalog.facts(ids)
        records = [whole_record(catalog, fact) for fact in opened.values()]
        facts = [] if opened else search(catalog, query)
    unknown = [id for id in ids if "-E" in id and id not in opened]
    if unknown and not (facts := [fact for fact in facts if unknown[0].lower() in fact.text.lower()]):
        raise Refusal(f"there is no entry {unknown[0]}. Search by words instead: recall 'some words'")
    if opened:
        note_recall(store, caller, [id for id in opened if "-E" in id or id.startswith("P")], "")
        return to_json(records) if args.json else "\n\n".join(map(render_record, records))
    if in_vain(facts) and not (query.tags or query.since or query.type or query.in_the_past):
        note_recall(store, caller, [], clip(query.text or query.key, 200))
    results = [describe(fact, store.now, query.text) for fact in facts]
    return to_json(results) if args.json else render_results(results)


# ---- Curation


def command_maintain(args: SimpleNamespace) -> str:
    """Archive what is spent, and list what curation proposes."""
    store, caller = identify(args)
    done, listed, more = curate(store, caller, HEARTBEATS.get(args.stage, args.stage), args.apply, args.dismiss)
    proposals = [
        {"n": p.number, "kind": p.kind, "ids": p.ids, "text": p.text, "stage": p.stage,
         "command": p.command and f"{store.command} {p.command}"}
        for p in listed
    ]  # fmt: skip
    if args.json:
        return to_json({"proposals": proposals, "done": done, "more": more})
    if args.apply or args.dismiss:
        done = done or ["Nothing to settle."]
        return "\n".join(done + ([f"Still open: {', '.join(str(p.number) for p in listed)}."] if listed else []))
    return "\n".join([*standing_notices(store)[:5], *done, render_worklist(proposals, more, store.command)])


# ---- Looking after the store


def command_status(args: SimpleNamespace) -> tuple[str, int]:
    """Show sizes, caps and outcomes."""
    store = open_store(args)
    with open_catalog(store) as catalog:
        history = catalog.history()
    status = gather_status(store, history)
    if args.html:
        ours = os.path.isfile(args.html) and read_text(args.html, 100).startswith(REPORT_MARK)
        if os.path.lexists(args.html) and not ours:
            raise Refusal(f"{args.html} exists and is not an earlier report, so it stays. Choose another name.")
        hot, logs = store.hot(), list(store.read_logs(run for run, _, _ in reversed(history[-15:])))
        replace(args.html, encode(render_report(status, history, hot, store.decays(hot), logs)))
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
    shown = f"Wrote {args.html}." if args.html else render_status(status, colour)
    return to_json(status) if args.json else shown, bool(args.check and status["alarms"])


def command_index(args: SimpleNamespace) -> str:
    """Rebuild every cache from the truth."""
    store = open_store(args)
    with store.writing():
        store.rebuild_index()
    with open_catalog(store, fresh=True) as catalog:
        return f"Rebuilt {INDEX} and the search cache from {plural(len(catalog.files), 'file')}."


def command_doctor(args: SimpleNamespace) -> tuple[str, int]:
    """Check the store and the wiring."""
    store = open_store(args)
    store.check()
    found = [*check_hot(store), *store.problems, *check_records(store), *check_wiring(store)]
    if args.json:
        return to_json({"ok": not found, "problems": [vars(problem) for problem in found]}), bool(found)
    lines = [f"{p.path}:{p.line}: {p.problem}\n  Fix: {p.fix}" for p in found]
    return "\n".join(lines) or "All is well.", bool(found)


def command_init(args: SimpleNamespace) -> str:
    """Wire BIMRI into a project, upgrade it, or take it out."""
    store = Store(os.path.abspath("".join(args.words) or args.root or os.environ.get("BIMRI_ROOT") or "."), clock())
    if not os.path.isdir(store.root) or os.path.realpath(store.root) == assets_folder():
        raise Refusal(f"{store.root} is no project folder: it does not exist, or is BIMRI's own. Name one: init PATH")
    wired = [name for name, client in CLIENTS.items() if "bimri" in read_text(store.path(client["settings"][0]))]
    clients = args.client or wired or ["claude"]
    if not args.remove and store.generation() != 3:
        store.check(create=True)
    if (args.cadence or args.shared) and (store.generation() == 3 or store.damage):
        raise Refusal(f"{store.damage or 'run `migrate`'}, before changing the store's settings.")
    plan = plan_wiring(store, clients, not args.remove, args.shared or store.shared)
    if args.remove and set(wired) - set(clients):  # another client still needs these
        plan = {name: text for name, text in plan.items() if name not in ("AGENTS.md", PROTOCOL)}
    lines = [describe_change(name, read_text(store.path(name)), text, args.dry_run) for name, text in plan.items()]
    if args.dry_run:
        return "\n".join([*lines, "Nothing was changed (--dry-run)."])
    if args.remove:
        lines.append(f"BIMRI is unwired. The memory, its git entries and {ENGINE} remain.")
    elif store.generation() == 3:
        lines.append(f"This memory has an older format: now run `python3 {ENGINE} migrate`.")
    else:
        configure(store, args.cadence, args.shared)
        lines += [f"BIMRI is ready in {store.root}.", *next_steps(store, clients, args.cadence, args.shared)]
    write_wiring(store, plan)
    return "\n".join(lines)


def command_migrate(args: SimpleNamespace) -> str:
    """Bring an older store to v4."""
    store = open_store(args)
    if store.generation() != 3:
        store.check()
    return migrate(store, args.dry_run)


def command_redact(args: SimpleNamespace) -> str:
    """Replace a leaked string, read from stdin, in every copy."""
    store, caller = identify(args)
    secret = decode(sys.stdin.buffer.readline() if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_ENTRY + 1)).strip()
    if not 6 <= len(secret) <= MAX_ENTRY or secret in MASK:
        raise Refusal("give the leaked string on stdin, 6 characters to 64 KB long: redact < FILE")
    with open_catalog(store) as catalog, store.writing():
        catalog.discard()
        return redact(store, caller, secret)


# ---- The parser. argparse would cost a seventh of a command's time, and takes text with a dash for a flag.


READERS: dict[str, Callable[[str], Any]] = {
    "RUN": read_run,
    "IDS": read_ids,
    "ID...": read_ids,
    "N...": split_list,
    "KEY": read_name,
    "A,B": read_tags,
    "NUMBER": read_number,
}
REPEATABLE = ("--tags", "--supersedes", "--client", "--evidence", "--apply", "--dismiss")

# flag: its value (none, a word from READERS, choices, or free text), and its help
FLAGS = {
    "--root": ("DIR", "the project; otherwise BIMRI_ROOT, or the nearest store upward"),
    "--run": ("RUN", "the run to act in"),
    "--session": ("NAME", "the session's key"),
    "--json": ("", "print JSON"),
    "--dry-run": ("", "show what would change, and change nothing"),
    "--timeout": ("NUMBER", "after so many seconds, end the agent's process group and exit 124"),
    "--skip-if-running": ("", "do nothing while an earlier job is alive"),
    "--curate": ("", "start the agent only if there is a worklist, in a run that counts for nothing"),
    "-i": ("1|2|3|4|5", "importance, from transient to foundational; default 3"),
    "--tags": ("A,B", "tags; also spelled --tag"),
    "--hot": ("", "also add a headline to Tier 2"),
    "--headline": ("TEXT", "the same, in these words"),
    "--core": ("|".join(KINDS), "add a line to Tier 1 instead"),
    "--key": ("KEY", "the name of a fact that has one current value"),
    "--type": ("|".join(HALF_LIVES), "its half-life in ranking is 7, 45 or 90 days"),
    "--supersedes": ("IDS", "the entries that this one replaces"),
    "--valid-from": ("DATE", "when the fact became true"),
    "--about": ("PATH", "flag the entry when this file changes"),
    "--locked": ("", "mark the Tier 1 line as the owner's"),
    "--unlock": ("", "change a locked line; only on the owner's word"),
    "--evidence": ("ID...", "the entries or runs that show it"),
    "--falsify": ("TEXT", "what would prove it wrong"),
    "-n": ("NUMBER", "how many results; default 10, at most 100"),
    "--since": ("DATE", "only entries since then: 2026-06-10, 12h, 3d, 2w"),
    "--as-of": ("DATE", "what was true then"),
    "--known-at": ("DATE", "what was believed then"),
    "--stage": ("|".join([*STAGES, *HEARTBEATS]), "run one stage now"),
    "--apply": ("N...", "carry out these proposals, or all"),
    "--dismiss": ("N...", "decline these proposals, or all"),
    "--check": ("", "exit 1 on a streak of failures, or a loop gone silent"),
    "--html": ("FILE", "write a self-contained report"),
    "--client": ("|".join(CLIENTS), "the agent's client; `init` takes several"),
    "--cadence": ("|".join(PERIODS), "how often runs happen"),
    "--shared": ("", "keep the memory in git, for clones to merge"),
    "--remove": ("", "take the wiring out, and leave the memory"),
}
WHO = "--root --run --session"

# command: its function, its words and flags, and an example. The function's docstring opens with its help.
COMMANDS: dict[str, tuple[Callable[[SimpleNamespace], str | tuple[str, int]], str, str]] = {
    "start": (command_start, WHO, ""),
    "close": (command_close, WHO, "--run R047"),
    "run": (command_run, "AGENT... --timeout --skip-if-running --curate --root", "--timeout 900 -- claude -p 'Go on.'"),
    "log": (
        command_log,
        "TEXT -i --tags --hot --headline --core --key --type --supersedes --valid-from --about --locked --unlock "
        + WHO,
        "'Chose pnpm: npm broke the workspace.' -i 4 --hot",
    ),
    "mark": (command_mark, f"{MARKS} ID... --unlock {WHO}", "worked R047-E02"),
    "pattern": (command_pattern, f"TEXT|ID --evidence --falsify {WHO}", "P003 --evidence R047-E02"),
    "outcome": (command_outcome, f"{RESULTS} [WHY] {WHO}", "partial 'Migration written, not yet run.'"),
    "recall": (
        command_recall,
        f"[QUERY|ID] -n --tags --since --type --key --as-of --known-at --json {WHO}",
        "'webhook retries' --since 30d",
    ),
    "maintain": (command_maintain, f"--stage --apply --dismiss --json {WHO}", "--apply 1 3 --dismiss 2"),
    "status": (command_status, f"--json --check --html {WHO}", "--check"),
    "index": (command_index, WHO, ""),
    "doctor": (command_doctor, f"--json {WHO}", "--json"),
    "hook": (command_hook, "--client --root", "--client gemini < payload.json"),
    "init": (command_init, "[DIR] --client --cadence --shared --dry-run --remove --root", "~/shop --client gemini"),
    "migrate": (command_migrate, "--dry-run --root", "--dry-run"),
    "redact": (command_redact, WHO, "< leaked.txt"),
}


def usage(name: str) -> str:
    """The help for one command or, without a name, for all."""
    purposes = {name: (command[0].__doc__ or "").partition("\n")[0] for name, command in COMMANDS.items()}
    if not name:
        rows = [f"  {name:<9} {purpose}" for name, purpose in purposes.items()]
        head, example = "COMMAND [FLAGS]\n\nA bounded memory for coding agents.", "log --help"
    else:
        parts = COMMANDS[name][1].split()
        rows = [f"  {f'{flag} {FLAGS[flag][0]}':<20}  {FLAGS[flag][1]}" for flag in parts if flag in FLAGS]
        head = " ".join([name, "[FLAGS]", *(word for word in parts if word not in FLAGS)]) + f"\n\n{purposes[name]}"
        example = f"{name} {COMMANDS[name][2]}".strip()
    return "\n".join([f"usage: bimri {head}", "", *rows, "", "example:", f"  python3 {ENGINE} {example}"])


def read_flag(args: SimpleNamespace, flag: str, rest: list[str]) -> None:
    """Set one flag, taking its value from the front of `rest`."""
    form, name = FLAGS[flag][0], flag.strip("-").replace("-", "_")
    value: Any = True
    if form:
        given = next((n for n, word in enumerate(rest) if word in FLAGS or word == "--"), len(rest))
        if not given:
            raise Refusal(f"{flag} needs a value: {form}.", 2)
        text = " ".join(rest.pop(0) for _ in range(given if form.endswith("...") else 1))
        value = one_of(text, form) if "|" in form else READERS.get(form, str)(text)
    if flag in REPEATABLE:
        value = list(dict.fromkeys(getattr(args, name) + (value if isinstance(value, list) else [value])))
    setattr(args, name, value)


def parse_arguments(args: SimpleNamespace, rest: list[str]) -> None:
    """Fill in `args`. Whatever is not a flag is one of its `words`, as is everything after `--`."""
    parts = COMMANDS[args.name][1].split()
    while rest and (word := rest.pop(0)) != "--":
        flag, equals, value = re.sub(r"^(-[in])(?=\d)", r"\1=", word).partition("=")
        flag = {"--tag": "--tags", "--importance": "-i"}.get(flag, flag)
        if flag in parts and flag in FLAGS and (FLAGS[flag][0] or not equals):
            rest[:0] = [value] if equals else []
            read_flag(args, flag, rest)
        elif re.fullmatch(r"--\w\S*" if args.name == "recall" else r"--?[a-zA-Z]\S*", word):
            raise Refusal(f"{args.name} has no flag {excerpt(word, 40)}. Put -- before text that looks like one.", 2)
        else:
            args.words.append(word)
            if args.name == "run":  # what follows is the agent's
                break
    args.words += rest
    most = 0 if parts[0] in FLAGS else 1 if args.name == "init" else len(args.words)
    if len(args.words) > most:
        raise Refusal(f"{args.name} does not take {excerpt(args.words[most], 40)!r}.", 2)
    if not args.words and parts[0][0] not in "-[":
        raise Refusal(f"{args.name} needs {parts[0]}.", 2)


def dispatch(argv: list[str]) -> str | tuple[str, int]:
    if argv[:1] in (["-h"], ["--help"], ["help"], ["--version"]):
        return f"bimri {__version__}" if argv[0] == "--version" else usage("")
    name, *rest = argv if argv and not argv[0].startswith("-") else ["status", *argv]
    late = [word for before, word in zip(argv, argv[1:]) if word in COMMANDS and not FLAGS.get(before, [""])[0]]
    if late and argv[0] != name:
        raise Refusal(f"flags follow the command: put `{late[0]}` first.", 2)
    if name not in COMMANDS:
        from difflib import get_close_matches

        guess = "".join(f" Did you mean `{close}`?" for close in get_close_matches(name, COMMANDS, 1))
        raise Refusal(f"there is no command {excerpt(name, 40)!r}.{guess} See `--help`.", 2)
    if {"-h", "--help"}.intersection(rest[: [*rest, "--"].index("--")]):
        return usage(name)
    unset = {flag.strip("-").replace("-", "_"): [] if flag in REPEATABLE else "" for flag in FLAGS}
    args = SimpleNamespace(name=name, words=[], mistake="", **unset)
    try:
        parse_arguments(args, rest)
    except Refusal as mistake:
        if name != "hook":
            raise Refusal(f"{mistake} See `{name} --help`.", 2) from None
        args.mistake = str(mistake)
    return COMMANDS[name][0](args)


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):  # piped output on Windows would use the ANSI code page
            stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    if argv is None:  # a short process gains nothing from collecting cycles, now or at its exit
        gc.disable()
        gc.freeze()
    try:
        result = dispatch(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        warn(error if isinstance(error, (Refusal, OSError)) else f"internal error, please report it: {error!r}")
        return error.status if isinstance(error, Refusal) else 1
    text, status = result if isinstance(result, tuple) else (result, 0)
    try:
        print(text, end="\n" if text else "", flush=True)
    except OSError:  # the reader has gone, as with `| head -1`; spare Python a second failure at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
