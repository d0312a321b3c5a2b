"""Dealing samples out to clients. Each rule takes one pass, with no retries, and uses every sample."""

import numpy as np
from numpy.random import RandomState

from mpifed import ragged
from mpifed.errors import BadInput
from mpifed.experiment.data import Dirichlet, Iid, Labels, Quantity
from mpifed.ragged import Array, Groups


def deal(rule: Iid | Dirichlet | Labels | Quantity, labels: Array, classes: int, random: RandomState) -> Array:
    """Each sample's client. For regression, `classes` is 0 and the labels are all 0."""
    samples = len(labels)
    least = rule.min_samples if isinstance(rule, Dirichlet) else 1
    if rule.clients * least > samples:
        raise BadInput(
            f"{samples:,} training samples cannot give {rule.clients:,} clients {least:,} each. Lower "
            f"partition.clients{' or partition.min_samples' if least > 1 else ''}."
        )
    if not classes and isinstance(rule, Dirichlet | Labels):
        raise BadInput(f"partition.kind = {rule.kind} deals by class, and a sample has none here. Use iid or quantity.")
    shuffled = random.permutation(samples)
    by_class = Groups.by_owner(shuffled, labels[shuffled], classes)
    match rule:
        case Iid():
            return _scatter(shuffled, np.arange(samples) % rule.clients)
        case Dirichlet():
            return _topped_up(_scatter(by_class.rows, _takers(rule, by_class.sizes, random)), rule, random)
        case Labels():
            return _scatter(by_class.rows, _holders(rule, by_class.sizes, random))
        case Quantity():
            sizes = 1 + _split(samples - rule.clients, _dirichlet(rule.alpha, rule.clients, random))
            # Ordered by how far through its class each sample is, any stretch is an even mix.
            progress = (ragged.positions(by_class.sizes) + 0.5) / np.repeat(by_class.sizes, by_class.sizes)
            return _scatter(by_class.rows[np.argsort(progress, kind="stable")], ragged.owners(sizes))


def _scatter(rows: Array, owners: Array) -> Array:
    owner = np.empty(len(rows), np.int64)
    owner[rows] = owners
    return owner


def _dirichlet(alpha: float, count: int, random: RandomState) -> Array:
    """Unscaled shares, drawn as logarithms: at small alpha, plain gamma draws all underflow to 0."""
    logs = np.log(random.standard_gamma(alpha + 1, count)) - random.standard_exponential(count) / max(alpha, 1e-300)
    return np.asarray(np.exp(logs - logs.max()))


def _split(total: int, shares: Array) -> Array:
    """Whole numbers in about those proportions that add up to `total`."""
    cumulative = np.cumsum(shares)
    ends: Array = np.rint(cumulative / cumulative[-1] * total).astype(np.int64)
    return np.diff(ends, prepend=0)


def _takers(rule: Dirichlet, sizes: Array, random: RandomState) -> Array:
    """The client of each sample, class after class."""
    held, owners = np.zeros(rule.clients, np.int64), []
    limit = sizes.sum() / rule.clients if rule.capped else np.inf
    for size in sizes:
        # All have their share only once no sample is left.
        takers = np.flatnonzero((held < limit) | (size == 0))
        counts = _split(size, _dirichlet(rule.alpha, len(takers), random))
        held[takers] += counts
        owners.append(np.repeat(takers, counts))
    return np.concatenate(owners)


def _topped_up(owner: Array, rule: Dirichlet, random: RandomState) -> Array:
    """Fill the clients below `min_samples`, always from whoever has the most."""
    shuffled = random.permutation(len(owner))
    held = Groups.by_owner(shuffled, owner[shuffled], rule.clients)
    takers = ragged.owners(np.maximum(rule.min_samples - held.sizes, 0))
    given = held.rows[np.argsort(-ragged.positions(held.sizes), kind="stable")[: len(takers)]]
    owner[given] = takers
    return owner


def _labels_held(rule: Labels, sizes: Array, random: RandomState) -> Array:
    """A row for each client."""
    classes = len(sizes)
    if rule.per_client > classes:
        raise BadInput(f"partition.per_client is {rule.per_client}, but there are {classes} classes. Lower it.")
    # Client u starts at label u, or where that would leave classes out, after the labels of client u - 1.
    leaves_some_out = sizes[rule.clients + rule.per_client - 1 :].any()
    firsts = np.arange(rule.clients) * (rule.per_client if leaves_some_out else 1)
    offsets = np.tile(np.arange(rule.per_client), (rule.clients, 1))
    for own in offsets if rule.drawn else ():
        own[1:] = 1 + random.permutation(classes - 1)[: rule.per_client - 1]
    return np.asarray((firsts[:, None] + offsets) % classes)


def _holders(rule: Labels, sizes: Array, random: RandomState) -> Array:
    held, owners = _labels_held(rule, sizes, random), []
    clients = np.repeat(np.arange(rule.clients), rule.per_client)
    for label, size in enumerate(sizes):
        holders = clients[held.ravel() == label]
        if not size:
            continue
        if not len(holders):
            raise BadInput(f"No client would hold class {label}. Raise partition.clients or partition.per_client.")
        if len(holders) > size:
            raise BadInput(
                f"Class {label} has {size:,} samples for {len(holders):,} clients. "
                "Lower partition.clients or partition.per_client."
            )
        shares = random.lognormal(0, rule.size_sigma, len(holders))
        owners.append(np.repeat(holders, 1 + _split(size - len(holders), shares)))
    return np.concatenate(owners)
