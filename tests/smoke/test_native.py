"""The bindings, against NVIDIA's own headers and the real libnccl.so.2."""

import ctypes
import re

import pytest

from tests.rig import require_tool
from tests.standins.nccl import compile_against_headers
from tui.inside.cuda import CUDA_FUNCTIONS, NativeError
from tui.inside.ladder import native
from tui.inside.ladder.libnccl import read_banner
from tui.inside.ladder.native import format_nccl_version

POINTER_CLASS, RECORD_CLASS = 5, 12


def declared_parameters(header, function):
    """The C types. cuda.h declares `cuMemAlloc`, and renames it with a macro."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    name = function.removesuffix("_v2")
    parameters = re.search(rf"\b(?:ncclResult_t|CUDAAPI) {name}\((.*?)\);", " ".join(text.split()))[
        1
    ]
    return [] if parameters == "void" else [re.sub(r"\w+$", "", p) for p in parameters.split(",")]


def assertions(c_type, bound):
    value = f"*({c_type} *)0"
    is_pointer = bound in (ctypes.c_void_p, ctypes.c_char_p) or hasattr(bound, "contents")
    yield f"sizeof({value}) == {ctypes.sizeof(bound)}"
    yield f"(__builtin_classify_type({value}) == {POINTER_CLASS}) == {int(is_pointer)}"
    by_value = issubclass(bound, ctypes.Structure)
    yield f"(__builtin_classify_type({value}) == {RECORD_CLASS}) == {int(by_value)}"
    if hasattr(bound, "contents"):
        yield f"sizeof(*{value}) == {ctypes.sizeof(bound._type_)}"


@pytest.mark.parametrize(
    ("header", "functions"),
    [
        ("nccl/include/nccl.h", native.NCCL_FUNCTIONS),
        ("cuda_runtime/include/cuda.h", CUDA_FUNCTIONS),
    ],
)
def test_every_argument_has_the_size_and_kind_that_the_header_declares(header, functions):
    conditions = [f"ncclFloat32 == {native.NCCL_FLOAT32}", f"ncclSum == {native.NCCL_SUM}"]
    for function, bound_types in functions.items():
        declared = declared_parameters(require_tool(f"nccl/nvidia/{header}"), function)
        conditions.append(f"sizeof(&{function})")
        for c_type, bound in zip(declared, bound_types, strict=True):
            conditions += assertions(c_type, bound)
    source = ["#include <cuda.h>", "#include <nccl.h>"]
    source += [f'_Static_assert({condition}, "{condition}");' for condition in conditions]

    compile_against_headers("-fsyntax-only", "-xc", "-", source="\n".join(source))


def test_the_real_library_answers_as_far_as_it_can_without_a_gpu(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_RAS_ENABLE", "0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    path = require_tool("nccl/nvidia/nccl/lib/libnccl.so.2")
    library = native.NcclLibrary(str(path))

    assert format_nccl_version(library.version()) == "NCCL 2.27.7"
    assert read_banner(str(path)) == ("2.27.7", "12")
    assert library.path() == str(path)
    identity = library.unique_id()
    assert len(identity) == native.UNIQUE_ID_BYTES
    assert any(identity)
    with pytest.raises(NativeError, match=r"ncclCommInitRank: .*unhandled cuda error"):
        library.join(1, identity, 0)
    with pytest.raises(NativeError, match=r"ncclAllReduce: .*invalid argument"):
        library.all_reduce(0, 1, ctypes.c_void_p())


def test_version_codes_changed_their_form_after_2_8():
    assert format_nccl_version(2804) == "NCCL 2.8.4"
    assert format_nccl_version(20906) == "NCCL 2.9.6"
