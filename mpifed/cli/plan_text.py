"""The summary of `mpifed plan`, worded for a person."""

import math
from collections.abc import Mapping
from typing import Any

from mpifed.errors import in_bytes

Summary = Mapping[str, Any]
_NOTABLE_CHI2 = 0.01
_NOTABLE_GAP = 0.05


def plan_as_text(summary: Summary) -> str:
    """Return a table of the summary's figures, and below it what they mean for this experiment."""
    rows = _schedule_rows(summary) | _level_rows(summary) | _memory_rows(summary)
    rows |= _bias_rows(summary) | _optional_rows(summary)
    lines = [f"{name:<18} {value}" for name, value in rows.items()]
    lines.append("")
    if summary["is_estimate"]:
        lines.append("These are estimates: who trains, with what weight or for how many rounds, depends on training.")
    lines.append(_meaning(summary))
    return "\n".join(lines)


def _schedule_rows(summary: Summary) -> dict[str, str]:
    rounds = f"{summary['rounds']:,}"
    if summary["empty_rounds"]:
        rounds += f", {summary['empty_rounds']:,} of them without an update"
    steps = "none used"
    if summary["steps"]:
        steps = ", ".join(f"{quantile} {count}" for quantile, count in summary["steps"].items())
    return {
        "clients": f"{summary['clients']:,}",
        "rounds": rounds,
        "simulated time": f"{summary['sim_time']:,.6g} s",
        "steps an update": steps,
        "steps in all": f"{summary['total_steps']:,}",
        "idle": f"{summary['idle_share']:.1%} of the clients' time",
        "late, dropped": f"{summary['late_share']:.1%} and {summary['dropped_share']:.1%} of the updates",
        "traffic": f"{in_bytes(summary['bytes_up'])} up, {in_bytes(summary['bytes_down'])} down",
    }


def _level_rows(summary: Summary) -> dict[str, str]:
    rows = {
        f"level {level['width']:g}": (
            f"{level['update_share']:.1%} of the updates, with {level['mean_steps']:.3g} steps on average; "
            f"a step takes {level['step_share']:.1%} of the time; {in_bytes(level['bytes_up'])} up"
        )
        for level in summary.get("levels", ())
    }
    if rows:
        rows["never trained"] = f"{summary['never_trained']:.1%} of the parameters"
        rows["rarely trained"] = f"{summary['rarely_trained']:.1%} more, by under a tenth of the updates"
    return rows


def _memory_rows(summary: Summary) -> dict[str, str]:
    memory = summary["memory"]
    peak = in_bytes(memory["peak_bytes"])
    return {
        "memory a rank": f"about {peak} on {_ranks(summary)}, with the data and its share of the state",
        "data": f"{in_bytes(memory['data_bytes'])} a node",
        "client state": f"{in_bytes(memory['client_state_bytes'])}, spread over the ranks",
    }


def _bias_rows(summary: Summary) -> dict[str, str]:
    return {
        "chi2 (mean)": _trimmed(summary["mean_chi2"]),
        "weight_gap": _trimmed(summary["weight_gap"]),
        "slowdown (mean)": _trimmed(summary["mean_slowdown"]),
        "step_scale (mean)": _trimmed(summary["mean_step_scale"]),
    }


def _optional_rows(summary: Summary) -> dict[str, str]:
    """Return the rows that only some experiments have."""
    rows = {}
    memory = summary["memory"]
    if memory["device_bytes"]:
        rows["memory a GPU"] = f"up to {in_bytes(memory['device_bytes'])}; with less, blocks shrink and data streams"
    forecast = summary["round"]
    if forecast:
        rows["a round"] = (
            f"about {forecast['seconds']:.3g} s on {_ranks(summary)} like this {forecast['device']}, of which "
            f"{forecast['train_seconds']:.3g} training and {forecast['network_seconds']:.2g} network; "
            f"{forecast['efficiency']:.0%} efficiency"
        )
    if memory["update_bytes"]:
        rows["a round's updates"] = f"{in_bytes(memory['update_bytes'])}, spread over the ranks"
    if "edge_bytes" in summary:
        rows["edges' traffic"] = f"{in_bytes(summary['edge_bytes'])} to and from the cloud"
    if summary["joules"] is not None:
        rows["energy"] = f"{summary['joules']:,.6g} J"
    if summary["epsilon_basis"]:
        rows["noise"] = f"multiplier {summary['noise_multiplier']:g}, correlation {summary['correlation']:g}"
        rows["epsilon"] = f"{_rounded_up(summary['epsilon'])} at delta {summary['delta']:g}, {summary['epsilon_basis']}"
    return rows


def _meaning(summary: Summary) -> str:
    if summary["weight_gap"] is None:
        return "No update ever moves the global model."
    gap = f"over the run, {summary['weight_gap']:.1%} of the weight goes to other clients than it should"
    if summary["mean_chi2"] > _NOTABLE_CHI2:
        bias = f"Clients that take more steps or arrive sooner count for more: {gap}. FedNova corrects the steps."
    elif summary["weight_gap"] > _NOTABLE_GAP and summary["steps"]["min"] < summary["steps"]["max"]:
        bias = (
            f"Each round weighs its clients rightly, but some take part more often, or in rounds of more steps: {gap}. "
            'FedNova corrects only the second, and only with algorithm.tau_eff = "population".'
        )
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


def _ranks(summary: Summary) -> str:
    return "1 rank" if summary["ranks"] == 1 else f"{summary['ranks']:,} ranks"


def _trimmed(value: float | None) -> str:
    return "none" if value is None else f"{value:.4f}".rstrip("0").rstrip(".")


def _rounded_up(epsilon: float | None) -> str:
    """An epsilon must never claim more privacy than was earned."""
    return "none" if epsilon is None else f"{math.ceil(epsilon * 1e4) / 1e4:.4f}"
