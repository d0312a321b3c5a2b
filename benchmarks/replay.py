"""A plain PyTorch loop that takes the very steps of a finished run: python replay.py RUN_FOLDER

Like the baseline, it deals each cohort out in turn to BENCH_WORKERS forked processes, and never reshuffles.
Its samples are random numbers, since only the time counts. Prints the mean seconds a round as JSON.
"""

import itertools
import json
import multiprocessing
import sys
import time

import torch
from built_in import built_in_network
from peers import common
from torch.nn.functional import cross_entropy

import mpifed

trace = mpifed.read_trace(sys.argv[1])
kind, local, workers = trace.config["model"]["kind"], trace.config["local"], common.workers(2)
shape = {"mlp": (784,), "lenet": (1, 28, 28), "vgg11": (1, 28, 28)}[kind]
if kind == "vgg11":
    model = torch.nn.Sequential(*built_in_network(kind, shape, 10))
else:
    model = common.make_model(common.WORKLOADS[kind])
data = [(torch.randn(count, *shape), torch.randint(10, (count,))) for count in trace.clients.samples]
state = {key: value.clone().share_memory_() for key, value in model.state_dict().items()}
sums = [{key: value.clone().share_memory_() for key, value in state.items()} for _ in range(workers)]
share, takes_median = trace.config["compression"].get("share"), trace.config["aggregator"]["kind"] == "median"
sizes = [value.numel() for value in state.values()]
kept = torch.zeros(int(trace.rounds.participants.max()) * takes_median, sum(sizes)).share_memory_()


def train_share(slot, jobs):
    for total in sums[slot].values():
        total.zero_()
    for row, (client, steps, coefficient) in jobs:
        model.load_state_dict(state)
        optimizer = torch.optim.SGD(model.parameters(), local["lr"], local["momentum"])
        batches = zip(*(values.split(local["batch_size"]) for values in data[client]), strict=True)
        for x, y in itertools.islice(itertools.cycle(batches), steps):
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            optimizer.step()
        if takes_median:
            torch.cat([value.flatten() for value in model.state_dict().values()], out=kept[row])
        else:
            for key, value in (sparsified(model.state_dict()) if share else model.state_dict()).items():
                sums[slot][key].add_(value, alpha=coefficient)


def sparsified(trained):
    delta = torch.cat([(value - state[key]).flatten() for key, value in trained.items()])
    largest = delta.abs().topk(int(share * len(delta)), sorted=False).indices
    sent = torch.zeros_like(delta).index_put_((largest,), delta[largest]).split(sizes)
    return {key: value + part.view_as(value) for (key, value), part in zip(state.items(), sent, strict=True)}


def median_share(slot):
    columns = kept.chunk(workers, 1)[slot]
    columns[0] = columns.median(0).values


ends = []
with multiprocessing.get_context("fork").Pool(workers) as pool:
    for _, updates in trace.updates.query("status == 0").groupby("round"):
        jobs = list(enumerate(updates[["client", "steps", "coefficient"]].itertuples(index=False, name=None)))
        pool.starmap(train_share, [(slot, jobs[slot::workers]) for slot in range(workers)], chunksize=1)
        if takes_median:
            pool.map(median_share, range(workers), chunksize=1)
            for value, part in zip(state.values(), kept[0].split(sizes), strict=True):
                value.copy_(part.view_as(value))
        else:
            for key, value in state.items():
                value.mul_(1 - updates.coefficient.sum()).add_(sum(total[key] for total in sums))
        ends.append(time.perf_counter())
steady = ends[common.WARMUP_ROUNDS - 1 : -1]
print(json.dumps({"seconds_per_round": (steady[-1] - steady[0]) / (len(steady) - 1)}))
