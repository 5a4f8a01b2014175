"""Finds a layout by name or path: a site file with the scripts that it names, or a site's own slurm.conf."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import asdict, replace

from grescheck.errors import UsageError
from grescheck.files import read_text, suite_folder
from grescheck.model.hardware_problems import MAX_GPUS_PER_NODE
from grescheck.model.release import Release
from grescheck.model.site import Scripts, Site, parse_site
from grescheck.model.tomlform import suggestion
from grescheck.rules.judge import all_rules
from grescheck.rules.registry import OWN_ASSERTION
from grescheck.sandbox import features
from grescheck.sandbox.conf import summary
from grescheck.sandbox.conf.folder import Folder, is_a_configuration
from grescheck.sandbox.conf.layout import Draft
from grescheck.sandbox.conf.own import own_lines
from grescheck.sandbox.patterns import chosen_occupancy, is_a_name
from grescheck.sandbox.twin import twin_of

DEFAULT_LAYOUT = "mixed"
MAX_NODES = 1000


def shipped_layouts() -> dict[str, Path]:
    return {path.stem: path for path in sorted((suite_folder() / "fixtures/clusters").glob("*.toml"))}


def load_site(path: Path) -> Site:
    site, rules = parse_site(read_text(path), str(path)), [rule.id for rule in all_rules()]
    for at, waiver in enumerate(site.waivers):
        if waiver.rule not in ("", OWN_ASSERTION, *rules):
            raise UsageError(f"{path}: waivers[{at}].rule: there is no such rule; {suggestion(waiver.rule, rules)}")
    return site


def load_layout(choice: str | None, occupancy: str | None = None, also: Collection[str] = ()) -> Site:
    """`occupancy` is the value of --occupancy, which replaces the layout's own. A twin that shrinks keeps `also`."""
    if choice and choice.startswith(features.PREFIX):
        site = features.layout_with(choice.removeprefix(features.PREFIX))
        return replace(site, occupancy=chosen_occupancy(occupancy, site)) if occupancy else site
    path = _path_of(choice)
    draft = None
    if is_a_configuration(path):
        with _within(path):
            draft = Draft(Folder(path), str(path))
    site = draft.site if draft else load_site(path)
    if occupancy:  # a twin that shrinks keeps the nodes that are named, and a pattern is laid over what is left
        site = replace(site, occupancy=() if is_a_name(occupancy) else chosen_occupancy(occupancy, site))
    with _within(path) if draft else contextlib.nullcontext():
        layout = draft.twin(site, also) if draft else twin_of(site, also)
    if occupancy and is_a_name(occupancy):
        layout = replace(layout, occupancy=chosen_occupancy(occupancy, layout))
    if len(layout.nodes) > MAX_NODES or any(node.gpu_count > MAX_GPUS_PER_NODE for node in layout.nodes):
        raise UsageError(f"{path}: a sandbox is limited to {MAX_NODES} nodes of {MAX_GPUS_PER_NODE} GPUs")
    scripts = {key: path.absolute().parent / name for key, name in asdict(layout.scripts).items() if name}
    for key, script in scripts.items():
        if not script.is_file():
            raise UsageError(f"{path}: scripts.{key}: there is no file {script}")
    return replace(layout, scripts=Scripts(**{key: str(script) for key, script in scripts.items()}))


def whole_site(choice: str | None) -> Site:
    """A layout before any shrinking."""
    path = _path_of(choice)
    if not is_a_configuration(path):
        return load_site(path)
    with _within(path):
        return Draft(Folder(path), str(path)).site


def settings_of(choice: str | None) -> dict[str, str]:
    """All that a layout's files say, before any shrinking, and with secrets hidden. Spelling makes no difference."""
    path = _path_of(choice)
    if not is_a_configuration(path):
        return summary.of_site_file(load_site(path), path.parent)
    with _within(path):
        return summary.of_files(Folder(path))


def refusals(layout: Site, release: Release) -> list[str]:
    """Why that Slurm would not start with the site's own files, each with its file and line. The twin does start."""
    own = own_lines(layout)
    return [f"Slurm {release} would not start with {each}" for each in own.refusals(release)] if own else []


def _path_of(choice: str | None) -> Path:
    shipped = shipped_layouts()
    path = shipped.get(choice or DEFAULT_LAYOUT, Path(choice or ""))
    if not path.exists():
        raise UsageError(f"--layout {choice} is neither a file nor a shipped layout; {suggestion(path.name, shipped)}")
    return path


@contextlib.contextmanager
def _within(path: Path) -> Iterator[None]:
    """The readers name a file as it is called in its folder, and a rehearsal has two folders."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path if path.is_dir() else path.absolute().parent}: {error}") from error
    except OSError as error:
        raise UsageError(f"{error.filename or path}: {error.strerror}") from error
