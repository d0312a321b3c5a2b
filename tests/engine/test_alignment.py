"""Every row that an engine gets starts on a cache line, wherever its memory came from."""

import numpy as np
import pytest
import torch

from mpifed.engine.alignment import aligned, empty_block


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_in_numpys_memory_are_aligned_too(dtype):
    values = np.arange(100, dtype=dtype)
    for first in range(16):
        rows = torch.from_numpy(values[first : first + 64]).view(2, 32)
        assert aligned(rows).equal(rows)
        assert all(row.data_ptr() % 64 == 0 for row in aligned(rows))


def test_a_block_is_not_copied():
    rows = empty_block(torch.zeros(3, 21))[1:]
    assert aligned(rows) is rows
