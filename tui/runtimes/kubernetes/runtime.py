"""Builds in a pod of the run's own."""

import contextlib
import os
import shlex
import time
from collections.abc import Sequence
from functools import cached_property

from tui.base import host
from tui.base.errors import StokerError, UsageError
from tui.base.secrets import mask
from tui.model.placement import LaunchProgress
from tui.runtimes import layout, ownership
from tui.runtimes.container import ContainerRuntime, Opened, Report
from tui.runtimes.execution import LINK_LOST, ClientExecution, Execution
from tui.runtimes.kubernetes import manifests
from tui.runtimes.kubernetes.kubectl import Kubectl, Object
from tui.runtimes.kubernetes.pods import Condition, condition_of
from tui.runtimes.yaml import as_yaml

_POLL_S = 1.0
# Events that mean a pod which is not starting yet will, and that it never will.
_NODE_ON_ITS_WAY = ("TriggeredScaleUp", "Nominated")
_STUCK = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")

_FETCH = """
set -e
[ -e .git/stoker-fetched ] && exit
git init --quiet
git config remote.origin.url "$1"
git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
git fetch --quiet --tags origin
git fetch --quiet origin -- "$2" 2>/dev/null && set -- "$1" FETCH_HEAD
git checkout --quiet --detach "$2"
git submodule --quiet update --init --recursive
: > .git/stoker-fetched
"""


class _KubectlExecution(ClientExecution):
    def outcome(self) -> tuple[int, bytes]:
        """kubectl adds a line when the command fails, and exits with 1 when it fails itself."""
        exit_code, errors = super().outcome()
        own = errors.removesuffix(b"command terminated with exit code %d\n" % exit_code)
        return (LINK_LOST if exit_code and own == errors else exit_code), own


