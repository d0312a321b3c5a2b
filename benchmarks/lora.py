"""A round of a LoRA job beside a plain loop with peft, on one core: python benchmarks/lora.py JOB.toml [KEY=VALUE ...]

The loop takes the same samples in as many steps, padded to each batch's longest.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch
from workloads import SCRATCH, summarized

import mpifed
from mpifed.experiment.loading import draft_from
from mpifed.parallel.world import World
from mpifed.rounds.setting_up import Factories, set_up

PAIRS, ROUNDS = 3, 2
UNEVALUATED = ["run.eval_every=0", f"rounds={ROUNDS + 1}"]

experiment = draft_from(Path(sys.argv[1]), [*sys.argv[2:], *UNEVALUATED]).finish()
problem = set_up(experiment, World(), Factories())
model, federation = problem.model.module.train(), problem.federation
model._forward_pre_hooks.clear()  # which leaves peft's own model
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
ids, masks = torch.tensor(federation.corpus.x).long().chunk(2, 1)
targets = torch.tensor(federation.corpus.y)


def plain_round(updates):
    start, total = [parameter.detach().clone() for parameter in trained], [0] * len(trained)
    for update in updates.itertuples():
        optimizer = torch.optim.AdamW(trained, experiment.local.lr, weight_decay=0)
        rows = torch.tensor(federation.train.rows_of(np.array([update.client])))
        batches = itertools.cycle(rows[torch.randperm(len(rows))].split(update.batch_size))
        for batch in itertools.islice(batches, update.steps):
            length = int(masks[batch].sum(1).max())
            logits = model(input_ids=ids[batch, :length], attention_mask=masks[batch, :length]).logits
            wanted = targets[batch, :length] if logits.dim() == 3 else targets[batch]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits.flatten(0, -2), wanted.flatten()).backward()
            optimizer.step()
        total = [it + update.weight * parameter.detach() for it, parameter in zip(total, trained, strict=True)]
        for parameter, value in zip(trained, start, strict=True):
            parameter.data.copy_(value)


ratios = []
for _ in range(PAIRS):
    trace = mpifed.run(experiment, out=SCRATCH / "lora", overwrite=True)
    started = time.perf_counter()
    for _, updates in trace.updates.query("round <= @ROUNDS").groupby("round"):
        plain_round(updates)
    ratios.append((time.perf_counter() - started) / trace.timings.total_seconds[:ROUNDS].sum())
print(f"mpifed is {summarized(ratios)} a plain loop")
