"""Refusing to test on samples that `model.init` was trained on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mpifed.data.federation import Federation
from mpifed.data.leaks.identity import is_beyond_chance, paired_off, same_inputs
from mpifed.errors import BadInput
from mpifed.models.warm_start.provenance import Provenance
from mpifed.ragged import Array

_STRAY_COPIES = 0.02
"""The share of samples that unrelated data sets may have in common, such as a blank image or a stock phrase."""
_CURE = (
    "Give both runs the same [partition], with partition.seed set to that run's seed, or one test split of the "
    "data's own."
)


def with_trained_before(federation: Federation, trained: Array) -> Federation:
    """Return the federation with a note of the samples that only the earlier run trained on.

    A held-out sample may equal one that trains in both runs. Then the data repeats itself, and that is no leak.
    """
    trained_now = federation.corpus.identity[federation.train.rows]
    only_before = np.asarray(trained[~paired_off(trained, trained_now)])
    return replace(federation, trained_before=only_before)


def refuse_seen_samples(federation: Federation, trained: Array, digests: Mapping[str, str] | None) -> None:
    """Raise BadInput if more held-out samples were trained on before than chance explains."""
    rows = np.r_[federation.test.rows, federation.common_test, federation.validation_rows, federation.unseen.rows]
    seen = int(same_inputs(federation.corpus.identity[rows], federation.trained_before).sum())
    is_same_data = (digests or {}).get("all") == federation.sample_digests()["all"]
    are_many = seen > _STRAY_COPIES * len(rows) and is_beyond_chance(seen, len(rows), trained)
    if are_many or (seen and is_same_data):
        raise BadInput(
            f"model.init was trained on {seen:,} of the {len(rows):,} samples that this run holds out. {_CURE}"
        )


def refuse_other_split(federation: Federation, provenance: Provenance, is_generated: bool) -> None:
    """Raise BadInput if the digests show the same data with other training samples.

    This is all that can be told of an export, which does not list its samples.
    """
    if provenance.sample_digests:
        theirs = provenance.sample_digests
        ours = federation.sample_digests()
        is_other_split = theirs.get("all") == ours["all"] and theirs["trained"] != ours["trained"]
    else:
        is_other_split = _is_other_split_by_fingerprints(federation, provenance.fingerprints, is_generated)
    if is_other_split:
        raise BadInput(f"model.init was trained on this data with other samples held out. {_CURE}")


def _is_other_split_by_fingerprints(
    federation: Federation, fingerprints: Mapping[str, str | None], is_generated: bool
) -> bool:
    data_digest = None if is_generated else federation.corpus.digest
    is_same_data = "the data" in fingerprints and fingerprints["the data"] == data_digest
    return is_same_data and fingerprints["the data's split"] != federation.split_digest()
