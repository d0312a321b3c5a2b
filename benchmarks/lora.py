"""A round of a LoRA job beside a plain loop with peft, on one core: python benchmarks/lora.py JOB.toml [KEY=VALUE ...]

The loop takes the same batches, each padded to its longest. Times are the process's own.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from workloads import SCRATCH, summarized

import mpifed
from mpifed.experiment.loading import draft_from
from mpifed.parallel.world import World
from mpifed.randomness import Purpose, derive, shuffles
from mpifed.rounds.assembly import set_up

PAIRS, ROUNDS = 3, 3
UNEVALUATED = ["run.eval_every=0", f"rounds={ROUNDS + 1}"]

experiment = draft_from(Path(sys.argv[1]), [*sys.argv[2:], *UNEVALUATED]).finish()
setup = set_up(experiment, World())
model, federation = setup.model.module.train(), setup.federation
model._forward_pre_hooks.clear()  # which leaves peft's own model
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
ids, masks = torch.tensor(federation.corpus.x).long().chunk(2, 1)
targets = torch.tensor(federation.corpus.y)


def plain_round(updates):
    start, total = [parameter.detach().clone() for parameter in trained], [0] * len(trained)
    for update in updates.itertuples():
        optimizer = torch.optim.AdamW(trained, experiment.local.lr, weight_decay=0)
        rows = federation.train.rows_of(np.array([update.client]))
        key = derive(experiment.seed, Purpose.JOB, update.round, 0, update.client, Purpose.SHUFFLE)
        orders = shuffles(derive(key, np.arange(update.steps)), np.full(update.steps, len(rows)))
        epochs = torch.tensor(rows[orders]).split(len(rows))
        for batch in [batch for epoch in epochs for batch in epoch.split(update.batch_size)][: update.steps]:
            length = int(masks[batch].sum(1).max())
            logits = model(input_ids=ids[batch, :length], attention_mask=masks[batch, :length]).logits
            wanted = targets[batch, :length] if logits.dim() == 3 else targets[batch]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits.flatten(0, -2), wanted.flatten()).backward()
            optimizer.step()
        total = [it + update.weight * parameter.detach() for it, parameter in zip(total, trained, strict=True)]
        for parameter, value in zip(trained, start, strict=True):
            parameter.data.copy_(value)


def ratio():
    """Without the first round, and the last, which evaluates."""
    ends = []
    out = SCRATCH / Path(sys.argv[1]).stem
    trace = mpifed.run(experiment, out=out, overwrite=True, on_round=lambda _: ends.append(time.process_time()))
    started = time.process_time()
    for number in range(2, ROUNDS + 1):
        plain_round(trace.updates[trace.updates["round"] == number])
    return (time.process_time() - started) / (ends[-2] - ends[0])


torch.set_num_threads(1)
print(f"mpifed is {summarized([ratio() for _ in range(PAIRS)])} a plain loop")
