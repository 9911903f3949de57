import os

import pytest

from tests.sources.support import Forge, serving


@pytest.fixture(autouse=True)
def users_git_config(tmp_path_factory, monkeypatch):
    """A home with none of the developer's git, pip or proxy settings."""
    home = tmp_path_factory.mktemp("user")
    for name in list(os.environ):
        if name.startswith(("GIT_", "PIP_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return home / ".gitconfig"


@pytest.fixture
def forge(tmp_path):
    """Repositories that a loopback server also offers, at `forge.url`."""
    with serving(tmp_path / "forge") as server:
        yield Forge(server)
