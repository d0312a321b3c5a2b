"""The figures that the studies quote about their splits. It needs no data and no runs: python splits.py"""

from contextlib import nullcontext

import numpy as np
from common import JOBS, markdown
from pandas import Series

from mpifed.data.federation import federate
from mpifed.data.partitions.base import make_partition
from mpifed.experiment.sweep import read_sweep
from mpifed.parallel.world import World
from mpifed.randomness import Purpose, derive, generator
from mpifed.rounds.shared_data import shared_corpus

CLASSES = 10
CLASS_SIZE = 5000
LABELS = np.repeat(np.arange(CLASSES), CLASS_SIZE)
"""A split's counts depend only on the sizes of CIFAR-10's classes."""
SEEDS = range(500)
PUBLISHED_SEED = 2020


def settings_of(study, case):
    return next(run.experiment for run in read_sweep(JOBS / f"{study}.toml") if run.case == case)


def our_counts(partition, seed):
    """The samples of each class that each client gets, in a run with that seed."""
    owners = make_partition(partition).deal(LABELS, CLASSES, generator(derive(seed, Purpose.PARTITION)))
    return np.bincount(owners * CLASSES + LABELS, minlength=partition.clients * CLASSES).reshape(-1, CLASSES)


def their_counts(partition, seed):
    """The same by NIID-Bench's rule, which draws everything again until each client has enough."""
    random = np.random.RandomState(seed)
    while True:
        counts = np.zeros((partition.clients, CLASSES), int)
        for label in range(CLASSES):
            random.permutation(CLASS_SIZE)  # its shuffle of the class moves the generator on
            has_room = counts.sum(1) < len(LABELS) / partition.clients
            shares = random.dirichlet([partition.alpha] * partition.clients) * has_room
            cuts = (np.cumsum(shares / shares.sum()) * CLASS_SIZE).astype(int)[:-1]
            counts[:, label] = np.diff([0, *cuts, CLASS_SIZE])
        if counts.sum(1).min() >= partition.min_samples:
            return counts


def skew(counts):
    """The total variation between a client's labels and the even mix, averaged by samples."""
    even = counts.sum(1, keepdims=True) / CLASSES
    return np.abs(counts - even).sum() / 2 / counts.sum()


def skews():
    partition = settings_of("niid_bench", "mild").partition
    ours = np.array([skew(our_counts(partition, seed)) for seed in SEEDS])
    theirs = np.array([skew(their_counts(partition, seed)) for seed in SEEDS])
    published = skew(their_counts(partition, PUBLISHED_SEED))
    mild = np.flatnonzero(abs(ours - published) < 0.005)[0]
    return {
        f"Skew by NIID-Bench's rule, over {len(SEEDS)} seeds": f"{theirs.mean():.2f} ± {theirs.std(ddof=1):.2f}",
        f"Skew by our rule, over {len(SEEDS)} seeds": f"{ours.mean():.2f} ± {ours.std(ddof=1):.2f}",
        "Skew of the published draw": f"{published:.2f}, milder than {np.mean(theirs > published):.0%} of their draws",
        "Skew of our seeds 0 and 1": f"{ours[0]:.2f} and {ours[1]:.2f}",
        "Our first seed within 0.005 of the published skew": f"{mild}",
    }


def sizes():
    held = our_counts(settings_of("niid_bench", "quantity").partition, seed=0).sum(1)
    return {
        "Smallest and largest client, with sizes by Dirichlet(0.5)": f"{held.min():,} and {held.max():,} samples",
        "Sum of the squares of their shares": f"{np.square(held / held.sum()).sum():.2f}",
    }


def commonest_label():
    """The accuracy on pFedMe's Synthetic of always answering the label that a client has most often in training."""
    experiment = settings_of("pfedme_synthetic", "linear")
    _, corpus = shared_corpus(experiment, World(), nullcontext, {})
    federation = federate(experiment, corpus)
    answers = federation.label_counts(np.arange(len(federation.names))).argmax(1)
    is_right = corpus.y[federation.test.rows] == np.repeat(answers, federation.test.sizes)
    return {"Accuracy of each client's commonest label, on pFedMe's Synthetic": f"{is_right.mean():.1%}"}


if __name__ == "__main__":
    print(markdown([Series(skews() | sizes() | commonest_label(), name="value").rename_axis("figure")]))
