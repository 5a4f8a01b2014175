"""Finds the Slurm that a sandbox runs: the host's, a site's own build or packages, or one of Debian's."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from grescheck.errors import NotApplicable, UsageError
from grescheck.model.release import Release
from grescheck.sandbox import debian

_NEEDED = ("slurmctld", "slurmd", "slurmstepd", "srun", "sbatch", "salloc", "scontrol", "squeue", "scancel")
_FOR_ACCOUNTING = ("slurmdbd", "sacct", "sacctmgr")
_OPTIONAL = (*_FOR_ACCOUNTING, "sattach", "sdiag", "sinfo", "sprio", "sshare", "sstat", "munged", "slurmrestd")
_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurmdbd", "munge")
_FOR_REST = ("slurmrestd", "slurm-wlm-basic-plugins")


@dataclass(frozen=True)
class Installation:
    programs: dict[str, Path]
    version: str
    plugins: Path | None = None  # None where the build knows its own
    multiple_slurmd: bool = False  # unless this is certain, each node gets a munged of its own
    is_debians: bool = False  # from the cache

    @property
    def release(self) -> Release:
        return Release.parse(self.version)


def check_choice(choice: str | None) -> None:
    """Refuses a bad --slurm at once, before anything is fetched."""
    if choice is None or choice in debian.SUITES or Path(choice).is_dir():
        return
    kind = "is not a release that Debian has" if re.fullmatch(r"[\d.]+", choice) else "is not a folder"
    own = "the prefix of your own build, or the folder that holds your packages"
    raise UsageError(f"--slurm {choice} {kind}; choose {', '.join(debian.SUITES)}, {own}")


def find_installation(choice: str | None, with_accounting: bool = False) -> Installation:
    """Without a choice, the host's Slurm if it has every daemon that is needed, and else Debian's."""
    check_choice(choice)
    if choice in debian.SUITES:
        return _from_debian(choice)
    needed = (*_NEEDED, *_FOR_ACCOUNTING) if with_accounting else _NEEDED
    folders = [Path(choice).absolute() / name for name in ("bin", "sbin")] if choice else _host_folders()
    programs, plugins = _programs_in(folders), None
    if choice and not ("slurmd" in programs and _runs_where_it_is(Path(choice), programs["slurmd"])):
        from grescheck.sandbox import packages  # whose libraries are slow to load

        try:
            root = packages.prepared(Path(choice).absolute(), (*_NEEDED, *_OPTIONAL), needed)
        except UsageError as error:
            raise UsageError(f"--slurm {choice}: {error}") from error
        programs, plugins = _programs_in([root / "bin"]), root / "plugins"
    if missing := [name for name in needed if name not in programs]:
        if choice:
            raise UsageError(f"--slurm {choice}: its bin/ and sbin/ lack {', '.join(missing)}")
        return _from_debian(debian.host_release())
    if "munged" not in programs:
        programs["munged"] = host_or_debian_program("munged", "munge")
    return Installation(programs, _version(programs), plugins)


def find_slurmrestd(installation: Installation) -> tuple[Path, Path | None]:
    """With its plugins, where those are not the installation's."""
    if "slurmrestd" in installation.programs:
        return installation.programs["slurmrestd"], None
    if not installation.is_debians:
        raise NotApplicable(f"this build of Slurm {installation.version} has no slurmrestd")
    # An earlier grescheck filled the cache without it. Other runs may be using that root, so it stays as it is.
    release = str(installation.release)
    try:
        root = debian.unpacked(f"slurmrestd-{release}", debian.SUITES[release], _FOR_REST, release)
    except UsageError as error:
        why = str(error).splitlines()[0].rstrip(":")
        raise NotApplicable(f"the cache has no slurmrestd, and it cannot be fetched: {why}") from error
    return root / "usr/sbin/slurmrestd", _debians_plugins(root)


def host_or_debian_program(name: str, package: str) -> Path:
    if found := shutil.which(name, path=os.pathsep.join(map(str, _host_folders()))):
        return Path(found)
    return debian.unpacked(package, debian.SUITES[debian.host_release()], [package]) / "usr/sbin" / name


def _from_debian(release: str) -> Installation:
    root = debian.unpacked(f"slurm-{release}", debian.SUITES[release], _PACKAGES, release, also=["slurmrestd"])
    programs = _programs_in([root / "usr/bin", root / "usr/sbin"])
    return Installation(programs, _version(programs), _debians_plugins(root), multiple_slurmd=True, is_debians=True)


def _debians_plugins(root: Path) -> Path:
    return next(root.glob("usr/lib/*/slurm-wlm"))


def _runs_where_it_is(prefix: Path, slurmd: Path) -> bool:
    """A build that was unpacked or moved would load the plugins of whichever Slurm is where it was built for."""
    found = [*prefix.glob("lib*/slurm*/select_cons_tres.so"), *prefix.glob("lib*/*/slurm*/select_cons_tres.so")]
    if not found:  # it was built to keep them elsewhere
        return True
    try:
        code = next(found[0].parent.glob("libslurmfull.so"), slurmd).read_bytes()
        is_a_wrapper = slurmd.read_bytes().startswith(b"#!")
    except OSError:  # a program need not be readable to run
        return True
    built_for = {os.path.realpath(path) for path in re.findall(rb"/[^\0]*/slurm[\w-]*(?=\0)", code)}
    return is_a_wrapper or any(bytes(file.parent.resolve()) in built_for for file in found)


def _host_folders() -> list[Path]:
    return [Path(folder).absolute() for folder in (*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin")]


def _programs_in(folders: Iterable[Path]) -> dict[str, Path]:
    programs: dict[str, Path] = {}
    for folder in folders:
        for name in (*_NEEDED, *_OPTIONAL):
            # Older Debian packages name the daemons slurmd-wlm and so on.
            for path in (folder / f"{name}-wlm", folder / name):
                if os.access(path, os.X_OK):
                    programs.setdefault(name, path)
    return programs


def _version(programs: dict[str, Path]) -> str:
    try:
        done = subprocess.run([programs["slurmd"], "-V"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise UsageError(f"{programs['slurmd']} does not run: {error.strerror}") from error
    match = re.search(r"\d\d\.\d\d\.\S+", done.stdout)
    if not match:
        raise UsageError(f"{programs['slurmd']} does not run: {(done.stderr or done.stdout).strip()}")
    return match[0]
