"""Plays the scripts that were written against a release.

A script has one shell command a line. `at TIME` sets the clock, and `in NAME` goes to a folder beside the project.
Scripts and answers spell IDs without a shared store's random suffix, which the player puts in and takes out.
"""

import json
import re
import shlex
import sys

from support import COMMAND, engine

from release import BASE

SET_ASIDE = "p000"  # the suffix of the fixtures' colliding IDs; it tells two runs apart, so it is always spelled
SUFFIXED_ID = rf"\b([RP]\d{{3}})(?!{SET_ASIDE})[a-z][a-z0-9]{{3}}\b"
PERSONAL_PREFIX = r"\bmy:(?=[RP]\d)"  # an ID of the personal store may say so
PRINTS_ID_FIRST = r"\bbimri (start|log|pattern)\b(?!.*--help)"
NEEDS_NO_SHELL = r"bimri( [\w./=,:-]+| '[^']*')*"

PICK_PROPOSAL = """
import json, sys
proposals = json.load(sys.stdin)["proposals"]
print(next(p["n"] for p in proposals if p["kind"] == sys.argv[1] and sys.argv[2] in p["ids"]))
"""

# proposal STAGE KIND ID        prints the number of that proposal
# hook EVENT SESSION [FIELDS]   is a client's event; the client is the process that plays the script
# agent SESSION WORD...         is a command from that conversation in Claude Code
# say SESSION PROMPT REPLY      adds a turn to that session's transcript
# unwire                        leaves of `init` only the store and what git is told about it
SHELL_FUNCTIONS = r"""
proposal() { bimri maintain --json --stage "$1" | pick "$2" "$3"; }
hook() {
    printf '{"hook_event_name": "%s", "session_id": "%s", "cwd": "%s", "transcript_path": "%s"%s}' \
        "$1" "$2" "$PWD" "$HOME/$2.jsonl" "${3:+, $3}" | CODEX_THREAD_ID= CLAUDE_PID=$PPID bimri hook
}
agent() { session=$1; shift; CODEX_THREAD_ID= CLAUDE_CODE_SESSION_ID=$session CLAUDE_PID=$PPID bimri "$@"; }
say() {
    printf '{"type": "user", "message": {"content": "%s"}}\n' "$2" >>"$HOME/$1.jsonl"
    printf '{"type": "assistant", "message": {"content": [{"type": "text", "text": "%s"}]}}\n' "$3" >>"$HOME/$1.jsonl"
}
unwire() { rm -r bimri-engine.py BIMRI-PROTOCOL.md AGENTS.md CLAUDE.md .claude; }
"""


class Player:
    """Runs scripts in a project, with this engine or else with `command`. `variables` are the scripts' own."""

    def __init__(self, project, command=None, **variables):
        self.project, self.command, self.variables = project, command, variables
        self.folder = project.root
        self.spellings = {}

    def knowing(self, fixture):
        """Learn the suffixes of the IDs in a released store."""
        for path in fixture.rglob("*.md"):
            self.learn_suffixes(path.read_text(encoding="utf-8"))
        return self

    def play(self, script):
        """Returns each command's answer."""
        answers = []
        for line in script.read_text(encoding="utf-8").splitlines():
            if line.startswith("at "):
                self.project.now = engine.parse_time(line.removeprefix("at "))
            elif line.startswith("in "):
                self.folder = self.project.root.parent / line.removeprefix("in ")
                self.folder.mkdir(exist_ok=True)
            elif line and not line.startswith("#"):
                done = self.run(self.with_suffixes(line))
                self.learn_suffixes(done.stdout)
                answers.append(self.answer_to(line, done))
        return answers

    def run(self, line):
        now = engine.iso_time(self.project.now)
        environment = {"CODEX_THREAD_ID": "script", "TZ": "UTC", "GIT_AUTHOR_DATE": now, "GIT_COMMITTER_DATE": now}
        more = {"env": {**environment, **self.variables}, "cwd": self.folder}
        if not self.command and re.fullmatch(NEEDS_NO_SHELL, line):
            return self.project.attempt(*shlex.split(line)[1:], **more)
        program = [
            f'bimri() {{ {shlex.join(self.command or COMMAND)} "$@"; }}',
            f'pick() {{ {shlex.join([sys.executable, "-c", PICK_PROPOSAL])} "$@"; }}',
            SHELL_FUNCTIONS,
            line,
            "exit $?",  # keeps the shell from replacing itself with the command, as some shells would
        ]
        return self.project.execute(["sh", "-c", "\n".join(program)], status=None, **more)

    def learn_suffixes(self, text):
        self.spellings.update((found[1], found[0]) for found in re.finditer(SUFFIXED_ID, text))

    def with_suffixes(self, line):
        return re.sub(r"\b[RP]\d{3}\b", lambda found: self.spellings.get(found[0], found[0]), line)

    def answer_to(self, line, done):
        answer = {"run": line, "exit": done.returncode}
        printed = re.sub(SUFFIXED_ID, r"\1", done.stdout).replace(str(self.project.root.parent), BASE)
        if "--personal" in line:
            printed = re.sub(PERSONAL_PREFIX, "", printed)
        if printed and "--json" in line:
            answer["json"] = json.loads(printed)
        elif done.returncode == 0 and re.search(PRINTS_ID_FIRST, line):
            answer["id"] = re.search(r"[RP]\d{3}(-E\d+)?|$", printed)[0]
        return answer
