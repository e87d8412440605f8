"""On the planted, model-labelled history, every kind of proposal is worth reading."""

from bench.curation_quality import replay, score


def test_four_in_five_proposals_are_right_and_four_in_five_planted_cases_found(tmp_path):
    _, cases, proposals = replay(tmp_path / "project")
    for kind, (right, wrong, found, missed) in score(cases, proposals).items():
        assert found, (kind, wrong, missed)
        assert len(right) >= 4 * len(wrong), (kind, wrong, missed)
        assert len(found) >= 4 * len(missed), (kind, wrong, missed)
