"""No bytes break a parser. The findings are small inputs with which tests/bench/fuzz.py once did."""

import random

import pytest
from grammar.test_round_trips import PIECES
from support.parser_checks import CHECKS, TEXT_CHECKS

FINDINGS = [
    ("hot", b"<!--\nx <!-- END BIMRI -->"),
    ("hot", b"[R0-E0][obs:6][obs:] x"),
    ("hot", b"[R0-E1] [a # b] x"),
    ("rules", b"[R0-E1] x \x16 y"),
    ("old", b"[ID:R0-E1] [in: a] x"),
    ("old", b"[R0-E1] x\n[ID:] y"),
    ("git", b"\x04\0\0"),
    ("hook", b'\x01{"hook_event_name": "SessionStart", "session_id": "\\ud800", "source": "resume"}'),
    ("hook", b'\0{"hook_event_name": "SubagentStart", "agent_id": "a", "transcript_path": "\\u0000"}'),
    ("remark", b"---> x"),
]


@pytest.mark.parametrize(("parser", "data"), FINDINGS)
def test_a_finding_stays_mended(tmp_path, parser, data):
    CHECKS[parser](data, tmp_path)


@pytest.mark.parametrize("parser", CHECKS)
def test_every_check_holds_for_plain_input(tmp_path, parser):
    """The fuzzer runs rarely, and its checks must keep up with the engine meanwhile."""
    CHECKS[parser](b"[ID:R001-E01] [I:3] Store amounts as cents.\n", tmp_path)


@pytest.mark.parametrize("check", TEXT_CHECKS)
def test_every_check_of_text_holds_for_seeded_noise(check):
    rng = random.Random(0)
    for _ in range(150):
        opening = rng.choice(["", "[R001-E01] ", "[P001] ", "[STANDS:R001-E01] "])
        check((opening + "".join(rng.choices(PIECES, k=rng.randint(1, 12)))).encode(), None)
