"""Runs the makers' own clients, as `tests/run` installs them: headless, offline, and with a throwaway HOME."""

import json
import shutil
from pathlib import Path

from . import REPO, needs
from .scripted_model import freeform_tool, tool

CLIENTS = REPO / ".tools/clients/node_modules/.bin"
POWERSHELL = REPO / ".tools/powershell/bin/pwsh"

# Each takes the prompt next.
CLAUDE = "claude --permission-mode default -p"
CODEX = "codex exec --skip-git-repo-check --dangerously-bypass-hook-trust"  # a person would approve the hooks once
COPILOT = "copilot --silent -p"
GEMINI = "gemini -m gemini-2.5-flash -p"

# The temporary folders stay outside the sandbox: the project is in one, so being able to write there would hide faults.
CODEX_CONFIG = """\
model = "gpt-5.5"  # a name that Codex knows, so that it offers apply_patch
model_provider = "scripted"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false

[analytics]
enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_API_KEY"
wire_api = "responses"

[projects.{root}]
trust_level = "trusted"

[sandbox_workspace_write]
exclude_slash_tmp = true
exclude_tmpdir_env_var = true
"""

GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "telemetry": {"enabled": False},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}

ENGINE = "python3 bimri-engine.py"

# One note for each trigger, and what sets it off.
NOTES = {
    "prompt": "The zeppelin manifest importer skips ballast rows on purpose.",
    "file": "crates.py must keep its dimensions in millimetres.",
    "error": "FrobnicatorError: quux socket refused means that the sidecar is down.",
}
PROMPT = "'Why does the zeppelin manifest importer skip ballast?'"
FAILING = "sh build.sh"


def wire(project, *clients):
    """Journal the notes, and set the project up as its owner would."""
    project.write("crates.py", "WIDTH = 600\n")
    project.write("build.sh", "echo 'FrobnicatorError: quux socket refused' >&2\nexit 3\n")
    project("init", *(word for client in clients for word in ("--client", client)))
    project.cycle(*(("log", note) for note in NOTES.values()))


def reminded(requests):
    """For each request to the model, the triggers whose notes it is the first to hold."""
    held = [{trigger for trigger, note in NOTES.items() if note in request} for request in requests]
    return [sorted(now - before) for before, now in zip([set(), *held], held)]


def bash(command):
    return tool("Bash", command=command)


def codex_shell(command):
    return tool("exec_command", cmd=command)


def codex_patch(*lines):
    return freeform_tool("apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch\n"]))


def copilot_shell(command):
    return tool("bash", command=command, description="Run a command")


def gemini_shell(command):
    return tool("run_shell_command", command=command)


def powershell():
    """The path of a real PowerShell."""
    found = shutil.which(str(POWERSHELL)) or shutil.which("pwsh")
    return needs(found, "PowerShell is not installed: install pwsh, or micromamba and run tests/run")


class Agent:
    """Claude Code is ready at once. Another client needs its `set_up_` method, once the project is in its place."""

    def __init__(self, project, model):
        self.project, self.model = project, model
        self.printed = ""
        node = needs(shutil.which("node"), "Node.js is not installed, and the real clients need it")
        for client in ("claude", "codex", "copilot", "gemini"):
            needs((CLIENTS / client).exists(), f"{client} is not installed: run tests/run")
        self.env = {
            "PATH": f"{CLIENTS}:{project.environment()['PATH']}:{Path(node).parent}",
            "SHELL": "/bin/bash",
            "TMPDIR": str(project.home),
            "HTTP_PROXY": model.url,
            "HTTPS_PROXY": model.url,
            "NO_PROXY": "127.0.0.1",
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
        }

    def __call__(self, line, *script, status=0, finish=True):
        """Run a shell line with the model following `script`, and return the requests that the model saw."""
        self.model.script, self.model.seen = list(script), []
        self.printed = self.project.shell(line, "bash", env=self.env, status=status)
        if finish:
            assert not self.model.script, "the client stopped before the script's end"
        return self.model.seen

    def write_home(self, name, text):
        self.project.write(self.project.home / name, text)

    def set_up_codex(self):
        root = json.dumps(str(self.project.root), ensure_ascii=False)
        self.write_home(".codex/config.toml", CODEX_CONFIG.format(url=self.model.url, root=root))
        temporary = self.project.home / "tmp"  # Codex sets up no helpers for a home inside the temporary folder
        temporary.mkdir(exist_ok=True)
        self.env.update(SCRIPTED_API_KEY="dummy", TMPDIR=str(temporary))
        trial = self.project.execute(["bash", "-c", "codex sandbox -- true"], env=self.env, status=None)
        needs(trial.returncode == 0, f"Codex's sandbox cannot start on this machine: {trial.stderr}")

    def set_up_copilot(self):
        self.write_home(".copilot/config.json", json.dumps({"trustedFolders": [str(self.project.root)]}))
        self.env.update(
            COPILOT_OFFLINE="true",
            COPILOT_AUTO_UPDATE="false",
            COPILOT_MODEL="scripted",
            COPILOT_PROVIDER_API_KEY="dummy",
            COPILOT_PROVIDER_BASE_URL=f"{self.model.url}/v1",
        )

    def set_up_gemini(self):
        self.write_home(".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
        self.write_home(".gemini/trustedFolders.json", json.dumps({str(self.project.root): "TRUST_FOLDER"}))
        self.env.update(GEMINI_API_KEY="dummy", GOOGLE_GEMINI_BASE_URL=self.model.url)
