"""How Python's arrays reach the kernels, and that nothing else does."""

import numpy as np
import pytest
import torch

from mpifed.engine.compiled.arguments import readable_rows
from mpifed.engine.compiled.loading import load_kernels

TOTAL = np.zeros(5, np.int64)
ROWS = np.ones((3, 5), np.float32)
SCALES = np.ones(3, np.float32)


@pytest.fixture
def add_truncated():
    return load_kernels(torch.float32).add_truncated


@pytest.mark.parametrize("rows", [np.s_[:3, :5], np.s_[1::3, 2:7], np.s_[2::-1, 4:]], ids=["corner", "apart", "back"])
def test_a_view_keeps_its_start_its_shape_and_its_strides(add_truncated, rows):
    view = np.arange(81, dtype=np.float32).reshape(9, 9)[rows]
    total = np.zeros(7, np.int64)
    add_truncated(total[1:6], view, np.array([1, 100, 10_000], np.float32))
    assert total.tolist() == [0, *(view[0] + 100 * view[1] + 10_000 * view[2]), 0]


@pytest.mark.parametrize(
    "scales",
    [
        SCALES.astype(np.float64),
        SCALES.astype(np.int32),
        SCALES.astype(SCALES.dtype.newbyteorder()),
        SCALES[None],
        np.ones(6, np.float32)[::2],
        np.frombuffer(bytes(12), np.float32),
        np.frombuffer(bytearray(13), np.float32, offset=1),
        torch.ones(3),
        np.float32(1),
    ],
    ids=["wider", "integers", "swapped", "matrix", "gaps", "read-only", "unaligned", "tensor", "number"],
)
def test_a_value_of_another_type_is_refused(add_truncated, scales):
    total = TOTAL.copy()
    with pytest.raises(TypeError, match="Value 2 of a kernel"):
        add_truncated(total, ROWS, scales)
    assert not total.any()


@pytest.mark.parametrize("arguments", [(TOTAL, ROWS), (TOTAL, ROWS, SCALES, 1)], ids=["too few", "too many"])
def test_another_number_of_values_is_refused(add_truncated, arguments):
    with pytest.raises(TypeError, match="takes 3 values"):
        add_truncated(*arguments)


def test_a_users_unaligned_rows_reach_the_kernels_as_a_copy(add_truncated):
    rows = torch.frombuffer(bytearray(1001), dtype=torch.float32, offset=1)[:15].view(3, 5).fill_(2)
    total = TOTAL.copy()
    add_truncated(total, readable_rows(rows), SCALES)
    assert total.tolist() == [6] * 5
