"""What Stoker knows about build tools: their names, and how each is told its width."""

import os
import re
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from ..linux.files import read_text

MAKES = ("make", "gmake", "remake")
NINJAS = ("ninja", "ninja-build", "samu")
NINJA_LOG = ".ninja_log"
_BAZELS = ("bazel", "bazelisk", "bazel-real")
# Programs whose children are jobs.
DISPATCHERS = frozenset((*MAKES, *NINJAS, *_BAZELS, "cargo", "scons"))

_WIDTH = re.compile(r"(?:-[BbdeikLnpqRrSstvw]*j|--jobs=?|--parallel=?)(\d*)$|--jobs=.")
_PYTHON = re.compile(r"python[\d.]*$")
_PIP = re.compile(r"pip[\d.]*$")
# A start-up option that no other server has, so Bazel starts one inside the run.
_OWN_BAZEL_SERVER = "--host_jvm_args=-Dstoker=1"
_FAILED_IN_MAKE = re.compile(
    rb"make(?:\[\d+\])?: (?:\*\*\* )?\[(?:[^\]\n]*:\d+: |<builtin>: )?([^\]\n]+)\] ([^\n]+)"
)
_FAILED_IN_NINJA = re.compile(rb"FAILED: (\[code=\d+\] )?([^\n]+)")
_KILLED = re.compile(rb"Killed|\b137\b")


class WidenedCommand(NamedTuple):
    argv: List[str]
    # To add to the environment.
    env: Dict[str, str]
    # How many jobs the tool may start at once, where that is known.
    width: Optional[int]
    # Whether Stoker chose that width, and not the user.
    is_chosen: bool


class FailedTarget(NamedTuple):
    name: str
    was_killed: bool
    is_ignored: bool


def width_for(jobs: Optional[int], cpus: int) -> int:
    """Twice what may run: light jobs can pass heavy ones only once the tool has started them.

    One job means a serial build, in the tool's own order, which holding jobs cannot give.
    """
    return 1 if jobs == 1 else 2 * max(jobs or 0, cpus)


def is_bazel_server(argv: Sequence[str]) -> bool:
    return bool(argv) and argv[0].startswith("bazel(")


def _verb(argv: Sequence[str]) -> Tuple[int, str]:
    words = ((index, word) for index, word in enumerate(argv) if index and word[:1] not in "-+")
    return next(words, (0, ""))


def is_ninja_log(path: str) -> bool:
    return os.path.basename(path) == NINJA_LOG


def tool_of(argv: Sequence[str]) -> Optional[str]:
    """The kind of build tool that `argv` calls to build. Such a call is safe to repeat."""
    name, verb = os.path.basename(argv[0]), _verb(argv)[1]
    if _PYTHON.match(name) and list(argv[1:2]) == ["-m"] and argv[2:]:
        return "pip" if argv[2] == "build" else tool_of(argv[2:])
    if name in MAKES or name == "scons":
        return "make"
    if name in NINJAS:
        return None if "-t" in argv else "ninja"
    if name in _BAZELS:
        return "bazel" if {"build", "test"}.intersection(argv) and verb != "run" else None
    if name == "cmake":
        return "cmake" if "--build" in argv[1:2] else None
    if (name, verb) in (("cargo", "build"), ("meson", "compile")):
        return name
    if name == "pyproject-build" or (_PIP.match(name) and verb in ("wheel", "install")):
        return "pip"
    return None


def given_width(words: Sequence[str]) -> Tuple[bool, Optional[int]]:
    """Whether the user set a width, and to what. `make -j` sets one without a number."""
    given, width = False, None
    for word, following in zip(words, [*words[1:], ""]):
        found = _WIDTH.match(word)
        if found:
            number = found.group(1) or following
            given, width = True, (int(number) or None) if number.isdecimal() else None
    return given, width


def _bazel_options(argv: Sequence[str], width: int, cwd: str) -> List[str]:
    """Bazel also counts CPUs and its own guesses of memory, which would cap the width."""
    if any(word.startswith("--local_") and "resources" in word for word in argv):
        return [f"--jobs={width}"]
    major = read_text(os.path.join(cwd, ".bazelversion"), 20).partition(".")[0].strip()
    is_recent = major.isdecimal() and int(major) >= 8
    names = (
        ("resources=cpu", "resources=memory") if is_recent else ("cpu_resources", "ram_resources")
    )
    return [f"--jobs={width}", f"--local_{names[0]}={width}", f"--local_{names[1]}=HOST_RAM*10"]


def widen(
    argv: Sequence[str], env: Mapping[str, str], width: int, cwd: str = "."
) -> WidenedCommand:
    """Give a governed command its width, leaving alone any that the user chose."""
    tool, words = tool_of(argv), list(argv)
    if tool is None or tool == "pip":
        return _offer(words, env, width)
    inherited = {
        "make": env.get("MAKEFLAGS", "").split(),
        "cmake": ["-j" + n for n in env.get("CMAKE_BUILD_PARALLEL_LEVEL", "").split()],
    }.get(tool, [])
    given, their_width = given_width([*inherited, *words[1:]])
    if tool == "bazel":
        after_verb = next(i for i, word in enumerate(words) if word in ("build", "test")) + 1
        words[after_verb:after_verb] = [] if given else _bazel_options(words, width, cwd)
        words.insert(1, _OWN_BAZEL_SERVER)
    elif not given:
        end = words.index("--") if "--" in words else len(words)
        words[end:end] = ["--parallel", str(width)] if tool == "cmake" else [f"-j{width}"]
    return WidenedCommand(words, {}, their_width if given else width, not given)


def _offer(argv: List[str], env: Mapping[str, str], width: int) -> WidenedCommand:
    offered = {n: str(width) for n in ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS") if not env.get(n)}
    is_chosen = not given_width(env.get("MAKEFLAGS", "").split())[0]
    if not env.get("MAKEFLAGS"):
        offered["MAKEFLAGS"] = f"-j{width}"
    chosen = env.get("MAX_JOBS") or env.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(width)
    return WidenedCommand(argv, offered, int(chosen) if chosen.isdecimal() else None, is_chosen)


def failed_targets(output: bytes) -> List[FailedTarget]:
    """The targets that make or ninja says it could not build."""
    found = []
    if b"*** [" in output or b"(ignored)" in output:
        found += [(name, how) for name, how in _FAILED_IN_MAKE.findall(output)]
    if b"FAILED: " in output:
        lines = _FAILED_IN_NINJA.findall(output)
        found += [(name, how) for how, names in lines for name in names.split()]
    return [
        FailedTarget(os.fsdecode(name), bool(_KILLED.search(how)), b"(ignored)" in how)
        for name, how in found
    ]
