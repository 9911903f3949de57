"""Real parts that tests start, and what to do where one is not to be had."""

import itertools
import os
import pwd
import shutil
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# What `scripts/install-rig` fetches.
TOOLS = Path(os.environ.get("STOKER_TEST_TOOLS", Path.home() / ".cache/stoker-test-tools"))


def require(present, reason):
    """A missing part skips the test for a user, and fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("STOKER_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def require_program(name):
    path = shutil.which(name)
    require(path, f"needs {name}")
    return path


def require_tool(relative):
    path = TOOLS / relative
    require(path.exists(), f"needs {relative} from scripts/install-rig")
    return path


def uids_with_no_account():
    for uid in itertools.count(54321):
        try:
            pwd.getpwuid(uid)
        except KeyError:
            yield uid


def wait_for(condition, what, timeout_s=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value
