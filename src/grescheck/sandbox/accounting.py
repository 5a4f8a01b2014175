"""A private MariaDB and slurmdbd. Both listen only on the sandbox's own network."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.cluster import GpuLimit
from grescheck.sandbox.configuration import DATABASE_PORT, SLURMDBD_PORT, Configuration
from grescheck.sandbox.isolation import Isolation
from grescheck.sandbox.waiting import wait_for_start
from grescheck.slurm.client import Client, user_name
from grescheck.slurm.control import change_accounting

DEFAULT_ACCOUNT = "everyone"
HOLDERS_QOS = "grescheck_holders"  # so that the holder jobs use up none of the layout's limits


def start_database(isolation: Isolation, mariadbd: Path, environment: Mapping[str, str]) -> None:
    folder = isolation.folder / "accounting"
    (folder / "data").mkdir(parents=True)
    (folder / "init.sql").write_text(_procedures_table(mariadbd))
    # Without grant tables there is little to install. The network keeps others out, and the data is thrown away.
    options = {
        "datadir": folder / "data",
        "tmpdir": folder,
        "init-file": folder / "init.sql",
        "socket": folder / "mariadb.socket",
        "log-error": folder / "mariadb.log",
        "user": user_name(),
        "bind-address": "127.0.0.1",
        "port": DATABASE_PORT,
        "innodb-flush-log-at-trx-commit": 0,
        "innodb-lock-wait-timeout": 10,  # so that a slurmdbd that waits for itself soon ends, and starts again
        "innodb-log-file-size": "16M",
        "innodb-file-per-table": 0,
        "innodb-use-native-aio": 0,
    }
    flags = ["--no-defaults", "--skip-grant-tables", "--debug-no-sync"]
    command = [str(mariadbd), *flags, *(f"--{name}={value}" for name, value in options.items())]
    isolation.start_daemons(f"{shlex.join(command)} &", environment)
    wait_for_start((folder / "mariadb.socket").exists, "database", folder)


def _procedures_table(mariadbd: Path) -> str:
    """Associations inherit through a stored procedure. MariaDB ships the definition of the table that holds it."""
    for script in sorted(mariadbd.resolve().parent.parent.glob("share/m*/m*_system_tables.sql")):
        if statement := re.search(
            r"^CREATE TABLE IF NOT EXISTS proc .*", script.read_text(errors="replace"), re.MULTILINE
        ):
            return f"CREATE DATABASE IF NOT EXISTS mysql;\nUSE mysql;\n{statement[0]}\n"
    raise UsageError(f"cannot find the system tables of {mariadbd}; install MariaDB's server package")


def start_slurmdbd(isolation: Isolation, configuration: Configuration, munge_socket: Path, client: Client) -> None:
    if "slurmdbd" not in configuration.installation.programs:
        raise UsageError("this layout has accounting, and the chosen Slurm has no slurmdbd; install it or use --slurm")
    folder = isolation.folder / "accounting"
    settings = {
        "AuthType": "auth/munge",
        "AuthInfo": f"socket={munge_socket}",
        "DbdHost": "localhost",
        "DbdPort": SLURMDBD_PORT,
        "SlurmUser": user_name(),
        "PidFile": folder / "slurmdbd.pid",
        "LogFile": folder / "slurmdbd.log",
        "StorageType": "accounting_storage/mysql",
        "StorageHost": "127.0.0.1",
        "StoragePort": DATABASE_PORT,
        "StorageUser": "slurm",
        **({"PluginDir": configuration.plugins} if configuration.plugins else {}),
    }
    file = configuration.folder / "slurmdbd.conf"
    file.touch(mode=0o600)
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    # Newer MariaDB clients otherwise insist on TLS.
    environment = client.variables({"MARIADB_TLS_DISABLE_PEER_VERIFICATION": "1"})
    # When a controller restarts, 24.11's can wait for the row that the old connection still locks, and then dies.
    # The controllers wait for it, so it starts again unless we ended it.
    start = f"{configuration.programs}/slurmdbd -D && break"
    isolation.start_daemons(f"for _ in $(seq 12); do {start}; case $? in 137|143) break ;; esac; done &", environment)
    wait_for_start(lambda: not client.run("sacctmgr", "show", "cluster").returncode, "slurmdbd", folder)


def add_cluster(configuration: Configuration, client: Client) -> None:
    """Before slurmctld starts: the cluster, whose QOS every association inherits, and the user."""
    name = configuration.cluster_name
    qos = [*(each.name for each in configuration.layout.qos if each.name != "normal"), HOLDERS_QOS]
    if configuration.copy == 0:  # a QOS belongs to the whole database
        change_accounting(client, "add", "qos", ",".join(qos))
    change_accounting(client, "add", "cluster", name, "DefaultQOS=normal", f"QOS={','.join(['normal', *qos])}")
    if user_name() != "root":  # who has an account already
        _add_user(configuration, client, DEFAULT_ACCOUNT)


def add_limits(configuration: Configuration, client: Client) -> None:
    """After slurmctld has started, since only then does the database know gres/gpu."""
    for qos in configuration.layout.qos if configuration.copy == 0 else ():
        if limits := _limits(qos, "MaxTRESPerJob", "MaxTRESPerUser"):
            change_accounting(client, "modify", "qos", qos.name, "set", *limits)
    for account in configuration.layout.accounts:
        if account.name not in ("root", DEFAULT_ACCOUNT):
            _add_user(configuration, client, account.name, *_limits(account, "MaxTRESPerJob", "GrpTRES"))


def _add_user(configuration: Configuration, client: Client, account: str, *limits: str) -> None:
    cluster = f"cluster={configuration.cluster_name}"
    change_accounting(client, "add", "account", account, cluster)
    change_accounting(client, "add", "user", user_name(), f"account={account}", cluster, *limits)


def _limits(limit: GpuLimit, per_job: str, at_once: str) -> list[str]:
    counts = {
        per_job: {"gpu": limit.max_gpus_per_job, "mps": limit.max_mps_per_job},
        at_once: {"gpu": limit.max_gpus_at_once},
    }
    return [
        f"{name}={','.join(f'gres/{gres}={count}' for gres, count in most.items() if count)}"
        for name, most in counts.items()
        if any(most.values())
    ]
