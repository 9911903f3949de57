import os
import re
import shutil
import signal
import subprocess
import threading

import pytest

from tests.checks.helpers import checked, plan_for, write
from tests.rig import wait_for
from tests.sources.support import commit, git
from tui.recipes.submodules import fetch_step
from tui.supervisor.progress import Progress


def fetch(tree, *unused, owned=False, expect=0):
    done = subprocess.run(
        fetch_step(unused, owned=owned).argv,
        cwd=tree,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == expect, done.stdout
    return done.stdout


def kill_fetch_when(tree, condition):
    process = subprocess.Popen(fetch_step((), owned=False).argv, cwd=tree, start_new_session=True)
    try:
        wait_for(condition, "the moment to kill the fetch")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_whole(tree):
    states = git(tree, "submodule", "status", "--recursive")
    return not re.search(r"(?m)^[-+U]", states) and not git(tree, "status", "--porcelain")


@pytest.fixture(autouse=True)
def work_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_WORK", str(tmp_path))


@pytest.fixture
def tree(forge):
    forge.add("uv")
    forge.add("pipe", "uv")
    forge.add("gloo", files={".gitattributes": "m filter=gate\n", "a": "a", "m": "m", "z": "zzzz"})
    forge.add("torch", "pipe", "gloo")
    return forge.clone("torch")


@pytest.fixture
def gate(tmp_path, users_git_config):
    """While this file exists, a checkout of gloo stops half way and leaves `reached`."""
    hold = tmp_path / "hold"
    script = f"while [ -e {hold} ]; do touch {tmp_path}/reached; sleep 0.1; done; cat"
    git(tmp_path, "config", "--global", "filter.gate.smudge", script)
    return hold


def record_newer_gloo(forge, tree):
    newer = commit(forge.path("gloo"), {"a": "new a", "m": "new m", "z": "new z"})
    forge.record(tree, "gloo")
    git(tree, "commit", "-m", "newer")
    return newer


def test_it_fetches_at_any_depth_with_progress_and_only_once(forge, tree):
    output = fetch(tree)

    assert is_whole(tree)
    assert (tree / "pipe/uv/README").read_text() == "uv"
    assert git(tree / "gloo", "rev-parse", "--is-shallow-repository") == "false"
    lines = [re.fullmatch(r"\[(\d)/\d\] (.+)", line).groups() for line in output.splitlines()]
    assert [done for done, _ in lines] == ["1", "2", "3"]
    assert {path for _, path in lines} == {"gloo", "pipe", "pipe/uv"}
    progress = Progress()
    progress.feed(output.encode())
    assert progress.fraction == 1
    forge.contacted()
    fetch(tree)
    assert not forge.contacted()


def test_several_are_fetched_at_once(forge, tree):
    both = threading.Barrier(2)

    def meet(request):
        if request.path.endswith("/info/refs"):
            both.wait(60)

    forge.server.intercept = meet
    fetch(tree, "pipe/uv")
    assert not both.broken


def test_unused_ones_are_neither_fetched_nor_missed(forge, tree):
    unused = ("gloo/", "pipe/uv")
    before = checked(plan_for(tree, submodules=True, from_setup=("submodules",)))["submodules"]
    assert before.detail == "2 of 2 submodules empty, which setup will fetch: pipe, gloo"
    forge.contacted()

    fetch(tree, *unused)

    assert forge.contacted() == {"pipe"}
    rows = checked(plan_for(tree, submodules=True, unused_submodules=unused))
    assert rows["submodules"].status == "pass"


def test_it_does_nothing_in_a_tree_that_is_no_clone(forge, tree):
    shutil.rmtree(tree / ".git")
    assert fetch(tree) == ""


def test_one_failure_stops_no_other_and_is_named(forge, tree):
    forge.path("gloo").rename(forge.path("away"))
    assert "could not be fetched: gloo\n" in fetch(tree, expect=1)
    assert (tree / "pipe/uv/README").exists()

    forge.path("away").rename(forge.path("gloo"))
    forge.contacted()
    fetch(tree)
    assert is_whole(tree)
    assert forge.contacted() == {"gloo"}


def test_a_broken_transfer_is_repeated(forge, tree):
    failures = iter(range(3))
    forge.server.intercept = lambda r: "gloo" in r.path and next(failures, None) is not None
    fetch(tree)
    assert is_whole(tree)


def test_a_server_that_wants_a_login_fails_it_without_a_prompt(forge, tree, tmp_path, monkeypatch):
    write(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked\n"})
    monkeypatch.setenv("GIT_ASKPASS", str(tmp_path / "ask"))
    forge.server.login = "amy:secret"
    assert "terminal prompts disabled" in fetch(tree, expect=1)
    assert not (tmp_path / "asked").exists()


def test_a_fetch_killed_in_a_clone_resumes(forge, tree):
    reached, release = threading.Event(), threading.Event()

    def stall(request):
        if "uv.git" in request.path and not release.is_set():
            reached.set()
            return release.wait(60)
        return False

    forge.server.intercept = stall
    kill_fetch_when(tree, lambda: reached.is_set() and (tree / ".git/modules/gloo/index").exists())
    release.set()
    forge.contacted()

    fetch(tree)
    assert is_whole(tree)
    assert forge.contacted() == {"uv"}


def test_a_fetch_killed_in_a_checkout_resumes_and_spares_later_edits(forge, tree, gate):
    gate.touch()
    kill_fetch_when(tree, gate.with_name("reached").exists)
    gate.unlink()
    write(tree / "gloo", {"a": "edited", "z": "zz"})
    forge.contacted()

    fetch(tree)

    assert [(tree / "gloo" / name).read_text() for name in "amz"] == ["edited", "m", "zzzz"]
    assert "gloo" not in forge.contacted()
    git(tree / "gloo", "checkout", "a")
    assert is_whole(tree)


def test_a_move_that_was_killed_resumes(forge, tree, gate):
    fetch(tree)
    record_newer_gloo(forge, tree)
    gate.touch()
    kill_fetch_when(tree, gate.with_name("reached").exists)
    gate.unlink()

    fetch(tree)
    assert is_whole(tree)
    assert (tree / "gloo/z").read_text() == "new z"


@pytest.mark.parametrize("how", ["deinit", "removed", "emptied"])
def test_an_emptied_one_is_filled_from_what_was_fetched(forge, tree, how):
    fetch(tree)
    if how == "deinit":
        git(tree, "submodule", "deinit", "--all")
    elif how == "removed":
        shutil.rmtree(tree / "pipe")
    else:
        (tree / "pipe/uv/README").unlink()
    forge.contacted()
    fetch(tree)
    assert is_whole(tree)
    assert not forge.contacted()


@pytest.mark.parametrize("owned", [False, True])
def test_a_clean_one_follows_the_checkout(forge, tree, owned):
    fetch(tree)
    newer = record_newer_gloo(forge, tree)
    assert "gloo was moved from" in fetch(tree, owned=owned)
    assert git(tree / "gloo", "rev-parse", "HEAD") == newer


@pytest.mark.parametrize("owned", [False, True])
@pytest.mark.parametrize("work", ["edit", "commit", "branch"])
def test_the_users_work_stays(forge, tree, work, owned):
    fetch(tree)
    gloo = tree / "gloo"
    if work == "branch":
        git(gloo, "checkout", "-b", "mine")
    else:
        (commit if work == "commit" else write)(gloo, {"a": "mine"})
    before = git(gloo, "rev-parse", "HEAD"), (gloo / "a").read_text()
    record_newer_gloo(forge, tree)

    assert "gloo is not at the commit that the checkout records" in fetch(tree, owned=owned)
    assert (git(gloo, "rev-parse", "HEAD"), (gloo / "a").read_text()) == before


def test_an_awkward_path_stays_text(forge):
    path = "third party/-a 'b' $(touch x) * 源"
    forge.add("inner")
    outer = forge.add("outer")
    git(outer, "submodule", "add", f"{forge.url}/org/inner.git", path)
    git(outer, "commit", "-m", "add")
    tree = forge.clone("outer")
    assert fetch(tree, path) == ""
    assert fetch(tree) == f"[1/1] {path}\n"
    assert is_whole(tree)
