import hashlib
import os
import subprocess
import threading
from tarfile import CHRTYPE, LNKTYPE, SYMTYPE

import pytest

from tests.checks.helpers import write
from tests.rig import wait_for
from tests.rig.cli import COMMAND, environment, stoker
from tests.sources.support import archive, go_offline, refusal, resolve
from tui.base import paths
from tui.base.errors import UsageError
from tui.sources import settings_for, store

PROJECT = {"tiny-1/Makefile": "all:\n\techo built >> log\n", "tiny-1/link": (SYMTYPE, "Makefile")}


@pytest.mark.parametrize("suffix", ["tar.gz", "tar.bz2", "tar.xz", "tar", "zip"])
def test_a_tree_is_kept_until_the_archive_changes(tmp_path, suffix):
    file = archive(tmp_path / f"tiny 1@x.{suffix}", PROJECT)
    tree, origin = resolve(file)

    assert tree.name.startswith("tiny-1-x-")
    assert origin == f"{file}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}"
    assert os.readlink(tree / "link") == "Makefile"
    assert os.access(tree / "Makefile", os.X_OK)
    assert (tree / "Makefile").stat().st_mtime <= 1_000_000_000
    (tree / "built.o").touch()
    assert resolve(file.as_uri())[0] == tree
    other, _ = resolve(archive(file, {"Makefile": "changed", "README": ""}))
    assert (other / "Makefile").read_text() == "changed"
    assert (tree / "built.o").exists()


@pytest.mark.parametrize("suffix", ["tar.gz", "zip"])
@pytest.mark.parametrize(
    "members",
    [
        {"../../../outside/file": "x"},
        {"{outside}/file": "x"},
        {"p/link": (SYMTYPE, "{outside}")},
        {"p/link": (SYMTYPE, "../p/first")},
        {"p/link": (SYMTYPE, "{outside}"), "p/link/file": "x"},
        {"p/link": (SYMTYPE, "{outside}"), "p/link/inner": (SYMTYPE, ".")},
        {"p/up": (SYMTYPE, "here/.."), "p/here": (SYMTYPE, ".")},
        {"p/null": (CHRTYPE, "")},
    ],
)
def test_an_archive_that_reaches_outside_is_refused(tmp_path, suffix, members):
    outside = tmp_path / "outside"
    outside.mkdir()

    def filled(value):
        return value.format(outside=outside) if isinstance(value, str) else value

    members = {filled(k): v if v == "x" else tuple(map(filled, v)) for k, v in members.items()}
    file = archive(tmp_path / f"bad.{suffix}", {"p/first": "x", **members})
    assert "would unpack outside its folder" in refusal(file)
    assert not list(outside.iterdir())


def test_a_hard_link_stays_inside(tmp_path):
    tree, _ = resolve(archive(tmp_path / "a.tar", {"p/a": "text", "p/b": (LNKTYPE, "p/a")}))
    assert (tree / "b").read_text() == "text"
    assert "outside" in refusal(archive(tmp_path / "b.tar", {"b": (LNKTYPE, str(tree / "a"))}))


def test_what_is_no_whole_archive_is_refused(tmp_path, server):
    file = archive(tmp_path / "cut.tar.gz", {"p/a": os.urandom(50_000).hex()})
    file.write_bytes(file.read_bytes()[:-4])
    assert "is damaged" in refusal(file)
    file.write_text("<html>Sign in</html>")
    assert "not a tar or zip archive" in refusal(file)
    assert "empty" in refusal(archive(tmp_path / "empty.zip", {}))
    assert "There is no file or folder" in refusal(tmp_path / "none.tar.gz")
    assert "404" in refusal(f"{server.url}/none.tar.gz")
    assert "built already" in refusal("tiny-1-py3-none-any.whl")


def test_a_download_is_repeated_only_when_the_archive_changed(server, capsys):
    file = archive(server.folder / "tiny.tar.gz", PROJECT)
    server.login = "amy:s3cret"
    url = f"{server.url.replace('//', '//amy:s3cret@')}/tiny.tar.gz?token=hidden"

    tree, origin = resolve(url)
    assert origin.startswith(f"{server.url}/tiny.tar.gz#sha256=")
    printed = capsys.readouterr()
    assert not printed.out and "Downloading" in printed.err
    assert "s3cret" not in printed.err and "hidden" not in printed.err
    assert resolve(url) == (tree, origin)
    assert not capsys.readouterr().err

    later = archive(file, {"p/new": ""}).stat().st_mtime + 10
    os.utime(file, (later, later))
    newer, _ = resolve(url)
    assert (newer / "new").exists() and (tree / "Makefile").exists()
    go_offline(server)
    assert resolve(url)[0] == newer


def test_a_hash_in_the_address_is_verified(server):
    archive(server.folder / "tiny.zip", PROJECT)
    assert "was expected" in refusal(f"{server.url}/tiny.zip#sha256={'0' * 64}")


def test_an_interrupted_download_is_never_taken_for_whole(server):
    content = archive(server.folder / "tiny.tar", PROJECT).read_bytes()
    url, release = f"{server.url}/tiny.tar", threading.Event()

    def stop_half_way(request):
        request.answer(200, content[:1024], {"Content-Length": len(content)})
        return release.wait(60)

    server.intercept = stop_half_way
    with subprocess.Popen([*COMMAND, "build", "--dry-run", url], env=environment()) as process:
        wait_for(lambda: list(store.home().glob(".*/archive")), "the download to begin")
        process.kill()
    release.set()
    with pytest.raises(UsageError, match="Cannot fetch"):
        resolve(url)
    assert not store.home().exists()
    server.intercept = lambda request: False
    assert (resolve(url)[0] / "link").exists()


def test_only_the_users_own_configs_are_read(tmp_path, monkeypatch):
    file = archive(tmp_path / "a.tar", {"p/stoker.toml": "jobs = 3"})
    write(tmp_path, {"stoker.toml": "jobs = 4", "given.toml": "cpus = 5"})
    write(paths.config_home(), {"config.toml": 'network = "none"\nsource = "/no/such"'})
    monkeypatch.chdir(tmp_path)

    assert settings_for(str(file), {}, None).jobs is None
    settings = settings_for(str(file), {}, tmp_path / "given.toml")
    assert (settings.jobs, settings.cpus, settings.network) == (None, 5, "none")
    folder = settings_for(".", {}, None)
    assert (folder.jobs, folder.origin) == (4, None)


def test_the_command_builds_an_archive_twice_in_one_tree(tmp_path):
    file = archive(tmp_path / "tiny.tar.gz", PROJECT)
    assert "stoker:" not in stoker("build", file, "--dry-run", expect=0).stdout
    for _ in range(2):
        stoker("build", file, "--plain", cwd=tmp_path, expect=0)
    assert (resolve(file)[0] / "log").read_text() == "built\n" * 2
    assert "Give one of them" in stoker("build", file, "--source", ".", expect=2).stderr
