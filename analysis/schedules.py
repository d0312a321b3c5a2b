"""Four clients under six schedules, side by side. It draws the picture at the top of docs/clock.md.

python analysis/schedules.py docs/figures/schedules.png
"""

import sys
import tempfile

import matplotlib.pyplot as plt
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import mpifed

SECONDS = 60
STEP_SECONDS = [0.5, 0.8, 1.3, 2.4]
USED = "#0072B2"
LATE = "#D55E00"
SERVER_STEP = {"color": "black", "linewidth": 0.8, "zorder": 0}

TEN_STEPS = {"kind": "steps", "steps": 10}
SCHEDULES = {
    "Synchronous: all wait for the slowest": {"work": TEN_STEPS},
    "Timeout: the slowest's work is lost": {"work": TEN_STEPS | {"timeout": 15.0}},
    "Deadline: each takes the steps that fit": {"work": {"kind": "deadline", "seconds": 15.0}},
    "Buffered: a round ends after 3 arrivals": {
        "work": TEN_STEPS,
        "cohort": {"kind": "buffered", "concurrency": 4, "buffer": 3},
    },
    "Periodic: rounds of 15 s, and stragglers carry on": {
        "work": TEN_STEPS,
        "cohort": {"kind": "periodic", "concurrency": 4, "seconds": 15.0},
    },
    "Compass: steps are chosen so that groups arrive together": {
        "cohort": {"kind": "compass", "min_steps": 2, "max_steps": 12},
    },
}


def simulate(schedule):
    """Return a trace that goes on until every job in the picture has ended."""
    settings = {
        "data": {"kind": "quadratic", "clients": len(STEP_SECONDS), "dimension": 2},
        "clock": {"step_seconds": STEP_SECONDS},
        "stop": {"sim_seconds": 3.0 * SECONDS},
    }
    with tempfile.TemporaryDirectory() as folder:
        trace = mpifed.run(settings | schedule, out=folder)
        return trace.rounds, trace.updates


def draw(panel, rounds, updates):
    for job in updates[updates.start_time < SECONDS].itertuples():
        seconds = min(job.compute_seconds, SECONDS - job.start_time)
        panel.barh(job.client, seconds, 0.62, job.start_time, color=LATE if job.status else USED, edgecolor="white")
        if seconds > SECONDS / 25:
            panel.text(job.start_time + seconds / 2, job.client, job.steps, color="white", ha="center", va="center")
    for time in rounds.sim_time[rounds.participants > 0]:
        panel.axvline(time, **SERVER_STEP)
    panel.set_yticks(range(len(STEP_SECONDS)), [f"{seconds} s" for seconds in STEP_SECONDS])
    panel.set(xlim=(0, 1.005 * SECONDS), ylim=(len(STEP_SECONDS) - 0.4, -0.6))


plt.rcParams.update({"font.size": 8, "axes.titlesize": 8, "axes.spines.top": False, "axes.spines.right": False})
figure, panels = plt.subplots(3, 2, figsize=(8, 5), sharex=True, sharey=True, layout="constrained")
for panel, (title, schedule) in zip(panels.T.flat, SCHEDULES.items(), strict=True):
    draw(panel, *simulate(schedule))
    panel.set_title(title, loc="left")
for panel in panels[-1]:
    panel.set_xlabel("simulated time (s)")
figure.supylabel("clients, by their time for one step", fontsize=8)
handles = [Patch(color=USED), Patch(color=LATE), Line2D([], [], **SERVER_STEP)]
labels = ["a job, with its local steps", "a late job", "the server's step"]
figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
figure.savefig(sys.argv[1], dpi=150)
