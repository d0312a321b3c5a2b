"""The exact sum is right to its unit, and has the same bits in any order."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mpifed.parallel.exact_sum import ExactSum

VALUES = st.lists(st.floats(-(2.0**50), 2.0**50, width=32) | st.floats(-1, 1, width=32), min_size=1, max_size=12)
CPU = torch.device("cpu")


def total(values, block, dtype):
    exact = ExactSum(1, len(values), CPU)
    for rows in torch.tensor(values, dtype=dtype)[:, None].split(block):
        assert np.isfinite(exact.add(rows, np.ones(len(rows)))).all()
    return float(exact.value())


@given(VALUES, st.randoms(use_true_random=False), st.integers(1, 5), st.sampled_from([torch.float32, torch.float64]))
def test_the_sum_is_right_and_the_same_in_any_order(values, random, block, dtype):
    values = values if dtype == torch.float32 else [value / 3 for value in values]
    found = total(values, 1, dtype)
    true = sum(map(Fraction, values))
    assert found == total(random.sample(values, len(values)), block, dtype)
    assert abs(found - true) <= 2**-48 * len(values) + 2**-52 * (abs(true) + 2**14)


def test_rows_out_of_range_are_marked():
    rows = torch.tensor([[3.0, 4.0], [np.nan, 0], [np.inf, 0], [1e30, 0]], dtype=torch.float64)
    assert ExactSum(2, 4, CPU).add(rows, np.ones(4)).tolist() == [5, np.inf, np.inf, np.inf]


@given(VALUES)
def test_the_sum_in_single_precision_is_that_in_double_rounded(values):
    exact = ExactSum(1, len(values), CPU)
    exact.add(torch.tensor(values)[:, None], np.ones(len(values)))
    single, double = exact.value(torch.float32), exact.value()
    assert single.dtype == torch.float32
    assert abs(float(single) - float(double)) <= abs(float(double)) * (2.0**-24 + 2.0**-52)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64])
def test_the_sum_in_a_type_too_narrow_for_its_units(dtype):
    exact = ExactSum(1, 2, CPU)
    exact.add(torch.tensor([[3.0], [4.0]]), np.ones(2))
    assert exact.value(dtype).equal(torch.tensor([7], dtype=dtype))
