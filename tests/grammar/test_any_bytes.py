"""No bytes break a parser. The findings are small inputs with which tests/bench/fuzz.py once did."""

import random

import pytest
from grammar.test_round_trips import PIECES
from support import engine
from support.parser_checks import CHECKS, TEXT_CHECKS

FINDINGS = [
    ("hot", b"<!--\nx <!-- END BIMRI -->"),
    ("hot", b"[R0-E0][obs:6][obs:] x"),
    ("hot", b"[R0-E1] [a # b] x"),
    ("rules", b"[R0-E1] x \x16 y"),
    ("rules", b"[P00] \x16"),
    ("shared", b"<!-- [DONE:\xae] -->\n"),
    ("old", b"[ID:R0-E1] [in: a] x"),
    ("old", b"[R0-E1] x\n[ID:] y"),
    ("git", b"\x04\0\0"),
    ("git", b"\x02#\n 4566 refs/heads/topic\n"),
    ("mcp", b'{"id":1,"method":"tools/call","params":{"name":"log","arguments":{"text":"x","about":"\\u0000"}}}\n'),
    ("hook", b'\x01{"hook_event_name": "SessionStart", "session_id": "\\ud800", "source": "resume"}'),
    ("hook", b'\0{"hook_event_name": "SubagentStart", "agent_id": "a", "transcript_path": "\\u0000"}'),
    ("remark", b"---> x"),
]


@pytest.mark.parametrize(("parser", "data"), FINDINGS)
def test_a_finding_stays_mended(tmp_path, parser, data):
    CHECKS[parser](data, tmp_path)


@pytest.mark.parametrize("name", [".bimri/log/R002k3f9.md", ".bimri/shared/R002k3f9.abcdefgh.md"])
def test_a_stray_byte_in_any_field_costs_no_entry(bimri, name):
    bimri.log("Store amounts as cents.")
    fields = [b"[%s:R001-E01\xae]" % field.upper().encode() for field in sorted(engine.LOG_FIELDS - {"id"})]
    remarks = [b"<!-- [%s:a\xae@b] -->" % field.upper().encode() for field in sorted(engine.REMARK_FIELDS)]
    lines = [b"# Run R002k3f9 | 2026-07-01 | interactive", *fields, *remarks, b"[ID:R002k3f9-E01] Refunds are slow."]
    bimri.write(name, b"\n".join(lines))
    bimri("start")
    assert "Store amounts as cents." in bimri("recall", "amounts")
    assert "Refunds are slow." in bimri("recall", "refunds")


def test_a_branch_may_have_a_name_that_is_not_utf8(bimri):
    bimri.under_git({"a.py": ""})
    bimri.git("checkout", "-q", "-b", "caf\udce9")
    bimri.git("commit", "-q", "--allow-empty", "-m", "Work")
    bimri.cycle(("log", "Refunds are slow."), outcome="partial", why="Half done.")
    assert "R001: partial (Half done.)\n  R001-E01 Refunds are slow." in bimri("start")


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
