"""Tries the hosts that a build will fetch from. Nothing that the checkout names is ever run."""

import os
import re
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Mapping
from functools import partial
from http.client import HTTPException
from urllib.parse import urlsplit

from tui import runtimes
from tui.base import host
from tui.checks.definition import CheckContext
from tui.runtimes import environment, git_settings

TIMEOUT_S = 5
NO_ANSWER = f"no answer in {TIMEOUT_S} s"

# The statuses with which a proxy says that it could not reach the host.
_PROXY_FAILURES = (407, 502, 503, 504)
_HOST_NAME = re.compile(r"[\w:][\w.:-]*")

# Returns why the host cannot be reached, or nothing when it can.
Attempt = Callable[[], str]


class Routes:
    """The ways that a build's git and its downloads would take, as far as this machine can tell."""

    def __init__(self, context: CheckContext) -> None:
        settings = context.settings
        runtime = runtimes.create(settings, context.plan, "check")
        self._offline = not context.builds_on_host and settings.network == "none"
        self._path = git_settings.path_without(settings.source)
        self._entries = (
            git_settings.host_entries(settings)
            if context.builds_on_host
            else git_settings.container_entries(settings, shares_loopback=runtime.shares_loopback)
        )
        variables = runtime.proxies()
        self._proxies = {
            name: settings.env.get(name)
            or settings.env.get(name.upper())
            or variables.get(name, "")
            for name in environment.PROXY_VARIABLES
        }

    def for_git(self, url: str) -> tuple[str, Attempt] | None:
        """The host's name and how to try it. None for an address that is not tried."""
        url = git_settings.rewritten(url, self._entries)
        if folder := git_settings.folder_of(url):
            if os.path.exists(folder) or os.path.exists(f"{folder}.git"):
                return os.path.dirname(folder), lambda: ""
            return folder, lambda: "no such repository"
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            return self._named(url, partial(self._ask_git, url))
        if parts.scheme == "git":
            return self._named(url, partial(_connect, parts.hostname or "", parts.port or 9418))
        name = None if "::" in url.partition("[")[0] else git_settings.ssh_host(url)
        if name and _HOST_NAME.fullmatch(name):
            port = parts.port if "://" in url else None
            shown = f"//{name}:{port or 22}"
            return self._named(shown, partial(self._ask_ssh, name, port))
        return None

    def for_download(self, url: str) -> tuple[str, Attempt] | None:
        is_http = urlsplit(url).scheme in ("http", "https")
        return self._named(url, partial(self._ask_http, url)) if is_http else None

    def _named(self, url: str, attempt: Attempt) -> tuple[str, Attempt]:
        name = urlsplit(url).netloc.rpartition("@")[2]
        return name, (lambda: "the container has no network") if self._offline else attempt

    def _ask_git(self, url: str) -> str:
        """git is asked for a repository that does not exist, since any answer is short and will do.

        It gets no config but the settings for HTTP, so it starts no credential helper.
        """
        entries = [
            (key, os.path.expanduser(value))
            for key, value in self._entries
            if key.startswith("http.")
        ]
        env = {
            **self._proxies,
            **{name.upper(): value for name, value in self._proxies.items()},
            **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"), os.devnull),
            **dict.fromkeys(("GIT_ASKPASS", "GIT_CONFIG_COUNT"), ""),
            **git_settings.as_variables([*entries, ("http.followredirects", "false")]),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "http:https",
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
            "PATH": self._path,
        }
        parts = urlsplit(url)
        asked = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}/stoker-check"
        done = host.run(["git", "ls-remote", asked], env=env, cwd="/", timeout_s=TIMEOUT_S)
        if done.exit_code == host.TIMED_OUT:
            return NO_ANSWER
        problem = re.search(r"unable to access '.*?': (.+)", done.stderr)
        status = re.search(r"returned error: (\d+)", done.stderr)
        host_answered = status and int(status[1]) not in _PROXY_FAILURES
        return problem[1] if problem and not host_answered else ""

    def _ask_ssh(self, name: str, port: int | None) -> str:
        """The user's ssh config may give the name another address, or a jump host."""
        argv = ["ssh", "-G", *(["-p", str(port)] if port else []), name]
        listed = host.run(argv, env={"PATH": self._path}, cwd="/", timeout_s=TIMEOUT_S).stdout
        chosen = dict(line.partition(" ")[::2] for line in listed.splitlines())
        if "proxycommand" in chosen or "proxyjump" in chosen or "GIT_SSH_COMMAND" in os.environ:
            return ""
        return _connect(chosen.get("hostname", name), int(chosen.get("port", port or 22)))

    def _ask_http(self, url: str) -> str:
        parts = urlsplit(url)
        proxy = self._proxies[f"{parts.scheme}_proxy"] or self._proxies["all_proxy"]
        exceptions = {"no": self._proxies["no_proxy"]}
        if urllib.request.proxy_bypass_environment(parts.netloc, exceptions):  # type: ignore[attr-defined]
            proxy = ""
        if proxy.startswith("socks"):
            return _connect(urlsplit(proxy).hostname or "", urlsplit(proxy).port or 1080)
        # Nothing is downloaded, and the build's own certificates may differ from this machine's.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({parts.scheme: proxy} if proxy else {}))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=tls))
        request = urllib.request.Request(url, method="HEAD")
        with opener.open(request, timeout=TIMEOUT_S) as reply:
            return f"status {reply.status}" if reply.status in _PROXY_FAILURES else ""


def _connect(name: str, port: int) -> str:
    socket.create_connection((name, port), TIMEOUT_S).close()
    return ""


def try_all(attempts: Mapping[tuple[bool, str], Attempt]) -> dict[tuple[bool, str], str]:
    """Each gets a thread, which is left behind if it hangs: a name lookup has no timeout."""
    problems = dict.fromkeys(attempts, NO_ANSWER)

    def attempt(key: tuple[bool, str]) -> None:
        try:
            problems[key] = attempts[key]()
        except (OSError, ValueError, HTTPException) as error:
            reason = getattr(error, "reason", None) or error
            problems[key] = getattr(reason, "strerror", None) or str(reason) or NO_ANSWER

    threads = [threading.Thread(target=attempt, args=(key,), daemon=True) for key in attempts]
    deadline = time.monotonic() + TIMEOUT_S + 1
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(problems)
