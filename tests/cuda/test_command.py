"""`stoker inspect`, against environments that hold a small library in PyTorch's place."""

import json
import sys

import pytest

from tests.cuda.building import KERNEL, SHARED, library, nvcc, wheel
from tests.rig.cli import stoker
from tests.smoke.support import make_environment
from tests.standins import nvml

C10 = """#include <string>
namespace c10 {{ std::string {}(const char *s) {{ return s + std::string(s); }} }}
"""
EXTENSION = """#include <string>
namespace c10 { std::string old_name(const char *); }
extern "C" void *PyLong_FromLong(long);
extern "C" void *PyInit_ext() { return PyLong_FromLong(c10::old_name("").append("x").size()); }
"""


@pytest.fixture
def venv(tmp_path):
    return make_environment(tmp_path / "venv", sys.executable)


def packages(venv):
    return next(venv.glob("lib/python3*/site-packages"))


def install_torch(venv, version="2.4.1", function="old_name", *flags):
    core = packages(venv) / "torch/lib/libc10.so"
    library(core, C10.format(function), *flags, language="c++")
    (packages(venv) / "torch/version.py").write_text(f"__version__ = '{version}'")
    return core


def inspect(path, venv, **options):
    answer = json.loads(
        stoker("inspect", path, "--json", "--python", venv, expect=0, **options).stdout
    )
    problems = [reason for reason in answer["reasons"] if reason["status"] != "pass"]
    return answer, {
        reason["check"]: f"{reason['status']}: {reason['detail']}" for reason in problems
    }


def test_the_verdict_follows_the_gpus_and_the_driver(tmp_path, venv):
    path = wheel(tmp_path, {"k.so": nvcc(tmp_path / "k.so", KERNEL, *SHARED)})

    def on(*gpus, **driver):
        return inspect(path, venv, env=nvml.environment(tmp_path, list(gpus), **driver))

    answer, problems = on(nvml.Gpu(), cuda="99.0")
    assert (answer["verdict"], answer["architectures"], problems) == ("yes", ["sm_80"], {})
    assert answer["glibc"].startswith("2.")
    assert "libc.so.6" in answer["libraries"]

    answer, problems = on(nvml.Gpu(capability="9.0"), cuda="11.8")
    assert (answer["verdict"], list(problems)) == ("no", ["driver", "kernels"])

    answer, problems = on(init=nvml.DRIVER_NOT_LOADED)
    assert answer["verdict"] == "unknown"
    assert "cannot be told" in problems["kernels"]


@pytest.mark.heavy
def test_an_extension_is_judged_against_the_installed_pytorch(tmp_path, venv):
    extension = library(tmp_path / "ext.so", EXTENSION, install_torch(venv), language="c++")
    unnamed = wheel(tmp_path, {"ext.so": extension})
    named = wheel(tmp_path, {"ext.so": extension}, version="1+torch2.4")
    assert [inspect(path, venv)[1] for path in (unnamed, named, extension)] == [{}, {}, {}]

    install_torch(venv, "2.5.0", "new_name")
    answer, problems = inspect(unnamed, venv)
    assert (answer["verdict"], list(problems)) == ("no", ["symbols"])
    assert "another PyTorch" in problems["symbols"]
    assert "old_name" in problems["symbols"]
    assert "built with torch 2.4, and this has 2.5.0" in inspect(named, venv)[1]["framework"]

    install_torch(venv, "2.4.1", "old_name", "-D_GLIBCXX_USE_CXX11_ABI=0")
    assert "torch here uses the pre-C++11 ABI" in inspect(named, venv)[1]["abi"]


def test_an_extension_without_its_framework(tmp_path, venv):
    core = library(tmp_path / "libc10.so", C10.format("old_name"), language="c++")
    files = {
        "ext.so": library(tmp_path / "ext.so", EXTENSION, "-L", tmp_path, "-lc10", language="c++")
    }
    core.unlink()

    assert inspect(wheel(tmp_path, files), venv)[0]["verdict"] == "no"
    assert inspect(wheel(tmp_path, files, "torch"), venv)[0]["verdict"] == "unknown"


def test_where_a_needed_library_may_come_from(tmp_path, venv):
    needed = library(tmp_path / "elsewhere/libcublas.so.99", "int blas;")
    files = {"a.so": library(tmp_path / "a.so", "extern int blas; int *p = &blas;", needed)}

    def libraries(*requirements, **options):
        return inspect(wheel(tmp_path, files, *requirements), venv, **options)[1].get("libraries")

    assert libraries() == "fail: needs libcublas.so.99, which cannot be found here"
    assert libraries("nvidia-cublas-cu12").startswith("fail")
    assert "pip will install with nvidia-cublas-cu99" in libraries("nvidia-cublas-cu99")
    assert libraries(env={"LD_LIBRARY_PATH": str(needed.parent)}) is None
    stub = library(tmp_path / "stubs" / needed.name, "int blas;")
    assert libraries(env={"LD_LIBRARY_PATH": str(stub.parent)}).startswith("fail")
    library(packages(venv) / "nvidia/cublas/lib" / needed.name, "int blas;")
    assert libraries() is None


def test_a_library_that_only_a_plug_in_needs_is_a_warning(tmp_path, venv):
    needed = library(tmp_path / "libmpi.so.99", "int mpi;")
    files = {
        "ext.so": library(tmp_path / "ext.so", "void PyInit_ext(void) {}"),
        "plugin.so": library(tmp_path / "plugin.so", "extern int mpi; int *p = &mpi;", needed),
    }
    answer, problems = inspect(wheel(tmp_path, files), venv)

    assert answer["verdict"] == "yes"
    assert "only for plugin.so" in problems["libraries"]


def test_a_libstdcxx_that_is_too_old(tmp_path, venv):
    (tmp_path / "versions").write_text("GLIBCXX_3.4.99 { global: future; };")
    script = f"-Wl,--version-script={tmp_path}/versions"
    newer = library(tmp_path / "newer/libstdc++.so.6", "int future;", script)
    built = library(tmp_path / "a.so", "extern int future; int *p = &future;", newer)

    assert inspect(built, venv)[1]["libstdc++"].startswith("fail: needs GLIBCXX_3.4.99")


def test_another_python_and_another_machine_type(tmp_path, venv):
    data = bytearray(library(tmp_path / "a.so", "int a;").read_bytes())
    # e_machine, set to RISC-V.
    data[18:20] = (243).to_bytes(2, "little")
    answer, problems = inspect(wheel(tmp_path, {"a.so": bytes(data)}, python="cp27-cp27mu"), venv)

    assert (answer["verdict"], list(problems)) == ("no", ["python", "machine"])


def test_the_report_uses_the_active_environment_and_keeps_names_as_text(tmp_path, venv):
    needed = library(tmp_path / "lib\x1b[31mred\nRuns here: yes.so", "int red;")
    built = library(tmp_path / "a.so", "extern int red; int *p = &red;", needed)
    printed = stoker("inspect", built, env={"VIRTUAL_ENV": str(venv)}, expect=0).stdout

    assert "\x1b" not in printed
    verdicts = [line for line in printed.splitlines() if line.startswith("Runs here")]
    assert verdicts == [f"Runs here, with {venv}/bin/python: no"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.whl"], "does not exist"),
        ([__file__], "not a wheel"),
        ([sys.executable, "--python", "absent"], "no Python at absent"),
        ([sys.executable, "--python", "false"], "did not run as Python"),
    ],
)
def test_bad_usage(arguments, words):
    done = stoker("inspect", *arguments, expect=2)

    assert words in done.stderr
    assert not done.stdout
