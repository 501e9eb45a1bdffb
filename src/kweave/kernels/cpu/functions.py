"""Elementary functions of vectors, to float32 accuracy. Calls to libm would be 15 times slower."""

import math

from numba.extending import register_jitable

from kweave.kernels.cpu.simd import Vector, add_to_exponent, if_less, magnitude, multiply_add

LN2 = math.log(2)
LOG2_E = 1 / LN2
_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer, which lands in the lowest bits
_NORMAL_REACH = 5.4  # the normal distribution's tails beyond this are lost in rounding

inlined = register_jitable(forceinline=True, error_model="numpy")


@inlined
def exp2_of_product(x: Vector, y: Vector) -> Vector:
    """2^(x y), for x y from -1e9 to 127.

    It is exactly 1 at 0, so that slow decays do not drift, and stops near 2^-64, as denormals are slow.
    """
    rounded = multiply_add(x, y, _ROUNDER)
    f = multiply_add(x, y, _ROUNDER - rounded)
    fit = 0.693146978 + f * (0.24022242 + f * (0.0555073375 + f * (0.00967151668 + f * 0.00132647388)))
    return add_to_exponent(1 + f * fit, _at_least(rounded, _ROUNDER - 64))


@inlined
def _at_least(x: Vector, least: float) -> Vector:
    return if_less(x, least, least, x)


@inlined
def _at_most(x: Vector, most: float) -> Vector:
    return if_less(most, x, most, x)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp2_of_product(_at_least(_at_most(x, 80), -80), -LOG2_E))


@inlined
def softplus(x: Vector) -> Vector:
    """max(x, 0) + log(1 + t) with t = exp(-|x|), by the series of 2 atanh(t / (2 + t))."""
    t = exp2_of_product(_at_most(magnitude(x), 80), -LOG2_E)
    s = t / (2 + t)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return _at_least(x, 0) + s * series


@inlined
def _normal_cdf(x: Vector) -> Vector:
    """A rational minimax fit, for `x` over -5.4. Its two short chains run side by side."""
    x = _at_most(x, _NORMAL_REACH)
    q = x * x
    high = 0.000392702614 + q * (4.89407648e-06 - q * 1.42204097e-08)
    numerator = 0.398945361 + q * (0.0588969587 + q * (0.00606979131 + q * high))
    denominator = 1 + q * (0.314324822 + q * (0.0425807216 + q * (0.00320535068 + q * 0.000128470689)))
    return 0.5 + x * numerator / denominator


@inlined
def gelu(x: Vector) -> Vector:
    x = _at_least(x, -_NORMAL_REACH)
    return x * _normal_cdf(x)


@inlined
def gelu_slope(x: Vector) -> Vector:
    x = _at_least(_at_most(x, _NORMAL_REACH), -_NORMAL_REACH)
    return _normal_cdf(x) + x * (2 * math.pi) ** -0.5 * exp2_of_product(x, x * (-LOG2_E / 2))
