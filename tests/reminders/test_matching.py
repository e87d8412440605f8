"""Tables of what a rule matches: shell lines and globs."""

import shlex
from types import SimpleNamespace

import pytest
from support import engine

# ---- Shell lines

RUNS = {
    "git push": [
        "git push",
        "git push origin main",
        "git   push\t-u origin main",
        "cd api && git push",
        "git add -A; git commit -m 'Done'; git push",
        "make test || git push",
        "git status\ngit push\n",
        "git status\r\ngit push\r\n",
        "git push 2>&1 | tail -5",
        "git push>out.txt",
        "git push &",
        "(cd api; git push)",
        "{ git push; }",
        "echo $(git push)",
        "echo `git push`",
        "GIT_TRACE=1 LC_ALL=C git push",
        "GIT_SSH_COMMAND='ssh -i key' git push",
        "git -C api push",
        "git -C 'tea shop' push",
        "git -c push.default=current push",
        "git --no-pager push",
        "git --git-dir=api/.git push",
        "git $OPTIONS push",
        "git stash push && git push",
        "git \\\n  push",
        "/usr/bin/git push",
        "git.exe push",
        r'& "C:\Program Files\Git\cmd\git.exe" push',
        "\\git push",
        '"git" "push"',
        "sudo git push",
        "sudo -u deploy git push",
        "env -i HOME=/tmp git push",
        "timeout 30 git push",
        "timeout -k 5 30s git push",
        "time git push",
        "ls | xargs -n 1 git push",
        "if git push; then echo sent; fi",
        "for remote in a b; do git push $remote; done",
        "until git push; do sleep 1; done",
        "bash -c 'git push'",
        'bash -lc "cd api && git push"',
        'pwsh -NoProfile -Command "git push"',
        "git commit -F - <<'EOF'\nIt's done\nEOF\ngit push",
        "git commit -m \"$(cat <<'EOF'\nIt's done\nEOF\n)\" && git push",
        "git commit -m \"$(cat <<'EOF'\nTake 5\" labels, as it's asked\nEOF\n)\" && git push -o 'ci.skip'",
        "# it's time\ngit push",
        "echo a#b; git push",
        "cat <<< word\ngit push",
    ],
    "git push --force": ["git push --force", "git push origin main --force", "git push --force=yes"],
    "git push main": ["git push origin main"],
    "git stash push": ["git stash push", "git -C api stash push"],
    "git --no-verify": ["git commit --no-verify"],
    "kubectl delete": ["kubectl --context prod delete pod web"],
    "docker push": ["docker image push shop"],
    "make deploy": [
        "make deploy",
        "make build deploy",
        "make -j4 deploy",
        "make -j4 test deploy",
        "make -C ops deploy ENV=prod",
        "ENV=prod make deploy",
    ],
    "./deploy.sh": [
        "./deploy.sh",
        "ops/deploy.sh prod",
        "cd ops && ./deploy.sh",
        "bash deploy.sh",
        "sh -x ./deploy.sh",
    ],
    "python manage.py migrate": [
        "python ./manage.py migrate",
        ".venv/bin/python3.12 manage.py migrate shop",
        "./manage.py migrate",
        "uv run python manage.py migrate",
    ],
    "pytest": ["pytest -q", "python -m pytest", "uv run pytest tests"],
    "npm run deploy": ["npm run deploy", "npm --prefix web run deploy", "npm run deploy -- --prod"],
    "python3": ["python3 report.py"],
    "npx prisma db push": ["npx prisma db push", "npx -y prisma db push", "node_modules/.bin/prisma db push"],
    "terraform apply": ["terraform -chdir=infra apply -auto-approve"],
    "rm -rf": ["rm -rf build", "sudo rm -rf build"],
    "7z a": ["7z a out.7z src"],
    "rspec": ["bundle exec rspec", "poetry run rspec", "ruby -w -v bin/rspec", "rspec"],
    "uv sync": ["uv sync", "uv sync --frozen"],
    "psql -c 'drop table'": ["psql shop -c 'drop table'", 'psql -c "drop table"'],
    "helm upgrade --wait": ['helm upgrade --wait="true"', "helm 'upgrade' shop --wait"],
    "gcc": ["gcc -c main.c"],
    "docker run run": ["docker run --rm run"],
}
DOES_NOT_RUN = {
    "git push": [
        "",
        "git",
        "git pull",
        "git pushed",
        "git stash push",
        "git -C api stash push -m draft",
        "git --git-dir=api/.git stash push",
        "git commit -m push",
        "push git",
        "echo git push",
        "echo 'git push'",
        'echo "done; git push"',
        'echo "a \\" ; git push"',
        "git commit -m 'push the button'",
        "git commit -m 'Explain; git push'",
        "git log; echo push",
        "git log | grep push",
        "git status # then push",
        "# git push",
        "grep -r 'git push' docs",
        "cat <<EOF\ngit push\nEOF",
        "cat > notes.md <<'EOF'\ngit push\nEOF",
        'cat <<-"END"\n\tgit push\n\tEND',
        "cat <<A <<B\none\nA\ngit push\nB",
        "cat <<EOF\ngit push",
        "git commit -m \"$(cat <<'EOF'\nNever run\ngit push\nEOF\n)\"",
        'git commit -m "$(cat <<\'EOF\'\nSay "no; git push now" less\nEOF\n)"',
        "python3 bimri-engine.py log 'Ask first.' --before 'git push'",
        "legit push",
        "git commit -m 'push'",
        'git commit -m "push"',
        "git tag 'push'",
        "sudo",
        "sudo -u",
        "bash -x 'git push'",
        "python3 -c 'git push'",
    ],
    "git push --force": ["git push", "git push --force-with-lease", "git --force push", "git push; rm --force x"],
    "make deploy": ["make", "make deploy-docs", "make test && echo deploy", "cmake deploy", "make test 'A=b c'"],
    "./deploy.sh": ["cat deploy.sh", "chmod +x ./deploy.sh", "bash other.sh deploy.sh"],
    "7z a": ["a"],
    "terraform destroy": ["terraform workspace select destroy"],
    "pytest": ["pip install pytest", "python report.py pytest", "uv add pytest", "uv pytest", "docker run pytest"],
    "uv sync": ["uv lock", "sync"],
    "psql -c 'drop table'": ["psql -c 'select 1' # drop table", "psql -c drop table"],
    "docker run run": ["docker run"],
    "npm run deploy": ["npm run build", "make deploy"],
}


