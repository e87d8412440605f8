#!/usr/bin/env python3
"""BIMRI: a bounded memory for coding agents, with the full record behind it.

`bimri.md` holds a few dozen one-line entries, and `start` puts them in the agent's context. Everything ever written
stays in append-only run logs, and comes back as a reminder when the work touches it. The engine does the arithmetic
(IDs, decay, caps, outcomes); the agent or a person supplies the judgment. No daemon, network or model call.

Durability: one lock guards every write. An append is one synced write. A rewrite archives what leaves, writes a
temporary file, checks that nobody edited the old one, links that into the backups, and renames. What this machine
wrote has a second name in the safe, under git's own folder, where no git command reaches it.

Each chapter uses only those above it:

    Loader     runs the rest from cached bytecode
    Settings   defaults, limits, the one error class
    Grammar    text to records and back; masking; search terms
    Policy     an entry's state, decay, caps, outcomes, ranking, the gate, likeness
    Formats    other tools' memories as entries
    Files      the link rule; lock, append, replace, back up
    Git        branches and worktrees; finding the store
    Store      hot file, logs, archive; the ledger, the safe, the index
    Runs       owners, liveness; open, join, close, recover
    Search     the SQLite cache, and recall
    Labels     anchors, branches: what makes an entry doubtful
    Reminders  which entries a prompt, a file or an error brings back
    Journal    what an agent decides: log, mark, pattern, import, forget
    Curation   the one queue of proposals
    Capture    what transcripts tell of a run
    Core       Memory, the class behind every door
    Views      brief, reminders, results, status, report
    Clients    the table of clients; hook events
    Set-up     init, migrate, doctor
    Commands   one short function each, the parser
    Doors      the MCP server, and main

    A prompt     on_prompt > Memory.remind > Reminding.of_text > Catalog > Labeller > render_reminders
    A write      command_log > Memory.log > find_anchors > log_entry > Store.record > Safe.append, then Store.edit
    A dying run  the next Memory.start > choose_run > read_transcripts > end_runs > recover > the brief's handoffs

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


import json
import re
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, cached_property, lru_cache, partial
from itertools import combinations, groupby, takewhile
from operator import attrgetter

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess
    from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
    from dataclasses import dataclass
    from typing import IO, Any, TypeVar, Union

    T = TypeVar("T")
else:

    def dataclass(cls: type) -> type:
        """What is used of the standard decorator, whose import costs as much as a whole hook. Defaults are copied."""
        defaults = {name: getattr(cls, name, None) for name in cls.__annotations__}
        containers = [name for name, value in defaults.items() if isinstance(value, (list, dict))]

        def initialise(self: object, *values: object, **named: object) -> None:
            vars(self).update(defaults)
            for name in containers:
                setattr(self, name, defaults[name].copy())
            vars(self).update(zip(defaults, values), **named)

        cls.__init__ = initialise
        return cls


__all__ = ["main"]
__version__ = "4.1.0"

# ======================================================================================================================
# Settings: defaults, limits, the one error class
# ======================================================================================================================

ENGINE = "bimri-engine.py"
HOT = "bimri.md"
LOGS = ".bimri/log"
ARCHIVE = ".bimri/archive"
INBOX = ".bimri/inbox"
CONSUMED = f"{ARCHIVE}/inbox"
RULINGS = f"{ARCHIVE}/rulings.md"
BACKUPS = ".bimri/backups"
UNMASKED = f"{BACKUPS}/unmasked.md"
LOCAL = ".bimri/local"
STATE = ".bimri/state.json"
INDEX = ".bimri/index.tsv"
MIGRATED = f"{LOGS}/R000-migrated.md"
LOCK = f"{LOCAL}/lock"
LEDGER = f"{LOCAL}/ledger.json"
LOCAL_SAFE = f"{LOCAL}/safe"  # outside git, where it only holds what sharing withdraws
BACKLOG = f"{LOCAL}/backlog"
SESSIONS = f"{LOCAL}/sessions"
LAST_SEEN = f"{LOCAL}/last-seen.md"
HOOK_ERRORS = f"{LOCAL}/hook-errors.log"
REMINDED = f"{LOCAL}/reminders.log"
CATALOG = f"{LOCAL}/search.sqlite"

HOUR, DAY = 3600, 86400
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
    exclude: list[str] = []
    shared: bool = False
    capture: bool = True
    reminders: bool = True
    enabled: bool = True
    python: str = "python3"

    def interval(self, stage: str) -> float:
        return float(getattr(self, f"{stage}_hours") * HOUR)


UNWRITTEN = ("shared", "capture", "reminders", "enabled", "python")  # a new state.json leaves these out
DEFAULTS = {name: value for name, value in vars(Settings()).items() if name not in UNWRITTEN}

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
    kind = type(getattr(Settings, name))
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
    settings = Settings(capture=state.get("shared", False) is False)
    problems = []
    for name, default in list(vars(settings).items()):
        value = as_meant(state.get(name, default), default)
        if rule := broken_rule(name, value, settings):
            problem = f"{name} is {json.dumps(value)[:40]}"
            problems.append(Problem(STATE, line_of(text, name), problem, f"make it {rule}"))
            value = False if type(default) is bool and name != "reminders" else default
        setattr(settings, name, value)
    settings.tier2_hard = max(settings.tier2_hard, settings.tier2_max)
    return settings, problems


# ======================================================================================================================
# Grammar: text to records and back; masking; search terms
# ======================================================================================================================

# ---- Plain text and time

ISO_DATE = r"\d{4}-\d\d-\d\d"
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
    return text if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "…"


def both_ends(text: str, size: int) -> str:
    """A long text without its middle."""
    if len(text) <= 2 * size:
        return text
    return text[:size] + "\n" + text[-size:]


def unique(items: Iterable[T]) -> list[T]:
    """Each item once, in the order in which they first come."""
    return list(dict.fromkeys(items))


def present(*texts: str) -> list[str]:
    """Those of the texts that are not empty."""
    return [text for text in texts if text]


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("s" if count != 1 else "")


def quote(name: str) -> str:
    """A path or branch as one word that can stand in a field, a tag or a comment."""
    for char in sorted(set(name), key=lambda char: char != "%"):  # % first, since the others bring more of it
        if char.isspace() or char in ",;[]@%*`>":
            name = name.replace(char, f"%{ord(char):04X}")
    return name


def unquote(word: str) -> str:
    return re.sub("%([0-9A-F]{2,4});?", lambda match: chr(int(match[1], 16)), word) if "%" in word else word


def parse_time(text: str, local: bool = False) -> float | None:
    """Seconds since the epoch for an ISO 8601 date or time. Unless it names a zone, it is UTC, or `local`."""
    if not text:
        return None
    from _datetime import datetime, timezone  # type: ignore[import-not-found]  # `datetime` first loads a slow twin

    text = text.strip().upper().replace("Z", "+00:00")
    if "." in text or "," in text:
        text = re.sub(r"(?<=:\d\d)[.,]\d+", "", text)
    try:
        moment = datetime.fromisoformat(text)
        seconds: float = (moment if moment.tzinfo or local else moment.replace(tzinfo=timezone.utc)).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    return seconds if 0 <= seconds < 3e10 else None


def iso_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def iso_date(seconds: float) -> str:
    return iso_time(seconds)[:10]


def local_time(seconds: float) -> str:
    """The time with its offset, so that it opens with the day that the person saw."""
    moment = time.localtime(seconds)
    offset = time.strftime("%z", moment)
    zone = f"{offset[:3]}:{offset[3:]}" if moment.tm_gmtoff else "Z"
    return time.strftime("%Y-%m-%dT%H:%M:%S", moment) + zone


def local_date(seconds: float) -> str:
    return local_time(seconds)[:10]


def dates_in(text: str) -> list[str]:
    return re.findall(r"(?<![\w/.-])20\d\d-[01]\d-[0-3]\d(?![\d-])", text) if "20" in text else []


def parse_when(text: str, now: float, end_of_day: bool = False) -> float:
    """A date as typed in a flag: a bare one is the person's own day. 01/02/2026 and 3m are ambiguous, so refused."""
    text = text.strip()
    if span := re.fullmatch(r"(\d{1,4}) ?([hdwy])", text.lower()):
        return max(0.0, now - int(span[1]) * SPANS[span[2]])
    bare = bool(re.fullmatch(ISO_DATE, text))
    moment = parse_time(f"{text}T23:59:59" if bare and end_of_day else text, local=bare)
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
PASSWORD_NAME = (
    r"(?:_PASS|(?i:passw(?:or)?d|passphrase|[_;]pwd|secret(?:_?key)?|密码|パスワード"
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
BESIDE = r"""(?: (?:is|was|to|now|(?:for|of|on)(?: [\w.-]{1,30}){1,2}))?(?:[ :=|,("'`*]|[：是为]){1,6}"""
PASSWORD_FLAG = r"""(?:mysql.{0,80}? -p|(?:sshpass|docker login).{0,80}? -p |redis-cli.{0,80}? -a )["']?"""
VALUE = (
    r"""(?:(?<=\\")[^"\n]{4,}?(?=\\{1,3}")|(?<=[^\\]")(?:\\.|[^"\\\n]){4,}(?=")|(?<=')[^'\n]{4,}(?=')"""  # quoted
    r"""|(?:(?!["'`\\]|</|<redacted>|[;&,]\w{1,30}=)[!-~¡-ÿ]){4,}(?<![.,;:)\]}]))"""  # or bare
)
GUESS_RULES = (
    (
        "password: passwd: passphrase: pass: pwd: secret: secretkey: passwordstr 密码 パスワード [0m [39m value:",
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
        "passw pwd: secretis 密码 пароль sshpass mysql dockerlogin redis-cli",
        rf"((?i:passw(?:or)?d|pwd|secret|密码|[Пп]ароль){BESIDE}|{PASSWORD_FLAG}){NO_SECRET}{LIKE_NO_WORD}{VALUE}",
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
    return apply_rules(GUESS_RULES, text, outline) if guess else text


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
    return re.sub(OUR_LINE, "\n  ", text) if "\n" in text else text


def excerpt(text: str, limit: int, guess: bool = True) -> str:
    """Stored text as one line of a view. Masking comes before the cut: half a key matches no pattern."""
    return defuse(clip(presentable(text, guess), limit))


def cite(id: str, text: str, limit: int = 110) -> str:
    return f'{excerpt(id, 200)} "{excerpt(text, limit)}"'


# ---- IDs

ID = r"([RPrp])(\d{1,9})([a-zA-Z][a-zA-Z0-9]{3})?(?:-([ECec])(\d{1,9}))?"
LOG_NAME = r"(R\d{3,9}(?:[a-z][a-z0-9]{3})?)\.md"


@lru_cache(1024)
def parse_id(text: str) -> str:
    """The ID that `text` spells, in its usual form, or nothing."""
    match = re.fullmatch(ID, text.strip())
    if not match:
        return ""
    letter, number, suffix, part, serial = match.groups("")
    head = f"{letter.upper()}{int(number):03}{suffix.lower()}"
    return f"{head}-{part.upper()}{int(serial):02}" if part else head


def kind_of(id: str) -> str:
    """A `run` (R047), `entry` (R047-E02), `capture` (R047-C01) or `pattern` (P003); a `note`, for a file's path."""
    if not id or parse_id(id) != id:
        return "note" if id else ""
    if id[0] == "P":
        return "pattern"
    return {"": "run", "E": "entry", "C": "capture"}[id.partition("-")[2][:1]]


def run_of(id: str) -> str:
    return id.partition("-")[0]


@lru_cache(1024)
def id_order(id: str) -> tuple[int, str, int]:
    """A sort key in which R1000 follows R999: the run's or pattern's number, its suffix, the entry's number."""
    match = re.match(ID, id)
    if not match:
        return 0, id, 0
    _, number, suffix, _, serial = match.groups("")
    return int(number), suffix, int(serial or 0)


def number_of(id: str) -> int:
    return id_order(id)[0]


def run_number(run: str) -> int:
    """As `number_of`, for a run's ID alone, and fast enough to sort ten years of them."""
    digits = run[1:]
    return int(digits if digits.isdecimal() else digits[:-4])


def serial_of(id: str) -> int:
    return id_order(id)[2]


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
HOT_FIELDS = {"id", "i", "status", "f", "l", "tags", "obs", "ev", *OLD_FIELDS}
MARKERS = {"id", "outcome", "closed", "notes", "capture", "miss", "settled", "counted", *USES}
LOG_FIELDS = {"at", "key", "rev", "valid", "type", "about", "supersedes", "blocked", "ids", "as", *HOT_FIELDS, *MARKERS}
# A 4.0.0 engine would read any other field as text. So these are written as remarks: comments of one line.
REMARK_FIELDS = {
    "for", "on", "anchors", "after", "source", "masking", "repeats",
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
    if body.strip().lower() in STATUS_WORDS and "status" not in seen and (in_hot_line or "id" in seen):
        return "status", label
    if not in_hot_line or "tags" in seen and label not in ("locked", *PROPERTIES):
        return "", ""
    tags = f"{seen.get('tags', '')},{body}"
    return "tags", re.sub(": +", ":", tags) if ": " in tags else tags


def unformatted(line: str) -> str:
    """Some Markdown editors save a backslash before each bracket and star. An escaped first bracket gives them away."""
    return re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", line) if line.partition("[")[0].endswith("\\") else line


def read_fields(line: str, names: Collection[str]) -> tuple[dict[str, str], str]:
    """A line's leading fields, in any order or decoration, and the text after them."""
    fields: dict[str, str] = {}
    line = unformatted(line)
    opens_with_field = line.startswith("[") and line[2:3] != "]"  # as against a check box
    bullet = None if opens_with_field else re.match(BULLET, line)
    at = bullet.end() if bullet else 0
    field = re.compile(FIELD)
    while match := field.match(line, at):
        name, value = name_field(match[1].strip("*`"), names, fields)
        if not name:
            break
        fields[name] = value
        at = match.end()
    text = line[at:].lstrip("*_`:").lstrip()
    escaped = text.startswith("\\") and re.match(LIKE_A_FIELD, text)
    return fields, text[1:] if escaped else text


def escape(text: str) -> str:
    """Keep text that opens with a bracket from being read as a field."""
    return "\\" + text if "[" in text and re.match(LIKE_A_FIELD, text) else text


def tier_heading(line: str) -> int:
    """The tier that a heading opens, or 0. Without decoration, `Tier 2: Active` is one and `Tier 2 is full` is not."""
    match = "tier" in line[:30].lower() and re.match(r"([\W_]*)(?:\d\. )?tier[\s_-]*(\w+)(.*)", line.lower())
    if not match:
        return 0
    before, number, after = match.groups()
    decorated = any(sign in before for sign in ("#", "**", "__", "=="))
    bare = not before and after.strip()[:1] in ":(–—-"
    return TIER_WORDS.get(number.strip("_"), 0) if decorated or bare else 0


def hidden_lines(lines: Sequence[str], hot: bool) -> dict[int, str]:
    """The lines inside comments and fences, each with what opened it.

    An opener that never closes hides nothing: an agent that dies inside a code block must not swallow what is appended
    later. In a log only the first column counts, so the indented text of an entry can never open one.
    """
    lines = [line.strip() if hot else line.rstrip() for line in lines]
    hidden: dict[int, str] = {}
    searched = dict.fromkeys(OPENERS, -1)  # how far each kind is known to have no closer
    for start, line in enumerate(lines):
        comment = line.startswith("<!--")
        opener = line[: 4 if comment else 3]
        if opener not in OPENERS or start in hidden or start < searched[opener]:
            continue
        for end in range(start if comment else start + 1, len(lines)):
            later = lines[end]
            searched[opener] = end
            if comment:
                abandoned, closed = end > start and later.startswith("<!--"), "-->" in later
            else:
                abandoned = later.startswith(SEAL) or hot and tier_heading(later) > 0
                closed = later.startswith(opener) and not later.strip("`~")
            if abandoned:
                break
            if closed:
                hidden.update(dict.fromkeys(range(start, end + 1), opener))
                break
    return hidden


def seal_for(log: str) -> str:
    """A line to put before the next record if something above it is unclosed, so that no later closer can hide it."""
    lines = log.rpartition(SEAL)[2].split("\n")
    opening = {number for number, line in enumerate(lines) if line.startswith(OPENERS)}
    return f"{SEAL}\n" if opening and opening - set(hidden_lines(lines, hot=False)) else ""


# ---- Logs

FORGOTTEN = "<forgotten>"


class Record:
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
        if self.kind in ("closed", "notes", "capture", "counted", *USES):
            return self.value.lstrip("RrPp")[:1].isdecimal()
        return self.kind in MARKERS

    def takes(self, line: str) -> bool:
        """Whether a line that follows belongs to it. Entries and prose go on even without an indent."""
        return line[:1] in ("", " ", "\t") or self.kind in ("id", "prose")

    @property
    def importance(self) -> int:
        return {"1": 1, "2": 2, "4": 4, "5": 5}.get(self.get("i")[:1], 3)

    @property
    def guess(self) -> bool:
        """Whether masking may guess at secrets in its text by their names."""
        return self.get("masking") != "verbatim"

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
        return f"{line}<!-- [FOR:{self.value}] {remark}-->\n" if remark else line


def render_records(records: Iterable[Record]) -> str:
    return "".join(record.render() for record in records)


def read_records(text: str) -> list[Record]:
    """Every record of a log, or of a file in an old format. Lines that follow a marker belong to it."""
    lines = text.split("\n")
    hidden = hidden_lines(lines, hot=False)
    records: list[Record] = []
    bodies: list[list[str]] = []
    latest: dict[str, Record] = {}  # what a remark can be for
    continues = False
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
            records.append(record)
            bodies.append([rest])
            latest[record.value] = record
            continues = True
        elif commented or number not in hidden and line.startswith("#"):
            continues = False
        elif continues and records[-1].takes(line):
            bodies[-1].append(line.removeprefix("  "))
        elif line.strip():
            records.append(Record({}, "", number + 1))
            bodies.append([line])
            continues = True
        continues = continues and not commented
    for record, body in zip(records, bodies):
        record.text = "\n".join(body).strip()
    return records


def split_blocks(text: str) -> list[str]:
    """A log or archive as it is written, cut before each line that is not indented."""
    return [block for block in re.split(r"(?m)^(?=\S)", text) if block]


def unite(kept: str, current: str) -> str:
    """Two versions of an append-only file as one. Where both have an ID, the current wording counts."""
    if kept.startswith(current) or current.startswith(kept):
        return max(kept, current, key=len)
    united: dict[tuple[str, int], str] = {}
    for text in (kept, current):
        seen: Counter[str] = Counter()
        for block in split_blocks(text):
            key = block.partition("]")[0] if block.startswith(("[ID:", "[CAPTURE:")) else one_line(block)
            seen[key] += 1
            united[key, seen[key]] = block if block.endswith("\n") else block + "\n"
    return "".join(united.values())


def without_captures(log: str) -> str:
    """Nor the searches that were in vain: those too tell what somebody asked."""
    return "".join(block for block in split_blocks(log) if not block.startswith(("[CAPTURE:", "[MISS:")))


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
        flag = "@fresh" if self.fresh else ""
        return f"{quote(self.branch)}@{self.commit}{flag}"


def read_position(text: str) -> Position:
    branch, commit, *flags = f"{text}@".split("@")
    return Position(unquote(branch), commit if commit.isalnum() else "", "fresh" in flags)


@dataclass
class Header:
    started: float = 0.0  # 0 if the log does not say
    cadence: str = ""
    notes_before: int = 0


def read_header(text: str) -> Header:
    match = re.search(r"Run R\w+ *\|([^|\n]*)(?:\| *(\w+))?\s*(?:\\?\[NOTES:(\d+))?", text[:200])
    if not match:
        return Header()
    started, cadence, notes = match.groups("")
    return Header(parse_time(started) or 0.0, cadence.lower(), int(notes or 0))


class Log:
    """One run's log. A note run holds writes that had no run of their own, and counts for nothing."""

    def __init__(self, run: str, text: str) -> None:
        self.run = run
        self.records = read_records(text)
        self.header = read_header(text)
        self.started = self.ended = self.header.started
        self.is_note = self.header.cadence == "note"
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
        self.outcome = self.outcome or ("unrecorded" if self.closed else "")

    def take_outcome(self, record: Record) -> None:
        """The agent's own word beats any stamp."""
        why, stamps = re.subn(r",? ?stamped by R\w+\.?$", "", record.text)
        if self.stamped or not stamps:
            self.outcome = OUTCOME_WORDS[record.value.lower()]
            self.why, self.stamped, self.went_on = why, bool(stamps), False

    def all(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    def last(self, kind: str) -> Record:
        return (self.all(kind) or [Record({})])[-1]

    @property
    def reason(self) -> str:
        return ": ".join(filter(None, [self.why, self.last("cause").text]))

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
        began = read_position(self.last("began").value)
        committed = began.branch == self.position.branch and began.commit != self.position.commit
        return bool(self.all("id", "counted", "did", *USES) or self.captured("Changed") or committed)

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
        told = self.why and not self.stamped or self.outcome == "overflow" and self.all("capture")
        return self.outcome in ("partial", *FAILURES) and bool(told or self.did_work)


def log_path(run: str) -> str:
    return f"{LOGS}/{run}.md"


def log_name(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(".md")


def was_private(path: str) -> bool:
    """Whether this is the log of a run from before the store was shared: later ones have a suffix."""
    return path.startswith(LOGS) and log_name(path)[1:].isdecimal()


# ---- The hot file

POINTER = r" ?(?:--?>|→|⇒|=>|—>) ?[`*]*([\w./\\-]{0,60}log[/\\][\w-]{1,30}\.md)[`*]*$"
FALSIFY = r"(?is)(?:\||\n|(?<=\. ))[ *_]{0,4}falsif(?:y|ied)(?: if| by| when)?[*_]{0,2}:[*_]{0,2}"
LIST_ITEM = r"(?:[-*+•]|\d{1,3}[.)]) +(?=\S*\w)"
NO_TAGS = "general"  # the grammar has no empty tag field
ESTABLISHED = 6  # observations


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
    def statement(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text

    @property
    def locked(self) -> bool:
        return "locked" in map(str.lower, self.tags)

    @property
    def guess(self) -> bool:
        return self.get("masking") != "verbatim"

    @property
    def is_core(self) -> bool:
        """In Tier 1, or waiting for room there."""
        return self.tier == 1 or self.status == "decision"

    @property
    def generation(self) -> int:
        """How often the entry has been brought back from the archive."""
        return int(self.get("restored")) if self.get("restored").isdecimal() else 0

    @property
    def confidence(self) -> str:
        if self.observations >= ESTABLISHED:
            return "established"
        return "developing" if self.observations >= 3 else "emerging"

    def render(self) -> str:
        text = escape(self.text)
        if self.tier == 3:
            fields = f"[{self.confidence}] [obs:{self.observations}] [ev:{','.join(self.evidence)}]"
            restored = f" (restored:{self.generation})" if self.generation else ""  # a pattern has no tag field
            return f"[{self.id}] {fields} {text} | Falsify: {self.falsify or 'not stated'}{restored}"
        tags = ",".join(self.tags) or NO_TAGS
        if name_field(tags, HOT_FIELDS, {"id": "", "status": ""})[0] != "tags":  # `obs:x` would pass for a field
            tags = f"{NO_TAGS},{tags}"
        fields = f"[{self.status}]"
        if self.tier == 2:
            fields = f"[I:{self.importance}] {fields} [F:{self.first}] [L:{self.last}]"
        pointer = self.pointer or log_path(run_of(self.id))
        return f"[{self.id}] {fields} [{tags}] {text} -> {pointer}"

    def verbatim(self) -> str:
        """The line as it stands in the file, unwrapped."""
        return one_line(self.source) if self.render() == self.as_read else self.render()


def read_pattern(entry: Entry, fields: dict[str, str], text: str) -> None:
    entry.evidence = [parse_id(item) or item for item in split_list(fields.get("ev", ""))]
    entry.observations = int(fields["obs"][:9]) if "obs" in fields else len(entry.evidence)
    if restored := "(restored:" in text and re.search(r" \(restored:(\d{1,6})\)$", text):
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
        raise Refusal("its status is not one of " + ", ".join(dict.fromkeys(STATUSES + KINDS)))
    if fields.get("i", "3") not in ("1", "2", "3", "4", "5"):
        raise Refusal("its importance is not 1 to 5")
    if not fields.get("obs", "0").isdecimal():
        raise Refusal("its obs is not a number")
    if kind_of(id) == "pattern":
        tier = 3
    elif tier not in (1, 2):
        tier = 1 if status in KINDS and not {"i", "f", "l"} & set(fields) else 2
    if status not in ((*KINDS, "closed") if tier == 1 else STATUSES):
        status = ""

    def run_in(name: str) -> str:
        return run_of(parse_id("R" + fields.get(name, "").lstrip("Rr")))

    entry = Entry(id, tier, one_line(text), status, int(fields.get("i", 3)))
    entry.tags = [tag.lstrip("#") for tag in split_list(fields.get("tags", "")) if tag != NO_TAGS]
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
    entry.source, entry.as_read = source, entry.render()
    return entry


def role_of(line: str, opener: str | None) -> str:
    """A line of the hot file is `hidden`, the `end`, `plain`, or an `entry`: a field, ID or list item opens it."""
    if opener:
        return "end" if opener == "<!--" and line.upper().lstrip(" \t<!-=*#").startswith("END BIMRI") else "hidden"
    if not line.strip() or tier_heading(line) or line.startswith("# "):
        return "plain"
    if line.startswith(("[R", "[P")) and "](" not in line:  # most lines, so worth a short cut
        return "entry"
    if re.match(rf"\s*{BULLET}[*_`]*(?:\\?\[(?![^\]]*\]\()|[Rr]\d+\w*-[Ee]\d|P\d{{3}}\b)", line):
        return "entry" if line[0] not in " \t" or "id" in read_fields(line.strip(), HOT_FIELDS)[0] else "plain"
    return "entry" if re.match(LIST_ITEM, line) else "plain"


def wraps(line: str, before: str) -> bool:
    """Whether a plain line goes on with the entry above it. A pointer ends its entry."""
    if not line.strip() or tier_heading(line) or find_pointer(one_line(before[-200:])):
        return False
    return not re.match(r"\s*(?:#+ |[-=*_`~]{3}|<!--)", line)


def hot_blocks(text: str) -> Iterator[tuple[int, str, str]]:
    """The hot file as (line number, role, text). An entry comes whole, however it is wrapped."""
    lines = text.split("\n")
    hidden = hidden_lines(lines, hot=True)
    roles = [role_of(line, hidden.get(number)) for number, line in enumerate(lines)]
    start = 0
    while start < len(lines):
        end = start + 1
        while roles[start] == "entry" and end < len(lines):
            if roles[end] != "plain" or not wraps(lines[end], lines[end - 1]):
                break
            end += 1
        newline = "\n" if end < len(lines) else ""
        yield start + 1, roles[start], "\n".join(lines[start:end]) + newline
        start = end


def fault_in(text: str) -> Problem | None:
    """Why a hot file must be left alone, if it must."""
    if len(encode(text)) > MAX_HOT:
        return Problem(HOT, 1, "is over 4 MB, and is left alone", f"move the bulk of it to {INBOX}/")
    if is_misencoded(text):
        return Problem(HOT, 1, "is not UTF-8 with LF or CRLF line ends, and is left alone", "save it as that")
    for marker in ("\n<<<<<<<", "\n>>>>>>> "):
        if marker in "\n" + text:
            line = line_of("\n" + text, marker)
            return Problem(HOT, line, "has merge conflict markers, and is left alone", "resolve them")
    return None


@dataclass
class Stray:
    """A line of the hot file that looks like an entry, and cannot be read as one."""

    tier: int  # 0 outside the tiers
    source: str
    problem: Problem

    @property
    def bullet(self) -> str:
        """Its words, if it is a plain bullet in Tier 1 or 2 and lacks only an ID."""
        item = re.match(rf"{LIST_ITEM}(?![*_`\\]*\[[^\]]*\](?!\()|[Rr]\d+\w*-[Ee]\d)|[-*+] \[ \] ", self.source)
        return one_line(self.source[item.end() :]) if item and self.tier in (1, 2) else ""


class Hot:
    """bimri.md as text and entries, in order. A number in `parts` marks where a tier's new lines go; 0, new tiers."""

    def __init__(self, text: str) -> None:
        self.text, self.newline, self.fault = text, newline_of(text), fault_in(text)
        self.parts: list[str | Entry | int] = []
        self.strays: list[Stray] = []
        self.leaving: list[Archived] = []
        if len(text) <= MAX_HOT:
            self.read_parts()

    def read_parts(self) -> None:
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
            self.parts.append(self.read_line(source, tier, aside, number) if role == "entry" else source)
            if role == "entry":
                filled.add(tier)
            if tier and (role == "entry" or tier not in filled and source.strip("-*_ \r\n")):
                ends[tier] = len(self.parts)
        for tier in sorted(ends, key=ends.__getitem__, reverse=True):
            self.parts.insert(ends[tier], tier)

    def read_line(self, source: str, tier: int, aside: bool, number: int) -> Entry | str:
        try:
            entry = read_entry(source, tier)
        except Refusal as cause:
            if not aside or re.search(r"(?i)\[(R\d+\w*-E\d|P\d{3})", source[:80]):
                problem = f'cannot be read, as {cause}: "{excerpt(source, 160)}"'
                fix = f"mend it, or move it to `log {'--core rule' if tier == 1 else '--hot'}`"
                self.strays.append(Stray(tier, source, Problem(HOT, number, problem, fix)))
            return source
        entry.line = number
        return entry

    def entries(self, tier: int = 0) -> list[Entry]:
        return [part for part in self.parts if isinstance(part, Entry) and tier in (0, part.tier)]

    def ids(self) -> set[str]:
        return {entry.id for entry in self.entries()}

    def problems(self) -> list[Problem]:
        strays = [stray.problem for stray in self.strays if not stray.bullet]  # the next `start` adopts a bullet
        return [self.fault, *strays] if self.fault else strays

    def find(self, id: str) -> Entry | None:
        return next((entry for entry in self.entries() if entry.id == id), None)

    def size(self, tier: int) -> int:
        return len(self.entries(tier)) + sum((stray.tier or 2) == tier for stray in self.strays)

    def add(self, entry: Entry) -> None:
        """Put `entry` at the end of its tier, moving it there if it stands elsewhere."""
        if entry in self.parts:
            self.parts.remove(entry)
        if entry.tier not in self.parts:
            at = self.parts.index(0) if 0 in self.parts else len(self.parts)
            heading = f"\n## Tier {entry.tier}: {TIER_NAMES[entry.tier]}\n\n"
            self.parts[at:at] = [heading.replace("\n", self.newline), entry.tier]
        self.parts.insert(self.parts.index(entry.tier), entry)

    def rewritten(self) -> Hot:
        """The file as it would be read back. A stray `<!--` above and a new line with `-->` would hide all between."""
        again = Hot(self.render())
        if hidden := self.ids() - again.ids():
            raise Refusal(f"an unclosed comment or fence in {HOT} would hide {min(hidden)}. Close it, and try again.")
        return again

    def retire(self, entry: Entry, reason: str) -> None:
        """Send a line to the archive. One that was never hot gets there too, so that the archive tells every end."""
        if entry in self.parts:
            self.parts.remove(entry)
        self.leaving.append(Archived(entry, reason))

    def render(self) -> str:
        chunks = []
        for part in self.parts:
            if isinstance(part, Entry):
                line = part.render()
                chunks.append(part.source if line == part.as_read else line + self.newline)
            elif isinstance(part, str) and part:
                chunks.append(part)
        ended = [chunk if chunk.endswith("\n") else chunk + self.newline for chunk in chunks[:-1]]
        return "".join(ended + chunks[-1:])


# ---- The archive

PROVENANCE = r"(?i)(?:[-*] )?\[ARCHIVED: ?(\w+),? ?([\d-]*)[^\]]*\] *(?:\[(?![RP]\d)([^\]]*)\])?"
COPY = "merge-copy"  # the reason that keeps a merge's spare copy of a line without retiring the entry


@dataclass
class Archived:
    """An entry as it left hot memory."""

    entry: Entry
    reason: str
    run: str = ""
    date: str = ""
    path: str = ""

    @property
    def by_arithmetic(self) -> bool:
        """Faded or pushed out, as against retired by someone's decision."""
        return self.reason.startswith(("decayed", "cap:"))

    def render(self) -> str:
        provenance = f"[ARCHIVED:{self.run} {self.date}] [{self.reason}]"
        return f"{provenance} {self.entry.verbatim()}\n"


def read_archive(text: str, path: str) -> tuple[list[Archived], str]:
    """An archive's entries, those that v3 kept in free form included, and whatever else it says."""
    found = []
    lines = text.split("\n")
    for number, line in enumerate(map(unformatted, lines)):
        if match := re.match(PROVENANCE, line):
            with suppress(Refusal):
                entry = read_entry(line[match.end() :])
                entry.line = number + 1
                run, date, reason = match.groups("")
                found.append(Archived(entry, reason, run, date, path))
                lines[number] = ""
    prose = []
    for record in read_records("\n".join(lines)):
        try:
            entry = build_entry(record.fields, record.text)
        except Refusal:
            if record.kind not in REMARK_FIELDS:
                prose.append(f"{record.value} {record.text}".strip())
        else:
            entry.line = record.line
            found.append(Archived(entry, "v3", "R000", "", path))
    return found, "\n".join(prose)


# ---- What a text names in the project

WORD = r"(?:[\w./@+-]+|(?<=/)[\[(][\w.]+[\])](?=[/.]))+"  # also as in app/[id]/page.tsx
DEFINITION = r"""(?mx)^(?:
    [ \t]*(?:(?:export|default|pub\S*|async|private|protected|internal|static|abstract|final|data|unsafe|const|open
        |override|suspend|mutating)\ )*
        (?:def|class|function\*?|func(?:\ \([^)\n]*\))?|fn|fun|struct|enum|trait|interface|module)\ +(?:self\.)?
    | [ \t]*(?!(?:if|for|while|switch|match|else|return)\b)(?:[\w<>\[\],*]{1,40}\ ){0,5}\*?
        (?=\w+\([^;\n]{0,200}\)[^;\n=]{0,60}(?:\n[ \t]*)?\{\s*$)
    | (?:(?:export|pub\S*|declare)\ )*(?:const|let|var|val|static|type|\#define)\ +
    | (?=\w+\ *(?::[^=\n]{1,80})?=[^=])
)(\w+)"""


def names_in(text: str, pattern: str) -> list[str]:
    text = text[:MAX_QUERY]
    return re.findall(pattern, text if text.isascii() else re.sub(UNSPACED, " ", text))


def paths_in(text: str) -> list[str]:
    """The words that could name a file: with a slash, an extension, or an ending as in Makefile."""
    found = []
    chunks = [chunk for chunk in text[:MAX_QUERY].split() if not chunk.isalpha() or chunk.endswith("file")]
    for word in names_in(" ".join(chunks), WORD):
        word = word.rstrip(".-").removeprefix("./")
        _, dot, extension = word.rpartition(".")
        is_name = dot and extension[:1].isalpha() or word.endswith("file") and word.istitle()
        if len(word) > 3 and not word.endswith("/") and (is_name or "/" in word):
            found.append(word)
    return unique(found)


def is_identifier(word: str) -> bool:
    """Four characters or more, with an underscore or a camel hump."""
    has_hump = word[1:] != word[1:].lower() and not word.isupper()
    return len(word) >= 4 and ("_" in word or has_hump)


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def ends_path(path: str, suffix: str) -> bool:
    return f"/{path}".endswith(f"/{suffix}")


@dataclass
class Anchor:
    """A word of an entry, and the file that it named or was defined in when the entry was written."""

    token: str
    path: str

    @property
    def is_path(self) -> bool:
        return ends_path(self.path, self.token)

    def render(self) -> str:
        return f"{quote(self.token)}@{quote(self.path)}"


def read_anchors(field: str) -> list[Anchor]:
    return [Anchor(*map(unquote, pair.split("@", 1))) for pair in field.split() if "@" in pair]


def about_path(about: str) -> str:
    """The file of an `--about` mark, which is `path@checksum`."""
    return unquote(about.rpartition("@")[0] or about)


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
EXTENSION = r"(?<=\w)\.(?:[a-z]{1,3}|jsonl?|yaml|toml|html|scss|java|swift|lock|conf|proto|ipynb)\b(?![.(]\w|\()"
MONTHS = "january february march april may june july august september october november december".split()


def fold(text: str) -> str:
    """Drop accents, and set apart what any script uses as punctuation or symbols."""
    if text.isascii():
        return text
    import unicodedata

    def plain(char: str) -> str:
        if "\u0300" <= char <= "\u036f":
            return ""
        group = "" if char.isascii() else unicodedata.category(char)[0]
        return {"P": " ", "C": " ", "S": f" {char} "}.get(group, char)

    decomposed = unicodedata.normalize("NFKD", text.replace("’", "'"))
    return unicodedata.normalize("NFC", "".join(map(plain, decomposed)))


@lru_cache(1 << 16)
def stem(word: str) -> str:
    """Strip English endings, so that `retries`, `retried` and `retrying` meet."""
    if len(word) < 4 or not word.isalpha():
        return word
    word = re.sub(r"(?<=..)ie[sd]$", "y", word)
    word = re.sub(r"(?<![su])s$", "", word)
    word = re.sub(r"(?<=...)(?:ing|(?<!e)ed)$|(?<=....)(?:ly|ment|(?<=[st])ion|er|or|al|ful|nes)$", "", word)
    word = re.sub(r"(?<=....)ate?$|(?<=...)e$", "", word)
    doubled = len(word) > 3 and word[-1] == word[-2]
    return word[:-1] if doubled else word


def compound_terms(whole: str) -> list[str]:
    """The words of a path, flag or identifier, and then its larger parts and the whole."""
    tokens = re.findall(r"[^\x00-/:-@\[-`{-\x7f]+(?:\+\+|#(?!\w))?", whole)
    words = [word for token in tokens for word in re.split(CAMEL_HUMP, token)]
    found = [stem(word) for word in map(str.casefold, words) if word not in STOPWORDS]
    for word in words:
        if word[2:] == "s" and word[:2].isupper():  # PRs
            found.append(word[:2].lower())
    if words:
        known = set(words)
        found += dict.fromkeys(stem(part.casefold()) for part in (whole, *tokens) if part not in known)
    return found


@lru_cache(1 << 16)
def chunk_terms(chunk: str) -> tuple[str, ...]:
    """The terms of one run of non-blank text."""
    word = chunk.rstrip(".,").lower()
    if word.isascii() and word.isalpha() and chunk[1:] == chunk[1:].lower():  # most chunks, so worth a short cut
        return () if word in STOPWORDS else (stem(word[:64]),)
    found = []
    for piece in fold(chunk).split():
        if not piece.isascii():
            for run in re.findall(UNSPACED, piece):  # no spaces between words, so characters and their pairs
                found += [*run, *map(str.__add__, run, run[1:])]
            piece = re.sub(UNSPACED, " ", piece)
        for whole in re.findall(r"[^\s\"(),;<>\[\]{}`|*=]+", piece):
            found += compound_terms(whole.strip(".:!?'").removesuffix("'s"))
    return tuple(term[:64] for term in found)


def terms(text: str) -> list[str]:
    return [term for chunk in text.split() for term in chunk_terms(chunk)]


def query_terms(text: str) -> list[str]:
    """The distinct terms to look up. A file's extension counts only as a part of its name."""
    found = re.findall(EXTENSION, text) if "." in text.rstrip(".") else []
    extensions = set(terms(" ".join(found)))
    if extensions:
        extensions -= set(terms(re.sub(EXTENSION, " ", text)))
    return [term for term in dict.fromkeys(terms(text)) if term not in extensions]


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


@dataclass
class Event:
    """A use, a result or new evidence, as some run's log records it."""

    time: float
    run: str
    record: Record


@dataclass
class Fact:
    """One ID, gathered from the logs, the hot file and the archive."""

    id: str
    record: Record | None = None
    hot: Entry | None = None
    archived: list[Archived] = []
    events: list[Event] = []
    replaced_by: str = ""  # as a later record says
    path: str = ""
    line: int = 0
    recorded: float = 0.0
    score: float = 0.0
    coverage: float = 1.0  # the share of a query's words that it holds; 0 means that only its neighbours matched

    @cached_property
    def departure(self) -> Archived | None:
        """How it last left hot memory, unless it is there now."""
        lines = [line for line in self.archived if line.reason != COPY]
        if self.hot or not lines:
            return None
        return max(reversed(lines), key=lambda line: line.entry.generation)

    @cached_property
    def entry(self) -> Entry | None:
        if self.departure:
            return self.departure.entry
        return self.hot or next((line.entry for line in self.archived), None)

    @property
    def successor(self) -> str:
        if self.hot:
            return ""
        reason = self.departure.reason if self.departure else ""
        return reason.partition("superseded:")[2] or self.replaced_by or self.get("repeats")

    @property
    def state(self) -> str:
        """`current`, `superseded`, `closed`, `blocked` or `forgotten`. What only faded is still current."""
        if FORGOTTEN in self.wordings:
            return "forgotten"
        if self.successor:
            return "superseded"
        if self.departure and not self.departure.by_arithmetic or self.hot and self.hot.status == "closed":
            return "closed"
        return "blocked" if self.get("blocked") and not self.hot else "current"

    @property
    def is_current(self) -> bool:
        return self.state == "current"

    def get(self, name: str) -> str:
        """A property, from its line if that has it, and otherwise as journaled."""
        for source in (self.entry, self.record):
            if source and source.get(name):
                return source.get(name)
        return ""

    @cached_property
    def text(self) -> str:
        """The full record, after the headline if that says something else: someone may have corrected it by hand."""
        body = self.record.text if self.record else ""
        head = self.entry.text if self.entry else ""
        if one_line(body).startswith(head.rstrip("…")) or body == FORGOTTEN:
            return body
        return f"{head}\nJournaled as: {body}" if body else head

    @property
    def statement(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text

    @property
    def wordings(self) -> list[str]:
        return [one_line(source.text) for source in (self.record, self.entry) if source]

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text[:MAX_QUERY]))

    @property
    def place(self) -> str:
        if self.hot:
            return f"tier{self.hot.tier}"
        return "archive" if self.archived else self.path.removeprefix(".bimri/").partition("/")[0]

    @property
    def tags(self) -> list[str]:
        tags = self.entry.tags if self.entry else []
        written = split_list(self.record.get("tags")) if self.record else []
        return [tag for tag in dict.fromkeys(tags + written) if tag.partition(":")[0] not in PROPERTIES]

    @property
    def importance(self) -> int:
        source = self.record or self.entry
        return source.importance if source else 3

    @property
    def type(self) -> str:
        if self.get("type") in HALF_LIVES:
            return self.get("type")
        return "semantic" if self.entry and self.entry.tier == 1 else "episodic"

    @property
    def key(self) -> str:
        return "" if self.get("blocked") else self.get("key").lower()

    @property
    def valid(self) -> float:
        return parse_time(self.get("valid")) or self.recorded

    @property
    def files(self) -> set[str]:
        """The files that it is known to be about."""
        paths = {anchor.path for anchor in read_anchors(self.get("anchors"))}
        return paths | {about_path(self.get("about"))} - {""}

    def runs(self, *kinds: str) -> set[str]:
        return {event.run for event in self.events if event.record.kind in kinds}

    @property
    def last_used(self) -> float:
        return max([self.recorded, *(event.time for event in self.events if event.record.kind in USES)])


# ---- Decay and caps

MULTIPLIERS = (1.0, 0.8, 0.5, 0.35, 0.2, 0.15, 0.1)
DAY_STEPS = (1, 3, 5, 10, 15, 20)
RUN_STEPS = {
    "interactive": (1, 3, 5, 10),
    "daily_cron": (2, 6, 12, 24),
    "hourly_cron": (24, 72, 168, 336),
}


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


def fit_tier2(hot: Hot, decays: list[Decay], settings: Settings, recovered: Collection[str]) -> None:
    """Archive down to the soft cap: closed first, then what only a recovery put there, then the lightest."""

    def order(decay: Decay) -> tuple[Any, ...]:
        entry = decay.entry
        healthy = decay.held or entry.importance >= 4 and not decay.flagged
        age = id_order(entry.last), id_order(entry.id)
        return entry.status != "closed", entry.id not in recovered, healthy, decay.weight, age

    for decay in sorted(decays, key=order)[: hot.size(2) - settings.tier2_max]:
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


def fit_tier1(hot: Hot, settings: Settings, run: str, newcomers: Collection[str] = ()) -> None:
    """Tier 1 is never archived by arithmetic: its newest unlocked lines wait in Tier 2 for room."""
    movable = [entry for entry in hot.entries(1) if not entry.locked and entry.status != "closed"]
    movable.sort(key=lambda entry: (entry.id in newcomers, id_order(entry.id)), reverse=True)
    excess = max(0, hot.size(1) - settings.tier1_max)
    for entry in movable[:excess]:
        move(hot, entry, 2, "decision", run)


def fit_tier3(hot: Hot, settings: Settings) -> None:
    weakest = sorted(hot.entries(3), key=lambda entry: (entry.observations, id_order(entry.id)))
    excess = max(0, hot.size(3) - settings.tier3_max)
    for entry in weakest[:excess]:
        hot.retire(entry, "cap:tier3")


def add_evidence(pattern: Entry, ids: Iterable[str]) -> None:
    new = [id for id in dict.fromkeys(ids) if id not in pattern.evidence]
    pattern.evidence += new
    pattern.observations += len(new)


# ---- After a merge


def retirements(entry: Entry, archived: Iterable[Archived]) -> list[Archived]:
    """The archive's lines from this entry's latest stay in hot memory. It needs no clock, so clones agree."""
    own = (line for line in archived if line.entry.id == entry.id and line.reason != COPY)
    return [line for line in own if line.entry.generation >= entry.generation]


def shows_decision(entry: Entry, other: Entry, journaled: str) -> bool:
    """Whether someone has locked, promoted or corrected this copy of a line, and not the other."""
    promoted = entry.is_core and not other.is_core and not other.get("kind")
    corrected = entry.text != journaled and mask(entry.text) != mask(other.text)
    return promoted or corrected or entry.locked and not other.locked


def join_twins(hot: Hot, twins: list[Entry], journaled: str) -> str:
    """Keep one copy of a line, with every decision that any of them shows. Returns a wording left in doubt."""

    def weight(entry: Entry) -> tuple[Any, ...]:
        demoted = bool(entry.get("kind")) and entry.status != "decision"
        failures = len(entry.evidence) - entry.observations
        decided = entry.generation, entry.locked, demoted, -entry.tier, entry.status == "closed", failures
        return decided, number_of(entry.last), entry.render()

    *spare, kept = sorted(twins, key=weight)
    for entry in spare:
        hot.retire(entry, COPY)
        add_evidence(kept, entry.evidence)
    if spare:
        kept.evidence.sort(key=id_order)
    corrections = unique(entry.text for entry in (kept, *spare) if entry.text != journaled)
    kept.text = corrections[0] if corrections else kept.text
    return "".join(corrections[1:2])


def repair_merge(hot: Hot, archived: list[Archived], journaled: Callable[[str], str]) -> dict[str, str]:
    """Undo what a union merge does: it revives retired lines, and doubles those that either side changed.

    A line that shows no decision may only have come along with a neighbour that changed. Returns what cannot be told
    from the lines: each ID with the wording that lost.
    """
    copies = defaultdict(list)
    disputes = {}
    for entry in hot.entries():
        ends = retirements(entry, archived)
        decided = ends and all(shows_decision(entry, end.entry, journaled(entry.id)) for end in ends)
        if decided and (entry.locked or all(end.by_arithmetic for end in ends)):
            entry.set("restored", str(max(end.entry.generation for end in ends) + 1))
        elif ends:
            hot.retire(entry, COPY)
            if decided:
                disputes[entry.id] = entry.text
            continue
        copies[entry.id].append(entry)
    for id, twins in copies.items():
        if len(twins) > 1 and (doubt := join_twins(hot, twins, journaled(id))):
            disputes[id] = doubt
    return disputes


# ---- Outcomes

UNENDED = "unended"  # all that some clients show of a failure: a conversation that ends in the middle of a turn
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
    if shown in FAILURES:
        return Ending(shown, "the turn limit was reached" if shown == "overflow" else "the API returned an error")
    if status is not None and (status < 0 or status in CUT_SHORT):
        return Ending("overflow", "the agent was killed or timed out")
    if shown == UNENDED:
        return Ending("fail", "its last turn did not end, as after an API error or an interrupt")
    if status is not None:
        return Ending("fail" if status else "success", f"the agent exited with status {status}")
    if PERIODS.get(cadence) and not finished:
        return Ending("overflow", "inferred: the agent recorded no outcome", seen=False)
    return Ending("unrecorded", "the agent recorded no outcome")


def failure_streak(latest_first: Iterable[str]) -> int:
    return len(list(takewhile(FAILURES.__contains__, latest_first)))


# ---- Ranking

BM25_K1, BM25_B = 1.1, 0.4
KIN_SHARE = 0.7  # for a word that starts the query's word, or starts with it: config and configuration
NEIGHBOURS = {-1: 0.4, -2: 0.35, 1: 0.35, 2: 0.3}  # the share of a nearby entry's score, by its offset
ANSWER_SHARE = 0.8  # the share instead, where the entry before is a question
COMMON_SHARE = 0.5  # for a word that any note might hold: add, fix, new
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
    return shared / (len(a) + len(b) - shared) if shared else 0.0


# ---- Likeness. Wording only ever suggests: a rule and its negation are as alike as two copies.

NEGATIONS = frozenset("not no never without revert reverted".split())
FILLERS = frozenset("a an the each every do does did always longer now still".split())
# Verbs that say how things are, words that lead to a value, and words after which a number is only a name
STATES = frozenset(
    """is are has have must should can may needs need requires require uses use runs run goes go lives live listens
    holds keeps takes expires supports prefers wants always never only do does""".split()
)
LINKS = frozenset(
    "is are was be use uses using with via through to on in at by from as run runs prefer prefers".split()
)
LABELS = frozenset("pr issue ticket bug order invoice migration step run job build test line batch page part".split())
OPENING_WORDS = 6  # a statement comes to its verb within so many words
# The overlap needed between two texts when one negates the other, adds to it, or has words in place of its own
OPPOSED_OVERLAP = 0.8
EXTENDED_OVERLAP = 0.66
REWORDED_OVERLAP = 0.75

WORK_DONE = r"""(?ix)(?:\S+:\ )?(?:feat|chore|docs|(?:add|fix|implement|refactor)(?:ed)?
    |(?:complete|improve|optimi[sz]e|update|remove)d?)\b"""
STATUS = r"""(?ix)\b(?:(?:half|partly|partially|nearly|almost|mostly)[ -](?:done|finished|complete)|half-?way|unfinished
    |(?:is|are)\ left(?!\ (?:alone|behind|as|in|out))|(?:left|still|remains?)\ to\ (?:do|be)|in\ progress|under\ ?way
    |blocked\ on|waiting\ on|on\ hold|not\ yet|so\ far|for\ now|next\ (?:step|up)|wip|todo(?=:))\b"""
LESSON = r"""(?ix)n't\b|\b(?:must|never|always|not|no|only|cannot|should|needs?|requires?|because|since|so|otherwise
    |unless|but|instead|avoid|keep|beware|careful|breaks?|broke|fails?|caused?)\b"""
DEADLINE = r"""(?ix)\b(?:deadline|tomorrow|tonight|(?:this|next)\ (?:week|month|sprint)
    |(?:due|by|before|until|ends|expires)\ (?:on\ |in\ |the\ )?(?:\d{4}-\d\d-\d\d|\d\d?(?:st|nd|rd|th)|end\ of
        |(?:next\ )?(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:\d\d?\ )?(?:(?:jan|febr)uary|march|april|may|june
        |july|august|october|(?:sept|nov|dec)ember)|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\ \d\d?))\b"""


def words_of(text: str) -> list[str]:
    """A text's words in lower case, with `n't` spelled out."""
    text = fold(text).casefold()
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


def tells_of_the_day(text: str) -> bool:
    """Whether a note reports work done, or how far it has got."""
    return reports_work(text) or bool(re.match(r"[A-Z][a-z]+ed\b", text) or re.search(STATUS, text))


class Wording:
    """One text, ready to be compared with another."""

    def __init__(self, text: str) -> None:
        self.words = words_of(text)
        self.negated = sum(word in NEGATIONS for word in self.words) % 2
        self.claim = [word for word in self.words if word not in NEGATIONS | FILLERS]
        self.stems = frozenset(stem(word) for word in self.claim if word not in STOPWORDS)

    def before(self, word: str) -> list[str]:
        return self.words[: self.words.index(word)]


def swapped_place(old: Wording, new: Wording) -> int | None:
    """Where two claims differ, if they do so in a single word that matters."""
    if len(old.claim) != len(new.claim):
        return None
    pairs = enumerate(zip(old.claim, new.claim))
    places = [place for place, (was, now) in pairs if stem(was) != stem(now)]
    if len(places) != 1:
        return None
    place = places[0]
    return None if {old.claim[place], new.claim[place]} <= STOPWORDS else place


def swaps_value(old: Wording, new: Wording, place: int) -> bool:
    """Whether the word that differs is the value of one statement, as against the subject of another."""
    was, now = old.claim[place], new.claim[place]
    if place == 0 or STATES.isdisjoint(old.before(was) + new.before(now)):
        return False
    lead = old.claim[place - 1]
    if has_digit(was) and has_digit(now):
        return lead not in LABELS and not was.startswith("#")
    return lead in LINKS


def likeness(first: str, second: str) -> str:
    """`same`, `near` or `contradict` for two texts that seem to be about one thing; otherwise nothing."""
    old, new = Wording(first), Wording(second)
    if old.words == new.words:
        return "same"
    shared = overlap(old.stems, new.stems)
    if old.negated != new.negated:
        return "contradict" if shared >= OPPOSED_OVERLAP else ""
    place = swapped_place(old, new)
    if place is not None:
        return "contradict" if swaps_value(old, new, place) else ""
    dropped, added = old.stems - new.stems, new.stems - old.stems
    if any(map(has_digit, dropped)) and any(map(has_digit, added)):
        return ""
    needed = REWORDED_OVERLAP if dropped and added else EXTENDED_OVERLAP
    return "near" if shared >= needed else ""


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
    common = frozenset(terms(COMMONPLACE))
    troubled = {id for id, text in texts.items() if tells_of_trouble(id, text, failed)}
    telling = [id for id, text in texts.items() if id in troubled or not reports_work(text)]
    topics = {id: topic_words(texts[id]) - common for id in telling}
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
    file code error fail don't doesn't didn't can't won't isn't"""
ERROR_LINE = (
    r"(?i:(?<![\w/-])(?:error|err!|fatal|fail|failed|failure|panic|panicked|exception|denied|refused"
    r"|cannot|could not|unable to|not found|no such|timed out|segmentation fault)(?![\w/-]|\.\w))"
    r"|[a-zA-Z](?:Error|Exception)\b|^E {3}"
)
ERROR_CLASS = r"(?<![\w.])(?:[\w.]*(?:Error|Exception)\b|(?:[a-z_]+\.)+(?=[A-Z]))"  # or the module of another class
GATE_ENDS, GATE_LINE = 2000, 400  # characters: from each end of a long text, and of one line
GATE_TELLING = 2  # an entry must share so many words that are not chatter
GATE_NEAR = 0.9  # of the best score, to be shown beside it


def gate_lines(text: str) -> list[str]:
    lines = presentable(both_ends(text, GATE_ENDS), guess=False).splitlines()
    return [line for line in lines if line.strip()]


def error_segments(text: str) -> list[str]:
    """The first three different lines that report an error."""
    errors = [line[:GATE_LINE] for line in gate_lines(text) if re.search(ERROR_LINE, line)]
    return unique(errors)[:3]


def failure_segments(output: str) -> list[str]:
    """A failed command's error lines, or else its last. Each comes again without its class, which few notes name."""
    lines = error_segments(output) or gate_lines(output)[-1:]
    return unique(segment for line in lines for segment in (line, re.sub(ERROR_CLASS, "", line)))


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


MAX_TAG = 64
DATE_REACH = 200  # how far into a text a date is sought
SHORT_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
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
        found = re.match(rf"(?i){place}(?<![0-9]){form}(?![0-9])", text[:DATE_REACH])
        if found:
            month = found["month"].lower()
            number = SHORT_MONTHS.index(month) + 1 if month in SHORT_MONTHS else month
            year, day = found["year"], found["day"]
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
ITEM_MARK = r"(?:[-*+]|\d{1,5}[.)])[ \t]+"
FENCE = r"^[ \t]*(?P<fence>`{3,9}|~{3,9})[^`\n]*(?:\n(?![ \t]*(?P=fence)).*)*\n[ \t]*(?P=fence)[`~]*[ \t]*$"
CLUTTER = (
    rf"(?m)({FENCE}|`[^`\n]+`)"  # code stays as it is
    r"|<!--(?:(?!<!--)[\s\S])*?-->"
    r"|^(?:[-=*_]{3,}"
    rf"|(?:{ITEM_MARK})?[*_]?(?:\([^()\n]*\)|\[(?=[A-Za-z]+ )[^\[\]\n]*\])[*_]?)[ \t]*$"  # a template's placeholder
)
HEADING = r"(#{1,6})[ \t]+(.*\S|)"
DATE_LINE = r"(?im)^[-*#>|_ ]{0,6}(?:date|last updated)[* ]{0,3}[:|\n]\s{0,3}(.*)"
STATUS_LINE = r"(?im)^[-*#>| ]{0,6}status\W{1,12}(?:\w+~~\W{1,4})?(\w+)"  # after one that is struck out
LESSON_LABEL = (
    r"(?im)^(?:[-*+] )?(?:\*\*(?:context|rule|(?:why|learnings)\b[^*\n]{0,40}):?\*\*|learnings for future iterations)"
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
        heading = re.match(HEADING, line[0])
        if heading:
            sections.append(Section(len(heading[1]), heading[2], []))
        else:
            sections[-1].lines.append(line[0].rstrip())
    return sections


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


def is_decision_record(sections: list[Section], body: str) -> bool:
    """Whether the headings are those of one decision. A file with several is cut up like any other."""
    words = [first_group(r"(?i)^[\W\d]*(context|decision)", section.heading).lower() for section in sections]
    if "context" in words:
        return words.count("context") == 1 and "decision" in words
    return words.count("decision") == 1 and len(re.findall(STATUS_LINE, body)) == 1


def section_facts(section: Section) -> Iterator[tuple[str, str]]:
    """Each top-level list item with what is under it, then the remaining text. Each follows its label, if any."""
    whole = "\n".join(section.lines)
    if re.search(LESSON_LABEL, whole):
        yield "", whole
        return
    rest = [""]
    items = []
    current, depth, label = rest, 0, ""
    for line in section.lines:
        indent = len(line) - len(line.lstrip())
        bullet = re.match(rf"\s*{ITEM_MARK}|(?=\[{ISO_DATE})", line)
        wrapped = current[-1] and re.match(r"[a-z`]", line)
        if not line or (current is not rest and (indent > depth or wrapped)):
            current.append(line)
        elif bullet:
            current, depth = [line[bullet.end() :]], indent
            items.append((label, current))
        else:
            current = rest
            label = f"{line} " if re.fullmatch(BOLD_LINE, line) or re.fullmatch(WARNING_LINE, line) else ""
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
    body = re.sub(CLUTTER, r"\1", body)
    sections = cut_sections(body)
    if fields.get("description") or is_decision_record(sections, body):
        return [read_whole(fields, body, name)]
    place_sections(sections, field_time(fields) or find_date(name))
    tags = source_tags(fields, name)
    entries = []
    for section in sections:
        for label, fact in section_facts(section):
            if first_group(OPENING_LINK, fact) not in siblings:
                time = find_date(fact, AT_OPENING) or section.time
                entries.append(Imported(titled(section.heading, label + fact.strip()), time, tags))
    return entries


def decision_first(body: str) -> str:
    """A reminder shows only the opening of a record, and its context may argue for the opposite."""
    sections = re.split(r"(?m)^(?=## )", body.rstrip() + "\n\n")
    decisions = [section for section in sections if re.match(r"(?i)## [\W\d]*decision(?! drivers)", section)]
    title, *rest = sections
    if len(decisions) != 1 or decisions[0] is title:
        return body
    rest.remove(decisions[0])
    return "".join([title, *decisions, *rest])


def read_whole(fields: dict[str, str], body: str, name: str) -> Imported:
    """A topic file or a decision record, as one entry."""
    parts = [fields.get("description") or fields.get("title"), decision_first(body).strip().lstrip("# ")]
    if fields.get("status"):
        parts.append(f"Status: {fields['status']}")
    time = field_time(fields) or find_date(first_group(DATE_LINE, body)) or find_date(name)
    tags = source_tags({"status": first_group(STATUS_LINE, body), **fields}, name)
    return Imported("\n\n".join(filter(None, parts)), time, tags)


def titled(title: str, text: str) -> str:
    if not title:
        return text
    return title.rstrip(":") + (":\n" if text.startswith(("```", "|", "- ")) else ": ") + text


# ---- JSON

JSON_CHUNK = r".*(?:\n(?![^\s\]}]).*)*\n?"  # a line, with the indented and closing lines of a pretty-printed value
JSON_LISTS = "observations entities relations".split()
JSON_TEXTS = "content text description rationale resolution".split()


def json_values(text: str) -> Iterator[tuple[int, object]]:
    """Each value in `text`, even if several share a line, after its line's number. What is no JSON gives None."""
    decoder = json.JSONDecoder(strict=False)
    is_array = re.match(r"\s*\[\s*\n", text)  # whose items need not be indented
    number = 1
    for chunk in [text] if is_array else re.findall(JSON_CHUNK, text):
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
    if observations:
        facts += map(json_text, observations if isinstance(observations, list) else [observations])
    elif not any(facts):
        title, facts = "", [fields.get("title", "")]
    written = field_time(fields)
    tags = source_tags(fields, name)
    entries = []
    for fact in filter(None, facts):
        time = written or find_date(fact, AT_OPENING) or find_date(name)
        entries.append(Imported(titled(title, fact), time, tags, fields.get("project", "")))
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


def read_bytes(path: str, limit: int = -1) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_text(path: str, limit: int = -1) -> str:
    return decode(read_bytes(path, limit) or b"")


def read_object(text: str) -> dict[str, Any]:
    """The JSON object of a cache. Anything else counts as an empty one."""
    with suppress(ValueError, TypeError):
        return {**json.loads(text)}
    return {}


def file_stamp(path: str) -> str:
    """Something that changes whenever the file does, or nothing if it is missing."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def file_size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def relative(root: str, path: str) -> str:
    """The name of `path` below `root`, through any links, or nothing if it lies elsewhere."""
    prefix = os.path.join(os.path.realpath(root), "")
    path = os.path.realpath(path)
    return path.removeprefix(prefix).replace(os.sep, "/") if path.startswith(prefix) else ""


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


def append(path: str, text: str, sync: bool = True) -> None:
    """Add whole lines in one write, starting on a line of their own. A failed write is taken back."""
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
        link = temporary_for(target) if os.path.lexists(target) else target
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
    for _ in range(40 if sys.platform == "win32" else 0):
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
        self.root, self.is_tracked = root, cache(is_tracked)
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
                if item.name[0] != "." and item.is_file(follow_symlinks=False):
                    found.append(f"{folder}/{item.name}")
                elif deep and item.name[0] != "." and item.is_dir(follow_symlinks=False):
                    found += self.names(f"{folder}/{item.name}", deep)
        return found

    def append(self, name: str, text: str, sync: bool = True) -> None:
        append(self.path(name), text, sync)

    def write(self, name: str, text: str, sync: bool = True) -> None:
        replace(self.path(name), encode(text), sync)

    def remove(self, name: str) -> None:
        remove(self.path(name))

    def jot(self, name: str, line: str) -> None:
        """Add to a short local record of the latest events. It takes no lock, and never fails."""
        with suppress(*TROUBLES):
            earlier = self.text(name)
            if len(earlier) > 20_000:
                self.write(name, "\n".join(earlier.split("\n")[-20:]), sync=False)
            self.append(name, f"{line}\n", sync=False)

    def back_up(self, name: str, now: float) -> None:
        """Keep a file as it is now, and rotate."""
        ours = sorted(path for path in self.names(BACKUPS) if re.search(r"/bimri-\d{8}-\d{6}-\d{4}\.md$", path))
        prefix = time.strftime(f"{BACKUPS}/bimri-%Y%m%d-%H%M%S-", time.gmtime(now))
        serials = [int(path[len(prefix) : -3]) for path in ours if path.startswith(prefix)]
        serial = max(serials, default=-1) + 1
        duplicate(self.path(name), self.path(f"{prefix}{serial:04}.md"))
        for path in ours[: 1 - KEPT_BACKUPS]:
            self.remove(path)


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
    block = f"{begin}\n{body}{end}\n".replace("\n", newline) if body else ""
    found = re.search(rf"(?ms)^{begin}[ \r]*\n(?:(?!{begin}).)*?^{end}[ \r]*(?:\n|\Z)", text)
    if not found:
        return text + newline + block if text and block else text + block
    before, after = text[: found.start()], text[found.end() :]
    return before + block + after if body or after else before.removesuffix(newline)


# ---- The user's own folder, where `init --user` puts the engine

LAUNCHER = "bimri.py"
USER_SETTINGS = "settings.json"  # defaults for all of the user's projects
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


# ======================================================================================================================
# Git: branches and worktrees, mostly from git's own files; finding the store
# ======================================================================================================================

COMMIT_DIGITS = 12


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

    @staticmethod
    def read(*parts: str) -> str:
        with suppress(OSError, ValueError):
            return read_text(os.path.join(*parts)).partition("\0")[0].strip()  # a crash can leave zeros
        return ""

    def ask(self, *words: str, given: str = "", folder: str = "") -> str | None:
        """What a git command prints. None if git is missing, too slow, or fails; a status of 1 only says no."""
        import subprocess

        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder or self.top, *words]
        started = time.monotonic()
        try:
            if self.patience <= 0:
                return None
            done = subprocess.run(command, input=encode(given), capture_output=True, timeout=self.patience, check=False)
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return None
        finally:
            self.patience -= time.monotonic() - started
        return decode(done.stdout) if done.returncode in (0, 1) else None

    def files(self, folder: str, *words: str) -> list[str] | None:
        listed = self.ask("ls-files", "-z", *words, folder=folder)
        return None if listed is None else listed.split("\0")[:-1]

    @cached_property
    def packed_refs(self) -> str:
        return self.read(self.common, "packed-refs") + "\n"

    def resolve(self, ref: str) -> str:
        if os.path.isdir(os.path.join(self.common, "reftable")):
            return (self.ask("rev-parse", "-q", "--verify", ref) or "")[:COMMIT_DIGITS]
        commit = "" if ".." in ref else self.read(self.common, ref)
        if not commit:
            before, found, _ = self.packed_refs.partition(f" {ref}\n")
            commit = before.rpartition("\n")[2] if found else ""
        return commit[:COMMIT_DIGITS] if commit.isalnum() else ""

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
            return Position("", head[:COMMIT_DIGITS] if head.isalnum() else "")
        ref = head.removeprefix("ref: ")
        commit = self.resolve(ref)
        birth = ""
        with suppress(OSError, ValueError):
            birth = read_text(os.path.join(self.common, "logs", ref), 1000).partition("\n")[0]
        branch = ref.partition("refs/heads/")[2]
        fresh = "\tbranch: Created" in birth and f" {commit}" in birth and not birth.endswith(f"/{branch}")
        return Position(branch, commit, fresh)

    @cached_property
    def main(self) -> str:
        """The repository's main checkout. A bare clone has none, and a submodule's is named in its config."""
        if same_file(self.folder, self.common):
            return self.top
        config = self.read(self.common, "config")
        if named := re.search(r'(?m)^\s*worktree\s*=\s*"?([^"\r\n]+)', config):
            return os.path.normpath(os.path.join(self.common, named[1]))
        bare = re.search(r"(?m)^\s*bare\s*=\s*true", config + self.read(self.common, "config.worktree"))
        return os.path.dirname(self.common) if os.path.basename(self.common) == ".git" and not bare else ""

    def home_of(self, folder: str) -> str:
        """Where the repository keeps the private store for a folder of this checkout."""
        below = os.path.relpath(folder, self.top)
        if self.main:
            return os.path.normpath(os.path.join(self.main, below))
        worktrees = os.path.join(self.common, "worktrees")
        names = os.listdir(worktrees) if os.path.isdir(worktrees) else []
        for name in sorted(names):
            link = os.path.join(worktrees, name, self.read(worktrees, name, "gitdir"))
            sibling = os.path.normpath(os.path.join(os.path.dirname(link), below))
            if is_store(sibling):
                return sibling
        return folder

    def safe_for(self, folder: str) -> str:
        """Each store of the repository has a folder in git's own."""
        below = os.path.relpath(folder, self.top).replace(os.sep, "/")
        return os.path.join(self.common, "bimri", "top" if below == "." else fingerprint(below))

    def exclude(self, root: str, hidden: bool) -> None:
        """Hide a private store from git, or show it again, without touching a tracked file."""
        path = os.path.join(self.common, "info", "exclude")
        prefix = re.sub(r"[][*?\\]", r"\\\g<0>", f"/{relative(self.top, root)}/".replace("//", "/"))
        names = (HOT, ".bimri", f".{HOT}.tmp") if hidden else ()
        rules = "".join(f"{prefix}{name}\n" for name in names)
        with suppress(*TROUBLES):
            old = read_text(path)
            new = with_block(old, rules, f"# {{}} {fingerprint(prefix)}")
            if new != old:
                replace(path, encode(new))


def folders_up(start: str) -> list[str]:
    """A folder and those above it, as far as the top of its git checkout."""
    folder = os.path.abspath(start)
    folders = [folder]
    while not os.path.exists(os.path.join(folder, ".git")):
        if os.path.dirname(folder) == folder:
            break
        folder = os.path.dirname(folder)
        folders.append(folder)
    return folders


def find_git(start: str) -> Git | None:
    git = Git(folders_up(start)[-1])
    return git if os.path.isfile(os.path.join(git.folder, "HEAD")) else None


def is_store(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in (".bimri", HOT, "BIMRI.md"))


def find_root(start: str, whole_checkout: bool = False) -> str:
    """The folder of the store that serves `start`, for every command.

    That is the nearest upward in this checkout; else the one that another checkout of the repository has, or that git
    has cleaned away; else where a new one belongs, which is `start` or the `whole_checkout`. A folder with .bimri/
    comes before one with only a bimri.md, which may be a page of the project's docs.
    """
    folders = folders_up(start)
    if stores := list(filter(is_store, folders)):
        return max(stores, key=lambda folder: os.path.isdir(os.path.join(folder, ".bimri")))
    git = find_git(folders[-1])
    if not git:
        return folders[0]
    for folder in folders:
        if is_store(git.home_of(folder)) or os.path.isdir(git.safe_for(folder)):
            return git.home_of(folder)
    return git.home_of(git.top if whole_checkout and not is_home(git.top) else folders[0])


# ======================================================================================================================
# Store: hot file, logs, archive; the ledger, the safe, the index
# ======================================================================================================================

# ---- The ledger

RECENT_RUNS, RECENT_NOTES, SCANNED_LOGS = 50, 8, 256  # bounds on what `start` and `close` read
KEPT_OFFSETS, KEPT_HANDOFFS = 100, 1000


def restore(target: T, saved: object) -> T:
    """Give `target` those of the saved attributes that it has, and with the same type."""
    if isinstance(saved, dict):
        for name, value in saved.items():
            if type(value) is type(getattr(target, name, ...)):
                setattr(target, name, value)
    return target


@dataclass
class Run:
    """An open run, as this machine knows it."""

    id: str
    cadence: str = ""
    started: float = 0.0
    heard: float = 0.0  # the last write: when, the log's size, the entry's number
    size: int = 0
    serial: int = 0
    opener: str = "agent"  # or hook, wrapper, server
    root: str = ""
    host: str = ""
    seals: list[str] = []  # tie `host` to this machine, whatever it is called later
    owner: str = ""
    session: str = ""
    guests: list[str] = []  # the sessions and processes that joined
    mortal: bool = False  # the owner's end is the run's end; an agent's throwaway shell proves nothing
    unwatched: bool = False  # nobody would hear a normal end, so silence is no death
    terminal: bool = False
    shell: bool = False
    finished: bool = False
    mid_turn: bool = False  # as its transcript last showed it
    transcripts: list[str] = []
    forked: float = 0.0  # what its transcript has from before this time is another conversation's
    shown: str = ""  # the outcome that its client shows, and the cause
    cause: str = ""
    notices: list[str] = []  # kept so that whoever joins is told the same
    withheld: bool = False  # its log is in the safe alone
    stash: str = ""  # git's newest stash, when its log was last whole
    waiting: list[str] = []  # what `recall` would record, in a store that git tracks

    @property
    def sessions(self) -> list[str]:
        """The keys of its conversations. A guest with an @ is a process."""
        return [key for key in (self.session, *self.guests) if key and "@" not in key]

    def follow(self, transcript: str) -> None:
        if transcript not in ("", *self.transcripts):
            self.transcripts = [*self.transcripts[-7:], transcript]


@dataclass
class Origin:
    """When and where an entry was written, and when it last mattered."""

    last: str = ""  # the run of its [L:] field, when this was worked out
    written: float = 0.0
    used: float = 0.0
    clock: int = 0  # how many runs there had been by then, leaving out note runs
    position: str = ""
    ended: str = ""  # where its run ended
    anchors: str = ""
    supersedes: str = ""


@dataclass
class Ledger:
    """What this machine remembers between commands, so that none has to list or read the whole store."""

    count: int = 0  # the highest run number, and how many note runs it includes
    notes: int = 0
    recent: list[str] = []
    recent_notes: list[str] = []
    runs: dict[str, Run] = {}
    stamp: str = ""  # the store as we left it; if it differs, a pull, a person or a kill came between
    epoch: str = ""  # changes whenever a log may have changed behind the list of recent runs
    logs: int = 0  # how many there were then
    merged: bool = False
    erasures: int = 0  # how many rulings have been carried out here
    index_stale: bool = False
    index_cut: int = 0  # where the rows that can change begin, where they end, and the hot file that they show
    index_size: int = 0
    index_hot: str = ""
    origins: dict[str, Origin] = {}  # of the hot entries
    offsets: dict[str, int] = {}  # transcript: how far it has been read
    handoffs: dict[str, list[Any]] = {}  # unfinished run: its branch, and the newest run when it ended
    last_active: str = ""  # the latest run that had anything to tell
    worked: int = 0  # how many runs have done some work
    unrecovered: list[str] = []
    recovered: list[str] = []  # Tier 2 lines that nobody has used since a recovery put them there
    faded: dict[str, int] = {}  # line: `worked`, when a brief first found it faded
    disputes: dict[str, str] = {}  # entry: the wording that lost in a merge
    notices: list[str] = []  # for the next brief
    hook_errors: str = ""  # the hook failures that a brief has told of
    asked: dict[str, list[str]] = {}  # proposal: the runs that were asked it
    chore_clock: int = 0  # the clock, when a brief last asked for a chore
    settled: list[str] = []  # the keys of proposals that a brief must not ask
    news: list[str] = []  # what is sure to be on the worklist, and has not been listed
    reminded: float = 0.0  # when a brief last mentioned curation: by our clock, and by that of the files
    inbox_told: float = 0.0
    stages: dict[str, list[Any]] = {}  # stage: when it last ran, and on what
    proposals: dict[str, list[Any]] = {}  # open proposal: its number and stage
    worklist: dict[str, str] = {}  # open proposal: its words
    numbered: int = 0

    @property
    def clock(self) -> int:
        return self.count - self.notes

    def render(self) -> str:
        return json.dumps(self, default=vars)

    def new_epoch(self) -> None:
        self.epoch = os.urandom(4).hex()

    def remember_offsets(self, read: dict[str, int]) -> None:
        older = [item for item in self.offsets.items() if item[0] not in read]
        self.offsets = dict([*older, *read.items()][-KEPT_OFFSETS:])

    def drop_questions_on(self, id: str) -> None:
        self.disputes.pop(id, None)
        self.worklist = {key: text for key, text in self.worklist.items() if id not in text}

    def take_ending(self, log: Log) -> None:
        """Unfinished work stands until a later run on its branch has done some work, and recorded an outcome."""
        ending = log.last("ended")
        if log.did_work and (log.outcome == "success" or not log.stamped):
            for run, (branch, latest) in list(self.handoffs.items()):
                in_checkout = branch in ("", log.workplace.branch) or run in split_list(ending.get("done"))
                if in_checkout and number_of(log.run) > latest:
                    del self.handoffs[run]
        self.handoffs.pop(log.run, None)
        if log.is_unfinished:
            latest = number_of(log.last("latest").id or log.run)
            self.handoffs[log.run] = [log.workplace.branch, latest]
            self.handoffs = dict(list(self.handoffs.items())[-KEPT_HANDOFFS:])
        if log.outcome != "unrecorded" or log.did_work or log.all("capture"):
            self.last_active = log.run


def read_ledger(text: str) -> Ledger:
    ledger = restore(Ledger(), read_object(text))
    ledger.runs = {id: restore(Run(id), saved) for id, saved in ledger.runs.items()}
    ledger.origins = {id: restore(Origin(), saved) for id, saved in ledger.origins.items()}
    return ledger


# ---- Rulings: decisions that bind every clone, such as that a text must never come back

SHORTEST_WORDING = 20  # a forgotten text that is shorter would also be a part of other texts


def digest_of(salt: str, text: str) -> str:
    from hashlib import blake2s

    return blake2s(encode(salt + text), digest_size=12).hexdigest()


def erasure_of(text: str) -> str:
    """A text as a salted hash, with its length and four bits of its first character to find it by."""
    salt, text = os.urandom(8).hex(), one_line(text)
    hint = ord(text[0]) % 16
    return f"{salt} {len(text)} {hint} {digest_of(salt, text)}"


def find_erased(text: str, erasure: Record) -> list[str]:
    """The parts of a text that have the hash of an erasure."""
    known = re.fullmatch(r"(\w+) (\d+) (\d+) (\w+)", erasure.value)
    if not known:
        return []
    salt, digest = known[1], known[4]
    size, hint = int(known[2]), int(known[3])
    flat = one_line(text)
    if erasure.get("forgot") and size < SHORTEST_WORDING and size != len(flat):
        return []
    places = range(len(flat) - size + 1)
    starts = [at for at in places if ord(flat[at]) % 16 == hint]
    parts = {flat[at : at + size] for at in starts}
    return [part for part in parts if digest_of(salt, part) == digest]


def erase(text: str, secret: str) -> str:
    """`text` without `secret`, however its lines are broken, and without a start of it that a cut has left."""
    flat = one_line(secret)
    if flat[:8] in text and "…" in text:
        for size in range(min(len(flat), 400), 7, -1):
            text = text.replace(flat[:size] + "…", MASK)
    return re.sub(r"\s+".join(map(re.escape, flat.split())), MASK, text)


class Rulings:
    def __init__(self, text: str) -> None:
        self.records = read_records(text) if text else []
        self.erasures = [record for record in self.records if record.kind == "erased"]

    def ids(self, kind: str) -> set[str]:
        return {record.get(kind) for record in self.records} - {""}

    def scrub(self, text: str) -> str:
        """`text` without anything that was redacted or forgotten."""
        for _ in self.erasures:  # more than once, since a text may have been erased with a part of it already masked
            secrets = [found for erasure in self.erasures for found in find_erased(text, erasure)]
            if not secrets:
                break
            for secret in sorted(secrets, key=len, reverse=True):  # one may hold another
                text = erase(text, secret)
        return text

    def scrub_file(self, text: str) -> str:
        return self.scrub(self.drop_forgotten(text))

    def drop_forgotten(self, text: str) -> str:
        """A file of the store without the lines of forgotten entries. Of such a record only the ID stays."""
        forgotten = {id for id in self.ids("forgot") if id in text}
        blocks = []
        for block in split_blocks(text) if forgotten else [text]:
            line = re.sub(PROVENANCE, "", block.partition("\n")[0], count=1)
            first = re.match(r"\W*(?:(?i:(ID|CAPTURE|COUNTED)|FOR): ?)?([\w-]+)", line)
            if not first or parse_id(first[2]) not in forgotten or FORGOTTEN in line:
                blocks.append(block)
            elif first[1]:
                blocks.append(Record({first[1].lower(): parse_id(first[2])}, FORGOTTEN).render())
        return "".join(blocks)


# ---- The safe

SAFE_HOT = "hot.md"  # bimri.md, under a name that no search for a store takes for one
WITHHELD = "withheld.md"  # the hot lines of a private store that a shared one has replaced
BACKLOG_STEP = 0.15  # seconds


class Safe:
    """A second name for what this machine wrote, under git's own folder, where no git command reaches it.

    Git replaces a file, and never writes into it. So a hard link follows every append at no cost, and outlives a reset
    or a clean. Of a private store the safe holds everything; of a shared one, this machine's logs.
    """

    def __init__(self, tree: Folder, folder: str, shared: bool, is_home: bool, active: bool) -> None:
        self.tree, self.own = tree, Folder(folder)
        self.shared, self.is_home, self.active = shared, is_home, active
        self.mode = self.own.text("mode")  # `private` or `shared`, as the store was at its last write

    @property
    def suffix(self) -> str:
        """What an ID of a private store gains, if a shared one that replaces it has the same."""
        return "p" + fingerprint(self.own.root)[:3]

    def twin(self, name: str) -> str:
        return self.own.path(SAFE_HOT if name == HOT else name)

    def serves(self, name: str) -> bool:
        """Whether the safe's file of this name is part of the store, as against a copy of it or another's."""
        if self.shared and self.mode == "private":
            return name.startswith(f"{LOGS}/") and not was_private(name)
        return self.shared or not name.startswith(INBOX)

    def keeps(self, name: str) -> bool:
        if name == HOT:
            return self.is_home
        return not self.shared or self.serves(name) and (name.startswith(LOGS) or name == RULINGS)

    def holds(self, name: str) -> bool:
        return self.serves(name) and os.path.exists(self.twin(name))

    def names(self, folder: str, deep: bool = False) -> list[str]:
        names = set(self.tree.names(folder, deep))
        names.update(filter(self.serves, set(self.own.names(folder, deep)) - names))
        return sorted(names)

    def text(self, name: str) -> str:
        """A log, archive or note, with whatever git has taken from it."""
        current = self.tree.text(name)
        in_tree = os.path.join(self.tree.root, name)
        if not self.holds(name) or same_file(in_tree, self.twin(name)):
            return current
        kept = self.own.text(name)
        return unite(kept, current) if self.shared or kept.startswith(current) else current

    def public(self, name: str) -> str:
        """What of a file belongs in the work tree. Captures made while private stay with their owner."""
        text = self.text(name)
        return without_captures(text) if self.shared and was_private(name) else text

    def is_behind(self, name: str) -> bool:
        return self.keeps(name) and self.holds(name) and self.public(name) != self.tree.text(name)

    def secure(self, name: str) -> None:
        source, target = self.tree.path(name), self.twin(name)
        if not os.path.isfile(source) or same_file(source, target):
            return
        if name in (HOT, STATE) or self.text(name) == self.tree.text(name):
            duplicate(source, target)
        elif self.text(name) != self.own.text(name):
            self.own.write(name, self.text(name))

    def keep(self, name: str) -> None:
        """Where the safe cannot be written, as in a sandbox, the next hook catches up."""
        try:
            if self.active and self.keeps(name):
                self.secure(name)
        except TROUBLES:
            self.postpone("keep", [name])

    def append(self, name: str, text: str, withheld: bool = False) -> None:
        if withheld:
            with suppress(Refusal):
                return self.own.append(name, text)
        new = not self.holds(name)
        if self.is_behind(name):
            self.tree.write(name, self.public(name))
        if self.tree.stamp(name):
            self.tree.append(name, text)
        else:
            self.tree.write(name, text)
        self.keep(name)
        if new and self.holds(name):
            sync_folder(self.twin(name))
        return None

    def put_back(self, name: str) -> None:
        if os.path.exists(self.twin(name)) and not os.path.exists(self.tree.path(name)):
            duplicate(self.twin(name), self.tree.path(name))

    def withdraw_captures(self, name: str) -> None:
        text = self.tree.text(name)
        if without_captures(text) != text:
            self.own.write(name, self.text(name))
            self.tree.write(name, without_captures(text))

    def postpone(self, task: str, names: Iterable[str]) -> None:
        lines = "".join(f"{task} {name}\n" for name in names if "\n" not in name)
        with suppress(Refusal):
            if lines:
                self.tree.append(BACKLOG, lines, sync=False)


# ---- The index

SMALL_STORE = 300  # logs; up to here a stale index is rebuilt in passing
INDEX_HEADER = "id\tloc\tstatus\timp\tfirst\tlast\ttags\tfile\theadline\n"


def index_row(id: str, place: str, path: str, text: str, *fields: object) -> str:
    return "\t".join(map(str, (id, place, *fields, path, excerpt(text, MAX_HEADLINE)))) + "\n"


def entry_row(entry: Entry, place: str, path: str) -> str:
    dated = (entry.importance, entry.first, entry.last) if entry.tier == 2 else ("", "", "")
    status = entry.confidence if entry.tier == 3 else entry.status
    return index_row(entry.id, place, path, entry.text, status, *dated, presentable(",".join(entry.tags)))


def record_rows(records: Iterable[Record], path: str) -> str:
    rows = ""
    for record in records:
        if record.kind in ("id", "capture") and record.id:
            tags = excerpt(record.get("tags"), 200)
            rows += index_row(record.id, "log", path, record.text, "detail", record.importance, "", "", tags)
    return rows


class Index:
    """index.tsv, a cache for grep. Rows that can still change, those of open runs and the hot file, come last."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.rows = ""  # that this command has yet to add

    def update(self) -> None:
        ledger, path = self.store.ledger, self.store.files.path(INDEX)
        size = os.path.getsize(path) if os.path.exists(path) else -1
        if size != ledger.index_size:
            ledger.index_stale, ledger.index_cut = True, max(0, size)
        if ledger.index_stale and max(ledger.count, ledger.logs) <= SMALL_STORE:
            self.rebuild()
        elif size <= 0:
            self.extend(INDEX_HEADER + self.rows)
        elif self.rows or ledger.index_hot != fingerprint(self.store.hot_bytes()):
            os.truncate(path, ledger.index_cut)
            self.extend(self.rows)

    def extend(self, settled: str) -> None:
        store, ledger = self.store, self.store.ledger
        unsettled = "".join(record_rows(log.records, log_path(log.run)) for log in store.read_logs(ledger.runs))
        for entry in store.hot().entries():
            unsettled += entry_row(entry, f"T{entry.tier}", HOT)
        store.files.append(INDEX, settled + unsettled, sync=False)
        self.rows = ""
        ledger.index_size = os.path.getsize(store.files.path(INDEX))
        ledger.index_cut = ledger.index_size - len(encode(unsettled))
        ledger.index_hot = fingerprint(store.hot_bytes())

    def rebuild(self) -> None:
        """Write the index afresh, holding only a batch of rows in memory."""
        store = self.store
        store.files.write(INDEX, INDEX_HEADER, sync=False)
        logs = sorted(store.safe.names(LOGS), key=lambda name: id_order(log_name(name)))
        batch = []
        for name in with_progress(logs + store.archives(), "Indexing"):
            if name.startswith(ARCHIVE):
                batch += [entry_row(line.entry, "arc", name) for line in store.read_archive(name)]
            else:
                log = Log(log_name(name), store.safe.text(name))
                store.adopt(log)
                batch.append("" if log.run in store.ledger.runs else record_rows(log.records, name))
            if len(batch) > 1000:
                store.files.append(INDEX, "".join(batch), sync=False)
                batch = []
        self.extend("".join(batch))
        store.ledger.index_stale = False


# ---- The store

V4_LINE = r"(?im)^[^\w\n]{0,9}\[[RP]\d"
OLD_LINE = r"(?im)^[^\w\n]{0,9}\[(?:ID:|PATTERN|IMPORTANCE:)[^\n]*(?:\][ \r]*$|\[(?:TTL|WEIGHT):)|^<!-- BIMRI v[0-3]\b"
MACHINE_SETTINGS = "settings.json"  # in the safe: what overrides a shared state.json here


def users_settings() -> dict[str, Any]:
    """What the user has switched off for all projects. A file that cannot be read switches capture off."""
    text = Folder(data_folder()).text(USER_SETTINGS)
    settings = read_object(text)
    if not settings and text.strip("{} \r\n"):
        return {"capture": False}
    return {name: False for name in ("capture", "reminders", "enabled") if settings.get(name, True) is not True}


class Store:
    """One project's memory. Read at any time; write only inside `writing()`."""

    def __init__(self, root: str, now: float, cwd: str = "", patience: float = 60) -> None:
        self.root, self.now, self.patience = root, now, patience
        self.personal = root == os.path.join(data_folder(), "personal")
        self.git = None if self.personal else find_git(root)
        self.files = Folder(root, self.is_tracked)
        self.here, self.work = self.git, root  # the caller's checkout, and the project's folder in it
        if self.git and cwd and (here := find_git(cwd)) and here.common == self.git.common:
            self.here = here
            below = os.path.relpath(root, self.git.top)
            self.work = os.path.normpath(os.path.join(here.top, below))
        self.index = Index(self)
        self.hot_read, self.hot_parsed = b"", Hot("")
        self.load()

    def is_tracked(self, name: str) -> bool:
        if not self.git:
            return False
        listed = self.git.files(self.root, "--", name)
        if listed is None:  # git cannot be run
            return f"{name}\0" in self.git.read(self.git.folder, "index")
        return name in listed

    def load(self) -> None:
        self.logs: dict[str, Log | None] = {}
        self.unkept: list[str] = []  # what another engine or a person has written, and the safe lacks
        self.ledger = read_ledger(self.files.text(LEDGER))
        self.damage: Problem | None = None
        self.state: dict[str, Any] = {}
        text = ""
        try:
            data = self.files.read(STATE)
            text = "{}" if data is None else decode(data)
            self.state = {**json.loads(text)}
        except (ValueError, TypeError, *TROUBLES) as error:
            cause = error if isinstance(error, TROUBLES) else getattr(error, "msg", "it is no JSON object")
            self.damage = Problem(STATE, getattr(error, "lineno", 1), f"cannot be read ({cause})", "mend or delete it")
            self.state = dict(re.findall(r'"(bimri_version)"\s*:\s*"?([\w.]+)', text))
            self.state.update(capture=False, shared=bool(re.search(r'"shared"\s*:\s*true', text)))
        self.open_safe()
        local = read_object(self.safe.own.text(MACHINE_SETTINGS)) if self.shared else {}
        self.settings, problems = read_settings({**users_settings(), **self.state, **local}, text)
        self.settings.capture &= not self.away
        self.problems = [self.damage] if self.damage else problems
        if type(self.state.get("run_count")) is int:
            self.ledger.count = max(self.ledger.count, self.state["run_count"])
        vars(self).pop("rulings", None)

    def open_safe(self) -> None:
        """A shared store is `away` on a branch from before it was shared. It then writes to the safe alone."""
        self.shared = self.state.get("shared") is True
        self.away = False
        folder = os.path.join(self.root, LOCAL_SAFE)
        if os.path.islink(folder) or os.path.islink(os.path.dirname(folder)):
            folder = os.devnull
        is_home = True
        if self.git and not os.path.isdir(folder):
            folder = self.git.safe_for(self.root)
            is_home = self.git.home_of(self.root) == self.root
            if not self.state and not self.files.stamp(HOT):
                was_shared = read_text(os.path.join(folder, "mode")) == "shared"
                self.shared = self.away = was_shared or not is_home and is_store(self.root)
            if not self.shared and not is_home:  # a worktree with a private store of its own
                folder, is_home = f"{folder}-{os.path.basename(self.git.folder)}", True
        self.safe = Safe(self.files, folder, self.shared, is_home, bool(self.git))

    @cached_property
    def rulings(self) -> Rulings:
        return Rulings(self.safe.text(RULINGS))

    def add_rulings(self, records: Iterable[Record]) -> None:
        self.safe.append(RULINGS, render_records(records), self.away)
        vars(self).pop("rulings", None)

    @property
    def exists(self) -> bool:
        return is_store(self.root) or bool(self.safe.mode)

    def generation(self) -> int:
        """The store's format: 4, 3 for anything older, or a later number."""
        version = str(self.state.get("bimri_version", "")).lstrip("v")
        version = version.replace("-", ".").partition(".")[0]
        if version.isdecimal():
            return max(3, int(version))
        text = self.files.text(HOT, MAX_HOT)
        old_lines = text and re.search(OLD_LINE, text) and not re.search(V4_LINE, text)
        return 3 if self.hot_name() != HOT or old_lines else 4

    def hot_name(self) -> str:
        """v3's folder edition has BIMRI.md. Only a listing tells the two apart where file names ignore case."""
        names = self.files.names(".")
        return "BIMRI.md" if "./BIMRI.md" in names and f"./{HOT}" not in names else HOT

    def check_creation(self, wanted: bool) -> None:
        if is_users_engine() and is_home(self.root):
            raise Refusal(f"{self.root} is no project. Go to one; `log --personal` is for what holds in all of them.")
        if not wanted or not (self.personal or os.path.isdir(self.root)):
            advice = "The first `log` makes one" if is_users_engine() else "Run `start` in the project, or pass --root"
            raise Refusal(f"no BIMRI store in {self.root} or above it. {advice}.")

    def check(self, create: bool = False) -> None:
        if not self.exists:
            self.check_creation(create)
        generation = self.generation()
        if generation == 3:
            raise Refusal(f"the store in {self.root} has an older format. Run `{self.command} migrate` once.")
        if generation > 4:
            raise Refusal(
                f"{self.files.path(STATE)} says this is a v{generation} store, which another engine checks by hash: a "
                "write from this one would break it. Use the engine that made it."
            )

    @cached_property
    def command(self) -> str:
        """How to call the engine. Permission rules match one spelling."""
        if is_users_engine():
            return read_text(os.path.join(ENGINE_FOLDER, "command")).strip()
        installed = os.path.basename(__file__) == "__init__.py" and not self.files.stamp(ENGINE)
        return "bimri" if installed else f"{self.settings.python} {ENGINE}"

    @cached_property
    def position(self) -> Position:
        return self.here.position() if self.here else Position()

    @contextmanager
    def locking(self, create: bool = False) -> Iterator[None]:
        """Hold the lock, with a fresh view of the store, and save the ledger afterwards."""
        self.check(create)
        with locked(self.files.path(LOCK), self.patience):
            self.load()
            before = self.ledger.render()
            if not self.ledger.epoch:
                self.files.write(f"{LOCAL}/.gitignore", "*\n", sync=False)  # also on a branch that has no rule for it
                if self.git and not self.shared and is_users_engine():
                    self.git.exclude(self.root, True)
            try:
                follow_git(self)
                yield
            finally:
                if self.ledger.render() != before:
                    with suppress(Refusal):  # the truth is written; the next command's rescan makes up for this
                        self.files.write(LEDGER, self.ledger.render(), sync=False)

    @contextmanager
    def writing(self, create: bool = False) -> Iterator[None]:
        """As `locking`, but first take in what others have changed, and afterwards bring the safe and index up."""
        with self.locking(create):
            self.catch_up()
            self.notice_hand_edits()
            try:
                yield
            finally:
                tend_safe(self, BACKLOG_STEP)
                try:
                    self.index.update()
                except TROUBLES:
                    self.ledger.index_stale = True
                self.ledger.stamp = self.stamp()

    def come_back(self, create: bool = False) -> None:
        """Before reading: mend what git has done to the store or, with `create`, make one that is missing."""
        if is_astray(self) or create and not self.exists:
            with self.writing(create):
                pass

    def is_parted(self, name: str) -> bool:
        return not same_file(self.files.path(name), self.safe.twin(name))

    def keep_hand_edits(self) -> None:
        """An editor that saves by renaming parts a file from its name in the safe. This waits for no lock."""
        if self.safe.mode != "private" or not self.safe.is_home or is_astray(self):
            return
        with suppress(*TROUBLES):
            parted = list(filter(self.is_parted, (HOT, STATE)))
            with locked(self.files.path(LOCK), 0) if parted else nullcontext():
                for name in parted:
                    self.safe.secure(name)

    def stamp(self) -> str:
        watched = [LOGS, HOT, *sorted(self.files.names(ARCHIVE))] if self.shared else [LOGS]
        return "".join(f"{self.files.stamp(name)}|" for name in watched)

    @property
    def knows_logs(self) -> bool:
        return bool(self.ledger.epoch) and self.ledger.stamp.startswith(f"{self.files.stamp(LOGS)}|")

    @property
    def epoch(self) -> str:
        """Changes whenever a log may have changed that the ledger does not list as recent."""
        return self.ledger.epoch if self.knows_logs else self.files.stamp(LOGS) or "none"

    def catch_up(self) -> None:
        if not self.knows_logs:
            self.rescan()
        if self.stamp() != self.ledger.stamp:
            self.ledger.merged = self.ledger.index_stale = True

    def save_state(self, **changes: object) -> None:
        """A damaged file is never overwritten. A shared one holds no counters, which would conflict in every merge."""
        fresh = {**DEFAULTS, "project_id": os.path.basename(self.root), **COUNTERS}
        state = {**(self.state or fresh), **changes}
        if state.get("shared") is True:
            for name in COUNTERS.keys() & changes:
                del state[name]
        if state != self.state and not self.damage and not self.away:
            self.files.write(STATE, json.dumps(state, indent=2) + "\n")
            self.state = state

    def save_machine_settings(self, changes: dict[str, Any]) -> None:
        saved = read_object(self.safe.own.text(MACHINE_SETTINGS))
        self.safe.own.write(MACHINE_SETTINGS, json.dumps({**saved, **changes}) + "\n")

    # ---- Logs

    def run_ids(self, newest: int = 0) -> list[str]:
        """Every run, or the newest, oldest first. This lists the whole folder, so everyday commands avoid it."""
        names = sorted(self.safe.names(LOGS), key=len)
        self.ledger.logs = len(names)
        runs = re.findall(f"(?m)/{LOG_NAME}$", "\n".join(names))
        runs.sort(key=run_number)
        return sorted(runs[-newest:], key=id_order)

    def log(self, run: str) -> Log | None:
        if run not in self.logs:
            text = self.safe.text(log_path(run))
            self.logs[run] = Log(run, text) if text or self.files.stamp(log_path(run)) else None
        return self.logs[run]

    def is_open(self, run: str) -> bool:
        log = self.log(run)
        return bool(log and not log.closed)

    def read_logs(self, runs: Iterable[str]) -> Iterator[Log]:
        return filter(None, map(self.log, runs))

    def records(self, run: str, *kinds: str) -> list[Record]:
        log = self.log(run)
        return log.all(*kinds) if log else []

    @property
    def latest(self) -> str:
        """The newest run, in whose name the archive records a change that had no run."""
        return f"R{self.ledger.count:03}"

    def unfinished(self) -> list[str]:
        """The runs whose work nobody has taken up or closed: this branch's first, and the newest first."""
        handoffs, closed = self.ledger.handoffs, self.rulings.ids("done")
        runs = [run for run in reversed(handoffs) if run not in closed]
        return sorted(runs, key=lambda run: handoffs[run][0] not in ("", self.position.branch))

    def rescan(self) -> None:
        """Catch up with logs that we did not write."""
        ledger = self.ledger
        logs = list(self.read_logs(self.run_ids(SCANNED_LOGS)))
        ledger.new_epoch()
        ledger.recent = [log.run for log in logs if not log.is_note][-RECENT_RUNS:]
        ledger.recent_notes = [log.run for log in logs if log.is_note][-RECENT_NOTES:]
        ledger.origins = {id: origin for id, origin in ledger.origins.items() if origin.written}
        ledger.merged = ledger.index_stale = True
        self.reclaim_runs()
        if self.safe.mode == "private" and not self.shared:
            names = [log_path(log.run) for log in logs] + self.archives()[-2:]
            self.unkept = [name for name in names if not self.safe.holds(name)]
        for log in logs:
            ledger.count = max(ledger.count, number_of(log.run))
            ledger.notes = log.header.notes_before + log.is_note
            ledger.settled = list({*ledger.settled, *(record.value for record in log.all("settled"))})
            self.adopt(log)
            if log.closed and not log.is_note:
                ledger.take_ending(log)
        if not logs:  # bimri.md came without its logs: its IDs are taken all the same
            for entry in self.all_entries():
                runs = [id for id in (entry.first, entry.last, *entry.evidence) if id.startswith("R")]
                ledger.count = max([ledger.count, *map(number_of, runs)])

    def adopt(self, log: Log) -> None:
        """In a private store an open log becomes ours, owner unknown."""
        if not log.closed and not self.shared and kind_of(log.run) == "run":
            self.ledger.runs.setdefault(log.run, Run(log.run, log.header.cadence, log.started, log.started))

    def register(self, run: Run) -> None:
        """Git can clean the ledger away, or remove it with a worktree. So the safe knows the open runs too."""
        self.ledger.runs[run.id] = run
        with suppress(Refusal):
            if self.git:
                self.safe.own.write(f"open/{run.id}", json.dumps(vars(run)), sync=False)

    def unregister(self, run: str) -> None:
        del self.ledger.runs[run]
        with suppress(*TROUBLES):
            self.files.remove(f"{LOCAL}/{run}.lock")
            self.safe.own.remove(f"open/{run}")

    def reclaim_runs(self) -> None:
        for name in self.safe.own.names("open"):
            run = restore(Run(base_name(name)), read_object(self.safe.own.text(name)))
            if not os.path.isdir(run.root):
                run.withheld = run.unwatched = self.shared
                run.root = self.root
            if run.root == self.root:
                self.ledger.runs.setdefault(run.id, run)

    def suffix(self) -> str:
        """What keeps two clones from choosing one ID. It starts with a letter, to stand apart from the number."""
        alphabet, chance = "abcdefghijklmnopqrstuvwxyz0123456789", os.urandom(4 if self.shared else 0)
        return "".join(alphabet[byte % (36 if place else 26)] for place, byte in enumerate(chance))

    def create_log(self, cadence: str, closed: bool = False) -> str:
        """Take the next run ID. Each log says how many note runs came before it, so decay can leave them out."""
        ledger, now = self.ledger, iso_time(self.now)
        number, suffix = ledger.count + 1, self.suffix()
        while self.log(f"R{number:03}{suffix}"):
            number += 1
        run = f"R{number:03}{suffix}"
        records = [Record({"notes": str(ledger.notes)})] if ledger.notes else []
        if self.position.render():
            records.append(Record({"began": self.position.render()}))
        if closed:
            records.append(Record({"closed": f"{run} {now}"}))
        started = {} if cadence == "note" else {"current_run_id": run, "last_started_at": now}
        self.save_state(run_count=number, **started)
        header = f"# Run {run} | {now} | {cadence}\n"
        self.safe.append(log_path(run), header + render_records(records), self.away)
        del self.logs[run]
        ledger.count = number
        if cadence == "note":
            ledger.notes += 1
            ledger.recent_notes = [*ledger.recent_notes, run][-RECENT_NOTES:]
        else:
            ledger.recent = [*ledger.recent, run][-RECENT_RUNS:]
        return run

    def newest_stash(self) -> str:
        return self.git.resolve("refs/stash") if self.git and self.shared else ""

    def record(self, run: str, *records: Record) -> None:
        """Append to a log. While a stash holds a part of it, writing in the work tree would make `stash pop` fail."""
        path, known = log_path(run), self.ledger.runs.get(run)
        withheld = self.away
        if known and not known.withheld and not self.safe.is_behind(path):
            known.stash = self.newest_stash()
        elif known:
            withheld = withheld or known.withheld or known.stash != self.newest_stash()
        text = seal_for(self.safe.text(path)) + render_records(records)
        self.safe.append(path, text, withheld)
        self.logs.pop(run, None)
        if known:
            known.heard, known.size = self.now, len(self.safe.text(path))
        else:
            self.index.rows += record_rows(records, path)
            if number_of(run) < self.ledger.count:
                self.ledger.new_epoch()

    def next_id(self, run: str, letter: str = "E") -> str:
        """An ID that nothing has taken: not a hand append, a hand-made headline, or the log on another branch."""
        known = self.ledger.runs.get(run) if letter == "E" else None
        ids = {record.id for record in self.records(run, "id", "capture")}
        if run[1:].lstrip("0").encode() in self.hot_bytes():  # mostly not, and then it need not be parsed
            ids |= self.hot().ids()
        taken = [serial_of(id) for id in ids if id.startswith(f"{run}-{letter}")]
        serial = max(known.serial if known else 0, *taken, 0) + 1
        if known:
            known.serial = serial
        return f"{run}-{letter}{serial:02}"

    def moment_in(self, run: str) -> dict[str, str]:
        """The fields that date and place a record, as far as its run's start does not."""
        log = self.log(run) or Log(run, "")
        start = number_of(run) - log.header.notes_before - log.is_note
        position = self.position.render()
        return {
            "at": iso_time(self.now) if self.now != log.started else "",
            "after": str(self.ledger.clock) if self.ledger.clock > start else "",
            "on": position if position != log.last("began").value else "",
        }

    # ---- Age

    def run_start(self, run: str) -> float:
        """When a run started, or 0 if nothing says. Its log may be gone, or from before a migration."""
        log, dates = self.log(run), self.state.get("run_dates")
        if log and log.started:
            return log.started
        dated = parse_time(str(dates.get(run))) if isinstance(dates, dict) else None
        return dated or read_header(self.files.text(MIGRATED, 200)).started

    def origin(self, id: str, last: str = "") -> Origin:
        """From the logs of the entry's own run and of the one in which it `last` mattered. A hot line's is cached."""
        origin = self.ledger.origins.get(id) or Origin()
        last = last or origin.last or run_of(id)
        if origin.last == last:
            return origin
        origin.last = last
        for run in dict.fromkeys([run_of(id), last]):
            log = self.log(run) or Log(run, "")
            records = [record for record in log.all("id", *USES) if record.id == id]
            times = [parse_time(record.get("at")) or log.started for record in records]
            clocks = [int(record.get("after")) for record in records if record.get("after").isdecimal()]
            origin.used = max(origin.used, *times or [self.run_start(run)])
            origin.clock = max(origin.clock, number_of(run) - log.header.notes_before - log.is_note, *clocks)
            if run == run_of(id) and records and records[0].kind == "id":
                origin.written = times[0]
                origin.position = records[0].get("on") or log.last("began").value
                origin.ended = log.last("ended").value
                origin.anchors = records[0].get("anchors")
                origin.supersedes = records[0].get("supersedes")
        return origin

    def origin_of(self, entry: Entry) -> Origin:
        origin = self.ledger.origins[entry.id] = self.origin(entry.id, entry.last)
        return origin

    def decays(self, hot: Hot) -> list[Decay]:
        found, today = [], local_date(self.now)
        for entry in hot.entries(2):
            origin = self.origin_of(entry)
            days = days_between(origin.used or self.now, self.now)
            found.append(Decay(entry, days, max(0, self.ledger.clock - origin.clock), self.settings, today))
        return found

    # ---- The hot file

    def hot_bytes(self) -> bytes:
        if self.away:
            return read_bytes(self.safe.twin(HOT)) or b""
        return self.files.read(HOT, MAX_HOT + 1) or b""

    def hot(self, to_change: bool = False) -> Hot:
        """The hot file as it is now. It is parsed again only if its bytes have changed."""
        data = self.hot_bytes()
        if self.hot_read != data:
            self.hot_read, self.hot_parsed = data, Hot(decode(data))
        hot = self.hot_parsed
        if self.away:
            hot.fault = Problem(HOT, 1, "is shared, and not on this branch", "merge it in, or run `init --shared`")
        if to_change and hot.fault:
            raise Refusal(f"{hot.fault}.")
        return hot

    def withheld(self) -> list[Entry]:
        """The lines of this machine's earlier private store, as long as nothing has retired or shared them."""
        text = self.safe.own.text(WITHHELD)
        if not text:
            return []
        shared = self.hot().ids()
        return [entry for entry in Hot(text).entries() if entry.id not in shared]

    def is_withheld(self, id: str) -> bool:
        """Whether an entry belongs to this machine's earlier private store."""
        path = log_path(run_of(id))
        private = was_private(path) or run_of(id).endswith(self.safe.suffix)
        return private and bool(self.safe.own.stamp(WITHHELD)) and not self.files.stamp(path)

    def hot_entries(self) -> list[Entry]:
        return self.hot().entries() + self.withheld()

    def edit(self, run: str, change: Callable[[Hot], object]) -> list[Archived]:
        """Apply `change` to the hot file, and return what left it. Editors take no lock, so it may run again."""
        archived: set[str] = set()
        for _ in range(20):
            hot, old = self.hot(to_change=True), self.hot_read
            self.hot_read, self.hot_parsed = b"", Hot("")  # `hot` is about to differ from the file
            change(hot)
            result = hot if hot.render() == hot.text else hot.rewritten()
            left, hot.leaving = hot.leaving, []
            self.archive([line for line in left if line.entry.verbatim() not in archived], run)
            archived.update(line.entry.verbatim() for line in left)
            new = encode(result.text, like=old)
            if result is hot or self.replace_hot(old, new):
                self.hot_read, self.hot_parsed = new, result
                return left
        raise Refusal(f"{HOT} keeps changing while the engine writes it. Stop whatever is saving it, and try again.")

    def replace_hot(self, old: bytes, new: bytes) -> bool:
        def unchanged() -> bool:
            if self.hot_bytes() != old:
                return False
            if old:
                self.files.back_up(HOT, self.now)
            return True

        if not replace(self.files.path(HOT), new, ready=unchanged):
            return False
        self.remember_hot(new)
        return True

    def remember_hot(self, data: bytes) -> None:
        with suppress(Refusal):  # an older copy only means that a line may be archived twice
            replace(self.files.path(LAST_SEEN), data, sync=False)

    def notice_hand_edits(self) -> None:
        """Archive what vanished by hand, and restore an emptied file. In a shared store, a checkout looks the same."""
        current, seen = self.hot_bytes(), b""
        with suppress(*TROUBLES):
            seen = self.files.read(LAST_SEEN) or b""
        if current == seen != b"" or self.hot().fault:
            return
        if not self.hot().text.strip():
            restorable = bool(seen.strip()) and not self.shared
            if self.replace_hot(current, seen if restorable else HOT_TEMPLATE.encode()) and restorable:
                self.ledger.notices.append(f"{HOT} was missing or empty, and has been restored from its last copy.")
        elif not self.shared:
            self.archive_missing(Hot(decode(seen)))
            self.remember_hot(current)

    def archive_missing(self, seen: Hot) -> None:
        """After a kill in mid-rewrite the last-seen copy is behind, and what left is in the archive already."""
        missing = seen.ids() - self.hot().ids()
        archived = self.archived(missing, since=self.now - 31 * DAY)
        gone = []
        for entry in seen.entries():
            wordings = [line.entry.text for line in retirements(entry, archived)]
            if entry.id in missing and mask(entry.text, entry.guess) not in wordings:
                gone.append(entry)
        self.archive([Archived(entry, "removed-by-hand") for entry in gone], self.latest)
        if core := " ".join(entry.id for entry in gone if entry.tier == 1):
            self.ledger.notices.append(f"Deleted from Tier 1 by hand, so archived: {core}. `mark core` restores.")

    # ---- The archive and the inbox

    def masked(self, text: str, guess: bool = True) -> str:
        """A person's text, masked for the archive. Masking can err, so what it guessed at stays in the backups."""
        result = mask(text, guess)
        if result != mask_keys(text):
            self.files.append(UNMASKED, mask_keys(text).rstrip("\n") + "\n")
            self.safe.keep(UNMASKED)
        return result

    def archives(self) -> list[str]:
        return [name for name in self.safe.names(ARCHIVE) if name != RULINGS]

    def read_archive(self, name: str) -> list[Archived]:
        return read_archive(self.safe.text(name), name)[0]

    def archive(self, lines: list[Archived], run: str) -> None:
        if not lines:
            return
        path = f"{ARCHIVE}/{iso_date(self.now)[:7]}.md"
        private = Hot(self.safe.own.text(WITHHELD))
        texts = {True: "", False: ""}  # by whether they are withheld
        for line in lines:
            line.run, line.date = run, iso_date(self.now)
            own = private.find(line.entry.id)
            texts[bool(own)] += self.masked(line.render(), line.entry.guess)
            if own:
                private.retire(own, line.reason)
            self.index.rows += entry_row(line.entry, "arc", path)
            if known := self.ledger.runs.get(run_of(line.entry.id)):  # a hand-made headline has no log record
                known.serial = max(known.serial, serial_of(line.entry.id))
        for withheld, text in texts.items():
            if text:
                self.safe.append(path, text, withheld or self.away)
        if private.leaving:
            self.safe.own.write(WITHHELD, private.render())

    def archived(self, ids: Collection[str], since: float = 0.0) -> list[Archived]:
        """The archive's lines for these IDs, oldest first. Only files that mention one are parsed."""
        if not ids:
            return []
        found = []
        first = f"{ARCHIVE}/{iso_date(since)[:7]}"
        for name in self.archives():
            text = self.safe.text(name) if name >= first else ""
            if any(id in text for id in ids):
                found += [line for line in self.read_archive(name) if line.entry.id in ids]
        return found

    def all_entries(self) -> list[Entry]:
        archived = [line.entry for name in self.archives() for line in self.read_archive(name)]
        return self.hot().entries() + archived

    def journaled(self, id: str) -> Fact:
        """An entry's or capture's full record, if a log has one."""
        for run in (run_of(id), log_name(MIGRATED)):
            for record in self.records(run, "id", "capture"):
                if record.id == id:
                    return Fact(id, record, path=log_path(run))
        return Fact(id)

    def fact(self, id: str) -> Fact:
        """What the files say of an ID, without the search cache, and so without its uses."""
        fact = self.journaled(id)
        fact.hot = next((entry for entry in self.hot_entries() if entry.id == id), None)
        fact.archived = [] if fact.hot else self.archived([id])
        return fact

    def resolves(self, id: str) -> bool:
        return bool(self.log(id) if kind_of(id) == "run" else id and self.fact(id).wordings)

    def notes(self, folder: str) -> list[str]:
        return self.safe.names(folder, deep=True)

    def consume(self, note: str) -> None:
        """Move an inbox note to the archive, masked, under a name that its content makes unique."""
        for source in self.notes(INBOX):
            if presentable(source) != presentable(note):
                continue
            holder = self.files if self.files.stamp(source) else self.safe.own
            data = holder.read(source) or b""
            prefix = f"{CONSUMED}/{iso_date(self.now)}-{fingerprint(data)}-"
            name = prefix + base_name(source)[-100:]
            if b"\0" not in data:
                data = encode(self.masked(decode(data)), like=data)
            replace(holder.path(name), data)
            self.safe.keep(name)
            holder.remove(source)


# ---- What git does to a store

BIMRI_IGNORE = ".bimri/.gitignore"


def is_astray(store: Store) -> bool:
    """Whether git has cleaned a private store away, or has brought a shared one in its place."""
    vanished = not store.state and not store.files.stamp(LOGS)
    return store.safe.mode == "private" and store.safe.is_home and (store.shared or vanished)


def move_safe_into_git(store: Store, git: Git) -> None:
    """A store that is older than its repository has had its safe in the work tree."""
    with suppress(OSError):
        os.makedirs(os.path.dirname(git.safe_for(store.root)), exist_ok=True)
        os.rename(store.safe.own.root, git.safe_for(store.root))
        store.load()


def follow_git(store: Store) -> None:
    if store.git and store.safe.own.root == os.path.join(store.root, LOCAL_SAFE):
        move_safe_into_git(store, store.git)
    if not store.git or not is_astray(store):
        return
    safe = store.safe
    if not store.shared:
        store.git.exclude(store.root, True)  # the rule that hid it may have gone too
        safe.postpone("restore", safe.own.names(".bimri", deep=True))
        safe.put_back(HOT)
        safe.put_back(STATE)
        notice = f"The memory had vanished, and is restored. To start afresh, also delete {safe.own.root}"
    elif store.is_tracked(STATE):
        notice = set_aside(store, store.git)
    else:  # its owner has shared it by hand
        notice = ""
        end_privacy(store)
    store.load()
    store.ledger.epoch = ""
    store.ledger.notices += filter(None, [notice])
    work_off_backlog(store, BACKLOG_STEP)


def colliding_ids(store: Store, tracked: set[str]) -> list[str]:
    """The runs and patterns of the private store whose IDs the shared one uses for something else."""
    own = store.safe.own
    taken = []
    for name in tracked.intersection(own.names(LOGS)):
        if was_private(name) and not own.text(name).startswith(store.files.text(name)):
            taken.append(log_name(name))
    for pattern in Hot(own.text(SAFE_HOT)).entries(3):
        namesakes = [entry for entry in store.all_entries() if entry.id == pattern.id]
        if any(entry.text != pattern.text for entry in namesakes):
            taken.append(pattern.id)
    return taken


def set_aside(store: Store, git: Git) -> str:
    """Keep this machine's private store, in the safe alone, beside the shared one that a pull has brought."""
    tree, own = store.files, store.safe.own
    private = Safe(tree, own.root, shared=False, is_home=True, active=True)
    tracked = set(git.files(store.root, "--", ".bimri") or ())
    left = [name for name in stored_names(tree) if tracked and name not in tracked]
    for name in left:
        if not name.startswith(LOGS) or was_private(name):
            private.secure(name)
    taken = colliding_ids(store, tracked)
    suffix = store.safe.suffix

    def with_suffix(found: re.Match[str]) -> str:
        return found[0] + suffix if found[0] in taken else found[0]

    def renamed(text: str) -> str:
        return re.sub(r"\b[RP]\d+\b", with_suffix, text)

    for name in stored_names(own):
        if renamed(name) == name or not own.stamp(renamed(name)):
            own.write(renamed(name), renamed(own.text(name)))
    own.write(WITHHELD, own.text(WITHHELD) + renamed(own.text(SAFE_HOT)))
    settings = read_object(own.text(STATE))
    kept = {name: value for name, value in settings.items() if name in ("cadence_class", "reminders")}
    store.save_machine_settings({**kept, "capture": False})
    for run in list(store.ledger.runs.values()):
        store.unregister(run.id)
        run.id, run.withheld = renamed(run.id), True
        store.register(run)
    for name in left:
        if own.stamp(name) and own.text(name) == renamed(tree.text(name)):
            tree.remove(name)
    for name in [*map(log_path, taken), STATE]:
        own.remove(name)
    tree.remove(LEDGER)
    show_to_git(store)
    renames = f" Where IDs collide, yours now end in {suffix}, as in {taken[0]}{suffix}." if taken else ""
    return f"A shared memory has arrived. Your private one stays here, out of git until `init --shared`.{renames}"


def stored_names(files: Folder) -> list[str]:
    return files.names(LOGS) + files.names(ARCHIVE, deep=True) + files.names(INBOX, deep=True)


def show_to_git(store: Store) -> None:
    store.files.remove(BIMRI_IGNORE)
    if store.git:
        store.git.exclude(store.root, False)
        store.safe.own.write("mode", "shared")
    store.safe.postpone("withdraw", filter(was_private, store.files.names(LOGS)))


def end_privacy(store: Store) -> None:
    """The private store has become the shared one, so of all that the safe held only the logs stay there."""
    own = store.safe.own
    for name in [STATE, *own.names(ARCHIVE, deep=True), *own.names(INBOX, deep=True)]:
        own.remove(name)
    show_to_git(store)


def begin_safe(store: Store, git: Git) -> None:
    """Plan the first copy. Of a shared store, only logs that no remote has yet are at risk."""
    safe = store.safe
    if store.shared:
        question = "log --format= --name-only --relative HEAD --not --remotes --".split()
        unpushed = git.ask(*question, LOGS, folder=store.root) or ""
        uncommitted = git.files(store.root, "-mo", "--", LOGS) or []
        at_risk = uncommitted + unpushed.split()
        safe.postpone("keep", [name for name in at_risk if not was_private(name)])
        show_to_git(store)
    else:
        safe.own.write("mode", "private")
        safe.postpone("keep", sorted(stored_names(store.files), reverse=True))
    safe.mode = safe.own.text("mode")


def mirror_inbox(store: Store) -> None:
    """A note that its owner has deleted leaves the safe too, unless it may yet be restored from there."""
    safe = store.safe
    notes = store.files.names(INBOX, deep=True)
    for name in notes:
        safe.keep(name)
    if not store.files.stamp(BACKLOG):
        for name in set(safe.own.names(INBOX, deep=True)) - set(notes):
            safe.own.remove(name)


def hide_from_pulls(store: Store, git: Git) -> None:
    """A pull that brings a shared store also drops the project's rule that hid the private one."""
    exposed = not store.files.stamp(BIMRI_IGNORE) and "[remote " in git.read(git.common, "config")
    if exposed and f"\n/{HOT}" in store.files.text(".gitignore"):
        store.files.write(BIMRI_IGNORE, "*\n", sync=False)


def tend_safe(store: Store, seconds: float) -> None:
    """After each write: keep what people change by hand, and take a step through the backlog."""
    safe, git = store.safe, store.git
    safe.postpone("keep", store.unkept)
    store.unkept = []
    mode = "shared" if store.shared else "private"
    with suppress(*TROUBLES):
        if git and safe.is_home and safe.mode != mode and store.state:
            begin_safe(store, git)
        if git and not store.away:
            safe.keep(HOT)
            safe.keep(STATE)
        if git and not store.shared:
            mirror_inbox(store)
            hide_from_pulls(store, git)
    with suppress(*TROUBLES):
        work_off_backlog(store, seconds)


def scrub_copies(store: Store, name: str, clean: Callable[[str], str]) -> bool:
    """Rewrite a file, in the work tree and in the safe. The one exception to append-only."""
    changed = False
    for files in (store.files, store.safe.own):
        text = files.text(name)
        if clean(text) != text:
            replace(files.path(name), encode(clean(text), like=files.read(name, 3) or b""))
            store.ledger.new_epoch()
            store.ledger.index_stale = changed = True
    return changed


def work_off_backlog(store: Store, seconds: float) -> None:
    """Work that grows with the store is done in bounded steps, from the end of a list."""
    lines = store.files.text(BACKLOG).split("\n")[:-1]
    if not lines:
        return
    safe = store.safe
    tasks: dict[str, Callable[[str], object]] = {
        "keep": lambda name: safe.secure(name) if safe.keeps(name) else None,
        "restore": safe.put_back,
        "withdraw": safe.withdraw_captures,
        "scrub": lambda name: scrub_copies(store, name, store.rulings.scrub_file),
    }
    for line in within(seconds, reversed(lines[:])):
        task, _, name = line.partition(" ")
        try:
            if task in tasks and name.startswith((".bimri/", HOT)) and ".." not in name.split("/"):
                tasks[task](name)
        except TROUBLES:
            if task == "restore" or os.access(os.path.join(store.root, name), os.R_OK | os.W_OK):
                break  # the fault is not this file's, so it would be the same for the rest
        lines.pop()
    if lines:
        os.truncate(store.files.path(BACKLOG), len(encode("\n".join(lines))) + 1)
    else:
        store.files.remove(BACKLOG)


# ======================================================================================================================
# Runs: owners, liveness; open, join, close, recover
# ======================================================================================================================

# ---- Processes. A probe gives None for one that is gone, and OSError if it cannot tell.

SHELLS = frozenset("sh bash zsh dash ash ksh fish busybox cmd powershell pwsh".split())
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
        redirector = sys.prefix != sys.base_prefix and image.value.lower() == sys.executable.lower()  # a venv's python
        name = "py" if redirector else os.path.basename(image.value).lower().removesuffix(".exe")
        if status.value != 259:  # STILL_ACTIVE
            return None
        return Process(f"{pid}@{times[0].value}", name, basic[5])

else:

    def probe(pid: int) -> Process | None:
        try:
            os.kill(pid, 0)
        except (ProcessLookupError, OverflowError):
            return None
        except PermissionError:
            pass  # it exists, and is someone else's
        return probe_proc(pid) if os.path.exists("/proc/self/stat") else probe_ps(pid)


def ancestry(pid: int, most: int = 32) -> list[Process]:
    found: list[Process] = []
    with suppress(OSError):
        while pid > 0 and len(found) < most and (process := probe(pid)):
            found.append(process)
            pid = process.parent
    return found


@cache
def pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""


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

    `run` holds a lock for as long as it lives, and that can be seen from any container.
    """
    if store.files.stamp(beacon := f"{LOCAL}/{run.id}.lock"):
        try:
            with locked(store.files.path(beacon), 0):
                return "dead" if on_this_machine(run) else "unknown"
        except Refusal:
            return "alive"
    pid = run.owner.partition("@")[0]
    if not pid.isdecimal() or not among_our_processes(run):
        return "unknown"
    try:
        process = probe(int(pid))
    except OSError:
        return "unknown"
    if process and process.id == run.owner:
        return "alive"
    return "dead" if run.mortal else "unknown"


SESSION_VARIABLES = ("CLAUDE_CODE_SESSION_ID", "CODEX_SESSION_ID", "CODEX_THREAD_ID", "COPILOT_AGENT_SESSION_ID")


class Caller:
    """Who is asking: an agent or person, a hook, the `run` wrapper, or the MCP server."""

    def __init__(self, role: str = "agent", run: str = "", session: str = "", client: str = "claude") -> None:
        self.role, self.run, self.client = role, run, client
        self.named = bool(session)
        self.sessions = [session] if session else list(filter(None, map(os.environ.get, SESSION_VARIABLES)))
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
        pid = os.environ.get("CLAUDE_PID", "") if self.client == "claude" else ""
        return (ancestry(int(pid), 1) or [Process()])[0] if pid.isdecimal() else Process()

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
        above = [process for process in self.lineage[1:] if process.name not in LAUNCHERS]
        if self.role == "hook" and above and above[0].name in SHELLS:
            del above[0]
        return above[0] if above and above[0].name not in IMMORTALS else Process()


# ---- What hooks note of a conversation


@dataclass
class Word:
    kind: str = ""  # start, run, prompt, tool, edit, stop, outcome, end; or of a context: reset, shown, wrote
    agent: str = ""  # a subagent has a context of its own
    items: list[str] = []
    size: int = 0
    writer: int = 0


class Session:
    """One conversation's file of words. Appends take no lock, so a hook can always leave word."""

    def __init__(self, store: Store, key: str) -> None:
        self.files = store.files
        self.name = f"{SESSIONS}/{fingerprint(key)}{fingerprint(key[::-1])}"

    def words(self) -> list[Word]:
        lines = self.files.text(self.name).split("\n")[:-1]
        return [restore(Word(), read_object(line)) for line in lines]

    def add(self, word: Word) -> None:
        word.writer = os.getpid()
        with suppress(*TROUBLES):
            self.files.append(self.name, json.dumps(vars(word)) + "\n", sync=False)

    def claim(self, word: Word, default: Sequence[str] = ()) -> list[str]:
        """Add a word, and return those of its items that no other hook has had since the context was last reset."""
        self.add(word)
        words = self.context(word.agent)
        ours = [place for place, other in enumerate(words) if vars(other) == vars(word)]
        if not ours:  # it cannot be written
            return list(default)
        taken = {item for other in words[: ours[-1]] if other.kind != "wrote" for item in other.items}
        return [item for item in word.items if item not in taken]

    def context(self, agent: str) -> list[Word]:
        words = [word for word in self.words() if word.agent == agent]
        return list(takewhile(lambda word: word.kind != "reset", reversed(words)))[::-1]

    def course(self, *kinds: str) -> list[str]:
        """What has happened in the conversation, in order."""
        wanted = kinds or ("start", "prompt", "tool", "edit", "stop", "outcome", "end")
        return [word.kind for word in self.words() if word.kind in wanted]


def course_of(store: Store, run: Run) -> list[str]:
    return Session(store, run.sessions[-1]).course() if run.sessions else []


def has_ended(store: Store, run: Run) -> bool:
    """Whether its session left word of a normal end, though the hook did not get to close the run."""
    return bool(run.session) and Session(store, run.session).course()[-1:] == ["end"]


# ---- Finding a run


def run_by_name(runs: Sequence[Run], caller: Caller) -> Run | None:
    """The open run that the caller names, by flag, session key or BIMRI_RUN."""
    if caller.run:
        return next((run for run in runs if run.id == caller.run), None)
    keyed = [run for run in runs if caller.session and caller.session in (run.session, *run.guests)]
    named = keyed or [run for run in runs if run.id == os.environ.get("BIMRI_RUN")]
    if named and not caller.named and len(runs) > 1:  # a nearer client has hooks, and no variable of its own
        hooked = nearest_runs([run for run in runs if run.opener == "hook" or run is named[0]], caller)
        if hooked and named[0] not in hooked:
            return hooked[-1]
    return named[0] if named else None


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
    return run.opener == "wrapper" or run.opener == "agent" and bool(PERIODS.get(run.cadence))


def runs_by_owner(runs: Sequence[Run], caller: Caller) -> list[Run]:
    """Two session keys never share a run. A sandbox hides the owner, so there it is the job that nobody has joined."""
    runs = [run for run in runs if not (caller.session and run.session)]
    owned = nearest_runs(runs, caller)
    if owned or not caller.sandboxed:
        return owned
    return [run for run in runs if is_job(run) and run.shell and not run.guests and on_this_machine(run)]


def open_runs(store: Store) -> list[Run]:
    """This machine's open runs, forgetting those that were closed behind the ledger's back."""
    for id in list(store.ledger.runs):
        log = store.log(id)
        if log.closed if log else not store.shared:  # in a shared store the log may be on another branch
            store.unregister(id)
            store.ledger.index_stale = True
    return [run for run in store.ledger.runs.values() if store.log(run.id)]


def find_run(store: Store, caller: Caller) -> Run | None:
    """The caller's open run. Where two would fit there is none: it is never simply the newest."""
    if caller.run and not store.log(caller.run):
        raise Refusal(f"there is no run {caller.run}. `status` lists the open ones.")
    run = run_by_name(list(store.ledger.runs.values()), caller)
    if run and store.is_open(run.id):  # the usual case, which reads one log
        return run
    runs = open_runs(store)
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
    heard = [word for word in session.words() if word.kind in ("start", "run", "end")]
    in_a_client = not caller.named and (caller.claude.id or is_users_engine())
    if not (heard[-1].kind == "start" if heard else in_a_client):
        return None
    run = open_run(store, caller)
    run.opener = "hook"
    run.unwatched = not heard
    run.transcripts = list(filter(None, heard[-1].items)) if heard else []
    store.register(run)
    session.add(Word("run"))
    return run


def own_log(store: Store, caller: Caller) -> str:
    """The log that the caller may write to, if any. A shared store's other logs belong to other machines."""
    if run := find_run(store, caller) or open_missed_run(store, caller):
        record_waiting(store, run)
        return run.id
    return "" if store.shared else caller.run


def writing_run(store: Store, caller: Caller) -> str:
    """The log for this command's writes: the caller's own, or else a new note run."""
    caller.writes_to = caller.writes_to or own_log(store, caller) or store.create_log("note", closed=True)
    return caller.writes_to


def note_use(store: Store, run: str, kind: str, id: str) -> bool:
    """Record a use or a result, once per entry and run. False if this run has recorded it already."""
    ledger = store.ledger
    fields = {kind: id, **store.moment_in(run), "at": iso_time(store.now), "on": ""}
    origin = ledger.origins[id] = store.origin(id)
    origin.used, origin.clock = store.now, ledger.clock
    if id in ledger.recovered:
        ledger.recovered.remove(id)
    earlier = [record for record in store.records(run, kind) if record.id == id]
    if not earlier or earlier[-1].get("at")[:10] != iso_date(store.now):  # a long run's later days count for age
        store.record(run, Record(fields))
    return not earlier


def note_deed(store: Store, run: str, deed: str) -> None:
    """Show that a run has done some work, where nothing else in its log does."""
    log = store.log(run)
    if log and not log.is_note and not log.did_work:
        store.record(run, Record({"did": deed}))


def record_waiting(store: Store, run: Run) -> None:
    """Write down what `recall` noted: the IDs that it opened, and the searches that were in vain."""
    waiting, run.waiting = run.waiting, []
    opened = [id for id in waiting if kind_of(id) != "note"]
    for id in opened:
        note_use(store, run.id, "used", id)
    missed = {record.text for record in store.records(run.id, "miss")} if waiting else set()
    for search in waiting:
        if search not in opened and search[1:] not in missed:
            store.record(run.id, Record({"miss": "recall"}, search[1:]))

    def refresh(hot: Hot) -> None:
        for entry in hot.entries(2):
            if entry.id in opened:
                entry.refresh(run.id)

    if opened and not store.hot().fault:
        store.edit(run.id, refresh)


def may_close(store: Store, run: Run, caller: Caller) -> bool:
    """Whoever opened a run closes it; one who only joined leaves it open."""
    if caller.run or run.unwatched:
        return True
    if run.opener in ("wrapper", "server") or run.opener == "hook" and caller.role != "hook":
        return False
    if caller.session:
        return caller.session == run.session or not run.owner and not run.session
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
    heard = run.heard
    changed = store.files.changed(log_path(run.id))
    if changed <= store.now and len(store.safe.text(log_path(run.id))) != run.size:  # written to by hand
        heard = max(heard, changed)
    return abs(store.now - heard) > DAY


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
    if not caller.session and not run.session and run.owner == caller.owner.id and run.opener == caller.role:
        return None, [*orphans, run]
    too_late = run.terminal and store.now - run.started > 60
    return None if too_late else run, orphans


def take_ownership(run: Run, caller: Caller) -> None:
    run.host, run.seals, run.owner = this_host(), seals_for(this_host()), caller.owner.id


def open_run(store: Store, caller: Caller, note: bool = False) -> Run:
    cadence = "note" if note else store.settings.cadence_class
    run = Run(store.create_log(cadence), cadence, store.now, store.now)
    take_ownership(run, caller)
    run.opener, run.session, run.root = caller.role, caller.session, store.root
    run.terminal = caller.role == "agent" and os.isatty(0)
    run.shell = caller.owner.name in SHELLS
    cron_line = bool(PERIODS.get(cadence)) and not caller.sandboxed
    run.mortal = caller.role != "agent" or bool(caller.claude.id) or cron_line
    run.size, run.stash = len(store.safe.text(log_path(run.id))), store.newest_stash()
    if caller.role in ("wrapper", "server"):
        caller.holding.enter_context(locked(store.files.path(f"{LOCAL}/{run.id}.lock"), 1))
    store.register(run)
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


def carry_out_rulings(store: Store) -> None:
    """A merge can bring back what was redacted or forgotten, and bring another clone's rulings."""
    rulings, ledger = store.rulings, store.ledger
    names = [HOT, SAFE_HOT, LAST_SEEN, *map(log_path, ledger.recent + ledger.recent_notes)]
    later = store.archives()[-2:]
    if ledger.erasures != len(rulings.erasures):
        names += [WITHHELD, *store.files.names(BACKUPS)]
        later = sorted({*stored_names(store.files), *stored_names(store.safe.own)})
        store.files.remove(CATALOG)
        store.files.remove(INDEX)
    for name in names:
        scrub_copies(store, name, rulings.scrub_file)
    store.safe.postpone("scrub", later)
    ledger.erasures = len(rulings.erasures)
    store.logs.clear()


def archive_spent(store: Store, hot: Hot) -> None:
    """Nothing is archived for decay while a setting is in doubt."""
    for entry in hot.entries():
        if entry.status == "closed":
            hot.retire(entry, "status:closed")
    if store.problems or store.settings.maintenance_mode == "ask":
        return
    for decay in store.decays(hot):
        if decay.spent:
            hot.retire(decay.entry, f"decayed:{decay.weight}")


def upkeep(store: Store, run: str, decay: bool) -> list[Archived]:
    """The safe pass over hot memory: repair a merge, archive what is closed or spent, and hold the three caps."""
    settings, ledger = store.settings, store.ledger
    repair = store.shared and ledger.merged

    def journaled(id: str) -> str:
        return clip(store.journaled(id).text, MAX_HEADLINE)

    def tidy(hot: Hot) -> None:
        if repair:
            ledger.disputes.update(repair_merge(hot, store.archived(hot.ids()), journaled))
        if decay:
            archive_spent(store, hot)
        fit_tier1(hot, settings, run)
        if hot.size(2) > settings.tier2_hard:
            fit_tier2(hot, store.decays(hot), settings, ledger.recovered)
        fit_tier3(hot, settings)

    erasures = len(store.rulings.erasures) if store.shared else 0
    if erasures and (repair or erasures != ledger.erasures):
        carry_out_rulings(store)
    if store.hot().fault:
        return []
    left = store.edit(run, tidy)
    present = store.hot().ids()
    ledger.merged = False
    ledger.origins = {id: origin for id, origin in ledger.origins.items() if id in present}
    ledger.recovered = [id for id in ledger.recovered if id in present]
    for entry in store.hot().entries(1)[:MAX_SHOWN]:  # so that the next brief need not read their logs
        store.origin_of(entry)
    return left


def headline(record: Record, path: str, run: str, status: str = "active", text: str = "") -> Entry:
    """The Tier 2 line for a journaled entry."""
    words = clip(mask(text or record.text, record.guess), MAX_HEADLINE)
    entry = Entry(record.id, 2, words, status, record.importance)
    entry.last, entry.pointer = run, path
    entry.tags = split_list(mask(record.get("tags")))
    for name in ("key", "type", "about", "masking"):
        if record.get(name):
            entry.set(name, record.get(name))
    return entry


def recover(store: Store, run: str) -> None:
    """Put the most important entries of runs that were cut short into Tier 2, where there is room beside live work."""
    ledger, settings = store.ledger, store.settings
    if not ledger.unrecovered or store.hot().fault:
        return
    logs = list(store.read_logs(ledger.unrecovered))
    important: dict[str, Entry] = {}
    for log in logs:
        for record in log.entries:
            if record.importance >= 4 and record.text and not {"key", "blocked", "repeats"} & set(record.fields):
                important.setdefault(record.id, headline(record, log_path(log.run), run, "watch"))
    archived = store.archived(important, min((log.started for log in logs), default=0))
    known = store.hot().ids() | {line.entry.id for line in archived}
    lines = [entry for entry in important.values() if entry.id not in known]
    lines.sort(key=lambda entry: entry.importance)

    def lift(hot: Hot) -> None:
        for entry in reversed(lines[-RECOVERED_LINES:]):
            older = [line for line in hot.entries(2) if line.id in ledger.recovered and line not in lines]
            if older and hot.size(2) >= settings.tier2_max:
                hot.retire(older[0], "cap:tier2")
            if hot.size(2) < settings.tier2_hard:
                hot.add(entry)
                ledger.recovered.append(entry.id)

    if lines:
        store.edit(run, lift)
    ledger.unrecovered = []


def worked_after_outcome(course: list[str]) -> bool:
    """Whether a file was edited after the agent's last outcome, or a later turn was left open."""
    if "outcome" not in course:
        return False
    latest_first = list(takewhile(lambda kind: kind != "outcome", reversed(course)))
    open_turn = "prompt" in takewhile(lambda kind: kind != "stop", latest_first)
    return open_turn or "edit" in latest_first


def overrules(store: Store, run: Run, log: Log, ending: Ending) -> bool:
    """An outcome covers what came before it. If work went on and the run was then cut short, that counts instead."""
    if log.stamped:
        return True
    went_on = log.went_on or worked_after_outcome(course_of(store, run))
    return went_on and ending.seen and ending.outcome in FAILURES and log.outcome not in FAILURES


def closing_records(store: Store, run: Run, log: Log, ending: Ending, by: str, done: Iterable[str]) -> list[Record]:
    records = []
    if run.id == by and store.position.render():
        records.append(Record({"ended": store.position.render(), "done": ",".join(done)}))
    newest = store.ledger.count - (run.id != by and number_of(by) == store.ledger.count)
    if newest > number_of(run.id):
        records.append(Record({"latest": f"R{newest:03}"}))
    if ending.cause:
        records.append(Record({"cause": ending.outcome}, store.rulings.scrub(ending.cause)))
    if log.stamped:
        records.append(Record({"outcome": ending.outcome}, f"{ending.why}, stamped by {by}"))
    elif overrules(store, run, log, ending):  # worded as the agent's own, since that would beat a stamp
        records.append(Record({"outcome": ending.outcome}, f"work went on after {log.outcome}, and {ending.why}"))
    closing = f"{by} {iso_time(store.now)}"
    return [*records, Record({"closed": closing if run.id == by else f"{closing} auto"})]


def end_run(store: Store, run: Run, ending: Ending, by: str, done: Iterable[str] = ()) -> None:
    """Close a run. What must be recovered is noted first, so that no kill in between can lose it."""
    ledger = store.ledger
    record_waiting(store, run)
    if "edit" in course_of(store, run):
        note_deed(store, run.id, "edit")
    log = store.log(run.id) or Log(run.id, "")
    outcome = ending.outcome if overrules(store, run, log, ending) else log.outcome
    died = run.id != by and ending.outcome in FAILURES
    important = any(record.importance >= 4 for record in log.entries)
    if important and not log.is_note and (outcome == "overflow" or died and outcome != "success"):
        ledger.unrecovered.append(run.id)
        store.files.write(LEDGER, ledger.render(), sync=False)
    store.record(run.id, *closing_records(store, run, log, ending, by, done))
    store.unregister(run.id)
    store.index.rows += record_rows(log.records, log_path(run.id))
    for record in log.entries:
        if record.id in ledger.origins:
            ledger.origins[record.id].last = ""
    if not log.is_note:
        ledger.take_ending(store.log(run.id) or log)
        ledger.worked += log.did_work


def ending_of(store: Store, run: Run, status: int | None = None, orphan: bool = False) -> Ending:
    """In a conversation that has had a normal end of turn, a prompt without one shows that it was cut off."""
    course = course_of(store, run)
    turns = [kind for kind in course if kind in ("prompt", "stop")]
    unwatched = run.unwatched and not {"prompt", "tool", "edit", "stop"}.intersection(course)  # no hook has come here
    finished = run.finished or not run.mid_turn and (course[-1:] == ["end"] or unwatched)
    if orphan and not run.shown and not has_ended(store, run) and not unwatched:
        ending = Ending("overflow", "the run ended without closing")
    else:
        cut_off = turns[-1:] == ["prompt"] and "stop" in turns
        ending = infer_ending(run.shown, status, finished and not cut_off, run.cadence)
        ending.seen = ending.seen or bool(course) and (cut_off or not finished)
    ending.cause = run.cause if ending.outcome in FAILURES else ""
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
    return words if len(words) <= CAUSE_LENGTH else "…" + words[1 - CAUSE_LENGTH :]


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
            subprocess.Popen(["cat"], stdin=errors, stdout=2, start_new_session=True)


def supervise(command: list[str], environment: dict[str, str], timeout: float | None) -> Exit:
    """Run the agent to its end.

    At a terminal, with no timeout, it stays in our process group: it keeps its terminal, and gets Ctrl-C from there.
    """
    import shutil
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
    program = [shutil.which(command[0]) or command[0], *command[1:]]  # finds claude.cmd on Windows
    errors = None if os.isatty(2) else subprocess.PIPE
    try:
        agent = subprocess.Popen(program, env=environment, stderr=errors, start_new_session=group)
    except OSError as error:
        cause = f"cannot start {command[0]}: {error.strerror}"
        warn(f"{cause}. Check its name and PATH.")
        return Exit(127 if isinstance(error, FileNotFoundError) else 126, False, cause)
    if received:  # while the agent was being started
        forward(received[0])
    with passing_on(agent.stderr) as tail:
        ended = await_agent(agent, timeout, group)
    ended.cut_short |= bool(received)
    ended.cause = "; ".join(filter(None, [ended.cause, last_words(decode(bytes(tail)))]))
    return ended


# ======================================================================================================================
# Search: the SQLite cache, and recall
# ======================================================================================================================

# A plain postings table needs no FTS5, which some Python builds lack. Raise the version when `terms` changes.
SCHEMA_VERSION = 2
SCHEMA = f"""
BEGIN;
CREATE TABLE files (id INTEGER PRIMARY KEY, path UNIQUE, stamp, size, sum, time, run, outcome);
CREATE TABLE records (doc INTEGER PRIMARY KEY, kind, id, importance, time, line, fields, text, terms);
CREATE TABLE postings (term, doc, count, length, PRIMARY KEY (term, doc)) WITHOUT ROWID;
CREATE TABLE pending (path PRIMARY KEY, priority) WITHOUT ROWID;
CREATE TABLE totals (documents, length, stamps, epoch, count, exclude);
CREATE INDEX records_by_id ON records (id);
CREATE INDEX records_by_kind ON records (kind, time);
CREATE INDEX files_by_outcome ON files (outcome, time);
CREATE INDEX pending_by_priority ON pending (priority);
INSERT INTO totals VALUES (0, 0, 0, '', 0, '[]');
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
SEARCHABLE = ("id", "capture", "run", "hot", "archived", "note")
PER_FILE = 1 << 24  # a document's number is its file's number times this, plus its place in the file
APART = 1 << 20  # records other than a log's entries are numbered from here, too far apart to be neighbours
OTHER_FILES = 1 << 34  # the numbers of logs follow their runs, and those of other files start here
STAMP_PARTS = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")
STAMP_RANGE = (1 << 40) - 87  # a prime, so that no tick of any file system's clock is a multiple of it
BATCH = 900  # values in one query, which any SQLite takes
CATALOG_STEP = 0.4  # seconds
MAX_CONTEXT = 2  # results that only their neighbours matched
SEARCH_ROWS = 15_000  # postings that a search without filters reads in full
POOL = 300  # the best matches, around which neighbours are scored


def entry_record(kind: str, entry: Entry, **more: str) -> Record:
    """A hot or archived line in the form that the cache keeps."""
    fields = {kind: entry.id, "tier": str(entry.tier), "tags": ",".join(entry.tags)}
    fields.update(more, line=entry.render())
    fields.update({name: entry.get(name) for name in ("key", "about", "masking") if entry.get(name)})
    return Record(fields, f"{entry.text} {entry.falsify}".strip(), entry.line)


def log_records(log: Log) -> list[Record]:
    """A log's records for the cache. Its outcome and loose prose become one record under the run's own ID."""
    records = []
    prose = ["" if log.stamped else log.why]
    for record in log.records:
        if record.kind in ("miss", "settled") or record.id and record.kind in ("id", "capture", "counted", *USES):
            records.append(record)
        elif record.kind in ("prose", "id", "cause"):
            prose.append(record.text)
        if "supersedes" in record.fields:
            records += [Record({"superseded": id, "by": record.id}) for id in split_list(record.get("supersedes"))]
    return [*records, Record({"run": log.run, "outcome": log.outcome}, "\n".join(prose).strip(), 1)]


def index_terms(record: Record, text: str) -> tuple[dict[str, int], int]:
    """A record's terms with their counts, and its length. Terms that start with `=` are labels, for looking up."""
    labels = split_list(record.get("tags"))
    plain_tags = [tag for tag in labels if ":" not in tag]
    words = terms(" ".join([text, record.get("key"), *plain_tags]))
    if record.get("key"):
        labels.append(f"key:{record.get('key')}")
    if text.endswith("?"):
        labels.append("?")
    if record.kind == "id":
        labels.append(f"shape:{shape_of(text)}")
    if record.get("source"):
        labels.append("source:")
    paths = [*paths_in(text), about_path(record.get("about"))]
    for anchor in read_anchors(record.get("anchors")):
        paths.append(anchor.path)
        labels += [] if anchor.is_path else [f"def:{anchor.token}"]
    labels += {f"file:{quote(base_name(path))}" for path in paths if path}
    return Counter(words + [f"={label.lower()}" for label in labels]), len(words)


def stamp_number(stat: os.stat_result) -> int:
    """Never 0. Stamps add up, so that one sum can stand for a whole folder."""
    return int(sum(STAMP_PARTS(stat))) % STAMP_RANGE + STAMP_RANGE


def sum_of_log_stamps(files: Folder) -> int:
    """With ten years of runs this is most of what `recall` costs, so no loop is Python's."""
    with suppress(*TROUBLES), os.scandir(files.path(LOGS)) as items:
        stats = map(os.DirEntry.stat, items)
        return sum(map(sum, map(STAMP_PARTS, stats)))
    return 0


def log_stamps(files: Folder, skipped: Container[str] = ()) -> dict[str, int]:
    stamps = {}
    with suppress(*TROUBLES), os.scandir(files.path(LOGS)) as items:
        for item in items:
            path = f"{LOGS}/{item.name}"
            if path not in skipped and path.endswith(".md") and item.is_file(follow_symlinks=False):
                stamps[path] = stamp_number(item.stat())
    return stamps


@dataclass
class Totals:
    documents: int
    length: int
    stamps: int  # the sum of the files' stamps, so that one comparison shows whether any has changed
    epoch: str  # the ledger's epoch and highest run, when the cache last caught up
    count: int
    exclude: str


@dataclass
class PastRun:
    id: str
    started: float
    outcome: str  # nothing while it is open


@dataclass
class Source:
    """A file as the cache takes it in."""

    records: list[Record]
    time: float = 0.0
    run: str = ""
    outcome: str | None = None  # only for a run that counts


def read_source(path: str, text: str, changed: float) -> Source:
    if path.startswith(LOGS):
        log = Log(log_name(path), text)
        if kind_of(log.run) != "run" or log.is_note:
            return Source(log_records(log), log.started)
        return Source(log_records(log), log.started, log.run, log.outcome if log.closed else "")
    if path in (HOT, WITHHELD):
        hot = Hot(text)
        prose = "".join(part for part in hot.parts if isinstance(part, str))
        prose = re.sub(r"(?ms)^\s*<!--.*?(?:-->|\Z)|^#[^\n]*", "", prose[:MAX_ENTRY]).strip()
        lines_of_tiers = [entry_record("hot", entry) for entry in hot.entries()]
        return Source([Record({"note": path}, prose, 1), *lines_of_tiers])
    records = []
    if path.startswith((INBOX, CONSUMED)):
        fields, text = split_front_matter(text[:MAX_HOT])
        text = f"{fields.get('description', '')}\n{text}"
    else:
        lines, text = read_archive(text, path)
        for line in lines:
            records.append(entry_record("archived", line.entry, reason=line.reason, by=line.run, date=line.date))
    if text.strip():
        records.append(Record({"note": presentable(path)}, "" if "\0" in text else text.strip(), 1))
    return Source(records, changed)


def added_to_archive(text: str, size: int, checksum: str) -> str:
    """The new lines of an archive that has only grown, at their line numbers. Otherwise nothing."""
    if not text.startswith("[ARCHIVED:", size) or checksum != fingerprint(text[:size]):
        return ""
    if not all(line.startswith("[ARCHIVED:") for line in text[size:].splitlines()):
        return ""
    return "\n" * text.count("\n", 0, size) + text[size:]


class Catalog:
    """A disposable copy of the store in SQLite, which follows the files by size and time. All SQL is here."""

    def __init__(self, store: Store, hurried: bool = False) -> None:
        import _sqlite3 as sqlite3  # the same, without the modules that `sqlite3` imports for its adapters

        self.store, self.hurried = store, hurried
        self.database = sqlite3.connect(":memory:")
        self.totals = Totals(0, 0, 0, "", 0, "")
        self.postings: list[tuple[str, int, int, int]] = []  # not yet inserted

    def discard(self) -> None:
        self.database.close()
        for name in (CATALOG, f"{CATALOG}-journal"):
            with suppress(*TROUBLES):
                self.store.files.remove(name)

    def connect(self, in_memory: bool, may_change: bool = True) -> None:
        import _sqlite3 as sqlite3

        self.database.close()
        self.store.files.path(f"{CATALOG}-journal")
        path = ":memory:" if in_memory else self.store.files.path(CATALOG)
        self.database = sqlite3.connect(path, timeout=0.05 if self.hurried else 5)
        self.database.execute("PRAGMA synchronous = OFF")
        if may_change and self.database.execute("PRAGMA user_version").fetchone()[0] != SCHEMA_VERSION:
            self.database.executescript(SCHEMA)
        self.totals = Totals(*self.database.execute("SELECT * FROM totals").fetchone())

    def open(self) -> None:
        """Catch up with the files. A broken cache is rebuilt, in memory if the disk will not have it."""
        import _sqlite3 as sqlite3

        for in_memory in (False, False, True):
            try:
                self.connect(in_memory)
                return self.sync()
            except (sqlite3.DatabaseError, Refusal, TypeError) as error:
                if self.hurried and "locked" in str(error):
                    raise
                self.discard()
        raise Refusal("SQLite cannot build the search cache. Check that this Python's sqlite3 module works.")

    def select(self, query: str, *values: object) -> list[Any]:
        """A file's number follows from its name, so a question can go on after the cache breaks under it."""
        import _sqlite3 as sqlite3

        try:
            return self.database.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            if "locked" in str(error):
                raise
            self.discard()
            self.open()
            return self.database.execute(query, values).fetchall()

    def column(self, query: str, *values: object) -> list[Any]:
        return unique(row[0] for row in self.select(query, *values))

    def among(self, query: str, values: Iterable[object], *first: object) -> list[Any]:
        """Run a query that ends in IN."""
        items, rows = list(values), []
        for at in range(0, len(items), BATCH):
            batch = items[at : at + BATCH]
            placeholders = ",".join("?" * len(batch))
            rows += self.select(f"{query} ({placeholders})", *first, *batch)
        return rows

    # ---- Following the files

    def stamp(self, path: str) -> int:
        """0 for a file that is gone. Only in a shared store can the safe's copy change by itself."""
        store, total = self.store, 0
        for files in (store.files, store.safe.own):
            if files is store.files or store.safe.serves(path) and (store.shared or not total):
                with suppress(*TROUBLES):
                    total += stamp_number(os.stat(files.path(path)))
        return total

    def other_stamps(self) -> dict[str, int]:
        store = self.store
        paths = [HOT, WITHHELD, *store.archives()]
        if not self.hurried:
            paths += store.notes(INBOX) + store.notes(CONSUMED)
        return {path: self.stamp(path) for path in paths if path.isprintable()}

    def likely_changes(self) -> list[str] | None:
        """The logs that can have changed since the last time, if the ledger knows them all."""
        store, ledger = self.store, self.store.ledger
        recent = ledger.recent + ledger.recent_notes
        new = [run for run in recent if number_of(run) > self.totals.count - 3]
        expected = set(range(self.totals.count + 1, ledger.count + 1))
        if expected - set(map(number_of, new)) or self.totals.epoch != store.epoch:
            return None
        open_then = [run for (run,) in self.database.execute("SELECT run FROM files WHERE outcome = '' LIMIT 100")]
        return [log_path(run) for run in {*new, *open_then, *ledger.runs}]

    def queue(self, stamps: dict[str, int], known: dict[str, int]) -> None:
        """Newest first, after hot memory and the archive: a cache that is behind then knows what was retired."""
        rows = []
        for path in stamps.keys() | known:
            if stamps.get(path, 0) != known.get(path, 0):
                urgency = number_of(log_name(path)) if path.startswith(LOGS) else OTHER_FILES
                rows.append((path, -urgency))
        self.database.executemany("INSERT OR IGNORE INTO pending VALUES (?, ?)", rows)

    def sync(self) -> None:
        """A hook checks what the ledger names, and takes a bounded step. Anything else checks every file."""
        store, database, totals = self.store, self.database, self.totals
        before = dict(vars(totals))
        with database:
            if totals.exclude != json.dumps(store.settings.exclude):
                database.execute("UPDATE files SET stamp = 1, sum = ''")
                totals.stamps = database.execute("SELECT count(*) FROM files").fetchone()[0]
                totals.exclude, totals.epoch = json.dumps(store.settings.exclude), ""
            likely = self.likely_changes()
            others = self.other_stamps()
            stamps = {**others, **{path: self.stamp(path) for path in likely or ()}}
            self.queue(stamps, dict(self.among("SELECT path, stamp FROM files WHERE path IN", stamps)))
            if likely is None or not self.hurried and not self.is_complete(others):
                self.queue_all(others)
            totals.epoch = store.epoch
            totals.count = store.ledger.count
            self.work_off()
            if vars(totals) != before:
                update = "UPDATE totals SET (documents, length, stamps, epoch, count, exclude) = (?, ?, ?, ?, ?, ?)"
                database.execute(update, list(vars(totals).values()))

    def is_complete(self, others: dict[str, int]) -> bool:
        """Take in what is queued, and tell by the sum of the stamps whether that was all."""
        self.work_off()
        total = sum(others.values()) + sum_of_log_stamps(self.store.files)
        if self.store.shared:
            total += sum_of_log_stamps(self.store.safe.own)
        return (total - self.totals.stamps) % STAMP_RANGE == 0

    def queue_all(self, others: dict[str, int]) -> None:
        store = self.store
        stamps = log_stamps(store.files)
        for path, stamp in log_stamps(store.safe.own, () if store.shared else stamps).items():
            if store.safe.serves(path):
                stamps[path] = stamps.get(path, 0) + stamp
        stamps.update(others)
        if sum(stamps.values()) != self.totals.stamps:
            self.queue(stamps, dict(self.database.execute("SELECT path, stamp FROM files")))

    def work_off(self) -> None:
        limit = 5000 if self.hurried else -1
        rows = self.database.execute("SELECT path FROM pending ORDER BY priority LIMIT ?", [limit])
        paths = [path for (path,) in rows]
        step = within(CATALOG_STEP, paths) if self.hurried else with_progress(paths[::-1], "Reading")
        for path in step:
            self.take_in(path)
            self.database.execute("DELETE FROM pending WHERE path = ?", [path])
            if len(self.postings) > 30_000:
                self.flush()
        self.flush()

    def flush(self) -> None:
        """In the table's own order, postings need no large page cache."""
        if self.postings:
            self.postings.sort(key=lambda posting: posting[0])
            self.database.executemany("INSERT INTO postings VALUES (?, ?, ?, ?)", self.postings)
            self.postings = []

    def free_number(self, path: str) -> int:
        number = OTHER_FILES + crc32(encode(path)) % APART
        if path.startswith(LOGS):
            number = 8 * number_of(log_name(path))  # with room for runs of one number from other clones
        while self.database.execute("SELECT 1 FROM files WHERE id = ?", [number]).fetchone():
            number += 1
        return number

    def take_in(self, path: str) -> None:
        """Bring one file up to date. Records that are as they were keep their rows, so an append costs only itself."""
        store, database = self.store, self.database
        stamp = self.stamp(path)
        text = store.files.text(HOT, MAX_HOT + 1) if path == HOT else store.safe.text(path)
        known = database.execute("SELECT id, stamp, size, sum FROM files WHERE path = ?", [path])
        number, old_stamp, size, checksum = known.fetchone() or (self.free_number(path), 0, 0, "")
        self.totals.stamps += stamp - old_stamp
        if stamp and checksum == fingerprint(text):
            database.execute("UPDATE files SET stamp = ? WHERE id = ?", (stamp, number))
            return
        addition = added_to_archive(text, size, checksum)
        source = read_source(path, addition or text, store.files.changed(path)) if stamp else Source([])
        rows = self.rows_of(source, path, number)
        if not addition:
            self.drop_changed(number, rows)
        for doc, (record, content) in rows.items():
            self.insert(doc, record, content)
        database.execute("DELETE FROM files WHERE id = ?", [number])
        if stamp:
            file = (number, path, stamp, len(text), fingerprint(text), source.time, source.run, source.outcome)
            database.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)", file)

    def drop_changed(self, number: int, rows: dict[int, tuple[Record, list[object]]]) -> None:
        """Drop a file's records that differ from `rows`, and take out of `rows` those that are there already."""
        span = (number * PER_FILE, (number + 1) * PER_FILE - 1)
        old = self.database.execute("SELECT * FROM records WHERE doc BETWEEN ? AND ?", span).fetchall()
        for doc, *content, held in old:
            if doc in rows and rows[doc][1] == content:
                del rows[doc]
            else:
                self.drop(doc, held.split())

    def rows_of(self, source: Source, path: str, number: int) -> dict[int, tuple[Record, list[object]]]:
        """Each record with its row, by document. Of an excluded file only what retires or settles is kept."""
        globs = self.store.settings.exclude
        excluded = bool(globs) and matches_any(path, globs)
        rows = {}
        in_sequence = number * PER_FILE + 2
        for place, record in enumerate(source.records):
            doc = number * PER_FILE + APART + 4 * (record.line if record.kind == "archived" else place)
            if record.kind == "id" and path != MIGRATED and not record.get("source"):
                doc = in_sequence = in_sequence + 1
            elif record.kind == "note":
                doc = number * PER_FILE + APART // 2
            if excluded and record.kind not in ("archived", "superseded", "settled"):
                continue
            for name in record.fields.keys() - {"id", "i", "outcome", "run", "at"}:
                record.fields[name] = presentable(record.fields[name], record.guess)
            text = "" if excluded else presentable(record.text, record.guess)
            when = parse_time(record.get("at")) or (0.0 if record.kind == "archived" else source.time)
            id = record.id or record.get(record.kind)
            fields = json.dumps(record.fields)
            rows[doc] = record, [record.kind, id, record.importance, when, record.line, fields, text]
        return rows

    def insert(self, doc: int, record: Record, content: list[object]) -> None:
        text = str(content[-1])
        searchable = text not in ("", FORGOTTEN) and record.kind in SEARCHABLE and not record.get("repeats")
        counts, length = index_terms(record, text) if searchable else ({}, 0)
        self.postings += [(term, doc, count, length) for term, count in counts.items()]
        self.totals.documents += bool(counts)
        self.totals.length += length
        row = (doc, *content, " ".join(counts))
        self.database.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def drop(self, doc: int, held: list[str]) -> None:
        if held:
            self.flush()
            posting = self.database.execute("SELECT length FROM postings WHERE term = ? AND doc = ?", (held[0], doc))
            self.totals.documents -= 1
            self.totals.length -= posting.fetchone()[0]
        self.database.executemany("DELETE FROM postings WHERE term = ? AND doc = ?", [(term, doc) for term in held])
        self.database.execute("DELETE FROM records WHERE doc = ?", [doc])

    # ---- Terms

    def postings_of(self, term: str, docs: Iterable[int] | None = None) -> list[tuple[int, int, int]]:
        query = "SELECT doc, count, length FROM postings WHERE term = ?"
        return self.select(query, term) if docs is None else self.among(f"{query} AND doc IN", docs, term)

    def kin_of(self, word: str) -> list[tuple[int, int, int]]:
        """The postings of a word's longer and shorter forms."""
        query = "SELECT doc, count, length FROM postings WHERE term"
        longer = self.select(f"{query} BETWEEN ? AND ? AND term NOT GLOB '*[^a-z]*'", word + "a", word + "{")
        shorter = [word[:size] for size in range(6, len(word))]
        return longer + self.among(f"{query} IN", shorter)

    def count_holders(self, term: str, most: int) -> int:
        return int(self.column("SELECT count(*) FROM (SELECT 1 FROM postings WHERE term = ? LIMIT ?)", term, most)[0])

    def anchored_names(self) -> list[str]:
        return self.column("SELECT DISTINCT substr(term, 6) FROM postings WHERE term BETWEEN '=def:' AND '=def;'")

    def documents(self, term: str) -> set[int]:
        return set(self.column("SELECT doc FROM postings WHERE term = ?", term))

    def holding(self, *held: str) -> list[str]:
        rows = self.among("SELECT id FROM postings JOIN records USING (doc) WHERE term IN", held)
        return sorted({id for (id,) in rows}, key=id_order)

    def containing(self, text: str) -> list[tuple[int, str]]:
        query = "SELECT doc, text FROM records WHERE text != '' AND instr(lower(text), lower(?)) AND kind IN"
        return self.among(query, SEARCHABLE, text)

    def ids_of(self, docs: Iterable[int]) -> dict[int, str]:
        return dict(self.among("SELECT doc, id FROM records WHERE doc IN", docs))

    def files_of(self, docs: Iterable[int]) -> dict[int, tuple[float, str]]:
        """The time and path of each document's file, by its number."""
        rows = self.among("SELECT id, time, path FROM files WHERE id IN", {doc // PER_FILE for doc in docs})
        return {number: (when, path) for number, when, path in rows}

    # ---- Facts

    def facts(self, ids: Iterable[str]) -> dict[str, Fact]:
        facts = {id: Fact(id) for id in ids}
        columns = "path, doc, records.id, records.time, files.time, line, fields, text"
        query = f"SELECT {columns} FROM records JOIN files ON files.id = doc >> 24 WHERE records.id IN"
        rows = sorted(self.among(query, facts))
        rows.sort(key=lambda row: row[0] != log_path(run_of(row[2])))  # an entry's own log before any copy of it
        for path, _, id, when, file_time, line, fields, text in rows:
            absorb(facts[id], Record(json.loads(fields), text, line), path, when or file_time)
        for fact in facts.values():
            fact.events.sort(key=lambda event: (event.time, id_order(event.run)))
            if fact.entry and not fact.record:  # never journaled: date it by its run, or a pattern by its evidence
                run = run_of(parse_id((fact.entry.evidence or [fact.entry.first])[-1]))
                fact.recorded = self.store.run_start(run) or fact.recorded
            elif not fact.record and fact.events:  # a pattern whose line git has taken
                fact.record = next((event.record for event in fact.events if event.record.text), None)
                fact.path, fact.recorded = log_path(fact.events[0].run), fact.events[0].time
        return {id: fact for id, fact in facts.items() if fact.record or fact.entry}

    def fact(self, id: str) -> Fact | None:
        return self.facts([id]).get(id) if id else None

    def facts_where(self, condition: str, *values: object) -> list[Fact]:
        ids = self.column(f"SELECT id FROM records WHERE {condition}", *values)
        return list(self.facts(sorted(ids, key=id_order)).values())

    def timeline(self, key: str) -> list[Fact]:
        """A key's values in the order in which they were true. Whatever is in hot memory is the current one."""

        def order(fact: Fact) -> tuple[Any, ...]:
            revision = fact.get("rev").zfill(9)
            return bool(fact.hot), fact.valid, revision, id_order(fact.id)

        facts = self.facts(self.holding(f"=key:{key}")).values()
        return sorted((fact for fact in facts if fact.key == key), key=order)

    def newest(self, kind: str, limit: int = -1) -> list[Fact]:
        return self.facts_where("kind = ? AND text != '' ORDER BY time DESC, id DESC LIMIT ?", kind, limit)

    def inbox(self) -> list[Fact]:
        return self.facts_where("kind = 'note' AND id LIKE ?", f"{INBOX}/%")

    def patterns(self) -> list[Fact]:
        return self.facts_where("id >= 'P' AND id < 'Q' AND kind IN ('hot', 'archived')")

    def of_run(self, run: str) -> list[Fact]:
        return self.facts_where("id > ? AND id < ? LIMIT 40", f"{run}-", f"{run}.")

    def often_used(self) -> list[Fact]:
        return self.facts_where("kind IN ('used', 'worked') GROUP BY id HAVING count(*) >= 5 OR max(kind) = 'worked'")

    def important_without_headline(self) -> list[str]:
        lines = "SELECT id FROM records WHERE kind IN ('hot', 'archived', 'superseded')"
        return self.column(f"SELECT id FROM records WHERE kind = 'id' AND importance >= 4 AND id NOT IN ({lines})")

    def settlements(self) -> list[Record]:
        return [Record(json.loads(row)) for row in self.column("SELECT fields FROM records WHERE kind = 'settled'")]

    def misses(self, limit: int) -> list[tuple[str, int]]:
        """The latest searches that were in vain, oldest first, each with its log's number."""
        query = "SELECT text, doc >> 24 FROM records WHERE kind = 'miss' ORDER BY time DESC LIMIT ?"
        return self.select(query, limit)[::-1]

    def size(self) -> list[tuple[int, float]]:
        """Changes with anything but an idle run."""
        return self.select("SELECT count(*), total(length(text)) FROM records WHERE kind != 'run' OR text != ''")

    def count_files(self) -> int:
        return int(self.column("SELECT count(*) FROM files")[0])

    # ---- Runs, without the note runs

    def history(self, limit: int = -1, since: float = 0.0) -> list[PastRun]:
        """The latest runs, oldest first."""
        query = "SELECT run, time, outcome FROM files WHERE +outcome NOT NULL AND +time >= ? ORDER BY id DESC LIMIT ?"
        runs = [PastRun(*row) for row in self.select(query, since, limit)]
        return sorted(runs, key=lambda run: (number_of(run.id), run.started, run.id))

    def count_outcomes(self) -> dict[str, int]:
        return dict(self.select("SELECT outcome, count(*) FROM files WHERE outcome NOT NULL GROUP BY outcome"))

    def runs_with(self, *outcomes: str) -> list[str]:
        return sorted((run for (run,) in self.among("SELECT run FROM files WHERE outcome IN", outcomes)), key=id_order)


def matches_any(path: str, globs: Iterable[str]) -> bool:
    from fnmatch import fnmatch

    return any(fnmatch(path, glob) or fnmatch(path, f"*/{glob}") for glob in globs)


def absorb(fact: Fact, record: Record, path: str, when: float) -> None:
    """Add one row of the cache to what is known of its ID."""
    if record.kind == "superseded":
        fact.replaced_by = record.get("by")
    elif record.kind not in SEARCHABLE:
        fact.events.append(Event(when, parse_id(log_name(path)), record))
    elif record.kind in ("hot", "archived"):
        with suppress(Refusal):  # masking can leave a line without text
            entry = read_entry(record.get("line"), int(record.get("tier")))
            if record.kind == "hot":
                fact.hot = fact.hot or entry
            else:
                reason, run, date = map(record.get, ("reason", "by", "date"))
                fact.archived.append(Archived(entry, reason, run, date, path))
        if not fact.record and (record.kind == "hot" or not fact.hot):
            fact.path, fact.line, fact.recorded = path, record.line, when
    elif not fact.record:
        fact.record, fact.path, fact.line, fact.recorded = record, path, record.line, when
    elif record.text not in fact.record.text and (path == fact.path or kind_of(log_name(path)) == "run"):
        # An ID written twice by hand. What a sync tool's copy of the log says is not added.
        fact.record.text += f"\n{record.text}"


@contextmanager
def open_catalog(store: Store, create: bool = False, hurried: bool = False, fresh: bool = False) -> Iterator[Catalog]:
    """The cache, up to date and ours alone. Its lock is taken before the store's, so a rebuild delays no hook.

    A hook that finds the lock taken reads the cache as it is, and so can a command that may not write there.
    """
    store.come_back(create)
    if not hurried:
        store.keep_hand_edits()
    store.check()
    catalog = Catalog(store, hurried)
    with ExitStack() as stack:
        stack.callback(lambda: catalog.database.close())
        try:
            stack.enter_context(locked(store.files.path(f"{LOCAL}/search.lock"), 0 if hurried else 600))
        except Refusal:
            catalog.connect(in_memory=not hurried, may_change=not hurried)
            if not hurried:
                catalog.sync()
        else:
            if fresh:
                catalog.discard()
            catalog.open()
        yield catalog


# ---- Recall

NEVER = float("inf")


@dataclass
class Query:
    text: str
    limit: int = 10
    tags: list[str] = []
    key: str = ""
    type: str = ""
    since: float = 0.0
    as_of: float = NEVER
    known_at: float = NEVER
    about: str = ""
    values: dict[str, list[str]] = {}  # key: the entry that held it at that time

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
                seen = [value.id for value in catalog.timeline(fact.key) if self.sees(value)]
                self.values[fact.key] = seen[-1:]
            return fact.id in self.values[fact.key]
        successor = catalog.fact(fact.successor)
        return not (successor and self.sees(successor))


@dataclass
class Matches:
    scores: dict[int, float]
    coverage: dict[int, float] = {}  # the share of the query's words that a document holds itself, where it is known


def score_word(catalog: Catalog, word: str, holders: int, docs: Collection[int] | None) -> dict[int, float]:
    """A word's score in each of the documents that holds it or, for less, a longer or shorter form of it."""
    documents = catalog.totals.documents
    average = catalog.totals.length / documents
    kin = catalog.kin_of(word) if len(word) >= 4 and word.isalpha() else []
    share = COMMON_SHARE if word in terms_in(COMMONPLACE) else 1.0
    kin_rarity = rarity(max(holders, len(kin)), documents)
    scores = bm25(kin, share * KIN_SHARE * kin_rarity, average)
    scores.update(bm25(catalog.postings_of(word, docs), share * rarity(holders, documents), average))
    return scores


def around(docs: Iterable[int]) -> set[int]:
    """These documents, and those that have one of them for a neighbour."""
    return {doc - offset for doc in docs for offset in (0, *NEIGHBOURS)}


def score_words(catalog: Catalog, words: list[str], in_full: bool) -> list[dict[int, float]]:
    """Each word's scores. In a huge store the commonest words only add to what the rarer ones have found."""
    holders = {word: catalog.count_holders(word, -1) for word in words}
    by_word: dict[str, dict[int, float]] = {}
    rows, pool = 0, None
    for word in sorted(words, key=holders.__getitem__):
        if not in_full and pool is None and rows >= POOL and rows + holders[word] > SEARCH_ROWS:
            scores = add_up(by_word.values())
            pool = around(in_order(catalog, scores)[:POOL])
        by_word[word] = score_word(catalog, word, holders[word], pool)
        rows += holders[word]
    return [by_word[word] for word in words]


def date_bonuses(catalog: Catalog, text: str, scores: dict[int, float]) -> dict[int, float]:
    """What each file gains from being of a month or day that the query names."""
    words = set(re.findall(rf"{ISO_DATE}|\w+", text.lower()))
    if not scores or not any(word in MONTHS or word.count("-") == 2 for word in words):
        return {}
    best = DATE_SHARE * max(scores.values())
    return {file: best * names_day(words, when) for file, (when, _) in catalog.files_of(scores).items()}


def match_words(catalog: Catalog, text: str, allowed: set[int] | None, filtered: bool) -> Matches:
    words = query_terms(text) if catalog.totals.length else []
    by_word = score_words(catalog, words, in_full=filtered)
    scores = add_up(by_word)
    if allowed is not None:
        scores = {doc: scores[doc] for doc in allowed if doc in scores}
    if bonuses := date_bonuses(catalog, text, scores):
        scores = {doc: score + bonuses[doc // PER_FILE] for doc, score in scores.items()}
    matches = Matches(scores)
    questions = catalog.documents("=?")
    for doc in around(in_order(catalog, scores)[:POOL]):
        if allowed is None or doc in allowed:
            bonus = bonuses.get(doc // PER_FILE, 0.0)
            scores[doc] = similarity(doc, by_word, answers=doc - 1 in questions) + bonus
            matches.coverage[doc] = sum(doc in held for held in by_word) / len(by_word)
    return matches


def match_literally(catalog: Catalog, text: str, allowed: set[int] | None) -> Matches:
    """For a query with no terms, such as `AND` or a lone quote: the documents that hold it as typed."""
    before = r"(?<!\w)" if text[:1].isalnum() else ""
    after = r"(?!\w)" if text[-1:].isalnum() else ""
    pattern = before + re.escape(text) + after
    scores = {}
    for doc, held in catalog.containing(text):
        if (allowed is None or doc in allowed) and re.search(pattern, held, re.IGNORECASE):
            scores[doc] = 1.0 if re.search(pattern, held) else 0.5
    return Matches(scores)


def in_order(catalog: Catalog, scores: dict[int, float]) -> list[int]:
    """Best first, then newest. Ties never fall to document numbers, which can differ between one cache and the next."""
    docs = sorted(scores, key=scores.__getitem__, reverse=True)
    floor = scores[docs[POOL - 1]] if len(docs) > POOL else 0.0
    head = list(takewhile(lambda doc: scores[doc] >= floor, docs))
    files = catalog.files_of(head)
    head.sort(key=lambda doc: (scores[doc], files.get(doc // PER_FILE, (0.0, "")), doc), reverse=True)
    return head + docs[len(head) :]


def candidates(catalog: Catalog, query: Query) -> list[Fact]:
    """The best matches that pass the filters, one per ID, with similarity scaled to 0..1."""
    labels = [*query.tags, f"key:{query.key}"] if query.key else query.tags
    allowed = set.intersection(*(catalog.documents(f"={label}") for label in labels)) if labels else None
    text = presentable(query.text).strip()
    if terms(text):
        matches = match_words(catalog, text, allowed, filtered=query.is_narrowed or bool(query.key))
    else:
        matches = match_literally(catalog, text, allowed)
    ranked = in_order(catalog, matches.scores)
    found: dict[str, Fact] = {}
    wanted = max(60, 3 * query.limit)
    for at in range(0, len(ranked), wanted):
        batch = ranked[at : at + wanted]
        ids = catalog.ids_of(batch)
        facts = catalog.facts(ids.values())
        for doc in batch:
            fact = facts.get(ids.get(doc, ""))
            if fact and fact.id not in found and fact.state != "forgotten" and query.admits(fact, catalog):
                fact.score, fact.coverage = matches.scores[doc], matches.coverage.get(doc, 1.0)
                found[fact.id] = fact
        if len(found) >= wanted:
            break
    top = max((fact.score for fact in found.values()), default=1.0)
    for fact in found.values():
        fact.score /= top
    return list(found.values()) if any(fact.coverage for fact in found.values()) else []


def latest_version(catalog: Catalog, fact: Fact, known: dict[str, Fact]) -> Fact:
    """The end of the chain of successors that starts at `fact`. `known` remembers the chains walked before."""
    chain = {fact.id}
    while fact.id not in known and (later := catalog.fact(fact.successor)) and later.id not in chain:
        chain.add(later.id)
        fact = later
    known.update(dict.fromkeys(chain, known.get(fact.id, fact)))
    return known[fact.id]


def search(catalog: Catalog, query: Query) -> list[Fact]:
    """Ranked results, each superseded one after its successor."""
    if query.key and not query.text:
        return [fact for fact in reversed(catalog.timeline(query.key)) if query.admits(fact, catalog)][: query.limit]
    facts = candidates(catalog, query)
    for fact in facts:
        fact.score += strength(fact, catalog.store.now, catalog.store.settings)
        fact.score /= 2 if fact.get("blocked") else 1
    facts.sort(key=lambda fact: -fact.score)
    context = [fact for fact in facts if not fact.coverage and fact.state in ("current", "blocked")][:MAX_CONTEXT]
    facts = [fact for fact in facts if fact.coverage or fact in context][: query.limit]
    for better, worse in combinations(range(len(facts)), 2):  # of two that say nearly the same, the newer leads
        first, second = facts[better], facts[worse]
        if second.recorded > first.recorded and overlap(first.terms, second.terms) >= 0.7:
            facts[better], facts[worse] = second, first
    results: dict[str, Fact] = {}
    known: dict[str, Fact] = {}
    for fact in facts:
        latest = fact if query.in_the_past else latest_version(catalog, fact, known)
        results.setdefault(latest.id, latest)
        results.setdefault(fact.id, fact)
    return list(results.values())[: query.limit]


def searched_in_vain(results: list[Fact]) -> bool:
    """Whether no result holds even half of the query's words."""
    return all(fact.coverage < 0.5 for fact in results)


def citing(catalog: Catalog, id: str) -> list[Fact]:
    """The patterns that cite an ID, and the entries that mention it."""
    cited = [fact for fact in catalog.patterns() if fact.entry and id in fact.entry.evidence]
    mentions = catalog.facts(catalog.holding(id.lower())[-10:]).values()
    others = {fact.id: fact for fact in (*cited, *mentions) if fact.id != id}
    return sorted(others.values(), key=lambda fact: (kind_of(fact.id) != "pattern", id_order(fact.id)))


# ======================================================================================================================
# Labels: anchors and branches, and what they make doubtful. A label costs a few tokens, and asks nothing.
# ======================================================================================================================

GIT_PATIENCE = 1.5  # seconds for all that one command asks git about labels
MAX_ANCHORS = 12
MAX_MENTIONS = 200  # files that are read to find where a name is defined
MAX_SOURCE = 256 * 1024  # bytes of a project's file that are searched for a definition
NO_DEFINER = r"(?i)(?:^|/)(?:tests?|__tests__|specs?|docs?)/|(?:^|[/._-])(?:test|spec)s?[._-]|\.(?:md|rst|txt|adoc)$"
OLD_AGE = 14  # days


@dataclass
class Line:
    """An entry as the agent is shown it."""

    id: str
    labels: list[str]
    text: str
    guess: bool = True

    def render(self, limit: int) -> str:
        labels = f" ({excerpt(', '.join(self.labels), limit // 2)})" if self.labels else ""
        head = f"{self.id}{labels} "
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


def lines_naming(source: str, names: Collection[str]) -> str:
    """The lines that hold one of the names, each with the next, where its opening brace may be."""
    lines = source.split("\n")
    kept = []
    for number, line in enumerate(lines):
        if any(name in line for name in names):
            kept += [part[:400] for part in lines[number : number + 2]]
    return "\n".join(kept)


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


def later_commits(git: Git, wrote: Position, ended: Position) -> list[str]:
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
    return [commit for commit in dict.fromkeys(commits) if commit.isalnum() and commit != wrote.commit]


class Project:
    """The caller's checkout. Git is asked rarely and within a time limit, and its answers are kept."""

    def __init__(self, store: Store) -> None:
        self.store, self.git = store, store.here
        self.name = f"{LOCAL}/git-{fingerprint(store.work)}.json"
        if self.git:
            self.git.patience = GIT_PATIENCE

    @cached_property
    def answers(self) -> dict[str, Any]:
        """Answers hold while the checkout stands still. That work is merged also holds for every later commit."""
        saved = read_object(self.store.files.text(self.name))
        commit = self.store.position.commit
        index = file_stamp(os.path.join(self.git.folder, "index")) if self.git else ""
        basis = [commit, f"{index} {iso_date(self.store.now)}"]
        was, *_ = saved.get("") or [""]
        if saved.get("") != basis:
            merged = {key: True for key, answer in saved.items() if answer is True}
            saved = merged if merged and (was == commit or self.is_ancestor(was)) else {}
        return {**saved, "": basis}

    def remember(self, question: str, ask: Callable[[], Any], again: bool = False) -> Any:
        """The kept answer to a question, or else a new one. None, which is never kept, means that git cannot say."""
        if again or question not in self.answers:
            answer = ask()
            if answer is None:
                return None
            self.answers[question] = answer
            with suppress(Refusal):
                self.store.files.write(self.name, json.dumps(self.answers), sync=False)
        return self.answers[question]

    # ---- Files and definitions

    def exists(self, path: str) -> bool:
        return os.path.isfile(os.path.join(self.store.work, path))

    def source(self, path: str, limit: int = MAX_HOT) -> str:
        """A file of the project. Nothing outside it is ever read."""
        path = os.path.join(self.store.work, path)
        with suppress(OSError, ValueError):
            if os.path.isfile(path) and relative(self.store.work, path):
                return read_text(path, limit)
        return ""

    def definitions(self, path: str) -> set[str]:
        return set() if re.search(NO_DEFINER, path) else set(re.findall(DEFINITION, self.source(path, MAX_SOURCE)))

    @cached_property
    def listing(self) -> list[str] | None:
        return self.git.files(self.store.work, "-co", "--exclude-standard") if self.git else None

    def files_named(self, token: str) -> list[str] | None:
        """The file of that very path, or else those whose path ends so. None if git cannot say."""
        if self.exists(token) and ".." not in token and not os.path.isabs(token):
            return [token]
        if self.listing is None:
            return None
        return sorted({path for path in self.listing if ends_path(path, token) and self.exists(path)})

    def definers(self, names: Collection[str]) -> dict[str, list[str]] | None:
        """The files that define each name, tests and docs aside. None if git cannot say, or finds too many."""
        patterns = [word for name in names for word in ("-e", name)]
        own_files = [f":!{name}" for name in (ENGINE, HOT, ".bimri")]
        question = ("grep", "--untracked", "-IwFlz", *patterns, "--", *own_files)
        found = self.git.ask(*question, folder=self.store.work) if self.git else None
        if found is None:
            return None
        paths = [path for path in found.split("\0")[:-1] if not re.search(NO_DEFINER, path)]
        if len(paths) > MAX_MENTIONS:
            return None
        definers: dict[str, list[str]] = {name: [] for name in names}
        for path in paths:
            defined = re.findall(DEFINITION, lines_naming(self.source(path), names))
            for name in definers.keys() & defined:
                definers[name].append(path)
        return definers

    def find_anchors(self, text: str) -> str:
        """The words of a text that name just one file, or are defined in just one."""
        if not self.git:
            return ""
        text = text.replace(os.path.join(self.store.work, ""), "")
        found = {token: self.files_named(token) or [] for token in paths_in(text)[:MAX_ANCHORS]}
        for token in filter(found.get, found):
            text = text.replace(token, " ")
        names = unique(filter(is_identifier, names_in(text, r"\b[^\W\d]\w+")))
        if names:
            found.update(self.definers(names[:MAX_ANCHORS]) or {})
        anchors = [Anchor(token, paths[0]) for token, paths in found.items() if len(paths) == 1]
        return " ".join(anchor.render() for anchor in anchors)

    def cached_files(self, token: str, ask: Callable[[str], list[str] | None]) -> list[str] | None:
        paths: list[str] | None = self.remember(token, partial(ask, token))
        stale = paths and not all(map(self.exists, paths))
        return self.remember(token, partial(ask, token), again=True) if stale else paths

    def locate(self, anchor: Anchor, others: list[Anchor]) -> list[str] | None:
        """Where an anchor is now. Nowhere, if it is gone; None, if that cannot be told."""
        if anchor.is_path:
            return [anchor.path] if self.exists(anchor.path) else self.cached_files(anchor.token, self.files_named)
        named = [other for other in others if other.is_path and other.path == anchor.path]
        homes = self.locate(named[0], []) if named else [anchor.path]
        holding = [path for path in homes or () if holds_word(self.source(path), anchor.token)]
        if holding or named:
            return None if homes is None else holding
        moved = self.cached_files(anchor.token, lambda name: (self.definers([name]) or {}).get(name))
        if moved and not any(holds_word(self.source(path), anchor.token) for path in moved):
            return (self.definers([anchor.token]) or {}).get(anchor.token)
        return moved

    def content_mark(self, about: str) -> str:
        """`path@checksum` for a file as it is now, from an earlier such mark. Every checkout gives the same sum."""
        quoted = about.rpartition("@")[0] or about
        path = os.path.join(self.store.work, about_path(about))
        if not os.path.isfile(path) or not relative(self.store.work, path):
            return f"{quoted}@gone"
        data = b""
        with suppress(OSError):
            data = read_bytes(path, MAX_HOT) or b""
        beyond = max(0, os.path.getsize(path) - MAX_HOT)
        return quoted + "@" + fingerprint(data.replace(b"\r\n", b"\n") + b"%d" % beyond)

    def file_change(self, about: str) -> str:
        """What has happened to the file of an `--about` mark, if anything."""
        if "@" not in about or self.content_mark(about) == about:
            return ""
        return about_path(about) + (" has changed" if self.exists(about_path(about)) else " is gone")

    def gone(self, field: str) -> list[Anchor]:
        """The anchors that are nowhere now. A file that is gone stands for the definitions in it."""
        anchors = read_anchors(field)
        lost = [anchor for anchor in anchors if self.locate(anchor, anchors) == []]
        files = [anchor.path for anchor in lost if anchor.is_path]
        return [anchor for anchor in lost if anchor.is_path or anchor.path not in files]

    def was_ever_here(self, anchor: Anchor) -> bool:
        """Whether this checkout's history has it."""
        pickaxe = [] if anchor.is_path else [f"-S{anchor.token}"]
        question = ("log", "-1", "--format=%h", *pickaxe, "--", f":(literal){anchor.path}")

        def ask() -> str | None:
            return self.git.ask(*question, folder=self.store.work) if self.git else None

        return bool(self.remember(f"ever {anchor.render()}", ask))

    # ---- Branches

    def ask(self, *words: str, given: str = "") -> str:
        return (self.git.ask(*words, given=given) if self.git else "") or ""

    def is_ancestor(self, commit: str) -> bool:
        return commit.isalnum() and self.ask("merge-base", commit, "HEAD").startswith(commit)

    def patch_ids(self, *words: str) -> set[str]:
        patches = self.ask(*words[:1], "-U0", "--no-color", "--no-ext-diff", "--no-textconv", *words[1:])
        return set(self.ask("patch-id", "--stable", given=patches).split()[::2]) if patches else set()

    def has_merged(self, commit: str) -> bool | None:
        """Whether this checkout has a commit's work: itself, or the same changes after a squash or a rebase."""
        base = self.git.ask("merge-base", commit, "HEAD") if self.git else None
        if not base or base.startswith(commit):
            return None if base is None else bool(base)
        base = base.strip()
        paths = self.ask("diff", "--name-only", "-z", base, commit).split("\0")[:-1][:50]
        ours = self.patch_ids("log", "--no-merges", "--full-diff", "-500", f"{base}..HEAD", "--", *paths)
        if ours and ours & self.patch_ids("diff", base, commit):
            return True
        if ours and self.patch_ids("log", "--no-merges", f"{base}..{commit}") <= ours:
            return True
        return None if self.git and self.git.patience <= 0 else False

    def foreign_branch(self, id: str, position: str, ended: str = "") -> str:
        """A label, if an entry or a run is from a branch whose work is not in this checkout."""
        store, git, wrote = self.store, self.git, read_position(position)
        if not git or not wrote.commit or wrote.branch in ("", store.position.branch):
            return ""
        came_by_merge = store.shared and not store.safe.holds(log_path(run_of(id)))
        if came_by_merge or id in store.rulings.ids("holds"):
            return ""
        trunk = wrote.branch in TRUNKS
        commits = [] if trunk else later_commits(git, wrote, read_position(ended))
        if not commits and (trunk or not wrote.fresh):
            commits = [wrote.commit]
        for commit in commits:
            merged = commit == store.position.commit or self.remember(f"@{commit}", partial(self.has_merged, commit))
            if merged or merged is None and trunk:
                return ""
        if trunk or git.resolve(f"refs/heads/{wrote.branch}"):
            return f"branch {wrote.branch}"
        return f"deleted branch {wrote.branch}, not known to be merged"

    def foreign_run(self, log: Log) -> str:
        return self.foreign_branch(log.run, log.workplace.render(), log.last("ended").value)

    # ---- All the labels of an entry

    def doubts(self, id: str, origin: Origin, about: str = "") -> list[str]:
        """What another branch's entry names may never have been here, and is then not called gone."""
        if label := self.foreign_branch(id, origin.position, origin.ended):
            return [label]
        gone = self.gone(origin.anchors)[:2]
        branch = read_position(origin.position).branch
        from_trunk = branch in TRUNKS and branch != self.store.position.branch
        if from_trunk and not all(map(self.was_ever_here, gone)):  # it was committed there after this branch left
            return [f"branch {branch}"]
        return unique(present(self.file_change(about), *(f"{anchor.token} is gone" for anchor in gone)))

    def labels(self, fact: Fact, aged: bool = True) -> list[str]:
        store = self.store
        origin = store.origin_of(fact.hot) if fact.hot else store.origin(fact.id)
        labels = self.doubts(fact.id, origin, fact.get("about"))
        dates = dates_in(fact.text[:MAX_QUERY])
        if dates and origin.written and local_date(origin.written) < max(dates) < local_date(store.now):
            labels.append(f"{max(dates)} has passed")
        age = days_between(max(origin.used, fact.last_used) or store.now, store.now)
        if aged and age > OLD_AGE:
            labels.append(f"{age}d")
        return labels


# ======================================================================================================================
# Reminders: which entries a prompt, a file or an error brings back
# ======================================================================================================================

REMINDER_LENGTH = 400  # characters
REMINDER_FRAME = 120  # what is allowed for the lines around the entries of one showing
CONTEXT_BUDGET, FILES_BUDGET, EVENT_BUDGET = 8000, 6000, 1200
PER_PROMPT, PER_ERROR = 3, 2
ERROR_SEGMENTS = 6
LEAD = 100  # an identifier brings its entry back only if it starts so early in the text
ROUTINE = 4  # a line journaled this often with only its numbers changed is a routine, not a finding
GATE_TERMS, GATE_ROWS, GATE_POOL = 40, 500, 20  # for one segment: its terms, postings read in full, candidates
PER_FILE_POOL = 100  # the newest entries on one file that a hook looks at
DIARY_DAYS = 30  # for so long an entry that only tells what was done comes back with its file
SEPARATORS = dict.fromkeys(b"()[]{}<>.,:;=*&!?@", " ")
DISOWNED = ("superseded", "deprecated", "rejected")  # how a tag starts with which another tool retires an entry


@dataclass
class Occasion:
    """What has just happened in a conversation."""

    agent: str = ""  # the subagent, if it is one
    prompt: str = ""
    paths: list[str] = []
    errors: list[str] = []


@dataclass
class Reminders:
    lines: list[Line] = []
    more: int = 0  # about the same files, beyond what fits
    about: str = ""  # the command that lists those


def gate_scores(catalog: Catalog, segment: str) -> dict[int, float]:
    """How well documents match a segment by exact terms, where 1 is just enough for a reminder."""
    documents = catalog.totals.documents
    average_length = catalog.totals.length / documents
    words = query_terms(segment)[:GATE_TERMS]
    holders = {word: catalog.count_holders(word, GATE_ROWS + 1) for word in words}
    scores: dict[int, float] = defaultdict(float)
    telling: Counter[int] = Counter()
    rows, pool = 0, None
    for word in sorted(filter(holders.get, words), key=holders.__getitem__):
        rows += holders[word]
        if rows > GATE_ROWS and pool is None:  # the commoner words only add to what the rarer ones found
            pool = sorted(scores, key=scores.__getitem__, reverse=True)[:GATE_POOL]
        held = holders[word] if holders[word] <= GATE_ROWS else max(holders[word], documents // 50)  # not counted out
        weight = rarity(held, max(documents, 50))
        for doc, score in bm25(catalog.postings_of(word, pool), weight, average_length).items():
            scores[doc] += score
            telling[doc] += word not in terms_in(CHATTER)
    bar = gate_bar(len(words), documents)
    return {doc: score / bar for doc, score in scores.items() if telling[doc] >= GATE_TELLING}


def may_remind(catalog: Catalog, fact: Fact) -> bool:
    disowned = fact.get("source") and any(tag.startswith(DISOWNED) for tag in fact.tags)
    if kind_of(fact.id) != "entry" or not fact.is_current or disowned:
        return False
    shape = shape_of(fact.record.text) if fact.record and not fact.hot else ""
    return catalog.count_holders(f"=shape:{shape}", ROUTINE) < ROUTINE


def passing_gate(catalog: Catalog, segments: list[str]) -> list[Fact]:
    """The best entry if it reaches the bar, and those that come near it, best first."""
    best: dict[int, float] = defaultdict(float)
    for segment in segments:
        for doc, score in gate_scores(catalog, segment).items():
            best[doc] = max(best[doc], score)
    if max(best.values(), default=0) < 1:
        return []
    near = sorted((doc for doc in best if best[doc] >= GATE_NEAR), key=lambda doc: (best[doc], doc), reverse=True)
    ids = catalog.ids_of(near[:GATE_POOL])
    facts = catalog.facts(ids.values())
    ranked: list[Fact] = []
    for doc in near[:GATE_POOL]:
        fact = facts.pop(ids.get(doc, ""), None)
        if fact and best[doc] >= (GATE_NEAR * ranked[0].score if ranked else 1) and may_remind(catalog, fact):
            fact.score = best[doc]
            ranked.append(fact)
    return ranked


def is_same_subject(fact: Fact, errors: list[str]) -> bool:
    """No module named 'yaml' is not the error of a note on another module, however alike its words."""
    quoted = re.findall(r"""(?<!\w)['"`]([A-Za-z_.-]{2,40})['"`]""", "\n".join(errors))
    subjects = terms(" ".join(quoted))
    return not subjects or not fact.terms.isdisjoint(subjects)


def leads_to(project: Project, anchor: Anchor, others: list[Anchor], path: str) -> bool:
    """Whether an anchor is now at this file."""
    if anchor.is_path and base_name(anchor.path) != base_name(path):
        return False
    if anchor.path == path:
        return anchor.is_path or holds_word(project.source(path), anchor.token)
    if project.locate(anchor, others) == [path]:
        return True
    moved_here = not anchor.is_path and anchor.token in project.definitions(path)  # the old file may still import it
    return moved_here and anchor.token not in project.definitions(anchor.path)


def is_anchored(project: Project, fact: Fact, path: str) -> bool:
    """Whether an entry is about this file. A path that was never resolved counts if it can mean no other."""
    anchors = read_anchors(fact.get("anchors"))
    for anchor in anchors:
        triggers = anchor.is_path or 0 <= fact.text.find(anchor.token) < LEAD
        if triggers and leads_to(project, anchor, anchors, path):
            return True
    resolved = {anchor.token for anchor in anchors}
    for token in paths_in(fact.text.replace(os.path.join(project.store.work, ""), "")):
        if token in resolved or not ends_path(path, token):
            continue
        if token == path or project.cached_files(token, project.files_named) in (None, [], [path]):
            return True
    return about_path(fact.get("about")) == path


def is_diary(fact: Fact) -> bool:
    """Whether an entry only tells what happened at the time, and gives no rule, reason or warning."""
    if fact.hot or fact.importance >= 4:
        return False
    text = fact.text[:REMINDER_LENGTH]
    return (fact.importance <= 2 or tells_of_the_day(text)) and not re.search(LESSON, text)


def anchored_to(catalog: Catalog, project: Project, path: str, known: Container[str] = ()) -> list[Fact]:
    """The entries about one file: the important and the newest first, and a mere diary last."""
    labels = [f"=file:{quote(base_name(path))}"]
    source = project.source(path, MAX_SOURCE).lower()
    used = set(source.translate(SEPARATORS).split())
    if not used.isdisjoint(catalog.anchored_names()):  # an identifier that has moved here brings its entries along
        labels += [f"=def:{name}" for name in project.definitions(path) if is_identifier(name)]
    ids = [id for id in catalog.holding(*map(str.lower, labels)) if id not in known]
    facts = catalog.facts(ids[-PER_FILE_POOL:] if catalog.hurried else ids).values()
    found = [fact for fact in facts if kind_of(fact.id) == "entry" and is_anchored(project, fact, path)]
    found.sort(key=lambda fact: (fact.importance, fact.recorded, id_order(fact.id)), reverse=True)
    return sorted(found, key=is_diary)


def entries_about(catalog: Catalog, project: Project, path: str) -> list[Fact]:
    """For `recall --about`: the entries about a file, or about any file below a folder."""
    work = project.store.work
    paths = [path]
    if os.path.isdir(os.path.join(work, path)):
        listed = project.listing or Folder(work).names(path, deep=True)
        paths = [name.removeprefix("./") for name in listed if path == "." or name.startswith(f"{path}/")]
    facts = {fact.id: fact for name in paths for fact in anchored_to(catalog, project, name)}
    return list(facts.values())


def reminder_line(project: Project, fact: Fact) -> Line:
    now = project.store.now
    labels = [f"{days_between(fact.recorded or now, now)}d", *project.labels(fact, aged=False)]
    worked, failed = len(fact.runs("worked")), len(fact.runs("failed"))
    if failed > worked:
        labels.append(f"failed {failed}x, worked {worked}x")
    text = fact.statement.partition("\nJournaled as: ")[0][: 4 * REMINDER_LENGTH]
    return Line(fact.id, labels, project.store.rulings.scrub(text), fact.get("masking") != "verbatim")


class Reminding:
    """One hook's reminders for one context, which hears each entry once, and only so much in all."""

    def __init__(self, catalog: Catalog, session: Session, agent: str) -> None:
        self.catalog, self.session, self.agent = catalog, session, agent
        self.store = catalog.store
        self.project = Project(self.store)
        self.result = Reminders()
        words = session.context(agent)
        self.known = {id for word in words for id in word.items}
        if not agent:  # `log` cannot tell who calls it, and credits the main context
            theirs = {id for word in session.words() if word.agent and word.kind == "wrote" for id in word.items}
            self.known -= theirs - {id for word in words if word.kind != "wrote" for id in word.items}
        self.known |= self.store.rulings.ids("forgot")
        self.room = CONTEXT_BUDGET - sum(word.size for word in words)
        self.room_for_files = FILES_BUDGET - sum(word.size for word in words if word.kind == "file")

    def unheard(self, facts: list[Fact]) -> list[Fact]:
        """Those that this context has not heard, with each wording once."""
        by_text: dict[str, Fact] = {}
        for fact in facts:
            if fact.id not in self.known:
                by_text.setdefault(fact.text, fact)
        return list(by_text.values())

    def show(self, kind: str, trigger: str, facts: list[Fact], room: int) -> int:
        """Take as many of the facts as fit, unless a twin hook is first. Returns how many did not fit."""
        facts = self.unheard(facts)
        lines: dict[str, Line] = {}
        size = REMINDER_FRAME + (len(trigger) if kind == "file" else 0)
        for fact in facts:
            line = reminder_line(self.project, fact)
            length = len(line.render(REMINDER_LENGTH)) + 1
            if size + length > min(room, self.room):
                break
            size += length
            lines[line.id] = line
        if not lines:
            return len(facts)
        claimed = self.session.claim(Word(kind, self.agent, list(lines), size))
        self.known.update(lines)
        self.room -= size
        self.result.lines += [lines[id] for id in claimed]
        if claimed:
            noted = {"time": iso_time(self.store.now), "on": kind, "trigger": excerpt(trigger, 120), "ids": claimed}
            self.store.files.jot(REMINDED, self.store.rulings.scrub(json.dumps(noted, ensure_ascii=False)))
        return len(facts) - len(lines)

    def of_text(self, kind: str, segments: list[str], most: int) -> None:
        """What the context has heard still sets the bar, or a repeated prompt would pull up the next best."""
        trigger = "".join(segments[:1]) if self.store.settings.capture else ""
        facts = passing_gate(self.catalog, segments)
        if kind == "error":
            facts = [fact for fact in facts if is_same_subject(fact, segments)]
        self.show(kind, trigger, facts[:most], CONTEXT_BUDGET)

    def of_files(self, paths: list[str]) -> None:
        """An old diary would drown the notes that still hold, so it is only counted, unless there are none."""
        found = {path: anchored_to(self.catalog, self.project, path, self.known) for path in paths}
        facts = [fact for facts in found.values() for fact in facts if may_remind(self.catalog, fact)]
        long_ago = self.store.now - DIARY_DAYS * DAY
        wanted = [fact for fact in facts if fact.last_used > long_ago or not is_diary(fact)] or facts[:1]
        if not wanted:
            return
        named = [path for path in paths if found[path]]
        room = min(EVENT_BUDGET, self.room_for_files)
        self.result.more = self.show("file", " ".join(named), wanted, room)
        self.result.more += len(facts) - len(wanted)
        self.result.about = os.path.commonpath(named) or "."


# ======================================================================================================================
# Journal: what an agent decides (log, mark, pattern), what is imported, and what must be erased
# ======================================================================================================================

LIKE_LINE = 0.5  # the overlap of words at which `log` names a hot line as much like the new one


@dataclass
class Draft:
    """An entry about to be journaled, and what is asked of it."""

    text: str
    importance: int = 0  # 0 for the usual
    tags: list[str] = []
    key: str = ""
    type: str = ""
    about: str = ""
    supersedes: list[str] = []
    valid: str = ""
    hot: bool = False
    headline: str = ""
    core: str = ""
    locked: bool = False
    unlock: bool = False
    verbatim: bool = False
    more: dict[str, str] = {}  # fields that the engine adds

    @property
    def line_tags(self) -> list[str]:
        return [*self.tags, "locked"] if self.locked else self.tags


@dataclass
class Logged:
    id: str
    verdict: str = "journaled"  # or published, confirmed, refreshed, history
    line: Entry | None = None
    superseded: list[str] = []
    like: Entry | None = None
    clipped: bool = False
    masked: bool = False
    local: bool = False  # it is about one file, and Tier 1 is full


@dataclass
class Marked:
    id: str
    action: str
    line: Entry | None = None
    replaces: str = ""


def draft_record(store: Store, run: str, id: str, draft: Draft) -> Record:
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
        **store.moment_in(run),
        **draft.more,
    }
    text = store.rulings.scrub(mask(draft.text, not draft.verbatim))
    return Record({name: value for name, value in fields.items() if value}, text)


def journal(store: Store, caller: Caller, draft: Draft) -> Record:
    run = writing_run(store, caller)
    record = draft_record(store, run, store.next_id(run), draft)
    store.record(run, record)
    return record


def find_entry(store: Store, id: str) -> Entry:
    """An entry from hot memory or, as a line ready to be lifted, from the archive or a log."""
    fact = store.fact(id)
    if fact.state == "forgotten":
        raise Refusal(f"{id} is forgotten, and its text is gone.")
    if fact.hot:
        return fact.hot
    if entry := fact.entry:
        entry.set("restored", str(entry.generation + 1))
        entry.text, entry.as_read = mask(entry.text, entry.guess), ""
        entry.pointer = entry.pointer or fact.path or fact.archived[-1].path
        return entry
    if fact.record and fact.record.text and kind_of(id) == "entry":
        return headline(fact.record, fact.path, run_of(id))
    raise Refusal(f"there is no entry {id}. Find its ID with `recall WORDS`.")


def retire(hot: Hot, entry: Entry, reason: str) -> None:
    """Archive every line of an entry, wherever it is."""
    for line in [line for line in hot.entries() if line.id == entry.id] or [entry]:
        if reason == "status:closed" and line.tier == 2 and line in hot.parts:
            line.status = "closed"
        hot.retire(line, reason)


def require_unlocked(store: Store, caller: Caller, entries: Iterable[Entry], attempt: Draft) -> None:
    """A locked line is the owner's. An attempt on it is journaled, and the next briefs put it to them."""
    for entry in entries:
        if entry.locked and not attempt.unlock:
            attempt.supersedes = []
            attempt.more["blocked"] = entry.id
            record = journal(store, caller, attempt)
            raise Refusal(
                f"{entry.id} is locked, so it stays; your attempt is kept as {record.id}. "
                "With the owner's word, add --unlock."
            )


def inherited_key(store: Store, draft: Draft) -> str:
    """What supersedes a keyed entry is the key's next value."""
    keys = [find_entry(store, id).key for id in draft.supersedes]
    return draft.key or next(filter(None, keys), "")


def is_late_report(draft: Draft, current: Fact) -> bool:
    """Whether a value became true before the current one did. A bare date cannot order two events of one day."""
    valid = parse_time(draft.valid)
    if valid and valid < current.valid and local_date(valid) == local_date(current.valid):
        draft.valid = local_time(current.valid)
        return False
    return bool(valid and valid < current.valid)


def twin_line(store: Store, draft: Draft) -> Entry | None:
    """The hot line that says just what a new headline would."""
    if not draft.hot or draft.key or draft.supersedes:
        return None
    for entry in store.hot().entries():
        if entry.tier != 3 and entry.status != "closed" and not entry.key:
            said = store.journaled(entry.id).text if entry.text.endswith("…") else entry.text
            if one_line(said) == one_line(draft.headline or draft.text):
                return entry
    return None


def log_entry(store: Store, caller: Caller, draft: Draft, timeline: Sequence[Fact] = ()) -> Logged:
    """Journal an entry, give it the headline it asks for, and retire what it supersedes."""
    old = {id: find_entry(store, id) for id in draft.supersedes}
    current = next((fact for fact in timeline[-1:] if fact.hot or fact.is_current), None)
    if draft.key:
        draft.more["rev"] = str(len(timeline) + 1)
    if current and is_late_report(draft, current):
        record, run = journal(store, caller, draft), caller.writes_to
        store.archive([Archived(headline(record, log_path(run), run), f"superseded:{current.id}")], run)
        return Logged(record.id, "history", superseded=[current.id])
    rivals = [fact for fact in timeline if fact.hot or fact is current]
    if current and rivals == [current] and one_line(draft.text) in current.wordings and not old:
        return Logged(current.id, "confirmed", confirm(store, caller, current.id, draft))
    if not store.hot().fault and (twin := twin_line(store, draft)):
        draft.more["repeats"] = "" if draft.headline else twin.id
        journal(store, caller, draft)
        return Logged(twin.id, "refreshed", confirm(store, caller, twin.id, draft))
    old.update({fact.id: find_entry(store, fact.id) for fact in rivals})
    require_unlocked(store, caller, old.values(), draft)
    record = journal(store, caller, draft)
    if not (draft.hot or old):
        return Logged(record.id)
    try:
        return publish(store, caller.writes_to, record, draft, list(old.values()))
    except TROUBLES as refusal:
        kept = f"{record.id} is journaled, but not in hot memory"
        raise Refusal(f"{kept}: {refusal} Then: mark active {record.id}") from None


def publish(store: Store, run: str, record: Record, draft: Draft, old: list[Entry]) -> Logged:
    """Give a new entry its line. What supersedes a hot line takes its place, whatever was asked."""
    hot_ids = {entry.id for entry in store.hot_entries()}
    inherited = [entry for entry in old if entry.id in hot_ids and entry.tier != 3]
    kinds = [entry.get("kind") or entry.status for entry in inherited if entry.is_core]
    core = draft.core or next(filter(KINDS.__contains__, kinds), "")
    shown = draft.hot or inherited

    def change(hot: Hot) -> None:
        for entry in old:
            retire(hot, entry, f"superseded:{record.id}")
        entry = headline(record, log_path(run), run, text=draft.headline)
        entry.add_tags(draft.line_tags)
        if shown:
            move(hot, entry, 1 if core else 2, core or "active", run)
        fit_tier1(hot, store.settings, run, [record.id])

    store.edit(run, change)
    hot = store.hot()
    logged = Logged(record.id, "published" if shown else "journaled", hot.find(record.id), [entry.id for entry in old])
    if logged.line:
        logged.like = like_line(hot, logged.line)
        logged.clipped = len(one_line(draft.headline or record.text)) > MAX_HEADLINE
        logged.local = bool(core) and hot.size(1) >= store.settings.tier1_max
    return logged


def like_line(hot: Hot, line: Entry) -> Entry | None:
    """The hot line that a new one most likely replaces."""
    words = frozenset(terms(line.text))
    others = [entry for entry in hot.entries() if entry is not line and entry.tier != 3]
    if line.key:  # two keys name two things, however alike their values
        others = [entry for entry in others if not entry.key]
    shares = {overlap(words, frozenset(terms(entry.text))): entry for entry in others}
    return shares[max(shares)] if shares and max(shares) >= LIKE_LINE else None


def confirm(store: Store, caller: Caller, id: str, draft: Draft) -> Entry | None:
    """The same words again are a use of the entry that holds them, which takes on whatever else is asked."""
    line = store.hot().find(id)
    if draft.core and not (line and line.tier == 1):
        mark(store, caller, "core", [id], kind=draft.core)
    else:
        mark(store, caller, "used" if line else "active", [id])

    def amend(hot: Hot) -> None:
        if entry := hot.find(id):
            entry.add_tags(draft.line_tags)
            entry.importance = draft.importance or entry.importance
            entry.set("type", draft.type or entry.get("type"))
            entry.set("about", draft.about or entry.get("about"))

    if not store.hot().fault:
        store.edit(caller.writes_to, amend)
    return store.hot().find(id)


# ---- mark


@dataclass
class Marking:
    """One `mark` of one entry."""

    hot: Hot
    entry: Entry
    run: str
    fresh: bool  # the first of its kind in this run
    kind: str


def mark_used(marking: Marking) -> None:
    marking.entry.refresh(marking.run)


def mark_failed(marking: Marking) -> None:
    entry = marking.entry
    entry.refresh(marking.run)
    if entry.tier == 3:
        entry.observations = max(0, entry.observations - marking.fresh)
        if not entry.observations:
            marking.hot.retire(entry, "falsified")


def mark_active(marking: Marking, status: str = "active") -> None:
    entry = marking.entry
    entry.tags = [tag for tag in entry.tags if tag.lower() != "locked"]
    move(marking.hot, entry, max(2, entry.tier), status, marking.run)


def mark_watch(marking: Marking) -> None:
    mark_active(marking, "watch")


def mark_closed(marking: Marking) -> None:
    retire(marking.hot, marking.entry, "status:closed")


def mark_core(marking: Marking) -> None:
    entry = marking.entry
    kinds = [word for word in (marking.kind, entry.get("kind"), entry.status, "decision") if word in KINDS]
    move(marking.hot, entry, 1, kinds[0], marking.run)


MARKS: dict[str, Callable[[Marking], None]] = {
    "used": mark_used,
    "worked": mark_used,
    "failed": mark_failed,
    "active": mark_active,
    "watch": mark_watch,
    "closed": mark_closed,
    "core": mark_core,
}


def check_marks(store: Store, caller: Caller, action: str, entries: list[Entry], unlock: bool) -> None:
    """Refuse a change of standing that would give a key two values, or move a locked line."""
    hot = store.hot(to_change=True)
    holders = {entry.key: entry.id for entry in hot.entries() if entry.key}
    for entry in entries:
        if action != "closed" and store.is_withheld(entry.id):
            raise Refusal(f"{entry.id} is private, and {HOT} is shared. To share it, log its text anew.")
        if action != "closed" and entry.key in holders and not hot.find(entry.id):
            holder = holders[entry.key]
            raise Refusal(f"{holder} is the current value of {entry.key}. Change it with `log --key {entry.key}`.")
    attempt = Draft(f"Tried to mark {' '.join(entry.id for entry in entries)} {action}.", unlock=unlock)
    require_unlocked(store, caller, [entry for entry in entries if action != "core" or entry.tier != 1], attempt)


def mark(
    store: Store, caller: Caller, action: str, ids: list[str], unlock: bool = False, kind: str = ""
) -> list[Marked]:
    """Record a use, or change the standing of entries. Every ID is checked before anything is written."""
    entries = {id: find_entry(store, id) for id in ids}
    if action not in USES:
        check_marks(store, caller, action, list(entries.values()), unlock)
    if action == "core":
        for id in [id for id in entries if entries[id].tier == 3]:
            entries[id] = graduate(store, caller, entries[id])
    run = writing_run(store, caller)
    fresh = set()
    if action == "closed":
        note_deed(store, run, "closed")
    else:
        use = action if action in USES else "used"
        fresh = {id for id, entry in entries.items() if note_use(store, run, use, entry.id)}

    def change(hot: Hot) -> None:
        for id, found in entries.items():
            if id != found.id and (pattern := hot.find(id)):
                hot.retire(pattern, f"graduated:{found.id}")
            entry = hot.find(found.id) or found
            if entry.get("about") and action != "failed":
                entry.set("about", Project(store).content_mark(entry.get("about")))
            if action not in USES or hot.find(id):
                MARKS[action](Marking(hot, entry, run, id in fresh, kind))
        fit_tier1(hot, store.settings, run, [entry.id for entry in entries.values()])
        fit_tier3(hot, store.settings)

    if not store.hot().fault:
        store.edit(run, change)
    results = []
    for id, entry in entries.items():
        store.ledger.drop_questions_on(id)
        replaces = id if id != entry.id else ""
        results.append(Marked(entry.id, action, store.hot().find(entry.id), replaces))
    return results


def vouched_for(project: Project, action: str, ids: list[str]) -> list[str]:
    """The entries of other branches that this mark says hold here. A use says so only where git cannot tell."""
    if action in ("closed", "failed", "watch"):
        return []
    found = []
    for id in ids:
        origin = project.store.origin(id)
        label = project.foreign_branch(id, origin.position, origin.ended)
        if label.startswith("deleted") or label and action not in USES:
            found.append(id)
    return found


# ---- Patterns


def graduate(store: Store, caller: Caller, pattern: Entry) -> Entry:
    """The rule that a pattern becomes. Its record keeps the evidence and the condition that would refute it."""
    if not store.hot().find(pattern.id):
        raise Refusal(f"{pattern.id} is in the archive. Bring it back first: mark active {pattern.id}")
    origin = f"Graduated from {pattern.id}. Evidence: {', '.join(pattern.evidence)}. Falsify: {pattern.falsify}"
    record = journal(store, caller, Draft(f"{pattern.text}\n{origin}", 5))
    entry = headline(record, log_path(caller.writes_to), caller.writes_to, text=pattern.text)
    entry.set("kind", "rule")
    return entry


def new_pattern(store: Store, hypothesis: str) -> Entry:
    """Its number follows every pattern's, even one whose line cannot be read."""
    texts = [store.hot().text, *map(store.safe.text, store.archives())]
    opening = r"(?im)^[^\w\n]*(?:ARCHIVED:[^\]\n]*\][^[\n]*\[[^\]\n]*\][^\w\n]*)?(?:\w+: ?)?P(\d{1,8})"
    taken = [int(number) for text in texts for number in re.findall(opening, text)]
    taken += [number_of(entry.id) for entry in store.hot().entries(3)]
    return Entry(f"P{max(taken, default=0) + 1:03}{store.suffix()}", 3, hypothesis)


def observe(store: Store, caller: Caller, subject: str, evidence: list[str], falsify: str) -> Marked:
    """Start a pattern, or strengthen the one that `subject` names. Evidence must resolve, and counts once."""
    for cited in evidence:
        if kind_of(cited) == "pattern" or not store.resolves(cited):
            raise Refusal(f"the evidence {cited} is no entry or run in this store. Find its ID with `recall WORDS`.")
    hypothesis = clip(subject, MAX_HEADLINE)
    stated = {entry.text: entry.id for entry in store.hot(to_change=True).entries(3)}
    id = parse_id(subject) or stated.get(hypothesis, "")
    if kind_of(id) == "pattern":
        pattern, subject = find_entry(store, id), ""
    elif falsify:
        pattern = new_pattern(store, hypothesis)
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
    if pattern.observations < ESTABLISHED <= reached:
        fields["as"] = "established"
    store.record(run, Record(fields, f"{subject} | Falsify: {falsify}" if falsify else ""))
    store.edit(run, change)
    return Marked(pattern.id, "observed", store.hot().find(pattern.id))


# ---- import

IMPORT_PLACES = (
    "memory-bank", ".serena/memories", "memory.jsonl", ".mulch/expertise", "engram-export.json", "doc/adr", "docs/adr",
    "docs/decisions", "tasks/lessons.md", "progress.txt", "scripts/ralph/progress.txt", "memory/????-??-??*.md",
)  # fmt: skip
IMPORT_TYPES = (".md", ".markdown", ".txt", ".json", ".jsonl")
MAX_IMPORT = 64 * 1024 * 1024  # bytes in one file
IMPORT_BATCH = 200  # entries in one log


@dataclass
class Skipped:
    path: str
    why: str


@dataclass
class Intake:
    imported: list[str] = []
    unchanged: int = 0
    skipped: list[Skipped] = []
    found: list[str] = []  # what there is to import, when no path was given


def claude_folder() -> str:
    return os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")


def find_imports(store: Store) -> list[str]:
    """Other tools' memories of this project."""
    from glob import escape as literal
    from glob import glob

    name = re.sub("[^A-Za-z0-9]", "-", (store.git and store.git.main) or store.root)
    if len(name) > 200:  # Claude Code cuts it there, and adds a hash
        name = name[:200] + "*"
    places = [os.path.join(literal(claude_folder()), "projects", name, "memory")]
    for folder in (claude_folder(), os.path.join(store.root, ".claude")):
        for settings in ("settings.json", "settings.local.json"):
            if moved := read_object(Folder(folder).text(settings)).get("autoMemoryDirectory"):
                places.append(literal(os.path.expanduser(str(moved))))
    places += [os.path.join(literal(store.work), place) for place in IMPORT_PLACES]
    found = [os.path.dirname(path) if "?" in place else path for place in places for path in glob(place)]
    return [path for path in dict.fromkeys(found) if source_files(path)]


def source_files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    names = sorted(Folder(path).names(".", deep=True))
    return [os.path.normpath(os.path.join(path, name)) for name in names if name.lower().endswith(IMPORT_TYPES)]


def read_import(path: str, siblings: Container[str], project: str) -> tuple[list[Imported], list[str]]:
    """One file's entries, and what was wrong with it. Of an export of several projects only ours is taken."""
    if not os.path.isfile(path):
        return [], ["there is no such file"]
    if os.path.getsize(path) > MAX_IMPORT:
        return [], ["it is over the limit of 64 MB"]
    text, name = read_text(path), os.path.basename(path)
    if "\0" in text:
        return [], ["it is not UTF-8 text"]
    text = re.sub("\r\n?", "\n", text)
    if name.lower().endswith((".json", ".jsonl")):
        entries, complaints = read_json_lines(text, name)
    else:
        entries, complaints = read_markdown(text, name, siblings), []
    projects = sorted({entry.project for entry in entries} - {""})
    if len(projects) > 1:
        entries = [entry for entry in entries if entry.project.lower() == project.lower()]
        others = ", ".join(other for other in projects if other.lower() != project.lower())
        complaints.append(f"it holds other projects ({others}): to take one of them, pass --project NAME")
    return entries, complaints


def import_draft(store: Store, entry: Imported, text: str, file: str) -> Draft:
    source = relative(store.work, file) or file.replace(os.path.expanduser("~"), "~", 1)
    when = min(entry.time or os.path.getmtime(file), store.now)
    tags = [tag for tag in entry.tags if tag != "locked" and mask(tag) == tag]
    return Draft(text, tags=tags[:20], more={"source": quote(source), "at": iso_time(when), "on": ""})


def supersede_reworded(drafts: list[Draft], dropped: list[Fact]) -> None:
    """An entry that has left its source, where one much like it has appeared, was reworded."""
    if len(dropped) * len(drafts) > 1_000_000:
        return
    for draft in drafts:
        words = frozenset(terms(draft.text)) if dropped else frozenset()
        for fact in dropped:
            if fact.get("source") == draft.more["source"] and overlap(fact.terms, words) >= 0.6:
                draft.supersedes.append(fact.id)


def import_drafts(store: Store, earlier: list[Fact], paths: list[str], project: str, intake: Intake) -> list[Draft]:
    """What is new in these files."""
    files = unique(file for path in paths for file in source_files(os.path.abspath(path)))
    siblings = set(map(os.path.basename, files))
    imports = {fact.id for fact in earlier}
    standing = [fact for fact in earlier if fact.replaced_by not in imports]  # a source may go back to an old wording
    known = {MASK} | {one_line(fact.record.text) for fact in standing if fact.record}
    seen = {""}  # control codes alone make no entry
    drafts = []
    for file in with_progress(files, "Reading"):
        try:
            entries, complaints = read_import(file, siblings, project)
        except OSError as error:
            entries, complaints = [], [f"it cannot be read ({error.strerror})"]
        intake.skipped += [Skipped(presentable(file), presentable(why)) for why in complaints[:20]]
        for entry in entries:
            text = clip_bytes(presentable(entry.text).strip(), MAX_ENTRY)
            words = one_line(text)
            if words in seen:
                continue
            seen.add(words)
            if words in known or store.rulings.scrub(words) in known:
                intake.unchanged += 1
            else:
                drafts.append(import_draft(store, entry, text, file))
    live = [fact for fact in earlier if fact.is_current and not fact.hot]
    supersede_reworded(drafts, [fact for fact in live if one_line(fact.text) not in seen])
    return drafts


def journal_batch(store: Store, drafts: list[Draft]) -> list[str]:
    run = store.create_log("note", closed=True)
    records = []
    for serial, draft in enumerate(drafts, 1):
        records.append(draft_record(store, run, f"{run}-E{serial:02}", draft))
    store.record(run, *records)
    return [record.id for record in records]


# ---- redact and forget


def every_copy(store: Store) -> list[str]:
    """The names of all that holds text, in the work tree or the safe. The caches are rebuilt instead."""
    names = {HOT, *store.files.names(".bimri", deep=True), *store.safe.own.names(".bimri", deep=True)}
    for folder in (".", ".bimri", LOGS, ARCHIVE, LOCAL, BACKUPS):
        with suppress(*TROUBLES):
            for stale in (name for name in os.listdir(store.files.path(folder)) if re.fullmatch(r"\..*\.tmp", name)):
                names.add(f"{folder}/{stale}" if folder != "." else f".{HOT}.tmp")
    caches = (CATALOG, INDEX, LEDGER)
    return sorted(name for name in names if not name.startswith(caches) and not name.endswith("lock"))


def erase_everywhere(store: Store, names: list[str], clean: Callable[[str], str]) -> int:
    """Returns how many files had something to erase."""
    ledger = store.ledger
    changed = sum(scrub_copies(store, name, clean) for name in with_progress(names, "Erasing"))
    for name in (SAFE_HOT, WITHHELD):
        if clean(text := store.safe.own.text(name)) != text:
            store.safe.own.write(name, clean(text))
    ledger.origins, ledger.disputes, ledger.worklist, ledger.notices = {}, {}, {}, []
    ledger.erasures = len(store.rulings.erasures)
    for run in ledger.runs.values():
        run.notices = []
        run.waiting = list(map(clean, run.waiting))
        run.cause = clean(run.cause)
        store.register(run)
    for name in store.files.names(LOCAL):
        if name.startswith(f"{LOCAL}/git-"):
            store.files.remove(name)
    store.logs.clear()
    store.index.rebuild()
    return changed


def redact(store: Store, secret: str) -> int:
    """Replace a leaked string in every copy. No entry is removed."""

    def clean(text: str) -> str:
        return erase(erase(text, secret), secret.lower())  # as a tag or a key has it

    def outline(text: str) -> list[str]:
        return re.findall(r'(?m)^# Run .*|^#+ Tier|^(?:[-*] )?\**\[[^\]\n]*\]|^  "\w+":|^<!-- \[\w+:', text)

    def holding(names: list[str]) -> dict[str, str]:
        texts = ((name, files.text(name)) for name in names for files in (store.safe.own, store.files))
        return {name: text for name, text in texts if clean(text) != text}

    found = holding(every_copy(store))
    if any(outline(clean(text)) != outline(text) for text in found.values()):
        raise Refusal("that string is part of the store's own markers, and nothing was changed. Give the secret alone.")
    unknown = [form for form in unique([secret, secret.lower()]) if store.rulings.scrub(form) != MASK]
    if unknown:
        store.add_rulings(Record({"erased": erasure_of(form)}) for form in unknown)
    erase_everywhere(store, list(found), clean)
    for name in holding(list(found)):
        raise Refusal(f"the string is still in {name}. Stop whatever writes it there, and run `redact` again.")
    return len(found)


def forget(store: Store, caller: Caller, ids: list[str]) -> None:
    """Erase entries' text from every copy. A line in the archive keeps each ID from being taken or revived."""
    facts = [store.fact(id) for id in ids]
    for fact in facts:
        if kind_of(fact.id) == "run":
            raise Refusal(f"{fact.id} is a run, and nothing was changed. `redact` takes words out of its outcome.")
        if not fact.wordings:
            raise Refusal(f"there is no entry {fact.id}, and nothing was changed. Find its ID with `recall WORDS`.")
    store.hot(to_change=True)
    wordings = {text: fact.id for fact in facts for text in fact.wordings if text and text != FORGOTTEN}
    for fact in facts:  # an imported item may come again under another heading
        item = one_line(fact.text).partition(": ")[2]
        if fact.get("source") and len(item) >= SHORTEST_WORDING:
            wordings[item] = fact.id
    store.add_rulings(Record({"erased": erasure_of(text), "forgot": id}) for text, id in wordings.items())
    run = writing_run(store, caller)

    def drop(hot: Hot) -> None:
        hot.parts = [part for part in hot.parts if not (isinstance(part, Entry) and part.id in ids)]
        for fact in facts:
            if kind_of(fact.id) != "capture":
                tombstone = Entry(fact.id, 3 if kind_of(fact.id) == "pattern" else 2, FORGOTTEN)
                tombstone.set("restored", str(fact.entry.generation + 1) if fact.entry else "")
                hot.retire(tombstone, "forgotten")

    def clean(text: str) -> str:
        for wording in wordings:
            text = erase(text, wording) if len(wording) >= SHORTEST_WORDING else text
        return text

    store.edit(run, drop)
    erase_everywhere(store, every_copy(store), lambda text: clean(store.rulings.drop_forgotten(text)))


# ======================================================================================================================
# Curation: the one queue of proposals. The engine finds and counts; the agent or a person decides.
# ======================================================================================================================

WORKLIST = 12
WINDOW = 3000  # wording is compared among hot memory and this many of the newest entries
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
    stage: str = ""
    number: int = 0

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
    return fact.hot.text if fact.hot and not fact.hot.text.endswith("…") else fact.text[:600]


def terms_without_numbers(text: str) -> frozenset[str]:
    return frozenset(word for word in terms(text) if not has_digit(word))


def is_local(fact: Fact) -> bool:
    """Whether it is a note on one file, which a reminder brings back when it applies."""
    named = [path for path in paths_in(fact.text) if re.search(EXTENSION, path)]
    return len(fact.files or named) == 1


# ---- What hot memory alone shows. These cost so little that every brief looks for them.


def find_challenges(store: Store) -> Iterator[Proposal]:
    """Recent attempts on locked lines that nobody has answered by using the line since."""
    owned = {entry.id: entry for entry in store.hot().entries(1) if entry.locked}
    runs = sorted(store.ledger.recent[-10:] + store.ledger.recent_notes, key=id_order) if owned else []
    attempts: dict[str, Record] = {}
    for run in runs:
        if attempts or "[BLOCKED:" in store.safe.text(log_path(run)):
            for record in store.records(run, "id", *USES):
                if record.get("blocked") in owned:
                    attempts[record.get("blocked")] = record
                elif record.kind in USES:
                    attempts.pop(record.id, None)
    for id, attempt in attempts.items():
        text = f"Locked {cite_line(owned[id])} was challenged by {cite(attempt.id, attempt.text, 70)}."
        yield Proposal("challenge", [id, attempt.id], f"{text} Ask the owner; if it stands", command=f"mark used {id}")


def find_rival_successors(store: Store) -> Iterator[Proposal]:
    """Two clones can each replace one line, and a merge keeps both."""
    if not store.shared:
        return
    successors: dict[str, Entry] = {}
    for entry in store.hot().entries()[:MAX_SHOWN]:
        for old in split_list(store.origin_of(entry).supersedes):
            other = successors.setdefault(old, entry)
            if run_of(other.id) != run_of(entry.id) and not entry.key:
                text = f"Both {cite_line(other)} and {cite_line(entry)} replace {excerpt(old, 40)}."
                yield Proposal("conflict", [other.id, entry.id], text, command="mark closed ID")


def find_conflicts(store: Store) -> Iterator[Proposal]:
    holders: dict[str, Entry] = {}
    for entry in store.hot().entries():
        other = holders.setdefault(entry.key, entry)
        if entry.key and other.id != entry.id:
            text = f"One key has two values, {cite_line(other)} and {cite_line(entry)}."
            yield Proposal("conflict", [other.id, entry.id], text, command="mark closed ID")
    yield from find_rival_successors(store)
    for id, lost in store.ledger.disputes.items():
        if line := store.hot().find(id):
            text = f'A merge kept {cite_line(line)}, not "{excerpt(lost, MAX_HEADLINE)}". Edit it, or if it holds'
        else:
            text = f"A merge closed {cite(id, lost, 70)}, which the other side had changed. If that is right"
        yield Proposal("conflict", [id], text, command=f"mark {'used' if line else 'closed'} {id}", salt=lost)


def find_waiting(store: Store) -> Iterator[Proposal]:
    hot = store.hot()
    full = hot.size(1) >= store.settings.tier1_max
    advice = "Tier 1 is full; close a line there, then" if full else "Promote it"
    for entry in hot.entries(2):
        if entry.status == "decision":
            text, command = f"{cite_line(entry)} waits for Tier 1. {advice}", f"mark core {entry.id}"
            yield Proposal("waiting", [entry.id], text, command=command if full else "", salt=advice, answer=command)


def find_removals(store: Store) -> Iterator[Proposal]:
    for decay in sorted(store.decays(store.hot()), key=lambda decay: (-decay.entry.importance, decay.weight)):
        entry = decay.entry
        if decay.flagged and entry.status in ("active", "watch"):
            branch = read_position(store.origin_of(entry).position).branch
            here = branch in ("", store.position.branch, *TRUNKS)
            where = "" if here else f", from branch {excerpt(branch, 60)},"
            answer = f"mark used {entry.id} (or mark closed)"
            yield Proposal("remove", [entry.id], f"{cite_line(entry)}{where} has faded.", -decay.weight, answer=answer)


def find_old_handoffs(store: Store) -> Iterator[Proposal]:
    for log in store.read_logs(store.unfinished()[:HANDOFFS]):
        days = days_between(log.ended or store.now, store.now)
        if days > OLD_AGE:
            text = f"{log.run} was left unfinished {days} days ago. If nobody will take it up"
            yield Proposal("unfinished", [log.run], text, command=f"mark closed {log.run}")


def find_crowding(store: Store) -> Iterator[Proposal]:
    """Lines that have faded are asked about one by one, and leave at the hard cap by themselves."""
    size, cap = store.hot().size(2), store.settings.tier2_max
    if size - sum(decay.flagged for decay in store.decays(store.hot())) > cap:
        text = f"Tier 2 holds {size} lines, over its {cap}. Retire some"
        yield Proposal("crowded", [], text, command="mark closed ID", salt=iso_date(store.now)[:7])


# The most pressing first
AGENDA = (find_challenges, find_conflicts, find_waiting, find_old_handoffs, find_removals, find_crowding)
CHORES = ("unfinished", "remove", "crowded")


def agenda(store: Store) -> list[Proposal]:
    found = [proposal for finder in AGENDA for proposal in finder(store)]
    return [proposal for proposal in found if proposal.key not in store.ledger.settled]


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

    def __init__(self, store: Store, catalog: Catalog) -> None:
        catalog.sync()
        self.store, self.catalog, self.hot = store, catalog, store.hot()
        self.project = Project(store)
        self.moved: set[str] = set()
        self.settled: set[str] = set()
        self.consumed: dict[str, set[str]] = defaultdict(set)  # by kind of proposal
        for record in catalog.settlements():
            self.settled.add(record.value)
            self.consumed[record.get("as")].update(split_list(record.get("ids")))

    @cached_property
    def failed(self) -> set[str]:
        return set(self.catalog.runs_with(*FAILURES))

    @cached_property
    def signature(self) -> str:
        """Changes when there is something new to look at. An idle run changes nothing that is counted here."""
        established = any(entry.confidence == "established" for entry in self.hot.entries(3))
        week = self.store.now // (7 * DAY)
        basis = self.catalog.size(), self.hot.text, established and self.store.ledger.clock, week
        return fingerprint(repr((basis, self.store.position.commit)))

    @cached_property
    def in_hot(self) -> list[Fact]:
        return [fact for fact in self.catalog.newest("hot") if fact.hot]

    @cached_property
    def recent(self) -> list[Fact]:
        facts = {fact.id: fact for fact in self.catalog.newest("id", WINDOW) + self.in_hot}
        entries = [fact for fact in facts.values() if kind_of(fact.id) == "entry"]
        usable = [fact for fact in entries if fact.state not in ("blocked", "forgotten") and not fact.get("repeats")]
        return sorted(usable, key=lambda fact: id_order(fact.id))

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
        words = {fact.id: terms_without_numbers(gist(fact)) for fact in live}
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


def wants_headline(fact: Fact) -> bool:
    """An important entry that names no file has nothing but a prompt to bring it back."""
    return fact.importance >= 4 and fact.is_current and not fact.entry and not fact.files and bool(fact.text)


def find_additions(survey: Survey) -> Iterator[Proposal]:
    ids = set(survey.catalog.important_without_headline()) - survey.consumed["add"]
    newest = sorted(ids, key=lambda id: (run_of(id) in survey.failed, id_order(id)), reverse=True)[:200]
    said = [fact.terms for fact in survey.in_hot]
    for fact in survey.catalog.facts(newest).values():
        if wants_headline(fact) and all(overlap(fact.terms, other) < 0.7 for other in said):
            said.append(fact.terms)
            failed = run_of(fact.id) in survey.failed
            source = ", from a failed run," if failed else ""
            text = f"{cite_fact(fact)} is I:{fact.importance}{source} and never had a headline."
            yield Proposal("add", [fact.id], text, fact.importance + 10 * failed)
    for fact in survey.catalog.inbox():
        yield Proposal("add", [fact.id], f"{cite_fact(fact)} awaits judgment.", 6, salt=fingerprint(fact.text))
    asked = set()
    for fact in reversed(survey.catalog.newest("capture", 200)):
        run, request = run_of(fact.id), fact.text.partition("\n")[0]
        if run in survey.failed and request not in asked and fact.is_current and not survey.store.records(run, "id"):
            asked.add(request)
            yield Proposal("add", [fact.id], f"{cite_fact(fact)} is all that {run} left behind.", 11)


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
        lasting = not reports_work(gist(new)) if pair.verdict == "same" else is_statement(gist(new))
        free = old.id not in grouped and new.id not in grouped and new.id not in groups
        settled = {old.id, new.id} <= survey.consumed["merge"]
        if pair.verdict != "contradict" and (pair.has_hot or lasting) and free and not settled:
            groups.setdefault(old.id, [old]).append(new)
            grouped.add(new.id)
    return groups.values()


def find_duplicates(survey: Survey) -> Iterator[Proposal]:
    def weight(fact: Fact) -> tuple[Any, ...]:
        place = (fact.hot.locked, -fact.hot.tier) if fact.hot else (False, -9)
        return place, len(fact.terms), id_order(fact.id)

    for group in duplicate_groups(survey):
        kept, *others = sorted(group, key=weight, reverse=True)
        others = [fact for fact in others if not (fact.hot and fact.hot.locked)]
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
    for fact in survey.catalog.often_used():
        if kind_of(fact.id) != "entry" or not fact.is_current or fact.hot and fact.hot.is_core:
            continue
        if is_passing(gist(fact)) or dates_in(gist(fact)) or is_local(fact):
            continue
        uses = len(fact.runs(*USES))
        worked, failed = len(fact.runs("worked")), len(fact.runs("failed"))
        if worked > failed or uses >= 5 and not failed:
            reason = f"was used in {plural(uses, 'run')}" + (f" and worked in {worked}" if worked else "")
            text = f"{cite_fact(fact)} {reason}: into Tier 1."
            yield Proposal("promote", [fact.id], text, uses + 2 * worked)


def outlives_its_anchor(project: Project, fact: Fact) -> bool:
    """A note that tells of the removal still holds, and so does one whose function has moved on from a renamed file."""
    names = [anchor for anchor in read_anchors(fact.get("anchors")) if not anchor.is_path]
    moved_on = bool(names) and all(project.locate(anchor, []) for anchor in names)
    return moved_on or bool(re.search(r"(?i)\b(?:removed|deleted|dropped|renamed|recreate)\b", gist(fact)))


def find_stale(survey: Survey) -> Iterator[Proposal]:
    """That a file has changed says little. That what an entry names is gone says much."""
    for fact in survey.in_hot:
        gone = [label for label in survey.project.labels(fact) if label.endswith(" is gone")]
        if gone and fact.hot and not fact.hot.locked and not outlives_its_anchor(survey.project, fact):
            text = f"{excerpt(gone[0], 120)} since {cite_fact(fact)}. Apply to close it, dismiss if it holds."
            salt = survey.project.content_mark(fact.get("about")) if fact.get("about") else gone[0]
            yield Proposal("stale", [fact.id], text, salt=salt)


def find_gaps(survey: Survey) -> Iterator[Proposal]:
    """A search is a reflex if it names no subject, if most runs make it, or if there is nothing at all to find."""
    if not survey.recent:
        return
    searches: dict[frozenset[str], tuple[str, set[int]]] = {}
    for text, log in survey.catalog.misses(500):
        words = frozenset(terms(text))
        known = next((other for other in searches if overlap(words, other) >= 0.5), words)
        searches.setdefault(known, (text, set()))[1].add(log)
    for words, (text, logs) in searches.items():
        habit = len(logs) >= max(4, survey.store.ledger.clock / 2)
        reflex = habit or words <= terms_in(REFLEX)
        if len(logs) >= 2 and not reflex and searched_in_vain(candidates(survey.catalog, Query(text))):
            reason = f'"{excerpt(text, 110)}" was searched for in vain in {len(logs)} runs.'
            yield Proposal("gap", [], reason, len(logs), "log 'THE ANSWER'", " ".join(sorted(words)))


def takes_evidence(catalog: Catalog, pattern: Fact) -> bool:
    """Not once it is refuted or closed, nor while its rule stands. One that merely faded may come back."""
    rule = catalog.fact(pattern.departure.reason.partition("graduated:")[2]) if pattern.departure else None
    return not (rule.hot or rule.successor) if rule else pattern.is_current


def theme_sources(survey: Survey, counted: set[str]) -> dict[str, Fact]:
    """The entries, and the failed runs' reasons, that no pattern has counted. A run's entry and its failure are one."""
    spent = survey.consumed["pattern"] | counted | set(map(run_of, counted))
    sources = {}
    for fact in survey.recent:
        chore = fact.id in survey.routine and not tells_of_trouble(fact.id, fact.text, survey.failed)
        is_rule = fact.entry and fact.entry.tier == 1
        if fact.id not in spent and not (fact.key or is_rule or chore):
            sources[fact.id] = fact
    sources.update(survey.catalog.facts(sorted(survey.failed - spent, key=id_order)[-500:]))
    return {id: fact for id, fact in sources.items() if fact.text}


def find_patterns(survey: Survey) -> Iterator[Proposal]:
    """Recurring themes. One that a pattern already states is offered as evidence for that pattern."""
    patterns = [(fact, fact.entry) for fact in survey.catalog.patterns() if fact.entry]
    facts = theme_sources(survey, {id for _, line in patterns for id in line.evidence})
    texts = {id: fact.text[:300] for id, fact in facts.items()}
    for core, ids in themes(texts, survey.failed):
        sample = "; ".join(cite_fact(facts[id]) for id in ids[-2:])
        latest = words_of(texts[ids[-1]])
        words = " ".join(unique(word for word in latest if stem(word) in core))
        evidence = f"--evidence {','.join(ids[-8:])}"
        command = f"pattern 'HYPOTHESIS' {evidence} --falsify 'CONDITION'"
        for pattern, line in patterns:
            cited = survey.catalog.facts(line.evidence[-3:]).values()
            said = terms(" ".join([line.text, *(fact.text[:300] for fact in cited)]))
            if len(core.intersection(said)) >= max(2, len(core) / 2):
                command = f"pattern {line.id} {evidence}" if takes_evidence(survey.catalog, pattern) else ""
        rank = len(ids) + 3 * sum(run_of(id) in survey.failed for id in ids)
        if command:
            text = f'"{words}" recurs in {len(ids)} runs, as in {sample}.'
            yield Proposal("pattern", ids, text, rank, command)


def find_graduates(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.in_hot:
        if fact.hot and fact.hot.confidence == "established":
            counted = [event.run for event in fact.events if event.record.get("as") == "established"]
            since = counted[-1:] or sorted(fact.hot.evidence, key=id_order)[:ESTABLISHED]
            last = max(map(number_of, [*since, *fact.runs("failed")]), default=0)
            survived = sum(number_of(run.id) > last for run in survey.catalog.history(1000))
            if survived >= 10:
                text = f"{cite_fact(fact)} has stood unfalsified for {survived} runs: into Tier 1 as a rule."
                rank = fact.hot.observations
                yield Proposal("graduate", [fact.id], text, rank, salt=fact.get("restored"), certain=True)


def find_skills(survey: Survey) -> Iterator[Proposal]:
    for fact in survey.catalog.often_used():
        worked = len(fact.runs("worked"))
        tried = worked + len(fact.runs("failed"))
        if fact.type == "procedural" and fact.is_current and worked >= 3 and worked >= 0.7 * tried:
            text = f"{cite_fact(fact)} worked {worked} times of {tried}: write a SKILL.md."
            yield Proposal("skill", [fact.id], text, worked)


def find_reviews(survey: Survey) -> Iterator[Proposal]:
    """A rule or a preference is followed without anyone marking it used. One that many briefs have shown is in use."""
    store = survey.store
    for fact in survey.in_hot:
        line = fact.hot
        if not line or line.tier != 1 or line.locked:
            continue
        briefs = store.ledger.clock - store.origin_of(line).clock
        followed = line.status in ("rule", "pref") and briefs >= 10
        days = days_between(fact.last_used or store.now, store.now)
        if days >= 2 * HALF_LIVES[fact.type] and not followed:
            advice = "Apply to let it fade in Tier 2, dismiss if it holds"
            text = f"{cite(fact.id, line.statement)} is unused for {days} days. {advice}."
            yield Proposal("review", [fact.id], text, days)


# ---- Carrying proposals out

if TYPE_CHECKING:
    Applied = Union[list[Marked], Logged, str]  # the last is the path of a skill


@dataclass
class Settled:
    """What became of one proposal."""

    proposal: Proposal
    verdict: str  # applied, dismissed or skipped
    result: Applied = ""


def add_headline(store: Store, caller: Caller, facts: list[Fact]) -> list[Marked] | Logged:
    fact = facts[0]
    if kind_of(fact.id) == "entry":
        return mark(store, caller, "active", [fact.id])
    text = f"{clip_bytes(fact.text, MAX_ENTRY - 1000)}\nFrom {fact.id}."
    return log_entry(store, caller, Draft(text, hot=True, headline=fact.text.lstrip("# ")))


def merge_entries(store: Store, caller: Caller, facts: list[Fact]) -> Logged:
    kept = facts[0].id
    others = [find_entry(store, fact.id) for fact in facts[1:]]

    def change(hot: Hot) -> None:
        for other in others:
            retire(hot, other, f"superseded:{kept}")
            if entry := hot.find(kept):
                entry.importance = max(entry.importance, other.importance)
                entry.refresh(other.last)
                entry.add_tags(tag for tag in other.tags if ":" not in tag)

    store.edit(writing_run(store, caller), change)
    return Logged(kept, "kept", superseded=[other.id for other in others])


def write_skill(store: Store, _caller: Caller, facts: list[Fact]) -> str:
    """Returns its path. An existing skill is never overwritten."""
    fact = facts[0]
    words = re.findall("[a-z0-9]+", fold(fact.text[:200]).lower())
    words = [word for word in words if word not in STOPWORDS and word not in ("claude", "anthropic")]
    slug = "-".join(words[:4])[:36].strip("-") or "procedure"
    taken = store.files.stamp(f".claude/skills/{slug}/SKILL.md")
    name = f"{slug}-{fact.id.lower()}" if taken else slug
    path = f".claude/skills/{name}/SKILL.md"
    description = json.dumps(re.sub("[<>]", "", clip(fact.text, 300)), ensure_ascii=False)
    report = f"After following this, say how it went: `{store.command} mark worked {fact.id}` (or `failed`)."
    if not store.files.stamp(path):
        front_matter = f"---\nname: {name}\ndescription: {description}\n---\n"
        store.files.write(path, f"{front_matter}\n{fact.text}\n\n{report}\n")
    return path


def marking(action: str) -> Callable[[Store, Caller, list[Fact]], list[Marked]]:
    return lambda store, caller, facts: mark(store, caller, action, [fact.id for fact in facts])


@dataclass
class Kind:
    """A kind of proposal. One without a finder is on the agenda, and is always looked for."""

    stage: str
    find: Callable[[Survey], Iterator[Proposal]] | None = None
    apply: Callable[[Store, Caller, list[Fact]], Applied] | None = None


PROPOSALS = {  # the most valuable first
    "challenge": Kind("harvest"),
    "conflict": Kind("harvest"),
    "contradict": Kind("harvest", find_contradictions),
    "graduate": Kind("distil", find_graduates, marking("core")),
    "stale": Kind("refine", find_stale, marking("closed")),
    "pattern": Kind("consolidate", find_patterns),
    "skill": Kind("distil", find_skills, write_skill),
    "add": Kind("harvest", find_additions, add_headline),
    "merge": Kind("merge", find_duplicates, merge_entries),
    "waiting": Kind("harvest", None, marking("core")),
    "promote": Kind("refine", find_promotions, marking("core")),
    "gap": Kind("refine", find_gaps),
    "unfinished": Kind("harvest"),
    "remove": Kind("harvest", None, marking("closed")),
    "crowded": Kind("harvest"),
    "review": Kind("distil", find_reviews, marking("watch")),
}


def due_stages(survey: Survey) -> set[str]:
    """The stages whose interval has passed, and that have something new to see."""
    store, due = survey.store, set()
    for stage in STAGES:
        when, seen = store.ledger.stages.get(stage, (0, ""))
        if not 0 <= store.now - when < store.settings.interval(stage) and seen != survey.signature:
            due.add(stage)
    harvested, _ = store.ledger.stages.get("harvest", (0, ""))
    if store.ledger.reminded > harvested:  # a brief has promised something new
        due.add("harvest")
    return due


def propose(survey: Survey, stages: Collection[str]) -> list[Proposal]:
    """What these stages find, and the earlier proposals that still stand. Kinds take turns, best first within each."""
    numbered = survey.store.ledger.proposals
    standing = {stage for _, stage in numbered.values()}
    always = agenda(survey.store)
    turns: dict[tuple[int, int, int], Proposal] = {}
    for place, (name, kind) in enumerate(PROPOSALS.items()):
        found = [proposal for proposal in always if proposal.kind == name]
        if kind.find and kind.stage in {*stages, *standing}:
            found = [proposal for proposal in kind.find(survey) if kind.stage in stages or proposal.key in numbered]
        found = [proposal for proposal in found if proposal.key not in survey.settled]
        for turn, proposal in enumerate(sorted(found, key=lambda proposal: -proposal.rank)):
            proposal.stage = kind.stage
            proposal.number, _ = numbered.get(proposal.key, (0, ""))
            turns[turn // 3, place, turn] = proposal
    return [turns[turn] for turn in sorted(turns)]


def publish_worklist(survey: Survey, proposals: list[Proposal], stages: Collection[str], only: str) -> list[Proposal]:
    """Number the best proposals. A number is never used again; a stage with more to offer stays due."""
    store, ledger = survey.store, survey.store.ledger
    listed = [proposal for proposal in proposals if only in ("", proposal.stage)][:WORKLIST]
    for proposal in listed:
        if not proposal.number:
            proposal.number = ledger.numbered = ledger.numbered + 1
    numbered = [proposal for proposal in proposals if proposal.number]
    ledger.proposals = {proposal.key: [proposal.number, proposal.stage] for proposal in numbered}
    ledger.worklist = {proposal.key: proposal.text for proposal in numbered if PROPOSALS[proposal.kind].find}
    ledger.news = [] if "harvest" in stages else ledger.news
    for stage in stages:
        unlisted = any(proposal.stage == stage and not proposal.number for proposal in proposals)
        ledger.stages[stage] = [0, ""] if unlisted else [store.now, survey.signature]
    return listed


def settle(survey: Survey, caller: Caller, proposal: Proposal, apply: bool) -> Settled:
    """Carry out or decline a proposal. Either way the log records it, and it never comes back."""
    store, kind = survey.store, PROPOSALS[proposal.kind]
    settled = Settled(proposal, "applied" if apply else "dismissed")
    if apply and kind.apply:
        settled.result = kind.apply(store, caller, list(survey.catalog.facts(proposal.ids).values()))
    for id in proposal.ids:
        if kind_of(id) == "note":
            store.consume(id)
    fields = {"settled": proposal.key, "as": proposal.kind, "ids": ",".join(filter(parse_id, proposal.ids))}
    store.record(writing_run(store, caller), Record(fields, settled.verdict))
    store.ledger.proposals.pop(proposal.key, None)
    store.ledger.worklist.pop(proposal.key, None)
    store.ledger.settled.append(proposal.key)
    survey.settled.add(proposal.key)
    return settled


def settle_all(survey: Survey, caller: Caller, proposals: list[Proposal], apply: bool) -> Iterator[Settled]:
    """Settle in order. Once an entry has been retired or moved, what else was proposed for it is looked at anew."""
    for proposal in proposals:
        moves = set(proposal.ids) if apply and proposal.kind != "skill" else set()
        if moves & survey.moved:
            yield Settled(proposal, "skipped")
        elif proposal.key not in survey.settled:
            yield settle(survey, caller, proposal, apply)
            survey.moved |= moves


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


def has_news(store: Store) -> bool:
    """Whether the worklist is sure to hold something that nobody has seen, and it is time to say so."""
    ledger = store.ledger
    pause = DAY if PERIODS[store.settings.cadence_class] else 7 * DAY
    if abs(store.now - ledger.reminded) < pause:
        return False
    listed = " ".join(ledger.worklist.values())
    unseen = [name for name in store.files.names(INBOX, deep=True) if name not in listed]
    ledger.news = [id for id in ledger.news[-5:] if wants_headline(store.fact(id))]
    return bool(ledger.news) or any(store.files.changed(name) > ledger.inbox_told for name in unseen)


def choose_asks(store: Store, run: str) -> list[str]:
    """What this run's brief asks. Chores are spaced out, so that most briefs ask nothing; the rest is in `status`."""
    ledger = store.ledger
    if store.hot().fault:  # no answer could be written
        return []
    found = [proposal for finder in AGENDA for proposal in finder(store)]
    keys = {proposal.key for proposal in found}
    keys |= {Proposal("unfinished", [run], "").key for run in ledger.handoffs}  # newer ones hide it only for a while
    ledger.asked = {key: runs for key, runs in ledger.asked.items() if key in keys}
    ledger.settled = [key for key in ledger.settled if key in keys]
    chores_due = not ledger.chore_clock or not 0 < ledger.clock - ledger.chore_clock < CHORE_SPACING
    asks: list[str] = []
    for proposal in found:
        runs = ledger.asked.get(proposal.key, [])
        new = len(runs) < SHOWINGS and (chores_due or proposal.kind not in CHORES)
        if proposal.key not in ledger.settled and (run in runs or new) and len(asks) < ASKS:
            asks.append(proposal.question(store.command))
            ledger.asked[proposal.key] = unique([*runs, run])
    if chores_due and len(asks) < ASKS and has_news(store):
        asks.append(f"Curation is due: {store.command} maintain")
        ledger.reminded, ledger.inbox_told, ledger.news = store.now, time.time(), []
    if asks:
        ledger.chore_clock = ledger.clock
    return asks


# ======================================================================================================================
# Capture: what transcripts tell of a run
# ======================================================================================================================

TRANSCRIPT_HEAD, TRANSCRIPT_TAIL, TRANSCRIPT_LINE = 1 << 20, 8 << 20, 1 << 20  # bytes
HOOK_START = 0.25  # seconds that a hook may take to get going
SKELETON_LINE = MAX_SKELETON // 7  # bytes
EDIT_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit", "apply_patch", "write_file", "replace")
CLIENT_ELEMENT = r"""(?sx)
    \A\s*<([a-z]+[-_][a-z_-]+)(?:\ [^<>]*)?>(?:.*?</\1>|(?!\ ).*)  # unless a sentence goes on from an unclosed tag
    | \A\s*<task-notification>.*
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
        custom = text.startswith("<command-message>") or arguments and name not in BUILT_IN_COMMANDS.split()
        return f"{name} {arguments}".strip() if custom else ""
    for _ in range(20 if "<" in text else 0):
        text = re.sub(CLIENT_ELEMENT, "", text)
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
                    row = read_long_row(line) if len(line) == TRANSCRIPT_LINE else json.loads(line)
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
        if kind == "event_msg":
            return self.read_codex(row["payload"])
        if kind == "response_item":
            return self.read_codex_call(row["payload"])
        attachment = row.get("attachment", {})
        content = row.get("message", {}).get("content", [])
        if attachment.get("type") == "max_turns_reached":
            self.shown = "overflow"
        elif attachment.get("type") == "queued_command":
            self.ask(text_of(attachment["prompt"]))
        elif row.get("isApiErrorMessage"):
            self.shown, self.cause = "fail", text_of(content)
        elif row.get("isCompactSummary"):
            self.summary = text_of(content).rpartition("\nSummary:")[2]
        elif kind in ("user", "assistant"):
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                self.read_block(block, kind == "assistant")
        return None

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
            self.failed.append(self.commands[block["tool_use_id"]])

    def read_codex(self, event: dict[str, Any]) -> None:
        item = event.get("item", {}) if event["type"] == "item_completed" else event
        if item["type"] == "UserMessage":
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
            cleaned = [clean(presentable(text)[:2000]) for text in texts[:40] if text]
            said = [clip(text, limit) for text in cleaned]
            if len(texts) > 40:
                said.append("…")
            if any(said):
                lines.append(clip_bytes(f"{label}: {'; '.join(said)}", SKELETON_LINE))
        return lines


def read_long_row(start: bytes) -> dict[str, Any]:
    """A row too long to parse. If it is a request, its opening words stand for it."""
    head = decode(start[:20_000])
    if not re.search(r'"type": ?"user"', head[:2000]) or '"tool_result"' in head or '"isMeta":true' in head:
        return {}
    opening = re.search(r'"(?:content|text)": ?("(?:[^"\\]|\\[^u]|\\u\w{4}){0,1000})', head)
    text = json.loads(opening[1] + '"') + "…" if opening else "(a request too long to read is omitted)"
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
        run.cause = last_words(skeleton.cause[:2000]) if skeleton.shown == "fail" else ""

    def clean(text: str) -> str:
        openings = [entry.text[:60] for entry in store.hot().entries()[:100]]
        known = [opening for opening in openings if len(opening) >= SHORTEST_WORDING]
        lines = [line for line in text.split("\n") if not any(opening in line for opening in known)]
        return store.rulings.scrub("\n".join(lines))

    if store.settings.capture:
        earlier = "\n".join(record.text for record in store.records(run.id, "capture"))
        lines = [line for line in skeleton.lines(clean) if line not in earlier]
        if lines:
            store.record(run.id, Record({"capture": store.next_id(run.id, "C")}, "\n".join(lines)))
    store.ledger.remember_offsets(skeleton.offsets)


# ======================================================================================================================
# Core: Memory, the class behind every door. It takes plain values and the locks, and returns typed results.
# ======================================================================================================================

SHELVED_AGE = 30  # days after which another branch's unfinished run is told only on that branch, and in `status`
FADED_RUNS = 3  # working runs for which a faded line stays in the brief
ORPHAN_STEP = 0.5  # seconds, for reading dead runs' transcripts, and again for ending them
NO_RUN = "no run"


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


@dataclass
class Brief:
    run: str = NO_RUN
    date: str = ""
    cadence: str = ""
    command: str = ""
    tiers: dict[int, list[Line]] = {}
    faded: int = 0
    personal: list[Line] = []
    notices: list[str] = []
    recaps: list[Recap] = []
    more_unfinished: int = 0
    own: Log | None = None  # this run so far, since a context can lose what it has journaled
    retired: list[str] = []  # entries of those runs that have been closed since
    asks: list[str] = []
    outdated: bool = False  # the store awaits `migrate`


@dataclass
class Closed:
    run: str = ""  # nothing if the caller has none
    outcome: str = ""  # nothing if it stays open
    archived: int = 0
    others: list[str] = []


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


@dataclass
class Details:
    """What an entry opened by its ID has besides."""

    history: list[str]
    evidence: list[str]
    falsify: str
    outcome: str
    about: str
    related: list[dict[str, str]]


@dataclass
class Recalled:
    results: list[Result] = []
    details: list[Details] = []  # one for each result, if they were opened by ID


@dataclass
class Worklist:
    archived: list[Archived] = []
    settled: list[Settled] = []
    proposals: list[Proposal] = []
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
    brief_tokens: int = 0


def passage(text: str, query: str) -> str:
    """A short stretch of `text` that shows the first of the query's words in it."""
    text = one_line(text)
    places = (text.lower().find(word) for word in query.lower().split() if word not in STOPWORDS)
    first = min((place for place in places if place >= 0), default=0)
    if first <= 200:
        return clip(text, 280)
    return "…" + clip(text[first - 80 : first + 400], 280)


def describe(project: Project, fact: Fact, text: str) -> Result:
    store, now = project.store, project.store.now
    is_entry = kind_of(fact.id) == "entry"
    forgotten = fact.id in store.rulings.ids("forgot")
    branch = read_position(store.origin(fact.id).position).branch if is_entry else ""
    return Result(
        id=fact.id,
        text=FORGOTTEN if forgotten else store.rulings.scrub(text),
        date=iso_date(fact.recorded or now),
        file=presentable(fact.path),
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
        labels=project.labels(fact) if is_entry else [],
        branch=branch or None,
        source=unquote(fact.get("source")) or None,
    )


def history_of(fact: Fact) -> list[str]:
    """The last dozen things that happened to it."""
    events = []
    for line in fact.archived:
        if line.reason != COPY:
            events.append((line.date, f"archived by {line.run}: {line.reason}"))
    for event in fact.events:
        said = f": {event.record.text}" if event.record.text else ""
        events.append((iso_date(event.time), f"{event.record.kind} in {event.run}{said}"))
    events.sort(key=lambda event: event[0])
    lines = [f"{date} {event}".strip() for date, event in events[-12:]]
    if len(events) > 12:
        lines.insert(0, f"({len(events) - 12} earlier events)")
    return lines


def details_of(catalog: Catalog, project: Project, fact: Fact) -> Details:
    """Related to an ID are the patterns that cite it, the entries that mention it and, for a run, its own entries."""
    line, about = fact.entry or Entry(fact.id, 2, ""), fact.get("about")
    others = citing(catalog, fact.id) + catalog.of_run(fact.id)
    related = [{"id": other.id, "text": clip(other.text, 120)} for other in others]
    about = project.file_change(about) or about_path(about)
    return Details(history_of(fact), line.evidence, line.falsify, fact.get("outcome"), about, related)


def standing_notices(store: Store) -> list[str]:
    """Faults that need a person. They are told until they are mended."""
    notices = [f"{problem}. Until then nothing is archived for decay." for problem in store.problems]
    if not store.hot().text.strip():
        notices.append(f"{HOT} is missing or empty; `start` restores it.")
    return notices + [f"{problem}." for problem in store.hot().problems()]


def streak_alarm(streak: int, latest: Log | None) -> list[str]:
    if streak < FAILURE_STREAK:
        return []
    cause = f" The latest: {excerpt(latest.reason, 200)}" if latest and latest.reason else ""
    return [f"The last {streak} runs in a row ended in fail or overflow.{cause}"]


def hot_line(project: Project, entry: Entry, aged: bool) -> Line:
    labels = []
    if entry.locked:
        labels.append("locked")
    if entry.status == "watch":
        labels.append("watch")
    if entry.tier == 3:
        labels.append(entry.confidence)
    else:
        labels += project.labels(Fact(entry.id, hot=entry), aged)
    text = project.store.rulings.scrub(entry.statement[:MAX_QUERY])
    return Line(entry.id, labels, text, entry.guess)


def hot_lines(project: Project, entries: Iterable[Entry], aged: bool = True) -> list[Line]:
    """Keyed facts by key, then work in hand before what is only watched, the important and the recent first."""

    def order(entry: Entry) -> tuple[Any, ...]:
        urgency = (-entry.importance, -number_of(entry.last)) if entry.tier == 2 else ()
        return not entry.key, entry.key, entry.status == "watch", urgency

    live = sorted((entry for entry in entries if entry.status != "closed"), key=order)
    lines = [hot_line(project, entry, aged) for entry in live[:MAX_SHOWN]]
    return lines + [Line(entry.id, [], "…") for entry in live[MAX_SHOWN:]]  # these will only be counted


def long_faded(store: Store) -> set[str]:
    """The faded lines that have had their time in the brief. It is counted in working runs, so a holiday takes none.

    A recovered line that nobody has used fades too, once the work of its run has been taken up.
    """
    ledger = store.ledger
    faded = [decay.entry.id for decay in store.decays(store.hot()) if decay.flagged and not decay.entry.is_core]
    faded += [id for id in ledger.recovered if run_of(id) not in ledger.handoffs]
    ledger.faded = {id: ledger.faded.get(id, ledger.worked) for id in faded}
    return {id for id, since in ledger.faded.items() if ledger.worked - since >= FADED_RUNS}


def handoffs(store: Store, project: Project) -> tuple[list[Recap], int]:
    """How the last run ended, and the unfinished ones, this branch's first. Also how many of those are left out."""
    last, unfinished = store.ledger.last_active, store.unfinished()
    runs = unfinished[:HANDOFFS]
    if last not in unfinished[HANDOFFS:] and last not in store.rulings.ids("done"):
        runs = unique([last, *runs])
    recaps = []
    for log in store.read_logs(runs):
        branch = project.foreign_run(log)
        labels = present(branch)
        age = days_between(log.ended or store.now, store.now)
        if age > OLD_AGE and log.is_unfinished:
            labels.append(f"{age}d")
        if not branch or log.run in unfinished and age <= SHELVED_AGE:
            recaps.append(Recap("Last run" if log.run == last else "Earlier run", log, labels, bool(branch)))
    recaps.sort(key=lambda recap: recap.elsewhere)
    told = [recap.log.run for recap in recaps]
    if len(unfinished) <= HANDOFFS or unfinished[HANDOFFS - 1] not in told:  # what comes after a shelved run is older
        return recaps, 0
    return recaps, len(unfinished) - HANDOFFS


def adopt_bullets(store: Store, run: str) -> None:
    """A plain bullet that a person has typed into a tier becomes an entry where it stands."""
    if store.hot().fault:
        return
    records = {}
    for stray in store.hot().strays[:100]:
        if stray.bullet and stray.source not in records:
            text = store.masked(clip_bytes(stray.bullet, MAX_ENTRY))
            draft = Draft(text, core="rule" if stray.tier == 1 else "", more={"source": HOT})
            records[stray.source] = draft_record(store, run, store.next_id(run), draft)
            store.record(run, records[stray.source])

    def replace_bullets(hot: Hot) -> None:
        for stray in hot.strays:
            if stray.source in records:
                status = "rule" if stray.tier == 1 else "active"
                entry = headline(records[stray.source], log_path(run), run, status)
                entry.tier = stray.tier
                hot.parts[hot.parts.index(stray.source)] = "" if hot.find(entry.id) else entry

    if records:
        store.edit(run, replace_bullets)


def latest_failures(store: Store) -> list[Log]:
    """The runs that have failed in a row, the latest first."""
    ended = [run for run in reversed(store.ledger.recent) if run not in store.ledger.runs]
    closed = (log for log in store.read_logs(ended) if log.closed)
    return list(takewhile(lambda log: log.outcome in FAILURES, closed))


def retired_entries(store: Store, logs: list[Log]) -> list[str]:
    """The entries of these runs that someone has closed or superseded since."""
    ids = [record.id for log in logs for record in log.entries]
    archived = store.archived(ids, since=min((log.started for log in logs), default=0))
    return [line.entry.id for line in archived if not line.by_arithmetic and line.reason != COPY]


def latest_reminders(store: Store) -> list[dict[str, Any]]:
    """The last ten showings, the latest first, each with the text of its first entry."""
    lines = store.files.text(REMINDED).split("\n")[-11:]
    showings = list(filter(None, map(read_object, reversed(lines))))
    for shown in showings:
        ids = shown["ids"] = shown["ids"] if is_list_of_strings(shown.get("ids")) else []
        text = store.journaled(parse_id(ids[0])).text if ids else ""
        shown["text"] = excerpt(store.rulings.scrub(text), 120)
    return showings


def personal_store(now: float) -> Store:
    return Store(os.path.join(data_folder(), "personal"), now)


class Memory:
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

    # ---- Runs

    def start(self, arrival: Arrival | None = None, note: bool = False) -> Brief:
        """Open or join a run, end the orphans, do the upkeep, and make the brief. A failed write only adds a notice."""
        store, caller = self.store, self.caller
        if store.generation() == 3:
            return Brief(command=store.command, outdated=True)
        store.check(create=True)
        if caller.role == "hook" and caller.session:
            self.session.add(Word("start", items=[arrival.transcript] if arrival else []))
        notices: list[str] = []
        asks: list[str] = []
        try:
            skeletons = self.read_ahead()
            with store.writing(create=True):
                run = self.open_or_join(arrival or Arrival(), note, skeletons)
                adopt_bullets(store, run.id)
                upkeep(store, run.id, decay=True)
                long_faded(store)
                if run.cadence != "note":  # a curation run is not the loop's next run
                    self.hand_over_news(run)
                    asks = choose_asks(store, run.id)
                if needs_run_flag(store, run, caller):
                    notices.append(f"Pass --run {run.id} to every BIMRI command in this run.")
        except TROUBLES as error:
            if caller.run and not caller.writes_to:
                raise
            warn(error)
            if caller.role == "hook":
                self.note_failure(error)
            notices.append(f"A write failed: {error}")
        brief = self.brief(store.ledger.runs.get(caller.writes_to), notices)
        brief.asks = asks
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
        store.reclaim_runs()
        joined, orphans = choose_run(store, caller)
        # Only these logs are read, however many runs are open, unless the ledger turns out to be behind.
        if not all(store.is_open(known.id) for known in [joined, *orphans] if known):
            open_runs(store)
            joined, orphans = choose_run(store, caller)
            orphans = [orphan for orphan in orphans if store.is_open(orphan.id)]
            joined = joined if joined and store.is_open(joined.id) else None
        if joined:
            capture(store, joined, skeletons.get(joined.id) or Skeleton(""))
            join_run(store, joined, caller)
        run = joined or open_run(store, caller, note)
        caller.writes_to = run.id
        if caller.role == "hook" and caller.session:
            self.session.add(Word("run"))
        self.end_orphans(orphans, skeletons)
        if arrival.source in ("fork", "resume") and arrival.transcript not in ("", *run.transcripts):
            skip_history(store, run, arrival.transcript, forked=arrival.source == "fork")
        run.follow(arrival.transcript)
        store.register(run)
        return run

    def end_orphans(self, orphans: list[Run], skeletons: dict[str, Skeleton]) -> None:
        """One whose transcript is unread waits for the next start. One that cannot be written costs only itself."""
        store, by = self.store, self.caller.writes_to
        unread = [run for run in orphans if run.id not in skeletons and any(map(file_size, run.transcripts))]
        ready = [run for run in orphans if run not in unread]
        for run in within(2 * ORPHAN_STEP, ready):
            try:
                capture(store, run, skeletons.get(run.id) or Skeleton(""))
                end_run(store, run, ending_of(store, run, orphan=True), by)
            except TROUBLES as error:
                store.ledger.notices.append(f"{run.id} cannot be closed: {error}")
        recover(store, by)

    def hand_over_news(self, run: Run) -> None:
        """Give a run what no brief has told yet."""
        ledger, errors = self.store.ledger, self.store.files.text(HOOK_ERRORS)
        if errors and ledger.hook_errors != fingerprint(errors):
            ledger.hook_errors = fingerprint(errors)
            ledger.notices.append("A hook failed, so a write may be missing: " + errors.strip().rpartition("\n")[2])
        run.notices = unique(run.notices + ledger.notices)[-10:]
        ledger.notices = []

    def note_failure(self, error: object) -> None:
        """A hook has nobody to tell, so it leaves word for the next brief."""
        store = self.store
        if os.path.isdir(os.path.join(store.root, ".bimri")) and store.generation() == 4:
            store.files.jot(HOOK_ERRORS, f"{iso_time(store.now)} {excerpt(str(error), 240)}")

    def brief(self, run: Run | None = None, notices: Sequence[str] = ()) -> Brief:
        store = self.store
        brief = Brief(NO_RUN, local_date(store.now), store.settings.cadence_class, store.command, notices=[*notices])
        if run:
            brief.run, brief.own = run.id, store.log(run.id)
            brief.notices += run.notices
        try:
            self.add_hot_memory(brief)
        except TROUBLES as error:
            brief.notices.append(f"{HOT} cannot be read: {error}")
        brief.personal = self.personal_lines()
        failures = latest_failures(store)
        brief.notices += streak_alarm(len(failures), failures[0] if failures else None)
        brief.recaps, brief.more_unfinished = handoffs(store, self.project)
        repeated = [recap.log for recap in brief.recaps if not recap.log.went_well]
        if brief.own:
            repeated.append(brief.own)
        brief.retired = retired_entries(store, repeated)
        return brief

    def add_hot_memory(self, brief: Brief) -> None:
        store = self.store
        faded, entries = long_faded(store), store.hot_entries()
        for tier in TIER_NAMES:
            shown = [entry for entry in entries if entry.tier == tier and entry.id not in faded]
            brief.tiers[tier] = hot_lines(self.project, shown)
        brief.faded = len(faded & store.hot().ids())
        if store.exists:
            brief.notices += standing_notices(store)

    def personal_lines(self) -> list[Line]:
        with suppress(*TROUBLES):
            if not self.store.personal and os.path.exists(os.path.join(data_folder(), "personal", HOT)):
                store = personal_store(self.store.now)
                return hot_lines(Project(store), store.hot().entries(1), aged=False)
        return []

    def subagent_brief(self) -> Brief:
        entries = [entry for entry in self.store.hot_entries() if entry.tier == 1]
        lines = hot_lines(self.project, entries, aged=False)
        return Brief(command=self.store.command, tiers={1: lines}, personal=self.personal_lines())

    def close(self, exit: Exit | None = None, arrival: Arrival | None = None, shown: str = "") -> Closed:
        """End the caller's run if it may, and hold the caps. A hook first leaves word, in case it loses the lock."""
        store, caller = self.store, self.caller
        if not store.exists or store.generation() == 3:
            return Closed()
        if caller.role == "hook" and caller.session:
            self.session.add(Word("end"))
        transcript = arrival.transcript if arrival else ""
        skeletons = {}
        if known := self.named_run():
            known.follow(transcript)
            skeletons[known.id] = read_transcripts(store, known)
        done = self.merged_handoffs()
        with store.writing():
            run = run_by_name(open_runs(store), caller) if arrival else find_run(store, caller)
            if run is None:
                return Closed(others=list(store.ledger.runs)[-5:])
            run.follow(transcript)
            run.finished = run.finished or bool(arrival)  # unless the transcript shows otherwise
            capture(store, run, skeletons.get(run.id) or read_transcripts(store, run))
            run.shown = run.shown or shown
            closing = may_close(store, run, caller)
            if not arrival and not exit and (caller.session or caller.role == "hook" or not closing):
                run.finished = True
            if not closing:
                return Closed(run.id)
            return self.end_own(run, exit, done)

    def merged_handoffs(self) -> list[str]:
        """The unfinished runs of side branches that have been merged here, so that work here takes them up."""
        store = self.store
        here = ("", store.position.branch, *TRUNKS)
        runs = [run for run, (branch, _) in store.ledger.handoffs.items() if branch not in here]
        return [log.run for log in store.read_logs(runs[-HANDOFFS:]) if not self.project.foreign_run(log)]

    def end_own(self, run: Run, exit: Exit | None, done: list[str]) -> Closed:
        store = self.store
        ending = ending_of(store, run, exit.code if exit else None)
        if exit and ending.outcome in FAILURES:
            ending.cause = ending.cause or exit.cause
        end_run(store, run, ending, run.id, done)
        recover(store, run.id)
        if run.cadence != "note":
            store.save_state(last_closed_at=iso_time(store.now))
        archived = upkeep(store, run.id, decay=False)
        return Closed(run.id, next(store.read_logs([run.id])).outcome, len(archived))

    def compacted(self, transcript: str, summary: str) -> None:
        """Capture what the conversation's context is about to lose."""
        store = self.store
        if known := self.named_run():
            known.follow(transcript)
            skeleton = read_transcripts(store, known)
            skeleton.summary = summary or skeleton.summary
            with store.writing():
                if run := run_by_name(open_runs(store), self.caller):
                    run.follow(transcript)
                    capture(store, run, skeleton)

    def turn_ended(self) -> None:
        """Note a normal end of turn and, if the lock is free, do what a sandboxed command could not."""
        store = self.store
        self.session.add(Word("stop"))
        store.keep_hand_edits()
        if store.files.stamp(BACKLOG) or store.git and store.safe.is_home and not store.safe.mode:
            store.patience = 0
            with suppress(*TROUBLES), store.locking():
                tend_safe(store, BACKLOG_STEP)

    def running_job(self, note: bool) -> str:
        """A live run of a wrapper or a cron line, if there is one. Curation and the loop do not hold each other up."""
        store = self.store
        store.load()
        for run in list(store.ledger.runs.values()):
            rival = is_job(run) and (run.cadence == "note") == note
            if rival and store.is_open(run.id) and liveness(store, run) == "alive":
                return run.id
        return ""

    def run(self, command: list[str], timeout: float | None, exclusive: bool, curate: bool) -> int:
        """Wrap an agent in a run, and return its exit status. It runs even if the store cannot be written."""
        store, caller = self.store, self.caller
        if curate and not (store.exists and self.maintain().proposals):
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
        outer = (*SESSION_VARIABLES, "CLAUDE_PID", "BIMRI_RUN")  # they would name another run
        environment = {name: value for name, value in os.environ.items() if name not in outer}
        if caller.writes_to:
            environment.update(BIMRI_RUN=caller.writes_to, BIMRI_ROOT=store.root)
        ended = supervise(command, environment, timeout)
        try:
            if caller.writes_to:
                after = Store(store.root, clock(), store.work)
                Memory(after, Caller("wrapper", caller.writes_to)).close(ended)
        except TROUBLES as error:
            warn(error)
        return ended.status

    def outcome(self, outcome: str, why: str) -> str:
        """Record how the caller's run went, and return its ID. An outcome alone makes no store outside git."""
        store = self.store
        if is_users_engine() and not store.exists and not store.git:
            return ""
        why = re.sub(r"(stamped by R\w+)\.?$", r"(\1)", mask(why))  # or it would read as the engine's stamp
        with store.writing(create=is_users_engine() and bool(self.caller.session)):
            run = own_log(store, self.caller)
            if not run:
                raise Refusal("you have no open run to give an outcome. Run `start` first, or pass --run.")
            store.record(run, Record({"outcome": outcome}, store.rulings.scrub(why)))
            if run not in store.ledger.runs:
                store.ledger.take_ending(next(store.read_logs([run])))
        self.leave_word(Word("outcome"))
        return run

    def leave_word(self, word: Word) -> None:
        """Tell the hooks of the caller's conversation, if it has any."""
        run = self.named_run() or self.store.ledger.runs.get(self.caller.writes_to)
        keys = present(self.caller.session) or (run.sessions if run else [])
        if keys and not self.store.personal:
            Session(self.store, keys[-1]).add(word)

    # ---- Writing

    def check_draft(self, draft: Draft) -> None:
        """Mask a draft, and refuse what cannot be journaled."""
        store, guess = self.store, not draft.verbatim
        draft.text = store.rulings.scrub(mask(draft.text, guess))
        draft.headline = one_line(store.rulings.scrub(mask(draft.headline, guess)))
        if not draft.text:
            raise Refusal("there is no text to journal. Write: log 'what happened, and why'", 2)
        stated = f"{draft.key}: {draft.text}"
        if draft.key and mask(stated, guess) != stated:  # as in --key db-password
            draft.text = MASK
        if draft.locked and not draft.core:
            raise Refusal("only a Tier 1 line can be locked. Add --core rule.", 2)
        if draft.valid:
            valid = parse_when(draft.valid, store.now)
            if valid > store.now:
                reason = "--valid-from says when a fact became true, so it cannot lie ahead"
                raise Refusal(f"{reason}. Put the date in the text.", 2)
            draft.valid = local_time(valid)
        if draft.about:
            path = relative(store.work, draft.about)
            if not path or not os.path.isfile(draft.about):
                raise Refusal(f"--about needs a file inside {store.work}, and {draft.about} is not one.")
            draft.about = self.project.content_mark(quote(path))
        if len(draft.headline) > MAX_HEADLINE:
            draft.text += f"\nHeadline: {draft.headline}"
        draft.hot = draft.hot or bool(draft.headline or draft.core or draft.key or draft.about)

    def log(self, draft: Draft) -> Logged:
        store, typed = self.store, draft.text
        self.check_draft(draft)
        store.check(create=True)
        draft.more["anchors"] = self.project.find_anchors(draft.text)
        if draft.supersedes:
            store.come_back()
        draft.key = inherited_key(store, draft)
        with open_catalog(store, create=True) if draft.key else nullcontext() as catalog, store.writing(create=True):
            if catalog:
                catalog.sync()  # another writer may have set the key while we waited
            logged = log_entry(store, self.caller, draft, catalog.timeline(draft.key) if catalog else [])
            if draft.importance >= 4 and not logged.line and not draft.more["anchors"]:
                store.ledger.news = [*store.ledger.news[-5:], logged.id]
        if logged.verdict in ("confirmed", "refreshed") and vouched_for(self.project, "active", [logged.id]):
            with store.writing():  # said again here, so it holds here
                store.add_rulings([Record({"holds": logged.id})])
        logged.masked = draft.text.count(MASK) > typed.count(MASK)
        self.leave_word(Word("wrote", items=[logged.id]))
        return logged

    def mark(self, action: str, ids: list[str], unlock: bool = False) -> list[Marked]:
        """A run can only be closed: its unfinished work then leaves the brief."""
        store = self.store
        runs = [id for id in ids if kind_of(id) == "run" and action == "closed"]
        entries = [id for id in ids if id not in runs]
        vouched = vouched_for(self.project, action, entries)
        with store.writing():
            for run in runs:
                if not store.log(run):
                    raise Refusal(f"there is no run {run}. `history` lists them.")
            marked = mark(store, self.caller, action, entries, unlock) if entries else []
            rulings = [Record({"done": run}) for run in runs]
            rulings += [Record({"holds": id}) for id in vouched]
            if rulings:
                store.add_rulings(rulings)
        return marked + [Marked(run, action) for run in runs]

    def pattern(self, subject: str, evidence: list[str], falsify: str) -> Marked:
        subject, falsify = (one_line(self.store.rulings.scrub(mask(text))) for text in (subject, falsify))
        if not subject or not evidence:
            raise Refusal("state the pattern, or the ID of one, and name the entries that show it with --evidence.", 2)
        with self.store.writing():
            return observe(self.store, self.caller, subject, evidence, falsify)

    def take_in(self, paths: list[str], project: str, dry_run: bool) -> Intake:
        """Import other tools' memories. The lock is taken for one batch at a time, so no hook waits long."""
        store = self.store
        if not paths:
            return Intake(found=find_imports(store))
        intake, earlier = Intake(), []
        with open_catalog(store, not dry_run) if store.exists or not dry_run else nullcontext() as catalog:
            if catalog:
                earlier = list(catalog.facts(catalog.holding("=source:")).values())
            drafts = import_drafts(store, earlier, paths, project or os.path.basename(store.root), intake)
            batch: list[Draft] = []
            for draft in with_progress(drafts, "Importing"):
                batch.append(draft)
                if dry_run:
                    intake.imported.append(f"(new) {excerpt(draft.text, 100)}")
                elif len(batch) == IMPORT_BATCH or draft is drafts[-1]:
                    with store.writing(create=True):
                        intake.imported += journal_batch(store, batch)
                    batch = []
            if catalog:
                catalog.sync()
        return intake

    def redact(self, secret: str) -> Record | None:
        """Returns the entry that tells of it, unless the string was nowhere."""
        if not 6 <= len(secret) <= MAX_ENTRY or secret in MASK:
            raise Refusal("give the leaked string on stdin, 6 characters to 64 KB long: redact < FILE")
        with self.erasing():
            files = redact(self.store, secret)
            said = f"Redacted a leaked string in {plural(files, 'file')}."
            return journal(self.store, self.caller, Draft(said, 2)) if files else None

    def forget(self, ids: list[str]) -> list[str]:
        """Returns the captures that remain of the same runs."""
        with self.erasing():
            forget(self.store, self.caller, ids)
        captures = [record for run in unique(map(run_of, ids)) for record in self.store.records(run, "capture")]
        return [record.id for record in captures if record.text != FORGOTTEN]

    @contextmanager
    def erasing(self) -> Iterator[None]:
        with open_catalog(self.store) as catalog, self.store.writing():
            catalog.discard()
            yield

    # ---- Reading

    def recall(self, query: Query) -> Recalled:
        store, project = self.store, self.project
        query.text = store.rulings.scrub(mask(query.text))
        if len(query.text) > MAX_QUERY:
            raise Refusal(f"the query is over the limit of {MAX_QUERY:,} characters. Search for a few words.")
        if not store.exists and (store.personal or is_users_engine()):  # it comes with the first write
            return Recalled()
        with open_catalog(store) as catalog:
            opened = catalog.facts(query.ids)
            details = [details_of(catalog, project, fact) for fact in opened.values()]
            facts = [] if opened else self.search(catalog, query)
        unknown = [id for id in query.ids if kind_of(id) == "entry" and id not in opened]
        if unknown:
            facts = [fact for fact in facts if unknown[0].lower() in fact.text.lower()]
            if not facts:
                raise Refusal(f"there is no entry {unknown[0]}. Search by words instead: recall 'some words'")
        if opened:
            self.note_recall([id for id in opened if kind_of(id) in ("entry", "pattern")])
            return Recalled([describe(project, fact, fact.text[: 2 * MAX_ENTRY]) for fact in opened.values()], details)
        if searched_in_vain(facts) and not query.is_narrowed:
            self.note_recall(["?" + clip(query.text or query.key, 200)])
        return Recalled([describe(project, fact, passage(fact.text, query.text)) for fact in facts])

    def search(self, catalog: Catalog, query: Query) -> list[Fact]:
        if not query.about:
            return search(catalog, query)
        work = self.store.work
        path = "." if same_file(work, query.about) else relative(work, query.about)
        if not path:
            raise Refusal(f"--about needs a file or folder inside {work}, and {query.about} is not one.")
        words, tags = set(query_terms(query.text)), set(query.tags)
        facts = []
        for fact in entries_about(catalog, self.project, path):
            if words <= fact.terms and tags <= set(fact.tags) and query.admits(fact, catalog):
                facts.append(fact)
        facts.sort(key=lambda fact: not fact.is_current)
        return facts[: query.limit]

    def note_recall(self, noted: list[str]) -> None:
        """Inside a run, opening an entry is a use and a vain search is a miss. Neither may spoil the answer.

        Reading changes no file that git tracks, so in a shared store they wait for the run's next write.
        """
        store = self.store
        if store.ledger.stamp and not store.ledger.runs or not noted:
            return
        with suppress(*TROUBLES), store.locking() if store.shared else store.writing():
            if run := find_run(store, self.caller):
                run.waiting = unique(run.waiting + noted)[-100:]
                if not store.shared:
                    record_waiting(store, run)

    def remind(self, occasion: Occasion) -> Reminders:
        """What this context should hear now. It waits for no lock, and writes nothing outside .bimri/local/."""
        store = self.store
        segments = prompt_segments(occasion.prompt)
        errors = unique(segment for output in occasion.errors for segment in failure_segments(output))
        inside = [relative(store.work, path) for path in occasion.paths[:20]]
        paths = unique(present(*inside))
        if not store.settings.reminders or not (segments or errors or paths):
            return Reminders()
        store.patience = 0
        with open_catalog(store, hurried=True) as catalog:
            if not catalog.totals.documents:
                return Reminders()
            reminding = Reminding(catalog, self.session, occasion.agent)
            reminding.of_text("request", segments, PER_PROMPT)
            reminding.of_text("error", errors[:ERROR_SEGMENTS], PER_ERROR)
            reminding.of_files(paths)
            return reminding.result

    def history(self, since: float, limit: int) -> list[Log]:
        """The latest runs, newest first."""
        with open_catalog(self.store) as catalog:
            return list(self.store.read_logs(run.id for run in reversed(catalog.history(limit, since))))

    def timeline(self) -> list[PastRun]:
        with open_catalog(self.store) as catalog:
            return catalog.history()

    def status(self) -> Status:
        store, settings = self.store, self.store.settings
        with open_catalog(store) as catalog:
            counts, opened = catalog.count_outcomes(), catalog.runs_with("")
            runs = catalog.history(1000)
            if all(run.outcome in ("", *FAILURES) for run in runs):
                runs = catalog.history()
            store.ledger.settled += [record.value for record in catalog.settlements()]
        store.catch_up()  # in memory only: `status` writes nothing
        closed = [run for run in reversed(runs) if run.outcome]
        outcomes = [run.outcome for run in closed]
        failure = next(store.read_logs(run.id for run in closed if run.outcome in FAILURES), None)
        hot = store.hot()
        return Status(
            project=excerpt(str(store.state.get("project_id") or os.path.basename(store.root)), 80),
            cadence=settings.cadence_class,
            shared=store.shared,
            runs=sum(counts.values()),
            open_runs=opened,
            owners={run: liveness(store, store.ledger.runs.get(run) or Run(run)) for run in opened},
            tiers={str(tier): hot.size(tier) for tier in TIER_NAMES},
            caps={str(tier): getattr(settings, f"tier{tier}_max") for tier in TIER_NAMES},
            outcomes={outcome: counts.get(outcome, 0) for outcome in OUTCOMES},
            lately={outcome: outcomes[:20].count(outcome) for outcome in OUTCOMES},
            latest=[{"id": run.id, "outcome": run.outcome or "open"} for run in runs[-48:]],
            failure_streak=failure_streak(outcomes),
            last_failure=excerpt(f"{failure.run} {failure.outcome}: {failure.reason}", 400) if failure else None,
            alarms=streak_alarm(failure_streak(outcomes), failure) + self.silence_alarm(runs),
            notices=standing_notices(store),
            judgment=self.judgment()[:100],
            doubtful=self.doubtful_lines(),
            reminders=latest_reminders(store),
        )

    def doubtful_lines(self) -> list[str]:
        lines = []
        for entry in self.store.hot().entries()[:MAX_SHOWN]:
            if labels := self.project.labels(Fact(entry.id, hot=entry), aged=False):
                lines.append(f"{entry.id}: {excerpt(', '.join(labels), 200)}")
        return lines

    def silence_alarm(self, runs: list[PastRun]) -> list[str]:
        """A run that is dated ahead was under a wrong clock, and is no sign of life."""
        now, period = self.store.now, PERIODS[self.store.settings.cadence_class]
        starts = [run.started for run in runs if run.started <= now + period]
        if period and runs and not starts:
            return ["Every run is dated ahead, so a silent loop would go unnoticed. Check the clock."]
        silence = now - max(starts, default=now)
        if period and silence > 2 * period:
            return [f"The loop is silent: no run has started for {silence / HOUR:.0f} hours."]
        return []

    def judgment(self) -> list[str]:
        """The queue, as far as it is known without running a stage."""
        store, ledger = self.store, self.store.ledger
        items = [proposal.question(store.command) for proposal in agenda(store)]
        for key, text in ledger.worklist.items():
            if key in ledger.proposals and key not in ledger.settled:
                items.append(f"{text} Proposal {ledger.proposals[key][0]} of `{store.command} maintain`.")
        return items

    # ---- Looking after the store

    def maintain(self, only: str = "", apply: Sequence[str] = (), dismiss: Sequence[str] = ()) -> Worklist:
        """The safe pass, then the stages that are due, then whatever is to be settled."""
        store, caller, worklist = self.store, self.caller, Worklist()
        with open_catalog(store) as catalog:
            with store.writing():
                numbers = [*apply, *dismiss]
                listing = not numbers or "all" in numbers and not store.ledger.proposals
                if listing:
                    own = find_run(store, caller)
                    worklist.archived = upkeep(store, own.id if own else store.latest, decay=True)
                tend_safe(store, NEVER)
                if store.ledger.index_stale:
                    store.index.rebuild()
            survey = Survey(store, catalog)  # outside the store's lock, so that no hook waits for it
            stages = set(present(only))
            if listing and not only:
                stages = due_stages(survey)
            proposals = propose(survey, stages)
            with store.writing():
                if listing and store.settings.maintenance_mode == "auto" and not survey.hot.fault:
                    certain = [found for found in proposals if found.certain]
                    worklist.settled += settle_all(survey, caller, certain, apply=True)
                    proposals = [found for found in proposals if survey.moved.isdisjoint(found.ids)]
                listed = publish_worklist(survey, proposals, stages, only) if listing or only else proposals
                worklist.settled += settle_numbers(survey, caller, listed, apply, dismiss)
                if stages:
                    store.save_state(last_maintenance_run=store.ledger.count)
        worklist.proposals = [found for found in listed if found.number and found.key not in survey.settled]
        worklist.more = sum(not found.number and only in ("", found.stage) for found in proposals)
        return worklist

    def reindex(self) -> int:
        """Rebuild every cache, and return how many files there are."""
        store = self.store
        with store.writing():
            tend_safe(store, NEVER)
            store.index.rebuild()
        with open_catalog(store, fresh=True) as catalog:
            return catalog.count_files()


def clock() -> float:
    setting = os.environ.get("BIMRI_NOW")
    now = parse_time(setting) if setting else float(int(time.time()))
    if now is None:
        raise Refusal(f"BIMRI_NOW is {setting!r}. Unset it, or give an ISO 8601 time such as 2026-06-10T09:00:00Z.")
    return now


def open_store(root: str = "", start: str = "", cwd: str = "", whole_checkout: bool = False) -> Store:
    """The store that the caller means. An agent that has left the project still finds its session's run."""
    cwd = cwd or start or os.getcwd()
    if root := root or os.environ.get("BIMRI_ROOT", ""):
        return Store(os.path.abspath(root), clock(), cwd)
    store = Store(find_root(start or cwd, whole_checkout or is_users_engine()), clock(), cwd)
    if not start and not store.exists and is_store(ENGINE_FOLDER):
        beside = Store(ENGINE_FOLDER, clock())
        if run_by_name(list(beside.ledger.runs.values()), Caller()):
            return beside
    return store


# ======================================================================================================================
# Views: brief, reminders, results, status, report. Data in, text out; stored text passes through `defuse`.
# ======================================================================================================================

TIER_HEADINGS = {1: "Tier 1, core:", 2: "Tier 2, active:", 3: "Tier 3, patterns:"}
PERSONAL_HEADING = "Personal, for all projects (mark or recall these with --personal):"
REMINDER_HEADING = "BIMRI: notes from earlier work, which may bear on this:"
BRIEF_LINE = 340


def units(text: str) -> int:
    """The length of a line as Claude Code counts it."""
    if text.isascii():
        return len(text) + 1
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
    """Hot memory within `room`: Tier 1 first, and a count of whatever had to stay out."""
    sections = [(TIER_HEADINGS[tier], lines) for tier, lines in brief.tiers.items()]
    sections.insert(1, (PERSONAL_HEADING, brief.personal))
    shown: list[str] = []
    omitted = 0
    for heading, lines in sections:
        kept = [] if omitted else fit((line.render(BRIEF_LINE) for line in lines), room - 200, measure)
        omitted += len(lines) - len(kept)
        if kept:
            shown += [heading, *kept]
            room -= sum(map(measure, [heading, *kept]))
    if omitted:
        shown.append(f"({omitted} more omitted here: see {HOT}.)")
    if brief.faded:
        shown.append(f"({plural(brief.faded, 'faded line')} left out: see {HOT}.)")
    return shown


def record_line(record: Record, limit: int) -> str:
    return f"  {record.id} {excerpt(record.text, limit, record.guess)}"


def worth_repeating(log: Log, shown: Container[str]) -> list[Record]:
    unseen = [record for record in log.entries if record.id not in shown and record.text != FORGOTTEN]
    return [record for record in unseen if not record.get("blocked") and not record.get("repeats")]


def captured_lines(log: Log) -> list[str]:
    """The first and the latest request, and the latest of the rest."""
    requests = log.captured("Asked")
    parts = [("Asked", request) for request in unique(requests[:1] + requests[-1:])]
    for label in ("Changed", "Failed", "Last reply"):
        parts += [(label, said) for said in log.captured(label)[-1:]]
    return [f"  {label}: {excerpt(said, 160)}" for label, said in parts]


def recap_lines(recap: Recap, shown: Container[str]) -> list[str]:
    """How a run ended and, unless its agent called it a success, what it was doing."""
    log = recap.log
    labels = f" ({excerpt(', '.join(recap.labels), 120)})" if recap.labels else ""
    why = f" ({excerpt(log.reason, 260)})" if log.reason and log.outcome != "unrecorded" else ""
    lines = [f"{recap.lead} {log.run}{labels}: {log.outcome}{why}"]
    if log.went_well or recap.elsewhere:
        return lines
    unseen = worth_repeating(log, shown)
    earlier = sorted(unseen[:-1], key=lambda record: record.importance >= 4)
    chosen = earlier[-2:] + unseen[-1:]
    lines += [record_line(record, 140) for record in unseen if record in chosen]
    if log.outcome in FAILURES or not log.entries:
        lines += captured_lines(log)
    return lines


def run_lines(brief: Brief, measure: Callable[[str], int]) -> list[str]:
    """What earlier runs hand over, and what this one has journaled so far."""
    shown = {line.id for lines in brief.tiers.values() for line in lines} | set(brief.retired)
    lines = []
    for recap in brief.recaps:
        lines += fit(recap_lines(recap, shown), max(600, 1800 // len(brief.recaps)), measure)
    if brief.more_unfinished:
        were = "was" if brief.more_unfinished == 1 else "were"
        lines.append(f"{plural(brief.more_unfinished, 'earlier run')} {were} cut short too; `history` has more.")
    records = worth_repeating(brief.own, shown) if brief.own else []
    records.sort(key=lambda record: record.importance)
    own = fit((record_line(record, 240) for record in reversed(records)), 1500, measure)
    if own:
        lines += ["Journaled in this run:", *own]
    if omitted := len(records) - len(own):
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
    if PERSONAL_HEADING in text:
        text = re.sub(rf"{re.escape(PERSONAL_HEADING)}(?:\nR.*)*", "", text)
    return [word for line in text.split("\n") for word in line.split()[:1] if kind_of(word) == "entry"]


def shell_word(text: str) -> str:
    plain = all(char.isalnum() or char in "/._-:+@\\" for char in text)
    return text if plain else "'" + text.replace("'", "'\"'\"'") + "'"


def render_reminders(reminders: Reminders, command: str) -> str:
    if not reminders.lines:
        return ""
    lines = [REMINDER_HEADING, *(line.render(REMINDER_LENGTH) for line in reminders.lines)]
    if reminders.more:
        path = shell_word(excerpt(reminders.about, 200))
        lines.append(f"({reminders.more} more: {command} recall --about {path})")
    return "\n".join(lines)


# ---- What the writing commands answer


def describe_location(line: Entry | None) -> str:
    if not line:
        return "is in the archive"
    if line.tier == 3:
        return f"is {line.confidence} (obs:{line.observations})"
    if line.status == "decision" and line.tier == 2:
        return "waits in Tier 2, because Tier 1 is full: close a Tier 1 line, then `mark core` it"
    return f"is in Tier {line.tier}"


def render_logged(logged: Logged, command: str) -> str:
    """The ID comes first."""
    others = ", ".join(logged.superseded)
    verdicts = {
        "published": describe_location(logged.line),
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
    if logged.local:
        said.append("Tier 1 is full. An entry about one file needs no flag: it comes back when that file is opened.")
    if logged.like:
        said.append(f"If it replaces {cite_line(logged.like)}: {command} mark closed {logged.like.id}")
    return " ".join(said)


def render_marked(results: list[Marked]) -> str:
    lines = []
    for marked in results:
        plain = marked.action in USES or kind_of(marked.id) == "run"
        said = f"marked {marked.action}" if plain else describe_location(marked.line)
        replaces = f" It replaces {marked.replaces}." if marked.replaces else ""
        lines.append(f"{marked.id} {said}.{replaces}")
    return "\n".join(lines)


def render_closed(closed: Closed) -> str:
    if not closed.run:
        hint = f" If one of {', '.join(closed.others)} is yours, pass --run." if closed.others else ""
        return f"No open run to close.{hint}"
    if not closed.outcome:
        return f"{closed.run} stays open: whoever opened it will close it."
    tidied = f" Archived {plural(closed.archived, 'line')} over the caps." if closed.archived else ""
    return f"{closed.run} closed: {closed.outcome}.{tidied}"


def span_of(ids: list[str]) -> str:
    return " to ".join(unique(ids[:1] + ids[-1:]))


def render_intake(intake: Intake, dry_run: bool) -> str:
    lines = []
    for skipped in intake.skipped:
        lines.append(f"Skipped in {excerpt(skipped.path, 200)}: {excerpt(skipped.why, 300)}.")
    count = f"{len(intake.imported)} new, {intake.unchanged} unchanged"
    if dry_run:
        return "\n".join([*intake.imported[:20], *lines, f"Would import {count}. Nothing was changed (--dry-run)."])
    span = f" New: {span_of(intake.imported)}." if intake.imported else ""
    return "\n".join([*lines, f"Imported {count}.{span}"])


def render_problem(found: Problem) -> str:
    place = f"{excerpt(found.path, 300)}:{found.line}"
    return f"{place}: {excerpt(found.problem, 500)}\n  Fix: {found.fix}"


def render_found(paths: list[str], command: str) -> list[str]:
    return [f"Found notes of another tool: {command} import {shell_word(excerpt(path, 1000))}" for path in paths]


# ---- recall, history and maintain


def result_line(result: Result) -> str:
    labels = [f"{result.age_days}d", result.place, result.texture]
    labels += [label for label in result.labels if not label[:-1].isdecimal()]
    if result.failures:
        labels.append(f"failed {result.failures}x")
    if result.context:
        labels.append("context")
    if result.closed:
        labels.append(f"superseded by {result.superseded_by}" if result.superseded_by else "closed")
    if result.blocked_by:
        labels.append(f"refused by locked {result.blocked_by}")
    key = f"{result.key} (from {result.valid_from}): " if result.key else ""
    return defuse(f"{result.id} ({', '.join(labels)}) {key}{result.text}")


def render_record(result: Result, details: Details) -> str:
    """One entry in full: its text, where it stands, what became of it, and what cites it."""
    facts = [
        ("Source", result.source),
        ("Tags", ", ".join(result.tags)),
        ("Evidence", ", ".join(details.evidence)),
        ("Falsify", details.falsify),
        ("Outcome", details.outcome),
        ("About", details.about),
        *(("History", event) for event in details.history),
        *(("Related", f"{other['id']} {other['text']}") for other in details.related),
    ]
    lines = [f"From {result.file}:{result.line}, {result.date}."]
    lines += [f"{name}: {said}" for name, said in facts if said]
    return "\n".join([result_line(result), *map(defuse, lines)])


def render_recalled(recalled: Recalled, as_json: bool) -> str:
    if as_json:
        whole = [{**vars(result), **vars(details)} for result, details in zip(recalled.results, recalled.details)]
        return to_json(whole or recalled.results)
    if recalled.details:
        return "\n\n".join(map(render_record, recalled.results, recalled.details))
    lines = fit(map(result_line, recalled.results), 8000)
    if len(lines) < len(recalled.results):
        lines.append(f"({len(recalled.results) - len(lines)} more omitted.)")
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
    return log.closed and log.outcome in ("success", "unrecorded") and not log.did_work and not log.all("capture")


def deeds_of(log: Log) -> list[str]:
    """What a run journaled or, failing that, was asked."""
    lines = [record_line(record, 120).strip() for record in log.entries[:5]]
    if len(log.entries) > 5:
        lines.append(f"({len(log.entries) - 5} more)")
    return lines or [f"Asked: {excerpt(request, 120)}" for request in log.captured("Asked")[-1:]]


def history_line(log: Log) -> str:
    head = [log.run, local_time(log.started)[:16].replace("T", " ")]
    position = log.position
    if position.render():
        branch = excerpt(position.branch, 80) or "no branch"
        head += present("on", branch, position.commit[:7])
    why = f": {excerpt(log.reason, 200)}" if log.reason and log.outcome != "unrecorded" else ""
    return f"{' '.join(head)}, {log.state}{why}"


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
    lines = [f"Archived {line.entry.id} ({line.reason})." for line in worklist.archived]
    for settled in worklist.settled:
        result = settled.result
        if isinstance(result, Logged):
            said = render_logged(result, command)
        elif isinstance(result, list):
            said = render_marked(result)
        elif result:
            said = f"{settled.proposal.ids[0]} is now {result}."
        else:
            said = "dismissed." if settled.verdict == "dismissed" else "skipped, as an earlier one changed its entries."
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
    for proposal in worklist.proposals:
        lines.append(f"{proposal.number}. {proposal.kind}: {proposal.text}")
        if proposal.command:
            lines.append(f"   Complete and run: {command} {proposal.command}")
    how = f"Settle with `{command} maintain --apply N...` or `--dismiss N...`."
    if worklist.more:
        how += f" {worklist.more} more will follow."
    return "\n".join([*lines, how if worklist.proposals else "Nothing to curate."])


# ---- status, and its page


@dataclass
class Look:
    sign: str
    code: int  # its colour in a terminal, and on the page
    colour: str


BOLD, DIM, RED, GREEN, YELLOW, PURPLE, CYAN = 1, 2, 31, 32, 33, 35, 36
LOOKS = {
    "success": Look("+", GREEN, "#2f9e63"),
    "partial": Look("~", YELLOW, "#e0b03a"),
    "overflow": Look("!", PURPLE, "#9b5de5"),
    "fail": Look("x", RED, "#dc4b4b"),
    "unrecorded": Look(".", DIM, "#9aa3ad"),
    "open": Look("o", CYAN, "#3b9bd6"),
}


def percent(count: int, counts: dict[str, int]) -> str:
    return f"{count / max(1, sum(counts.values())):.0%}"


def reminder_lines(status: Status) -> list[str]:
    """When each was shown, what brought it back, and what it said."""
    lines = []
    for shown in status.reminders[:5]:
        when = str(shown.get("time"))[5:16].replace("T", " ")
        trigger = f' "{clip(str(shown["trigger"]), 60)}"' if shown.get("trigger") else ""
        first, *others = shown["ids"] or [""]
        more = f" (and {len(others)} more)" if others else ""
        occasion = f"{when} for the {shown.get('on')}{trigger}"
        lines.append(excerpt(f"{occasion}: {first} {shown['text']}{more}", 300))
    return lines


def in_colour(text: str, code: int) -> str:
    return f"\x1b[{code}m{text}\x1b[0m"


def tier_gauge(status: Status, tier: int) -> str:
    size, cap = status.tiers[str(tier)], status.caps[str(tier)]
    filled = min(20, round(20 * size / cap))
    bar = in_colour("█" * filled, YELLOW if size > cap else GREEN)
    bar += in_colour("░" * (20 - filled), DIM)
    figures = f"{size:>3}/{cap:<3}"
    return f"Tier {tier}  {bar} {figures} {TIER_NAMES[tier]}"


def outcome_sign(outcome: str) -> str:
    return in_colour(LOOKS[outcome].sign, LOOKS[outcome].code)


def outcome_row(status: Status, outcome: str) -> str:
    row = f"{outcome_sign(outcome)} {outcome:<12}"
    for counts in (status.outcomes, status.lately):
        row += f"{counts[outcome]:>7}{percent(counts[outcome], counts):>5}"
    return row


def run_summary(status: Status) -> list[str]:
    lines = []
    if status.latest:
        signs = "".join(outcome_sign(run["outcome"]) for run in status.latest)
        lines.append(f"Latest  {signs} {status.latest[-1]['id']}")
    if status.last_failure:
        lines.append(f"Failed  {status.last_failure}")
    owners = [f"{id} (owner {owner})" for id, owner in status.owners.items()]
    listed = ", ".join(owners[-8:]) or "none"
    more = f", and {len(owners) - 8} more" if len(owners) > 8 else ""
    return [*lines, f"Open    {listed}{more}"]


def render_status(status: Status, colour: bool) -> str:
    title = f"BIMRI {status.project} | {status.cadence} | {plural(status.runs, 'run')}"
    lines = [in_colour(title, BOLD), ""]
    lines += [tier_gauge(status, tier) for tier in TIER_NAMES]
    lines += [f"Brief   about {status.brief_tokens:,} tokens", "", "Outcomes           overall     last 20"]
    lines += [outcome_row(status, outcome) for outcome in OUTCOMES]
    lines += ["", *run_summary(status)]
    for heading, code, items in (
        ("Alarms", RED, status.alarms),
        ("Notices", YELLOW, status.notices),
        ("For judgment", BOLD, status.judgment),
        ("Doubtful lines", BOLD, status.doubtful),
        ("Latest reminders", BOLD, reminder_lines(status)),
    ):
        if items:
            lines += ["", in_colour(heading, code), *(f"- {item}" for item in items[:30])]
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
svg text { fill: currentColor; font-size: 12px; opacity: .7 } .alarm { color: #dc4b4b; font-weight: 600 }
.key { display: inline-block; margin-right: 1rem }
@media (max-width: 40rem) {
  th { display: none } tr { display: block; padding: .3rem 0; border-bottom: 1px solid #8883 }
  td { display: inline-block; border: 0; padding: 0 .7rem 0 0 } td:last-child { display: block; width: auto }
  svg text { font-size: 26px }
}
"""


def swatch(outcome: str, width: float = 10) -> str:
    size = f'width="{width:.0f}" height="10"'
    return f'<svg {size}><rect {size} rx="2" fill="{LOOKS[outcome].colour}"/></svg> '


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
    step = 960 / max(12, max(bars) + 1)
    shapes = ""
    for place, bar in bars.items():
        column = f'x="{place * step:.1f}" width="{step * 0.84:.1f}"'
        date = iso_date((first + place * period) * DAY)
        top = 160.0
        for outcome in filter(bar.get, LOOKS):
            height = 128 * bar[outcome] / tallest
            top -= height
            box = f'{column} y="{top:.1f}" height="{height:.1f}"'
            tip = f"{date}: {bar[outcome]} {outcome}"
            shapes += f'<rect {box} fill="{LOOKS[outcome].colour}"><title>{tip}</title></rect>'
    return (
        f'<svg viewBox="0 0 960 196" role="img" aria-label="Outcomes over time">{shapes}'
        f'<text y="22">Runs per {plural(period, "day").removeprefix("1 ")}, at most {tallest}</text>'
        f'<text y="190">{iso_date(first * DAY)}</text>'
        f'<text x="{max(340, (max(bars) + 0.84) * step):.0f}" y="190" text-anchor="end">'
        f"{iso_date(last * DAY)}</text></svg>"
    )


def as_html(words: str) -> str:
    """Every word of the page that came from the store passes through here."""
    import html

    return html.escape(excerpt(words, 400))


def html_table(title: str, heads: str, rows: Iterable[list[str]]) -> str:
    cells = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows)
    head = "".join(f"<th>{name}</th>" for name in heads.split(","))
    return f"<h2>{title}</h2>\n" + (f"<table><tr>{head}</tr>\n{cells}</table>" if cells else "<p>None.</p>")


def html_list(title: str, items: list[str]) -> str:
    listed = "".join(f"<li>{as_html(item)}</li>" for item in items)
    return f"<h2>{title}</h2>\n<ul>{listed}</ul>" if items else ""


def run_row(log: Log) -> list[str]:
    started = iso_time(log.started)[:16].replace("T", " ")
    deeds = "".join(f"<small>{as_html(deed)}</small>" for deed in deeds_of(log))
    return [log.run, started, swatch(log.state) + log.state, as_html(log.reason) + deeds]


def failure_reasons(logs: list[Log]) -> list[str]:
    """One line for each reason, with its runs."""
    runs = defaultdict(list)
    for log in logs:
        if log.outcome in FAILURES:
            runs[f"{log.outcome}: {log.reason}"].append(log.run)
    latest = list(runs)[:5]
    return [f"{', '.join(runs[reason][:5])} {reason}" for reason in latest]


def outcome_legend(counts: dict[str, int]) -> str:
    legend = ""
    for outcome, count in counts.items():
        key = f"{swatch(outcome)}{outcome} {count} ({percent(count, counts)})"
        legend += f'<span class="key">{key}</span>'
    return legend


def render_report(status: Status, history: list[PastRun], hot: Hot, decays: list[Decay], logs: list[Log]) -> str:
    """One self-contained page."""

    def title(tier: int) -> str:
        cap = status.caps[str(tier)]
        lines = plural(hot.size(tier), "line")
        return f"Tier {tier}: {TIER_NAMES[tier]} ({lines}, cap {cap})"

    def active(decay: Decay) -> list[str]:
        bar = swatch("partial" if decay.flagged else "open", 2 + 16 * decay.weight)
        entry = decay.entry
        faded = " <i>(faded)</i>" if decay.flagged else ""
        return [entry.id, f"{bar}{decay.weight:g}", entry.last, as_html(entry.statement) + faded]

    def pattern(entry: Entry) -> list[str]:
        evidence = f"<small>Evidence: {as_html(', '.join(entry.evidence))}</small>"
        return [entry.id, f"{entry.confidence} ({entry.observations})", as_html(entry.text) + evidence]

    core = ([entry.id, entry.status, as_html(entry.statement)] for entry in hot.entries(1))
    parts = [
        f'{REPORT_MARK}\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>BIMRI: {as_html(status.project)}</title><style>{REPORT_STYLE}</style>",
        f"<h1>{as_html(status.project)}</h1>",
        f"<p>{status.cadence} · {plural(status.runs, 'run')} · a brief of about {status.brief_tokens:,} tokens</p>",
        *(f'<p class="alarm">{as_html(alarm)}</p>' for alarm in status.alarms + status.notices),
        f"<h2>Outcomes</h2>{outcome_chart(history)}<p>{outcome_legend(status.outcomes)}</p>",
        html_list("Why the last runs failed", failure_reasons(logs) or present(status.last_failure or "")),
        html_list("Awaiting judgment", status.judgment[:WORKLIST]),
        html_list("Doubtful lines", status.doubtful),
        html_table(title(1), "ID,Kind,Entry", core),
        html_table(title(2), "ID,Weight,Last used,Entry", map(active, sorted(decays, key=lambda decay: -decay.weight))),
        html_table(title(3), "ID,Confidence,Hypothesis", map(pattern, hot.entries(3))),
        html_list("Latest reminders", reminder_lines(status)),
        html_table("What the runs did", "Run,Started (UTC),Outcome,Work", map(run_row, logs[:15])),
    ]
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
COPILOT_TOOLS = "view|edit|create|bash"  # Copilot CLI runs Claude Code's hooks, but has no PostToolBatch


@dataclass
class Client:
    folder: str  # of its settings, in a project and at home
    settings: list[str]  # the first has the hooks; all have the permission rules
    events: list[str]
    headless: str
    home: str = ""  # the variable that moves its folder
    directory: str = ""  # the variable that names the project
    timeout: int = 10
    allow: list[str] = []  # where it keeps permission rules
    rules: list[str] = []  # their forms
    policy: str = ""  # or else a file of rules, in its folder
    instructions: str = ""  # the file that it reads instead of AGENTS.md, and the line that imports that
    imports: str = ""

    @property
    def hooks(self) -> str:
        """A project's file that wires them."""
        return f"{self.folder}/{self.settings[0]}"


CLIENTS = {
    "claude": Client(
        ".claude",
        ["settings.json", "settings.local.json"],  # in an untrusted folder only the rules of the second count
        ["SessionStart", "SessionEnd", "SubagentStart", "UserPromptSubmit", "PostToolBatch", "PostToolUse", "Stop"],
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
        ["hooks.json"],
        ["SessionStart", "SessionEnd", "SubagentStart", "UserPromptSubmit", "PostToolUse", "Stop"],
        "codex exec",
        home="CODEX_HOME",
    ),
    "gemini": Client(
        ".gemini",
        ["settings.json"],
        ["SessionStart", "SessionEnd", "BeforeAgent", "AfterTool", "AfterAgent"],
        "gemini -p",
        directory="GEMINI_PROJECT_DIR",
        timeout=10000,
        allow=["tools", "allowed"],
        policy="policies/bimri.toml",  # a rule in `tools.allowed` would make it deny every other shell command
        instructions="GEMINI.md",
        imports="@./AGENTS.md",
    ),
}

# ---- Payloads

TOOL_EVENTS = (b'"PostTool', b'"AfterTool"')
TWIN_SECONDS = 10  # within which a second hook with the same event is taken for a twin
PATH_KEYS = ("file_path", "notebook_path", "absolute_path", "path")
READERS = "cat head tail sed less more nl bat awk grep rg type Get-Content".split()
SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|[^\s|;&()])+|[|;&()\n]"""
CLIENT_LINES = r"(?im)^(?:exit code|process group|</?untrusted|<shellid).*|^Output: "  # around a command's output
PLAIN_FAILURE = r"(?m)^(?:E {3}|FAILED |Traceback |[\w.]+(?:Error|Exception): |error(?:\[\w+\])?: |npm (?:ERR!|error))"
FAILED_COMMAND = r"\A\s*Exit code [1-9]|\nExit Code: [1-9]|completed with exit code [1-9]"


def read_payload() -> dict[str, Any]:
    """One JSON object from stdin, which may stay open: so no waiting for its end, and no waiting for ever."""
    import _thread

    received = bytearray()
    parsed: list[object] = []
    done = _thread.allocate_lock()

    def read() -> None:
        with suppress(OSError):
            while not parsed and (chunk := os.read(0, 1 << 20)):
                if len(received) <= MAX_PAYLOAD:  # the rest is only drained, to spare the client
                    received.extend(chunk)
                with suppress(ValueError, RecursionError):
                    if chunk.rstrip().endswith(b"}") and len(received) <= MAX_PAYLOAD:
                        parsed.append(json.loads(decode(bytes(received))))
        done.release()

    done.acquire()
    _thread.start_new_thread(read, ())
    for _ in range(8):
        size = len(received)
        if done.acquire(timeout=0.7) or len(received) == size:
            break
    if parsed and isinstance(parsed[0], dict):
        return parsed[0]
    if len(received) <= MAX_PAYLOAD:
        raise Refusal("its payload was no JSON object")
    if any(event in received[:5000] for event in (*TOOL_EVENTS, b'"tool_', b'"UserPromptSubmit"')):
        return {}
    raise Refusal("its payload was over 16 MB")


def simple_commands(line: str) -> Iterator[list[str]]:
    """The words of each command in a shell line, without quotes or the variables that are set for it."""
    words: list[str] = []
    for word in [*re.findall(SHELL_WORD, line[:4000]), ";"]:
        if word not in "|;&()\n":
            if words or "=" not in word:
                words.append(word.strip("'\""))
        elif words:
            yield words
            words = []


def paths_in_command(line: str) -> list[str]:
    """The files that a shell line reads, or that a patch changes."""
    if "*** Begin Patch" in line:
        return re.findall(r"(?m)^\*\*\* (?:Update|Add|Delete) File: (.+)", line)
    folder = ""
    paths = []
    for program, *words in simple_commands(line):
        if program == "cd" and words:
            folder = os.path.join(folder, words[0])
        elif base_name(program) in SHELLS and words:
            paths += [os.path.join(folder, path) for path in paths_in_command(words[-1])]
        elif base_name(program) in READERS:
            paths += [os.path.join(folder, word) for word in words]
    return paths


def codex_failed(transcript: str, call: str) -> bool | None:
    """Codex tells hooks no exit status, but its transcript has one by then."""
    with suppress(OSError), open(transcript, "rb") as file:
        file.seek(max(0, os.path.getsize(transcript) - TRANSCRIPT_LINE))
        for row in file.read(TRANSCRIPT_LINE).split(b"\n"):
            if encode(call) in row and (status := re.search(rb'"exit_code": ?(-?\d+)', row)):
                return status[1] != b"0"
    return None


class Hook:
    """One event of one client."""

    def __init__(self, payload: dict[str, Any], client: str, for_user: bool, root: str) -> None:
        self.payload, self.client, self.for_user = payload, client, for_user
        self.event = self.get("hook_event_name")
        if not self.event and "agentName" in payload:  # Copilot CLI does not name this one
            self.event = "SubagentStart"
        self.folder = os.environ.get(CLIENTS[client].directory, "") or self.get("cwd") or os.getcwd()
        self.agent = self.get("agent_id")
        self.measure = byte_units if client == "codex" else units
        session = self.get("parent_agent_id") or self.get("session_id") or self.get("sessionId")
        store = open_store(root, self.folder, self.get("cwd"), for_user)
        store.patience = 5
        owner = "copilot" if os.environ.get("COPILOT_PROJECT_DIR") else client
        self.memory = Memory(store, Caller("hook", session=session[:200], client=owner))
        self.memory.caller.session = session[:200]  # even if it names none: the environment's may be another's

    def get(self, name: str) -> str:
        """A string of the payload, fit to be written or to name a file."""
        value = self.payload.get(name)
        return whole_characters(value).replace("\0", " ") if isinstance(value, str) else ""

    def is_first(self) -> bool:
        """Whether no twin has this event, as when a hook is wired both for the user and in the project."""
        session = self.memory.session
        if not self.memory.store.files.stamp(".bimri"):
            return True
        turns = len(session.course("stop", "end"))
        progress = file_stamp(self.get("transcript_path")), os.environ.get("BIMRI_NOW"), turns
        event = fingerprint(repr([self.event, self.get("source"), self.agent, progress]))
        now = int(time.time())
        listener = f"event {self.agent}"  # apart from the context, which a start resets
        claims = [word.items[0] for word in session.context(listener) if now - word.size < TWIN_SECONDS]
        twins = [claim for claim in claims if claim.startswith(event)]
        claim = twins[-1] if twins else f"{event} {now // TWIN_SECONDS}"
        return bool(session.claim(Word("event", listener, [claim], now), default=[claim]))

    def told(self, text: str, reset: bool = False) -> str:
        """Note which entries a context has heard of, so that no reminder repeats them."""
        if self.memory.store.files.stamp(".bimri"):
            if reset:
                self.memory.session.add(Word("reset", self.agent))
            self.memory.session.add(Word("shown", self.agent, shown_ids(text)))
        return text

    def remind(self, occasion: Occasion) -> str:
        """Whatever stands in a reminder's way, silence is the answer: nothing was going to be written."""
        with suppress(Exception):
            return render_reminders(self.memory.remind(occasion), self.memory.store.command)
        return ""

    def read_call(self, call: dict[str, Any], occasion: Occasion) -> None:
        """Add to `occasion` the files that one tool call touched, and its output if it was a command that failed."""
        given = call.get("tool_input")
        given = given if isinstance(given, dict) else {}
        command = text_of(given.get("command") or given.get("cmd"))
        answer = text_of(call.get("tool_response") or call.get("tool_result") or call.get("error"))
        if call.get("tool_name") in EDIT_TOOLS:
            self.memory.session.add(Word("edit"))
        if "bimri" in command:
            self.note_answer(command, answer)
        named = [text_of(given[key]) for key in PATH_KEYS if key in given]
        read = paths_in_command(command) if command else []
        for path in named + read:
            path = os.path.join(self.get("cwd") or self.folder, path)
            if os.path.isfile(path):
                occasion.paths.append(path)
        if command and self.has_failed(command, answer):
            occasion.errors.append(re.sub(CLIENT_LINES, "", answer))

    def note_answer(self, command: str, answer: str) -> None:
        """Entries that one of our own commands has printed in this context need no reminder."""
        self.memory.session.add(Word("tool"))
        ids = shown_ids(answer[:20_000].replace("Output: ", ""))
        if ids:
            kind = "wrote" if re.search(r"bimri\S* log ", command) else "shown"
            self.memory.session.add(Word(kind, self.agent, ids))

    def has_failed(self, command: str, answer: str) -> bool:
        """Where the exit status is unknown or a pipe has lost it, an error that is not read from a file tells."""
        reads = bool(paths_in_command(command.partition("|")[0]))
        if "|" in command and not reads and re.search(PLAIN_FAILURE, both_ends(answer, GATE_ENDS)):
            return True
        if self.client == "codex" and error_segments(answer):
            known = codex_failed(self.get("transcript_path"), self.get("tool_use_id") or "?!")
            return not reads if known is None else known
        return "xit code" in answer.lower() and bool(re.search(FAILED_COMMAND, answer))


def on_start(hook: Hook) -> str:
    """With no session to close it, a run would only become a false orphan. A user's hook makes no store."""
    memory, store = hook.memory, hook.memory.store
    guide = ""
    if hook.for_user and "BIMRI:START" not in Folder(hook.folder).text("AGENTS.md"):
        guide = read_text(os.path.join(data_folder(), "guide.md"))
    if not memory.caller.session or hook.for_user and not store.exists:
        briefed = store.exists and store.generation() == 4 or hook.for_user and not is_home(store.root)
        return render_brief(memory.brief(), guide, hook.measure) if briefed else ""
    if store.generation() == 4 and hook.get("source") and not hook.is_first():
        return ""
    brief = memory.start(Arrival(hook.get("transcript_path"), hook.get("source")))
    text = render_brief(brief, guide, hook.measure)
    return text if brief.outdated else hook.told(text, reset=hook.get("source") != "resume")


def on_subagent(hook: Hook) -> str:
    if hook.agent and not hook.is_first():
        return ""
    text = render_subagent_brief(hook.memory.subagent_brief(), hook.measure)
    return hook.told(text) if hook.agent else text


def on_prompt(hook: Hook) -> str:
    prompt = hook.get("prompt")
    typed = typed_text(both_ends(prompt, 25_000))
    if not hook.agent:
        hook.memory.session.add(Word("prompt"))
    return hook.remind(Occasion(hook.agent, typed))


def on_tools(hook: Hook) -> str:
    occasion = Occasion(hook.agent)
    calls = hook.payload.get("tool_calls", [hook.payload])
    if not isinstance(calls, list):
        return ""
    for call in calls[:50]:
        if isinstance(call, dict):
            hook.read_call(call, occasion)
    return hook.remind(occasion)


def on_stop(hook: Hook) -> str:
    if not hook.agent:
        hook.memory.turn_ended()
    return ""


def on_compact(hook: Hook) -> str:
    hook.memory.compacted(hook.get("transcript_path"), hook.get("compact_summary"))
    return ""


def on_end(hook: Hook) -> str:
    """Of an API error, Copilot's hooks see a reason, and those of Codex and Gemini only a turn that never ends."""
    transcript = hook.get("transcript_path")
    transcript_tells = hook.client == "claude" or hook.client == "codex" and os.path.isfile(transcript)
    shown = ""
    if hook.get("reason") == "error":
        shown = "fail"
    elif not transcript_tells and hook.memory.session.course("prompt", "stop")[-1:] == ["prompt"]:
        shown = UNENDED
    hook.memory.close(arrival=Arrival(transcript), shown=shown)
    return ""


EVENTS: dict[str, Callable[[Hook], str]] = {
    "SessionStart": on_start,
    "SubagentStart": on_subagent,
    "UserPromptSubmit": on_prompt,
    "BeforeAgent": on_prompt,
    "PostToolBatch": on_tools,
    "PostToolUse": on_tools,
    "AfterTool": on_tools,
    "Stop": on_stop,
    "AfterAgent": on_stop,
    "PreCompact": on_compact,
    "PostCompact": on_compact,
    "SessionEnd": on_end,
}


def is_left_to_project(hook: Hook) -> bool:
    """Whether a user's hook finds the event wired in the project too, perhaps to an older engine."""
    project = Folder(hook.folder)
    if not hook.for_user or hook.client != "claude" or not project.stamp(ENGINE):
        return False
    wiring = project.text(".claude/settings.json")
    return ENGINE in wiring and f'"{hook.event}"' in wiring


def act_on(hook: Hook) -> str:
    """What the model should be told of one event, as its client takes it."""
    store, handler = hook.memory.store, EVENTS.get(hook.event)
    if not store.settings.enabled:
        store.keep_hand_edits()  # or `git clean` would bring back the setting from before
    if not handler or not store.settings.enabled or is_left_to_project(hook):
        return ""
    usable = store.exists and store.generation() == 4 and (hook.memory.caller.session or handler is on_subagent)
    told = handler(hook) if usable or handler is on_start else ""
    output: dict[str, object] = {"hookSpecificOutput": {"hookEventName": hook.event, "additionalContext": told}}
    if hook.client == "claude" and os.environ.get("COPILOT_CLI"):
        output["additionalContext"] = told
    return json.dumps(output) if told else ""


# ======================================================================================================================
# Set-up: init, migrate, doctor
# ======================================================================================================================

# ---- init works out every file's new text first, so that one refusal leaves all of them alone

SKILL = "skills/bimri/SKILL.md"
SKILL_TEMPLATE = "templates/bimri/SKILL.md"
PROTOCOL = "BIMRI-PROTOCOL.md"
GUIDE = "AGENTS.md"
ORIGINALS = f"{BACKUPS}/before-init"
OUR_MARKS = r"BIMRI|bimri(?:-engine)?\.py"  # a file with one of these is not as it was before `init`
CODEX_APPROVAL = "Codex runs hooks only once you have approved them there."
CODEX_LIMIT = 32 * 1024  # bytes of AGENTS.md that Codex reads
IGNORED_IF_PRIVATE = f"/{HOT}\n/.bimri\n"
IGNORED_IF_SHARED = f"!/{HOT}\n!/.bimri/\n!/.bimri/**\n/{LOCAL}/\n/{BACKUPS}/\n/{INDEX}\n/.bimri/**/.*.tmp\n"
ALWAYS_IGNORED = "/.claude/settings.local.json\n/.bimri.md.tmp\n"
UNION = f"/{HOT} merge=union\n/{ARCHIVE}/*.md merge=union\n/{LOGS}/*.md merge=union\n"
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
    r"[^&;|]*bimri(?:-engine\.py)?[\"']? +(?:hook|start|close)\b"
    r"[^&;|]*(?:&\d *)?(?:\|\| *(?:true|:)|; *exit 0)? *"
)


def asset(name: str) -> str:
    """A file that `init` copies. They lie beside the engine: in a checkout, a package and the user's folder alike."""
    folder = os.path.dirname(os.path.realpath(__file__))
    complete = os.path.exists(os.path.join(folder, SKILL_TEMPLATE))
    return read_text(os.path.join(folder, name)).replace("\r\n", "\n") if complete else ""


def is_newer(engine: str) -> bool:
    found = re.search(r'(?m)^__version__ = "(\d+(?:\.\d+)*)', engine)
    if not found:
        return False
    theirs = list(map(int, found[1].split(".")))
    ours = list(map(int, __version__.split(".")))
    return theirs > ours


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


def rewire(settings: dict[str, Any], client: Client, hook: str, command: str) -> dict[str, Any]:
    """A copy of a client's settings without BIMRI's old entries, and with this hook and this command's rules."""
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
        if theirs == group.get("hooks", []):
            return [group]
        return [{**group, "hooks": theirs}] if theirs else []

    listed = [event for event in {**result.get("hooks", {})} if event[:1].isupper()]
    for event in dict.fromkeys([*listed, *client.events]):
        group: dict[str, object] = {"hooks": [{"type": "command", "command": hook, "timeout": client.timeout}]}
        if event == "PostToolUse" and "PostToolBatch" in client.events:
            group = {"matcher": COPILOT_TOOLS, **group}
        put("hooks", event, their_hooks, [group] if hook and event in client.events else [])
    if client.allow:
        rules = [form.format(f"{command} {name}") for form in client.rules for name in EVERYDAY if command]
        put(client.allow[0], client.allow[1], lambda rule: [] if is_our_rule(rule) else [rule], rules)
    if client.policy:
        list_policy(result, client, wanted=command.endswith(ENGINE))
    return result


def read_client_settings(text: str, name: str, client: Client) -> dict[str, Any] | Problem:
    def without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key occurs twice")
        return dict(pairs)

    try:
        settings: dict[str, Any] = json.loads(text if text.strip() else "{}", object_pairs_hook=without_twins)
        rewire(settings, client, "", "")
    except (ValueError, AttributeError, TypeError) as error:
        cause = getattr(error, "msg", error) if isinstance(error, ValueError) else "it has an unexpected shape"
        fix = "mend it as strict JSON, with no comments or trailing commas"
        return Problem(name, getattr(error, "lineno", 1), f"cannot be read ({cause})", fix)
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
        if not os.path.isabs(path) and not relative(self.root, os.path.join(self.root, path)):
            target = os.path.realpath(os.path.join(self.root, path))
            self.remarks.append(f"{path} leads out of the project, to {target}, and is left alone.")
        else:
            self.texts[path] = text

    def put_own(self, path: str, text: str, mark: str) -> None:
        """A file that is wholly ours, unless the user has one of that name."""
        if not self.current(path) or mark in self.current(path)[:600]:
            self.put(path, text if self.install else "")

    def put_settings(self, path: str, client: Client, hook: str, command: str) -> None:
        """If nothing but our wiring has changed since `init`, taking it out gives back the user's very text."""
        text = self.current(path)
        settings = read_client_settings(text, self.name(path), client)
        if isinstance(settings, Problem):
            raise Refusal(f"{settings}. Nothing was changed.")
        result = rewire(settings, client, hook, command) if self.install else rewire(settings, client, "", "")
        if result == settings:
            return
        indent = re.search(r'(?m)^([ \t]+)"', text)
        written = json.dumps(result, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
        written = written.replace("\n", newline_of(text)) if result else ""
        original = read_text(self.original(path))
        had = read_client_settings(original, path, client)
        if not self.install and isinstance(had, dict) and ENGINE not in original:
            unchanged = rewire(rewire(had, client, hook, command), client, "", "") == result
            written = original if unchanged else written
        self.put(path, written)

    def describe(self, in_full: bool) -> list[str]:
        import difflib

        lines = []
        for path, new in self.texts.items():
            old = self.current(path)
            change = "update" if old else "create"
            lines.append(f"{change if new else 'remove'} {self.name(path)}")
            if in_full and base_name(path) not in (ENGINE, PROTOCOL, "SKILL.md"):
                changes = difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
                lines += [f"    {line}" for line in list(changes)[2:]]
        return lines + self.remarks

    def carry_out(self) -> None:
        for name, text in self.texts.items():
            path = os.path.join(self.root, name)
            old = read_bytes(path) or b""
            if self.install and self.originals and not re.search(OUR_MARKS, decode(old)):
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
    directory = CLIENTS[name].directory
    flags = " --user" if engine else ""
    if name != "claude":
        flags += f" --client {name}"
    if engine or directory:
        path = shell_word(engine) if engine else f'"${{{directory}}}/{ENGINE}"'
        return f'{python} -I -S -c "{LOAD_NAMED}" {path} hook{flags}; exit 0'
    return f'{python} -I -S -c "{LOAD_NEAREST}" hook{flags}; exit 0'


def spelled(text: str, command: str) -> str:
    return text.replace(f"python3 {ENGINE}", command)


def with_guide(text: str, guide: str, for_codex: bool) -> str:
    """Codex reads only the start of a long AGENTS.md, so there the block comes first."""
    result = with_block(text, guide)
    if guide and for_codex and len(encode(result.partition("BIMRI:END")[0])) > CODEX_LIMIT - 100:
        newline = newline_of(text)
        return with_block("", guide).replace("\n", newline) + newline + with_block(text, "")
    return result


def plan_instructions(plan: Plan, clients: list[str], guide: str) -> None:
    """A client's own file imports AGENTS.md, unless it has the same rules already: then it gets the guide itself."""
    theirs = "" if plan.current(GUIDE) == asset(GUIDE) else plan.current(GUIDE)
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
        plan.put(path, with_block(plan.current(path), body))


def plan_wiring(plan: Plan, clients: list[str], python: str) -> None:
    """The instructions, the clients' settings, and the project's copy of the engine."""
    command = f"{python} {ENGINE}"
    installed = first_group(r"(?s)<!-- BIMRI:START -->\r?\n(.*?)<!-- BIMRI:END", plan.current(GUIDE))
    guide = spelled(asset(GUIDE), command) or installed.replace("\r", "")
    if plan.install and not guide and "BIMRI" not in plan.current(GUIDE):
        raise Refusal("this is a lone copy of the engine. Run `init` from a BIMRI checkout, or as `bimri init`.")
    plan_instructions(plan, clients, guide if plan.install else "")
    if asset(GUIDE) or not plan.install:
        plan.put_own(PROTOCOL, spelled(asset(PROTOCOL), command), "BIMRI")
        if "claude" in clients:
            plan.put_own(f".claude/{SKILL}", spelled(asset(SKILL_TEMPLATE), command), "BIMRI:SKILL")
    for name in clients:
        client = CLIENTS[name]
        for file in client.settings:
            hook = hook_command(name, python) if file == client.settings[0] else ""
            plan.put_settings(f"{client.folder}/{file}", client, hook, command)
        if client.policy:
            plan.put_own(f"{client.folder}/{client.policy}", policy_text(command), "BIMRI")
    if plan.install:
        shebang, _, rest = read_text(__file__).replace(GUEST_LINES, "").partition("\n")
        plan.put(ENGINE, f"{shebang}\n{GUEST_LINES}{rest}")


def plan_project(plan: Plan, clients: list[str], python: str, shared: bool) -> None:
    if plan.install and is_newer(plan.current(ENGINE)):
        plan.remarks.append(f"The project's {ENGINE} is newer than this one, so it and its wiring are left alone.")
    else:
        plan_wiring(plan, clients, python)
    attributes = VENDORED if plan.install else ""
    if shared:
        attributes += UNION
    plan.put(".gitattributes", with_block(plan.current(".gitattributes"), attributes, "# {}"))
    if plan.install:  # this stays with the memory: without it a private store would be committed
        ignored = (IGNORED_IF_SHARED if shared else IGNORED_IF_PRIVATE) + ALWAYS_IGNORED
        plan.put(".gitignore", with_block(plan.current(".gitignore"), ignored, "# {}"))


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
    guide = spelled(asset(GUIDE), command).partition("\n\n")[2]  # its first line is for agents that got no brief
    guide = guide.replace(" from the project root", "").replace(PROTOCOL, os.path.join(folder, PROTOCOL))
    files = {name: asset(name) for name in (GUIDE, PROTOCOL, SKILL_TEMPLATE)}
    files.update({"guide.md": guide, "command": command, ENGINE: read_text(__file__)})
    files[LAUNCHER] = f"import sys\n\n__file__, sys.argv[0] = {engine!r}, '-c'\ndel sys.path[0]\n{LOADER}\n"
    for name, text in files.items():
        plan.put(os.path.join(folder, name), text if plan.install else "")
    return command


def users_python() -> str:
    """What starts Python in the user's wiring, as an earlier `init --user` chose it."""
    found = re.match(PYTHON, read_text(os.path.join(data_folder(), "command")))
    return found[0] if found else "python3"


def users_folder(client: Client) -> str:
    usual = os.path.expanduser(f"~/{client.folder}")
    return os.path.abspath(os.environ.get(client.home) or usual)


def users_hooks(client: Client) -> str:
    return os.path.join(users_folder(client), client.settings[0])


def init_user(clients: list[str], python: str, install: bool, dry_run: bool) -> list[str]:
    """Wire every project of this user, changing no file of any project."""
    plan = Plan(os.path.expanduser("~"), os.path.join(data_folder(), "before-init"), install)
    paths = {name: users_hooks(client) for name, client in CLIENTS.items()}
    wired = [name for name, path in paths.items() if ENGINE in read_text(path)]
    clients = clients or wired or ["claude"]
    python = python or users_python()
    command = plan_users_engine(plan, python)
    if not install and set(wired) - set(clients):  # another client still needs the engine
        plan.texts.clear()
    for name in clients:
        client, engine = CLIENTS[name], os.path.join(data_folder(), ENGINE).replace(os.sep, "/")
        plan.put_settings(paths[name], client, hook_command(name, python, engine), command)
        if client.policy:
            plan.put_own(os.path.join(users_folder(client), client.policy), policy_text(command), "BIMRI")
    if "claude" in clients:
        skill = spelled(asset(SKILL_TEMPLATE), command)
        plan.put_own(os.path.join(users_folder(CLIENTS["claude"]), SKILL), skill, "BIMRI:SKILL")
    lines = plan.describe(dry_run)
    if dry_run:
        return [*lines, "Nothing was changed (--dry-run)."]
    plan.carry_out()
    if not install:
        return [*lines, "BIMRI is unwired. Every memory remains."]
    lines.append(f"BIMRI is ready in every project. Its command is: {command}")
    return [*lines, CODEX_APPROVAL] if "codex" in clients else lines


def share(store: Store) -> None:
    """Make a private store the shared one, or add to a shared one what this machine has withheld."""
    safe = store.safe
    withheld = store.withheld()
    if store.away:
        store.files.write(HOT, store.hot().text)
        store.away = False
    if not store.shared:
        store.save_machine_settings({"cadence_class": store.settings.cadence_class})
        store.save_state(cadence_class="interactive")

    def vouch(hot: Hot) -> None:
        """A line put back by hand would look, to the repair after a merge, like one that the merge revived."""
        archived = [] if store.shared else store.archived(hot.ids())
        for entry in hot.entries():
            while retirements(entry, archived):
                entry.set("restored", str(entry.generation + 1))
        for entry in withheld:
            hot.add(entry)

    store.edit(store.latest, vouch)
    own_names = stored_names(safe.own) if store.shared else []
    for name in own_names:
        if without_captures(safe.text(name)) != without_captures(store.files.text(name)):
            store.files.write(name, without_captures(safe.text(name)))
    for run in store.ledger.runs.values():
        run.withheld = False
    store.save_state(shared=True, **{name: None for name in COUNTERS if name != "run_dates"})
    store.shared = safe.shared = True
    safe.mode = "shared"
    safe.own.remove(WITHHELD)
    end_privacy(store)


def configure(store: Store, cadence: str, shared: bool, python: str) -> None:
    """Create the store if need be, and change its settings. In a shared store the cadence belongs to the machine."""
    with store.writing(create=True):
        changes = {"python": python} if python else {}
        store.save_state(**changes)
        tend_safe(store, NEVER)
        if shared:
            share(store)
        if cadence and store.shared:
            store.save_machine_settings({"cadence_class": cadence})
        elif cadence:
            store.save_state(cadence_class=cadence)
        tend_safe(store, NEVER)


def next_steps(store: Store, clients: list[str], cadence: str, shared: bool) -> Iterator[str]:
    engine = f"{store.state.get('python', 'python3')} {ENGINE}"
    yield from render_found(find_imports(store), engine)
    if "codex" in clients:
        yield CODEX_APPROVAL
    if shared:
        yield f"Commit {HOT}, .bimri/ and the files above. Whoever can push can write to your agent's memory."
    if PERIODS.get(cadence):
        folder = shell_word(store.work).replace("%", r"\%")
        schedule = "0 * * * *" if cadence == "hourly_cron" else "0 6 * * *"
        wrapper = f"{engine} run --timeout 3000 --skip-if-running"
        yield "Add this line with `crontab -e`, under a PATH line that finds python3 and the agent:"
        yield f"{schedule} cd {folder} && {wrapper} -- {CLIENTS[clients[0]].headless} 'Do the next task.'"


@dataclass
class Setup:
    """What `init` is asked to do in a project."""

    client: list[str]
    cadence: str
    shared: bool
    python: str
    remove: bool
    dry_run: bool


def init_project(store: Store, options: Setup) -> list[str]:
    install = not options.remove
    if install and store.generation() != 3:
        store.check(create=True)
    if (options.cadence or options.shared) and (store.generation() == 3 or store.damage):
        raise Refusal(f"{store.damage or 'run `migrate`'}, before changing the store's settings.")
    plan = Plan(store.work, store.files.path(ORIGINALS), install)
    wired = [name for name, client in CLIENTS.items() if "bimri" in Folder(store.work).text(client.hooks)]
    clients = options.client or wired or ["claude"]
    plan_project(plan, clients, options.python or store.settings.python, options.shared or store.shared)
    if not install and set(wired) - set(clients):  # another client still needs these
        for name in (GUIDE, PROTOCOL, ".gitattributes"):
            plan.texts.pop(name, None)
    lines = plan.describe(options.dry_run)
    if install and not store.exists:
        lines.append(f"create {HOT} and .bimri/")
    if options.dry_run:
        return [*lines, "Nothing was changed (--dry-run)."]
    if not install:
        lines.append(f"BIMRI is unwired. The memory and {ENGINE} remain, and git treats the memory as before.")
    elif store.generation() == 3:
        lines.append(f"This memory has an older format: now run `python3 {ENGINE} migrate`.")
    else:
        configure(store, options.cadence, options.shared, options.python)
        lines += [f"BIMRI is ready in {store.root}.", *next_steps(store, clients, options.cadence, options.shared)]
    plan.carry_out()
    return lines


def store_to_init(folder: str, exact: bool) -> Store:
    """In a git repository, the store that already serves the folder."""
    folder = os.path.abspath(folder)
    if not os.path.isdir(folder) or asset(GUIDE) and same_file(folder, ENGINE_FOLDER):
        raise Refusal(f"{folder} is no project folder: it does not exist, or is BIMRI's own. Name one: init PATH")
    if is_home(folder):
        raise Refusal(f"the settings in {folder} would reach every project. For that, run `init --user`.")
    root = folder if exact or not find_git(folder) else find_root(folder)
    return Store(folder if is_home(root) or not os.path.isdir(root) else root, clock(), folder)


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
        tiers.append(tier if tier or line.startswith(("# ", "## ")) else tiers[-1])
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
        fields, body = dict(record.fields), mask(record.text)
        if record.kind == "id" and (not record.id or hot.find(record.id)):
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
            renumbered = record.value not in ("", fields["id"])
            origin = f"\n(was {record.value} {record.get('created')})" if renumbered else ""
            head = {"id": entry.id, "i": str(entry.importance), "tags": ",".join(entry.tags)}
            bodies.append(Record(head, body + origin))
            entry.text, entry.pointer = clip(body, MAX_HEADLINE), MIGRATED
    return hot, bodies, unplaced


def migrate(store: Store, dry_run: bool) -> str:
    """Bring an older store to v4. The state comes last, so a migration that is cut short is simply run again."""
    files, source = store.files, store.hot_name()
    text = files.text(source, MAX_HOT + 1)
    without_ids = not (store.state or re.search(V4_LINE, text) or text in ("", HOT_TEMPLATE))
    if store.generation() != 3:
        store.check()
        if not without_ids or MIGRATION_MARK in text:
            return "Nothing to migrate: this store is v4 already."
    if fault := store.damage or fault_in(text):
        raise Refusal(f"{fault}, then run `migrate` again.")
    hot, bodies, unplaced = convert(text, "".join(map(files.text, store.archives())))
    tiers = "/".join(str(hot.size(tier)) for tier in TIER_NAMES)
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
        upgraded = {**DEFAULTS, **COUNTERS, **store.state, "bimri_version": "4.0"} if store.state else {}
        store.save_state(**upgraded)
    with store.writing():
        return "Migrated " + "\n".join(report)


# ---- doctor

CONFLICT_COPY = r"(?i)conflict|\(\d+\)\.md$|^(?:bimri|R\d\w*|\d{4}-\d\d)[ -]\w[^/]*\.md$|^state[ -].*\.json$"


def check_hot(store: Store) -> Iterator[Problem]:
    with suppress(*TROUBLES):  # `check_files` names it
        hot = store.hot()
        yield from hot.problems()
        seen: dict[str, int] = {}
        for entry in hot.entries():
            if seen.setdefault(entry.id, entry.line) != entry.line:
                fix = "run `start`, which repairs a merge" if store.shared else "keep one of the two lines"
                yield Problem(HOT, entry.line, f"duplicate ID {entry.id}, also on line {seen[entry.id]}", fix)
            run = log_name(entry.pointer.replace("\\", "/"))
            if entry.pointer and not store.log(run):
                fix = "restore the file, or drop the pointer"
                yield Problem(HOT, entry.line, f"dangling pointer {entry.pointer}", fix)
            for id in entry.evidence:
                if not store.resolves(parse_id(id)):
                    fix = "correct the ID, or take it out"
                    yield Problem(HOT, entry.line, f"dangling evidence {excerpt(id, 40)}", fix)


def check_records(store: Store) -> Iterator[Problem]:
    for run in with_progress(store.run_ids(), "Checking"):
        path, seen = log_path(run), set()
        for record in Log(run, store.safe.text(path)).all("id", "outcome"):
            if record.kind == "outcome" and record.value.lower() not in OUTCOME_WORDS:
                yield Problem(path, record.line, "this outcome cannot be read", f"write {' or '.join(OUTCOMES[:4])}")
            elif record.kind == "id" and (not record.id or record.id in seen):
                problem = f"duplicate ID {record.id}" if record.id else "this ID cannot be read"
                yield Problem(path, record.line, problem, f"give the entry an unused ID, such as {run}-E99")
            seen.add(record.id)
    for line, error in enumerate(store.files.text(HOOK_ERRORS).split("\n")[:-1], 1):
        yield Problem(HOOK_ERRORS, line, f"a hook failed at {error}", "remove the cause, then delete this file")


def check_file(store: Store, name: str) -> Problem | None:
    try:
        path = store.files.path(name)
    except Refusal:
        return Problem(name, 1, "is a link that is not followed", "put the real file or folder there")
    closed_log = name.startswith(f"{LOGS}/") and log_name(name) not in store.ledger.runs
    if not os.access(path, os.R_OK) or not closed_log and not os.access(path, os.W_OK):
        return Problem(name, 1, "cannot be read or written", "give it back to this user, with chown or chmod")
    if name.startswith((LOCAL, BACKUPS)) or not os.path.isfile(path):
        return None
    if not name.startswith((INBOX, CONSUMED)) and name != MIGRATED and re.search(CONFLICT_COPY, base_name(name)):
        fix = f"move it to {INBOX}/, and take what it alone has"
        return Problem(name, 1, "looks like a sync tool's conflict copy", fix)
    must_be_text = name.startswith((LOGS, ARCHIVE, INBOX)) and not name.startswith(CONSUMED)
    if must_be_text and is_misencoded(store.files.text(name)):
        return Problem(name, 1, "is not UTF-8 with LF or CRLF line ends, and is not searched", "save it as that")
    return None


def check_files(store: Store) -> Iterator[Problem]:
    names = [name for name in os.listdir(store.root) if re.fullmatch(r"\.bimri|bimri(?:[ .-].*)?\.md", name)]
    names = [name for name in names if name in (HOT, ".bimri") or not name.startswith("bimri-")]
    below = [] if check_file(store, ".bimri") else os.walk(os.path.join(store.root, ".bimri"))
    for folder, subfolders, files in below:
        prefix = os.path.relpath(folder, store.root).replace(os.sep, "/")
        names += [f"{prefix}/{name}" for name in subfolders + files if name[0] != "."]
    for name in sorted(names):
        if os.path.lexists(os.path.join(store.root, name)) and (problem := check_file(store, name)):
            yield problem


def check_git(store: Store) -> Iterator[Problem]:
    """Compare what git really tracks and ignores with what the store believes."""
    git = store.git
    tracked = git.files(store.root, "--", HOT, ".bimri") if git else None
    if not git or tracked is None or store.away:
        return
    untrack = f"git rm -r --cached {HOT} .bimri, or run `init --shared`"
    if store.shared:
        probes = [HOT, STATE, log_path("R000aaaa"), f"{ARCHIVE}/0000-00.md"]
        ignored = git.ask("check-ignore", "--no-index", *probes, folder=store.root) or ""
        for name in ignored.split()[:1]:
            problem = f"the store is shared, but git ignores {os.path.dirname(name) or name}"
            yield Problem(".gitignore", 1, problem, "run `init`, and take out your own rule for it")
        tracked = [name for name in tracked if name.startswith((LOCAL, BACKUPS, INDEX))]
        untrack = f"git rm -r --cached {LOCAL} {BACKUPS} {INDEX}"
    elif not tracked and git.files(store.root, "-o", "--exclude-standard", "--directory", "--", HOT, STATE):
        problem = "the store is private, but git does not ignore it"
        yield Problem(".gitignore", 1, problem, "run `init`, or `init --shared`")
    if tracked:
        yield Problem(tracked[0], 1, "is private, but git tracks it", untrack)


def try_hook(folder: str, client: Client, command: str) -> str:
    """Run an installed hook as its client would, but on a scratch store. Returns what went wrong, if anything."""
    import shutil
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CLAUDE", "BIMRI"))}
        environment.update({"BIMRI_ROOT": scratch, client.directory or "PWD": folder})
        os.mkdir(os.path.join(scratch, ".bimri"))
        payload = encode(json.dumps({"hook_event_name": "SessionStart", "session_id": "doctor", "cwd": scratch}))
        shell = [shutil.which("sh") or "sh", "-c", command]
        try:
            done = subprocess.run(
                shell, input=payload, cwd=folder, env=environment, capture_output=True, timeout=20, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    return "" if b"BIMRI BRIEF R001" in done.stdout else last_words(decode(done.stderr)[-150:]) or "it printed no brief"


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
    if is_astray(store):
        with store.writing():
            tend_safe(store, NEVER)  # all of it, or what is yet to be restored would be reported as missing
    store.check()
    checks = (check_records, check_files, check_git, check_wiring)
    return [*check_hot(store), *store.problems, *(problem for check in checks for problem in check(store))]


# ======================================================================================================================
# Commands: one short function each, the parser
# ======================================================================================================================

RESULTS = "success|partial|overflow|fail"


@dataclass
class Options:
    """A command as it was given. Each flag is a field."""

    name: str = ""
    words: list[str] = []
    role: str = "agent"
    status: int = 0  # to exit with
    mistake: str = ""  # in a hook's flags, which must not stop it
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
    tags: list[str] = []
    hot: bool = False
    headline: str = ""
    core: str = ""
    key: str = ""
    type: str = ""
    supersedes: list[str] = []
    valid_from: str = ""
    about: str = ""
    locked: bool = False
    unlock: bool = False
    verbatim: bool = False
    evidence: list[str] = []
    falsify: str = ""
    n: float = 0.0
    since: str = ""
    as_of: str = ""
    known_at: str = ""
    stage: str = ""
    apply: list[str] = []
    dismiss: list[str] = []
    check: bool = False
    html: str = ""
    client: list[str] = []
    cadence: str = ""
    shared: bool = False
    remove: bool = False
    user: bool = False
    python: str = ""
    project: str = ""

    def count(self, usual: int) -> int:
        return max(1, int(self.n or usual))


def memory_for(options: Options) -> Memory:
    """Plain `start` and `close` are hooks when the client's project directory is set: only hooks get it."""
    if options.personal:
        return Memory(personal_store(clock()), Caller("wrapper"))
    project = os.environ.get("CLAUDE_PROJECT_DIR", "") if options.name in ("start", "close") else ""
    role = "hook" if project and options.role == "agent" else options.role
    return Memory(open_store(options.root, project), Caller(role, options.run, options.session))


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


def read_python(text: str) -> str:
    if not re.fullmatch(PYTHON, text):
        wanted = "a command such as python3 or `py -3`, with no space in its path"
        raise Refusal(f"{excerpt(text, 60)!r} is not {wanted}.", 2)
    return text


def command_start(options: Options) -> str:
    """Open or join a run, and print the brief."""
    memory = memory_for(options)
    text = render_brief(memory.start())
    memory.leave_word(Word("shown", items=shown_ids(text)))
    return text


def command_close(options: Options) -> str:
    """End your run, and hold the caps."""
    return render_closed(memory_for(options).close())


def command_run(options: Options) -> str:
    """Wrap an agent, named after --, in start and close."""
    memory = Memory(open_store(options.root), Caller("wrapper"))
    options.status = memory.run(options.words, options.timeout or None, options.skip_if_running, options.curate)
    return ""


def command_outcome(options: Options) -> str:
    """Record how your run went."""
    word, *why = options.words
    outcome = one_of(OUTCOME_WORDS.get(word, word), RESULTS)
    run = memory_for(options).outcome(outcome, given_text(*why))
    return f"{run} outcome: {outcome}." if run else "This folder has no memory, and needs no outcome."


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
            adopt_plugin(payload.get("hook_event_name") == "SessionStart")
        told = act_on(Hook(payload, client, options.user, options.root))
    except Exception as error:
        failure = f"{error}"
    with suppress(Exception):
        if failure:
            Hook(payload, client, options.user, options.root).memory.note_failure(failure)
    return told


def adopt_plugin(starting: bool) -> None:
    """The plugin's folder moves with each version. So the agent is given the user's engine, which this keeps fresh."""
    if starting:
        plan = Plan(data_folder(), "", install=True)
        plan_users_engine(plan, users_python())
        plan.carry_out()
    global ENGINE_FOLDER
    ENGINE_FOLDER = data_folder()


def command_log(options: Options) -> str:
    """Journal an entry (- reads it from stdin), and print its ID."""
    draft = Draft(
        given_text(*options.words),
        int(options.i or 0),
        tags=options.tags,
        key=options.key,
        type=options.type,
        about=options.about,
        supersedes=options.supersedes,
        valid=options.valid_from,
        hot=options.hot,
        headline=given_text(options.headline),
        core=options.core,
        locked=options.locked,
        unlock=options.unlock,
        verbatim=options.verbatim,
    )
    memory = memory_for(options)
    return render_logged(memory.log(draft), memory.store.command)


def command_mark(options: Options) -> str:
    """Record a use, or change the standing of entries."""
    action = one_of(options.words[0], "|".join(MARKS))
    ids = read_ids(" ".join(options.words[1:]))
    return render_marked(memory_for(options).mark(action, ids, options.unlock))


def command_pattern(options: Options) -> str:
    """Start a pattern, or strengthen one."""
    subject, falsify = given_text(*options.words), given_text(options.falsify)
    return render_marked([memory_for(options).pattern(subject, options.evidence, falsify)])


def command_recall(options: Options) -> str:
    """Search everything, or open entries by their IDs."""
    memory = memory_for(options)
    now = memory.store.now
    usual = MAX_RESULTS if options.about else 10
    limit = min(options.count(usual), MAX_RESULTS)
    query = Query(given_text(*options.words), limit, options.tags, options.key, options.type, about=options.about)
    query.since = parse_when(options.since, now) if options.since else 0.0
    query.as_of = parse_when(options.as_of, now, end_of_day=True) if options.as_of else NEVER
    query.known_at = parse_when(options.known_at, now, end_of_day=True) if options.known_at else NEVER
    if not (options.words or query.key or query.is_narrowed):
        raise Refusal("say what to recall: some words, an ID, or a filter such as --key.", 2)
    return render_recalled(memory.recall(query), options.json)


def command_history(options: Options) -> str:
    """Show what the runs did, newest first."""
    memory = memory_for(options)
    since = parse_when(options.since, memory.store.now) if options.since else 0.0
    logs = memory.history(since, options.count(1000 if since else 20))
    return to_json(list(map(run_json, logs))) if options.json else render_history(logs)


def command_maintain(options: Options) -> str:
    """Archive what is spent, and list what curation proposes."""
    memory = memory_for(options)
    worklist = memory.maintain(HEARTBEATS.get(options.stage, options.stage), options.apply, options.dismiss)
    if options.json:
        return worklist_json(worklist, memory.store.command)
    settling = bool(options.apply or options.dismiss)
    notices = [] if settling else standing_notices(memory.store)[:5]
    return "\n".join([*notices, render_worklist(worklist, settling, memory.store.command)])


def write_report(memory: Memory, status: Status, path: str) -> str:
    ours = os.path.isfile(path) and read_text(path, 100).startswith(REPORT_MARK)
    if os.path.lexists(path) and not ours:
        raise Refusal(f"{path} exists and is not an earlier report, so it stays. Choose another name.")
    hot = memory.store.hot()
    page = render_report(status, memory.timeline(), hot, memory.store.decays(hot), memory.history(0.0, 50))
    replace(path, encode(page))
    return f"Wrote {path}."


def command_status(options: Options) -> str:
    """Show sizes, caps, outcomes, and what awaits judgment."""
    memory = memory_for(options)
    status = memory.status()
    status.brief_tokens = round(len(render_brief(memory.brief())) / 36) * 10  # IDs make it denser than prose
    options.status = int(options.check and bool(status.alarms))
    monochrome = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    colour = sys.stdout.isatty() and not monochrome
    shown = write_report(memory, status, options.html) if options.html else render_status(status, colour)
    return to_json(status) if options.json else shown


def command_index(options: Options) -> str:
    """Rebuild every cache from the truth."""
    return f"Rebuilt {INDEX} and the search cache from {plural(memory_for(options).reindex(), 'file')}."


def command_doctor(options: Options) -> str:
    """Check the store, git and the wiring."""
    found = examine(memory_for(options).store)
    options.status = int(bool(found))
    if options.json:
        return to_json({"ok": not found, "problems": found})
    return "\n".join(map(render_problem, found)) or "All is well."


def command_init(options: Options) -> str:
    """Wire BIMRI into a project or into all of yours, upgrade it, or take it out."""
    if options.user and (options.words or options.shared or options.cadence):
        raise Refusal("--user is for every project, so it takes no folder, --shared or --cadence.", 2)
    if options.user:
        return "\n".join(init_user(options.client, options.python, not options.remove, options.dry_run))
    named = options.root or os.environ.get("BIMRI_ROOT", "")
    folder = "".join(options.words) or named or "."
    store = store_to_init(folder, exact=bool(named and not options.words))
    if options.shared and not store.shared and not same_file(folder, store.work):
        advice = "To share that, name it; for a memory of this folder's own, use --root"
        raise Refusal(f"{folder} uses the private memory of {store.work}, and nothing was changed. {advice}.")
    setup = Setup(options.client, options.cadence, options.shared, options.python, options.remove, options.dry_run)
    return "\n".join(init_project(store, setup))


def command_import(options: Options) -> str:
    """Journal other tools' memories; with no path, list those of this project."""
    memory = memory_for(options)
    intake = memory.take_in(options.words, options.project, options.dry_run)
    if options.json:
        answer = dict(vars(intake))
        if options.words:
            del answer["found"]
        return to_json(answer)
    if options.words:
        return render_intake(intake, options.dry_run)
    return "\n".join(render_found(intake.found, memory.store.command)) or "Found nothing to import. Name a path."


def command_migrate(options: Options) -> str:
    """Bring an older store to v4."""
    return migrate(open_store(options.root), options.dry_run)


OTHER_COPIES = "Git history, other clones and the client's transcripts may still have it"


def command_redact(options: Options) -> str:
    """Replace a leaked string, read from stdin, in every copy."""
    given = sys.stdin.buffer.readline() if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_ENTRY + 1)
    record = memory_for(options).redact(decode(given).strip())
    if not record:
        return "That string is not in the store, and will be kept out of it."
    verified = "Verified: it is gone from the store and its caches."
    return f"{record.id} {record.text} {verified}\n{OTHER_COPIES}, so rotate the secret."


def command_forget(options: Options) -> str:
    """Erase entries' text from every copy, and leave their IDs."""
    ids = read_ids(" ".join(options.words))
    captures = memory_for(options).forget(ids)
    also = f" Look at {', '.join(captures)} too: a capture may say the same in other words." if captures else ""
    return f"Forgot {', '.join(ids)}. {OTHER_COPIES}.{also}"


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
    "--key": Flag("KEY", "the name of a fact that has one current value; `log` gives it a hot line", read_name),
    "--type": Flag("|".join(HALF_LIVES), "its half-life in ranking is 7, 45 or 90 days"),
    "--supersedes": Flag("IDS", "the entries that this one replaces", read_ids),
    "--valid-from": Flag("DATE", "when the fact became true"),
    "--about": Flag("PATH", "log: add a Tier 2 line, labelled once this file changes; recall: a file or folder"),
    "--locked": Flag("", "mark the Tier 1 line as the owner's"),
    "--unlock": Flag("", "change a locked line; only on the owner's word"),
    "--verbatim": Flag("", "mask only known key formats and <private> spans"),
    "--evidence": Flag("ID...", "the entries or runs that show it", read_ids),
    "--falsify": Flag("TEXT", "what would prove it wrong"),
    "-n": Flag("NUMBER", "how many; recall gives 10 and at most 100, history 20", read_number),
    "--since": Flag("DATE", "only since then: 2026-06-10, 12h, 3d, 2w"),
    "--as-of": Flag("DATE", "what was true then"),
    "--known-at": Flag("DATE", "what was believed then"),
    "--stage": Flag("|".join([*STAGES, *HEARTBEATS]), "run one stage now"),
    "--apply": Flag("N...", "carry out these proposals, or all", split_list),
    "--dismiss": Flag("N...", "decline these proposals, or all", split_list),
    "--check": Flag("", "exit 1 on a streak of failures, or a loop gone silent"),
    "--html": Flag("FILE", "write a self-contained report"),
    "--client": Flag("|".join(CLIENTS), "the agent's client; `init` takes several"),
    "--cadence": Flag("|".join(PERIODS), "how often runs happen"),
    "--shared": Flag("", "keep the memory in git, for clones to merge"),
    "--user": Flag("", "for every project of this user"),
    "--python": Flag("CMD", "what starts Python in the wiring; default python3", read_python),
    "--remove": Flag("", "take the wiring out, and leave the memory"),
    "--project": Flag("NAME", "the project to take from an export of several; default this folder's name"),
}
FLAG_ALIASES = {"--tag": "--tags", "--importance": "-i"}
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


LOG_FLAGS = "-i --tags --hot --headline --core --key --type --supersedes --valid-from --about --locked --unlock"
RECALL_FLAGS = "-n --tags --since --type --key --as-of --known-at --about --json --personal"
INIT_FLAGS = "--user --client --cadence --shared --python --dry-run --remove --root"
COMMANDS = {
    "start": Command(command_start, "", WHO),
    "close": Command(command_close, "", WHO, "--run R047"),
    "run": Command(command_run, "AGENT...", "--timeout --skip-if-running --curate --root", "-- claude -p 'Go on.'"),
    "log": Command(command_log, "TEXT", f"{LOG_FLAGS} --verbatim --personal {WHO}", "'Chose pnpm: npm broke CI.' -i 4"),
    "mark": Command(command_mark, f"{'|'.join(MARKS)} ID...", f"--unlock --personal {WHO}", "worked R047-E02"),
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
    return flag.strip("-").replace("-", "_")


def set_flag(options: Options, name: str, text: str = "") -> None:
    """A flag whose field is a list may be given again."""
    flag, field = FLAGS[name], field_of(name)
    value = one_of(text, flag.value) if "|" in flag.value else flag.read(text)
    if isinstance(earlier := getattr(options, field), list):
        value = unique(earlier + (value if isinstance(value, list) else [value]))
    setattr(options, field, value if flag.value else True)


def take_value(name: str, rest: list[str]) -> str:
    """Take a flag's value from the front of `rest`."""
    form = FLAGS[name].value
    given = list(takewhile(lambda word: word not in FLAGS and word != "--", rest))
    if form and not given:
        raise Refusal(f"{name} needs a value: {form}.", 2)
    count = len(given) if form.endswith("...") else bool(form)
    del rest[:count]
    return " ".join(given[:count])


def parse_arguments(options: Options, rest: list[str]) -> None:
    """Fill in `options`. Whatever is not a flag is one of its `words`, as is everything after `--`."""
    name, command = options.name, COMMANDS[options.name]
    while rest and (word := rest.pop(0)) != "--":
        if word[:2] in ("-i", "-n") and word[2:3].isdecimal():
            word = f"{word[:2]}={word[2:]}"
        flag, equals, value = word.partition("=")
        flag = FLAG_ALIASES.get(flag, flag)
        if flag in command.flags.split() and (FLAGS[flag].value or not equals):
            rest[:0] = [value] if equals else []
            set_flag(options, flag, take_value(flag, rest))
        elif word.startswith("-") and re.fullmatch(r"--\w\S*" if name == "recall" else r"--?[a-zA-Z]\S*", word):
            raise Refusal(f"{name} has no flag {excerpt(word, 40)}. Put -- before text that looks like one.", 2)
        else:
            options.words.append(word)
            if name == "run":  # what follows is the agent's
                break
    options.words += rest
    most = {"": 0, "[DIR]": 1}.get(command.words, len(options.words))
    if len(options.words) > most:
        raise Refusal(f"{name} does not take {excerpt(options.words[most], 40)!r}.", 2)
    if not options.words and command.words[:1] not in ("", "["):
        raise Refusal(f"{name} needs {command.words.split()[0]}.", 2)
    text = options.words[1:] if name == "outcome" else options.words
    if text == ["-"] and name in ("log", "pattern", "outcome", "recall"):
        options.words[-1] = decode(sys.stdin.buffer.read(MAX_ENTRY + 2))


def wants_help(name: str, rest: list[str]) -> bool:
    """Whether -h or --help comes before `--` and, for `run`, before the agent's name."""
    for before, word in zip([name, *rest], rest):
        if word in ("-h", "--help"):
            return True
        if word == "--" or name == "run" and not word.startswith("-") and before not in ("--timeout", "--root"):
            break
    return False


def refuse_late_command(argv: list[str]) -> None:
    for before, word in zip(argv, argv[1:]):
        is_value = before in FLAGS and FLAGS[before].value
        if word in COMMANDS and not is_value:
            raise Refusal(f"flags follow the command: put `{word}` first.", 2)


def dispatch(argv: list[str], options: Options) -> str:
    if argv[:1] in (["-h"], ["--help"], ["help"], ["--version"]):
        return f"bimri {__version__}" if argv[0] == "--version" else usage("")
    name, *rest = argv if argv and not argv[0].startswith("-") else ["status", *argv]
    if argv[:1] != [name]:
        refuse_late_command(argv)
    if name not in COMMANDS:
        from difflib import get_close_matches

        guess = "".join(f" Did you mean `{close}`?" for close in get_close_matches(name, COMMANDS, 1))
        raise Refusal(f"there is no command {excerpt(name, 40)!r}.{guess} See `--help`.", 2)
    if wants_help(name, rest):
        return usage(name)
    options.name = name
    try:
        parse_arguments(options, rest)
    except Refusal as mistake:
        if name != "hook":
            raise Refusal(f"{mistake} See `{name} --help`.", 2) from None
        options.mistake = str(mistake)
    return COMMANDS[name].run(options)


# ======================================================================================================================
# Doors: the MCP server, and main
# ======================================================================================================================

MCP_VERSION = "2026-07-28"
MCP_OLDER = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PARSE_ERROR, INVALID_REQUEST, NO_METHOD = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR, UNSUPPORTED_VERSION = -32602, -32603, -32022
MCP_META = "io.modelcontextprotocol/"
MCP_INSTRUCTIONS = (
    "This project's memory. Call brief first, unless a BIMRI BRIEF is in your context. Log one fact per entry when it "
    "happens, with its reason, naming the files and functions that it concerns. Recall before you redo or decide "
    "something, and with `about` before you change a file. Record the outcome before your last reply."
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


class RpcError(Exception):
    def __init__(self, code: int, message: str, **more: object) -> None:
        super().__init__(message)
        self.error = {"code": code, "message": message, **more}


def tool_flags(command: str) -> dict[str, str]:
    """A command's flags that a tool takes, by the names of its arguments."""
    names = {"-i": "importance", "-n": "limit"}
    flags = [flag for flag in COMMANDS[command].flags.split() if flag not in NO_TOOL_FLAGS]
    return {names.get(flag, field_of(flag)): flag for flag in flags}


def flag_schema(name: str) -> dict[str, Any]:
    flag = FLAGS[name]
    schema: dict[str, Any] = {"type": "string" if flag.value else "boolean", "description": flag.help}
    if isinstance(getattr(Options, field_of(name)), list):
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


def tool_options(tool: str, arguments: dict[str, Any]) -> Options:
    """A tool call as the command that it stands for."""
    command, *words = TOOLS[tool].split()
    properties = describe_tool(tool)["inputSchema"]["properties"]
    given = {}
    for name, value in arguments.items():
        kind = properties.get(name, {}).get("type")
        items = value if isinstance(value, list) and kind == "array" else [value]
        allowed = {"boolean": (bool,), "string": (str,)}.get(kind, (str, int))
        if not kind or value is not None and not all(type(item) in allowed for item in items):
            raise Refusal(f"{tool} takes no such {name}. Its arguments are {', '.join(properties) or 'none'}.", 2)
        if value not in (None, [], "") and value is not False:
            text = ",".join(map(str, items))
            given[name] = whole_characters(text)
    options = Options(command, role="server")
    for word in words:
        if word.rstrip("?") in given:
            options.words.append(given[word.rstrip("?")])
        elif word[-1] != "?":
            raise Refusal(f"{tool} needs {word}.", 2)
    for name, flag in tool_flags(command).items():
        if name in given:
            set_flag(options, flag, given[name])
    return options


class Server:
    """MCP on stdio. Between calls it holds nothing open but the sign of its own run's life."""

    def __init__(self, root: str) -> None:
        self.root = root or os.environ.get("BIMRI_ROOT", "")
        self.caller = Caller("server", session=f"mcp-{os.urandom(6).hex()}")

    def find_store(self) -> Store:
        store = open_store(self.root, os.environ.get("CLAUDE_PROJECT_DIR", ""), whole_checkout=True)
        signs = [name for name in PROJECT_SIGNS if store.files.stamp(name)]
        if not store.exists and (is_home(store.root) or not (self.root or store.git or signs)):
            advice = "Start the server in one, or give it --root"
            raise Refusal(f"{store.root} is no project, so it gets no memory. {advice}.")
        return store

    def find_run(self, store: Store, session: str) -> str:
        """The run that the client's hooks have opened, or else one of the server's own."""
        runs = [run for run in store.ledger.runs.values() if not has_ended(store, run)]
        hooked = [run for run in runs if session in (run.session, *run.guests)] if session else []
        hooked = hooked or nearest_runs([run for run in runs if run.opener == "hook"], self.caller)
        if hooked:
            return hooked[-1].id
        if known := run_by_name(runs, Caller()) or run_by_name(runs, self.caller):
            return known.id
        if not store.exists and store.git:
            store.git.exclude(store.root, True)
        self.caller.writes_to = ""
        Memory(store, self.caller).start()
        return self.caller.writes_to

    def call(self, params: dict[str, Any]) -> dict[str, Any]:
        tool, arguments = params.get("name"), params.get("arguments") or {}
        if not isinstance(tool, str) or tool not in TOOLS or not isinstance(arguments, dict):
            raise RpcError(INVALID_PARAMS, f"The tools are {', '.join(TOOLS)}, and their arguments are an object.")
        try:
            options = tool_options(tool, arguments)
            if not options.personal:
                store = self.find_store()
                options.root = store.root
                options.run = self.find_run(store, str(params.get("_meta", {}).get("sessionId", "")))
            text, failed = COMMANDS[options.name].run(options), False
            text = text.replace(f": {open_store(options.root).command} ", ": ")  # its client may have no shell
        except TROUBLES as error:
            if isinstance(error, Refusal) and error.status == 2:
                raise RpcError(INVALID_PARAMS, str(error)) from None
            text, failed = str(error), True
        return {"content": [{"type": "text", "text": text}], "isError": failed}

    def answer(self, method: object, params: dict[str, Any]) -> dict[str, Any]:
        version = params.get("_meta", {}).get(f"{MCP_META}protocolVersion")
        if version not in (None, MCP_VERSION):
            versions = {"supported": [MCP_VERSION], "requested": version}
            raise RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data=versions)
        about = {"capabilities": {"tools": {}}, "instructions": MCP_INSTRUCTIONS}
        identity = {"name": "bimri", "version": __version__}
        complete = {"resultType": "complete"} if version or method == "server/discover" else {}
        listing = {**complete, "ttlMs": 0, "cacheScope": "private"} if complete else {}
        if method == "initialize":
            asked = params.get("protocolVersion")
            return {"protocolVersion": asked if asked in MCP_OLDER else MCP_OLDER[0], "serverInfo": identity, **about}
        if method == "server/discover":
            return {
                "supportedVersions": [MCP_VERSION],
                "_meta": {f"{MCP_META}serverInfo": identity},
                **about,
                **listing,
            }
        if method == "tools/list":
            return {"tools": list(map(describe_tool, TOOLS)), **listing}
        if method == "tools/call":
            return {**self.call(params), **complete}
        if method == "ping":
            return complete
        raise RpcError(NO_METHOD, "Method not found")

    def respond(self, line: bytes) -> dict[str, Any] | None:
        """The response to one line. A notification gets none."""
        id = None
        try:
            message = json.loads(line, parse_constant=int)  # which refuses NaN, as JSON does
        except (ValueError, RecursionError):
            return {"id": None, "error": {"code": PARSE_ERROR, "message": "Parse error"}}
        try:
            if not isinstance(message, dict) or not {"method", "result", "error"} & message.keys():
                id = message.get("id") if isinstance(message, dict) else None
                raise RpcError(INVALID_REQUEST, "Invalid request")
            if "id" not in message or "method" not in message:
                return None
            id, params = message["id"], message.get("params") or {}
            if not isinstance(params, dict) or not isinstance(params.get("_meta", {}), dict):
                raise RpcError(INVALID_PARAMS, "Invalid params")
            return {"id": id, "result": self.answer(message["method"], params)}
        except RpcError as error:
            return {"id": id, "error": error.error}
        except Exception as error:
            return {"id": id, "error": {"code": INTERNAL_ERROR, "message": f"Internal error: {error!r}"}}

    def close(self) -> None:
        with suppress(*TROUBLES):
            if self.caller.writes_to:
                Memory(self.find_store(), Caller("server", self.caller.writes_to, "ended")).close()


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
    """An error as the caller is told it. Codex's sandbox refuses writes outside the folder that it was started in."""
    if not isinstance(error, TROUBLES):
        return f"internal error, please report it: {error!r}"
    if "Read-only file system" in str(error) and os.environ.get("CODEX_SESSION_ID"):
        folder = shell_word(find_root(os.getcwd(), is_users_engine()))
        return f"{error} The sandbox forbids it: start Codex in {folder}, or with --add-dir {folder}"
    return str(error)


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):  # piped output on Windows would use the ANSI code page
            stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    if argv is None:  # a short process gains nothing from collecting cycles, now or at its exit
        gc.disable()
        gc.freeze()
    options = Options()
    try:
        text = dispatch(list(sys.argv[1:] if argv is None else argv), options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        warn(explain(error))
        return error.status if isinstance(error, Refusal) else 1
    try:
        print(text, end="\n" if text else "", flush=True)
    except OSError:  # the reader has gone, as with `| head -1`; spare Python a second failure at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return options.status


if __name__ == "__main__":
    sys.exit(main())
