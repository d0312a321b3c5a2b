"""What has no meaning with edges or with clusters is refused, and the message names the topology."""

import pytest
from kinds import TOPOLOGY_KINDS

from mpifed import BadInput, Experiment

FEDAVG = {"algorithm": {"kind": "fedavg"}}
WITH_NEITHER = [
    FEDAVG | {"privacy": {"clip_norm": 1.0, "noise_multiplier": 0}},
    {"aggregator": {"kind": "median"}},
    {"byzantine": {"kind": "alie", "count": 1}},
    {"cohort": {"kind": "buffered", "concurrency": 4, "buffer": 2}},
    {"cohort": {"kind": "power_of_choice", "size": 1, "candidates": 2}},
    {"algorithm": {"kind": "scaffold"}},
    {"algorithm": {"variance_reduction": True}},
    {"algorithm": {"kind": "feddyn", "alpha": 0.1}},
    {"algorithm": {"kind": "local"}},
    {"algorithm": {"kind": "fedstale"}},
    {"algorithm": {"kind": "qfedavg", "q": 1.0}},
    {"algorithm": {"tau_eff": "population"}},
]
REFUSED = {
    "hierarchy": [*WITH_NEITHER, {"server": {"kind": "fedexp"}}],
    "clusters": [
        *WITH_NEITHER,
        {"algorithm": {"kind": "perfedavg", "inner_lr": 0.1}},
        {"algorithm": {"finetune_steps": 1}},
        {"model": {"personal": ["bias"]}},
        {"compression": {"kind": "sign", "error_feedback": True}},
        {"cohort": {"kind": "uniform", "size": 2, "renormalize": False}},
        FEDAVG | {"local": {"momentum": 0.9, "keep_state": True}},
        {"run": {"gradient_norm": True}},
    ],
}


@pytest.mark.parametrize("kind", REFUSED)
def test_combinations_without_a_meaning_are_refused(kind):
    for settings in REFUSED[kind]:
        Experiment(**settings)
        with pytest.raises(BadInput, match=r"topology\."):
            Experiment(**settings, topology=TOPOLOGY_KINDS[kind])