def cases(table):
    return [(rule, line) for rule, lines in table.items() for line in lines]


def runs(rule, line):
    store = SimpleNamespace(facts=SimpleNamespace(rules_before=lambda: [("id", rule)]))
    return bool(engine.rules_against(store, line, is_tool=False))


@pytest.mark.parametrize(("rule", "line"), cases(RUNS))
def test_a_line_that_runs_the_command(rule, line):
    assert runs(rule, line)


@pytest.mark.parametrize(("rule", "line"), cases(DOES_NOT_RUN))
def test_a_line_that_does_not(rule, line):
    assert not runs(rule, line)


@pytest.mark.parametrize(("depth", "is_read"), [(1, True), (3, True), (4, False)])
def test_a_shell_inside_a_shell_is_read_three_deep(depth, is_read):
    line = "deploy now"
    for _ in range(depth):
        line = "sh -c " + shlex.quote(line)
    assert runs("deploy", line) == is_read


@pytest.mark.parametrize(
    ("line", "read", "changed"),
    [
        ("cat a.py", ["a.py"], []),
        ("cd src && cd deep && nl -ba a.py", ["src/deep/a.py"], []),
        ("ls src; git add a.py; echo cat a.py", ["src/"], []),
        ("echo x > a.py", [], ["a.py"]),
        ("echo x >>a.py", [], ["a.py"]),
        ("echo x>a.py", [], ["a.py"]),
        ("echo '>a.py'", [], []),
        ("make > /dev/null 2>&1", [], []),
        ("cd db && tee 002.sql <<EOF\ncat b.py\nEOF", [], ["db/002.sql"]),
        ("git mv a.py b.py", [], ["mv", "a.py", "b.py"]),
        ("sed -i.bak s/a/b/ a.py", [], ["s/a/b/", "a.py"]),
        ("perl -pi a.py", [], ["a.py"]),
        ("sed -n p a.py", ["p", "a.py"], []),
        ("grep -i x a.py", ["x", "a.py"], []),
        ("git rm a.py", [], ["rm", "a.py"]),
        ("docker rm a.py", [], []),
        ("rm -f a.py b.py", [], ["a.py", "b.py"]),
        ("cd src; cd -P; cd; cat a.py", ["src/a.py"], []),
        ("cd src && cat a.py > b.py", ["src/a.py", "src/b.py"], ["src/b.py"]),
        ("echo x >", [], []),
    ],
)
def test_the_words_of_a_line_that_may_be_files(line, read, changed):
    assert engine.files_of_command(list(engine.simple_commands(line))) == (read, changed)


