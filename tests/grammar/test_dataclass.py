"""The engine's own `dataclass` does what the standard one does, and refuses what that refuses."""

import dataclasses

import pytest
from support import engine

pytestmark = pytest.mark.parametrize("maker", [dataclasses, engine], ids=["standard", "ours"])


def draft_class(maker):
    @maker.dataclass
    class Draft:
        text: str
        importance: int = 3
        tags: list = maker.field(default_factory=list)

    return Draft


@pytest.mark.parametrize(
    ("values", "named", "state"),
    [
        (["t"], {}, ("t", 3, [])),
        (["t", 5, ["a"]], {}, ("t", 5, ["a"])),
        ([], {"tags": ["a"], "text": "t"}, ("t", 3, ["a"])),
    ],
)
def test_fields_are_given_by_place_or_name_or_else_have_their_defaults(maker, values, named, state):
    draft = draft_class(maker)(*values, **named)
    assert (draft.text, draft.importance, draft.tags) == state


@pytest.mark.parametrize(
    ("values", "named"),
    [([], {}), ([], {"importance": 5}), (["t"], {"importnce": 5}), (["t"], {"text": "u"}), (["t", 5, [], "more"], {})],
    ids=["nothing", "missing", "misspelled", "twice", "too many"],
)
def test_a_wrong_call_is_refused(maker, values, named):
    with pytest.raises(TypeError):
        draft_class(maker)(*values, **named)


def test_each_instance_gets_a_list_of_its_own(maker):
    draft = draft_class(maker)
    assert draft("a").tags is not draft("b").tags


@pytest.mark.parametrize("default", [[], {}, set()])
def test_a_mutable_default_is_refused(maker, default):
    with pytest.raises(ValueError, match="default_factory"):
        maker.dataclass(type("Draft", (), {"__annotations__": {"tags": object}, "tags": default}))


def test_a_field_without_a_default_may_not_follow_one_that_has_one(maker):
    with pytest.raises(TypeError):
        maker.dataclass(type("Draft", (), {"__annotations__": {"importance": int, "text": str}, "importance": 3}))
