"""LIBSVM's sparse text. Chang and Lin (2011), "LIBSVM: A Library for Support Vector Machines"."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast

import numpy as np
from pydantic import Field

from mpifed.data.folders.file_sets import DataFile, as_clients, as_splits, visible_files
from mpifed.data.readers.base import Reader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.sparse import SparseRows
from mpifed.data.splits import TEST, VALIDATION
from mpifed.errors import BadInput
from mpifed.experiment.data import PATH, UserDataSettings
from mpifed.experiment.fields import FilePath, setting
from mpifed.formats.compression import suffix_of, unpacked_name
from mpifed.formats.libsvm_text import read_libsvm
from mpifed.formats.text import existing, streamed_text
from mpifed.ragged import Array

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_MOST_FEATURES = 5_000_000
_SPLITS_BY_SUFFIX = {".t": TEST, ".val": VALIDATION}
"""LIBSVM's own sets name their files so. Where there is a `.val`, the `.tr` is the rest of the training set."""


class Libsvm(Reader):
    """A file, or a folder of them. Features are numbered across all files, since one may lack the last indices."""

    class Settings(UserDataSettings):
        path: FilePath = setting(PATH)
        client_per_file: bool = setting("Each file of the folder is a client, named by its stem or its folder", False)
        first_index: Literal[0, 1] | None = setting("Index of the first feature; 1 if unset, unless 0 occurs", None)
        last_index: Annotated[int, Field(ge=1, le=_MOST_FEATURES)] | None = setting(
            "Index of the last feature; the highest that occurs if unset", None
        )

        def problems(self, experiment: "Sections") -> Iterator[str]:
            yield from super().problems(experiment)
            if experiment.model.task not in (None, "classification", "regression"):
                yield f"LIBSVM text has one label a sample here, and model.task is {experiment.model.task}. Use npz."

        def numbered_like(self, encoding: Mapping[str, Any]) -> Self:
            return self.model_copy(
                update={key: encoding[key] for key in ("first_index", "last_index") if key in encoding}
            )

        def for_scoring(self) -> Self:
            return self if Path(self.path).is_dir() else self.model_copy(update={"client_per_file": False})

    settings: Settings

    def source(self, recipe: Recipe) -> Source:
        files, notes = self._files(existing(self.settings.path))

        def read() -> Iterator[Samples]:
            _refuse_validation_within_training(files)
            portions = [samples for file in files for samples in _as_written(file, recipe.dtype)]
            indices = self._indices(portions)
            while portions:  # Each is freed as soon as it has been renumbered.
                yield _renumbered(portions.pop(0), indices)

        return Source(read, [file.path for file in files], notes, is_sparse=True)

    def _files(self, root: Path) -> tuple[list[DataFile], list[str]]:
        if not root.is_dir():
            if self.settings.client_per_file:
                raise BadInput(f"data.client_per_file needs a folder, and {root} is a file. Name its folder.")
            test_file = Path(f"{unpacked_name(root)}.t")
            note = f"Left out: {test_file}. To test on it, name its folder as data.path."
            return [DataFile(root)], [note] if test_file.exists() else []
        paths, left_out = visible_files(root, self.settings.kind)
        if self.settings.client_per_file:
            files, notes = as_clients(paths, root)
            if not any(file.client for file in files):
                raise BadInput(f"The files of {root} all have one stem, which names one client. Rename them.")
            return [_by_suffix(file) for file in files], [*notes, *left_out]
        _refuse_other_sets(paths, root)
        _refuse_scaled_twins(paths, root)
        held_out = [DataFile(path) for path in paths if suffix_of(path) in _SPLITS_BY_SUFFIX]
        files, notes = as_splits([path for path in paths if suffix_of(path) not in _SPLITS_BY_SUFFIX], root)
        return [*files, *map(_by_suffix, held_out)], [*notes, *left_out]

    def _indices(self, portions: Sequence[Samples]) -> range:
        """Return the indices of the model's inputs."""
        columns = [cast(SparseRows, samples.x).columns for samples in portions]
        least = min(int(indices.min(initial=1)) for indices in columns)
        first = least if self.settings.first_index is None else self.settings.first_index
        last = self.settings.last_index or max(int(indices.max(initial=-1)) for indices in columns)
        if last < 0:
            raise BadInput(f"{self.settings.path} has labels, and no index:value pairs. Add the inputs.")
        if last > _MOST_FEATURES:
            raise BadInput(
                f"{self.settings.path} has the index {last:,}, and the limit is {_MOST_FEATURES:,}. "
                "Number the features anew, or set data.last_index."
            )
        return range(first, max(first, last) + 1)


