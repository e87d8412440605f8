"""Small inputs on which tests/bench/fuzz.py has broken a parser."""

import pytest
from parser_checks import CHECKS

FINDINGS = [
    ("hot", b"<!--\nx <!-- END BIMRI -->"),
]


@pytest.mark.parametrize(("parser", "data"), FINDINGS)
def test_a_finding_stays_mended(tmp_path, parser, data):
    CHECKS[parser](data, tmp_path)
