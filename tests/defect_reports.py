"""A report of each defect of the newest release, in plain Slurm, from its captured job."""

import shlex
import textwrap
from pathlib import Path

from capture_defects import FOR_REPORTS, NEWEST, captured, layout_of
from capture_transcripts import findings_in_words, transcripts
from msgspec.structs import replace

from grescheck.defects.shipped import known_defects
from grescheck.model import hostlist
from grescheck.results.verdicts import raw_evidence
from grescheck.rules.judge import judge
from grescheck.sandbox.configuration import Configuration, allocation_keys, hardware_keys, partition_keys
from grescheck.sandbox.installation import Installation
from grescheck.sandbox.layouts import load_layout
from grescheck.slurm.reproducer import reproducer

_MOST_FINDINGS = 3


def reports():
    evidence = {each.defect: each for each in captured(FOR_REPORTS)}
    return "\n".join(_report(each, evidence.get(each.id)) for each in known_defects() if each.is_in(NEWEST))


def _report(defect, evidence):
    if evidence:
        job = evidence.job
        commands = [*_holders(evidence), reproducer(job.submission)]
        result = "\n".join(findings_in_words(defect, judge(job).violations)[:_MOST_FINDINGS])
        if record := raw_evidence(job):
            result += f"\n\nThe job's record, and what its tasks saw:\n\n{_code(record)}"
        version, where, partition = evidence.version, evidence.where, job.request.partition
    else:  # it takes several jobs, and its commands print the result
        seen = transcripts()[defect.id]
        result = "\n".join(seen.findings[:_MOST_FINDINGS]) or f"- Actual: {defect.title}."
        result += f"\n\nThe commands printed:\n\n{_code(seen.output)}"
        commands, version, where, partition = seen.commands, seen.version, defect.layout, None
    return (
        f"### {defect.id}\n\n**{defect.title}.** Slurm {version}, with GPUs that are links to /dev/null.\n\n"
        f"{_code(_configuration(where, version, partition))}\n\nOn the idle cluster:\n\n{_code(*commands)}\n\n"
        f"- The manual: {defect.manual}\n{result}\n"
    )


def _code(*lines):
    return textwrap.indent("\n".join(lines), "    ")


def _configuration(where, version, partition_name):
    """Only the job's partition, with like nodes on one line."""
    layout = load_layout(where if where.startswith("with:") else layout_of(where))
    partition = replace(layout.partition(partition_name), default=True)
    nodes = layout.nodes_of(partition)
    gres_conf = Configuration(replace(layout, nodes=nodes), Installation({}, version), Path("/"), 0).gres_conf()
    lines = ["# slurm.conf", *map(_line, ({key: value} for key, value in allocation_keys(layout).items() if value))]
    lines += _folded(f"NodeName={node.name} {_line(hardware_keys(node))}" for node in nodes)
    partitions = layout.partitions if layout.settings.preempt_type else [partition]
    lines += [_line(partition_keys(each)) for each in partitions]
    if layout.settings.accounting:
        lines.append(f"AccountingStorageTRES={layout.settings.accounting_storage_tres}")
    return "\n".join([*lines, "# gres.conf", *_folded(gres_conf.splitlines())])


def _line(values):
    return " ".join(f"{key}={value}" for key, value in values.items() if value)


def _folded(lines):
    """Lines that differ only in their node, or in their device file, become one."""
    files, nodes = {}, {}
    for line in lines:
        words = line.split()
        file = next((word for word in words if word.startswith("File=")), "")
        files.setdefault(line.replace(file, "File={}") if file else line, []).append(file.removeprefix("File=/dev/"))
    for line, names in files.items():
        node, _, rest = line.format(f"/dev/{hostlist.fold(names) if all(names) else ''}").partition(" ")
        nodes.setdefault(rest, []).append(node.removeprefix("NodeName="))
    return [f"NodeName={hostlist.fold(names)} {rest}" for rest, names in nodes.items()]


def _holders(evidence):
    """The jobs that run first."""
    cluster = evidence.job.cluster
    for holder in evidence.surroundings.held if "+" in evidence.where else ():
        for name in hostlist.expand(holder.nodes) if not holder.holds_nothing else ():
            gres = ",".join(filter(None, (holder.gpu_count and f"gpu:{holder.gpu_count}", holder.gres)))
            cpus = max(holder.cores, 1) * cluster.node(name).cpus_per_core
            options = [f"-w{name}", f"-c{cpus}", f"--mem={holder.memory or 1}", *([f"--gres={gres}"] if gres else [])]
            yield shlex.join(["salloc", "--no-shell", "-n1", *options])
