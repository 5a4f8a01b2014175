"""Holds a sandbox's namespaces for as long as its standard input is open, then leaves nothing behind.

Run as a script with the sandbox's folder, so it imports only the standard library. Its child is process 1 of the
namespace in which all daemons run. When the owner ends, even by KILL, the pipe closes and the kernel ends them all.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import sys
import time

_NEW_MOUNT, _NEW_UTS, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x4000000, 0x10000000, 0x20000000, 0x40000000
_MS_NOSUID_NODEV_NOEXEC, _MS_REC_SLAVE = 0xE, 0x84000
_SIOCSIFFLAGS, _SIOCSIFADDR, _IFF_UP = 0x8914, 0x8916, 0x1
_PR_SET_PDEATHSIG = 1
_CLIENTS = b"sacct sacctmgr salloc sattach sbatch scancel scontrol sdiag sinfo sprio squeue srun sshare sstat".split()
_CLIENTS.append(b"slurmrestd")  # which runs like one

_libc = ctypes.CDLL(None, use_errno=True)


def main(folder: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        os.mkdir(folder, 0o700)  # here, so that it never exists without someone to remove it
    except OSError as error:
        print(f"folder {error.strerror}", flush=True)
        return
    try:
        _enter_namespaces()
        first_process = os.fork()
        if not first_process:
            _be_process_one()
        os.close(sys.stdout.fileno())
        os.waitpid(first_process, 0)
        _end_clients()
    except OSError as error:
        print(f"error {error}", flush=True)
    finally:
        _remove_cgroups(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _call(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def _enter_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    if user or _libc.unshare(_NEW_UTS | _NEW_PID | _NEW_NET):
        _call(_libc.unshare(_NEW_USER | _NEW_UTS | _NEW_PID | _NEW_NET), "creating namespaces")
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    socket.sethostname("localhost")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        # getaddrinfo resolves nothing on a host whose only address is 127.0.0.1.
        second = struct.pack("16sHH4s16x", b"lo:1", socket.AF_INET, 0, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(control, _SIOCSIFADDR, second)


def _be_process_one() -> None:
    try:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        outside_id = os.readlink("/proc/self")
        # Slurm finds a job's processes through /proc, which must therefore show this namespace.
        _call(_libc.unshare(_NEW_MOUNT), "creating a mount namespace")
        _call(_libc.mount(None, b"/", None, _MS_REC_SLAVE, None), "making mounts private")
        _call(_libc.mount(b"proc", b"/proc", b"proc", _MS_NOSUID_NODEV_NOEXEC, None), "mounting /proc")
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps orphans
        print(f"ready {outside_id}", flush=True)
        sys.stdin.read()
    except OSError as error:
        print(f"error {error}", flush=True)
    finally:
        os._exit(0)


def _end_clients() -> None:
    """They run among the host's processes, and would wait for daemons that are gone. A user's own programs stay."""
    for _ in range(50):  # a script may go on to its next step
        if not (inside := _others_on_our_network()):
            return
        for process in inside:
            with contextlib.suppress(OSError), open(f"/proc/{process}/comm", "rb") as name:
                if name.read().strip() in _CLIENTS:
                    os.kill(int(process), signal.SIGKILL)
        time.sleep(0.02)


def _others_on_our_network() -> list[str]:
    own_id, network = str(os.getpid()), os.readlink("/proc/self/ns/net")
    if os.readlink("/proc/self") != own_id:  # this /proc numbers processes otherwise than kill does
        return []
    found = []
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if process != own_id and os.readlink(f"/proc/{process}/ns/net") == network:
                found.append(process)
    return found


def _remove_cgroups(folder: str) -> None:
    """Removes the cgroups that an enforcing sandbox listed in its folder before making them."""
    try:
        with open(os.path.join(folder, "cgroups")) as listing:
            made = listing.read().splitlines()
    except FileNotFoundError:
        return
    deadline = time.monotonic() + 5
    while any(map(os.path.exists, made)) and time.monotonic() < deadline:
        for top in made:
            for path, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):  # busy until the kernel has finished with its processes
                    os.rmdir(path)
        time.sleep(0.02)


if __name__ == "__main__":
    main(sys.argv[1])
