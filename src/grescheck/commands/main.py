"""The `grescheck` command. Each subcommand is imported only when it runs, so that --help is quick."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from grescheck import __version__, arguments, output
from grescheck.errors import ExitCode, GrescheckError
from grescheck.files import COMPARISON_FORMS
from grescheck.signals import follows_an_interrupt, interruptible

_EXIT_CODES = (
    "exit codes: 0 passed, 1 failed, 2 interrupted, 3 our own error, 4 usage, 5 nothing selected, 10 inconclusive"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(ExitCode.USAGE, f"{self.prog}: {message}; see {self.prog} --help\n")


def main(words: Sequence[str] | None = None) -> int:
    with output.guarded():
        try:
            status = _run(list(sys.argv[1:] if words is None else words))
        except SystemExit as ending:  # from argparse
            status = int(ending.code or 0)
    return ExitCode.INTERRUPTED if output.is_lost() else status


def _run(words: list[str]) -> int:
    parser = _parser()
    split = words.index("--") if "--" in words else len(words)
    options, unknown = parser.parse_known_args(words[:split])
    options.rest = words[split + 1 :] if "--" in words else None
    if options.command in ("run", "upgrade", "rehearse", "audit"):
        options.pytest = unknown + (options.rest or [])
    elif unknown or (options.rest and options.command not in ("sandbox", "check")):
        hint = " (Slurm's options go after --)" if options.command == "check" else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown or options.rest)}{hint}")
    # Starting up makes many objects and little garbage, and collecting at the usual rate takes a fifth of its time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        with interruptible():
            return int(importlib.import_module(f"grescheck.commands.{options.command}").main(options))
    except GrescheckError as error:
        print(f"grescheck: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        if not output.is_lost():
            print("grescheck: interrupted", file=sys.stderr)
        return ExitCode.INTERRUPTED
    except Exception as error:  # Python's own exit code, 1, would read as a failed check
        sys.excepthook(*sys.exc_info())
        return ExitCode.INTERRUPTED if follows_an_interrupt(error) else ExitCode.INTERNAL_ERROR


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="grescheck", description="Checks that Slurm allocates GPUs as its manual promises.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"grescheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str = _EXIT_CODES) -> arguments.Add:
        return commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        ).add_argument

    add = command("run", "run the checks", f"pytest's own options work too: -k, -m, -x, -v, --lf. {_EXIT_CODES}")
    arguments.add_run_options(add)
    add("--strict", action="store_true", help="count known defects and waivers as failures")

    add = command("sandbox", "a shell on a private Slurm cluster with fake GPUs, or one command after --", "")
    arguments.add_sandbox_options(add)
    add("--slurmrestd", action="store_true", help="also start slurmrestd, on the socket in $GRESCHECK_REST_SOCKET")

    add = command("check", "judge one request: a batch script, or Slurm's options after --")
    add("script", nargs="?", help="a batch script; its directives and srun lines are judged, and its body never runs")
    add("--launcher", choices=("srun", "sbatch", "salloc", "slurmrestd"), help="default: srun, or sbatch for a script")
    arguments.add_target_options(add)
    arguments.add_job_options(add)

    add = command("inventory", "print a site file that describes the cluster")
    arguments.add_target_options(add)
    add(
        "--gpus-from",
        metavar="RUN",
        help="add each GPU's UUID and PCI address, from the results folder of a run with a sweep",
    )

    add = command("compare", "sort the checks of two runs by what changed")
    add("old", help="a results folder, or its run.json")
    add("new", help="the same, for the later run")
    add("--format", choices=list(COMPARISON_FORMS), default="text", help="default: text")

    add = command(
        "upgrade",
        "rehearse an upgrade in the sandbox",
        f"-k and -m narrow the checks, and --checks adds your own. {_EXIT_CODES}",
    )
    add("--from", dest="old", required=True, metavar="RELEASE|FOLDER", help="the Slurm that runs today")
    add("--to", dest="new", required=True, metavar="RELEASE|FOLDER", help="the Slurm to move to")
    add("--layout", metavar="NAME|FILE", help="a shipped layout, or the site file or slurm.conf to build a twin of")
    arguments.add_rehearsal_options(add)

    add = command(
        "rehearse",
        "compare two configurations in the sandbox, and say whose jobs get something different",
        f"-k and -m narrow the checks, and --checks adds your own. {_EXIT_CODES}",
    )
    add("old", metavar="OLD", help="today's configuration: a slurm.conf, its folder, a site file or a shipped layout")
    add("new", metavar="NEW", help="the same, after the change")
    arguments.add_slurm_option(add)
    arguments.add_rehearsal_options(add)

    add = command(
        "audit",
        "judge the jobs that the cluster already has; it sends no job and changes nothing",
        f"pytest's own options work too: -k, -x, -v. {_EXIT_CODES}",
    )
    arguments.add_target_options(add)
    add("--site", metavar="FILE", help="what the cluster should be, with its policy and waivers")
    add("--out", metavar="DIR", help="where run.json, junit.xml and report.html go (default: in grescheck-results/)")
    add("--strict", action="store_true", help="count known defects and waivers as failures")
    add("--since", metavar="TIME", help="also judge the jobs that ended since then, such as 24h or 2026-12-01")

    add = command(
        "explain",
        "say what one job asked for, what it got, and why; it sends no job and changes nothing",
        "exit codes: 0 no promise is broken, 1 one is, 10 the job cannot be seen, 4 usage",
    )
    add("job", metavar="JOBID", help="such as 123, 123_4 or 123+1")
    arguments.add_target_options(add)
    add("--site", metavar="FILE", help="the site file, for its policy")

    add = command("trend", "write a page that shows a folder of runs over time", "")
    add("folder", nargs="?", metavar="DIR", help="the folder that holds the runs (default: grescheck-results)")

    add = command("matrix", "run releases x layouts x selections from a file")
    add("file", help="see config/nightly.toml")
    add("--out", metavar="DIR", help="where the table, junit.xml and each cell's results go")

    add = command("explore", "generate requests, and search for defects that nobody has listed")
    arguments.add_target_options(add, default="sandbox")
    arguments.add_job_options(add)
    add("--seed", type=arguments.whole_number(0, 2**63), metavar="N", help="repeat an earlier search")
    add("--max-examples", type=arguments.whole_number(1, 10**6), default=200, metavar="N", help="default: 200")
    add("--histories", action="store_true", help="generate operations such as requeues and restarts, in the sandbox")
    add("--max-operations", type=arguments.whole_number(1, 10**7), metavar="N", help="with --histories; default: 1000")
    add("--replay", metavar="FILE|DEFECT", help="with --histories: play a finding's .json, or a known defect, again")
    add("--max-seconds", type=arguments.seconds, default=1800, metavar="SECONDS", help="default: 1800")
    add("--strict", action="store_true", help="shrink and report known defects too, and fail on them")
    add("--out", metavar="DIR", help="where the findings go")

    add = command("cleanup", "cancel the jobs that a killed run left behind")
    add("--dry-run", action="store_true", help="only list them")
    return parser