class KubernetesRuntime(ContainerRuntime):
    # One OOM kill takes every process of a pod, the agent included.
    memory_margin = 0.15
    grace_s = 24 * 3600.0

    @cached_property
    def kubectl(self) -> Kubectl:
        if place := self._placement:
            return Kubectl(place.context, place.namespace)
        return Kubectl.of(self.settings).pinned()

    def _manifest(self) -> Object:
        if self.settings.dockerfile:
            raise UsageError(
                "A cluster cannot build a Dockerfile.",
                "Build and push the image, then give its name with `--image`.",
            )
        image = self._required_image()
        return manifests.build_pod(self.settings, self.plan, self._expected_name(), image)

    def _expected_name(self) -> str:
        return self.name or ownership.container_name(self.plan.source, self.run_id)

    def _open(self, report: Report) -> Opened:
        cluster = self.settings.kubernetes
        if cluster.source_claim and cluster.git_url:
            raise UsageError(
                "`kubernetes.source_claim` and `kubernetes.git_url` both name the source.",
                "Keep one of them.",
            )
        if (cluster.git_ref or "").startswith("-"):
            raise UsageError(
                f"{cluster.git_ref} is not a git ref.", "Correct `kubernetes.git_ref`."
            )
        if self._is_ours:
            self._provide_pod(report)
        else:
            self._claim(self.name)
        pod = self._wait_until_running(report)
        return Opened(
            # In the user's own pod, nothing of theirs is overwritten.
            source=manifests.source_path(self.plan) if self._is_ours else self._copy_in_theirs(),
            image_digest=pod["status"]["containerStatuses"][0].get("imageID") or None,
            remote=True,
            needs_source=not (cluster.source_claim and self._is_ours),
            context=self.kubectl.context,
            namespace=self.kubectl.namespace,
        )

    def _copy_in_theirs(self) -> str:
        tree = ownership.digest(ownership.owner(), self.plan.source)
        return f"{layout.home_folder()}-sources/{tree}"

    def _provide_pod(self, report: Report) -> None:
        manifest = self._manifest()
        self._claim(manifest["metadata"]["name"])
        if pod := self.kubectl.get("pod", self.name):
            if condition_of(pod).phase != "failed":
                return
            report(LaunchProgress(f"Replacing {self.name}: {condition_of(pod).words}"))
            self.kubectl.delete("pod", self.name, wait=True)
        report(LaunchProgress(f"Creating {self.name} in {self.kubectl.namespace}"))
        self._made_container = True
        self.kubectl.create(manifest)

    def _events(self, pod: Object) -> list[Object]:
        with contextlib.suppress(StokerError):
            about = f"--field-selector=involvedObject.uid={pod['metadata']['uid']}"
            return self.kubectl.items("events", about)
        return []

    def _wait_until_running(self, report: Report) -> Object:
        """A pull may take as long as it likes. Waiting for room or for a volume may not."""
        patience_s = self.settings.kubernetes.schedule_wait_s
        deadline = time.monotonic() + patience_s
        while True:
            pod = self.kubectl.get("pod", self.name)
            if pod is None:
                raise StokerError(
                    f"There is no pod {self.name} in {self.kubectl.namespace}.",
                    "`kubectl get pods` lists them. Without `--container`, Stoker makes one.",
                )
            condition = condition_of(pod)
            if condition.phase == "running":
                return pod
            if condition.phase != "failed" and time.monotonic() > deadline:
                condition = _overdue(condition, self._events(pod))
            if condition.phase == "failed":
                cause = f"The pod {self.name} cannot start: {condition.words}"
                raise StokerError(mask(cause), condition.advice)
            report(LaunchProgress(mask(f"Waiting for {self.name}: {condition.words}")))
            time.sleep(_POLL_S)

    def _bring_source(self, report: Report) -> None:
        cluster = self.settings.kubernetes
        if not cluster.git_url:
            super()._bring_source(report)
            return
        report(LaunchProgress(mask(f"Cloning {cluster.git_url}")))
        fetch = ["sh", "-c", _FETCH, "sh", cluster.git_url, cluster.git_ref or "HEAD"]
        cloned = self.run(fetch, timeout_s=None, env={"GIT_TERMINAL_PROMPT": "0"})
        if not cloned.ok:
            raise StokerError(
                mask(f"Cannot clone {cluster.git_url} in the pod: {cloned.stderr.strip()}"),
                "Check `kubernetes.git_url` and `git_ref`, and that the image has git.",
            )

    def _exec(self, argv: Sequence[str], *flags: str) -> list[str]:
        # An injected sidecar may come first in our pod.
        chosen = [f"--container={manifests.CONTAINER}"] if self._is_ours else []
        pod = f"pod/{self.name}"
        return self.kubectl.argv("exec", "--stdin", "--quiet", *flags, *chosen, pod, "--", *argv)

    def _start(self, argv: Sequence[str]) -> Execution:
        return _KubectlExecution(self._exec(argv))

    def _interact(self, argv: Sequence[str]) -> int:
        command = self._exec(argv, *["--tty"] * os.isatty(0))
        return host.spawn(command, stdin=None, stdout=None, stderr=None).wait()

    def _destroy(self) -> None:
        pod = self.kubectl.get("pod", self.name)
        if pod and ownership.is_ours(pod["metadata"].get("labels")):
            self.kubectl.delete("pod", self.name)

    def finish(self, succeeded: bool) -> None:
        """The pod stays for `retry`, and where the result exists nowhere else."""
        plan = self.plan
        result_is_safe = plan.wheel or not plan.builds or self.settings.kubernetes.source_claim
        if succeeded and result_is_safe:
            with contextlib.suppress(StokerError):
                self.remove()
        super().finish(succeeded)

    def state(self) -> str:
        try:
            pod = self.kubectl.get("pod", self.name) if self.name else None
        except StokerError:
            return "cluster unreachable"
        if pod is None:
            return "gone"
        condition = condition_of(pod)
        return f"failed: {condition.words}" if condition.phase == "failed" else condition.words

    def _expected_kubectl(self) -> Kubectl:
        return self.kubectl if self._placement else Kubectl.of(self.settings)

    def equivalent_exec(self, *, as_root: bool) -> str:
        name = self._expected_name()
        return shlex.join(self._expected_kubectl().argv("exec", "--stdin", name, "--"))

    def equivalent(self) -> str:
        kubectl = self._expected_kubectl()
        if not self._is_ours:
            return shlex.join(kubectl.argv("exec", "--stdin", "--tty", self.name, "--", "sh"))
        create = shlex.join(kubectl.argv("create", "--filename=-"))
        pod, cluster = self._expected_name(), self.settings.kubernetes
        then = [kubectl.argv("wait", "--for=condition=Ready", "--timeout=1h", f"pod/{pod}")]
        target = manifests.source_path(self.plan)
        if cluster.git_url:
            fetch = ["git", "clone", "--recurse-submodules", "--", cluster.git_url, target]
            then.append(kubectl.argv("exec", pod, "--", *fetch))
            if cluster.git_ref:
                then.append(
                    kubectl.argv(
                        "exec", pod, "--", "git", "-C", target, "checkout", cluster.git_ref
                    )
                )
        elif not cluster.source_claim:
            then.append(kubectl.argv("cp", f"{self.plan.source}/.", f"{pod}:{target}"))
        lines = [f"{create} <<'EOF'", as_yaml(self._manifest()), "EOF", *map(shlex.join, then)]
        return mask("\n".join(lines))


def _overdue(condition: Condition, events: list[Object]) -> Condition:
    reasons = {event.get("reason"): event.get("message", "") for event in events}
    if condition.phase == "unschedulable" and not reasons.keys() & _NODE_ON_ITS_WAY:
        return Condition("failed", condition.words, condition.advice)
    stuck = next((reason for reason in _STUCK if reason in reasons), None)
    if stuck and not reasons.keys() & ("Pulling", "Pulled"):
        words = f"{condition.words}: {stuck}: {reasons[stuck]}"
        return Condition("failed", words, "Check `kubernetes.source_claim` and `--mount`.")
    return condition
