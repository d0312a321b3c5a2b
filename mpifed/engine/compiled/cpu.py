"""The kind of CPU that kernels are compiled for."""

import os

from llvmlite import binding

from mpifed.errors import BadInput


def vector_bits() -> int:
    """Return the width of the kernels' vectors: the widest that this CPU has, unless MPIFED_VECTOR_BITS is set."""
    asked = os.environ.get("MPIFED_VECTOR_BITS")
    if asked is not None:
        if asked not in ("128", "256", "512"):
            raise BadInput(f"MPIFED_VECTOR_BITS is {asked!r}. Set it to 128, 256 or 512, or unset it.")
        return int(asked)
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return 512
    return 256 if features.get("avx") else 128


def description() -> list[object]:
    """Return all that the machine code assumes of the CPU."""
    return [binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), vector_bits()]