# ---- Globs

GLOBS = [  # the glob, paths that it covers, and paths that it does not
    ("*.sql", "a.sql db/deep/a.sql .a.sql", "a.sqlite asql"),
    ("db/*.sql", "db/a.sql", "a.sql db/deep/a.sql api/db/a.sql"),
    ("db/**", "db/a db/deep/a.sql", "dbs/a api/db/a"),
    ("db/**/*.sql", "db/a.sql db/x/y/a.sql", "db/a.py a.sql"),
    ("**/test_*.py", "test_a.py src/x/test_a.py", "src/atest_a.py"),
    ("**", "a src/a.py", ""),
    ("db/", "db/a db/deep/a", "dbs/a api/db/a"),
    ("db/migrations", "db/migrations/001.sql", "db/migrations_old/001.sql db/a"),
    ("Dockerfile", "Dockerfile api/Dockerfile", "Dockerfile.dev"),
    ("./Dockerfile", "Dockerfile", "api/Dockerfile"),
    ("packages/*/src", "packages/api/src/a.ts", "packages/api/a.ts packages/a/b/src/a.ts"),
    ("*.{ts,tsx}", "a.ts web/a.tsx", "a.js a.{ts,tsx}"),
    ("{api,web}/**/*.{js,{c,m}js}", "api/a.js web/x/a.mjs", "ops/a.js api/a.ts"),
    ("{a,b}/{a,b}", "a/a a/b b/a", "a/c"),
    ("{a,b}{c,d}{e,f}", "ace bdf", "acx"),
    ("{a,b}{c,d}{e,f}{g,h}", "", "aceg"),
    ("/db", "db db/a", "api/db"),
    ("db/*/a", "db/x/a", "db/x db/a"),
    ("a/**/b/c", "a/b/c a/x/y/b/c", "x/b/c a/b a"),
    ("v?.txt", "v1.txt", "v.txt v10.txt"),
    ("*.[ch]", "a.c src/a.h", "a.o"),
    ("*.test.*", "a.test.ts", "a.ts"),
    ("ab*ba", "abba abxba", "aba"),
    ("app/[id]/*.tsx", "app/[id]/page.tsx", "app/id/page.tsx"),
    ("app/(shop)/**", "app/(shop)/page.tsx", "app/shop/page.tsx"),
    ("文書/*.md", "文書/茶.md", "文/茶.md"),
]


@pytest.mark.parametrize(("glob", "covered", "others"), GLOBS)
def test_what_a_glob_covers(glob, covered, others):
    assert [path for path in f"{covered} {others}".split() if engine.glob_matches(glob, path)] == covered.split()


@pytest.mark.parametrize(
    ("glob", "folder"),
    [("*.sql", ""), ("db/*.sql", "db"), ("/a/b/**/c", "a/b"), ("a/v?/b", "a"), ("a/{b,c}", "a"), ("app/[id]/x", "app")],
)
def test_the_folder_that_a_glob_spells_out(glob, folder):
    assert engine.glob_folder(glob) == folder
