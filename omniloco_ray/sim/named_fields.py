"""Convert structured arrays to and from dictionaries, so that files do not depend on layouts."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def unpack_fields(records: np.ndarray) -> dict[str, Any]:
    """Return a contiguous copy of each field, in dictionaries nested as the dtype is."""
    parts = {name: records[name] for name in records.dtype.names or ()}
    return {
        n: unpack_fields(part) if part.dtype.names else part.copy() for n, part in parts.items()
    }


def pack_fields(fields: Mapping[str, Any], records: np.ndarray) -> None:
    """Write `fields` into `records`. Missing fields, and the ends of shorter arrays, become 0."""
    for name in records.dtype.names or ():
        if records.dtype[name].base.names:
            pack_fields(fields.get(name, {}), records[name])
        else:
            values, records[name] = np.asarray(fields.get(name, 0)), 0
            records[name][tuple(map(slice, values.shape))] = values
