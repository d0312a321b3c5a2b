"""A new format of table, or a new partition, needs one class and one line of the registry."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import layered
from pyarrow import feather
from table_files import VISITS, read, save

from mpifed.data.federation import federate
from mpifed.data.partitions.dealing import Dealer
from mpifed.data.readers.table import TableReader
from mpifed.data.tables.cells import typed_rows
from mpifed.experiment.registry import PARTS


class Feather(TableReader):
    suffixes = (".feather",)

    def rows(self, file, roles, blank):
        table = feather.read_table(file.path)
        wanted = roles.columns_to_read(file, table.column_names)
        yield typed_rows(roles, blank, table.num_rows, {name: table[name].to_pylist() for name in wanted})


class ByParity(Dealer):
    def deal(self, labels, classes, random):
        return labels % 2


@pytest.mark.parametrize("keys", [{"client": "clinic"}, {"categorical": "auto"}], ids=str)
def test_a_new_format_of_table_gives_what_csv_gives(monkeypatch, keys):
    monkeypatch.setitem(PARTS["data"], "feather", f"{__name__}:Feather")
    VISITS.to_feather("visits.feather")
    assert read("visits.feather", **keys).digest == read(save(VISITS, "visits.csv"), **keys).digest


def test_a_new_partition_deals_the_samples(monkeypatch):
    monkeypatch.setitem(PARTS["partition"], "by_parity", f"{__name__}:ByParity")
    corpus = read(save(VISITS, "visits.csv"), client="clinic")
    federation = federate(layered({"partition": {"kind": "by_parity", "clients": 2}}), corpus)
    assert federation.label_counts(np.arange(2)).tolist() == [[30, 0], [0, 30]]


def test_no_reader_or_partition_imports_a_heavy_library_before_it_reads():
    script = (
        "import sys; from mpifed.experiment.sections import classes_of;"
        "[dict(classes_of(name)) for name in ('data', 'partition')];"
        "print(*{'torch', 'mpi4py', 'numba', 'pandas', 'h5py', 'PIL', 'pyarrow'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).strip()
