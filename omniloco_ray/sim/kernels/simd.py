"""A numba number type that holds 16 float32 values in a vector register.

Code written for one robot or one ray, without branches on its values, then handles 16 at the same
cost. `Lanes` has arithmetic, `min`, `max`, `abs`, `math.sqrt`, and comparisons whose results `&`
combines and `where` takes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

WIDTH = 16
VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class LanesType(types.Type):
    """The numba type. Scalars convert to it by broadcasting."""

    def __init__(self) -> None:
        super().__init__("Lanes")

    def can_convert_from(self, context: Any, other: types.Type) -> Any:
        return (
            Conversion.safe
            if isinstance(other, types.Float | types.Integer | types.Boolean)
            else None
        )

    def unify(self, context: Any, other: types.Type) -> Any:
        return self if self.can_convert_from(context, other) else None


Lanes = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, VECTOR)


@lower_cast(types.Float, LanesType)
@lower_cast(types.Integer, LanesType)
@lower_cast(types.Boolean, LanesType)
@lower_cast(types.IntegerLiteral, LanesType)
def _broadcast(context: Any, builder: Any, source: types.Type, _: LanesType, value: Any) -> Any:
    number = context.cast(builder, value, source, types.float32)
    first = builder.insert_element(VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _register_operation(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Type and lower `function` for calls in which an argument is `Lanes`."""

    def type_unary(a: types.Type) -> Any:
        return Lanes if a == Lanes else None

    def type_binary(a: types.Type, b: types.Type) -> Any:
        return Lanes(Lanes, Lanes) if Lanes in (a, b) else None

    type_callable(function)(lambda context: type_unary if arity == 1 else type_binary)
    lower_builtin(function, *[LanesType] * arity)(
        lambda context, builder, signature, values: emit(builder, *values)
    )


def _call_llvm(name: str, builder: Any, value: Any) -> Any:
    suffix = {VECTOR: f"v{WIDTH}f32", ir.FloatType(): "f32", ir.DoubleType(): "f64"}[value.type]
    signature = ir.FunctionType(value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, [value])


def _make_selection(test: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), a, b)


def _make_comparison(test: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(test, a, b), VECTOR)


def _is_set(builder: Any, flags: Any) -> Any:
    return builder.fcmp_ordered("!=", flags, VECTOR(None))


def _emit_conjunction(builder: Any, a: Any, b: Any) -> Any:
    return builder.uitofp(builder.and_(_is_set(builder, a), _is_set(builder, b)), VECTOR)


for _name, _emit in {
    "add": ir.IRBuilder.fadd,
    "sub": ir.IRBuilder.fsub,
    "mul": ir.IRBuilder.fmul,
    "truediv": ir.IRBuilder.fdiv,
}.items():
    _register_operation(getattr(operator, _name), 2, _emit)
    _register_operation(getattr(operator, f"i{_name}"), 2, _emit)
# A comparison gives 1.0 or 0.0 in each lane.
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _register_operation(getattr(operator, _name), 2, _make_comparison(_symbol))
_register_operation(operator.and_, 2, _emit_conjunction)
_register_operation(min, 2, _make_selection("<"))
_register_operation(max, 2, _make_selection(">"))
_register_operation(operator.neg, 1, ir.IRBuilder.fneg)
_register_operation(abs, 1, lambda builder, a: _call_llvm("fabs", builder, a))
_register_operation(math.sqrt, 1, lambda builder, a: _call_llvm("sqrt", builder, a))


@intrinsic
def where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """Return `a` where `condition` holds and `b` elsewhere, for `Lanes` or scalars."""
    vectorised = Lanes in (condition, a, b)
    result = Lanes if vectorised else typing.unify_types(a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_is_set(builder, values[0]) if vectorised else values[0], *values[1:])

    return result(Lanes if vectorised else types.boolean, result, result), emit


@intrinsic
def is_any_lane_set(typing: Any, condition: Any) -> Any:
    """Return whether `condition` holds in at least one lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(_is_set(builder, values[0]), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(Lanes), emit


@intrinsic
def round_to_nearest(typing: Any, number: Any) -> Any:
    """Round a float or `Lanes` to an integer value, keeping its type."""
    return number(number), lambda context, builder, _, values: _call_llvm("rint", builder, *values)


@intrinsic
def to_float32(typing: Any, number: Any) -> Any:
    """Narrow a scalar to float32. `Lanes` are returned unchanged."""
    result = Lanes if number == Lanes else types.float32
    return result(result), lambda context, builder, _, values: values[0]


def _get_packet_pointer(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [values[1]])


def _is_float32_row(array: Any) -> bool:
    return bool((array.dtype, array.ndim, array.layout) == (types.float32, 1, "C"))


@intrinsic
def load_packet(typing: Any, array: Any, packet: Any) -> Any:
    """Return elements `WIDTH * packet` onward of a contiguous float32 array as `Lanes`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_packet_pointer(context, builder, array, values), align=4)

    return (Lanes(array, types.intp), emit) if _is_float32_row(array) else None


@intrinsic
def store_packet(typing: Any, array: Any, packet: Any, lanes: Any) -> Any:
    """Write `lanes` to elements `WIDTH * packet` onward of a contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _get_packet_pointer(context, builder, array, values), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.intp, Lanes), emit) if _is_float32_row(array) else None


@intrinsic
def gather_values(typing: Any, array: Any, index: Any) -> Any:
    """Return the elements of a contiguous float32 array at a float index, or at `Lanes` of them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data

        def load_element(position: Any) -> Any:
            return builder.load(builder.gep(data, [builder.fptosi(position, ir.IntType(32))]))

        if index != Lanes:
            return load_element(values[1])
        result = VECTOR(None)
        for lane in map(ir.IntType(32), range(WIDTH)):
            element = load_element(builder.extract_element(values[1], lane))
            result = builder.insert_element(result, element, lane)
        return result

    result_type = Lanes if index == Lanes else types.float32
    return (result_type(array, index), emit) if _is_float32_row(array) else None


def round_up_to_packets(count: int) -> int:
    """Return the smallest multiple of `WIDTH` that is at least `count`."""
    return -(-count // WIDTH) * WIDTH
