"""Text is stored as it was typed, or refused."""

import subprocess

import pytest
from support import COMMAND

TEXT = "Die Straße ist gesperrt."


def piped(project, data, **env):
    return subprocess.run(
        [*COMMAND, "log", "-"], input=data, cwd=project.root, env=project.environment(env), capture_output=True
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_stdin_is_utf8_whatever_the_locale(bimri, encoding):
    piped(bimri, f"{TEXT}\r\n".encode(encoding), PYTHONIOENCODING="cp1252")
    assert bimri.text_of("R001-E01") == TEXT


@pytest.mark.parametrize("data", [TEXT.encode("cp1252"), TEXT.encode("utf-16"), "gesperrt".encode("utf-16-le")])
def test_another_encoding_is_refused_and_the_right_one_named(bimri, data):
    done = piped(bimri, data)
    assert done.returncode != 0
    assert b"UTF-8" in done.stderr
    assert bimri.files() == {}


@pytest.mark.parametrize(
    "text", ["-n5 on head prints five lines", "-i5 is no importance", "--hot is a flag", "--key=a b", "-5 degrees"]
)
def test_text_that_opens_like_a_flag_is_kept_or_refused(bimri, text):
    if bimri.attempt("log", text).returncode:
        bimri("log", "--", text)
    assert bimri.text_of("R001-E01") == text
