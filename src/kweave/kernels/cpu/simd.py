"""Explicit vectors for Numba, whose own vectoriser gives up on recurrences and reductions.

A `Vector` is 16 float32 lanes, which LLVM maps to one AVX-512, two AVX2 or four NEON registers. It has
Python's arithmetic, with scalars broadcast. Kernels see tensors of up to four axes as one of two views:
indexing `Scalars` gives one element, and indexing `Vectors` gives the 16 that start there. Nothing checks
an index, and the last axis of `Vectors` must be a multiple of 16 long.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

LANES = 16
MAX_AXES = 4

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT32, LANES)


class _VectorType(types.Type):
    pass


class _ViewType(types.Type):
    def __init__(self, item: types.Type) -> None:
        super().__init__(f"View({item})")
        self.item = item


Vector: Any = _VectorType("Vector")
Vectors: Any = _ViewType(Vector)
Scalars: Any = _ViewType(types.float32)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Any) -> None:
        super().__init__(manager, vector, _FLOATS)


@register_model(_ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: Any) -> None:
        axes = types.UniTuple(types.int64, MAX_AXES)
        super().__init__(
            manager, view, [("data", types.CPointer(types.float32)), ("shape", axes), ("strides", axes)]
        )


make_attribute_wrapper(_ViewType, "shape", "shape")


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == Vector else _splat(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        return lambda left, right: Vector if Vector in (left, right) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # "contract" fuses multiplies with adds, and allows no other reordering.
        return getattr(builder, instruction)(
            *_vectors(context, builder, signature.args, values), flags=["contract"]
        )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _primitive(emit: Callable[..., Any], kinds: tuple[Any, ...], result: Any = Vector) -> tuple[Any, Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature.args, values))

    return result(*kinds), lower


@intrinsic
def splat(typing: Any, x: Any) -> Any:
    """`x` in every lane."""
    return _primitive(lambda builder, x: x, (x,))


@intrinsic
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise`, lane by lane."""
    return _primitive(
        lambda builder, left, right, *choices: builder.select(
            builder.fcmp_ordered("<", left, right), *choices
        ),
        (left, right, then, otherwise),
    )


@intrinsic
def magnitude(typing: Any, x: Any) -> Any:
    return _primitive(lambda builder, x: _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, x), (x,))


@intrinsic
def multiply_add(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, for where it matters which product is fused with the sum."""
    return _primitive(
        lambda builder, *xyz: _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *xyz), (x, y, z)
    )


@intrinsic
def add_to_exponent(typing: Any, x: Any, bits: Any) -> Any:
    """`x` times two to the power of the integer in the nine lowest bits of `bits`."""

    def emit(builder: Any, x: Any, bits: Any) -> Any:
        shifted = builder.shl(builder.bitcast(bits, _INTS), _INTS([23] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(x, _INTS), shifted), _FLOATS)

    return _primitive(emit, (x, bits))


@intrinsic
def total(typing: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, x: Any) -> Any:
        result = _call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", _FLOAT, _FLOAT(-0.0), x)
        result.fastmath.add("reassoc")
        return result

    return _primitive(emit, (x,), types.float32)


@intrinsic
def interleaved(typing: Any, x: Any, y: Any) -> Any:
    """The lanes of `x` and `y` in turn, as two vectors."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [n // 2 + n % 2 * LANES for n in range(2 * LANES)]
        halves = [builder.shuffle_vector(*values, _INTS(half)) for half in (order[:LANES], order[LANES:])]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Vector, 2)(x, y), lower


@intrinsic
def scratch(typing: Any, count: Any) -> Any:
    """Room for `count` vectors on the stack, not cleared."""
    return types.CPointer(Vector)(types.int64), lambda context, builder, _, values: builder.alloca(
        _FLOATS, *values
    )


@type_callable(operator.getitem)
def _infer_load(context: Any) -> Any:
    return lambda view, index: view.item if isinstance(view, _ViewType) else None


@type_callable(operator.setitem)
def _infer_store(context: Any) -> Any:
    return lambda view, index, value: (
        types.none if isinstance(view, _ViewType) and value == view.item else None
    )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view_type, index_type = signature.args[:2]
    view = cgutils.create_struct_proxy(view_type)(context, builder, values[0])
    is_tuple = isinstance(index_type, types.BaseTuple)
    *leading, offset = cgutils.unpack_tuple(builder, values[1]) if is_tuple else [values[1]]
    for axis, position in enumerate(leading):
        offset = builder.add(offset, builder.mul(position, builder.extract_value(view.strides, axis)))
    item = context.get_value_type(view_type.item)
    return builder.bitcast(builder.gep(view.data, [offset]), item.as_pointer())


@lower_builtin(operator.getitem, _ViewType, types.Any)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=4)


@lower_builtin(operator.setitem, _ViewType, types.Any, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _address(context, builder, signature, values), align=4)
    return context.get_dummy_value()


@intrinsic
def prefetch(typing: Any, view: Any, index: Any) -> Any:
    """Start loading `view[index]` into the cache. An index past the end does no harm."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        for_reading, keep, as_data = map(_INT32, (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep, as_data)
        return context.get_dummy_value()

    return types.none(view, index), lower
