"""Reads a wheel: its tags, its metadata, its binaries and the record that Stoker keeps of it."""

import email.parser
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from tui.cuda.binary import Binary, is_runnable, read_binary
from tui.cuda.contents import Framework
from tui.cuda.frameworks import included_framework
from tui.cuda.streams import BLOCK_BYTES, DamagedFileError, copy_of, sha256_of
from tui.inside.ladder.variant import cuda_in_files

ZIP_START = b"PK"
# zipfile raises the last two for an encrypted member and for an unknown kind of compression.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError, RuntimeError)


@dataclass
class Wheel:
    version: str = ""
    tags: frozenset[Tag] = frozenset()
    requires_python: str | None = None
    # Those of its extras are left out.
    requirements: list[Requirement] = field(default_factory=list)
    # These two are set where the wheel is a framework. See `cuda_in_files`.
    framework: Framework | None = None
    stated_cuda: str = ""
    binaries: list[Binary] = field(default_factory=list)


class _WheelRecord(msgspec.Struct):
    sha256: str
    built_with: dict[str, str] = {}


def read_wheel(path: Path) -> Wheel | None:
    """None for a zip archive that is not a wheel. Raises `DamagedFileError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path.name)
    except _ZIP_ERRORS as error:
        raise DamagedFileError(f"it cannot be unzipped ({error})") from None


def recorded_tools(wheel: Path) -> dict[str, str]:
    """The `built_with` table in Stoker's record of this very wheel, if there is one beside it."""
    path = Path(f"{wheel}.json")
    if not path.is_file():
        return {}
    try:
        record = msgspec.json.decode(path.read_bytes(), type=_WheelRecord)
    except (OSError, UnicodeError, msgspec.DecodeError):
        return {}
    return record.built_with if record.built_with and record.sha256 == sha256_of(wheel) else {}


def _read(archive: zipfile.ZipFile, file_name: str) -> Wheel | None:
    names = set(archive.namelist())

    def read(name: str) -> str:
        if name not in names:
            return ""
        with archive.open(name) as member:
            return member.read(BLOCK_BYTES).decode(errors="replace")

    found = [n for n in names if n.endswith(".dist-info/METADATA") and n.count("/") == 1]
    if not found:
        return None
    parse = email.parser.HeaderParser().parsestr
    metadata = parse(read(min(found)))
    version = metadata.get("Version", "")
    try:
        # pip goes by the name, whose version may also have a local part that the metadata lacks.
        _, named_version, _, tags = parse_wheel_filename(file_name)
        version = str(named_version)
    except InvalidWheelFilename:
        listed = parse(read(min(found).removesuffix("METADATA") + "WHEEL")).get_all("Tag", [])
        tags = frozenset(tag for text in listed if text.count("-") == 2 for tag in parse_tag(text))
    return Wheel(
        version=version,
        tags=tags,
        requires_python=metadata.get("Requires-Python"),
        requirements=list(_requirements(metadata.get_all("Requires-Dist", []))),
        framework=included_framework(canonicalize_name(metadata.get("Name", "")), version, read),
        stated_cuda=cuda_in_files(read),
        binaries=list(_binaries(archive)),
    )


def _requirements(lines: list[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if "extra ==" not in str(requirement.marker):
            yield requirement


def _binaries(archive: zipfile.ZipFile) -> Iterator[Binary]:
    """Object files and static archives are left out, since nothing in them runs as it is."""
    for info in archive.infolist():
        with archive.open(info) as member:
            if not is_runnable(info.filename, member.read(8)):
                continue
            member.seek(0)
            try:
                with copy_of(member, info.file_size) as copy:
                    binary = read_binary(copy, info.filename)
            except DamagedFileError as damage:
                raise DamagedFileError(f"{damage}, in {info.filename}") from None
        if binary and binary.kind != "object":
            yield binary
