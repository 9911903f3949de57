"""Real repositories, and a loopback server for them and for plain files."""

import base64
import contextlib
import http.server
import io
import os
import socket
import stat
import subprocess
import tarfile
import threading
import zipfile
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.checks.helpers import write
from tui.base.errors import UsageError
from tui.sources import settings_for, store

_ZIP_KINDS = {tarfile.SYMTYPE: stat.S_IFLNK, tarfile.CHRTYPE: stat.S_IFCHR}


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    argv = ["git", *identity, "-C", folder, *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Handler(http.server.SimpleHTTPRequestHandler):
    """Also acts as a proxy for itself, since it ignores the host in a request's address."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        server.requests.append(self.path)
        self.path = address.path
        login = "Basic " + base64.b64encode((server.login or "").encode()).decode()
        if server.login and self.headers["Authorization"] != login:
            self.answer(401, b"", {"WWW-Authenticate": 'Basic realm="test"'})
        elif server.intercept(self):
            pass
        elif self.path.endswith(("/info/refs", "/git-upload-pack")):
            self.run_git(address.query)
        else:
            super().do_GET()

    do_POST = do_GET

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def run_git(self, query):
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "PATH_INFO": self.path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), content, headers)


@contextlib.contextmanager
def serving(folder, tls=None):
    """`intercept` may answer a request itself, and then returns true."""
    folder.mkdir(exist_ok=True)
    handler = partial(Handler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.folder, server.requests, server.login = folder, [], None
        server.intercept = lambda request: False
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Forge:
    def __init__(self, server):
        self.server, self.folder, self.url = server, server.folder, server.url

    def path(self, name):
        return self.folder / "org" / f"{name}.git"

    def add(self, name, *submodules, files=None, base=None):
        """Submodules must exist already. Their addresses start with `base`."""
        tree = self.path(name)
        tree.mkdir(parents=True)
        git(tree, "init", "--initial-branch=main")
        for each in submodules:
            for key, value in (("path", each), ("url", f"{base or self.url}/org/{each}.git")):
                git(tree, "config", "-f", ".gitmodules", f"submodule.{each}.{key}", value)
            git(tree, "add", ".gitmodules")
            self.record(tree, each)
        commit(tree, {"README": name, **(files or {})})
        return tree

    def record(self, tree, name):
        head = git(self.path(name), "rev-parse", "HEAD")
        git(tree, "update-index", "--add", "--cacheinfo", f"160000,{head},{name}")

    def clone(self, name):
        tree = self.folder.parent / "checkout"
        git(self.folder, "clone", self.path(name), tree)
        return tree

    def contacted(self):
        """The repositories that were asked for since the last call."""
        asked, self.server.requests[:] = list(self.server.requests), []
        return {path.split("/org/")[1].split(".git")[0] for path in asked}


def archive(path, members):
    """A value is a file's text, or a tar member's type with its link's target."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zipped:
            for name, value in members.items():
                entry, is_file = zipfile.ZipInfo(name), isinstance(value, str)
                kind = stat.S_IFREG if is_file else _ZIP_KINDS[value[0]]
                entry.external_attr = (kind | 0o755) << 16
                zipped.writestr(entry, value if is_file else value[1])
        return path
    with tarfile.open(path, f"w:{path.suffix[1:]}") as tar:
        for name, value in members.items():
            entry = tarfile.TarInfo(name)
            entry.mode, entry.mtime = 0o755, 1_000_000_000
            if isinstance(value, str):
                entry.size = len(value)
                tar.addfile(entry, io.BytesIO(value.encode()))
            else:
                entry.type, entry.linkname = value
                tar.addfile(entry)
    return path


def resolve(source, **overrides):
    """The tree and the origin that `stoker build SOURCE` would have."""
    settings = settings_for(str(source), overrides, None)
    return Path(settings.source), settings.origin


def refusal(source, **overrides):
    """The message, having seen that the refusal left nothing behind."""
    before = set(store.home().rglob("*"))
    with pytest.raises(UsageError) as raised:
        resolve(source, **overrides)
    assert set(store.home().rglob("*")) == before
    return str(raised.value)


def go_offline(server):
    """Every connection is now closed with no answer."""
    server.intercept = lambda request: True
    server.requests.clear()
