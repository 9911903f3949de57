"""Real repositories, and a loopback server for them and for plain files."""

import base64
import contextlib
import http.server
import os
import socket
import subprocess
import threading
from functools import partial
from urllib.parse import urlsplit

from tests.checks.helpers import write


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