def _by_suffix(file: DataFile) -> DataFile:
    return file._replace(split=_SPLITS_BY_SUFFIX.get(suffix_of(file.path), file.split))


def _refuse_other_sets(paths: Sequence[Path], root: Path) -> None:
    """Refuse a folder into which several sets were downloaded, or a whole set beside its parts."""
    names = {unpacked_name(path) for path in paths}
    for part in sorted(name for name in names if name.suffix == ".tr" and name.with_suffix("") in names):
        raise BadInput(f"{root} holds {part.stem} and {part.name}, which is a part of it. Remove the first.")
    sets = sorted(name.stem for name in names if name.suffix == ".t")
    if len(sets) > 1 or (sets and sum(name.suffix not in _SPLITS_BY_SUFFIX for name in names) > 1):
        raise BadInput(f"{root} holds {sets[0]}.t and the files of other sets. Give each set a folder of its own.")


def _refuse_scaled_twins(paths: Sequence[Path], root: Path) -> None:
    """LIBSVM publishes many sets twice, as `heart` and `heart_scale`."""
    names = {str(unpacked_name(path).relative_to(root)) for path in paths}
    for name in sorted(names):
        if (unscaled := re.sub("[._]scale", "", name)) != name and unscaled in names:
            raise BadInput(f"{root} holds {unscaled} and {name}, which has its samples again. Keep one of them.")


def _refuse_validation_within_training(files: Sequence[DataFile]) -> None:
    """LIBSVM's own `NAME.val` is cut from `NAME`, and `NAME.tr` is the rest."""
    by_name = {unpacked_name(file.path): file.path for file in files}
    for part in (file.path for file in files if suffix_of(file.path) == ".val"):
        whole = by_name.get(unpacked_name(part).with_suffix(""))
        if whole and _lines_of(part) <= _lines_of(whole):
            raise BadInput(
                f"Every sample of {part} is also in {whole.name}, and would be trained on. "
                f"Train on {unpacked_name(whole).name}.tr instead, or remove {part.name}."
            )


def _lines_of(path: Path) -> Counter[int]:
    """Count a file's lines by their hashes, since it may be large."""
    with streamed_text(path) as stream:
        return Counter(hash(tuple(words)) for words in map(str.split, stream) if words)


def _as_written(file: DataFile, float_type: str) -> list[Samples]:
    """Return a file's samples, whose columns are the indices in it."""
    portions = []
    for lines, labels, matrix, has_queries in read_libsvm(file.path):
        with np.errstate(over="ignore"):
            values = matrix.data.astype(float_type)
        sizes = np.diff(matrix.indptr).astype(np.int64)
        x = SparseRows.end_to_end(sizes, matrix.indices.astype(np.int32), values, matrix.shape[1])
        notes = [f"Left out of {file.path}: each line's qid."] * has_queries
        samples = Samples(str(file.path), cast(Array, x), labels, file.client_id, file.split, places=lines, notes=notes)
        if not np.isfinite(values).all():
            row = int(x.row_sums(~np.isfinite(values)).astype(bool).argmax())
            raise samples.error(row, f"a value is no finite {float_type}. Fix or remove it.")
        portions.append(samples)
    if not portions:
        raise BadInput(f"{file.path} is empty. Add a line for each sample, or remove the file.")
    return portions


def _renumbered(samples: Samples, indices: range) -> Samples:
    written = cast(SparseRows, samples.x)
    x = written.with_columns(indices)
    if len(x.values) < len(written.values):
        span = f"from {indices[0]} to {indices[-1]:,}"
        samples = samples.with_notes([f"Left out of {samples.origin}: all features but the model's, which run {span}."])
    return replace(samples, x=cast(Array, x), encoding={"first_index": indices[0], "last_index": indices[-1]})
