"""Reading a batch script: its directives, its srun lines, its constraints, and the files in a folder."""

import contextlib
import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grescheck.model.batchscript import Mistake, has_directives, read_header
from grescheck.model.features import features_in, meets
from grescheck.model.option_names import BadOption, Getopt
from grescheck.model.options import parse_options
from grescheck.model.release import Release
from grescheck.model.script_body import MOST_STEPS, read_body
from grescheck.model.states import Launcher
from grescheck.workflows.script_files import find_scripts, read_script

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
RELEASE = Release(24, 11)
SRUN, SBATCH = Getopt(Launcher.SRUN, RELEASE), Getopt(Launcher.SBATCH, RELEASE)


def words(lines, release=RELEASE):
    return [[word.text for word in each] for each in read_header(f"#!/bin/sh\n{lines}", release).components]


def body(lines, interpreter="/bin/bash"):
    return read_body(f"#!{interpreter}\n{lines}\n", SRUN)


def steps(lines):
    return [[(step.line, " ".join(map(str, step.options))) for step in group] for group in body(lines).steps]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('#SBATCH -N2 --comment="a b" # why', [["-N2", "--comment=a b"]]),
        ("#SBATCH -J a#b -N2", [["-J", "a"]]),
        ("#SBATCH -J a\\#b -N2 \\", [["-J", "a#b", "-N2"]]),
        ("#SBATCH -N2 '' -n4", [["-N2"]]),
        ("#SBATCH-N2\n#SLURM\t-n4", [["-N2", "-n4"]]),
        ("\n# note\n  #SBATCH -n9\n##SBATCH -n8\n#sbatch -n7\n#SBATCH -G1\necho\n#SBATCH -n6", [["-G1"]]),
        ("#SBATCH -G1\n#SBATCH HetJob -G2\n#SBATCH -J hetjobs", [["-G1"], ["-G2", "-J", "hetjobs"]]),
    ],
)
def test_directives(lines, expected):
    assert words(lines) == expected


def test_a_space_can_be_escaped_from_24_05():
    assert [words("#SBATCH -J a\\ b", Release(*each)) for each in ((23, 11), (24, 5))] == [
        [["-J", "a", "b"]],
        [["-J", "a b"]],
    ]


@pytest.mark.parametrize(
    ("script", "line", "says"),
    [
        ("\n#!/bin/sh", 1, "#!"),
        ("#!/bin/sh\n#SBATCH -G1\n#SBATCH -J 'x", 3, "not closed"),
        ("#!/bin/sh\n#SBATCH --gpus=1 : --gpus=2", 2, "hetjob"),
        ("#!/bin/sh\n\n\0", 3, "NUL"),
    ],
)
def test_a_mistake_has_its_line(script, line, says):
    with pytest.raises(Mistake, match=f"^line {line}: .*{says}"):
        read_header(script, RELEASE)


def test_lines_that_only_look_like_directives_are_pointed_out():
    notes = read_header("#!/bin/sh\n #SBATCH -n2\n##SBATCH -n3\ncd /\n#SBATCH -n4", RELEASE).notes
    assert [note.partition(":")[0] for note in notes] == ["line 2", "line 5"]


@seeded
@given(st.lists(st.text("#SBATCH -N2'\"\\:\t", max_size=12).map("#SBATCH{}".format) | st.just("echo"), max_size=4))
def test_nothing_after_a_command_is_a_directive(lines):
    with contextlib.suppress(Mistake):
        head = "\n".join([*lines, "true"])
        assert words(head + "\n#SBATCH -n5") == words(head)


@pytest.mark.parametrize(
    ("getopt", "typed", "name"),
    [
        (SBATCH, "--job=demo", "job-name"),
        (SBATCH, "--cluster=x", "clusters"),
        (SBATCH, "--tasks=4", "ntasks-per-node"),
        (SBATCH, "--ex=x", None),
        (SRUN, "--job=demo", None),
        (Getopt(Launcher.SBATCH, Release(20, 11)), "--pr=x", None),
        (Getopt(Launcher.SBATCH, Release(22, 5)), "--cont", None),
        (Getopt(Launcher.SBATCH, Release(20, 11)), "--cont", "contiguous"),
    ],
)
def test_an_abbreviation_depends_on_the_launcher_and_the_release(getopt, typed, name):
    if name:
        assert [option.name for option in getopt.options([typed])] == [name]
    else:
        with pytest.raises(BadOption, match="ambiguous"):
            getopt.options([typed])


def test_the_last_of_a_repeated_option_counts_also_if_the_first_is_unreadable():
    request, _ = parse_options(["--gpus=$N", "--gpus=2", "--hint=multithread", "--hint=no"])
    assert (request.gpus, request.hint, request.unmodelled) == (2, None, ("--hint=no",))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("srun -n 2 --gpus='1' python -n5 x", [[(2, "--ntasks=2 --gpus=1")]]),
        ("time /usr/bin/srun -W 9 -l \\\n  -c4 ./a >out 2>&1 | tee b", [[(2, "--wait=9 --label --cpus-per-task=4")]]),
        ("if x; then\n  A=1 srun $HOME/a $ARGS\nfi", [[(3, "")]]),
        ("f() { cd a && srun -n1 b; }\nhost=$(srun -N1 hostname)", [[(2, "--ntasks=1")], [(3, "--nodes=1")]]),
        ("srun -n1 a &\nsrun -n2 b >x &\nwait\nsrun c", [[(2, "--ntasks=1"), (3, "--ntasks=2")], [(5, "")]]),
        ("(srun a; echo) &\nsrun b\nsrun c", [[(2, ""), (3, "")], [(4, "")]]),
        ("# srun a\necho srun b\n./srun.sh\nmy_srun c", []),
    ],
)
def test_literal_srun_lines_become_steps(lines, expected):
    assert (steps(lines), body(lines).unjudged) == (expected, {})


