"""A doubtful entry ranks last, stops coming back, and waits for a decision."""

import json

import pytest
from support import DAY, asks_in, ids, labels_in

NOTE = "RETRY_LIMIT is 25: the carrier bans us above that."


@pytest.fixture
def net(repo):
    repo.commit({"net.py": "RETRY_LIMIT = 25\n"})
    return repo


def set_limit(net, value):
    net.commit({"net.py": f"RETRY_LIMIT = {value}\n"})


def wear_out(net):
    """A note that has been shown twice with its label."""
    id = net.log(NOTE)
    set_limit(net, 40)
    assert [labels_in(net.open("net.py"), id) for _ in range(2)] == ["0d, RETRY_LIMIT has changed"] * 2
    return id


def test_dead_notes_come_after_a_live_one_and_never_push_it_out(net):
    words = "wrap encode strip wait look flush".split()
    net.commit({"pager.py": "".join(f"def old_{word}(): pass\n" for word in words)})
    dead = {net.log(f"old_{word} in pager.py has to {word} {'the stream ' * 15}", "-i", 5) for word in words}
    net.commit({"pager.py": "def live_step(): pass\n"})
    live = net.log("live_step in pager.py must never close stdout.", "-i", 2)
    assert ids(net.open("pager.py"))[0] == live
    assert {proposal["ids"][0] for proposal in net.proposals() if proposal["kind"] == "stale"} == dead


@pytest.mark.parametrize("flags", [["--hot"], ["--core", "fact"], ["--when", "calling the carrier"]])
def test_in_a_brief_it_comes_after_the_sound_lines(net, flags):
    doubtful = net.log(NOTE, "-i", 5, *flags)
    sound = net.log("Labels are A6.", "-i", 3, *flags)
    set_limit(net, 40)
    assert ids(net.work()) == [sound, doubtful]


def test_after_two_briefs_a_tier_2_line_is_only_counted(net):
    id = net.log(NOTE, "--hot")
    set_limit(net, 40)
    briefs = [net.cycle(hours=0)[0] for _ in range(3)]
    assert [ids(brief) for brief in briefs] == [[id], [id], []]
    assert "(1 " in briefs[2]
    assert net.tier(2) == [id]


def test_a_line_whose_file_was_only_edited_keeps_its_place(net):
    id = net.log("Talks to the carrier.", "--about", "net.py")
    set_limit(net, 40)
    assert [labels_in(net.cycle(hours=0)[0], id) for _ in range(3)] == ["net.py has changed"] * 3
    assert net.proposals("--stage", "refine") == []


def test_after_two_showings_nothing_brings_it_back_but_a_search(net):
    id = wear_out(net)
    assert net.open("net.py") == net.ask("Does the carrier ban us above RETRY_LIMIT?") == ""
    assert net.recall("carrier") == [id]
    sound = net.log("net.py needs TLS.")
    told = net.open("net.py")
    assert ids(told) == [sound]
    assert "(1 more: " in told


def test_it_waits_in_status_and_maintain_and_a_brief_says_so(net):
    id = wear_out(net)
    assert net.json("status")["doubtful"] == [f"{id}: RETRY_LIMIT has changed"]
    assert ["Curation is due" in ask for ask in asks_in(net.work())] == [True]
    assert [(proposal["kind"], proposal["ids"]) for proposal in net.proposals()] == [("stale", [id])]
    net("maintain", "--apply", "all")
    assert net.json("recall", id)[0]["closed"]
    assert net.json("status")["doubtful"] == asks_in(net.work()) == []


@pytest.mark.parametrize("way", ["mark", "dismiss", "revert"])
def test_once_it_is_sound_again_it_comes_back_and_nothing_is_asked(net, way):
    id = wear_out(net)
    if way == "revert":
        set_limit(net, 25)
    else:
        net(*{"mark": ("mark", "used", id), "dismiss": ("maintain", "--dismiss", "all")}[way])
    assert labels_in(net.open("net.py"), id) == "0d"
    assert net.json("status")["doubtful"] == asks_in(net.work()) == []


def test_a_second_doubt_starts_afresh(net):
    id = wear_out(net)
    net("mark", "used", id)
    net.write("net.py", "")
    assert "no longer match the code" in net.open("net.py", tool="Edit")
    assert labels_in(net.open("net.py"), id) == "0d, RETRY_LIMIT is gone"


def test_a_date_that_has_passed_is_a_doubt_until_someone_vouches_for_the_entry(net):
    id = net.log("From 2026-07-12 on, net.py must send the tax number.")
    net.work(("mark", "used", id))
    net.now += 4 * DAY
    assert [labels_in(net.open("net.py"), id) for _ in range(2)] == ["4d, 2026-07-12 has passed"] * 2
    net.work(("recall", id))
    assert net.open("net.py") == ""
    net("maintain", "--dismiss", "all")
    assert labels_in(net.open("net.py"), id) == "4d"


@pytest.mark.parametrize("flags", [["--core", "rule"], ["--when", "calling the carrier"]])
def test_a_rule_stays_in_the_brief_with_its_label_until_it_is_settled(net, flags):
    id = net.log(NOTE, *flags)
    set_limit(net, 40)
    briefs = [net.work() for _ in range(3)]
    assert [labels_in(brief, id) for brief in briefs] == ["RETRY_LIMIT has changed"] * 3
    assert [len(asks_in(brief)) for brief in briefs] == [0, 0, 1]


def test_reading_a_doubtful_entry_does_not_vouch_for_it(net):
    id = wear_out(net)
    net.work(("recall", id))
    assert net.labels(id) == ["RETRY_LIMIT has changed"]


def test_a_doubtful_rule_still_holds_its_command_back(net):
    id = net.log("Ask before deploying, as RETRY_LIMIT is 25.", "--before", "make deploy")
    set_limit(net, 40)
    assert [ids(net.open("net.py")) for _ in range(3)] == [[id], [id], []]
    call = {"tool_name": "Bash", "tool_input": {"command": "make deploy"}}
    payload = {"hook_event_name": "PreToolUse", "session_id": "later", "cwd": str(net.root), **call}
    assert f"{id} (rule, RETRY_LIMIT has changed)" in net("hook", stdin=json.dumps(payload), session="")
