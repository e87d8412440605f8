"""The main jobs with Windows Python under Wine, which `install` sets up. No Windows git or client runs."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import REPO, Project, needs

pytestmark = pytest.mark.wine

PREFIX = REPO / ".tools" / "windows"
DRIVE = PREFIX / "drive_c"
PYTHON = r"C:\py\python.exe"
LAUNCH = r"..\source\tests\support\launch.py"
WINE = {"WINEPREFIX": str(PREFIX), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml=", "LANG": "C.UTF-8"}


def spelled(path):
    return "C:\\" + str(Path(path).relative_to(DRIVE)).replace("/", "\\")


class WindowsProject(Project):
    def environment(self, extra=None):
        ours = {"WINEPATH": r"C:\py;C:\py\Library\bin", "XDG_DATA_HOME": spelled(self.home)}
        return super().environment({**WINE, **ours, **(extra or {})})

    def attempt(self, *args, stdin="", env=None, cwd=None, session=None, status=None, real=True):
        return self.python(LAUNCH, *args, stdin=stdin, env=env, cwd=cwd, status=status)

    def python(self, *words, **more):
        return self.execute(["wine", PYTHON, *words], **more)

    def wired_hook(self, event, **fields):
        """Run the line that `init` wrote, and return its answer. What a shell would do to the line is done here."""
        line = json.loads(self.read(".claude/settings.json"))["hooks"][event][0]["hooks"][0]["command"]
        line = line.removesuffix("; exit 0").replace("${CLAUDE_PROJECT_DIR}", spelled(self.root))
        words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', line)]
        payload = {"hook_event_name": event, "session_id": "s1", "cwd": spelled(self.root), **fields}
        env = {"CLAUDE_PROJECT_DIR": spelled(self.root)}
        printed = self.execute(["wine", *words], json.dumps(payload, ensure_ascii=False), env).stdout
        return json.loads(printed or "{}").get("hookSpecificOutput", {})

    def told(self, event, **fields):
        return self.wired_hook(event, **fields).get("additionalContext", "")

    def told_on_reading(self, path, agent):
        call = {"tool_name": "Read", "tool_input": {"file_path": path}}
        return self.told("PostToolBatch", tool_calls=[call], agent_id=agent)


@pytest.fixture
def windows():
    """A repository on drive C, with a space and an accent in its path."""
    needs(shutil.which("wine") and (PREFIX / "pinned").exists(), "Wine or Windows Python is not installed")
    with tempfile.TemporaryDirectory(dir=DRIVE) as folder:
        project = WindowsProject(Path(folder) / "Café project")
        project.now = 0
        Path(folder, "source").symlink_to(REPO)
        # Wine's services would keep the first command's pipes open. They end by themselves once they are idle.
        for command in (["wineserver", "--persistent=15"], ["wine", "cmd", "/c", "exit"]):
            subprocess.run(command, env=project.environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        yield project.under_git({"src/net/client.py": "", "src/client.py": ""}, private=False)


def test_a_conversation_through_the_wired_hooks(windows):
    said = windows("init", "--cadence", "daily_cron")
    assert "Task Scheduler" in said
    assert "crontab" not in said
    windows.log("Größen in Millimetern, 価格は税込み.", "--core", "rule")
    retry = windows.log(r"Back off for 30 s at most in src\net\client.py.")
    windows.log("Ask first: it restarts the depots.", "--before", "make deploy")
    assert "Größen in Millimetern, 価格は税込み." in windows.told("SessionStart", source="startup")
    assert retry in windows.told("UserPromptSubmit", prompt="How many seconds may the net client back off?")

    native = spelled(windows / "src/net/client.py")
    for agent, path in (("native", native), ("git-bash", "/c" + native[2:].replace("\\", "/"))):
        assert retry in windows.told_on_reading(path, agent).partition("BIMRI: perhaps")[0]  # in full, not as a lead

    deploy = {"tool_name": "Bash", "tool_input": {"command": "make.exe deploy"}}
    assert "restarts the depots" in windows.wired_hook("PreToolUse", **deploy)["permissionDecisionReason"]
    windows.told("PostToolBatch", tool_calls=[{**deploy, "tool_response": "denied"}])
    assert windows.wired_hook("PreToolUse", **deploy) == {}

    windows.told("Stop", last_assistant_message="Done.")
    windows.told("SessionEnd", reason="other")
    assert windows.open_runs() == []
    assert ".bimri" not in windows.changes()


def test_doctor_needs_no_sh(windows):
    shutil.rmtree(windows / ".git")
    windows("init")
    assert "All is well" in windows("doctor")


def test_piped_text_is_utf8_and_is_found_and_forgotten(windows):
    id = windows.log("-", stdin="Die Straße zum 倉庫 ist gesperrt.\r\n")
    assert [found["text"] for found in windows.json("recall", "倉庫")] == ["Die Straße zum 倉庫 ist gesperrt."]
    windows("forget", id)
    assert windows.holding("gesperrt") == []


def test_a_hint_names_its_folder_with_slashes(windows):
    windows("init")
    windows.write("notes.md", "".join(f"- src/net/client.py {f'rule{number}x ' * 40}\n" for number in range(9)))
    windows("import", "notes.md")
    assert "--about src/net/client.py" in windows.told_on_reading(spelled(windows / "src/net/client.py"), "one")


def test_writers_at_once_lose_nothing(windows):
    texts = [f"Depot {number} is open" for number in range(5)]
    with ThreadPoolExecutor(len(texts)) as pool:
        ids = list(pool.map(lambda text: windows.log(text, "--hot"), texts))
    assert sorted(windows.tier(2)) == sorted(set(ids))
    assert {found["id"]: found["text"] for found in windows.json("recall", "depot")} == dict(zip(ids, texts))


def test_a_job_is_ended_at_its_timeout_and_no_program_of_the_project_runs(windows):
    for name in ("git", "taskkill", "cat"):  # each is a Python, which leaves a mark when it starts
        shutil.copy(DRIVE / "py/python.exe", windows / f"{name}.exe")
    windows.write(
        "spy/sitecustomize.py",
        "import sys, _winapi\nif 'python.exe' not in _winapi.GetModuleFileName(0): open('ran', 'w')\n",
    )
    env = {"PYTHONPATH": spelled(windows / "spy"), "PYTHONHOME": r"C:\py"}
    windows.execute(["wine", spelled(windows / "git.exe"), "-c", ""], env=env)
    os.remove(windows / "ran")  # so the mark works

    windows.log("render_label in gone/labels.py must emit A6.", env=env)
    windows("run", "--timeout", "1", "--", "python", "-c", "import time; time.sleep(100)", env=env, status=124)
    assert "timeout of 1 s" in windows("start", env=env)
    assert not (windows / "ran").exists()


def test_a_batch_file_on_the_path_gets_its_words_unchanged(windows):
    """A word such as %OS% is not tried: Wine's cmd expands a variable's value once more."""
    words = ["R&D", 'say "a|b" ^now', "", "C:\\a b\\"]
    windows.write("agent.py", "import json, sys; json.dump(sys.argv[1:], open('words.json', 'w'))")
    windows.write("../bin/agent.cmd", "@python agent.py %*\r\n")
    windows.write("agent.cmd", "@echo The project's own is not the one meant.\r\n")
    windows(
        "run", "--", "agent", *words, env={"WINEPATH": rf"C:\py;C:\py\Library\bin;{spelled(windows.root.parent)}\bin"}
    )
    assert json.loads(windows.read("words.json")) == words


def test_a_crashed_agents_status_is_passed_on(windows):
    crash = "import os; os._exit(0xC0000005 - 2**32)"
    caller = "import subprocess, sys; print(hex(subprocess.call(sys.argv[1:])))"
    printed = windows.python("-c", caller, PYTHON, LAUNCH, "run", "--", "python", "-c", crash).stdout
    assert printed.split()[-1] == "0xc0000005"
