"""`--nodes`, on a real API server, scheduler and Job controller, and on a real kubelet.

There each pod has a network namespace of its own. Only the cluster's DNS is a stand-in.
"""

import contextlib
import json
import threading
from pathlib import Path

import pytest

from tests.rig import require_tool, wait_for
from tests.rig.cli import detach, folder, stoker, wait_for_end
from tests.rig.kubelet import kubelet, kubernetes_engine  # noqa: F401
from tests.rig.kubernetes import cluster, control_plane  # noqa: F401
from tests.smoke.support import FAULTS, smoke

pytestmark = pytest.mark.heavy

PADDLE = ("--recipe", "paddle", "--image", "example/paddle", "--nodes", "2")
KINDS = "jobs,pods,services,configmaps,secrets"


@contextlib.contextmanager
def controllers(plane):
    plane.spawn(
        "controllers",
        plane.programs / "kube-controller-manager",
        f"--kubeconfig={plane.folder}/components",
        "--controllers=job,garbagecollector,endpointslice",
        *("--leader-elect=false", "--secure-port=0"),
    )
    try:
        yield plane
    finally:
        plane.kill("controllers")


@pytest.fixture
def without_kubelets(cluster):  # noqa: F811
    with controllers(cluster):
        yield cluster


def publish_names(plane, hosts, finished):
    """What cluster DNS does with a headless Service's endpoints, done with a hosts file."""
    while not finished.wait(0.5):
        lines = ["127.0.0.1 localhost"]
        for piece in plane.items("endpointslices"):
            service = piece["metadata"]["labels"]["kubernetes.io/service-name"]
            for endpoint in piece.get("endpoints") or ():
                name = endpoint["hostname"]
                lines.append(f"{endpoint['addresses'][0]} {name}.{service} {name}")
        if hosts.read_text() != (text := "\n".join([*lines, ""])):
            with hosts.open("r+") as file:
                file.write(text)


@pytest.fixture
def two_pods(kubernetes_engine, tmp_path):  # noqa: F811
    """Flags for two nodes. Without its name label, the one real node may stand for both."""
    plane, hosts, finished = kubernetes_engine, tmp_path / "hosts", threading.Event()
    hosts.touch()
    names = threading.Thread(target=publish_names, args=(plane, hosts, finished))
    plane.kubectl("label", "node", "node", "kubernetes.io/hostname-")
    with controllers(plane):
        names.start()
        yield (*plane.flags, "--mount", f"{hosts}:/etc/hosts:ro", "--nodes", "2", "--device", "cpu")
        finished.set()
        names.join()
        wait_for(lambda: not plane.items(KINDS), "everything of the Job to go")
    plane.kubectl("label", "node", "node", "kubernetes.io/hostname=node")


def mounted(*folders):
    return [flag for path in folders for flag in ("--mount", f"{path}:{path}:ro")]


def test_paddle_trains_between_two_network_namespaces(two_pods):
    python = require_tool("paddle2/bin/python")
    mounts = mounted(python.parents[1], python.resolve().parents[1])
    outcome = smoke("--recipe", "paddle", "--python", python, *two_pods, *mounts)

    assert outcome["passed"], outcome.log
    assert (outcome["backend"], outcome["ranks"]) == ("gloo", 2)
    assert "2 CPU ranks of 2 nodes" in outcome["summary"]


def test_a_wheel_goes_to_every_pod_and_the_failing_node_is_named(two_pods, demo_wheel):
    variables = ("--env", f"PYTHONPATH={FAULTS}", "--env", "FAULT=killed")
    outcome = smoke("--wheel", demo_wheel, "--ranks", "1", *two_pods, *mounted(FAULTS), *variables)

    assert outcome.causes[0] == "smoke-dead", outcome.log
    assert "rank 1 on node 1 (node) was killed by SIGKILL" in outcome["summary"]
    assert "last words of rank 1" in outcome.log


def test_the_objects_are_accepted_and_a_stop_removes_them(without_kubelets):
    variables = ("--env", "MY_TOKEN=hunter2hunter2", "--env", "ODD=$(HOME)")
    run = folder(detach("smoke", *PADDLE, "--ranks", "4", *variables))
    wait_for(lambda: (report := run.state().smoke) and report.verdict == "waiting", "the queue")
    pods, (service,) = without_kubelets.items("pods"), without_kubelets.items("services")

    assert service["spec"]["clusterIP"] == "None"
    for pod in pods:
        container = pod["spec"]["containers"][0]
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        assert pod["spec"]["subdomain"] == service["metadata"]["name"]
        assert container["resources"]["limits"]["nvidia.com/gpu"] == "4"
        assert {"name": "ODD", "value": "$$(HOME)"} in container["env"]
    assert len(pods) == 2
    assert len(without_kubelets.items("secrets")) == 1
    assert "hunter2" not in json.dumps(without_kubelets.items("jobs,pods,configmaps"))

    stoker("stop", run.id, expect=0)

    assert wait_for_end(run.id).state == "stopped"
    wait_for(lambda: not without_kubelets.items(KINDS), "everything of the Job to go")


def test_the_scheduler_s_refusal_is_diagnosed(without_kubelets):
    without_kubelets.add_node("small", gpus=1)
    Path("stoker.toml").write_text("[kubernetes]\nschedule_wait_s = 3\n")
    outcome = smoke(*PADDLE, "--ranks", "2")

    assert outcome.causes[0] == "k8s-gpu-unschedulable", outcome.log
    assert "Insufficient nvidia.com/gpu" in outcome["summary"]


def test_pods_are_kept_apart_and_one_that_is_killed_names_its_node(without_kubelets):
    plane = without_kubelets
    for name in ("first", "second"):
        plane.add_node(name, gpus=8)
    run = folder(detach("smoke", *PADDLE))

    def placed():
        pods = [pod for pod in plane.items("pods") if "nodeName" in pod["spec"]]
        return len(pods) == 2 and {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in pods}

    pods = wait_for(placed, "the scheduler")
    assert pods.keys() == {"first", "second"}
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    container = {"name": "build", "state": killed, "image": "x", "imageID": "", "ready": False}
    status = {"phase": "Failed", "containerStatuses": [{**container, "restartCount": 0}]}
    plane.set_status("pod", pods["second"], status)
    wait_for(lambda: "OOMKilled" in run.log_path.read_text(), "the pod's end to be seen")
    plane.kubectl("delete", "pod", pods["first"], "--force", "--grace-period=0", "--wait=false")

    assert "(second) failed: OOMKilled" in wait_for_end(run.id).summary


@pytest.mark.parametrize(
    ("context", "words"), [("guest", "forbidden"), ("absent", "context absent")]
)
def test_a_refusal_is_explained_and_leaves_nothing(cluster, context, words):  # noqa: F811
    Path("stoker.toml").write_text(f'[kubernetes]\ncontext = "{context}"\n')
    done = stoker("smoke", *PADDLE, expect=1)

    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert not cluster.items(KINDS)
