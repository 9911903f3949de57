"""Lists of GPU architectures, in the notations that people and build tools use."""

import re
from dataclasses import dataclass

from tui.cuda.contents import Capability

# Such as `80`, `8.0`, `sm_90a`, `compute_90`, `9.0+PTX`, `90-real` and Paddle's `8.6(8.0)`.
_NUMBERED = re.compile(
    r"(?:sm_?|(?P<virtual>compute_))?(?P<major>\d{1,2})\.?(?P<minor>\d)(?P<variant>[af]?)"
    r"(?P<tail>\+PTX|-real|-virtual|\(\d{1,2}\.?\d\))?",
    re.IGNORECASE | re.ASCII,
)
# The names that PyTorch, CMake and nvcc take in place of numbers.
_NAMED = re.compile(
    r"(Kepler|Maxwell|Pascal|Volta|Turing|Ampere|Ada|Hopper|Blackwell|Rubin)(\+Te(gra|sla))?"
    r"|native|all|all-major|All|Common|Auto"
)
_IN_NVCC_FLAGS = re.compile(r"\b(?:sm|compute)_\w*")


@dataclass(frozen=True)
class Architecture:
    # As it was typed.
    word: str
    # None for a name such as `Ampere`, and for a word that means nothing.
    capability: Capability | None = None
    # The `a` or `f` of code for one GPU or one family.
    variant: str = ""
    tail: str = ""
    # Whether it is spelled for one tool, so that no other spelling would mean the same.
    verbatim: bool = True

    @property
    def is_name(self) -> bool:
        return _NAMED.fullmatch(self.word) is not None


def is_nvcc_flags(text: str) -> bool:
    return text.lstrip().startswith("-")


def parse(text: str) -> list[Architecture]:
    """The architectures in a list, or in nvcc's flags."""
    words = _IN_NVCC_FLAGS.findall(text) if is_nvcc_flags(text) else re.findall(r"[^\s,;]+", text)
    return [_parse_word(word) for word in words]


def _parse_word(word: str) -> Architecture:
    found = _NUMBERED.fullmatch(word)
    if found is None:
        return Architecture(word)
    tail = found["tail"] or ""
    return Architecture(
        word,
        (int(found["major"]), int(found["minor"])),
        found["variant"].lower(),
        tail.upper() if tail.startswith("+") else tail,
        verbatim=bool(found["virtual"]),
    )


def dotted(capability: tuple[int, ...]) -> str:
    return ".".join(map(str, capability))
