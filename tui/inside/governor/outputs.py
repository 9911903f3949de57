"""Works out which files a job writes, and clears them away when it was cut short.

No compiler is known by name. What counts is the `-o` convention, shell redirection, and the
files that a process has open.
"""

import os
import re
import stat
from typing import Iterable, List, NamedTuple, Optional, Sequence, Set

from ..linux import procfs

_SHELL_WORD = re.compile(r"""(?:[^\s;&|<>()'"\\]+|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|[<>]+&?|[;&|]+""")
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\"""")
_OUTPUT_FLAGS = ("-o", "--output", "--output-file")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
SET_ASIDE_SUFFIX = ".partial"


class OutputFile(NamedTuple):
    path: str
    # Named as a command's output, and so sure to be made again. Any other might be a log.
    declared: bool
    # Only a file written after this wall-clock time counts as the job's.
    since: float


def _unquote(word: str) -> str:
    return _QUOTING.sub(lambda found: found.group(found.lastindex or 0), word)


def words_of(argv: Sequence[str]) -> Sequence[str]:
    """A command's words, looking inside `sh -c`."""
    if len(argv) > 2 and os.path.basename(argv[0]) in _SHELLS:
        for flags, script in zip(argv[1:], argv[2:]):
            if not flags.startswith("-") and flags != "pipefail":
                break
            if flags.endswith("c") and not flags.startswith("--"):
                words = _SHELL_WORD.findall(script)
                return [_unquote(w) for w in words] if _QUOTING.search(script) else words
    return argv


def named_in(words: Sequence[str], cwd: str, since: float) -> List[OutputFile]:
    found = []
    for word, following in zip(words, [*words[1:], ""]):
        if word == "cd":
            cwd = os.path.join(cwd, following)
        elif word in _OUTPUT_FLAGS or word == ">" or word.startswith("--output="):
            name = word.partition("=")[2] or following
            path = os.path.normpath(os.path.join(cwd, name))
            if name and name[0] != "-" and path[0] == "/" and not path.startswith("/dev/"):
                found.append(OutputFile(path, word != ">", since))
    return found


def open_for_writing(pid: int) -> Set[str]:
    """Files being written from the start. Logs are appended to, and databases are also read."""
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return set()
    paths = set()
    for descriptor in descriptors:
        path = procfs.link(pid, "fd/" + descriptor)
        if path.startswith("/") and not path.startswith(("/dev/", "/proc/")):
            flags = procfs.field(procfs.read(f"/proc/{pid}/fdinfo/{descriptor}"), b"flags:")
            if int(str(flags or 0), 8) & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY:
                paths.add(path)
    return paths


def _discard(output: OutputFile) -> Optional[str]:
    try:
        found = os.lstat(output.path)
        if not stat.S_ISREG(found.st_mode) or found.st_mtime < output.since:
            return None
        if output.declared or not found.st_size:
            os.unlink(output.path)
        else:
            os.replace(output.path, output.path + SET_ASIDE_SUFFIX)
    except (OSError, ValueError):
        return None
    return output.path


def discard(outputs: Iterable[OutputFile]) -> List[str]:
    """Keep half-written files from being taken for finished. Returns those that were there."""
    declared_first = sorted(outputs, key=lambda output: not output.declared)
    return [path for path in map(_discard, declared_first) if path]
