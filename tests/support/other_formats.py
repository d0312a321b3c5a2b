"""Writers of LIBSVM text, Hugging Face's folders and workbooks, and a set that is too wide to store densely."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa

WIDE = 300_000


def as_libsvm(x, y, first=1):
    pairs = (" ".join(f"{place + first}:{row[place].item()!r}" for place in np.flatnonzero(row)) for row in x)
    return "".join(f"{label} {line}\n" for label, line in zip(y, pairs, strict=True))


def bag_of_words(rows=240, width=WIDE, words=12):
    """Return the indices from 1 of each row's words, their weights, and labels by chance."""
    random = np.random.default_rng(0)
    indices = np.sort([1 + random.choice(width, words, replace=False) for _ in range(rows)])
    indices[0, -1] = width
    return indices, random.integers(1, 9, indices.shape) / 8, random.choice([-1, 1], rows)


def write_bag_of_words(path, indices, values, labels):
    pairs = (" ".join(map("{}:{}".format, *row)) for row in zip(indices, values, strict=True))
    Path(path).write_text("".join(f"{label} {line}\n" for label, line in zip(labels, pairs, strict=True)))
    return str(path)


def save_to_disk(frame, folder, shards=2):
    """Lay a table out as Hugging Face's `Dataset.save_to_disk` does."""
    Path(folder).mkdir(parents=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    names = [f"data-0000{shard}-of-0000{shards}.arrow" for shard in range(shards)]
    for name, rows in zip(names, np.array_split(np.arange(len(frame)), shards), strict=True):
        with pa.ipc.new_stream(f"{folder}/{name}", table.schema) as stream:
            stream.write_table(table.take(rows), max_chunksize=7)
    Path(folder, "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}, indent=2))
    Path(folder, "dataset_info.json").write_text("{}")
    return folder


def with_results(path, results):
    """Give a workbook's formulas their results, in order, as a spreadsheet does when it saves."""
    results = iter(results)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, re.sub(r"</f><v( ?/>|></v>)", lambda _: f"</f><v>{next(results)}</v>", text))
