"""A node's ranks take its GPUs in turn."""

from mpifed.parallel.devices import choose_device


def test_gpu_choice():
    assert [choose_device("auto", rank, "cuda", 4).index for rank in range(6)] == [0, 1, 2, 3, 0, 1]
    assert [choose_device("cuda", rank, "cuda", 1).index for rank in range(3)] == [0, 0, 0]
    assert choose_device("auto", 1, "cpu", 0).type == choose_device("cpu", 1, "cuda", 4).type == "cpu"
