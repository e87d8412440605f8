"""What must hold for any bytes that reach a parser. The fuzzer and the tests of its findings share these."""

import json
import os
import shutil
from contextlib import contextmanager
from unittest import mock

from . import T0, Project, engine

NOTE = "retry_upload in up.py must stay idempotent: the bucket refuses a second copy."
COMMIT = "0123456789abcdef0123456789abcdef01234567"
GIT_FILES = {
    "HEAD": "ref: refs/heads/topic\n",
    "refs/heads/topic": f"{COMMIT}\n",
    "packed-refs": f"# pack-refs with: peeled\n{COMMIT} refs/heads/topic\n",
    "logs/refs/heads/topic": f"{'0' * 40} {COMMIT} A <a@example.invalid> 1 +0000\tbranch: Created from main\n",
    "commondir": ".\n",
    "config": "[core]\n\tbare = false\n\tworktree = ..\n",
}


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


@contextmanager
def small_project(folder):
    """A new project with one file and one entry, in an environment that knows of nothing outside `folder`."""
    root, now = fresh(folder / "project"), engine.iso_time(T0)
    environment = {"HOME": str(fresh(folder / "home")), "BIMRI_NOW": now}
    if not (folder / "model").exists():
        (root / "up.py").write_text("def retry_upload(): ...\n")
        for command in (["start"], ["log", NOTE], ["outcome", "success"], ["close"], ["recall", "upload"]):
            Project(root)(*command, session="agent")
        shutil.copytree(root, folder / "model")
    shutil.copytree(folder / "model", root, dirs_exist_ok=True)
    with mock.patch.dict(os.environ, environment, clear=True):
        yield root


def check_logs_read_back(root):
    for path in root.glob(".bimri/log/*.md"):
        records = engine.read_records(engine.read_text(str(path)))
        assert [record.text for record in records if record.kind == "prose"] == []


def hot(data, _folder):
    text = engine.decode(data)
    memory = engine.Hot(text)
    assert memory.render() == text
    if memory.fault:
        return
    tiers = {tier: [engine.Line(e.id, [], e.statement) for e in memory.entries(tier)] for tier in (1, 2, 3)}
    brief = engine.render_brief(engine.Brief(tiers=tiers, notices=list(map(str, memory.problems()))))
    assert engine.units(brief) <= engine.MAX_BRIEF
    assert brief.encode().count(b"=== END BRIEF ===") == 1
    for entry in memory.entries():
        (archived,), _ = engine.read_archive(engine.Archived(entry, "cap", "R001", "2026-01-01").render(), "")
        assert archived.entry.id == entry.id
        assert engine.entry_row(entry, "T1", "bimri.md").count("\t") == 8
        entry.refresh("R999999999")
    before = {entry.id for entry in memory.entries()}
    engine.repair_merge(memory, [], lambda _: "")
    memory.add(engine.Entry("R777-E77", 2, "New."))
    try:
        assert {entry.id for entry in memory.rewritten().entries()} == before | {"R777-E77"}
    except engine.Refusal:
        assert any(opener in text for opener in engine.OPENERS)


def log(data, _folder):
    text = engine.decode(data)
    before = engine.Log("R001", text)
    for record in engine.log_records(before):
        engine.index_terms(record, engine.presentable(record.text))
    assert all(row.count("\t") == 8 for row in engine.record_rows(before.records, "R001.md").split("\n")[:-1])
    engine.read_archive(text, "")
    said = text.replace("\r", "").strip()  # as the command line hands it over
    added = engine.Record({"id": "R777-E77", "i": "3"}, said).render()
    after = engine.Log("R001", f"{text}\n{engine.seal_for(text)}{added}")
    assert (after.closed, after.outcome) == (before.closed, before.outcome)
    assert [record.id for record in after.entries] == [record.id for record in before.entries] + ["R777-E77"]
    assert after.entries[-1].text == said


def old(data, _folder):
    if engine.fault_in(text := engine.decode(data)):
        return
    memory, bodies, _ = engine.convert(text, "")
    again = engine.Hot(memory.render())
    assert not again.problems()
    assert [(e.id, e.tier) for e in again.entries()] == [(e.id, e.tier) for e in memory.entries()]
    assert len({entry.id for entry in again.entries()}) == len(again.entries())
    migrated = engine.Log("R000", "".join(body.render() for body in bodies))
    assert {record.id for record in migrated.entries} == {entry.id for entry in again.entries() if entry.tier != 3}


