import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tui.config.settings import NotifySettings, Settings
from tui.model.finding import Finding
from tui.runs.state import RunState
from tui.supervisor import notify as notifying

FAILED = RunState(
    id="r1", state="failed", recipe="paddle", stage="build", findings=(Finding(cause="host-oom"),)
)


def notify(reason="It broke.", **how):
    return notifying.notify(Settings(source=".", notify=NotifySettings(**how)), FAILED, reason)


@pytest.fixture
def hook(monkeypatch):
    """A server on loopback. The last part of a path is the status to answer with, or `silent`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if self.path.endswith("silent"):
                done.wait()
                return
            self.send_response(int(self.path[-3:]))
            self.send_header("Location", "/200")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}/key123"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        done.set()
        server.shutdown()


def test_values_reach_the_command_as_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = (
        'printf "%s|" "$STOKER_NOTIFY_STATE" "$STOKER_NOTIFY_CAUSE" "$STOKER_NOTIFY_REASON" >out'
    )
    assert notify("$(touch x) 'a' 中 http://u:pass@proxy", command=command) == ""
    assert (tmp_path / "out").read_text() == "failed|host-oom|$(touch x) 'a' 中 http://***@proxy|"
    assert not (tmp_path / "x").exists()


def test_a_failing_command_does_not_stop_the_webhook(hook):
    problem = notify("<!channel> broke", command="echo no >&2; exit 3", webhook=f"{hook.url}/204")
    assert problem == "The notify command failed with status 3: no."
    (body,) = hook.bodies
    assert (body["run"], body["state"], body["reason"]) == ("r1", "failed", "<!channel> broke")
    assert "paddle run r1 failed" in body["text"]
    assert "<" not in body["text"]


@pytest.mark.parametrize("status", [302, 500])
def test_a_refusal_is_told_without_the_secret_path(hook, status):
    assert notify(webhook=f"{hook.url}/{status}") == f"The webhook at 127.0.0.1 answered {status}."
    assert len(hook.bodies) == 1


def test_silence_is_given_up_on(hook, monkeypatch):
    monkeypatch.setattr(notifying, "TIMEOUT_S", 0.3)
    problem = notify(command="sleep 600", webhook=f"{hook.url}/silent")
    assert problem.count("gave no answer in 0.3 s") == 2


@pytest.mark.parametrize("address", ["file:///nowhere", "no scheme", "http://[", "http://"])
def test_a_bad_address(address):
    assert "not an http" in notify(webhook=address)


def test_nothing_configured():
    assert notify() == ""
