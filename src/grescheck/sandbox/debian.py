"""Downloads Debian's packages without root, and unpacks them so that they run from a folder."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.release import Release
from grescheck.sandbox.cache import cache_folder, filled, progress

SUITES = {"20.11": "bullseye", "22.05": "bookworm", "24.11": "trixie", "26.05": "forky"}

_DEBIAN_SUITE_NAMES = {*SUITES.values(), "oldoldstable", "oldstable", "stable", "testing", "unstable", "sid"}
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# The host's hooks act on the host's own lists and cache.
_NO_HOOKS = "".join(f"#clear APT::Update::{hook};\n" for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))
_WHAT_TO_INSTALL = (
    "Install Slurm's daemons, its client commands and munge (slurmctld, slurmd, srun, munged), "
    "or name a build or a folder of packages with --slurm."
)


def host_release() -> str:
    """The Slurm release of this machine's own Debian suite, or else that of Debian 13."""
    try:
        described = Path("/etc/os-release").read_text()
    except OSError:
        described = ""
    return next((release for release, suite in SUITES.items() if f"VERSION_CODENAME={suite}" in described), "24.11")


def unpacked(
    name: str, suite: str, packages: Sequence[str], slurm_release: str | None = None, also: Sequence[str] = ()
) -> Path:
    """The cached root that holds these packages and all that they need. A new root `also` gets those others."""

    def fill(root: Path) -> None:
        archives = download(name, suite, [*packages, *also, "patchelf"], root / "apt", slurm_release)
        progress(f"{name}: unpacking {len(archives)} packages")
        for archive in archives:
            _run(f"cannot unpack {archive.name}", "dpkg-deb", "--extract", str(archive), str(root))
        _tie_to_own_libraries(root)
        shutil.rmtree(root / "apt")

    return filled(name, " ".join(packages), fill)


def download(name: str, suite: str, packages: Sequence[str], apt: Path, slurm_release: str | None = None) -> list[Path]:
    """These packages and all that they need, as files under the new folder `apt`."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise UsageError(f"cannot fetch {name}: this machine has no apt-get. {_WHAT_TO_INSTALL}")
    options = _private_apt(apt, suite)
    progress(f"{name}: reading the package list of Debian {suite} (once; kept in {cache_folder()})")
    _run(f"Debian {suite} cannot be read, or is gone from the mirror", "apt-get", *options, "update", "--error-on=any")
    if slurm_release:
        _check_release(options, suite, slurm_release)
    progress(f"{name}: downloading")
    install = ("install", "--yes", "--download-only", "--no-install-recommends", *packages)
    _run(f"cannot download {name}", "apt-get", *options, *install)
    return sorted((apt / "cache/archives").glob("*.deb"))


def _private_apt(folder: Path, suite: str) -> list[str]:
    """Options that give apt its own lists, cache and an empty system, but keep the host's proxy and keys."""
    for name in ("lists/partial", "cache/archives/partial", "empty"):
        (folder / name).mkdir(parents=True)
    signed_by = f"[signed-by={_KEYRING}] " if _KEYRING.exists() else ""
    (folder / "sources.list").write_text(f"deb {signed_by}{_mirror()} {suite} main\n")
    (folder / "status").touch()
    (folder / "apt.conf").write_text(_NO_HOOKS)
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": folder / "empty",
        "Dir::Etc::Preferences": folder / "status",
        "Dir::Etc::PreferencesParts": folder / "empty",
        "Dir::State": folder,
        "Dir::State::Lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder / "cache",
        "Dir::Log": folder,
        "Debug::NoLocking": 1,
        "APT::Default-Release": "",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    return ["-c", str(folder / "apt.conf"), *(f"-o{name}={value}" for name, value in settings.items())]


def _mirror() -> str:
    if named := os.environ.get("GRESCHECK_DEBIAN_MIRROR"):
        if not re.fullmatch(r"[\w+]+:\S+", named):
            raise UsageError(f"GRESCHECK_DEBIAN_MIRROR is not a URL: {named!r}")
        return named
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    sources = _run("cannot list apt's sources", "apt-get", "indextargets", "--no-release-info", "--format", fields)
    mirrors = [
        words[2]
        for words in map(str.split, sources.splitlines())
        if len(words) == 3 and words[0] in _DEBIAN_SUITE_NAMES and words[1] == "main"
    ]
    if not mirrors:
        raise UsageError(f"apt has no Debian mirror here; name one in GRESCHECK_DEBIAN_MIRROR. Or: {_WHAT_TO_INSTALL}")
    # Third-party sources borrow Debian's suite names.
    return max(mirrors, key=lambda url: url.rstrip("/").endswith("/debian"))


def _check_release(options: list[str], suite: str, wanted: str) -> None:
    """A suite that is still in development moves on to newer releases."""
    policy = _run("cannot look up slurmctld", "apt-cache", *options, "policy", "slurmctld")
    offered = re.search(r"Candidate: (?:\d+:)?(\d\S+)", policy)
    if not offered or str(Release.parse(offered[1])) != wanted:
        has = f"has Slurm {offered[1]}" if offered else "has no Slurm"
        raise UsageError(f"Debian no longer has Slurm {wanted}: {suite} {has}. Build it, and use --slurm PREFIX.")


def _tie_to_own_libraries(root: Path) -> None:
    """Points each program at the root's own loader and libraries, so that it needs no chroot and no variables."""
    loader = next(path for path in sorted(root.glob("**/lib/*-linux-*/ld*.so.[0-9]")) if path.exists())
    folders = [folder for folder in (root / lib / loader.parent.name for lib in ("lib", "usr/lib")) if folder.is_dir()]
    plugins = folders[-1] / "slurm-wlm"
    libraries = ":".join(map(str, (*folders, plugins)))
    for link in (path for folder in folders for path in folder.iterdir() if path.is_symlink()):
        if (target := os.readlink(link)).startswith("/"):
            link.unlink()
            link.symlink_to(root / target.lstrip("/"))
    patchelf = (str(loader), "--library-path", libraries, str(root / "usr/bin/patchelf"))
    programs = [
        path
        for pattern in ("usr/bin/s*", "usr/sbin/slurm*", "usr/sbin/munged", "usr/sbin/mariadbd")
        for path in root.glob(pattern)
        if _is_elf(path)
    ]
    for program in programs:
        _run(f"cannot prepare {program}", *patchelf, "--set-interpreter", str(loader), str(program))
    # A plugin's own search path would hide the program's.
    for file in (*programs, *filter(_is_elf, plugins.glob("*.so"))):
        _run(f"cannot prepare {file}", *patchelf, "--remove-rpath", str(file))
    for program in programs:
        _run(f"cannot prepare {program}", *patchelf, "--force-rpath", "--set-rpath", libraries, str(program))


def _is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _run(problem: str, *command: str) -> str:
    environment = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"{problem}:\n{done.stderr.strip()}\n{_WHAT_TO_INSTALL}")
    return done.stdout
