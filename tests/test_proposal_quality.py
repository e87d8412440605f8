"""On the model-labelled history, proposals are worth reading."""

from bench.curation_quality import replay, score


def test_four_in_five_proposals_are_right_and_four_in_five_planted_cases_found(bimri):
    _, cases, proposals = replay(bimri)
    for kind, (right, wrong, found, missed) in score(cases, proposals).items():
        assert found, (kind, wrong, missed)
        assert len(right) >= 4 * len(wrong), (kind, wrong, missed)
        assert len(found) >= 4 * len(missed), (kind, wrong, missed)
