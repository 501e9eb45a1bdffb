"""Elementary functions of vectors, to float32 accuracy. Calls to libm would be 15 times slower."""

import math

from numba.extending import register_jitable

from kweave.kernels.cpu.simd import Vector, add_to_exponent, if_less, magnitude

LN2 = math.log(2)
LOG2_E = 1 / LN2
_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer, which lands in the lowest bits

inlined = register_jitable(forceinline=True, error_model="numpy")


@inlined
def exp2(x: Vector) -> Vector:
    """Exactly 1 at 0, so that slow decays do not drift. Never under 2^-64, as denormal products are slow."""
    x = if_less(x, -64, -64, x)
    x = if_less(127, x, 127, x)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    power = 1 + f * (
        0.693146978 + f * (0.24022242 + f * (0.0555073375 + f * (0.00967151668 + f * 0.00132647388)))
    )
    return add_to_exponent(power, rounded)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp2(x * -LOG2_E))


@inlined
def softplus(x: Vector) -> Vector:
    """max(x, 0) + log(1 + t) with t = exp(-|x|), by the series of 2 atanh(t / (2 + t))."""
    t = exp2(magnitude(x) * -LOG2_E)
    s = t / (2 + t)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return if_less(x, 0, 0, x) + s * series
