"""The tables of a folder, and what their paths say: the split, the client and the values of `key=value` folders."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from mpifed.data.folders.file_clients import splits_and_clients
from mpifed.data.folders.listing import list_folder, with_suffixes
from mpifed.data.splits import TRAIN, splits_of_files
from mpifed.data.tables.other_files import may_be_table, unread_tables
from mpifed.data.tables.settings import TableSettings
from mpifed.errors import BadInput, abridged
from mpifed.formats.compression import have_one_content, unpacked, unpacked_name
from mpifed.formats.text import existing

_BYTES_TO_SORT_BY = 2**16
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class TableFile:
    """One file to read, and what its path says of all its rows."""

    path: Path
    split: int = TRAIN
    client: str | None = None
    folder_values: dict[str, str] = field(default_factory=dict)
    """The columns that Spark, pyarrow and pandas store as `key=value` folders. A gap is an empty text."""


def table_files(
    settings: TableSettings,
    suffixes: Sequence[str],
    vague_suffixes: Sequence[str],
    bookkeeping: Callable[[Sequence[Path]], set[Path]],
) -> tuple[list[TableFile], list[str]]:
    """Return the files to read, and notes that name the rest. `TableReader` explains the arguments."""
    root = existing(settings.path)
    if not root.is_dir():
        if settings.client_per_file:
            raise BadInput(f"data.client_per_file needs a folder of tables, and {root} is a file. Name its folder.")
        return [TableFile(root)], []

    def named(files: Iterable[Path]) -> str:
        return abridged(file.relative_to(root) for file in files)

    listing = list_folder(root)
    aside = bookkeeping(listing.files)
    candidates = [file for file in listing.files if file not in aside]
    tables = [existing(file) for file in with_suffixes(candidates, suffixes)]
    if not tables:
        tables = [existing(file) for file in with_suffixes(candidates, vague_suffixes) if may_be_table(file, settings)]
    if not tables:
        found = named(listing.files) or "nothing"
        raise BadInput(f"{root} holds no *{suffixes[0]} files, but {found}. Check data.path and data.kind.")
    splits, notes = splits_of_files(tables, root, settings.client_per_file)
    _refuse_twins(splits)
    if unread := unread_tables(candidates, tables, root, settings):
        raise BadInput(
            f"{root} also holds {named(unread)}, which data.kind = {settings.kind} does not read. "
            f"Save each as *{suffixes[0]}, or move it out of data.path."
        )
    if copies := _exact_copies(splits, root, settings.client_per_file):
        splits = {file: split for file, split in splits.items() if file not in copies}
        notes.append(f"Left out of {root}, as exact copies of other tables: {named(copies)}.")

    clients: dict[Path, str | None] = {}
    if settings.client_per_file:
        splits, clients = splits_and_clients(splits, root)
    files = [TableFile(file, split, clients.get(file), _folder_values(file, root)) for file, split in splits.items()]
    return files, [*notes, *listing.notes(tables)]


def _refuse_twins(tables: Iterable[Path]) -> None:
    by_stem: dict[Path, Path] = {}
    for file in tables:
        twin = by_stem.setdefault(unpacked_name(file).with_suffix(""), file)
        if twin != file:
            raise BadInput(f"{twin} and {file.name} may be one table, saved twice. Remove one, or rename it.")


def _exact_copies(splits: Mapping[Path, int], root: Path, client_per_file: bool) -> list[Path]:
    """Return the tables that repeat another of their split. Their rows would be both held out and trained on."""
    sizes = {file: file.stat().st_size for file in splits}
    files_of_size = Counter(sizes.values())
    some_are_compressed = any(unpacked_name(file) != file for file in splits)
    suspects = [file for file in splits if files_of_size[sizes[file]] > 1 or some_are_compressed]
    originals: dict[object, list[Path]] = defaultdict(list)
    copies = []
    for file in sorted(suspects, key=lambda file: (len(file.parts), file)):
        with unpacked(file) as stream:
            start = zlib.crc32(stream.read(_BYTES_TO_SORT_BY))
            client = unpacked_name(file).name if client_per_file else None
            key = (splits[file], start, client, *_folder_values(file, root).items())
            # Two clients may have the same samples, but a client's file in a folder below is its backup.
            others = [other for other in originals[key] if not client_per_file or other.parent in file.parents]
            is_copy = any(have_one_content(other, file) for other in others)
        if is_copy:
            copies.append(file)
        else:
            originals[key].append(file)
    return copies


def _folder_values(file: Path, root: Path) -> dict[str, str]:
    values = {}
    for name in file.parent.relative_to(root).parts:
        key, equals_sign, value = name.partition("=")
        if key and equals_sign:
            values[unquote(key)] = "" if value == _HIVE_GAP else unquote(value)
    return values
