"""Naming a file's real format when its reader refuses it, since that reader's own advice would then mislead."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mpifed.data.readers.base import Reader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.errors import BadInput, Unreadable
from mpifed.experiment.data import DataSettings
from mpifed.formats.catalogue import format_of


def source_naming_misfits(reader: Reader, recipe: Recipe) -> Source:
    """Return the reader's source. If it fails on data of another format, say which, and how to read that."""
    with _naming_the_format(recipe.data):
        source = reader.source(recipe)

    def read() -> Iterator[Samples]:
        with _naming_the_format(recipe.data):
            yield from source.read()

    return replace(source, read=read)


@contextmanager
def _naming_the_format(settings: DataSettings) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except BadInput as refusal:
        # Where the path is optional, it is a folder for downloads, which may hold anything.
        field = type(settings).model_fields.get("path")
        path = Path(vars(settings)["path"]) if field and field.is_required() else None
        known = format_of(path) if path and path.exists() else None
        if path and known and settings.kind not in known.kinds:
            raise known.refusal(path, reader=f"data.kind = {settings.kind}") from refusal
        raise
