"""Which GPUs an architecture serves, and what follows from that for a driver."""

import subprocess
import sys

import msgspec
import pytest

from tests.rig import ROOT
from tui.cuda.contents import Contents, Framework, GpuFile, in_order
from tui.cuda.fit import Machine, gpu_reasons


@pytest.mark.parametrize(
    ("architecture", "runs", "does_not"),
    [
        ("sm_86", [(8, 6), (8, 9)], [(8, 0), (9, 0)]),
        ("sm_90a", [(9, 0)], [(8, 9), (10, 0)]),
        ("sm_100a", [(10, 0)], [(10, 3)]),
        ("sm_87", [(8, 7)], [(8, 9)]),
        ("sm_100f", [(10, 0), (10, 3)], [(10, 1), (11, 0), (12, 0)]),
        ("compute_86", [(8, 6), (9, 0), (12, 1)], [(8, 0), (7, 5)]),
        ("compute_90a", [(9, 0)], [(10, 0)]),
        ("compute_103f", [(10, 3)], [(10, 0), (12, 0)]),
    ],
)
def test_the_gpus_that_an_architecture_runs_on(architecture, runs, does_not):
    contents = Contents(architectures=(architecture,))

    assert [gpu for gpu in runs + does_not if contents.runs_on(gpu)] == runs


def test_architectures_are_in_numeric_order():
    ordered = ("sm_75", "compute_75", "sm_90", "sm_90a", "compute_90", "sm_100")

    assert in_order(reversed(ordered)) == ordered


def test_contents_survive_being_stored():
    contents = Contents(
        architectures=("sm_80",),
        files=(GpuFile(path="a.so", architectures=("sm_80",)),),
        glibc="2.34",
        framework=Framework(name="torch", version="2.4"),
    )
    stored = msgspec.json.decode(msgspec.json.encode(contents), type=Contents)

    assert stored == contents
    assert stored.summary() == {"Kernels": "sm_80", "Needs": "glibc 2.34", "Framework": "torch 2.4"}


def test_the_record_and_the_command_import_no_reader():
    code = "import sys, tui.cuda.contents, tui.cli.inspect; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()

    assert {"elftools", "zstandard", "lz4", "pynvml"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("files", "gpus", "driver", "statuses", "words"),
    [
        (["sm_80"], [(8, 6)], "12.2", ["pass"], "has kernels for compute capability 8.6"),
        (["sm_80"], [], "", ["unknown"], "cannot be told"),
        (["sm_80"], [(9, 0)], "12.4", ["fail"], "no kernels for compute capability 9.0"),
        (["sm_80"], [(8, 0), (9, 0)], "12.4", ["pass", "warn"], "cannot use every GPU"),
        (["sm_80 compute_80"], [(9, 0)], "12.4", ["warn"], "compiles at the first start"),
        (["sm_80 compute_80"], [(9, 0)], "12.2", ["fail"], "takes a driver for CUDA 12.4"),
        (["sm_80", "sm_90a"], [(8, 0)], "12.4", ["warn"], "none that run in 1.so"),
    ],
)
def test_kernels_are_judged_for_each_gpu(files, gpus, driver, statuses, words):
    contents = Contents(
        architectures=in_order(" ".join(files).split()),
        files=tuple(
            GpuFile(path=f"{index}.so", architectures=tuple(names.split()), ptx_cuda="12.4")
            for index, names in enumerate(files)
        ),
    )
    machine = Machine(
        python="3.11.0", abi="", machine="", glibc="", driver_cuda=driver, capabilities=tuple(gpus)
    )
    reasons = list(gpu_reasons(contents, machine))

    assert [reason.status for reason in reasons] == statuses
    assert words in reasons[-1].detail
