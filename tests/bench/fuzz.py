"""Coverage-guided fuzzing of the engine's parsers, starting from the fixtures.

    pip install atheris
    python3 tests/bench/fuzz.py hot|log|old|transcript [SECONDS]        (default: 180)

The checks are those of tests/parser_checks.py. A failing input is left in the current folder as crash-*; once it is
mended, shrink it by hand and add it to tests/test_fuzz_findings.py.
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
from parser_checks import CHECKS
from support import FIXTURES
from test_capture import reply, tool, user
from test_properties import PIECES

ROWS = [user("Fix it."), *tool("1", "Edit", file_path="a.py"), *tool("2", "Bash", True, command="make"), reply("Done.")]
ROWS += [user("Summary: x", isCompactSummary=True), {"type": "attachment", "attachment": {"type": "max_turns_reached"}}]
SEEDS = {"hot": "v4-store/bimri.md", "log": "v4-store/.bimri/[al]*/*.md", "old": "v3-*/**/*.md"}
WORDS = ["\r\n", "²", "٣", "İ", "\\ud800", "null", "[]", "{}", "[PATTERN]", "[obs:", "[ev:", "[L:", "restored:"]


def seeds(target):
    """Small pieces mutate best, so each file is cut into stretches of a few lines."""
    if target == "transcript":
        return ["".join(json.dumps(row) + "\n" for row in ROWS[at : at + 2]).encode() for at in range(len(ROWS))]
    files = [path.read_bytes().split(b"\n") for path in FIXTURES.glob(SEEDS[target])]
    return [b"\n".join(lines[at : at + 6]) for lines in files for at in range(0, len(lines), 4)]


def main(target, seconds=180):
    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for number, seed in enumerate(seeds(target)):
            (corpus / str(number)).write_bytes(seed)
        words.write_text("".join('"' + "".join(f"\\x{b:02x}" for b in w.encode()) + '"\n' for w in PIECES + WORDS))
        flags = [f"-max_total_time={seconds}", "-max_len=600", "-timeout=2", f"-dict={words}"]
        atheris.Setup([sys.argv[0], str(corpus), *flags], lambda data: CHECKS[target](data, Path(folder)))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
