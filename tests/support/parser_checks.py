"""What must hold for any bytes that reach a parser. The fuzzer and the tests of its findings share these."""

import json
import os
import shlex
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
        (archived,), _ = engine.read_archive(f"[ARCHIVED:R001 2026-01-01] [cap] {entry.render()}\n")
        assert archived.line.id == entry.id
        check_decision_reads_back(entry)
    check_takes_a_line(memory, 2)
    engine.read_tracked_store(text, text)


def rules(data, _folder):
    text = engine.decode(data)
    view = engine.Hot(text, engine.RULES)
    assert view.render() == text
    if view.fault:
        return
    for entry in view.entries():
        check_decision_reads_back(entry)
    for stray in view.strays:
        engine.read_scope(engine.read_fields(stray.bullet, ("i", *engine.SCOPES))[0])
    check_takes_a_line(view, engine.RULE)


def check_takes_a_line(view, tier):
    """A new line reads back, and no other is lost. An unclosed comment is the caller's to notice."""
    lines = {entry.id: entry for entry in view.entries()}
    view.patch([*lines.values(), engine.Entry("R777-E77", tier, "New line.")], {})
    if not any(opener in view.text for opener in engine.OPENERS) and not view.strays:
        again = {entry.id: entry.text for entry in engine.Hot(view.render(), view.name).entries()}
        assert again == {**{id: line.text for id, line in lines.items()}, "R777-E77": "New line."}


def check_decision_reads_back(line):
    """A record may tidy the spaces and tags that a person has typed, but only once."""

    def recorded(line):
        (record,) = engine.read_records(engine.Decision(line, revision=1).record(None).render())
        return engine.read_decision(record, None).line

    typed = line.masked()
    first = recorded(typed)
    assert (first.wording.split(), first.tier) == (typed.wording.split(), typed.tier)
    assert first.scope == typed.scope or typed.tier == 3  # a pattern has none
    assert recorded(first).outline == first.outline


def facts_in(text, path):
    rows = {}
    for number, record in enumerate(engine.records_to_keep(engine.Log("R001", text), path)):
        rows.setdefault(record.id, []).append(engine.Row(record, number, 0.0, path, "R001"))
    return [engine.gather(id, found) for id, found in rows.items() if id]


def decisions(data, _folder):
    """Any records fold, in either order alike, and can be indexed and shown."""
    for fact in facts_in(engine.decode(data), ".bimri/log/R001.md"):
        engine.words_to_index(fact)
        engine.labels_of(fact)
        engine.history_of(fact)
        assert all(row.count("\t") == 8 for row in engine.index_rows(fact).split("\n")[:-1])
        chosen = [decision for decision in fact.decisions if not decision.auto]
        if chosen:
            assert engine.fold(chosen).outline == engine.fold(chosen[::-1]).outline
        if fact.hot:
            assert "\n" not in fact.hot.render()


def shared(data, folder):
    """Whatever a teammate's file holds, our own entry stays, and what the engine writes is no edit by hand."""
    with small_project(folder) as root:
        project = Project(root)
        project.write(".bimri/shared/R002k3f9.abcdefgh.md", b"# Run R002k3f9 | 2026-07-01 | interactive\n" + data)
        project("start")
        project("status")
        project("recall", "R001-E01")
        assert NOTE in project.run_log("R001")
        assert list(root.glob(".bimri/log/edits-*")) == []


def glob(data, _folder):
    """The first line is a glob, and the rest a path."""
    pattern, _, path = engine.decode(data).partition("\n")
    if engine.glob_matches(pattern, path):
        assert engine.glob_matches(pattern, f"{path}/below.txt")
    if "{" not in path and all(part not in ("", ".") for part in path.split("/")):
        assert engine.glob_matches(path, path)
    engine.glob_folder(pattern)


def shell(data, _folder):
    """Each command that is found matches itself, and quoted text holds none."""
    line = engine.decode(data)
    commands = list(engine.simple_commands(line))
    assert all(engine.runs_command(words, words) for words in commands)
    engine.files_of_command(commands)
    assert list(engine.simple_commands(f"echo {shlex.quote(line)}")) == [["echo", line]]


def log(data, _folder):
    text = engine.decode(data)
    before = engine.Log("R001", text)
    engine.read_archive(text)
    engine.read_rulings(text)
    engine.without_typed_text(text)
    said = text.replace("\r", "").strip()  # as the command line hands it over
    added = engine.Record({"id": "R777-E77", "i": "3"}, said).render()
    after = engine.Log("R001", f"{text}\n{engine.seal_for(text)}{added}")
    assert (after.closed, after.outcome) == (before.closed, before.outcome)
    assert [record.id for record in after.entries] == [record.id for record in before.entries] + ["R777-E77"]
    assert after.entries[-1].text == engine.whole_characters(said)


def old(data, _folder):
    if engine.fault_in(engine.HOT, text := engine.decode(data)):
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


def markdown(data, _folder):
    check_imported(engine.read_markdown(data.decode(errors="replace"), "notes.md", {"other.md"}))


def export(data, _folder):
    check_imported(engine.read_json_lines(data.decode(errors="replace"), "notes.json")[0])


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
        readers = self.readers(occasion.paths)
        return "".join(engine.render_reminders(reader.remind(occasion), "bimri") for reader in readers)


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
        context = json.loads(told or "{}").get("hookSpecificOutput", {}).get("additionalContext", "")
        assert len(context.encode()) <= engine.MAX_BRIEF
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


TEXT_CHECKS = (hot, rules, log, decisions, old, markdown, export, remark, glob, shell)  # these need no files
CHECKS = {check.__name__: check for check in (*TEXT_CHECKS, shared, transcript, mcp, git, hook)}
