"""Arrow files, such as those in a folder from Hugging Face's `save_to_disk`."""

import json
from collections.abc import Sequence
from pathlib import Path

from mpifed.data.readers.parquet import Parquet
from mpifed.errors import BadInput, blamed_on
from mpifed.formats.arrow_files import ArrowFile
from mpifed.formats.text import read_text

_STATE = "state.json"
_RECORDS = (_STATE, "dataset_info.json", "dataset_dict.json")


class Arrow(Parquet):
    """A table with Parquet's typed columns, in Arrow's own layout."""

    suffixes = (".arrow", ".feather")
    layout = ArrowFile

    def bookkeeping(self, files: Sequence[Path]) -> set[Path]:
        """`map` and `filter` leave their results beside a saved set, so only the shards that it lists are its data."""
        shards = {file.parent: _shards(file) for file in files if file.name == _STATE}
        others = {file for file in files if file.parent in shards and file not in shards[file.parent]}
        return others | {file for file in files if file.name in _RECORDS}


def _shards(state_file: Path) -> set[Path]:
    cure = "Save the set again with save_to_disk."
    with blamed_on(f"{state_file} lists no files", cure):
        state = json.loads(read_text(state_file))
        shards = {state_file.with_name(entry["filename"]) for entry in state["_data_files"]}
    if state.get("_indices_data_files"):
        raise BadInput(f"{state_file.parent} is a selection of rows, as an old version of datasets saved it. {cure}")
    if missing := sorted(shard for shard in shards if not shard.exists()):
        raise BadInput(f"{missing[0]} is missing, though {_STATE} lists it. Copy the whole folder again.")
    return shards
