"""A Python for the agent: the image's own, a copy of this one, or one from its package manager."""

import io
import re
import shlex
import sys
import sysconfig
import tarfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tui.base import host
from tui.base.errors import StokerError
from tui.runtimes import archive
from tui.runtimes.execution import Start, communicate

# Debian's python3-minimal lacks half of the standard library, so the version is not enough.
_FIND = """
for name in python3 /usr/bin/python3 python /usr/libexec/platform-python /opt/conda/bin/python \
    python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 python3.8 python3.7 \
    python3.6 /opt/python/cp3*/bin/python "$1/bin/python3"; do
    path=$(command -v "$name") &&
        "$path" -I -c 'import sys, ctypes, json, tarfile; sys.exit(sys.version_info < (3, 6))' \
            2>/dev/null </dev/null && echo "$path" && exit
done
echo
"""

_INSTALL = """
if command -v apt-get; then apt-get update && apt-get install -y --no-install-recommends python3
elif command -v dnf; then dnf install -y python3
elif command -v microdnf; then microdnf install -y python3
elif command -v yum; then yum install -y python3
elif command -v zypper; then zypper --non-interactive install python3
elif command -v apk; then apk add python3
else echo "it has no package manager that Stoker knows" >&2; exit 1
fi
"""

_UNPACK = """
draft=$1.$$
mkdir -p "$draft" && head -c "$2" | tar -xof - -C "$draft" && rm -rf "$1" && mv "$draft" "$1"
status=$?
rm -rf "$draft"
exit $status
"""

# The agent does not need these, and they are most of the size.
_LEFT_OUT = re.compile(
    r"(site|dist)-packages|__pycache__|tests?|idlelib|ensurepip|lib2to3|pydoc_data|config-3.*"
    r"|_?(tkinter|turtle|curses|sqlite3|dbm|gdbm|test|xx|nis|readline).*|sitecustomize\.py"
)


def provide(start: Start, folder: str, env: Mapping[str, str], say: Callable[[str], None]) -> str:
    """The path of a Python in the container. A copy of ours goes in `folder`."""
    if python := _find(start, folder):
        return python
    say("The image has no Python 3.6 or newer: copying one in for the agent")
    copied = _copy_in(start, folder)
    if python := _find(start, folder):
        return python
    say("Installing Python with the image's package manager")
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    script = f"{exports}export DEBIAN_FRONTEND=noninteractive\n({_INSTALL}) </dev/null\nexit\n"
    installed = communicate(start(["sh"]), [script.encode()], timeout_s=900)
    if python := _find(start, folder):
        return python
    raise StokerError(
        "The container has no Python 3.6 or newer. "
        f"Copying one in failed ({copied.stderr.strip()[-300:] or 'it does not run there'}), "
        f"and so did installing one ({installed.stderr.strip()[-300:] or 'it is too old'}).",
        "Use an image that has python3, or add it with a Dockerfile.",
    )


def _find(start: Start, folder: str) -> str:
    found = communicate(start(["sh", "-c", _FIND, "sh", folder]), timeout_s=120)
    if not found.ok:
        raise StokerError(
            f"Cannot run sh in the container: {(found.stderr or found.stdout).strip()}",
            "Stoker needs a running container with a POSIX shell.",
        )
    return found.stdout.strip()


def _copy_in(start: Start, folder: str) -> host.Completed:
    bundle = b"".join(archive.stream(lambda tar: _bundle(tar, folder)))
    unpack = start(["sh", "-c", _UNPACK, "sh", folder, str(len(bundle))])
    return communicate(unpack, [bundle], timeout_s=600)


def _bundle(tar: tarfile.TarFile, folder: str) -> None:
    """This interpreter with its own loader and C library, so it needs nothing from the image."""
    program = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    extensions = [
        module
        for entry in sys.path
        if Path(entry).name == "lib-dynload"
        for module in Path(entry).glob("*.so")
        if not _LEFT_OUT.fullmatch(module.name)
    ]
    needed, loader = _shared_libraries([program, *extensions])
    home = f"{sys.platlibdir}/{library.name}"

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.mode |= 0o555
        name = Path(member.name).name
        return None if name == "lib-dynload" or _LEFT_OUT.fullmatch(name) else member

    def add_text(name: str, text: str) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(text.encode()), 0o755
        tar.addfile(member, io.BytesIO(text.encode()))

    tar.dereference = True
    tar.add(program, "bin/interpreter", filter=wanted)
    tar.add(library, home, filter=wanted)
    for module in extensions:
        tar.add(module, f"{home}/lib-dynload/{module.name}", filter=wanted)
    for name, path in needed.items():
        tar.add(path, f"libraries/{name}", filter=wanted)
    command = [f"{folder}/bin/interpreter"]
    if loader:
        tar.add(loader, "libraries/loader", filter=wanted)
        # `sys.executable` must be the wrapper. Before glibc 2.33, `sitecustomize` sets it.
        renames = "--argv0" in host.run([loader, "--help"]).stdout
        command[:0] = [
            *(f"{folder}/libraries/loader", "--library-path", f"{folder}/libraries"),
            *(("--argv0", f"{folder}/bin/python3") if renames else ()),
        ]
    add_text(f"{home}/sitecustomize.py", f"import sys\nsys.executable = '{folder}/bin/python3'\n")
    add_text("bin/python3", f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')


def _shared_libraries(binaries: Iterable[Path]) -> tuple[dict[str, str], str | None]:
    listing = host.run(["ldd", *map(str, binaries)]).stdout
    needed = dict(re.findall(r"^\t([^\s/]+) => (/.*) \(0x", listing, re.MULTILINE))
    loader = re.search(r"^\t(/\S*/ld-\S*) ", listing, re.MULTILINE)
    return needed, loader[1] if loader else None
