"""Stack allocation and whole-record operations, which numba lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE_POINTER = ir.IntType(8).as_pointer()


@intrinsic
def allocate_record(typing: Any, dtype: Any) -> Any:
    """Return a zeroed record of a structured dtype on the calling function's stack."""
    record = dtype.dtype

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        storage = cgutils.alloca_once(builder, ir.IntType(64), -(-record.size // 8))
        cgutils.memset(builder, storage, cgutils.intp_t(record.size), 0)
        return builder.bitcast(storage, context.get_value_type(record))

    return record(dtype), emit


@intrinsic
def clear_record(typing: Any, record: Any) -> Any:
    """Set every field of `record` to zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cgutils.memset(builder, values[0], cgutils.intp_t(record.size), 0)
        return context.get_dummy_value()

    return types.none(record), emit


@intrinsic
def copy_record(typing: Any, target: Any, source: Any) -> Any:
    """Copy `source` into `target`, which has the same dtype."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [builder.bitcast(value, _BYTE_POINTER) for value in values]
        cgutils.raw_memcpy(builder, *pointers, cgutils.intp_t(target.size), 1)
        return context.get_dummy_value()

    return types.none(target, target), emit


@intrinsic
def get_float_pointer(typing: Any, record: Any) -> Any:
    """Return `record` as a flat array of its first field's type, without bounds."""
    pointer = types.CPointer(record.members[0][1])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(pointer))

    return pointer(record), emit
