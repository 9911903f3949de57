import os
import ssl
import subprocess
from types import SimpleNamespace

import pytest

from tests.rig import require_program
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
def own_certificate(tmp_path):
    """For a server on 127.0.0.1, signed by nobody else."""
    pem, key = tmp_path / "own.pem", tmp_path / "own.key"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    subprocess.check_call([require_program("openssl"), *make.split(), "-keyout", key, "-out", pem])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    return SimpleNamespace(pem=pem, tls=tls)


@pytest.fixture
def server(forge):
    return forge.server


@pytest.fixture
def forge(tmp_path):
    """Repositories that a loopback server also offers, at `forge.url`."""
    with serving(tmp_path / "forge") as server:
        yield Forge(server)
