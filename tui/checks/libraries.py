"""cuDNN, NCCL, and the other libraries whose headers a recipe names."""

import os
import shlex

from msgspec import Struct

from tui.base.versions import version
from tui.checks.definition import (
    CheckContext,
    CheckGroup,
    RuntimeFact,
    required_if,
)
from tui.checks.facts import Library
from tui.checks.judgement import Fix, Judgement, failed, passed, skipped, warned


class LibraryHeader(Struct, frozen=True, kw_only=True):
    path: str
    version: str | None = None


class LibraryFiles(Struct, frozen=True, kw_only=True):
    header: LibraryHeader | None = None
    # What the loader opens for `libx.so`, and for each `libx.so.N`, the newest first.
    unversioned: Library | None = None
    versioned: tuple[Library, ...] = ()
    # The `libx.so` that a linker finds under a toolkit's or the library's own home.
    beside: Library | None = None


CUDNN = RuntimeFact("libraries.cudnn", LibraryFiles)
NCCL = RuntimeFact("libraries.nccl", LibraryFiles)

CHECKS = CheckGroup("CUDA")


def _onto_library_path(library: Library) -> Fix:
    folder = shlex.quote(os.path.dirname(library.path))
    return Fix(
        "Put its folder on the library path.",
        as_user=(f'export LD_LIBRARY_PATH={folder}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"',),
    )


def _loaded_for(header: LibraryHeader, found: LibraryFiles) -> Library | None:
    """The library that a program built with `header` would run with."""
    major = f".so.{(header.version or '').partition('.')[0]}"
    same_major = [library for library in found.versioned if library.path.endswith(major)]
    return next(filter(None, [*same_major, found.unversioned, *found.versioned]), None)


def _judge(name: str, stem: str, found: LibraryFiles) -> Judgement | tuple[LibraryHeader, Library]:
    """What is wrong with either library, or else the header and library that a build would get."""
    install = Fix(
        f"Use an image that has it, or install it from NVIDIA's repository. For a copy of your "
        f"own, set {stem.upper()}_ROOT and put its lib folder on LD_LIBRARY_PATH.",
        install=(stem,),
    )
    any_library = found.unversioned or next(iter(found.versioned), None) or found.beside
    if found.header is None:
        if any_library is None:
            return failed(f"{name} was not found", install, absent=True)
        return failed(f"{any_library.path} is there, but not {stem}.h", install)
    library = _loaded_for(found.header, found)
    if library is not None:
        return found.header, library
    if found.beside is None:
        return failed(f"{found.header.path} is there, but no lib{stem}.so", install)
    return warned(
        f"{found.beside.path} can be linked, but the loader will not find it",
        _onto_library_path(found.beside),
    )


def _compare(name: str, header: LibraryHeader, libraries: list[Library]) -> Judgement:
    """A library may be newer than the header within a major version, and never older."""
    wanted = version(header.version or "")[:2]
    for library in libraries:
        found = version(library.version or "")[:2]
        if wanted and found and (found[0] != wanted[0] or found < wanted):
            return failed(
                f"{header.path} is {header.version}, but {library.path} is {library.version}",
                f"Keep one {name}: remove the other, or take its folder off LD_LIBRARY_PATH.",
            )
    library = libraries[0]
    return passed(
        f"Header {header.version or header.path}, library {library.version or library.path}"
    )


@CHECKS.add(
    "cudnn",
    "cuDNN",
    CUDNN,
    why="A build with one cuDNN's header and another's library fails at the first convolution.",
    need=lambda context: required_if(context.needs.cudnn),
    where="build",
    from_setup=("cudnn",),
)
def cudnn(context: CheckContext, found: LibraryFiles) -> Judgement:
    pair = _judge("cuDNN", "cudnn", found)
    if isinstance(pair, Judgement):
        return pair
    return _compare("cuDNN", pair[0], [pair[1], *filter(None, [found.unversioned])])


@CHECKS.add(
    "nccl",
    "NCCL",
    NCCL,
    why="Training on several GPUs needs it. Paddle loads it by the name libnccl.so, which only "
    "the development package has.",
    need=lambda context: required_if(context.needs.nccl),
    where="build",
    from_setup=("nccl",),
)
def nccl(context: CheckContext, found: LibraryFiles) -> Judgement:
    if found.unversioned is None and found.beside is None and found.versioned:
        path = found.versioned[0].path
        link = shlex.join(["ln", "-s", path, os.path.join(os.path.dirname(path), "libnccl.so")])
        return failed(
            f"{path} is there, but not the unversioned libnccl.so",
            Fix("Link that name to it.", as_root=(link,))
            if found.header
            else Fix("Install the development package, which has nccl.h too.", install=("nccl",)),
        )
    pair = _judge("NCCL", "nccl", found)
    if isinstance(pair, Judgement):
        return pair
    if found.unversioned is None and found.beside:
        detail = f"The loader finds {pair[1].path}, but not {found.beside.path}"
        return warned(detail, _onto_library_path(found.beside))
    return _compare("NCCL", pair[0], [pair[1], *filter(None, [found.unversioned])])


MISSING_HEADERS = RuntimeFact(
    "libraries.missing_headers",
    list[str] | None,
    lambda context: {"names": list(context.needs.headers)},
    runs_programs=True,
)


@CHECKS.add(
    "headers",
    "Other libraries",
    MISSING_HEADERS,
    why="A part of the build that needs one may be reached only hours in.",
    need=lambda context: required_if(context.needs.headers),
    where="build",
    from_setup=("headers",),
)
def headers(context: CheckContext, missing: list[str] | None) -> Judgement:
    wanted = context.needs.headers
    if not wanted:
        return skipped("The recipe names none")
    if missing is None:
        return skipped("There is no C compiler to ask yet")
    if missing:
        fix = Fix(
            "Install the development packages. conda has them too, and needs no root.",
            install=tuple(wanted[name] for name in missing),
        )
        return failed(f"The compiler cannot find {', '.join(missing)}", fix, absent=True)
    return passed(f"The compiler finds {', '.join(wanted)}")
