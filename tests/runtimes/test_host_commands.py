"""Commands on the host, which every runtime and client is built on."""

import time

from tests.checks.helpers import write
from tui.base import host


def test_a_command_gets_the_variables_as_they_are_now(monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setenv("LATER", "1")

    listed = host.run(["env"], env={"self": "a b"}).stdout.splitlines()

    assert {"LATER=1", "self=a b"} <= set(listed)
    assert not [line for line in listed if line.startswith("HOME=")]


def test_a_program_is_looked_up_by_its_exact_name_on_the_given_path(tmp_path):
    write(tmp_path, {"my-tool": '#!/bin/sh\nprintf "%s|" "$PWD" "$@"\n'})
    env = {"PATH": str(tmp_path)}

    assert host.run(["my-tool", "a 'b'", ""], env=env, cwd="/").stdout == "/|a 'b'||"
    assert host.run(["my_tool"], env=env).exit_code == host.NOT_FOUND


def test_a_timeout_does_not_wait_for_a_child_that_holds_the_output():
    started = time.monotonic()

    done = host.run(["sh", "-c", "sleep 200 & wait"], timeout_s=0.2)

    assert done.exit_code == host.TIMED_OUT
    assert time.monotonic() - started < 100
