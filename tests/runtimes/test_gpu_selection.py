"""`--gpus` means the same in every runtime, in the form and in a dry run."""

import pytest

from tests.rig.cli import stoker
from tests.runtimes.support import launch, make_runtime
from tests.standins import nvml
from tui.base.errors import StokerError
from tui.recipes.hardware import read_hardware
from tui.runtimes.lxd.specification import ServerFeatures, gpu_devices
from tui.telemetry import gpus
from tui.telemetry.model import Gpu, Gpus


@pytest.fixture
def cards(monkeypatch):
    """Sets which of three GPUs are busy."""

    def set_busy(*busy):
        devices = tuple(
            Gpu(
                index=index,
                uuid=f"GPU-{letter * 4}2222-0123",
                pci_address=f"0000:{index}7:00.0",
                compute_capability=(7 + index, 0),
                memory_used_bytes=70 << 30 if index in busy else 0,
            )
            for index, letter in enumerate("abc")
        )
        monkeypatch.setattr(gpus, "read_gpus", lambda: Gpus(devices=devices))

    return set_busy


def asking_for(selection, kind, source):
    return make_runtime(kind, source, "image:1", plan={"gpus": selection}, gpus=selection)


def test_a_gpu_with_a_program_on_it_is_not_free(tmp_path):
    with nvml.gpu_program(tmp_path) as pid:
        machine = [nvml.Gpu(), nvml.Gpu(processes=[nvml.Process(pid)]), nvml.Gpu()]
        command = ("run", "--gpus", "free", "--", "printenv", "CUDA_VISIBLE_DEVICES")
        done = stoker(*command, cwd=tmp_path, env=nvml.environment(tmp_path, machine), expect=0)

    assert "0,2" in done.stdout.splitlines()


def test_a_local_run_stops_when_no_gpu_is_free(tmp_path):
    env = nvml.environment(tmp_path, [nvml.busy()])

    done = stoker("run", "--gpus", "free", "--", "touch", "ran", cwd=tmp_path, env=env, expect=1)

    assert "No GPU is free" in done.stdout + done.stderr
    assert not (tmp_path / "ran").exists()


def test_every_step_gets_the_gpus_that_were_free_at_launch(tmp_path, cards):
    cards(0)
    launch(runtime := asking_for("free", "local", tmp_path))

    cards(1, 2)

    assert runtime.environment()["CUDA_VISIBLE_DEVICES"] == "1,2"


@pytest.mark.parametrize(("kind", "shown"), [("docker", "device=1 "), ("lxd", "0000:17:00.0")])
def test_the_equivalent_command_lists_the_free_gpus(tmp_path, cards, kind, shown):
    cards(0, 2)
    assert shown in asking_for("free", kind, tmp_path).equivalent()

    cards(0, 1, 2)
    comment, _, command = asking_for("free", kind, tmp_path).equivalent().partition("\n")
    assert comment.startswith("# No GPU")
    assert command == asking_for("none", kind, tmp_path).equivalent()


def test_a_pod_asks_for_gpus_whatever_is_free_on_this_machine(tmp_path):
    flags = ("--runtime", "kubernetes", "--image", "image:1", "--gpus", "free")
    env = nvml.environment(tmp_path, [nvml.busy()])

    done = stoker("run", "--dry-run", *flags, "--", "true", cwd=tmp_path, env=env, expect=0)

    assert 'nvidia.com/gpu: "1"' in done.stdout


def test_the_start_of_a_uuid_names_one_gpu(tmp_path, cards):
    cards()

    assert read_hardware("GPU-bbbb2222").capabilities == ((8, 0),)
    assert "0000:17:00.0" in asking_for("GPU-bbbb2222", "lxd", tmp_path).equivalent()


def test_lxd_refuses_a_mig_instance_and_does_not_take_its_whole_gpu(cards):
    cards()
    with pytest.raises(StokerError, match="cannot give the MIG instance"):
        gpu_devices("MIG-bbbb2222", ServerFeatures())
