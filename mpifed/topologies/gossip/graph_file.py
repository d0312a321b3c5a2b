"""Reading `topology.graph` from a CSV file with a row for each link."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from mpifed.errors import BadInput, abridged
from mpifed.formats.numbers import as_number
from mpifed.formats.sheet import Sheet, column_key
from mpifed.ragged import Array, Groups
from mpifed.topologies.gossip.graphs import UndirectedGraph

log = logging.getLogger(__name__)

_COLUMNS = ("source", "target")
_MOST_NAMED = 5


def read_graph(path: str, names: Sequence[str], peers: Array) -> UndirectedGraph:
    """Return the file's graph, if it connects the `peers`. Those are the clients that have training samples."""
    sheet = Sheet(path, required=_COLUMNS)
    if unread := [name for name in sheet.columns if column_key(name) not in _COLUMNS]:
        log.warning(f"Gossip gives links Metropolis weights, and does not read {abridged(unread)} in {path}.")
    linked_clients = _read_clients(sheet, names)

    is_peer = np.isin(linked_clients, peers)
    idle = [names[client] for client in np.unique(linked_clients[~is_peer])]
    without_idle = f" without the links of {abridged(idle, _MOST_NAMED)}, which never train" if idle else ""
    ends, other_ends = np.searchsorted(peers, linked_clients[is_peer.all(axis=1)]).T
    graph = UndirectedGraph(len(peers), ends, other_ends)

    if cut_off := [names[client] for client in peers[~_is_reached_from_first(graph)]]:
        raise BadInput(
            f"The graph in {path} is not connected{without_idle}: no path leads from client {names[peers[0]]} to "
            f"{abridged(cut_off, _MOST_NAMED)}. Add links, or the models can never agree."
        )
    if idle:
        log.warning(f"The graph in {path} is used{without_idle}.")
    return graph


def _read_clients(sheet: Sheet, names: Sequence[str]) -> Array:
    """Return the two clients of each row. A file gives all of them by name, or else all by number."""
    sheet.leave_out_repeated_headers()
    cells = sheet.read([], text=_COLUMNS)
    table = np.stack([cells.text[column] for column in _COLUMNS], axis=1)
    words, places = np.unique(table, return_inverse=True)

    spellings = (names, map(str, range(len(names))))
    lookups = [{word: client for client, word in enumerate(spelling)} for spelling in spellings]
    readings = [np.array([_client_of(word, lookup) for word in words.tolist()]) for lookup in lookups]
    clients = min(readings, key=lambda reading: np.count_nonzero(reading < 0))[places]
    if (clients < 0).any():
        row, column = np.argwhere(clients < 0)[0]
        word = str(table[row, column])
        raise sheet.error(
            cells.lines[row],
            f"{_COLUMNS[column]} is {word!r:.40}, and there is no such client. Give all clients by their "
            f"numbers, 0 to {len(names) - 1}, or all by their names: {abridged(names, _MOST_NAMED)}.",
        )
    return np.asarray(clients)


def _client_of(word: str, clients: Mapping[str, int]) -> int:
    """Return the client of that word, or -1. A spreadsheet may have written 7 as 7.0."""
    number = as_number(word)
    if word not in clients and number.is_integer():
        word = str(int(number))
    return clients.get(word, -1)


def _is_reached_from_first(graph: UndirectedGraph) -> Array:
    """Return for each peer whether a path leads to it from peer 0."""
    size = len(graph.degrees)
    links = graph.links(round_number=1, present=np.arange(size))
    neighbours = Groups.by_owner(links.receivers, links.senders, size)
    is_reached = np.zeros(size, bool)
    frontier = np.zeros(1, np.int64)
    while len(frontier):
        is_reached[frontier] = True
        found = np.unique(neighbours.rows_of(frontier))
        frontier = found[~is_reached[found]]
    return is_reached
