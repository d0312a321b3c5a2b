"""The tables of a folder, and what their paths say: the split, the client and the values of `key=value` folders."""

import filecmp
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from mpifed.data.folders.listing import list_folder
from mpifed.data.spelling import words_of
from mpifed.data.splits import TEST, TRAIN, part_in_name, parts_of_files, speaks_of_several_splits, without_split
from mpifed.errors import BadInput, abridged, reading_file
from mpifed.experiment.data import Tabular
from mpifed.formats.text import existing, read_text

_SUFFIXES = {"csv": (".csv", ".tsv"), "jsonl": (".jsonl", ".ndjson", ".json"), "parquet": (".parquet",)}
_ANY_TABLE = re.compile(
    r"\.(csv|tsv|tab|txt|data?|xls[xmb]?|ods|numbers|jsonl?|ndjson|parquet|pq|arrow|feather|arff|sav|dta|sas7bdat)"
    r"(\.(gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
_NO_TABLE = re.compile(r"\.(md|rst|pdf|docx?|html?|names|py|r|sh|ipynb|toml|ya?ml|ini|db|log|out|png|jpe?g|svg)$", re.I)
_DESCRIPTION = re.compile(
    r"(?<![a-z])(read_?me|licen[cs]e|copying|citation|change(s|log)|notes?|description|codebook|dictionary|metadata"
    r"|schema|infos?|config|about|classes|columns|requirements|makefile|\w*sums|success|committed|started"
    r"|trace|checkpoint)(?![a-z])",
    re.IGNORECASE,
)
_MAY_BE_TEXT = re.compile(r"\.(txt|json)$", re.IGNORECASE)
_ROW = re.compile(r"[\s\[+-]*[\d.]+[\s,;|]+[\d.+-].*|\S.*\t.*|[^{\s].*[,;|]\S.*|\[?\{.*\},?")
_BYTES_TO_SORT_BY = 2**16
_BYTES_OF_A_REMARK = 2**14
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class TableFile:
    path: Path
    part: int = TRAIN
    client: str | None = None
    folder_values: dict[str, str] = field(default_factory=dict)
    """The columns that Spark, pyarrow and pandas store as `key=value` folders. A gap is an empty text."""


def table_files(settings: Tabular) -> tuple[list[TableFile], list[str]]:
    """The files to read, and notes that name the rest."""
    root = existing(settings.path)
    if not root.is_dir():
        if settings.client_per_file:
            raise BadInput(f"data.client_per_file needs a folder of tables, and {root} is a file. Name its folder.")
        return [TableFile(root)], []
    listing = list_folder(root)
    suffixes = _SUFFIXES[settings.kind]
    tables = [existing(file) for file in listing.files if file.suffix.lower() in suffixes]
    if not tables:
        found = abridged(file.relative_to(root) for file in listing.files) or "nothing"
        raise BadInput(f"{root} holds no *{suffixes[0]} files, but {found}. Check data.path and data.kind.")
    parts, notes = parts_of_files(tables, root, settings.client_per_file)
    _refuse_twins(list(parts))
    _refuse_other_types(listing.files, tables, root, settings)
    if copies := _copies(parts, root, settings.client_per_file):
        parts = {file: part for file, part in parts.items() if file not in copies}
        names = abridged(file.relative_to(root) for file in copies)
        notes.append(f"Left out of {root}, as exact copies of other tables: {names}.")
    clients: dict[Path, str | None] = dict.fromkeys(parts)
    if settings.client_per_file:
        parts, clients = _clients(parts, root)
    files = [TableFile(file, part, clients[file], _folder_values(file, root)) for file, part in parts.items()]
    return files, [*notes, *listing.notes(tables)]


def _refuse_twins(tables: Sequence[Path]) -> None:
    seen: dict[Path, Path] = {}
    for file in tables:
        twin = seen.setdefault(file.with_suffix(""), file)
        if twin != file:
            raise BadInput(f"{twin} and {file.name} may be one table, saved twice. Remove one, or rename it.")


def _copies(parts: dict[Path, int], root: Path, client_per_file: bool) -> list[Path]:
    """The tables that repeat another of their split byte for byte. Their rows would be both held out and trained on."""
    sizes = {file: file.stat().st_size for file in parts}
    counts = Counter(sizes.values())
    suspects = [file for file in parts if counts[sizes[file]] > 1]
    originals: dict[object, list[Path]] = defaultdict(list)
    copies: list[Path] = []
    for file in sorted(suspects, key=lambda file: (len(file.parts), file)):
        with reading_file(file, f"Cannot read {file}", "Check data.path."), file.open("rb") as stream:
            start = zlib.crc32(stream.read(_BYTES_TO_SORT_BY))
            key = (parts[file], start, *_folder_values(file, root).items(), client_per_file and file.name)
            # Two clients may have the same samples, but a client's file in a folder below is its backup.
            others = [other for other in originals[key] if not client_per_file or other.parent in file.parents]
            is_copy = any(filecmp.cmp(other, file, shallow=False) for other in others)
        (copies if is_copy else originals[key]).append(file)
    return copies


def _refuse_other_types(files: Sequence[Path], tables: Sequence[Path], root: Path, settings: Tabular) -> None:
    """A file is refused if it would have been read, had it been of the right type."""
    stems = {file.with_suffix("") for file in tables}
    others = []
    for file in files:
        is_a_table_already = file.with_suffix("") in stems or file.with_suffix("").with_suffix("") in stems
        if is_a_table_already or _DESCRIPTION.search(file.stem) or _NO_TABLE.search(file.name):
            continue
        if settings.client_per_file or _ANY_TABLE.search(file.name):
            others.append(file)
    others = [file for file in others if not speaks_of_several_splits(file.name)]
    wanted, _ = parts_of_files([*tables, *others], root, settings.client_per_file)
    unread = [file.relative_to(root) for file in others if file in wanted and not _is_a_remark(file, settings)]
    if unread:
        raise BadInput(
            f"{root} also holds {abridged(unread)}, which data.kind = {settings.kind} does not read. "
            f"Save each as *{_SUFFIXES[settings.kind][0]}, or move it out of data.path."
        )


def _is_a_remark(file: Path, settings: Tabular) -> bool:
    """Whether it is a short text, such as a script or a list of sources, with neither a header nor rows."""
    if _ANY_TABLE.search(file.name) and not _MAY_BE_TEXT.search(file.name):
        return False
    if not file.is_file() or not 0 < file.stat().st_size <= _BYTES_OF_A_REMARK:
        return False
    try:
        text = read_text(file)
    except BadInput:
        return False
    if settings.text and file.suffix.lower() == ".txt":  # it may be a client's own text
        return False
    words = set(words_of(text))
    names_the_label = any(words.issuperset(words_of(name)) for name in settings.labels)
    rows = sum(bool(_ROW.fullmatch(line)) for line in text.split("\n"))
    return not names_the_label and rows < 2


def _clients(parts: dict[Path, int], root: Path) -> tuple[dict[Path, int], dict[Path, str | None]]:
    """Each file's split and client. A stem names the client, unless several folders have it, as with `data.csv`."""
    parts, stems = _splits_of_stems(parts)
    folders = {file: "/".join(filter(None, map(without_split, file.parent.relative_to(root).parts))) for file in parts}
    folders_of_stem = defaultdict(set)
    stems_of_folder = defaultdict(set)
    for file in parts:
        folders_of_stem[stems[file]].add(folders[file])
        stems_of_folder[folders[file]].add(stems[file])
    # Folders such as train_data/ and test_files/ differ by more than their split, and still share their clients.
    places = defaultdict(set)
    for file, part in parts.items():
        places[stems[file], part].add(folders[file])
    stems_repeat = any(len(found) > 1 for found in places.values())

    clients: dict[Path, str | None] = {}
    for file, part in parts.items():
        folder, stem = folders[file], stems[file]
        by_folder = bool(folder) and (not stem or (stems_repeat and len(stems_of_folder[folder]) == 1))
        if stems_repeat and folder and not by_folder and len(folders_of_stem[stem]) > 1:
            raise BadInput(
                f"Several folders of {root} have a {file.name}, and {file.parent} has other tables too, so a client "
                "may be a file or a folder. Give the files different names, or name a column as data.client."
            )
        clients[file] = folder if by_folder else stem or None
        if clients[file] is None and part != TEST:
            raise BadInput(f"{file} is named for a split and for no client. Rename it, or unset data.client_per_file.")
    return parts, clients


def _splits_of_stems(parts: dict[Path, int]) -> tuple[dict[Path, int], dict[Path, str]]:
    """`north_train` and `north_test` are two splits of one client, while a lone `test_site` is a client's name."""
    siblings = defaultdict(set)
    for file in parts:
        siblings[file.parent, without_split(file.stem)].add(part_in_name(file.stem))
    come_in_pairs = any(len(found) > 1 for found in siblings.values())
    parts = dict(parts)
    stems = {file: file.stem for file in parts}
    for file in parts:
        part, rest = part_in_name(file.stem), without_split(file.stem)
        is_paired = len(siblings[file.parent, rest]) > 1 or (come_in_pairs and part == TRAIN)
        if part is not None and (is_paired or not rest):
            parts[file] = part
            stems[file] = rest
    return parts, stems


def _folder_values(file: Path, root: Path) -> dict[str, str]:
    pairs = [name.partition("=") for name in file.parent.relative_to(root).parts]
    return {unquote(key): "" if value == _HIVE_GAP else unquote(value) for key, sign, value in pairs if key and sign}
