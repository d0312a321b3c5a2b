"""The shipped job scripts, under a real SLURM."""

import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    BIN,
    MPIFED,
    ROOT,
    SMALL,
    assert_same_bits,
    call,
    cli,
    intel_mpi,
    open_mpi,
    require,
    saved_round,
    wait_for,
    words,
    write_sweep,
)
from manual import TUTORIAL, follow

import mpifed

pytestmark = [pytest.mark.slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm")]
JOBS = ROOT / "jobs"


@pytest.fixture(scope="module", autouse=True)
def slurm():
    installed = all(
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        for name in ("slurmctld", "slurmd", "sbatch", "munged")
    )
    require(installed and os.geteuid() == 0, "needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        call([JOBS / "local_slurm.sh", "start", folder])
        yield
        call([JOBS / "local_slurm.sh", "stop", folder])


def submit(*arguments, **variables):
    return call(["sbatch", "--parsable", *arguments], **variables).stdout.strip()


def endings(job):
    """Return the exit status of each task of a job, once all have ended for good."""

    def ended():
        shown = call(["scontrol", "show", "job", job]).stdout
        return set(re.findall(r"JobState=(\w+)", shown)) <= {"COMPLETED", "FAILED", "CANCELLED"} and shown

    return [int(status) for status in re.findall(r"\bExitCode=(\d+)", wait_for(ended, 400, every=0.5))]


def other_mpi(name, variables):
    prefix = os.environ.get(f"MPIFED_TEST_{name}_WHEEL")
    require(prefix, f"MPIFED_TEST_{name}_WHEEL should name its prefix")
    return variables(prefix)


LAUNCHERS = {
    "MPICH": dict,
    "srun": lambda: {"MPIFED_LAUNCHER": "srun --mpi=pmi2"},
    "Open MPI": lambda: other_mpi("OPEN_MPI", open_mpi) | {"MPIFED_LAUNCHER": "mpirun --bind-to none"},
    "Intel MPI": lambda: other_mpi("INTEL_MPI", intel_mpi),
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_signalled_job_requeues_itself_and_gives_the_same_result(run, name):
    settings = (SMALL, {"rounds": 24, "algorithm": {"kind": "scaffold"}, "work": {"kind": "steps", "steps": 2}})
    slowly = ["clock.real_time=0.15", "run.checkpoint_rounds=1", "--out", "out", "--overwrite"]
    job = submit("--ntasks=2", JOBS / "cpu.sbatch", "run", *words(*settings), *slowly, **LAUNCHERS[name]())
    wait_for(lambda: saved_round("out") > 0)
    call(["scancel", "--batch", "--signal=USR1", job])  # what SLURM sends ahead of the time limit
    assert endings(job) == [0]
    launches = mpifed.read_trace("out").launches
    assert [(launch["slurm_job_id"], launch["ranks"]) for launch in launches] == [(job, 2)] * 2
    assert launches[1]["after_round"] > 0 and launches[0]["mpi_vendor"].startswith(name.replace("srun", "MPICH"))
    assert_same_bits("out", run(*settings).folder)


def test_a_script_needs_no_count_of_tasks():
    Path("job.sbatch").write_text((JOBS / "cpu.sbatch").read_text().replace("#SBATCH --ntasks=16\n", ""))
    assert endings(submit("job.sbatch", "run", *words(SMALL))) == [0]


def test_a_site_with_only_srun():
    Path("bin").mkdir()
    for program in (BIN / "mpifed", *map(shutil.which, ("srun", "sbatch"))):
        Path("bin", Path(program).name).symlink_to(program)
    site = {"PATH": str(Path("bin").absolute()), "SLURM_MPI_TYPE": "pmi2"}
    assert endings(submit("--ntasks=2", JOBS / "cpu.sbatch", "run", *words(SMALL), **site)) == [0]
    assert mpifed.read_trace("runs/default").launches[0]["ranks"] == 2


def test_a_plain_command_works_in_an_interactive_shell():
    """Only the first task has the terminal."""
    typed = f"[ -t 0 ] || exit 0; {shlex.join([*MPIFED, 'run', *words(SMALL), '--quiet'])}; exit $?"
    terminal, end = pty.openpty()
    try:
        subprocess.run(
            ["srun", "--ntasks=4", "--pty", "bash", "-c", typed], stdin=end, stdout=end, check=True, timeout=120
        )
    finally:
        os.close(terminal)
        os.close(end)
    assert mpifed.read_trace("runs/default").launches[0]["ranks"] == 1


def test_the_tutorial_from_top_to_bottom():
    require(shutil.which("pdflatex"), "needs pdflatex with booktabs")
    Path("jobs").symlink_to(JOBS)
    follow(TUTORIAL)
    runs = [mpifed.read_trace(folder) for folder in Path("runs/compare").glob("*/")]
    assert len(runs) == 18 and all(trace.launches[0]["slurm_job_id"] for trace in runs)
    linear, network = (mpifed.read_trace(f"runs/{name}").rounds for name in ("clinics", "network"))
    assert network.test_accuracy.iloc[-1] > linear.test_accuracy.iloc[-1] > 0.7 and len(network) < 200
    assert Path("paper.pdf").stat().st_size > 10_000 and Path("results.tex").read_text().count("lr=") == 3


def test_a_job_too_short_for_a_round_does_not_requeue():
    job = submit("--ntasks=1", JOBS / "cpu.sbatch", "run", *words(SMALL), "clock.real_time=1000", "--out", "out")
    wait_for(lambda: saved_round("out") == 0)
    call(["scancel", "--batch", "--signal=USR1", job])
    assert endings(job) == [1] and "before one round" in Path(f"slurm-{job}.out").read_text()


def test_srun_without_mpi_is_refused_once():
    errors = call(["srun", "--ntasks=2", *MPIFED, "run"], status=2).stderr
    assert errors.count("each is a separate world") == 1 and not Path("runs").exists()


@pytest.mark.parametrize("launcher", ["mpirun -n 2", "srun --mpi=pmi2 --gpus-per-task=1"])
def test_each_rank_gets_its_own_gpu(launcher):
    Path("choose.py").write_text("""
import os
from mpifed.parallel.devices import choose_device
from mpifed.parallel.world import World
visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
world = World.start()
open(f"gpu{world.rank}", "w").write(visible[choose_device("cuda", world.local_rank, "cuda", len(visible)).index])
""")
    assert endings(submit("--ntasks=2", "--gpus=2", f"--wrap={launcher} {sys.executable} choose.py")) == [0]
    assert sorted(Path(f"gpu{rank}").read_text() for rank in range(2)) == ["0", "1"]


def test_the_gpu_script_does_not_fall_back_to_the_cpu():
    write_sweep("one.toml", {}, {})
    job = submit(
        "--nodes=1", "--ntasks-per-node=2", "--gres=gpu:2", "--mem-per-cpu=900", JOBS / "gpu.sbatch", "run", "one.toml"
    )
    assert endings(job) == [2] and Path(f"slurm-{job}.out").read_text().count("torch sees no GPU") == 1


def test_a_sweep_gives_the_same_bits_serially_in_groups_and_as_an_array():
    grid = '\n[sweep]\nseed = [0, 1]\nlocal.lr = [0.1]\nalgorithm.kind = ["fednova", "scaffold"]'
    Path("grid.toml").write_text("\n".join(words(SMALL)) + grid)
    job = submit("--array=0-3%2", JOBS / "array.sbatch", "grid.toml", "--out", "array")
    cli("sweep", "grid.toml", "--out", "serial")
    cli("sweep", "grid.toml", "--out", "groups", "--ranks-per-run", 2, ranks=4)
    names = [folder.name for folder in Path("serial").iterdir()]
    assert endings(job) == [0] * 4 and len(names) == 4
    for name in names:
        assert mpifed.read_trace(f"groups/{name}").launches[0]["ranks"] == 2
        assert_same_bits(f"serial/{name}", f"groups/{name}")
        assert_same_bits(f"serial/{name}", f"array/{name}")


def test_the_scaling_study_agrees_with_the_timings(fashion_mnist):
    job = submit(
        "--ntasks=4",
        JOBS / "scaling.sh",
        JOBS / "scaling.toml",
        "out",
        1,
        2,
        4,
        REPEATS="1",
        SETTINGS="rounds=5 cohort.size=16",
    )
    assert endings(job) == [0]
    call([sys.executable, ROOT / "analysis/scaling.py", "out"])
    drawn = pd.read_csv("out/scaling.csv", index_col=["study", "ranks"])
    for (study, ranks), row in drawn.iterrows():
        trace = mpifed.read_trace(f"out/{study}/ranks={ranks},repeat=1")
        steady = trace.timings.query("1 < round < 5")
        assert row.seconds == pytest.approx(steady.groupby("round").total_seconds.max().median())
        assert row.train_seconds == pytest.approx(steady.train_seconds.mean())
        assert trace.rounds.participants[1] == (16 if study == "strong" else 10 * ranks)
    assert drawn.speed_up["strong", 4] == pytest.approx(drawn.seconds["strong", 1] / drawn.seconds["strong", 4])
    assert len(drawn) == 6 and Path("out/scaling.pdf").exists()
