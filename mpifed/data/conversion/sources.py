"""The reader that an experiment asks for."""

from dataclasses import replace
from pathlib import Path

from mpifed.data.conversion.client_ids import with_one_spelling
from mpifed.data.gaps import with_gaps_handled
from mpifed.data.readers import arrays, federated, generated, images, pictures
from mpifed.data.readers.csv_files import csv_rows
from mpifed.data.readers.json_lines import jsonl_rows
from mpifed.data.readers.parquet import parquet_rows
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Source
from mpifed.data.tables import rows as tables
from mpifed.data.text.tokenizing import tokenized
from mpifed.experiment.data import DataFile, ImageFolder, Images, Quadratic, Synthetic, Tabular, UserData
from mpifed.formats.text import existing
from mpifed.user_code.references import resolve

_TABLE_READERS = {"csv": csv_rows, "jsonl": jsonl_rows, "parquet": parquet_rows}


def source_of(recipe: Recipe, downloads: Path) -> Source:
    stored = with_one_spelling(_as_it_is_stored(recipe, downloads))
    source = tokenized(stored, recipe, recipe.learned.vocabulary if recipe.learned else None)
    if recipe.tokenizer and Path(recipe.tokenizer).is_dir():
        return replace(source, files=[*source.files, *sorted(Path(recipe.tokenizer).glob("*.json"))])
    return source


def _as_it_is_stored(recipe: Recipe, downloads: Path) -> Source:
    data = recipe.data
    match data:
        case Synthetic():
            return generated.synthetic_source(data)
        case Quadratic():
            return Source(lambda: generated.quadratic(data, recipe.seed or 0))
        case Images():
            return images.image_source(data, downloads)
        case UserData():
            return Source(lambda: arrays.factory_samples(resolve(data.factory), data.args, data.factory))
        case Tabular():
            return tables.table_source(data, recipe.task == "tokens", _TABLE_READERS[data.kind])
        case ImageFolder():
            return pictures.folder_source(data)
        case DataFile():
            return with_gaps_handled(_arrays_source(data), data.missing)


def _arrays_source(data: DataFile) -> Source:
    path = existing(data.path)
    if data.kind == "npz":
        return Source(lambda: arrays.npz_samples(path), [path])
    if data.kind == "leaf":
        return federated.leaf_source(path, refuses_gaps=data.missing == "refuse")
    return federated.tff_source(path)
