"""The shape of the engine."""

import ast
import re
import sys
from collections import Counter

import pytest
from support import REPO

SOURCE = (REPO / "bimri-engine.py").read_text(encoding="utf-8")
TREE = ast.parse(SOURCE)
BANNERS = [(SOURCE.count("\n", 0, m.start()), m[1]) for m in re.finditer(r"(?m)^# =+\n# ([\w-]+): ", SOURCE)]
CHAPTERS = [name for _, name in BANNERS]


def chapter_of(node):
    return sum(line < node.lineno for line, _ in BANNERS) - 1


def defined_by(statement):
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return [statement.name]
    if isinstance(statement, ast.If):
        return [name for inner in statement.body + statement.orelse for name in defined_by(inner)]
    return [
        n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.id.isupper()
    ]


def used_by(statement):
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local = {n.id for n in names if isinstance(n.ctx, ast.Store)} | {n.arg for n in nodes if isinstance(n, ast.arg)}
    local |= {n.name for n in nodes[1:] if isinstance(n, ast.FunctionDef) and not isinstance(statement, ast.ClassDef)}
    return {node.id for node in names} - local


HOME = {name: chapter_of(statement) for statement in TREE.body for name in defined_by(statement)}


def test_the_docstring_and_the_docs_map_the_chapters():
    assert re.findall(r"(?m)^    ([A-Z][\w-]+)  ", ast.get_docstring(TREE)) == CHAPTERS
    opening = (REPO / "docs/architecture.md").read_text().partition("\n## ")[0]
    assert re.findall(r"(?m)^\| ([A-Z][\w-]+) \|.*\|.*\|$", opening)[1:] == CHAPTERS


def test_each_chapter_uses_only_those_above_it():
    forward = [(s.lineno, name) for s in TREE.body for name in used_by(s) if HOME.get(name, -1) > chapter_of(s)]
    assert forward == []


@pytest.mark.parametrize("chapter", ["Settings", "Grammar", "Policy", "Views"])
def test_the_pure_chapters_touch_neither_disk_nor_clock(chapter):
    impure = {"os", "sys", "open", "print", "Store"} | {name for name, at in HOME.items() if CHAPTERS[at] == "Files"}
    statements = [statement for statement in TREE.body if chapter_of(statement) == CHAPTERS.index(chapter)]
    assert statements
    assert [name for statement in statements for name in used_by(statement) & impure] == []


def test_every_function_fits_a_screen():
    functions = [node for node in ast.walk(TREE) if isinstance(node, ast.FunctionDef)]
    assert [node.name for node in functions if node.end_lineno - node.lineno >= 60] == []


def test_every_class_fits_a_few_screens():
    classes = [node for node in ast.walk(TREE) if isinstance(node, ast.ClassDef)]
    assert [node.name for node in classes if node.end_lineno - node.lineno >= 330] == []


def test_branching_stays_out_of_expressions():
    assert sum(isinstance(node, ast.IfExp) for node in ast.walk(TREE)) <= 200


def test_nothing_is_defined_and_never_used():
    mentions = Counter(re.findall(r"\w+", SOURCE))
    methods = [node.name for node in ast.walk(TREE) if isinstance(node, ast.FunctionDef) and "__" not in node.name]
    assert [name for name in (*HOME, *methods) if mentions[name] < 2] == []


def test_no_line_is_crammed():
    nodes = Counter(node.lineno for node in ast.walk(TREE) if isinstance(node, (ast.stmt, ast.expr)))
    assert [line for line, count in nodes.items() if count > 20] == []


@pytest.mark.skipif(sys.version_info < (3, 10), reason="Python 3.9 has no list of its own modules")
def test_only_the_standard_library_is_imported_and_none_of_its_network_modules():
    imported = {alias.name for node in ast.walk(TREE) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module.split(".")[0] for node in ast.walk(TREE) if isinstance(node, ast.ImportFrom)}
    assert imported <= sys.stdlib_module_names - {"socket", "http", "urllib", "ssl"}
