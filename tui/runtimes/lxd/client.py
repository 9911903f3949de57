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

from tui.base import host
from tui.base.errors import StokerError, UsageError
from tui.config.settings import Settings
from tui.runtimes.engine_client import EngineClient, Object
from tui.runtimes.environment import is_loopback

# Custom keys must start with this.
LABEL_PREFIX = "user."

_ADVICE = (
    (r"command not found", "Install LXD or Incus, or choose another `--runtime`."),
    (
        r"new[ug]idmap",
        "Ask an administrator to add {client.id_ranges}, and to restart the daemon.",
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
class LxdClient(EngineClient):
    program: str
    timeout_s: float = 120
    advice = _ADVICE

    @classmethod
    def of(cls, settings: Settings) -> "LxdClient":
        """No other program is allowed, because the setting may come from an untrusted checkout."""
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

    @property
    def id_ranges(self) -> str:
        return f"`root:{os.getuid()}:1` to /etc/subuid and `root:{os.getgid()}:1` to /etc/subgid"

    def argv(self, *arguments: str) -> list[str]:
        return [self.program, *arguments]

    def _without_noise(self, errors: str) -> str:
        # On its first use, the client prints a greeting before the error.
        return errors.partition("Error: ")[2]

    def call_cancellable(
        self, what: str, arguments: list[str], *, stdin: bytes, waiting: Callable[[], None]
    ) -> None:
        """For a command that may download an image. `waiting` may raise, to cancel it."""
        process = host.spawn(self.argv(*arguments), start_new_session=True)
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
            raise self.failure(what, errors.decode(errors="replace"))

    def is_remote(self) -> bool:
        name = self.call("Cannot use LXD", "remote", "get-default").strip()
        if name == "local":
            return False
        remotes = json.loads(self.call("Cannot use LXD", "remote", "list", "--format=json"))
        address = str(remotes[name].get("Addr") or remotes[name].get("Addrs", [""])[0])
        return not address.startswith("unix:") and not is_loopback(address)

    def start(self, name: str) -> None:
        """If it fails, the reason is read from the instance's log before that is deleted."""
        done = self.run("start", name, slow=True)
        if done.ok:
            return
        log = self.run("info", "--show-log", name).stdout
        reasons = re.findall(r" ERROR +\S+ - \S+ - (.*)", log)[:3]
        said = "\n".join(reasons) or done.stderr.partition("\nTry `")[0]
        raise self.failure(f"Cannot start {name}", said)

    def delete(self, name: str) -> None:
        """After a failed start, an instance is busy stopping for a moment."""
        deadline = time.monotonic() + self.timeout_s
        while not (done := self.run("delete", "--force", name, slow=True)).ok:
            if "is busy" not in done.stderr or time.monotonic() > deadline:
                raise self.failure(f"Cannot remove {name}", done.stderr)
            time.sleep(0.5)

    def query(self, path: str) -> Object:
        return dict(json.loads(self.call("Cannot use LXD", "query", path)))

    def items(self, *command: str) -> list[Object]:
        return list(json.loads(self.call("Cannot use LXD", *command, "--format=json")) or ())

    def server(self) -> Object:
        described = self.query("/1.0")
        if described.get("auth") != "trusted":
            raise self.failure("Cannot use LXD", "not authorized")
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
