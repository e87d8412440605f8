"""How often masking errs either way, on the tables in tests/support/masking_cases.py.

    python3 tests/bench/masking_quality.py [PATH]

PATH is a JSON file of journals that hold no secrets, in the form that recall_quality.py reads, or a folder with a
journals-dev.json. Every note in it that masking changes is counted.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import engine
from support.masking_cases import CERTAIN, GUESSED, ORDINARY


def report(what, wrong, total):
    print(f"{what}: {len(wrong)} of {total} ({len(wrong) / total:.1%})")
    for text in wrong:
        print(f"  {engine.mask(text)!r}")


def report_changed(what, notes):
    report(what, [note for note in notes if engine.mask(note) != note], len(notes))


def journal_notes(path):
    if path.is_dir():
        path /= "journals-dev.json"
    journals = json.loads(path.read_text(encoding="utf-8"))
    return [entry["text"] for journal in journals for run in journal["runs"] for entry in run["entries"]]


def main():
    leaks = CERTAIN + GUESSED
    report("Credentials missed", [leak.text for leak in leaks if leak.shows_in(engine.mask(leak.text))], len(leaks))
    report_changed("Ordinary notes changed", ORDINARY)
    for path in sys.argv[1:]:
        report_changed("Journal notes changed", journal_notes(Path(path)))


if __name__ == "__main__":
    main()
