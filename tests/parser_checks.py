"""What must hold for any bytes that reach a parser. The fuzzer and the tests of its findings share these."""

from support import engine


def hot(data, _folder):
    text = engine.decode(data)
    memory = engine.Hot(text)
    assert memory.render() == text
    if memory.fault:
        return
    brief = engine.render_brief("R001", memory, [str(problem) for problem in memory.problems()], [], [])
    assert engine.units(brief) <= engine.MAX_BRIEF and brief.encode()
    for entry in memory.entries():
        (archived,), _ = engine.read_archive(engine.Archived(entry, "cap", "R001", "2026-01-01").render(), "")
        assert archived.entry.id == entry.id
        assert engine.entry_row(entry, "T1", "bimri.md").count("\t") == 8
        entry.refresh("R999999999")
    before = {entry.id for entry in memory.entries()}
    engine.repair_merge(memory, [])
    memory.add(engine.Entry("R777-E77", 2, "New."))
    try:
        assert {entry.id for entry in memory.rewritten().entries()} == before | {"R777-E77"}
    except engine.Refusal:
        assert any(opener in text for opener in engine.OPENERS)


def log(data, _folder):
    text = engine.decode(data)
    before = engine.Log("R001", text)
    for record in engine.log_records(before):
        engine.index_terms(engine.presentable(record.text), record.fields)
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
    (path := folder / "transcript.jsonl").write_bytes(data)
    skeleton = engine.Skeleton("/project")
    assert 0 <= skeleton.follow(str(path), 0) <= len(data)
    written = engine.Record({"capture": "R001-C01"}, "\n".join(skeleton.lines([]))).render()
    assert len(written.encode()) <= engine.MAX_SKELETON
    assert [record.kind for record in engine.read_records(written)] == ["capture"]


CHECKS = {check.__name__: check for check in (hot, log, old, transcript)}
