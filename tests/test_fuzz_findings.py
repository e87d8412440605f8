"""Small inputs on which tests/bench/fuzz.py has broken a parser."""

import pytest
from parser_checks import CHECKS

FINDINGS = [
    ("hot", b"<!--\nx <!-- END BIMRI -->"),
    ("hot", b"[R0-E0][obs:6][obs:] x"),
    ("old", b"[R0-E1] x\n[ID:] y"),
]


@pytest.mark.parametrize(("parser", "data"), FINDINGS)
def test_a_finding_stays_mended(tmp_path, parser, data):
    CHECKS[parser](data, tmp_path)