def transcript(data, folder):
    """Claude Code's or Codex's: one reader takes both."""
    path = folder / "transcript.jsonl"
    path.write_bytes(data)
    skeleton = engine.Skeleton("/project")
    skeleton.follow(str(path), 0)
    assert 0 <= skeleton.offsets[str(path)] <= len(data)
    written = engine.Record({"capture": "R001-C01"}, "\n".join(skeleton.lines(str))).render()
    assert len(written.encode()) <= engine.MAX_SKELETON
    assert [record.kind for record in engine.read_records(written)] == ["capture"]
    engine.last_words(skeleton.cause).encode()
    engine.codex_failed(str(path), "call_1")


def check_imported(entries):
    """Each fact has a date that can be written, and reads back from a log with its tags."""
    for entry in entries:
        text = engine.presentable(entry.text).strip()
        fields = {"id": "R001-E01", "tags": ",".join(entry.tags), "at": engine.iso_time(min(entry.time, T0))}
        (record,) = engine.read_records(engine.Record(fields, text).render())
        assert record.text == text
        assert engine.split_list(record.get("tags")) == entry.tags
        assert engine.parse_time(record.get("at")) is not None


def imported_from(path, data):
    path.write_bytes(data)
    return engine.read_import(str(path), {"other.md"}, "shop")[0]


def markdown(data, folder):
    check_imported(imported_from(folder / "notes.md", data))


def export(data, folder):
    check_imported(imported_from(folder / "notes.json", data))


def mcp(data, folder):
    """Every line gets a response or none, and never an internal error."""
    with small_project(folder) as root:
        server = engine.Server(str(root))
        for line in data.split(b"\n"):
            response = server.respond(line) or {}
            assert response.get("error", {}).get("code") != -32603, response
            json.dumps(response, allow_nan=False)
        server.close()
        check_logs_read_back(root)


def git(data, folder):
    """The first byte chooses which of git's files holds the rest. Where the checkout stands must survive a log."""
    top = fresh(folder / "checkout")
    damaged = list(GIT_FILES)[sum(data[:1]) % len(GIT_FILES)]
    for name, text in GIT_FILES.items():
        path = top / ".git" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data[1:] if name == damaged else text.encode())
    if damaged == "packed-refs":
        (top / ".git/refs/heads/topic").unlink()
    checkout = engine.Git(str(top))
    checkout.patience = 0  # its files alone
    checkout.reflog(checkout.common, "refs/heads/topic")
    checkout.home_of(str(top))
    position = checkout.position()
    if position.render():
        written = engine.Record({"began": position.render()}).render()
        assert vars(engine.Log("R001", engine.decode(engine.encode(written))).position) == vars(position)


class LoudHook(engine.Hook):
    """A hook whose reminders raise what they would otherwise keep quiet about."""

    def remind(self, occasion):
        return engine.render_reminders(self.memory.remind(occasion), "bimri")


def hook(data, folder):
    """The first byte chooses the client. Any JSON object is acted on without an error."""
    client = list(engine.CLIENTS)[sum(data[:1]) % len(engine.CLIENTS)]
    try:
        payload = json.loads(engine.decode(data[1:]))
    except (ValueError, RecursionError):
        return
    if not isinstance(payload, dict):
        return
    with small_project(folder) as root:
        payload["cwd"] = str(root)
        if isinstance(payload.get("transcript_path"), str):
            payload["transcript_path"] = f"{root}/{payload['transcript_path'].replace('/', '-')}"
        told = engine.act_on(LoudHook(payload, client, False, str(root)))
        if told:
            assert len(json.loads(told)["hookSpecificOutput"]["additionalContext"].encode()) <= engine.MAX_BRIEF
        check_logs_read_back(root)


def remark(data, _folder):
    """Whatever a remark holds, it is one closed comment, and reads back with its value."""
    text = engine.decode(data)
    value = engine.quote(text) or "x"
    written = engine.Record({"cause": value}, text).render()
    assert written.count("\n") == 1
    assert written.count("-->") == 1
    assert [(record.kind, record.value) for record in engine.read_records(written)] == [("cause", value)]
    (entry,) = engine.read_records(engine.Record({"id": "R001-E01", "source": value}, "x").render())
    assert entry.get("source") == value
    log = engine.Log("R001", text)
    log.position.render()
    for record in log.entries:
        engine.read_anchors(record.get("anchors"))
        engine.read_position(record.get("on"))


def rulings(data, _folder):
    """Whatever the file holds, it erases no other text, and a ruling that is added to it counts."""
    text = engine.decode(data)
    before = engine.Rulings(text)
    assert before.scrub(NOTE) == NOTE
    before.scrub_file(text)
    secret = text.strip() or "x"
    added = engine.Record({"erased": engine.erasure_of(secret)}).render()
    after = engine.Rulings(f"{text}\n{engine.seal_for(text)}{added}")
    assert after.scrub(secret) == engine.MASK


CHECKS = {
    check.__name__: check for check in (hot, log, old, transcript, markdown, export, mcp, git, hook, remark, rulings)
}
