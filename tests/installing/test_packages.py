"""--slurm with a site's own packages: Debian's real ones, and others repacked from them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from repacking import deb, rpm
from support import ELSEWHERE, ROOT, SMALL, grescheck

from grescheck.errors import UsageError
from grescheck.sandbox import contents, debian, elf
from grescheck.sandbox.installation import find_installation

pytestmark = pytest.mark.xdist_group("packages")  # so that they are downloaded once

SLURM = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins")
ACROSS_NODES = ("--", "srun", "-N2", "--gpus-per-node=2", "printenv", "CUDA_VISIBLE_DEVICES")


def download(suite, folder):
    files = debian.download("slurm", suite, [*SLURM, "munge"], folder)
    return {file.name.partition("_")[0]: file for file in files}


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """Slurm 22.05 and all that it needs, by name."""
    return download("bookworm", tmp_path_factory.mktemp("debs") / "apt")


@pytest.fixture(scope="module")
def tree(debs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("an unpacked tree")
    for file in debs.values():
        subprocess.run(["dpkg-deb", "--extract", file, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def parts(tree):
    """The files of a few packages, parted as slurm.spec parts them, for the prefix /opt/slurm."""
    root = find_installation(str(tree)).plugins.parent

    def files(folder, *patterns):
        return {f"{folder}/{file.name}": file.read_bytes() for pattern in patterns for file in originals(pattern)}

    def originals(pattern):
        return (file for file in tree.glob(pattern) if file.is_file() and not file.is_symlink())

    libraries = {file.name for file in root.glob("lib/*") if "slurm" not in file.name and "munge" not in file.name}
    return {
        "slurm": {
            **files("./opt/slurm/bin", "usr/bin/s*"),
            **files("./opt/slurm/lib64/slurm", "usr/lib/*/slurm-wlm/*.so"),
        },
        "slurm-slurmctld": {"./opt/slurm/sbin/slurmctld": (tree / "usr/sbin/slurmctld-wlm").read_bytes()},
        "slurm-slurmd": files("./opt/slurm/sbin", "usr/sbin/slurmd-wlm", "usr/sbin/slurmstepd-wlm"),
        "munge": files("./usr/sbin", "usr/sbin/munged"),
        "munge-libs": {
            "./usr/lib64/libmunge.so.2": "/usr/lib64/libmunge.so.2.0.0",
            **files("./usr/lib64", "usr/lib/*/libmunge.so.2.*"),
        },
        "system": {
            f"./usr/lib64/{name}": next(filter(Path.is_file, tree.glob(f"**/lib/*/{name}"))).read_bytes()
            for name in libraries
        },
    }


@pytest.fixture(scope="module")
def packed(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    kinds = {"slurm-slurmctld": "gzip", "slurm-slurmd": "xz"}
    for name, files in parts.items():
        rpm(folder / f"RPMS/x86_64/{name}.rpm", files, "22.05.8-1", kinds.get(name, "zstd"))
    return folder


@pytest.fixture
def rpms(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "rpm build") / "RPMS/x86_64"


@pytest.fixture(autouse=True, scope="module")
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRESCHECK_CACHE", str(folder := tmp_path_factory.mktemp("a cache")))
        yield folder


def refusal(folder, with_accounting=False):
    with pytest.raises(UsageError) as raised:
        find_installation(str(folder), with_accounting)
    return str(raised.value)


def edited(data, tmp_path, *options):
    (file := tmp_path / "edited").write_bytes(data)
    elf._patchelf(file, *options)
    return file.read_bytes()


def for_another_processor(files):
    return {path: data[:18] + b"\x16\0" + data[20:] for path, data in files.items()}  # IBM Z


def runs_jobs(folder, tmp_path, **options):
    done = grescheck("sandbox", f"--slurm={folder}", *ACROSS_NODES, cwd=tmp_path, **options).expect(0)
    return done.output.splitlines()[-2:] == ["0,1", "0,1"]


def test_debians_packages_pass_checks(debs, tmp_path):
    (tmp_path / "site.toml").write_text(ELSEWHERE)
    done = grescheck("run", f"--slurm={debs['slurmd'].parent}", "--layout=site.toml", *SMALL, cwd=tmp_path).expect(0)
    assert set(done.verdicts().values()) == {"pass"}


def test_an_unpacked_tree_runs_and_is_not_changed(tree, tmp_path):
    before = {file: file.lstat().st_ctime_ns for file in tree.rglob("*")}
    assert runs_jobs(tree, tmp_path)
    assert before == {file: file.lstat().st_ctime_ns for file in tree.rglob("*")}


def test_a_moved_prefix_uses_its_own_plugins_and_one_in_place_is_not_copied(parts, tmp_path, cache):
    prefix = tmp_path / "opt/slurm"
    for path, data in (each for files in parts.values() for each in files.items()):
        file = tmp_path / path.replace("./usr/", "./opt/slurm/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(data) if isinstance(data, str) else (file.write_bytes(data), file.chmod(0o755))
    assert cache in find_installation(str(prefix)).plugins.parents

    # As if it had been built for this place, through a link.
    plugins = prefix / "lib64/slurm"
    (tmp_path / "current").symlink_to(prefix)
    with (plugins / "libslurmfull.so").open("ab") as library:
        library.write(b"\0%s\0" % bytes(tmp_path / "current/lib64/slurm"))
    shutil.copy(find_installation(str(tmp_path / "opt")).programs["slurmd"], prefix / "sbin/slurmd-wlm")
    in_place = find_installation(str(prefix))
    assert (in_place.plugins, in_place.programs["srun"]) == (None, prefix / "bin/srun")


def test_rpms_run_among_all_else_that_a_build_leaves(rpms, parts, tmp_path):
    top, controller = rpms.parent.parent, parts["slurm-slurmctld"]
    changed = {path: data + b"other" for path, data in controller.items()}
    rpm(top / "SRPMS/slurm-22.05.8-1.src.rpm", {"slurm.spec": b"Name: slurm"})
    rpm(rpms / "slurm-slurmctld-debuginfo-22.05.8-1.x86_64.rpm", changed)
    rpm(rpms / "symbols.rpm", {f"./usr/lib/debug/{path}": data for path, data in changed.items()})
    rpm(top / "RPMS/s390x/slurm-slurmctld.rpm", for_another_processor(controller), "24.11.5-1")
    rpm(rpms / "slurm-spank-other.rpm", {"./opt/slurm/lib64/slurm/other.so": "gres_gpu.so"}, "0.20-1")
    shutil.copy(rpms / "slurm.rpm", rpms / "slurm (copy).rpm")
    (rpms / "._slurm.rpm").write_bytes(b"a Mac's attributes")
    (top / "BUILD").mkdir()
    (top / "BUILD/slurmctld").write_bytes(*changed.values())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # no dpkg, rpm, cpio or zstd
        assert find_installation(str(top)).version == "22.05.8"
    assert runs_jobs(top, tmp_path)


def test_another_slurm_on_the_search_path_is_never_loaded(rpms, parts, tmp_path):
    (other := tmp_path / "host/lib64/slurm").mkdir(parents=True)
    (other / "libslurmfull.so").write_bytes(parts["munge-libs"]["./usr/lib64/libmunge.so.2.0.0"])
    files = {path: edited(data, tmp_path, "--set-rpath", str(other)) for path, data in parts["slurm-slurmd"].items()}
    rpm(rpms / "slurm-slurmd.rpm", files, "22.05.8-1")
    assert runs_jobs(rpms, tmp_path, env={"LD_LIBRARY_PATH": str(other)})

    rpm(rpms / "slurm.rpm", {path: data for path, data in parts["slurm"].items() if "full" not in path}, "22.05.8-1")
    assert "libslurmfull.so, needed by slurmctld, slurmd, " in refusal(rpms)


def test_a_missing_library_is_named_with_what_needs_it(rpms, parts, tmp_path, capsys):
    def needing(name, package, ending):
        [path] = (path for path in parts[package] if path.endswith(ending))
        return {path: edited(parts[package][path], tmp_path, "--add-needed", name)}

    unused = {**needing("libother.so.1", "slurm", "/mpi_pmi2.so"), **needing("liblua9.so", "slurm", "submit_lua.so")}
    rpm(rpms / "slurm.rpm", {**parts["slurm"], **unused}, "22.05.8-1")
    find_installation(str(rpms))
    said = capsys.readouterr().err
    assert ("liblua9.so, needed by job_submit_lua.so" in said, "libother" in said) == (True, False)

    rpm(rpms / "slurm.rpm", {**parts["slurm"], **needing("libmunge.so.9", "slurm", "/auth_munge.so")}, "22.05.8-1")
    rpm(rpms / "slurm-slurmctld.rpm", needing("libjwt.so.9", "slurm-slurmctld", "slurmctld"), "22.05.8-1")
    assert "\n  libjwt.so.9, needed by slurmctld\n  libmunge.so.9, needed by auth_munge.so\n" in refusal(rpms)


def test_a_build_for_a_newer_c_library_is_named(rpms, parts):
    files = {path: data.replace(b"GLIBC_2.34", b"GLIBC_9.99") for path, data in parts["slurm-slurmctld"].items()}
    rpm(rpms / "slurm-slurmctld.rpm", files, "22.05.8-1")
    assert "libc.so.6 with GLIBC_9.99, needed by slurmctld" in refusal(rpms)


def test_a_missing_package_is_named(rpms, parts):
    assert "lacks slurmdbd, accounting_storage_mysql.so;" in refusal(rpms, with_accounting=True)
    rpm(rpms / "slurm-slurmctld.rpm", for_another_processor(parts["slurm-slurmctld"]))
    assert "lacks slurmctld; " in (said := refusal(rpms))
    assert said.endswith(f"Not built for {os.uname().machine}: slurm-slurmctld.rpm")


def test_two_versions_or_two_builds_are_refused(parts, tmp_path):
    controller = parts["slurm-slurmctld"]
    deb(tmp_path / "a.deb", controller, "22.05.8-1")
    deb(tmp_path / "b.deb", parts["slurm-slurmd"], "24.11.5-1", "gzip")
    assert "more than one version of Slurm: 22.05.8-1 (a.deb) and 24.11.5-1 (b.deb)" in refusal(tmp_path)
    deb(tmp_path / "b.deb", {path: data + b"rebuilt" for path, data in controller.items()}, "22.05.8-1")
    assert "two different slurmctld, in a.deb and in b.deb" in refusal(tmp_path)


def test_a_package_that_is_replaced_is_unpacked_again(rpms, parts, capsys):
    first = find_installation(str(rpms))
    capsys.readouterr()
    assert (find_installation(str(rpms)), capsys.readouterr().err) == (first, "")
    package = rpms / "slurm-slurmctld.rpm"
    before = package.stat()
    files = {path: data.replace(b"Running as", b"Serving as") for path, data in parts["slurm-slurmctld"].items()}
    rpm(package, files, "22.05.8-1")
    os.utime(package, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert b"Serving as" in find_installation(str(rpms)).programs["slurmctld"].read_bytes()
    assert b"Serving as" not in first.programs["slurmctld"].read_bytes()  # which a sandbox may still be running


@pytest.mark.parametrize("compression", ["gzip", "xz", "zstd"])
@pytest.mark.parametrize("write", [deb, rpm])
def test_a_damaged_package_is_named_and_leaves_nothing(write, compression, parts, tmp_path, cache):
    before = set(filter(Path.is_dir, cache.iterdir()))
    write(package := tmp_path / f"munge.{write.__name__}", parts["munge"], compression=compression)
    assert "it has no Slurm" in refusal(tmp_path)
    whole = package.read_bytes()
    for damaged in (b"", b"<html>Not Found</html>", whole[:120], whole[: len(whole) // 2], whole[:-4]):
        package.write_bytes(damaged)
        assert f"{package} is damaged" in refusal(tmp_path)
    assert set(filter(Path.is_dir, cache.iterdir())) == before


@pytest.mark.parametrize("write", [deb, rpm])
def test_paths_and_links_in_a_package_lead_nowhere(write, rpms, parts, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    [code] = parts["munge"].values()
    (outside / "secret").write_bytes(code)
    files = {
        f"{outside}/slurm/absolute.so": code,
        f"{'../' * 20}{outside}/slurm/upward.so": code,
        "./usr/link.so": str(outside),
        "./usr/link.so/slurm/through.so": code,
        "./usr/lib64/slurm/overwrite.so": f"{outside}/secret",
        "./usr/lib64/slurm/./overwrite.so": code + b"other",
        "./usr/sbin/slurmdbd": f"{outside}/secret",
    }
    write(rpms / f"odd.{write.__name__}", files)
    before = {file: file.lstat().st_ctime_ns for file in tmp_path.rglob("*")}
    installation = find_installation(str(rpms))
    assert before == {file: file.lstat().st_ctime_ns for file in tmp_path.rglob("*")}
    assert "slurmdbd" not in installation.programs
    assert not any(map(Path.is_symlink, installation.plugins.parent.rglob("*")))


def test_a_folder_of_too_many_files_is_refused(tree, monkeypatch):
    monkeypatch.setattr(contents, "MAX_FILES", 100)
    assert "more than the limit of 100 files" in refusal(tree)


@pytest.mark.exhaustive
def test_an_upgrade_and_a_matrix_between_folders_of_packages(tmp_path):
    old, new = (download(suite, tmp_path / suite)["slurmd"].parent for suite in ("trixie", "forky"))
    old, new = old.rename(tmp_path / "old debs"), new.rename(tmp_path / "new debs")
    layout = ROOT / "fixtures/clusters/untyped.toml"
    done = grescheck("upgrade", f"--from={old}", f"--to={new}", f"--layout={layout}", *SMALL, cwd=tmp_path)
    assert "Upgrade in place: pass" in done.expect(0).output
    folders = [old.name, new.name]
    (tmp_path / "matrix.toml").write_text(f'releases = {folders}\n[[selections]]\nname = "s"\nkeyword = "{SMALL[1]}"\n')
    assert "2 of 2 sandbox cells passed" in grescheck("matrix", "matrix.toml", cwd=tmp_path).expect(0).output
