"""A project, its repository and its user's home, kept as a folder that this repository can track.

project/, home/   the files; a name that starts with `.git` is spelled `dot-git`, so that it means nothing to git
commits.txt       the repository, as `git fast-export` gives it
links.txt         `NAME TARGET` for each further name of one file, as the safe has them
"""

import os
import re
from pathlib import Path

from release import BASE

# What a test supplies or the engine rebuilds, and what git rebuilds from commits.txt.
LEFT_OUT = r"""
    \.git/(?!bimri/|info/exclude|logs/|HEAD|config)
    | /backups/ | lock$ | \.db | \.sqlite | \.cache/ | /local/git- | \.jsonl$ | \.gitconfig$
    | bimri-engine\.py$ | BIMRI-PROTOCOL\.md$ | AGENTS\.md$ | /templates/ | /skills/
"""


def with_base(data, project):
    return data.replace(BASE.encode(), bytes(project.root.parent))


def without_base(data, project):
    return data.replace(bytes(project.root.parent), BASE.encode())


def save(project, folder):
    base, first_names, links = project.root.parent, {}, ""
    paths = [*project.root.rglob("*"), *project.home.rglob("*")]
    for path in sorted(paths, key=lambda path: (".git" in path.parts, path)):
        name = str(path.relative_to(base))
        if not path.is_file() or re.search(LEFT_OUT, name, re.VERBOSE):
            continue
        first = first_names.setdefault(path.stat().st_ino, name)
        if first == name:
            write(folder / name.replace("/.git", "/dot-git"), without_base(path.read_bytes(), project))
        else:
            links += f"{name} {first}\n"
    write(folder / "links.txt", links.encode())
    write(folder / "commits.txt", project.git("fast-export", "--all").encode())


def restore(folder, project):
    base = project.root.parent
    project.git("init", "-q")
    project.git("fast-import", "--quiet", stdin=(folder / "commits.txt").read_text(encoding="utf-8"))
    for path in filter(Path.is_file, folder.glob("*/**/*")):
        name = str(path.relative_to(folder)).replace("/dot-git", "/.git")
        write(base / name, with_base(path.read_bytes(), project))
    for name, target in map(str.split, (folder / "links.txt").read_text().splitlines()):
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(base / target, base / name)
    project.git("read-tree", "HEAD")
    return project


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
