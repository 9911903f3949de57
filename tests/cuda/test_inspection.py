"""What is read from binaries that real compilers made."""

import hashlib
import json
import random
import re
import subprocess
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from tests.cuda.building import KERNEL, SHARED, library, nvcc, wheel
from tests.rig import require_program, require_tool
from tui.base.errors import UsageError
from tui.cuda.contents import Framework
from tui.cuda.inspection import inspect_file

TARGETS = ("sm_80", "compute_80", "sm_90a", "sm_100f", "compute_100f")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("built") / "libk.so", KERNEL, *SHARED, targets=TARGETS)


def by_cuobjdump(path):
    """Its lists leave out the `f` of a cubin, so this reads its description of each image."""
    text = subprocess.check_output([require_tool("cuobjdump/nvidia/cu13/bin/cuobjdump"), path])
    found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", text.decode())
    return {f"{'sm' if kind == 'elf' else 'compute'}_{number}" for kind, number in found}


def test_a_library_has_the_architectures_that_it_was_built_for(kernels):
    contents = inspect_file(kernels)
    release = subprocess.check_output(["nvcc", "--version"], text=True)

    assert (contents.kind, contents.architectures) == ("library", TARGETS)
    assert f"release {contents.cuda}," in release
    assert contents.files[0].ptx_cuda == contents.cuda
    assert set(TARGETS) == by_cuobjdump(kernels)


def test_nvidia_s_own_library_agrees_with_cuobjdump():
    nccl = require_tool("nccl/nvidia/nccl/lib/libnccl.so.2")
    contents = inspect_file(nccl)

    assert set(contents.architectures) == by_cuobjdump(nccl)
    assert contents.cuda == "12.9"


@pytest.mark.parametrize(
    ("name", "flags", "kind"),
    [
        ("k.o", ["-c"], "object"),
        ("k.o", ["-dc"], "object"),
        ("k.a", ["-lib"], "archive"),
        ("k", [], "executable"),
        ("k.so", [*SHARED, "-rdc=true"], "library"),
        ("k.fatbin", ["-fatbin", "-Xfatbin=-compress-all", "--compress-mode=speed"], "fatbin"),
        ("k.fatbin", ["-fatbin", "-Xfatbin=-compress-all", "--compress-mode=size"], "fatbin"),
        ("k.cubin", ["-cubin"], "cubin"),
    ],
)
def test_each_kind_of_file(tmp_path, name, flags, kind):
    built = nvcc(tmp_path / name, f"{KERNEL} int main() {{}}", *flags, targets=["sm_90a"])
    contents = inspect_file(built)

    assert (contents.kind, contents.architectures) == (kind, ("sm_90a",))


@pytest.mark.parametrize("flags", [[], ["-Xfatbin=-compress-all"]])
def test_an_image_with_no_kernel_does_not_count(tmp_path, flags):
    targets = ("sm_80", "compute_80")
    built = nvcc(tmp_path / "e.so", "int f() { return 1; }", *SHARED, *flags, targets=targets)
    contents = inspect_file(built)

    assert (contents.architectures, contents.empty_architectures) == ((), targets)
    assert not contents.runs_on((8, 0))
    assert set(targets) == by_cuobjdump(built)


def test_code_that_the_device_linker_left_out_does_not_count(tmp_path):
    unlinked = nvcc(tmp_path / "k.o", KERNEL, "-dc", *SHARED[1:], targets=["sm_80", "sm_90"])
    built = nvcc(tmp_path / "linked.so", "", unlinked, "-rdc=true", *SHARED, targets=["sm_90"])

    assert inspect_file(built).architectures == ("sm_90",)


def test_lto_ir_is_not_runnable_code(tmp_path):
    built = nvcc(tmp_path / "k.o", KERNEL, "-dc", targets=["lto_80"])

    assert inspect_file(built).architectures == ()


def test_a_fatbin_is_found_among_a_library_s_data(tmp_path):
    fatbin = nvcc(tmp_path / "k.fatbin", KERNEL, "-fatbin").read_bytes()
    # The same first bytes, followed by something else.
    data = fatbin[:8] + b"\xff" * 99 + fatbin
    source = f"const unsigned char data[] = {{{','.join(map(str, data))}}};"
    beside_kernels = nvcc(
        tmp_path / "b.so", f"extern {source} {KERNEL}", *SHARED, targets=["sm_90"]
    )
    both = inspect_file(beside_kernels)

    assert inspect_file(library(tmp_path / "a.so", source)).architectures == ("sm_80",)
    assert (both.architectures, both.embedded_architectures) == (("sm_90",), ("sm_80",))


def test_a_wheel_lists_each_file_and_only_the_libraries_that_it_lacks(tmp_path, kernels):
    own = library(tmp_path / "libown.so.1", "int own;")
    cudart = library(tmp_path / "libcudart.so.12", "int cudart;")
    source = (
        "#include <string>\nextern int own, cudart;\nauto f() { return std::string(own, cudart); }"
    )
    files = {
        "a/libk.so": kernels,
        "a/user.so": library(tmp_path / "user.so", source, own, cudart, language="c++"),
        "a.libs/libown.so.1": own,
        "a/k.ptx": nvcc(tmp_path / "k.ptx", KERNEL, "-ptx", targets=["compute_75"]),
    }
    contents = inspect_file(wheel(tmp_path, files))

    assert contents.architectures == ("compute_75", *TARGETS)
    assert {file.path: file.architectures for file in contents.files} == {
        "a/k.ptx": ("compute_75",),
        "a/libk.so": TARGETS,
    }
    assert "libstdc++.so.6" in contents.libraries
    assert "libown.so.1" not in contents.libraries
    assert contents.cuda_libraries == ("libcudart.so.12",)
    assert (contents.libstdcxx[:4], contents.cxxabi[:3], contents.cxx11_abi) == (
        "3.4.",
        "1.3",
        True,
    )


