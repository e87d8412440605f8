"""A user whose every project is wired, by `init --user` or by the plugin."""

import json
import os
import shlex

RULE = "Store amounts as integer cents."


def make_repository(project):
    project.write("src/app.py", "")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "start"]):
        project.git(*command)
    return project


def users_command(project, data=None):
    """How the agent is told to call the engine."""
    return f"python3 {shlex.quote(str((data or project.home / '.local/share') / 'bimri/bimri.py'))}"


def wired_line(settings, event="SessionStart"):
    return json.loads(settings.read_text(encoding="utf-8"))["hooks"][event][-1]["hooks"][0]["command"]


def fire(project, event, folder=None, env=None, **fields):
    """Run the user's hook as Claude Code would, launched in `folder`. Returns what the model is told."""
    folder = folder or project.root
    payload = {"hook_event_name": event, "session_id": "s1", "cwd": str(folder), **fields}
    env = {"CLAUDE_PROJECT_DIR": str(folder), "CLAUDE_PID": str(os.getpid()), **(env or {})}
    line = wired_line(project.home / ".claude/settings.json", event)
    told = project.shell(line, stdin=json.dumps(payload), env=env, cwd=folder)
    return told and json.loads(told)["hookSpecificOutput"]["additionalContext"]
