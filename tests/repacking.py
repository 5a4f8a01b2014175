"""Writes .deb and .rpm files. `files` maps each path to its bytes, or to a link's target as text."""

import gzip
import hashlib
import io
import lzma
import struct
import tarfile

import zstandard

COMPRESSORS = {
    "gzip": ("gz", lambda data: gzip.compress(data, 1)),
    "xz": ("xz", lambda data: lzma.compress(data, preset=0)),
    "zstd": ("zst", zstandard.compress),
}


def deb(path, files, version="1-1", compression="zstd"):
    end, compress = COMPRESSORS[compression]
    control = {"./control": f"Version: {version}\n".encode(), "./postinst": f"#!/bin/sh\n: >'{path}.ran'\n".encode()}
    parts = {
        "debian-binary": b"2.0\n",
        f"control.tar.{end}": compress(_tar(control)),
        f"data.tar.{end}": compress(_tar(files)),
    }
    members = (
        f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode() + _padded(data, 2)
        for name, data in parts.items()
    )
    _write(path, b"!<arch>\n" + b"".join(members))


def rpm(path, files, version="1-1", compression="zstd"):
    payload = COMPRESSORS[compression][1](b"".join(_cpio(*each) for each in (*files.items(), ("TRAILER!!!", b""))))
    number, release = version.split("-")
    digest = [hashlib.sha256(payload).hexdigest()]
    tags = {5093: 8, 1001: number, 1002: release, 1125: compression, 5092: digest}
    _write(path, b"\xed\xab\xee\xdb\x03".ljust(96, b"\0") + _header({}) + _header(tags) + payload)


def _tar(files):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def _cpio(name, content):
    mode, data = (0o120777, content.encode()) if isinstance(content, str) else (0o100755, content)
    fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    return _padded(f"070701{''.join(f'{each:08x}' for each in fields)}{name}\0".encode(), 4) + _padded(data, 4)


def _header(tags):
    index = store = b""
    for tag, value in tags.items():
        index += struct.pack("!4i", tag, {int: 4, str: 6, list: 8}[type(value)], len(store), 1)
        store += struct.pack("!i", value) if isinstance(value, int) else "".join(value).encode() + b"\0"
    return b"\x8e\xad\xe8\x01" + struct.pack("!3i", 0, len(tags), len(store)) + index + store


def _padded(data, size):
    return data + b"\0" * (-len(data) % size)


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
