"""The kind of CPU that kernels are compiled for."""

import os

from llvmlite import binding

from mpifed.errors import BadInput


def vector_bits() -> int:
    if (asked := os.environ.get("MPIFED_VECTOR_BITS")) is None:
        features = binding.get_host_cpu_features()
        return 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    if asked not in ("128", "256", "512"):
        raise BadInput(f"MPIFED_VECTOR_BITS is {asked!r}. Set it to 128, 256 or 512, or unset it.")
    return int(asked)


def description() -> list[object]:
    return [binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), vector_bits()]
