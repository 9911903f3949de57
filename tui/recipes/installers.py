"""What `stoker run` knows about pip and uv, which hide a build's output and lose its work."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_PYTHON = re.compile(r"python[\d.]*")
_PIP = re.compile(r"pip[\d.]*")
_VERBOSITY = re.compile(r"-[qv]+|--quiet|--verbose")
# The options of either program whose value is the next word, and is no package to build.
_TAKES_VALUE = re.compile(
    r"-[CPbcfioprtw]|--(\w[\w-]*-(url|dir|strategy|mode|package|host|bar|feature|version)"
    r"|abi|cert|client-cert|config-settings?|constraints?|default-index|extra|find-links|group"
    r"|implementation|index|log|no-binary|only-binary|overrides?|platform|prefix|proxy|python"
    r"|report|requirements?|retries|root|root-user-action|src|target|timeout|torch-backend)"
)
_PIP_BUILDS = (["install"], ["wheel"])
_UV_BUILDS = (["pip", "install"], ["pip", "sync"], ["build"], ["sync"], ["add"])


@dataclass(frozen=True)
class InstallerCall:
    """A call of pip or uv that may compile a package."""

    program: str
    installs: bool
    packages: tuple[str, ...]
    sets_verbosity: bool

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Those that make it show the compiler's output, unless the user has chosen otherwise."""
        name, value = {
            "pip": ("PIP_VERBOSE", "1"),
            "uv": ("RUST_LOG", "uv_build_frontend=debug"),
        }[self.program]
        return {} if self.sets_verbosity or name in environment else {name: value}

    def warning(self) -> str:
        flag = " --install" if self.installs else ""
        lines = " or ".join(
            f"`stoker build {shlex.quote(package)}{flag}`" for package in self.packages[:3]
        )
        return (
            f"{self.program} builds in temporary folders, so Stoker cannot keep its finished work: "
            "after a stop, or a job that is lost for memory, a package is compiled from the start. "
            f"{lines or f'`stoker build PACKAGE{flag}`'} keeps it."
        )


def installer_call(argv: Sequence[str]) -> InstallerCall | None:
    program, *words = argv
    program = os.path.basename(program)
    if _PYTHON.fullmatch(program) and words[:1] == ["-m"] and words[1:]:
        return installer_call(words[1:])
    if _PIP.fullmatch(program):
        program, verbs = "pip", list(_PIP_BUILDS)
    elif program == "uv":
        verbs = list(_UV_BUILDS)
    else:
        return None
    plain = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not word.startswith("-") and not _TAKES_VALUE.fullmatch(before)
    ]
    for verb in verbs:
        if plain[: len(verb)] == verb:
            return InstallerCall(
                program,
                installs=verb[-1] not in ("wheel", "build"),
                packages=() if verb[-1] == "sync" else tuple(plain[len(verb) :]),
                sets_verbosity=any(map(_VERBOSITY.fullmatch, words)),
            )
    return None
