from functools import partial

from tests.checks.cases import case
from tui.checks.source import LineEndings, Ownership, Submodules
from tui.checks.tools import ALWAYS_REPORTED_MODULES, FoundTool, Python
from tui.cuda.tables import load_tables
from tui.model.plan import Step

python = partial(Python, path="/usr/bin/python3", version="3.10.12")
FETCHES = {"submodules": True, "from_setup": ("submodules",)}
CONFIGURES = {"steps": (Step(stage="configure", title="", argv=("sh", "-ec", "./configure")),)}


def tool_case(name, status, wanted="", says="", **found):
    program = FoundTool(**{"path": f"/usr/bin/{name}", **found})
    return case(f"tool-{name}", status, program, needs={"tools": {name: wanted}}, says=says)


def module_case(name, status, found, wanted="", says=""):
    needs = {"python_modules": {name: wanted}}
    return case(f"module-{name}", status, python(modules={name: found}), needs=needs, says=says)


CASES = [
    case("submodules", "pass", Submodules(total=4), says="All 4"),
    case("submodules", "fail", Submodules(total=4, empty=("cutlass",)), says="update --init"),
    case("submodules", "fail", Submodules(empty=("cutlass",), is_git=False), says="--recursive`"),
    case("submodules", "warn", Submodules(moved=("gloo",)), says="gloo"),
    case("submodules", "warn", Submodules(empty_nested=("gloo/gtest",))),
    case("submodules", "skip", Submodules(total=4, empty=("a",)), needs=FETCHES, says="will fetch"),
    case("submodules", "skip", Submodules(moved=("gloo",)), needs=FETCHES, says="gloo"),
    case("submodules", "fail", Submodules(empty=("a",), is_git=False), needs=FETCHES),
    case("submodules", "fail", Submodules(empty=("a",)), needs=FETCHES, phase="prepared"),
    case("git-ownership", "pass", Ownership()),
    case("git-ownership", "fail", Ownership(refused="/my src"), says="safe.directory '/my src'"),
    case("git-ownership", "warn", Ownership(error="not a git repository")),
    case("git-ownership", "skip", Ownership(is_git=False)),
    case("crlf", "pass", LineEndings(scripts=9)),
    case("crlf", "warn", LineEndings(scripts=9, crlf=("win/a.sh",)), says="/src/win/a.sh"),
    case("crlf", "fail", LineEndings(scripts=9, crlf=("configure",)), plan=CONFIGURES),
    case("crlf", "fail", LineEndings(scripts=20, crlf=("a.sh",) * 20), says="autocrlf"),
    *(tool_case(name, "pass", version="1.2") for name in load_tables().tools),
    *(tool_case(name, "fail", path=None) for name in load_tables().tools),
    tool_case("cmake", "pass", ">=3.18", version="3.25.1"),
    tool_case("cmake", "fail", ">=3.18", "pip install 'cmake>=3.18'", version="3.9.6"),
    tool_case("cmake", "fail", ">=3.18,<4", version="4.0.1"),
    tool_case("cmake", "warn", "newish", "not a version specifier", version="4.0.1"),
    tool_case("cmake", "warn", ">=3.18", "unknown version"),
    tool_case("cmake", "fail", says="No module named", error="No module named 'cmake'"),
    tool_case("ninja", "fail", says="sudo apt-get install -y ninja-build", path=None),
    tool_case("bazel", "pass", "5.3", version="5.3.1", pinned="5.3.1"),
    tool_case("bazel", "fail", says=".bazelversion names 0.26.1", version="7.4.1", pinned="0.26.1"),
    tool_case("bazel", "warn", version="7.1.0", pinned="7.4.1"),
    tool_case("bazel", "pass", ">=6", launcher="bazelisk"),
    tool_case("protoc", "skip", ">=3", deferred=True),
    case("tool-bazel", "skip", FoundTool()),
    case("python", "pass", python(), says="3.10.12, 64-bit"),
    case("python", "fail", python(bits=32), says="32-bit"),
    case("python", "fail", Python(name="python3.10"), says="python3.10 is not on PATH"),
    case("python", "warn", python(headers=False), says="python3-dev"),
    *(module_case(name, "pass", "24.0") for name in ALWAYS_REPORTED_MODULES),
    *(module_case(name, "fail", None) for name in ALWAYS_REPORTED_MODULES),
    module_case("protobuf", "fail", "5.29.1", ">=3.20,<4", "'protobuf>=3.20,<4'"),
    module_case("torch", "pass", "2.6.0a0+git1234", ">=2.6"),
]
