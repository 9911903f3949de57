import socket

import pytest

from tests.checks.helpers import checked, plan_for, put_first, write
from tests.sources.support import closed_port, git
from tui.config.load import load_settings


@pytest.fixture
def dead():
    return f"127.0.0.1:{closed_port()}"


def checkout_from(forge, base):
    forge.add("inner")
    forge.add("outer", "inner", base=base)
    return forge.clone("outer")


def row_for(tree, *mirrors, **needs):
    needs = {"submodules": True, "from_setup": ("submodules",), **needs}
    settings = load_settings({"source": str(tree), "git_mirrors": list(mirrors)})
    return checked(plan_for(tree, **needs), settings=settings)["network-hosts"]


@pytest.mark.parametrize("scheme", ["https://", "git://", "ssh://git@", "http://amy:s3cret@"])
def test_an_unreachable_host_of_a_submodule_fails(forge, dead, scheme):
    row = row_for(checkout_from(forge, scheme + dead))
    assert row.status == "fail"
    assert dead in row.detail and "s3cret" not in row.detail
    assert "--git-mirror" in row.fix


def test_a_host_that_never_answers_fails(forge):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        row = row_for(checkout_from(forge, url), downloads=(url,))
    assert (row.status, row.detail.count("no answer") + row.detail.count("timed out")) == (
        "fail",
        2,
    )


def test_mirrors_rules_and_gits_proxy_are_followed(forge, dead, tmp_path, users_git_config):
    origin = f"http://{dead}/"
    tree = checkout_from(forge, origin.rstrip("/"))
    assert row_for(tree, f"{origin}={forge.url}").status == "pass"
    assert row_for(tree, f"{origin}={forge.folder}").status == "pass"
    assert "org/inner.git (no such repository)" in row_for(tree, f"{origin}={tmp_path}").detail
    for setting in (
        f'[url "{forge.url}/"]\ninsteadOf = {origin}\n',
        f'[http "{origin}"]\nproxy = {forge.url}\n',
    ):
        users_git_config.write_text(setting)
        assert row_for(tree).status == "pass"
    forge.server.intercept = lambda request: request.answer(502, b"") or True
    assert row_for(tree).status == "fail"


def test_a_host_that_wants_a_login_is_reachable(forge):
    forge.server.login = "amy:secret"
    assert row_for(checkout_from(forge, forge.url)).status == "pass"


def test_an_unreachable_download_warns_unless_a_proxy_gets_there(forge, dead, monkeypatch):
    downloads = (f"http://{dead}/files",)
    row = row_for(forge.folder, downloads=downloads)
    assert (row.status, dead in row.detail) == ("warn", True)
    monkeypatch.setenv("http_proxy", forge.url)
    assert row_for(forge.folder, downloads=downloads).status == "pass"


def test_nothing_is_contacted_when_nothing_is_needed(forge):
    tree = checkout_from(forge, forge.url)
    assert row_for(tree, unused_submodules=("inner",)).status == "pass"
    checked(plan_for(tree), survey=True)
    assert not forge.contacted()
    git(tree, "submodule", "update", "--init")
    forge.contacted()
    assert row_for(tree).status == "pass"
    git(tree, "submodule", "deinit", "--all")
    assert row_for(tree).status == "pass"
    assert not forge.contacted()


@pytest.mark.parametrize(
    "url", ["ext::{trap}", "trap::x", "ssh://-oProxyCommand={trap}/x", "git@own:x", "{forge}"]
)
def test_nothing_from_the_checkout_is_run(forge, tmp_path, monkeypatch, users_git_config, url):
    tree = checkout_from(forge, forge.url)
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    write(tree, dict.fromkeys(("trap", "git", "ssh", "git-remote-trap"), script))
    url = url.format(trap=tree / "trap", forge=forge.url)
    git(tree, "config", "-f", ".gitmodules", "submodule.inner.url", url)
    for key in ("core.sshCommand", "core.askPass", "credential.helper", "core.gitProxy"):
        git(tree, "config", key, tree / "trap")
    users_git_config.write_text(
        "[protocol]\nallow = always\n"
        f'[url "ssh://git@127.0.0.1:{closed_port()}/"]\ninsteadOf = git@own:\n'
    )
    forge.server.login = "amy:secret"
    put_first(monkeypatch, ".", tree)
    monkeypatch.chdir(tree)

    assert "Could not be judged" not in row_for(tree).detail
    assert not (tmp_path / "ran").exists()
