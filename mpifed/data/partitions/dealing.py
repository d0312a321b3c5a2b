"""What the partitions that deal samples out share. Each takes one pass, with no retries, and uses every sample."""

from abc import abstractmethod

import numpy as np
from numpy.random import RandomState

from mpifed.data.corpus import NOBODY, Corpus
from mpifed.data.partitions.base import Partition
from mpifed.errors import BadInput
from mpifed.experiment.fields import Clients, setting
from mpifed.experiment.partition import PartitionSettings
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, generator


class Dealer(Partition):
    """A partition that deals the training samples to new clients. The data's own held-out samples stay common."""

    class Settings(PartitionSettings):
        clients: Clients = setting("Number of clients", 16)

    settings: Settings

    @abstractmethod
    def deal(self, labels: Array, classes: int, random: RandomState) -> Array:
        """Return each sample's client. If samples have no class, `classes` is 0 and the labels are all 0."""

    def assign(self, corpus: Corpus, training_rows: Array, seed: int) -> tuple[Array, Array]:
        labels, classes = self.classes_of(corpus, training_rows)
        owner = np.full(len(corpus.y), NOBODY)
        owner[training_rows] = self.deal(labels, classes, generator(derive(seed, Purpose.PARTITION)))
        digits = len(str(self.settings.clients))
        return owner, np.arange(self.settings.clients).astype(f"S{digits}")

    def require_samples(self, samples: int, each: int = 1) -> None:
        clients = self.settings.clients
        if clients * each > samples:
            keys = "partition.clients or partition.min_samples" if each > 1 else "partition.clients"
            raise BadInput(f"{samples:,} training samples cannot give {clients:,} clients {each:,} each. Lower {keys}.")

    def classes_of(self, corpus: Corpus, rows: Array) -> tuple[Array, int]:
        """Return the class by which each sample is dealt, and the number of classes."""
        if corpus.task == "classification":
            return corpus.y[rows], corpus.outputs
        if corpus.task == "multilabel":
            return _rarest_labels(corpus.y[rows]), corpus.outputs
        if corpus.task == "segmentation":
            return _commonest_classes(corpus.y[rows]), corpus.outputs
        return np.zeros(len(rows), np.int64), 0


def shuffled_groups(group: Array, groups: int, random: RandomState) -> Groups:
    """Return the rows of each group, such as a class, in a random order."""
    shuffled = random.permutation(len(group))
    return Groups.by_owner(shuffled, group[shuffled], groups)


def owners_by_row(rows: Array, owners: Array) -> Array:
    """Return the owners in the order of the samples, where `owners[i]` gets the sample `rows[i]`."""
    owner = np.empty(len(rows), np.int64)
    owner[rows] = owners
    return owner


def dirichlet_shares(alpha: float, count: int, random: RandomState) -> Array:
    """Draw shares from Dir(alpha), scaled so that the largest is 1.

    At a small alpha, plain gamma draws all underflow to 0. So their logarithms are drawn, by
    Gamma(alpha) = Gamma(alpha + 1) U^(1 / alpha) for a uniform U.
    """
    logs = np.log(random.standard_gamma(alpha + 1, count)) - random.standard_exponential(count) / max(alpha, 1e-300)
    return np.asarray(np.exp(logs - logs.max()))


def apportion(total: int, shares: Array) -> Array:
    """Return whole numbers in about those proportions that add up to `total`."""
    cumulative = np.cumsum(shares)
    ends: Array = np.rint(cumulative / cumulative[-1] * total).astype(np.int64)
    return np.diff(ends, prepend=0)


def _rarest_labels(flags: Array) -> Array:
    has_label = flags == 1
    frequency = has_label.sum(axis=0)
    return np.asarray(np.where(has_label, frequency, len(flags) + 1).argmin(axis=1))


def _commonest_classes(masks: Array) -> Array:
    return np.array([np.bincount(mask[mask >= 0], minlength=1).argmax() for mask in masks])
