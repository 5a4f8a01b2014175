"""Makes a site's own packages, or their unpacked tree, run from the cache.

A root there has bin/, plugins/ and lib/, with plain files only.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.plural import counted
from grescheck.sandbox import elf
from grescheck.sandbox.cache import filled, progress
from grescheck.sandbox.contents import Contents, File

_LAYOUT = "2"  # of a root; raise it when this module fills one differently
_SELECT = "select_cons_tres.so"
_ALWAYS_LOADED = (_SELECT, "auth_munge.so", "cred_munge.so", "gres_gpu.so", "sched_backfill.so")
_FOR_ACCOUNTING = ("accounting_storage_slurmdbd.so", "accounting_storage_mysql.so")
_LOADED_BY_SOME_LAYOUTS = ("job_submit_lua.so", "serializer_json.so", "cgroup_v?.so", "task_*.so", "gpu_nvidia.so")
_OPENED_BY_LIBC = ("libnss_", "libgcc_s.")


def prepared(folder: Path, programs: Collection[str], needed: Collection[str]) -> Path:
    """A root with those of `programs` that the folder has. Each that is `needed` is there, and can load."""
    contents = Contents(folder, programs)
    root = filled(f"packages-{contents.fingerprint()}", _LAYOUT, lambda root: _fill(root, contents, programs))
    plugins = (*_ALWAYS_LOADED, *(_FOR_ACCOUNTING if "slurmdbd" in needed else ()))
    files = [*(root / "bin" / name for name in needed), *(root / "plugins" / name for name in plugins)]
    if absent := [file.name for file in files if not file.exists()]:
        raise UsageError(f"it lacks {', '.join(absent)}; add what holds them{(root / 'passed-over').read_text()}")
    # The host's libraries can change, so this is asked at each start.
    if lacking := _lacking(root, [*files, *root.glob("bin/munged")]):
        advice = "Put the packages that hold them in the folder, or install them."
        raise UsageError("\n".join(["libraries are missing:", *(f"  {line}" for line in lacking), advice]))
    for line in _lacking(root, (file for name in _LOADED_BY_SOME_LAYOUTS for file in root.glob(f"plugins/{name}"))):
        progress(f"{folder}: a library is missing, so whatever uses this plugin will fail: {line}")
    return root


def _fill(root: Path, contents: Contents, programs: Collection[str]) -> None:
    for name in ("bin", "plugins", "lib"):
        (root / name).mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        if contents.packages:
            progress(f"unpacking {counted(len(contents.packages), 'package')} (once; kept in {root})")
        contents.read_packages(Path(scratch))
        # Beside Slurm's packages, loose files are what their build left behind.
        if not contents.named("slurmd"):
            contents.read_tree()
        foreign = list(dict.fromkeys(contents.foreign))
        passed_over = f". Not built for {os.uname().machine}: {', '.join(foreign[:5])}" if foreign else ""
        slurm = [file for name in (*programs, _SELECT) if name != "munged" for file in contents.named(name)]
        if not slurm:
            raise UsageError(f"it has no Slurm: no slurmd in a .deb or .rpm file, or in a sub-folder{passed_over}")
        _require_one_version([*slurm, *(file for name in _FOR_ACCOUNTING for file in contents.named(name))])
        (root / "passed-over").write_text(passed_over, errors="replace")
        plugins = [name for file in contents.named(_SELECT) for name in contents.names_in(file.path.parent.name)]
        _copy(contents, programs, root / "bin")
        _copy(contents, (name for name in plugins if not name.startswith("lib")), root / "plugins")
        _tie_to_libraries(root, contents)


def _require_one_version(files: Sequence[File]) -> None:
    by_version = {file.version: file for file in files if file.package}
    if len(by_version) > 1:
        found = " and ".join(f"{version} ({file})" for version, file in sorted(by_version.items()))
        raise UsageError(f"it has more than one version of Slurm: {found}. Give each a folder of its own")


def _copy(contents: Contents, names: Iterable[str], folder: Path) -> list[Path]:
    """Copies those that exist and are not there yet, and returns the copies."""
    copies = []
    for name in names:
        # A needed library can be named by a path, which no file of the contents is.
        files = sorted(contents.named(name), key=lambda file: len(file.path.parts))
        if not files or (folder / name).exists():
            continue
        first = files[0]
        for other in files[1:]:
            # One package may hold a library for each generation of processors, the plainest nearest to the top.
            is_variant = folder.name == "lib" and other.package == first.package and "slurm" not in name
            if not is_variant and not filecmp.cmp(str(first.source), str(other.source), shallow=False):
                raise UsageError(f"it has two different {name}, in {first} and in {other}. Keep one")
        copies.append(Path(shutil.copyfile(str(first.source), folder / name)))
        copies[-1].chmod(0o755)
    return copies


def _tie_to_libraries(root: Path, contents: Contents) -> None:
    """What the folder supplies comes first, and the host supplies the rest."""
    libraries, programs, plugins = root / "lib", list(root.glob("bin/*")), list(root.glob("plugins/*"))
    waiting = [*programs, *plugins]
    if contents.named("libc.so.6"):
        waiting += _copy(contents, (name for name in contents.names() if name.startswith(_OPENED_BY_LIBC)), libraries)
    while waiting:
        waiting += _copy(contents, elf.needed(waiting.pop()), libraries)
    for file in (*programs, *plugins, *filter(elf.search_path, libraries.iterdir())):
        elf.search_first(file, libraries)
    for program in programs:
        # A C library runs only with the loader of its own package.
        if (loader := libraries / elf.loader(program).name).exists():
            elf.set_loader(program, loader)


def _lacking(root: Path, files: Iterable[Path]) -> list[str]:
    loader, users = elf.loader(root / "bin/slurmd"), defaultdict(list)
    for file in files:
        for library in elf.missing(file, loader, root / "lib"):
            users[library].append(file.name)
    return [f"{library}, needed by {', '.join(names)}" for library, names in sorted(users.items())]