@pytest.mark.parametrize(
    ("lines", "line", "why"),
    [
        ("srun -n $N a", 2, "variables"),
        ('srun "--gpus=${G:-1}" a', 2, "variables"),
        ("srun -n`cat n` a", 2, "variables"),
        ("srun $OPTIONS a", 2, "may hold options"),
        ("srun -n1 a : -n2 b", 2, "heterogeneous"),
        ("srun --jobid=5 a", 2, "no step of this job"),
        ("srun --frobnicate a", 2, "no option --frobnicate"),
        ("SLURM_NTASKS=3 srun a", 2, "SLURM_NTASKS"),
        ("export SRUN_CPUS_PER_TASK=4\nsrun a", 3, "line 2 changes SRUN_CPUS_PER_TASK"),
        ("unset SLURM_GPUS\nsrun a", 3, "line 2 changes SLURM_GPUS"),
        ("export CUDA_VISIBLE_DEVICES=0", 2, "CUDA_VISIBLE_DEVICES"),
        ('bash -c "srun a"', 2, "not a plain shell command"),
        ("cat <<END\nsrun a\nEND", 3, "not a plain shell command"),
        ("mpirun -np 4 a", 2, "mpirun"),
    ],
)
def test_what_cannot_be_judged_is_listed(lines, line, why):
    read = body(lines)
    assert (read.steps, list(read.unjudged)) == ([], [line])
    assert why in read.unjudged[line]


def test_a_script_in_another_language_has_no_steps():
    read = body("srun = 1", "/usr/bin/env python3")
    assert (read.steps, list(read.unjudged)) == ([], [2])


def test_steps_beyond_the_limit_are_listed():
    read = body("srun a\n" * (MOST_STEPS + 2))
    assert (len(read.steps), len(read.unjudged)) == (MOST_STEPS, 2)


@seeded
@given(st.lists(st.sampled_from(["srun ", "-n", "2 ", "$(", ")", "'", '"', "\\\n", "\n", "&", "<<E", "é", "a "])))
def test_no_srun_line_is_passed_over_in_silence(pieces):
    text = "".join(pieces)
    read = body(text)
    assert bool(read.steps or read.unjudged) or not any(line.startswith("srun ") for line in text.split("\n"))


@pytest.mark.parametrize(
    ("constraint", "fitting"),
    [("a", "a ab ac"), ("a&b", "ab"), ("a,b", "ab"), ("b|c", "ab ac c"), ("b|c&a", "ab ac"), ("c|(a&b)", "ab ac c")],
)
def test_constraints_are_read_from_left_to_right(constraint, fitting):
    assert [each for each in ("a", "ab", "ac", "c") if meets(set(each), constraint)] == fitting.split()


@pytest.mark.parametrize("constraint", ["[a|b]", "a*2", "a&", "(a", "(" * 5000])
def test_other_constraints_are_left_to_slurm(constraint):
    assert parse_options([f"--constraint={constraint}"])[0].unmodelled == (f"--constraint={constraint}",)


def test_the_names_in_any_constraint():
    assert features_in("[(rack1|rack2)*1&80G*2]") == ["rack1", "rack2", "80G"]


@pytest.mark.parametrize(
    ("encoding", "line_end", "is_refused"),
    [("latin-1", "\n", False), ("utf-8", "\r\n", True), ("utf-8-sig", "\n", True), ("utf-16", "\r\n", True)],
)
def test_a_script_as_people_save_it(tmp_path, encoding, line_end, is_refused):
    (tmp_path / "job").write_bytes(line_end.join(["#!/bin/sh", "# größe", "#SBATCH -G2", ""]).encode(encoding))
    script = read_script(tmp_path / "job")
    assert ([word.text for word in read_header(script.text, RELEASE).components[0]], bool(script.flaw)) == (
        ["-G2"],
        is_refused,
    )


def test_a_log_of_blank_lines_is_passed_over_at_once():
    started = time.process_time()
    assert not has_directives("\n" * 100_000)
    assert time.process_time() - started < 1


def test_no_file_of_a_folder_stops_the_search(tmp_path):
    for name, text in {"a/job": "#!/bin/sh\n#SBATCH -G1", "a/README": "hi", ".git/job": "#SBATCH -G1"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "huge").write_bytes(bytes(5 * 2**20))
    found = find_scripts([str(tmp_path), str(tmp_path / "a/job"), str(tmp_path / "missing")])
    assert ([each.path for each in found.read], found.others) == ([f"{tmp_path}/a/job"], [f"{tmp_path}/a/README"])
    assert sorted(map(os.path.basename, found.unreadable)) == ["dangling", "huge", "missing", "pipe"]
