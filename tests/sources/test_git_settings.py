"""The hosts here end in `.invalid`, so a setting that is not applied reaches nobody."""

import os
import subprocess

import pytest

from tests.rig.cli import stoker
from tests.sources.support import git, serving
from tui.base.errors import UsageError
from tui.config.load import load_settings
from tui.config.settings import Settings
from tui.runtimes import git_settings

FORGE = "https://forge.invalid"
CLONE = ("git", "clone", "--recursive", f"{FORGE}/org/outer.git", "clone")


@pytest.fixture
def project(forge, tmp_path):
    forge.add("inner")
    forge.add("outer", "inner", base="ssh://git@forge.invalid")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def run(project, *arguments, expect=0, **options):
    done = stoker("run", "--plain", *arguments, cwd=project, expect=expect, **options)
    return done.stdout + done.stderr


def contacted_for(url, *mirrors):
    settings = load_settings({"git_mirrors": list(mirrors)}, discover=False)
    env = {**os.environ, **git_settings.host_variables(settings)}
    asked = ["git", "ls-remote", "--get-url", url]
    by_git = subprocess.check_output(asked, env=env, text=True, cwd="/").strip()
    assert git_settings.rewritten(url, git_settings.host_entries(settings)) == by_git
    return by_git


@pytest.mark.parametrize(
    ("mirror", "url", "expected"),
    [
        *(
            ("https://m.invalid/gh", f"{spelling}o/r.git", "https://m.invalid/gh/o/r.git")
            for spelling in ("https://github.com/", "git://github.com/", "git@github.com:")
        ),
        ("git@m.invalid:", "ssh://git@github.com/o/r", "git@m.invalid:o/r"),
        ("https://m.invalid", "https://github.community/o/r", "https://github.community/o/r"),
        ("https://a:b==@m.invalid", "https://github.com/r", "https://a:b%3D%3D@m.invalid/r"),
        ("a.invalid=https://m.invalid/it's", "git@a.invalid:r", "https://m.invalid/it's/r"),
        ("https://a.invalid/o/r=/usr/", "https://a.invalid/o/r.git", "file:///usr.git"),
        ("a.invalid/o/=/usr", "https://a.invalid/o/r.git", "file:///usr/r.git"),
    ],
)
def test_addresses_are_rewritten(mirror, url, expected):
    assert contacted_for(url, mirror) == expected


def test_the_flag_wins_over_the_users_rule_for_the_same_prefix(tmp_path):
    git(tmp_path, "config", "--global", "url.https://old.invalid/.insteadOf", f"{FORGE}/")
    mirrors = (f"{FORGE}=https://first.invalid", f"{FORGE}=https://new.invalid")
    assert contacted_for(f"{FORGE}/o/r", *mirrors) == "https://new.invalid/o/r"


@pytest.mark.parametrize("mirror", ["", "/no/such/folder", "=/usr", "ext::sh", "ftp://a:hidden@b"])
def test_a_bad_mirror_is_refused(mirror):
    with pytest.raises(UsageError, match="--git-mirror") as refusal:
        load_settings({"git_mirrors": [mirror]}, discover=False)
    assert "hidden" not in str(refusal.value)


def test_a_folder_serves_nested_clones_and_no_config_changes(
    forge, project, where, users_git_config
):
    mirror = forge.folder.rename(forge.folder.with_name("a mirror='1'"))
    run(project, *where, "--git-mirror", f"forge.invalid={mirror}", "--", *CLONE)

    assert (project / "clone/inner/README").read_text() == "inner"
    assert git(project / "clone", "config", "remote.origin.url") == CLONE[3]
    assert not users_git_config.exists()


def test_a_mirrors_login_is_used_and_never_shown_or_stored(forge, project, where, stoker_home):
    forge.server.login = "amy:s3cret-token"
    flags = [*where, "--git-mirror", f"{FORGE}={forge.url.replace('//', '//amy:s3cret-token@')}"]
    script = ["--", "sh", "-c", 'env; "$@"', "sh", *CLONE]

    shown = run(project, *flags, *script), run(project, *flags, "--dry-run", *script)

    assert (project / "clone/inner/README").exists()
    assert all("***@127.0.0.1" in text and "s3cret" not in text for text in shown)
    stored = [path for top in (stoker_home, project) for path in top.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"s3cret" in path.read_bytes()]


def test_the_dry_run_can_be_pasted(forge, project):
    flags = ["--git-mirror", f"forge.invalid={forge.folder}", "--dry-run"]
    script = stoker("run", *flags, "--", *CLONE, cwd=project, expect=0).stdout
    subprocess.run(["sh", "-e"], input=script, text=True, check=True)
    assert (project / "clone/inner/README").exists()


def test_the_users_included_rules_and_proxy_apply_in_a_container(
    forge, project, docker_engine, users_git_config
):
    users_git_config.write_text("[include]\npath = more\n")
    users_git_config.with_name("more").write_text(
        f'[url "http://mirror.invalid/"]\ninsteadOf = {FORGE}/\ninsteadOf = ssh://git@forge.invalid/\n'
        f'[http "http://mirror.invalid"]\nproxy = {forge.url.removeprefix("http://")}\n'
    )
    run(project, *docker_engine.flags, "--", *CLONE)
    assert (project / "clone/inner/README").exists()


@pytest.mark.parametrize("given_by", ["config", "variable"])
def test_the_users_certificates_apply_in_a_container(
    forge, project, docker_engine, tmp_path, own_certificate, given_by
):
    pem, tls = own_certificate.pem, own_certificate.tls
    if given_by == "config":
        git(tmp_path, "config", "--global", "http.sslCAInfo", str(pem))
    env = {"GIT_SSL_CAINFO": str(pem)} if given_by == "variable" else {}
    with serving(forge.folder, tls) as server:
        mirror = f"forge.invalid={server.url}"
        run(project, *docker_engine.flags, "--git-mirror", mirror, "--", *CLONE, env=env)
    assert (project / "clone/inner/README").exists()


def test_settings_that_cannot_work_in_a_container_stay_out(tmp_path, users_git_config):
    users_git_config.write_text(
        f'[url "git@forge.invalid:"]\ninsteadOf = {FORGE}/\n[http]\nproxy = 127.0.0.1:1\n'
        "sslCAInfo = /no/such/file\nsslVerify = false\n[core]\npager = less\n"
    )
    carried = git_settings.for_container(Settings(source=str(tmp_path)), shares_loopback=False)
    assert carried.entries == [("http.sslverify", "false")]
