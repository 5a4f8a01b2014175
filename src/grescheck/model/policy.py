"""What a site demands of every job, and what it means its job_submit plugin to change."""

from __future__ import annotations

import shlex
from typing import Annotated, Optional

from msgspec import Meta, Struct
from msgspec.structs import asdict

from grescheck.errors import UsageError
from grescheck.model.forms import Count, Memory
from grescheck.model.options import parse_options
from grescheck.model.request import MEMORY_OPTIONS, Request
from grescheck.model.submission import LAUNCHERS

Options = Annotated[tuple[str, ...], Meta(extra={"form": "options"})]  # a command line, or a list of its parts
ANY_GPU_TYPE = "any"
_CPU_OPTIONS = ("cpus_per_task", "cpus_per_gpu")
_CARRIED_AS_TEXT = ("constraint", "ntasks_per_socket", "ntasks_per_core", "time_min", "time")


class Amounts(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A number for each option that has one here. 0 means none."""

    mem: Memory = 0
    mem_per_cpu: Memory = 0
    mem_per_gpu: Memory = 0
    cpus_per_task: Count = 0
    cpus_per_gpu: Count = 0

    def given(self) -> dict[str, int]:
        """The amounts that are set."""
        return {name: value for name, value in asdict(self).items() if value}

    def floor(self, request: Request) -> Request:
        """The request, raised to these amounts."""
        return request.but(**{name: least for name, least in self.given().items() if 0 < _of(request, name) < least})

    def cap(self, request: Request) -> Request:
        """The request, lowered to these amounts."""
        return request.but(**{name: most for name, most in self.given().items() if _of(request, name) > most})


class Rewrite(Struct, frozen=True, omit_defaults=True, kw_only=True):
    launchers: tuple[str, ...] = LAUNCHERS
    partition: str = ""  # any, if left out
    default: Amounts = Amounts()  # for a job with no option of that kind
    at_least: Amounts = Amounts()
    at_most: Amounts = Amounts()
    moves_to: tuple[str, ...] = ()  # partitions

    def applies(self, launcher: str, partition: str) -> bool:
        return launcher in self.launchers and self.partition in ("", partition)


class Policy(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The site file's `[policy]`."""

    options: Options = ()  # those that every job carries
    minimum: Amounts = Amounts()  # the smallest sizes that the site accepts
    min_gpus: Count = 0  # the fewest GPUs that a job may ask for
    gpu_type: str = ""  # jobs must name a GPU type: this one wherever it fits, or `any`
    launchers: tuple[str, ...] = LAUNCHERS  # those that the site allows
    rewrites: tuple[Rewrite, ...] = ()  # what its job_submit plugin is meant to change

    def problem(self) -> Optional[str]:
        """What is wrong with it, if anything."""
        try:
            _, withheld = parse_options(words_of(self.options))
        except (UsageError, ValueError) as error:
            return f"policy.options: {error}"
        if withheld:
            return f"policy.options: checks cannot run with {', '.join(withheld)}"
        if not self.launchers or not set(self.launchers) <= set(LAUNCHERS):
            return f"policy.launchers: choose from {', '.join(LAUNCHERS)}"
        return None

    def required(self) -> Request:
        """The options that every job carries. We take it that they do not change what a job is granted."""
        request, _ = parse_options(words_of(self.options))
        as_text = Request(**{name: getattr(request, name) for name in _CARRIED_AS_TEXT})
        neutral = (*request.neutral, *request.unmodelled, *as_text.options())
        return request.but(neutral=neutral, unmodelled=(), **dict.fromkeys(_CARRIED_AS_TEXT))

    def sized(self, request: Request, launcher: str, partition: str) -> Request:
        """The request within the site's minimum and caps.

        A step inherits what was typed, so it could not start in a job that the plugin had capped.
        """
        request = self.minimum.floor(request)
        for rewrite in self.rewrites:
            request = rewrite.at_most.cap(request) if rewrite.applies(launcher, partition) else request
        return request

    def partitions_for(self, launcher: str, named: str) -> list[str]:
        """Where a job with that --partition may end up."""
        names = named.split(",")
        applying = [each for each in self.rewrites if any(each.applies(launcher, name) for name in names)]
        return names + [name for each in applying for name in each.moves_to]

    def rewritten(self, request: Request, launcher: str, partition: str) -> Request:
        """The request as the site's plugin is meant to leave it."""
        for rewrite in self.rewrites:
            if rewrite.applies(launcher, partition):
                for name, value in rewrite.default.given().items():
                    rivals = MEMORY_OPTIONS if name in MEMORY_OPTIONS else _CPU_OPTIONS
                    if request.given().keys().isdisjoint(rivals) and (request.wants_gpus or "gpu" not in name):
                        request = request.but(**{name: value})
                request = rewrite.at_most.cap(rewrite.at_least.floor(request))
        return request


def words_of(options: tuple[str, ...]) -> list[str]:
    return [word for entry in options for word in shlex.split(entry)]


def _of(request: Request, name: str) -> int:
    return int(getattr(request, name) or 0)
