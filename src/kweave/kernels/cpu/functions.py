"""Elementary functions of vectors, to float32 accuracy. Calls to libm would be 15 times slower."""

import math

from numba.extending import register_jitable

from kweave.kernels.cpu.simd import Vector, add_to_exponent, if_less, magnitude

LN2 = math.log(2)
LOG2_E = 1 / LN2
_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer, which lands in the lowest bits
_NORMAL_REACH = 5.4  # the normal distribution's tails beyond this are lost in rounding

inlined = register_jitable(forceinline=True, error_model="numpy")


@inlined
def exp2(x: Vector) -> Vector:
    return _exp2_in_range(if_less(127, x, 127, x))


@inlined
def _exp2_in_range(x: Vector) -> Vector:
    """Exactly 1 at 0, so that slow decays do not drift. Never under 2^-64, as denormal products are slow."""
    x = if_less(x, -64, -64, x)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    fit = 0.693146978 + f * (0.24022242 + f * (0.0555073375 + f * (0.00967151668 + f * 0.00132647388)))
    return add_to_exponent(1 + f * fit, rounded)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp2(x * -LOG2_E))


@inlined
def softplus(x: Vector) -> Vector:
    """max(x, 0) + log(1 + t) with t = exp(-|x|), by the series of 2 atanh(t / (2 + t))."""
    t = _exp2_in_range(magnitude(x) * -LOG2_E)
    s = t / (2 + t)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return if_less(x, 0, 0, x) + s * series


@inlined
def _normal_cdf(x: Vector) -> Vector:
    """A rational minimax fit, for `x` over -5.4. Its two short chains run side by side."""
    x = if_less(_NORMAL_REACH, x, _NORMAL_REACH, x)
    q = x * x
    high = 0.000392702614 + q * (4.89407648e-06 - q * 1.42204097e-08)
    numerator = 0.398945361 + q * (0.0588969587 + q * (0.00606979131 + q * high))
    denominator = 1 + q * (0.314324822 + q * (0.0425807216 + q * (0.00320535068 + q * 0.000128470689)))
    return 0.5 + x * numerator / denominator


@inlined
def gelu(x: Vector) -> Vector:
    x = if_less(x, -_NORMAL_REACH, -_NORMAL_REACH, x)
    return x * _normal_cdf(x)


@inlined
def gelu_slope(x: Vector) -> Vector:
    x = if_less(x, -_NORMAL_REACH, -_NORMAL_REACH, x)
    return _normal_cdf(x) + x * _exp2_in_range(x * x * (-LOG2_E / 2) - math.log2(2 * math.pi) / 2)
