"""The options of srun, sbatch and salloc, and how their getopt splits a command line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grescheck.errors import UsageError
from grescheck.model.release import Release
from grescheck.model.states import Launcher


def _table(entries: str) -> dict[str, str]:
    """`=` marks an option that takes a value, `?` one that may."""
    return {entry.rstrip("=?"): entry[len(entry.rstrip("=?")) :] for entry in entries.split()}


_MODELLED = _table("""account= array= constraint= cpus-per-gpu= cpus-per-task= exact exclude= exclusive? gpu-bind=
    gpu-freq= gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= het-group= hint= mem= mem-per-cpu=
    mem-per-gpu= nodelist= nodes= ntasks= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket=
    overcommit overlap? partition= qos= reservation= sockets-per-node= threads-per-core= time= time-min= tres-bind=
    tres-per-task=""")
NEUTRAL = _table("""acctg-freq= bell comment= cpu-bind= cpu-freq= extra= ignore-pbs kill-on-invalid-dep= mem-bind= mpi=
    msg-timeout= nice? no-bell no-kill? priority= profile= propagate? verbose wait-all-nodes= wckey=""")
# Those of the pyxis plugin, which no sandbox loads.
OF_A_PLUGIN = _table("""container-entrypoint container-entrypoint-log container-env= container-image=
    container-mount-home container-mounts= container-name= container-readonly container-remap-root container-save=
    container-workdir= container-writable no-container-entrypoint no-container-mount-home no-container-remap-root""")
# These would run the user's programs, touch their files, delay the probe or act on the cluster.
WITHHELD = OF_A_PLUGIN | _table("""async autocomplete= bb= bbf= bcast? bcast-exclude= begin= chdir= clusters= compress?
    container= container-id= container-type= context= deadline= debugger-test delay-boot= dependency= disable-status
    epilog= error= export= export-file= external external-launcher? get-user-env? gid= help hold ignore-signals=
    immediate? input= interactive job-name= jobid= kill-command? kill-on-bad-exit? label mail-type= mail-user=
    mem-update= multi-prog no-allocate no-requeue no-shell open-mode= output= parsable preserve-env prolog= pty? quiet
    quit-on-interrupt reboot requeue? send-libs? signal= slurmd-debug= task-epilog= task-prolog= test-only uid=
    unbuffered usage version wait wait-for-children wrap= x11?""")
# A sandbox may lack the MPI plugin, and none of these changes what a step gets.
WITHHELD_FROM_STEPS = {*WITHHELD, "mpi", "time", "time-min", "verbose", "comment"}
_UNMODELLED = _table("""accel-bind= batch= cluster-constraint= consolidate-segments contiguous core-spec=
    cores-per-socket= distribution= extra-node-info= licenses= mcs-label= mincpus= network= nodefile= ntasks-per-tres=
    oom-kill-step? oversubscribe power= prefer= relative= resources= resv-ports? segment= spread-job spread-segments
    stepmgr switches= thread-spec= threads= tmp= treewidth= use-min-nodes whole""")
_ALIASES = {
    "tasks-per-node": "ntasks-per-node",
    "cluster": "clusters",
    "cpu_bind": "cpu-bind",
    "pack-group": "het-group",
}
_ARITY = _MODELLED | NEUTRAL | WITHHELD | _UNMODELLED | dict.fromkeys(_ALIASES, "=")
_SHORT = dict(
    pair.split(":")
    for pair in """A:account B:extra-node-info C:constraint D:chdir E:preserve-env F:nodefile G:gpus H:hold I:immediate
    J:job-name K:kill-on-bad-exit L:licenses M:clusters N:nodes O:overcommit Q:quiet S:core-spec T:threads V:version
    W:wait X:disable-status Z:no-allocate a:array b:begin c:cpus-per-task d:dependency e:error h:help i:input k:no-kill
    l:label m:distribution n:ntasks o:output p:partition q:qos r:relative s:oversubscribe t:time u:unbuffered
    v:verbose w:nodelist x:exclude""".split()
)

# What follows decides what an abbreviation stands for.
_ONLY_SRUN = """accel-bind async bcast bcast-exclude compress cpu-bind cpu_bind debugger-test disable-status epilog
    exact external-launcher het-group ignore-signals interactive jobid kill-on-bad-exit label mpi msg-timeout
    multi-prog no-allocate overlap pack-group preserve-env prolog pty quit-on-interrupt relative send-libs slurmd-debug
    task-epilog task-prolog threads treewidth unbuffered wait-for-children whole""".split()
_ONLY_SBATCH = "array batch export-file external ignore-pbs kill-on-invalid-dep no-requeue requeue wrap".split()
_ONLY_SALLOC = "bell kill-command no-bell no-shell".split()
_LACKS = {
    Launcher.SRUN: {*_ONLY_SBATCH, *_ONLY_SALLOC, "get-user-env", "wait-all-nodes"},
    Launcher.SBATCH: {*_ONLY_SRUN, *_ONLY_SALLOC, "immediate", "x11"},
    Launcher.SALLOC: {*_ONLY_SRUN, *_ONLY_SBATCH},
}
_SINCE = {
    name: Release.parse(release)
    for release, names in {
        "21.08": "bcast-exclude container context send-libs",
        "22.05": "prefer",
        "23.02": "autocomplete container-id extra tres-per-task",
        "23.11": "external-launcher treewidth tres-bind",
        "24.05": "segment stepmgr",
        "24.11": "oom-kill-step",
        "25.05": "external wait-for-children",
        "25.11": "consolidate-segments resources spread-segments",
        "26.05": "async container-type ignore-signals mem-update",
    }.items()
    for name in names.split()
}


class BadOption(UsageError):
    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position  # of the word


class Option(NamedTuple):
    name: str  # in full
    value: str | None
    position: int = 0  # of its first word

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


@dataclass(frozen=True)
class Getopt:
    """Without a launcher or a release, it knows the options of all."""

    launcher: Launcher | None = None
    release: Release | None = None

    def has(self, name: str) -> bool:
        is_too_new = self.release and name in _SINCE and self.release < _SINCE[name]
        return name in _ARITY and not is_too_new and not (self.launcher and name in _LACKS[self.launcher])

    def options(self, words: Sequence[str]) -> list[Option]:
        """For words that must all be options."""
        options, end = self.leading_options(words)
        if end < len(words):
            raise BadOption(f"{words[end]!r} is not a Slurm option; give options only, and no program", end)
        return options

    def leading_options(self, words: Sequence[str]) -> tuple[list[Option], int]:
        """With the position of the first word that is no option, such as srun's program."""
        options, at = [], 0
        while at < len(words) and words[at].startswith("-") and words[at] not in ("-", "--"):
            for option in self._options_in(words[at], at):
                if option.value is None and self._arity(option.name) == "=":
                    if (at := at + 1) == len(words):
                        raise BadOption(f"{words[at - 1]} needs a value", at - 1)
                    option = option._replace(value=words[at])
                options.append(option._replace(name=_ALIASES.get(option.name, option.name)))
            at += 1
        return options, at

    def _options_in(self, word: str, at: int) -> Iterator[Option]:
        if word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            yield Option(self._long_name(typed, at), value if equals else None, at)
            return
        for position, letter in enumerate(word[1:], 2):  # as in -Ov
            if letter not in _SHORT:
                raise BadOption(f"-{letter} is not a Slurm option", at)
            takes_the_rest = bool(self._arity(_SHORT[letter]))
            yield Option(_SHORT[letter], word[position:] or None if takes_the_rest else None, at)
            if takes_the_rest:
                return

    def _arity(self, name: str) -> str:
        return "=" if name == "wait" and self.launcher is Launcher.SRUN else _ARITY.get(name, "")

    def _long_name(self, typed: str, at: int) -> str:
        """An abbreviation stands for the one option that it begins. Unknown names may be a plugin's."""
        if self.has(typed):
            return typed
        candidates = [name for name in _ARITY if name.startswith(typed) and self.has(name)]
        candidates = [name for name in candidates if name not in OF_A_PLUGIN] or candidates
        if len({_ALIASES.get(name, name) for name in candidates}) > 1:
            raise BadOption(f"--{typed} is ambiguous: {', '.join('--' + name for name in sorted(candidates))}", at)
        return candidates[0] if candidates else typed
