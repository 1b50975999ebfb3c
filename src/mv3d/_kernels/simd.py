"""Eight numbers at once, inside numba kernels.

LLVM vectorises long loops by itself, but a face's rows and a row's samples are short loops. These types name the
vectors outright, and LLVM lowers them to what the processor has (AVX2, SSE, NEON). A scalar operand stands for
eight copies of itself. Loads and stores check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

LANES = 8

intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


class Lanes(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.element).get_value_type(), LANES))


_INTS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _spread(context: Any, builder: Any, value: Any, given: types.Type, wanted: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _INTS(None))


def _lanewise(build: Callable[..., Any], result: types.Type | None = None) -> Any:
    """An intrinsic of two operands, of which at least one is Lanes."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        lanes = a if isinstance(a, Lanes) else b

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = (_spread(context, builder, *pair, lanes) for pair in zip(values, signature.args, strict=True))
            return build(builder, *operands)

        return (result or lanes)(a, b), generate

    return apply


def _less(builder: Any, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == _FLOATS else builder.icmp_signed)("<", a, b)


def _define(symbol: Callable[..., Any], apply: Any) -> None:
    @overload(symbol)
    def _(a: Any, b: Any) -> Any:
        def call(a: Any, b: Any) -> Any:
            return apply(a, b)

        return call if isinstance(a, Lanes) or isinstance(b, Lanes) else None


_define(operator.add, _lanewise(ir.IRBuilder.fadd))
_define(operator.sub, _lanewise(ir.IRBuilder.fsub))
_define(operator.mul, _lanewise(ir.IRBuilder.fmul))
_define(operator.and_, _lanewise(ir.IRBuilder.and_))
_define(operator.or_, _lanewise(ir.IRBuilder.or_))
_define(operator.lt, _lanewise(_less, Lanes(types.boolean)))
_define(operator.gt, _lanewise(lambda builder, a, b: _less(builder, b, a), Lanes(types.boolean)))
minimum = _lanewise(lambda builder, a, b: builder.select(_less(builder, a, b), a, b))
maximum = _lanewise(lambda builder, a, b: builder.select(_less(builder, b, a), a, b))
add_ints = _lanewise(ir.IRBuilder.add)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0.0, 1.0, … 7.0"""
    return Lanes(types.float32)(), lambda *_: _FLOATS(list(range(LANES)))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], _spread(context, builder, values[2], signature.args[2], a))

    return a(mask, a, b), generate


@intrinsic
def ceil(_: Any, floats: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.module.declare_intrinsic(f"llvm.ceil.v{LANES}f32", fnty=ir.FunctionType(_FLOATS, [_FLOATS]))
        return builder.call(function, values)

    return floats(floats), generate


@intrinsic
def to_ints(_: Any, floats: Any) -> Any:
    return Lanes(types.int32)(floats), lambda context, builder, signature, values: builder.fptosi(values[0], _INTS)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), context.get_value_type(Lanes(array.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array[at : at + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """array[at : at + LANES] = value"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = _spread(context, builder, values[2], signature.args[2], Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, value), generate


@intrinsic
def load_one(_: Any, array: Any, at: Any) -> Any:
    """Copies of array[at]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = signature.args[0].dtype
        address = builder.bitcast(
            _address(context, builder, signature, values), context.get_value_type(element).as_pointer()
        )
        return _spread(context, builder, builder.load(address), element, Lanes(element))

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once or twice as the processor prefers: not for kernels whose bytes are stored."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        return builder.call(builder.module.declare_intrinsic(f"llvm.fmuladd.v{LANES}f32", fnty=kind), values)

    return a(a, b, c), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring array[at] into the second cache. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), ir.IntType(8).as_pointer())
        options = [ir.IntType(32)(own) for own in (0, 2, 1)]  # to read, the level, as data
        kind = ir.FunctionType(ir.VoidType(), [own.type for own in (address, *options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [address, *options])

    return types.void(array, types.intp), generate
