"""Wheels and packages that Stoker did not build."""

import platform
import sys

import pytest
from msgspec.structs import replace

from tests.cuda.building import KERNEL, library, nvcc
from tests.smoke.support import make_wheel, only_from, smoke
from tests.standins import nvml
from tui.cuda.inspection import inspect_file
from tui.inside.ladder.adapters.modules import modules_of
from tui.inside.ladder.variant import cuda_in_files
from tui.smoke.fit import Survey, judge

CENTOS_7 = Survey(
    python="3.6.8",
    abi="cpython-36m-x86_64-linux-gnu",
    machine="x86_64",
    glibc="2.17",
    driver_cuda="12.2",
)


@pytest.mark.parametrize(
    ("name", "facts", "status", "words"),
    [
        ("a-1-cp36-cp36m-manylinux1_x86_64", {}, "pass", "Python 3.6.8"),
        ("a-1-cp35-abi3-manylinux_2_28_x86_64.manylinux2014_x86_64", {}, "pass", "suits"),
        ("a-1-py2.py3-none-any", {"requires_python": "nonsense"}, "pass", "suits"),
        ("a-1-cp310-cp310-linux_x86_64", {}, "fail", "is for cp310-cp310, and this is Python 3.6"),
        ("a-1-py3-none-any", {"requires_python": ">=3.9"}, "fail", "needs Python >=3.9"),
        ("a-1-py3-none-manylinux_2_28_x86_64", {}, "fail", "needs glibc 2.28, and this has 2.17"),
        ("a-1-py3-none-manylinux2014_x86_64", {"glibc": ""}, "fail", "this has none"),
        ("a-1-py3-none-manylinux2014_aarch64", {}, "fail", "this is Linux on x86_64"),
        ("a-1-py3-none-musllinux_1_2_x86_64", {}, "fail", "is for musllinux"),
        ("a-1-cp39-cp39-win_amd64", {}, "fail", "Python 3.6.8; it is for win_amd64"),
        ("a-1-py3-none-any", {"cpu_only": True}, "fail", "CPU only"),
        ("a-1+cu130-py3-none-any", {}, "fail", "CUDA 13.0, and the driver supports up to 12.2"),
        ("a-1+cu126-py3-none-any", {}, "warn", "usually works"),
        ("a-1+cu12torch2.4-py3-none-any", {}, "pass", "suits"),
        ("a-2.6.post120-py3-none-any", {"driver_cuda": "11.8"}, "fail", "CUDA 12.0"),
        ("a-1+cu130-py3-none-any", {"driver_cuda": ""}, "pass", "suits"),
    ],
)
def test_fit(tmp_path, name, facts, status, words):
    contents = inspect_file(make_wheel(tmp_path / f"{name}.whl", {}))
    of_wheel = {key: value for key, value in facts.items() if hasattr(contents, key)}
    of_machine = {key: value for key, value in facts.items() if hasattr(CENTOS_7, key)}
    rung = judge(replace(contents, **of_wheel), replace(CENTOS_7, **of_machine), "gpu")

    assert rung.status == status
    assert words in rung.detail


def test_cuda_does_not_matter_on_the_cpu(tmp_path):
    contents = inspect_file(make_wheel(tmp_path / "a-1+cu130-py3-none-any.whl", {}))

    assert judge(contents, CENTOS_7, "cpu").status == "pass"


