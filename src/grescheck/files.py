"""Reading users' files, writing ours, and finding those that ship with grescheck."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from grescheck.errors import UsageError

MAX_TEXT_BYTES = 4 * 1024 * 1024
COMPARISON_FORMS = {"text": "txt", "markdown": "md", "json": "json", "html": "html"}  # with their extensions


def suite_folder() -> Path:
    """The folder that holds slurm_tests/, config/ and fixtures/: inside the package, or the checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "suite"
    return installed if (installed / "slurm_tests").is_dir() else package.parent.parent


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    """A text file as people save it: UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if len(data) > limit:
        raise UsageError(f"{path}: larger than the limit of {limit // 2**20} MiB")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, data: bytes) -> None:
    """Readers find the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
