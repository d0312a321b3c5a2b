"""`mpifed plan` and `mpifed prepare`: what can be done on a login node, before a run."""

import json
import logging
import math
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

from mpifed import hub
from mpifed.errors import BadInput, in_bytes
from mpifed.experiment.loading import draft_from
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sweep import is_sweep, read_sweep, run_at
from mpifed.parallel.launcher import launched
from mpifed.parallel.world import World

log = logging.getLogger(__name__)
_NOTABLE_CHI2, _NOTABLE_GAP = 0.01, 0.05


def plan(arguments: Namespace) -> int:
    if is_sweep(arguments.file) != (arguments.index is not None):
        raise BadInput("Give --index I with a sweep file, and only then. `mpifed sweep FILE --list` numbers its runs.")
    if arguments.index is None:
        experiment = _experiment(arguments)
    else:
        experiment = run_at(arguments.index, read_sweep(arguments.file, arguments.overrides)).experiment
    if launched()[1]:
        return 0
    from mpifed.planning.plan import make_plan

    summary = make_plan(experiment, arguments.ranks)
    print(json.dumps(summary, indent=2) if arguments.json else _as_text(summary), flush=True)
    return 0


def prepare(arguments: Namespace) -> int:
    if is_sweep(arguments.file):
        experiments = [run.experiment for run in read_sweep(arguments.file, arguments.overrides)]
    else:
        experiments = [_experiment(arguments)]
    if launched()[1]:
        return 0
    import torch  # a data factory's torch generator can be seeded only once it is loaded

    from mpifed.data.recipe import Recipe
    from mpifed.engine.compiled.loading import load_kernels
    from mpifed.rounds.shared_data import shared_corpus

    for experiment in {Recipe.of(experiment).key(): experiment for experiment in experiments}.values():
        entry, corpus = shared_corpus(experiment, World(), nullcontext, {})
        size = in_bytes(corpus.x.nbytes)
        print(f"{len(corpus.x):,} samples of shape {corpus.x.shape[1:]} ({size}) are ready in {entry}")
    for name in dict.fromkeys(experiment.model.hub_name for experiment in experiments):
        if name is not None:
            hub.download_model(name)
            print(f"{name} is ready.")
    for run in (experiment.run for experiment in experiments if not experiment.model.takes_tokens):
        if run.engine in ("auto", "compiled") and run.device in ("auto", "cpu"):
            load_kernels(getattr(torch, run.dtype))
    return 0


def _experiment(arguments: Namespace) -> Experiment:
    draft = draft_from(arguments.file, arguments.overrides)
    experiment = draft.finish()
    for note in draft.notes if launched()[1] == 0 else ():
        log.info(note)
    return experiment


def _as_text(summary: dict[str, Any]) -> str:
    def number(name: str) -> str:
        return "none" if summary[name] is None else f"{summary[name]:.4f}".rstrip("0").rstrip(".")

    memory, spread = summary["memory"], summary["steps"] or {"none": "used"}
    ranks = f"{summary['ranks']:,} rank{'s' * (summary['ranks'] > 1)}"
    rows = {
        "clients": f"{summary['clients']:,}",
        "rounds": f"{summary['rounds']:,}"
        + (f", {summary['empty_rounds']:,} of them without an update" if summary["empty_rounds"] else ""),
        "simulated time": f"{summary['sim_time']:,.6g} s",
        "steps an update": ", ".join(f"{name} {steps}" for name, steps in spread.items()),
        "steps in all": f"{summary['total_steps']:,}",
        "idle": f"{summary['idle_share']:.1%} of the clients' time",
        "late, dropped": f"{summary['late_share']:.1%} and {summary['dropped_share']:.1%} of the updates",
        "traffic": f"{in_bytes(summary['bytes_up'])} up, {in_bytes(summary['bytes_down'])} down",
        "memory a rank": f"about {in_bytes(memory['peak_bytes'])} on {ranks}, with the data and its share of the state",
        "data": f"{in_bytes(memory['data_bytes'])} a node",
        "client state": f"{in_bytes(memory['client_state_bytes'])}, spread over the ranks",
        "chi2 (mean)": number("mean_chi2"),
        "weight_gap": number("weight_gap"),
        "slowdown (mean)": number("mean_slowdown"),
        "step_scale (mean)": number("mean_step_scale"),
    }
    if memory["device_bytes"]:
        rows["memory a GPU"] = f"up to {in_bytes(memory['device_bytes'])}; with less, blocks shrink and data streams"
    if timed := summary["round"]:
        rows["a round"] = (
            f"about {timed['seconds']:.3g} s on {ranks} like this {timed['device']}, of which "
            f"{timed['train_seconds']:.3g} training and {timed['network_seconds']:.2g} network; "
            f"{timed['efficiency']:.0%} efficiency"
        )
    if memory["update_bytes"]:
        rows["a round's updates"] = f"{in_bytes(memory['update_bytes'])}, spread over the ranks"
    if summary["joules"] is not None:
        rows["energy"] = f"{summary['joules']:,.6g} J"
    if summary["epsilon_basis"]:
        rows["noise"] = f"multiplier {summary['noise_multiplier']:g}, correlation {summary['correlation']:g}"
        # Rounded up, so that it never claims more than was earned.
        epsilon = "none" if summary["epsilon"] is None else f"{math.ceil(summary['epsilon'] * 1e4) / 1e4:.4f}"
        rows["epsilon"] = f"{epsilon} at delta {summary['delta']:g}, {summary['epsilon_basis']}"
    caveat = ["These are estimates: who trains, or for how many rounds, depends on training."] * summary["is_estimate"]
    return "\n".join([*(f"{name:<18} {value}" for name, value in rows.items()), "", *caveat, _meaning(summary)])


def _meaning(summary: dict[str, Any]) -> str:
    if summary["weight_gap"] is None:
        return "No update ever moves the global model."
    gap = f"over the run, {summary['weight_gap']:.1%} of the weight goes to other clients than it should"
    if summary["mean_chi2"] > _NOTABLE_CHI2:
        bias = f"Clients that take more steps or arrive sooner count for more: {gap}. FedNova corrects the steps."
    elif summary["weight_gap"] > _NOTABLE_GAP:
        bias = (
            f"Each round weighs its clients rightly, but they take part unequally: {gap}. FedNova cannot correct that."
        )
    else:
        bias = f"Clients count about as their weights say: {gap}."
    return (
        f"{bias}\nA round is worth {summary['mean_tau_eff']:.3g} local steps. The coefficients sum to "
        f"{summary['mean_step_scale']:.3g}, and to 1 under plain averaging."
    )
