"""Records whose every number is `Lanes`, laid out after a numpy dtype.

A block reads like one record, so the same kernel code serves a block and a plain record.
`get_lane` gives one robot's view of a block, for the code that has to branch.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from omniloco_ray.sim.kernels.simd import VECTOR, WIDTH, Lanes

Fields = tuple[tuple[str, int, tuple[int, ...]], ...]
"""Each field's name, its offset in numbers, and its shape."""


class ViewType(types.Type):
    """A pointer into a block: an array, or a record that can also be indexed as a flat array."""

    def __init__(self, shape: tuple[int, ...], fields: Fields, one_lane: bool) -> None:
        self.shape, self.fields, self.one_lane = shape, fields, one_lane
        super().__init__(f"View({shape}, {len(fields)} fields, {one_lane})")

    @property
    def key(self) -> Any:
        return self.shape, self.fields, self.one_lane

    def get_element_type(self, shape: tuple[int, ...]) -> types.Type:
        """Return the type of a sub-array of `shape`, or of a number if that is empty."""
        if shape:
            return ViewType(shape, (), self.one_lane)
        return types.float64 if self.one_lane else Lanes

    def get_field(self, name: str) -> tuple[int, types.Type]:
        """Return a field's offset in numbers, and its type."""
        return next(
            (offset, self.get_element_type(shape))
            for key, offset, shape in self.fields
            if key == name
        )

    def get_item_type(self, index: types.Type) -> types.Type:
        """Return the type that indexing with an integer or a tuple gives."""
        return self.get_element_type(
            self.shape[len(index) if isinstance(index, types.BaseTuple) else 1 :]
        )


@register_model(ViewType)
class _ViewModel(models.PrimitiveModel):
    def __init__(self, manager: Any, view: ViewType) -> None:
        super().__init__(manager, view, ir.FloatType().as_pointer())


def _offset_pointer(builder: Any, pointer: Any, numbers: Any) -> Any:
    return builder.gep(pointer, [builder.mul(numbers, numbers.type(WIDTH))], inbounds=True)


def _load_value(builder: Any, pointer: Any, value_type: types.Type) -> Any:
    if value_type == Lanes:
        return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()))
    return (
        builder.fpext(builder.load(pointer), ir.DoubleType())
        if value_type == types.float64
        else pointer
    )


def _store_value(
    context: Any, builder: Any, pointer: Any, view: ViewType, value: Any, value_type: types.Type
) -> None:
    value = context.cast(builder, value, value_type, types.float32 if view.one_lane else Lanes)
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()))


def _get_item_pointer(context: Any, builder: Any, argument_types: Any, values: Any) -> Any:
    (view, index_type), (pointer, index) = argument_types[:2], values[:2]
    is_tuple = isinstance(index_type, types.BaseTuple)
    indices = (
        zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
        if is_tuple
        else [(index, index_type)]
    )
    for axis, (value, value_type) in enumerate(indices):
        position = context.cast(builder, value, value_type, types.intp)
        stride = position.type(math.prod(view.shape[axis + 1 :]))
        pointer = _offset_pointer(builder, pointer, builder.mul(position, stride))
    return pointer


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    return lambda view, index: view.get_item_type(index) if isinstance(view, ViewType) else None


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    return lambda view, index, value: types.none if isinstance(view, ViewType) else None


@lower_builtin(operator.getitem, ViewType, types.Any)
def _lower_getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _load_value(
        builder, _get_item_pointer(context, builder, signature.args, values), signature.return_type
    )


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = _get_item_pointer(context, builder, signature.args, values)
    _store_value(context, builder, pointer, signature.args[0], values[2], signature.args[2])
    return context.get_dummy_value()


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = ViewType

    def generic_resolve(self, view: ViewType, name: str) -> types.Type:
        return view.get_field(name)[1]


@lower_getattr_generic(ViewType)
def _lower_getattr(context: Any, builder: Any, view: ViewType, pointer: Any, name: str) -> Any:
    offset, value_type = view.get_field(name)
    return _load_value(
        builder, _offset_pointer(builder, pointer, cgutils.intp_t(offset)), value_type
    )


@lower_setattr_generic(ViewType)
def _lower_setattr(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    view, value_type = signature.args
    pointer = _offset_pointer(builder, values[0], cgutils.intp_t(view.get_field(name)[0]))
    _store_value(context, builder, pointer, view, values[1], value_type)


@intrinsic
def allocate_block(typing: Any, dtype: Any) -> Any:
    """Return a zeroed block of a structured dtype's float64 fields on the caller's stack."""
    record = dtype.dtype
    fields = tuple(
        (name, record.offset(name) // 8, getattr(member, "shape", ()))
        for name, member in record.members
        if getattr(member, "dtype", member) == types.float64
    )
    number_count = record.size // 8

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        storage = cgutils.alloca_once(builder, VECTOR, number_count)
        cgutils.memset(builder, storage, cgutils.intp_t(4 * WIDTH * number_count), 0)
        return builder.bitcast(storage, ir.FloatType().as_pointer())

    return ViewType((number_count,), fields, False)(dtype), emit


@intrinsic
def get_lane(typing: Any, block: Any, index: Any) -> Any:
    """Return one robot's view of a block, whose numbers are plain floats."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]], inbounds=True)

    return ViewType(block.shape, block.fields, True)(block, types.intp), emit
