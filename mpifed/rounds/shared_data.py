"""The cached data, made ready and checked by all ranks together."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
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
"""Gives a context that is entered around the conversion of data, which can take long."""
_ATTEMPTS = 2


def shared_corpus(
    experiment: Experiment, world: World, loading: Loading, entries: dict[str, Path], learned: Learned | None = None
) -> tuple[Path, Corpus]:
    """Return the data's entry in the cache, and its samples. All ranks call this together.

    A damaged entry is converted again. `entries` remembers those found so far, so a sweep converts its data once.
    """
    prepare = partial(_prepared_entry, experiment, learned, loading, entries)
    for _ in range(_ATTEMPTS):
        entry = world.on_root(prepare)
        with world.together():
            if not entry.is_dir():  # this node has a cache of its own, and a lock lets one of its ranks fill it
                entry = prepare()
            copy_id = integrity.copy_id(entry)

        # The ranks that see one copy each check a share of it, so that it is read once however many they are.
        sharers = [rank for rank, theirs in enumerate(world.allgather(copy_id)) if theirs == copy_id]
        with world.together(), loading():
            is_intact = integrity.is_intact(entry, sharers.index(world.rank), len(sharers))

        if not world.any(not is_intact):
            with world.together():
                corpus = open_corpus(entry)
            corpus.log_notes()
            return entry, corpus

        log.warning(f"The cached data in {entry} is damaged, so it is converted again.")
        entries.clear()
        with world.together():
            if not is_intact:
                cache.discard(entry, copy_id)
    raise BadInput(
        f"{entry} is damaged again, just after it was written. Set MPIFED_CACHE to a folder on another disk."
    )


def _prepared_entry(
    experiment: Experiment, learned: Learned | None, loading: Loading, entries: dict[str, Path]
) -> Path:
    """Return the data's entry in this node's cache, converting the data if `entries` does not have it."""
    recipe = Recipe.of(experiment, learned)
    # Two functions that were passed from Python may have one name.
    passed_factory = lent().get(recipe.data.factory_reference)
    key = f"{recipe.key()} {id(passed_factory)}"
    if key not in entries or not entries[key].is_dir():
        with loading():
            entries[key] = cache.prepare(recipe)
    return entries[key]
