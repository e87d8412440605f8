"""No bytes break a parser. The findings are small inputs with which tests/bench/fuzz.py once did."""

import pytest
from support.parser_checks import CHECKS

FINDINGS = [
    ("hot", b"<!--\nx <!-- END BIMRI -->"),
    ("hot", b"[R0-E0][obs:6][obs:] x"),
    ("old", b"[R0-E1] x\n[ID:] y"),
    ("git", b"\x04\0\0"),
    ("hook", b'\x01{"hook_event_name": "SessionStart", "session_id": "\\ud800", "source": "resume"}'),
    ("hook", b'\0{"hook_event_name": "SubagentStart", "agent_id": "a", "transcript_path": "\\u0000"}'),
    ("remark", b"---> x"),
    ("rulings", b"<!-- [ERASED:9adb08e71e3333d3 8 1 2e0dd02448e632e6ae6cbd02] -->\nIt is a secret."),
]


@pytest.mark.parametrize(("parser", "data"), FINDINGS)
def test_a_finding_stays_mended(tmp_path, parser, data):
    CHECKS[parser](data, tmp_path)


@pytest.mark.parametrize("parser", CHECKS)
def test_every_check_holds_for_plain_input(tmp_path, parser):
    """The fuzzer runs rarely, and its checks must keep up with the engine meanwhile."""
    CHECKS[parser](b"[ID:R001-E01] [I:3] Store amounts as cents.\n", tmp_path)
