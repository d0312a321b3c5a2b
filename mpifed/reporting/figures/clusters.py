"""The figure of the model that each client picks, round by round."""

from collections.abc import Mapping
from functools import partial

import h5py
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from mpifed.experiment.sections import classes_of
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.reporting.figures.style import COLOURS, Exhibit, add_legend, panels
from mpifed.reporting.runs import RunSummary
from mpifed.storage.reading import columns_in_chunks, read_from_trace

_MOST_CLIENTS = 200
_MOST_COLUMNS = 200
_NOT_ASKED = -1


def draw_clusters(runs: Mapping[str, RunSummary]) -> Exhibit | None:
    """Colour each client's row by the cluster that it picked in each round."""
    runs = {name: run for name, run in runs.items() if run.header.last_round and _has_clusters(run)}
    if not runs:
        return None
    figure, axes = panels(list(runs), across=2, height=3)
    clusters = 0
    for panel, run in zip(axes, runs.values(), strict=True):
        clients = len(run.intended_weights)
        rounds = run.header.last_round
        picks = read_from_trace(run.path, partial(_picks, clients=clients, rounds=rounds))
        clusters = max(clusters, int(picks.max()) + 1)
        palette = np.array([*map(_colour, range(clusters)), to_rgb("white")])
        extent = (0.5, rounds + 0.5, clients - 0.5, -0.5)
        panel.imshow(palette[picks], aspect="auto", interpolation="nearest", extent=extent)
        panel.set(xlabel="round", ylabel="client")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    if clusters:
        handles = [Patch(color=_colour(cluster)) for cluster in range(clusters)]
        add_legend(figure, handles, [f"cluster {cluster}" for cluster in range(clusters)])
    caption = (
        "The model that each client picked in each round, or white where it was not asked. "
        f"Of more than {_MOST_CLIENTS} clients, evenly spaced ones are drawn."
    )
    return Exhibit("clusters", "Clusters", caption, figure)


def _has_clusters(run: RunSummary) -> bool:
    settings = classes_of("topology").get(run.header.config["topology"]["kind"])
    return settings is not None and Trait.HAS_CLUSTERS in settings.all_traits()


def _picks(file: h5py.File, clients: int, rounds: int) -> Array:
    """Return a row of picks for each client that is drawn. A column that spans several rounds has the latest."""
    spacing = -(-clients // _MOST_CLIENTS)
    columns = min(rounds, _MOST_COLUMNS)
    picks = np.full((-(-clients // spacing), columns), _NOT_ASKED)
    for updates in columns_in_chunks(file["updates"], ("round", "client", "node")):
        is_drawn = (updates["client"] % spacing == 0) & (updates["round"] <= rounds)
        row = updates["client"][is_drawn] // spacing
        column = (updates["round"][is_drawn] - 1) * columns // rounds
        picks[row, column] = updates["node"][is_drawn]
    return picks


def _colour(cluster: int) -> tuple[float, float, float]:
    """Return the cluster's colour. Each time that the colours are used up, they get paler."""
    turn, place = divmod(cluster, len(COLOURS))
    red, green, blue = (1 - (1 - channel) / (1 + turn) for channel in to_rgb(COLOURS[place]))
    return red, green, blue
