"""`init --user` lets Codex's sandbox write the stores, and changes nothing else in its config.toml."""

import sys

import pytest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest needs it there

TABLE = "sandbox_workspace_write"
INIT = ("init", "--user", "--client", "codex")
SHAPES = {
    "other settings": 'model = "x"\n\n[tui]\ntheme = "dark"\n',
    "no last line end": 'model = "x"',
    "the table": f"[{TABLE}] # mine\nnetwork_access = true\n\n[tui]\n",
    "the table on an unended last line": f"[{TABLE}]",
    "the table, indented and spaced": f"  [ {TABLE} ]\n  network_access = true\n",
    "the table, quoted": f'["{TABLE}"]\nnetwork_access = true\n',
    "windows": f"[{TABLE}]\r\nnetwork_access = true\r\n",
    "windows, no table": 'model = "x"\r\n',
    "an empty list": f"[{TABLE}]\nwritable_roots=[]\n",
    "a list on several lines": f"[{TABLE}]\nwritable_roots = [ # mine\n  '/srv/a',\n]\n",
    "a list in a comment": f'[{TABLE}]\n# writable_roots = ["/srv/a"]\n',
    "a dotted list": f'{TABLE}.writable_roots = ["/srv/a"]\n',
    "another dotted key": f"{TABLE}.network_access = true\n",
    "an inline list": f'{TABLE} = {{ network_access = true, writable_roots = ["/srv/a"] }}\n',
    "an inline table": f"{TABLE} = {{ network_access = true }}\n",
    "a profile's list": f'[profiles.ci.{TABLE}]\nwritable_roots = ["/srv/a"]\n',
}


@pytest.fixture
def config(bimri):
    return bimri.home / ".codex/config.toml"


def ours(project):
    return [str(project.home / ".local/share/bimri" / name) for name in ("stores", "personal")]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_roots_are_added_once_and_remove_restores_every_byte(bimri, config, shape):
    bimri.write(config, SHAPES[shape])
    said = bimri(*INIT)
    wired, expected = bimri.read(config), tomllib.loads(SHAPES[shape])
    if shape == "an inline table":
        assert "writable_roots" in said
    else:
        table = expected.setdefault(TABLE, {})
        table["writable_roots"] = ours(bimri) + table.get("writable_roots", [])
    assert tomllib.loads(wired) == expected
    bimri(*INIT)
    assert bimri.read(config) == wired
    bimri(*INIT, "--remove")
    assert bimri.read(config) == SHAPES[shape]


@pytest.mark.parametrize("flags", [[], ["--remove"]])
@pytest.mark.parametrize("added", ["network_access = true\n", '\n[projects."/srv/a"]\ntrust_level = "trusted"\n'])
def test_what_is_added_right_after_the_roots_stays(bimri, config, added, flags):
    """That is where Codex puts a new table: a comment at the file's end stays at its end."""
    bimri(*INIT)
    (line,) = [line for line in bimri.read(config).splitlines(keepends=True) if line.startswith("writable_roots")]
    bimri.edit(config, line, line + added)
    expected = tomllib.loads(bimri.read(config))
    bimri(*INIT, *flags)
    if flags:
        del expected[TABLE]["writable_roots"]
    assert tomllib.loads(bimri.read(config)) == {name: table for name, table in expected.items() if table}


def test_a_root_that_the_user_adds_to_the_list_stays(bimri, config):
    bimri(*INIT)
    bimri.edit(config, 'personal", ', 'personal", "/srv/a"')
    bimri(*INIT, "--remove")
    assert tomllib.loads(bimri.read(config)) == {TABLE: {"writable_roots": ["/srv/a"]}}
