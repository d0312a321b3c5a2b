"""Telling a file's format from its name and its first bytes. A format that is not read comes with the way in."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mpifed.errors import BadInput
from mpifed.formats.compression import suffix_of, unpacked
from mpifed.formats.text import first_text

_BYTES_TO_JUDGE_BY = 2**14
_LINES_TO_JUDGE_BY = 20
_FILES_TO_JUDGE_BY = 200
_FEW_FILES = 3
_BYTES_OF_A_POINTER = 200


@dataclass(frozen=True)
class Format:
    """A format of files, and how its samples get into a run."""

    name: str
    suffixes: str = ""
    signature: bytes = b""
    """A pattern of the bytes that such a file starts with."""
    kinds: tuple[str, ...] = ()
    """The values of `data.kind` that may read it, the likeliest first."""
    way_in: str = ""
    """What to do, if no kind is plainly the one."""

    def plain_kind(self, path: Path) -> str | None:
        """Return the kind that reads a file or a folder of this format, if only one comes into question."""
        is_plain = not self.way_in or (self is _IMAGE and path.is_dir()) or (self is _HDF5 and _is_tffs(path))
        return self.kinds[0] if is_plain else None

    def refusal(self, path: Path, reader: str) -> BadInput:
        """Say what the path holds, that `reader` does not read it, and what does."""
        kind = self.plain_kind(path)
        advice = f'Set data.kind = "{kind}".' if kind else self.way_in
        objection = f", which {reader} does not read" if reader else ""
        return BadInput(f"{path} holds {self.name}{objection}. {advice}")


def _by_way_of_csv(function: str) -> str:
    return f"Load it with {function}, and save that as CSV."


def _by_way_of_npz(function: str) -> str:
    return f"Load it with {function}, and save the arrays x and y with numpy.savez, or return them from a data.factory."


_TEXT_KINDS = ("text", "csv", "libsvm", "jsonl", "leaf")
_TEXT = Format("plain text", ".txt", kinds=_TEXT_KINDS)
_TABLE = Format("a table as text", ".csv .tsv", kinds=("csv", "text"))
_JSON = Format("JSON", ".json", kinds=("jsonl", "leaf", "text"))
_LEAF = Format("LEAF's JSON", kinds=("leaf",))
_LIBSVM = Format("LIBSVM text", ".svm .libsvm .svmlight", kinds=("libsvm",))
_ARFF = Format("an ARFF table", ".arff", way_in=_by_way_of_csv("scipy.io.arff.loadarff"))
_IMAGE = Format(
    "images",
    ".png .jpg .jpeg .bmp .webp .tif .tiff .ppm .pgm",
    kinds=("image_folder",),
    way_in='Name a folder with a folder for each class, and set data.kind = "image_folder".',
)
_HDF5 = Format(
    "HDF5",
    ".h5 .hdf5",
    rb"\x89HDF",
    kinds=("tff",),
    way_in=f'{_by_way_of_npz("h5py")} For a file of TensorFlow Federated, set data.kind = "tff".',
)
_LFS_POINTER = Format(
    "a pointer of Git LFS in place of the data",
    signature=rb"version https://git-lfs\.",
    way_in="Run `git lfs pull` in its clone, or download the file itself.",
)
_FORMATS = (
    _LFS_POINTER,
    _TABLE,
    _JSON,
    _LIBSVM,
    _ARFF,
    _IMAGE,
    Format("JSON Lines", ".jsonl .ndjson", kinds=("jsonl", "text")),
    Format("a workbook", ".xlsx .xlsm .xlsb .xls .ods", rb"\xd0\xcf\x11\xe0", kinds=("excel",)),
    Format("Parquet", ".parquet .pq", rb"PAR1\x15", kinds=("parquet",)),
    Format("Arrow", ".arrow .feather", rb"ARROW1\0|\xff\xff\xff\xff", kinds=("arrow",)),
    Format("NumPy's npz arrays", ".npz", kinds=("npz",)),
    Format("MATLAB data", ".mat", rb"MATLAB \d", way_in=_by_way_of_npz("scipy.io.loadmat, or h5py for version 7.3")),
    _HDF5,
    Format(
        "IDX",
        signature=rb"\0\0\x08[\x01\x03]\0",
        kinds=("mnist", "fashion_mnist", "emnist"),
        way_in='Name its folder, and set data.kind to "mnist", "fashion_mnist" or "emnist".',
    ),
    Format(
        "audio", ".wav .flac .mp3 .ogg .m4a .aiff", rb"RIFF....WAVE|fLaC\0|OggS\0", way_in=_by_way_of_npz("soundfile")
    ),
    Format("video", ".mp4 .avi .mov .mkv", way_in=_by_way_of_npz("torchcodec")),
    Format("DICOM", ".dcm", rb".{128}DICM", way_in=_by_way_of_npz("pydicom")),
    Format("NIfTI", ".nii", way_in=_by_way_of_npz("nibabel")),
    Format("NetCDF", ".nc", way_in=_by_way_of_npz("xarray")),
    Format("TFRecord", ".tfrecord .tfrecords", way_in=_by_way_of_npz("TensorFlow")),
    Format("a single NumPy array", ".npy", rb"\x93NUMPY", way_in=_by_way_of_npz("numpy.load")),
    Format("tensors of torch's", ".pt .pth", way_in=_by_way_of_npz("torch.load, if you trust it")),
    Format("a pickle", ".pkl .pickle", rb"\x80[\x02-\x05]", way_in=_by_way_of_npz("pickle, if you trust it")),
    Format("Stata data", ".dta", way_in=_by_way_of_csv("pandas.read_stata")),
    Format("SPSS data", ".sav", way_in=_by_way_of_csv("pandas.read_spss")),
    Format("SAS data", ".sas7bdat .xpt", way_in=_by_way_of_csv("pandas.read_sas")),
    Format("R data", ".rds .rdata .rda", way_in=_by_way_of_csv("R")),
    Format("XML", ".xml", way_in=_by_way_of_csv("pandas.read_xml")),
    Format("an SQLite database", ".sqlite .sqlite3", rb"SQLite format 3\0", way_in=_by_way_of_csv("pandas.read_sql")),
    Format("an archive", ".zip .tar .tgz .7z .rar .zst", rb".{257}ustar", way_in="Unpack it, and name what it holds."),
)
_BY_SUFFIX = {suffix: known for known in _FORMATS for suffix in known.suffixes.split()}
_ZIP = Format(
    "a zip file", kinds=("excel", "npz"), way_in="Unpack it or, for a workbook or an npz file, set data.kind."
)

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_LIBSVM_LINE = re.compile(rf"\s*{_NUMBER}(,\d+)*(\s+qid:\d+)?(\s+\d+:{_NUMBER})+\s*(#.*)?")
_ARFF_START = re.compile(r"(\s*%.*\n)*+\s*@relation\b", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_LEAF_MEMBER = re.compile(r'"user_data"\s*:\s*\{|^\s*\{\s*"(users|num_samples)"\s*:\s*\[\s*["\d]')
_MAY_BE_DATA = re.compile(r"|\.(txt|data?|tab|t|tr|val|train|test|scale|binary|raw|tokens)")


def format_of(path: Path) -> Format | None:
    """Return the format of a file, or of the data in a folder, if that is plain."""
    if not path.is_dir():
        return _format_of_file(path)
    found = [known for known in map(_format_in_folder, islice(_visible_files(path), _FILES_TO_JUDGE_BY)) if known]
    formats = set(found)
    # A folder may also hold a description, a cover picture and its settings.
    for aside in (_TEXT, _IMAGE, _JSON):
        is_many = aside is _IMAGE and found.count(aside) > _FEW_FILES
        if len(formats) > 1 and not is_many:
            formats.discard(aside)
    return formats.pop() if len(formats) == 1 else None


def _is_tffs(path: Path) -> bool:
    return any(path.glob("*_train.h5")) or path.name.endswith("_train.h5")


def _visible_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith((".", "~")))


def _format_in_folder(file: Path) -> Format | None:
    """Look only into those files whose names leave it open."""
    suffix = suffix_of(file)
    if suffix == ".json" or _MAY_BE_DATA.fullmatch(suffix):
        return _format_of_file(file)
    may_be_a_pointer = suffix in _BY_SUFFIX and file.is_file() and file.stat().st_size <= _BYTES_OF_A_POINTER
    if may_be_a_pointer and _format_of_file(file) is _LFS_POINTER:
        return _LFS_POINTER
    return _BY_SUFFIX.get(suffix)


def _format_of_file(file: Path) -> Format | None:
    by_name = _BY_SUFFIX.get(suffix_of(file))
    if not file.is_file():
        return by_name
    try:
        with unpacked(file) as stream:
            start = stream.read(_BYTES_TO_JUDGE_BY)
    except BadInput:  # Its reader says what is wrong.
        return by_name
    signed = [known for known in _FORMATS if known.signature and re.match(known.signature, start, re.DOTALL)]
    if signed:
        # A format may be built on another, as MATLAB's is on HDF5.
        name_says_more = by_name and by_name.way_in and signed[0] is not _LFS_POINTER
        return by_name if name_says_more else signed[0]
    if start.startswith(b"PK\x03\x04"):
        return by_name if by_name not in (None, _TABLE, _JSON) else _ZIP
    text = first_text(start)
    return _format_of_text(text, by_name) if text.strip() and "\0" not in text else by_name


def _format_of_text(text: str, by_name: Format | None) -> Format:
    if _ARFF_START.match(text):
        return _ARFF
    if _JSON_START.match(text):
        if _LEAF_MEMBER.search(text):
            return _LEAF
        return by_name if by_name and "jsonl" in by_name.kinds else _JSON
    whole = text[: max(text.rfind("\n"), 0)] or text.rpartition(" ")[0]  # The end may be cut off.
    lines = [line for line in whole.split("\n") if line.strip() and not line.startswith("#")][:_LINES_TO_JUDGE_BY]
    if 2 * sum(map(bool, map(_LIBSVM_LINE.fullmatch, lines))) > len(lines):
        return _LIBSVM
    return by_name or (_TABLE if _are_rows(lines) else _TEXT)


def _are_rows(lines: list[str]) -> bool:
    """Tell whether the later lines each split into equally many cells, of which some are numbers."""
    later = [re.sub(r'"[^"]*"', "text", line) for line in lines[len(lines) // 2 :]]
    for separator in (",", ";", "\t", "|", None):
        rows = [line.split(separator) for line in later]
        widths = set(map(len, rows))
        have_numbers = all(any(re.fullmatch(_NUMBER, cell.strip()) for cell in row) for row in rows)
        if len(rows) > 1 and len(widths) == 1 and widths != {1} and have_numbers:
            return True
    return False
