import threading

import pytest

from tests.rig import uids_with_no_account, wait_for
from tui.telemetry import containers, xids
from tui.telemetry.lookups import Lookups
from tui.telemetry.owners import masked_command

ID = "0123456789abcdef" * 4
POD = "3f2a1b4c-0d9e-4c11-8a77-5b6c7d8e9f00"
POD_SLICE = POD.replace("-", "_")


@pytest.mark.parametrize(
    ("cgroup", "label"),
    [
        (f"0::/system.slice/docker-{ID}.scope", "docker:0123456789ab"),
        (f"5:cpuset:/\n4:memory:/docker/{ID}", "docker:0123456789ab"),
        (f"0::/machine.slice/libpod-{ID}.scope/container", "podman:0123456789ab"),
        (f"4:memory:/libpod_parent/libpod-{ID}", "podman:0123456789ab"),
        (f"0::/default/{ID}", "containerd:0123456789ab"),
        ("0::/lxc.payload.builder/system.slice/ssh.service", "lxc:builder"),
        ("4:memory:/lxc/builder", "lxc:builder"),
        (f"0::/lxc.payload.outer/system.slice/docker-{ID}.scope", "lxc:outer"),
        (f"4:memory:/kubepods/burstable/pod{POD}/{ID}", "pod:3f2a1b4c-0d9"),
        (f"0::/kubepods.slice/kubepods-pod{POD_SLICE}.slice/crio-{ID}.scope", "pod:3f2a1b4c-0d9"),
        (f"0::/machine.slice/libpod-conmon-{ID}.scope", None),
        ("0::/lxc.monitor.builder", None),
        ("0::/system.slice/docker.service", None),
        ("0::/user.slice/user-1000.slice/session-3.scope", None),
    ],
)
def test_container_from_cgroup(cgroup, label):
    container = containers.parse_cgroups(cgroup)
    assert (container and container.label) == label


def test_a_rootless_container_has_its_owner():
    uid = next(uids_with_no_account())
    path = f"0::/user.slice/user-{uid}.slice/user@{uid}.service/user.slice/libpod-{ID}.scope"
    assert containers.parse_cgroups(path).owner == str(uid)


def test_a_pod_is_named_from_the_kubelets_log_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "POD_LOGS", tmp_path)
    (tmp_path / f"research_trainer-0_{POD}").mkdir()
    pod = containers.parse_cgroups(f"0::/kubepods.slice/kubepods-pod{POD_SLICE}.slice/x.scope")
    names = containers.Names()
    assert wait_for(lambda: names.of(pod).name, "the name") == "research/trainer-0"


def test_a_container_keeps_its_id_when_no_engine_answers():
    container, names = containers.parse_cgroups(f"0::/docker/{ID}"), containers.Names()
    names.of(container)
    names.wait(30)
    assert names.of(container).label == "docker:0123456789ab"


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["serve", "--api-key=abc", "--port", "80"], "serve --api-key=*** --port 80"),
        (["sh", "-c", "HF_TOKEN=abc run --hf-token abc"], "sh -c HF_TOKEN=*** run --hf-token ***"),
        (["run", "--password", "two words", "next"], "run --password *** next"),
        (["run", "--tokenizer", "bert", "token", "x"], "run --tokenizer bert token x"),
        (["run", "--use-token", "--epochs", "3"], "run --use-token --epochs 3"),
        (["run", "from-the-environment"], "run ***"),
    ],
)
def test_masked_command(arguments, shown, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "from-the-environment")
    assert masked_command(arguments) == shown


def test_a_long_command_is_cut():
    assert len(masked_command(["x" * 1_000_000])) == 400


def test_a_stuck_look_up_blocks_nobody_and_is_not_repeated():
    lookups, release, calls = Lookups(keep_s=600), threading.Event(), []

    def stuck():
        calls.append(1)
        release.wait()
        return "late"

    assert [lookups.get("a", stuck) for _ in range(3)] == [None] * 3
    assert wait_for(lambda: lookups.get("b", lambda: "quick"), "the other answer") == "quick"
    release.set()
    assert wait_for(lambda: lookups.get("a", stuck), "the late answer") == "late"
    assert calls == [1]


def test_xids_from_the_kernels_log():
    found = xids.parse_kernel_log(
        [
            "4,900,5000000,-;NVRM: Xid (PCI:0000:3B:00): 31, pid=77, Ch 00000008, intr 10000000\n",
            "4,901,6000000,-,caller=T1;NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 31, pid=78\n",
            "4,902,7000000,-;NVRM: Xid (0000:af:00): 79, GPU has fallen off the bus.\n",
            "6,903,8000000,-;audit: comm=x;NVRM: Xid (PCI:0000:af:00): 48\n",
        ],
        boot_time=100,
    )
    assert {k: [(x.code, x.count, x.time) for x in v] for k, v in found.items()} == {
        "0000:3b:00": [(31, 2, 106)],
        "0000:af:00": [(79, 1, 107)],
    }
