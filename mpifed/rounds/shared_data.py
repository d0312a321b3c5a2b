"""The cached data, made ready and checked by all ranks together."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from mpifed.data import cache, integrity
from mpifed.data.corpus import Corpus, open_corpus
from mpifed.data.recipe import Learned, Recipe
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.parallel.world import World
from mpifed.user_code.references import lent

log = logging.getLogger(__name__)
Loading = Callable[[], AbstractContextManager[None]]
"""Entered around the conversion of data, which can take long."""


def shared_corpus(
    experiment: Experiment, world: World, loading: Loading, entries: dict[str, Path], learned: Learned | None = None
) -> tuple[Path, Corpus]:
    """And its entry in the cache. A damaged one is made again. `entries` has those found so far, by their settings."""

    def prepared() -> Path:
        recipe = Recipe.of(experiment, learned)
        # Two functions that were passed from Python may have one name.
        key = f"{recipe.key()} {id(lent().get(recipe.data.factory_reference))}"
        if key not in entries or not entries[key].is_dir():
            with loading():
                entries[key] = cache.prepare(recipe)
        return entries[key]

    for _ in range(2):
        entry = world.on_root(prepared)
        with world.together():
            if not entry.is_dir():  # this node has a cache of its own, and the lock lets one of its ranks fill it
                entry = prepared()
            copy = integrity.copy_id(entry)
        # The ranks that see one copy each check a share of it, so that it is read once however many they are.
        sharers = [rank for rank, theirs in enumerate(world.allgather(copy)) if theirs == copy]
        with world.together(), loading():
            intact = integrity.is_intact(entry, sharers.index(world.rank), len(sharers))
        if not world.any(not intact):
            with world.together():
                corpus = open_corpus(entry)
            corpus.log_notes()
            return entry, corpus
        log.warning(f"The cached data in {entry} is damaged, so it is converted again.")
        entries.clear()
        with world.together():
            if not intact:
                cache.discard(entry, copy)
    raise BadInput(
        f"{entry} is damaged again, just after it was written. Set MPIFED_CACHE to a folder on another disk."
    )
