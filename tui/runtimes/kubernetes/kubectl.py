"""kubectl, which knows every way that a cluster authenticates its users."""

import json
import re
from dataclasses import dataclass
from typing import Any

from tui.base import host
from tui.base.errors import StokerError
from tui.base.secrets import mask
from tui.config.settings import Settings

Object = dict[str, Any]

_ADVICE = (
    (
        r"kubectl: command not found",
        "Install kubectl, and check that `kubectl get pods` works.",
    ),
    (
        r"cannot locate context|context .*(does not exist|not found|is not set)",
        "`kubectl config get-contexts` lists the contexts. Set `kubernetes.context` to one.",
    ),
    (
        r"exceeded quota|failed quota",
        "`kubectl describe resourcequota` shows the limits. "
        "Set `--gpus`, `--memory` and `cpus` within them, or free some with `stoker clean`.",
    ),
    (
        r"violates PodSecurity",
        "Ask for a namespace whose Pod Security level is `baseline`: setup runs as root.",
    ),
    (
        r"Forbidden|forbidden",
        "Ask an administrator for that right, or set `kubernetes.namespace` to your own.",
    ),
    (
        r"Unauthorized|must be logged in|provide credentials",
        "Log in to the cluster again: your credentials have expired or are wrong.",
    ),
    (
        r"namespaces? .* not found",
        "Set `kubernetes.namespace` to a namespace that exists.",
    ),
    (
        r"refused|Unable to connect|no answer|timeout|deadline exceeded",
        "Check the network, and the cluster that `kubectl config current-context` names.",
    ),
)


def failure(what: str, done: host.Completed) -> StokerError:
    """kubectl's own words, less its debug lines, with the next step that they call for."""
    lines = [line for line in done.stderr.splitlines() if not re.match(r"[EWI]\d{4} ", line)]
    words = "\n".join(lines).strip() or done.stderr.strip() or f"exit status {done.exit_code}"
    advice = next((advice for pattern, advice in _ADVICE if re.search(pattern, words)), "")
    return StokerError(mask(f"{what}: {words}"), advice)


@dataclass(frozen=True)
class Kubectl:
    context: str | None = None
    namespace: str | None = None
    timeout_s: float = 60

    @classmethod
    def of(cls, settings: Settings) -> "Kubectl":
        return cls(settings.kubernetes.context, settings.kubernetes.namespace)

    def argv(self, *arguments: str) -> list[str]:
        chosen = {"context": self.context, "namespace": self.namespace}
        return ["kubectl", *(f"--{k}={v}" for k, v in chosen.items() if v), *arguments]

    def run(self, *arguments: str, stdin: bytes = b"") -> host.Completed:
        return host.run(self.argv(*arguments), stdin=stdin, timeout_s=self.timeout_s)

    def call(self, what: str, *arguments: str, stdin: bytes = b"") -> str:
        """Raises a `StokerError` that begins with `what`."""
        done = self.run(*arguments, stdin=stdin)
        if not done.ok:
            raise failure(what, done)
        return done.stdout

    def pinned(self) -> "Kubectl":
        """The same cluster and namespace, whatever the kubeconfig is switched to later."""
        done = self.run("config", "view", "--minify", "--output=json")
        if not done.ok:
            # In a pod, kubectl needs no kubeconfig.
            if "current-context must exist" in done.stderr and self.run("version").ok:
                return self
            if "current-context must exist" in done.stderr:
                done = host.Completed(1, "", "current-context is not set")
            raise failure("Cannot use Kubernetes", done)
        context = json.loads(done.stdout)["contexts"][0]
        namespace = self.namespace or context["context"].get("namespace") or "default"
        return Kubectl(context["name"], namespace, self.timeout_s)

    def get(self, kind: str, name: str) -> Object | None:
        flags = ("--ignore-not-found", "--output=json")
        found = self.call(f"Cannot read {kind} {name}", "get", *flags, "--", kind, name)
        return json.loads(found) if found.strip() else None

    def items(self, kind: str, *flags: str) -> list[Object]:
        listed = self.call(f"Cannot list {kind}", "get", kind, "--output=json", *flags)
        return list(json.loads(listed)["items"])

    def create(self, manifest: Object, *, dry_run: bool = False) -> None:
        self.call(
            f"Cannot create {manifest['kind']} {manifest['metadata']['name']}",
            *("create", "--filename=-", *["--dry-run=server"] * dry_run),
            stdin=json.dumps(manifest).encode(),
        )

    def delete(self, kind: str, name: str, *, wait: bool = False) -> None:
        flags = ("--ignore-not-found", f"--wait={str(wait).lower()}")
        self.call(f"Cannot delete {kind} {name}", "delete", *flags, "--", kind, name)