def test_a_source_build_is_judged_by_the_glibc_that_its_library_needs(tmp_path):
    # getrandom came with glibc 2.25.
    source = "#include <sys/random.h>\nlong f(void *p) { return getrandom(p, 1, 0); }"
    files = {"a/liba.so": library(tmp_path / "liba.so", source).read_bytes()}
    wheel = make_wheel(tmp_path / f"a-1-py3-none-linux_{platform.machine()}.whl", files)
    rung = judge(inspect_file(wheel), replace(CENTOS_7, machine=platform.machine()), "cpu")

    assert rung.status == "fail"
    assert "needs glibc 2.25, and this has 2.17" in rung.detail


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("paddle/version/__init__.py", "cuda_version     = '12.6'\ncudnn_version = '9.5'", "12.6"),
        ("paddle/version.py", "cuda_version = 'False'\ndef show():\n  cuda: '10.2'", "cpu"),
        (
            "torch/version.py",
            "__all__ = ['cuda', 'hip']\ncuda: Optional[str] = '12.1'\nhip = None",
            "12.1",
        ),
        ("torch/version.py", "__version__ = '2.1'\ncuda = None", "cpu"),
        (
            "tensorflow/python/platform/build_info.py",
            "[('cuda_version', '12.5.1'), ('is_cuda_build', True), ('is_rocm_build', False)]",
            "12.5",
        ),
        ("tensorflow_core/python/platform/build_info.py", "cuda_version_number = '10.0'", "10.0"),
        ("other/version.py", "cuda = '12.1'", ""),
    ],
)
def test_the_cuda_variant_is_read_from_the_framework_s_files(path, text, expected):
    assert cuda_in_files(lambda name: text if name == path else "") == expected


def test_a_wheel_s_modules_are_its_outermost_ones(tmp_path):
    members = ["a/__init__.py", "a/b.py", "space/c/__init__.py", "d.abi3.so", "a.libs/libz.so"]
    members += [
        "lib/libe.so",
        "tests/__init__.py",
        "a-1.data/purelib/f.py",
        "a-1.data/scripts/g.py",
    ]
    wheel = make_wheel(tmp_path / "a-1-py3-none-any.whl", dict.fromkeys(members, ""))

    assert modules_of(str(wheel)) == ["a", "d", "f", "space.c"]


def test_a_wheel_selects_its_recipe_and_trains(demo_wheel, tmp_path, where):
    wheel = tmp_path / "-轮 $(子) 'x'" / demo_wheel.name
    wheel.parent.mkdir()
    wheel.write_bytes(demo_wheel.read_bytes())
    outcome = smoke("--wheel", wheel, *where)

    assert outcome["passed"], outcome.log
    assert list(outcome.statuses)[:3] == ["fit", "install", "import"]
    assert outcome["ranks"] == 2


@pytest.mark.heavy
def test_a_package_comes_from_the_index(tmp_path):
    make_wheel(tmp_path / "index/small-1.5-py3-none-any.whl", {"small.py": "__version__ = '1.5'"})
    arguments = ("--python", sys.executable, "--package")

    found = smoke(*arguments, "small>=1", env=only_from(tmp_path / "index"))
    missing = smoke(*arguments, "small>=2", env=only_from(tmp_path / "index"))

    assert (found["passed"], found["summary"]) == (True, "imported small 1.5")
    assert missing.causes[0] == "smoke-not-found"
    assert "no wheel of small>=2 for Python 3." in missing["summary"]


def test_a_wheel_for_a_newer_cuda_is_refused_before_it_is_installed(tmp_path):
    files = {"torch/version.py": "cuda = '13.0'"}
    wheel = make_wheel(tmp_path / "torch-9.0-py3-none-any.whl", files)
    outcome = smoke("--wheel", wheel, env=nvml.environment(tmp_path, 2, cuda="12.4"))

    assert outcome.causes[0] == "smoke-unfit"
    assert "is for CUDA 13.0, and the driver supports up to 12.4" in outcome["summary"]
    assert outcome.statuses["install"] == "skip"


def test_a_wheel_with_no_kernels_for_these_gpus_is_refused_before_it_is_installed(tmp_path):
    fatbin = nvcc(tmp_path / "k.fatbin", KERNEL, "-fatbin", targets=["sm_90"])
    wheel = make_wheel(tmp_path / "torch-9.0-py3-none-any.whl", {"k.fatbin": fatbin.read_bytes()})
    outcome = smoke("--wheel", wheel, env=nvml.environment(tmp_path, 2, cuda="99.0"))

    assert outcome.causes[0] == "smoke-unfit"
    assert "has no kernels for compute capability 8.0 (it has sm_90)" in outcome["summary"]
