"""Reads files out of .deb and .rpm packages. It writes nothing, and runs nothing of theirs."""

from __future__ import annotations

import bz2
import contextlib
import email
import gzip
import hashlib
import lzma
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Callable, NamedTuple

import rpmfile
import unix_ar
import zstandard

from grescheck.errors import UsageError

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".tar": contextlib.nullcontext,
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": zstandard.open,
}
_SHA256 = 8  # as an RPM header numbers it


class Member(NamedTuple):
    path: str  # as the package spells it, so never one to write to
    version: str  # the package's
    data: bytes = b""
    link: str = ""


def members(package: Path, is_wanted: Callable[[str], bool]) -> Iterator[Member]:
    try:
        with package.open("rb") as file:
            yield from (_of_deb if package.suffix == ".deb" else _of_rpm)(file, is_wanted)
    except Exception as error:  # the readers have no common class for a damaged file
        if isinstance(error, OSError) and error.strerror:
            raise UsageError(f"{package}: {error.strerror}") from error
        raise UsageError(f"{package} is damaged, or is not a {package.suffix} package: {error}") from error


def _of_deb(file: IO[bytes], is_wanted: Callable[[str], bool]) -> Iterator[Member]:
    archive = unix_ar.open(file)
    if any(part.offset + 60 + part.size > os.fstat(file.fileno()).st_size for part in archive.infolist()):
        raise ValueError("it is cut short")
    [control] = _in_tar(archive, "control.tar", lambda path: path in ("control", "./control"))
    version = email.message_from_bytes(control.data).get("Version", "")
    return (member._replace(version=version) for member in _in_tar(archive, "data.tar", is_wanted))


def _in_tar(archive: Any, stem: str, is_wanted: Callable[[str], bool]) -> Iterator[Member]:
    names = [name for part in archive.infolist() if (name := part.name.decode()).startswith(stem)]
    if not names:
        raise ValueError(f"it has no {stem}")
    decompressed = _DECOMPRESSORS[Path(names[0]).suffix]
    with decompressed(archive.open(names[0])) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for entry in (entry for entry in tar if is_wanted(entry.name)):
            if entry.issym() or entry.islnk():
                yield Member(entry.name, "", link=entry.linkname)
            elif content := tar.extractfile(entry):
                yield Member(entry.name, "", content.read())
        stream.read()  # to the checksum


def _of_rpm(file: IO[bytes], is_wanted: Callable[[str], bool]) -> Iterator[Member]:
    if file.read(4) != b"\xed\xab\xee\xdb":
        raise ValueError("it does not begin as one")
    file.seek(0)
    archive = rpmfile.open(fileobj=file)
    headers = archive.headers
    # A zstd payload that is cut short or changed decompresses without an error.
    if headers.get("payloaddigestalgo") == _SHA256:
        file.seek(archive.data_offset)
        if hashlib.sha256(file.read()).hexdigest().encode() not in headers["payloaddigest"]:
            raise ValueError("it is cut short, or its checksum is wrong")
    version = (headers["version"] + b"-" + headers["release"]).decode()
    for entry in (entry for entry in archive.getmembers() if is_wanted(entry.name)):
        data = archive.extractfile(entry).read()
        yield (
            Member(entry.name, version, link=os.fsdecode(data))
            if entry.issymlink
            else Member(entry.name, version, data)
        )
