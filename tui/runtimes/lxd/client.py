"""`lxc` and `incus`, which take the same commands."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tui.base import host
from tui.base.errors import StokerError, UsageError
from tui.base.secrets import mask
from tui.config.settings import Settings
from tui.runtimes.environment import is_loopback

Object = dict[str, Any]

# Custom keys must start with this.
LABEL_PREFIX = "user."

_ADVICE = (
    (r"command not found", "Install LXD or Incus, or choose another `--runtime`."),
    (
        r"new[ug]idmap",
        "Ask an administrator to add `root:{uid}:1` to /etc/subuid and `root:{gid}:1` to "
        "/etc/subgid, and to restart the daemon.",
    ),
    (
        r"nvidia-container|nvidia\.runtime|hook\.mount|GPU device|CDI",
        "`stoker check` shows what is missing. `--gpus none` builds without GPUs.",
    ),
    (
        r"socket.*permission|permissions to talk|not authorized",
        "Ask an administrator for `sudo usermod -aG {client.group} $USER`, and log in again.",
    ),
    (
        r"socket|connection refused|no answer",
        "Start the daemon, and check that `{client.program} list` works.",
    ),
    (r"no root (disk )?device|storage pool", "Ask an administrator to run `{client.initialise}`."),
    (r"profile", "`{client.program} profile list` shows the profiles. Correct `lxd.profile`."),
    (
        r"image|remote .* doesn't exist",
        "`{client.program} image list` shows the images. A Docker image's name does not work here: "
        "give one such as `--image images:debian/12`.",
    ),
)


@dataclass(frozen=True)
class Client:
    program: str
    timeout_s: float = 120

    @classmethod
    def of(cls, settings: Settings) -> "Client":
        """Only these two names: the setting may come from a checkout that is merely open."""
        chosen = settings.lxd.client
        if chosen not in (None, "lxc", "incus"):
            raise UsageError(f"`lxd.client` is {chosen}.", "Set it to lxc or incus.")
        return cls(chosen or ("incus" if shutil.which("incus") else "lxc"))

    @property
    def group(self) -> str:
        return "incus-admin" if self.program == "incus" else "lxd"

    @property
    def initialise(self) -> str:
        return "incus admin init" if self.program == "incus" else "lxd init"

    def failure(self, what: str, done: host.Completed) -> StokerError:
        said = done.stderr.strip() or f"exit status {done.exit_code}"
        # A first use begins with a greeting.
        words = said.partition("Error: ")[2] or said
        advice = next((a for pattern, a in _ADVICE if re.search(pattern, words, re.I)), "")
        advice = advice.format(client=self, uid=os.getuid(), gid=os.getgid())
        return StokerError(mask(f"{what}: {words}"), advice)

    def call(self, what: str, *arguments: str, stdin: bytes = b"", slow: bool = False) -> str:
        """Raises a `StokerError` that begins with `what`."""
        timeout_s = None if slow else self.timeout_s
        done = host.run([self.program, *arguments], stdin=stdin, timeout_s=timeout_s)
        if not done.ok:
            raise self.failure(what, done)
        return done.stdout

    def call_patiently(
        self, what: str, arguments: list[str], *, stdin: bytes, waiting: Callable[[], None]
    ) -> None:
        """For a command that may download an image. `waiting` may raise, to cancel it."""
        process = host.spawn([self.program, *arguments], start_new_session=True)
        given: bytes | None = stdin
        try:
            while True:
                waiting()
                try:
                    errors = process.communicate(given, 1)[1]
                    break
                except subprocess.TimeoutExpired:
                    given = None
        finally:
            # An interrupted client cancels the operation on the server too.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
        if process.returncode:
            done = host.Completed(process.returncode, "", errors.decode(errors="replace"))
            raise self.failure(what, done)

    def is_remote(self) -> bool:
        name = self.call("Cannot use LXD", "remote", "get-default").strip()
        if name == "local":
            return False
        remotes = json.loads(self.call("Cannot use LXD", "remote", "list", "--format=json"))
        address = str(remotes[name].get("Addr") or remotes[name].get("Addrs", [""])[0])
        return not address.startswith("unix:") and not is_loopback(address)

    def start(self, name: str) -> None:
        """The reason for a failure is in the instance's log, which goes with the instance."""
        done = host.run([self.program, "start", name], timeout_s=None)
        if done.ok:
            return
        log = host.run([self.program, "info", "--show-log", name]).stdout
        reasons = re.findall(r" ERROR +\S+ - \S+ - (.*)", log)[:3]
        said = "\n".join(reasons) or done.stderr.partition("\nTry `")[0]
        raise self.failure(f"Cannot start {name}", host.Completed(done.exit_code, "", said))

    def delete(self, name: str) -> None:
        """After a failed start, an instance is busy stopping for a moment."""
        deadline = time.monotonic() + self.timeout_s
        while not (done := host.run([self.program, "delete", "--force", name], timeout_s=None)).ok:
            if "is busy" not in done.stderr or time.monotonic() > deadline:
                raise self.failure(f"Cannot remove {name}", done)
            time.sleep(0.5)

    def query(self, path: str) -> Object:
        return dict(json.loads(self.call("Cannot use LXD", "query", path)))

    def items(self, *command: str) -> list[Object]:
        return list(json.loads(self.call("Cannot use LXD", *command, "--format=json")) or ())

    def server(self) -> Object:
        described = self.query("/1.0")
        if described.get("auth") != "trusted":
            raise self.failure("Cannot use LXD", host.Completed(1, "", "not authorized"))
        return described

    def existing(self, name: str) -> Object:
        if instance := self.instance(name):
            return instance
        raise StokerError(
            f"There is no instance named {name}.",
            f"`{self.program} list` shows them. Without `--container`, Stoker makes one.",
        )

    def instance(self, name: str) -> Object | None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", name):
            return None
        return next((i for i in self.items("list", f"^{name}$") if i["name"] == name), None)


def labels_of(instance: Object) -> dict[str, str]:
    return {key.removeprefix(LABEL_PREFIX): value for key, value in instance["config"].items()}
