"""From a recipe to its samples: the reader's, with their client ids tidied and their texts tokenized."""

from mpifed.data.conversion.client_ids import with_one_spelling
from mpifed.data.readers.base import make_reader
from mpifed.data.readers.misfits import source_naming_misfits
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Source
from mpifed.data.text.tokenizing import tokenized


def source_of(recipe: Recipe) -> Source:
    stored = source_naming_misfits(make_reader(recipe.data), recipe)
    return tokenized(with_one_spelling(stored), recipe)
