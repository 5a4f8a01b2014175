"""A private MariaDB and slurmdbd. Both listen only on the sandbox's own network."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

from grescheck.errors import UsageError
from grescheck.model.cluster import GpuLimit
from grescheck.sandbox.configuration import DATABASE_PORT, SLURMDBD_PORT, Configuration
from grescheck.sandbox.isolation import Isolation
from grescheck.sandbox.waiting import wait_until
from grescheck.slurm.client import Client, user_name

DEFAULT_ACCOUNT = "everyone"


def start_database(isolation: Isolation, mariadbd: Path, environment: Mapping[str, str]) -> None:
    folder = isolation.folder / "accounting"
    (folder / "data").mkdir(parents=True)
    # Without grant tables there is nothing to install. The network keeps others out, and the data is thrown away.
    options = {
        "datadir": folder / "data",
        "tmpdir": folder,
        "socket": folder / "mariadb.socket",
        "log-error": folder / "mariadb.log",
        "user": user_name(),
        "bind-address": "127.0.0.1",
        "port": DATABASE_PORT,
        "innodb-flush-log-at-trx-commit": 0,
        "innodb-log-file-size": "16M",
        "innodb-file-per-table": 0,
        "innodb-use-native-aio": 0,
    }
    flags = ["--no-defaults", "--skip-grant-tables", "--debug-no-sync"]
    command = [str(mariadbd), *flags, *(f"--{name}={value}" for name, value in options.items())]
    isolation.start_daemons(f"{shlex.join(command)} &", environment)
    wait_until((folder / "mariadb.socket").exists, "database", folder)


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
        **({"PluginDir": isolation.folder / "plugins"} if configuration.installation.plugins else {}),
    }
    file = configuration.folder / "slurmdbd.conf"
    file.touch(mode=0o600)
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    isolation.start_daemons(f"{isolation.folder}/bin/slurmdbd -D &", client.variables())
    wait_until(lambda: not client.run("sacctmgr", "show", "cluster").returncode, "slurmdbd", folder)


def add_cluster(configuration: Configuration, client: Client) -> None:
    """Before slurmctld starts: the cluster, and the user in each account and QOS."""
    layout, cluster = configuration.layout, f"cluster={configuration.cluster_name}"
    _change(client, "add", "cluster", configuration.cluster_name)
    names = [qos.name for qos in layout.qos if qos.name != "normal"]
    if names and configuration.copy == 0:  # a QOS belongs to the whole database
        _change(client, "add", "qos", ",".join(names))
    for account in dict.fromkeys((DEFAULT_ACCOUNT, *(each.name for each in layout.accounts))):
        if account != "root":
            _change(client, "add", "account", account, cluster)
        default = [f"DefaultAccount={account}"] * (account == DEFAULT_ACCOUNT)
        if (account, user_name()) != ("root", "root"):
            qos = f"QOS={','.join(['normal', *names])}"
            _change(client, "add", "user", user_name(), f"account={account}", cluster, qos, *default)


def add_limits(configuration: Configuration, client: Client) -> None:
    """After slurmctld has started, since only then does the database know gres/gpu."""
    for qos in configuration.layout.qos if configuration.copy == 0 else ():
        if limits := _limits(qos, "MaxTRESPerJob", "MaxTRESPerUser"):
            _change(client, "modify", "qos", qos.name, "set", *limits)
    mine = ("modify", "user", "where", f"name={user_name()}", f"cluster={configuration.cluster_name}")
    for account in configuration.layout.accounts:
        if limits := _limits(account, "MaxTRESPerJob", "GrpTRES"):
            _change(client, *mine, f"account={account.name}", "set", *limits)


def _limits(limit: GpuLimit, per_job: str, at_once: str) -> list[str]:
    counts = {per_job: limit.max_gpus_per_job, at_once: limit.max_gpus_at_once}
    return [f"{name}=gres/gpu={count}" for name, count in counts.items() if count]


def _change(client: Client, *arguments: str) -> None:
    client.output("sacctmgr", "--immediate", *arguments)
