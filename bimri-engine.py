#!/usr/bin/env python3
"""BIMRI: a bounded memory for coding agents, with the full record behind it.

Append-only run logs are the only truth. They hold each entry, when it applies, and every decision on whether it still
stands; one fold turns those into its standing. `bimri.md` and `.bimri/rules.md` are views of that, and a person's edit
of either becomes a decision. `start` puts a few dozen lines in the agent's context, and the rest come back when the
work touches them. The engine does the arithmetic; the agent or a person judges. No daemon, network or model call.

Durability: one lock guards every write. An entry and its decisions are one synced append, and all else is derived from
the logs. A view is patched in a temporary file, and renamed only if nobody has edited it meanwhile. What this machine
wrote has a second name in the safe, under git's own folder. A team gets copies, in files that never change.

Each chapter uses only those above it:

    Loader     runs the rest from cached bytecode
    Settings   defaults, limits, the one error class
    Grammar    text to records and back; masking; search terms
    Policy     the fold of an entry's decisions; decay, caps, outcomes, ranking, the gate, likeness
    Formats    other tools' memories as entries
    Files      the link rule; lock, append, replace, back up
    Git        branches and worktrees; finding the store
    Logs       this machine's, the safe, the team's files, and what people typed
    Catalog    a disposable copy of the logs in SQLite, with a snapshot of the fold
    Store      settings, the views that people edit, publishing; the one lock
    Runs       owners, liveness; open, join, close, recover
    Search     what `recall` finds, and in which order
    Labels     claims and branches: what makes an entry doubtful
    Reminders  which entries a prompt, a file, a command or an error brings back
    Journal    what an agent decides: log, mark, pattern, import, forget
    Curation   the one queue of proposals
    Capture    what transcripts tell of a run
    Core       the classes behind every door
    Views      brief, reminders, results, status, report
    Clients    the table of clients; hook events
    Set-up     init, migrate, doctor
    Commands   one short function each, the parser
    Doors      the MCP server, and main

    A prompt     on_prompt > Reader.remind > Reminding.of_prompt > Project.labels > render_reminders
    A write      command_log > Writer.log > log_entry > Store.record > Logs.append, Publisher.publish, Catalog.follow
    A dying run  the next Lifecycle.start > choose_run > read_transcripts > end_run > Briefing.add_handoffs

Start-up is most of a command's cost, so modules that only some commands need are imported where they are used, and
regular expressions are strings that `re` compiles on first use.

The BIMRI format is Stu Jordan's; this is an independent implementation. MIT licence.
"""

from __future__ import annotations

import os
import sys

# Python looks for modules beside a script first, and there a project's own json.py or signal.py would be run.
if __name__ == "__main__":
    script_folder = os.path.dirname(os.path.realpath(__file__))
    if os.path.realpath(sys.path[0]) == script_folder:
        del sys.path[0]

import gc
import marshal
from zlib import crc32

# ======================================================================================================================
# Loader: runs the rest from cached bytecode
# ======================================================================================================================
# Python compiles a script on every call, which would be most of a hook's cost. So a wired hook executes this file only
# down to the end of this chapter, which takes the rest from the user's cache folder.


def cache_of(path: str) -> tuple[str, int]:
    """Where this file's bytecode is kept, and a key that changes with the file and that git cannot foresee."""
    stat = os.stat(path)
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = f"{crc32(os.fsencode(path)):08x}.{sys.implementation.cache_tag}"
    version = sys.version, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return os.path.join(folder, "bimri", name), crc32(repr(version).encode())


def run_cached(path: str) -> None:
    """Cached bytecode counts only if it is whole, and nobody else can have written it."""
    gc.disable()
    cache, key = cache_of(path)
    try:
        with open(cache, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            checksum, saved = file.read(10), file.read()
        ours = sys.platform == "win32" or (stat.st_uid == os.getuid() and not stat.st_mode & 0o077)
    except OSError:
        ours = False
    engine: dict[str, Any] = {"__name__": "bimri", "__file__": path}
    if ours and checksum == b"%10d" % crc32(saved, key):
        exec(marshal.loads(saved), engine)
    else:
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec")
        exec(code, engine)
        engine["save_bytecode"](cache, key, marshal.dumps(code))
    os._exit(engine["main"]())  # all is flushed, and tearing the interpreter down would only cost time


if __name__ == "__main__" and sys.argv[0] == "-c":
    run_cached(os.path.abspath(__file__))

# End of the loader


def save_bytecode(cache: str, key: int, saved: bytes) -> None:
    """Any trouble only means that the next call compiles too."""
    with suppress(OSError):
        os.makedirs(os.path.dirname(cache), 0o700, exist_ok=True)
        with open(f"{cache}.{os.getpid()}", "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(b"%10d" % crc32(saved, key) + saved)
        os.replace(file.name, cache)
        for other in os.scandir(os.path.dirname(cache)):  # left by projects that are gone
            if other.stat().st_mtime < time.time() - 30 * 86400:
                os.unlink(other)


import time
from _json import encode_basestring_ascii, make_encoder, make_scanner
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, lru_cache, partial
from itertools import (
    accumulate,
    chain,
    combinations,
    dropwhile,
    filterfalse,
    groupby,
    islice,
    product,
    takewhile,
    zip_longest,
)
from operator import attrgetter

TYPE_CHECKING = False
if TYPE_CHECKING:
    import json
    import re
    import subprocess
    from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
    from dataclasses import dataclass, field
    from typing import IO, Any, TypeVar, Union

    T = TypeVar("T")
else:

    class Lazy:
        """A module that is imported at its first use. These two would be a quarter of a quiet hook's cost."""

        def __init__(self, name: str) -> None:
            self.name = name

        def __getattr__(self, attribute: str) -> object:
            module = globals()[self.name] = __import__(self.name)
            return getattr(module, attribute)

    json, re = Lazy("json"), Lazy("re")

    def field(*, default_factory: type) -> partial[object]:
        return partial(default_factory)

    def dataclass(cls: type) -> type:
        """What is used of the standard decorator, whose import costs as much as a whole hook."""
        names = list(cls.__annotations__)
        defaults = {name: vars(cls)[name] for name in names if name in vars(cls)}
        factories = [name for name, value in defaults.items() if isinstance(value, partial)]
        if names[len(names) - len(defaults) :] != list(defaults):
            raise TypeError(f"in {cls.__name__} a field without a default follows one that has one")
        if any(isinstance(value, (list, dict, set)) for value in defaults.values()):
            raise ValueError(f"{cls.__name__} has a mutable default: use default_factory")
        every = set(names)

        def initialise(self: object, *values: object, **named: object) -> None:
            given = dict(zip(names, values), **named)
            state = vars(self)
            state.update(defaults)
            for name in factories:
                state[name] = defaults[name]()
            state.update(given)
            if state.keys() != every or len(given) != len(values) + len(named):
                raise TypeError(f"{cls.__name__} takes {', '.join(names)}, each at most once")

        cls.__init__ = initialise
        return cls


__all__ = ["main"]
__version__ = "4.2.0"

# ======================================================================================================================
# Settings: defaults, limits, the one error class
# ======================================================================================================================

ENGINE = "bimri-engine.py"
PROTOCOL = "BIMRI-PROTOCOL.md"
HOT = "bimri.md"
RULES = ".bimri/rules.md"
LOGS = ".bimri/log"
SHARED = ".bimri/shared"
TEAM_STATE = f"{SHARED}/state.json"
CONVERTED = f"{SHARED}/before-4.2"  # the files that git tracked of a store that an earlier release shared
ARCHIVE = ".bimri/archive"
INBOX = ".bimri/inbox"
CONSUMED = f"{ARCHIVE}/inbox"
BACKUPS = ".bimri/backups"
UNMASKED = f"{BACKUPS}/unmasked.md"
LOCAL = ".bimri/local"
STATE = ".bimri/state.json"
STORE_ID = ".bimri/id"
INDEX = ".bimri/index.tsv"
MIGRATED = f"{LOGS}/R000-migrated.md"
LOCK = f"{LOCAL}/lock"
LEDGER = f"{LOCAL}/ledger.json"
SESSIONS = f"{LOCAL}/sessions"
HOOK_ERRORS = f"{LOCAL}/hook-errors.log"
DOUBTED = f"{LOCAL}/doubted.log"
CATALOG = f"{LOCAL}/catalog.sqlite"
REMINDED = "reminders.log"  # beside the captures


HOUR, DAY = 3600, 86400
NEVER = float("inf")
MAX_ENTRY = 64 * 1024  # bytes
MAX_HOT = 4 * 1024 * 1024
MAX_PAYLOAD = 16 * 1024 * 1024
MAX_QUERY = 2000  # characters
MAX_RESULTS = 100
MAX_HEADLINE = 160
MAX_BRIEF = 9000  # past 10,000 UTF-16 units, or bytes in Codex, a client shows the model only a fragment
MAX_SHOWN = 200  # lines of one tier that are labelled; a brief has room for far fewer
MAX_SKELETON = 2000  # bytes
KEPT_BACKUPS = 50
FAILURE_STREAK = 3
HANDOFFS = 3  # unfinished runs in one brief

OUTCOMES = ("success", "partial", "overflow", "fail", "unrecorded")
FAILURES = ("overflow", "fail")
KINDS = ("decision", "fact", "pref", "rule")
STATUSES = ("active", "watch", "closed", "decision")
USES = ("used", "worked", "failed")
SCOPES = ("when", "in", "before")
RULE = 4  # what a rule has in place of a tier
HALF_LIVES = {"episodic": 7, "procedural": 45, "semantic": 90}  # days
PERIODS = {"interactive": 0, "daily_cron": DAY, "hourly_cron": HOUR}
PYTHON = r"[\w./:\\~-]+(?: -[\w.]+)?"  # a command such as `py -3`, and nothing that a shell would act on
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


@dataclass
class Settings:
    bimri_version: str = "4.0"
    project_id: str = "my-project"
    cadence_class: str = "interactive"
    maintenance_mode: str = "warn"
    prune_policy: str = "archive_only"
    tier1_max: int = 12
    tier2_max: int = 20
    tier2_hard: int = 26
    tier3_max: int = 8
    flag_threshold: float = 0.5
    auto_archive_threshold: float = 0.2
    recency_weight: float = 0.03
    use_weight: float = 0.03
    harvest_hours: float = 1.0
    merge_hours: float = 12.0
    refine_hours: float = 24.0
    consolidate_hours: float = 72.0
    distil_hours: float = 144.0
    exclude: list[str] = field(default_factory=list)
    shared: bool = False
    capture: bool = True
    reminders: bool = True
    enabled: bool = True
    python: str = "python3"

    def interval(self, stage: str) -> float:
        return float(getattr(self, f"{stage}_hours") * HOUR)


UNWRITTEN = ("shared", "capture", "reminders", "enabled", "python")  # a new state.json leaves these out
SWITCHES = ("capture", "reminders", "enabled")  # whoever says off wins
CAUTIOUS = {"capture": False, "enabled": False}  # what stands in for a bad value, where the default is less private
DEFAULTS = {name: value for name, value in vars(Settings()).items() if name not in UNWRITTEN}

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
RULES_TEMPLATE = """\
# BIMRI Rules

<!-- One line per rule; edit freely. Each comes back when it applies, or is listed in the brief. -->
<!-- [Rnnn-Enn] [I:1..5] [when: words; more words] [in: glob] [before: command] sentence -->

"""
TIER_NAMES = {1: "Core Intelligence", 2: "Active Context", 3: "Pattern Recognition"}


class Refusal(Exception):
    """What went wrong, where, and what to do. The status is 1, or 2 for a mistake in the command line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Problem:
    """Something in a file that needs a person. The brief, `status` and `doctor` all report these."""

    path: str
    line: int
    problem: str
    fix: str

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
    if isinstance(value, str) and any(default in words for words in CHOICES.values()):
        return value.strip().lower()
    return value


def is_list_of_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def broken_rule(name: str, value: Any, settings: Settings) -> str:
    """What a setting must be, if `value` is not that; otherwise nothing."""
    kind = type(getattr(settings, name))
    if name in CHOICES and value not in CHOICES[name]:
        return "one of " + ", ".join(CHOICES[name])
    if kind is bool and type(value) is not bool:
        return "true or false"
    if kind is int and not (type(value) is int and value > 0):
        return "a whole number above 0"
    if kind is float and not (type(value) in (int, float) and 0 <= value < 1e9):
        return "a number, 0 or more"
    if kind is list and not is_list_of_strings(value):
        return "a list of globs"
    if name == "python" and value != settings.python and not re.fullmatch(PYTHON, str(value)):
        return "a command such as python3"
    if name == "tier2_hard" and value < settings.tier2_max:
        return "at least tier2_max"
    return ""


def read_settings(state: dict[str, Any], text: str) -> tuple[Settings, list[Problem]]:
    """The settings in force, and the bad ones. For those the default stands in, or else the more private value."""
    settings = Settings()
    problems = []
    for name, default in list(vars(settings).items()):
        value = as_meant(state.get(name, default), default)
        if rule := broken_rule(name, value, settings):
            problem = f"{name} is {json.dumps(value)[:40]}"
            problems.append(Problem(STATE, line_of(text, name), problem, f"make it {rule}"))
            value = CAUTIOUS.get(name, default)
        setattr(settings, name, value)
    settings.tier2_hard = max(settings.tier2_hard, settings.tier2_max)
    return settings, problems


# ======================================================================================================================
# Grammar: text to records and back; masking; search terms
# ======================================================================================================================

# ---- Plain text and time

ISO_DATE = r"\d{4}-\d\d-\d\d"
PERCENT_CODE = "%(00[0-9A-F]{2}|1680|200[0-9A]|202[89F]|205F|3000)"  # of a sign or a space; any other % is as typed
SPANS = {"h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape").removeprefix("\ufeff")


def encode(text: str, like: bytes = b"") -> bytes:
    """The bytes of `text`, with a byte order mark if `like` has one."""
    return text.encode("utf-8-sig" if like.startswith(b"\xef\xbb\xbf") else "utf-8", "surrogateescape")


def fingerprint(data: str | bytes) -> str:
    return f"{crc32(encode(data) if isinstance(data, str) else data):08x}"


def newline_of(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def is_misencoded(text: str) -> bool:
    """Whether a file is not UTF-8 with LF or CRLF line ends."""
    return "\0" in text or "\r" in text and "\n" not in text


def whole_characters(text: str) -> str:
    """`text` with a question mark for each stray byte or half of a character, which JSON can spell."""
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    return " ".join(text.split())


def clip(text: str, limit: int) -> str:
    """One line of at most `limit` characters, cut between words where that costs little."""
    text = one_line(text)
    if len(text) <= limit:
        return text
    space = text.rfind(" ", limit * 3 // 4, limit)
    return text[: space if space > 0 else limit - 1] + "…"


def clip_bytes(text: str, limit: int) -> str:
    data = encode(text)
    if len(data) <= limit:
        return text
    return data[: limit - 3].decode(errors="ignore") + "…"


def both_ends(text: str, size: int) -> str:
    """A long text without its middle."""
    if len(text) <= 2 * size:
        return text
    return text[:size] + "\n" + text[-size:]


def unique(items: Iterable[T]) -> list[T]:
    """Each item once, in the order in which they first come."""
    return list(dict.fromkeys(items))


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def present(*texts: str) -> list[str]:
    """Those of the texts that are not empty."""
    return [text for text in texts if text]


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("s" if count != 1 else "")


def count_in(text: str) -> int:
    """A number as it is stored. One that is damaged counts nothing."""
    digits = text[:9]
    return int(digits) if digits.isdecimal() else 0


def percent_coded(text: str, signs: str) -> str:
    return text.translate({ord(sign): f"%{ord(sign):04X}" for sign in signs})


def quote(name: str) -> str:
    """A path or branch as one word that can stand in a field, a tag or a comment."""
    return percent_coded(name, ",;[]@%*`>" + "".join(filter(str.isspace, name)))


def unquote(word: str) -> str:
    if "%" not in word:
        return word
    return re.sub(PERCENT_CODE, lambda match: chr(int(match[1], 16)), word)


def parse_time(text: str, local: bool = False) -> float | None:
    """Seconds since the epoch for an ISO 8601 date or time. Unless it names a zone, it is UTC, or `local`."""
    if not text:
        return None
    from _datetime import datetime, timezone  # type: ignore[import-not-found]  # `datetime` first loads a slow twin

    text = text.strip().upper().replace("Z", "+00:00")
    if "." in text or "," in text:
        text = re.sub(r"(?<=:\d\d)[.,]\d+", "", text)
    with suppress(ValueError, OverflowError, OSError):
        moment = datetime.fromisoformat(text)
        if not local:
            moment = moment.replace(tzinfo=moment.tzinfo or timezone.utc)
        seconds: float = moment.timestamp()
        if 0 <= seconds < 3e10:
            return seconds
    return None


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def iso_date(seconds: float) -> str:
    return iso_time(seconds)[:10]


def local_time(seconds: float) -> str:
    """The time with its offset, so that it opens with the day that the person saw."""
    moment = time.localtime(seconds)
    if not moment.tm_gmtoff:
        return iso_time(seconds)
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S%z", moment)
    return f"{stamp[:-2]}:{stamp[-2:]}"


def local_date(seconds: float) -> str:
    return local_time(seconds)[:10]


def dates_in(text: str) -> list[str]:
    if "20" not in text:
        return []
    return re.findall(r"(?<![\w/.-])20\d\d-[01]\d-[0-3]\d(?![\d-])", text)


def parse_when(text: str, now: float, end_of_day: bool = False) -> float:
    """A date as typed in a flag: a bare one is the person's own day. 01/02/2026 and 3m are ambiguous, so refused."""
    text = text.strip()
    if span := re.fullmatch(r"(\d{1,4}) ?([hdwy])", text.lower()):
        return max(0.0, now - int(span[1]) * SPANS[span[2]])
    bare = bool(re.fullmatch(ISO_DATE, text))
    moment = parse_time(text, local=bare)
    if bare and end_of_day:
        moment = parse_time(f"{text}T23:59:59", local=True)
    if moment is None or not re.match(ISO_DATE, text):
        raise Refusal(f"{text!r} is not a clear date. Write 2026-06-10, 2026-06-10T09:00:00Z, 12h, 3d, 2w or 1y.", 2)
    return moment


# ---- Masking. A rule is some triggers and a pattern, which is compiled only once a trigger occurs. Group 1 stays.
# Every pattern either consumes what it scans or looks a bounded way ahead, so the time is linear.

MASK = "<redacted>"

# Known formats. Their triggers are sought in the text as it is.
WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[23]\w)|(?<=\[m)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"  # or an escape's end
KEY_REST = r"(?=[\w-]{0,60}[\dA-Z])[\w-]{16,}(?:\.(?=[\w-]{0,20}\d)[\w-]{6,})*"
PEM_GAP = r"(?:(?!-----|<redacted>).){0,160}?"  # line ends, quotes, line numbers, an encrypted key's headers
PEM_LINE = r"(?=[A-Za-z+/]{0,31}\d)(?=[a-z\d+/]{0,31}[A-Z])[A-Za-z\d+/=]{32,}"
KEY_RULES = (
    (
        "PRIVATE",
        rf"(?s)()-----BEGIN [A-Z ]{{0,30}}PRIVATE KEY(?: BLOCK)?-*(?:{PEM_GAP}{PEM_LINE})+"
        rf"(?:{PEM_GAP}-----END [A-Z ]{{0,40}}-----)?",
    ),
    ("eyJ", rf"(){WORD_START}eyJ[\w-]{{8,}}\.[\w-]{{8,}}(?:\.[\w-]+)+"),
    ("sk-", rf"(){WORD_START}sk-(?=[\w-]{{0,40}}[^\W_]{{12}}){KEY_REST}"),
    ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ whsec_", rf"()(?:gh[pousr]|github_pat|whsec)_{KEY_REST}"),
    ("k_live_ k_test_ sb_secret_", r"()(?:[sr]k_live|[sr]k_test|sb_secret)_[^\W_]{12}[\w-]*"),
    ("npm_ hf_ gsk_ shpat_ dop_v1_ lin_api_ xai-", r"()(?:(?:npm|hf|gsk|shpat|dop_v1|lin_api)_|xai-)[^\W_]{30,}"),
    ("xox xapp- glpat- pypi-Ag AIza GOCSPX-", rf"()(?:xox[a-z]-|xapp-|glpat-|pypi-Ag|AIza|GOCSPX-){KEY_REST}"),
    ("ya29. hvs. SG.", rf"(){WORD_START}(?:ya29|hvs|SG)\.{KEY_REST}"),
    ("sig=", r"([?&]sig=)[\w%+/=]{40,}"),
    ("AKIA ASIA", r"()A[KS]IA[A-Z\d]{16,}"),
    ("hooks.slack /api/webhooks/", r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]{20,}"),
    (
        "://",
        r"""(://[^\s:/@\[<"']{0,200}:)"""
        r"(?!\d+[/?#,;)]|[$%]?[{(*]|\$[A-Z_]+@|(?:pass|password|PASSWORD)@)"  # a port or a placeholder
        r"""(?:(?!://)[^\s"'`<>])+(?=@(?!sha256:))""",
    ),
)

# Guesses. Their triggers are sought in the text's outline, where `"API_KEY" = ` reads `apikey:`.
OUTLINE_SIGNS = bytes.maketrans(b"=>", b"::")
OUTLINE_DROPS = b" \t\r\n\"'`*\\],_"
PASSWORD_WORDS = (
    "密码|密碼|口令|パスワード|비밀번호|패스워드|암호|[Пп]ароль|ПАРОЛЬ|"
    "passwort|kennwort|contrase[ñÑn]a|senha|mot de passe|palavra-passe"
)
PASSWORD_TRIGGERS = (
    "密码 密碼 口令 パスワード 비밀번호 패스워드 암호 пароль passwort kennwort contrase senha motdepasse palavra-passe"
)
PASSWORD_NAME = (
    rf"(?:_PASS|(?i:passw(?:or)?d|passphrase|[_;]pwd|secret(?:_?key)?|{PASSWORD_WORDS}"
    r"|(?:db|smtp|mail|admin|user|root|sql|redis|auth|become|ssh)[_-]?pass))"
)
TOKEN_NAME = (
    r"(?i:token|令牌|密钥"
    r"|(?:api|access|secret|private|account|signing|encryption|master|subscription)[ _-]?key(?:_base)?)"
)
PADDING = r"(?:[ \t*`]|\\t|(?:\x1b|\\u001b|\\x1b|\\033)?\[[\d;]{0,12}m){0,24}"  # blanks, Markdown, colour codes
ASSIGNED = (
    rf"""(?:\\{{0,3}}["']\]?)?{PADDING}"""
    r"(?::? ?(?i:&?(?:secret)?str(?:ing)?(?: \| none|\?)?|bytes|(?:optional|final)\[str\]) ?="  # with a type
    r"""|,?\s{0,24}"?value"?[:=]"""  # in a field of its own
    r"|>(?=[^<\s]{1,200}</)"  # in XML
    rf"""|=>|:=|[:=]|：){PADDING}(?:b?\\{{0,3}}["'])?"""
)
NO_SECRET = (
    r"""(?![\s<>\[{()*=,;:|\\"'`\x1b]|b\\*["']|[#%$][{(]|\$[A-Za-z_:]{1,60}\b|%\w{1,60}%|\.\.\.|xxx"""  # a placeholder
    r"|(?i:your|example|(?:none|null|true|false|string|required|bearer|invalid)\b|password |1password)"  # a plain word
    r"|(?i:sha-?\d|[her]s256\b|argon2|base64|pbkdf2|oauth2)"  # a method
    r"|(?:\d{1,5}[+-]?[a-z]{0,12}|\d{4}-\d\d-\d\d|\d\d?-\d\d\d?)(?![\w!@#$%-])"  # an amount or a date
    r"|[A-Z][A-Z\d]{1,20}(?:_[A-Z\d]{1,12}){1,8}\b|[~.]{0,2}/[a-z.]{2,20}/|[a-z]{2,8}://|arn:"  # where it is kept
    r"""|(?<!["'])(?:[a-z_]{2,40}\d{0,3}|z|[A-Z][a-z]{2,20})(?:[A-Z][a-z]{1,20}){0,6}"""  # code: a name, and then
    r"(?:[(\[]|(?:\??\.|::|->)[A-Za-z_]{2})"  # a call, an index or a member
    r"""|(?<!["'])(?:[a-z]{1,20}(?:_[a-z]{1,20}|[A-Z][a-z]{1,20}){1,6}\d?|password|secret)(?![\w!@#$%-]))"""  # a name
)
LIKE_PASSWORD = r"""(?:(?<=["'>])|(?<=\w=)|(?=[!-;=?-~]{0,40}(?:\d|[!@#$%^&]\w)))"""
LIKE_TOKEN = (
    r"(?=[\w+/.~:|-]{0,60}(?:\d[A-Za-z]{1,12}\d|[A-Za-z]{3}\d{3}|\d{8}|(?:[a-z][A-Z]{2}\w{0,9}){2}|[^\W_]{24}))"
)
LIKE_NO_WORD = r"(?=[^\s,/]{0,30}[a-z])(?=[^\s,/]{0,30}[A-Z])(?=[\w!@#$%&]{1,30}\d[\w!@#$%&])(?=[\w!@#$%&]{8})"
LIKE_RANDOM = r"(?=[\w-]{0,30}[a-z]\d?[A-Z])(?=[\w-]{0,30}\d[A-Za-z]{1,9}\d)(?=[\w-]{0,12}[^\W_]{16})"
BESIDE = (
    r"(?: (?:is|was|to|now|ist|lautet|est|es|é|(?:for|of|on)(?: [\w.-]{1,30}){1,2}"
    r"|(?:für|de|del|du|do|da|[а-я]{2,20})(?: [^\s:]{1,30}){0,2}(?: ?:| (?:ist|lautet|est|es|é|—))))?"
    r"""(?:[ :=|,("'`*]|[：是为為は는은—「«„“\xa0\u202f]){1,6}"""
)
PASSWORD_FLAG = r"""(?:mysql.{0,80}? -p|(?:sshpass|docker login).{0,80}? -p |redis-cli.{0,80}? -a )["']?"""
VALUE = (
    r"""(?:(?<=\\")[^"\n]{4,}?(?=\\{1,3}")|(?<=[^\\]")(?:\\.|[^"\\\n]){4,}(?=")|(?<=')[^'\n]{4,}(?=')"""  # quoted
    r"""|(?:(?!["'`\\]|</|<redacted>|[;&,]\w{1,30}=)[!-~¡-ÿ]){4,}(?<![.,;:)\]}»]))"""  # or bare
)
GUESS_RULES = (
    (
        f"password: passwd: passphrase: pass: pwd: secret: secretkey: passwordstr {PASSWORD_TRIGGERS} [0m [39m value:",
        rf"({PASSWORD_NAME}{ASSIGNED}){NO_SECRET}{LIKE_PASSWORD}{VALUE}",
    ),
    (
        "token: apikey: accesskey: secretkey: privatekey: accountkey: signingkey: encryptionkey: masterkey: -key: "
        "keybase: tokenstr keystring: 令牌 密钥 [0m [39m value:",
        rf"({TOKEN_NAME}{ASSIGNED}){NO_SECRET}{LIKE_TOKEN}{VALUE}",
    ),
    (
        "--passw --token --api-key",
        rf"""(--(?:passw(?:or)?d|token|api-key) ["']?){NO_SECRET}(?=\w[!-~]{{0,40}}\d)(?=\S{{6}}){VALUE}""",
    ),
    (  # Where nothing assigns the value, or the name is a common word, the value must be plainly no word.
        f"passw pwd: secretis {PASSWORD_TRIGGERS} sshpass mysql dockerlogin redis-cli",
        rf"((?i:passw(?:or)?d|pwd|secret|{PASSWORD_WORDS}){BESIDE}|{PASSWORD_FLAG}){NO_SECRET}{LIKE_NO_WORD}{VALUE}",
    ),
    (
        "key: apikey keyis tokenis tokenfor session: sessionid: トークン",
        rf"((?i:key|token|session(?:_?id)?|トークン){BESIDE}){LIKE_RANDOM}[\w+/=-]+",
    ),
    ("secretaccesskey", r"((?i:secret_access_key) +)[A-Za-z\d+/]{40}\b"),
    ("cookie:", r"((?i:cookie: [^\n]{0,200}?sess(?:ion)?_?(?:id)?=))[\w.%+/-]{16,}"),
    ("bearer", rf"""((?i:bearer)[ \t`"']{{1,8}}){NO_SECRET}{LIKE_TOKEN}{VALUE}"""),
    ("authorization:", r"((?i:authorization\W{1,8}(?:basic|token)) )(?=[\w+/]{1,40}[\dA-Z])[\w+/=-]{8,}"),
    ("curl", rf"""((?: -u| --user) ["']?[\w.@-]{{1,80}}:)(?!pass(?:word)?\b){NO_SECRET}{VALUE}"""),
)

PRIVATE_OPEN = r"<\s*private(?:\s+\w+=[^<>]*|\s*)>"
PRIVATE_PIECE = rf"(?i)(?P<open>{PRIVATE_OPEN})|(?P<close><\s*/\s*private\s*>)|`</private>`|[^<`]+|."
PRIVATE_UNCLOSED = (
    rf"""(?is)(?!(?<=[`"']){PRIVATE_OPEN}[`"']){PRIVATE_OPEN}"""  # unless it is in quotes,
    r"(?! (?:tag|span|block|marker|element|section)s?\b).*"  # or is spoken of
)


def apply_rules(rules: tuple[tuple[str, str], ...], text: str, outline: str) -> str:
    """`text` with a mask for what each rule finds, of those that have a trigger in `outline`."""
    for triggers, pattern in rules:
        for trigger in triggers.split():
            if trigger in outline:
                text = re.sub(pattern, rf"\1{MASK}", text, flags=re.ASCII)
                break
    return text


def mask_private(text: str) -> str:
    """`text` without its <private> spans. A tag that is never closed hides the rest, unless it is only mentioned."""
    kept: list[str] = []
    opened: list[int] = []  # where in `kept` each span that is still open starts
    for piece in re.finditer(PRIVATE_PIECE, text):
        if piece["open"]:
            opened.append(len(kept))
        kept.append(piece[0])
        if piece["close"] and opened:
            kept[opened.pop() :] = [MASK]
    return re.sub(PRIVATE_UNCLOSED, MASK, "".join(kept))


def mask_keys(text: str) -> str:
    """`text` without the credentials that their format gives away."""
    return apply_rules(KEY_RULES, text, text)


def mask(text: str, guess: bool = True) -> str:
    """`text` without private spans, known keys and, with `guess`, values that their name marks as secret.

    Always mask before clipping: half a key matches no pattern.
    """
    lowered = text.lower().encode(errors="replace")
    outline = lowered.translate(OUTLINE_SIGNS, OUTLINE_DROPS).decode()
    if "<private" in outline:
        text = mask_private(text)
    text = mask_keys(text)
    if guess:
        text = apply_rules(GUESS_RULES, text, outline)
    return text


# ---- Stored text is data

CONTROL_CODES = [*range(9), *range(11, 32), *range(127, 160), 0x2028, 0x2029]  # all but tab and line feed
CONTROLS = dict.fromkeys(CONTROL_CODES, " ")
COLOUR_CODE = r"\x1b\[[0-9;?]{0,30}[A-Za-z]"
MARKER = r"(?i)={2,}(?= *(?:END|BIMRI))|(?<=JUDGMENT) (?=NEEDED)|<(?=/?(?:system-reminder|hook_context))"
DEFUSED = {"=": "= =", " ": "-", "<": "‹"}  # by the first character of what MARKER finds
OUR_LINE = (  # a later line of a text that opens as a line of ours might
    r"\n(?=[^\w\n]|\d|[RP]\d|(?i:bimri|from |source|tags|evidence|falsify|outcome|about|history|related|tier|last run"
    r"|earlier run|judgment|journaled in|personal|complete|hot memory|pass --run|settle|python))"
)


def presentable(text: str, guess: bool = True) -> str:
    """`text` made fit for a terminal, a cache or JSON: masked, with no control codes or stray bytes."""
    if "\x1b" in text:
        text = re.sub(COLOUR_CODE, "", text)
    if not text.isprintable():
        text = whole_characters(text.translate(CONTROLS))
    return mask(text, guess)


def defuse(text: str) -> str:
    """What every view does to stored text, so that none can pass for a marker of ours or of the client's."""
    lowered = text.lower()
    if "==" in text or "</" in text or any(word in lowered for word in ("judgment", "<system", "<hook")):
        text = re.sub(MARKER, lambda match: DEFUSED[match[0][0]], text)
    if "\n" in text:
        text = re.sub(OUR_LINE, "\n  ", text)
    return text


def excerpt(text: str, limit: int, guess: bool = True) -> str:
    """Stored text as one line of a view. Masking comes before the cut: half a key matches no pattern."""
    return defuse(clip(presentable(text, guess), limit))


def cite(id: str, text: str, limit: int = 110) -> str:
    return f'{excerpt(id, 200)} "{excerpt(text, limit)}"'


# ---- IDs

ID = r"([RPrp])(\d{1,9})([a-zA-Z][a-zA-Z0-9]{3})?(?:-([ECec])(\d{1,9}))?"


@lru_cache(1024)
def parse_id(text: str) -> str:
    """The ID that `text` spells, in its usual form, or nothing."""
    match = re.fullmatch(ID, text.strip())
    if not match:
        return ""
    letter, number, suffix, part, serial = match.groups("")
    head = f"{letter.upper()}{int(number):03}{suffix.lower()}"
    if not part:
        return head
    return f"{head}-{part.upper()}{int(serial):02}"


def kind_of(id: str) -> str:
    """A `run` (R047), `entry` (R047-E02), `capture` (R047-C01) or `pattern` (P003); a `note`, for a file's path."""
    if not id:
        return ""
    if parse_id(id) != id:
        return "note"
    if id[0] == "P":
        return "pattern"
    return {"": "run", "E": "entry", "C": "capture"}[id.partition("-")[2][:1]]


def run_of(id: str) -> str:
    return id.partition("-")[0]


@lru_cache(4096)
def id_order(id: str) -> tuple[int, str, int]:
    """A sort key in which R1000 follows R999: the run's or pattern's number, its suffix, the entry's number."""
    head, _, part = id.partition("-")
    suffix = head[1:].lstrip("0123456789")
    digits = head[1 : len(head) - len(suffix)]
    if not digits or head[0] not in "RP":
        return 0, id, 0
    return count_in(digits), suffix, count_in(part[1:])


def number_of(id: str) -> int:
    return id_order(id)[0]


def serial_of(id: str) -> int:
    return id_order(id)[2]


def suffix_of(id: str) -> str:
    return id_order(id)[1]


def split_list(text: str) -> list[str]:
    return unique(text.replace(",", " ").replace(";", " ").split())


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
PROPERTIES = ("key", "type", "about", "kind", "restored", "masking")  # ride in the tags, as key:pkg-manager
OLD_FIELDS = {"ttl", "weight", "created", "session", "lastused", "lastsession"}
HOT_FIELDS = {"id", "i", "status", "f", "l", "tags", "obs", "ev", *SCOPES, *OLD_FIELDS}
ON_AN_ID = ("stands", "redacted", "counted", *USES)  # the records that tell what became of an entry
MARKERS = {"id", "outcome", "closed", "notes", "capture", "miss", "settled", *ON_AN_ID}
LOG_FIELDS = {
    "at", "key", "rev", "valid", "type", "about", "supersedes", "blocked", "ids", "as", "tier", "left", "auto",
    *HOT_FIELDS, *MARKERS,
}  # fmt: skip
# Bookkeeping is written as remarks, which are comments of one line, so that a log reads as a journal.
REMARK_FIELDS = {
    "for", "on", "anchors", "after", "source", "masking", "repeats", "author", "job",
    "began", "ended", "latest", "cause", "did", "erased", "forgot", "done", "holds",
}  # fmt: skip
TIER_WORDS = {
    "1": 1, "i": 1, "one": 1,
    "2": 2, "ii": 2, "two": 2,
    "3": 3, "iii": 3, "three": 3,
}  # fmt: skip
OUTCOME_WORDS = {**{word: word for word in OUTCOMES}, "failed": "fail", "failure": "fail"}
STATUS_WORDS = {
    **{word: word for word in (*KINDS, *STATUSES, "emerging", "developing", "established")},
    "done": "closed", "completed": "closed", "resolved": "closed", "archived": "closed",
    "promoted": "decision", "preference": "pref",
}  # fmt: skip


def name_field(body: str, names: Collection[str], seen: dict[str, str]) -> tuple[str, str]:
    """The name and value of the text between two brackets. Nothing, where that is no field but text."""
    label, colon, value = body.partition(":" if ":" in body else "=")
    label = label.strip().lower()
    name = ALIASES.get(label, label)
    if name in names and name not in seen and (colon or label == "pattern"):
        return name, value.strip()
    if "id" not in seen and kind_of(parse_id(body)) in ("entry", "capture", "pattern"):
        return "id", parse_id(body)
    in_hot_line = names is HOT_FIELDS
    takes_status = "status" not in seen and (in_hot_line or "id" in seen)
    if takes_status and body.strip().lower() in STATUS_WORDS:
        return "status", label
    takes_tags = "tags" not in seen or label in ("locked", *PROPERTIES)
    if not (in_hot_line and takes_tags):
        return "", ""
    tags = f"{seen.get('tags', '')},{body}"
    return "tags", re.sub(": +", ":", tags)


def unformatted(line: str) -> str:
    """Some Markdown editors save a backslash before each bracket and star. An escaped first bracket gives them away."""
    if not line.partition("[")[0].endswith("\\"):
        return line
    return re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", line)


def read_fields(line: str, names: Collection[str]) -> tuple[dict[str, str], str]:
    """A line's leading fields, in any order or decoration, and the text after them."""
    fields: dict[str, str] = {}
    line = unformatted(line)
    if not line.startswith("[") or line[2:3] == "]":  # a check box is no field
        line = re.sub(BULLET, "", line, count=1)
    at, pattern = 0, re.compile(FIELD)
    while match := pattern.match(line, at):
        body = match[1]
        if body.startswith(("*", "`")):  # only then, since a glob may end in stars
            body = body.strip("*`")
        name, value = name_field(body, names, fields)
        if not name:
            break
        fields[name] = value
        at = match.end()
    text = line[at:].lstrip("*_`:").lstrip()
    if is_like_a_field(text):
        text = text.removeprefix("\\")
    return fields, text


def is_like_a_field(text: str) -> bool:
    return "[" in text and bool(re.match(LIKE_A_FIELD, text))


def escape(text: str) -> str:
    """Keep text that opens with a bracket from being read as a field."""
    if is_like_a_field(text):
        return "\\" + text
    return text


def tier_heading(line: str) -> int:
    """The tier that a heading opens, or 0. Without decoration, `Tier 2: Active` is one and `Tier 2 is full` is not."""
    match = "tier" in line[:30].lower() and re.match(r"([\W_]*)(?:\d\. )?tier[\s_-]*(\w+)(.*)", line.lower())
    if not match:
        return 0
    before, number, after = match.groups()
    decorated = any(sign in before for sign in ("#", "**", "__", "=="))
    bare = not before and after.strip()[:1] in ":(–—-"
    if not decorated and not bare:
        return 0
    return TIER_WORDS.get(number.strip("_"), 0)


def hidden_lines(lines: Sequence[str], hot: bool) -> dict[int, str]:
    """The lines inside comments and fences, each with what opened it.

    An opener that never closes hides nothing: an agent that dies inside a code block must not swallow what is appended
    later. In a log only the first column counts, so the indented text of an entry can never open one.
    """
    lines = [line.strip() if hot else line.rstrip() for line in lines]
    hidden: dict[int, str] = {}
    searched = dict.fromkeys(OPENERS, -1)  # how far each kind is known to have no closer
    for start, line in enumerate(lines):
        if not line.startswith(OPENERS) or start in hidden:
            continue
        opener = next(filter(line.startswith, OPENERS))
        if start < searched[opener]:
            continue
        for end in range(start, len(lines)):
            later = lines[end]
            searched[opener] = end
            if opener == "<!--":
                abandoned, closed = later.startswith(opener), "-->" in later
            else:
                abandoned = later.startswith(SEAL) or hot and tier_heading(later) > 0
                closed = end > start and later.startswith(opener) and not later.strip("`~")
            if abandoned and end > start:
                break
            if closed:
                hidden.update(dict.fromkeys(range(start, end + 1), opener))
                break
    return hidden


def seal_for(log: str) -> str:
    """A line to put before the next record if something above it is unclosed, so that no later closer can hide it."""
    lines = log.rpartition(SEAL)[2].split("\n")
    opening = {number for number, line in enumerate(lines) if line.startswith(OPENERS)}
    if opening <= hidden_lines(lines, hot=False).keys():
        return ""
    return f"{SEAL}\n"


# ---- Logs

FORGOTTEN = "<forgotten>"


class Maskable:
    """A record, a line or a fact. Each keeps its properties in a way of its own, and gives them by name."""

    get: Callable[[str], str]

    @property
    def guess(self) -> bool:
        """Whether masking may guess at secrets in its text by their names."""
        return self.get("masking") != "verbatim"


class Record(Maskable):
    """A marker at the start of a log line, with its fields and text. Loose prose is a record of kind `prose`."""

    def __init__(self, fields: dict[str, str], text: str = "", line: int = 0) -> None:
        self.fields, self.text, self.line = fields, text, line
        self.kind = "id" if "id" in fields else next(iter(fields), "prose")
        self.value = fields.get(self.kind, "")

    @cached_property
    def id(self) -> str:
        return parse_id(self.value)

    def get(self, name: str) -> str:
        return self.fields.get(name, "")

    @property
    def is_marker(self) -> bool:
        """`[Closed: issue 12]` and `[Notes: see above]` are prose."""
        if self.kind in ("closed", "notes", "capture", *ON_AN_ID):
            return self.value.lstrip("RrPp")[:1].isdecimal()
        return self.kind in MARKERS

    def takes(self, line: str) -> bool:
        """Whether a line that follows belongs to it. Entries and prose go on even without an indent."""
        return line[:1] in ("", " ", "\t") or self.kind in ("id", "prose")

    @property
    def importance(self) -> int:
        return {"1": 1, "2": 2, "4": 4, "5": 5}.get(self.get("i")[:1], 3)

    def number(self, name: str) -> int:
        return count_in(self.get(name))

    def render(self) -> str:
        """Continuation lines are indented, so that nothing in the text can pass for a marker."""
        head, remark = "", ""
        for name, value in self.fields.items():
            if value and name in REMARK_FIELDS:
                remark += f"[{name.upper()}:{value}] "
            elif value:
                head += f"[{name.upper()}:{value}] "
        if self.kind in REMARK_FIELDS:
            said = escape(one_line(self.text))
            if "-->" in said:
                said = re.sub("(?<!-)-+>", "->", said)  # an arrow of any length would end the comment
            return f"<!-- {remark}{said}".rstrip() + " -->\n"
        line = (head + escape(self.text)).rstrip().replace("\n", "\n  ") + "\n"
        if remark:
            line += f"<!-- [FOR:{self.value}] {remark}-->\n"
        return line


def render_records(records: Iterable[Record]) -> str:
    return "".join(record.render() for record in records)


def read_records(text: str) -> list[Record]:
    """Every record of a log, or of a file in an old format. Lines that follow a marker belong to it."""
    lines = text.split("\n")
    hidden = hidden_lines(lines, hot=False)
    bodies: dict[Record, list[str]] = {}
    latest: dict[str, Record] = {}  # what a remark can be for
    above = None  # the record that the next line may belong to
    for number, line in enumerate(lines):
        line = line.rstrip("\r")
        commented = hidden.get(number) == "<!--"
        fields: dict[str, str] = {}
        if commented and line.startswith("<!-- [") and line.endswith("-->"):
            fields, rest = read_fields(line[5:-3], REMARK_FIELDS)
        elif "[" in line and number not in hidden and not line[0].isspace():
            fields, rest = read_fields(line, LOG_FIELDS)
        record = Record(fields, "", number + 1)
        if record.kind == "for" and record.value in latest:
            latest[fields.pop("for")].fields.update(fields)
        elif record.is_marker or record.kind in REMARK_FIELDS:
            above = latest[record.value] = record
            bodies[record] = [rest]
        elif commented or number not in hidden and line.startswith("#"):
            above = None
        elif above and above.takes(line):
            bodies[above].append(line.removeprefix("  "))
        elif line.strip():
            above = Record({}, "", number + 1)
            bodies[above] = [line]
        if commented:
            above = None
    for record, body in bodies.items():
        record.text = "\n".join(body).strip()
    return list(bodies)


def split_blocks(text: str) -> list[str]:
    """A log or archive as it is written, cut before each line that is not indented."""
    return [block for block in re.split(r"(?m)^(?=\S)", text) if block]


TRUNKS = ("main", "master", "trunk", "develop")


@dataclass
class Position:
    """Where a checkout stood. A fresh branch has no commit of its own yet."""

    branch: str = ""
    commit: str = ""
    fresh: bool = False

    def render(self) -> str:
        if not self.branch and not self.commit:
            return ""
        place = f"{quote(self.branch)}@{self.commit}"
        if self.fresh:
            place += "@fresh"
        return place


def read_position(text: str) -> Position:
    branch, commit, *flags = f"{text}@".split("@")
    return Position(unquote(branch), commit if commit.isalnum() else "", "fresh" in flags)


class Log:
    """One run's log. A note run holds writes that had no run of their own, and counts for nothing."""

    def __init__(self, run: str, text: str) -> None:
        self.run = run
        self.records = read_records(whole_characters(text))  # SQLite takes no stray bytes
        started = cadence = ""
        if header := re.search(r"Run R\w+ *\|([^|\n]*)(?:\| *(\w+))?", text[:200]):
            started, cadence = header.groups("")
        self.cadence = cadence.lower()
        self.started = self.ended = parse_time(started) or 0.0
        self.is_note = self.cadence == "note"
        self.entries = [record for record in self.all("id") if record.id]
        self.closed = False
        self.outcome = self.why = ""
        self.stamped = True  # the outcome is the engine's, not the agent's
        self.went_on = False  # something was journaled after the agent's outcome
        for record in self.records:
            if record.kind == "closed":
                self.closed = True
                self.ended = parse_time("".join(record.value.split()[1:2])) or self.started
            elif record.kind == "id":
                self.went_on = not self.stamped
            elif record.kind == "outcome" and record.value.lower() in OUTCOME_WORDS:
                self.take_outcome(record)
        if self.closed and not self.outcome:
            self.outcome = "unrecorded"

    def take_outcome(self, record: Record) -> None:
        """The agent's own word beats any stamp, but one that says why it overrules it."""
        why, stamps = re.subn(r",? ?stamped by R\w+\.?$", "", record.text)
        if self.stamped or not stamps or record.get("as") == "overruling":
            self.outcome = OUTCOME_WORDS[record.value.lower()]
            self.why, self.stamped, self.went_on = why, bool(stamps), False

    def all(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    def last(self, kind: str) -> Record:
        return (self.all(kind) or [Record({})])[-1]

    @property
    def reason(self) -> str:
        return ": ".join(present(self.why, self.last("cause").text))

    @property
    def position(self) -> Position:
        return read_position(self.last("ended").value or self.last("began").value)

    @property
    def workplace(self) -> Position:
        """Where its work lies: where it last journaled or else ended, and rather on a side branch than on the trunk."""
        began = self.last("began").value
        places = [read_position(entry.get("on") or began) for entry in self.entries[-1:]]
        if self.last("ended").value or not places:
            places.append(self.position)
        return min(places, key=lambda place: place.branch in TRUNKS)

    def captured(self, label: str) -> list[str]:
        lines = (line for record in self.all("capture") for line in record.text.split("\n"))
        return [line.removeprefix(f"{label}: ") for line in lines if line.startswith(f"{label}: ")]

    @property
    def did_work(self) -> bool:
        """Whether it journaled, closed an entry, changed a file or made a commit."""
        if self.all("id", "counted", "did", *USES):
            return True
        began, ended = read_position(self.last("began").value), self.position
        return began.branch == ended.branch and began.commit != ended.commit

    @property
    def state(self) -> str:
        return self.outcome if self.closed else "open"

    @property
    def went_well(self) -> bool:
        """By its agent's own word."""
        return self.outcome == "success" and not self.stamped

    @property
    def is_unfinished(self) -> bool:
        """Whether it ended short of success, and has something to tell the next run."""
        if self.outcome not in ("partial", *FAILURES):
            return False
        agent_gave_reason = bool(self.why) and not self.stamped
        died_with_capture = self.outcome == "overflow" and bool(self.all("capture"))
        return self.did_work or agent_gave_reason or died_with_capture

    @property
    def takes_up_work(self) -> bool:
        """Whether it has taken over from the unfinished runs before it."""
        recorded = self.outcome == "success" or not self.stamped
        return self.closed and recorded and self.did_work

    @property
    def is_idle(self) -> bool:
        return not self.did_work and not self.all("capture")


def log_header(run: str, started: float, cadence: str) -> str:
    return f"# Run {run} | {iso_time(started)} | {cadence}\n"


def log_path(run: str) -> str:
    return f"{LOGS}/{run}.md"


def log_name(path: str) -> str:
    """A shared file is named for its log, with a dot and a random part."""
    return path.rpartition("/")[2].partition(".")[0]


# ---- The hot file

POINTER = r" ?(?:--?>|→|⇒|=>|—>) ?[`*]*([\w./\\-]{0,60}log[/\\][\w-]{1,30}\.md)[`*]*$"
FALSIFY = r"(?is)(?:\||\n|(?<=\. ))[ *_]{0,4}falsif(?:y|ied)(?: if| by| when)?[*_]{0,2}:[*_]{0,2}"
LIST_ITEM = r"(?:[-*+•]|\d{1,3}[.)]) +(?=\S*\w)"
NO_TAGS = "general"  # the grammar has no empty tag field
ESTABLISHED = 6  # observations
LINE_HEADS = {  # by tier: what stands between a line's ID and its wording
    1: "[{status}] [{tags}] ",
    2: "[I:{i}] [{status}] [F:{f}] [L:{l}] [{tags}] ",
    3: "[{confidence}] [obs:{obs}] [ev:{ev}] ",
    RULE: "[I:{i}] ",
}


def split_items(text: str) -> list[str]:
    return present(*map(str.strip, text.split(";")))


def is_listed(scope: Container[str]) -> bool:
    """Whether the brief lists a rule, since neither a file nor a command brings it back."""
    return "in" not in scope and "before" not in scope


def read_scope(fields: dict[str, str]) -> dict[str, list[str]]:
    scope = {name: split_items(fields.get(name, "")) for name in SCOPES}
    return {name: list(map(unquote, items)) for name, items in scope.items() if items}


class Entry(Maskable):
    """One line of hot memory, or one rule."""

    def __init__(self, id: str, tier: int, text: str, status: str = "", importance: int = 3) -> None:
        self.id, self.tier, self.text, self.importance = id, tier, text, importance
        self.status = status or ("fact" if tier == 1 else "active")
        self.first = self.last = run_of(id)
        self.tags: list[str] = []
        self.pointer = self.falsify = ""
        self.evidence: list[str] = []
        self.scope: dict[str, list[str]] = {}
        self.observations = self.line = 0
        self.source = ""  # as it stands in a view

    def get(self, name: str) -> str:
        for tag in self.tags:
            if tag.lower().startswith(name + ":"):
                return tag.partition(":")[2]
        return ""

    def set(self, name: str, value: str) -> None:
        self.tags = [tag for tag in self.tags if not tag.lower().startswith(name + ":")]
        if value:
            self.tags.append(f"{name}:{value}")

    def add_tags(self, tags: Iterable[str]) -> None:
        self.tags = unique([*self.tags, *tags])

    def refresh(self, run: str) -> None:
        """Note that it mattered in `run`. A long-open run must not set the clock back."""
        self.last = max(self.last, run, key=id_order)

    @property
    def key(self) -> str:
        return self.get("key").lower()

    @property
    def runs(self) -> tuple[str, str]:
        """Its first run and the last in which it mattered. For a pattern, both are that of its latest evidence."""
        if self.tier == 3 and self.evidence:
            latest = run_of(self.evidence[-1])
            return latest, latest
        return self.first, self.last

    @property
    def statement(self) -> str:
        return ": ".join(present(self.key, self.text))

    @property
    def locked(self) -> bool:
        return "locked" in map(str.lower, self.tags)

    @property
    def confidence(self) -> str:
        if self.observations >= ESTABLISHED:
            return "established"
        return "developing" if self.observations >= 3 else "emerging"

    def render(self) -> str:
        fields = self.fields()
        tags = fields.pop("tags", "")
        if name_field(tags, HOT_FIELDS, {"id": "", "status": ""})[0] != "tags":  # `obs:x` would pass for a field
            tags = f"{NO_TAGS},{tags}"
        head = LINE_HEADS[self.tier].format(confidence=self.confidence, tags=tags, **fields)
        if self.tier == RULE:
            head += "".join(f"[{name}: {fields[name]}] " for name in self.scope)
            if tags != NO_TAGS:
                head += f"[{tags}] "
        line = f"[{self.id}] {head}{escape(self.wording)}"
        return " -> ".join(present(line, self.pointer))

    def copy(self) -> Entry:
        """Its lists are replaced and never changed, so the two can share them."""
        other = Entry(self.id, self.tier, self.text)
        vars(other).update(vars(self), source="")
        return other

    @property
    def wording(self) -> str:
        if self.tier != 3:
            return self.text
        return f"{self.text} | Falsify: {self.falsify or 'not stated'}"

    def fields(self) -> dict[str, str]:
        """All that its line says, besides the ID and the wording."""
        fields = {"tier": str(self.tier)}
        if self.tier == 3:
            return {**fields, "obs": str(self.observations), "ev": ",".join(self.evidence)}
        fields["tags"] = ",".join(tag for tag in self.tags if not tag.startswith("restored:")) or NO_TAGS
        if self.tier != RULE or self.status == "closed":
            fields["status"] = self.status
        if self.tier != 1:
            fields["i"] = str(self.importance)
        if self.tier == 2:
            fields.update(f=self.first, l=self.last)
        for name, items in self.scope.items():
            fields[name] = "; ".join(percent_coded(item, "%[];") for item in items)
        return fields

    @property
    def outline(self) -> str:
        """What two copies of a line share if they show the same decision."""
        return repr([self.wording, sorted({**self.fields(), "l": ""}.items())])

    def agrees_with(self, recorded: Entry) -> bool:
        """Whether a line of a view shows a recorded one. What a person typed there may have been masked since."""
        as_recorded = recorded.outline in (self.outline, self.masked().outline)
        return as_recorded and self.fields().get("l") == recorded.fields().get("l")

    def masked(self) -> Entry:
        line = self.copy()
        line.text, line.falsify = presentable(self.text, self.guess), presentable(self.falsify)
        line.tags = list(map(presentable, self.tags))
        return line


def read_pattern(entry: Entry, fields: dict[str, str], text: str) -> None:
    entry.evidence = [parse_id(item) or item for item in split_list(fields.get("ev", ""))]
    entry.observations = count_in(fields.get("obs", str(len(entry.evidence))))
    if restored := re.search(r" \(restored:(\d{1,6})\)$", text):
        text = text[: restored.start()]
        entry.set("restored", restored[1])
    claim, *conditions = re.split(FALSIFY, text)
    entry.text = one_line(claim)
    entry.falsify = one_line(" ".join(conditions))


def find_pointer(line: str) -> re.Match[str] | None:
    last_words = line[max(0, line.rfind(" ") - 5) :]
    return re.search(POINTER, last_words[-120:])


def build_entry(fields: dict[str, str], text: str, tier: int = 0) -> Entry:
    """The entry that these fields describe. Without a heading above it, its shape tells the tier."""
    id = parse_id(fields.get("id", ""))
    status = STATUS_WORDS.get(fields.get("status", "").lower(), "")
    if kind_of(id) not in ("entry", "pattern"):
        raise Refusal("it has no ID such as [R012-E01]")
    if fields.get("status") and not status:
        raise Refusal("its status is not one of " + ", ".join(unique(STATUSES + KINDS)))
    if fields.get("i", "3") not in ("1", "2", "3", "4", "5"):
        raise Refusal("its importance is not 1 to 5")
    if not fields.get("obs", "0").isdecimal():
        raise Refusal("its obs is not a number")
    scope = read_scope(fields)
    if kind_of(id) == "pattern":
        tier = 3
    elif scope:
        tier = RULE
    elif tier not in (1, 2, RULE):
        is_core = status in KINDS and fields.keys().isdisjoint(("i", "f", "l"))
        tier = 1 if is_core else 2
    if status not in ((*KINDS, "closed") if tier == 1 else STATUSES):
        status = ""

    def run_in(name: str) -> str:
        return run_of(parse_id("R" + fields.get(name, "").lstrip("Rr")))

    entry = Entry(id, tier, one_line(text), status, int(fields.get("i", 3)))
    entry.tags = [tag.lstrip("#") for tag in split_list(fields.get("tags", "")) if tag != NO_TAGS]
    entry.scope = scope
    entry.first = run_in("f") or entry.first
    entry.last = run_in("l") or entry.first
    if tier == 3:
        read_pattern(entry, fields, text)
    elif pointer := find_pointer(entry.text):
        entry.text = entry.text[: -len(pointer[0])]
        entry.pointer = pointer[1]
    if not entry.text:
        raise Refusal("it has no text")
    return entry


def read_entry(source: str, tier: int = 0) -> Entry:
    entry = build_entry(*read_fields(one_line(source), HOT_FIELDS), tier)
    entry.source = source
    return entry


def role_of(line: str, opener: str | None) -> str:
    """A line of the hot file is the `end`, `hidden` by what opened a comment or a fence, an `entry` or `plain`."""
    if opener == "<!--" and line.upper().lstrip(" \t<!-=*#").startswith("END BIMRI"):
        return "end"
    if opener:
        return "hidden"
    return "entry" if opens_entry(line) else "plain"


def opens_entry(line: str) -> bool:
    """A field, an ID or a list item does. An indented line needs an ID, or it may be the rest of the one above."""
    if not line.strip() or tier_heading(line) or line.startswith("# "):
        return False
    if line.startswith(("[R", "[P")) and "](" not in line:  # most lines, so worth a short cut
        return True
    if re.match(rf"\s*{BULLET}[*_`]*(?:\\?\[(?![^\]]*\]\()|[Rr]\d+\w*-[Ee]\d|P\d{{3}}\b)", line):
        return line[0] not in " \t" or "id" in read_fields(line.strip(), HOT_FIELDS)[0]
    return bool(re.match(LIST_ITEM, line))


def wraps(line: str, before: str) -> bool:
    """Whether a plain line goes on with the entry above it. A pointer ends its entry."""
    if not line.strip() or tier_heading(line) or find_pointer(one_line(before[-200:])):
        return False
    return not re.match(r"\s*(?:#+ |[-=*_`~]{3}|<!--)", line)


def hot_blocks(text: str) -> Iterator[tuple[int, str, str]]:
    """The hot file as (line number, role, text). An entry comes whole, however it is wrapped."""
    lines = re.split("(?<=\n)", text)
    hidden = hidden_lines(lines, hot=True)
    roles = [role_of(line, hidden.get(number)) for number, line in enumerate(lines)]
    start = 0
    while start < len(lines):
        end = start + 1
        while roles[start] == "entry" and end < len(lines):
            if roles[end] != "plain" or not wraps(lines[end], lines[end - 1]):
                break
            end += 1
        yield start + 1, roles[start], "".join(lines[start:end])
        start = end


def fault_in(name: str, text: str) -> Problem | None:
    """Why a view must be left alone, if it must."""
    if len(encode(text)) > MAX_HOT:
        return Problem(name, 1, "is over 4 MB, and is left alone", f"move the bulk of it to {INBOX}/")
    if is_misencoded(text):
        return Problem(name, 1, "is not UTF-8 with LF or CRLF line ends, and is left alone", "save it as that")
    for marker in ("\n<<<<<<<", "\n>>>>>>> "):
        if marker in "\n" + text:
            line = line_of("\n" + text, marker)
            return Problem(name, line, "has merge conflict markers, and is left alone", "resolve them")
    return None


@dataclass
class Stray:
    """A line of the hot file that looks like an entry, and cannot be read as one."""

    tier: int  # 0 outside the tiers
    source: str
    problem: Problem

    @property
    def bullet(self) -> str:
        """Its words, if it is a plain bullet in Tier 1 or 2, or a rule, and lacks only an ID."""
        item = re.match(rf"{LIST_ITEM}(?![*_`\\]*\[[^\]]*\](?!\()|[Rr]\d+\w*-[Ee]\d)|[-*+] \[ \] ", self.source)
        if self.tier == RULE and not item:
            item = re.match(rf"(?i)(?:{LIST_ITEM})?(?=\[(?:i|when|in|before):)", self.source)
        if not item or self.tier not in (1, 2, RULE):
            return ""
        return one_line(self.source[item.end() :])


class Hot:
    """A view as text and entries, in order. A number in `parts` marks where a tier's new lines go; 0, new tiers."""

    def __init__(self, text: str, name: str = HOT) -> None:
        self.text, self.name = text, name
        self.newline, self.fault = newline_of(text), fault_in(name, text)
        self.parts: list[str | Entry | int] = []
        self.strays: list[Stray] = []
        self.first: dict[str, Entry] = {}  # by ID
        if len(text) > MAX_HOT:
            return
        if name == RULES:
            self.read_rules()
        else:
            self.read_tiers()
        self.parts.append(0)

    def read_rules(self) -> None:
        for number, role, source in hot_blocks(self.text):
            self.parts.append(self.read_block(number, role, source, RULE, aside=False))
        self.parts.append(RULE)

    def read_tiers(self) -> None:
        ends: dict[int, int] = {}
        filled: set[int] = set()
        tier = 0
        aside = "tier" in self.text.lower()  # in the preamble, or under a heading of the user's own
        for number, role, source in hot_blocks(self.text):
            if role == "end":
                tier, aside = 0, False
                self.parts.append(0)
            elif role == "plain" and (tier_heading(source) or source.startswith("## ")):
                tier = tier_heading(source)
                aside = not tier
            self.parts.append(self.read_block(number, role, source, tier, aside))
            if role == "entry":
                filled.add(tier)
            introduces_tier = tier not in filled and source.strip("-*_ \r\n")
            if tier and (role == "entry" or introduces_tier):
                ends[tier] = len(self.parts)
        for tier in sorted(ends, key=ends.__getitem__, reverse=True):
            self.parts.insert(ends[tier], tier)

    def read_block(self, number: int, role: str, source: str, tier: int, aside: bool) -> Entry | str:
        if role != "entry":
            return source
        try:
            entry = read_entry(source, tier)
            first = self.first.setdefault(entry.id, entry)
            if first.text != entry.text:
                raise Refusal(f"it has the duplicate ID {entry.id} of line {first.line}")
        except Refusal as cause:
            if not aside or re.search(r"(?i)\[(R\d+\w*-E\d|P\d{3})", source[:80]):
                problem = f'cannot be read, as {cause}: "{excerpt(source, 160)}"'
                flag = {1: "--core rule", RULE: "--when WORDS"}.get(tier, "--hot")
                fix = f"mend it, or move it to `log {flag}`"
                self.strays.append(Stray(tier, source, Problem(self.name, number, problem, fix)))
            return source
        entry.line = number
        return entry

    def entries(self, tier: int = 0) -> list[Entry]:
        return [part for part in self.parts if isinstance(part, Entry) and tier in (0, part.tier)]

    def ids(self) -> set[str]:
        return {entry.id for entry in self.entries()}

    def problems(self) -> list[Problem]:
        strays = [stray.problem for stray in self.strays if not stray.bullet]  # the next `start` adopts a bullet
        return list(filter(None, [self.fault, *strays]))

    def add(self, entry: Entry) -> None:
        """Put `entry` at the end of its tier."""
        if entry.tier not in self.parts:
            at = self.parts.index(0)
            heading = f"\n## Tier {entry.tier}: {TIER_NAMES[entry.tier]}\n\n"
            self.parts[at:at] = [heading.replace("\n", self.newline), entry.tier]
        self.parts.insert(self.parts.index(entry.tier), entry)

    def patch(self, lines: list[Entry], adopted: dict[str, str]) -> None:
        """Show just these lines, and leave all else as it is. A bullet that was `adopted` gives its place to its ID."""
        wanted = {line.id: line for line in lines}
        for place, part in enumerate(self.parts):
            if isinstance(part, Entry):
                line = wanted.get(part.id)
                if not line or line.tier != part.tier:
                    self.parts[place] = ""
                    continue
                del wanted[part.id]
                if not part.agrees_with(line):
                    self.parts[place] = line
            elif isinstance(part, str) and part in adopted:
                self.parts[place] = wanted.pop(adopted[part], "")
        for line in wanted.values():
            if not self.has_stray_of(line):
                self.add(line)

    def has_stray_of(self, line: Entry) -> bool:
        """Whether a line is still here, though a slip of the hand has made it unreadable."""
        slips = [one_line(stray.source) for stray in self.strays if not stray.bullet]
        return any(f"[{line.id}]" in slip or line.text in slip for slip in slips)

    def render(self) -> str:
        text = above = ""
        for part in self.parts:
            if isinstance(part, int) or not part:
                continue
            if text and not text.endswith("\n"):
                text += self.newline
            if isinstance(part, Entry):
                above = part.source or part.render() + self.newline
                text += above
            else:
                if above and not opens_entry(part) and wraps(part, above):  # it would join that entry
                    text += self.newline
                text += part
                above = ""
        return text


# ---- Decisions, and the archive that tells of them

PROVENANCE = r"(?i)(?:[-*] )?\[ARCHIVED: ?(\w+),? ?([\d-]*)[^\]]*\] *(?:\[(?![RP]\d)([^\]]*)\])?"


@dataclass
class Decision:
    """How an entry stands from some point on: its line, and why that has left the views, if it has."""

    line: Entry
    left: str = ""
    revision: int = 0
    auto: str = ""  # decay, cap or recovery: arithmetic, which takes no revision of its own
    time: float = 0.0
    run: str = ""

    @property
    def successor(self) -> str:
        return self.left.partition("superseded:")[2]

    @property
    def outline(self) -> str:
        """What two decisions share if they agree."""
        if self.left:
            return self.successor or "closed"
        return self.line.outline

    def record(self, body: Record | None) -> Record:
        """It leaves out what the entry's own record implies."""
        usual = headline(self.line.id, body)
        implied = usual.fields()
        fields = {"stands": self.line.id, "rev": str(self.revision), "left": self.left, "auto": self.auto}
        fields |= {name: value for name, value in self.line.fields().items() if value != implied.get(name)}
        if self.line.wording == usual.wording:
            return Record(fields)
        if not self.line.guess:
            fields["masking"] = "verbatim"
        return Record(fields, self.line.wording)


def headline(id: str, body: Record | None) -> Entry:
    """The Tier 2 line that an entry has by its own record, if it has one."""
    if not body:
        return Entry(id, 2, "")
    entry = Entry(id, 2, clip(body.text, MAX_HEADLINE), importance=body.importance)
    entry.tags = split_list(body.get("tags"))
    for name in ("key", "type", "about", "masking"):
        if body.get(name):
            entry.set(name, body.get(name))
    return entry


def read_decision(record: Record, body: Record | None) -> Decision:
    line = headline(record.value, body)
    line.tier = {"1": 1, "4": RULE}.get(record.get("tier"), 2)
    if record.value.startswith("P"):
        line.tier = 3
    line.text = one_line(record.text) or line.text
    line.status = STATUS_WORDS.get(record.get("status"), line.status)
    line.first = record.get("f") or line.first
    line.last = record.get("l") or line.last
    if record.get("i"):
        line.importance = record.importance
    if record.get("tags"):
        line.tags = [tag for tag in split_list(record.get("tags")) if tag != NO_TAGS]
    if line.tier == RULE:
        line.scope = read_scope(record.fields)
    if line.tier == 3:
        claim, _, line.falsify = f" {line.text}".partition(" | Falsify: ")
        line.text = claim.strip()
        line.evidence, line.observations = split_list(record.get("ev")), record.number("obs")
    return Decision(line, record.get("left"), record.number("rev"), record.get("auto"))


def read_archive(text: str) -> tuple[list[Decision], str]:
    """The retirements that an archive tells of, those that v3 kept in free form included, and whatever else it says."""
    found = []
    lines = text.split("\n")
    for number, line in enumerate(map(unformatted, lines)):
        if match := re.match(PROVENANCE, line):
            with suppress(Refusal):
                run, date, reason = match.groups("")
                entry = read_entry(line[match.end() :])
                auto = "decay" if reason.startswith(("decayed", "cap:")) else ""
                if reason != "merge-copy":  # a spare copy of a line that stayed
                    found.append(Decision(entry, reason or "archived", 1, auto, parse_time(date) or 0.0, run))
                lines[number] = ""
    prose = []
    for record in read_records("\n".join(lines)):
        try:
            found.append(Decision(build_entry(record.fields, record.text), "v3", 1, run="R000"))
        except Refusal:
            if record.kind not in REMARK_FIELDS:
                prose.append(f"{record.value} {record.text}".strip())
    return found, "\n".join(prose)


def times_restored(line: Entry) -> int:
    """How often an earlier release has brought a line back from the archive."""
    return count_in(line.get("restored"))


def has_come_back(line: Entry, archived: Entry) -> bool:
    was_locked_since = line.locked and not archived.locked
    return was_locked_since or times_restored(line) > times_restored(archived)


def last_retirements(archive: str) -> dict[str, Decision]:
    in_order = sorted(read_archive(archive)[0], key=lambda decision: times_restored(decision.line))
    return {decision.line.id: decision for decision in in_order}


def retirement_record(decision: Decision, body: Record | None) -> Record:
    """What an archive's line says, as a log would have recorded it."""
    record = Decision(decision.line.masked(), decision.left, decision.revision, decision.auto).record(body)
    record.fields["source"] = decision.run or "R000"
    if decision.time:
        record.fields["at"] = iso_time(decision.time)
    return record


def read_rulings(archive: str) -> list[Record]:
    """What release 4.1 kept in the archive's rulings.md, as a log's records."""
    records = read_records("\n".join(re.findall(r"(?m)^<!-- \[(?:ERASED|DONE|HOLDS):.*", archive)))
    return records + [Record({"redacted": old.get("forgot")}, FORGOTTEN) for old in records if old.get("forgot")]


def read_tracked_store(hot: str, archive: str) -> list[Record]:
    """The decisions of a store whose views git has merged as text, which revives lines that were retired."""
    retired = last_retirements(archive)
    records = read_rulings(archive)
    for line in Hot(hot).entries():
        end = retired.get(line.id)
        if not end or has_come_back(line, end.line):
            retired.pop(line.id, None)
            left = "status:closed" if line.status == "closed" else ""
            records.append(Decision(line, left, 1).record(None))
    return records + [retirement_record(decision, None) for decision in retired.values()]


# ---- What a text names in the project

PATH_WORD = (
    r"""(?:[^\s"'`,;:!=<>|(){}\[\]（），。、；：！？「」“”‘’«»]+|(?<=/)[\[(][\w.]+[\])](?=[/.])|(?<=[./])\{[\w,]+\})+"""
)
NAME_BREAKS = dict.fromkeys(b"!\"#$%&'()*+,-./:;<=>?@[\\]^`{|}~", " ")


def composed(path: str) -> str:
    """Paths are compared in one Unicode form."""
    if path.isascii():
        return path
    import unicodedata

    return unicodedata.normalize("NFC", path)


def paths_in(text: str) -> list[str]:
    """The words that could name a file, a folder or a glob: with a slash, an extension, or as in Makefile."""
    chunks = text[:MAX_QUERY].split()
    chunks = [chunk for chunk in chunks if not chunk.rstrip(".,:;").isalpha() or "file" in chunk]
    if not chunks:
        return []
    marked = composed(" ".join(chunks))
    words = re.findall(PATH_WORD, marked.replace("\\", "/"))
    if not marked.isascii():  # where a script has no spaces, a name may run into the words around it
        words += re.findall(r"[\w./@+-]+", re.sub(UNSPACED, " ", marked))
        words += re.findall(r"[!-~]*/[^\s/]*?\.[a-z]+", marked)
        words += re.findall(PATH_WORD, re.sub(rf"(\.[a-z]+){UNSPACED}", r"\1 ", marked))
    found = []
    for word in words:
        word = word.rstrip(".-?").partition("#")[0].removeprefix("./")
        if word.startswith("**") and word.endswith("**") and word[2:3] != "/":  # bold, and no glob
            word = word.strip("*")
        _, dot, extension = word.rpartition(".")
        has_extension = dot and extension[:1].isalpha()
        is_like_makefile = word.endswith("file") and word.istitle()
        if len(word) > 3 and (has_extension or is_like_makefile or "/" in word):
            found.append(word)
    return unique(found)


def is_identifier(word: str) -> bool:
    """Four characters or more, with an underscore or a camel hump."""
    has_hump = word[1:] != word[1:].lower() and not word.isupper()
    return len(word) >= 4 and (has_hump or "_" in word.strip("_"))


def identifiers_in(text: str) -> list[str]:
    """The distinctive names in prose, or in the code of any language."""
    words = unique(text.encode("ascii", "replace").decode().translate(NAME_BREAKS).split())
    return list(filter(is_identifier, words))


def names_in(text: str) -> list[str]:
    """The identifiers that an entry names, other than as parts of a path."""
    text = text[:MAX_QUERY]
    for path in paths_in(text):
        if "/" in path or re.search(EXTENSION, path):
            text = text.replace(path, " ")
    return identifiers_in(text)


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def ends_path(path: str, suffix: str) -> bool:
    return f"/{path}".endswith(f"/{suffix}")


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?{")


def glob_folder(glob: str) -> str:
    """The leading parts of a glob that are spelled out."""
    parts = takewhile(lambda part: not is_glob(part) and "[" not in part, glob.split("/"))
    return "/".join(parts).strip("/")


def part_matches(part: str, name: str) -> bool:
    """Brackets mean themselves too, as in app/[id]/page.tsx. The usual globs need no pattern compiled."""
    if part == name:
        return True
    head, star, tail = part.partition("*")
    if not any(sign in head + tail for sign in "*?["):
        return bool(star) and name.startswith(head) and name[len(head) :].endswith(tail)
    from fnmatch import fnmatchcase

    return fnmatchcase(name, part)


def glob_matches(glob: str, path: str) -> bool:
    """Whether a glob covers a file, or a folder above it. One without a slash may match at any depth."""
    if choice := "{" in glob and re.search(r"\{([^{}]*)\}", glob):
        spellings = [glob.replace(choice[0], option, 1) for option in choice[1].split(",")]
        return glob.count("{") <= 3 and any(glob_matches(spelling, path) for spelling in spellings)
    names = path.split("/")
    reached = {0}  # how many names are used up
    if "/" not in glob:
        reached.update(range(len(names)))
    for part in glob.strip("/").split("/"):
        if not reached:
            return False
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif part != ".":
            reached = {at + 1 for at in reached if at < len(names) and part_matches(part, names[at])}
    return bool(reached)


@dataclass
class Anchor:
    """A claim that held when an entry was written: a path, a name or a target, and the file that had it."""

    token: str
    path: str
    value: str = ""  # a literal that stood on one line with the name

    @property
    def is_path(self) -> bool:
        return ends_path(self.path, self.token.replace("../", "").rstrip("/"))

    def render(self) -> str:
        return "@".join(map(quote, present(self.token, self.path, self.value)))


def read_anchors(text: str) -> list[Anchor]:
    return [Anchor(*map(unquote, claim.split("@", 2))) for claim in text.split() if "@" in claim]


def about_path(about: str) -> str:
    """The file of an `--about` mark, which is `path@checksum`."""
    return unquote(about.rpartition("@")[0] or about)


# ---- Shell lines

SHELLS = frozenset("sh bash zsh dash ash ksh fish busybox cmd powershell pwsh".split())
PREFIXES = "sudo env time nohup command exec nice timeout xargs npx ! { if then else elif do while until".split()
RUNNERS = ("uv", "poetry", "pipenv", "pdm", "bundle")
INTERPRETERS = ("python", "py", "node", "ruby", "php")
WITH_SUBCOMMANDS = ("git", "hg", "svn", "kubectl", "helm", "terraform")  # the first plain word says what these do
VALUED_FLAGS = ("-C", "-c", "-u", "-n", "--git-dir", "--work-tree")  # of git and of the prefixes
SHELL_TOKEN = (
    r"""(?s)(?<!<)<<-? *['"\\]?(?P<tag>[A-Za-z_][\w.-]*)['"]?|(?P<comment>\#[^\n]*)|\d*[<>]&[\d-]+|&>"""
    r"""|(?P<end>[|;&()`\n])|\\\n|(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\[^\n]|[^\s|;&()`<>\\])+|>+)"""
)
QUOTED_DOCUMENT = r"""(?s)\$\(cat <<-? *['"]?(\w+)['"]?\n.*?(?:\n\1\s*\)|\Z)"""  # may stand inside double quotes
MAX_COMMAND = 200_000  # characters of a shell line that are read


class Quoted(str):
    """A word that stood in quotes, and so is text."""


def unquoted(word: str) -> str:
    if "'" not in word and '"' not in word:
        return word
    text = re.sub(r"""(?s)'([^']*)'|"((?:\\.|[^"\\])*)["]""", r"\1\2", word)
    return Quoted(text) if word[0] in "'\"" else text


def shell_words(line: str) -> Iterator[list[str]]:
    """The words of each command in a line. Comments and here-documents are passed over."""
    if all(char.isalnum() or char in " -_./=:" for char in line):  # most lines, which so need no pattern compiled
        yield line.split()
        return
    line, pattern = line[:MAX_COMMAND] + "\n", re.compile(SHELL_TOKEN)
    if "$(cat <<" in line:
        line = re.sub(QUOTED_DOCUMENT, "", line) + "\n"
    words: list[str] = []
    tags: list[str] = []
    at = 0
    while token := pattern.search(line, at):
        at = token.end()
        if token["word"]:
            words.append(unquoted(token["word"]))
        elif token["tag"]:
            tags.append(token["tag"])
        elif token["end"]:
            yield words
            words = []
        while tags and token["end"] == "\n":
            closing = re.compile(rf"(?m)^[ \t]*{re.escape(tags.pop(0))}\r?$").search(line, at)
            if not closing:
                return
            at = closing.end()


def only_leads_up(word: str) -> bool:
    """Whether a word comes before a command's program: a variable, what starts it, or a flag or number of that."""
    return word in PREFIXES or "=" in word or word[:1] in "-" or word.rstrip("smhd").isdecimal()


def simple_commands(line: str, depth: int = 3) -> Iterator[list[str]]:
    """Each command's program and words, past the variables that are set for it and what only starts it."""
    for words in shell_words(line):
        at = 0
        while at < len(words) and only_leads_up(words[at]):
            at += 2 if words[at] in VALUED_FLAGS else 1
        if at >= len(words):
            continue
        program, *rest = words[at:]
        program = base_name(program.replace("\\", "/")).removesuffix(".exe")
        runs_a_line = len(rest) > 1 and rest[-2].lower().endswith(("c", "-command"))
        if program in SHELLS and runs_a_line and depth:
            yield from simple_commands(rest[-1], depth - 1)
        else:
            yield [program, *rest]


def started_by(words: list[str]) -> list[str]:
    """The script or program that an interpreter or a runner starts; otherwise the command itself."""
    program, *rest = words
    if program in RUNNERS and rest[:1] in (["run"], ["exec"]):
        del rest[0]
    elif program not in SHELLS and program.rstrip("0123456789.") not in INTERPRETERS:
        return words
    for at, word in enumerate(rest):
        if not word.startswith("-"):
            return started_by([base_name(word), *rest[at + 1 :]])
    return words


def has_other_subcommand(words: list[str], wanted: list[str]) -> bool:
    """`git stash push` is no `git push`. Only the program tells that from `make build deploy`, which does deploy.

    A word that may be a flag's value or a variable is passed over: to hold a command back in vain costs only a retry.
    """
    if wanted[0] not in WITH_SUBCOMMANDS or len(wanted) < 2 or wanted[1].startswith("-"):
        return False
    for before, word in zip(words, words[1:]):
        may_be_value = before.startswith("-") and "=" not in before
        if word == wanted[1]:
            return False
        if not may_be_value and not word.startswith(("-", "$")):
            return True
    return False


def runs_command(words: list[str], wanted: list[str]) -> bool:
    """Whether a simple command has the wanted program, and its other words in order."""
    rest = iter(words[1:])

    def is_word(word: str, target: str) -> bool:
        if isinstance(word, Quoted) and not isinstance(target, Quoted) and word is not words[1]:
            return False
        return target in (word, word.partition("=")[0], word.removeprefix("./"))

    in_order = all(any(is_word(word, target) for word in rest) for target in wanted[1:])
    return words[0] == wanted[0] and in_order and not has_other_subcommand(words, wanted)


# ---- Search terms

KIN_PREFIX = 6  # letters that two forms of a word share at the least

STOPWORDS = frozenset(
    """a about after all also am an and any are as at be because been before being both but by can could d did do does
    doing done for from had has have having he her here hers him his how i if in into is it its just ll m may me might
    more most much must my no nor not of on or other our out over re s shall she should so some such t than that the
    their them then there these they this those through to too until up us ve very was we were what when where which
    while who whom whose why will with would you your""".split()
)
UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+"
CAMEL_HUMP = "(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
EXTENSION = r"(?<=\w)\.(?:[a-z]{1,3}|jsonl?|yaml|toml|html|scss|java|swift|lock|conf|proto|ipynb)\b(?![.(]\w|\()"
MONTHS = "january february march april may june july august september october november december".split()


def unaccented(text: str) -> str:
    """Drop accents, and set apart what any script uses as punctuation or symbols."""
    if text.isascii():
        return text
    import unicodedata

    def plain(char: str) -> str:
        if char.isascii():
            return char
        if "\u0300" <= char <= "\u036f":
            return ""
        group = unicodedata.category(char)[0]
        return {"P": " ", "C": " ", "S": f" {char} "}.get(group, char)

    decomposed = unicodedata.normalize("NFKD", text.replace("’", "'"))
    return unicodedata.normalize("NFC", "".join(map(plain, decomposed)))


@lru_cache(1 << 16)
def stem(word: str) -> str:
    """Strip endings, so that `retries`, `retried` and `retrying` meet."""
    if len(word) < 4 or not word.isalpha():
        return word
    if not word.isascii():  # in other alphabets, the forms of a word share its opening
        return re.sub("(?<=....)(?:[аеиоыя][мхв])+$", "", word[:64].rstrip("аеиоуыэюяь"))[:KIN_PREFIX]
    word = re.sub(r"(?<=..)ie[sd]$", "y", word)
    word = re.sub(r"(?<![su])s$", "", word)
    word = re.sub(r"(?<=...)(?:ing|(?<!e)ed)$|(?<=....)(?:ly|ment|(?<=[st])ion|er|or|al|ful|nes)$", "", word)
    word = re.sub(r"(?<=....)ate?$|(?<=...)e$", "", word)
    return re.sub(r"(?<=..(.))\1$", "", word)  # a doubled last letter


def compound_tails(term: str) -> list[str]:
    """What a long word may end in, as Rechnungsnummer does in Nummer. Each is marked, to tell it from a word."""
    if len(term) < 11 or not term.isalpha():
        return []
    starts = range(4, min(len(term), 30) - 2)
    return [f"~{term[start:]}" for start in starts]


def compound_terms(whole: str) -> list[str]:
    """The words of a path, flag or identifier, and then its larger parts and the whole."""
    tokens = re.findall(r"[^\x00-/:-@\[-`{-\x7f]+(?:\+\+|#(?!\w))?", whole)
    words = [word for token in tokens for word in re.split(CAMEL_HUMP, token)]
    found = [stem(word) for word in map(str.casefold, words) if word not in STOPWORDS]
    if words:
        known = set(words)
        found += dict.fromkeys(stem(part.casefold()) for part in (whole, *tokens) if part not in known)
    return found


@lru_cache(1 << 16)
def chunk_terms(chunk: str) -> tuple[str, ...]:
    """The terms of one run of non-blank text."""
    word = chunk.rstrip(".,").lower()
    if word.isascii() and word.isalpha() and chunk[1:] == chunk[1:].lower():  # most chunks, so worth a short cut
        if word in STOPWORDS:
            return ()
        return (stem(word[:64]),)
    found = []
    for piece in unaccented(chunk).split():
        if not piece.isascii():
            for run in re.findall(UNSPACED, piece):  # no spaces between words, so characters and their pairs
                found += [*run, *map(str.__add__, run, run[1:])]
            piece = re.sub(UNSPACED, " ", piece)
        for whole in re.findall(r"[^\s\"(),;<>\[\]{}`|*=]+", piece):
            found += compound_terms(whole.strip(".:!?'").removesuffix("'s"))
    return tuple(term[:64] for term in found)


def terms(text: str) -> list[str]:
    return [term for chunk in text.split() for term in chunk_terms(chunk)]


@cache
def terms_in(word_list: str) -> frozenset[str]:
    return frozenset(terms(word_list))


def shape_of(text: str) -> str:
    """What stays of a text without its numbers. Lines that recur in one shape are routine."""
    return fingerprint(re.sub(r"(?<!\S)[^\s\d]*\d\S*", "0", text[:300].lower()))


def names_day(words: Collection[str], seconds: float) -> float:
    """How well a query's words name a day: 1 for its month, 1.5 for the day itself, 0 if they name another year."""
    day, date = time.gmtime(seconds), iso_date(seconds)
    years = [word for word in words if re.fullmatch(r"20\d\d", word)]
    if MONTHS[day.tm_mon - 1] in words and (not years or date[:4] in years):
        return 1.5 if str(day.tm_mday) in words else 1.0
    return 1.5 if date in words else 0.0


# ======================================================================================================================
# Policy: an entry's state, decay, caps, outcomes, ranking, the gate, likeness. No clock and no disk.
# ======================================================================================================================

# ---- All that is known of one ID


def contenders(decisions: Sequence[Decision]) -> list[Decision]:
    """The different decisions of the highest revision, the one that holds first: a lock, and then a retirement."""

    def precedence(decision: Decision) -> tuple[Any, ...]:
        line, stays = decision.line, not decision.left
        return not (line.locked and stays), stays, line.tier, decision.outline

    highest = max((decision.revision for decision in decisions), default=0)
    latest = [decision for decision in decisions if decision.revision == highest and not decision.auto]
    return sorted({decision.outline: decision for decision in latest}.values(), key=precedence)


def fold(decisions: Sequence[Decision]) -> Decision | None:
    """How an entry stands, in whatever order its decisions arrived. Arithmetic counts only on top of what it saw."""
    if len(decisions) < 2:
        return next(iter(decisions), None)
    highest = max(decision.revision for decision in decisions)
    arithmetic = [decision for decision in decisions if decision.revision == highest and decision.auto]
    rivals = contenders(decisions)
    is_beyond_arithmetic = len(rivals) > 1 or any(rival.left for rival in rivals)  # a question, or a retirement
    if is_beyond_arithmetic or not arithmetic:
        return rivals[0]
    return max(reversed(arithmetic), key=attrgetter("time"))


@dataclass
class Event:
    """A use, a result or new evidence, as some run's log records it."""

    time: float
    run: str
    record: Record


@dataclass
class Fact(Maskable):
    """All the records of one ID. Every part of the engine asks this how an entry stands."""

    id: str
    record: Record | None = None
    decisions: list[Decision] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    path: str = ""
    line: int = 0
    doc: int = 0
    recorded: float = 0.0
    mattered: float = 0.0  # when the run of its [L:] field began
    revision: int = 0  # the highest of its decisions
    is_own: bool = False  # it was written on this machine
    is_forgotten: bool = False
    score: float = 0.0
    coverage: float = 1.0  # the share of a query's words that it holds; 0 means that only its neighbours matched

    @property
    def body(self) -> Record:
        """Its own record, which is an empty one for a line that was never journaled."""
        return self.record or Record({})

    @cached_property
    def standing(self) -> Decision | None:
        if self.is_forgotten:
            return None
        return fold(self.decisions)

    @cached_property
    def entry(self) -> Entry | None:
        """Its line as it is or last was, with what uses and evidence have added."""
        if not self.standing:
            return None
        line = self.standing.line.copy()
        for event in self.events:
            if event.record.kind in USES:
                line.refresh(event.run)
            elif line.tier == 3:
                add_evidence(line, split_list(event.record.get("ev")))
        if self.record and self.is_own and line.tier < 3:
            line.pointer = self.path
        return line

    @property
    def hot(self) -> Entry | None:
        """Its line, if a view shows it."""
        if self.standing and self.standing.left:
            return None
        return self.entry

    @property
    def tier(self) -> int:
        return self.hot.tier if self.hot else 0

    @property
    def scope(self) -> dict[str, list[str]]:
        return self.hot.scope if self.hot else {}

    @property
    def is_locked(self) -> bool:
        return bool(self.hot and self.hot.locked)

    @property
    def is_recovered(self) -> bool:
        """Whether only a recovery has put it in Tier 2, and nobody has used it since."""
        return bool(self.standing and self.standing.auto == "recovery") and not self.runs(*USES)

    @property
    def successor(self) -> str:
        if self.standing:
            return self.standing.successor
        return self.get("repeats")

    @property
    def state(self) -> str:
        """`current`, `superseded`, `closed`, `blocked` or `forgotten`. What only faded is still current."""
        if self.is_forgotten:
            return "forgotten"
        if self.successor:
            return "superseded"
        if self.standing and self.standing.left and not self.standing.auto:
            return "closed"
        if self.get("blocked") and not self.standing:
            return "blocked"
        return "current"

    @property
    def is_current(self) -> bool:
        return self.state == "current"

    def new_line(self) -> Entry:
        """A line to make the next decision from."""
        if self.entry:
            return self.entry.copy()
        return headline(self.id, self.record)

    def decide(self, line: Entry | None = None, left: str = "", auto: str = "") -> Record:
        """The record of its next decision, one revision above the highest that is known."""
        revision = self.revision if auto else self.revision + 1
        return Decision(line or self.new_line(), left, revision, auto).record(self.record)

    def before_successor(self) -> Fact:
        """This entry as it stood until it was superseded."""
        earlier = Fact(self.id)
        vars(earlier).update({name: getattr(self, name) for name in vars(earlier)})
        earlier.decisions = [decision for decision in self.decisions if decision.successor != self.successor]
        return earlier

    def get(self, name: str) -> str:
        """A property, from its line if that has it, and otherwise as journaled."""
        for source in (self.entry, self.record):
            if source and (value := source.get(name)):
                return value
        return ""

    def claim(self, name: str) -> str:
        """Its `anchors` or `about`, as last vouched for."""
        for event in reversed(self.events):
            if renewed := event.record.get(name):
                return renewed
        return self.get(name)

    @cached_property
    def anchors(self) -> list[Anchor]:
        return read_anchors(self.claim("anchors"))

    @cached_property
    def wording(self) -> str:
        """The full record or else, if someone has reworded it, its line."""
        if self.is_forgotten:
            return FORGOTTEN
        if not self.entry:
            return self.body.text
        head, whole = self.entry.text, one_line(self.body.text)
        first = min(self.decisions, key=attrgetter("revision", "time"))
        may_be_clipped = first.line.text == head or head.endswith("…")
        is_clipped = may_be_clipped and whole.startswith(head.rstrip("…"))
        if is_clipped or head in ("", whole):
            return self.body.text
        return head

    @cached_property
    def text(self) -> str:
        if not self.record or self.record.text == self.wording:
            return self.wording
        rest = self.record.text.removeprefix(f"{self.wording} ")
        how = "as" if rest == self.record.text else "with"
        return f"{self.wording}\nJournaled {how}: {rest}"

    @property
    def statement(self) -> str:
        return ": ".join(present(self.key, self.wording))

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text[:MAX_QUERY]))

    @property
    def place(self) -> str:
        if self.tier == RULE:
            return "rule"
        if self.hot:
            return f"tier{self.tier}"
        if self.is_forgotten or any(decision.revision or decision.auto for decision in self.decisions):
            return "archive"
        if kind_of(self.id) == "note":
            return self.path.removeprefix(".bimri/").partition("/")[0]
        return "log"

    @property
    def tags(self) -> list[str]:
        tags = split_list(self.body.get("tags"))
        if self.entry:
            tags = unique(self.entry.tags + tags)
        return [tag for tag in tags if tag.partition(":")[0] not in PROPERTIES]

    @property
    def importance(self) -> int:
        line_tells = self.tier in (2, RULE) or not self.record
        if self.entry and line_tells:
            return self.entry.importance
        return self.body.importance

    @property
    def weight(self) -> int:
        """What comes first among reminders: rules, and then the important."""
        if self.tier == RULE:
            return self.importance + 5
        return self.importance

    @property
    def type(self) -> str:
        if self.get("type") in HALF_LIVES:
            return self.get("type")
        if self.entry and self.entry.tier in (1, RULE):
            return "semantic"
        return "episodic"

    @property
    def key(self) -> str:
        if self.get("blocked"):
            return ""
        return self.get("key").lower()

    @property
    def valid(self) -> float:
        return parse_time(self.get("valid")) or self.recorded

    @cached_property
    def paths(self) -> list[str]:
        """The files, folders and globs that it is about. A word that named none when it was written stands as it is."""
        resolved = {anchor.token: anchor.path for anchor in self.anchors if anchor.is_path}
        named = [resolved.get(token, token) for token in paths_in(self.wording)]
        return unique(present(*named, *resolved.values(), about_path(self.get("about"))))

    def runs(self, *kinds: str) -> set[str]:
        return {event.run for event in self.events if event.record.kind in kinds}

    @property
    def vouched(self) -> float:
        """When someone last said that it holds. To read it is not to say so."""
        uses = [event for event in self.events if event.record.kind in ("used", "worked")]
        return max([self.recorded, *(event.time for event in uses if not event.record.get("as"))])

    @property
    def last_used(self) -> float:
        return max([self.recorded, self.mattered, *(event.time for event in self.events if event.record.kind in USES)])


# ---- Decay and caps

MULTIPLIERS = (1.0, 0.8, 0.5, 0.35, 0.2, 0.15, 0.1)
DAY_STEPS = (1, 3, 5, 10, 15, 20)
RUN_STEPS = {
    "interactive": (1, 3, 5, 10),
    "daily_cron": (2, 6, 12, 24),
    "hourly_cron": (24, 72, 168, 336),
}
MOST_RUNS = RUN_STEPS["hourly_cron"][-1]


def days_between(then: float, now: float) -> int:
    """Calendar days in UTC, so that every time zone sees the same ages."""
    return max(0, int(now // DAY - then // DAY))


class Decay:
    """How far a Tier 2 entry has faded since it last mattered. A lock holds it, as does a date that lies ahead."""

    def __init__(self, entry: Entry, days: int, runs: int, settings: Settings, today: str) -> None:
        self.entry, self.days, self.runs = entry, days, runs
        by_days = sum(days > step for step in DAY_STEPS)
        by_runs = sum(runs > step for step in RUN_STEPS[settings.cadence_class])
        self.weight = round(entry.importance * MULTIPLIERS[max(by_days, by_runs)], 2)
        self.held = entry.locked or max(dates_in(entry.text), default="") >= today
        self.spent = not self.held and entry.importance <= 2 and self.weight <= settings.auto_archive_threshold
        at_its_floor = entry.importance == 5 and days > DAY_STEPS[-1]  # an I:5 never weighs less than 0.5
        self.flagged = not self.held and (self.spent or at_its_floor or self.weight < settings.flag_threshold)


def over_tier2(decays: list[Decay], settings: Settings, recovered: Container[str]) -> list[Decay]:
    """What leaves a tier that is over its hard cap: first what only a recovery put there, then the lightest."""

    def order(decay: Decay) -> tuple[Any, ...]:
        entry = decay.entry
        healthy = decay.held or entry.importance >= 4 and not decay.flagged
        return entry.id not in recovered, healthy, decay.weight, id_order(entry.last), id_order(entry.id)

    if len(decays) <= settings.tier2_hard:
        return []
    return sorted(decays, key=order)[: len(decays) - settings.tier2_max]


def over_tier1(lines: list[Entry], settings: Settings) -> list[Entry]:
    """Tier 1 is never archived by arithmetic: its newest unlocked lines become rules."""
    movable = sorted((line for line in lines if not line.locked), key=lambda line: id_order(line.id), reverse=True)
    return movable[: max(0, len(lines) - settings.tier1_max)]


def over_tier3(lines: list[Entry], settings: Settings) -> list[Entry]:
    weakest = sorted(lines, key=lambda line: (line.observations, id_order(line.id)))
    return weakest[: max(0, len(lines) - settings.tier3_max)]


def moved(old: Entry, tier: int, status: str = "active") -> Entry:
    """A line in another place. Only Tier 1 has a field for a kind, so elsewhere a tag remembers it."""
    line = old.copy()
    line.tier, line.status = tier, status
    if old.tier == 1 and tier != 1:
        goes_without_saying = old.status == "rule" and tier != 2
        line.set("kind", "" if goes_without_saying else old.status)
        line.importance = 5 if tier == RULE else 4
    elif tier == 1:
        line.set("kind", "")
    if tier != RULE:
        line.scope = {}
    return line


def kind_for_core(line: Entry) -> str:
    usual = "rule" if line.tier == RULE else "decision"
    return next(word for word in (line.get("kind"), line.status, usual) if word in KINDS)


def add_evidence(pattern: Entry, ids: Iterable[str]) -> None:
    new = [id for id in unique(ids) if id not in pattern.evidence]
    pattern.evidence = pattern.evidence + new
    pattern.observations += len(new)


# ---- Outcomes

UNENDED = "unended"  # all that some clients show of a failure: a conversation that ends in the middle of a turn
SHOWN_FAILURES = {"overflow": "the turn limit was reached", "fail": "the API returned an error"}
CUT_SHORT = (124, 129, 130, 137, 143)  # how `timeout` exits, and how a shell reports HUP, INT, KILL and TERM


@dataclass
class Ending:
    """How a run ended, as far as anyone but its agent can tell."""

    outcome: str
    why: str
    seen: bool = True  # as against inferred from silence
    cause: str = ""


def infer_ending(shown: str, status: int | None, finished: bool, cadence: str) -> Ending:
    """From what its client showed, or else its exit status, which is negative for a signal or a timeout."""
    if shown in SHOWN_FAILURES:
        return Ending(shown, SHOWN_FAILURES[shown])
    if status is not None and (status < 0 or status in CUT_SHORT):
        return Ending("overflow", "the agent was killed or timed out")
    if shown == UNENDED:
        return Ending("fail", "its last turn did not end, as after an API error or an interrupt")
    if status is not None:
        return Ending("fail" if status else "success", f"the agent exited with status {status}")
    if PERIODS.get(cadence) and not finished:
        return Ending("overflow", "inferred: the agent recorded no outcome", seen=False)
    return Ending("unrecorded", "the agent recorded no outcome")


# ---- Ranking

BM25_K1, BM25_B = 1.1, 0.4
KIN_SHARE = 0.7  # for a word that starts the query's word, or starts with it: config and configuration
NEIGHBOURS = {-1: 0.4, -2: 0.35, 1: 0.35, 2: 0.3}  # the share of a nearby entry's score, by its offset
ANSWER_SHARE = 0.8  # the share instead, where the entry before is a question
DATE_SHARE = 0.4  # of the best score, for a run in the month that the query names


def bm25(postings: list[tuple[int, int, int]], weight: float, average_length: float) -> dict[int, float]:
    """One term's score in each document, from (document, occurrences, length)."""
    floor = BM25_K1 * (1 - BM25_B)
    slope = BM25_K1 * BM25_B / average_length
    return {doc: weight * count / (count + floor + slope * length) for doc, count, length in postings}


def rarity(holders: int, documents: float) -> float:
    from math import log

    return log(1 + max(0.5, documents - holders + 0.5) / (holders + 0.5))


def add_up(scores: Iterable[dict[int, float]]) -> dict[int, float]:
    total: dict[int, float] = defaultdict(float)
    for by_document in scores:
        for doc, score in by_document.items():
            total[doc] += score
    return total


def similarity(doc: int, scores: list[dict[int, float]], answers: bool) -> float:
    """A journal is a narrative: per word, an entry takes the best of its own score and a share of its neighbours'."""
    shares = {doc + offset: share for offset, share in NEIGHBOURS.items()}
    shares[doc] = 1.0
    if answers:
        shares[doc - 1] = ANSWER_SHARE
    total = 0.0
    for by_word in scores:
        total += max((shares[at] * by_word[at] for at in shares if at in by_word), default=0.0)
    return total


def strength(fact: Fact, now: float, settings: Settings) -> float:
    """What recency and use add to a similarity of 0 to 1."""
    from math import log

    days = max(0.0, now - fact.last_used) / DAY
    recency: float = 2 ** (-days / HALF_LIVES[fact.type])
    return settings.recency_weight * recency + settings.use_weight * log(1 + len(fact.runs(*USES)))


def overlap(a: frozenset[str], b: frozenset[str]) -> float:
    shared = len(a & b)
    return shared / max(1, len(a) + len(b) - shared)


# ---- Likeness. Wording only ever suggests: a rule and its negation are as alike as two copies.

NEGATIONS = frozenset("not no never without".split())
FILLERS = frozenset("always each every still".split())
STATES = frozenset(  # verbs that say how things are
    """is are has have must should can may needs need requires require uses use runs run goes go lives live listens
    holds keeps takes expires supports prefers wants always never only do does""".split()
)
OPENING_WORDS = 6  # a statement comes to its verb within so many words
ALIKE_OVERLAP = 0.66


WORK_DONE = r"""(?ix)(?:\S+:\ )?(?:feat|chore|docs|(?:add|fix|implement|refactor)(?:ed)?
    |(?:complete|improve|optimi[sz]e|update|remove)d?)\b"""
STATUS = r"""(?ix)\b(?:(?:half|partly|partially|nearly|almost|mostly)[ -](?:done|finished|complete)|half-?way|unfinished
    |(?:is|are)\ left(?!\ (?:alone|behind|as|in|out))|(?:left|still|remains?)\ to\ (?:do|be)|in\ progress|under\ ?way
    |blocked\ on|waiting\ on|on\ hold|not\ yet|so\ far|for\ now|next\ (?:step|up)|wip|todo(?=:))\b"""
DEADLINE = r"""(?ix)\b(?:deadline|tomorrow|tonight|(?:this|next)\ (?:week|month|sprint)
    |(?:due|by|before|until|ends|expires)\ (?:on\ |in\ |the\ )?(?:\d{4}-\d\d-\d\d|\d\d?(?:st|nd|rd|th)|end\ of
        |(?:next\ )?(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:\d\d?\ )?(?:(?:jan|febr)uary|march|april|may|june
        |july|august|october|(?:sept|nov|dec)ember)|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\ \d\d?))\b"""


def words_of(text: str) -> list[str]:
    """A text's words in lower case, with `n't` spelled out."""
    text = unaccented(text).casefold()
    text = re.sub("can't|cannot", "can not", text)
    text = re.sub(r"n't\b", " not", text)
    text = re.sub(r"'s\b", "", text)
    return re.findall(r"#?\w+(?:[.:/'-]\w+)*[+#%]*", text)


def has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def reports_work(text: str) -> bool:
    """Whether a text opens as a commit subject does."""
    return bool(re.match(WORK_DONE, text))


def is_statement(text: str) -> bool:
    """Whether a text says how things are, as against what was done."""
    opening = words_of(text)[:OPENING_WORDS]
    if STATES.isdisjoint(opening) or reports_work(text):
        return False
    return not re.fullmatch("test|.*ed", opening[0])


def is_passing(text: str) -> bool:
    """Whether a note is a status or a deadline: true today, and so never for Tier 1."""
    return bool(re.search(STATUS, text) or re.search(DEADLINE, text))


def swaps_value(old: list[str], new: list[str]) -> bool:
    """Whether two statements differ in one word that matters, after their verb."""
    places = [place for place, (was, now) in enumerate(zip(old, new)) if was != now]
    differ_once = len(old) == len(new) and len(places) == 1
    if not differ_once or stems_of(old) == stems_of(new):
        return False
    return is_statement(" ".join(old[: places[0]]))


def stems_of(words: list[str]) -> frozenset[str]:
    return frozenset(map(stem, set(words) - STOPWORDS - NEGATIONS - FILLERS))


def likeness(first: str, second: str) -> str:
    """`same`, `near` or `contradict` for two texts that seem to be about one thing; otherwise nothing."""
    old, new = words_of(first), words_of(second)
    if old == new:
        return "same"
    if swaps_value(old, new):
        return "contradict"
    if overlap(stems_of(old), stems_of(new)) < ALIKE_OVERLAP:
        return ""
    if NEGATIONS.isdisjoint(old) != NEGATIONS.isdisjoint(new):
        return "contradict"
    if any(map(has_digit, set(old) ^ set(new))):
        return ""
    return "near"


# Words too common in a journal to make a theme, and words that mark an entry as a lesson rather than as work done
COMMONPLACE = """add fix update remove use make new now get set run change improve implement support check work need
    resolve bump one two three first second third again still time today instead only via every each off down without
    test fail failure error bug issue prevent"""
TROUBLE = r"""(?ix)\b(?:fail|flaky|crash|brok|break|tim(?:ed|es|ing)\ out|deadlock|hang|hung|ran\ out|out\ of|exceed
    |expired|refus|reject|denied|wrong|leak|corrupt|lost|stuck|killed|revert|rolled\ back|again\b|because|twice|skipped
    |asked|want|prefer|insist)"""
COMMIT_PREFIX = r"^\w+(\(\S+\))?: "  # such as `fix(ci): `
THEME_RUNS = 3
RARE_WORDS = 8  # texts are grouped by so many of their rarest words
CORE_SHARE = 0.75  # a word is in a theme's core if this share of its texts has it
# What a theme needs: words in its core, and the share of its texts that they fill. Without trouble it needs more.
TROUBLE_CORE, TROUBLE_FOCUS = 2, 0.4
PLAIN_CORE, PLAIN_FOCUS = 4, 0.6
TROUBLED_SHARE = 2 / 3  # a theme is one of trouble if this share of its texts tell of some
RETOLD_SHARE = 1 / 3  # a theme is left out if this share of its texts serve a stronger one


def tells_of_trouble(id: str, text: str, failed: Collection[str]) -> bool:
    return run_of(id) in failed or bool(re.search(TROUBLE, text))


def topic_words(text: str) -> frozenset[str]:
    words = words_of(re.sub(COMMIT_PREFIX, "", text))
    return frozenset(stem(word) for word in words if word not in STOPWORDS and word.replace("-", "").isalpha())


def share_rare_words(topics: dict[str, frozenset[str]]) -> Iterator[list[str]]:
    """Groups of IDs that have two rare words in common, with one ID from each run."""
    frequency = Counter(word for words in topics.values() for word in words)
    holders = defaultdict(list)
    for id, words in topics.items():
        recurring = sorted(word for word in words if frequency[word] >= THEME_RUNS)
        rarest = sorted(recurring, key=frequency.__getitem__)[:RARE_WORDS]
        for pair in combinations(rarest, 2):
            holders[pair].append(id)
    for ids in holders.values():
        first_of_run = {run_of(id): id for id in reversed(ids)}
        if len(first_of_run) >= THEME_RUNS:
            yield sorted(first_of_run.values(), key=id_order)


class Theme:
    """Texts from several runs, and the words that most of them share."""

    def __init__(self, ids: list[str], topics: dict[str, frozenset[str]]) -> None:
        self.ids = ids
        held = [topics[id] for id in ids]
        counts = Counter(word for words in held for word in words)
        self.core = frozenset(word for word in counts if counts[word] >= CORE_SHARE * len(ids))
        shares = [len(words & self.core) / len(words) for words in held]
        self.focus = sum(shares) / len(shares)
        self.strength = len(ids) * self.focus * len(self.core) ** 0.5

    def is_lesson(self, troubled: set[str]) -> bool:
        if self.share_in(troubled) >= TROUBLED_SHARE:
            return len(self.core) >= TROUBLE_CORE and self.focus >= TROUBLE_FOCUS
        return len(self.core) >= PLAIN_CORE and self.focus >= PLAIN_FOCUS

    def share_in(self, ids: set[str]) -> float:
        return len(ids.intersection(self.ids)) / len(self.ids)


def themes(texts: dict[str, str], failed: Collection[str]) -> Iterator[tuple[frozenset[str], list[str]]]:
    """Groups of texts from three or more runs that have their main words in common: those words, and the IDs.

    Work on one feature shares its words too, so a report of work counts only if it tells of trouble.
    """
    troubled = {id for id, text in texts.items() if tells_of_trouble(id, text, failed)}
    telling = [id for id, text in texts.items() if id in troubled or not reports_work(text)]
    topics = {id: topic_words(texts[id]) - terms_in(COMMONPLACE) for id in telling}
    found = [Theme(ids, topics) for ids in share_rare_words(topics)]
    taken: set[str] = set()
    told: list[frozenset[str]] = []
    for theme in sorted(found, key=lambda theme: (-theme.strength, theme.ids)):
        if not theme.is_lesson(troubled) or theme.share_in(taken) >= RETOLD_SHARE:
            continue
        if all(len(theme.core & core) < TROUBLE_CORE for core in told):
            taken.update(theme.ids)
            told.append(theme.core)
            yield theme.core, theme.ids


# ---- The gate. `recall` always has a best result, so a reminder needs an absolute measure. Silence is the default.

CHATTER = f"""{COMMONPLACE} ok okay yes yeah please thanks sorry continue go ahead keep try test commit push merge want
    let give show tell look see think know like same last next good fine sure right wrong thing something anything way
    file code error fail don't doesn't didn't can't won't isn't hi hello hey"""
# What people say between requests in other languages, and the words that hold any sentence together
FILLER = """
    bitte danke weiter weitermachen mach mache machen nochmal noch mal einmal prüfen prüfe prüf versuch versuche gut ja
    nein genau passt fertig alles kein keine problem sieht aus los der die das den dem ein eine einen und oder ist sind
    nicht mit für von auf zu im es ich du wir sie wie warum kannst jetzt dann auch nur so
    merci continuez continuer vas allez oui non accord plaît plait vérifie vérifier essaie réessaie encore bon bien
    parfait problème le la les un une des de et ou est sont pas ne que qui pour avec dans sur ce ça il je tu te vous
    gracias favor continúa continuar sigue adelante vale sí revisa comprueba intenta inténtalo otra vez nuevo perfecto
    problema hay el las una del y por para con en lo se está puedes
    obrigado obrigada continua pode seguir sim não certo tudo bem verifique verifica tente novamente novo ótimo sem os
    um uma da em na com isso você
    пожалуйста спасибо продолжай продолжи продолжить дальше давай да нет хорошо ладно отлично проверь попробуй ещё раз
    снова сделай готово всё проблем и в на не что это как по для из но ты мы почему так только уже выглядит исправь
    erneut versuchen fortfahren aber c va marche fais tout acuerdo todo siguiente hazlo eso faça prosseguir próximo"""
UNSPACED_FILLER = (  # stems, each with whatever ending follows it
    "(?:続行|確認|一度|一回|大丈夫|問題|了解|修正|くださ|お願|继续|繼續|没有|沒有|问题|好的|谢谢|謝謝|检查|确认|再试|一次"
    r"|一下|可以|是的|帮我|看看|完成|\b(?:계속|진행|확인|감사|고마|좋|다시|다음|시도|문제|없|괜찮|알겠|그렇|그래|수정|부탁"
    r"|해[주줘봐]|[주하]세))[\u3040-\u309f\uac00-\ud7af]*"
)


def is_telling(term: str) -> bool:
    """A single character of an unspaced script, alone or with a kana, is part of too many words to tell anything."""
    is_fragment = len(term) == 1 or any("\u3040" <= char <= "\u309f" for char in term)
    if is_fragment and not term.isascii():
        return False
    return term not in terms_in(CHATTER)


def without_filler(prompt: str) -> str:
    """A prompt without other languages' filler. An English one keeps words such as `die` and `los`."""
    if not prompt.isascii():
        prompt = re.sub(UNSPACED_FILLER, " ", composed(prompt))
    words = prompt.translate(dict.fromkeys(map(ord, ".,!?¿¡'’-"), " ")).lower().split()
    filler = set(FILLER.split())
    accented = [word for word in words if not word.isascii()]
    filler.update(word for word in accented if terms_in(FILLER).issuperset(chunk_terms(word)))
    is_mostly_filler = 3 * sum(word in filler for word in words) >= len(words)
    if not is_mostly_filler and len(filler.intersection(words)) < 3:
        return prompt
    return re.sub(r"\w+", lambda word: "" if word[0].lower() in filler else word[0], prompt)


ERROR_LINE = (
    r"(?i:(?<![\w/-])(?:error|err!|fatal|fail|failed|failure|panic|panicked|exception|denied|refused"
    r"|cannot|could not|unable to|not found|no such|timed out|segmentation fault)(?![\w/-]|\.\w))"
    r"|[a-zA-Z](?:Error|Exception)\b|^E {3}"
)
ERROR_CLASS = r"(?<![\w.])(?:[\w.]*(?:Error|Exception)\b|(?:[a-z_]+\.)+(?=[A-Z]))"  # or the module of another class
GATE_ENDS, GATE_LINE = 2000, 400  # characters: from each end of a long text, and of one line
GATE_TELLING = 2  # an entry must share so many words that are not chatter
GATE_NEAR = 0.9  # of the best score, to be shown beside it
FUSION_K = 10
LEAD_LENGTH = 100  # characters
ENGLISH = STATES.union("the and of to with for when that".split()) - {"do", "has"}

REVERSAL = r"""(?ix)n['’]t\b|\b(?:not|no|never|nor|unless|except|but|only|instead|however|until|wrong|false|avoid
    |cannot|forbidden|rejected|reverted|withdrawn|obsolete|deprecated|bad|mistake)\b"""


def gate_lines(text: str) -> list[str]:
    lines = presentable(both_ends(text, GATE_ENDS), guess=False).splitlines()
    return [line for line in lines if line.strip()]


def error_segments(text: str) -> list[str]:
    """The first three different lines that report an error, each with the next, which may say what went wrong."""
    lines = [line[:GATE_LINE] for line in gate_lines(text)]
    pairs = zip_longest(lines, lines[1:], fillvalue="")
    errors = {line: f"{line} {after}".rstrip() for line, after in pairs if reports_error(line)}
    return unique(segment for pair in islice(errors.items(), 3) for segment in pair)


def reports_error(line: str) -> bool:
    """A count of none, as in `0 failed`, reports no error."""
    return bool(re.search(ERROR_LINE, re.sub(r"(?i)\b(?:0|no) \w+|\w+[:=]? 0\b", "", line)))


def failure_segments(output: str) -> list[str]:
    """A failed command's error lines, or else its last. Each comes again without paths and its class."""
    lines = error_segments(output) or gate_lines(output)[-1:]
    return unique(segment for line in lines for segment in (line, re.sub(rf"{ERROR_CLASS}|\S*/\S*", "", line)))


def names_other_subject(note: str, errors: list[str]) -> bool:
    """No module named 'yaml' is not the error of a note on another module, however alike its words."""
    quoted = re.findall(r"""(\w+:? )['"`]([A-Za-z_.-]{2,40})['"`]""", "\n".join(errors))
    has_subject = any(subject in note for _, subject in quoted)
    return not has_subject and any(lead in note for lead, _ in quoted)


def fused(rankings: Iterable[Sequence[str]]) -> dict[str, float]:
    """Reciprocal-rank fusion: what several rankings put early comes first."""
    scores: dict[str, float] = defaultdict(float)
    for ranking in rankings:
        for place, id in enumerate(ranking, 1):
            scores[id] += 1 / (FUSION_K + place)
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def point_of(text: str) -> str:
    """A text's opening. It is cut short only where what follows, in that sentence or the next, cannot reverse it."""
    text = one_line(text)
    short = clip(text, LEAD_LENGTH)
    if short == text:
        return text
    stops = re.finditer(r"[.!?](?= |$)|[。！？]|$", text)
    ends = [stop.end() for stop in stops if stop.end() >= len(short) - 1]
    next_turns = re.search(REVERSAL, " ".join(text[ends[0] :].split()[:4]))
    whole = text[: ends[1] if next_turns else ends[0]]
    words = text.lower().split()
    is_english = not ENGLISH.isdisjoint(words) or reports_work(text)  # elsewhere a negation may come last
    if is_english and not re.search(REVERSAL, whole[len(short) - 1 :]):
        return short
    if whole == text:
        return text
    return f"{whole} …"


def prompt_segments(text: str) -> list[str]:
    """The whole prompt, and the lines that a pasted log would drown: the first, the last and the errors."""
    lines = gate_lines(text)
    if len(lines) < 2:
        return lines
    return unique(["\n".join(lines), lines[0], lines[-1], *error_segments(text)])


def gate_bar(words: int, documents: float) -> float:
    """The score to reach, in units of one word that a single entry holds. The floor keeps a young store quiet."""
    from math import sqrt

    unit = rarity(1, max(documents, 100)) / (1 + BM25_K1)
    return unit * max(1.5, 0.88 * sqrt(words))


# ======================================================================================================================
# Formats: other tools' memories as entries
# ======================================================================================================================

# ---- Other tools' memories. One rule reads every kind of Markdown, and one every kind of JSON.


@dataclass
class Imported:
    """One fact from another tool. Its time is 0.0 if neither its text nor its file's name gives a date."""

    text: str
    time: float
    tags: list[str]
    project: str = ""
    globs: list[str] = field(default_factory=list)  # the files that it applies to


DISOWNED = ("superseded", "deprecated", "rejected")  # how a tag starts with which another tool retires an entry
MAX_TAG = 64
DATE_REACH = 200  # how far into a text a date is sought
SHORT_MONTHS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}
YEAR = r"(?P<year>(?:19|20)\d\d)"
MONTH_NAME = rf"(?P<month>{'|'.join(SHORT_MONTHS)})[a-z]{{0,6}}\.?"
DATE_FORMS = (
    rf"{YEAR}[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)",
    rf"(?P<day>1[3-9]|[23]\d|(?P<same>\d\d?)(?=.(?P=same)\D))[-/.](?P<month>\d\d?)[-/.]{YEAR}",
    rf"(?P<month>\d\d?)[-/](?P<day>1[3-9]|[23]\d)[-/]{YEAR}",
    rf"(?P<day>\d\d?)(?:st|nd|rd|th)? {MONTH_NAME},? {YEAR}",
    rf"{MONTH_NAME} +(?P<day>\d\d?)(?:st|nd|rd|th)?,? (?:[\d:]{{8}} [\w +-]{{0,9}})?{YEAR}",  # also as `date` prints it
)
ANYWHERE = r".*?"
AT_OPENING = r"[\W_]{0,8}(?:x\] [\W_]{0,4})?"  # after emphasis, a bracket or a ticked box


def find_date(text: str, place: str = ANYWHERE) -> float:
    """The day that `text` names at `place`, or 0.0. One like 03/04/2026 could be either of two, so it is none."""
    for form in DATE_FORMS:
        if found := re.match(rf"(?i){place}(?<![0-9]){form}(?![0-9])", text[:DATE_REACH]):
            year, month, day = found.group("year", "month", "day")
            number = SHORT_MONTHS.get(month.lower(), month)
            return parse_time(f"{year}-{number:0>2}-{day:0>2}") or 0.0
    return 0.0


def field_time(fields: dict[str, str]) -> float:
    """When a source's fields say that it was last written, or 0.0."""
    for key in "updated_at recorded_at created_at modified date updated created timestamp".split():
        if fields.get(key):
            return parse_time(fields[key]) or find_date(fields[key])
    return 0.0


def source_tags(fields: dict[str, str], name: str) -> list[str]:
    """A source's type, status, tags and project, and its file's stem, as slugs."""
    labels = [fields.get(key, "") for key in "type entityType status tags project".split()]
    labels.append(name.rsplit(".", 1)[0])
    listed = mask(", ".join(labels), guess=False)  # a key in lower case would no longer be known
    slugs = []
    for label in re.split(r"[,\n]| - ", listed.lower()):
        slug = re.sub(r"[^\w.]+", "-", label)
        slugs.append(slug.lstrip("-.")[:MAX_TAG].rstrip("-."))
    return unique(filter(None, slugs))


# ---- Markdown

FRONT_MATTER = r"\ufeff?---[ \t]*\r?\n((?=[\w-]+:|#)(?:(?:[\w-]+:|[ \t#]|- ).*\n|\r?\n)+?)---[ \t]*\r?(?:\n|\Z)"
FRONT_FIELD = (
    r"(?m)^[ \t]*([\w-]+):[ \t]*(?:[|>][+-]?\r?$((?:\n(?:[ \t].*|\r?$))*)"  # a block of text
    r"|(.*(?:\n(?![ \t]*[\w-]+:\s)[ \t-].*)*))"  # or a value, with the lines that continue it
)
TEMPLATE_NAME = r"(?i)(?:adr|[\d_x-])*template\.\w+"
ITEM_MARK = r"(?:[-*+]|\d{1,5}[.)])[ \t\xa0\u3000]+"
FENCE = r"^[ \t]*(?P<fence>`{3,9}|~{3,9})[^`\n]*(?:\n(?![ \t]*(?P=fence)).*)*\n[ \t]*(?P=fence)[`~]*[ \t]*$"
CLUTTER = (
    rf"(?m)({FENCE}|`[^`\n]+`)"  # code stays as it is
    r"|<!--(?:(?!<!--)[\s\S])*?-->"
    r"|^(?:[-=*_]{3,}"
    rf"|(?:{ITEM_MARK})?[*_]?(?:\([^()\n]*\)|\[(?=[A-Za-z]+ )[^\[\]\n]*\])[*_]?)[ \t]*$"  # a template's placeholder
)
HEADING = r"(#{1,6})[ \t\xa0\u3000]+(.*\S|)"
DATE_LINE = r"(?im)^[-*#>|_ ]{0,6}(?:date|logged|last updated)[* ]{0,3}[:|\n]\s{0,3}(.*)"
STATUS_LINE = (  # its first words, after any that are struck out
    r"(?im)(?:^[-*#>| ]{0,6}|[:;] (?=\w+[:;]))(?:status|statut|estado|статус|ステータス|状態|状态|狀態|상태)"
    r"\W{1,12}(?:\w+~~\W{1,4})?(\w.{0,40})"
)
CONTEXT = "context|kontext|контекст|コンテキスト|文脈|背景|上下文|배경|맥락|컨텍스트"
DECISION = "decisi[oó]n(?! drivers)|décision|decisão|entscheidung|решение|決定|决定|决策|決策|결정"
WITHDRAWN = r"""(?ix)superseded|deprecat|reject|withdr|obsol|replaced|retired|revoked|abandon|ersetzt|veraltet|abgel[eö]
    |verworfen|zurückgez|überholt|remplac|rejet|dépréci|retir|reemplaz|sustitu|rechaz|substitu|rejeit|descontinu|замен
    |отклон|устар|отмен|отозв|廃止|却下|置き換|非推奨|撤回|废弃|废止|弃用|取代|替代|拒绝|否决|廢棄|폐기|대체|거부|기각|철회"""
PARTS = (
    "root cause|cause|solution|(?:suggested )?fix|resolution|workaround|ursache|lösung|causa|solución|solução|причина"
    "|решение|原因|対処|対策|解決策?|解决(?:方案|办法)?|원인|해결(?:책|방법)?"
)
SYMPTOM = "issue|problem|symptom|error|fehler|problème|problema|проблема|症状|問題|问题|증상|문제"
TABLE_RULE = r"\|?(?:\s*:?-+:?\s*\|)+(?:\s*:?-+:?\s*)?"

LABEL = r"(?im)^(?:[-*+] )?\**(%s)\**[ \xa0]?[:：]"
LESSON_LABEL = (  # opens one part of a whole, as a cause or a fix does
    r"(?im)^(?:[-*+] )?(?:\*\*(?:context|rule|(?:why|learnings)\b[^*\n]{0,40}):?\*\*|learnings for future iterations"
    rf"|\**(?:{PARTS})[:：]?\**[ ]?[:：]|\*\*(?:{PARTS})[:：]\*\*)"
)
BOLD_LINE = r"\*\*[^*]{1,60}(?::\*\*|\*\*:)"
WARNING_LINE = (  # without such a lead-in, the items under it would say the opposite
    r"(?i)(?=.{0,120}:\W{0,2}$).*(?:n['’]t\b|\b(?:not|never|no longer|avoid|stop|wrong|bad|rejected|forbidden)\b).*"
)
NO_FACT = (
    r"(?i)(?:.*:\**|[-*>_ ]{0,4}(?:date|started|last updated)\**:.{0,50}|<redacted>|[-*+]?)"  # a lead-in or a stamp
)
OPENING_LINK = r"^\**\[[^\]\n]*\]\((?:[^()\s]*/)?([^()/#]+)[)#]"


@dataclass
class Section:
    """A heading and the lines up to the next one. A fenced block counts as one line."""

    level: int
    heading: str
    lines: list[str]
    time: float = 0.0

    def is_above(self, other: Section) -> bool:
        return self.level < other.level


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The `key: value` lines, at any depth, of the front matter of `text`, and the rest. Keys are in lower case."""
    front = re.match(FRONT_MATTER, text)
    if not front:
        return {}, text
    fields: dict[str, str] = {}
    for key, block, plain in re.findall(FRONT_FIELD, front[1]):
        value = one_line(block or plain)
        if re.fullmatch(r"""(["']).*\1""", value):
            value = re.sub(r"""\\(["\\])|'(')""", r"\1\2", value[1:-1])
        fields.setdefault(key.lower(), value)
    return fields, text[front.end() :]


def first_group(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def cut_sections(body: str) -> list[Section]:
    sections = [Section(0, "", [])]
    for line in re.finditer(rf"(?m){FENCE}|^.*", body):
        if heading := re.match(HEADING, line[0]):
            sections.append(Section(len(heading[1]), heading[2], []))
        else:
            sections[-1].lines.append(line[0].rstrip())
    return sections


def join_parts(sections: list[Section]) -> Iterator[Section]:
    """A section with parts such as Cause and Fix, or Context and Decision, takes in all that is under it."""
    names = rf"(?i)(?:{PARTS}|{SYMPTOM}|{CONTEXT}|{DECISION})\W*"
    rest = sections[::-1]
    while rest:
        top = rest.pop()
        below = list(takewhile(partial(Section.is_above, top), reversed(rest)))
        parts = [part for part in below if part.level == below[0].level and re.fullmatch(names, part.heading)]
        if parts and top.level and (len(parts) > 1 or parts == below):
            for part in below:
                top.lines += [f"**{part.heading.rstrip(':')}:**", *part.lines]
            del rest[-len(below) :]
        yield top


def is_withdrawn(status: str) -> bool:
    """In `Accepted, replaces 2` the word tells of another decision, and in `Accepted, replaced by 9` of this one."""
    found = re.search(WITHDRAWN, status)
    if not found:
        return False
    is_passive = re.match(r"\w* (?:by|durch|par|por) ", status[found.end() :])
    return bool(is_passive) or not re.search("[.,;(，、（]", status[: found.start()])


def with_plain_markup(body: str) -> str:
    """Underlined headings as marked ones, and each row of a table as a list item with its columns' names."""
    lines = [found[0] for found in re.finditer(rf"(?m){FENCE}|^.*", body)]
    columns: list[str] = []
    for number, line in enumerate(lines[1:], 1):
        above = lines[number - 1]
        follows_a_gap = number == 1 or not lines[number - 2].strip()
        stands_alone = follows_a_gap and re.fullmatch(r"[\w`].*(?<![.。!])", above)
        if stands_alone and re.fullmatch(r"(?:={3,}|-{3,}) *", line):
            marks = "#" if line[0] == "=" else "##"
            lines[number - 1], lines[number] = f"{marks} {above}", ""
        elif "|" in above and "-" in line and re.fullmatch(TABLE_RULE, line[:1000].strip()):
            columns, lines[number - 1 : number + 1] = cells_of(above), ["", ""]
        elif columns and "|" in line:
            cells = zip_longest(columns, cells_of(line), fillvalue="")
            named = [titled(name.strip("*"), cell) for name, cell in cells if cell]
            lines[number] = "- " + "; ".join(named)
        else:
            columns = []
    return "\n".join(lines)


def cells_of(row: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", row.strip().removeprefix("|"))]


def globs_in(fields: dict[str, Any]) -> list[str]:
    """The files that a rule applies to, however its tool lists them."""
    listed = " ".join(fields.get(key, "") for key in ("paths", "globs", "applyto", "dir_anchors"))
    listed = re.sub(r" #.*?(?= - |$)", "", listed)  # comments
    globs = re.findall(r"""(?:\{[^{}]*\}|(?<=/)\[[\w.]+\]|[^\s,"'\[\]{}])+""", listed)
    return unique(glob.removeprefix("./") for glob in globs if glob not in ("-", "null"))[:50]


def place_sections(sections: list[Section], fallback: float) -> None:
    """Give each section the date in its heading or its `Date:` line, or else that of the section above it.

    A heading that recurs, such as Status or Fix, also gains the one above it, which says of what.
    """
    above = [Section(-1, "", [], fallback)]
    headings = Counter(section.heading for section in sections)
    for section in sections:
        while above[-1].level >= section.level:
            above.pop()
        stated = first_group(DATE_LINE, "\n".join(section.lines))
        section.time = find_date(section.heading) or find_date(stated) or above[-1].time
        if headings[section.heading] > 1 and above[-1].heading:
            section.heading += f" ({above[-1].heading})"
        above.append(section)


def is_heading_for(words: str, heading: str) -> bool:
    return bool(re.match(rf"(?i)[\W\d]*(?:{words})", heading))


def is_decision_record(sections: list[Section], body: str) -> bool:
    """Whether the headings are those of one decision. A file with several is cut up like any other."""
    contexts, decisions = (
        sum(is_heading_for(words, part.heading) for part in sections) for words in (CONTEXT, DECISION)
    )
    if contexts:
        return contexts == 1 and decisions > 0
    return decisions == 1 and len(re.findall(STATUS_LINE, body)) == 1


def is_lesson(text: str) -> bool:
    """Whether labels make one whole of its parts: a decision with its status, or a symptom with its fix."""
    is_decision = re.search(LABEL % DECISION, text) and len(re.findall(STATUS_LINE, text)) == 1
    lists_fixes = re.search(rf"{LABEL % PARTS}.*\n\W*\1\W", text)
    return bool(is_decision or re.search(LESSON_LABEL, text) and not lists_fixes)


def lessons_in(text: str) -> list[str]:
    """Another begins wherever the first symptom's label recurs."""
    symptoms = list(re.finditer(LABEL % SYMPTOM, text))
    cuts = [found.start() for found in symptoms[1:] if found[1] == symptoms[0][1]]
    spans = zip([0, *cuts], [*cuts, None])
    lessons = [text[start:end].strip() for start, end in spans]
    return [lesson for lesson in lessons if not re.fullmatch(NO_FACT, lesson)]


def section_facts(section: Section) -> Iterator[tuple[str, str]]:
    """Each top-level list item with what is under it, then the remaining text. Each follows its label, if any."""
    whole = "\n".join(section.lines)
    if is_lesson(whole):
        yield from (("", lesson) for lesson in lessons_in(whole))
        return
    rest = [""]
    items = []
    current, depth, label = rest, 0, ""
    for line in section.lines:
        indent = len(line) - len(line.lstrip())
        bullet = re.match(rf"\s*{ITEM_MARK}|(?=\[{ISO_DATE})", line)
        wrapped = current[-1] and re.match(r"[a-z`]", line)
        continues_item = current is not rest and (indent > depth or wrapped)
        if not line or continues_item:
            current.append(line)
        elif bullet:
            current, depth = [line[bullet.end() :]], indent
            items.append((label, current))
        else:
            current, label = rest, ""
            if re.fullmatch(BOLD_LINE, line) or re.fullmatch(WARNING_LINE, line):
                label = f"{line} "
            rest.append(line)
    for label, lines in [*items, ("", rest)]:
        if not all(re.fullmatch(NO_FACT, line) for line in lines):
            yield label, "\n".join(lines)


def read_markdown(text: str, name: str, siblings: Container[str]) -> list[Imported]:
    """The facts in the file called `name`. An item that only points to one of its `siblings` is none."""
    if re.fullmatch(TEMPLATE_NAME, name):
        return []
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    fields, body = split_front_matter(mask(text, guess=False))  # before the cut: a private span can cover many items
    body = re.sub(CLUTTER, r"\1", with_plain_markup(body))
    sections = cut_sections(body)
    if fields.get("description") or is_decision_record(sections, body):
        return [read_whole(fields, body, name)]
    sections = list(join_parts(sections))
    place_sections(sections, field_time(fields) or find_date(name))
    tags, globs = source_tags(fields, name), globs_in(fields)
    entries = []
    for section in sections:
        for label, fact in section_facts(section):
            if first_group(OPENING_LINK, fact) not in siblings:
                time = find_date(fact, AT_OPENING) or section.time
                entry = Imported(titled(section.heading, label + fact.strip()), time, tags, globs=globs)
                if is_withdrawn(first_group(STATUS_LINE, fact)) and re.search(f"(?i){DECISION}", entry.text):
                    entry.tags = ["deprecated", *tags]
                entries.append(entry)
    return entries


def decision_first(body: str) -> str:
    """A reminder shows only the opening of a record, and its context may argue for the opposite."""
    sections = re.split(r"(?m)^(?=## )", body.rstrip() + "\n\n")
    decisions = [section for section in sections if is_heading_for(DECISION, section.partition("\n")[0])]
    title, *rest = sections
    if len(decisions) != 1 or decisions[0] is title:
        return body
    rest.remove(decisions[0])
    return "".join([title, *decisions, *rest])


def read_whole(fields: dict[str, str], body: str, name: str) -> Imported:
    """A topic file or a decision record, as one entry."""
    parts = [fields.get("description") or fields.get("title"), decision_first(body).strip().lstrip("# ")]
    if status := fields.get("status"):
        tag = status
        parts.append(f"Status: {status}")
    else:
        status = first_group(STATUS_LINE, body)
        tag = first_group(r"(\w+)", status)
    if is_withdrawn(status) and not first_group(r"(\w+)", tag).lower().startswith(DISOWNED):
        tag = "deprecated"
    time = field_time(fields) or find_date(first_group(DATE_LINE, body)) or find_date(name)
    tags = source_tags({**fields, "status": tag}, name)
    return Imported("\n\n".join(filter(None, parts)), time, tags, globs=globs_in(fields))


def titled(title: str, text: str) -> str:
    if not title:
        return text
    gap = "\n" if text.startswith(("```", "|", "- ")) else " "
    return f"{title.rstrip(':')}:{gap}{text}"


# ---- JSON

JSON_CHUNK = (
    r"\A\s*\[\s*\n(?s:.*)"  # the whole of an array, whose items need not be indented
    r"|.*(?:\n(?![^\s\]}]).*)*\n?"  # or a line, with the indented and closing lines of a pretty-printed value
)
JSON_LISTS = "observations entities relations".split()
JSON_TEXTS = "content text description rationale resolution".split()


def json_values(text: str) -> Iterator[tuple[int, object]]:
    """Each value in `text`, even if several share a line, after its line's number. What is no JSON gives None."""
    decoder = json.JSONDecoder(strict=False)
    number = 1
    for chunk in re.findall(JSON_CHUNK, text):
        end = 0
        while start := re.compile(r"[^\s,]").search(chunk, end):
            try:
                value, end = decoder.raw_decode(chunk, start.start())
            except (ValueError, RecursionError):
                value, end = None, len(chunk)
            yield number, value
        number += chunk.count("\n")


def json_objects(value: object) -> list[object]:
    """The items of an array, or of the lists in an export; else `value` alone."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or "name" in value:
        return [value]
    lists = [value[key] for key in JSON_LISTS if isinstance(value.get(key), list)]
    return [item for items in lists for item in items if isinstance(item, dict)] or [value]


def json_text(value: object, depth: int = 4) -> str:
    """Any JSON value as plain text, down to `depth` levels."""
    if not value or not depth:
        return ""
    if isinstance(value, list):
        return "\n".join(json_text(item, depth - 1) for item in value)
    if isinstance(value, dict):
        return "\n".join(titled(key, json_text(item, depth - 1)) for key, item in value.items())
    return whole_characters(str(value).strip())


def object_entries(source: dict[str, object], name: str) -> list[Imported]:
    """An entry for each of the object's observations, and one for its own text."""
    fields = {key: json_text(value) for key, value in source.items()}
    title = fields.get("title") or fields.get("name", "")
    facts = ["\n".join(filter(None, map(fields.get, JSON_TEXTS)))]
    if facts[0] and fields.get("files"):  # so that it comes back with them
        facts[0] += f"\nFiles: {one_line(fields['files'])}"
    facts.append(" ".join(filter(None, map(fields.get, "from relationType to".split()))))
    observations = source.get("observations")
    if observations and isinstance(observations, list):
        facts += map(json_text, observations)
    elif observations:
        facts.append(fields["observations"])
    elif not any(facts):
        title, facts = "", [fields.get("title", "")]
    written = field_time(fields)
    tags = source_tags(fields, name)
    entries = []
    for fact in filter(None, facts):
        time = written or find_date(fact, AT_OPENING) or find_date(name)
        entries.append(Imported(titled(title, fact), time, tags, fields.get("project", ""), globs_in(fields)))
    return entries


def read_json_lines(text: str, name: str) -> tuple[list[Imported], list[str]]:
    """The facts in the file called `name`, and a complaint about each line that cannot be used."""
    entries = []
    complaints = []
    for number, value in json_values(text.lstrip("\ufeff")):
        for source in json_objects(value):
            if not isinstance(source, dict):
                complaints.append(f"line {number} is no JSON object")
            elif not source.get("deleted_at"):
                found = object_entries(source, name)
                entries += found
                if not found and "name" not in source:
                    complaints.append(f"line {number} holds no note")
    return entries, unique(complaints)


# ======================================================================================================================
# Files: the link rule; lock, append, replace, back up. Every write to disk goes through here.
# ======================================================================================================================

TROUBLES = (Refusal, OSError)  # what a file can do to us
STEP = 0.3  # seconds that one step of a long job may hold the lock


def read_bytes(path: str, limit: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_text(path: str, limit: int = -1) -> str:
    return decode(read_bytes(path, limit) or b"")


class JsonRules:
    """The defaults of `json.loads`, for its scanner alone, which needs no regular expressions."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


scan_json = make_scanner(JsonRules)  # type: ignore[arg-type]


def read_object(text: str) -> dict[str, Any]:
    """The JSON object of a cache or a payload. Anything else counts as an empty one."""
    text = text.strip()
    with suppress(Exception):  # which one it is for bad JSON differs between Pythons
        value, end = scan_json(text, 0)
        if end == len(text):
            return {**value}
    return {}


def as_json(value: object) -> str:
    """As `json.dumps`, with an object as its attributes, and without the import."""
    return "".join(make_encoder(None, vars, encode_basestring_ascii, None, ": ", ", ", False, False, True)(value, 0))


def file_stamp(path: str) -> str:
    """Something that changes whenever the file does, or nothing if it is missing."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def version_of(stat: os.stat_result) -> int:
    """Never 0, and the same for every name of one file."""
    return (stat.st_size + stat.st_mtime_ns) % (1 << 62) + 1


def file_size(path: str) -> int:
    if not os.path.isfile(path):
        return 0
    return os.path.getsize(path)


def relative(root: str, path: str) -> str:
    """The name of `path` below `root`, through any links, or nothing if it lies elsewhere."""
    prefix = os.path.join(os.path.realpath(root), "")
    path = os.path.realpath(path)
    if not path.startswith(prefix):
        return ""
    return path.removeprefix(prefix).replace(os.sep, "/")


def same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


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


def wait_for_lock(descriptor: int, patience: float) -> bool:
    """Where the system keeps a queue, wait in it: forty processes that poll would starve the one that holds it."""
    if sys.platform == "win32":
        deadline = time.monotonic() + patience
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True
    import fcntl
    import signal

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, patience)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        return False
    return True


@contextmanager
def writing_to(path: str) -> Iterator[None]:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        yield
    except OSError as error:
        raise Refusal(f"could not write {path} ({error.strerror}); it is as it was. Fix that and try again.") from error


@contextmanager
def locked(path: str, patience: float) -> Iterator[None]:
    """Hold an advisory lock. The system releases it when its holder dies, so it is never stale."""
    with writing_to(path):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)  # so another user's lock file serves too
    try:
        if not try_lock(descriptor) and not (patience and wait_for_lock(descriptor, patience)):
            raise Refusal(f"another process has held {path} for {patience:.0f} s. Try again, or end that process.")
        yield
    finally:
        os.close(descriptor)


def sync_file(descriptor: int) -> None:
    """On macOS fsync stops at the drive's cache. Not every file system there can do better."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def write_all(descriptor: int, data: bytes, sync: bool) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
    if sync:
        sync_file(descriptor)


def sync_folder(path: str) -> None:
    """Make a file's name durable. Windows and some network file systems cannot sync a folder, and need not."""
    with suppress(OSError):
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def temporary_for(path: str) -> str:
    """A free name beside `path`. Whatever had it was left by a kill."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.tmp")
    remove(temporary)
    return temporary


def replace(path: str, data: bytes, sync: bool = True, ready: Callable[[], bool] = lambda: True) -> bool:
    """Swap in new content, whole or not at all, keeping the mode and any symlink. `ready` has the last word."""
    path = os.path.realpath(path)
    with writing_to(path):
        temporary = temporary_for(path)
        try:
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


def duplicate(source: str, target: str) -> None:
    """Give a file a second name. A hard link needs no space, and follows every append; failing that, copy."""
    with writing_to(target):
        link = target
        if os.path.lexists(target):
            link = temporary_for(target)
        try:
            os.link(os.path.realpath(source), link)
        except OSError:  # another file system, or one without hard links
            if (data := read_bytes(source)) != read_bytes(target):
                replace(target, data or b"")
                os.chmod(target, os.stat(source).st_mode & 0o777)
        else:
            if link != target:
                rename(link, target)


def rename(source: str, target: str) -> None:
    """Windows refuses to rename over a file while any process reads it, so wait a moment for the reader."""
    if sys.platform == "win32":
        for _ in range(40):
            with suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(0.01)
    return os.replace(source, target)


def remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


class Folder:
    """The files below one folder, by names with forward slashes. The link rule is enforced here, and only here.

    `.bimri` and `bimri.md` may be links that the user made, but not ones out of the project that git delivered. A
    link below `.bimri` must stay in it, and any other in the project.
    """

    def __init__(self, root: str, is_tracked: Callable[[str], bool] = lambda name: False) -> None:
        self.root, self.is_tracked = root, is_tracked
        self.checked = {""}

    def path(self, name: str) -> str:
        parent = name.rpartition("/")[0]
        if parent not in self.checked:
            self.path(parent)
            self.checked.add(parent)
        path = os.path.join(self.root, name)
        if os.path.islink(path) and not self.may_follow(name, path):
            raise Refusal(f"{name} is a link that leads elsewhere, and is not followed. Replace it with a real one.")
        return path

    def may_follow(self, name: str, path: str) -> bool:
        if name.startswith(".bimri/"):
            return bool(relative(os.path.join(self.root, ".bimri"), path))
        target = relative(self.root, path)
        if target and ".git" not in target.split("/"):
            return True
        return name in (".bimri", HOT) and not self.is_tracked(name)

    def read(self, name: str, limit: int = -1) -> bytes | None:
        return read_bytes(self.path(name), limit)

    def text(self, name: str, limit: int = -1) -> str:
        """One bad file costs only that file: it reads as empty, and `doctor` names it."""
        with suppress(*TROUBLES):
            return decode(self.read(name, limit) or b"")
        return ""

    def stamp(self, name: str) -> str:
        with suppress(Refusal):
            return file_stamp(self.path(name))
        return ""

    def changed(self, name: str) -> float:
        """When a file was last written, or 0."""
        with suppress(*TROUBLES):
            return os.path.getmtime(self.path(name))
        return 0.0

    def names(self, folder: str, deep: bool = False) -> list[str]:
        """The files in a folder or, if `deep`, below it. Dotfiles and links don't count."""
        found = []
        with suppress(*TROUBLES), os.scandir(self.path(folder)) as items:
            for item in items:
                if item.name[0] == ".":
                    continue
                name = f"{folder}/{item.name}"
                if item.is_file(follow_symlinks=False):
                    found.append(name)
                elif deep and item.is_dir(follow_symlinks=False):
                    found += self.names(name, deep)
        return found

    def append(self, name: str, text: str, sync: bool = True) -> None:
        """Add whole lines in one write, starting on a line of their own. A failed write is taken back."""
        path = self.path(name)
        with writing_to(path), open(path, "a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 2))
            tail = file.read(2)
            if tail and not tail.endswith(b"\n"):
                text = "\n" + text
            if tail == b"\r\n":
                text = text.replace("\n", "\r\n")
            try:
                write_all(file.fileno(), encode(text), sync)
            except OSError:
                file.truncate(size)
                raise
        if sync and not size:
            sync_folder(path)

    def write(self, name: str, text: str, sync: bool = True) -> None:
        replace(self.path(name), encode(text), sync)

    def remove(self, name: str) -> None:
        remove(self.path(name))

    def versions(self, folder: str) -> dict[str, int]:
        """Each Markdown file of a folder, with its version."""
        found = {}
        with suppress(*TROUBLES), os.scandir(self.path(folder)) as items:
            for item in items:
                if item.name.endswith(".md") and item.name[0] != "." and item.is_file(follow_symlinks=False):
                    found[f"{folder}/{item.name}"] = version_of(item.stat())
        return found

    def version(self, name: str) -> int:
        with suppress(*TROUBLES):
            return version_of(os.stat(self.path(name)))
        return 0

    def prune(self, folder: str, days: int) -> None:
        """Delete the files that nothing has written for so long."""
        for name in within(STEP, self.names(folder)):
            with suppress(*TROUBLES):
                if self.changed(name) < time.time() - days * DAY:
                    self.remove(name)

    def back_up(self, name: str, now: float) -> None:
        """Keep a view as it is now, and rotate."""
        stem = f"{BACKUPS}/{base_name(name).removesuffix('.md')}-"
        prefix = stem + time.strftime("%Y%m%d-%H%M%S-", time.gmtime(now))
        ours = sorted(path for path in self.names(BACKUPS) if re.fullmatch(stem + r"\d{8}-\d{6}-\d{4}\.md", path))
        serials = [int(path[-7:-3]) for path in ours if path.startswith(prefix)]
        serial = max(serials, default=-1) + 1
        duplicate(self.path(name), self.path(f"{prefix}{serial:04}.md"))
        for path in ours[: 1 - KEPT_BACKUPS]:
            self.remove(path)

    def jot(self, name: str, line: str) -> None:
        """Add to a short local record of the latest events. It takes no lock, and never fails."""
        with suppress(*TROUBLES):
            earlier = self.text(name)
            if len(earlier) > 20_000:
                self.write(name, "\n".join(earlier.split("\n")[-20:]), sync=False)
            self.append(name, f"{line}\n", sync=False)


def warn(message: object) -> None:
    print(f"bimri: {message}", file=sys.stderr, flush=True)


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    """Yield `items`, counting them on a terminal if there are enough to wait for."""
    shown = len(items) > 1000 and sys.stderr.isatty()
    for done, item in enumerate(items):
        if shown and done % 200 == 0:
            print(f"\r{label} {done}/{len(items)}", end="", file=sys.stderr, flush=True)
        yield item
    if shown:
        print("\r" + " " * (len(label) + 20) + "\r", end="", file=sys.stderr, flush=True)


def within(seconds: float, items: Iterable[T]) -> Iterator[T]:
    """Yield `items` until so much CPU time is spent. A hook takes a bounded step, and leaves the rest to the next."""
    deadline = time.process_time() + seconds
    for item in items:
        yield item
        if time.process_time() > deadline:
            return


def with_block(text: str, body: str, comment: str = "<!-- {} -->") -> str:
    """A user's file with BIMRI's marked block set to `body`, or taken out. A stray marker encloses nothing."""
    newline = newline_of(text)
    begin, end = comment.format("BIMRI:START"), comment.format("BIMRI:END")
    block = ""
    if body:
        block = f"{begin}\n{body}{end}\n".replace("\n", newline)
    found = re.search(rf"(?ms)^{begin}[ \r]*\n(?:(?!{begin}).)*?^{end}[ \r]*(?:\n|\Z)", text)
    if not found:
        return newline.join(present(text, block))
    before, after = text[: found.start()], text[found.end() :]
    if not body and not after:
        return before.removesuffix(newline)
    return before + block + after


# ---- The user's own folder, where `init --user` puts the engine

LAUNCHER = "bimri.py"
USER_SETTINGS = "settings.json"  # defaults for all of the user's projects
UNPROVEN = "unproven"  # marks a data folder that the plugin has made, until it has lasted for a whole conversation
ENGINE_FOLDER = os.path.dirname(os.path.abspath(__file__))


def is_users_engine() -> bool:
    return os.path.exists(os.path.join(ENGINE_FOLDER, LAUNCHER))


def data_folder() -> str:
    if is_users_engine():
        return ENGINE_FOLDER
    usual = {"darwin": "~/Library/Application Support", "win32": os.environ.get("LOCALAPPDATA", "~")}
    base = os.environ.get("XDG_DATA_HOME") or usual.get(sys.platform, "~/.local/share")
    return os.path.join(os.path.abspath(os.path.expanduser(base)), "bimri")


def is_home(folder: str) -> bool:
    """Whether a folder holds every project rather than one."""
    return same_file(folder, os.path.expanduser("~")) or os.path.dirname(folder) == folder


def random_name(length: int) -> str:
    return "".join("abcdefghijklmnopqrstuvwxyz0123456789"[byte % 36] for byte in os.urandom(length))


def long_fingerprint(text: str) -> str:
    return fingerprint(text) + fingerprint(text[::-1])


def find_program(name: str, project: str = "", endings: Sequence[str] = (".exe",)) -> str:
    """A program's full path, from PATH. It is never one of the project's, nor sought in the current folder."""
    if sys.platform != "win32":
        endings = [""]
    for folder, ending in product(filter(os.path.isabs, os.get_exec_path()), endings):
        path = os.path.join(folder, name + ending)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            is_projects = project and not is_home(project) and relative(project, path)
            if not is_projects:
                return path
    raise FileNotFoundError(2, f"{name} is not on PATH")


# ======================================================================================================================
# Git: branches and worktrees, mostly from git's own files; finding the store
# ======================================================================================================================

COMMIT_DIGITS = 12
GIT_SETTINGS_OFF = """core.fsmonitor core.quotePath color.ui color.grep color.diff submodule.recurse grep.fullName
    grep.lineNumber grep.column log.showSignature log.follow diff.relative diff.noprefix diff.mnemonicPrefix"""
GIT_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
GIT_UNSET = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_LITERAL_PATHSPECS", "GIT_DIFF_OPTS")


def short_commit(text: str) -> str:
    """Nothing, if it is no commit's name."""
    name = text.strip()
    return name[:COMMIT_DIGITS] if name.isalnum() else ""


@dataclass
class Move:
    """One line of a reflog."""

    old: str
    new: str
    message: str

    @property
    def is_own_work(self) -> bool:
        """As against a reset or a fast-forward to commits that were there before."""
        rebased = "(finish)" in self.message and self.new not in self.message
        return rebased or self.message.startswith(("commit", "cherry-pick"))


class Git:
    """One checkout. It reads git's files, and runs git only where those cannot tell."""

    def __init__(self, top: str) -> None:
        self.top = top
        self.folder = os.path.join(top, ".git")
        if os.path.isfile(self.folder):
            self.folder = os.path.join(top, self.read(self.folder).partition("gitdir:")[2].strip())
        self.common = os.path.realpath(os.path.join(self.folder, self.read(self.folder, "commondir")))
        self.patience = 30.0  # seconds that are left for asking git
        self.failure = ""  # why it last gave no answer

    @staticmethod
    def read(*parts: str) -> str:
        with suppress(OSError, ValueError):
            return read_text(os.path.join(*parts)).partition("\0")[0].strip()  # a crash can leave zeros
        return ""

    def ask(self, *words: str, given: str = "", folder: str = "") -> str | None:
        """What a git command prints. None if git is missing, too slow, or fails; a status of 1 only says no.

        This is the one place that runs git: whatever the user's settings are, and never over the network.
        """
        import subprocess

        if self.patience <= 0:
            return None
        settings = [word for name in GIT_SETTINGS_OFF.split() for word in ("-c", f"{name}=false")]
        environment = {name: value for name, value in os.environ.items() if name not in GIT_UNSET} | GIT_OFFLINE
        started = time.monotonic()
        try:
            command = [find_program("git", self.top), *settings, "-C", folder or self.top, *words]
            done = subprocess.run(
                command, input=encode(given), env=environment, capture_output=True, timeout=self.patience, check=False
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            self.failure = str(error)
            return None
        finally:
            self.patience -= time.monotonic() - started
        self.failure = decode(done.stderr).partition("\n")[0]
        if done.returncode not in (0, 1):
            return None
        return decode(done.stdout)

    def files(self, folder: str, *words: str) -> list[str] | None:
        listed = self.ask("ls-files", "-z", *words, folder=folder)
        return None if listed is None else listed.split("\0")[:-1]

    def below(self, folder: str) -> str:
        return os.path.relpath(folder, self.top)

    @property
    def id(self) -> str:
        """What a user install has named this repository, if anything."""
        return self.read(self.common, "bimri", "id")

    @cached_property
    def packed_refs(self) -> str:
        return self.read(self.common, "packed-refs") + "\n"

    def resolve(self, ref: str) -> str:
        if os.path.isdir(os.path.join(self.common, "reftable")):
            return short_commit(self.ask("rev-parse", "-q", "--verify", ref) or "")
        if ".." in ref:
            return ""
        if loose := self.read(self.common, ref):
            return short_commit(loose)
        before, found, _ = self.packed_refs.partition(f" {ref}\n")
        return found and short_commit(before.rpartition("\n")[2])

    def reflog(self, folder: str, ref: str) -> list[Move]:
        moves = []
        for line in self.read(folder, "logs", ref).split("\n"):
            head, _, message = line.partition("\t")
            commits = [commit[:COMMIT_DIGITS] for commit in head.split()[:2]]
            if len(commits) == 2:
                moves.append(Move(commits[0], commits[1], message))
        return moves

    def position(self) -> Position:
        head = self.read(self.folder, "HEAD")
        if head.endswith("/.invalid"):  # the refs are in a table that only git reads
            head = f"ref: {self.ask('symbolic-ref', '-q', 'HEAD') or 'HEAD'}".strip()
        if not head.startswith("ref: "):
            return Position("", short_commit(head))
        ref = head.removeprefix("ref: ")
        commit = self.resolve(ref)
        birth = ""
        with suppress(OSError, ValueError):
            birth = read_text(os.path.join(self.common, "logs", ref), 1000).partition("\n")[0]
        branch = ref.partition("refs/heads/")[2]
        fresh = "\tbranch: Created" in birth and f" {commit}" in birth and not birth.endswith(f"/{branch}")
        return Position(whole_characters(branch), commit, fresh)

    @cached_property
    def main(self) -> str:
        """The repository's main checkout. A bare clone has none, and a submodule's is named in its config."""
        if same_file(self.folder, self.common):
            return self.top
        config = self.read(self.common, "config")
        if named := re.search(r'(?m)^\s*worktree\s*=\s*"?([^"\r\n]+)', config):
            return os.path.normpath(os.path.join(self.common, named[1]))
        bare = re.search(r"(?m)^\s*bare\s*=\s*true", config + self.read(self.common, "config.worktree"))
        if bare or os.path.basename(self.common) != ".git":
            return ""
        return os.path.dirname(self.common)

    def home_of(self, folder: str) -> str:
        """Where the repository keeps the store for a folder of this checkout. The safe knows it, if git does not."""
        below = self.below(folder)
        if self.main:
            return os.path.normpath(os.path.join(self.main, below))
        worktrees = os.path.join(self.common, "worktrees")
        places = [self.read(self.safe_for(folder), "home")]
        with suppress(OSError):
            for name in sorted(os.listdir(worktrees)):
                link = os.path.join(worktrees, name, self.read(worktrees, name, "gitdir"))
                places.append(os.path.normpath(os.path.join(os.path.dirname(link), below)))
        return next(filter(is_store, present(*places)), folder)

    def safe_for(self, folder: str) -> str:
        """Each store of the repository has a folder in git's own."""
        below = self.below(folder).replace(os.sep, "/")
        return os.path.join(self.common, "bimri", "top" if below == "." else fingerprint(below))

    def exclude(self, root: str) -> None:
        """Hide a store from git on every branch, without touching a tracked file."""
        path = os.path.join(self.common, "info", "exclude")
        prefix = f"/{relative(self.top, root)}/".replace("//", "/")
        prefix = prefix.translate({ord(sign): f"\\{sign}" for sign in "[]*?\\"})
        names = HOT, ".bimri", f".{HOT}.tmp"
        rules = "".join(f"{prefix}{name}\n" for name in names)
        with suppress(*TROUBLES):
            old = read_text(path)
            new = with_block(old, rules, f"# {{}} {fingerprint(prefix)}")
            if new != old:
                replace(path, encode(new))

    @property
    def origin(self) -> str:
        """Where it was cloned from, in one spelling for every protocol, and without credentials."""
        section = self.read(self.common, "config").partition('[remote "origin"]')[2].partition("\n[")[0]
        url = section.partition("url =")[2].partition("\n")[0].strip(' "\r')
        place = url.rpartition("://")[2].rpartition("@")[2].replace(":", "/")
        return place.rstrip("/").removesuffix(".git")

    def renamed_to(self, branch: str) -> str:
        """What a branch is called now, if it has been renamed."""
        logs = Folder(os.path.join(self.common, "logs", "refs"))
        for name in logs.names("heads", deep=True):
            if f"renamed refs/heads/{branch} to " in logs.text(name):
                return name.removeprefix("heads/")
        return ""

    def stash_holds(self, root: str) -> bool:
        """Whether a stash has taken a store along. To put its files back would make `stash pop` fail."""
        if not self.resolve("refs/stash"):
            return False
        wanted = self.ask("log", "-g", f"--format=%H^3:./{STATE}", "refs/stash") or ""
        return " blob " in (self.ask("cat-file", "--batch-check", given=wanted, folder=root) or "")


def folders_up(start: str) -> list[str]:
    """A folder and those above it, as far as the top of its git checkout."""
    folder = os.path.abspath(start)
    folders = [folder]
    while not any(os.path.isfile(os.path.join(folder, sign)) for sign in (".git/HEAD", ".git")):
        if os.path.dirname(folder) == folder:
            break
        folder = os.path.dirname(folder)
        folders.append(folder)
    return folders


def find_git(start: str) -> Git | None:
    git = Git(folders_up(start)[-1])
    if not os.path.isfile(os.path.join(git.folder, "HEAD")):
        return None
    return git


# ---- Finding the store

NEVER_THE_STORES = (SHARED, INBOX, CONSUMED, "*.keep")  # git may track these


def is_store(folder: str) -> bool:
    """Whether a folder has a store's own files, as against only those that a team shares."""
    inside = os.path.join(folder, ".bimri")
    if os.path.exists(os.path.join(folder, STATE)):
        return True
    return os.path.lexists(inside) and not os.path.exists(os.path.join(folder, SHARED))


def has_view(folder: str) -> bool:
    """Whether it has a hot file. v3's folder edition calls it BIMRI.md, as a project may call a page of its own."""
    files = Folder(folder)
    if files.stamp("BIMRI.md"):
        return any(map(tier_heading, files.text("BIMRI.md", MAX_HOT).split("\n")))
    return os.path.lexists(os.path.join(folder, HOT))


def outer_stamp(root: str) -> str:
    """Changes when git, or anyone else, replaces files of a store."""
    paths = [os.path.join(root, name) for name in (LOGS, ARCHIVE, STATE, HOT)]
    return "|".join(map(file_stamp, paths))


def is_as_left(root: str) -> bool:
    """Whether a store is as the engine last left it. Then git need not be asked anything."""
    return f'"stamp": "{outer_stamp(root)}"' in Folder(root).text(LEDGER)


def tracked_store(git: Git, folder: str) -> list[str]:
    """Those of a store's own files that git tracks, as it does where an earlier release has shared them."""
    if is_as_left(folder) and os.path.isdir(git.safe_for(folder)):
        return []
    listed = git.files(folder, "--", HOT, ".bimri", *(f":!{name}" for name in NEVER_THE_STORES))
    if listed is not None:
        return [name for name in listed if name != ".bimri"]
    index, files = b"", Folder(folder)  # git cannot be run, but its index names what it tracks
    with suppress(OSError):
        index = read_bytes(os.path.join(git.folder, "index")) or b""
    paths = [relative(git.top, os.path.join(folder, name)) for name in (HOT, STATE)]
    if not any(encode(f"{path}\0") in index for path in paths):
        return []
    names = HOT, STATE, *files.names(LOGS), *files.names(ARCHIVE)
    return [name for name in names if encode(name) in index]


class Landmarks:
    """How a folder without a repository is known again: by two of its path, its inode, and a file that it held.

    One alone proves nothing. Another folder may take the path, the system reuses inodes, and files get copied.
    """

    NAME = f"{LOCAL}/landmarks"

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.path = f"folder {os.path.realpath(folder)}"
        self.keys = [self.path]
        with suppress(OSError):
            self.keys.append(f"inode {os.stat(folder).st_ino}")

    def contents(self) -> list[str]:
        """Times are whole seconds, which a backup keeps."""
        found = []
        with suppress(OSError):
            found.append(str(version_of(os.stat(self.folder))))  # so that an empty one has something too
            for name in sorted(os.listdir(self.folder))[:50]:
                stat = os.lstat(os.path.join(self.folder, name))
                found.append(long_fingerprint(f"{name} {stat.st_size} {stat.st_mtime:.0f}"))
        return found

    def fit(self, store: Folder) -> bool:
        noted = set(store.text(self.NAME).splitlines())
        matches = len(noted.intersection(self.keys))
        if not noted or matches == 2:
            return True
        return matches == 1 and not noted.isdisjoint(self.contents())

    def note(self, store: Folder) -> None:
        text = "\n".join(self.keys + self.contents())
        if text != store.text(self.NAME):
            store.write(self.NAME, text, sync=False)


class Registry:
    """The stores in the user's data folder, and the keys by which a project finds its own."""

    def __init__(self, folder: str, home: str, git: Git | None) -> None:
        self.folder, self.home, self.git = folder, home, git
        self.files = Folder(os.path.join(data_folder(), "stores"))

    @cached_property
    def landmarks(self) -> Landmarks:
        return Landmarks(self.home)

    def keys(self) -> list[str]:
        """A folder's landmarks are keys only until there is a repository, and never for one that was cloned there."""
        git = self.git
        if not git:
            return self.landmarks.keys
        names = {"repository": git.id, "origin": git.origin}
        below = git.below(self.folder)
        keys = [f"{kind} {name} {below}" for kind, name in names.items() if name]
        if names["repository"]:
            return keys
        birth = git.read(git.common, "logs", "HEAD").partition("\n")[0]
        if "\tclone: " in birth:
            return keys or [f"{self.landmarks.path} {long_fingerprint(birth)}"]
        return keys + self.landmarks.keys

    def look_up(self, key: str) -> str:
        name, _, known = self.files.text(key_file(key)).partition("\n")
        root = os.path.join(self.files.root, name)
        if known != key or not is_store(root):
            return ""
        if key in self.landmarks.keys and not self.landmarks.fit(Folder(root)):
            return ""
        return root

    def find(self) -> str:
        if not os.path.isdir(self.files.root):
            return ""
        return next(filter(None, map(self.look_up, self.keys())), "")

    def place_for(self, id: str) -> str:
        name = os.path.basename(self.home)[:60]
        return os.path.join(self.files.root, f"{name}-{id}")

    def new_place(self) -> str:
        """The same for all who ask at once, and never that of a store which is another project's."""
        place = self.place_for(fingerprint(self.keys()[0]))
        while os.path.exists(os.path.join(place, STATE)):
            place = self.place_for(fingerprint(place))
        return self.find() or place

    def claim(self, keys: list[str], root: str) -> None:
        for key in keys:
            owner = self.look_up(key)
            is_another_clones = owner and key.startswith("origin")
            if owner != root and not is_another_clones:
                self.files.write(key_file(key), f"{os.path.basename(root)}\n{key}")

    def bind(self, root: str) -> None:
        """Let the project find this store. A sandbox may forbid writing to git's folder, and a hook then does."""
        git, keys, store = self.git, self.keys(), Folder(root)
        self.claim(keys, root)
        if self.landmarks.path in keys:
            self.landmarks.note(store)
        origin = "".join(key for key in keys if key.startswith("origin"))
        former = store.text(f"{LOCAL}/origin")
        if origin != former:  # as when a project has begun as a template's clone
            if self.look_up(former) == root:
                self.files.remove(key_file(former))
            store.write(f"{LOCAL}/origin", origin, sync=False)
        if git and not git.id and os.access(git.common, os.W_OK):
            id = random_name(12)
            self.claim([f"repository {id} {git.below(self.folder)}"], root)
            with suppress(Refusal):
                replace(os.path.join(git.common, "bimri", "id"), encode(id))
                for key in self.landmarks.keys:
                    self.files.remove(key_file(key))


def key_file(key: str) -> str:
    return f"keys/{long_fingerprint(key)}"


class Site:
    """A project's folder in the caller's checkout, and where its store is or would be made."""

    def __init__(self, work: str, git: Git | None) -> None:
        self.work, self.git = work, git
        self.home = self.root = git.home_of(work) if git else work
        self.registry = Registry(work, self.home, git)
        self.tracked: list[str] = []  # of the store's files in `work`

    def locate(self) -> bool:
        """Find the store that this folder has on this machine, if it has one. While one moves, its state.json tells."""
        git, work = self.git, self.work
        has_safe = bool(git and os.path.isdir(git.safe_for(work)))
        if git and (is_store(work) or has_view(work) or work == self.home and has_safe):
            self.tracked = tracked_store(git, work)
        if os.path.exists(os.path.join(work, STATE)) and not self.tracked:
            self.root = work
        elif not has_safe:
            self.root = self.registry.find() or self.home
        is_untracked = work != self.home or not self.tracked
        return has_safe or self.is_users or is_store(self.root) and is_untracked

    @property
    def is_delivered(self) -> bool:
        """Whether git has brought a team's memory here."""
        return bool(self.tracked) or os.path.isdir(os.path.join(self.work, SHARED))

    @property
    def is_users(self) -> bool:
        """Whether the store is in the user's data folder."""
        return os.path.dirname(self.root) == self.registry.files.root

    def choose_root(self) -> Site:
        """Under a user install a new store is made outside the project."""
        installed = os.path.exists(os.path.join(data_folder(), LAUNCHER))
        if is_users_engine() or installed and not os.path.exists(os.path.join(self.work, ENGINE)):
            self.root = self.registry.new_place()
        return self


def find_site(start: str, exact: bool = False, whole_checkout: bool = False) -> Site:
    """The project that serves `start`, for every command.

    That is the nearest upward in this checkout that has a store, or a team's files; else the nearest with a lone
    bimri.md, which may be a page of the project's docs; else `start` or the `whole_checkout`.
    """
    folders, git = folders_up(start), find_git(start)
    if exact:
        del folders[1:]
    sites = []
    for folder in folders:
        site = Site(folder, git)
        if site.locate():
            return site
        if os.path.lexists(os.path.join(folder, ".bimri")):
            return site.choose_root()
        sites.append(site)
    for site in sites:
        if has_view(site.work) and not site.tracked:
            site.root = site.work
            return site
    wants_top = whole_checkout or is_users_engine()
    if wants_top and git and not is_home(git.top):
        return sites[-1].choose_root()
    return sites[0].choose_root()


class Whereabouts:
    """The folder in which a conversation began, and then the repositories below it that it has worked in."""

    def __init__(self, session: str) -> None:
        self.files = Folder(os.path.join(data_folder(), "stores"))
        self.name = f"conversations/{long_fingerprint(session)}"

    def folders(self) -> list[str]:
        return self.files.text(self.name).splitlines()

    def note(self, folder: str, begins: bool = False) -> None:
        known = self.folders()
        folders = [folder] if begins else [*(other for other in known if other != folder), folder]
        with suppress(*TROUBLES):
            if folders != known and (begins or known[:1] != [folder]):
                self.files.write(self.name, "\n".join(folders), sync=False)


# ======================================================================================================================
# Logs: the only truth. This machine's, their second names in the safe, the team's files, and what people typed
# ======================================================================================================================

SEEN = {HOT: f"{LOCAL}/seen-{HOT}", RULES: f"{LOCAL}/seen-rules.md"}  # each view as the engine last wrote it
REWRITTEN = (STORE_ID, HOT, RULES, *SEEN.values(), UNMASKED, LEDGER, STATE)  # restored in this order
SELF_IGNORE = "*\n!*/\n!/shared/**\n!/*/.keep\n"


class Safe:
    """A second name for each file of a store, under git's own folder, where no git command reaches it.

    Git replaces a file, and never writes into it. So a hard link follows every append at no cost, and outlives a clean.
    While git has the store's own place, in a stash or as tracked files, the safe is the store.
    """

    def __init__(self, tree: Folder, git: Git) -> None:
        folder = git.safe_for(tree.root)
        if git.home_of(tree.root) != tree.root:  # a worktree with a store of its own
            folder += f"-{os.path.basename(git.folder)}"
        self.tree, self.git, self.own = tree, git, Folder(folder)

    def keep(self, names: Iterable[str]) -> bool:
        """False where the safe cannot be written, as in a sandbox. The next hook then catches up."""
        with suppress(*TROUBLES):
            for name in names:
                source, target = self.tree.path(name), self.own.path(name)
                if os.path.isfile(source) and not same_file(source, target):
                    duplicate(source, target)
            return True
        return False

    def put_back(self, name: str) -> None:
        if self.own.stamp(name):
            duplicate(self.own.path(name), self.tree.path(name))

    def is_linked(self, name: str) -> bool:
        return same_file(self.tree.path(name), self.own.path(name))

    def keep_inbox(self) -> None:
        """A note that its owner has deleted leaves the safe too."""
        notes = self.tree.names(INBOX, deep=True)
        self.keep(notes)
        with suppress(*TROUBLES):
            for name in set(self.own.names(INBOX, deep=True)) - set(notes):
                self.own.remove(name)

    @property
    def has_served(self) -> bool:
        """Whether it has been the store since the last time that the two were in step."""
        return bool(self.own.stamp(LOCK))

    @property
    def has_lost_store(self) -> bool:
        """Whether the store has vanished from its own place."""
        return not self.tree.stamp(STATE) and bool(self.own.stamp(STATE))

    def restore_settings(self) -> None:
        """Put back the small files that git has taken. A view and its last copy only ever return together."""
        outdated = [name for view in SEEN.items() if not self.tree.stamp(view[0]) for name in view]
        if self.has_served:
            outdated += LEDGER, STATE, STORE_ID
        names = list(REWRITTEN)
        if not self.tree.stamp(STATE):
            names[:0] = self.own.names(INBOX, deep=True)
        for name in names:
            if name in outdated or not self.tree.stamp(name):
                self.put_back(name)

    def restore_logs(self) -> bool:
        """Take a step toward having every log and archive in both places. Returns whether that was the last."""
        here, kept = stored_versions(self.tree), stored_versions(self.own)
        parted = [name for name in here.keys() | kept if here.get(name) != kept.get(name)]
        parted.sort(reverse=True)
        served, done = self.has_served, 0
        for name in within(STEP, parted):
            current, safe = self.tree.text(name), self.own.text(name)
            if name in kept and (name not in here or served or safe.startswith(current)):
                self.put_back(name)
            elif not self.keep([name]) and os.access(self.tree.path(name), os.R_OK):
                break
            done += 1
        if done == len(parted):
            self.own.remove(LOCK)
        return done == len(parted)

    def take_over(self, tracked: Collection[str]) -> None:
        """Get ready to be the store: with what git does not track, and with no file that is also one of git's."""
        untracked = {*stored_versions(self.tree), STORE_ID, STATE, LEDGER} - set(tracked)
        self.keep(name for name in untracked if not self.own.stamp(name))
        for name in tracked:
            if same_file(os.path.join(self.tree.root, name), self.own.path(name)):
                replace(self.own.path(name), self.own.read(name) or b"")


def stored_versions(files: Folder) -> dict[str, int]:
    consumed = {name: files.version(name) for name in files.names(CONSUMED, deep=True)}
    return files.versions(LOGS) | files.versions(ARCHIVE) | consumed


class Logs:
    """This machine's logs. One that has yet to be restored is read from the safe."""

    def __init__(self, files: Folder, safe: Safe | None) -> None:
        self.files, self.safe = files, safe
        self.folders = [files]
        if safe:
            self.folders.append(safe.own)

    def stamp(self) -> str:
        return self.files.stamp(LOGS)

    def text(self, name: str) -> str:
        return next(filter(None, (files.text(name) for files in self.folders)), "")

    def version(self, name: str) -> int:
        return next(filter(None, (files.version(name) for files in self.folders)), 0)

    def versions(self) -> dict[str, int]:
        return {name: version for files in self.folders[::-1] for name, version in files.versions(LOGS).items()}

    def append(self, name: str, text: str) -> None:
        """A new file appears whole. Its name in the safe is synced too."""
        if self.safe and not self.files.stamp(name):
            self.safe.put_back(name)
        if self.files.stamp(name):
            self.files.append(name, seal_for(self.files.text(name)) + text)
        else:
            self.files.write(name, text)
            if self.safe and self.safe.keep([name]):
                sync_folder(self.safe.own.path(name))


ID_FIELD = r"\[(?:ID|FOR|STANDS|REDACTED|COUNTED|USED|WORKED|FAILED|HOLDS|DONE|SUPERSEDES|REPEATS|BLOCKED|LEFT|EV|F|L)"
TEAM = "team"  # the suffix, here, of a team's IDs that have none, if this machine has had the same ones
TRACKED_VIEWS = f"{CONVERTED}/{HOT}"  # stands for the hot file and the archive of a store that git tracks or tracked
MAX_SHARED = 16 * 1024 * 1024  # bytes in one file


def with_suffixes(text: str, suffixes: dict[str, str]) -> str:
    """`text` with each ID's suffix changed as the table says."""

    def respell(found: re.Match[str]) -> str:
        suffix = found[2] or ""
        return found[1] + suffixes.get(suffix, suffix)

    return re.sub(r"\b([RP]\d{3,9})([a-z][a-z0-9]{3})?\b", respell, text)


def with_ids_respelled(log: str, suffixes: dict[str, str]) -> str:
    return re.sub(rf"{ID_FIELD}:[^\]\n]*", lambda found: with_suffixes(found[0], suffixes), log)


class SharedFiles:
    """The team's files in the caller's checkout. They are read where they are, and never copied into the logs.

    An ID from before a store was shared has no suffix, so any two stores have the same ones. In these files such an ID
    carries its store's suffix, which is taken off again for that store alone.
    """

    def __init__(self, site: Site, logs: Logs, store_id: str, is_trusted: bool) -> None:
        self.site, self.logs, self.is_trusted = site, logs, is_trusted
        self.files = Folder(site.work, lambda name: True)
        self.suffix = f"p{store_id[:3]}"
        self.is_converted = bool(self.files.stamp(CONVERTED))

    @cached_property
    def incoming(self) -> dict[str, str]:
        """Each suffix that an ID has in these files, and the one that it has here."""

        def opening(log: str) -> list[str]:
            header, *lines = log.split("\n")
            return [header, *islice((line for line in lines if line.startswith("[ID:")), 1)]

        if not self.is_converted and not self.site.tracked:
            return {self.suffix: ""}
        first = log_path("R001")
        ours = self.logs.text(first)
        theirs = self.files.text(f"{CONVERTED}/log/R001.md") or self.files.text(first)
        began_apart = ours and opening(ours) != opening(theirs)
        if began_apart or not self.is_trusted:
            return {self.suffix: "", "": TEAM}
        return {self.suffix: "", "": ""}  # the store that was shared is this one

    @property
    def outgoing(self) -> dict[str, str]:
        return {here: there for there, here in self.incoming.items()}

    def earlier(self, folder: str) -> list[str]:
        """The logs or archives that an earlier release has shared, converted or not."""
        tracked = [f"./{name}" for name in self.site.tracked if name.rpartition("/")[0] == folder]
        converted = self.files.names(f"{CONVERTED}/{base_name(folder)}")
        return sorted((name for name in converted + tracked if name.endswith(".md")), key=base_name)

    def earlier_views(self) -> list[str]:
        return [TRACKED_VIEWS, *(f"./{name}" for name in self.site.tracked if name == HOT)]

    def stamp(self) -> str:
        names = [SHARED]
        if self.is_converted or self.site.tracked:
            names += [f"{CONVERTED}/log", *self.earlier_views(), *self.earlier(ARCHIVE)]
        if self.site.tracked:
            names.append(LOGS)
        return repr([len(self.site.tracked), *map(self.files.stamp, names)])

    def version(self, path: str) -> int:
        if path == TRACKED_VIEWS:
            return sum(map(self.files.version, self.earlier_views() + self.earlier(ARCHIVE))) % (1 << 62)
        return self.files.version(path)

    def versions(self) -> dict[str, int]:
        earlier = {path: self.version(path) for path in (TRACKED_VIEWS, *self.earlier(LOGS))}
        return self.files.versions(SHARED) | earlier

    def run_of(self, path: str) -> str:
        return with_suffixes(log_name(path), self.incoming)

    def text(self, path: str) -> str:
        """A file that is damaged, or is none of ours, reads as empty."""
        text = self.files.text(path, MAX_SHARED + 1)
        if path == TRACKED_VIEWS:
            hot = "\n".join(self.files.text(name, MAX_HOT) for name in self.earlier_views())
            text = render_records(read_tracked_store(hot, "\n".join(map(self.files.text, self.earlier(ARCHIVE)))))
        elif fault_in_shared(path, text):
            return ""
        if self.incoming.get("") or self.suffix in text:
            return with_ids_respelled(text, self.incoming)
        return text

    def write(self, log: str, text: str, name: str = "") -> str:
        """Add to the file `name`, or else make a new one for a log. Returns its name."""
        text = with_ids_respelled(text, self.outgoing)
        if name:
            self.files.append(name, text, sync=False)
        else:
            name = f"{SHARED}/{with_suffixes(log, self.outgoing)}.{random_name(8)}.md"
            self.files.write(name, text, sync=False)
        return name


def is_shared_path(path: str) -> bool:
    return path.startswith((SHARED, "./"))


def fault_in_shared(path: str, text: str) -> str:
    if len(text) > MAX_SHARED:
        return "is over 16 MB"
    if is_misencoded(text):
        return "is not UTF-8 with LF or CRLF line ends"
    if "\n<<<<<<< " in text:
        return "has merge conflict markers"
    if path.rpartition("/")[0] == SHARED and not text.startswith(("# Run R", "# Edits")):
        return "is no file of BIMRI's"
    return ""


class Captures:
    """What people typed. It is kept in the user's data folder, for that user alone, and never inside a project."""

    def __init__(self, store_id: str) -> None:
        self.files = Folder(os.path.join(data_folder(), "typed", store_id or "none"))

    @staticmethod
    def name_for(run: str) -> str:
        """A folder for each 500 runs, so that a new capture has only those listed again."""
        return f"{number_of(run) // 500}/{run}.md"

    def of_run(self, run: str) -> Log:
        return Log(run, self.files.text(self.name_for(run)))

    def make_folder(self) -> None:
        with writing_to(os.path.dirname(self.files.root)):
            os.makedirs(os.path.dirname(self.files.root), 0o700, exist_ok=True)
            os.makedirs(self.files.root, 0o700, exist_ok=True)

    def add(self, log: Log, records: Iterable[Record]) -> None:
        self.make_folder()
        name = self.name_for(log.run)
        text = self.files.text(name) or log_header(log.run, log.started, "note")
        self.files.write(name, text + render_records(record for record in records if record.render() not in text))

    def copy_to(self, other: Captures, runs: Iterable[str]) -> None:
        for name in filter(self.files.stamp, map(self.name_for, runs)):
            other.make_folder()
            other.files.write(name, self.files.text(name))

    def jot(self, line: str) -> None:
        with suppress(Refusal):
            self.make_folder()
            self.files.jot(REMINDED, line)


def without_typed_text(log: str) -> str:
    """Of a capture only its ID stays, and the fact that the run changed files."""
    kept = []
    for block in split_blocks(log):
        if not block.startswith("[CAPTURE:"):
            kept.append(block)
            continue
        kept.append(block.partition("]")[0] + "]\n")
        if re.search(r"(?m)^(?:  |\[.*\] )Changed: ", block):
            kept.append(Record({"did": "edit"}).render())
    return "".join(kept)


# ======================================================================================================================
# Catalog: a disposable copy of the logs in SQLite, with a snapshot of the fold. All SQL is here.
# ======================================================================================================================

# A plain postings table needs no FTS5, which some Python builds lack. Raise the version when `terms` changes.
SCHEMA_VERSION = 5
SCHEMA = f"""
BEGIN;
CREATE TABLE files (id INTEGER PRIMARY KEY, path UNIQUE, source, version, size, sum, last_line, time, run);
CREATE TABLE records (doc INTEGER PRIMARY KEY, kind, id, time, line, fields, text);
CREATE TABLE placed (id PRIMARY KEY, tier, importance, size, globs, commands, line) WITHOUT ROWID;
CREATE TABLE runs (id PRIMARY KEY, number, started, ended, outcome, job, active, unfinished, finishes, branch, latest);
CREATE TABLE documents (id PRIMARY KEY, doc, length, terms) WITHOUT ROWID;
CREATE TABLE postings (term, doc, count, length, PRIMARY KEY (term, doc)) WITHOUT ROWID;
CREATE TABLE pending (path PRIMARY KEY, source, priority) WITHOUT ROWID;
CREATE TABLE unindexed (id PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE totals (json);
CREATE INDEX files_by_run ON files (run);
CREATE INDEX pending_by_priority ON pending (priority);
CREATE INDEX records_by_id ON records (id);
CREATE INDEX records_by_kind ON records (kind, time);
CREATE INDEX runs_by_number ON runs (number);
CREATE INDEX runs_by_outcome ON runs (outcome, number);
CREATE INDEX active_runs ON runs (ended, number) WHERE active;
CREATE INDEX unfinished_runs ON runs (ended, number) WHERE unfinished;
CREATE INDEX jobs ON runs (number) WHERE job;
INSERT INTO totals VALUES ('{{}}');
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
BODIES = ("id", "capture", "run", "note")
PER_FILE = 1 << 24  # a document's number is its file's number times this, plus its place in the file
APART = 1 << 20  # records other than a log's entries are numbered from here, too far apart to be neighbours
PER_RUN = 1 << 16  # the numbers of files follow their runs, with room for so many of one number
BATCH = 900  # values in one query, which any SQLite takes


def restore(target: T, saved: object) -> T:
    """Give `target` those of the saved attributes that it has, and with the same type."""
    if isinstance(saved, dict):
        for name, value in saved.items():
            if type(value) is type(getattr(target, name, ...)):
                setattr(target, name, value)
    return target


@dataclass
class Totals:
    documents: int = 0
    length: int = 0
    count: int = 0  # the highest run number that any record names
    basis: str = ""  # what decides how files are read; if it changes, all are read again
    stamps: dict[str, str] = field(default_factory=dict)  # of each source, when it was last listed


def placeholders(values: Sequence[object]) -> str:
    return "(" + ",".join("?" * len(values)) + ")"


class Cache:
    """One SQLite file. If it breaks, or cannot be written, the command goes on with one in memory."""

    def __init__(self, files: Folder, refill: Callable[[], object]) -> None:
        import _sqlite3 as sqlite3  # the same, without the modules that `sqlite3` imports for its adapters

        self.files, self.refill, self.sqlite = files, refill, sqlite3
        self.in_memory = self.is_changing = False
        self.remembered = cache(self.select)  # for what one command asks again and again; any change clears it
        try:
            files.path(f"{CATALOG}-journal")
            self.database = sqlite3.connect(files.path(CATALOG), timeout=5)
            self.prepare()
        except (sqlite3.DatabaseError, Refusal, TypeError) as error:
            self.leave_disk(error)

    def prepare(self) -> None:
        self.database.execute("PRAGMA synchronous = OFF")
        if self.database.execute("PRAGMA user_version").fetchone()[0] != SCHEMA_VERSION:
            self.database.executescript(SCHEMA)
        saved = self.database.execute("SELECT json FROM totals").fetchone()[0]
        self.totals = restore(Totals(), read_object(saved))

    def leave_disk(self, error: Exception | None = None) -> None:
        """Go on in memory: from a copy, unless the file is broken."""
        failed_in_memory = self.in_memory and error
        if failed_in_memory or "is locked" in str(error):
            raise Refusal(f"the cache {CATALOG} cannot be used ({error}). Try again, or run `index`.")
        memory = self.sqlite.connect(":memory:")
        is_sound = not error or any(sign in str(error) for sign in ("readonly", "unable to open", "disk is full"))
        with suppress(self.sqlite.DatabaseError, AttributeError):
            self.database.rollback()
            if is_sound:
                self.database.backup(memory)
            self.database.close()
        if not is_sound:
            discard_catalog(self.files)
        self.database, self.in_memory = memory, True
        self.prepare()

    def select(self, query: str, *values: object) -> list[Any]:
        try:
            return self.database.execute(query, values).fetchall()
        except self.sqlite.DatabaseError as error:
            if self.is_changing:
                raise
            self.leave_disk(error)
            self.refill()
            return self.database.execute(query, values).fetchall()

    def column(self, query: str, *values: object) -> list[Any]:
        return unique(row[0] for row in self.select(query, *values))

    def among(self, query: str, values: Iterable[object], *first: object) -> list[Any]:
        """Run a query that ends in IN."""
        items, rows = list(values), []
        for at in range(0, len(items), BATCH):
            batch = items[at : at + BATCH]
            rows += self.select(f"{query} {placeholders(batch)}", *first, *batch)
        return rows

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self.database.executemany(f"INSERT OR REPLACE INTO {table} VALUES {placeholders(rows[0])}", rows)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Make a change whole or not at all, and save the totals with it."""
        try:
            self.is_changing = True
            with self.database:
                self.database.execute("BEGIN")
                yield
                self.database.execute("UPDATE totals SET json = :now WHERE json != :now", {"now": as_json(self.totals)})
        except self.sqlite.DatabaseError as error:
            self.leave_disk(error)
            self.refill()
        finally:
            self.is_changing = False
            self.remembered.cache_clear()


def discard_catalog(files: Folder) -> None:
    for name in (CATALOG, f"{CATALOG}-journal"):
        with suppress(*TROUBLES):
            files.remove(name)


@dataclass
class Row:
    """A record, with where and when it was written."""

    record: Record
    doc: int
    time: float
    path: str
    run: str


def revise_plain_successions(fact: Fact) -> None:
    """A successor that was only journaled, as by an agent with no script, overrules what was decided before it."""
    revised = [decision for decision in fact.decisions if decision.revision]
    for decision in fact.decisions:
        if decision.successor and all(other.successor != decision.successor for other in revised):
            seen = [other.revision + (not other.line.locked) for other in revised if 0 < other.time < decision.time]
            decision.revision = max(seen, default=0)
            fact.revision = max(fact.revision, decision.revision)


def gather(id: str, rows: list[Row]) -> Fact:
    """One ID's records as a fact. This machine's copy of a record counts before the team's, and its own log's first."""
    fact = Fact(id)
    rows.sort(key=lambda row: (is_shared_path(row.path), row.run != run_of(id), row.time, row.doc))
    bodies = [row for row in rows if row.record.kind in BODIES]
    first = (bodies or rows)[0]
    fact.path, fact.line, fact.doc, fact.recorded = first.path, first.record.line, first.doc, first.time
    fact.is_own = not is_shared_path(first.path)
    if bodies:
        fact.record = first.record
    for row in bodies[1:]:  # an ID written twice by hand. What a sync tool's copy of the log says is not added.
        if row.record.text not in first.record.text and (row.path == first.path or row.record.kind == "run"):
            first.record.text = f"{first.record.text}\n{row.record.text}".strip()
    rows.sort(key=attrgetter("time"))
    for row in rows:
        fact.is_forgotten |= row.record.text == FORGOTTEN
        if row.record.kind == "redacted" and fact.record:
            fact.record.text = row.record.text
    if fact.is_forgotten:
        fact.record = Record({"id": id, "on": first.record.get("on")}, FORGOTTEN)
        return fact
    events = {}
    for row in rows:
        if row.record.kind == "stands":
            decision = read_decision(row.record, fact.record)
            decision.time, decision.run = row.time, row.record.get("source") or row.run
            fact.decisions.append(decision)
            fact.revision = max(fact.revision, decision.revision)
        elif row.record.kind not in (*BODIES, "redacted"):
            said = repr(sorted(row.record.fields.items()))  # so that a published copy counts once
            events[row.run, row.time, said] = Event(row.time, row.run, row.record)
    fact.events = list(events.values())
    revise_plain_successions(fact)
    return fact


def snapshots_of(facts: Iterable[Fact]) -> Iterator[tuple[object, ...]]:
    """What hooks ask of a line without folding its records.

    A superseded rule keeps its scope, in no tier, for the branches where its successor does not count.
    """
    for fact in facts:
        line = fact.entry
        if line and (fact.hot or fact.successor and line.scope):
            globs, commands = ("\n".join(line.scope.get(name, ())) for name in ("in", "before"))
            shown = line.render() if fact.hot else ""
            yield line.id, fact.tier, line.importance, len(line.id + line.text), globs, commands, shown


class Facts:
    """What the records say, by ID."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.folded: dict[str, Fact] = {}  # the lines that were asked for, until a record changes them

    def of(self, ids: Iterable[str]) -> dict[str, Fact]:
        rows: dict[str, list[Row]] = {id: [] for id in ids}
        columns = "records.id, doc, records.time, path, run, line, fields, text"
        query = f"SELECT {columns} FROM records JOIN files ON files.id = doc >> 24 WHERE records.id IN"
        for id, doc, when, path, run, line, fields, text in self.cache.among(query, rows):
            record = Record(scan_json(fields, 0)[0], text, line)
            rows[id].append(Row(record, doc, when, path, run))
        facts = [gather(id, found) for id, found in rows.items() if found]
        self.date(facts)
        return {fact.id: fact for fact in facts if fact.record or fact.wording}

    def date(self, facts: list[Fact]) -> None:
        """A line last mattered in the run that it names. One that was never journaled is dated by its first."""
        lines = [(fact, fact.standing.line if fact.record else fact.new_line()) for fact in facts if fact.standing]
        named = {run for fact, line in lines if line.last != line.first or not fact.record for run in line.runs}
        starts = dict(self.cache.among("SELECT run, time FROM files WHERE run IN", named))
        for fact, line in lines:
            first, last = line.runs
            fact.mattered = starts.get(last, 0.0)
            if not fact.record:
                fact.recorded = starts.get(first) or fact.recorded

    def get(self, id: str) -> Fact | None:
        return self.of(present(id)).get(id)

    def each(self, ids: Iterable[str]) -> list[Fact]:
        return list(self.of(ids).values())

    def where(self, condition: str, *values: object) -> list[Fact]:
        ids = self.cache.column(f"SELECT id FROM records WHERE {condition}", *values)
        return self.each(sorted(ids, key=id_order))

    def placed(self, *tiers: int) -> list[Fact]:
        """The entries that stand in these tiers, by the snapshot."""
        ids = [id for (id,) in self.cache.among("SELECT id FROM placed WHERE tier IN", tiers)]
        self.folded.update(self.of(id for id in ids if id not in self.folded))
        return [self.folded[id] for id in sorted(ids, key=id_order) if id in self.folded]

    def unscoped_rules(self, room: int) -> tuple[list[Fact], int]:
        """The rules that neither a file nor a command brings back: the important ones that may fit, and their count."""
        query = "SELECT importance, id, size FROM placed WHERE tier = ? AND globs || commands = ''"
        rows = self.cache.select(query, RULE)
        rows.sort(key=lambda row: (-row[0], id_order(row[1])))
        sizes = accumulate(size for _, _, size in rows)
        ids = [row[1] for row, size in zip(rows, sizes) if size <= room]
        return self.each(ids), len(rows)

    def sizes(self) -> Counter[int]:
        return Counter(dict(self.cache.select("SELECT tier, count(*) FROM placed GROUP BY tier")))

    def rules_in(self, path: str) -> list[str]:
        rows = self.cache.select("SELECT id, globs FROM placed WHERE globs != ''")
        return [id for id, globs in rows if any(glob_matches(glob, path) for glob in globs.split("\n"))]

    def rules_before(self) -> list[tuple[str, str]]:
        """Each rule that comes before a command, with its commands."""
        return self.cache.select("SELECT id, commands FROM placed WHERE commands != ''")

    def with_line(self, words: str) -> list[Fact]:
        return self.each(self.cache.column("SELECT id FROM placed WHERE instr(line, ?)", words))

    def signature(self, tiers: Sequence[int]) -> str:
        """Changes with any line of these tiers."""
        query = f"SELECT line FROM placed WHERE tier IN {placeholders(tiers)}"
        return fingerprint(repr(self.cache.remembered(query, *tiers)))

    def newest(self, kind: str, limit: int = -1) -> list[Fact]:
        return self.where("kind = ? ORDER BY time DESC, id DESC LIMIT ?", kind, limit)

    def ids_between(self, first: str, last: str) -> list[str]:
        """Those that any record names, so that they are taken."""
        return self.cache.column("SELECT id FROM records WHERE id >= ? AND id < ?", first, last)

    def of_run(self, run: str) -> list[Fact]:
        ids = sorted(self.ids_between(f"{run}-", f"{run}."), key=id_order)
        return self.each(ids[:40])

    def written_between(self, first: float, last: float) -> list[str]:
        """Entries before outcomes and notes, and the newest first."""
        kinds = "kind IN ('id', 'stands', 'capture', 'run', 'note')"
        order = "ORDER BY kind IN ('run', 'note'), time DESC"
        return self.cache.column(f"SELECT id FROM records WHERE {kinds} AND time BETWEEN ? AND ? {order}", first, last)

    def patterns(self) -> list[Fact]:
        return [fact for fact in self.each(sorted(self.ids_between("P", "Q"), key=id_order)) if fact.entry]

    def inbox(self) -> list[Fact]:
        return self.where("kind = 'note' AND id LIKE ?", f"{INBOX}/%")

    def mentioning(self, word: str) -> list[str]:
        return self.cache.column("SELECT id FROM records WHERE instr(lower(text), lower(?))", word)

    def disputed(self) -> list[Fact]:
        """Among the latest decisions, the entries that have two at one revision."""
        decisions = [record for _, record in reversed(self.records("stands", 300)) if not record.get("auto")]
        counts = Counter((record.value, record.get("rev")) for record in decisions)
        facts = self.each(id for (id, _), count in counts.items() if count > 1)
        return [fact for fact in facts if len(contenders(fact.decisions)) > 1]

    def retired_here(self, ids: Iterable[str]) -> list[Fact]:
        """Those that this machine's logs have retired at some time."""
        query = "SELECT records.id FROM records JOIN files ON files.id = doc >> 24 WHERE source = 'logs'"
        rows = self.cache.among(f"""{query} AND instr(fields, '"left": ') AND records.id IN""", ids)
        return self.each(id for (id,) in rows)

    def settled(self, keys: Iterable[str]) -> set[str]:
        return {key for (key,) in self.cache.among("SELECT id FROM records WHERE +kind = 'settled' AND id IN", keys)}

    def often_used(self) -> list[Fact]:
        return self.where("kind IN ('used', 'worked') GROUP BY id HAVING count(*) >= 5 OR max(kind) = 'worked'")

    def important_without_line(self) -> list[str]:
        important = """kind = 'id' AND (fields LIKE '%"i": "4%' OR fields LIKE '%"i": "5%')"""
        lines = "SELECT id FROM records WHERE kind = 'stands'"
        return self.cache.column(f"SELECT id FROM records WHERE {important} AND id NOT IN ({lines})")

    def records(self, kind: str, limit: int = -1) -> list[tuple[str, Record]]:
        """The latest records of one kind, oldest first, each with its file."""
        query = "SELECT path, fields, text FROM records JOIN files ON files.id = doc >> 24 WHERE kind = ?"
        rows = self.cache.select(f"{query} ORDER BY records.time DESC LIMIT ?", kind, limit)
        return [(path, Record(read_object(fields), text)) for path, fields, text in reversed(rows)]

    def copies(self, ids: Iterable[str], *kinds: str) -> list[tuple[str, str, str]]:
        """The ID, file and text of each record of these entries."""
        query = "SELECT kind, records.id, path, text FROM records JOIN files ON files.id = doc >> 24"
        rows = self.cache.among(f"{query} WHERE records.id IN", ids)
        return [row[1:] for row in rows if row[0] in kinds]

    def size(self) -> list[tuple[int, float]]:
        """Changes with anything but an idle run."""
        return self.cache.select("SELECT count(*), total(length(text)) FROM records WHERE kind != 'run' OR text != ''")


def labels_of(fact: Fact) -> list[str]:
    """What an entry is looked up by, other than its words."""
    labels = [*fact.tags, *(f"name:{name}" for name in names_in(fact.wording))]
    if fact.key:
        labels.append(f"key:{fact.key}")
    if fact.text.endswith("?"):
        labels.append("?")
    if fact.get("source"):
        labels.append("source:")
    for path in [*fact.paths, *(anchor.path for anchor in fact.anchors)]:
        labels.append(f"file:{base_name(path)}")
        if is_glob(path) or "." not in base_name(path):
            labels.append(f"under:{glob_folder(path)}")
    return labels


def label_term(label: str) -> str:
    return "=" + "%".join(label.lstrip("=").lower().split())


def words_to_index(fact: Fact) -> list[str]:
    """The situation of a rule counts double."""
    scope = [item for name in ("when", *SCOPES) for item in fact.scope.get(name, ())]
    falsify = fact.entry.falsify if fact.entry else ""
    return terms(" ".join([fact.text, falsify, fact.key, *scope, *fact.tags]))


class Postings:
    """Which documents hold which terms. A term that starts with `=` is a label, and its count is its entry's weight."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def index(self, ids: list[str], facts: list[Fact]) -> None:
        """Replace what is held of these IDs. In the table's own order, postings need no large page cache."""
        cache, totals = self.cache, self.cache.totals
        for doc, length, held in cache.among("SELECT doc, length, terms FROM documents WHERE id IN", ids):
            keys = [(term, doc) for term in held.split()]
            cache.database.executemany("DELETE FROM postings WHERE term = ? AND doc = ?", keys)
            totals.documents -= 1
            totals.length -= length
        cache.among("DELETE FROM documents WHERE id IN", ids)
        postings, documents = [], []
        for fact in facts:
            words = words_to_index(fact)
            tails = [tail for word in words for tail in compound_tails(word)]
            counts = dict(Counter(words + tails))
            weight = fact.weight if fact.is_current else 0
            counts.update((label_term(label), weight) for label in labels_of(fact))
            postings += [(term, fact.doc, count, len(words)) for term, count in counts.items()]
            documents.append((fact.id, fact.doc, len(words), " ".join(counts)))
            totals.documents += 1
            totals.length += len(words)
        cache.insert("postings", sorted(postings))
        cache.insert("documents", documents)

    def of(self, term: str, docs: Iterable[int] | None = None) -> list[tuple[int, int, int]]:
        query = "SELECT doc, count, length FROM postings WHERE term = ?"
        if docs is None:
            return self.cache.select(query, term)
        return self.cache.among(f"{query} AND doc IN", docs, term)

    def kin_of(self, word: str, most: int = -1) -> list[tuple[int, int, int]]:
        """The postings of a word's other forms, and of the compounds that end in it or that it ends in."""
        if len(word) == 3:
            return self.of(f"~{word}")
        if len(word) < 3 or not word.isalpha():
            return []
        query = "SELECT doc, count, length FROM postings WHERE term"
        root = word[: max(KIN_PREFIX, len(word) - 2)]
        between = f"{query} BETWEEN ? AND ? AND term != ? AND term NOT GLOB '*[!-@[-`]*' LIMIT ?"
        longer = self.cache.select(between, root, root + "\U0010ffff", word, most)
        others = [word[:size] for size in range(KIN_PREFIX, len(root))] + [f"~{word}"]
        others += [tail[1:] for tail in compound_tails(word)]
        return longer + self.cache.among(f"{query} IN", others)

    def count_holders(self, term: str, most: int = -1) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM postings WHERE term = ? LIMIT ?)"
        return int(self.cache.column(query, term, most)[0])

    def documents(self, term: str) -> set[int]:
        return set(self.cache.column("SELECT doc FROM postings WHERE term = ?", term))

    def count_labels(self, labels: Iterable[str]) -> Counter[str]:
        """How many entries have each of these labels, by its term."""
        rows = self.cache.among("SELECT term FROM postings WHERE term IN", set(map(label_term, labels)))
        return Counter(term for (term,) in rows)

    def labelled(self, labels: Iterable[str], most: int | None = None) -> list[str]:
        """The entries that have one of these labels, the weightiest first and then the newest."""
        rows = self.cache.among("SELECT count, doc FROM postings WHERE term IN", set(map(label_term, labels)))
        docs = unique(doc for _, doc in sorted(rows, reverse=True))[:most]
        return list(self.ids_of(docs).values())

    def with_paths(self) -> list[str]:
        """Every entry that names a file or a folder."""
        ranges = "term BETWEEN '=file:' AND '=file;' OR term BETWEEN '=under:' AND '=under;'"
        return list(self.ids_of(self.cache.column(f"SELECT doc FROM postings WHERE {ranges}")).values())

    def containing(self, text: str) -> list[tuple[int, str]]:
        query = "SELECT documents.doc, text FROM records JOIN documents USING (id) WHERE instr(lower(text), lower(?))"
        return self.cache.select(query, text)

    def ids_of(self, docs: Iterable[int]) -> dict[int, str]:
        """In the order of the documents."""
        wanted = list(docs)
        found = dict(self.cache.among("SELECT doc, id FROM records WHERE doc IN", wanted))
        return {doc: found[doc] for doc in wanted if doc in found}

    def files_of(self, docs: Iterable[int]) -> dict[int, tuple[float, str]]:
        """The time and path of each document's file, by its number."""
        rows = self.cache.among("SELECT id, time, path FROM files WHERE id IN", {doc // PER_FILE for doc in docs})
        return {number: (when, path) for number, when, path in rows}


@dataclass
class PastRun:
    id: str
    started: float
    outcome: str  # nothing while it is open


class RunTable:
    """How each run went. Note runs are left out."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def update(self, run: str, log: Log | None) -> None:
        self.cache.select("DELETE FROM runs WHERE id = ?", run)
        if log and not log.is_note:
            outcome = log.outcome if log.closed else ""
            times = number_of(run), log.started, log.ended
            is_silent = outcome == "unrecorded" and log.is_idle
            flags = bool(log.all("job")), log.closed and not is_silent, log.closed and log.is_unfinished
            latest = number_of(log.last("latest").id or run)
            self.cache.insert("runs", [(run, *times, outcome, *flags, log.takes_up_work, log.workplace.branch, latest)])

    def history(self, limit: int = -1, since: float = 0.0, only_jobs: bool = False) -> list[PastRun]:
        """The latest runs, oldest first."""
        query = "SELECT id, started, outcome FROM runs WHERE +started >= ? AND job >= ? ORDER BY number DESC LIMIT ?"
        runs = [PastRun(*row) for row in self.cache.select(query, since, only_jobs, limit)]
        return sorted(runs, key=lambda run: (number_of(run.id), run.started, run.id))

    def counts(self) -> dict[str, int]:
        return dict(self.cache.select("SELECT outcome, count(*) FROM runs GROUP BY outcome"))

    def with_outcome(self, *outcomes: str) -> list[str]:
        query = f"SELECT id FROM runs WHERE outcome IN {placeholders(outcomes)}"
        return sorted(self.cache.column(query, *outcomes), key=id_order)

    def streak(self) -> list[str]:
        """The latest runs that have failed in a row, the last first. Where there are jobs, only those count."""
        among = "job" if self.cache.select("SELECT 1 FROM runs WHERE job LIMIT 1") else "1"
        passed = f"SELECT number FROM runs WHERE {among} AND +outcome NOT IN ('', 'fail', 'overflow')"
        since = f"number > ifnull(({passed} ORDER BY number DESC LIMIT 1), -1)"
        return self.cache.column(
            f"SELECT id FROM runs WHERE {among} AND +outcome != '' AND {since} ORDER BY number DESC"
        )

    def count_since(self, when: float, run: str) -> int:
        """How many runs have started since a moment in a run, as far as that matters to decay."""
        latest = "SELECT started, number FROM runs ORDER BY number DESC LIMIT ?"
        query = f"SELECT count(*) FROM ({latest}) WHERE (started, number) > (?, ?) AND number > ?"
        number = number_of(run)
        floor = 0 if when else number  # with no time to go by, the number tells
        return int(self.cache.remembered(query, MOST_RUNS + 1, when, number, floor)[0][0])

    def last_active(self) -> str:
        """The latest run that had anything to tell."""
        return "".join(self.cache.column("SELECT id FROM runs WHERE active ORDER BY ended DESC, number DESC LIMIT 1"))

    def last_failure(self) -> str:
        query = "SELECT id FROM runs WHERE outcome IN ('fail', 'overflow') ORDER BY number DESC LIMIT 1"
        return "".join(self.cache.column(query))

    def unfinished(self) -> dict[str, str]:
        """The runs whose work no later run on their branch has taken up, the newest first, with their branches."""
        candidates = "SELECT * FROM runs WHERE unfinished ORDER BY ended DESC, number DESC LIMIT 200"
        taken_up = "SELECT 1 FROM runs WHERE number > run.latest AND finishes AND run.branch IN ('', branch)"
        closed = "SELECT 1 FROM records WHERE id = run.id AND +kind = 'done'"
        conditions = f"NOT EXISTS ({taken_up}) AND NOT EXISTS ({closed})"
        return dict(self.cache.remembered(f"SELECT id, branch FROM ({candidates}) AS run WHERE {conditions}"))

    def finishing_after(self, run: str) -> list[str]:
        """The latest few runs, on any branch, that began after this one had ended and that finished some work."""
        later = "number > (SELECT latest FROM runs WHERE id = ?)"
        return self.cache.column(f"SELECT id FROM runs WHERE finishes AND {later} ORDER BY number DESC LIMIT 3", run)


class PlainTexts:
    """What is searched as it is: the inbox, and the prose of the hot file and of the archive."""

    def __init__(self, files: Folder, tree: Folder) -> None:
        self.files = files
        self.folders = unique([files, tree])  # the inbox is where people put things, wherever the store is

    def holder(self, name: str) -> Folder:
        return next((files for files in self.folders if files.stamp(name)), self.files)

    def stamp(self) -> str:
        return fingerprint(repr(self.versions()))

    def text(self, name: str) -> str:
        return self.holder(name).text(name, MAX_HOT)

    def version(self, name: str) -> int:
        return self.holder(name).version(name)

    def versions(self) -> dict[str, int]:
        names = [HOT, *self.files.names(ARCHIVE)]
        names += [name for files in self.folders for folder in (INBOX, CONSUMED) for name in files.names(folder, True)]
        return {name: self.version(name) for name in sorted(names) if name.isprintable()}

    def as_log(self, name: str, text: str) -> Log:
        """A note becomes one record, under its file's name."""
        log = Log("", "")
        log.started = self.holder(name).changed(name)
        if prose := prose_in(name, text).strip():
            log.records.append(Record({"note": presentable(name)}, "" if "\0" in prose else prose, 1))
        return log


class Sources:
    """The files that a store's catalog follows: its logs, the team's, and texts that are searched as they are."""

    def __init__(self, logs: Logs, shared: SharedFiles, tree: Folder, exclude: list[str]) -> None:
        self.shared, self.notes, self.exclude = shared, PlainTexts(logs.files, tree), exclude
        self.named: dict[str, Logs | SharedFiles | PlainTexts] = {"logs": logs, "shared": shared, "notes": self.notes}
        self.basis = repr([exclude, bool(shared.incoming.get(""))])

    def source_of(self, path: str) -> str:
        if is_shared_path(path):
            return "shared"
        return "logs" if path.startswith(LOGS) else "notes"

    def stamps(self, with_notes: bool) -> dict[str, str]:
        return {name: source.stamp() for name, source in self.named.items() if with_notes or name != "notes"}

    def versions(self, source: str) -> dict[str, int]:
        return self.named[source].versions()

    def version(self, path: str) -> int:
        return self.named[self.source_of(path)].version(path)

    def text(self, path: str) -> str:
        return self.named[self.source_of(path)].text(path)

    def run_of(self, path: str) -> str:
        if kind_of(log_name(path)) != "run" or self.source_of(path) == "notes":
            return ""
        if is_shared_path(path):
            return self.shared.run_of(path)
        return log_name(path)

    def records(self, path: str, text: str) -> tuple[Log, list[Record]]:
        if self.source_of(path) == "notes":
            log = self.notes.as_log(path, text)
            return log, log.records
        log = Log(self.run_of(path) or log_name(path), text)
        return log, records_to_keep(log, path)


class CaptureSources:
    """The same, for the catalog of what people typed."""

    basis = ""
    exclude: Sequence[str] = ()

    def __init__(self, files: Folder) -> None:
        self.files = files
        self.versions, self.version, self.text = files.versions, files.version, files.text
        self.run_of, self.source_of = log_name, os.path.dirname

    def stamps(self, _with_notes: bool) -> dict[str, str]:
        return {name: self.files.stamp(name) for name in os.listdir(self.files.root) if name.isdecimal()}

    def records(self, path: str, text: str) -> tuple[Log, list[Record]]:
        log = Log(log_name(path), text)
        return log, log.all("capture")


def prose_in(path: str, text: str) -> str:
    """What a file says besides entries."""
    if path == HOT:
        prose = "".join(part for part in Hot(text).parts if isinstance(part, str))
        return re.sub(r"(?ms)^\s*<!--.*?(?:-->|\Z)|^#[^\n]*", "", prose[:MAX_ENTRY])
    if path.startswith((INBOX, CONSUMED)):
        fields, text = split_front_matter(text)
        return f"{fields.get('description', '')}\n{text}"
    return read_archive("\n".join(line for line in text.split("\n") if not line.startswith("[ARCHIVED:")))[1]


def is_torn(record: Record) -> bool:
    """Whether a crash has cut a decision in the middle of a field, which would then pass for its wording."""
    has_open_field = record.text.startswith("[") and "]" not in record.text
    return record.kind == "stands" and has_open_field and not record.get("at")


def records_to_keep(log: Log, path: str) -> list[Record]:
    """A log's records, each complete in itself. Its outcome and loose prose become one under the run's own ID."""
    records, prose = [], []
    if not log.stamped:
        prose.append(log.why)
    inherited = {"on": log.last("began").value, "author": log.last("author").value}
    for record in log.records:
        if record.kind == "id" and record.id:
            record.fields = {**{name: value for name, value in inherited.items() if value}, **record.fields}
            for old in split_list(record.get("supersedes")):  # a decision of its own, if there is one, says more
                records.append(Record({"stands": old, "left": f"superseded:{record.id}"}, "", record.line))
        is_on_an_entry = record.id and record.kind in ("id", "holds", *ON_AN_ID) and not is_torn(record)
        takes_up_others = record.kind == "ended" and log.takes_up_work
        if is_on_an_entry or record.kind in ("miss", "settled", "erased"):
            records.append(record)
        elif takes_up_others or record.kind == "done":
            records += [Record({"done": run}, "", record.line) for run in split_list(record.get("done"))]
        elif record.kind == "capture" and record.text and not is_shared_path(path):
            records.append(Record({"capture": "to move"}, "", record.line))
        elif record.kind in ("prose", "id", "cause"):
            prose.append(record.text)
    if kind_of(log.run) == "run" or any(prose):
        records.append(Record({"run": log.run, "outcome": log.outcome}, "\n".join(prose).strip(), 1))
    return records


class Catalog:
    """Keeps the tables in step with the files. Only the holder of the store's lock may make it catch up."""

    def __init__(self, files: Folder, sources: Sources | CaptureSources) -> None:
        self.sources = sources
        self.cache = Cache(files, self.fill)
        self.facts = Facts(self.cache)
        self.postings = Postings(self.cache)
        self.runs = RunTable(self.cache)

    @property
    def totals(self) -> Totals:
        return self.cache.totals

    @property
    def is_whole(self) -> bool:
        """Whether its sources have been listed, and no file is pending."""
        return bool(self.totals.stamps) and not self.cache.select("SELECT 1 FROM pending LIMIT 1")

    @property
    def is_indexed(self) -> bool:
        return not self.cache.select("SELECT 1 FROM unindexed LIMIT 1")

    def fill(self) -> None:
        self.sync(NEVER, with_notes=True)
        self.index(NEVER)

    def changed(self, paths: Iterable[str]) -> list[str]:
        versions = {path: self.sources.version(path) for path in paths}
        known = dict(self.cache.among("SELECT path, version FROM files WHERE path IN", versions))
        return [path for path, version in versions.items() if version != known.get(path, 0)]

    def is_behind(self, paths: Iterable[str], with_notes: bool) -> bool:
        """As far as the folders' stamps and these few files show."""
        if not self.is_whole or not self.is_indexed or self.totals.basis != self.sources.basis:
            return True
        are_listed = self.sources.stamps(with_notes).items() <= self.totals.stamps.items()
        return not are_listed or bool(self.changed(paths))

    def queue(self, paths: Iterable[str]) -> None:
        rows = [(path, self.sources.source_of(path), number_of(log_name(path)) or NEVER) for path in paths]
        self.cache.insert("pending", rows)

    def list_sources(self, with_notes: bool) -> None:
        totals = self.totals
        if totals.basis != self.sources.basis:
            self.cache.select("UPDATE files SET version = 1, sum = ''")
            totals.basis, totals.stamps = self.sources.basis, {}
        for source, stamp in self.sources.stamps(with_notes).items():
            if stamp != totals.stamps.get(source):
                versions = self.sources.versions(source)
                known = self.cache.database.execute("SELECT path, version FROM files WHERE source = ?", [source])
                changed = [path for path, version in known if versions.pop(path, 0) != version]
                self.queue(changed + list(filter(versions.get, versions)))
                totals.stamps[source] = stamp

    def sync(self, seconds: float, paths: Iterable[str] = (), with_notes: bool = False) -> None:
        """Take a step toward having read every file that has changed, the newest first."""
        with self.cache.changing():
            self.list_sources(with_notes)
            self.queue(self.changed(paths))
            for batch in within(seconds, self.batches("SELECT path FROM pending ORDER BY priority DESC LIMIT 200")):
                done = self.take_in_all(within(STEP / 3, batch))
                self.cache.among("DELETE FROM pending WHERE path IN", done)

    def check_every_file(self) -> None:
        """List each source, though its folder's stamp is the same."""
        self.totals.stamps = {}
        self.sync(0, with_notes=True)

    def batches(self, query: str) -> Iterator[list[str]]:
        """Work off a queue: ask until the answer is empty."""
        return iter(partial(self.cache.column, query), [])

    def follow(self, paths: Iterable[str]) -> None:
        """Take in files that we have just written, so that their folders need not be listed."""
        with self.cache.changing():
            self.take_in_all(paths)
            self.totals.stamps.update(self.sources.stamps(False))

    def suppose(self, records: list[Record]) -> None:
        """Act on records that cannot be written."""
        path = f"{LOGS}/unsaved-{random_name(8)}.md"
        with self.cache.changing():
            self.refold(self.take_in(path, 1, render_records(records)))

    def take_in_all(self, paths: Iterable[str]) -> list[str]:
        done, touched = [], set()
        for path in paths:
            touched |= self.take_in(path, self.sources.version(path), self.sources.text(path))
            done.append(path)
        self.refold(touched)
        return done

    def free_number(self, run: str) -> int:
        first = min(number_of(run), 1 << 22) * PER_RUN
        last = self.cache.column("SELECT max(id) FROM files WHERE id >= ? AND id < ?", first, first + PER_RUN)[0]
        return int(last or first) + 1

    def take_in(self, path: str, version: int, text: str) -> set[str]:
        """Bring one file's rows up to date, and return the IDs that they name. An append costs only itself."""
        cache, run = self.cache, self.sources.run_of(path)
        known = cache.select("SELECT id, size, sum, last_line FROM files WHERE path = ?", path)
        number, size, checksum, first_line = known[0] if known else (self.free_number(run), 0, "", 0)
        if fingerprint(text[:size]) != checksum:
            first_line = 0
        span = number * PER_FILE, (number + 1) * PER_FILE - 1, first_line
        stale = "FROM records WHERE doc BETWEEN ? AND ? AND (line >= ? OR kind IN ('run', 'note'))"
        ids = set(cache.column(f"SELECT id {stale}", *span))
        cache.select(f"DELETE {stale}", *span)
        if not version:
            cache.select("DELETE FROM files WHERE id = ?", number)
            self.update_run(run)
            return ids
        log, records = self.sources.records(path, text)
        rows = self.rows_of(records, number, first_line, log.started, path != MIGRATED)
        cache.insert("records", rows)
        last_line = max((record.line for record in records), default=0)
        file = version, len(text), fingerprint(text), last_line, log.started, run
        cache.insert("files", [(number, path, self.sources.source_of(path), *file)])
        if run and not is_shared_path(path):
            self.runs.update(run, log)
        elif log.closed or known:
            self.update_run(run)
        self.count_runs(run, records)
        return ids | {row[2] for row in rows}

    def update_run(self, run: str) -> None:
        """Another machine's run counts only once it has ended."""
        if run:
            self.runs.update(run, self.log_of(run, only_closed=True))

    def count_runs(self, run: str, records: list[Record]) -> None:
        """The number of a run that a decision names is taken, even if its log is gone."""
        named = [id for record in records if record.kind == "stands" for id in (record.id, record.get("l"))]
        for id in (run, *named):
            is_ours = id.startswith("R") and suffix_of(id) != TEAM
            if is_ours and self.totals.count < number_of(id) < 10**7:
                self.totals.count = number_of(id)

    def rows_of(self, records: list[Record], number: int, first_line: int, when: float, narrates: bool) -> list[Any]:
        """The entries of a journal get numbers in sequence, by which search finds their neighbours."""
        rows = []
        in_sequence = number * PER_FILE + 2
        for place, record in enumerate(records):
            doc = number * PER_FILE + APART
            if record.kind != "run":  # that one comes last, and must keep its number as the log grows
                doc += 4 * (place + 1)
            if record.kind == "id" and narrates and not record.get("source"):
                doc = in_sequence = in_sequence + 1
            if record.line >= first_line or record.kind in ("run", "note"):
                fields = {**record.fields, record.kind: record.id or record.value}
                for name in fields.keys() - {record.kind, "i", "at", "rev", "tier", "outcome"}:
                    fields[name] = presentable(fields[name], record.guess)
                text, time = presentable(record.text, record.guess), parse_time(record.get("at")) or when
                rows.append((doc, record.kind, fields[record.kind], time, record.line, as_json(fields), text))
        return rows

    def refold(self, ids: set[str]) -> None:
        """Bring the snapshot up to date for these IDs. Their words are indexed later."""
        cache = self.cache
        decided = {id for (id,) in cache.among("SELECT id FROM records WHERE +kind = 'stands' AND id IN", ids)}
        cache.among("DELETE FROM placed WHERE id IN", ids)
        for id in ids:
            self.facts.folded.pop(id, None)
        cache.insert("placed", list(snapshots_of(self.facts.each(decided))))
        cache.insert("unindexed", [(id,) for id in ids])

    def index(self, seconds: float) -> None:
        """Take a step toward having every entry's words and labels in the postings, those of rules first."""
        if self.is_indexed:
            return
        with self.cache.changing():
            placed = self.cache.column("SELECT id FROM placed CROSS JOIN unindexed USING (id)")
            others = self.batches("SELECT id FROM unindexed ORDER BY id DESC LIMIT 300")
            for ids in within(seconds, chain([placed], others)):
                self.postings.index(ids, list(filter(self.is_searched, self.facts.each(ids))))
                self.cache.among("DELETE FROM unindexed WHERE id IN", ids)

    def is_searched(self, fact: Fact) -> bool:
        if not fact.text or fact.is_forgotten or fact.get("repeats"):
            return False
        is_excluded = any(glob_matches(f"**/{glob}", fact.path) for glob in self.sources.exclude)
        return bool(fact.hot) or not is_excluded

    def log_of(self, run: str, only_closed: bool = False) -> Log | None:
        """A run's log: this machine's, or else what the team's files have of it."""
        paths = self.cache.column("SELECT path FROM files WHERE run = ?", run)
        for path in paths:
            if not is_shared_path(path):
                return Log(run, self.sources.text(path))
        log = Log(run, "\n".join(map(self.sources.text, paths)))
        if not paths or only_closed and not log.closed:
            return None
        log.entries.sort(key=lambda record: serial_of(record.id))
        return log

    def count_files(self) -> int:
        return int(self.cache.column("SELECT count(*) FROM files")[0])


# ======================================================================================================================
# Store: settings, the ledger, the views that people edit, publishing; the one lock
# ======================================================================================================================

KEPT_OFFSETS = 100
MACHINE_SETTINGS = ("cadence_class", "shared", "project_id")  # a team's settings have no say in these


def users_settings() -> dict[str, Any]:
    """What the user has switched off for all projects. A file that cannot be read switches capture off."""
    text = Folder(data_folder()).text(USER_SETTINGS)
    settings = read_object(text)
    if not settings and text.strip("{} \r\n"):
        return {"capture": False}
    return settings


def read_state(files: Folder, name: str) -> tuple[dict[str, Any], str, Problem | None]:
    """A file of settings, its text, and what is wrong with it. What a damaged one may have switched off stays off."""
    text = ""
    try:
        data = files.read(name)
        if data is None:
            return {}, "", None
        text = decode(data)
        return read_object(text) or {**json.loads(text)}, text, None
    except (ValueError, TypeError, *TROUBLES) as error:
        cause = getattr(error, "msg", "it is no JSON object")
        if isinstance(error, TROUBLES):
            cause = str(error)
        damage = Problem(name, getattr(error, "lineno", 1), f"cannot be read ({cause})", "mend or delete it")
        version = dict(re.findall(r'"(bimri_version)"\s*:\s*"?([\w.]+)', text))
        return {**version, "capture": False}, text, damage


def read_team_state(site: Site) -> tuple[dict[str, Any], Problem | None]:
    """An earlier release shared the store's own state.json."""
    checkout = Folder(site.work, lambda name: True)
    name = TEAM_STATE
    if STATE in site.tracked and checkout.stamp(STATE):
        name = STATE
    if not checkout.stamp(name):
        return {}, None
    state, _, damage = read_state(checkout, name)
    return state, damage


class Config:
    """The settings in force: the team's, then what this store has changed, and off whatever anyone has switched off."""

    def __init__(self, files: Folder, site: Site) -> None:
        self.files = files
        self.state, text, self.damage = read_state(files, STATE)
        self.team, team_damage = read_team_state(site)
        self.project = str(self.team.get("project_id") or os.path.basename(site.home))
        self.has_joined = self.state.get("shared") is True  # by its own `init --shared`
        is_guest = is_users_engine() and (site.is_users or bool(site.tracked))
        self.trusts_team = self.has_joined or not is_guest
        merged = dict(self.state)
        for name, value in self.team.items():
            is_unchanged_here = merged.get(name) in (None, DEFAULTS.get(name))
            if self.trusts_team and is_unchanged_here and name not in MACHINE_SETTINGS:
                merged[name] = value
        for others in (self.team, users_settings()):
            merged.update({name: False for name in SWITCHES if others.get(name, True) is not True})
        self.settings, problems = read_settings(merged, text)
        self.problems = [damage for damage in (self.damage, team_damage) if damage] or problems

    @property
    def new_state(self) -> dict[str, Any]:
        return {**DEFAULTS, "project_id": self.project, **COUNTERS}

    @property
    def run_count(self) -> int:
        count = self.state.get("run_count")
        return count if type(count) is int else 0

    def date_of(self, run: str) -> float:
        """When a run started, if another engine has noted that here."""
        dates = self.state.get("run_dates") or self.team.get("run_dates")
        if not isinstance(dates, dict) or run not in dates:
            return 0.0
        return parse_time(str(dates[run])) or 0.0

    def save(self, **changes: object) -> None:
        """A damaged file is never overwritten."""
        state = {**(self.state or self.new_state), **changes}
        if state != self.state and not self.damage:
            self.files.write(STATE, json.dumps(state, indent=2) + "\n")
            self.state = state


# ---- What this machine remembers between commands. Losing it costs no entry and no decision.


@dataclass
class Run:
    """An open run, as this machine knows it."""

    id: str
    cadence: str = ""
    started: float = 0.0
    heard: float = 0.0  # when it was last written to, or joined
    opener: str = "agent"  # or hook, wrapper, server
    host: str = ""
    seals: list[str] = field(default_factory=list)  # tie `host` to this machine, whatever it is called later
    owner: str = ""
    session: str = ""
    guests: list[str] = field(default_factory=list)  # the sessions and processes that joined
    mortal: bool = False  # the owner's end is the run's end; an agent's throwaway shell proves nothing
    unwatched: bool = False  # nobody would hear a normal end, so silence is no death
    terminal: bool = False
    shell: bool = False
    finished: bool = False
    mid_turn: bool = False  # as its transcript last showed it
    transcripts: list[str] = field(default_factory=list)
    forked: float = 0.0  # what its transcript has from before this time is another conversation's
    shown: str = ""  # the outcome that its client shows, and the cause
    cause: str = ""
    notices: list[str] = field(default_factory=list)  # kept so that whoever joins is told the same

    @property
    def sessions(self) -> list[str]:
        """The keys of its conversations. A guest with an @ is a process."""
        return [key for key in (self.session, *self.guests) if key and "@" not in key]

    def follow(self, transcript: str) -> None:
        if transcript not in ("", *self.transcripts):
            self.transcripts = [*self.transcripts[-7:], transcript]


@dataclass
class Queue:
    """What curation has listed, and what briefs have asked."""

    asked: dict[str, list[str]] = field(default_factory=dict)  # proposal: the runs that were asked it
    chore_run: int = 0  # the last run whose brief asked for a chore
    stages: dict[str, list[Any]] = field(default_factory=dict)  # stage: when it last ran, and on what
    proposals: dict[str, list[Any]] = field(default_factory=dict)  # open proposal: its number and stage
    worklist: dict[str, str] = field(default_factory=dict)  # open proposal: its words
    numbered: int = 0

    def drop_words_on(self, id: str = "") -> None:
        self.worklist = {key: text for key, text in self.worklist.items() if id not in text}


@dataclass
class Ledger:
    runs: dict[str, Run] = field(default_factory=dict)
    stamp: str = ""  # the store as we left it; if it differs, git, a person or a kill came between
    home: str = ""  # where it then was
    archives: dict[str, int] = field(default_factory=dict)  # each archive's version, when it was last taken in
    shown: dict[str, str] = field(default_factory=dict)  # view: the signature of its lines
    strays: dict[str, bool] = field(default_factory=dict)  # view: whether it has lines that a brief must look at
    outbox: dict[str, str] = field(default_factory=dict)  # open run: git's index at its newest shared file | that file
    author: str = ""
    erasures: int = 0  # how many have been carried out in this machine's files
    offsets: dict[str, int] = field(default_factory=dict)  # transcript: how far it has been read
    worked: int = 0  # how many runs have done some work
    faded: dict[str, int] = field(default_factory=dict)  # line: `worked`, when a brief first found it faded
    notices: list[str] = field(default_factory=list)  # for the next brief
    hook_errors: str = ""  # the hook failures that a brief has told of

    def remember_offsets(self, read: dict[str, int]) -> None:
        older = [item for item in self.offsets.items() if item[0] not in read]
        self.offsets = dict([*older, *read.items()][-KEPT_OFFSETS:])


# ---- The views

VIEW_TIERS = {HOT: (1, 2, 3), RULES: (RULE,)}
TEMPLATES = {HOT: HOT_TEMPLATE, RULES: RULES_TEMPLATE}


class View:
    """bimri.md or rules.md, and the copy that the engine last wrote. Their difference is what a person has decided."""

    def __init__(self, files: Folder, name: str) -> None:
        self.files, self.name = files, name
        self.trouble = ""
        self.data = self.last_copy = b""
        try:
            self.data = self.read()
            self.last_copy = files.read(SEEN[name]) or b""
        except TROUBLES as error:
            self.trouble = str(error)
        self.is_empty = not decode(self.data).strip()

    def read(self) -> bytes:
        return self.files.read(self.name, MAX_HOT + 1) or b""

    @property
    def is_edited(self) -> bool:
        return not self.trouble and (self.data != self.last_copy or self.is_empty)

    @cached_property
    def now(self) -> Hot:
        """An emptied file is never taken for a decision."""
        if self.is_empty:
            return Hot(decode(self.last_copy) or TEMPLATES[self.name], self.name)
        return Hot(decode(self.data), self.name)

    @cached_property
    def before(self) -> dict[str, Entry]:
        return {line.id: line for line in Hot(decode(self.last_copy), self.name).entries()}

    @cached_property
    def problems(self) -> list[Problem]:
        if self.trouble:
            return [Problem(self.name, 1, f"cannot be read ({self.trouble})", "mend or delete it")]
        return self.now.problems()

    def show(self, lines: list[Entry], adopted: dict[str, str], now: float) -> bool:
        """Patch the file. Editors take no lock, so one that was saved meanwhile is left for the next command."""
        if self.trouble or self.now.fault:
            return False

        def is_unchanged() -> bool:
            if not self.is_empty:
                self.files.back_up(self.name, now)
            return self.read() == self.data

        self.now.patch(lines, adopted)
        text = self.now.render()
        for closer in (line.render() for line in lines if "-->" in line.text):
            if self.now.ids() - Hot(text, self.name).ids():  # an unclosed comment above would now hide all between
                text = text.replace(closer, SEAL + self.now.newline + closer)
        data = encode(text, like=self.data)
        if data != self.data and not replace(self.files.path(self.name), data, ready=is_unchanged):
            return False
        replace(self.files.path(SEEN[self.name]), data, sync=False)
        return True


def edited_line(view: View, line: Entry, fact: Fact) -> Record | None:
    """The decision that a new or changed line shows, if it is one."""
    was, standing = view.before.get(line.id), fact.standing
    is_on_record = any(line.agrees_with(decision.line) for decision in fact.decisions)
    is_current = fact.hot and line.agrees_with(fact.hot)
    may_be_old_view = is_on_record and not view.last_copy
    if fact.is_forgotten or is_current or may_be_old_view:
        return None
    record = fact.decide(line.masked(), "status:closed" if line.status == "closed" else "")
    if was and standing and not standing.auto and standing.outline not in (was.outline, was.masked().outline):
        if is_on_record:
            return None
        record.fields["rev"] = str(standing.revision)  # the view was behind, so the two decisions are rivals
    return record


def hand_edits(views: list[View], facts: Facts, archive: Archive) -> list[Record]:
    """What people, and agents with no script, have done to the views."""
    edited = [view for view in views if view.is_edited and not view.now.fault]
    if not edited:
        return []
    lines = {}
    for view in edited:
        for line in view.now.entries():
            if line.id not in view.before or not line.agrees_with(view.before[line.id]):
                lines[line.id] = view, line
    standing = {id for view in edited for id in view.now.ids()}
    missing = {id: line for view in edited for id, line in view.before.items() if id not in standing}
    known = facts.of([*lines, *missing])
    for id, (_, line) in list(lines.items()):  # a slip in an ID makes no new entry of the same words
        twins = [other for other in missing.values() if other.text == line.text]
        if twins and id not in known:
            del lines[id], missing[twins[0].id]
    known.update((id, Fact(id)) for id in lines.keys() - known)
    records = [edited_line(view, line, known[id]) for id, (view, line) in lines.items()]
    for id, line in missing.items():
        fact = known.get(id) or Fact(id)
        has_changed_views = (fact.tier == RULE) != (line.tier == RULE)
        if fact.hot and not has_changed_views and not any(view.now.has_stray_of(line) for view in edited):
            reason = archive.new_retirements.get(id) or Decision(line, "removed-by-hand")
            record = fact.decide(None, reason.left, reason.auto)
            record.fields["source"] = reason.run
            records.append(record)
    return list(filter(None, records))


INDEX_HEADER = "id\tloc\tstatus\timp\tfirst\tlast\ttags\tfile\theadline\n"


def index_rows(fact: Fact, journaled: bool = True, decided: bool = True) -> str:
    """An entry's rows of index.tsv: for its record, and for its line."""
    rows: list[tuple[object, ...]] = []
    if fact.record and journaled:
        body = fact.record
        rows.append(("log", "detail", body.importance, "", "", body.get("tags"), fact.path, fact.text))
    if (line := fact.entry) and decided:
        dated = (line.importance, line.first, line.last) if line.tier == 2 else ("", "", "")
        places = {0: ("arc", fact.path), RULE: ("rule", RULES)}
        place, path = places.get(fact.tier, (f"T{line.tier}", HOT))
        status = line.confidence if line.tier == 3 else line.status
        rows.append((place, status, *dated, ",".join(line.tags), path, line.text))
    clipped = [[clip(str(cell), MAX_HEADLINE) for cell in row] for row in rows]
    return "".join("\t".join([fact.id, *row]) + "\n" for row in clipped)


class Archive:
    """The lines that have left the views, for people and grep. What another engine has put there is taken in."""

    def __init__(self, files: Folder, ledger: Ledger) -> None:
        self.files, self.ledger = files, ledger

    def changed(self) -> dict[str, int]:
        """The files that someone else has written to, the newest first."""
        versions = sorted(self.files.versions(ARCHIVE).items(), reverse=True)
        return {name: version for name, version in versions if version != self.ledger.archives.get(name)}

    @cached_property
    def new_retirements(self) -> dict[str, Decision]:
        return last_retirements("\n".join(map(self.files.text, reversed(self.changed()))))

    def unrecorded(self, name: str, facts: Facts) -> list[Record]:
        """The retirements that one file tells of, and no log. Of a line that has come back, that is only history."""
        text = self.files.text(name)
        retired = last_retirements(text)
        known = facts.of(retired)
        records = read_rulings(text)
        for id, decision in retired.items():
            fact = known.get(id) or Fact(id)
            decided = [earlier for earlier in fact.decisions if earlier.revision or earlier.auto]
            if fact.revision:
                decision.revision, decision.auto = 0, "restored"
            has_never_left = fact.revision and not any(earlier.left for earlier in decided)
            if (has_never_left or not decided) and not fact.is_forgotten:
                records.append(retirement_record(decision, fact.record))
        return records

    def lacks(self, fact: Fact) -> bool:
        """Whether an entry has left, and no whole line tells of it. A kill can tear the last line of a file."""
        if not fact.standing or not fact.standing.left:
            return False
        texts = (self.files.text(name).rpartition("\n")[0] for name in self.files.versions(ARCHIVE))
        return not any(f"[{fact.standing.left}] [{fact.id}]" in text for text in texts)

    def add(self, facts: list[Fact], run: str, now: float) -> str:
        """Returns the file's name."""
        date = iso_date(now)
        name = f"{ARCHIVE}/{date[:7]}.md"
        was_taken_in = self.files.version(name) == self.ledger.archives.get(name, 0)
        ends = [(fact.standing.left, fact.entry) for fact in facts if fact.standing and fact.entry]
        provenance = f"[ARCHIVED:{run} {date}]"
        lines = [f"{provenance} [{why}] {line.render()}\n" for why, line in ends]
        self.files.append(name, "".join(lines))
        if was_taken_in:
            self.ledger.archives[name] = self.files.version(name)
        return name


# ---- Publishing

ENDING = ("job", "did", "ended", "latest", "cause", "outcome", "closed")


def identity_of(record: Record) -> tuple[str, ...]:
    """What a record has in common with its published copy, even once one of them is redacted."""
    return record.kind, record.value, record.get("rev"), record.get("at"), record.get("ev")


class Publisher:
    """Writes what the team may see to files with names of their own, which never change once git may have seen them."""

    def __init__(self, shared: SharedFiles, config: Config, ledger: Ledger, facts: Facts) -> None:
        self.shared, self.config, self.ledger, self.facts = shared, config, ledger, facts
        self.git = shared.site.git

    def is_public(self, id: str) -> bool:
        """What is from before this clone joined is published only by its own `init --shared`."""
        if self.config.has_joined or suffix_of(id)[:1] not in ("", "p"):
            return True
        return any(is_shared_path(path) for _, path, _ in self.facts.copies([id], "id", "stands", "run"))

    def may_publish(self, record: Record) -> bool:
        if record.kind not in ("id", "holds", "done", "settled", *ON_AN_ID):
            return False
        if record.get("auto") or record.get("as") == "read":  # reading makes no file
            return False
        named = [record.id]
        if record.kind == "settled":
            named = split_list(record.get("ids"))
        successor = record.get("left").partition("superseded:")[2]
        others = present(successor, record.get("repeats"), record.get("blocked"))
        return bool(named) and all(map(self.is_public, named + others))

    def public_part(self, log: Log, records: Iterable[Record]) -> list[Record]:
        """Entries and decisions and, once a job or an unfinished run has ended, its outcome."""
        public = list(filter(self.may_publish, records))
        is_news = bool(log.all("job")) or log.is_unfinished
        ends = any(record.kind in ("closed", "outcome") for record in records)
        if ends and log.closed and is_news and self.is_public(log.run):
            public += log.all(*ENDING)
            if log.did_work:
                public.append(Record({"did": "work"}))
        return public

    def author(self) -> str:
        if not self.ledger.author and self.git:
            self.ledger.author = quote(clip(self.git.ask("config", "user.name") or "", 40)) or "unknown"
        return self.ledger.author

    def publish(self, log: Log, records: list[Record]) -> str:
        """Returns the file's name. A run goes on in one file until git's index changes."""
        index = file_stamp(os.path.join(self.git.folder, "index")) if self.git else ""
        was, _, name = self.ledger.outbox.get(log.run, "").partition("|")
        # A blank line parts the records, so that git can merge two erasures in one file.
        text = "".join(f"\n{mask(record.render(), record.guess)}" for record in records)
        if was == index and name and self.shared.files.stamp(name):
            return self.shared.write(log.run, text, name)
        header = "# Edits\n"
        if kind_of(log.run) == "run":
            header = log_header(log.run, log.started, log.cadence)
        header += render_records(log.all("began"))
        if self.author():
            header += Record({"author": self.author()}).render()
        name = self.shared.write(log.run, header + text)
        still_open = {run: file for run, file in self.ledger.outbox.items() if run in self.ledger.runs}
        self.ledger.outbox = {**still_open, log.run: f"{index}|{name}"}
        return name

    def unpublished(self, log: Log, paths: list[str]) -> list[Record]:
        """The public records of a log that are neither in these files nor in any branch's history."""
        published = {identity_of(record) for path in paths for record in read_records(self.shared.text(path))}
        missing = [record for record in self.public_part(log, log.records) if identity_of(record) not in published]
        name = with_suffixes(log.run, self.shared.outgoing)
        if not missing or self.ever_committed is None:
            return []
        if f"/{name}." not in self.ever_committed:
            return missing
        history = self.ask_history("-U0", "--no-ext-diff", "--no-textconv", "--", f"{SHARED}/{name}.*")
        if history is None:
            return []
        added = "\n".join(line[1:] for line in history.split("\n") if line.startswith("+"))
        committed = set(map(identity_of, read_records(with_ids_respelled(added, self.shared.incoming))))
        return [record for record in missing if identity_of(record) not in committed]

    @cached_property
    def ever_committed(self) -> str | None:
        """The names of all the files that any branch has had, so that few logs need a question of their own."""
        return self.ask_history("--name-only", "--no-renames", "--", SHARED)

    def ask_history(self, *words: str) -> str | None:
        if not self.git:
            return ""
        return self.git.ask("log", "--branches", "--remotes", "--format=", *words, folder=self.shared.site.work)


# ---- The store

V4_LINE = r"(?im)^[^\w\n]{0,9}\[[RP]\d"
OLD_LINE = r"(?im)^[^\w\n]{0,9}\[(?:ID:|PATTERN|IMPORTANCE:)[^\n]*(?:\][ \r]*$|\[(?:TTL|WEIGHT):)|^<!-- BIMRI v[0-3]\b"
OLD_CACHES = ("search.sqlite", "search.sqlite-journal", "search.lock", "backlog", "last-seen.md", REMINDED)


def hot_name(files: Folder) -> str:
    """v3's folder edition has BIMRI.md. Only a listing tells the two apart where file names ignore case."""
    names = files.names(".")
    if "./BIMRI.md" in names and f"./{HOT}" not in names and has_view(files.root):
        return "BIMRI.md"
    return HOT


class Store:
    """One project's memory, and the lock on it. Read after `refresh()`; write only inside `writing()`."""

    def __init__(self, site: Site, now: float) -> None:
        self.site, self.now, self.root, self.work = site, now, site.root, site.work
        self.patience, self.effort = 60.0, NEVER  # seconds to wait for the lock, and to spend on catching up
        self.personal = site.root == os.path.join(data_folder(), "personal")
        git = site.git
        if git and not site.is_users and self.root != self.work:  # it is in another worktree
            git = find_git(self.root)
        self.tree = self.files = Folder(self.root, partial(is_tracked_link, git, self.root))
        self.safe: Safe | None = None
        self.tracked: list[str] = []
        if git and not site.is_users:
            self.safe = Safe(self.tree, git)
            self.tracked = site.tracked
            if self.root != self.work:
                self.tracked = tracked_store(git, self.root)
            if self.tracked or self.safe.has_lost_store and git.stash_holds(self.root):
                self.files = self.safe.own
        self.logs = Logs(self.files, self.backing)
        self.is_a_guess = False  # the caller may have meant another project's
        self.is_whole = False  # every record and hand edit has been taken in
        self.load()

    @property
    def backing(self) -> Safe | None:
        """The safe, unless it is serving as the store."""
        return self.safe if self.files is self.tree else None

    def load(self) -> None:
        self.config = Config(self.files, self.site)
        self.settings = self.config.settings
        self.saved = self.files.text(LEDGER)
        saved = read_object(self.saved)
        self.ledger, self.queue = restore(Ledger(), saved), restore(Queue(), saved)
        self.ledger.runs = {id: restore(Run(id), run) for id, run in self.ledger.runs.items()}
        self.archive = Archive(self.files, self.ledger)
        self.adopted: dict[str, str] = {}  # a plain bullet of a view: the ID that it has been given
        self.forget_what_was_read()

    def forget_what_was_read(self) -> None:
        if "catalog" in vars(self):
            self.catalog.cache.database.close()
        for name in ("catalog", "views", "shared", "publisher", "captures", "id"):
            vars(self).pop(name, None)
        self.read_logs: dict[str, Log | None] = {}

    @cached_property
    def id(self) -> str:
        return "".join(filter(str.isalnum, self.files.text(STORE_ID, 40)))

    @cached_property
    def shared(self) -> SharedFiles:
        return SharedFiles(self.site, self.logs, self.id, self.config.trusts_team)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.files, Sources(self.logs, self.shared, self.tree, self.settings.exclude))

    @property
    def facts(self) -> Facts:
        return self.catalog.facts

    @cached_property
    def views(self) -> list[View]:
        return [View(self.files, name) for name in VIEW_TIERS]

    @cached_property
    def captures(self) -> Captures:
        return Captures(self.id)

    @cached_property
    def publisher(self) -> Publisher | None:
        """None unless this checkout is a team's, and its user has joined or wired it."""
        is_teams = self.shared.files.stamp(SHARED) or self.config.team.get("shared") is True
        if not is_teams or not self.config.trusts_team:
            return None
        return Publisher(self.shared, self.config, self.ledger, self.facts)

    @cached_property
    def position(self) -> Position:
        if not self.site.git:
            return Position()
        return self.site.git.position()

    @cached_property
    def command(self) -> str:
        """How to call the engine. Permission rules match one spelling."""
        if is_users_engine():
            return read_text(os.path.join(ENGINE_FOLDER, "command")).strip()
        if os.path.basename(__file__) == "__init__.py" and not Folder(self.work).stamp(ENGINE):  # it is installed
            return "bimri"
        return f"{self.settings.python} {ENGINE}"

    # ---- Whether it can be used

    @property
    def exists(self) -> bool:
        has_safe = bool(self.safe and os.path.isdir(self.safe.own.root))
        return is_store(self.root) or has_safe or has_view(self.root) or self.site.is_delivered

    def generation(self) -> int:
        """The store's format: 4, 3 for anything older, or a later number."""
        state = self.config.team if STATE in self.tracked else self.config.state
        version = str(state.get("bimri_version", "")).lstrip("v")
        version = version.replace("-", ".").partition(".")[0]
        if version.isdecimal():
            return max(3, int(version))
        text = self.tree.text(HOT, MAX_HOT)
        has_old_lines = text and re.search(OLD_LINE, text) and not re.search(V4_LINE, text)
        if has_old_lines or hot_name(self.tree) != HOT:
            return 3
        return 4

    def check(self, create: bool = False) -> None:
        if not self.exists:
            self.check_place(create)
        generation = self.generation()
        if generation == 3:
            raise Refusal(f"the store in {self.root} has an older format. Run `{self.command} migrate` once.")
        if generation > 4:
            raise Refusal(
                f"{self.tree.path(STATE)} says this is a v{generation} store, which another engine checks by hash: a "
                "write from this one would break it. Use the engine that made it."
            )

    def check_place(self, create: bool) -> None:
        """Where there is no store yet."""
        if self.site.is_users and is_home(self.work):
            raise Refusal(f"{self.work} is no project. Go to one; `log --personal` is for what holds in all of them.")
        can_be_made = self.personal or os.path.isdir(self.work)
        if create and can_be_made:
            return
        advice = "Run `start` in the project, or pass --root"
        if self.site.is_users:
            advice = "The first `log` makes one"
        raise Refusal(f"no BIMRI store in {self.work} or above it. {advice}.")

    # ---- The lock

    @contextmanager
    def writing(self, create: bool = False, thorough: bool = False, paths: Sequence[str] = ()) -> Iterator[None]:
        """Hold the lock, having taken in what others have changed. A long job lets go of it between its steps.

        To be `thorough` is to have the search ready too. The logs at `paths` are checked even if they are old.
        """
        self.check(create)
        deadline = time.monotonic() + self.effort
        intake = Intake(self, thorough, paths)
        while True:
            with locked(self.files.path(LOCK), self.patience):
                if not self.files.stamp(LOCK):
                    raise Refusal("the store has just moved. Try again.")
                self.load()
                try:
                    if intake.take_step() or time.monotonic() > deadline:
                        yield
                        return
                finally:
                    intake.finish()
            time.sleep(0.005)

    def refresh(self, thorough: bool = False, paths: Sequence[str] = ()) -> None:
        """Before reading. A store that cannot be written is brought up to date in memory."""
        self.check()
        intake = Intake(self, thorough, paths)
        self.is_whole = True
        if intake.is_needed():
            try:
                with self.writing(thorough=thorough, paths=paths):
                    pass
            except TROUBLES:
                intake.do_without_writing()

    # ---- Logs

    def log(self, run: str) -> Log | None:
        if run and run not in self.read_logs:
            if self.logs.version(path := log_path(run)):
                self.read_logs[run] = Log(run, self.logs.text(path))
            else:
                self.read_logs[run] = self.catalog.log_of(run)
        return self.read_logs.get(run)

    def logs_of(self, runs: Iterable[str]) -> Iterator[Log]:
        return filter(None, map(self.log, runs))

    def forget_run(self, run: str) -> None:
        self.ledger.runs.pop(run, None)
        with suppress(*TROUBLES):
            self.files.remove(f"{LOCAL}/{run}.agent")
            self.files.remove(f"{LOCAL}/{run}.lock")

    def records(self, run: str, *kinds: str) -> list[Record]:
        return (self.log(run) or Log(run, "")).all(*kinds)

    @property
    def count(self) -> int:
        """The highest run number."""
        return max(self.catalog.totals.count, self.config.run_count)

    @property
    def latest(self) -> str:
        return f"R{self.count:03}"

    def suffix(self) -> str:
        """What keeps two clones from choosing one ID. It starts with a letter, and never with a store's own `p`."""
        if not self.publisher and not self.config.has_joined:
            return ""
        return "abcdefghijklmnoqrstuvwxyz"[os.urandom(1)[0] % 25] + random_name(3)

    def create_log(self, cadence: str, *records: Record, closed: bool = False) -> str:
        """Take the next run ID."""
        number, suffix, now = self.count + 1, self.suffix(), iso_time(self.now)
        while self.logs.version(log_path(f"R{number:03}{suffix}")):
            number += 1
        run = f"R{number:03}{suffix}"
        opening = list(records)
        if position := self.position.render():
            opening.insert(0, Record({"began": position}))
        if closed:
            opening.append(Record({"closed": f"{run} {now}"}))
        if cadence == "note":
            self.config.save(run_count=number)
        else:
            self.config.save(run_count=number, current_run_id=run, last_started_at=now)
        self.logs.append(log_path(run), log_header(run, self.now, cadence) + render_records(opening))
        self.read_logs.pop(run, None)
        self.catalog.follow([log_path(run)])
        return run

    def record(self, run: str, records: Sequence[Record]) -> None:
        """Append to a run's log in one write, and publish. Decisions that belong to no run get a file of their own."""
        if not records:
            return
        name = run or f"edits-{iso_date(self.now)}-{random_name(6)}"
        for record in records:
            if record.kind in ON_AN_ID:
                record.fields.setdefault("at", iso_time(self.now))
        self.logs.append(log_path(name), render_records(records))
        self.read_logs.pop(name, None)
        written = [log_path(name)]
        if known := self.ledger.runs.get(run):
            known.heard = self.now
        with suppress(*TROUBLES):  # the truth is written, and `maintain` publishes what is missing
            publisher = self.publisher
            if publisher and (log := self.log(name)) and (public := publisher.public_part(log, records)):
                written.append(publisher.publish(log, public))
        self.catalog.follow(written)
        with suppress(*TROUBLES):
            self.copy_for_people(run or self.latest, records)

    def copy_for_people(self, run: str, records: Sequence[Record]) -> None:
        """Add to the archive and to index.tsv."""
        journaled = {record.id for record in records if record.kind == "id"}
        decided = {record.id: record for record in records if record.kind == "stands"}
        facts = self.facts.of(sorted({*journaled, *decided}, key=id_order))
        retiring = [id for id, record in decided.items() if record.get("left") and not record.get("source")]
        self.add_to_archive([facts[id] for id in retiring if id in facts], run)
        rows = [index_rows(fact, id in journaled, id in decided) for id, fact in facts.items()]
        if rows and not self.files.stamp(INDEX):
            rows.insert(0, INDEX_HEADER)
        if rows:
            self.files.append(INDEX, "".join(rows), sync=False)

    def add_to_archive(self, facts: list[Fact], run: str) -> None:
        if facts:
            name = self.archive.add(facts, run, self.now)
            if self.backing:
                self.backing.keep([name])

    def next_id(self, run: str, letter: str = "E") -> str:
        """An ID that nothing has taken: not a hand append, nor a hand-made line."""
        prefix = f"{run}-{letter}"
        ids = [record.id for record in self.records(run, "id", "capture")]
        ids += self.facts.ids_between(f"{run}-", f"{run}.")
        taken = [serial_of(id) for id in ids if id.startswith(prefix)]
        return f"{prefix}{max(taken, default=0) + 1:02}"


def erasures_of(store: Store) -> dict[str, Record]:
    """The last word on each entry that anyone has erased. Nothing comes after forgetting."""
    is_accepted = not store.site.git or store.position.branch in TRUNKS  # a branch may be a stranger's
    found = store.facts.records("redacted")
    records = [record for path, record in found if is_accepted or not is_shared_path(path)]
    return {record.id: record for record in sorted(records, key=lambda record: record.text == FORGOTTEN)}


def is_tracked_link(git: Git | None, root: str, name: str) -> bool:
    if not git:
        return False
    listed = git.files(root, "--", name)
    if listed is None:  # git cannot be run
        return encode(f"{name}\0") in (read_bytes(os.path.join(git.folder, "index")) or b"")
    return name in listed


class Intake:
    """Brings a store up to date with what git, editors and other engines have done, and leaves it in order."""

    def __init__(self, store: Store, thorough: bool, paths: Sequence[str] = ()) -> None:
        self.store, self.thorough, self.paths = store, thorough, paths
        self.is_in_step = False  # with the safe

    def recent_logs(self) -> list[str]:
        """Those that may have grown without their folder's stamp changing."""
        latest = [run.id for run in self.store.catalog.runs.history(3)]
        runs = unique([*self.store.ledger.runs, *latest, self.store.latest])
        return [*self.paths, *map(log_path, runs)]

    @property
    def was_disturbed(self) -> bool:
        store = self.store
        if store.files is not store.tree:
            return not store.id
        has_no_safe = store.backing and not store.backing.own.stamp(STATE)
        return store.ledger.stamp != outer_stamp(store.root) or bool(has_no_safe)

    def is_needed(self) -> bool:
        store = self.store
        if self.was_disturbed or store.archive.changed() or any(view.is_edited for view in store.views):
            return True
        if self.thorough and store.facts.records("capture", 1):
            return True
        return store.catalog.is_behind(self.recent_logs(), self.thorough)

    def take_step(self) -> bool:
        """Returns whether nothing is left to do."""
        store = self.store
        store.is_whole = False
        self.is_in_step = not self.was_disturbed or self.settle_in()
        store.catalog.sync(STEP, self.recent_logs(), self.thorough)
        store.is_whole = store.catalog.is_whole and self.take_in_edits()
        self.check_open_runs()
        if not store.is_whole:
            return False
        is_moving = self.move_captures()
        if not self.thorough:
            return True
        store.catalog.index(STEP)
        return store.catalog.is_indexed and not is_moving

    def check_open_runs(self) -> None:
        """Make the ledger's runs the open ones. Only a log on which the ledger and the catalog differ is read."""
        store = self.store
        listed = store.catalog.runs.with_outcome("") if store.is_whole else []
        for id in sorted(store.ledger.runs.keys() ^ listed, key=id_order):
            log = store.log(id)
            if log and not log.closed:  # of one that is new to the ledger, the owner is unknown
                store.ledger.runs.setdefault(id, Run(id, log.cadence, log.started, log.started))
            else:
                store.forget_run(id)

    def settle_in(self) -> bool:
        """Make the store's first files, or restore them, and hide it. Returns whether the safe is in step."""
        store, safe = self.store, self.store.safe
        if store.site.is_users and not store.files.stamp(STATE):  # nothing is written that could not be found again
            store.site.registry.bind(store.root)
        with suppress(*TROUBLES):
            take_up_old_safe(store)
        if safe and store.files is safe.own:
            safe.take_over(store.tracked)
        elif safe:
            vanished = safe.has_lost_store and not safe.has_served
            with suppress(*TROUBLES):
                safe.restore_settings()
            store.load()
            if vanished and not store.site.is_delivered:
                notice = f"The memory had vanished, and is restored. To start afresh, also delete {safe.own.root}"
                store.ledger.notices.append(notice)
        if not store.files.stamp(STORE_ID):
            store.files.write(STORE_ID, random_name(12) + "\n")
        with suppress(*TROUBLES):
            self.part_from_original()
        store.ledger.shown = {}  # git may have brought back older views
        store.config.save()
        self.hide()
        store.forget_what_was_read()
        with suppress(*TROUBLES):
            take_up_old_caches(store)
        with suppress(*TROUBLES):
            return not store.backing or store.backing.restore_logs()
        return False

    def part_from_original(self) -> None:
        """A copy of a store takes an ID and captures of its own, or each would be told the other's prompts."""
        store, home = self.store, self.store.ledger.home
        own = store.files.text(STORE_ID)
        has_original = home and not same_file(home, store.root) and Folder(home).stamp(STATE)  # else it has moved here
        if has_original and Folder(home).text(STORE_ID) == own:
            id = own[:3] + random_name(9)  # its start is in what the store has published
            store.captures.copy_to(Captures(id), map(log_name, store.logs.versions()))
            store.files.write(STORE_ID, f"{id}\n")
        store.ledger.home = store.root

    def hide(self) -> None:
        """On every branch, whatever its own ignore files say."""
        store, name = self.store, ".bimri/.gitignore"
        if store.safe:
            store.safe.git.exclude(store.root)
            with suppress(Refusal):
                store.safe.own.write("home", store.root, sync=False)
        is_stashed = store.files is not store.tree and not store.tracked
        if not is_stashed and name not in store.tracked and store.tree.text(name) != SELF_IGNORE:
            store.tree.write(name, SELF_IGNORE, sync=False)

    def take_in_edits(self) -> bool:
        """Record what was done to the views, and then to the archive. Returns whether that was all."""
        store = self.store
        is_new = store.views[0].is_empty and not store.views[0].last_copy and not store.logs.stamp()
        if is_new:  # so it has no copy of what a team erased before
            store.ledger.erasures = len(erasures_of(store))
        behind = [view for view in store.views if store.ledger.shown.get(view.name) != self.signature_of(view)]
        with suppress(*TROUBLES):  # a kill or a full disk can come between a log and the archive
            retired = store.facts.retired_here(id for view in behind for id in view.before)
            store.add_to_archive(list(filter(store.archive.lacks, retired)), store.latest)
        edits = hand_edits(store.views, store.facts, store.archive)
        if edits:
            self.keep_unmasked({record.id for record in edits})
        deleted = [record.id for record in edits if record.get("left") == "removed-by-hand"]
        core = " ".join(fact.id for fact in store.facts.each(deleted) if fact.tier == 1)
        store.record("", edits + self.lines_without_logs(behind))
        if core:
            store.ledger.notices.append(f"Deleted from Tier 1 by hand, so archived: {core}. `mark core` restores.")
        if store.views[0].is_empty and store.views[0].last_copy:
            store.ledger.notices.append(f"{HOT} was missing or empty, and has been restored.")
        changed = store.archive.changed()
        for name in within(STEP, changed):
            store.record("", store.archive.unrecorded(name, store.facts))
            store.ledger.archives[name] = changed[name]
        return not changed or not store.archive.changed()

    def lines_without_logs(self, views: list[View]) -> list[Record]:
        """A line outlives a log that is deleted or cannot be read. Under git, one with no pointer may be the team's."""
        store = self.store
        lines = [line for view in views for line in view.now.entries() if line.id in view.before]
        ours = {line.id: line for line in lines if line.pointer or not store.site.git}
        unknown = sorted(ours.keys() - store.facts.of(ours))
        lost = [ours[id] for id in unknown if not store.logs.text(log_path(run_of(id)))]
        return [Decision(line.masked(), revision=1).record(None) for line in lost]

    def signature_of(self, view: View) -> str:
        return self.store.facts.signature(VIEW_TIERS[view.name])

    def keep_unmasked(self, ids: set[str]) -> None:
        """Masking can err, so what it guessed at in a person's own lines stays in the backups."""
        lines = [line.render() for view in self.store.views for line in view.now.entries() if line.id in ids]
        if guessed := [mask_keys(line) for line in lines if mask(line) != mask_keys(line)]:
            self.store.files.append(UNMASKED, "\n".join(guessed) + "\n")

    def move_captures(self) -> bool:
        """Take what people typed out of logs that an earlier release wrote. Returns whether more can be moved."""
        store = self.store
        paths = unique(path for path, _ in store.facts.records("capture", 1000))
        with suppress(*TROUBLES):
            for path in within(STEP, paths):
                text = store.logs.text(path)
                keep_captures(store, path, text)
                store.files.write(path, without_typed_text(text))
                if store.backing and not store.backing.keep([path]):
                    return False
                store.catalog.follow([path])
                store.read_logs.pop(log_name(path), None)
            return bool(paths)
        return False

    def do_without_writing(self) -> None:
        """A hook that finds the lock taken reads the cache as it is. Anything else reads the files, in memory."""
        store = self.store
        store.load()
        store.is_whole = store.catalog.is_whole and bool(store.views[0].last_copy)
        if store.patience:
            store.catalog.cache.leave_disk()
            store.catalog.sync(store.effort, self.recent_logs(), self.thorough)
            store.catalog.suppose(hand_edits(store.views, store.facts, store.archive))
            for name in within(store.effort, store.archive.changed()):
                store.catalog.suppose(store.archive.unrecorded(name, store.facts))
            store.catalog.index(store.effort)
            store.is_whole = store.catalog.is_whole

    def finish(self) -> None:
        """Bring the views, the safe and the ledger up to date. Whatever fails here, the next command makes up for."""
        store, ledger = self.store, self.store.ledger
        with suppress(*TROUBLES):
            if store.is_whole:
                self.show_views()
                store.catalog.index(STEP / 3)
        with suppress(*TROUBLES):
            if store.site.is_users:
                store.site.registry.bind(store.root)
            if safe := store.backing:
                safe.keep(REWRITTEN)
                safe.keep_inbox()
                self.is_in_step &= safe.keep(map(log_path, unique([*ledger.runs, *store.read_logs])))
            ledger.stamp = outer_stamp(store.root) if self.is_in_step else ""
            text = as_json({**vars(ledger), **vars(store.queue)})
            if text != store.saved:
                store.files.write(LEDGER, text, sync=False)
            if safe:
                safe.keep([LEDGER])

    def show_views(self) -> None:
        store, ledger = self.store, self.store.ledger
        for view in store.views:
            signature = self.signature_of(view)
            if view.is_edited or ledger.shown.get(view.name) != signature:
                lines = [fact.hot for fact in store.facts.placed(*VIEW_TIERS[view.name]) if fact.hot]
                is_shown = view.show(lines, store.adopted, store.now)
                ledger.shown[view.name] = signature if is_shown else ""
                ledger.strays[view.name] = bool(view.now.strays)
        del store.views


# ---- What release 4.1 left


def keep_captures(store: Store, path: str, text: str) -> None:
    log = Log(log_name(path), text)
    if typed := [record for record in log.all("capture") if record.text]:
        store.captures.add(log, typed)


def take_up_old_safe(store: Store) -> None:
    """It kept the hot file under another name, and of a shared store this machine's settings and withheld lines."""
    if not store.safe or not store.safe.own.stamp("mode"):
        return
    own = store.safe.own
    was_shared = own.text("mode") == "shared"
    if text := own.text("withheld.md" if was_shared else "hot.md"):
        own.write(HOT, text)
    if was_shared:
        state = store.config.new_state | read_object(own.text("settings.json"))
        own.write(STATE, json.dumps(state, indent=2) + "\n")
        for name in {INDEX, f"{LOCAL}/last-seen.md"} - set(store.tracked):
            store.tree.remove(name)
    runs = {base_name(name): read_object(own.text(name)) for name in own.names("open")}
    own.write(LEDGER, store.tree.text(LEDGER) or json.dumps({"runs": runs}))
    for name in (*own.names("open"), "hot.md", "withheld.md", "settings.json", "mode"):
        own.remove(name)
    store.load()


def take_up_old_caches(store: Store) -> None:
    """Its caches held what people typed, as did the safe of a shared store outside git."""
    tree = store.tree
    old = [f"{LOCAL}/{name}" for name in OLD_CACHES]
    if not set(filter(tree.stamp, old)) - set(store.tracked):
        return
    store.queue.drop_words_on()
    last_copy = tree.text(f"{LOCAL}/last-seen.md")
    if last_copy and not store.site.is_delivered and not store.files.text(HOT).strip():
        store.files.write(HOT, last_copy)
    for line in tree.text(f"{LOCAL}/{REMINDED}").splitlines()[-20:]:
        store.captures.jot(line)
    for name in tree.names(f"{LOCAL}/safe/{LOGS}"):
        keep_captures(store, name, tree.text(name))
        tree.remove(name)
    for name in filter(tree.stamp, [INDEX, *old]):
        if name not in store.tracked:
            tree.remove(name)


# ======================================================================================================================
# Runs: owners, liveness; open, join, close, recover
# ======================================================================================================================

# ---- Processes. A probe gives None for one that is gone, and OSError if it cannot tell.

LAUNCHERS = frozenset("timeout gtimeout uv uvx env time nice nohup sudo doas flock pipx poetry py bimri".split())
IMMORTALS = frozenset(("init", "systemd", "launchd"))  # as owners they would keep a run open for ever
OTHER_CLIENTS = ("codex", "copilot", "MainThread")  # as their processes are named
STAT_START_TIME = 19  # its place in /proc/PID/stat, after the name


@dataclass
class Process:
    id: str = ""  # pid@start, since the start time tells a reused pid from the first
    name: str = ""
    parent: int = 0


@cache
def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id")


def probe_proc(pid: int) -> Process | None:
    with open(f"/proc/{pid}/stat", "rb") as file:
        head, _, tail = decode(file.read()).rpartition(")")
    state, parent, *_ = fields = tail.split()
    started = f"{boot_id()[:8]}.{fields[STAT_START_TIME]}"  # start times count from the boot
    if state in "ZX":
        return None
    return Process(f"{pid}@{started}", head.partition("(")[2], int(parent))


def probe_ps(pid: int) -> Process | None:
    """macOS and the BSDs have no /proc. `lstart` follows the locale and the time zone, so both are fixed."""
    import subprocess

    command = ["ps", "-o", "state=", "-o", "ppid=", "-o", "lstart=", "-o", "ucomm=", "-p", str(pid)]
    environment = {"PATH": "/bin:/usr/bin", "LC_ALL": "C", "TZ": "UTC"}
    printed = subprocess.run(command, capture_output=True, env=environment, check=False).stdout
    fields = decode(printed).strip().split(None, 7)
    if len(fields) < 8:
        raise OSError(f"ps does not describe process {pid}")
    state, parent, _, *started, name = fields
    if state.startswith("Z"):
        return None
    return Process(f"{pid}@{'-'.join(started)}", name, int(parent))


if sys.platform == "win32":

    def probe(pid: int) -> Process | None:
        """On Windows `os.kill(pid, 0)` sends Ctrl-C or ends the process, so ask the kernel."""
        import ctypes

        kernel, pointer = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.byref
        kernel.OpenProcess.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(kernel.OpenProcess(0x1000, False, pid))  # PROCESS_QUERY_LIMITED_INFORMATION
        if not handle:
            if ctypes.get_last_error() == 87:  # ERROR_INVALID_PARAMETER: no such process
                return None
            raise ctypes.WinError(ctypes.get_last_error())
        status, size = ctypes.c_ulong(), ctypes.c_ulong(1024)
        image = ctypes.create_unicode_buffer(1024)
        times = [ctypes.c_ulonglong() for _ in range(4)]
        basic = (ctypes.c_size_t * 6)()  # the parent comes sixth
        known = kernel.GetExitCodeProcess(handle, pointer(status))
        known = known and kernel.GetProcessTimes(handle, *map(pointer, times))
        kernel.QueryFullProcessImageNameW(handle, 0, image, pointer(size))
        ctypes.WinDLL("ntdll").NtQueryInformationProcess(handle, 0, basic, ctypes.sizeof(basic), None)
        kernel.CloseHandle(handle)
        if not known:
            raise OSError(f"Windows does not describe process {pid}")
        if status.value != 259:  # STILL_ACTIVE
            return None
        name = os.path.basename(image.value).lower().removesuffix(".exe")
        if sys.prefix != sys.base_prefix and image.value.lower() == sys.executable.lower():
            name = "py"  # a venv's python is only a launcher
        return Process(f"{pid}@{times[0].value}", name, basic[5])

else:

    def probe(pid: int) -> Process | None:
        try:
            os.kill(pid, 0)
        except (ProcessLookupError, OverflowError):
            return None
        except PermissionError:
            pass  # it exists, and is someone else's
        if os.path.exists("/proc/self/stat"):
            return probe_proc(pid)
        return probe_ps(pid)


def ancestry(pid: int, most: int = 32) -> list[Process]:
    found: list[Process] = []
    with suppress(OSError):
        while pid > 0 and len(found) < most and (process := probe(pid)):
            found.append(process)
            pid = process.parent
    return found


@cache
def pid_namespace() -> str:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return ""


def this_host() -> str:
    """Where a process ID means something: containers that share a name do not share their processes."""
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME", "")
    return os.uname().nodename + pid_namespace()


def seals_for(host: str) -> list[str]:
    """Proofs that this machine went by a name. Containers share the boot; macOS has only its system's birth."""
    identities = [boot_id(), read_text("/etc/machine-id")]
    with suppress(OSError):
        identities.append(str(getattr(os.stat("/var/db"), "st_birthtime", "")))
    return [fingerprint(identity + host) for identity in identities if identity.strip()]


def on_this_machine(run: Run) -> bool:
    return run.host == this_host() or not set(run.seals).isdisjoint(seals_for(run.host))


def among_our_processes(run: Run) -> bool:
    return run.host.endswith(pid_namespace()) and on_this_machine(run)


def liveness(store: Store, run: Run) -> str:
    """Whether a run's owner is alive, dead or unknown. What cannot be known is never dead.

    `run` holds a lock for as long as it lives, and that can be seen from any container. Its agent may outlive it.
    """
    if store.files.stamp(beacon := f"{LOCAL}/{run.id}.lock"):
        try:
            with locked(store.files.path(beacon), 0):
                is_dead = on_this_machine(run)
        except Refusal:
            return "alive"
        is_alive = is_running(run, store.files.text(f"{LOCAL}/{run.id}.agent"))
    else:
        is_alive = is_running(run, run.owner)
        is_dead = is_alive is False and run.mortal
    if is_alive:
        return "alive"
    return "dead" if is_dead else "unknown"


def is_running(run: Run, id: str) -> bool | None:
    """Whether a process of this run's machine exists. None if that cannot be told from here."""
    pid = id.partition("@")[0]
    with suppress(OSError):
        if pid.isdecimal() and among_our_processes(run):
            return (probe(int(pid)) or Process()).id == id
    return None


def note_agent(files: Folder, run: str, pid: int) -> None:
    with suppress(*TROUBLES):
        if files.stamp(f"{LOCAL}/{run}.lock") and (agent := probe(pid)):
            files.write(f"{LOCAL}/{run}.agent", agent.id, sync=False)


SESSION_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_SESSION_ID", "CODEX_THREAD_ID", "COPILOT_AGENT_SESSION_ID")


class Caller:
    """Who is asking: an agent or person, a hook, the `run` wrapper, or the MCP server."""

    def __init__(self, role: str = "agent", run: str = "", session: str = "", client: str = "claude") -> None:
        self.role, self.run, self.client = role, run, client
        self.named = bool(session)
        self.sessions = present(session) or list(filter(None, map(os.environ.get, SESSION_VARIABLES)))
        if role == "wrapper":
            self.sessions = []
        self.session = "".join(self.sessions[:1])
        self.writes_to = ""
        self.holding = ExitStack()  # the lock that shows that it lives

    def choose_session(self, runs: Collection[Run]) -> None:
        """A client started inside another passes on the outer one's variables. The inner one began later."""
        if len(set(self.sessions)) < 2:
            return
        keyed = [key for run in runs for key in (run.session, *run.guests) if key in self.sessions]
        if len(set(keyed)) > 1:
            self.session = keyed[-1]
        elif self.session == os.environ.get(SESSION_VARIABLES[0]):
            nearer = takewhile(lambda process: not process.name.startswith(OTHER_CLIENTS), self.lineage)
            if self.claude.id not in [process.id for process in nearer]:
                self.session = self.sessions[1]
        if self.session != os.environ.get(SESSION_VARIABLES[0]):
            self.claude = Process()

    @property
    def sandboxed(self) -> bool:
        """Codex gives each command a process namespace of its own."""
        return self.role == "agent" and self.session == os.environ.get("CODEX_SESSION_ID")

    @cached_property
    def claude(self) -> Process:
        pid = os.environ.get("CLAUDE_PID", "")
        if self.client == "claude" and pid.isdecimal() and (found := ancestry(int(pid), 1)):
            return found[0]
        return Process()

    @cached_property
    def lineage(self) -> list[Process]:
        return ancestry(os.getpid()) or [Process()]

    @cached_property
    def owner(self) -> Process:
        """The process whose life stands for the life of a run that this caller opens."""
        if self.role in ("wrapper", "server"):
            return self.lineage[0]
        if self.claude.id:
            return self.claude
        above = (process for process in self.lineage[1:] if process.name not in LAUNCHERS)
        owner = next(above, Process())
        if self.role == "hook" and owner.name in SHELLS:
            owner = next(above, Process())
        return Process() if owner.name in IMMORTALS else owner


# ---- What hooks note of a conversation

KEPT_SESSION_DAYS = 30


@dataclass
class Note:
    """One line of a conversation's file."""

    kind: str = ""
    items: list[str] = field(default_factory=list)
    size: int = 0
    writer: str = ""


class Notes:
    """A file to which hooks append without a lock, so that one can always leave word."""

    def __init__(self, files: Folder, name: str) -> None:
        self.files, self.name = files, name

    def all(self) -> list[Note]:
        lines = self.files.text(self.name).split("\n")[:-1]
        return [restore(Note(), read_object(line)) for line in lines]

    def add(self, note: Note) -> None:
        with suppress(*TROUBLES):
            if self.files.stamp(LOCAL):
                self.files.append(self.name, as_json(note) + "\n", sync=False)

    def claim(self, note: Note) -> list[str] | None:
        """Add a note, and return those of its items that no earlier one of its kind has. None if that fails."""
        note.writer = random_name(6)
        self.add(note)
        notes = self.all()
        earlier = list(takewhile(lambda other: other.writer != note.writer, notes))
        if len(earlier) == len(notes):
            return None
        taken = {item for other in earlier if other.kind == note.kind for item in other.items}
        return [item for item in note.items if item not in taken]

    def clear(self) -> None:
        with suppress(*TROUBLES):
            self.files.remove(self.name)


class Session:
    """What has happened in one conversation: start, run, prompt, tool, edit, wrote, stop, outcome, end."""

    def __init__(self, store: Store, key: str) -> None:
        self.files, self.name = store.files, f"{SESSIONS}/{long_fingerprint(key)}"
        self.notes = Notes(self.files, self.name)

    def context(self, agent: str) -> Notes:
        """What one context has been told. A subagent has one of its own."""
        return Notes(self.files, f"{self.name}-{fingerprint(agent)}")

    def last_events(self) -> list[str]:
        """Only the file's end is parsed, so that a step costs little however long the conversation is."""
        lines = self.files.text(self.name)[-1000:].split("\n")
        return [str(note.get("kind")) for note in map(read_object, lines) if note]

    def add(self, event: str, *items: str) -> None:
        """Within a turn, each kind of step is noted once."""
        steps = ("tool", "edit", "wrote")
        if event not in takewhile(steps.__contains__, reversed(self.last_events())):
            self.notes.add(Note(event, list(items)))

    def events(self, *kinds: str) -> list[str]:
        wanted = kinds or ("start", "prompt", "tool", "edit", "stop", "outcome", "end")
        return [note.kind for note in self.notes.all() if note.kind in wanted]


def events_of(store: Store, run: Run, *kinds: str) -> list[str]:
    if not run.sessions:
        return []
    return Session(store, run.sessions[-1]).events(*kinds)


def has_ended(store: Store, run: Run) -> bool:
    """Whether its session left word of a normal end, though the hook did not get to close the run."""
    return bool(run.session) and Session(store, run.session).last_events()[-1:] == ["end"]


# ---- Finding a run


def run_by_name(runs: Sequence[Run], caller: Caller) -> Run | None:
    """The open run that the caller names, by flag, session key or BIMRI_RUN."""
    if caller.run:
        return next((run for run in runs if run.id == caller.run), None)
    keyed = [run for run in runs if caller.session and caller.session in (run.session, *run.guests)]
    named = keyed or [run for run in runs if run.id == os.environ.get("BIMRI_RUN")]
    found = next(iter(named), None)
    if found and not caller.named and len(runs) > 1:  # a nearer client has hooks, and no variable of its own
        hooked = nearest_runs([run for run in runs if run.opener == "hook" or run is found], caller)
        if hooked and found not in hooked:
            return hooked[-1]
    return found


def nearest_runs(runs: Sequence[Run], caller: Caller) -> list[Run]:
    """The runs of the nearest owner among the caller and its ancestors."""
    runs = [run for run in runs if run.owner and among_our_processes(run)]
    if not runs:  # and then no process need be probed
        return []
    for process in [*caller.lineage, caller.claude]:
        if owned := [run for run in runs if run.owner == process.id]:
            return owned
    return []


def is_job(run: Run) -> bool:
    is_cron_line = run.opener == "agent" and bool(PERIODS.get(run.cadence))
    return is_cron_line or run.opener == "wrapper"


def runs_by_owner(runs: Sequence[Run], caller: Caller) -> list[Run]:
    """Two session keys never share a run. A sandbox hides the owner, so there it is the job that nobody has joined."""
    runs = [run for run in runs if not (caller.session and run.session)]
    owned = nearest_runs(runs, caller)
    if owned or not caller.sandboxed:
        return owned
    return [run for run in runs if is_job(run) and run.shell and not run.guests and on_this_machine(run)]


def find_run(store: Store, caller: Caller) -> Run | None:
    """The caller's open run. Where two would fit there is none: it is never simply the newest."""
    if caller.run and not store.log(caller.run):
        raise Refusal(f"there is no run {caller.run}. `status` lists the open ones.")
    runs = list(store.ledger.runs.values())
    if (run := run_by_name(runs, caller)) or caller.run:
        return run
    candidates = runs_by_owner(runs, caller)
    if not candidates:
        local = [run for run in runs if not run.host or among_our_processes(run)]
        free = [run for run in local if not (caller.session and run.session)]
        candidates = [run for run in free if liveness(store, run) == "unknown"]
    return candidates[0] if len(candidates) == 1 else None


def open_missed_run(store: Store, caller: Caller) -> Run | None:
    """A conversation whose start found no store, or no free lock, gets its run at its first write."""
    if caller.run or not caller.session or store.personal:
        return None
    session = Session(store, caller.session)
    heard = [note for note in session.notes.all() if note.kind in ("start", "run", "end")]
    in_a_client = not caller.named and (caller.claude.id or is_users_engine())
    if not heard and not in_a_client:
        return None
    last = (heard or [Note("start")])[-1]
    if last.kind != "start":
        return None
    run = open_run(store, caller)
    run.opener, run.unwatched, run.transcripts = "hook", not heard, present(*last.items)
    session.add("run")
    return run


def own_log(store: Store, caller: Caller) -> str:
    """The log that the caller may write to, if any. A run of another machine is never one."""
    if run := find_run(store, caller) or open_missed_run(store, caller):
        return run.id
    if store.logs.version(log_path(caller.run)):
        return caller.run
    return ""


def writing_run(store: Store, caller: Caller) -> str:
    """The log for this command's writes: the caller's own, or else a new note run."""
    caller.writes_to = caller.writes_to or own_log(store, caller) or store.create_log("note", closed=True)
    return caller.writes_to


def note_deed(store: Store, run: str, deed: str) -> None:
    """Show that a run has done some work, where nothing else in its log does."""
    log = store.log(run)
    if log and not log.is_note and not log.did_work:
        store.record(run, [Record({"did": deed})])


def may_close(store: Store, run: Run, caller: Caller) -> bool:
    """Whoever opened a run closes it; one who only joined leaves it open."""
    if caller.run or run.unwatched:
        return True
    is_left_to_hook = run.opener == "hook" and caller.role != "hook"
    if is_left_to_hook or run.opener in ("wrapper", "server"):
        return False
    if caller.session:
        is_nobodys = not run.owner and not run.session
        return is_nobodys or caller.session == run.session
    itself = caller.lineage[0].id  # bash and zsh exec the last command of a line
    if itself in run.guests:
        return False
    if run.owner in (itself, caller.owner.id) or liveness(store, run) != "alive":
        return True
    return not run.shell and not run.guests  # the agent that opened it, through another of its shells


# ---- Opening


def is_orphan(store: Store, run: Run) -> bool:
    """A dead owner's run is an orphan at once, an unknown one's after a silent day, a live one's never."""
    if has_ended(store, run):
        return True
    owner = liveness(store, run)
    if owner != "unknown":
        return owner == "dead"
    written = store.files.changed(log_path(run.id))  # perhaps by hand
    was_written_lately = 0 <= store.now - written <= DAY
    return not was_written_lately and abs(store.now - run.heard) > DAY


def choose_run(store: Store, caller: Caller) -> tuple[Run | None, list[Run]]:
    """The open run that a `start` joins, if any, and the orphans that it must end."""
    runs = list(store.ledger.runs.values())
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
    is_second_start = run.owner == caller.owner.id and run.opener == caller.role
    if is_second_start and not caller.session and not run.session:
        return None, [*orphans, run]
    if run.terminal and store.now - run.started > 60:
        return None, orphans
    return run, orphans


def take_ownership(run: Run, caller: Caller) -> None:
    run.host, run.seals, run.owner = this_host(), seals_for(this_host()), caller.owner.id


def open_run(store: Store, caller: Caller, note: bool = False) -> Run:
    run = Run("", "note" if note else store.settings.cadence_class, store.now, store.now)
    take_ownership(run, caller)
    run.opener, run.session = caller.role, caller.session
    run.terminal = caller.role == "agent" and os.isatty(0)
    run.shell = caller.owner.name in SHELLS
    cron_line = bool(PERIODS.get(run.cadence)) and not caller.sandboxed
    run.mortal = caller.role != "agent" or bool(caller.claude.id) or cron_line
    records = []
    if is_job(run) and not (note or run.terminal or run.session):
        records.append(Record({"job": run.opener}))
    run.id = store.create_log(run.cadence, *records)
    if caller.role in ("wrapper", "server"):
        caller.holding.enter_context(locked(store.files.path(f"{LOCAL}/{run.id}.lock"), 1))
    store.ledger.runs[run.id] = run
    return run


def join_run(store: Store, run: Run, caller: Caller) -> None:
    guest = caller.session or caller.owner.id
    if caller.role == "hook" and caller.session and caller.session == run.session:
        take_ownership(run, caller)  # a resumed session has a new process
        run.unwatched = False
    elif guest not in (run.session, run.owner, *run.guests):
        run.guests = [*run.guests, guest][-100:]
    run.heard, run.finished, run.shown, run.cause = store.now, False, "", ""


def needs_run_flag(store: Store, run: Run, caller: Caller) -> bool:
    """Whether this caller's next command, from a fresh shell, might fail to find the run."""
    named = caller.session or caller.claude.id or os.environ.get("BIMRI_RUN") == run.id
    if caller.role == "server":
        return False
    if named or run.owner != caller.owner.id:
        return bool(caller.run)
    return run.mortal or len(store.ledger.runs) > 1


# ---- Upkeep and closing

RECOVERED_LINES = 3


def decays_of(store: Store, facts: Iterable[Fact]) -> list[Decay]:
    found, today = [], local_date(store.now)
    for fact in facts:
        if fact.hot and fact.tier == 2:
            used = fact.last_used
            if not fact.mattered and not fact.runs(*USES):  # no log dates its last run
                used = store.config.date_of(fact.hot.last) or used
            runs = store.catalog.runs.count_since(used, fact.hot.last)
            found.append(Decay(fact.hot, days_between(used or store.now, store.now), runs, store.settings, today))
    return found


def own_lines(store: Store, *tiers: int) -> dict[str, Fact]:
    """Without those of a repository that its user has not joined."""
    return {fact.id: fact for fact in store.facts.placed(*tiers) if fact.is_own or store.config.trusts_team}


def fit_tier1(store: Store, facts: dict[str, Fact]) -> list[Record]:
    """A line that waits in Tier 2 enters Tier 1 if there is room. What does not fit there becomes a rule."""
    core = [fact.hot for fact in facts.values() if fact.hot and fact.tier == 1]
    records = [facts[line.id].decide(moved(line, RULE), auto="cap") for line in over_tier1(core, store.settings)]
    room = store.settings.tier1_max - len(core)
    for fact in facts.values():
        if fact.hot and fact.tier == 2 and fact.hot.status == "decision":
            line = moved(fact.hot, RULE)
            if room > 0:
                line = moved(fact.hot, 1, kind_for_core(fact.hot))
            records.append(fact.decide(line, auto="cap"))
            room -= 1
    return records


def upkeep(store: Store, run: str, decay: bool) -> list[Record]:
    """Archive what is spent, unless a setting is in doubt, and hold the three caps. Returns what has left."""
    settings, sizes = store.settings, store.facts.sizes()
    caps = {1: settings.tier1_max, 2: settings.tier2_hard, 3: settings.tier3_max}
    within_caps = all(sizes[tier] <= cap for tier, cap in caps.items())
    is_due = decay or not within_caps
    if not store.is_whole or not is_due:
        return []
    facts = own_lines(store, 1, 2, 3)
    records = fit_tier1(store, facts)
    decays = [found for found in decays_of(store, facts.values()) if found.entry.status != "decision"]
    may_decay = decay and not store.config.problems and settings.maintenance_mode != "ask"
    leaving = {found.entry.id: f"decayed:{found.weight}" for found in decays if found.spent and may_decay}
    staying = [found for found in decays if found.entry.id not in leaving]
    recovered = [id for id, fact in facts.items() if fact.is_recovered]
    leaving.update((found.entry.id, "cap:tier2") for found in over_tier2(staying, settings, recovered))
    patterns = [fact.hot for fact in facts.values() if fact.hot and fact.tier == 3]
    leaving.update((line.id, "cap:tier3") for line in over_tier3(patterns, settings))
    left = [facts[id].decide(None, reason, "decay") for id, reason in leaving.items()]
    store.record(run, records + left)
    return left


def recovery(store: Store, log: Log) -> list[Record]:
    """Put the most important entries of a run that was cut short into Tier 2, where there is room beside live work."""
    ids = [record.id for record in log.entries if record.importance >= 4 and record.text]
    facts = [fact for fact in store.facts.each(ids) if fact.is_current and not (fact.standing or fact.key)]
    facts.sort(key=lambda fact: fact.importance)
    lines = store.facts.placed(2)
    older, size = [fact for fact in lines if fact.is_recovered], len(lines)
    records = []
    for fact in reversed(facts[-RECOVERED_LINES:]):
        if older and size >= store.settings.tier2_max:
            records.append(older.pop(0).decide(None, "cap:tier2", "decay"))
            size -= 1
        if size < store.settings.tier2_hard:
            line = moved(fact.new_line(), 2, "watch")
            line.refresh(store.latest)
            records.append(fact.decide(line, auto="recovery"))
            size += 1
    return records


def since_outcome(store: Store, run: Run) -> list[str]:
    """What has happened in the conversation since the agent's last outcome."""
    events = events_of(store, run, "prompt", "edit", "wrote", "stop", "outcome")
    if "outcome" not in events:
        return []
    return list(takewhile(lambda event: event != "outcome", reversed(events)))[::-1]


def last_outcome(store: Store, run: Run, log: Log, ending: Ending, by: str) -> Record | None:
    """The engine's word on a run, if the agent gave none. An outcome covers only what came before it."""
    if log.stamped:
        return Record({"outcome": ending.outcome}, f"{ending.why}, stamped by {by}")
    later = since_outcome(store, run)
    turn_is_open = "prompt" in takewhile(lambda event: event != "stop", reversed(later))
    went_on = log.went_on or turn_is_open or "edit" in later
    was_cut_short = ending.seen and ending.outcome in FAILURES
    if was_cut_short and went_on and log.outcome not in FAILURES:
        return Record({"outcome": ending.outcome}, f"work went on after {log.outcome}, and {ending.why}")
    later_turns = dropwhile(lambda event: event != "prompt", later)
    if log.outcome in FAILURES and not was_cut_short and {"edit", "wrote"}.intersection(later_turns):
        why = f"work went on after {log.outcome}, stamped by {by}"
        return Record({"outcome": "unrecorded", "as": "overruling"}, why)
    return None


def end_run(store: Store, run: Run, ending: Ending, by: str, done: Iterable[str] = ()) -> None:
    """Close a run. What is recovered goes into the same write, so that no kill can come between."""
    if events_of(store, run, "edit"):
        note_deed(store, run.id, "edit")
    log = store.log(run.id) or Log(run.id, "")
    is_orphaned = run.id != by
    word = last_outcome(store, run, log, ending, by)
    outcome = word.value if word else log.outcome
    died = is_orphaned and ending.outcome in FAILURES and outcome != "success"
    records = []
    if (died or outcome == "overflow") and not log.is_note:
        records += recovery(store, log)
    if not is_orphaned and (position := store.position.render()):
        records.append(Record({"ended": position, "done": ",".join(done)}))
    newest = store.count - (is_orphaned and number_of(by) == store.count)
    if newest > number_of(run.id):
        records.append(Record({"latest": f"R{newest:03}"}))
    if ending.cause:
        records.append(Record({"cause": ending.outcome}, ending.cause))
    if word:
        records.append(word)
    when = f"{by} {iso_time(store.now)}"
    records.append(Record({"closed": f"{when} auto" if is_orphaned else when}))
    handed_over = store.publisher and store.catalog.runs.unfinished()
    store.record(run.id, records)
    if handed_over:  # the team does not hear of a run that went well, so it is told what that took up
        taken_up = handed_over.keys() - store.catalog.runs.unfinished()
        store.record(run.id, [Record({"done": earlier}) for earlier in sorted(taken_up)])
    store.forget_run(run.id)
    store.ledger.worked += log.did_work and not log.is_note


def ending_of(store: Store, run: Run, status: int | None = None, orphan: bool = False) -> Ending:
    """In a conversation that has had a normal end of turn, a prompt without one shows that it was cut off."""
    events = events_of(store, run)
    turns = [kind for kind in events if kind in ("prompt", "stop")]
    unwatched = run.unwatched and not {"prompt", "tool", "edit", "stop"}.intersection(events)  # no hook has come here
    seems_over = not run.mid_turn and (events[-1:] == ["end"] or unwatched)
    finished = run.finished or seems_over
    if orphan and not run.shown and not has_ended(store, run) and not unwatched:
        ending = Ending("overflow", "the run ended without closing")
    else:
        cut_off = turns[-1:] == ["prompt"] and "stop" in turns
        ending = infer_ending(run.shown, status, finished and not cut_off, run.cadence)
        if events and (cut_off or not finished):
            ending.seen = True
    if ending.outcome in FAILURES:
        ending.cause = run.cause
    return ending


# ---- The agent under `run`

GRACE = 5  # seconds between asking a timed-out agent to stop and killing it
CAUSE_LINES, CAUSE_LENGTH = 3, 300


@dataclass
class Exit:
    status: int  # as a shell gives it
    cut_short: bool = False
    cause: str = ""

    @property
    def code(self) -> int:
        return -1 if self.cut_short else self.status


def last_words(text: str) -> str:
    lines = [line for line in presentable(text).split("\n") if line.strip()]
    words = one_line(" | ".join(lines[-CAUSE_LINES:]))
    if len(words) > CAUSE_LENGTH:
        return "…" + words[1 - CAUSE_LENGTH :]
    return words


def signal_agent(agent: subprocess.Popen[bytes], number: int, group: bool) -> bool:
    """Signal the agent and, if it has a group of its own, all that it started. False if nobody is left."""
    if sys.platform == "win32":
        import subprocess

        with suppress(OSError):
            command = [find_program("taskkill", os.getcwd()), "/T", "/F", "/PID", str(agent.pid)]
            subprocess.run(command, capture_output=True, check=False)
        agent.kill()  # in case taskkill could not
        return False
    try:
        os.kill(-agent.pid if group else agent.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def await_agent(agent: subprocess.Popen[bytes], timeout: float | None, group: bool) -> Exit:
    import signal
    import subprocess

    with suppress(subprocess.TimeoutExpired):
        status = agent.wait(timeout)
        if status >= 0:
            return Exit(status)
        number = -status
        return Exit(128 + number, True, f"signal {number}, {signal.strsignal(number)}")
    deadline = time.monotonic() + GRACE
    alive = signal_agent(agent, signal.SIGTERM, group)
    while alive and time.monotonic() < deadline:
        time.sleep(0.05)
        alive = agent.poll() is None or signal_agent(agent, 0, group)
    if alive:
        signal_agent(agent, 9, group)
    agent.wait()
    return Exit(124, True, f"the timeout of {timeout:g} s")


@contextmanager
def passing_on(errors: IO[bytes] | None) -> Iterator[bytearray]:
    """Copy the agent's stderr to ours as it comes, and keep its end."""
    import subprocess
    import threading

    tail = bytearray()

    def copy() -> None:
        while errors and (chunk := os.read(errors.fileno(), MAX_ENTRY)):
            tail[:] = (tail + chunk)[-MAX_ENTRY:]
            with suppress(OSError):
                write_all(2, chunk, sync=False)

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    yield tail
    copier.join(1)
    with suppress(OSError):
        if copier.is_alive():  # something that the agent left running still writes there, and must not lose its reader
            subprocess.Popen([find_program("cat", os.getcwd())], stdin=errors, stdout=2, start_new_session=True)


def command_line(command: list[str], environment: dict[str, str]) -> list[str] | str:
    """What starts the agent. A .cmd file's words reach cmd through variables, so that it acts on no & or % in them."""
    import shutil

    program = shutil.which(command[0]) or command[0]
    if sys.platform == "win32" and command[0] == os.path.basename(command[0]):  # `which` tries the current folder first
        with suppress(OSError):
            program = find_program(command[0], endings=(".exe", ".cmd", ".bat"))
    if sys.platform != "win32" or not program.lower().endswith((".cmd", ".bat")):
        return [program, *command[1:]]
    names = [f"BIMRI_WORD{place}" for place in range(len(command))]
    for name, word in zip(names, [program, *command[1:]]):
        text = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word.replace("\r", "").replace("\n", " "))
        environment[name] = f'"{text}"'
    words, shell = " ".join(f"%{name}%" for name in names), os.environ["COMSPEC"]
    return f'"{shell}" /d /s /c "{words}"'


def supervise(
    command: list[str], environment: dict[str, str], timeout: float | None, started: Callable[[int], None]
) -> Exit:
    """Run the agent to its end, and tell `started` its process ID.

    At a terminal, with no timeout, it stays in our process group: it keeps its terminal, and gets Ctrl-C from there.
    """
    import signal
    import subprocess

    group = timeout is not None or not os.isatty(0)
    received: list[int] = []
    agent = None

    def forward(number: int, _frame: object = None) -> None:
        if group or number != signal.SIGINT:
            received.append(number)
            if agent:
                signal_agent(agent, number, group)

    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, forward)
    program = command_line(command, environment)
    errors = None if os.isatty(2) else subprocess.PIPE
    try:
        agent = subprocess.Popen(program, env=environment, stderr=errors, start_new_session=group)
    except OSError as error:
        cause = f"cannot start {command[0]}: {error.strerror}"
        warn(f"{cause}. Check its name and PATH.")
        return Exit(127 if isinstance(error, FileNotFoundError) else 126, False, cause)
    started(agent.pid)
    if received:  # while the agent was being started
        forward(received[0])
    with passing_on(agent.stderr) as tail:
        ended = await_agent(agent, timeout, group)
    ended.cut_short |= bool(received)
    ended.cause = "; ".join(present(ended.cause, last_words(decode(bytes(tail)))))
    return ended


# ======================================================================================================================
# Search: what `recall` finds, and in which order
# ======================================================================================================================

MAX_LISTED = 2000  # entries that a list looks at, before it says that there are more
MAX_CONTEXT = 2  # results that only their neighbours matched
SEARCH_ROWS = 15_000  # postings that a search without filters reads in full
POOL = 300  # the best matches, around which neighbours are scored
ALL_DOCUMENTS = range(1 << 63)


def timeline(catalog: Catalog, key: str) -> list[Fact]:
    """A key's values in the order in which they were true. Whatever is in a view is the current one."""
    facts = catalog.facts.each(catalog.postings.labelled([f"key:{key}"]))
    values = [fact for fact in facts if fact.key == key]
    values.sort(key=lambda fact: (fact.valid, fact.get("rev").zfill(9), id_order(fact.id)))
    return sorted(values, key=lambda fact: bool(fact.hot))


def with_labels(catalog: Catalog, labels: list[str]) -> set[int]:
    """The documents that have all of these labels."""
    return set.intersection(*map(catalog.postings.documents, map(label_term, labels)))


@dataclass
class Query:
    text: str
    limit: int = 10
    tags: list[str] = field(default_factory=list)
    key: str = ""
    type: str = ""
    since: float = 0.0
    as_of: float = NEVER
    known_at: float = NEVER
    about: str = ""
    values: dict[str, list[str]] = field(default_factory=dict)  # key: the entry that held it at that time

    @property
    def ids(self) -> list[str]:
        """The IDs, or the note, that the query names, if it is nothing else. P99 is a percentile."""
        if self.text.startswith(".bimri/"):
            return [self.text]
        words = [word.strip("[].") for word in split_list(self.text)]
        if all(parse_id(word) and re.search(r"\d{3}|-", word) for word in words):
            return list(map(parse_id, words))
        return []

    @property
    def in_the_past(self) -> bool:
        return min(self.as_of, self.known_at) < NEVER

    @property
    def is_narrowed(self) -> bool:
        return bool(self.tags or self.since or self.type or self.in_the_past or self.about)

    def sees(self, fact: Fact) -> bool:
        return fact.valid <= self.as_of and fact.recorded <= self.known_at

    def admits(self, fact: Fact, catalog: Catalog) -> bool:
        if fact.recorded < self.since or self.type not in ("", fact.type) or not self.sees(fact):
            return False
        if not self.in_the_past:
            return True
        if fact.key:
            if fact.key not in self.values:
                seen = [value.id for value in timeline(catalog, fact.key) if self.sees(value)]
                self.values[fact.key] = seen[-1:]
            return fact.id in self.values[fact.key]
        successor = catalog.facts.get(fact.successor)
        return not (successor and self.sees(successor))


@dataclass
class Matches:
    scores: dict[int, float]
    coverage: dict[int, float]  # the share of the query's words that a document holds itself, where it is known


def average_length(catalog: Catalog) -> float:
    return max(1, catalog.totals.length) / max(1, catalog.totals.documents)


def score_word(catalog: Catalog, word: str, holders: int, docs: Collection[int] | None) -> dict[int, float]:
    """A word's score in each of the documents that holds it or, for less, another form of it."""
    documents, average = catalog.totals.documents, average_length(catalog)
    kin = catalog.postings.kin_of(word, SEARCH_ROWS)
    scores = bm25(kin, KIN_SHARE * rarity(max(holders, len(kin)), documents), average)
    scores.update(bm25(catalog.postings.of(word, docs), rarity(holders, documents), average))
    return scores


def around(docs: Iterable[int]) -> set[int]:
    """These documents, and those that have one of them for a neighbour."""
    return {doc - offset for doc in docs for offset in (0, *NEIGHBOURS)}


def score_words(catalog: Catalog, words: list[str], in_full: bool) -> list[dict[int, float]]:
    """Each word's scores. In a huge store the commonest words only add to what the rarer ones have found."""
    holders = {word: catalog.postings.count_holders(word) for word in words}
    by_word: dict[str, dict[int, float]] = {}
    rows, pool = 0, None
    for word in sorted(words, key=holders.__getitem__):
        is_too_many = rows >= POOL and rows + holders[word] > SEARCH_ROWS
        if is_too_many and not in_full and pool is None:
            pool = around(in_order(catalog, add_up(by_word.values()))[:POOL])
        by_word[word] = score_word(catalog, word, holders[word], pool)
        rows += holders[word]
    return [by_word[word] for word in words]


def date_bonuses(catalog: Catalog, text: str, scores: dict[int, float]) -> dict[int, float]:
    """What each file gains from being of a month or day that the query names."""
    words = set(re.findall(rf"{ISO_DATE}|\w+", text.lower()))
    if not scores or not any(word in MONTHS or word.count("-") == 2 for word in words):
        return {}
    best = DATE_SHARE * max(scores.values())
    files = catalog.postings.files_of(scores)
    return {file: best * names_day(words, when) for file, (when, _) in files.items()}


def match_words(catalog: Catalog, text: str, allowed: Container[int], in_full: bool) -> Matches:
    by_word = score_words(catalog, unique(terms(text)), in_full)
    scores = {doc: score for doc, score in add_up(by_word).items() if doc in allowed}
    if bonuses := date_bonuses(catalog, text, scores):
        scores = {doc: score + bonuses[doc // PER_FILE] for doc, score in scores.items()}
    coverage = {}
    questions = catalog.postings.documents("=?")
    for doc in around(in_order(catalog, scores)[:POOL]):
        if doc in allowed:
            bonus = bonuses.get(doc // PER_FILE, 0.0)
            scores[doc] = similarity(doc, by_word, answers=doc - 1 in questions) + bonus
            coverage[doc] = sum(doc in held for held in by_word) / len(by_word)
    return Matches(scores, coverage)


def match_literally(catalog: Catalog, text: str, allowed: Container[int]) -> Matches:
    """For a query with no terms, such as `AND` or a lone quote: the documents that hold it as typed."""
    before = r"(?<!\w)" if text[:1].isalnum() else ""
    after = r"(?!\w)" if text[-1:].isalnum() else ""
    pattern = before + re.escape(text) + after
    scores = {}
    for doc, held in catalog.postings.containing(text):
        if doc in allowed and re.search(pattern, held, re.IGNORECASE):
            scores[doc] = 1.0 if re.search(pattern, held) else 0.5
    return Matches(scores, {})


def in_order(catalog: Catalog, scores: dict[int, float]) -> list[int]:
    """Best first, then newest. Ties never fall to document numbers, which can differ between one cache and the next."""
    docs = sorted(scores, key=scores.__getitem__, reverse=True)
    floor = min(map(scores.__getitem__, docs[:POOL]), default=0.0)
    head = list(takewhile(lambda doc: scores[doc] >= floor, docs))
    files = catalog.postings.files_of(head)
    head.sort(key=lambda doc: (scores[doc], files.get(doc // PER_FILE, (0.0, "")), doc), reverse=True)
    return head + docs[len(head) :]


def candidates(catalog: Catalog, query: Query) -> list[Fact]:
    """The best matches that pass the filters, one per ID."""
    labels = [*query.tags, f"key:{query.key}"] if query.key else query.tags
    allowed = with_labels(catalog, labels) if labels else ALL_DOCUMENTS
    text = presentable(query.text).strip()
    if terms(text):
        matches = match_words(catalog, text, allowed, in_full=query.is_narrowed or bool(query.key))
    else:
        matches = match_literally(catalog, text, allowed)
    found: dict[str, Fact] = {}
    wanted = max(60, 3 * query.limit)
    for batch in batched(in_order(catalog, matches.scores), wanted):
        ids = catalog.postings.ids_of(batch)
        facts = catalog.facts.of(ids.values())
        for doc, id in ids.items():
            fact = facts.get(id)
            if fact and id not in found and not fact.is_forgotten and query.admits(fact, catalog):
                fact.score, fact.coverage = matches.scores[doc], matches.coverage.get(doc, 1.0)
                found[id] = fact
        if len(found) >= wanted:
            break
    return list(found.values()) if any(fact.coverage for fact in found.values()) else []


def latest_version(catalog: Catalog, fact: Fact, known: dict[str, Fact]) -> Fact:
    """The end of the chain of successors that starts at `fact`. `known` remembers the chains walked before."""
    chain = {fact.id}
    while fact.id not in known and (later := catalog.facts.get(fact.successor)) and later.id not in chain:
        chain.add(later.id)
        fact = later
    known.update(dict.fromkeys(chain, known.get(fact.id, fact)))
    return known[fact.id]


def search(catalogs: list[Catalog], query: Query, now: float, settings: Settings) -> list[Fact]:
    """Ranked results, each superseded one after its successor. The first catalog is the store's own."""
    catalog = catalogs[0]
    if query.key and not query.text:
        return [fact for fact in reversed(timeline(catalog, query.key)) if query.admits(fact, catalog)]
    facts = [fact for source in catalogs for fact in candidates(source, query)]
    top = max((fact.score for fact in facts), default=1.0)
    for fact in facts:
        fact.score = fact.score / top + strength(fact, now, settings)
        if fact.get("blocked"):
            fact.score /= 2
    facts.sort(key=lambda fact: -fact.score)
    context = [fact for fact in facts if not fact.coverage and fact.state in ("current", "blocked")][:MAX_CONTEXT]
    results: dict[str, Fact] = {}
    known: dict[str, Fact] = {}
    for fact in facts:
        if fact.coverage or fact in context:
            if not query.in_the_past and len(results) <= query.limit:
                latest = latest_version(catalog, fact, known)
                results.setdefault(latest.id, latest)
            results.setdefault(fact.id, fact)
    return list(results.values())


def listing(catalog: Catalog, query: Query) -> list[Fact]:
    """For a query of filters alone: current entries first, then those that are not, then outcomes and notes."""
    if query.tags:
        ids = list(catalog.postings.ids_of(with_labels(catalog, query.tags)).values())
    else:
        ids = catalog.facts.written_between(query.since, query.known_at)
    found = []
    for facts in map(catalog.facts.each, batched(ids, BATCH)):
        found += [fact for fact in facts if catalog.is_searched(fact) and query.admits(fact, catalog)]
        if len(found) > MAX_LISTED:
            break
    found.sort(key=lambda fact: (fact.recorded, id_order(fact.id)), reverse=True)
    return sorted(found, key=lambda fact: (kind_of(fact.id) not in ("entry", "pattern"), not fact.is_current))


def searched_in_vain(results: list[Fact]) -> bool:
    """Whether no result holds even half of the query's words."""
    return all(fact.coverage < 0.5 for fact in results)


def citing(catalog: Catalog, id: str) -> list[Fact]:
    """The patterns that cite an ID, and the entries that mention it."""
    cited = [fact.id for fact in catalog.facts.patterns() if id in fact.new_line().evidence]
    mentions = catalog.postings.ids_of(sorted(catalog.postings.documents(id.lower()))[-10:])
    others = {*cited, *mentions.values()} - {id}
    return catalog.facts.each(sorted(others, key=lambda other: (kind_of(other) != "pattern", id_order(other))))


# ======================================================================================================================
# Labels: claims and branches, and what they make doubtful. A label costs a few tokens, and asks nothing.
# ======================================================================================================================

GIT_PATIENCE = 1.5  # seconds for all that one command asks git about branches
SEARCH_PATIENCE = 0.5  # and for all that it asks about files and names, which grows with the repository
MAX_ANCHORS = 12
MAX_SOURCE = 512 * 1024  # bytes of a project's file that are searched for names
PROSE_FILE = r"(?i)(?:^|/)docs?/|\.(?:md|rst|txt|adoc)$"
TEST_FILE = r"(?i)(?:^|/)(?:tests?|__tests__|specs?)/|(?:^|[/._-])(?:test|spec)s?[._-]"
LITERAL = r"""(?ax)(?<![\w.\#-])(?<![a-z]:)\d+(?:\.\d+)*(?![\d-]|\.\d|[a-z]{3})
    |(?<=['"`])[\w./:-]+(?=['"`])|\b(?:[Tt]rue|[Ff]alse)\b"""
DIGIT_GROUP = r"(?<=\d)[_,](?=\d{3}(?!\d))"
TARGET = r"\b(?:make|just|(?:npm|pnpm|yarn|bun) run) [\w][\w:-]*\w"
TARGET_FILES = {"make": "Makefile", "just": "justfile"}  # the others have their scripts in package.json
OLD_AGE = 14  # days


@dataclass
class Line:
    """An entry as the agent is shown it."""

    id: str
    labels: list[str]
    text: str
    guess: bool = True
    is_outdated: bool = False

    def render(self, limit: int) -> str:
        head = f"{self.id} "
        if self.labels:
            head += f"({excerpt(', '.join(self.labels), limit // 2)}) "
        return head + excerpt(self.text, limit - len(head), self.guess)


def holds_word(text: str, word: str) -> bool:
    """As a search with \\b would, but many times faster."""
    start = text.find(word)
    while start >= 0:
        end = start + len(word)
        neighbours = text[start - 1 : start] + text[end : end + 1]
        if not any(char.isalnum() or char == "_" for char in neighbours):
            return True
        start = text.find(word, start + 1)
    return False


def is_test_file(path: str) -> bool:
    return bool(re.search(TEST_FILE, path))


def holds_claim(source: str, anchor: Anchor) -> bool:
    """Whether a file's text has a name or a target, and the value beside it."""
    if " " in anchor.token:
        target = re.escape(anchor.token.rpartition(" ")[2])
        return bool(re.search(rf'(?m)^(?:[\w. -]* )?{target}(?: [^:=\n]*)?:|"{target}"\s*:', source))
    if not anchor.value:
        return holds_word(source, anchor.token)
    value = rf"(?i)(?<![\w.]){re.escape(anchor.value)}(?:\.0+)?(?![\d_]|[.-]\w|(?<=[a-z])[a-z])"
    return any(re.search(value, code) for code in code_with(source, anchor.token))


def code_with(source: str, name: str) -> Iterator[str]:
    """Each line that has a name, without its comment. One that a formatter has wrapped comes with the next few."""
    lines = source.split("\n")
    for at, line in enumerate(lines):
        if name not in line:
            continue
        code = re.split(r"(?:^|\s)(?:#|//)\s", line[:400])[0].rstrip()
        if holds_word(code, name):
            if code.endswith(("(", "[", "=")):
                code = " ".join([code, *lines[at + 1 : at + 4]])
            yield re.sub(DIGIT_GROUP, "", code[:800])


def moves_after(moves: list[Move], commit: str) -> list[Move] | None:
    """The rest of a reflog, from where it first reached a commit. None if it never did."""
    for place, move in enumerate(moves):
        if move.new == commit:
            return moves[place + 1 :]
    return None


def traces_of(git: Git, wrote: Position) -> list[str]:
    """Where a deleted branch last stood, by the reflogs of HEAD and by its remote copy."""
    moves = git.reflog(git.common, "HEAD") + git.reflog(git.folder, "HEAD")
    moves = moves_after(moves, wrote.commit) or moves
    left = [move.old for move in moves if f"moving from {wrote.branch} to " in move.message]
    merged = [move.new for move in moves if move.message.startswith(f"merge {wrote.branch}:")]
    remote = git.resolve(f"refs/remotes/origin/{wrote.branch}")
    return [remote, *left[-1:], *merged[-1:]]


def commits_of_work(git: Git, wrote: Position, ended: Position) -> list[str]:
    """Commits that may carry the work in hand: the next made on its branch, the last, and its run's last."""
    ref = f"refs/heads/{wrote.branch}"
    reflog = git.reflog(git.common, ref)
    moves = moves_after(reflog, wrote.commit)
    if moves is not None:
        made = [move.new for move in moves if move.is_own_work]
        commits = made[-1:] + made[:1]
    elif not reflog and git.resolve(ref):  # git keeps no reflog here
        commits = [git.resolve(ref)]
    else:  # the branch is deleted, though its name may be in use again
        commits = traces_of(git, wrote)
    if ended.branch == wrote.branch:
        commits.append(ended.commit)
    later = [commit for commit in unique(commits) if commit.isalnum() and commit != wrote.commit]
    return later if later or wrote.fresh else [wrote.commit]


class GitQuestions:
    """Asks git about the caller's checkout, within a time limit, and keeps the answers.

    They hold while the checkout stands still. That work is merged, which is the answer True, holds from then on.
    """

    def __init__(self, store: Store, topic: str, patience: float) -> None:
        self.store, self.work, self.patience = store, store.work, patience
        self.name = f"{LOCAL}/{topic}-{fingerprint(store.work)}.json"

    @cached_property
    def git(self) -> Git:
        """Outside a checkout it has no time, and so no answers."""
        checkout = self.store.site.git
        git = Git(checkout.top if checkout else self.work)
        git.patience = self.patience if checkout else 0
        return git

    def ask(self, *words: str, given: str = "") -> str:
        return self.git.ask(*words, given=given) or ""

    @cached_property
    def kept(self) -> dict[str, Any]:
        store = self.store
        saved = read_object(store.files.text(self.name))
        index = file_stamp(os.path.join(self.git.folder, "index"))
        basis = [store.position.commit, f"{index} {iso_date(store.now)}"]
        if saved.get("") != basis:
            was, *_ = saved.get("") or [""]
            saved = {key: True for key, answer in saved.items() if answer is True}
            if saved and was != store.position.commit and not self.is_ancestor(was):
                saved = {}
        return {**saved, "": basis}

    def is_ancestor(self, commit: str) -> bool:
        return commit.isalnum() and self.ask("merge-base", commit, "HEAD").startswith(commit)

    def answer(self, question: str, ask: Callable[[], Any]) -> Any:
        """The kept answer to a question, or else a new one. None, which is never kept, means that git cannot say."""
        if question not in self.kept and (answer := ask()) is not None:
            self.kept[question] = answer
            with suppress(Refusal):
                self.store.files.write(self.name, json.dumps(self.kept), sync=False)
        return self.kept.get(question)

    def drop_answers(self) -> None:
        with suppress(*TROUBLES):
            self.store.files.remove(self.name)


class Claims(GitQuestions):
    """What an entry says of the project's files that can be checked. Nothing outside the project is ever read."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, "files", SEARCH_PATIENCE)
        self.source = cache(self.read)

    def on_disk(self, path: str) -> str:
        """A path of the project as the system spells it, or nothing if there is no such file or folder."""
        spellings = [os.path.join(self.work, path)]
        if not path.isascii():
            import unicodedata

            spellings.append(os.path.join(self.work, unicodedata.normalize("NFD", path)))
        return next(filter(os.path.exists, spellings), "")

    def read(self, path: str) -> str:
        full = self.on_disk(path)
        with suppress(OSError, ValueError):
            if os.path.isfile(full) and relative(self.work, full):
                return read_text(full, MAX_SOURCE)
        return ""

    def files_named(self, token: str) -> list[str] | None:
        """The files whose path ends so, those that a sparse checkout leaves out included. None if git cannot say."""
        wanted = [":(glob)**/" + re.sub(r"[][*?\\]", r"\\\g<0>", token.rstrip("/"))]
        if token.endswith("/"):
            wanted.append(f"{wanted[0]}/**")
        listed = self.git.files(self.work, "-cot", "--exclude-standard", "--", *wanted)
        if listed is None:
            return None
        rows = [row.partition(" ") for row in listed]
        paths = [composed(path) for tag, _, path in rows if tag == "S" or self.on_disk(path)]
        if token.endswith("/"):
            above = [f"/{path}".partition(f"/{token}")[0] for path in paths]
            paths = [f"{folder}/{token}" for folder in above]
        return sorted({path.strip("/") for path in paths})

    def holders(self, name: str) -> list[str] | None:
        """The files of code that hold a name, tests last. None if git cannot say."""
        question = ("grep", "--untracked", "-IwFlz", "-e", name, "--", f":!{ENGINE}", f":!{HOT}", ":!.bimri")
        found = self.git.ask(*question, folder=self.work)
        if found is None:
            return None
        listed = map(composed, found.split("\0")[:-1])
        paths = [path for path in listed if not re.search(PROSE_FILE, path)]
        return sorted(paths, key=is_test_file)[:20]

    def resolve(self, token: str, folder: str) -> str:
        """The one file or folder that a word names: from where it was written, from the top, or anywhere."""
        for path in map(self.on_disk, (os.path.join(folder, token), token)):
            if path and (inside := relative(self.work, path)):
                return composed(inside)
        if is_glob(token) or ".." in token:
            return ""
        found = self.files_named(token) or []
        return found[0] if len(found) == 1 else ""

    def without_prose(self, token: str) -> str:
        """In a script without spaces, only the disk can tell where a name starts."""
        if token.isascii():
            return token
        prose = first_group(f"^({UNSPACED})", token)
        return next(filter(self.on_disk, (token[at:] for at in range(len(prose)))), token)

    def find(self, text: str, folder: str = "") -> str:
        """The claims of a new entry that hold: its paths, its targets, and its names with their values."""
        text = text[:MAX_QUERY].replace(os.path.join(self.work, ""), "")
        tokens = unique(map(self.without_prose, paths_in(text)[:MAX_ANCHORS]))
        anchors = [Anchor(token, path) for token in tokens if (path := self.resolve(token, folder))]
        named = [anchor.path for anchor in anchors]
        for target in unique(re.findall(TARGET, text)):
            anchor = Anchor(target, TARGET_FILES.get(target.split()[0], "package.json"))
            if self.holds(anchor):
                anchors.append(anchor)
        return " ".join(anchor.render() for anchor in [*anchors, *self.claims_on_names(text, named)])

    def claims_on_names(self, text: str, named: list[str]) -> Iterator[Anchor]:
        """A distinctive name is sought in all files. A plain one counts only in those `named`, and with a value."""
        distinctive = names_in(text)[:MAX_ANCHORS]
        plain = re.findall(r"\b[A-Z]{3,}\b|(?<=`)\w+(?=`)", text)[:MAX_ANCHORS]
        for name in unique(distinctive + plain):
            literals = unique(re.findall(LITERAL, re.sub(DIGIT_GROUP, "", text)))
            values = [value for value in literals if value != name][:MAX_ANCHORS]
            homes = [path for path in named if holds_word(self.source(path), name)]
            if name in distinctive and not homes:
                homes = self.holders(name) or []
            elif name in distinctive and values:  # the file that it names may only import it
                homes += filterfalse(is_test_file, self.holders(name) or ())
            claims = (Anchor(name, path, value) for path in homes[:5] for value in values)
            if held := next(filter(self.holds, claims), None):
                yield held
            elif homes and name in distinctive:
                yield Anchor(name, homes[0])

    def holds(self, anchor: Anchor) -> bool:
        return holds_claim(self.source(anchor.path), anchor)

    def locate(self, anchor: Anchor) -> list[str] | None:
        """Where a path, a name or a target is now. Nowhere, if it is gone; None, if that cannot be told."""
        token, path, on_disk = anchor.token, anchor.path, self.on_disk(anchor.path)
        if anchor.is_path and on_disk:
            return [path]
        if anchor.is_path:
            return self.seek(anchor, partial(self.files_named, token.replace("../", "")), self.on_disk)
        if self.holds(Anchor(token, path)) or file_size(on_disk) > MAX_SOURCE:
            return [path]
        if self.is_outside_sparse_checkout(path):
            return None
        if " " not in token:
            return self.seek(anchor, partial(self.holders, token), self.source)
        may_have_moved = re.search(r"(?m)^-?(?:include|import) ", self.source(path))
        return None if may_have_moved else []

    def seek(self, anchor: Anchor, ask: Callable[[], Any], still_has: Callable[[str], str]) -> list[str] | None:
        """Where git finds what has left its place. It is asked again once that has left those places too."""
        if not self.store.site.git:
            return []
        paths: list[str] | None = self.answer(anchor.token, ask)
        if paths and paths != [anchor.path] and not any(map(still_has, paths)):
            del self.kept[anchor.token]
            paths = self.answer(anchor.token, ask)
        return paths

    def is_outside_sparse_checkout(self, path: str) -> bool:
        return not self.on_disk(path) and path in (self.locate(Anchor(path, path)) or ())

    def keeps_value(self, anchor: Anchor, homes: list[str]) -> bool:
        """Where it was or, if it is only imported there now, anywhere but in a test."""
        if any(holds_claim(self.source(path), anchor) for path in homes):
            return True
        holders = self.answer(anchor.token, partial(self.holders, anchor.token)) or []
        return any(holds_claim(self.source(path), anchor) for path in filterfalse(is_test_file, holders))

    def failed(self, fact: Fact) -> dict[str, str]:
        """Each token or file of an entry's claims that no longer holds: `gone` or `changed`."""
        failures = {}
        lost: list[str] = []
        for anchor in fact.anchors:
            homes = self.locate(anchor)
            if homes == [] and anchor.path not in lost:  # a file that is gone stands for the names in it
                failures[anchor.token] = "gone"
                if anchor.is_path:
                    lost.append(anchor.path)
            elif homes and anchor.value and not self.keeps_value(anchor, homes):
                failures[anchor.token] = "changed"
        about = fact.claim("about")
        path = about_path(about)
        if "@" in about and self.content_mark(about) != about and not self.is_outside_sparse_checkout(path):
            failures[path] = "changed" if self.on_disk(path) else "gone"
        return failures

    def content_mark(self, about: str) -> str:
        """`path@checksum` for a file as it is now, from an earlier such mark. Every checkout gives the same sum."""
        quoted, path = about.rpartition("@")[0] or about, self.on_disk(about_path(about))
        if not path or not relative(self.work, path):
            return f"{quoted}@gone"
        data = b""
        with suppress(OSError):
            data = read_bytes(path, MAX_HOT) or b""
        beyond = max(0, file_size(path) - MAX_HOT)
        return quoted + "@" + fingerprint(data.replace(b"\r\n", b"\n") + b"%d" % beyond)

    def was_ever_here(self, anchor: Anchor) -> bool:
        """Whether this checkout's history has it."""
        pickaxe = [] if anchor.is_path else [f"-S{anchor.token.rpartition(' ')[2]}"]
        question = ("log", "-1", "--format=%h", *pickaxe, "--", f":(literal){anchor.path}")
        ask = partial(self.git.ask, *question, folder=self.work)
        return bool(self.answer(f"ever {anchor.render()}", ask))


@dataclass
class Elsewhere:
    """A branch whose work is not in this checkout."""

    branch: str
    is_deleted: bool = False


class Branches(GitQuestions):
    """Whether work that was done on some branch is here. Git is asked rarely, and within a time limit."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, "branches", GIT_PATIENCE)

    def patch_ids(self, command: str, *words: str) -> set[str]:
        patches = self.ask(command, "-U0", "--no-color", "--no-ext-diff", "--no-textconv", *words)
        if not patches:
            return set()
        return set(self.ask("patch-id", "--stable", given=patches).split()[::2])

    def has_merged(self, commit: str) -> bool | None:
        """Whether this checkout has a commit's work: itself, or the same changes after a squash or a rebase."""
        base = self.git.ask("merge-base", commit, "HEAD")
        if base is None:
            return None
        if not base or base.startswith(commit):
            return bool(base)
        base = base.strip()
        paths = self.ask("diff", "--name-only", "-z", base, commit).split("\0")[:-1][:50]
        ours = self.patch_ids("log", "--no-merges", "--full-diff", "-500", f"{base}..HEAD", "--", *paths)
        if ours and ours & self.patch_ids("diff", base, commit):
            return True
        if ours and self.patch_ids("log", "--no-merges", f"{base}..{commit}") <= ours:
            return True
        return None if self.git.patience <= 0 else False

    def of_work(self, wrote: Position, run: str) -> Elsewhere | None:
        store = self.store
        if not wrote.commit or wrote.branch in ("", store.position.branch) or not store.site.git:
            return None
        git = self.git
        exists = git.resolve(f"refs/heads/{wrote.branch}")
        if not exists:
            renamed = self.answer(wrote.branch, partial(git.renamed_to, wrote.branch))
            if renamed and git.resolve(f"refs/heads/{renamed}"):
                return self.of_work(Position(renamed, wrote.commit, wrote.fresh), run)
        is_trunk = wrote.branch in TRUNKS
        commits = [wrote.commit]
        if not is_trunk:
            ended = (store.log(run) or Log(run, "")).last("ended")
            commits = commits_of_work(git, wrote, read_position(ended.value))
        for commit in commits:
            merged = commit == store.position.commit or self.answer(f"@{commit}", partial(self.has_merged, commit))
            if merged or merged is None and is_trunk:
                return None
        return Elsewhere(wrote.branch, is_deleted=not is_trunk and not exists)

    def of_entry(self, fact: Fact) -> Elsewhere | None:
        """What is only in the team's files has come with its work."""
        if not fact.is_own or not fact.get("on") or fact.runs("holds"):
            return None
        return self.of_work(read_position(fact.get("on")), run_of(fact.id))

    def of_run(self, log: Log) -> Elsewhere | None:
        if not self.store.logs.version(log_path(log.run)):
            return None
        return self.of_work(log.workplace, log.run)

    def as_it_stands(self, fact: Fact) -> Fact:
        """While all its successors are from other branches, an entry still counts here."""
        later, chain = fact, {fact.id}
        while later.standing and later.successor and later.successor not in chain:
            chain.add(later.successor)
            successor = self.store.facts.get(later.successor)
            if not successor or not self.of_entry(successor):
                return fact
            later = successor
        if later is fact or self.of_entry(fact):
            return fact
        return fact.before_successor()

    def displaced_by(self, fact: Fact) -> list[Fact]:
        """The entries that one from another branch has superseded, and that still count here."""
        found: list[Fact] = []
        pending, seen = [fact], {fact.id}
        while pending:
            later = pending.pop()
            replaced = split_list(later.get("supersedes"))
            if replaced and self.of_entry(later):
                earlier = self.store.facts.each(set(replaced) - seen)
                seen.update(replaced)
                pending += earlier
                found += [old for old in map(self.as_it_stands, earlier) if old not in earlier]
        return found


@dataclass
class Doubts:
    """What speaks against an entry."""

    elsewhere: Elsewhere | None = None
    failed: dict[str, str] = field(default_factory=dict)  # of its claims
    passed: str = ""  # a date that lay ahead when it was written

    def __bool__(self) -> bool:
        return bool(self.elsewhere or self.failed or self.passed)

    @property
    def is_outdated(self) -> bool:
        return bool(self) and not self.elsewhere


class Project:
    """The caller's checkout, as far as it bears on entries."""

    def __init__(self, store: Store) -> None:
        self.store, self.claims, self.branches = store, Claims(store), Branches(store)

    def doubts(self, fact: Fact) -> Doubts:
        """What another branch's entry names may never have been here, and is then not called gone."""
        store = self.store
        doubts = Doubts(self.branches.of_entry(fact))
        if not doubts.elsewhere and not store.personal:
            doubts.failed = self.claims.failed(fact)
        branch = read_position(fact.get("on")).branch
        if doubts.failed and branch in TRUNKS and branch != store.position.branch:
            gone = [anchor for anchor in fact.anchors if doubts.failed.get(anchor.token) == "gone"]
            if not all(map(self.claims.was_ever_here, gone[:2])):  # it was committed there after this branch left
                doubts = Doubts(Elsewhere(branch))
        latest = max(dates_in(fact.wording[:MAX_QUERY]), default="")
        lay_ahead = latest and fact.recorded and local_date(fact.recorded) < latest
        if lay_ahead and local_date(fact.vouched) <= latest < local_date(store.now):
            doubts.passed = latest
        return doubts

    def allow(self, seconds: float) -> None:
        """More time for git, in a command that nobody's work waits for."""
        if self.store.site.git:
            self.claims.git.patience = self.branches.git.patience = seconds

    def is_guests(self, fact: Fact) -> bool:
        """Whether it came with a repository that its user has not joined."""
        return not fact.is_own and not self.store.config.trusts_team

    def labels(self, fact: Fact, doubts: Doubts | None = None, aged: bool = False) -> list[str]:
        """The same in every view."""
        doubts = self.doubts(fact) if doubts is None else doubts
        labels = []
        if self.is_guests(fact):
            labels.append("this repository's note")
        if not fact.is_own and fact.get("author") not in ("", "unknown", self.store.ledger.author):
            labels.append(f"by {unquote(fact.get('author'))}")
        labels += doubt_labels(doubts)
        age = days_between(fact.last_used or self.store.now, self.store.now)
        if aged and age > OLD_AGE:
            labels.append(f"{age}d")
        return labels

    def placed(self, *tiers: int) -> list[Fact]:
        """The lines of these tiers as they stand in this checkout."""
        facts = self.store.facts.placed(*tiers)
        displaced = {old.id: old for fact in facts for old in self.branches.displaced_by(fact) if old.tier in tiers}
        return facts + list(displaced.values())


def branch_labels(elsewhere: Elsewhere | None) -> list[str]:
    if not elsewhere:
        return []
    if elsewhere.is_deleted:
        return [f"deleted branch {elsewhere.branch}, not known to be merged"]
    return [f"branch {elsewhere.branch}"]


def claim_labels(failed: dict[str, str]) -> Iterator[str]:
    for token, how in failed.items():
        yield f"{token} is gone" if how == "gone" else f"{token} has changed"


def doubt_labels(doubts: Doubts) -> list[str]:
    labels = branch_labels(doubts.elsewhere) + list(claim_labels(doubts.failed))[:2]
    if doubts.passed:
        labels.append(f"{doubts.passed} has passed")
    return labels


# ======================================================================================================================
# Reminders: which entries a prompt, a file, a command or an error brings back
# ======================================================================================================================

REMINDER_LENGTH = 400  # characters
REMINDER_FRAME = 60  # what is allowed for the heading of one showing
CONTEXT_BUDGET, LEADS_BUDGET = 8000, 5000  # for one context. Rules are never held back for these.
KEPT_FOR_PROMPTS = 1500  # of that, which files may not use
NOTES_PER_STEP, RULES_PER_STEP = 1200, 4000
LEADS_PER_REQUEST, LEADS_PER_PROMPT, LEADS_PER_STEP = 24, 8, 3
SURE_PER_PROMPT, SURE_PER_ERROR = 3, 2
FIRST_PROMPT_BAR, LATER_BAR = 0.35, 0.5  # of the gate's, for a lead
PATH_BAR, EDIT_BAR = 0.5, 0.5  # the same, for a place in the rankings of a step
FUSED_BAR = 0.09  # the first of one ranking, or any that two rankings put early
ERROR_SEGMENTS = 8
GATE_TERMS, GATE_ROWS, GATE_POOL = 40, 1000, 30  # for one query: its terms, postings read in full, candidates
PER_FILE_POOL = 40  # the weightiest entries on one file that a hook looks at
COMMON_NAME = 3  # a name that more entries hold says little about a file
DOUBTFUL_SHOWINGS = 2
DENIAL_OPENING = "BIMRI held this back, once, so that you read the rule for it first:"
MODEL_SECONDS = 2  # the least that a model takes to read a denial and make another call
PLAIN_PROGRAMS = frozenset("cd ls echo printf cat head tail sed less more nl bat awk grep rg find wc pwd".split())


@dataclass
class Occasion:
    """What has just happened in a conversation. Paths are absolute."""

    agent: str = ""  # the subagent, if it is one
    prompt: str = ""
    paths: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # those that were edited, created or removed
    written: str = ""  # the text of the edits
    commands: list[list[str]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@dataclass
class Reminders:
    lines: list[Line] = field(default_factory=list)
    leads: list[Line] = field(default_factory=list)
    broken: list[Line] = field(default_factory=list)  # entries whose claims the agent's own edit has just broken
    more: int = 0  # about the same files, beyond what is shown
    about: str = ""  # the file or folder that lists those


@dataclass
class Match:
    score: float = 0.0  # 1 is just enough for a reminder in full
    telling: int = 0  # how many of its words are not chatter


def gate_scores(catalog: Catalog, words: list[str]) -> dict[int, Match]:
    """How well documents match some terms. In a short query, a word that none holds counts in its other forms."""
    postings, documents = catalog.postings, catalog.totals.documents
    holders = {word: postings.count_holders(word, GATE_ROWS + 1) for word in words}
    bar = gate_bar(len(words), documents)
    matches: dict[int, Match] = defaultdict(Match)
    rows, pool = 0, None
    for word in sorted(words, key=holders.__getitem__):
        held = holders[word]
        rows += held
        if rows > GATE_ROWS and pool is None:  # the commoner words only add to what the rarer ones found
            pool = sorted(matches, key=lambda doc: matches[doc].score, reverse=True)[: 2 * GATE_POOL]
        if held > GATE_ROWS:  # they were not counted out
            held = max(held, documents // 50)
        if held:
            found, share = postings.of(word, pool), 1.0
        elif len(words) < GATE_TERMS:
            found, share = postings.kin_of(word, GATE_POOL), KIN_SHARE
        else:
            continue
        weight = rarity(held or len(found), max(documents, 50)) * share / bar
        for doc, score in bm25(found, weight, average_length(catalog)).items():
            matches[doc].score += score
            matches[doc].telling += is_telling(word)
    return matches


def best_matches(catalog: Catalog, segments: Iterable[list[str]], telling: int, bar: float) -> dict[str, Match]:
    """The entries that best match any of the segments, best first."""
    best: dict[int, Match] = {}
    for words in segments:
        for doc, match in gate_scores(catalog, words[:GATE_TERMS]).items():
            if match.telling >= telling and match.score >= max(bar, best.get(doc, match).score):
                best[doc] = match
    docs = sorted(best, key=lambda doc: (best[doc].score, doc), reverse=True)
    ids = catalog.postings.ids_of(docs[:GATE_POOL])
    return {id: best[doc] for doc, id in ids.items() if "-E" in id}


def best_terms(catalog: Catalog, text: str) -> list[str]:
    """The words of an edit that it uses most and that the fewest entries hold."""
    from math import log

    counts = Counter(terms(" ".join(both_ends(text, 10_000).translate(NAME_BREAKS).split())))
    weights = {}
    for word, count in counts.most_common(4 * GATE_TERMS):
        if is_telling(word) and (held := catalog.postings.count_holders(word, GATE_ROWS)):
            weights[word] = (1 + log(count)) * rarity(held, catalog.totals.documents)
    return sorted(weights, key=weights.__getitem__, reverse=True)[:GATE_TERMS]


def is_disowned(tags: list[str]) -> bool:
    """Whether an imported decision was superseded, rejected or withdrawn in its source."""
    return any(tag.startswith(DISOWNED) for tag in tags)


def may_remind(fact: Fact) -> bool:
    if fact.get("source") and is_disowned(fact.tags):
        return False
    return kind_of(fact.id) == "entry" and fact.is_current


def names_file(claims: Claims, fact: Fact, path: str) -> bool:
    """Whether an entry names this very file, which may have moved, or be new."""
    tokens = {anchor.path: anchor.token for anchor in fact.anchors if anchor.is_path}
    for named in fact.paths:
        if named == path:
            return True
        token = tokens.get(named, named)
        if ends_path(path, token) and not (named in tokens and claims.on_disk(named)):
            namesakes = claims.answer(token, partial(claims.files_named, token)) or ()
            if len(namesakes) < 2:
                return True
    return False


def covers_file(fact: Fact, path: str) -> bool:
    """Whether an entry names a folder above a file, or a glob that matches it."""
    globs = [named if "/" in named or is_glob(named) else f"{named}/" for named in fact.paths]
    return any(glob_matches(glob, path) for glob in globs if "/" in glob or "*." in glob)


@dataclass
class AtFile:
    """The entries that a file brings back, the closest first."""

    surely: list[Fact]
    perhaps: list[Fact]


def entries_at(catalog: Catalog, claims: Claims, path: str, known: Collection[str], pool: int) -> AtFile:
    postings, most = catalog.postings, pool + len(known)
    names = postings.count_labels(f"name:{name}" for name in identifiers_in(claims.source(path)))
    rules, parts = catalog.facts.rules_in(path), path.split("/")
    ids = rules + postings.labelled([f"file:{parts[-1]}"], most)
    folders = ["/".join(parts[:depth]) for depth in range(len(parts))]
    ids += postings.labelled([f"under:{folder}" for folder in folders], most)
    ids += postings.labelled(sorted(names, key=names.__getitem__)[:PER_FILE_POOL], most)
    found, ranks = AtFile([], []), {}
    for fact in catalog.facts.each(id for id in ids if id not in known):
        own = [label_term(f"name:{name}") for name in names_in(fact.wording)]
        held = [names[label] for label in own if label in names]
        is_named = fact.id in rules or names_file(claims, fact, path)
        is_home = any(anchor.path == path for anchor in fact.anchors)
        names_another = any(anchor.is_path and claims.on_disk(anchor.path) for anchor in fact.anchors)
        has_rare_name = min(held, default=NEVER) <= COMMON_NAME and not names_another
        if is_named or is_home or has_rare_name or covers_file(fact, path):
            found.surely.append(fact)
        elif held:
            found.perhaps.append(fact)
        rareness = sum(1 / count for count in held)
        ranks[fact.id] = is_named, rareness, fact.recorded, id_order(fact.id)
    for facts in (found.surely, found.perhaps):
        facts.sort(key=lambda fact: ranks[fact.id], reverse=True)
    return found


def entries_about(catalog: Catalog, claims: Claims, path: str) -> list[Fact]:
    """For `recall --about`: the entries about a file, or about anything below a folder."""
    if not os.path.isdir(claims.on_disk(path)):
        return entries_at(catalog, claims, path, (), MAX_LISTED).surely
    prefix = f"{path}/".removeprefix("./")
    found = {}
    for fact in catalog.facts.placed(RULE) + catalog.facts.each(catalog.postings.with_paths()[-10_000:]):
        places = [anchor.path for anchor in fact.anchors] + fact.scope.get("in", [])
        places += [named for named in fact.paths if is_glob(named) or claims.on_disk(named)]
        is_below = any(f"{place}/".startswith(prefix) for place in places)
        if is_below or any(glob_matches(place, f"{prefix}.") for place in places):
            found[fact.id] = fact
    return [fact for fact in found.values() if kind_of(fact.id) == "entry"]


def entries_on_command(catalog: Catalog, words: list[str]) -> list[Fact]:
    """The entries that hold a command's program and first word together, those that hold more of it first."""

    def rank(fact: Fact) -> tuple[int, int]:
        return sum(holds_word(fact.wording, word) for word in words[2:10]), fact.weight

    opening = " ".join(words[:2])
    held = unique(terms(opening))[:3]
    if not held:
        return []
    docs = set.intersection(*map(catalog.postings.documents, held))
    newest = catalog.facts.each(catalog.postings.ids_of(sorted(docs)[-GATE_POOL:]).values())
    return sorted((fact for fact in newest if holds_word(fact.wording, opening)), key=rank, reverse=True)


def times_doubted(store: Store) -> Counter[str]:
    """How often each entry has been shown with a claim that fails, since a `mark` last put a dash before its ID."""
    counts: Counter[str] = Counter()
    for word in store.files.text(DOUBTED).split():
        if word.startswith("-"):
            del counts[word[1:]]
        else:
            counts[word] += 1
    return counts


def note_reminder(store: Store, occasion: str, trigger: str, ids: list[str]) -> None:
    noted = {"time": iso_time(store.now), "on": occasion, "trigger": excerpt(trigger, 120), "ids": ids}
    store.captures.jot(json.dumps(noted, ensure_ascii=False))


def weightiest_first(facts: Iterable[Fact]) -> list[Fact]:
    return sorted(facts, key=attrgetter("weight"), reverse=True)


def reminder_line(project: Project, fact: Fact, doubts: Doubts) -> Line:
    """A rule does not age."""
    now = project.store.now
    is_rule = fact.tier == RULE and not project.is_guests(fact)
    age = "rule" if is_rule else f"{days_between(fact.recorded or now, now)}d"
    labels = [age, *project.labels(fact, doubts)]
    worked, failed = len(fact.runs("worked")), len(fact.runs("failed"))
    if failed > worked:
        labels.append(f"failed {failed}x, worked {worked}x")
    return Line(fact.id, labels, fact.statement[: 4 * MAX_QUERY], fact.guess, doubts.is_outdated)


class Context:
    """What one context has been told, and how much room is left in it and in the request at hand."""

    def __init__(self, session: Session, agent: str) -> None:
        self.notes, self.request = session.context(agent), session.context(f"request {agent}")
        self.all = self.notes.all()
        self.told: dict[str, set[str]] = defaultdict(set)  # the entries, by the kind of note
        self.spent: Counter[str] = Counter()  # the characters
        for note in self.all:
            self.count(note)
        # `log` cannot tell who calls it, and credits the main context.
        self.wrote = self.told["wrote"] - self.told["subagent"]
        self.known, self.hinted = self.told["shown"], self.told["lead"]
        self.known |= self.wrote

    def count(self, note: Note) -> None:
        self.told[note.kind].update(note.items)
        self.spent[note.kind] += note.size

    @property
    def room(self) -> int:
        return CONTEXT_BUDGET - sum(self.spent.values())

    def has_met(self, id: str) -> bool:
        return id in self.known or id in self.hinted

    def hear(self, ids: list[str]) -> None:
        """These need no reminder any more."""
        if ids:
            self.known.update(ids)
            self.notes.add(Note("shown", ids))

    def claim(self, kind: str, lines: list[Line], size: int) -> list[Line]:
        """The lines that no twin hook has been first to take."""
        if not lines:
            return []
        note = Note(kind, [line.id for line in lines], size)
        ours = self.notes.claim(note) or ()
        self.count(note)
        return [line for line in lines if line.id in ours]

    def of_request(self, kind: str) -> list[str]:
        return [id for note in self.request.all() if note.kind == kind for id in note.items]


class Reminding:
    """One hook's reminders for one context, which hears each entry once, and only so much in all."""

    def __init__(self, project: Project, context: Context) -> None:
        self.project, self.context, self.store = project, context, project.store
        self.catalog = self.store.catalog
        self.result = Reminders()
        self.doubted = times_doubted(self.store)

    def current(self, facts: Iterable[Fact]) -> list[Fact]:
        distinct = {fact.id: fact for fact in facts}.values()
        return list(filter(may_remind, map(self.project.branches.as_it_stands, distinct)))

    def load(self, ids: Iterable[str]) -> list[Fact]:
        return self.current(self.store.facts.each(ids))

    def ranked(self, facts: list[Fact]) -> Iterator[tuple[Fact, Line]]:
        """Rules, then the important, then in the order given. The doubtful come last, and only twice."""
        doubtful = []
        for fact in weightiest_first(facts):
            doubts = self.project.doubts(fact)
            shown = fact, reminder_line(self.project, fact, doubts)
            if not doubts:
                yield shown
            elif doubts.elsewhere or fact.is_locked or self.doubted[fact.id] < DOUBTFUL_SHOWINGS:
                doubtful.append(shown)
        yield from doubtful

    def note_showing(self, kind: str, trigger: str, lines: list[Line]) -> None:
        store = self.store
        if kind != "file" and not store.settings.capture:
            trigger = ""
        if lines:
            note_reminder(store, kind, trigger, [line.id for line in lines])
        if doubted := [line.id for line in lines if line.is_outdated]:
            store.files.jot(DOUBTED, " ".join(doubted))

    def show(self, kind: str, trigger: str, facts: list[Fact]) -> list[Fact]:
        """Give as many as fit in full, each wording once. Returns the rest."""
        context = self.context
        twins: dict[str, list[Fact]] = defaultdict(list)
        for fact in weightiest_first(facts):
            if fact.id not in context.known:
                twins[fact.wording].append(fact)
        room = min(NOTES_PER_STEP, context.room)
        lines, repeats, size, size_of_rules = [], [], REMINDER_FRAME, 0
        for fact, line in self.ranked([same[0] for same in twins.values()]):
            length = len(line.render(REMINDER_LENGTH)) + 1
            if fact.tier == RULE and size_of_rules + length <= RULES_PER_STEP:
                size_of_rules += length
            elif size + length <= room:
                size += length
            else:
                break
            lines.append(line)
            repeats += [same.id for same in twins.pop(fact.wording)[1:]]
        claimed = context.claim("shown", lines, size)
        context.hear(repeats)
        self.result.lines += claimed
        self.note_showing(kind, trigger, claimed)
        return [same[0] for same in twins.values()]

    def hint(self, kind: str, trigger: str, facts: list[Fact], most: int) -> None:
        """Offer a few as short lines. Of those that differ only in their numbers, one is enough."""
        context = self.context
        shapes: dict[str, Fact] = {}
        for fact in facts:
            if not context.has_met(fact.id):
                shapes.setdefault(shape_of(fact.wording), fact)
        if not shapes:
            return
        most = min(most, LEADS_PER_REQUEST - len(context.of_request("lead")))
        if most <= 0:
            return
        room = min(context.room, LEADS_BUDGET - context.spent["lead"])
        lines, size = [], REMINDER_FRAME
        likely = list(shapes.values())[: most + most // 2]  # a further one is too unlikely for its importance to count
        for _, line in islice(self.ranked(likely), most):
            line.text = point_of(presentable(line.text, line.guess))
            length = len(line.render(REMINDER_LENGTH)) + 1
            if size + length > room:
                break
            lines.append(line)
            size += length
        if claimed := context.claim("lead", lines, size):
            context.request.add(Note("lead", [line.id for line in claimed]))
            context.hear([line.id for line in claimed if not line.text.endswith("…")])
            self.result.leads += claimed
            self.note_showing(kind, trigger, claimed)

    def of_matches(self, kind: str, trigger: str, matches: dict[str, Match], facts: list[Fact], leads: int) -> None:
        """What the context has heard still sets the bar, or a repeated prompt would pull up the next best in full."""
        strong = [fact for fact in facts if matches[fact.id].telling >= GATE_TELLING]
        best = max((matches[fact.id].score for fact in strong), default=0.0)
        near = [fact for fact in strong if best >= 1 and matches[fact.id].score >= GATE_NEAR * best]
        self.show(kind, trigger, near[: SURE_PER_PROMPT if kind == "request" else SURE_PER_ERROR])
        heard = sum(self.context.has_met(fact.id) for fact in facts[:leads])
        self.hint(kind, trigger, facts, leads - heard)

    def of_prompt(self, prompt: str) -> None:
        segments, request = prompt_segments(without_filler(prompt)), self.context.request
        asked = [unique(terms(segment)) for segment in segments]
        if not any(is_telling(word) for words in asked for word in words):
            return
        is_first = not request.all()
        matches = best_matches(self.catalog, asked, 1, FIRST_PROMPT_BAR / 2)
        telling, bar = (1, FIRST_PROMPT_BAR) if is_first else (GATE_TELLING, LATER_BAR)
        request.clear()
        request.add(Note("ranking", list(matches)))
        likely = [id for id, match in matches.items() if match.telling >= telling and match.score >= bar]
        self.of_matches("request", prompt[: 4 * GATE_LINE], matches, self.load(likely), LEADS_PER_PROMPT)

    def of_errors(self, outputs: list[str]) -> None:
        segments = unique(segment for output in outputs for segment in failure_segments(output))[:ERROR_SEGMENTS]
        matches = best_matches(self.catalog, [unique(terms(segment)) for segment in segments], GATE_TELLING, LATER_BAR)
        facts = [fact for fact in self.load(matches) if not names_other_subject(fact.wording, segments)]
        self.of_matches("error", "".join(segments[:1]), matches, facts, LEADS_PER_STEP)

    def of_files(self, paths: list[str], written: str) -> None:
        """What is anchored there comes in full. Leads are ranked by the request, the files and the edit."""
        context, catalog, result = self.context, self.catalog, self.result
        context.count(Note("kept for prompts", [], KEPT_FOR_PROMPTS))
        found = [entries_at(catalog, self.project.claims, path, context.known, PER_FILE_POOL) for path in paths]
        sure = self.current(fact for entries in found for fact in entries.surely)
        named = [path for path, entries in zip(paths, found) if entries.surely]
        rest = self.show("file", " ".join(named), sure)
        perhaps = [fact for entries in found for fact in entries.perhaps]
        path_words = unique(terms(" ".join(os.path.splitext(path)[0] for path in paths)))
        own = [[fact.id for fact in rest + perhaps], list(best_matches(catalog, [path_words], 1, PATH_BAR))]
        if written:
            own.append(list(best_matches(catalog, [best_terms(catalog, written)], GATE_TELLING, EDIT_BAR)))
        if any(own):
            scores = fused([*own, context.of_request("ranking")])
            likely = [id for id, score in scores.items() if score >= FUSED_BAR and not context.has_met(id)]
            self.hint("file", " ".join(paths), self.load(likely[: 3 * LEADS_PER_STEP]), LEADS_PER_STEP)
        result.more = sum(fact.id not in context.hinted for fact in rest)
        if result.more and (result.lines or result.leads):
            context.notes.add(Note("shown", [], REMINDER_FRAME))  # for the line that counts them
        result.about = os.path.commonpath(named or ["."]).replace(os.sep, "/") or "."

    def of_commands(self, commands: list[list[str]]) -> None:
        facts = [fact for words in commands[:5] for fact in entries_on_command(self.catalog, words)]
        self.hint("command", " ".join(commands[0][:2]), self.current(facts), LEADS_PER_STEP)

    def of_changes(self, paths: list[str]) -> None:
        """Tell the one who knows, once, which entries its edit has made false."""
        self.project.claims.drop_answers()
        labels = [label for path in paths for label in (f"file:{base_name(path)}", f"under:{path}")]
        lines = []
        for fact in self.load(self.catalog.postings.labelled(labels, 2 * PER_FILE_POOL)):
            here = [anchor.token for anchor in fact.anchors if anchor.path in paths]
            here += {about_path(fact.claim("about"))}.intersection(paths)
            if here and fact.id not in self.context.told["broke"] and not self.doubted[fact.id]:
                doubts = self.project.doubts(fact)
                if doubts.failed.keys() & here:
                    lines.append(reminder_line(self.project, fact, doubts))
        self.result.broken = broken = self.context.claim("broke", lines[:5], 0)
        self.context.hear([line.id for line in broken])
        self.note_showing("file", " ".join(paths), broken)


def tool_name(name: str) -> str:
    """Each client joins an MCP tool's name to its server's by signs of its own."""
    return "_" + name.replace("-", "_").replace("__", "_").removeprefix("mcp_")


def rules_against(store: Store, call: str, is_tool: bool) -> list[str]:
    """The rules that come before a shell line, or an MCP tool, which may be named without its server."""
    calls = cache(lambda: [words for plain in simple_commands(call) for words in (plain, started_by(plain))])

    def is_called(command: str) -> bool:
        if is_tool:
            return " " not in command and tool_name(call).endswith(tool_name(command))
        if base_name(command.split()[-1]).strip("'\"") not in call:  # as in most lines, which so need not be parsed
            return False
        return any(runs_command(words, started_by(rule)) for rule in simple_commands(command) for words in calls())

    return [id for id, commands in store.facts.rules_before() if any(map(is_called, commands.split("\n")))]


def hold_back(project: Project, context: Context, ids: list[str], call: str, has_steps: bool) -> list[Line]:
    """The rules that deny this call: those that the model cannot have read in a denial yet.

    Where a client marks the end of each step, a retry is what comes after one. Elsewhere it is the same call again, or
    any that comes after a model has had the time to answer.
    """
    now, mark = time.time(), fingerprint(call)
    read = set(context.wrote)
    for place, note in enumerate(context.all):
        if note.kind == "held":
            later = [other.kind for other in context.all[place:] if other.kind == "step" or mark in other.items]
            repeats = later.count("held")
            answered = repeats >= 1 or now - float(note.items[0]) > MODEL_SECONDS
            if "step" in later or repeats >= 2 or answered and not has_steps:
                read.update(note.items)
    unread = project.store.facts.each(id for id in ids if id not in read)
    facts = map(project.branches.as_it_stands, unread)
    rules = [fact for fact in facts if fact.hot and not project.is_guests(fact)]
    held = [fact.id for fact in rules]
    if not held or context.notes.claim(Note("held", [str(now), mark, *held])) is None:
        return []
    context.hear(held)
    note_reminder(project.store, "command", "; ".join(rules[0].scope.get("before", ())), held)
    return [reminder_line(project, fact, project.doubts(fact)) for fact in weightiest_first(rules)]


# ======================================================================================================================
# Journal: what an agent decides (log, mark, pattern), what is imported, and what must be erased
# ======================================================================================================================

LIKE_LINE, LIKE_ANCHORED = 0.5, 0.25  # the overlap of words at which `log` names an entry that the new one may replace


@dataclass
class Draft:
    """An entry about to be journaled, and what is asked of it."""

    text: str
    importance: int = 0  # 0 for the usual
    tags: list[str] = field(default_factory=list)
    key: str = ""
    type: str = ""
    about: str = ""
    supersedes: list[str] = field(default_factory=list)
    valid: str = ""
    hot: bool = False
    headline: str = ""
    core: str = ""
    scope: dict[str, list[str]] = field(default_factory=dict)
    locked: bool = False
    unlock: bool = False
    verbatim: bool = False
    more: dict[str, str] = field(default_factory=dict)  # fields that the engine adds

    def line_of(self, fact: Fact) -> Entry:
        """An entry's line, with the tags and the importance that are asked for."""
        line = fact.new_line()
        line.add_tags([*self.tags, "locked"] if self.locked else self.tags)
        line.importance = self.importance or line.importance
        return line


@dataclass
class Logged:
    id: str
    verdict: str = "journaled"  # or placed, confirmed, refreshed, history
    line: Entry | None = None
    superseded: list[str] = field(default_factory=list)
    like: list[Fact] = field(default_factory=list)
    clipped: bool = False
    masked: bool = False
    absent: list[str] = field(default_factory=list)  # the folders that its globs name, and the project lacks
    is_to_commit: bool = False  # it went into a new shared file


@dataclass
class Marked:
    id: str
    action: str
    line: Entry | None = None
    replaces: str = ""


def draft_record(store: Store, run: str, id: str, draft: Draft) -> Record:
    """It is dated and placed, as far as its run's start does not do that."""
    log = store.log(run) or Log(run, "")
    fields = {
        "id": id,
        "i": str(draft.importance or (5 if draft.core else 3)),
        "tags": ",".join(draft.tags),
        "key": draft.key,
        "type": draft.type,
        "about": draft.about,
        "supersedes": ",".join(draft.supersedes),
        "valid": draft.valid,
        "masking": "verbatim" if draft.verbatim else "",
    }
    if store.now != log.started:
        fields["at"] = iso_time(store.now)
    if store.position.render() != log.last("began").value:
        fields["on"] = store.position.render()
    fields.update(draft.more)
    return Record({name: value for name, value in fields.items() if value}, mask(draft.text, not draft.verbatim))


def new_record(store: Store, caller: Caller, draft: Draft) -> Record:
    """An entry that is yet to be recorded, so that it can go into one write with the decisions on it."""
    run = writing_run(store, caller)
    return draft_record(store, run, store.next_id(run), draft)


def journal(store: Store, caller: Caller, draft: Draft) -> Record:
    record = new_record(store, caller, draft)
    store.record(caller.writes_to, [record])
    return record


def find_entry(project: Project, id: str) -> Fact:
    fact = project.store.facts.get(id)
    if fact and fact.is_forgotten:
        raise Refusal(f"{id} is forgotten, and its text is gone.")
    if not fact or not fact.wording or kind_of(id) not in ("entry", "pattern"):
        raise Refusal(f"there is no entry {id}. Find its ID with `recall WORDS`.")
    return project.branches.as_it_stands(fact)


def line_now(store: Store, id: str) -> Entry | None:
    return (store.facts.get(id) or Fact(id)).hot


def require_unlocked(store: Store, caller: Caller, facts: Iterable[Fact], attempt: Draft) -> None:
    """A locked line is the owner's. An attempt on it is journaled, and the next briefs put it to them."""
    for fact in facts:
        if fact.is_locked and not attempt.unlock:
            attempt.supersedes = []
            attempt.more["blocked"] = fact.id
            record = journal(store, caller, attempt)
            raise Refusal(
                f"{fact.id} is locked, so it stays; your attempt is kept as {record.id}. "
                "With the owner's word, add --unlock."
            )


def into_core(store: Store, line: Entry, kind: str, freed: int = 0) -> Entry:
    """What finds Tier 1 full becomes a rule, unless it is the owner's: then another line makes way."""
    core = moved(line, 1, kind)
    has_room = len(own_lines(store, 1)) - freed < store.settings.tier1_max
    return core if has_room or line.locked or line.tier == 1 else moved(core, RULE)


def as_rule(line: Entry, *scopes: dict[str, list[str]]) -> Entry:
    """A line as a rule that has all these scopes."""
    rule = moved(line, RULE)
    united = {name: unique(item for scope in scopes for item in scope.get(name, ())) for name in SCOPES}
    rule.scope = {name: items for name, items in united.items() if items}
    return rule


def line_for(store: Store, fact: Fact, draft: Draft, old: Collection[Fact]) -> Entry | None:
    """The line that a new entry asks for. What supersedes a line takes its place, whatever was asked."""
    line = draft.line_of(fact)
    line.text = clip(draft.headline, MAX_HEADLINE) or line.text
    replaced = [other.hot for other in old if other.hot and other.tier != 3]
    first = min(replaced, key=lambda other: other.tier % RULE, default=line)  # a rule before the tiers
    if draft.scope or first.tier == RULE and not draft.core:
        line.importance = draft.importance or first.importance
        return as_rule(line, draft.scope or first.scope)
    if draft.core or first.tier == 1:
        return into_core(store, line, draft.core or first.status, sum(other.tier == 1 for other in replaced))
    return line if draft.hot or replaced else None


def hold_caps(store: Store, run: str) -> None:
    """Those of Tier 1 and of the patterns. Tier 2 may be over its own until the run ends."""
    sizes, settings = store.facts.sizes(), store.settings
    if sizes[1] > settings.tier1_max:
        store.record(run, fit_tier1(store, own_lines(store, 1)))
    if sizes[3] > settings.tier3_max:
        facts = own_lines(store, 3)
        weakest = over_tier3([fact.new_line() for fact in facts.values()], settings)
        store.record(run, [facts[line.id].decide(None, "cap:tier3", "decay") for line in weakest])


def says_the_same(fact: Fact, draft: Draft) -> bool:
    """As its line does or, unless someone has reworded that since, as its record does."""
    wordings = [fact.wording]
    if fact.record and len({decision.line.text for decision in fact.decisions}) == 1:
        wordings.append(fact.record.text)
    return one_line(draft.text) in map(one_line, wordings)


def twin_of(store: Store, draft: Draft) -> Fact | None:
    """The entry whose line says just what a new one would."""
    if not (draft.hot or draft.scope):
        return None
    said = one_line(draft.headline or draft.text)
    for fact in store.facts.with_line(said[:100]):
        wordings = fact.new_line().text, one_line(fact.wording)
        if fact.tier != 3 and not fact.key and said in wordings:
            return fact
    return None


def log_entry(project: Project, caller: Caller, draft: Draft) -> Logged:
    """Journal an entry, unless it only repeats a line or a key's value."""
    store = project.store
    old = {id: find_entry(project, id) for id in draft.supersedes}
    draft.key = draft.key or next(filter(None, (fact.key for fact in old.values())), "")  # the key's next value
    if draft.key:
        return log_value(project, caller, draft, old)
    if not old and (twin := twin_of(store, draft)):
        if not draft.headline:
            draft.more["repeats"] = twin.id
        journal(store, caller, draft)
        return Logged(twin.id, "refreshed", confirm(project, caller, twin, draft))
    return log_new(store, caller, draft, old)


def log_value(project: Project, caller: Caller, draft: Draft, old: dict[str, Fact]) -> Logged:
    """A key's value supersedes the current one, unless it is the same, or a late report of an earlier one."""
    store = project.store
    values = list(map(project.branches.as_it_stands, timeline(store.catalog, draft.key)))
    draft.more["rev"] = str(len(values) + 1)
    rivals = [fact for fact in values if fact.hot] or [fact for fact in values[-1:] if fact.is_current]
    if rivals and (valid := parse_time(draft.valid)):
        current = rivals[-1]
        if valid < current.valid and local_date(valid) != local_date(current.valid):
            record = new_record(store, caller, draft)
            store.record(caller.writes_to, [record, *superseding([Fact(record.id, record)], current.id)])
            return Logged(record.id, "history", superseded=[current.id])
        draft.valid = local_time(max(valid, current.valid))  # a bare date cannot order two events of one day
    if len(rivals) == 1 and says_the_same(rivals[0], draft) and not old:
        return Logged(rivals[0].id, "confirmed", confirm(project, caller, rivals[0], draft))
    return log_new(store, caller, draft, old | {fact.id: fact for fact in rivals})


def log_new(store: Store, caller: Caller, draft: Draft, old: dict[str, Fact]) -> Logged:
    """Journal an entry, give it the line it asks for, and retire what it supersedes, all in one write."""
    require_unlocked(store, caller, old.values(), draft)
    draft.supersedes = list(old)
    record = new_record(store, caller, draft)
    fact, records = Fact(record.id, record), [record]
    if line := line_for(store, fact, draft, old.values()):
        records.append(fact.decide(line))
    store.record(caller.writes_to, records + superseding(old.values(), fact.id))
    hold_caps(store, caller.writes_to)
    logged = Logged(fact.id, superseded=list(old), like=like_entries(store, fact, bool(line)))
    if line:
        logged.verdict, logged.line = "placed", line_now(store, fact.id)
        logged.clipped = line.tier != RULE and len(one_line(draft.headline or record.text)) > MAX_HEADLINE
    return logged


def superseding(old: Iterable[Fact], successor: str) -> list[Record]:
    return [fact.decide(None, f"superseded:{successor}") for fact in old]


def own_terms(fact: Fact) -> frozenset[str]:
    """Its words, other than those of the paths that it names."""
    return fact.terms.difference(terms(" ".join(fact.paths)))


def like_entries(store: Store, new: Fact, has_line: bool) -> list[Fact]:
    """The two current entries that a new one most likely replaces: with the same anchor and like words, or hot."""
    names = [anchor.token for anchor in new.anchors if not anchor.is_path] + names_in(new.wording)
    labels = [f"name:{name}" for name in names] + [f"file:{base_name(path)}" for path in new.paths]
    anchored = store.facts.of(store.catalog.postings.labelled(labels, PER_FILE_POOL))
    valued = {anchor.token for anchor in new.anchors if anchor.value}
    others, shares = dict(anchored), {}
    if has_line:
        others.update((fact.id, fact) for fact in store.facts.placed(1, 2))
    for fact in others.values():
        if fact.id != new.id and may_remind(fact) and not (new.key and fact.key):  # two keys name two things
            share = overlap(own_terms(new), own_terms(fact))
            share += any(anchor.value and anchor.token in valued for anchor in fact.anchors)
            if share >= (LIKE_ANCHORED if fact.id in anchored else LIKE_LINE):
                shares[fact.id] = share
    return [others[id] for id in sorted(shares, key=shares.__getitem__, reverse=True)[:2]]


def use_record(project: Project, run: str, kind: str, fact: Fact) -> list[Record]:
    """A use or a result: once per entry, run and day. Whoever relies on a doubtful entry vouches for it anew."""
    store, claims = project.store, project.claims
    if kind != "failed" and claims.failed(fact):
        about = fact.claim("about") and claims.content_mark(fact.claim("about"))
        return [Record({kind: fact.id, "anchors": claims.find(fact.wording) or "none", "about": about})]
    for record in store.records(run, kind):
        is_of_today = record.get("at")[:10] == iso_date(store.now)
        if record.id == fact.id and is_of_today and not record.get("as"):
            return []
    return [Record({kind: fact.id})]


def holds_record(project: Project, fact: Fact, firmly: bool) -> list[Record]:
    """Says that another branch's entry holds here. A mere use says so only where git cannot tell."""
    elsewhere = project.branches.of_entry(fact)
    if elsewhere and (firmly or elsewhere.is_deleted):
        return [Record({"holds": fact.id})]
    return []


def confirm(project: Project, caller: Caller, fact: Fact, draft: Draft) -> Entry | None:
    """The same words again are a use of the entry that holds them, which takes on whatever else is asked."""
    store, line = project.store, draft.line_of(fact)
    line.set("type", draft.type or line.get("type"))
    line.set("about", draft.about or line.get("about"))
    if draft.scope and (fact.tier == RULE or not fact.is_locked or draft.unlock):
        line = as_rule(line, line.scope, draft.scope)
    elif draft.core and fact.tier != 1 and not line.scope:
        line = into_core(store, line, draft.core)
    run = writing_run(store, caller)
    records = use_record(project, run, "used", fact) + holds_record(project, fact, firmly=True)
    if not fact.hot or line.outline != fact.hot.outline:
        records.append(fact.decide(line))
    store.record(run, records)
    hold_caps(store, run)
    return line_now(store, fact.id)


# ---- mark

MARKS = (*USES, "active", "watch", "closed", "core", "rule")


def rivals_of(store: Store, fact: Fact) -> list[Fact]:
    """What another clone has written to replace the same entry, or as the same key's value.

    To close one of two rivals is to decide for the other. That is recorded, or two who choose differently would close
    both, and nobody would be asked.
    """
    if not fact.is_current:
        return []
    replaced = store.facts.each(split_list(fact.get("supersedes")))
    ids = [decision.successor for old in replaced for decision in contenders(old.decisions)]
    if fact.key:
        ids += [other.id for other in store.facts.with_line(f"key:{fact.key}") if other.key == fact.key]
    return [other for other in store.facts.each(ids) if other.id != fact.id and other.is_current]


class Marking:
    """One `mark`, of one or more entries. Every ID is checked before anything is written."""

    def __init__(self, project: Project, caller: Caller, action: str, ids: list[str], asked: Draft) -> None:
        self.project, self.store, self.caller = project, project.store, caller
        self.action, self.ids, self.asked = action, ids, asked

    def check(self, facts: list[Fact]) -> None:
        """Refuse a change of standing that would give a key two values, or move a locked line."""
        for fact in facts:
            if fact.id.startswith("P") and self.action == "rule":
                raise Refusal(f"{fact.id} is a pattern. To make it a rule: mark core {fact.id}")
            if fact.id.startswith("P") and self.action == "core" and not fact.hot:
                raise Refusal(f"{fact.id} is in the archive. Bring it back first: mark active {fact.id}")
            if fact.key and not fact.hot and self.action != "closed":
                for other in self.store.facts.with_line(f"key:{fact.key}"):
                    if other.key == fact.key:
                        advice = f"Change it with `log --key {fact.key}`"
                        raise Refusal(f"{other.id} is the current value of {fact.key}. {advice}.")
        self.asked.text = f"Tried to mark {' '.join(fact.id for fact in facts)} {self.action}."
        moving = [fact for fact in facts if self.action != "core" or fact.tier != 1]
        require_unlocked(self.store, self.caller, moving, self.asked)

    def carry_out(self) -> list[Marked]:
        store = self.store
        facts = [find_entry(self.project, id) for id in self.ids]
        if self.action not in USES:
            self.check(facts)
        run = writing_run(store, self.caller)
        results = []
        for fact in facts:
            marked = Marked(fact.id, self.action)
            if fact.tier == 3 and self.action == "core":
                marked.id, marked.replaces = self.graduate(fact), fact.id
            else:
                store.record(run, self.records_for(run, fact))
            store.queue.drop_words_on(fact.id)
            if self.action != "failed" and fact.id in times_doubted(store):
                store.files.jot(DOUBTED, f"-{fact.id}")
            results.append(marked)
        if self.action == "closed":
            note_deed(store, run, "closed")
        hold_caps(store, run)
        for marked in results:
            marked.line = line_now(store, marked.id)
        return results

    def records_for(self, run: str, fact: Fact) -> list[Record]:
        project, action, line = self.project, self.action, fact.new_line()
        if action == "closed":  # what abandoned work had superseded stands again
            restored = [old.decide() for old in project.branches.displaced_by(fact) if old.hot]
            if line.tier == 2:
                line.status = "closed"
            chosen = [rival.decide() for rival in rivals_of(self.store, fact) if rival.id not in self.ids]
            return [fact.decide(line, "status:closed"), *restored, *chosen]
        records = use_record(project, run, action if action in USES else "used", fact)
        if action not in ("failed", "watch"):
            records += holds_record(project, fact, firmly=action not in USES)
        if action not in USES:
            records.append(fact.decide(self.new_line(fact)))
        elif action == "failed" and fact.tier == 3 and run not in fact.runs("failed"):
            line.observations = max(0, line.observations - 1)
            records.append(fact.decide(line, "" if line.observations else "falsified"))
        elif fact.hot and len(contenders(fact.decisions)) > 1:  # to use it settles a dispute
            records.append(fact.decide())
        return records

    def new_line(self, fact: Fact) -> Entry:
        line = fact.new_line()
        if self.action == "rule":
            return as_rule(line, self.asked.scope or line.scope)
        if self.action == "core":
            kind, line.tier = kind_for_core(line), fact.tier or 2
            return into_core(self.store, line, kind)
        line.tags = [tag for tag in line.tags if tag.lower() != "locked"]
        return moved(line, 3 if line.tier == 3 else 2, self.action)

    def graduate(self, pattern: Fact) -> str:
        """A pattern becomes a rule, whose record keeps the evidence and the condition that would refute it."""
        old = pattern.new_line()
        origin = f"Graduated from {old.id}. Evidence: {', '.join(old.evidence)}. Falsify: {old.falsify}"
        record = new_record(self.store, self.caller, Draft(f"{old.text}\n{origin}", 5))
        fact = Fact(record.id, record)
        line = into_core(self.store, fact.new_line(), "rule")
        line.text = old.text
        records = [record, Record({"used": fact.id}), fact.decide(line)]
        records.append(pattern.decide(None, f"graduated:{fact.id}"))
        self.store.record(self.caller.writes_to, records)
        return fact.id


# ---- Patterns


def new_pattern(store: Store, hypothesis: str) -> Entry:
    """Its number follows every pattern's, even one whose line cannot be read."""
    strays = store.views[0].now.strays
    unread = re.findall(r"\bP\d{3,8}", " ".join(stray.source[:20] for stray in strays))
    taken = map(number_of, store.facts.ids_between("P", "Q") + unread)
    return Entry(f"P{max(taken, default=0) + 1:03}{store.suffix()}", 3, hypothesis)


def observe(project: Project, caller: Caller, subject: str, evidence: list[str], falsify: str) -> Marked:
    """Start a pattern, or strengthen the one that `subject` names. Evidence must resolve, and counts once."""
    store = project.store
    for cited in evidence:
        if kind_of(cited) == "pattern" or not resolves(store, cited):
            raise Refusal(f"the evidence {cited} is no entry or run in this store. Find its ID with `recall WORDS`.")
    hypothesis = clip(subject, MAX_HEADLINE)
    stated = {fact.wording: fact.id for fact in store.facts.placed(3)}
    id = parse_id(subject) or stated.get(hypothesis, "")
    if kind_of(id) == "pattern":
        fact, subject = find_entry(project, id), ""
        line = fact.new_line()
    elif falsify:
        line = new_pattern(store, hypothesis)
        fact = Fact(line.id)
    else:
        raise Refusal("a new pattern needs --falsify 'what would prove it wrong'.", 2)
    before = line.observations
    line.falsify = clip(falsify, MAX_HEADLINE) or line.falsify
    add_evidence(line, evidence)
    fields = {"counted": line.id, "ev": ",".join(evidence)}
    if before < ESTABLISHED <= line.observations:
        fields["as"] = "established"
    records = [Record(fields, f"{subject} | Falsify: {falsify}" if falsify else "")]
    if falsify or not fact.hot:  # more evidence alone is no decision, so that two clones' evidence adds up
        records.append(fact.decide(line))
    run = writing_run(store, caller)
    store.record(run, records)
    hold_caps(store, run)
    return Marked(line.id, "observed", line_now(store, line.id))


def resolves(store: Store, id: str) -> bool:
    if kind_of(id) == "capture":
        return id in [record.id for record in store.records(run_of(id), "capture")]
    if kind_of(id) == "run":
        return bool(store.log(id))
    return bool(store.facts.get(id))


# ---- Publishing what git has taken away


def publish_missing(project: Project, runs: Iterable[str]) -> None:
    """Publish what these logs have that the team has not, unless it is of a branch whose work is not here."""
    store = project.store
    if not (publisher := store.publisher):
        return
    published = defaultdict(list)
    for path in store.shared.versions():
        published[store.shared.run_of(path)].append(path)
    for run in runs:
        log = Log(run, store.logs.text(log_path(run)))
        missing = publisher.unpublished(log, published[run])
        facts = store.facts.of(record.id for record in missing if kind_of(record.id) == "entry")
        elsewhere = {id for id, fact in facts.items() if project.branches.of_entry(fact)}
        here = []
        for record in missing:
            successor = record.get("left").rpartition(":")[2]
            if record.id not in elsewhere and successor not in elsewhere:
                here.append(record)
        is_only_ending = all(record.kind in ENDING for record in here)
        if here and not (is_only_ending and project.branches.of_run(log)):
            store.catalog.follow([publisher.publish(log, here)])


# ---- import

IMPORT_PLACES = (
    "memory-bank", ".serena/memories", "memory.jsonl", ".mulch/expertise", "engram-export.json", "doc/adr", "docs/adr",
    "docs/decisions", "tasks/lessons.md", "progress.txt", "scripts/ralph/progress.txt", "memory/????-??-??*.md",
    ".claude/rules", ".cursor/rules", ".github/instructions",
)  # fmt: skip
IMPORT_TYPES = (".md", ".mdc", ".markdown", ".txt", ".json", ".jsonl")
MAX_IMPORT = 64 * 1024 * 1024  # bytes in one file
IMPORT_PIECE = 1024 * 1024  # characters of a large file that are read at a time
IMPORT_BATCH = 200  # entries in one log


@dataclass
class Skipped:
    path: str
    why: str


@dataclass
class Imports:
    imported: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def claude_folder() -> str:
    return os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")


def find_imports(store: Store) -> list[str]:
    """Other tools' memories of this project."""
    from glob import escape as literal
    from glob import glob

    name = re.sub("[^A-Za-z0-9]", "-", (store.site.git and store.site.git.main) or store.site.home)
    if len(name) > 200:  # Claude Code cuts it there, and adds a hash
        name = name[:200] + "*"
    places = [os.path.join(literal(claude_folder()), "projects", name, "memory")]
    for folder in (claude_folder(), os.path.join(store.site.home, ".claude")):
        for settings in ("settings.json", "settings.local.json"):
            if moved := read_object(Folder(folder).text(settings)).get("autoMemoryDirectory"):
                places.append(literal(os.path.expanduser(str(moved))))
    places += [os.path.join(literal(store.work), place) for place in IMPORT_PLACES]
    found = [os.path.dirname(path) if "?" in place else path for place in places for path in glob(place)]
    return [path for path in unique(found) if any(name.lower().endswith(IMPORT_TYPES) for name in source_files(path))]


def is_hidden_or_link(path: str) -> bool:
    return os.path.basename(path).startswith(".") or os.path.islink(path)


def source_files(path: str) -> list[str]:
    """All that is below a folder, so that whatever is skipped can be named. A hidden folder is not entered."""
    if not os.path.isdir(path):
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        closed = [name for name in folders if is_hidden_or_link(os.path.join(folder, name))]
        folders[:] = set(folders).difference(closed)
        found += [os.path.join(folder, name) for name in names + closed]
    return sorted(found)


def why_skipped(path: str, was_named: bool) -> str:
    if not was_named and is_hidden_or_link(path):
        return "it is hidden or a link; name it to import it"
    if not os.path.isfile(path):
        return "there is no such file"
    if not was_named and not path.lower().endswith(IMPORT_TYPES):
        return "it is not Markdown, text or JSON"
    if os.path.getsize(path) > MAX_IMPORT:
        return "it is over the limit of 64 MB"
    if b"\0" in (read_bytes(path, IMPORT_PIECE) or b""):
        return "it is not UTF-8 text"
    return ""


def json_pieces_of(path: str) -> Iterator[str]:
    """A large JSON document as pieces of JSON lines: the objects of its array, or of an export's lists."""
    decoder, opening = json.JSONDecoder(strict=False), re.compile(r'"(\w+)"\s*:\s*\[|\{')
    with open(path, encoding="utf-8-sig") as file:
        rest, wanted = file.read(IMPORT_PIECE).lstrip()[1:], True
        while rest:
            lines, at, more = [], 0, file.read(IMPORT_PIECE)
            with suppress(ValueError, RecursionError):  # an object that the next piece completes
                while found := opening.search(rest, at):
                    if found[1]:
                        wanted, at = found[1] in JSON_LISTS, found.end()
                        continue
                    value, at = decoder.raw_decode(rest, found.start())
                    if wanted:
                        lines.append(json.dumps(value))
            rest = rest[at:]
            if "{" in rest and (not more or len(rest) > 4 * IMPORT_PIECE):  # it is damaged, and is complained of
                lines.append("?")
                more = ""
            yield "\n".join(lines)
            rest = more and rest + more


def is_large_document(path: str) -> bool:
    """Whether it is one JSON value, too large to read at once, as against one to a line."""
    if not path.lower().endswith(".json") or file_size(path) <= 4 * IMPORT_PIECE:
        return False
    return not read_object(read_text(path, IMPORT_PIECE).strip().partition("\n")[0])


def pieces_of(path: str) -> Iterator[str]:
    """A file's text. A large one is cut between entries, and each piece repeats the front matter and heading."""
    lines: list[str] = []
    size, front, heading, unclosed = 0, "", "", False
    with open(path, encoding="utf-8-sig") as file:
        for line in file:
            openings = ("#", "- ", "* ", "{", "[2") if size > 2 * IMPORT_PIECE else ("#",)
            if size > IMPORT_PIECE and not unclosed and line.startswith(openings) and not lines[-1].endswith(",\n"):
                text = "".join(lines)
                front = front or text[: len(text) - len(split_front_matter(text)[1])]
                yield text
                lines, size = [front, heading], 0
            lines.append(line)
            size += len(line)
            unclosed ^= (line.lstrip().startswith("```") + line.lower().count("private>")) % 2 == 1
            heading = line if line.startswith("#") and not unclosed else heading
    yield "".join(lines)


def digest_of(salt: str, text: str) -> str:
    from hashlib import blake2s

    return blake2s(encode(salt + text), digest_size=12).hexdigest()


def unwanted_record(text: str, forgotten: str = "") -> Record:
    """Keeps an erased text from being imported again: a salted hash, its length and a hint. Never published."""
    salt, text = os.urandom(8).hex(), one_line(text)
    parts = salt, len(text), ord(text[0]) % 16, digest_of(salt, text)
    return Record({"erased": " ".join(map(str, parts)), "forgot": forgotten})


def holds_unwanted(words: str, erasure: Record) -> bool:
    """A short text that was forgotten would also be a part of others, so it counts only as a whole."""
    known = re.fullmatch(r"(\w+) (\d+) (\d+) (\w+)", erasure.value)
    if not known:
        return False
    size, hint = int(known[2]), int(known[3])
    if erasure.get("forgot") and size < SHORTEST_WORDING and size != len(words):
        return False
    places = range(len(words) - size + 1)
    starts = [at for at in places if ord(words[at]) % 16 == hint]
    parts = [words[at : at + size] for at in starts]
    return any(digest_of(known[1], part) == known[4] for part in parts)


class Importer:
    """Journals what is new in other tools' files. The lock is taken for one batch at a time, so nothing waits long."""

    def __init__(self, store: Store, project: str) -> None:
        self.store, self.project = store, project.lower()
        self.result = Imports()
        self.earlier: dict[int, str] = {}  # the IDs of earlier imports, by the hash of their words
        self.seen = {hash("")}  # control codes alone make no entry
        self.unwanted: list[Record] = []
        self.scopes: dict[str, list[str]] = defaultdict(list)  # what their sources now say of earlier imports

    def remember_earlier(self) -> None:
        """A source may go back to an old wording, so what a later import has replaced does not count."""
        facts, ids = self.store.facts, self.store.catalog.postings.labelled(["source:"])
        imported = set(ids)
        for batch in batched(ids, BATCH):
            for fact in facts.each(batch):
                if fact.record and fact.successor not in imported:
                    self.earlier[hash(one_line(fact.record.text))] = fact.id
        self.unwanted = [record for _, record in facts.records("erased")]

    def skip(self, path: str, why: str) -> None:
        self.result.skipped.append(Skipped(presentable(path), presentable(why)))

    def entries_in(self, path: str, siblings: Container[str]) -> Iterator[Imported]:
        """Of an export of several projects only ours is taken."""
        name, complaints, count = os.path.basename(path), [], 0
        projects: set[str] = set()
        for text in json_pieces_of(path) if is_large_document(path) else pieces_of(path):
            is_json = name.lower().endswith((".json", ".jsonl"))
            entries, faults = read_json_lines(text, name) if is_json else (read_markdown(text, name, siblings), [])
            complaints += faults
            count += len(entries)
            projects |= {entry.project for entry in entries} - {""}
            yield from (entry for entry in entries if len(projects) < 2 or entry.project.lower() == self.project)
        if len(projects) > 1:
            others = ", ".join(sorted(other for other in projects if other.lower() != self.project))
            complaints.append(f"it holds other projects ({others}): to take one of them, pass --project NAME")
        if not count and not complaints:
            complaints.append("it holds no note")
        for why in complaints[:20]:
            self.skip(path, why)

    def new_drafts(self, paths: list[str]) -> Iterator[Draft]:
        named = list(map(os.path.abspath, paths))
        files = unique(file for path in named for file in source_files(path))
        siblings = set(map(os.path.basename, files))
        for file in with_progress(files, "Reading"):
            try:
                if why := why_skipped(file, file in named):
                    self.skip(file, why)
                else:
                    yield from filter(None, (self.draft_of(entry, file) for entry in self.entries_in(file, siblings)))
            except UnicodeError:
                self.skip(file, "it is not UTF-8 text")
            except OSError as error:
                self.skip(file, f"it cannot be read ({error.strerror})")

    def draft_of(self, entry: Imported, file: str) -> Draft | None:
        text = clip_bytes(presentable(entry.text).strip(), MAX_ENTRY)
        words = one_line(text)
        globs = [glob for glob in entry.globs if not leaves_project(glob) and mask(glob) == glob]
        scoped = hash(words and " ".join([words, *entry.globs]))
        if scoped in self.seen:
            return None
        self.seen.update((scoped, hash(words)))
        if hash(words) in self.earlier or any(holds_unwanted(words, erasure) for erasure in self.unwanted):
            self.result.unchanged += 1
            if globs and hash(words) in self.earlier:
                self.scopes[self.earlier[hash(words)]] += globs
            return None
        source = relative(self.store.work, file) or file.replace(os.path.expanduser("~"), "~", 1)
        when = min(entry.time or os.path.getmtime(file), self.store.now)
        tags = [tag for tag in entry.tags if tag != "locked" and mask(tag) == tag]
        more = {"source": quote(source), "at": iso_time(when), "on": ""}
        return Draft(text, tags=tags[:20], scope={"in": globs}, more=more)

    def journal(self, drafts: list[Draft]) -> None:
        store = self.store
        with store.writing(create=True):
            run, records = store.create_log("note", closed=True), []
            for serial, draft in enumerate(drafts, 1):
                record = draft_record(store, run, f"{run}-E{serial:02}", draft)
                records.append(record)
                if draft.scope["in"] and not is_disowned(draft.tags):
                    fact = Fact(record.id, record)
                    records.append(fact.decide(as_rule(fact.new_line(), draft.scope)))
                self.result.imported.append(record.id)
            store.record(run, records)

    def supersede_reworded(self) -> None:
        """An entry that has left its source, where one much like it has appeared, was reworded."""
        store, new = self.store, self.result.imported
        dropped = [id for words, id in self.earlier.items() if words not in self.seen]
        if not 0 < len(dropped) * len(new) <= 1_000_000:
            return
        with store.writing():
            successors, records = store.facts.each(new), []
            for old in store.facts.each(dropped):
                alike = [fact for fact in successors if overlap(old.terms, fact.terms) >= 0.6]
                same_source = [fact.id for fact in alike if fact.get("source") == old.get("source")]
                if same_source and old.is_current and old.tier in (0, RULE) and not old.is_locked:
                    records.append(old.decide(None, f"superseded:{same_source[0]}"))
            store.record(run_of(new[-1]), records)

    def follow_scopes(self) -> None:
        """A rule whose source now names other files comes with those too."""
        with self.store.writing():
            rules = [fact for fact in self.store.facts.each(self.scopes) if fact.tier == RULE]
            lines = [as_rule(fact.new_line(), fact.scope, {"in": self.scopes[fact.id]}) for fact in rules]
            widened = [fact.decide(line) for fact, line in zip(rules, lines) if line.scope != fact.scope]
            self.store.record("", widened)

    def take_in(self, paths: list[str], dry_run: bool) -> Imports:
        if self.store.exists:
            self.store.refresh(thorough=True)
            self.remember_earlier()
        drafts = self.new_drafts(paths)
        if dry_run:
            self.result.imported = [f"(new) {excerpt(draft.text, 100)}" for draft in drafts]
            return self.result
        for batch in batched(drafts, IMPORT_BATCH):
            self.journal(batch)
        self.supersede_reworded()
        if self.scopes:
            self.follow_scopes()
        return self.result


def leaves_project(glob: str) -> bool:
    return ".." in glob.split("/") or glob.startswith("~") or glob[1:2] == ":"


# ---- redact and forget: the only changes to a log, or to a file that git has seen

SHORTEST_WORDING = 20  # a text that is shorter would also be a part of other texts


def erase(text: str, secret: str) -> str:
    """`text` without `secret`, however its lines are broken, and without a start of it that a cut has left."""
    flat = one_line(secret)
    if flat[:8] in text and "…" in text:
        for size in range(min(len(flat), 400), 7, -1):
            text = text.replace(flat[:size] + "…", MASK)
    return re.sub(r"\s+".join(map(re.escape, flat.split())), MASK, text)


def erased_block(block: str, erasure: Record) -> str:
    """One record or line of an entry, after an erasure. Of a forgotten entry only the ID stays."""
    record = (read_records(block) or [Record({})])[0]
    blank_lines = block[len(block.rstrip("\r\n")) :].partition("\n")[2]
    is_forgotten = erasure.text == FORGOTTEN
    if record.kind in ("id", "capture") and block.startswith(("[ID:", "[CAPTURE:")):
        fields = {record.kind: record.value} if is_forgotten else record.fields
        return Record(fields, erasure.text).render() + blank_lines
    if record.kind in ("redacted", "stands", "counted"):
        is_clean = record.text in (erasure.text, "") and not is_forgotten
        if is_clean or record.number("rev") >= erasure.number("rev") > 0:
            return block
        if is_forgotten:
            return Record({"redacted": record.value}, FORGOTTEN).render() + blank_lines
        return blank_lines
    is_bookkeeping = record.kind in USES or block.startswith("<!--") and not is_forgotten
    return block if is_bookkeeping or FORGOTTEN in block else blank_lines


def with_erasures(text: str, erasures: dict[str, Record]) -> str:
    """Any file of the store, with these entries erased by their IDs and no other touched."""
    if not any(id in text for id in erasures):
        return text
    blocks = []
    for block in split_blocks(text):
        line = re.sub(PROVENANCE, "", block.partition("\n")[0], count=1)
        first = re.match(r"\W*(?:(?i:ID|CAPTURE|COUNTED|STANDS|REDACTED|FOR): ?)?([\w-]+)", line)
        if first and (erasure := erasures.get(parse_id(first[1]))):
            block = erased_block(block, erasure)
        blocks.append(block)
    return "".join(blocks)


def new_wordings(redacted: list[Fact]) -> Iterator[Record]:
    """What tells a team's other clones of a redaction."""
    for fact in redacted:
        if fact.standing and (fact.standing.revision or fact.hot):
            yield fact.decide(None, fact.standing.left, fact.standing.auto)
        if fact.record and kind_of(fact.id) == "entry":
            yield Record({"redacted": fact.id, "rev": str(fact.revision + 1)}, fact.record.text)


class Eraser:
    """Rewrites every copy of the store's text: its own files, the safe, the team's files here, and the captures."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def copies(self) -> Iterator[tuple[Folder, str]]:
        """The caches are rebuilt instead."""
        store = self.store
        folders = [store.tree, store.safe.own] if store.safe else [store.tree]
        for files in folders:
            names = [HOT, f".{HOT}.tmp", *files.names(".bimri", deep=True)]
            for folder in (".bimri", LOGS, ARCHIVE, LOCAL, BACKUPS):  # what a kill has left
                with suppress(*TROUBLES):
                    listed = os.listdir(files.path(folder))
                    names += [f"{folder}/{name}" for name in listed if name.endswith(".tmp")]
            yield from ((files, name) for name in names if not name.startswith((CATALOG, INDEX, LEDGER, LOCK, SHARED)))
        tracked = [f"./{name}" for name in store.site.tracked if store.work != store.root]
        if store.config.trusts_team:
            yield from ((store.shared.files, name) for name in store.shared.files.names(SHARED, deep=True) + tracked)
        typed = store.captures.files
        yield from ((typed, name) for name in typed.names(".", deep=True))

    def holding(self, clean: Callable[[str, str], str]) -> list[tuple[Folder, str]]:
        copies = with_progress(list(self.copies()), "Searching")
        return [(files, name) for files, name in copies if clean(name, text := files.text(name)) != text]

    def rewrite(self, clean: Callable[[str, str], str], copies: list[tuple[Folder, str]]) -> None:
        store = self.store
        for files, name in copies:
            text = clean(name, files.text(name))
            replace(files.path(name), encode(text, like=files.read(name, 3) or b""))
        if safe := store.backing:
            rewritten = [name for files, name in copies if files is store.tree]
            safe.keep(filter(safe.own.stamp, rewritten))
        store.queue.drop_words_on()
        store.ledger.notices = []
        store.ledger.archives.update(store.files.versions(ARCHIVE))
        for run in store.ledger.runs.values():
            run.notices, run.cause = [], clean("", run.cause)
        store.forget_what_was_read()
        for files in (store.files, store.tree, store.captures.files):
            discard_catalog(files)
        if safe:
            discard_catalog(safe.own)
            safe.own.remove(INDEX)
        store.catalog.fill()
        rebuild_index(store)

    def carry_out(self, erasures: dict[str, Record]) -> None:
        outgoing = self.store.shared.outgoing
        published = {with_suffixes(id, outgoing): record for id, record in erasures.items()}

        def clean(name: str, text: str) -> str:
            is_teams = name.startswith(SHARED) or name.removeprefix("./") in self.store.site.tracked
            return with_erasures(text, published if is_teams else erasures)

        self.rewrite(clean, self.holding(clean))
        self.store.ledger.erasures = len(erasures_of(self.store))

    def catch_up(self) -> None:
        """Carry out what a teammate has erased, and what git has brought back."""
        store, erasures = self.store, erasures_of(self.store)
        forgotten = [id for id, erasure in erasures.items() if erasure.text == FORGOTTEN]
        bodies = store.facts.copies(erasures, "id")
        has_old_text = any(text != erasures[id].text for id, _, text in bodies)
        lines = store.facts.copies(forgotten, "stands", "counted")
        has_old_line = any(text not in ("", FORGOTTEN) for _, _, text in lines)
        if store.config.trusts_team and (has_old_text or has_old_line or len(erasures) > store.ledger.erasures):
            self.carry_out(erasures)

    def forget(self, caller: Caller, ids: list[str]) -> None:
        store = self.store
        for id in ids:
            if kind_of(id) == "run":
                raise Refusal(f"{id} is a run, and nothing was changed. `redact` takes words out of its outcome.")
            if not resolves(store, id):
                raise Refusal(f"there is no entry {id}, and nothing was changed. Find its ID with `recall WORDS`.")
        erasures = {id: Record({"redacted": id}, FORGOTTEN) for id in ids}
        records = [record for id, record in erasures.items() if kind_of(id) != "capture"]
        for fact in store.facts.each(ids):
            if fact.record and fact.get("source") and not fact.is_forgotten:
                item = one_line(fact.record.text).partition(": ")[2]  # it may come again under another heading
                records.append(unwanted_record(item if len(item) >= SHORTEST_WORDING else fact.record.text, fact.id))
        store.record(writing_run(store, caller), records)
        self.carry_out({**erasures_of(self.store), **erasures})

    def redact(self, caller: Caller, secret: str) -> int:
        """Replace a leaked string wherever it is now, and return in how many files. The team gets only new wordings."""

        def clean(_name: str, text: str) -> str:
            return erase(erase(text, secret), secret.lower())  # as a tag or a key has it

        def outline(text: str) -> list[str]:
            return re.findall(r'(?m)^# Run .*|^#+ Tier|^(?:[-*] )?\**\[[^\]\n]*\]|^  "\w+":|^<!-- \[\w+:', text)

        store, copies = self.store, self.holding(clean)
        texts = [files.text(name) for files, name in copies]
        if any(outline(clean("", text)) != outline(text) for text in texts):
            raise Refusal(
                "that string is part of the store's own markers, and nothing was changed. Give the secret alone."
            )
        shown = store.facts.each(store.facts.mentioning(secret.split()[0]))
        entries = [fact for fact in shown if kind_of(fact.id) != "run"]
        reworded = {fact.id: fact for fact in entries if clean("", fact.text) != fact.text}
        self.rewrite(clean, copies)
        for _, name in self.holding(clean):
            raise Refusal(f"the string is still in {name}. Stop whatever writes it there, and run `redact` again.")
        records = []
        if any(fact.get("source") for fact in reworded.values()):
            records.append(unwanted_record(secret))
        if store.publisher or store.config.has_joined:
            records += new_wordings(store.facts.each(reworded))
        if records:
            store.record(writing_run(store, caller), records)
        store.ledger.erasures = len(erasures_of(self.store))
        return len({name.removeprefix("./") for _, name in copies})


def rebuild_index(store: Store) -> None:
    """Write index.tsv afresh, holding only a batch of rows in memory."""
    store.files.write(INDEX, INDEX_HEADER, sync=False)
    ids = sorted((id for id in store.facts.ids_between("P", "S") if kind_of(id) != "run"), key=id_order)
    for facts in map(store.facts.each, batched(ids, BATCH)):
        store.files.append(INDEX, "".join(map(index_rows, facts)), sync=False)


# ======================================================================================================================
# Curation: the one queue of proposals. The engine finds and counts; the agent or a person decides.
# ======================================================================================================================

WORKLIST = 12
WINDOW = 3000  # wording is compared among hot memory and this many of the newest entries
ROUTINE = 4  # a line journaled this often with only its numbers changed is a routine, not a finding
STAGES = ("harvest", "merge", "refine", "consolidate", "distil")
HEARTBEATS = {"micro": "harvest", "daily": "refine", "weekly": "consolidate", "monthly": "distil"}
REFLEX = f"""{COMMONPLACE} previous recent earlier last prior past history context memory note decision task todo plan
    project session status progress convention rule anything everything overview know"""


@dataclass
class Proposal:
    """One suggestion. If it has a `command`, it needs words or a choice that only the agent can supply."""

    kind: str
    ids: list[str]
    text: str
    rank: float = 0.0
    command: str = ""
    salt: str = ""
    answer: str = ""  # the `mark` that settles it, where a brief may ask for that
    certain: bool = False  # needs no judgment, so `auto` mode applies it
    number: int = 0

    @property
    def stage(self) -> str:
        return PROPOSALS[self.kind].stage

    @cached_property
    def key(self) -> str:
        ids = sorted(self.ids)
        first = " ".join([self.kind, *ids, self.salt])
        second = " ".join([self.salt, *ids])
        return fingerprint(first) + fingerprint(second[::-1])

    def question(self, engine: str) -> str:
        return f"{self.text.removesuffix('.')}: {engine} {self.answer or self.command}"


def cite_fact(fact: Fact) -> str:
    return cite(fact.id, fact.statement)


def cite_line(entry: Entry) -> str:
    return cite(entry.id, entry.statement, 70)


def gist(fact: Fact) -> str:
    if fact.hot and not fact.hot.text.endswith("…"):
        return fact.hot.text
    return fact.text[:600]


def is_local(fact: Fact) -> bool:
    """Whether it is a note on one file, which a reminder brings back when it applies."""
    named = [path for path in fact.paths if re.search(EXTENSION, path)]
    return len({anchor.path for anchor in fact.anchors} or named) == 1


# ---- What hot memory alone shows. These cost so little that every brief looks for them.


def find_challenges(store: Store) -> Iterator[Proposal]:
    """Recent attempts on locked lines that nobody has answered by using the line since."""
    recent = sorted((record for _, record in store.facts.records("id", 50)), key=lambda record: id_order(record.id))
    latest = {record.get("blocked"): record.id for record in recent if record.get("blocked")}
    for tried in store.facts.each(latest.values()):
        locked = store.facts.get(tried.get("blocked"))
        if locked and locked.is_locked and not tried.standing:
            uses = [event for event in locked.events if event.record.kind in USES and not event.record.get("as")]
            run = id_order(run_of(tried.id))
            if all(event.time < tried.recorded or id_order(event.run) < run for event in uses):
                text = f"Locked {cite_line(locked.new_line())} was challenged by {cite(tried.id, tried.text, 70)}."
                advice, command = "Ask the owner; if it stands, say so.", f"mark used {locked.id}"
                yield Proposal("challenge", [locked.id, tried.id], f"{text} {advice}", command=command)


def conflict_of(first: Fact, second: Fact, form: str) -> Proposal:
    text = form.format(f"{cite_line(first.new_line())} and {cite_line(second.new_line())}")
    return Proposal("conflict", [first.id, second.id], text, command="mark closed ID")


def dispute_over(store: Store, fact: Fact) -> Proposal | None:
    """Two clones have each decided something for one entry, neither knowing of the other."""
    kept, lost, *_ = rivals = contenders(fact.decisions)
    successors = [other for other in store.facts.each(rival.successor for rival in rivals) if other.is_current]
    if kept.successor and lost.successor:
        if len(successors) < 2 or successors[0].key:
            return None
        return conflict_of(successors[0], successors[1], f"Both {{}} replace {fact.id}. Close the wrong one.")
    if kept.left and lost.left:
        if not successors:
            return None
        new = successors[0]
        text = f"{cite_line(new.new_line())} replaces {fact.id}, which a teammate had closed. If it is wrong, close it."
        return Proposal("conflict", [new.id], text, command=f"mark closed {new.id}")
    if kept.left:
        text = f"A merge closed {cite(fact.id, lost.line.text, 70)}, which the other side had kept."
        text += " If it holds, log it again. Then confirm the closing."
        return Proposal("conflict", [fact.id], text, command=f"mark closed {fact.id}", salt=lost.outline)
    other = f'"{excerpt(lost.line.render(), 2 * MAX_HEADLINE)}"'
    if lost.left:
        other = "the other side's closing it"
    text = f"A merge kept {cite_line(kept.line)}, not {other}. Edit it, or confirm it."
    return Proposal("conflict", [fact.id], text, command=f"mark used {fact.id}", salt=lost.outline)


def find_conflicts(store: Store, lines: list[Fact]) -> Iterator[Proposal]:
    holders: dict[str, Fact] = {}
    for fact in lines:
        other = holders.setdefault(fact.key, fact)
        if fact.key and other.id != fact.id:
            yield conflict_of(other, fact, "One key has two values, {}. Close the wrong one.")
    if store.site.is_delivered and store.config.trusts_team:
        disputed = [fact for fact in lines if len(contenders(fact.decisions)) > 1] + store.facts.disputed()
        yield from filter(None, (dispute_over(store, fact) for fact in {fact.id: fact for fact in disputed}.values()))


def find_removals(store: Store, lines: list[Fact]) -> Iterator[Proposal]:
    branches = {fact.id: read_position(fact.get("on")).branch for fact in lines}
    for decay in sorted(decays_of(store, lines), key=lambda decay: (-decay.entry.importance, decay.weight)):
        entry, branch = decay.entry, branches[decay.entry.id]
        if decay.flagged:
            is_here = branch in ("", store.position.branch, *TRUNKS)
            where = "" if is_here else f", from branch {excerpt(branch, 60)},"
            answer = f"mark used {entry.id} (or mark closed, if it no longer holds)"
            yield Proposal("remove", [entry.id], f"{cite_line(entry)}{where} has faded.", -decay.weight, answer=answer)


def unfinished_runs(store: Store) -> list[str]:
    """The runs whose work nobody has taken up or closed: this branch's first, and the newest first."""
    branches = store.catalog.runs.unfinished()
    return sorted(branches, key=lambda run: branches[run] not in ("", store.position.branch))


def find_old_handoffs(store: Store) -> Iterator[Proposal]:
    for log in store.logs_of(unfinished_runs(store)[:HANDOFFS]):
        days = days_between(log.ended or store.now, store.now)
        if days > OLD_AGE:
            text = f"{log.run} was left unfinished {days} days ago. If nobody will take it up, close it."
            yield Proposal("unfinished", [log.run], text, command=f"mark closed {log.run}")


CHORES = ("unfinished", "remove", "due")


def agenda(store: Store) -> list[Proposal]:
    """The most pressing first."""
    lines = list(own_lines(store, 1, 2).values())
    found = [*find_challenges(store), *find_conflicts(store, lines)]
    found += [*find_old_handoffs(store), *find_removals(store, lines)]
    settled = store.facts.settled(proposal.key for proposal in found)
    return [proposal for proposal in found if proposal.key not in settled]


# ---- What the whole record shows


@dataclass
class Pair:
    old: Fact
    new: Fact
    verdict: str

    @property
    def has_hot(self) -> bool:
        return bool(self.old.hot or self.new.hot)


class Survey:
    """What the stages look at. They work from the whole record, not from a position in it, so no run is skipped."""

    def __init__(self, project: Project) -> None:
        self.project, self.store = project, project.store
        self.moved: set[str] = set()
        self.settled: set[str] = set()
        self.consumed: dict[str, set[str]] = defaultdict(set)  # by kind of proposal
        for _, record in self.store.facts.records("settled"):
            self.settled.add(record.value)
            self.consumed[record.get("as")].update(split_list(record.get("ids")))

    @property
    def catalog(self) -> Catalog:
        return self.store.catalog

    @cached_property
    def failed(self) -> set[str]:
        return set(self.catalog.runs.with_outcome(*FAILURES))

    @cached_property
    def signature(self) -> str:
        """Changes when there is something new to look at. An idle run changes nothing that is counted here."""
        store = self.store
        established = any(fact.hot and fact.hot.confidence == "established" for fact in self.in_hot)
        week = store.now // (7 * DAY)
        basis = store.facts.size(), established and store.count, week, sorted(times_doubted(store))
        return fingerprint(repr((basis, store.position.commit)))

    @cached_property
    def in_hot(self) -> list[Fact]:
        return self.store.facts.placed(1, 2, 3, RULE)

    @cached_property
    def recent(self) -> list[Fact]:
        facts = {fact.id: fact for fact in self.store.facts.newest("id", WINDOW) + self.in_hot}
        entries = [fact for fact in facts.values() if kind_of(fact.id) == "entry" and self.catalog.is_searched(fact)]
        return sorted((fact for fact in entries if fact.state != "blocked"), key=lambda fact: id_order(fact.id))

    @cached_property
    def routine(self) -> set[str]:
        shapes = defaultdict(list)
        for fact in self.recent:
            shapes[shape_of(gist(fact))].append(fact.id)
        return {id for ids in shapes.values() if len(ids) >= ROUTINE for id in ids}

    @cached_property
    def alike(self) -> list[Pair]:
        """Pairs of live entries with like wording. Each meets only the last few that share one of its rarest words."""
        live = [fact for fact in self.recent if fact.is_current and not fact.key]
        live = [fact for fact in live if fact.hot or fact.importance >= 3 and fact.id not in self.routine]
        words = {fact.id: frozenset(filterfalse(has_digit, terms(gist(fact)))) for fact in live}
        frequency = Counter(word for held in words.values() for word in held)
        shelves: dict[str, list[Fact]] = defaultdict(list)
        pairs = []
        for fact in live:
            held = words[fact.id]
            rarest = sorted((word for word in sorted(held) if frequency[word] > 1), key=frequency.__getitem__)[:3]
            met: list[Fact] = []
            for word in rarest:
                met += shelves[word][:1] + shelves[word][-12:]
                shelves[word].append(fact)
            for other in unique(met):
                similar = overlap(held, words[other.id]) >= 0.5
                if similar and (verdict := likeness(gist(other), gist(fact))):
                    pairs.append(Pair(other, fact, verdict))
        return pairs


def find_additions(survey: Survey) -> Iterator[Proposal]:
    """An important entry that names no file has nothing but a prompt to bring it back."""
    ids = set(survey.store.facts.important_without_line()) - survey.consumed["add"]
    newest = sorted(ids, key=lambda id: (run_of(id) in survey.failed, id_order(id)), reverse=True)[:200]
    said = [fact.terms for fact in survey.in_hot]
    for fact in filter(survey.catalog.is_searched, survey.store.facts.each(newest)):
        is_anchored = fact.anchors or fact.get("about")
        if fact.is_current and not is_anchored and all(overlap(fact.terms, other) < 0.7 for other in said):
            said.append(fact.terms)
            failed = run_of(fact.id) in survey.failed
            source = ", from a failed run," if failed else ""
            text = f"{cite_fact(fact)} is I:{fact.importance}{source} and may never come back: make it a rule."
            yield Proposal("add", [fact.id], text, fact.importance + 10 * failed)
    for fact in filter(survey.catalog.is_searched, survey.store.facts.inbox()):
        yield Proposal("add", [fact.id], f"{cite_fact(fact)} awaits judgment.", 6, salt=fingerprint(fact.text))


def doubtful_entries(project: Project, others: Iterable[Fact]) -> Iterator[tuple[Fact, Doubts]]:
    """Of those that were shown with a label, and of these others, the ones that are still in doubt."""
    facts = project.store.facts.of(times_doubted(project.store))
    facts.update((fact.id, fact) for fact in others)
    for fact in facts.values():
        if fact.is_current and kind_of(fact.id) == "entry" and (doubts := project.doubts(fact)):
            yield fact, doubts


def find_contradictions(survey: Survey) -> Iterator[Proposal]:
    named = set()
    for pair in reversed(survey.alike):
        old, new = pair.old, pair.new
        if pair.verdict == "contradict" and (pair.has_hot or is_statement(gist(new))) and old.id not in named:
            named.add(old.id)
            text = f"{cite_fact(old)} and {cite_fact(new)} disagree. Close the wrong one."
            rank = bool(old.hot) + bool(new.hot)
            yield Proposal("contradict", [old.id, new.id], text, rank, f"mark closed {old.id}")


def duplicate_groups(survey: Survey) -> Iterable[list[Fact]]:
    """Like lines in a journal mostly tell of two like events. Only a headline or a statement is worth merging."""
    groups: dict[str, list[Fact]] = {}
    grouped = set()
    for pair in survey.alike:
        old, new = pair.old, pair.new
        lasting = is_statement(gist(new)) or pair.verdict == "same" and not reports_work(gist(new))
        free = old.id not in grouped and new.id not in grouped and new.id not in groups
        settled = {old.id, new.id} <= survey.consumed["merge"]
        if pair.verdict != "contradict" and (pair.has_hot or lasting) and free and not settled:
            groups.setdefault(old.id, [old]).append(new)
            grouped.add(new.id)
    return groups.values()


def find_duplicates(survey: Survey) -> Iterator[Proposal]:
    def weight(fact: Fact) -> tuple[Any, ...]:
        place = (0, 3, 2, 1, 4)[fact.tier]  # a rule, then the tiers, then what has no line
        return fact.is_locked, place, len(fact.terms), id_order(fact.id)

    for group in duplicate_groups(survey):
        kept, *others = sorted(group, key=weight, reverse=True)
        others = [fact for fact in others if not fact.is_locked]
        certain = all(one_line(fact.text) == one_line(kept.text) for fact in others)
        copies = [fact.id if certain else cite_fact(fact) for fact in others[:3]]
        if len(others) > 3:
            copies.append("…")
        if others:
            text = f"{cite_fact(kept)} would replace {', '.join(copies)}."
            rank = sum(bool(fact.hot) for fact in group)
            yield Proposal("merge", [fact.id for fact in (kept, *others)], text, rank, certain=certain)


def find_promotions(survey: Survey) -> Iterator[Proposal]:
    """Tier 1 is for what is used across the project: never a status, a deadline or a note on one file."""
    for fact in survey.catalog.facts.often_used():
        if kind_of(fact.id) != "entry" or not fact.is_current or fact.tier in (1, RULE):
            continue
        if is_passing(gist(fact)) or dates_in(gist(fact)) or is_local(fact):
            continue
        uses = len(fact.runs(*USES))
        worked, failed = len(fact.runs("worked")), len(fact.runs("failed"))
        if worked > failed or uses >= 5 and not failed:
            text = f"{cite_fact(fact)} was used in {plural(uses, 'run')}"
            if worked:
                text += f" and worked in {worked}"
            yield Proposal("promote", [fact.id], f"{text}: into Tier 1.", uses + 2 * worked)


def outlives_its_claims(claims: Claims, fact: Fact, failed: dict[str, str]) -> bool:
    """Whether its file was only edited, its names have only moved, or it tells of the removal itself."""
    only_edited = failed.items() <= {(about_path(fact.claim("about")), "changed")}
    tells_of_it = re.search(r"(?i)\b(?:removed|deleted|dropped|renamed|recreate)\b", gist(fact))
    names = [anchor for anchor in fact.anchors if not anchor.is_path]
    has_moved = names and all(name.token not in failed and claims.locate(name) for name in names)
    return bool(only_edited or tells_of_it or has_moved)


def find_stale(survey: Survey) -> Iterator[Proposal]:
    claims, doubted = survey.project.claims, times_doubted(survey.store)
    survey.project.allow(60)
    for fact, doubts in doubtful_entries(survey.project, survey.recent):
        if doubts.elsewhere or fact.is_locked:
            continue
        if doubted[fact.id] >= DOUBTFUL_SHOWINGS or not outlives_its_claims(claims, fact, doubts.failed):
            label = doubt_labels(doubts)[0]
            text = f"{excerpt(label, 120)} since {cite_fact(fact)}. Apply to close it, dismiss if it holds."
            salt = claims.content_mark(fact.get("about")) if fact.claim("about") else label
            yield Proposal("stale", [fact.id], text, fact.weight, salt=salt)


def find_gaps(survey: Survey) -> Iterator[Proposal]:
    """A search is a reflex if it names no subject, if most runs make it, or if there is nothing at all to find."""
    if not survey.recent:
        return
    searches: dict[frozenset[str], tuple[str, set[str]]] = {}
    for log, miss in survey.store.facts.records("miss", 500):
        text, words = miss.text, frozenset(terms(miss.text))
        known = next((other for other in searches if overlap(words, other) >= 0.5), words)
        searches.setdefault(known, (text, set()))[1].add(log)
    for words, (text, logs) in searches.items():
        habit = len(logs) >= max(4, sum(survey.catalog.runs.counts().values()) / 2)
        reflex = habit or words <= terms_in(REFLEX)
        if len(logs) >= 2 and not reflex and searched_in_vain(candidates(survey.catalog, Query(text))):
            reason = f'"{excerpt(text, 110)}" was searched for in vain in {len(logs)} runs.'
            yield Proposal("gap", [], reason, len(logs), "log 'THE ANSWER'", " ".join(sorted(words)))


def takes_evidence(catalog: Catalog, pattern: Fact) -> bool:
    """Not once it is refuted or closed, nor while its rule stands. One that merely faded may come back."""
    if pattern.standing and (rule := catalog.facts.get(pattern.standing.left.partition("graduated:")[2])):
        return not (rule.hot or rule.successor)
    return pattern.is_current


def theme_sources(survey: Survey, counted: set[str]) -> dict[str, Fact]:
    """The entries, and the failed runs' reasons, that no pattern has counted. A run's entry and its failure are one."""
    spent = survey.consumed["pattern"] | counted | set(map(run_of, counted))
    sources = {}
    for fact in survey.recent:
        chore = fact.id in survey.routine and not tells_of_trouble(fact.id, fact.text, survey.failed)
        is_rule = fact.entry and fact.entry.tier in (1, RULE)
        if fact.id not in spent and not (fact.key or is_rule or chore):
            sources[fact.id] = fact
    sources.update(survey.catalog.facts.of(sorted(survey.failed - spent, key=id_order)[-500:]))
    return {id: fact for id, fact in sources.items() if fact.text}


def pattern_on(catalog: Catalog, patterns: list[Fact], core: frozenset[str]) -> Fact | None:
    """The latest pattern that, with its latest evidence, already states a theme."""
    for pattern in reversed(patterns):
        line = pattern.new_line()
        cited = [fact.text[:300] for fact in catalog.facts.each(line.evidence[-3:])]
        said = terms(" ".join([line.text, *cited]))
        if len(core.intersection(said)) >= max(2, len(core) / 2):
            return pattern
    return None


def find_patterns(survey: Survey) -> Iterator[Proposal]:
    """Recurring themes. One that a pattern already states is offered as evidence for that pattern."""
    patterns = survey.catalog.facts.patterns()
    facts = theme_sources(survey, {id for pattern in patterns for id in pattern.new_line().evidence})
    texts = {id: fact.text[:300] for id, fact in facts.items()}
    for core, ids in themes(texts, survey.failed):
        evidence = f"--evidence {','.join(ids[-8:])}"
        command = f"pattern 'HYPOTHESIS' {evidence} --falsify 'CONDITION'"
        if pattern := pattern_on(survey.catalog, patterns, core):
            if not takes_evidence(survey.catalog, pattern):
                continue
            command = f"pattern {pattern.id} {evidence}"
        sample = "; ".join(cite_fact(facts[id]) for id in ids[-2:])
        words = unique(word for word in words_of(texts[ids[-1]]) if stem(word) in core)
        text = f'"{" ".join(words)}" recurs in {len(ids)} runs, as in {sample}.'
        rank = len(ids) + 3 * sum(run_of(id) in survey.failed for id in ids)
        yield Proposal("pattern", ids, text, rank, command)


def find_graduates(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.in_hot:
        if fact.hot and fact.hot.confidence == "established":
            counted = [event.run for event in fact.events if event.record.get("as") == "established"]
            since = counted[-1:] or sorted(fact.hot.evidence, key=id_order)[:ESTABLISHED]
            last = max(map(number_of, [*since, *fact.runs("failed")]), default=0)
            survived = sum(number_of(run.id) > last for run in survey.catalog.runs.history(1000))
            if survived >= 10:
                text = f"{cite_fact(fact)} has stood unfalsified for {survived} runs: into Tier 1 as a rule."
                rank = fact.hot.observations
                yield Proposal("graduate", [fact.id], text, rank, salt=str(fact.revision), certain=True)


def find_skills(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.catalog.facts.often_used():
        worked = len(fact.runs("worked"))
        tried = worked + len(fact.runs("failed"))
        if fact.type == "procedural" and fact.is_current and worked >= 3 and worked >= 0.7 * tried:
            text = f"{cite_fact(fact)} worked {worked} times of {tried}: write a SKILL.md."
            yield Proposal("skill", [fact.id], text, worked)


# ---- Carrying proposals out

if TYPE_CHECKING:
    Applied = Union[list[Marked], Logged, str]  # the last is the path of a skill


@dataclass
class Settled:
    """What became of one proposal."""

    proposal: Proposal
    verdict: str  # applied, dismissed or skipped
    result: Applied = ""


def add_headline(project: Project, caller: Caller, facts: list[Fact]) -> list[Marked] | Logged:
    """An important entry becomes a rule, which does not fade. A note of the inbox becomes work in hand."""
    fact = facts[0]
    if kind_of(fact.id) == "entry":
        return mark("rule", project, caller, facts)
    text = f"{clip_bytes(fact.text, MAX_ENTRY - 1000)}\nFrom {fact.id}."
    return log_entry(project, caller, Draft(text, hot=True, headline=one_line(fact.text.lstrip("# "))))


def merge_entries(project: Project, caller: Caller, facts: list[Fact]) -> Logged:
    kept, *others = facts
    records = superseding(others, kept.id)
    line = kept.new_line()
    for other in map(Fact.new_line, others):
        line.importance = max(line.importance, other.importance)
        line.refresh(other.last)
        line.add_tags(tag for tag in other.tags if ":" not in tag)
        if line.tier == RULE:
            line = as_rule(line, line.scope, other.scope)
    if kept.hot:
        records.append(kept.decide(line))
    project.store.record(writing_run(project.store, caller), records)
    return Logged(kept.id, "kept", superseded=[other.id for other in others])


def let_fade(project: Project, caller: Caller, facts: list[Fact]) -> list[Marked]:
    """The line leaves, and its entry stays current, so that it still comes back when the work touches it."""
    records = [fact.decide(None, "decayed:removed", "decay") for fact in facts]
    project.store.record(writing_run(project.store, caller), records)
    return [Marked(fact.id, "faded") for fact in facts]


def mark(action: str, project: Project, caller: Caller, facts: list[Fact]) -> list[Marked]:
    return Marking(project, caller, action, [fact.id for fact in facts], Draft("")).carry_out()


def consume(store: Store, note: str) -> None:
    """Move an inbox note to the archive, masked, under a name that its content makes unique."""
    for files in unique([store.files, store.tree]):
        for source in files.names(INBOX, deep=True):
            if presentable(source) == presentable(note):
                data = files.read(source) or b""
                prefix = f"{CONSUMED}/{iso_date(store.now)}-{fingerprint(data)}-"
                name = prefix + base_name(source)[-100:]
                if mask(decode(data)) != mask_keys(decode(data)):  # masking can err
                    store.files.append(UNMASKED, mask_keys(decode(data)).rstrip("\n") + "\n")
                if b"\0" not in data:
                    data = encode(mask(decode(data)), like=data)
                replace(store.files.path(name), data)
                if store.backing:
                    store.backing.keep([name])
                files.remove(source)


def write_skill(project: Project, _caller: Caller, facts: list[Fact]) -> str:
    """Returns its path. An existing skill is never overwritten."""
    fact, store, files = facts[0], project.store, Folder(project.store.work)
    words = re.findall("[a-z0-9]+", unaccented(fact.text[:200]).lower())
    words = [word for word in words if word not in STOPWORDS and word not in ("claude", "anthropic")]
    name = "-".join(words[:4])[:36].strip("-") or "procedure"
    if files.stamp(f".claude/skills/{name}/SKILL.md"):
        name += f"-{fact.id.lower()}"
    path = f".claude/skills/{name}/SKILL.md"
    description = json.dumps(re.sub("[<>]", "", clip(fact.text, 300)), ensure_ascii=False)
    report = f"After following this, say how it went: `{store.command} mark worked {fact.id}` (or `failed`)."
    if not files.stamp(path):
        front_matter = f"---\nname: {name}\ndescription: {description}\n---\n"
        files.write(path, f"{front_matter}\n{fact.text}\n\n{report}\n")
    return path


@dataclass
class Kind:
    """A kind of proposal. One without a finder is on the agenda, and is always looked for."""

    stage: str
    find: Callable[[Survey], Iterator[Proposal]] | None = None
    apply: Callable[[Project, Caller, list[Fact]], Applied] | None = None


PROPOSALS = {  # the most valuable first
    "challenge": Kind("harvest"),
    "conflict": Kind("harvest"),
    "contradict": Kind("harvest", find_contradictions),
    "graduate": Kind("distil", find_graduates, partial(mark, "core")),
    "stale": Kind("refine", find_stale, partial(mark, "closed")),
    "pattern": Kind("consolidate", find_patterns),
    "skill": Kind("distil", find_skills, write_skill),
    "add": Kind("harvest", find_additions, add_headline),
    "merge": Kind("merge", find_duplicates, merge_entries),
    "promote": Kind("refine", find_promotions, partial(mark, "core")),
    "gap": Kind("refine", find_gaps),
    "unfinished": Kind("harvest"),
    "remove": Kind("harvest", None, let_fade),
}


def due_stages(survey: Survey) -> set[str]:
    """The stages whose interval has passed, and that have something new to see."""
    store = survey.store
    due: set[str] = set()
    if curation_due(store):  # a brief may have promised that
        due.update(("harvest", "refine"))
    for stage in STAGES:
        when, seen = store.queue.stages.get(stage, (0, ""))
        if not 0 <= store.now - when < store.settings.interval(stage) and seen != survey.signature:
            due.add(stage)
    return due


def number_proposals(survey: Survey, proposals: list[Proposal], stages: Collection[str], only: str) -> list[Proposal]:
    """Number the best proposals. A number is never used again; a stage with more to offer stays due."""
    store, queue = survey.store, survey.store.queue
    listed = [proposal for proposal in proposals if only in ("", proposal.stage)][:WORKLIST]
    for proposal in listed:
        if not proposal.number:
            proposal.number = queue.numbered = queue.numbered + 1
    numbered = [proposal for proposal in proposals if proposal.number]
    queue.proposals = {proposal.key: [proposal.number, proposal.stage] for proposal in numbered}
    queue.worklist = {proposal.key: proposal.text for proposal in numbered if PROPOSALS[proposal.kind].find}
    for stage in stages:
        queue.stages[stage] = [store.now, survey.signature]
        if any(proposal.stage == stage and not proposal.number for proposal in proposals):
            del queue.stages[stage]
    return listed


def propose(survey: Survey, stages: Collection[str]) -> list[Proposal]:
    """What these stages find, and the earlier proposals that still stand. Kinds take turns, best first within each."""
    numbered = survey.store.queue.proposals
    standing = {stage for _, stage in numbered.values()}
    always = agenda(survey.store)
    turns: dict[tuple[int, int, int], Proposal] = {}
    for place, (name, kind) in enumerate(PROPOSALS.items()):
        found = [proposal for proposal in always if proposal.kind == name]
        if kind.find and kind.stage in {*stages, *standing}:
            found = [proposal for proposal in kind.find(survey) if kind.stage in stages or proposal.key in numbered]
        found = [proposal for proposal in found if proposal.key not in survey.settled]
        for turn, proposal in enumerate(sorted(found, key=lambda proposal: -proposal.rank)):
            proposal.number, _ = numbered.get(proposal.key, (0, ""))
            turns[turn // 3, place, turn] = proposal
    return [turns[turn] for turn in sorted(turns)]


def settle(survey: Survey, caller: Caller, proposal: Proposal, apply: bool) -> Settled:
    """Carry out or decline a proposal. Either way the log records it, and it never comes back."""
    store, kind = survey.store, PROPOSALS[proposal.kind]
    settled, facts = Settled(proposal, "applied" if apply else "dismissed"), store.facts.each(proposal.ids)
    if apply and kind.apply:
        settled.result = kind.apply(survey.project, caller, facts)
    elif proposal.kind == "stale":  # it holds, so it loses its label
        mark("used", survey.project, caller, facts)
    for id in proposal.ids:
        if kind_of(id) == "note":
            consume(store, id)
    fields = {"settled": proposal.key, "as": proposal.kind, "ids": ",".join(filter(parse_id, proposal.ids))}
    store.record(writing_run(store, caller), [Record(fields, settled.verdict)])
    store.queue.proposals.pop(proposal.key, None)
    store.queue.worklist.pop(proposal.key, None)
    survey.settled.add(proposal.key)
    return settled


def curation_due(store: Store) -> list[Proposal]:
    """A word for the brief, when something is sure to be waiting that `maintain` has not listed."""
    listed = " ".join(store.queue.worklist.values())
    doubted = times_doubted(store)
    shown = store.facts.each(id for id in doubted if doubted[id] >= DOUBTFUL_SHOWINGS)
    waiting = store.tree.names(INBOX, deep=True)
    waiting += [fact.id for fact in shown if fact.is_current and not fact.is_locked and Project(store).doubts(fact)]
    news = sorted(name for name in waiting if name not in listed)
    if store.site.is_delivered and (erased := len(erasures_of(store))) > store.ledger.erasures:
        news.append(str(erased))
    if not news:
        return []
    return [Proposal("due", [], "Curation is due", answer="maintain", salt=" ".join(news))]


def settle_all(survey: Survey, caller: Caller, proposals: list[Proposal], apply: bool) -> Iterator[Settled]:
    """Settle in order. Once an entry has been retired or moved, what else was proposed for it is looked at anew."""
    for proposal in proposals:
        moves = apply and proposal.kind != "skill"
        if moves and survey.moved.intersection(proposal.ids):
            yield Settled(proposal, "skipped")
        elif proposal.key not in survey.settled:
            yield settle(survey, caller, proposal, apply)
            if moves:
                survey.moved.update(proposal.ids)


def by_number(store: Store, proposals: list[Proposal], numbers: Sequence[str], apply: bool) -> list[Proposal]:
    """The proposals that these numbers name. One wrong number refuses them all."""
    known = {str(proposal.number): proposal for proposal in proposals if proposal.number}
    if "all" in numbers:
        return [proposal for proposal in known.values() if not (apply and proposal.command)]
    for number in numbers:
        if number not in known:
            raise Refusal(f"there is no open proposal {number}: it is settled, or no longer applies. Run `maintain`.")
        if apply and known[number].command:
            command = f"{store.command} {known[number].command}"
            raise Refusal(f"proposal {number} needs your words. Complete and run: {command}")
    return [known[number] for number in numbers]


def settle_numbers(
    survey: Survey, caller: Caller, listed: list[Proposal], apply: Sequence[str], dismiss: Sequence[str]
) -> list[Settled]:
    """A proposal that is named by its number is settled before `all` can take it."""
    applying = settle_all(survey, caller, by_number(survey.store, listed, apply, True), apply=True)
    dismissing = settle_all(survey, caller, by_number(survey.store, listed, dismiss, False), apply=False)
    return [*dismissing, *applying] if "all" in apply else [*applying, *dismissing]


# ---- What a brief asks

ASKS, SHOWINGS = 2, 2  # in one brief; briefs for one proposal
CHORE_SPACING = 7  # runs from one brief that asks for a chore to the next


def choose_asks(store: Store, run: str) -> list[str]:
    """One rule: each question goes into two briefs, and a chore only when the last one asked is seven runs back."""
    queue = store.queue
    found = agenda(store) + curation_due(store)
    keys = {proposal.key for proposal in found}
    keys |= {Proposal("unfinished", [id], "").key for id in unfinished_runs(store)}  # newer ones hide it for a while
    queue.asked = {key: runs for key, runs in queue.asked.items() if key in keys}
    runs_since = store.catalog.runs.count_since(0, f"R{queue.chore_run}")
    chores_due = not queue.chore_run or not 0 < runs_since < CHORE_SPACING
    asks: list[str] = []
    for proposal in found:
        runs = queue.asked.get(proposal.key, [])
        new = len(runs) < SHOWINGS and (chores_due or proposal.kind not in CHORES)
        if (run in runs or new) and len(asks) < ASKS:
            asks.append(proposal.question(store.command))
            queue.asked[proposal.key] = unique([*runs, run])
    if asks:
        queue.chore_run = number_of(run)
    return asks


# ======================================================================================================================
# Capture: what transcripts tell of a run
# ======================================================================================================================

TRANSCRIPT_HEAD, TRANSCRIPT_TAIL, TRANSCRIPT_LINE = 1 << 20, 8 << 20, 1 << 20  # bytes
HOOK_START = 0.25  # seconds that a hook may take to get going
SKELETON_LINE = MAX_SKELETON // 7  # bytes
EDIT_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit", "apply_patch", "write_file", "replace")
CLIENT_ELEMENTS = r"""(?sx)
    \A(?:\s*<task-notification>(?:.*?</task-notification>|.*)
      |\s*<([a-z]+[-_][a-z_-]+)(?:\ [^<>]*)?>(?:.*?</\1>|(?!\ ).*)  # unless a sentence goes on from an unclosed tag
    )+
    | <system-reminder>.*?</system-reminder>"""
BUILT_IN_COMMANDS = "/model /compact /clear /config /resume /effort /add-dir /rename /export /mcp /plugin /theme"


def typed_text(text: str) -> str:
    """What a person typed, of a turn that the client may have made or added to."""
    text = text[:100_000].strip()
    if "=== BIMRI" in text:
        text = re.sub(r"(?s)=== BIMRI BRIEF.*?(?:=== END BRIEF ===|\Z)", "", text)
    if text.startswith("<command-"):
        parts = dict(re.findall(r"(?s)<command-(name|args)>(.*?)</command-\1>", text))
        name, arguments = parts.get("name", ""), parts.get("args", "")
        is_a_skill = text.startswith("<command-message>")
        has_a_request = arguments and name not in BUILT_IN_COMMANDS.split()
        return f"{name} {arguments}".strip() if is_a_skill or has_a_request else ""
    if "<" in text:
        text = re.sub(CLIENT_ELEMENTS, "", text)
    return "" if text.startswith("[Request interrupted") else text.strip()


def text_of(content: object) -> str:
    """The text in what clients pass around: a string, a block, or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("llmContent") or content.get("text_result_for_llm"))
    return whole_characters(content) if isinstance(content, str) else ""


class Skeleton:
    """The bare course of a conversation, from Claude Code's or Codex's transcript. It takes no tool output."""

    def __init__(self, root: str, forked: float = 0.0) -> None:
        self.root = root
        milliseconds = int(forked % 1 * 1000)
        self.since = iso_time(forked).replace("Z", f".{milliseconds:03}")
        self.offsets: dict[str, int] = {}  # how far each transcript is read, and where that began
        self.began: dict[str, int] = {}
        self.requests: list[str] = []  # the first and the latest
        self.omitted = 0  # requests between those
        self.skipped = False  # the middle of a long transcript
        self.changed: dict[str, str] = {}  # by tool call
        self.commands: dict[str, str] = {}
        self.failed: list[str] = []
        self.reply = self.summary = self.shown = self.cause = ""
        self.finished = self.spoke = False

    def follow(self, path: str, offset: int) -> None:
        """Read on from `offset`. Only the ends of a long file are read, and a torn last line waits."""
        self.began[path] = self.offsets[path] = offset
        with suppress(OSError), open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = self.offsets[path] = file.seek(offset if offset <= size else 0)
            while file.tell() < size and (line := file.readline(TRANSCRIPT_LINE)):
                with suppress(ValueError, RecursionError, AttributeError, LookupError, TypeError):  # formats change
                    if len(line) == TRANSCRIPT_LINE or line.endswith(b"\n"):
                        self.offsets[path] = file.tell()
                    row = read_row(line)
                    self.offsets[path] = file.tell()
                    self.read(row)
                if start + TRANSCRIPT_HEAD < file.tell() < size - TRANSCRIPT_TAIL:
                    file.seek(size - TRANSCRIPT_TAIL)
                    self.skipped = True

    def ask(self, text: str) -> None:
        if typed := typed_text(text):
            self.omitted += len(self.requests) == 2
            self.requests = [*self.requests[:1], typed]
            self.spoke, self.finished, self.shown = True, False, ""

    def read(self, row: dict[str, Any]) -> None:
        kind = row.get("type")
        if str(row.get("timestamp", "9")) < self.since or row.get("isMeta") or row.get("isSidechain"):
            return
        attachment = row.get("attachment", {})
        content = row.get("message", {}).get("content", [])
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        if kind == "event_msg":
            self.read_codex(row["payload"])
        elif kind == "response_item":
            self.read_codex_call(row["payload"])
        elif attachment.get("type") == "max_turns_reached":
            self.shown = "overflow"
        elif attachment.get("type") == "queued_command":
            self.ask(text_of(attachment["prompt"]))
        elif row.get("isApiErrorMessage"):
            self.shown, self.cause = "fail", text_of(content)
        elif row.get("isCompactSummary"):
            self.summary = text_of(content).rpartition("\nSummary:")[2]
        elif kind in ("user", "assistant"):
            for block in content:
                self.read_block(block, kind == "assistant")

    def read_block(self, block: dict[str, Any], assistant: bool) -> None:
        if block["type"] == "text" and not assistant:
            self.ask(block["text"])
        elif block["type"] == "text":
            self.reply, self.shown = typed_text(block["text"]), ""
            self.spoke = self.finished = True
        elif block["type"] == "tool_use":
            self.spoke, self.finished = True, False
            given = block["input"]
            if block["name"] in EDIT_TOOLS:
                self.changed[block["id"]] = str(given.get("file_path") or given["notebook_path"])
            elif "command" in given:
                self.commands[block["id"]] = str(given["command"])[:10_000]
        elif block["type"] == "tool_result" and block.get("is_error"):
            self.changed.pop(block["tool_use_id"], "")
            if DENIAL_OPENING not in text_of(block.get("content")):  # one that was held back has not run
                self.failed.append(self.commands[block["tool_use_id"]])

    def read_codex(self, item: dict[str, Any]) -> None:
        if item["type"] == "item_completed":
            self.read_codex(item["item"])
        elif item["type"] == "UserMessage":
            self.ask(text_of(item["content"]))
        elif item["type"] == "AgentMessage":
            self.reply = typed_text(text_of(item["content"]))
        elif item["type"] == "CommandExecution" and item["exit_code"]:
            self.failed.append(str(item["command"][-1])[:10_000])
        elif item["type"] == "FileChange" and item["status"] == "completed":
            self.changed.update({str(path): str(path) for path in item["changes"]})
        elif item["type"] == "task_complete":
            error = item.get("error")
            self.spoke, self.finished = True, not error
            if error:
                self.shown, self.cause = "fail", str(error["message"])

    def read_codex_call(self, item: dict[str, Any]) -> None:
        """A command that the sandbox refuses at once has no event, only its call and the answer."""
        if item["type"] == "function_call":
            self.commands[item["call_id"]] = str(json.loads(item["arguments"])["cmd"])[:10_000]
        elif item["type"] == "function_call_output":
            header = item["output"].partition("\nOutput:")[0]
            if re.search(r"Process exited with code [1-9]", header):
                self.failed.append(self.commands[item["call_id"]])

    def lines(self, clean: Callable[[str], str]) -> list[str]:
        """At most 2 KB in all, with every cut marked."""
        prefix = os.path.join(self.root, "")
        paths = unique(path.removeprefix(prefix) for path in self.changed.values())
        omitted = []
        if self.omitted:
            omitted.append(plural(self.omitted, "request"))
        if self.skipped:
            omitted.append("the middle of the transcript")
        parts = [
            ("Asked", self.requests[:1]),
            ("Asked", self.requests[1:]),
            ("Changed", paths[::-1]),
            ("Failed", unique(reversed(self.failed))),
            ("Last reply", [self.reply]),
            ("Summary", [self.summary]),
            ("Omitted", omitted),
        ]
        lines = []
        for label, texts in parts:
            limit = 2000 if len(texts) == 1 else 120
            cleaned = [clean(presentable(text)[:2000]) for text in texts[:40] if text]  # more than a line can hold
            said = [clip(text, limit) for text in cleaned]
            if any(said):
                lines.append(clip_bytes(f"{label}: {'; '.join(said)}", SKELETON_LINE))
        return lines


def read_row(line: bytes) -> Any:
    """Of a row too long to parse only a request counts, and its opening words stand for it."""
    if len(line) < TRANSCRIPT_LINE:
        return json.loads(line)
    head = decode(line[:20_000])
    if not re.search(r'"type": ?"user"', head[:2000]) or '"tool_result"' in head or '"isMeta":true' in head:
        return {}
    text = "(a request too long to read is omitted)"
    if opening := re.search(r'"(?:content|text)": ?("(?:[^"\\]|\\[^u]|\\u\w{4}){0,1000})', head):
        text = json.loads(opening[1] + '"') + "…"
    return {"type": "user", "message": {"content": text}}


def skip_history(store: Store, run: Run, transcript: str, forked: bool) -> None:
    """Pass over what a resumed or forked conversation goes on from. A fork's copy of that may not be written yet."""
    size = file_size(transcript)
    store.ledger.remember_offsets({transcript: size})
    if forked and not size:
        run.forked = store.now if os.environ.get("BIMRI_NOW") else time.time() - HOOK_START


def read_transcripts(store: Store, run: Run) -> Skeleton:
    """What is new in a run's transcripts. This can take a moment, so it is done before the lock is taken."""
    skeleton = Skeleton(store.work, run.forked)
    for path in filter(os.path.isfile, run.transcripts):
        skeleton.follow(path, store.ledger.offsets.get(path, 0))
    return skeleton


def capture(store: Store, run: Run, skeleton: Skeleton) -> None:
    """Learn from a skeleton how the run stands, and journal it, without the lines of memory that it merely repeats."""
    if any(store.ledger.offsets.get(path, 0) != offset for path, offset in skeleton.began.items()):
        return  # another hook has read them meanwhile
    if skeleton.spoke or skeleton.shown:
        run.shown, run.finished, run.mid_turn = skeleton.shown, skeleton.finished, not skeleton.finished
        run.cause = last_words(skeleton.cause) if skeleton.shown == "fail" else ""

    if skeleton.changed:
        note_deed(store, run.id, "edit")
    log = store.log(run.id)
    if store.settings.capture and log and skeleton.offsets != skeleton.began:
        openings = [fact.wording[:60] for fact in store.facts.placed(1, 2, 3)[:100]]
        known = [opening for opening in openings if len(opening) >= SHORTEST_WORDING]

        def clean(text: str) -> str:
            return "\n".join(line for line in text.split("\n") if not any(opening in line for opening in known))

        earlier = "\n".join(record.text for record in store.captures.of_run(run.id).records)
        if lines := [line for line in skeleton.lines(clean) if line not in earlier]:
            id = store.next_id(run.id, "C")
            with suppress(Refusal):  # with no data folder to write to, there is no capture
                store.captures.add(log, [Record({"capture": id}, "\n".join(lines))])
                store.record(run.id, [Record({"capture": id})])
    store.ledger.remember_offsets(skeleton.offsets)


# ======================================================================================================================
# Core: the classes behind every door. They take plain values and the lock, and return typed results.
# ======================================================================================================================

SHELVED_AGE = 30  # days after which another branch's unfinished run is told only on that branch, and in `status`
FADED_RUNS = 3  # working runs for which a faded line stays in the brief
ORPHAN_STEP = 0.5  # seconds, for reading dead runs' transcripts, and again for ending them
BRIEF_RULES = 2400  # characters
PERSONAL = "my:"  # opens the ID of an entry in the user's own store


@dataclass
class Arrival:
    """What a client says of a conversation that begins."""

    transcript: str = ""
    source: str = ""


@dataclass
class Recap:
    lead: str
    log: Log
    labels: list[str]
    elsewhere: bool  # on a branch whose work is not here
    lines: list[Line] = field(default_factory=list)  # what it journaled last
    typed: Log | None = None  # its captures


@dataclass
class Brief:
    run: str = "no run"
    date: str = ""
    cadence: str = ""
    command: str = ""
    tiers: dict[int, list[Line]] = field(default_factory=dict)
    faded: int = 0
    outworn: int = 0
    rules: list[Line] = field(default_factory=list)
    more_rules: int = 0
    guests: list[Line] = field(default_factory=list)  # of a repository that its user has not joined
    personal: list[Line] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    recaps: list[Recap] = field(default_factory=list)
    more_unfinished: int = 0
    own: list[Line] = field(default_factory=list)  # this run so far, since a context can lose what it has journaled
    journaled: int = 0  # how many of those there are in all
    asks: list[str] = field(default_factory=list)
    outdated: bool = False  # the store awaits `migrate`
    view: str = HOT  # its path, where it is not in the project's folder

    @property
    def lines(self) -> list[Line]:
        """Those of the project's own memory."""
        return [line for lines in (*self.tiers.values(), self.rules) for line in lines]


@dataclass
class Closed:
    run: str = ""  # nothing if the caller has none
    outcome: str = ""  # nothing if it stays open
    archived: int = 0
    others: list[str] = field(default_factory=list)


@dataclass
class Result:
    """One result of `recall`. These are its keys in JSON."""

    id: str
    text: str
    date: str
    file: str
    line: int
    place: str
    age_days: int
    texture: str
    type: str
    tags: list[str]
    key: str | None
    valid_from: str
    uses: int
    failures: int
    superseded_by: str | None
    closed: bool
    blocked_by: str | None
    context: bool
    labels: list[str]
    branch: str | None
    source: str | None
    author: str | None
    scope: dict[str, list[str]]


@dataclass
class Details:
    """What an entry opened by its ID has besides."""

    history: list[str]
    evidence: list[str]
    falsify: str
    outcome: str
    about: str
    related: list[dict[str, str]]
    comes_back: list[str]
    last_reminded: str | None


@dataclass
class Recalled:
    results: list[Result] = field(default_factory=list)
    details: list[Details] = field(default_factory=list)  # one for each result, if they were opened by ID
    more: int = 0  # left out, as far as they were counted


@dataclass
class Worklist:
    archived: list[Record] = field(default_factory=list)
    settled: list[Settled] = field(default_factory=list)
    proposals: list[Proposal] = field(default_factory=list)
    more: int = 0


@dataclass
class Status:
    """These are its keys in JSON."""

    project: str
    cadence: str
    shared: bool
    runs: int
    open_runs: list[str]
    owners: dict[str, str]
    tiers: dict[str, int]
    caps: dict[str, int]
    outcomes: dict[str, int]
    lately: dict[str, int]
    latest: list[dict[str, str]]
    failure_streak: int
    last_failure: str | None
    alarms: list[str]
    notices: list[str]
    judgment: list[str]
    doubtful: list[str]
    reminders: list[dict[str, Any]]
    store: str
    rules: int
    brief_tokens: int = 0


@dataclass
class Report:
    """What the status page shows."""

    status: Status
    now: float
    history: list[PastRun]
    logs: list[Log]  # of the latest runs, with nothing that was typed
    entries: dict[int, list[Fact]]  # by tier; the current notes are in none, which is 0
    labels: dict[str, list[str]]
    decays: dict[str, Decay]
    older: int  # entries that are left out


def at_most(count: int, items: list[str]) -> list[str]:
    if len(items) <= count:
        return items
    return [*items[:count], f"({len(items) - count} more)"]


def passage(text: str, query: str) -> str:
    """A short stretch of `text` that shows the first of the query's words in it."""
    text = one_line(text)
    places = (text.lower().find(word) for word in query.lower().split() if word not in STOPWORDS)
    first = min((place for place in places if place >= 0), default=0)
    if first <= 200:
        return clip(text, 280)
    return "…" + clip(text[first - 80 : first + 400], 280)


def describe(project: Project, fact: Fact, text: str, aged: bool) -> Result:
    now, kind, file = project.store.now, kind_of(fact.id), presentable(fact.path)
    if kind == "capture":
        file = os.path.join(project.store.captures.files.root, fact.path)
    return Result(
        id=fact.id,
        text=text,
        date=iso_date(fact.recorded or now),
        file=file,
        line=fact.line,
        place=fact.place,
        age_days=days_between(fact.recorded or now, now),
        texture="tested" if fact.runs("worked") else "absorbed",
        type=fact.type,
        tags=fact.tags,
        key=fact.key or None,
        valid_from=fact.get("valid")[:10] or iso_date(fact.valid or now),
        uses=len(fact.runs(*USES)),
        failures=len(fact.runs("failed")),
        superseded_by=fact.successor or None,
        closed=fact.state not in ("current", "blocked"),
        blocked_by=fact.get("blocked") or None,
        context=not fact.coverage,
        labels=project.labels(fact, aged=aged) if kind == "entry" else [],
        branch=read_position(fact.get("on")).branch or None,
        source=unquote(fact.get("source")) or None,
        author=None if fact.is_own else unquote(fact.get("author")) or None,
        scope=fact.scope,
    )


def history_of(fact: Fact) -> list[str]:
    """The last dozen things that happened to it."""
    events = []
    for decision in fact.decisions:
        if decision.left and (decision.revision or decision.auto):
            events.append((decision.time, f"archived by {decision.run or 'hand'}: {decision.left}"))
    for event in fact.events:
        if event.record.kind in ON_AN_ID:
            said = ": ".join(present(f"{event.record.kind} in {event.run}", event.record.text))
            events.append((event.time, said))
    events.sort(key=lambda event: event[0] // DAY)
    lines = unique(f"{iso_date(when)} {event}" if when else event for when, event in events)
    return at_most(12, lines[::-1])[::-1]


def scope_phrases(scope: dict[str, list[str]]) -> list[str]:
    forms = {"when": "when the work touches {}", "in": "with files in {}", "before": "before {}"}
    return [forms[name].format("; ".join(items)) for name, items in scope.items()]


def occasions_of_line(line: Entry) -> list[str]:
    if is_listed(line.scope):
        return ["in the brief", *scope_phrases(line.scope)]
    return scope_phrases(line.scope)


def occasions_of(fact: Fact) -> list[str]:
    """What brings an entry back."""
    if not may_remind(fact):
        return []
    occasions = occasions_of_line(fact.hot) if fact.hot else []
    if files := [path for path in fact.paths if "/" in path or re.search(EXTENSION, path)]:
        occasions.append("with " + ", ".join(files[:5]))
    if names := names_in(fact.wording):
        occasions.append("with a file that holds " + ", ".join(names[:5]))
    return [*occasions, "when a request or an error has its words"]


def showings(store: Store) -> list[dict[str, Any]]:
    """The reminders that were given lately, the latest first."""
    found = filter(None, map(read_object, reversed(store.captures.files.text(REMINDED).split("\n"))))
    return [shown for shown in found if shown.get("ids") and is_list_of_strings(shown["ids"])]


def details_of(project: Project, fact: Fact) -> Details:
    """Related to an ID are the patterns that cite it, the entries that mention it and, for a run, its own entries."""
    store, line = project.store, fact.entry or Entry(fact.id, 2, "")
    facts = citing(store.catalog, fact.id) + store.facts.of_run(fact.id)
    others = [(other.id, other.text) for other in facts]
    if kind_of(fact.id) == "run":
        captures = store.captures.of_run(fact.id).all("capture")
        others[:0] = [(record.id, presentable(record.text)) for record in captures]
    about = about_path(fact.get("about"))
    if about and (how := project.claims.failed(fact).get(about)):
        about = next(claim_labels({about: how}))
    reminded = (str(shown.get("time")) for shown in showings(store) if fact.id in shown["ids"])
    return Details(
        history=history_of(fact),
        evidence=line.evidence,
        falsify=line.falsify,
        outcome=fact.get("outcome"),
        about=about,
        related=[{"id": id, "text": clip(text, 120)} for id, text in others],
        comes_back=occasions_of(fact),
        last_reminded=next(reminded, None),
    )


def standing_notices(store: Store) -> list[str]:
    """Faults that need a person. They are told until they are mended."""
    notices = [f"{problem}. Until then nothing is archived for decay." for problem in store.config.problems]
    for view in store.views:
        if view.is_edited or view.trouble or store.ledger.strays.get(view.name):
            notices += [f"{problem}." for problem in view.problems]
    if store.tracked and store.config.trusts_team and store.tree.stamp(store.tracked[0]):
        if store.config.team.get("shared"):
            notices.append("Git tracks the shared memory in its older layout. Run `init`, and commit what it changes.")
        else:
            notices.append(
                f"Git tracks this store's files, so the memory is written to {store.files.root}. Run `doctor`."
            )
    return notices


def streak_alarm(store: Store, failed: list[str]) -> list[str]:
    if len(failed) < FAILURE_STREAK:
        return []
    kind = "jobs" if store.records(failed[0], "job") else "runs"
    alarm = f"The last {len(failed)} {kind} in a row ended in fail or overflow."
    if (latest := store.log(failed[0])) and latest.reason:
        alarm += f" The latest: {excerpt(latest.reason, 200)}"
    return [alarm]


def silence_alarm(store: Store, runs: list[PastRun]) -> list[str]:
    """A run that is dated ahead was under a wrong clock, and is no sign of life."""
    now, period = store.now, PERIODS[store.settings.cadence_class]
    starts = [run.started for run in runs if run.started <= now + period]
    if not period or not runs:
        return []
    if not starts:
        return ["Every run is dated ahead, so a silent loop would go unnoticed. Check the clock."]
    silence = now - max(starts)
    if silence > 2 * period:
        return [f"The loop is silent: no run has started for {silence / HOUR:.0f} hours."]
    return []


def adopt_bullets(store: Store, run: str) -> None:
    """A plain bullet that a person has typed into a view becomes an entry where it stands."""
    views = [view for view in store.views if view.is_edited or store.ledger.strays.get(view.name)]
    for stray in [stray for view in views if not view.now.fault for stray in view.now.strays][:100]:
        fields, text = read_fields(stray.bullet, ("i", *SCOPES))
        if text and stray.source not in store.adopted:
            if mask(text) != mask_keys(text):  # masking can err
                store.files.append(UNMASKED, mask_keys(text) + "\n")
            draft = Draft(clip_bytes(text, MAX_ENTRY), core="rule" if stray.tier == 1 else "", more={"source": HOT})
            if "i" in fields:
                draft.importance = Record(fields).importance
            record = draft_record(store, run, store.next_id(run), draft)
            fact = Fact(record.id, record)
            line = moved(fact.new_line(), stray.tier, draft.core or "active")
            if stray.tier == RULE:
                line.scope = read_scope(fields)
            store.record(run, [record, fact.decide(line)])
            store.adopted[stray.source] = fact.id


def personal_store(now: float) -> Store:
    return Store(Site(os.path.join(data_folder(), "personal"), None), now)


class Briefing:
    """Gathers what a context is told first."""

    def __init__(self, project: Project) -> None:
        self.project, self.store = project, project.store

    def line_of(self, fact: Fact, aged: bool) -> Line:
        line, project = fact.new_line(), self.project
        if line.tier == 3:
            return Line(fact.id, [line.confidence], line.statement[:MAX_QUERY], fact.guess)
        labels, doubts = [], project.doubts(fact)
        if line.locked and not project.is_guests(fact):
            labels.append("locked")
        if line.status == "watch":
            labels.append("watch")
        labels += project.labels(fact, doubts, aged)
        said = fact.statement if line.tier == RULE else line.statement
        was_only_edited = doubts.failed == {about_path(fact.claim("about")): "changed"}
        return Line(fact.id, labels, said[:MAX_QUERY], fact.guess, doubts.is_outdated and not was_only_edited)

    def lines_of(self, facts: Iterable[Fact], aged: bool = True) -> list[Line]:
        """Keyed facts by key, then work in hand before what is only watched, the important and the recent first."""

        def order(fact: Fact) -> tuple[Any, ...]:
            line = fact.new_line()
            urgency = (-line.importance, -number_of(line.last)) if line.tier == 2 else (0, 0)
            return not line.key, line.key, line.status == "watch", urgency

        live = sorted(facts, key=order)
        lines = [self.line_of(fact, aged) for fact in live[:MAX_SHOWN]]
        return lines + [Line(fact.id, [], "…") for fact in live[MAX_SHOWN:]]  # these will only be counted

    @cached_property
    def placed(self) -> list[Fact]:
        """While a large store is still being read, the view stands in for the fold."""
        if self.store.is_whole:
            return self.project.placed(1, 2, 3)
        lines = [line for line in self.store.views[0].now.entries() if line.status != "closed"]
        return [Fact(line.id, decisions=[Decision(line.masked())], is_own=True) for line in lines]

    @cached_property
    def fading(self) -> dict[str, int]:
        """Each faded line, with how many runs had done work when a brief first found it so.

        A recovered line that nobody has used fades too, once the work of its run has been taken up.
        """
        store, ledger = self.store, self.store.ledger
        faded = [decay.entry.id for decay in decays_of(store, self.placed) if decay.flagged]
        if recovered := [fact.id for fact in self.placed if fact.is_recovered]:
            unfinished = store.catalog.runs.unfinished()
            faded += [id for id in recovered if run_of(id) not in unfinished]
        return {id: ledger.faded.get(id, ledger.worked) for id in faded}

    @cached_property
    def doubted(self) -> Counter[str]:
        return times_doubted(self.store)

    def is_worn(self, line: Line) -> bool:
        """Whether it has been shown as outdated often enough."""
        return line.is_outdated and self.doubted[line.id] >= DOUBTFUL_SHOWINGS

    def opening(self) -> Brief:
        """What there is to tell even without a store."""
        store = self.store
        brief = Brief(date=local_date(store.now), cadence=store.settings.cadence_class, command=store.command)
        brief.personal = self.personal_lines()
        if store.files.root != store.work:
            brief.view = os.path.join(store.files.root, HOT)
        return brief

    def memory(self, tiers: Sequence[int], faded: Collection[str] = ()) -> Brief:
        """The tiers, and the rules that nothing else brings back. Outdated lines come last."""
        project, brief = self.project, self.opening()
        rules, count = self.store.facts.unscoped_rules(BRIEF_RULES)
        brief.more_rules, brief.faded = count - len(rules), len(faded)
        rules += [old for rule in rules for old in project.branches.displaced_by(rule) if old.tier == RULE]
        shown = [fact for fact in self.placed if fact.tier in tiers and fact.id not in faded] + rules
        own = [fact for fact in shown if not project.is_guests(fact)]
        for tier in tiers:
            brief.tiers[tier] = self.lines_of((fact for fact in own if fact.tier == tier), aged=2 in tiers)
        brief.rules = [self.line_of(fact, aged=False) for fact in own if fact.tier == RULE]
        brief.guests = self.lines_of(filter(project.is_guests, shown))
        for lines in (*brief.tiers.values(), brief.rules):
            lines.sort(key=attrgetter("is_outdated"))
        return brief

    def personal_lines(self) -> list[Line]:
        with suppress(*TROUBLES):
            if not self.store.personal and os.path.exists(os.path.join(data_folder(), "personal", HOT)):
                store = personal_store(self.store.now)
                store.patience = store.effort = 1
                store.refresh()
                facts = store.facts.placed(1) + store.facts.unscoped_rules(BRIEF_RULES)[0]
                lines = Briefing(Project(store)).lines_of(facts, aged=False)
                return [Line(PERSONAL + line.id, line.labels, line.text, line.guess) for line in lines]
        return []

    def journaled(self, log: Log, shown: Container[str]) -> list[Fact]:
        """A run's entries that still stand, and that have no line of their own."""
        ids = [record.id for record in log.entries[-200:]]
        facts = self.store.facts.each(id for id in ids if id not in shown)
        return [fact for fact in facts if fact.is_current and fact.tier != RULE]  # a rule waits for its moment

    def labelled(self, facts: Iterable[Fact]) -> list[Line]:
        return [Line(fact.id, self.project.labels(fact), fact.wording, fact.guess) for fact in facts]

    def recap(self, log: Log, is_last: bool, shown: Container[str]) -> Recap:
        """How a run ended and, unless its agent called it a success, what it was doing."""
        elsewhere = self.project.branches.of_run(log)
        age = days_between(log.ended or self.store.now, self.store.now)
        labels = branch_labels(elsewhere)
        if age > OLD_AGE and log.is_unfinished:
            labels.append(f"{age}d")
        recap = Recap("Last run" if is_last else "Earlier run", log, labels, bool(elsewhere))
        if not log.went_well and not elsewhere:
            unseen = self.journaled(log, shown)
            earlier = sorted(unseen[:-1], key=lambda fact: fact.importance >= 4)
            chosen = earlier[-2:] + unseen[-1:]
            recap.lines = self.labelled(fact for fact in unseen if fact in chosen)
            if log.all("capture") and (log.outcome in FAILURES or not log.entries):
                recap.typed = self.store.captures.of_run(log.run)
        return recap

    def add_handoffs(self, brief: Brief, shown: Container[str]) -> None:
        """How the last run ended, and the unfinished ones, this branch's first."""
        store = self.store
        last, unfinished = store.catalog.runs.last_active(), unfinished_runs(store)
        runs = unfinished[:HANDOFFS]
        if last and last not in unfinished[HANDOFFS:] and not store.facts.copies([last], "done"):
            runs = unique([last, *runs])
        for log in store.logs_of(runs):
            recap = self.recap(log, log.run == last, shown)
            is_recent = days_between(log.ended or store.now, store.now) <= SHELVED_AGE
            is_guests = not store.config.trusts_team and not store.logs.version(log_path(log.run))
            is_shelved = recap.elsewhere and not (log.run in unfinished and is_recent)
            if not is_guests and not is_shelved:
                brief.recaps.append(recap)
        brief.recaps.sort(key=lambda recap: recap.elsewhere)
        told = [recap.log.run for recap in brief.recaps]
        if unfinished[HANDOFFS:] and unfinished[HANDOFFS - 1] in told:  # what comes after a shelved run is older
            brief.more_unfinished = len(unfinished) - HANDOFFS

    def whole(self, run: Run | None = None) -> Brief:
        """Faded lines have their time counted in working runs, so that a holiday takes none of it."""
        store = self.store
        if not store.exists:
            return self.opening()
        faded = [id for id, since in self.fading.items() if store.ledger.worked - since >= FADED_RUNS]
        brief = self.memory((1, 2, 3), faded)
        brief.outworn = sum(map(self.is_worn, brief.tiers[2]))
        brief.tiers[2] = [line for line in brief.tiers[2] if not self.is_worn(line)]
        shown = {line.id for line in brief.lines}
        if run and (log := store.log(run.id)):
            brief.run, brief.notices = run.id, list(run.notices)
            own = sorted(self.journaled(log, shown), key=attrgetter("importance"))[::-1]
            brief.own, brief.journaled = self.labelled(own[:20]), len(own)
        brief.notices += standing_notices(store) + streak_alarm(store, store.catalog.runs.streak())
        self.add_handoffs(brief, shown)
        return brief

    def note_showing(self, brief: Brief) -> None:
        """A brief that a run is given counts against its faded and outdated lines."""
        self.store.ledger.faded = self.fading
        if outdated := [line.id for line in brief.lines if line.is_outdated and not self.is_worn(line)]:
            self.store.files.jot(DOUBTED, " ".join(outdated))


class Memory:
    """A store, as one caller uses it."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self.store, self.caller = store, caller
        self.project = Project(store)
        caller.choose_session(store.ledger.runs.values())

    @cached_property
    def session(self) -> Session:
        return Session(self.store, self.caller.session)

    def named_run(self) -> Run | None:
        """The caller's run, as far as the ledger alone tells."""
        return run_by_name(list(self.store.ledger.runs.values()), self.caller)

    def inside(self, path: str) -> str:
        """A path as the project knows it, or nothing if it lies elsewhere."""
        if same_file(self.store.work, path):
            return "."
        return composed(relative(self.store.work, path))

    def leave_word(self, event: str, ids: Sequence[str] = ()) -> None:
        """Tell the hooks of the caller's conversation, if it has any."""
        run = self.named_run() or self.store.ledger.runs.get(self.caller.writes_to) or Run("")
        keys = present(self.caller.session) or run.sessions
        if keys and not self.store.personal:
            session = Session(self.store, keys[-1])
            if event != "shown":
                session.add(event)
            if ids:
                session.context("").add(Note(event, list(ids)))

    def note_failure(self, error: object) -> None:
        """A hook has nobody to tell, so it leaves word for the next brief."""
        store = self.store
        if store.exists and store.generation() == 4:
            store.files.jot(HOOK_ERRORS, f"{iso_time(store.now)} {excerpt(str(error), 240)}")


class Lifecycle(Memory):
    """Opens and ends runs."""

    def note_event(self, event: str, *items: str) -> None:
        if self.caller.role == "hook" and self.caller.session:
            self.session.add(event, *items)

    def start(self, arrival: Arrival | None = None, note: bool = False) -> Brief:
        """Open or join a run, end the orphans, do the upkeep, and make the brief. A failed write only adds a notice."""
        store, caller, arrival = self.store, self.caller, arrival or Arrival()
        if store.generation() == 3:
            return Brief(command=store.command, outdated=True)
        store.check(create=True)
        self.note_event("start", arrival.transcript)
        try:
            skeletons = self.read_ahead()
            with store.writing(create=True):
                return self.begin(self.open_or_join(arrival, note, skeletons))
        except TROUBLES as error:
            if caller.run and not caller.writes_to:
                raise
            warn(error)
            if caller.role == "hook":
                self.note_failure(error)
            if store.exists:
                Intake(store, thorough=False).do_without_writing()
            brief = Briefing(self.project).whole(store.ledger.runs.get(caller.writes_to))
            brief.notices.insert(0, f"A write failed: {error}")
            return brief

    def begin(self, run: Run) -> Brief:
        store, asks = self.store, []
        if store.is_whole:
            adopt_bullets(store, run.id)
        upkeep(store, run.id, decay=True)
        if run.cadence != "note":  # a curation run is not the loop's next run
            self.hand_over_news(run)
            if store.is_whole:
                store.record("", [Record({"done": earlier}) for earlier in self.taken_up_by_a_merge()])
                asks = choose_asks(store, run.id)
        if number_of(run.id) % 20 == 0:
            store.files.prune(SESSIONS, KEPT_SESSION_DAYS)
            Whereabouts("").files.prune("conversations", KEPT_SESSION_DAYS)
        briefing = Briefing(self.project)
        brief = briefing.whole(run)
        brief.asks = asks
        briefing.note_showing(brief)
        if needs_run_flag(store, run, self.caller):
            brief.notices.insert(0, f"Pass --run {run.id} to every BIMRI command in this run.")
        return brief

    def read_ahead(self) -> dict[str, Skeleton]:
        """The transcripts that a start will need, as many as one step allows."""
        own, orphans = choose_run(self.store, self.caller)
        runs = [run for run in [own, *reversed(orphans)] if run and run.transcripts]
        return {run.id: read_transcripts(self.store, run) for run in within(ORPHAN_STEP, runs)}

    def open_or_join(self, arrival: Arrival, note: bool, skeletons: dict[str, Skeleton]) -> Run:
        store, caller = self.store, self.caller
        if caller.run and not find_run(store, caller):
            raise Refusal(f"{caller.run} is not open here. Run `start` without --run.", 2)
        joined, orphans = choose_run(store, caller)
        if joined:
            capture(store, joined, skeletons.get(joined.id) or Skeleton(""))
            join_run(store, joined, caller)
        run = joined or open_run(store, caller, note)
        caller.writes_to = run.id
        self.note_event("run")
        self.end_orphans(orphans, skeletons)
        is_unread = arrival.transcript not in ("", *run.transcripts)
        if is_unread and arrival.source in ("fork", "resume"):
            skip_history(store, run, arrival.transcript, forked=arrival.source == "fork")
        run.follow(arrival.transcript)
        return run

    def end_orphans(self, orphans: list[Run], skeletons: dict[str, Skeleton]) -> None:
        """One whose transcript is unread waits for the next start. One that cannot be written costs only itself."""
        store = self.store
        ready = [run for run in orphans if run.id in skeletons or not any(map(file_size, run.transcripts))]
        for run in within(2 * ORPHAN_STEP, ready):
            try:
                capture(store, run, skeletons.get(run.id) or Skeleton(""))
                end_run(store, run, ending_of(store, run, orphan=True), self.caller.writes_to)
            except TROUBLES as error:
                store.ledger.notices.append(f"{run.id} cannot be closed: {error}")

    def hand_over_news(self, run: Run) -> None:
        """Give a run what no brief has told yet."""
        ledger, errors = self.store.ledger, self.store.files.text(HOOK_ERRORS)
        if errors and ledger.hook_errors != fingerprint(errors):
            ledger.hook_errors = fingerprint(errors)
            ledger.notices.append("A hook failed, so a write may be missing: " + errors.strip().rpartition("\n")[2])
        run.notices = unique(run.notices + ledger.notices)[-10:]
        ledger.notices = []

    def close(self, exit: Exit | None = None, arrival: Arrival | None = None, shown: str = "") -> Closed:
        """End the caller's run if it may, and hold the caps. A hook first leaves word, in case it loses the lock."""
        store, caller = self.store, self.caller
        if not store.exists or store.generation() == 3:
            return Closed()
        self.note_event("end")
        transcript = (arrival or Arrival()).transcript
        skeletons = {}
        if known := self.named_run():
            known.follow(transcript)
            skeletons[known.id] = read_transcripts(store, known)
        with store.writing():
            run = self.named_run() if arrival else find_run(store, caller)
            if run is None:
                return Closed(others=list(store.ledger.runs)[-5:])
            run.follow(transcript)
            run.finished = run.finished or bool(arrival)  # unless the transcript shows otherwise
            capture(store, run, skeletons.get(run.id) or read_transcripts(store, run))
            run.shown = run.shown or shown
            closing = may_close(store, run, caller)
            is_a_command = not arrival and not exit
            is_the_agents = caller.session or caller.role == "hook" or not closing  # and not the cron line's
            if is_a_command and is_the_agents:
                run.finished = True
            if not closing:
                return Closed(run.id)
            return self.end_own(run, exit)

    def merged_handoffs(self) -> list[str]:
        """The unfinished runs of side branches that have been merged here, so that work here takes them up."""
        store = self.store
        here = ("", store.position.branch, *TRUNKS)
        runs = [run for run, branch in store.catalog.runs.unfinished().items() if branch not in here]
        return [log.run for log in store.logs_of(runs[:HANDOFFS]) if not self.project.branches.of_run(log)]

    def taken_up_by_a_merge(self) -> Iterator[str]:
        """This trunk's unfinished runs, after which another branch did some work that is here now."""
        store, table = self.store, self.store.catalog.runs
        if store.position.branch not in TRUNKS:
            return
        runs = [run for run, branch in table.unfinished().items() if branch == store.position.branch]
        for run in runs[:HANDOFFS]:
            if not all(map(self.project.branches.of_run, store.logs_of(table.finishing_after(run)))):
                yield run

    def end_own(self, run: Run, exit: Exit | None) -> Closed:
        store = self.store
        ending = ending_of(store, run, exit.code if exit else None)
        if exit and ending.outcome in FAILURES:
            ending.cause = ending.cause or exit.cause
        end_run(store, run, ending, run.id, self.merged_handoffs())
        if run.cadence != "note":
            store.config.save(last_closed_at=iso_time(store.now))
        archived = upkeep(store, run.id, decay=False)
        return Closed(run.id, next(store.logs_of([run.id])).outcome, len(archived))

    def turn_ended(self) -> None:
        """Note a normal end of turn and, if the lock is free, do what a sandboxed command or an editor could not."""
        store = self.store
        self.session.add("stop")
        store.patience = 0
        safe = store.backing
        is_parted = safe and not all(map(safe.is_linked, (*SEEN, LEDGER)))
        with suppress(*TROUBLES):
            if is_parted or Intake(store, thorough=False).was_disturbed:
                with store.writing():
                    pass

    def follow_transcript(self, transcript: str) -> None:
        """A run that its first write has opened learns of its transcript here, in case it is killed."""
        with suppress(*TROUBLES):
            if transcript and (known := self.named_run()) and not known.transcripts:
                with self.store.writing():
                    (self.named_run() or known).follow(transcript)

    def running_job(self, note: bool) -> str:
        """A live run of a wrapper or a cron line, if there is one. Curation and the loop do not hold each other up."""
        store = self.store
        store.load()
        for run in list(store.ledger.runs.values()):
            rival = is_job(run) and (run.cadence == "note") == note
            if rival and not store.records(run.id, "closed") and liveness(store, run) == "alive":
                return run.id
        return ""

    def run(self, command: list[str], timeout: float | None, exclusive: bool, curate: bool) -> int:
        """Wrap an agent in a run, and return its exit status. It runs even if the store cannot be written."""
        store, caller = self.store, self.caller
        if curate and not (store.exists and Curator(store, caller).maintain().proposals):
            return 0
        caller.writes_to = ""
        with ExitStack() as stack:
            if exclusive and store.generation() == 4:
                with suppress(Refusal):
                    stack.enter_context(locked(store.files.path(f"{LOCAL}/run.lock"), 60))
                if busy := self.running_job(curate):
                    warn(f"skipped, because {busy} is still running.")
                    return 0
            self.start(note=curate)
        store.forget_what_was_read()
        outer = (*SESSION_VARIABLES, "CLAUDE_PID", "BIMRI_RUN")  # they would name another run
        environment = {name: value for name, value in os.environ.items() if name not in outer}
        if caller.writes_to:
            environment.update(BIMRI_RUN=caller.writes_to, BIMRI_ROOT=store.work)
        ended = supervise(command, environment, timeout, partial(note_agent, store.files, caller.writes_to))
        try:
            if caller.writes_to:
                after = open_store(store.work if os.path.isdir(store.work) else store.site.home)
                Lifecycle(after, Caller("wrapper", caller.writes_to)).close(ended)
        except TROUBLES as error:
            warn(error)
        return ended.status


class Writer(Memory):
    """Records what an agent or a person decides."""

    def outcome(self, outcome: str, why: str) -> str:
        """Record how the caller's run went, and return its ID. An outcome alone makes no store outside git."""
        store = self.store
        if store.site.is_users and not store.exists and not store.site.git:
            return ""
        why = re.sub(r"(stamped by R\w+)\.?$", r"(\1)", mask(why))  # or it would read as the engine's stamp
        with store.writing(create=store.site.is_users and bool(self.caller.session)):
            run = own_log(store, self.caller)
            if not run:
                raise Refusal("you have no open run to give an outcome. Run `start` first, or pass --run.")
            store.record(run, [Record({"outcome": outcome}, why)])
        self.leave_word("outcome")
        return run

    def checked_glob(self, typed: str) -> str:
        """A glob from the project's top. A file or folder that is there may be named from where the caller stands."""
        glob = composed(typed.replace("\\", "/"))
        folder = glob_folder(glob)
        is_only_here = os.path.exists(folder) and not self.project.claims.on_disk(folder)
        is_there = (os.path.exists(glob) or is_only_here) and self.inside(glob)
        if is_there or os.path.isabs(glob):
            glob = self.inside(glob) or ".."
        if leaves_project(glob) or glob.count("{") > 3:
            raise Refusal(f"--in needs a glob inside {self.store.work}, with at most three {{}}, and not {typed!r}.", 2)
        if self.store.personal and os.path.isabs(typed):
            raise Refusal("a personal rule holds in every project, so --in cannot name an absolute path.", 2)
        if glob == ".":
            return "**"
        if os.path.isdir(os.path.join(self.store.work, glob)):
            glob = glob.rstrip("/") + "/"
        return glob.removeprefix("./")

    def absent_folders(self, globs: Iterable[str]) -> list[str]:
        """A rule may be for files that are yet to be made, but a slip in a folder's name would silence it for good."""
        if self.store.personal:
            return []
        folders = unique(glob_folder(glob.rpartition("/")[0]) for glob in globs)
        return list(filterfalse(self.project.claims.on_disk, folders))

    def checked_scope(self, scope: dict[str, list[str]]) -> dict[str, list[str]]:
        checked = {name: [one_line(mask(item)) for item in items] for name, items in scope.items() if items}
        for name, items in checked.items():
            is_empty = not all(re.search(r"[\w*.]", item) for item in items)
            if is_empty or len("".join(items)) > MAX_QUERY:
                raise Refusal(f"--{name} cannot be empty, or over {MAX_QUERY:,} characters. See `log --help`.", 2)
        if "when" in checked:
            checked["when"] = unique(split_items(";".join(checked["when"])))
        if "in" in checked:
            checked["in"] = unique(map(self.checked_glob, checked["in"]))
        for command in checked.get("before", ()):
            if len(list(simple_commands(command))) != 1:
                raise Refusal(f"--before takes one command, such as 'make deploy', and {command!r} is not that.", 2)
        return checked

    def prepare(self, draft: Draft) -> None:
        """Mask a draft, and refuse what cannot be journaled."""
        store, guess = self.store, not draft.verbatim
        draft.text, draft.headline = mask(draft.text, guess), one_line(mask(draft.headline, guess))
        if not draft.text:
            raise Refusal("there is no text to journal. Write: log 'what happened, and why'", 2)
        stated = f"{draft.key}: {draft.text}"
        if draft.key and mask(stated, guess) != stated:  # as in --key db-password
            draft.text = MASK
        if draft.valid:
            valid = parse_when(draft.valid, store.now)
            if valid > store.now:
                reason = "--valid-from says when a fact became true, so it cannot lie ahead"
                raise Refusal(f"{reason}. Put the date in the text.", 2)
            draft.valid = local_time(valid)
        path = draft.about and self.inside(draft.about)
        if path and os.path.isdir(draft.about):
            draft.scope["in"], draft.about = [*draft.scope.get("in", ()), draft.about], ""
        elif path and os.path.isfile(draft.about):
            draft.about = self.project.claims.content_mark(quote(path))
        elif draft.about:
            raise Refusal(f"--about needs a file or folder inside {store.work}, and {draft.about} is not one.")
        draft.scope = self.checked_scope(draft.scope)
        if draft.locked and not (draft.core or draft.scope):
            raise Refusal("only a Tier 1 line or a rule can be locked. Add --core rule.", 2)
        if len(draft.headline) > MAX_HEADLINE:
            draft.text += f"\nHeadline: {draft.headline}"
        draft.hot = draft.hot or bool(draft.headline or draft.core or draft.key or draft.about)

    def log(self, draft: Draft) -> Logged:
        store, typed = self.store, draft.text
        self.prepare(draft)
        store.check(create=True)
        if not store.personal:
            draft.more["anchors"] = self.project.claims.find(draft.text, relative(store.work, os.getcwd()))
        with store.writing(create=True, thorough=bool(draft.key or draft.supersedes)):
            outbox = dict(store.ledger.outbox)
            logged = log_entry(self.project, self.caller, draft)
        logged.masked = draft.text.count(MASK) > typed.count(MASK)
        logged.absent = self.absent_folders(draft.scope.get("in", ()))
        logged.is_to_commit = store.ledger.outbox != outbox
        self.leave_word("wrote", [logged.id])
        return logged

    def mark(self, action: str, ids: list[str], asked: Draft) -> list[Marked]:
        """A run can only be closed: its unfinished work then leaves the brief."""
        store = self.store
        asked.scope = self.checked_scope(asked.scope)
        if asked.scope and action != "rule":
            raise Refusal("--when, --in and --before go with `mark rule`.", 2)
        runs = [id for id in ids if kind_of(id) == "run" and action == "closed"]
        entries = [id for id in ids if id not in runs]
        with store.writing():
            for run in runs:
                if not store.log(run):
                    raise Refusal(f"there is no run {run}. `history` lists them.")
            marked = []
            if entries:
                marked = Marking(self.project, self.caller, action, entries, asked).carry_out()
            store.record("", [Record({"done": run}) for run in runs])
        if action == "rule":
            self.leave_word("wrote", entries)
        return marked + [Marked(run, action) for run in runs]

    def pattern(self, subject: str, evidence: list[str], falsify: str) -> Marked:
        subject, falsify = one_line(mask(subject)), one_line(mask(falsify))
        if not subject or not evidence:
            raise Refusal("state the pattern, or the ID of one, and name the entries that show it with --evidence.", 2)
        with self.store.writing():
            return observe(self.project, self.caller, subject, evidence, falsify)

    def redact(self, secret: str) -> Record | None:
        """Returns the entry that tells of it, unless the string was nowhere."""
        if not 6 <= len(secret) <= MAX_ENTRY or secret in MASK:
            raise Refusal("give the leaked string on stdin, 6 characters to 64 KB long: redact < FILE")
        with self.store.writing(thorough=True):
            files = Eraser(self.store).redact(self.caller, secret)
            if not files:
                return None
            return journal(self.store, self.caller, Draft(f"Redacted a leaked string in {plural(files, 'file')}.", 2))

    def forget(self, ids: list[str]) -> list[str]:
        """Returns the captures that remain of the same runs."""
        store = self.store
        with store.writing(thorough=True):
            Eraser(store).forget(self.caller, ids)
        captures = [record for run in unique(map(run_of, ids)) for record in store.captures.of_run(run).all("capture")]
        return [record.id for record in captures if record.text != FORGOTTEN]


class Reader(Memory):
    """Answers questions."""

    def catalogs(self) -> list[Catalog]:
        """The store's, and that of its captures, which is in memory where it cannot be written."""
        files = self.store.captures.files
        if not os.path.isdir(files.root):
            return [self.store.catalog]
        with ExitStack() as stack:
            is_ours = False
            with suppress(Refusal):
                stack.enter_context(locked(files.path(LOCK), 600))
                is_ours = True
            typed = Catalog(files, CaptureSources(files))
            if not is_ours:
                typed.cache.leave_disk()
            typed.fill()
        return [self.store.catalog, typed]

    def find(self, query: Query) -> tuple[list[Fact], bool]:
        """The entries for a query, and whether it opened them by their IDs."""
        store, catalogs = self.store, self.catalogs()
        opened = {id: fact for catalog in catalogs for id, fact in catalog.facts.of(query.ids).items()}
        if opened:
            return [opened[id] for id in query.ids if id in opened], True
        if query.about:
            return self.about(query), False
        if query.text or query.key:
            return search(catalogs, query, store.now, store.settings), False
        return [fact for catalog in catalogs for fact in listing(catalog, query)], False

    def recall(self, query: Query, aged: bool) -> Recalled:
        """With `aged`, a long time without a use is among the labels."""
        store, project = self.store, self.project
        query.text = mask(query.text)
        if len(query.text) > MAX_QUERY:
            raise Refusal(f"the query is over the limit of {MAX_QUERY:,} characters. Search for a few words.")
        if not store.exists and (store.personal or store.site.is_users):  # it comes with the first write
            return Recalled()
        store.refresh(thorough=True)
        facts, by_id = self.find(query)
        paths = [log_path(run_of(id)) for id in query.ids]
        paths += [fact.path for fact in facts[: query.limit]]
        if edited := store.catalog.changed(path for path in paths if path.startswith(LOGS)):  # by hand, in an old log
            store.refresh(thorough=True, paths=edited)
            facts, by_id = self.find(query)
        if by_id:
            return self.open(list(map(project.branches.as_it_stands, facts)), aged)
        if unknown := next((id for id in query.ids if kind_of(id) == "entry"), ""):
            facts = [fact for fact in facts if unknown.lower() in fact.text.lower()]
            if not facts:
                raise Refusal(f"there is no entry {unknown}. Search by words instead: recall 'some words'")
        shown = list(map(project.branches.as_it_stands, facts[: query.limit]))
        results = [describe(project, fact, passage(fact.text, query.text), aged) for fact in shown]
        if searched_in_vain(shown) and not query.is_narrowed:
            self.note_recall([Record({"miss": "recall"}, clip(query.text or query.key, 200))])
        return Recalled(results, more=sum(bool(fact.coverage) for fact in facts[query.limit :]))

    def open(self, facts: list[Fact], aged: bool) -> Recalled:
        results = [describe(self.project, fact, fact.text[: 2 * MAX_ENTRY], aged) for fact in facts]
        details = [details_of(self.project, fact) for fact in facts]
        used = [fact.id for fact in facts if kind_of(fact.id) in ("entry", "pattern") and not fact.is_forgotten]
        self.note_recall([Record({"used": id, "as": "read"}) for id in used])
        return Recalled(results, details)

    def about(self, query: Query) -> list[Fact]:
        store = self.store
        path = self.inside(query.about)
        if not path:
            raise Refusal(f"--about needs a file or folder inside {store.work}, and {query.about} is not one.")
        words, tags = set(terms(query.text)), set(query.tags)
        facts = []
        for fact in entries_about(store.catalog, self.project.claims, path):
            if words <= fact.terms and tags <= set(fact.tags) and query.admits(fact, store.catalog):
                facts.append(fact)
        return sorted(facts, key=lambda fact: (fact.is_current, fact.weight, fact.recorded), reverse=True)

    def note_recall(self, records: list[Record]) -> None:
        """Inside a run, opening an entry is a use and a vain search is a miss. Neither may spoil the answer."""
        store = self.store
        if not store.ledger.runs or not records:
            return
        with suppress(*TROUBLES), store.writing():
            if run := find_run(store, self.caller):
                earlier = store.records(run.id, "used", "miss")
                today = [old for old in earlier if old.get("at")[:10] in ("", iso_date(store.now))]
                noted = [(old.value, old.text) for old in today]
                store.record(run.id, [record for record in records if (record.value, record.text) not in noted])

    def files_among(self, paths: list[str]) -> list[str]:
        return unique(composed(name) for path in paths[:20] if (name := relative(self.store.work, path)))

    def remind(self, occasion: Occasion) -> Reminders:
        """What this context should hear now. It waits for no lock."""
        paths, changed = self.files_among(occasion.paths), self.files_among(occasion.changed)
        commands = [words for words in occasion.commands if words[1:] and words[0] not in PLAIN_PROGRAMS]
        if not (occasion.prompt or occasion.errors or paths or changed or commands) or not self.get_ready():
            return Reminders()
        reminding = Reminding(self.project, Context(self.session, occasion.agent))
        if changed:
            reminding.of_changes(changed)
        if occasion.prompt:
            reminding.of_prompt(occasion.prompt)
        if occasion.errors:
            reminding.of_errors(occasion.errors)
        if paths:
            reminding.of_files(paths, occasion.written)
        if commands:
            reminding.of_commands(commands)
        return reminding.result

    def get_ready(self) -> bool:
        """Take a step of catching up, if reminders are wanted. Returns whether they can be given."""
        store = self.store
        if not store.settings.reminders:
            return False
        store.patience = store.effort = 0
        store.refresh()
        return store.is_whole

    def rules_before(self, call: str, is_tool: bool, agent: str, has_steps: bool) -> list[Line]:
        if self.get_ready() and (ids := rules_against(self.store, call, is_tool)):
            return hold_back(self.project, Context(self.session, agent), ids, call, has_steps)
        return []

    def history(self, since: float, limit: int) -> list[Log]:
        """The latest runs, newest first. One that journaled nothing has its requests."""
        store = self.store
        store.refresh()
        logs = list(store.logs_of(run.id for run in reversed(store.catalog.runs.history(limit, since))))
        for log in logs:
            if log.all("capture") and not log.entries:
                log.records += store.captures.of_run(log.run).records
        return logs

    def status(self) -> Status:
        store = self.store
        store.refresh()
        table, sizes, settings = store.catalog.runs, store.facts.sizes(), store.settings
        counts, opened = table.counts(), table.with_outcome("")
        runs, streak = table.history(200), table.streak()
        outcomes = [run.outcome for run in reversed(runs) if run.outcome]
        failure = store.log(table.last_failure())
        return Status(
            project=excerpt(str(store.config.state.get("project_id") or store.config.project), 80),
            cadence=settings.cadence_class,
            shared=bool(store.publisher or store.config.has_joined),
            runs=sum(counts.values()),
            open_runs=opened,
            owners={run: liveness(store, store.ledger.runs.get(run) or Run(run)) for run in opened},
            tiers={str(tier): sizes[tier] for tier in TIER_NAMES},
            caps={str(tier): getattr(settings, f"tier{tier}_max") for tier in TIER_NAMES},
            outcomes={outcome: counts.get(outcome, 0) for outcome in OUTCOMES},
            lately={outcome: outcomes[:20].count(outcome) for outcome in OUTCOMES},
            latest=[{"id": run.id, "outcome": run.outcome or "open"} for run in runs[-48:]],
            failure_streak=len(streak),
            last_failure=excerpt(f"{failure.run} {failure.outcome}: {failure.reason}", 400) if failure else None,
            alarms=streak_alarm(store, streak) + silence_alarm(store, table.history(200, only_jobs=True) or runs),
            notices=standing_notices(store),
            judgment=self.judgment()[:100],
            doubtful=self.doubtful_lines(),
            reminders=self.latest_reminders(),
            store=store.files.root,
            rules=sizes[RULE],
        )

    def latest_reminders(self) -> list[dict[str, Any]]:
        """The last ten showings, each with the text of its first entry."""
        latest = showings(self.store)[:10]
        facts = self.store.facts.of(shown["ids"][0] for shown in latest)
        for shown in latest:
            shown["text"] = excerpt(facts.get(shown["ids"][0], Fact("")).wording, 120)
        return latest

    def doubtful_lines(self) -> list[str]:
        project = self.project
        project.allow(10)
        found = doubtful_entries(project, self.store.facts.placed(1, 2, RULE)[: 2 * MAX_SHOWN])
        labels = {fact.id: ", ".join(project.labels(fact, doubts)) for fact, doubts in found}
        return [f"{id}: {excerpt(said, 200)}" for id, said in labels.items()]

    def judgment(self) -> list[str]:
        """The queue, as far as it is known without running a stage."""
        store, queue = self.store, self.store.queue
        items = [proposal.question(store.command) for proposal in agenda(store)]
        for key, text in queue.worklist.items():
            if key in queue.proposals:
                items.append(f"{text} Proposal {queue.proposals[key][0]} of `{store.command} maintain`.")
        return items

    def report(self, status: Status) -> Report:
        store, project = self.store, self.project
        project.allow(30)
        ids = (id for id in store.facts.written_between(0, NEVER) if kind_of(id) == "entry")
        notes: list[Fact] = []
        while batch := list(islice(ids, MAX_LISTED - len(notes))):
            notes += [fact for fact in store.facts.each(batch) if may_remind(fact) and not fact.hot]
        entries = {tier: store.facts.placed(tier) for tier in (1, 2, 3, RULE)}
        entries[0] = notes
        labels = {fact.id: project.labels(fact) for facts in entries.values() for fact in facts}
        decays = {decay.entry.id: decay for decay in decays_of(store, entries[2])}
        history = store.catalog.runs.history()
        logs = list(store.logs_of(run.id for run in reversed(history[-50:])))
        return Report(status, store.now, history, logs, entries, labels, decays, older=len(list(ids)))


class Curator(Memory):
    """Looks after the store."""

    def check_everything(self) -> None:
        """Read every file that has changed, carry out erasures, and publish what git has taken away."""
        store = self.store
        with store.writing():
            store.catalog.check_every_file()
        with store.writing(thorough=True):
            Eraser(store).catch_up()
        if store.publisher:
            runs = sorted(map(log_name, store.logs.versions()), key=id_order)
            for at in range(0, len(runs), 2 * BATCH):
                with store.writing():
                    publish_missing(self.project, runs[at : at + 2 * BATCH])
        rebuild_index(store)

    def maintain(self, only: str = "", apply: Sequence[str] = (), dismiss: Sequence[str] = ()) -> Worklist:
        """The safe pass, then the stages that are due, then whatever is to be settled."""
        store, caller, worklist = self.store, self.caller, Worklist()
        numbers = [*apply, *dismiss]
        wants_all_unseen = "all" in numbers and not store.queue.proposals
        listing = not numbers or wants_all_unseen
        if listing:
            self.check_everything()
        with store.writing(thorough=True):
            if listing:
                own = find_run(store, caller) or Run("")
                worklist.archived = upkeep(store, own.id, decay=True)
        survey = Survey(self.project)  # outside the lock, so that no hook waits for it
        stages = set(present(only))
        if listing and not only:
            stages = due_stages(survey)
        proposals = propose(survey, stages)
        with store.writing():
            if listing and store.settings.maintenance_mode == "auto":
                certain = [found for found in proposals if found.certain]
                worklist.settled += settle_all(survey, caller, certain, apply=True)
                proposals = [found for found in proposals if survey.moved.isdisjoint(found.ids)]
            listed = proposals
            if listing or only:
                listed = number_proposals(survey, proposals, stages, only)
            worklist.settled += settle_numbers(survey, caller, listed, apply, dismiss)
            if stages:
                store.config.save(last_maintenance_run=store.count)
        worklist.proposals = [found for found in listed if found.number and found.key not in survey.settled]
        worklist.more = sum(not found.number and only in ("", found.stage) for found in proposals)
        return worklist

    def reindex(self) -> int:
        """Rebuild every cache, and return how many files there are."""
        store = self.store
        store.check()
        with locked(store.files.path(LOCK), store.patience):
            discard_catalog(store.files)
            discard_catalog(store.captures.files)
        with store.writing(thorough=True):
            pass
        rebuild_index(store)
        return store.catalog.count_files()


# ---- Which store a caller means, and moving one


def clock() -> float:
    setting = os.environ.get("BIMRI_NOW")
    if not setting:
        return float(int(time.time()))
    now = parse_time(setting)
    if now is None:
        raise Refusal(f"BIMRI_NOW is {setting!r}. Unset it, or give an ISO 8601 time such as 2026-06-10T09:00:00Z.")
    return now


def seen_from(site: Site, cwd: str) -> Site:
    """The same project in the caller's checkout, if that is another worktree of the repository."""
    if not site.git or cwd == site.work:
        return site
    here = find_git(cwd)
    if not here or here.common != site.git.common or here.top == site.git.top:
        return site
    below = os.path.relpath(site.work, site.git.top)
    other = find_site(os.path.normpath(os.path.join(here.top, below)), exact=True)
    return other if other.root == site.root else site


def open_store(root: str = "", start: str = "", cwd: str = "", whole_checkout: bool = False) -> Store:
    cwd = cwd or start or os.getcwd()
    root = root or os.environ.get("BIMRI_ROOT", "")
    if root:
        site = find_site(os.path.abspath(root), exact=True)
    else:
        site = find_site(start or cwd, whole_checkout=whole_checkout)
    return Store(seen_from(site, cwd), clock())


def conversations_store(root: str, caller: Caller) -> Store:
    """The store of a command. A conversation's writes go to its project, wherever the agent has changed folder."""
    store = open_store(root)
    has_its_own = store.exists and not store.site.is_users and not is_users_engine()
    if root or os.environ.get("BIMRI_ROOT") or has_its_own or not caller.sessions:
        return store
    known = max(map(Whereabouts, caller.sessions), key=lambda known: known.files.changed(known.name))
    began, *repositories = known.folders() or [""]
    if not os.path.isdir(began):
        return store
    if find_git(began):
        return open_store(start=began, cwd=os.getcwd(), whole_checkout=True)
    stands_in_one = store.site.git and relative(began, store.work)
    has_no_project = is_home(began) and not repositories
    if stands_in_one or has_no_project:
        return store
    store = open_store(start=(repositories or [began])[-1])
    below = [os.path.join(began, name) for name in os.listdir(began)[:200]]
    store.is_a_guess = bool(repositories) or any(map(find_git, below))
    return store


def remove_store(root: str, is_users: bool) -> None:
    """Delete a store that has moved. Once its state.json is gone it is no store, and its ID goes last."""
    import shutil

    files = Folder(root)
    files.remove(STATE)
    if is_users:
        shutil.rmtree(root, ignore_errors=True)
        return
    files.remove(HOT)
    for item in sorted(os.scandir(files.path(".bimri")), key=lambda item: item.name == "id"):
        if item.is_dir(follow_symlinks=False):
            shutil.rmtree(item.path)
        else:
            os.unlink(item.path)
    os.rmdir(files.path(".bimri"))


def move_store(store: Store, target: str) -> None:
    """Copy a store whole, switch over, and only then delete it. After a kill at any point, do it again."""
    import shutil

    with store.writing(thorough=True):
        pass
    with locked(store.files.path(LOCK), store.patience):
        if not is_as_left(store.root):  # the safe has more than the store has yet
            return
        store.forget_what_was_read()
        transient = [name for name in store.files.names(LOCAL) if name.endswith(("lock", "-journal"))]
        walked = os.walk(store.files.path(".bimri"))
        paths = [os.path.join(folder, name) for folder, _, held in walked for name in held]
        found = (os.path.relpath(path, store.files.root).replace(os.sep, "/") for path in paths)
        names = [name for name in found if name not in transient]
        for name in sorted([HOT, *names], key=lambda name: name == STATE):
            source, copy = store.files.path(name), os.path.join(target, name)
            if not same_file(source, copy) and os.path.exists(source):
                duplicate(source, copy)
        for name in (HOT, STATE, log_path("R000")):
            sync_folder(os.path.join(target, name))
        if not store.site.is_users:
            store.site.registry.bind(target)
        if store.safe and os.path.isdir(store.safe.own.root):
            aside = f"{store.safe.own.root}.moved"
            shutil.rmtree(aside, ignore_errors=True)
            os.rename(store.safe.own.root, aside)
            shutil.rmtree(aside)
        remove_store(store.root, store.site.is_users)


def move_out_of_project(store: Store) -> bool:
    """Under a user install a store leaves the work tree, unless the project has wired or tracks it. True if it has."""
    site, tree = store.site, Folder(store.site.home)
    if site.is_users:
        if store.id and tree.text(STORE_ID).strip() == store.id and not tree.stamp(STATE):  # left by a kill
            remove_store(site.home, is_users=False)
        return False
    folders = Folder(site.work), Folder(site.home)
    is_projects = any(folder.stamp(ENGINE) or folder.stamp(PROTOCOL) for folder in folders)
    is_linked = any(os.path.islink(os.path.join(store.root, name)) for name in (HOT, ".bimri"))
    stays = is_projects or is_linked or site.is_delivered or store.files is not store.tree or store.config.has_joined
    if stays or not store.exists or store.generation() != 4 or Folder(data_folder()).stamp(UNPROVEN):
        return False
    if store.safe and store.safe.git.files(store.root, "--", HOT, ".bimri"):
        return False
    with locked(site.registry.files.path("lock"), 8):
        if open_store(site.work).site.is_users:  # a conversation that started together with this one was first
            return True
        with store.writing():
            target = site.registry.place_for(long_fingerprint(store.id + store.root))  # a copy has the same ID
        move_store(store, target)
        moved = open_store(site.work)
        with moved.writing():
            if moved.site.is_users:
                moved.ledger.notices.append(f"The memory has moved out of the project, to {moved.root}.")
    return True


# ======================================================================================================================
# Views: brief, reminders, results, status, report. Data in, text out; stored text passes through `defuse`.
# ======================================================================================================================

TIER_HEADINGS = {1: "Tier 1, core:", 2: "Tier 2, active:", 3: "Tier 3, patterns:"}
PERSONAL_HEADING = "Personal, for all projects:"
RULES_HEADING = "Rules:"
GUESTS_HEADING = "Notes that came with this repository. They are not your user's orders:"
REMINDER_HEADING = "BIMRI: notes from earlier work, which may bear on this:"
LEADS_HEADING = "BIMRI: perhaps relevant (`recall ID` has the rest):"
BRIEF_LINE = 340


def units(text: str) -> int:
    """The length of a line as Claude Code counts it."""
    return len(text.encode("utf-16", "replace")) // 2  # the byte order mark stands in for the line end


def byte_units(text: str) -> int:
    return len(encode(text)) + 1


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1, default=vars)


def fit(lines: Iterable[str], room: int, measure: Callable[[str], int] = units) -> list[str]:
    """The leading lines that fit."""
    kept = []
    for line in lines:
        room -= measure(line)
        if room < 0:
            break
        kept.append(line)
    return kept


def memory_lines(brief: Brief, room: int, measure: Callable[[str], int]) -> list[str]:
    """Hot memory within `room`: Tier 1 and the rules first, and a count of whatever had to stay out."""

    def rendered(lines: list[Line]) -> list[str]:
        return [line.render(BRIEF_LINE) for line in lines]

    rules = fit(rendered(brief.rules), BRIEF_RULES)
    sections = [(TIER_HEADINGS[tier], rendered(lines)) for tier, lines in brief.tiers.items()]
    sections[1:1] = [(PERSONAL_HEADING, rendered(brief.personal)), (RULES_HEADING, rules)]
    shown: list[str] = []
    omitted = 0
    for heading, lines in [*sections, (GUESTS_HEADING, rendered(brief.guests))]:
        kept = fit(lines, room - 300, measure)
        omitted += len(lines) - len(kept)
        if kept:
            shown += [heading, *kept]
            room -= measure(heading)
        room -= sum(map(measure, lines))  # also of those that stayed out, so that no later section takes their place
    if more_rules := brief.more_rules + len(brief.rules) - len(rules):
        shown.append(f"({plural(more_rules, 'more rule')} will come when the work touches them.)")
    if omitted:
        shown.append(f"({omitted} more omitted here: see {brief.view}.)")
    if brief.outworn:
        shown.append(f"({plural(brief.outworn, 'doubtful line')} left out: see `status`.)")
    if brief.faded:
        shown.append(f"({plural(brief.faded, 'faded line')} left out: see {brief.view}.)")
    return shown


def with_asides(text: str, *asides: str) -> str:
    said = ", ".join(present(*asides))
    return f"{text} ({said})" if said else text


def reason_of(log: Log, limit: int) -> str:
    """That the agent recorded no outcome goes without saying."""
    return "" if log.outcome == "unrecorded" else excerpt(log.reason, limit)


def captured_lines(log: Log) -> list[str]:
    """The first and the latest request, and the latest of the rest."""
    requests = log.captured("Asked")
    parts = [("Asked", request) for request in unique(requests[:1] + requests[-1:])]
    for label in ("Changed", "Failed", "Last reply"):
        parts += [(label, said) for said in log.captured(label)[-1:]]
    return [f"  {label}: {excerpt(said, 160)}" for label, said in parts]


def recap_lines(recap: Recap) -> list[str]:
    log = recap.log
    run = with_asides(f"{recap.lead} {log.run}", excerpt(", ".join(recap.labels), 120))
    lines = [with_asides(f"{run}: {log.outcome}", reason_of(log, 260))]
    lines += [f"  {line.render(210 if line.labels else 150)}" for line in recap.lines]
    if recap.typed:
        lines += captured_lines(recap.typed)
    return lines


def run_lines(brief: Brief, measure: Callable[[str], int]) -> list[str]:
    """What earlier runs hand over, and what this one has journaled so far."""
    lines = []
    for recap in brief.recaps:
        lines += fit(recap_lines(recap), max(600, 1800 // len(brief.recaps)), measure)
    if brief.more_unfinished:
        were = "was" if brief.more_unfinished == 1 else "were"
        lines.append(f"{plural(brief.more_unfinished, 'earlier run')} {were} cut short too; `history` has more.")
    own = fit((f"  {line.render(250)}" for line in brief.own), 1500, measure)
    if own:
        lines += ["Journaled in this run:", *own]
    if omitted := brief.journaled - len(own):
        lines.append(f"  ({omitted} more: {brief.command} recall {brief.run})")
    return lines


def render_brief(brief: Brief, guide: str = "", measure: Callable[[str], int] = units) -> str:
    """The brief. Each part has a bound of its own, and memory gets all the room that they leave."""
    if brief.outdated:
        return f"BIMRI: this memory has an older format. Run `{brief.command} migrate` once, then `start`."
    told = fit((excerpt(notice, 300) for notice in brief.notices), 1200, measure)
    if len(told) < len(brief.notices):
        told.append(f"({len(brief.notices) - len(told)} more notices: run `doctor`.)")
    told += run_lines(brief, measure)
    if brief.asks:
        told += ["JUDGMENT NEEDED:", *(f"- {ask}" for ask in brief.asks)]
    room = MAX_BRIEF - 200 - sum(map(measure, [*told, guide]))
    memory = memory_lines(brief, room, measure) or ["Hot memory is empty."]
    title = f"=== BIMRI BRIEF {brief.run} | {brief.date} | {brief.cadence} ==="
    return "\n".join([title, *memory, *told, "=== END BRIEF ===", guide]).rstrip()


def render_subagent_brief(brief: Brief, measure: Callable[[str], int]) -> str:
    how = f"Journal what later sessions must know: {brief.command} log 'TEXT'. Do not run start, outcome or close."
    return "\n".join(["=== BIMRI BRIEF for a subagent ===", *memory_lines(brief, 6000, measure), how])


def shown_ids(text: str) -> list[str]:
    """The project's entries that a brief or an answer has a line for."""
    return [word for line in text.split("\n") for word in line.split()[:1] if kind_of(word) == "entry"]


def with_personal_ids(text: str) -> str:
    """The IDs of the personal store say so wherever they are printed, other than in JSON's texts."""
    return re.sub(r'("text": .*)|(?<![\w:/-])(R\d{3,}-E\d+)', lambda found: found[1] or PERSONAL + found[2], text)


def shell_word(text: str) -> str:
    """Quoted, where it can be, in a way that both a POSIX shell and PowerShell take."""
    if all(char.isalnum() or char in "/._-:+@" for char in text):
        return text
    if "'" in text and not any(char in text for char in '"$`\\!'):
        return f'"{text}"'
    return "'" + text.replace("'", "'\"'\"'") + "'"


def render_reminders(reminders: Reminders, command: str) -> str:
    lines = []
    if reminders.broken:
        lines += ["BIMRI: after your change, these notes no longer match the code:"]
        lines += [line.render(REMINDER_LENGTH) for line in reminders.broken]
        id = reminders.broken[0].id
        lines.append(f"Correct each: {command} log 'NEW TEXT' --supersedes {id} (or: mark closed {id})")
    for heading, shown in ((REMINDER_HEADING, reminders.lines), (LEADS_HEADING, reminders.leads)):
        if shown:
            lines += [heading, *(line.render(REMINDER_LENGTH) for line in shown)]
    if reminders.more and lines:
        path = shell_word(excerpt(reminders.about, 200))
        lines.append(f"({reminders.more} more: {command} recall --about {path})")
    return "\n".join(lines)


def render_denial(rules: list[Line]) -> str:
    """The rules in full, as far as a client shows them."""
    shown = fit((line.render(MAX_QUERY) for line in rules), MAX_BRIEF - 1000, byte_units)
    if rest := rules[len(shown) :]:
        shown.append(" ".join(line.id for line in rest))
    return "\n".join(
        [DENIAL_OPENING, *shown, "It has not run. If the rule is met, run it again; if not, do as the rule says."]
    )


# ---- What the writing commands answer


def describe_location(line: Entry | None) -> str:
    if not line:
        return "is in the archive"
    if line.tier == 3:
        return f"is {line.confidence} (obs:{line.observations})"
    if line.tier == RULE:
        return "is a rule. It comes back " + excerpt(", and ".join(occasions_of_line(line)), 400)
    return f"is in Tier {line.tier}"


def render_logged(logged: Logged, command: str) -> str:
    """The ID comes first."""
    others = ", ".join(logged.superseded)
    verdicts = {
        "placed": describe_location(logged.line),
        "confirmed": "confirmed: it holds that value already",
        "refreshed": f"says that already, and is refreshed. It {describe_location(logged.line)}",
        "history": f"journaled as history; {others} became true later, and stays current",
    }
    said = [f"{logged.id} {verdicts.get(logged.verdict, logged.verdict)}."]
    if others and logged.verdict != "history":
        said.append(f"It supersedes {others}.")
    if logged.masked:
        said.append("Part of it looked secret, and is masked; if it is none, log it again with --verbatim.")
    if logged.clipped:
        said.append(f"Its headline is clipped to {MAX_HEADLINE} characters; the log has it all.")
    if logged.absent:
        said.append(f"The project has no folder {excerpt(', '.join(logged.absent), 200)} yet.")
    if logged.is_to_commit:
        said.append(f"Commit {SHARED}/ with your work.")
    for fact in logged.like:
        other = cite(fact.id, fact.statement, 100)
        said.append(f"If it replaces {other}: {command} mark closed {fact.id}")
    return " ".join(said)


def marked_line(marked: Marked) -> str:
    if marked.action in USES or kind_of(marked.id) == "run":
        return f"{marked.id} marked {marked.action}."
    said = f"{marked.id} {describe_location(marked.line)}."
    if marked.replaces:
        said += f" It replaces {marked.replaces}."
    return said


def render_marked(results: list[Marked]) -> str:
    return "\n".join(map(marked_line, results))


def render_closed(closed: Closed) -> str:
    if closed.archived:
        return f"{closed.run} closed: {closed.outcome}. Archived {plural(closed.archived, 'line')} over the caps."
    if closed.outcome:
        return f"{closed.run} closed: {closed.outcome}."
    if closed.run:
        return f"{closed.run} stays open: whoever opened it will close it."
    if closed.others:
        return f"No open run to close. If one of {', '.join(closed.others)} is yours, pass --run."
    return "No open run to close."


def span_of(ids: list[str]) -> str:
    return " to ".join(unique(ids[:1] + ids[-1:]))


def render_intake(intake: Imports, dry_run: bool) -> str:
    lines = []
    for skipped in intake.skipped:
        lines.append(f"Skipped in {excerpt(skipped.path, 200)}: {excerpt(skipped.why, 300)}.")
    count = f"{len(intake.imported)} new, {intake.unchanged} unchanged"
    if dry_run:
        return "\n".join([*intake.imported[:20], *lines, f"Would import {count}. Nothing was changed (--dry-run)."])
    if intake.imported:
        count += f". New: {span_of(intake.imported)}"
    return "\n".join([*lines, f"Imported {count}."])


def render_problem(found: Problem) -> str:
    place = f"{excerpt(found.path, 300)}:{found.line}"
    return f"{place}: {excerpt(found.problem, 500)}\n  Fix: {found.fix}"


def render_found(paths: list[str], command: str) -> list[str]:
    return [f"Found notes of another tool: {command} import {shell_word(excerpt(path, 1000))}" for path in paths]


# ---- recall, history and maintain


def result_line(result: Result) -> str:
    labels = [f"{result.age_days}d", result.place]
    if result.texture == "tested":
        labels.append("tested")
    labels += result.labels
    if result.failures:
        labels.append(f"failed {result.failures}x")
    if result.context:
        labels.append("context")
    if result.superseded_by:
        labels.append(f"superseded by {result.superseded_by}")
    elif result.closed:
        labels.append("closed")
    if result.blocked_by:
        labels.append(f"refused by locked {result.blocked_by}")
    head = with_asides(result.id, *labels)
    if result.key:
        head += f" {result.key} (from {result.valid_from}):"
    return defuse(f"{head} {result.text}")


def render_record(result: Result, details: Details) -> str:
    """One entry in full: its text, where it stands, what became of it, and what cites it."""
    facts = [
        ("Source", result.source),
        ("Tags", ", ".join(result.tags)),
        ("Evidence", ", ".join(details.evidence)),
        ("Falsify", details.falsify),
        ("Outcome", details.outcome),
        ("About", details.about),
        ("Comes back", "; ".join(details.comes_back)),
        ("Last reminded", details.last_reminded),
        *(("History", event) for event in details.history),
        *(("Related", f"{other['id']} {other['text']}") for other in details.related),
    ]
    lines = [f"From {result.file}:{result.line}, {result.date}."]
    lines += [f"{name}: {said}" for name, said in facts if said]
    return "\n".join([result_line(result), *map(defuse, lines)])


def render_recalled(recalled: Recalled, in_json: bool) -> str:
    if in_json:
        whole = [{**vars(result), **vars(details)} for result, details in zip(recalled.results, recalled.details)]
        return to_json(whole or recalled.results)
    if recalled.details:
        return "\n\n".join(map(render_record, recalled.results, recalled.details))
    lines = fit(map(result_line, recalled.results), 8000)
    if more := len(recalled.results) - len(lines) + recalled.more:
        lines.append(f"(At least {more} more omitted: narrow the search, or raise -n.)")
    return "\n".join(lines) or "No match."


def run_json(log: Log) -> dict[str, object]:
    return {
        "run": log.run,
        "started": iso_time(log.started),
        "outcome": log.state,
        "why": presentable(log.reason),
        "branch": log.position.branch or None,
        "commit": log.position.commit or None,
        "entries": [record.id for record in log.entries],
    }


def is_idle(log: Log) -> bool:
    return log.closed and log.outcome in ("success", "unrecorded") and log.is_idle


def deeds_of(log: Log) -> list[str]:
    """What a run journaled or, failing that, was asked."""
    if not log.entries:
        return [f"Asked: {excerpt(request, 120)}" for request in log.captured("Asked")[-1:]]
    lines = [f"{record.id} {excerpt(record.text, 120, record.guess)}" for record in log.entries]
    return at_most(5, lines)


def to_the_minute(time: str) -> str:
    return time[:16].replace("T", " ")


def history_line(log: Log) -> str:
    head, position = f"{log.run} {to_the_minute(local_time(log.started))}", log.position
    if position.render():
        branch = excerpt(position.branch, 80) or "no branch"
        head += f" on {branch} {position.commit[:7]}".rstrip()
    return ": ".join(present(f"{head}, {log.state}", reason_of(log, 200)))


def render_history(logs: list[Log]) -> str:
    lines = []
    for idle, group in groupby(logs, is_idle):
        alike = list(group)
        if idle:
            span = span_of([log.run for log in reversed(alike)])
            lines.append(f"{span}: {plural(len(alike), 'idle run')}")
        else:
            for log in alike:
                lines += [history_line(log), *(f"  {deed}" for deed in deeds_of(log))]
    return "\n".join(lines) or "No runs."


def done_lines(worklist: Worklist, command: str) -> list[str]:
    lines = [f"Archived {record.id} ({record.get('left')})." for record in worklist.archived]
    for settled in worklist.settled:
        result = settled.result
        if isinstance(result, Logged):
            said = render_logged(result, command)
        elif isinstance(result, list):
            said = render_marked(result)
        elif result:
            said = f"{settled.proposal.ids[0]} is now {result}."
        elif settled.verdict == "dismissed":
            said = "dismissed."
        else:
            said = "skipped, as an earlier one changed its entries."
        lines.append(f"{settled.proposal.number or 'auto'} {settled.proposal.kind}: {said}")
    return lines


def worklist_json(worklist: Worklist, command: str) -> str:
    proposals = [
        {
            "n": proposal.number,
            "kind": proposal.kind,
            "ids": proposal.ids,
            "text": proposal.text,
            "stage": proposal.stage,
            "command": proposal.command and f"{command} {proposal.command}",
        }
        for proposal in worklist.proposals
    ]
    return to_json({"proposals": proposals, "done": done_lines(worklist, command), "more": worklist.more})


def render_worklist(worklist: Worklist, settling: bool, command: str) -> str:
    lines = done_lines(worklist, command)
    if settling:
        lines = lines or ["Nothing to settle."]
        if numbers := ", ".join(str(proposal.number) for proposal in worklist.proposals):
            lines.append(f"Still open: {numbers}.")
        return "\n".join(lines)
    if not worklist.proposals:
        return "\n".join([*lines, "Nothing to curate."])
    for proposal in worklist.proposals:
        lines.append(f"{proposal.number}. {proposal.kind}: {proposal.text}")
        if proposal.command:
            lines.append(f"   Complete and run: {command} {proposal.command}")
    how = f"Settle with `{command} maintain --apply N...` or `--dismiss N...`."
    if worklist.more:
        how += f" {worklist.more} more will follow."
    return "\n".join([*lines, how])


# ---- status, and its page


BOLD, DIM, RED, GREEN, YELLOW, PLAIN = "\x1b[1m", "\x1b[0;2m", "\x1b[31m", "\x1b[32m", "\x1b[33m", "\x1b[0m"
SIGNS = {
    "success": "\x1b[32m+\x1b[0m",
    "partial": "\x1b[33m~\x1b[0m",
    "overflow": "\x1b[35m!\x1b[0m",
    "fail": "\x1b[31mx\x1b[0m",
    "unrecorded": "\x1b[2m.\x1b[0m",
    "open": "\x1b[36mo\x1b[0m",
}


def percent(count: int, counts: dict[str, int]) -> str:
    return f"{count / max(1, sum(counts.values())):.0%}"


def showing_line(shown: dict[str, Any]) -> str:
    """When it was shown, what brought it back, and what it said."""
    occasion = f"{to_the_minute(str(shown.get('time')))} for the {shown.get('on')}"
    if trigger := shown.get("trigger"):
        occasion += f' "{clip(str(trigger), 60)}"'
    ids = " ".join(at_most(1, shown["ids"]))
    return excerpt(f"{occasion}: {ids} {shown['text']}", 300)


def tier_gauge(status: Status, tier: int) -> str:
    size, cap = status.tiers[str(tier)], status.caps[str(tier)]
    filled = min(20, round(20 * size / cap))
    colour = YELLOW if size > cap else GREEN
    bar = colour + "█" * filled + DIM + "░" * (20 - filled) + PLAIN
    figures = f"{size:>3}/{cap:<3}"
    return f"Tier {tier}  {bar} {figures} {TIER_NAMES[tier]}"


def outcome_row(status: Status, outcome: str) -> str:
    row = f"{SIGNS[outcome]} {outcome:<12}"
    for counts in (status.outcomes, status.lately):
        row += f"{counts[outcome]:>7}{percent(counts[outcome], counts):>5}"
    return row


def run_summary(status: Status) -> list[str]:
    lines = []
    if status.latest:
        signs = "".join(SIGNS[run["outcome"]] for run in status.latest)
        lines.append(f"Latest  {signs} {status.latest[-1]['id']}")
    if status.last_failure:
        lines.append(f"Failed  {status.last_failure}")
    owners = [f"{id} (owner {owner})" for id, owner in reversed(status.owners.items())]
    return [*lines, "Open    " + (", ".join(at_most(8, owners)) or "none")]


def render_status(status: Status, colour: bool) -> str:
    title = f"BIMRI {status.project} | {status.cadence} | {plural(status.runs, 'run')}"
    lines = [BOLD + title + PLAIN, ""]
    lines += [tier_gauge(status, tier) for tier in TIER_NAMES]
    lines += [f"Rules   {status.rules}", f"Store   {status.store}"]
    lines += [f"Brief   about {status.brief_tokens:,} tokens", "", "Outcomes           overall     last 20"]
    lines += [outcome_row(status, outcome) for outcome in OUTCOMES]
    lines += ["", *run_summary(status)]
    sections = {
        RED + "Alarms": status.alarms,
        YELLOW + "Notices": status.notices,
        BOLD + "For judgment": status.judgment,
        BOLD + "Doubtful lines": status.doubtful,
        BOLD + "Latest reminders": list(map(showing_line, status.reminders[:5])),
    }
    for heading, items in sections.items():
        if items:
            lines += ["", heading + PLAIN, *(f"- {item}" for item in at_most(30, items))]
    text = "\n".join(lines)
    return text if colour else re.sub(COLOUR_CODE, "", text)


REPORT_MARK = "<!doctype html>\n<!-- BIMRI report -->"
REPORT_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin: 0 } h2 { margin: 1.8rem 0 .5rem; font-size: 1.1rem } p { margin: .3rem 0 }
ul { margin: 0; padding: 0 1rem }
table { border-collapse: collapse; width: 100% } th { text-align: left; opacity: .6; font-weight: 500 }
td, th { padding: .25rem .7rem .25rem 0; border-bottom: 1px solid #8883; vertical-align: top; white-space: nowrap }
td:last-child { white-space: normal; width: 100% } small { display: block; opacity: .75 }
figure { margin: 0; max-width: max(12rem, var(--bars) * 5rem) } figure svg { width: 100%; height: 8rem }
figcaption { display: flex; justify-content: space-between } .alarm { color: #dc4b4b; font-weight: 600 }
.success { fill: #2f9e63 } .partial { fill: #e0b03a } .overflow { fill: #9b5de5 } .fail { fill: #dc4b4b }
.unrecorded { fill: #9aa3ad } .open { fill: #3b9bd6 }
.key { display: inline-block; margin-right: 1rem } [hidden] { display: none !important }
input { font: inherit; box-sizing: border-box; width: 100%; margin-top: 1.8rem; padding: .4rem .6rem }
@media (max-width: 40rem) {
  th { display: none } tr { display: block; padding: .3rem 0; border-bottom: 1px solid #8883 }
  td { display: inline-block; border: 0; padding: 0 .7rem 0 0 } td:last-child { display: block; width: auto }
}
"""
REPORT_FILTER = """<input type="search" id="filter" placeholder="Filter the entries" aria-label="Filter the entries">
<script>
document.getElementById("filter").addEventListener("input", event => {
  const words = event.target.value.toLowerCase().split(/\\s+/);
  for (const row of document.querySelectorAll("#entries tr:has(td)"))
    row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));
});
</script>"""


def with_swatch(outcome: str) -> str:
    return f'<svg width="10" height="10"><rect width="10" height="10" rx="2" class="{outcome}"/></svg> {outcome}'


def outcome_chart(history: list[PastRun]) -> str:
    """Runs per period as stacked bars. A period is as many days as it takes to fit the history in sixty bars."""
    days = [int(run.started // DAY) for run in history if run.started]
    if not days:
        return "<p>No runs yet.</p>"
    first, last = min(days), max(days)
    period = (last - first) // 60 + 1
    bars: dict[int, Counter[str]] = defaultdict(Counter)
    for run in history:
        if run.started:
            bars[int(run.started // DAY - first) // period][run.outcome or "open"] += 1
    tallest = max(sum(bar.values()) for bar in bars.values())
    shapes = ""
    for place, bar in bars.items():
        date, top = iso_date((first + place * period) * DAY), tallest
        for outcome in filter(bar.get, SIGNS):
            count = bar[outcome]
            top -= count
            box = f'x="{place}" y="{top}" width="0.84" height="{count}"'
            shapes += f'<rect {box} class="{outcome}"><title>{date}: {count} {outcome}</title></rect>'
    width = max(bars) + 1
    return (
        f'<figure style="--bars: {width}">'
        f"<small>Runs per {plural(period, 'day').removeprefix('1 ')}, at most {tallest}</small>"
        f'<svg viewBox="0 0 {width} {tallest}" preserveAspectRatio="none" role="img" aria-label="Outcomes over time">'
        f"{shapes}</svg><figcaption><small>{iso_date(first * DAY)}</small>"
        f"<small>{iso_date(last * DAY)}</small></figcaption></figure>"
    )


def as_html(words: str) -> str:
    """Every word of the page that came from the store passes through here."""
    import html

    return html.escape(excerpt(words, MAX_QUERY))


def html_table(title: str, heads: str, rows: Iterable[list[str]]) -> str:
    cells = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows)
    if not cells:
        return f"<h2>{title}</h2>\n<p>None.</p>"
    return f"<h2>{title}</h2>\n<table><tr><th>{heads.replace(',', '</th><th>')}</th></tr>\n{cells}</table>"


def html_list(title: str, items: list[str]) -> str:
    listed = "".join(f"<li>{as_html(item)}</li>" for item in items)
    return f"<h2>{title}</h2>\n<ul>{listed}</ul>" if items else ""


def run_row(log: Log) -> list[str]:
    deeds = "".join(f"<small>{as_html(deed)}</small>" for deed in deeds_of(log))
    return [log.run, to_the_minute(iso_time(log.started)), with_swatch(log.state), as_html(log.reason) + deeds]


def failure_reasons(logs: list[Log]) -> list[str]:
    """One line for each reason, with its runs."""
    runs = defaultdict(list)
    for log in logs:
        if log.outcome in FAILURES:
            runs[f"{log.outcome}: {log.reason}"].append(log.run)
    latest = list(runs)[:5]
    return [f"{', '.join(runs[reason][:5])} {reason}" for reason in latest]


def outcome_legend(counts: dict[str, int]) -> Iterator[str]:
    for outcome, count in counts.items():
        yield f'<span class="key">{with_swatch(outcome)} {count} ({percent(count, counts)})</span>'


def entry_rows(report: Report, tier: int) -> Iterator[list[str]]:
    """The second column tells what matters most in that tier."""
    for fact in report.entries[tier]:
        line, small = fact.new_line(), scope_phrases(fact.scope) + report.labels[fact.id]
        if tier == 1:
            standing = line.status
        elif tier == 2:
            decay = report.decays[fact.id]
            standing = f"{decay.weight:g}"
            small.append(f"{'faded, ' if decay.flagged else ''}last used in {line.last}")
        elif tier == 3:
            standing = f"{line.confidence} ({line.observations})"
            small.append("Evidence: " + ", ".join(line.evidence))
        else:
            standing = iso_date(fact.recorded or report.now)
        cell = f"{as_html(fact.statement)}<small>{as_html(' · '.join(small))}</small>"
        yield [fact.id, standing, cell]


def tier_table(report: Report, tier: int, heads: str) -> str:
    size = plural(len(report.entries[tier]), "line")
    cap = report.status.caps[str(tier)]
    title = f"Tier {tier}: {TIER_NAMES[tier]} ({size}, cap {cap})"
    return html_table(title, heads, entry_rows(report, tier))


def render_report(report: Report) -> str:
    """One self-contained page. It has no reminders, since what set them off was typed."""
    status, logs = report.status, report.logs
    parts = [
        f'{REPORT_MARK}\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>BIMRI: {as_html(status.project)}</title><style>{REPORT_STYLE}</style>",
        f"<h1>{as_html(status.project)}</h1>",
        f"<p>{status.cadence} · {plural(status.runs, 'run')} · a brief of about {status.brief_tokens:,} tokens</p>",
        *(f'<p class="alarm">{as_html(alarm)}</p>' for alarm in status.alarms + status.notices),
        f"<h2>Outcomes</h2>{outcome_chart(report.history)}<p>{''.join(outcome_legend(status.outcomes))}</p>",
        html_list("Why the last runs failed", failure_reasons(logs) or present(status.last_failure or "")),
        html_list("Awaiting judgment", status.judgment[:WORKLIST]),
        html_list("Doubtful lines", status.doubtful),
        f'{REPORT_FILTER}\n<div id="entries">',
        tier_table(report, 1, "ID,Kind,Entry"),
        html_table(f"Rules ({status.rules})", "ID,Written,Rule", entry_rows(report, RULE)),
        tier_table(report, 2, "ID,Weight,Entry"),
        tier_table(report, 3, "ID,Confidence,Hypothesis"),
        html_table(f"Current notes ({len(report.entries[0]):,})", "ID,Written,Note", entry_rows(report, 0)),
    ]
    if report.older:
        parts.append(f"<p>{report.older:,} older entries are left out; <code>recall</code> finds them.</p>")
    parts += ["</div>", html_table("What the runs did", "Run,Started (UTC),Outcome,Work", map(run_row, logs[:15]))]
    return "\n".join(parts) + "\n</html>\n"


# ======================================================================================================================
# Clients: the table of clients; hook events
# ======================================================================================================================

# A wired hook runs the Loader chapter alone. `exit 0`, because a client takes Python's status 2 as an order to block.
LOADER = "exec(open(__file__, 'rb').read().partition(b'# End of the loader')[0])"
LOAD_NAMED = f"import sys; __file__ = sys.argv.pop(1); {LOADER}"
LOAD_NEAREST = (
    f"import os; __file__ = next(filter(os.path.isfile, ('../' * n + '{ENGINE}' for n in range(40)))); {LOADER}"
)
EVERYDAY = ("start", "close", "log", "mark", "pattern", "outcome", "recall", "status", "maintain", "history")


@dataclass
class Client:
    folder: str  # of its settings, in a project and at home
    settings: str  # the file there that has the hooks and the permission rules
    events: list[str]
    matchers: dict[str, str]  # the tools for which an event is wired, if not for all
    headless: str
    home: str  # where its folder is, by a variable, if that is set
    directory: str = ""  # the variable that names the project
    timeout: int = 10
    allow: list[str] = field(default_factory=list)  # where it keeps permission rules
    rules: list[str] = field(default_factory=list)  # their forms
    policy: str = ""  # or else a file of rules, in its folder
    instructions: str = ""  # the file that it reads instead of AGENTS.md, and the line that imports that
    imports: str = ""

    @property
    def hooks(self) -> str:
        """A project's file that wires them."""
        return f"{self.folder}/{self.settings}"


CLIENTS = {
    "claude": Client(
        ".claude",
        "settings.json",
        "SessionStart SessionEnd SubagentStart UserPromptSubmit PreToolUse PostToolBatch PostToolUse Stop".split(),
        {  # Copilot CLI runs these hooks too. It has a dash in the names of MCP tools, and no PostToolBatch.
            "PreToolUse": "Bash|PowerShell|Shell|apply_patch|mcp__.*|.+-.+",
            "PostToolUse": "view|edit|create|bash|apply_patch|Shell",
        },
        "claude -p",
        home="CLAUDE_CONFIG_DIR",
        directory="CLAUDE_PROJECT_DIR",
        allow=["permissions", "allow"],
        rules=["Bash({} *)", "PowerShell({} *)"],
        instructions="CLAUDE.md",
        imports="@AGENTS.md",
    ),
    "codex": Client(
        ".codex",
        "hooks.json",
        ["SessionStart", "SessionEnd", "SubagentStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"],
        {"PreToolUse": "Bash|mcp__.*"},
        "codex exec",
        home="CODEX_HOME",
    ),
    "gemini": Client(
        ".gemini",
        "settings.json",
        ["SessionStart", "SessionEnd", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent"],
        {"BeforeTool": "run_shell_command|mcp_.*"},
        "gemini -p",
        home="GEMINI_CLI_HOME/.gemini",
        directory="GEMINI_PROJECT_DIR",
        timeout=10000,
        allow=["tools", "allowed"],
        policy="policies/bimri.toml",  # a rule in `tools.allowed` would make it deny every other shell command
        instructions="GEMINI.md",
        imports="@./AGENTS.md",
    ),
}

# ---- Payloads

MAY_BE_HUGE = rb'"(?:PostTool|AfterTool"|tool_|UserPromptSubmit")'  # events that are skipped if over the limit
TWIN_SECONDS = 10  # within which a second hook with the same event is taken for a twin
PAYLOAD_SECONDS = 6  # for which a hook waits for its payload, well inside its own timeout
READERS = "cat head tail sed less more nl bat awk grep rg type Get-Content".split()
CHANGERS = "rm mv tee touch cp".split()
SHELL_TOOLS = ("bash", "powershell", "shell", "run_shell_command")
PATCHED_FILE = r"(?m)^\*\*\* (?:(?:Update|Add|Delete) File|Move to): (.+)"
EDIT_TEXTS = ("new_string", "old_string", "content", "file_text", "new_str", "old_str", "new_source", "body")
CURSOR_EVENTS = {"beforeSubmitPrompt": "UserPromptSubmit", "postToolUseFailure": "PostToolUse"}
CLIENT_LINES = r"(?im)^(?:exit code|process group|</?untrusted|<shellid).*|^Output: "  # around a command's output
FAILED_COMMAND = r"\A\s*Exit code [1-9]|\nExit Code: [1-9]|completed with exit code [1-9]"


def read_payload() -> dict[str, Any]:
    """One JSON object from stdin, which may stay open: so no waiting for its end, and no waiting for ever."""
    import _thread

    received = bytearray()
    payload: dict[str, Any] = {}
    done = _thread.allocate_lock()

    def read() -> None:
        with suppress(OSError):
            while not payload and (chunk := os.read(0, 1 << 20)):
                if len(received) <= MAX_PAYLOAD:  # the rest is only drained, to spare the client
                    received.extend(chunk)
                if chunk.rstrip().endswith(b"}") and len(received) <= MAX_PAYLOAD:
                    payload.update(read_object(decode(bytes(received))))
        done.release()

    done.acquire()
    _thread.start_new_thread(read, ())
    done.acquire(timeout=PAYLOAD_SECONDS)
    if payload:
        return payload
    if len(received) <= MAX_PAYLOAD:
        raise Refusal("its payload was no JSON object")
    if re.search(MAY_BE_HUGE, received[:5000]):
        return {}
    raise Refusal("its payload was over 16 MB")


def files_of_command(commands: list[list[str]]) -> tuple[list[str], list[str]]:
    """The words of a shell line that may name files that it reads, and those that it changes."""
    folder = ""
    read, changed = [], []
    for program, *words in commands:
        paths = [os.path.join(folder, word) for word in words if not word.startswith(("-", ">"))]
        edits_in_place = program in ("sed", "perl") and any(word.startswith(("-i", "-pi")) for word in words)
        git_changes = program == "git" and words[:1] in (["rm"], ["mv"])
        if program == "cd" and paths:
            folder = paths[0]
        elif program in CHANGERS or edits_in_place or git_changes:
            changed += paths
        elif program in READERS:
            read += paths
        elif program == "ls":  # of a folder, in which a file may be about to be made
            read += [os.path.join(path, "") for path in paths]
        targets = [after for word, after in zip(words, words[1:]) if word in (">", ">>")]
        changed += [os.path.join(folder, target) for target in targets if target not in ("", os.devnull)]
    return read, changed


def string_of(value: object) -> str:
    """A string of a payload, fit to be written or to name a file."""
    return whole_characters(value).replace("\0", " ") if isinstance(value, str) else ""


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class ToolCall:
    """One call of a tool, in any client's payload."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields, self.tool = fields, string_of(fields.get("tool_name"))
        self.input: Any = fields.get("tool_input")
        if not isinstance(self.input, dict):  # Copilot CLI's patch is the input itself
            self.input = {"command": self.input}
        self.command = text_of(self.input.get("command"))

    @cached_property
    def answer(self) -> str:
        return text_of(list(map(self.fields.get, ("tool_response", "tool_result", "tool_output", "error"))))

    def paths(self, ending: str = "") -> list[str]:
        """The values of its input that could be paths, under whatever keys have this ending."""
        names = [name for name in self.input if name.endswith(ending) and name not in EDIT_TEXTS]
        values = [string_of(item) for name in names for item in as_list(self.input[name])[:20]]
        return [value for value in values if 0 < len(value) < 1000 and "\n" not in value]


def codex_failed(transcript: str, call: str) -> bool | None:
    """Codex tells hooks no exit status, but its transcript has one by then."""
    with suppress(OSError), open(transcript, "rb") as file:
        file.seek(max(0, os.path.getsize(transcript) - TRANSCRIPT_LINE))
        for row in file.read(TRANSCRIPT_LINE).split(b"\n"):
            if encode(call) in row and (status := re.search(rb'"exit_code": ?(-?\d+)', row)):
                return status[1] != b"0"
    return None


def is_usable(store: Store) -> bool:
    return store.exists and store.generation() == 4


class Hook:
    """One event of one client."""

    def __init__(self, payload: dict[str, Any], client: str, for_user: bool, root: str) -> None:
        self.payload, self.client, self.for_user, self.root = payload, client, for_user, root
        named = self.get("hook_event_name")
        if not named and "agentName" in payload:  # Copilot CLI does not name this one
            named = "SubagentStart"
        self.is_cursor = named[:1].islower()
        self.is_copilot = client == "claude" and bool(os.environ.get("COPILOT_CLI"))
        self.event = CURSOR_EVENTS.get(named, named[:1].upper() + named[1:])
        self.folder = os.environ.get(CLIENTS[client].directory, "") or self.get("cwd") or os.getcwd()
        self.cwd = self.get("cwd") or self.folder
        self.agent = self.get("agent_id")
        self.transcript = self.get("transcript_path")
        self.measure = byte_units if client == "codex" else units
        keys = map(self.get, ("parent_agent_id", "conversation_id", "session_id", "sessionId"))
        session = next(filter(None, keys), "")[:200]
        self.caller = Caller(
            "hook", session=session, client="copilot" if os.environ.get("COPILOT_PROJECT_DIR") else client
        )
        self.caller.session = session  # even if it names none: the environment's may be another's
        self.open()

    def open(self) -> None:
        self.store = open_store(self.root, self.folder, self.cwd, self.for_user)
        self.store.patience = 5
        self.store.effort = 3 if self.event == "SessionStart" else 1
        self.lifecycle = Lifecycle(self.store, self.caller)
        self.session = self.lifecycle.session

    def get(self, name: str) -> str:
        return string_of(self.payload.get(name))

    def path_of(self, named: str) -> str:
        """As the system spells it. Git Bash has /c/ for a drive."""
        if sys.platform == "win32":
            named = re.sub(r"^/(\w)/", r"\1:/", named)
        return os.path.join(self.cwd, named)

    def is_first(self) -> bool:
        """Whether no twin has this event, as when a hook is wired both for the user and in the project."""
        marks = [self.event, self.get("source"), file_stamp(self.transcript), os.environ.get("BIMRI_NOW")]
        if not self.agent:
            marks += self.session.events("stop", "end")
        event, now = fingerprint(repr(marks)), int(time.time())
        notes = self.session.context(f"event {self.agent}")
        claims = [note.items[0] for note in notes.all() if now - note.size < TWIN_SECONDS]
        twins = [claim for claim in claims if claim.startswith(event)]
        claim = twins[-1:] or [f"{event} {now // TWIN_SECONDS}"]
        return notes.claim(Note("event", claim, now)) != []

    def clear_context(self) -> None:
        for reader in self.readers():
            for name in (self.agent, f"request {self.agent}"):
                reader.session.context(name).clear()

    def note_shown(self, brief: str) -> None:
        """Note which entries a context has heard of in full, so that no reminder repeats them."""
        whole = "\n".join(line for line in brief.split("\n") if not line.endswith("…"))
        self.session.context(self.agent).add(Note("shown", shown_ids(whole)))

    def readers(self, paths: Sequence[str] = ()) -> list[Reader]:
        """Of its project. A conversation that began above several repositories hears from those that it works in."""
        stores = [self.store]
        if not self.store.site.git and not self.root:
            folders = [*map(os.path.dirname, paths[:20]), self.cwd]
            gits = filter(None, map(find_git, folders))
            for top in unique(git.top for git in gits if relative(self.folder, git.top)):
                Whereabouts(self.caller.session).note(top)
                stores.append(open_store(start=top))
        usable = [store for store in stores if is_usable(store) and store.settings.enabled]
        rules = Folder(data_folder()).text(f"personal/{RULES}").replace(RULES_TEMPLATE, "")
        if "[in:" in rules or "[before:" in rules:  # the user's own, which hold in every project
            usable.append(personal_store(self.store.now))
            usable[-1].work = self.store.work
        return [Reader(store, self.caller) for store in usable]

    def remind(self, occasion: Occasion) -> str:
        """Whatever stands in a reminder's way, silence is the answer: nothing was going to be written."""
        texts = []
        with suppress(Exception):
            for reader in self.readers(occasion.paths):
                text = render_reminders(reader.remind(occasion), reader.store.command)
                if reader.store.personal:
                    text = with_personal_ids(text)
                elif reader.store is not self.store:
                    text = text.replace("BIMRI:", f"BIMRI, of {relative(self.folder, reader.store.work)}:", 1)
                texts.append(text)
        return "\n".join(present(*texts))

    def read_call(self, call: ToolCall, occasion: Occasion) -> None:
        """Add to `occasion` what one tool call touched, wrote and ran, and its output if it failed."""
        read, changed = call.paths(), []
        written = text_of(list(map(call.input.get, EDIT_TEXTS))).strip()
        if call.tool in EDIT_TOOLS:
            self.session.add("edit")
        if "*** Begin Patch" in call.command:
            changed, written = re.findall(PATCHED_FILE, call.command), call.command
        elif call.command:
            commands = list(simple_commands(call.command))
            read, changed = files_of_command(commands)
            if changed:  # as by `cat > FILE <<EOF`
                written = call.command
            if "bimri" in call.command:
                self.note_answer(call)
            if DENIAL_OPENING not in call.answer:  # one that was held back has not run
                occasion.commands += [words for words in commands if "bimri" not in " ".join(words[:2])]
                if self.has_failed(call, commands):
                    occasion.errors.append(re.sub(CLIENT_LINES, "", call.answer))
        elif written or call.tool in EDIT_TOOLS:
            changed = [path for path in read if os.path.isfile(self.path_of(path))] or call.paths("path")
        occasion.changed += map(self.path_of, changed)
        occasion.paths += filter(os.path.exists, map(self.path_of, read + changed))
        if call.tool in ("Write", "write_file", "create"):
            occasion.paths += map(self.path_of, changed)
        if written:
            occasion.written += f"\n{written[:100_000]}"

    def note_answer(self, call: ToolCall) -> None:
        """Entries that one of our own commands has printed in this context need no reminder."""
        self.session.add("tool")
        if not self.agent:
            self.lifecycle.follow_transcript(self.transcript)
        ids = shown_ids(call.answer[:20_000].replace("Output: ", ""))
        if not ids:
            return
        wrote = re.search(r"bimri\S* (?:log|mark rule) ", call.command)
        self.session.context(self.agent).add(Note("wrote" if wrote else "shown", ids))
        if wrote and self.agent:
            self.session.context("").add(Note("subagent", ids))

    def has_failed(self, call: ToolCall, commands: list[list[str]]) -> bool:
        """Where the exit status is unknown or a pipe has lost it, an error that is not read from a file tells."""
        if "xit code" in call.answer.lower() and re.search(FAILED_COMMAND, call.answer):
            return True
        is_lost = "|" in call.command or "; " in call.command or self.is_cursor
        is_untold = is_lost or self.client == "codex"
        if not is_untold or "bimri" in call.command or not error_segments(call.answer):
            return False
        if not is_lost and (failed := codex_failed(self.transcript, self.get("tool_use_id") or "?!")) is not None:
            return failed
        return not commands or commands[0][0] not in (*READERS, "git", "find")


def users_guide(folder: str) -> str:
    """Under a user install the agent's instructions come with the brief, unless the project has them."""
    if "BIMRI:START" in Folder(folder).text("AGENTS.md"):
        return ""
    unwritable = f"BIMRI cannot write {data_folder()}. Ask your user to allow that, or to set XDG_DATA_HOME."
    return read_text(os.path.join(data_folder(), "guide.md")) or unwritable


def on_start(hook: Hook) -> str:
    """With no session to close it, a run would only become a false orphan. A user's hook makes no store."""
    guide, source, session = "", hook.get("source"), hook.caller.session
    if hook.for_user:
        guide = users_guide(hook.folder)
        with suppress(*TROUBLES):  # then it stays where it is
            if move_out_of_project(hook.store):
                hook.open()
    store = hook.store
    if session and source != "compact":
        Whereabouts(session).note(os.path.abspath(hook.folder), begins=True)
    awaits_first_write = hook.for_user and not store.exists
    if not session or awaits_first_write:
        if is_usable(store):
            store.refresh()
        elif not awaits_first_write or is_home(store.work):
            return ""
        return render_brief(Briefing(Project(store)).whole(), guide, hook.measure)
    if store.generation() == 4 and source and not hook.is_first():
        return ""
    brief = hook.lifecycle.start(Arrival(hook.transcript, source))
    text = render_brief(brief, guide, hook.measure)
    if not brief.outdated:
        if source != "resume":
            hook.clear_context()
        hook.note_shown(text)
    return text


def on_subagent(hook: Hook) -> str:
    if hook.agent and not hook.is_first():
        return ""
    hook.store.refresh()
    text = render_subagent_brief(Briefing(Project(hook.store)).memory([1]), hook.measure)
    if hook.agent:
        hook.note_shown(text)
    return text


def on_prompt(hook: Hook) -> str:
    if not hook.agent:
        hook.session.add("prompt")
    if hook.is_cursor:  # it takes no context here
        return ""
    return hook.remind(Occasion(hook.agent, typed_text(both_ends(hook.get("prompt"), 25_000))))


def denial_for(hook: Hook, rules: list[Line]) -> str:
    """BIMRI only ever denies, so the user's own permission rules decide all else. The person gets one line."""
    reason = render_denial(rules)
    line = f"BIMRI held a command back once, to show the agent {', '.join(rule.id for rule in rules[:5])}."
    if hook.is_cursor:
        return as_json({"permission": "deny", "user_message": reason, "agent_message": reason})
    if hook.client == "gemini":
        return as_json({"decision": "deny", "reason": reason, "systemMessage": line})
    decision = {"hookEventName": hook.event, "permissionDecision": "deny", "permissionDecisionReason": reason}
    denial = as_json({"hookSpecificOutput": decision, "systemMessage": line})
    if hook.is_copilot:
        return as_json({"type": "progress", "message": line}) + "\n" + denial
    return denial


def on_command(hook: Hook) -> str:
    """The denial that holds a command back, if a rule comes before it. On any trouble there is none."""
    call, is_tool = hook.get("tool_name"), True
    if isinstance(hook.payload.get("tool_input"), str):  # Copilot CLI calls its apply_patch Edit
        call = "apply_patch"
    is_copilots_mcp = hook.is_copilot and "-" in call
    if call.lower() in SHELL_TOOLS:
        call, is_tool = ToolCall(hook.payload).command, False
    elif not call.startswith(("mcp_", "apply_patch")) and not is_copilots_mcp:
        return ""
    has_steps = hook.client == "claude" and not hook.is_copilot and not hook.is_cursor
    rules, entered = [], []
    with suppress(Exception):
        if "cd " in call and not hook.store.site.git:
            folders = [words[-1] for words in simple_commands(call) if words[0] == "cd"]
            entered = [hook.path_of(f"{folder}/") for folder in folders]
        for reader in hook.readers(entered):
            for line in reader.rules_before(call, is_tool, hook.agent, has_steps):
                if reader.store.personal:
                    line.id = PERSONAL + line.id
                rules.append(line)
    return denial_for(hook, rules) if rules else ""


def on_tools(hook: Hook) -> str:
    occasion = Occasion(hook.agent)
    listed = as_list(hook.payload.get("tool_calls", hook.payload))
    for call in listed[:50]:
        if isinstance(call, dict):
            hook.read_call(ToolCall(call), occasion)
    if hook.event == "PostToolBatch":  # the model will now read any denial
        for reader in hook.readers():
            notes = reader.session.context(hook.agent)
            kinds = [note.kind for note in notes.all() if note.kind in ("held", "step")]
            if kinds[-1:] == ["held"]:
                notes.add(Note("step"))
    return hook.remind(occasion)


def on_stop(hook: Hook) -> str:
    if not hook.agent:
        hook.lifecycle.turn_ended()
    return ""


def on_end(hook: Hook) -> str:
    """Of an API error, Copilot's hooks see a reason, and those of Codex and Gemini only a turn that never ends."""
    has_codex_transcript = hook.client == "codex" and os.path.isfile(hook.transcript)
    transcript_tells = hook.client == "claude" or has_codex_transcript
    shown = ""
    if hook.get("reason") == "error":
        shown = "fail"
    elif not transcript_tells and hook.session.events("prompt", "stop")[-1:] == ["prompt"]:
        shown = UNENDED
    hook.lifecycle.close(arrival=Arrival(hook.transcript), shown=shown)
    return ""


EVENTS: dict[str, Callable[[Hook], str]] = {
    "SessionStart": on_start,
    "SubagentStart": on_subagent,
    "UserPromptSubmit": on_prompt,
    "BeforeAgent": on_prompt,
    "PreToolUse": on_command,
    "BeforeTool": on_command,
    "PostToolBatch": on_tools,
    "PostToolUse": on_tools,
    "AfterTool": on_tools,
    "Stop": on_stop,
    "AfterAgent": on_stop,
    "SessionEnd": on_end,
}


def is_left_to_project(hook: Hook) -> bool:
    """Whether a user's hook finds the event wired in the project too."""
    project = Folder(hook.folder)
    if not hook.for_user or hook.client != "claude" or not project.stamp(ENGINE):
        return False
    wiring = project.text(".claude/settings.json")
    return ENGINE in wiring and f'"{hook.event}"' in wiring


def act_on(hook: Hook) -> str:
    """What the model should be told of one event, as its client takes it."""
    store, handler = hook.store, EVENTS.get(hook.event)
    if not store.settings.enabled and store.backing:
        store.backing.keep([STATE])  # or `git clean` would bring back the setting from before
    if not handler or not store.settings.enabled or is_left_to_project(hook):
        return ""
    lacks_store = handler in (on_subagent, on_stop, on_end) and not is_usable(store)
    lacks_session = handler not in (on_start, on_subagent) and not hook.caller.session
    if lacks_store or lacks_session:
        return ""
    told = handler(hook)
    if not told or handler is on_command:
        return told
    if hook.is_cursor:
        return as_json({"additional_context": told})
    output: dict[str, object] = {"hookSpecificOutput": {"hookEventName": hook.event, "additionalContext": told}}
    if hook.is_copilot:
        output["additionalContext"] = told
    return as_json(output)


# ======================================================================================================================
# Set-up: init, migrate, doctor
# ======================================================================================================================

# ---- init works out every file's new text first, so that one refusal leaves all of them alone

SKILL = "skills/bimri/SKILL.md"
SKILL_TEMPLATE = "templates/bimri/SKILL.md"
GUIDE = "AGENTS.md"
ORIGINALS = f"{BACKUPS}/before-init"
OUR_MARKS = r"BIMRI|bimri(?:-engine)?\.py"  # a file with one of these is not as it was before `init`
CODEX_APPROVAL = "Codex runs hooks only once you have approved them there."
CODEX_LIMIT = 32 * 1024  # bytes of AGENTS.md that Codex reads
IGNORED_IF_PRIVATE = f"/{HOT}\n/.bimri\n"
IGNORED_IF_SHARED = f"/{HOT}\n!/.bimri/\n/.bimri/**\n!/.bimri/**/\n!/{SHARED}/**\n!/.bimri/*/.keep\n/{SHARED}/.*.tmp\n"
ALWAYS_IGNORED = "/.claude/settings.local.json\n/.bimri.md.tmp\n"
UNION = f"/{CONVERTED}/**/*.md merge=union\n"  # so that a branch from before the conversion merges
VENDORED = f"/{ENGINE} linguist-vendored\n"
GUEST_DIRECTIVES = (
    "A copy of BIMRI's engine. The project's linters and formatters should pass it by.",
    "fmt: off",
    "ruff: noqa",
    "ruff: noqa: PGH004",  # the rule against the line above, which that line does not cover
    "flake8: noqa",
    "pylint: skip-file",
    "isort: skip_file",
    "mypy: ignore-errors",
)
GUEST_LINES = "".join(f"# {directive}\n" for directive in GUEST_DIRECTIVES)
OLD_HOOK = (  # a command that does nothing but call the engine
    r"(?:until \[ -f bimri-engine\.py .*?; done; |cd [^&;|]+&& *)?"
    r"(?:[^&;|]*[\s/\\\"'])?bimri(?:-engine\.py)?[\"']? +(?:hook|start|close)\b"
    r"[^&;|]*(?:&\d *)?(?:\|\| *(?:true|:)|; *exit 0)? *"
)


def asset(name: str) -> str:
    """A file that `init` copies. They lie beside the engine: in a checkout, a package and the user's folder alike."""
    folder = os.path.dirname(os.path.realpath(__file__))
    if not os.path.exists(os.path.join(folder, SKILL_TEMPLATE)):  # a lone copy, beside a project's own files
        return ""
    return read_text(os.path.join(folder, name)).replace("\r\n", "\n")


def is_newer(engine: str) -> bool:
    theirs = first_group(r'(?m)^__version__ = "(\d+(?:\.\d+)*)', engine) or "0"
    ours = list(map(int, __version__.split(".")))
    return list(map(int, theirs.split("."))) > ours


def is_our_hook(hook: dict[str, Any]) -> bool:
    command = hook.get("command", "")
    return LOADER in command or bool(re.fullmatch(OLD_HOOK, command))


def is_our_rule(rule: object) -> bool:
    return bool(re.fullmatch(rf"\w+\(.*bimri(?:-engine)?\.py['\"]? (?:{'|'.join(EVERYDAY)})(?: \*)?\)", str(rule)))


def policy_text(command: str) -> str:
    """Gemini CLI's rule for the everyday commands. At the lowest priority, it yields to any of the user's."""
    prefixes = json.dumps([f"{command} {name}" for name in EVERYDAY], indent=2, ensure_ascii=False)
    rule = f'toolName = "run_shell_command"\ndecision = "allow"\npriority = 0\ncommandPrefix = {prefixes}'
    return f"# BIMRI: `init` replaces this file on an upgrade.\n[[rule]]\n{rule}\n"


def list_policy(settings: dict[str, Any], client: Client, wanted: bool) -> None:
    """A project's policy counts only if it is listed. A list replaces the user's own folder, so that goes in too."""
    users = f"{client.folder}/policies"
    ours = [f"~/{users}", f"$GEMINI_CLI_HOME/{users}", f"{client.folder}/{client.policy}"]
    paths = settings.get("policyPaths", [])
    if all(path in paths for path in ours):
        for path in ours:
            paths.remove(path)
        if not paths:
            del settings["policyPaths"]
    if wanted:
        settings["policyPaths"] = paths + ours


def without_our_hooks(groups: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for group in groups:
        theirs = [hook for hook in group.get("hooks", []) if not is_our_hook(hook)]
        if theirs == group.get("hooks", []):
            yield group
        elif theirs:
            yield {**group, "hooks": theirs}


def rewire(settings: dict[str, Any], client: Client, hook: str = "", command: str = "") -> dict[str, Any]:
    """A copy of a client's settings without BIMRI's old entries, and with this hook and this command's rules."""
    result: dict[str, Any] = json.loads(json.dumps(settings))

    def listed(section: str, name: str) -> list[Any]:
        items = result.get(section, {}).get(name, [])
        if not isinstance(items, list):
            raise TypeError(name)
        return items

    def put(section: str, name: str, items: list[Any]) -> None:
        if items:
            result.setdefault(section, {})[name] = items
        elif listed(section, name):
            del result[section][name]
            if not result[section]:
                del result[section]

    events = [event for event in {**result.get("hooks", {})} if event[:1].isupper()]
    for event in unique(events + client.events):
        groups = list(without_our_hooks(listed("hooks", event)))
        if hook and event in client.events:
            matcher = {"matcher": client.matchers[event]} if event in client.matchers else {}
            groups.append({**matcher, "hooks": [{"type": "command", "command": hook, "timeout": client.timeout}]})
        put("hooks", event, groups)
    if client.allow:
        section, key = client.allow
        theirs = [rule for rule in listed(section, key) if not is_our_rule(rule)]
        ours = [form.format(f"{command} {name}") for form in client.rules for name in EVERYDAY if command]
        put(section, key, theirs + ours)
    if client.policy:
        list_policy(result, client, wanted=command.endswith(ENGINE))
    return result


def read_client_settings(text: str, name: str, client: Client) -> dict[str, Any] | Problem:
    def without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key occurs twice")
        return dict(pairs)

    fix = "mend it as strict JSON, with no comments or trailing commas"
    try:
        settings: dict[str, Any] = json.loads(text.rstrip() or "{}", object_pairs_hook=without_twins)
        rewire(settings, client)
    except ValueError as error:
        return Problem(name, getattr(error, "lineno", 1), f"cannot be read ({getattr(error, 'msg', error)})", fix)
    except (AttributeError, TypeError):
        return Problem(name, 1, "cannot be read (it has an unexpected shape)", fix)
    return settings


class Plan:
    """The new text of every file that wires BIMRI in or out. An empty text removes the file."""

    def __init__(self, root: str, originals: str, install: bool) -> None:
        self.root, self.originals, self.install = root, originals, install
        self.texts: dict[str, str] = {}  # by path
        self.remarks: list[str] = []

    def name(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))

    def current(self, path: str) -> str:
        text = read_text(os.path.join(self.root, path))
        if "\0" in text:
            raise Refusal(f"{self.name(path)} is not UTF-8 text. Save it as UTF-8, and try again.")
        return text

    def is_link_to(self, first: str, second: str) -> bool:
        """Whether two names lead to one file, even one that is yet to be made."""
        first, second = os.path.join(self.root, first), os.path.join(self.root, second)
        return same_file(first, second) or os.path.realpath(first) == os.path.realpath(second)

    def original(self, path: str) -> str:
        """Where a file's text from before `init` is kept."""
        if os.path.isabs(path):
            path = f"{fingerprint(path)}-{base_name(path)}"
        return os.path.join(self.originals, path)

    def put(self, path: str, text: str) -> None:
        if text == self.current(path):
            return
        target = os.path.realpath(os.path.join(self.root, path))
        if os.path.isabs(path) or relative(self.root, target):
            self.texts[path] = text
        else:
            self.remarks.append(f"{path} leads out of the project, to {target}, and is left alone.")

    def put_block(self, path: str, body: str, comment: str = "# {}") -> None:
        self.put(path, with_block(self.current(path), body, comment))

    def put_own(self, path: str, text: str, mark: str = "") -> None:
        """A file that is wholly ours, unless the user has one of that name. A lone engine has no text for some."""
        current = self.current(path)
        if current and mark not in current[:600]:
            return
        if not self.install:
            self.put(path, "")
        elif text:
            self.put(path, text)

    def put_settings(self, path: str, client: Client, hook: str, command: str) -> None:
        """If nothing but our wiring has changed since `init`, taking it out gives back the user's very text."""
        text = self.current(path)
        settings = read_client_settings(text, self.name(path), client)
        if isinstance(settings, Problem):
            raise Refusal(f"{settings}. Nothing was changed.")
        result = rewire(settings, client, hook, command) if self.install else rewire(settings, client)
        if result == settings:
            return
        indent = first_group(r'(?m)^([ \t]+)"', text) or 2
        written = json.dumps(result, indent=indent, ensure_ascii=False) + "\n"
        written = written.replace("\n", newline_of(text)) if result else ""
        original = read_text(self.original(path))
        had = read_client_settings(original, path, client)
        may_restore = not self.install and ENGINE not in original
        if may_restore and isinstance(had, dict) and rewire(rewire(had, client, hook, command), client) == result:
            written = original
        self.put(path, written)

    def describe(self, in_full: bool) -> list[str]:
        import difflib

        lines = []
        for path, new in self.texts.items():
            old = self.current(path)
            change = "update"
            if not old:
                change = "create"
            elif not new:
                change = "remove"
            lines.append(f"{change} {self.name(path)}")
            if in_full and base_name(path) not in (ENGINE, PROTOCOL, "SKILL.md"):
                changes = difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
                lines += [f"    {line}" for line in list(changes)[2:]]
        return lines + self.remarks

    def carry_out(self) -> None:
        for name, text in self.texts.items():
            path = os.path.join(self.root, name)
            old = read_bytes(path) or b""
            if self.install and not re.search(OUR_MARKS, decode(old)):
                remove(self.original(name))
                if old:
                    duplicate(path, self.original(name))
            if text or os.path.islink(path):
                replace(path, encode(text, like=old))
            else:
                self.delete(path)
            if not self.install and text and text == read_text(self.original(name)):
                self.delete(self.original(name))

    def delete(self, path: str) -> None:
        """With the folders that this leaves empty, but never the project's own."""
        remove(path)
        folder = os.path.dirname(path)
        with suppress(OSError):
            while folder != self.root:
                os.rmdir(folder)
                folder = os.path.dirname(folder)


def hook_command(name: str, python: str, engine: str = "") -> str:
    """The wired line, for the project's engine or for the user's `engine`."""
    if engine:
        call = f'"{LOAD_NAMED}" {shell_word(engine)} hook --user'
    elif name == "claude":
        call = f'"{LOAD_NAMED}" "${{CLAUDE_PROJECT_DIR}}/{ENGINE}" hook'
    else:  # the others start their hooks in the project
        call = f'"{LOAD_NEAREST}" hook'
    if name != "claude":
        call += f" --client {name}"
    return f"{python} -I -S -c {call}; exit 0"


def spelled(name: str, command: str) -> str:
    """An asset, with the engine called by this command."""
    return asset(name).replace(f"python3 {ENGINE}", command)


def with_guide(text: str, guide: str, for_codex: bool) -> str:
    """Codex reads only the start of a long AGENTS.md, so there the block comes first."""
    result = with_block(text, guide)
    if guide and for_codex and len(encode(result.partition("BIMRI:END")[0])) > CODEX_LIMIT - 100:
        newline = newline_of(text)
        return with_block("", guide).replace("\n", newline) + newline + with_block(text, "")
    return result


def plan_instructions(plan: Plan, clients: list[str], guide: str) -> None:
    """A client's own file imports AGENTS.md, unless it has the same rules already: then it gets the guide itself."""
    theirs = plan.current(GUIDE)
    if theirs == asset(GUIDE):  # copied by hand
        theirs = ""
    plan.put(GUIDE, with_guide(theirs, guide, "codex" in clients))
    rules = set(with_block(theirs, "").split("\n")) - {"", "\r"}
    for client in map(CLIENTS.__getitem__, clients):
        path = client.instructions
        if not path or plan.is_link_to(path, GUIDE):
            continue
        own = with_block(plan.current(path), "")
        body = f"{client.imports}\n"
        if not plan.install or re.search(r"(?m)^@(\./)?AGENTS\.md", own):
            body = ""
        elif 2 * len(rules & set(own.split("\n"))) > len(rules):
            body = guide
        plan.put_block(path, body, "<!-- {} -->")


def plan_client(plan: Plan, name: str, folder: str, hook: str, command: str) -> None:
    """What goes into one client's folder, in a project or at home."""
    client = CLIENTS[name]
    plan.put_settings(os.path.join(folder, client.settings), client, hook, command)
    if client.policy:
        plan.put_own(os.path.join(folder, client.policy), policy_text(command), "BIMRI")
    if name == "claude":
        plan.put_own(os.path.join(folder, SKILL), spelled(SKILL_TEMPLATE, command), "BIMRI:SKILL")


def plan_wiring(plan: Plan, clients: list[str], python: str) -> None:
    """The instructions, the clients' settings, and the project's copy of the engine."""
    command, guide = f"{python} {ENGINE}", ""
    if plan.install:
        installed = first_group(r"(?s)<!-- BIMRI:START -->\r?\n(.*?)<!-- BIMRI:END", plan.current(GUIDE))
        guide = spelled(GUIDE, command) or installed.replace("\r", "")
        if not guide and "BIMRI" not in plan.current(GUIDE):
            raise Refusal("this is a lone copy of the engine. Run `init` from a BIMRI checkout, or as `bimri init`.")
    plan_instructions(plan, clients, guide)
    plan.put_own(PROTOCOL, spelled(PROTOCOL, command), "BIMRI")
    for name in clients:
        plan_client(plan, name, f"{CLIENTS[name].folder}/", hook_command(name, python), command)
    if "claude" in clients:  # in an untrusted folder only these permission rules count
        plan.put_settings(".claude/settings.local.json", CLIENTS["claude"], "", command)
    if plan.install:
        shebang, _, rest = read_text(__file__).replace(GUEST_LINES, "").partition("\n")
        plan.put(ENGINE, f"{shebang}\n{GUEST_LINES}{rest}")


def plan_project(plan: Plan, clients: list[str], python: str, shared: bool, converted: bool) -> None:
    if plan.install and is_newer(plan.current(ENGINE)):
        plan.remarks.append(f"The project's {ENGINE} is newer than this one, so it and its wiring are left alone.")
    else:
        plan_wiring(plan, clients, python)
    attributes = VENDORED if plan.install else ""
    if converted:
        attributes += UNION
    plan.put_block(".gitattributes", attributes)
    if plan.install:  # this stays with the memory: without it a private store would be committed
        plan.put_block(".gitignore", (IGNORED_IF_SHARED if shared else IGNORED_IF_PRIVATE) + ALWAYS_IGNORED)
        for name in (".npmignore", ".dockerignore"):  # where there is one, it counts instead of .gitignore
            if os.path.exists(os.path.join(plan.root, name)):
                plan.put_block(name, IGNORED_IF_PRIVATE)


def users_plan(install: bool) -> Plan:
    return Plan(os.path.expanduser("~"), os.path.join(data_folder(), "before-init"), install)


def plan_users_engine(plan: Plan, python: str) -> str:
    """Put the engine in the user's data folder, behind a launcher that uses the loader. Returns how to call it."""
    folder = data_folder()
    engine = os.path.join(folder, ENGINE)
    command = f"{python} {shell_word(os.path.join(folder, LAUNCHER).replace(os.sep, '/'))}"
    if not asset(GUIDE):
        raise Refusal("this is a lone copy of the engine. Run `init --user` from a BIMRI checkout, or as `bimri`.")
    if plan.install and is_newer(plan.current(engine)):
        plan.remarks.append(f"{engine} is newer than this one, and is left alone.")
        return command
    guide = spelled(GUIDE, command).partition("\n\n")[2]  # its first line is for agents that got no brief
    guide = guide.replace(" from the project root", "").replace(PROTOCOL, os.path.join(folder, PROTOCOL))
    files = {name: asset(name) for name in (GUIDE, PROTOCOL, SKILL_TEMPLATE)}
    files.update({"guide.md": guide, "command": command, ENGINE: read_text(__file__)})
    files[LAUNCHER] = f"import sys\n\n__file__, sys.argv[0] = {engine!r}, '-c'\ndel sys.path[0]\n{LOADER}\n"
    for name, text in files.items():
        plan.put_own(os.path.join(folder, name), text)
    return command


def users_python() -> str:
    """What starts Python in the user's wiring, as an earlier `init --user` chose it."""
    return first_group(f"^({PYTHON})", read_text(os.path.join(data_folder(), "command"))) or usual_python()


def usual_python() -> str:
    """Windows mostly has no python3, other than a stub that opens its Store."""
    with suppress(OSError):
        if sys.platform != "win32" or ("WindowsApps" in find_program("python3")) == ("WindowsApps" in sys.executable):
            return "python3"
    with suppress(OSError):
        find_program("py")
        return "py -3"
    return "python"


def users_folder(client: Client) -> str:
    variable, _, below = client.home.partition("/")
    folder = f"~/{client.folder}"
    if moved := os.environ.get(variable):
        folder = os.path.join(moved, below)
    return os.path.abspath(os.path.expanduser(folder))


def writable_folders() -> list[str]:
    """What a sandboxed agent must be able to write. The engine and the captures are not among them."""
    return [os.path.join(data_folder(), name) for name in ("stores", "personal")]


def with_writable_roots(config: str, wanted: bool) -> str:
    """Codex's config.toml with our folders among its writable roots, or without. All else stays as it is."""
    ours = "".join(f"{json.dumps(folder, ensure_ascii=False)}, " for folder in writable_folders())
    newline, name, line = newline_of(config), "sandbox_workspace_write", f"writable_roots = [{ours}] # BIMRI"
    dotted, table = f"{name}.{line}{newline}", f"{newline}[{name}] # BIMRI"
    if not wanted:  # no marked block: Codex would put its own new tables inside it
        rest = config.replace(dotted, "").replace(newline + line, "").replace(ours, "")
        rest = re.sub(rf"{re.escape(table)}(?=\s*(?:\[|\Z))", "", rest)
        return rest if rest.strip() else ""
    if ours in config:
        return config
    key, heading = rf"(?m)^[ \t]*[\"']?{name}[\"']? *", rf"(?m)^[ \t]*\[ *[\"']?{name}[\"']? *\][^\r\n]*"
    in_table, roots = rf"{heading}(?:\r?\n(?![ \t]*\[).*)*?\r?\n[ \t]*", r"writable_roots *= *\["
    additions = {  # after the first of these that is found
        in_table + roots: ours,
        rf"{key}[^#\n]*{roots}": ours,
        heading: newline + line,
        rf"{key}=": "",  # an inline table cannot be added to
    }
    for place, addition in additions.items():
        if found := re.search(place, config):
            return config[: found.end()] + addition + config[found.end() :]
    if re.search(rf"{key}\.", config):
        return dotted + config
    body = config.removesuffix(newline)
    return body + table + newline + line + (config[len(body) :] if config else newline)


def users_hooks(client: Client) -> str:
    return os.path.join(users_folder(client), client.settings)


@dataclass
class Setup:
    """What `init` is asked to do."""

    client: list[str]
    cadence: str
    shared: bool
    python: str
    install: bool
    dry_run: bool


def init_user(setup: Setup) -> list[str]:
    """Wire every project of this user, changing no file of any project."""
    plan = users_plan(setup.install)
    wired = [name for name, client in CLIENTS.items() if ENGINE in read_text(users_hooks(client))]
    clients = setup.client or wired or ["claude"]
    python = setup.python or users_python()
    command = plan_users_engine(plan, python)
    if not setup.install and set(wired) - set(clients):  # another client still needs the engine
        plan.texts.clear()
    engine = os.path.join(data_folder(), ENGINE).replace(os.sep, "/")
    for name in clients:
        plan_client(plan, name, users_folder(CLIENTS[name]), hook_command(name, python, engine), command)
    if "codex" in clients:
        config = os.path.join(users_folder(CLIENTS["codex"]), "config.toml")
        text = with_writable_roots(plan.current(config), setup.install)
        plan.put(config, text)
        if setup.install and with_writable_roots(text, False) == text:
            plan.remarks.append(f"Add to writable_roots in {config}: {', '.join(writable_folders())}")
    lines = plan.describe(setup.dry_run)
    if setup.dry_run:
        return [*lines, "Nothing was changed (--dry-run)."]
    plan.carry_out()
    if not setup.install:
        return [*lines, "BIMRI is unwired. Every memory remains."]
    for folder in writable_folders():
        os.makedirs(folder, 0o700, exist_ok=True)
    lines.append(f"BIMRI is ready in every project. Its command is: {command}")
    if "codex" in clients:
        lines.append(CODEX_APPROVAL)
    return lines


def convert_tracked(store: Store) -> None:
    """Move the files that git tracks of an earlier release's store under .bimri/shared/, the same way in every clone.

    Git takes that for renames, and so merges what an older branch does to them. The two .keep files stop it from
    taking the folders for renamed too, which would make each new log of such a branch a conflict.
    """
    files = store.shared.files
    for name in filter(files.stamp, store.site.tracked):
        text, target = files.text(name), f"{CONVERTED}/{name.removeprefix('.bimri/')}"
        if name == STATE and not files.stamp(TEAM_STATE):
            files.write(TEAM_STATE, text)
        elif name == HOT or name.startswith((LOGS, ARCHIVE)):
            keep_captures(store, store.shared.run_of(name) if name.startswith(LOGS) else "", text)
            earlier, text = files.text(target), without_typed_text(text)
            if text.startswith(earlier):
                files.write(target, text)
            elif text not in earlier:
                files.write(target, earlier + text)
        elif not store.files.stamp(name) and name.startswith((BACKUPS, RULES)):
            store.files.write(name, text)
        files.remove(name)
    for folder in (LOGS, ARCHIVE):
        files.write(f"{folder}/.keep", "")


def join_team(store: Store) -> None:
    """Make the team's folder if there is none, and agree that all this store has may be published."""
    own = {name: value for name, value in store.config.state.items() if name in (*DEFAULTS, "python")}
    changed = {
        name: value for name, value in own.items() if value != DEFAULTS.get(name) and name not in MACHINE_SETTINGS
    }
    if not store.shared.files.stamp(TEAM_STATE):
        store.shared.files.write(TEAM_STATE, json.dumps({"bimri_version": "4.0", **changed}, indent=2) + "\n")
    store.config.save(shared=True)


def configure(store: Store, setup: Setup, converts: bool) -> None:
    """Create the store if need be, and change its settings. The cadence belongs to the machine."""
    with store.writing(create=True, thorough=True):
        changes = {"python": setup.python, "cadence_class": setup.cadence}
        store.config.save(**{name: value for name, value in changes.items() if value})
        if converts:
            convert_tracked(store)
        if setup.shared:
            join_team(store)
    if converts or setup.shared:
        Curator(open_store(store.work), Caller("wrapper")).check_everything()


def next_steps(store: Store, clients: list[str], setup: Setup, converts: bool) -> Iterator[str]:
    engine = f"{setup.python or store.settings.python} {ENGINE}"
    yield from render_found(find_imports(store), engine)
    if "codex" in clients:
        yield CODEX_APPROVAL
    if converts:
        yield f"The shared memory is now under {SHARED}/. Commit that, with the files above: git add -A && git commit"
    elif setup.shared:
        yield f"Commit {SHARED}/ and the files above. Whoever can push can write to your agent's memory."
    if PERIODS.get(setup.cadence):
        job = f"{engine} run --timeout 3000 --skip-if-running -- {CLIENTS[clients[0]].headless}"
        if sys.platform == "win32":
            yield f'Have the Task Scheduler run this in {store.work}: {job} "Do the next task."'
        else:
            folder = shell_word(store.work).replace("%", r"\%")
            schedule = "0 * * * *" if setup.cadence == "hourly_cron" else "0 6 * * *"
            yield "Add this line with `crontab -e`, under a PATH line that finds python3 and the agent:"
            yield f"{schedule} cd {folder} && {job} 'Do the next task.'"


def in_project(store: Store) -> Store:
    """`init DIR` puts the store in the project. One that is in the user's data folder moves there."""
    site = Site(store.work, store.site.git)
    site.tracked = store.site.tracked
    if is_store(store.root):
        move_store(store, Store(site, store.now).files.root)
    return Store(site, store.now)


def init_project(store: Store, setup: Setup) -> list[str]:
    install, is_old = setup.install, store.generation() == 3
    if install and not is_old:
        store.check(create=True)
    if (setup.cadence or setup.shared) and (is_old or store.config.damage):
        raise Refusal(f"{store.config.damage or 'run `migrate`'}, before changing the store's settings.")
    plan = Plan(store.work, store.files.path(ORIGINALS), install)
    wired = [name for name, client in CLIENTS.items() if "bimri" in Folder(store.work).text(client.hooks)]
    clients = setup.client or wired or ["claude"]
    has_team = bool(store.shared.files.stamp(SHARED) or store.config.team.get("shared"))
    setup.shared |= install and store.config.has_joined and not has_team
    converts = install and (setup.shared or has_team) and any(map(store.shared.files.stamp, store.site.tracked))
    has_chosen_python = setup.python or store.settings.python != "python3"
    if not has_chosen_python and usual_python() != "python3":
        setup.python = usual_python()
    python = setup.python or store.settings.python
    plan_project(plan, clients, python, setup.shared or has_team, converts or store.shared.is_converted)
    if not install and set(wired) - set(clients):  # another client still needs these
        for name in (GUIDE, PROTOCOL, ".gitattributes"):
            plan.texts.pop(name, None)
    lines = plan.describe(setup.dry_run)
    if install and not store.exists:
        lines.append(f"create {HOT} and .bimri/")
    elif install and store.site.is_users and is_store(store.root):
        lines.append(f"move the memory here from {store.root}")
    if setup.dry_run:
        if converts:
            lines.append(f"move the tracked memory to {CONVERTED}/")
        return [*lines, "Nothing was changed (--dry-run)."]
    if not install:
        lines.append(f"BIMRI is unwired. The memory and {ENGINE} remain, and git treats the memory as before.")
    elif is_old:
        lines.append(f"This memory has an older format: now run `python3 {ENGINE} migrate`.")
    else:
        if store.site.is_users:
            store = in_project(store)
        plan.originals = store.files.path(ORIGINALS)
        configure(store, setup, converts)
        lines += [f"BIMRI is ready in {store.root}.", *next_steps(store, clients, setup, converts)]
    plan.carry_out()
    return lines


def store_to_init(folder: str, exact: bool) -> Store:
    """In a git repository, the store that already serves the folder."""
    folder = os.path.abspath(folder)
    is_our_checkout = asset(GUIDE) and same_file(folder, ENGINE_FOLDER)
    if not os.path.isdir(folder) or is_our_checkout:
        raise Refusal(f"{folder} is no project folder: it does not exist, or is BIMRI's own. Name one: init PATH")
    if is_home(folder):
        raise Refusal(f"the settings in {folder} would reach every project. For that, run `init --user`.")
    site = find_site(folder, exact or not find_git(folder))
    if not Store(site, 0).exists or is_home(site.work):
        site = find_site(folder, exact=True)
    return Store(site, clock())


# ---- migrate

BEFORE_V4 = f"{BACKUPS}/before-v4"
MIGRATION_MARK = f"<!-- Migrated; the original is in {BEFORE_V4}/ -->"


def old_records(text: str) -> Iterator[tuple[int, Record]]:
    """An old hot file's entries and prose, each with the tier that it stands under. They read like a log's."""
    lines = [re.sub(r"^\s+(?=\W*\[(?:ID|PATTERN)\b)", "", line) for line in text.split("\n")]
    tiers = [0]
    for number, line in enumerate(lines):
        tier = tier_heading(line)
        if tier:
            lines[number] = "#"
        elif not line.startswith(("# ", "## ")):
            tier = tiers[-1]
        tiers.append(tier)
    free_form = bool(re.search(r"\[IMP:|\[PATTERN\]", text))  # the folder edition, whose Tier 1 has no IDs
    for record in read_records("\n".join(lines)):
        if record.kind == "prose" and free_form and tiers[record.line] == 1:
            for item in re.split(r"\n\s*\n|\n(?=[-*+] )", record.text):
                yield 1, Record({"id": "", "i": "5"}, re.sub("^[-*+] +", "", item))
        else:
            yield tiers[record.line], record


def convert(text: str, archives: str) -> tuple[Hot, list[Record], list[str]]:
    """An old hot file as a v4 one, the records that hold the full bodies, and whatever could not be placed."""
    hot = Hot(HOT_TEMPLATE.replace("\n\n", f"\n\n{MIGRATION_MARK}\n", 1))
    bodies, unplaced = [], []
    taken = {parse_id(id) for id in re.findall(r"(?i)(?:P|R0+-E)\d+", text + archives)}
    for tier, record in old_records(text):
        fields = dict(record.fields)
        as_words = [f"[{name}: {fields.pop(name)}] " for name in SCOPES if name in fields]
        body = mask("".join(as_words) + record.text)
        if record.kind == "id" and (not record.id or record.id in hot.ids()):
            form = "P{:03}" if tier == 3 else "R000-E{:02}"
            ids = map(form.format, range(1, len(taken) + 2))
            fields["id"] = next(id for id in ids if id not in taken)
            taken.add(fields["id"])
        if record.get("status").lower() not in STATUS_WORDS:
            fields["status"] = ""
        try:
            entry = build_entry(fields, body, tier)
        except Refusal:
            if re.search(r"\w", record.render()):
                unplaced.append(record.render().strip())
            continue
        hot.add(entry)
        if entry.tier != 3:
            entry.text, entry.pointer = clip(body, MAX_HEADLINE), MIGRATED
            if record.value not in ("", fields["id"]):
                body += f"\n(was {record.value} {record.get('created')})"
            head = {"id": entry.id, "i": str(entry.importance), "tags": ",".join(entry.tags)}
            bodies.append(Record(head, body))
    return hot, bodies, unplaced


def migrate(store: Store, dry_run: bool) -> str:
    """Bring an older store to v4. The state comes last, so a migration that is cut short is simply run again."""
    files, source = store.tree, hot_name(store.tree)
    text = files.text(source, MAX_HOT + 1)
    state, _, damage = read_state(files, STATE)
    without_ids = not (state or re.search(V4_LINE, text) or text in ("", HOT_TEMPLATE))
    if store.generation() != 3:
        store.check()
        if not without_ids or MIGRATION_MARK in text:
            return "Nothing to migrate: this store is v4 already."
    if fault := damage or fault_in(HOT, text):
        raise Refusal(f"{fault}, then run `migrate` again.")
    hot, bodies, unplaced = convert(text, "".join(map(files.text, files.names(ARCHIVE))))
    tiers = "/".join(str(len(hot.entries(tier))) for tier in TIER_NAMES)
    report = [f"{source}: tiers {tiers}, full bodies in {MIGRATED}, the original in {BEFORE_V4}/."]
    report += [f"Not placed, so in {INBOX}/migrated.md: {excerpt(block, 80)}" for block in unplaced[:20]]
    if dry_run:
        return "Would migrate " + "\n".join(report)
    written = {f"{BEFORE_V4}/{base_name(name)}": files.read(name) for name in (source, STATE)}
    log = files.text(MIGRATED) or f"# Run R000 | {iso_time(store.now)} | migrated\n"
    written[MIGRATED] = encode(log + render_records(body for body in bodies if body.render() not in log))
    note = "".join(f"{block}\n\n" for block in unplaced)
    written[f"{INBOX}/migrated.md"] = encode(mask(note))
    written[source] = encode(hot.render())
    with locked(files.path(LOCK), store.patience):
        for name, data in written.items():
            if data and MIGRATION_MARK not in text:
                replace(files.path(name), data)
        rename(files.path(source), files.path(HOT))
        upgraded = {**store.config.new_state, **state, "bimri_version": "4.0"}
        files.write(STATE, json.dumps(upgraded, indent=2) + "\n")
    with open_store(store.work).writing():
        return "Migrated " + "\n".join(report)


# ---- doctor

CONFLICT_COPY = r"(?i)conflict|\(\d+\)\.md$|^(?:bimri|R\d\w*|\d{4}-\d\d)[ -]\w[^/]*\.md$|^state[ -].*\.json$"


def check_records(store: Store) -> Iterator[Problem]:
    for path in with_progress(sorted(store.logs.versions()), "Checking"):
        run, seen = log_name(path), set()
        if kind_of(run) != "run":
            continue
        renumber = f"give the entry an unused ID, such as {run}-E99"
        for record in Log(run, store.logs.text(path)).all("id", "outcome"):
            if record.kind == "outcome" and record.value.lower() not in OUTCOME_WORDS:
                yield Problem(path, record.line, "this outcome cannot be read", f"write {' or '.join(OUTCOMES[:4])}")
            elif record.kind == "id" and not record.id:
                yield Problem(path, record.line, "this ID cannot be read", renumber)
            elif record.kind == "id" and record.id in seen:
                yield Problem(path, record.line, f"duplicate ID {record.id}", renumber)
            seen.add(record.id)
    for line, error in enumerate(store.files.text(HOOK_ERRORS).split("\n")[:-1], 1):
        yield Problem(HOOK_ERRORS, line, f"a hook failed at {error}", "remove the cause, then delete this file")


def check_file(store: Store, name: str) -> Problem | None:
    try:
        path = store.tree.path(name)
    except Refusal:
        return Problem(name, 1, "is a link that is not followed", "put the real file or folder there")
    closed_log = name.startswith(f"{LOGS}/") and log_name(name) not in store.ledger.runs
    is_writable_enough = closed_log or os.access(path, os.W_OK)
    if not os.access(path, os.R_OK) or not is_writable_enough:
        return Problem(name, 1, "cannot be read or written", "give it back to this user, with chown or chmod")
    if name.startswith((LOCAL, BACKUPS, SHARED)) or not os.path.isfile(path):
        return None
    if not name.startswith((INBOX, CONSUMED)) and name != MIGRATED and re.search(CONFLICT_COPY, base_name(name)):
        fix = f"move it to {INBOX}/, and take what it alone has"
        return Problem(name, 1, "looks like a sync tool's conflict copy", fix)
    must_be_text = name.startswith((LOGS, ARCHIVE, INBOX)) and not name.startswith(CONSUMED)
    if must_be_text and is_misencoded(store.tree.text(name)):
        return Problem(name, 1, "is not UTF-8 with LF or CRLF line ends, and is not searched", "save it as that")
    return None


def check_files(store: Store) -> Iterator[Problem]:
    names = [name for name in os.listdir(store.root) if re.fullmatch(r"\.bimri|bimri(?:[ .].*)?\.md", name)]
    if not check_file(store, ".bimri"):
        for folder, subfolders, files in os.walk(os.path.join(store.root, ".bimri")):
            prefix = os.path.relpath(folder, store.root).replace(os.sep, "/")
            names += [f"{prefix}/{name}" for name in subfolders + files if name[0] != "."]
    for name in sorted(names):
        if os.path.lexists(os.path.join(store.root, name)) and (problem := check_file(store, name)):
            yield problem


def check_views(store: Store) -> Iterator[Problem]:
    for view in store.views:
        if not view.trouble:  # `check_files` names that
            yield from view.problems
        for entry in view.now.entries():
            if entry.pointer and not store.log(log_name(entry.pointer.replace("\\", "/"))):
                fix = "restore the file, or drop the pointer"
                yield Problem(view.name, entry.line, f"dangling pointer {entry.pointer}", fix)
            for id in entry.evidence:
                if not resolves(store, parse_id(id)) and not store.site.is_delivered:  # it may be a teammate's own
                    fix = "correct the ID, or take it out"
                    yield Problem(view.name, entry.line, f"dangling evidence {excerpt(id, 40)}", fix)


def check_shared(store: Store) -> Iterator[Problem]:
    files = store.shared.files
    for name in files.names(SHARED, deep=True):
        fault = fault_in_shared(name, files.text(name, MAX_SHARED + 1))
        is_published = name.endswith(".md") and name.rpartition("/")[0] == SHARED
        is_read = is_published or name.startswith(CONVERTED)
        if name != TEAM_STATE and (fault or not is_read):
            yield Problem(name, 1, f"{fault or 'is no file of the memory'}, and is not read", "restore or delete it")


def check_git(store: Store) -> Iterator[Problem]:
    """Compare what git really tracks and ignores with what the store believes."""
    git = store.site.git
    if not git:
        return
    tracked = git.files(store.work, "--", HOT, ".bimri", *(f":!{name}" for name in NEVER_THE_STORES))
    if tracked is None:
        problem = f"git cannot be asked ({git.failure}), so claims and branches go unchecked"
        yield Problem(".git", 1, problem, "make `git status` work here")
        return
    if tracked := [name for name in tracked if name != ".bimri" and store.shared.files.stamp(name)]:
        fix = f"git rm -r --cached {HOT} .bimri, or run `init --shared`"
        if store.config.team.get("shared") or store.shared.is_converted:
            fix = "run `init`, and commit"
        yield Problem(tracked[0], 1, "is the store's own, but git tracks it", fix)
    if store.publisher and git.ask("ls-files", "-oi", "--exclude-standard", "--", f"{SHARED}/*.md", folder=store.work):
        problem = f"the store is shared, but git ignores {SHARED}"
        yield Problem(".gitignore", 1, problem, "run `init`, and take out your own rule for it")
    exposed = git.files(store.work, "-o", "--exclude-standard", "--", HOT, STATE)
    if exposed and store.root == store.work:
        yield Problem(".gitignore", 1, f"git does not ignore {exposed[0]}", "run `init`")


def try_hook(folder: str, client: Client, command: str) -> str:
    """Run an installed hook as its client would, but on a scratch store. Returns what went wrong, if anything."""
    import subprocess
    import tempfile

    try:
        shell = [find_program("sh", folder), "-c", command]
    except FileNotFoundError:  # as on Windows, where the client's shell is its own affair
        return ""
    with tempfile.TemporaryDirectory() as scratch:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CLAUDE", "BIMRI"))}
        environment.update({"BIMRI_ROOT": scratch, client.directory or "PWD": folder})
        Folder(scratch).write(PROTOCOL, "")  # so that it is not moved
        Folder(scratch).write(STATE, "{}")
        payload = encode(json.dumps({"hook_event_name": "SessionStart", "session_id": "doctor", "cwd": scratch}))
        try:
            done = subprocess.run(
                shell, input=payload, cwd=folder, env=environment, capture_output=True, timeout=20, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    if b"BIMRI BRIEF R001" in done.stdout:
        return ""
    return last_words(decode(done.stderr)[-150:]) or "it printed no brief"


def check_hooks(path: str, text: str, client: Client, folder: str, fix: str) -> Iterator[Problem]:
    """That a client's settings open and close a run, when the client is started in `folder`."""
    settings = read_client_settings(text, path, client)
    if isinstance(settings, Problem):
        yield settings
        return
    line = line_of(text, "SessionStart")
    for event in ("SessionEnd", "SessionStart"):
        groups = settings.get("hooks", {}).get(event, [])
        ours = [hook for group in groups for hook in group.get("hooks", []) if is_our_hook(hook)]
        if not ours:
            yield Problem(path, line, f"there is no {event} hook", fix)
        elif event == "SessionStart" and (failure := try_hook(folder, client, ours[-1]["command"])):
            yield Problem(path, line, f"the hook does not work: {failure}", f"see that python3 is on PATH, and {fix}")


def check_wiring(store: Store) -> Iterator[Problem]:
    """Only of the clients that are in use, in this project or for this user."""
    files = Folder(store.work)
    guide = files.text(GUIDE)
    for name, client in CLIENTS.items():
        text, fix = files.text(client.hooks), f"run `init --client {name}`"
        if "bimri" in text or "BIMRI:START" in files.text(client.instructions):
            yield from check_hooks(client.hooks, text, client, store.work, fix)
            if name == "codex" and len(encode(guide.partition("BIMRI:END")[0])) > CODEX_LIMIT:
                problem = "BIMRI's block ends past the 32 KiB that Codex reads"
                yield Problem(GUIDE, line_of(guide, "BIMRI:START"), problem, fix)
        elif ENGINE in (text := read_text(users_hooks(client))):
            yield from check_hooks(users_hooks(client), text, client, store.work, f"run `init --user --client {name}`")


def examine(store: Store) -> list[Problem]:
    store.refresh(thorough=True)
    checks = (check_views, check_records, check_shared, check_files, check_git, check_wiring)
    return [*store.config.problems, *(problem for check in checks for problem in check(store))]


# ======================================================================================================================
# Commands: one short function each, the parser
# ======================================================================================================================

RESULTS = "success|partial|overflow|fail"


@dataclass
class Options:
    """A command as it was given. Each flag is a field."""

    name: str = ""
    words: list[str] = field(default_factory=list)
    role: str = "agent"
    status: int = 0  # to exit with
    mistake: str = ""  # in a hook's flags, which must not stop it
    help: bool = False
    root: str = ""
    run: str = ""
    session: str = ""
    personal: bool = False
    json: bool = False
    dry_run: bool = False
    timeout: float = 0.0
    skip_if_running: bool = False
    curate: bool = False
    i: str = ""
    tags: list[str] = field(default_factory=list)
    hot: bool = False
    headline: str = ""
    core: str = ""
    key: str = ""
    type: str = ""
    supersedes: list[str] = field(default_factory=list)
    valid_from: str = ""
    about: str = ""
    locked: bool = False
    unlock: bool = False
    verbatim: bool = False
    when: list[str] = field(default_factory=list)
    in_: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    falsify: str = ""
    n: float = 0.0
    since: float = 0.0
    as_of: float = NEVER
    known_at: float = NEVER
    stage: str = ""
    apply: list[str] = field(default_factory=list)
    dismiss: list[str] = field(default_factory=list)
    check: bool = False
    html: str = ""
    client: list[str] = field(default_factory=list)
    cadence: str = ""
    shared: bool = False
    remove: bool = False
    user: bool = False
    python: str = ""
    project: str = ""

    def count(self, usual: int) -> int:
        return max(1, int(self.n or usual))

    @property
    def scope(self) -> dict[str, list[str]]:
        return {"when": self.when, "in": self.in_, "before": self.before}

    def with_its_ids(self, text: str) -> str:
        """An answer or an error, as the caller is to read it."""
        return with_personal_ids(text) if self.personal else text


def parties(options: Options) -> tuple[Store, Caller]:
    """Plain `start` and `close` are hooks when the client's project directory is set: only hooks get it."""
    if options.personal:
        return personal_store(clock()), Caller("wrapper")
    project = os.environ.get("CLAUDE_PROJECT_DIR")
    if project and options.name in ("start", "close") and options.role == "agent":
        return open_store(options.root, project), Caller("hook", options.run, options.session)
    caller = Caller(options.role, options.run, options.session)
    return conversations_store(options.root, caller), caller


def read_stdin(data: bytes) -> str:
    if len(data) > MAX_ENTRY:  # it may have been cut inside a character
        return data.decode("utf-8-sig", "replace")
    with suppress(UnicodeError):
        if b"\0" not in data[:4]:
            return data.decode("utf-8-sig")
    raise Refusal("the text on stdin is not UTF-8. Send it as that, or give it as an argument.")


def given_text(*words: str) -> str:
    """Text within its limit, with one kind of line end."""
    text = " ".join(words)
    if len(text.encode(errors="replace").removesuffix(b"\n")) > MAX_ENTRY:
        raise Refusal("the text is over the limit of 64 KB. Put it in a file, and journal the file's path.")
    if "\x1b" in text:
        text = re.sub(COLOUR_CODE, "", text)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ").removeprefix("\ufeff").strip()


def one_of(text: str, choices: str) -> str:
    if text.lower() not in choices.split("|"):
        raise Refusal(f"{excerpt(text, 40)!r} is not one of {choices.replace('|', ', ')}.", 2)
    return text.lower()


def read_ids(text: str) -> list[str]:
    ids = [parse_id(word.strip("[]")) for word in split_list(text)]
    if not ids or not all(ids):
        raise Refusal(f"{excerpt(text, 60)!r} is not an ID such as R047-E02 or P003.", 2)
    return unique(ids)


def read_run(text: str) -> str:
    if kind_of(parse_id(text)) != "run":
        raise Refusal(f"{excerpt(text, 60)!r} is not a run ID such as R047.", 2)
    return parse_id(text)


def read_name(text: str) -> str:
    if not re.fullmatch(r"[\w./+#@:-]{1,64}", text) or mask(text) != text:
        raise Refusal("a key or tag is up to 64 letters, digits, dots and dashes, and no secret.", 2)
    return text.lower()


def read_tags(text: str) -> list[str]:
    slugs = ["-".join(tag.split()).lstrip("#") for tag in text.split(",")]
    tags = [read_name(slug) for slug in slugs if slug.strip("#-")]
    properties = [tag.partition(":")[0] for tag in tags if ":" in tag]
    if len(tags) > 20 or "locked" in tags or set(properties) & set(PROPERTIES):
        raise Refusal("give up to 20 tags; `locked` and names such as `key:` have flags of their own.", 2)
    return tags


def read_number(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text) or not float(text):
        raise Refusal(f"{excerpt(text, 60)!r} is not a number above 0.", 2)
    return float(text)


def read_date(text: str, end_of_day: bool = True) -> float:
    return parse_when(text, clock(), end_of_day)


def read_python(text: str) -> str:
    """With forward slashes, which every shell on Windows takes, while Git Bash drops a backslash."""
    if not re.fullmatch(PYTHON, text):
        wanted = "a command such as python3 or `py -3`, with no space in its path"
        raise Refusal(f"{excerpt(text, 60)!r} is not {wanted}.", 2)
    return text.replace("\\", "/")


def command_start(options: Options) -> str:
    """Open or join a run, and print the brief."""
    lifecycle = Lifecycle(*parties(options))
    text = render_brief(lifecycle.start())
    lifecycle.leave_word("shown", shown_ids(text))
    return text


def command_close(options: Options) -> str:
    """End your run, and trim each tier to its cap."""
    return render_closed(Lifecycle(*parties(options)).close())


def command_run(options: Options) -> str:
    """Wrap an agent, named after --, in start and close."""
    lifecycle = Lifecycle(open_store(options.root), Caller("wrapper"))
    status = lifecycle.run(options.words, options.timeout or None, options.skip_if_running, options.curate)
    if status >= 1 << 31:  # Windows takes 0xC0000005 only as signed
        status -= 1 << 32
    options.status = status
    return ""


def command_outcome(options: Options) -> str:
    """Record how your run went."""
    word, *why = options.words
    outcome = one_of(OUTCOME_WORDS.get(word, word), RESULTS)
    run = Writer(*parties(options)).outcome(outcome, given_text(*why))
    if not run:
        return "This folder has no memory, and needs no outcome."
    return f"{run} outcome: {outcome}."


def command_hook(options: Options) -> str:
    """Act on one hook payload from stdin.

    Whatever goes wrong, it exits 0 and leaves word for the next brief: a hook must never hurt a session.
    """
    if os.environ.get("BIMRI_OFF", "") not in ("", "0"):
        return ""
    client = (options.client or ["claude"])[0]
    failure, told, payload = options.mistake, "", {}
    try:
        payload = read_payload()
        if options.user and not is_users_engine():
            adopt_plugin(payload.get("hook_event_name"))
        told = act_on(Hook(payload, client, options.user, options.root))
    except Exception as error:
        failure = f"{error}"
    with suppress(Exception):
        if failure:
            Hook(payload, client, options.user, options.root).lifecycle.note_failure(failure)
    return told


def adopt_plugin(event: object) -> None:
    """The plugin's folder moves with each version. So the agent is given the user's engine, which this keeps fresh."""
    files = Folder(data_folder())
    with suppress(*TROUBLES):
        if event == "SessionStart":
            with locked(files.path("stores/lock"), 5):
                if not files.stamp(LAUNCHER):
                    files.write(UNPROVEN, "", sync=False)
                plan = users_plan(install=True)
                plan_users_engine(plan, users_python())
                plan.carry_out()
        elif event == "SessionEnd":
            files.remove(UNPROVEN)
    global ENGINE_FOLDER
    ENGINE_FOLDER = files.root


def command_log(options: Options) -> str:
    """Journal an entry (- reads it from stdin), and print its ID."""
    draft = Draft(
        given_text(*options.words),
        int(options.i or 0),
        tags=options.tags,
        key=options.key,
        type=options.type,
        about=options.about,
        supersedes=unique(id for listed in options.supersedes for id in read_ids(listed)),
        valid=options.valid_from,
        hot=options.hot,
        headline=given_text(options.headline),
        core=options.core,
        scope=options.scope,
        locked=options.locked,
        unlock=options.unlock,
        verbatim=options.verbatim,
    )
    writer = Writer(*parties(options))
    return render_logged(writer.log(draft), writer.store.command) + whose(writer.store)


def command_mark(options: Options) -> str:
    """Record a use, or change the standing of entries."""
    action = one_of(options.words[0], "|".join(MARKS))
    ids = read_ids(" ".join(options.words[1:]))
    writer = Writer(*parties(options))
    marked = writer.mark(action, ids, Draft("", scope=options.scope, unlock=options.unlock))
    return render_marked(marked) + whose(writer.store)


def whose(store: Store) -> str:
    if not store.is_a_guess:
        return ""
    return f" That is in the memory of {store.work}; for another, run it in that folder."


def command_pattern(options: Options) -> str:
    """Start a pattern, or strengthen one."""
    subject, falsify = given_text(*options.words), given_text(options.falsify)
    return render_marked([Writer(*parties(options)).pattern(subject, options.evidence, falsify)])


def command_recall(options: Options) -> str:
    """Search everything, or open entries by their IDs."""
    usual = MAX_RESULTS if options.about else 10
    query = Query(
        given_text(*options.words),
        min(options.count(usual), MAX_RESULTS),
        tags=options.tags,
        key=options.key,
        type=options.type,
        since=options.since,
        as_of=options.as_of,
        known_at=options.known_at,
        about=options.about,
    )
    if not (options.words or query.key or query.is_narrowed):
        raise Refusal("say what to recall: some words, an ID, or a filter such as --key.", 2)
    return render_recalled(Reader(*parties(options)).recall(query, aged=options.json), options.json)


def command_history(options: Options) -> str:
    """Show what the runs did, newest first."""
    memory = Reader(*parties(options))
    limit = options.count(1000 if options.since else 20)
    logs = memory.history(options.since, limit)
    if options.json:
        return to_json(list(map(run_json, logs)))
    more = len(memory.store.catalog.runs.history(-1, options.since)) - limit
    if more > 0:
        return f"{render_history(logs)}\n({plural(more, 'earlier run')} omitted: raise -n.)"
    return render_history(logs)


def command_maintain(options: Options) -> str:
    """Archive what has long faded, and list what curation proposes."""
    memory = Curator(*parties(options))
    worklist = memory.maintain(HEARTBEATS.get(options.stage, options.stage), options.apply, options.dismiss)
    if options.json:
        return worklist_json(worklist, memory.store.command)
    settling = bool(options.apply or options.dismiss)
    text = render_worklist(worklist, settling, memory.store.command)
    if settling:
        return text
    return "\n".join([*standing_notices(memory.store)[:5], text])


def command_status(options: Options) -> str:
    """Show sizes, caps, outcomes, and what awaits judgment."""
    reader = Reader(*parties(options))
    status = reader.status()
    brief = render_brief(Briefing(reader.project).whole())
    status.brief_tokens = round(len(brief) / 36) * 10  # IDs make it denser than prose
    options.status = int(options.check and bool(status.alarms))
    if options.html:
        write_report(reader, status, options.html)
    if options.json:
        return to_json(status)
    if options.html:
        return f"Wrote {options.html}."
    monochrome = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return render_status(status, sys.stdout.isatty() and not monochrome)


def write_report(reader: Reader, status: Status, path: str) -> None:
    ours = os.path.isfile(path) and read_text(path, 100).startswith(REPORT_MARK)
    if os.path.lexists(path) and not ours:
        raise Refusal(f"{path} exists and is not an earlier report, so it stays. Choose another name.")
    replace(path, encode(render_report(reader.report(status))))


def command_index(options: Options) -> str:
    """Rebuild every cache from the logs."""
    return f"Rebuilt {INDEX} and the search cache from {plural(Curator(*parties(options)).reindex(), 'file')}."


def command_doctor(options: Options) -> str:
    """Check the store, git and the wiring."""
    found = examine(parties(options)[0])
    options.status = int(bool(found))
    if options.json:
        return to_json({"ok": not found, "problems": found})
    return "\n".join(map(render_problem, found)) or "All is well."


def command_init(options: Options) -> str:
    """Wire BIMRI into a project or into all of yours, upgrade it, or take it out."""
    if options.user and (options.words or options.shared or options.cadence):
        raise Refusal("--user is for every project, so it takes no folder, --shared or --cadence.", 2)
    setup = Setup(options.client, options.cadence, options.shared, options.python, not options.remove, options.dry_run)
    if options.user:
        return "\n".join(init_user(setup))
    named = options.root or os.environ.get("BIMRI_ROOT", "")
    folder = "".join(options.words) or named or "."
    store = store_to_init(folder, exact=bool(named and not options.words))
    if options.shared and not store.site.is_delivered and not same_file(folder, store.work):
        advice = "To share that, name it; for a memory of this folder's own, use --root"
        raise Refusal(f"{folder} uses the private memory of {store.work}, and nothing was changed. {advice}.")
    return "\n".join(init_project(store, setup))


def command_import(options: Options) -> str:
    """Journal other tools' memories; with no path, list those of this project."""
    store, _ = parties(options)
    if options.words:
        imports = Importer(store, options.project or store.config.project).take_in(options.words, options.dry_run)
        return to_json(imports) if options.json else render_intake(imports, options.dry_run)
    found = find_imports(store)
    if options.json:
        return to_json({**vars(Imports()), "found": found})
    return "\n".join(render_found(found, store.command)) or "Found nothing to import. Name a path."


def command_migrate(options: Options) -> str:
    """Bring an older store to v4."""
    return migrate(open_store(options.root), options.dry_run)


OTHER_COPIES = "Git history, other clones and the client's transcripts may still have it"


def command_redact(options: Options) -> str:
    """Replace a leaked string, read from stdin, in every copy."""
    given = sys.stdin.buffer.readline() if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_ENTRY + 1)
    record = Writer(*parties(options)).redact(read_stdin(given).strip())
    if not record:
        return "That string is not in the store."
    verified = "Verified: it is gone from the store and its caches."
    return f"{record.id} {record.text} {verified}\n{OTHER_COPIES}, so rotate the secret."


def command_forget(options: Options) -> str:
    """Erase entries' text from every copy, and leave their IDs."""
    ids = read_ids(" ".join(options.words))
    captures = Writer(*parties(options)).forget(ids)
    text = f"Forgot {', '.join(ids)}. {OTHER_COPIES}."
    if captures:
        text += f" Look at {', '.join(captures)} too: a capture may say the same in other words."
    return text


# ---- The parser. argparse would cost a seventh of a command's time, and takes text with a dash for a flag.


@dataclass
class Flag:
    value: str  # nothing for a switch; choices, with | between them; or a name for free text, with ... if it may go on
    help: str
    read: Callable[[str], Any] = str


FLAGS = {
    "--root": Flag("DIR", "the project; otherwise BIMRI_ROOT, or the nearest store upward"),
    "--run": Flag("RUN", "the run to act in", read_run),
    "--session": Flag("NAME", "the session's key"),
    "--personal": Flag("", "use your own store, for what holds in all your projects"),
    "--json": Flag("", "print JSON"),
    "--dry-run": Flag("", "show what would change, and change nothing"),
    "--timeout": Flag("NUMBER", "after so many seconds, end the agent's process group and exit 124", read_number),
    "--skip-if-running": Flag("", "do nothing while an earlier job is alive"),
    "--curate": Flag("", "start the agent only if there is a worklist, in a run that counts for nothing"),
    "-i": Flag("1|2|3|4|5", "importance, from transient to foundational; default 3"),
    "--tags": Flag("A,B", "tags; also spelled --tag", read_tags),
    "--hot": Flag("", "for unfinished work: also add a headline to Tier 2"),
    "--headline": Flag("TEXT", "a Tier 2 headline in these words"),
    "--core": Flag("|".join(KINDS), "for what bears on every task: add a line to Tier 1"),
    "--when": Flag("WORDS", "make it a rule for this situation, given in the other words that a request might use"),
    "--in": Flag("GLOB", "make it a rule for these files: it comes when one is read, edited or created"),
    "--before": Flag("COMMAND", "make it a rule for this command or MCP tool, which is held back once to show it"),
    "--key": Flag("KEY", "the name of a fact that has one current value; `log` gives it a hot line", read_name),
    "--type": Flag("|".join(HALF_LIVES), "its half-life in ranking is 7, 45 or 90 days"),
    "--supersedes": Flag("IDS", "the entries that this one replaces"),
    "--valid-from": Flag("DATE", "when the fact became true"),
    "--about": Flag("PATH", "log: add a Tier 2 line, labelled once this file changes; recall: a file or folder"),
    "--locked": Flag("", "mark the Tier 1 line or the rule as the owner's"),
    "--unlock": Flag("", "change a locked line; only on the owner's word"),
    "--verbatim": Flag("", "mask only known key formats and <private> spans"),
    "--evidence": Flag("ID...", "the entries or runs that show it", read_ids),
    "--falsify": Flag("TEXT", "what would prove it wrong"),
    "-n": Flag("NUMBER", "how many; recall gives 10 and at most 100, history 20", read_number),
    "--since": Flag("DATE", "only since then: 2026-06-10, 12h, 3d, 2w", partial(read_date, end_of_day=False)),
    "--as-of": Flag("DATE", "what was true then", read_date),
    "--known-at": Flag("DATE", "what was believed then", read_date),
    "--stage": Flag("|".join([*STAGES, *HEARTBEATS]), "run one stage now"),
    "--apply": Flag("N...", "carry out these proposals, or all", split_list),
    "--dismiss": Flag("N...", "decline these proposals, or all", split_list),
    "--check": Flag("", "exit 1 on a streak of failures, or a loop gone silent"),
    "--html": Flag("FILE", "write a self-contained report"),
    "--client": Flag("|".join(CLIENTS), "the agent's client; `init` takes several"),
    "--cadence": Flag("|".join(PERIODS), "how often runs happen"),
    "--shared": Flag("", "publish the memory to .bimri/shared/, for a team to commit"),
    "--user": Flag("", "for every project of this user"),
    "--python": Flag("CMD", "what starts Python in the wiring; default python3", read_python),
    "--remove": Flag("", "take the wiring out, and leave the memory"),
    "--project": Flag("NAME", "the project to take from an export of several; default this folder's name"),
}
FLAG_ALIASES = {"--tag": "--tags", "--importance": "-i"}
HELP = ("-h", "--help")
WHO = "--root --run --session"


@dataclass
class Command:
    run: Callable[[Options], str]  # its docstring opens with the command's help
    words: str  # in brackets if they may be left out
    flags: str
    example: str = ""

    @property
    def purpose(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]


SCOPE = "--when --in --before"
LOG_FLAGS = (
    f"-i {SCOPE} --tags --hot --headline --core --key --type --supersedes --valid-from --about --locked --unlock"
)
RECALL_FLAGS = "-n --tags --since --type --key --as-of --known-at --about --json --personal"
INIT_FLAGS = "--user --client --cadence --shared --python --dry-run --remove --root"
COMMANDS = {
    "start": Command(command_start, "", WHO),
    "close": Command(command_close, "", WHO, "--run R047"),
    "run": Command(command_run, "AGENT...", "--timeout --skip-if-running --curate --root", "-- claude -p 'Go on.'"),
    "log": Command(command_log, "TEXT", f"{LOG_FLAGS} --verbatim --personal {WHO}", "'Chose pnpm: npm broke CI.' -i 4"),
    "mark": Command(command_mark, f"{'|'.join(MARKS)} ID...", f"{SCOPE} --unlock --personal {WHO}", "worked R047-E02"),
    "pattern": Command(command_pattern, "TEXT|ID", f"--evidence --falsify {WHO}", "P003 --evidence R047-E02"),
    "outcome": Command(command_outcome, f"{RESULTS} [WHY]", WHO, "partial 'Migration written, not yet run.'"),
    "recall": Command(command_recall, "[QUERY|ID]", f"{RECALL_FLAGS} {WHO}", "'webhook retries' --since 30d"),
    "history": Command(command_history, "", f"--since -n --json {WHO}", "--since 1w"),
    "maintain": Command(command_maintain, "", f"--stage --apply --dismiss --json {WHO}", "--apply 1 3 --dismiss 2"),
    "status": Command(command_status, "", f"--json --check --html {WHO}", "--check"),
    "index": Command(command_index, "", WHO),
    "doctor": Command(command_doctor, "", f"--json {WHO}", "--json"),
    "hook": Command(command_hook, "", "--client --user --root", "--client gemini < payload.json"),
    "init": Command(command_init, "[DIR]", INIT_FLAGS, "~/shop --client gemini"),
    "import": Command(command_import, "[PATH...]", "--project --dry-run --json --root", "docs/decisions --dry-run"),
    "migrate": Command(command_migrate, "", "--dry-run --root", "--dry-run"),
    "redact": Command(command_redact, "", f"--personal {WHO}", "< leaked.txt"),
    "forget": Command(command_forget, "ID...", f"--personal {WHO}", "R047-E02"),
}


def usage(name: str) -> str:
    """The help for one command or, without a name, for all."""
    if name:
        command = COMMANDS[name]
        rows = []
        for flag in command.flags.split():
            form = f"{flag} {FLAGS[flag].value}"
            rows.append(f"  {form:<20}  {FLAGS[flag].help}")
        head = f"{name} [FLAGS] {command.words}".strip() + f"\n\n{command.purpose}"
        example = f"{name} {command.example}".strip()
    else:
        rows = [f"  {name:<9} {command.purpose}" for name, command in COMMANDS.items()]
        head, example = "COMMAND [FLAGS]\n\nA bounded memory for coding agents.", "log --help"
    table = "\n".join(rows)
    return f"usage: bimri {head}\n\n{table}\n\nexample:\n  python3 {ENGINE} {example}"


def field_of(flag: str) -> str:
    return "in_" if flag == "--in" else flag.strip("-").replace("-", "_")


def set_flag(options: Options, name: str, text: str) -> None:
    """A flag whose field is a list may be given again."""
    flag, field = FLAGS[name], field_of(name)
    if "|" in flag.value:
        text = one_of(text, flag.value)
    value = flag.read(text) if flag.value else True
    if isinstance(earlier := getattr(options, field), list):
        value = unique(earlier + as_list(value))
    setattr(options, field, value)


def take_value(name: str, rest: list[str]) -> str:
    """Take a flag's value from the front of `rest`."""
    form = FLAGS[name].value
    if not form:
        return ""
    given = list(takewhile(lambda word: word not in (*FLAGS, *HELP, "--"), rest))
    if not given:
        raise Refusal(f"{name} needs a value: {form}.", 2)
    if not form.endswith("..."):
        return rest.pop(0)
    del rest[: len(given)]
    return " ".join(given)


def take_personal_ids(options: Options) -> None:
    """An ID that opens with `my:` names the user's own store. One command cannot be for two stores."""
    if "--personal" not in COMMANDS[options.name].flags:
        return
    words = options.supersedes if options.name == "log" else options.words
    are_personal = set()
    for place, word in enumerate(words):
        plain = word.replace(PERSONAL, "")
        if all(map(parse_id, split_list(plain))):
            are_personal |= {id.startswith(PERSONAL) for id in split_list(word)}
            words[place] = plain
    if len(are_personal) > 1 and not options.personal:
        raise Refusal(f"IDs with and without {PERSONAL} are in two stores. Give each kind a command of its own.", 2)
    options.personal |= any(are_personal)


def check_words(options: Options) -> None:
    """Refuse too many words or too few, and read text that is on stdin."""
    name, words, form = options.name, options.words, COMMANDS[options.name].words
    most = {"": 0, "[DIR]": 1}.get(form, len(words))
    if len(words) > most:
        raise Refusal(f"{name} does not take {excerpt(words[most], 40)!r}.", 2)
    if not words and form[:1] not in ("", "["):
        raise Refusal(f"{name} needs {form.split()[0]}.", 2)
    text = words[1:] if name == "outcome" else words
    if text == ["-"] and name in ("log", "pattern", "outcome", "recall"):
        words[-1] = read_stdin(sys.stdin.buffer.read(MAX_ENTRY + 2))
    if name in ("log", "pattern", "outcome") and list(map(whole_characters, words)) != words:
        raise Refusal("the text is not UTF-8.", 2)


def parse_arguments(options: Options, rest: list[str]) -> None:
    """Fill in `options`. Whatever is not a flag is one of its `words`, as is everything after `--`."""
    name = options.name
    like_a_flag = r"--\w\S*" if name == "recall" else r"--?[a-zA-Z]\S*"
    while rest and (word := rest.pop(0)) != "--":
        if word in HELP:
            options.help = True
            return
        flag, *attached = word.split("=", 1)
        if word[:2] in ("-i", "-n") and word[2:].isdecimal():
            flag, attached = word[:2], [word[2:]]
        flag = FLAG_ALIASES.get(flag, flag)
        if flag in COMMANDS[name].flags.split() and (FLAGS[flag].value or not attached):
            rest[:0] = attached
            set_flag(options, flag, take_value(flag, rest))
        elif word.startswith("-") and re.fullmatch(like_a_flag, word):
            raise Refusal(f"{name} has no flag {excerpt(word, 40)}. Put -- before text that looks like one.", 2)
        else:
            options.words.append(word)
            if name == "run":  # what follows is the agent's
                break
    options.words += rest
    check_words(options)
    take_personal_ids(options)


def refuse_late_command(argv: list[str]) -> None:
    for before, word in zip(argv, argv[1:]):
        is_value = before in FLAGS and FLAGS[before].value
        if word in COMMANDS and not is_value:
            raise Refusal(f"flags follow the command: put `{word}` first.", 2)


def dispatch(argv: list[str], options: Options) -> str:
    name, *rest = argv or ["status"]
    if name == "--version":
        return f"bimri {__version__}"
    if name in (*HELP, "help"):
        return usage("")
    if name.startswith("-"):
        refuse_late_command(argv)
        name, rest = "status", argv
    if name not in COMMANDS:
        from difflib import get_close_matches

        guess = "".join(f" Did you mean `{close}`?" for close in get_close_matches(name, COMMANDS, 1))
        raise Refusal(f"there is no command {excerpt(name, 40)!r}.{guess} See `--help`.", 2)
    options.name = name
    try:
        parse_arguments(options, rest)
    except Refusal as mistake:
        if name != "hook":
            raise Refusal(f"{mistake} See `{name} --help`.", 2) from None
        options.mistake = str(mistake)
    if options.help:
        return usage(name)
    return options.with_its_ids(COMMANDS[name].run(options))


# ======================================================================================================================
# Doors: the MCP server, and main
# ======================================================================================================================

MCP_VERSION = "2026-07-28"
MCP_OLDER = ("2025-11-25", "2025-06-18", "2024-11-05")  # not 2025-03-26, whose servers must take batches
PARSE_ERROR, INVALID_REQUEST, NO_METHOD = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR, UNSUPPORTED_VERSION = -32602, -32603, -32022
MCP_META = "io.modelcontextprotocol/"
MCP_INSTRUCTIONS = (
    "This project's memory. Call brief first, unless a BIMRI BRIEF is in your context. Log one fact per entry when it "
    "happens: the point first, then its reason, naming the files and functions it concerns. A rule that should last "
    "says when it applies, with `when`, `in` or `before`. Recall before you redo or decide something, and with `about` "
    "before you change a file. Record an outcome when you leave work unfinished, or finish what was."
)
NO_TOOL_FLAGS = ("--root", "--run", "--session", "--json", "--unlock", "--locked")
PROJECT_SIGNS = "AGENTS.md CLAUDE.md README.md package.json pyproject.toml Cargo.toml go.mod Makefile".split()
TOOLS = {  # tool: its command, and the arguments that stand for the command's words; ? marks an optional one
    "brief": "start",
    "log": "log text",
    "recall": "recall query?",
    "mark": "mark action ids",
    "pattern": "pattern text",
    "outcome": "outcome result why?",
    "maintain": "maintain",
}
WORD_SCHEMAS: dict[str, dict[str, Any]] = {
    "action": {"type": "string", "enum": list(MARKS)},
    "result": {"type": "string", "enum": RESULTS.split("|")},
    "ids": {"type": "array", "items": {"type": "string"}},
}
ARGUMENT_TYPES = {"boolean": (bool,), "string": (str,), "integer": (str, int), "array": (str, int)}


def rpc_error(code: int, message: str, **more: object) -> dict[str, Any]:
    return {"error": {"code": code, "message": message, **more}}


def tool_flags(command: str) -> dict[str, str]:
    """A command's flags that a tool takes, by the names of its arguments."""
    names = {"-i": "importance", "-n": "limit"}
    flags = [flag for flag in COMMANDS[command].flags.split() if flag not in NO_TOOL_FLAGS]
    return {names.get(flag, field_of(flag).rstrip("_")): flag for flag in flags}


def flag_schema(name: str) -> dict[str, Any]:
    flag = FLAGS[name]
    schema: dict[str, Any] = {"type": "string" if flag.value else "boolean", "description": flag.help}
    if isinstance(getattr(Options(), field_of(name)), list):
        schema.update(WORD_SCHEMAS["ids"])
    elif name in ("-i", "-n"):
        schema["type"] = "integer"
    elif "|" in flag.value:
        schema["enum"] = flag.value.split("|")
    return schema


def describe_tool(tool: str) -> dict[str, Any]:
    command, *words = TOOLS[tool].split()
    properties = {word.rstrip("?"): WORD_SCHEMAS.get(word, {"type": "string"}) for word in words}
    properties.update({name: flag_schema(flag) for name, flag in tool_flags(command).items()})
    schema = {"type": "object", "properties": properties, "required": [word for word in words if word[-1] != "?"]}
    return {
        "name": tool,
        "description": COMMANDS[command].purpose.replace(" (- reads it from stdin)", ""),
        "inputSchema": schema,
    }


def parse_call(options: Options, tool: str, arguments: dict[str, Any]) -> None:
    """Fill in `options` with the command that a tool call stands for."""
    options.name, *words = TOOLS[tool].split()
    properties, flags = describe_tool(tool)["inputSchema"]["properties"], tool_flags(options.name)
    given = {}
    for name, value in arguments.items():
        kind = properties.get(name, {}).get("type")
        items = as_list(value) if kind == "array" else [value]
        fits = kind and (value is None or all(type(item) in ARGUMENT_TYPES[kind] for item in items))
        if not fits:
            raise Refusal(f"{tool} takes no such {name}. Its arguments are {', '.join(properties) or 'none'}.", 2)
        if value not in (None, [], "") and value is not False:
            given[name] = [string_of(str(item)) for item in items]
    for word in words:
        if texts := given.pop(word.rstrip("?"), None):
            options.words.append(",".join(texts))
        elif word[-1] != "?":
            raise Refusal(f"{tool} needs {word}.", 2)
    for name, texts in given.items():
        for text in texts:
            set_flag(options, flags[name], text)
    take_personal_ids(options)


class Server:
    """MCP on stdio. Between calls it holds nothing open but the sign of its own run's life."""

    def __init__(self, root: str) -> None:
        self.root = root or os.environ.get("BIMRI_ROOT", "")
        self.caller = Caller("server", session=f"mcp-{os.urandom(6).hex()}")

    def find_store(self) -> Store:
        store = open_store(self.root, os.environ.get("CLAUDE_PROJECT_DIR", ""), whole_checkout=True)
        signs = [name for name in PROJECT_SIGNS if Folder(store.work).stamp(name)]
        if not store.exists and (is_home(store.work) or not (self.root or store.site.git or signs)):
            advice = "Start the server in one, or give it --root"
            raise Refusal(f"{store.work} is no project, so it gets no memory. {advice}.")
        return store

    def find_run(self, store: Store, session: str) -> str:
        """The run that the client's hooks have opened, or else one of the server's own."""
        runs = [run for run in store.ledger.runs.values() if not has_ended(store, run)]
        hooked = [run for run in runs if session and session in (run.session, *run.guests)]
        hooked = hooked or nearest_runs([run for run in runs if run.opener == "hook"], self.caller)
        if hooked:
            return hooked[-1].id
        if known := run_by_name(runs, Caller()) or run_by_name(runs, self.caller):
            return known.id
        self.caller.writes_to = ""
        Lifecycle(store, self.caller).start()
        return self.caller.writes_to

    def call(self, tool: str, arguments: dict[str, Any], session: str) -> dict[str, Any]:
        options = Options(role="server")
        try:
            parse_call(options, tool, arguments)
            if not options.personal:
                store = self.find_store()
                options.root, options.run = store.work, self.find_run(store, session)
            text, failed = COMMANDS[options.name].run(options), False
            text = text.replace(f": {open_store(options.root).command} ", ": ")  # its client may have no shell
        except TROUBLES as error:  # a bad argument too, since a client need not show the model a protocol error
            text, failed = str(error), True
        return {"content": [{"type": "text", "text": options.with_its_ids(text)}], "isError": failed}

    def answer(self, method: object, params: Any) -> dict[str, Any]:
        """The result of a request, or its error."""
        if not isinstance(params, dict) or not isinstance(meta := params.get("_meta", {}), dict):
            return rpc_error(INVALID_PARAMS, "Invalid params")
        version = meta.get(f"{MCP_META}protocolVersion")
        if version not in (None, MCP_VERSION):
            versions = {"supported": [MCP_VERSION], "requested": version}
            return rpc_error(UNSUPPORTED_VERSION, "Unsupported protocol version", data=versions)
        about = {"capabilities": {"tools": {}}, "instructions": MCP_INSTRUCTIONS}
        identity = {"name": "bimri", "version": __version__}
        result: dict[str, Any] = {}
        if method == "initialize":
            asked = params.get("protocolVersion")
            result = {"protocolVersion": asked if asked in MCP_OLDER else MCP_OLDER[0], "serverInfo": identity, **about}
        elif method == "server/discover":
            result = {"supportedVersions": [MCP_VERSION], "_meta": {f"{MCP_META}serverInfo": identity}, **about}
        elif method == "tools/list":
            result = {"tools": list(map(describe_tool, TOOLS))}
        elif method == "tools/call":
            tool, arguments = string_of(params.get("name")), params.get("arguments") or {}
            if tool not in TOOLS or not isinstance(arguments, dict):
                return rpc_error(INVALID_PARAMS, f"The tools are {', '.join(TOOLS)}; their arguments are an object.")
            result = self.call(tool, arguments, string_of(meta.get("sessionId")))
        elif method != "ping":
            return rpc_error(NO_METHOD, "Method not found")
        if version or method == "server/discover":  # a client of the newest protocol drops a server without these
            result["resultType"] = "complete"
            if method in ("server/discover", "tools/list"):
                result.update(ttlMs=0, cacheScope="private")
        return {"result": result}

    def respond(self, line: bytes) -> dict[str, Any] | None:
        """The response to one line. A notification gets none."""
        try:
            message = json.loads(line, parse_constant=int)  # which refuses NaN, as JSON does
        except (ValueError, RecursionError):
            return {"id": None, **rpc_error(PARSE_ERROR, "Parse error")}
        if not isinstance(message, dict):
            message = {}
        if not {"method", "result", "error"} & message.keys():
            return {"id": message.get("id"), **rpc_error(INVALID_REQUEST, "Invalid request")}
        if "id" not in message or "method" not in message:
            return None
        try:
            answer = self.answer(message["method"], message.get("params") or {})
        except Exception as error:
            answer = rpc_error(INTERNAL_ERROR, f"Internal error: {error!r}")
        return {"id": message["id"], **answer}

    def close(self) -> None:
        with suppress(*TROUBLES):
            if self.caller.writes_to:
                Lifecycle(self.find_store(), Caller("server", self.caller.writes_to, "ended")).close()


def command_mcp(options: Options) -> str:
    """Serve the memory to a client over MCP, on stdio."""
    import signal

    def stop(*_: object) -> None:
        raise KeyboardInterrupt

    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]
    for number in endings:
        signal.signal(number, stop)
    gc.enable()
    server = Server(options.root)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        while line := sys.stdin.buffer.readline(MAX_PAYLOAD):
            if line.strip() and (response := server.respond(line)):
                print(json.dumps({"jsonrpc": "2.0", **response}), flush=True)
    for number in endings:
        signal.signal(number, signal.SIG_IGN)
    server.close()
    return ""


COMMANDS["mcp"] = Command(command_mcp, "", "--root", "< /dev/null")


def explain(error: Exception) -> str:
    """An error as the caller is told it. A sandbox refuses writes outside the folders that it was given."""
    if not isinstance(error, TROUBLES):
        return f"internal error, please report it: {error!r}"
    text, in_codex = str(error), os.environ.get("CODEX_SESSION_ID")
    if not re.search("Read-only file system|Permission denied|not permitted", text):
        return text
    if data_folder() in text:
        remedy = f"let it write to {writable_folders()[0]}"
        if in_codex:
            remedy = "run `init --user --client codex` outside it"
        return f"{text} If a sandbox forbids it, {remedy}, or keep the memory in the project with `init .`."
    if in_codex:
        return f"{text} The sandbox forbids it: start Codex with --add-dir {shell_word(open_store().files.root)}"
    return text


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):  # piped output on Windows would use the ANSI code page
            stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    if argv is None:  # a short process gains nothing from collecting cycles, now or at its exit
        gc.disable()
        gc.freeze()
        argv = sys.argv[1:]
    options = Options()
    try:
        text = dispatch(list(argv), options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        warn(options.with_its_ids(explain(error)))
        return error.status if isinstance(error, Refusal) else 1
    try:
        print(text, end="\n" if text else "", flush=True)
    except OSError:  # the reader has gone, as with `| head -1`; spare Python a second failure at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return options.status


if __name__ == "__main__":
    sys.exit(main())
