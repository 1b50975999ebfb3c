"""SIMD vectors of eight lanes, for numba kernels.

LLVM vectorises long loops by itself, but a face's rows and a row's samples are short loops. These types name the
vectors outright, and LLVM lowers them to what the processor has (AVX2, SSE, NEON). A scalar operand is
broadcast. Loads and stores check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

LANES = 8

intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


class Vector(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES))


_INTS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _broadcast(context: Any, builder: Any, value: Any, given: types.Type, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _INTS(None))


def _elementwise(build: Callable[..., Any], result: types.Type | None = None) -> Any:
    """An intrinsic of two operands, of which at least one is a Vector."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        vector = a if isinstance(a, Vector) else b

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = (
                _broadcast(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True)
            )
            return build(builder, *operands)

        return (result or vector)(a, b), generate

    return apply


def _less(builder: Any, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == _FLOATS else builder.icmp_signed)("<", a, b)


def _define(symbol: Callable[..., Any], apply: Any) -> None:
    @overload(symbol)
    def _(a: Any, b: Any) -> Any:
        def call(a: Any, b: Any) -> Any:
            return apply(a, b)

        return call if isinstance(a, Vector) or isinstance(b, Vector) else None


_define(operator.add, _elementwise(ir.IRBuilder.fadd))
_define(operator.sub, _elementwise(ir.IRBuilder.fsub))
_define(operator.mul, _elementwise(ir.IRBuilder.fmul))
_define(operator.and_, _elementwise(ir.IRBuilder.and_))
_define(operator.or_, _elementwise(ir.IRBuilder.or_))
_define(operator.lt, _elementwise(_less, Vector(types.boolean)))
_define(operator.gt, _elementwise(lambda builder, a, b: _less(builder, b, a), Vector(types.boolean)))
minimum = _elementwise(lambda builder, a, b: builder.select(_less(builder, a, b), a, b))
maximum = _elementwise(lambda builder, a, b: builder.select(_less(builder, b, a), a, b))
add_ints = _elementwise(ir.IRBuilder.add)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0.0, 1.0, … 7.0"""
    return Vector(types.float32)(), lambda *_: _FLOATS(list(range(LANES)))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], _broadcast(context, builder, values[2], signature.args[2], a))

    return a(mask, a, b), generate


@intrinsic
def ceil(_: Any, floats: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.module.declare_intrinsic(f"llvm.ceil.v{LANES}f32", fnty=ir.FunctionType(_FLOATS, [_FLOATS]))
        return builder.call(function, values)

    return floats(floats), generate


@intrinsic
def to_ints(_: Any, floats: Any) -> Any:
    return Vector(types.int32)(floats), lambda context, builder, signature, values: builder.fptosi(values[0], _INTS)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), context.get_value_type(Vector(array.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array[at : at + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """array[at : at + LANES] = value"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _broadcast(context, builder, values[2], signature.args[2], Vector(array.dtype))
        builder.store(vector, _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, value), generate
