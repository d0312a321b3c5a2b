"""The activations out = x gate(x), whose gate rises from 0 to 1. Their dx takes the place of dout.

| Layer            | gate                                              |
| SiLU             | sigmoid(x)                                        |
| GELU             | Phi(x), the standard normal distribution function |
| GELU, tanh form  | sigmoid(sqrt(8 / pi) (x + 0.044715 x^3))          |
"""

import math
from typing import Any

from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.elementary import exp
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import Vector, fma, inlined, is_float32, lanes, load, splat, store, where
from mpifed.engine.compiled.program import LayerKind

_ROOT_8_OVER_PI = math.sqrt(8 / math.pi)
_CUBIC = 0.044715
_DENSITY_AT_0 = 1 / math.sqrt(2 * math.pi)
_TAIL_SERIES = (
    0.9704512045660766,
    -0.7517088168395706,
    0.22219355567525104,
    -0.048517753260446085,
    0.006925920496242481,
    -0.00032059847439814995,
    -0.00010054739163210679,
    1.8903369019706965e-05,
    1.010356885474631e-06,
    -6.145334749397824e-07,
    -3.3810201200691756e-09,
    2.0686508061742833e-08,
    -1.1282603632469507e-10,
    -7.774015228388695e-10,
    -9.941424191404708e-12,
    3.174482949858303e-11,
    1.842480684470494e-12,
    -1.3128616466710965e-12,
    -1.7415362652654813e-13,
    4.9072740317044244e-14,
    1.2931384326165576e-14,
    -1.2180663521726341e-15,
    -8.052147372620933e-16,
    -2.8604941442616213e-17,
)
"""The Chebyshev series of Phi(-a) exp(a^2 / 2) (a + 4), as a function of (a - 4) / (a + 4)."""
_TERMS_FOR_FLOAT32 = 11


def forward(layer: Any, batch: BatchPass) -> None:
    x = region(batch, layer.input)
    out = region(batch, layer.output)
    size = layer.input_size * batch.pitch
    kind = layer.kind
    for i in range(0, size, lanes(x)):
        value = load(x, i, size)
        gate, _ = _gate_and_slope(kind, value)
        store(out, i, size, value * gate)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    x = region(batch, layer.input)
    dout = region(batch, layer.output_gradient)
    size = layer.input_size * batch.pitch
    kind = layer.kind
    for i in range(0, size, lanes(x)):
        value = load(x, i, size)
        gate, slope = _gate_and_slope(kind, value)
        store(dout, i, size, load(dout, i, size) * fma(value, slope, gate))


@inlined
def _gate_and_slope(kind: int, x: Vector) -> Any:
    if kind == LayerKind.SILU:
        return _sigmoid_and_slope(x)
    if kind == LayerKind.GELU:
        return _phi_and_slope(x)
    square = x * x
    gate, slope = _sigmoid_and_slope(_ROOT_8_OVER_PI * x * fma(_CUBIC, square, 1.0))
    return gate, slope * _ROOT_8_OVER_PI * fma(3 * _CUBIC, square, 1.0)


@inlined
def _sigmoid_and_slope(x: Vector) -> tuple[Vector, Vector]:
    """Work from exp(-|x|), which cannot overflow."""
    small = exp(where(x < 0.0, x, 0.0 - x))
    upper = 1.0 / (1.0 + small)
    lower = small * upper
    return where(x < 0.0, lower, upper), lower * upper


@inlined
def _phi_and_slope(x: Vector) -> tuple[Vector, Vector]:
    """Sum the tail's series by Clenshaw's recurrence."""
    a = where(x < 0.0, 0.0 - x, x)
    reciprocal = 1.0 / (a + 4.0)
    t = (a - 4.0) * reciprocal
    latest = splat(x, 0.0)
    earlier = splat(x, 0.0)
    for degree in range((_TERMS_FOR_FLOAT32 if is_float32(x) else len(_TAIL_SERIES)) - 1, 0, -1):
        earlier, latest = latest, fma(2.0 * t, latest, _TAIL_SERIES[degree] - earlier)
    series = fma(t, latest, _TAIL_SERIES[0] - earlier)
    bell = exp(-0.5 * x * x)
    tail = series * reciprocal * bell
    return where(x < 0.0, tail, 1.0 - tail), _DENSITY_AT_0 * bell
