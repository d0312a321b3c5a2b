"""The numbers that the kernels take from the rest of mpifed.

Numba bakes them into the machine code, so their values are part of the key of the cached kernels.
"""

from mpifed.engine import solvers, store
from mpifed.randomness import Purpose

ADAM_EPSILON = solvers.ADAM_EPSILON
CROP_PADDING = store.CROP_PADDING
PURPOSE_AUGMENT = int(Purpose.AUGMENT)
PURPOSE_BATCH = int(Purpose.BATCH)
PURPOSE_SHUFFLE = int(Purpose.SHUFFLE)
