"""`mpifed prepare`: what can be done on a login node, before a run."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext

from mpifed import hub
from mpifed.cli.settings import read_experiment
from mpifed.cli.terminal import is_first_process
from mpifed.errors import in_bytes
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sweep import is_sweep, read_sweep
from mpifed.parallel.world import World


def prepare(arguments: Namespace) -> int:
    """Fill the cache with the data, the models and the kernels of an experiment, or of all runs of a sweep."""
    if is_sweep(arguments.file):
        experiments = [run.experiment for run in read_sweep(arguments.file, arguments.overrides)]
    else:
        experiments = [read_experiment(arguments)]
    if is_first_process():
        _convert_data(experiments)
        _download_models(experiments)
        _compile_kernels(experiments)
    return 0


def _convert_data(experiments: Sequence[Experiment]) -> None:
    # These load torch, which must come first so that a data factory finds its generator seeded.
    from mpifed.data.recipe import Recipe
    from mpifed.parallel.thread_counts import on_threads
    from mpifed.rounds.shared_data import shared_corpus

    by_data = {Recipe.of(experiment).key(): experiment for experiment in experiments}
    for experiment in by_data.values():
        with on_threads(experiment.run.threads):
            entry, corpus = shared_corpus(experiment, World(), nullcontext, {})
        size = in_bytes(corpus.x.nbytes)
        print(f"{len(corpus.x):,} samples of shape {corpus.x.shape[1:]} ({size}) are ready in {entry}")


def _download_models(experiments: Sequence[Experiment]) -> None:
    models = [experiment.model for experiment in experiments]
    for name, with_weights in dict.fromkeys((model.hub_name, model.has_hub_weights) for model in models):
        if name is not None:
            hub.download_model(name, with_weights)
            print(f"{name} is ready.")


def _compile_kernels(experiments: Sequence[Experiment]) -> None:
    import torch

    from mpifed.engine.compiled.loading import load_all

    for experiment in experiments:
        run = experiment.run
        may_be_compiled = run.engine in ("auto", "compiled") and run.device in ("auto", "cpu")
        if may_be_compiled and not experiment.model.takes_tokens:
            load_all(getattr(torch, run.dtype))