def test_glibc_is_the_newest_version_that_readelf_lists(kernels):
    listing = subprocess.check_output([require_program("readelf"), "-V", kernels], text=True)
    minor = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", listing)))

    assert inspect_file(kernels).glibc == f"2.{minor}"


@pytest.mark.parametrize(
    ("version", "requirements", "framework", "cuda"),
    [
        ("1+cu12torch2.4", [], Framework(name="torch", version="2.4"), "12"),
        ("1+pt113cu117", [], Framework(name="torch", version="1.13"), "11.7"),
        ("1", ["torch==2.4.1"], Framework(name="torch", specifier="==2.4.1", declared=True), None),
        ("1", ["torch; extra == 'test'", "not a requirement"], None, None),
    ],
)
def test_the_framework_comes_from_the_metadata(tmp_path, version, requirements, framework, cuda):
    contents = inspect_file(wheel(tmp_path, {}, *requirements, version=version))

    assert (contents.framework, contents.cuda) == (framework, cuda)


def test_a_framework_s_own_wheel_states_its_version(tmp_path):
    files = {"torch/version.py": "__version__ = '2.4.1+cu121'\ncuda = '12.1'"}
    contents = inspect_file(wheel(tmp_path, files))

    assert contents.framework == Framework(name="torch", version="2.4.1+cu121", included=True)
    assert contents.cuda == "12.1"


def test_stoker_s_record_is_trusted_only_for_the_wheel_that_it_describes(tmp_path):
    path = wheel(tmp_path, {})
    tools = {"PyTorch": "2.14.1+cu130", "CUDA": "13.0"}
    record = {"sha256": hashlib.sha256(path.read_bytes()).hexdigest(), "built_with": tools}
    Path(f"{path}.json").write_text(json.dumps(record))
    recorded = inspect_file(path)
    wheel(tmp_path, {"other.py": ""})

    assert (recorded.framework.version, recorded.cuda) == ("2.14.1+cu130", "13.0")
    assert inspect_file(path).framework is None
    assert inspect_file(path, built_with=tools).framework == recorded.framework


def test_a_renamed_wheel_keeps_its_tags(tmp_path):
    renamed = wheel(tmp_path, {}, python="cp39-abi3").rename(tmp_path / "download")

    assert inspect_file(renamed).python_tags == ("cp39-abi3",)


def test_a_large_library_is_not_held_in_memory_or_left_on_disk(tmp_path, kernels, monkeypatch):
    path = wheel(tmp_path, {})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("large.so", "w") as member,
    ):
        member.write(kernels.read_bytes())
        for _ in range(200):
            member.write(bytes(1 << 20))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tracemalloc.start()
    try:
        contents = inspect_file(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert contents.architectures == TARGETS
    assert peak < 64 << 20
    assert list(tmp_path.iterdir()) == [path]


def test_bad_files_are_refused_by_name(tmp_path, kernels):
    whole = kernels.read_bytes()
    (tmp_path / "text").write_text("hello")
    (tmp_path / "empty").touch()
    (tmp_path / "cut.so").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "cut.a").write_bytes(b"!<arch>\nname")
    (tmp_path / "cut.whl").write_bytes(wheel(tmp_path, {"k.so": kernels}).read_bytes()[:-99])
    wheel(tmp_path, {"a/k.so": whole[:999]}).rename(tmp_path / "inner.whl")
    zipfile.ZipFile(tmp_path / "plain.zip", "w").close()
    expected = {
        "absent": "does not exist",
        ".": "is not a file",
        **dict.fromkeys(["text", "empty", "plain.zip"], "is not a wheel or a Linux binary"),
        **dict.fromkeys(["cut.so", "cut.a", "cut.whl"], "is truncated or corrupt"),
        "inner.whl": "in a/k.so",
    }

    for name, words in expected.items():
        with pytest.raises(UsageError, match=words):
            inspect_file(tmp_path / name)


def test_changed_bytes_give_a_result_or_a_refusal(tmp_path):
    compiled = nvcc(tmp_path / "k.o", KERNEL, "-c", "-Xfatbin=-compress-all", *SHARED[1:])
    linked = library(tmp_path / "k.so", "", compiled, "-s")
    chance, refused = random.Random(0), 0
    for original in (linked.read_bytes(), wheel(tmp_path, {"k.so": linked}).read_bytes()):
        for _ in range(150):
            data = bytearray(original)
            for _ in range(20):
                data[chance.randrange(len(data))] = chance.randrange(256)
            (tmp_path / "changed").write_bytes(data)
            try:
                inspect_file(tmp_path / "changed")
            except UsageError:
                refused += 1

    assert 0 < refused < 300
