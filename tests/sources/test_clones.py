import os
import signal
import subprocess

import pytest

from tests.checks.helpers import write
from tests.rig import wait_for
from tests.rig.cli import COMMAND, detach, environment, stoker, wait_for_end
from tests.rig.project import end_live_runs
from tests.sources.support import commit, git, go_offline, refusal, resolve
from tui.base.errors import UsageError
from tui.sources import store
from tui.sources.kinds import Repository, parse_source

MAKEFILE = "all:\n\t@while [ -e hold ]; do sleep 0.1; done\n"


@pytest.fixture
def url(forge):
    files = {"Makefile": MAKEFILE, ".gitattributes": "m filter=gate\n", "m": "m"}
    upstream = forge.add("tiny", files=files)
    git(upstream, "tag", "-a", "-m", "first", "v1")
    git(upstream, "checkout", "-b", "release/2.x")
    commit(upstream, {"README": "release"})
    git(upstream, "checkout", "main")
    commit(upstream, {"README": "main"})
    return f"{forge.url}/org/tiny.git"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://h.test/o/r", ("https://h.test/o/r", None)),
        ("git+https://h.test/o/r.git@a/b#egg=r", ("https://h.test/o/r.git", "a/b")),
        ("r @ git+https://h.test/r@v1", ("https://h.test/r", "v1")),
        ("https://amy:t@k@h.test:8/r", ("https://h.test:8/r", None, "amy:t@k")),
        ("https://token@h.test/r@v1", ("https://h.test/r", "v1", "token")),
        ("git@h.test:o/r.git", ("git@h.test:o/r.git", None)),
        ("git@h.test:o/r.git@a/b", ("git@h.test:o/r.git", "a/b")),
        ("git+ssh://git@h.test:22/r@v1", ("ssh://git@h.test:22/r", "v1")),
        ("file:///srv/r@v1", ("file:///srv/r", "v1")),
        ("/usr@v1", ("file:///usr", "v1")),
    ],
)
def test_the_ref_and_the_login_are_told_from_the_address(text, expected):
    assert parse_source(text) == Repository(*expected)


@pytest.mark.parametrize(
    "text",
    ["", "https://h.test/r@", "https://h.test/r@--x", "ftp://h.test/r", "https://a:s3/cret@h"],
)
def test_a_malformed_address_is_refused(text):
    assert "cret" not in refusal(text)


@pytest.mark.parametrize(
    ("ref", "readme"), [("", "main"), ("@v1", "tiny"), ("@release/2.x", "release")]
)
def test_a_tag_a_branch_or_a_commit_is_checked_out(forge, url, ref, readme):
    tree, origin = resolve(url + ref)
    head = git(tree, "rev-parse", "HEAD")
    assert ((tree / "README").read_text(), origin) == (readme, f"{url}@{head}")
    assert git(tree, "describe").startswith("v1")
    assert resolve(origin)[1] == resolve(f"{url}@{head[:9]}")[1] == origin


def test_what_does_not_exist_is_refused(url):
    for ref in ("v7", "0123abc", "1" * 40):
        assert f"has no tag, branch or commit `{ref}`" in refusal(f"{url}@{ref}")
    assert "--git-mirror" in refusal(url.replace("tiny", "none"))


def test_a_branch_is_brought_up_to_date_and_a_tag_needs_no_network(forge, url):
    tagged, (tree, _) = resolve(f"{url}@v1"), resolve(f"{url}@main")
    write(tree, {"built.o": "", "Makefile": "edited"})
    newer = commit(forge.path("tiny"), {"README": "newer"})

    assert resolve(f"{url}@main") == (tree, f"{url}@{newer}")
    assert (tree / "built.o").exists() and (tree / "Makefile").read_text() == "edited"

    go_offline(forge.server)
    assert resolve(f"{url}@v1") == tagged
    assert not forge.contacted()
    assert resolve(f"{url}@main") == (tree, f"{url}@{newer}")


def test_an_update_discards_no_edit_and_no_commit(forge, url):
    tree, _ = resolve(url)
    write(tree, {"README": "mine"})
    commit(forge.path("tiny"), {"README": "newer"})
    for _ in range(2):
        with pytest.raises(UsageError, match="README"):
            resolve(url)
    own = commit(tree, {"README": (tree / "README").read_text()})
    assert resolve(url)[1] == f"{url}@{own}"
    assert (tree / "README").read_text() == "mine"


def test_a_tree_is_not_changed_under_a_live_run(forge, url):
    tree, _ = resolve(url)
    (tree / "hold").touch()
    run = detach("build", url)
    try:
        commit(forge.path("tiny"), {"README": "newer"})
        assert "already building" in stoker("build", url, expect=1).stderr
        assert (tree / "README").read_text() == "main"
        (tree / "hold").unlink()
        assert wait_for_end(run).state == "succeeded"
    finally:
        end_live_runs()
    assert (resolve(url)[0] / "README").read_text() == "newer"


@pytest.mark.parametrize("during", ["clone", "update"])
def test_a_killed_fetch_is_never_taken_for_whole(forge, url, tmp_path, users_git_config, during):
    if during == "update":
        resolve(url)
    commit(forge.path("tiny"), {"README": "newer", "m": "newer", "z": "newer"})
    git(tmp_path, "config", "--global", "filter.gate.smudge", f"touch {tmp_path}/reached; sleep 99")
    argv = [*COMMAND, "build", "--dry-run", url]
    with subprocess.Popen(argv, env=environment(), start_new_session=True) as process:
        wait_for((tmp_path / "reached").exists, "the checkout to begin")
        os.killpg(process.pid, signal.SIGKILL)
    users_git_config.unlink()

    tree, _ = resolve(url)
    assert {(tree / name).read_text() for name in ("README", "m", "z")} == {"newer"}
    assert not git(tree, "status", "--porcelain")
    assert list(store.home().iterdir()) == [tree]


def test_a_mirror_is_used_and_the_address_is_kept(forge, url):
    source = "https://forge.invalid/org/tiny.git"
    tree, origin = resolve(f"{source}@v1", git_mirrors=[f"forge.invalid={forge.folder}"])
    assert git(tree, "config", "remote.origin.url") == origin.partition("@")[0] == source


def test_a_login_reaches_the_submodules_and_is_never_shown_or_stored(forge, stoker_home):
    forge.add("inner")
    makefile = "all:\n\tenv; git submodule update --init\n"
    forge.add("outer", "inner", files={"Makefile": makefile})
    forge.server.login = "amy:s3cret-token"
    source = f"{forge.url.replace('//', '//amy:s3cret-token@')}/org/outer.git@main"

    done = stoker("build", source, "--plain", expect=0)

    assert (resolve(source)[0] / "inner/README").exists()
    assert "s3cret" not in done.stdout + done.stderr
    stored = [path for path in stoker_home.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"s3cret" in path.read_bytes()]
