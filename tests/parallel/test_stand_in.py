"""The stand-in counts the messages that a real rank would send."""

import numpy as np

from mpifed.parallel.stand_in import StandInWorld


def test_a_long_allreduce_counts_as_several_with_the_same_bytes():
    world = StandInWorld(size=8)
    values = np.zeros(5 * 2**19, np.int64)
    world.allreduce(values)
    assert world.traffic.messages == 3 * 2 * 3  # three pieces, each up and down a tree of three levels
    assert world.traffic.bytes == 2 * values.nbytes * 7 / 8
