"""The limits on the numbers and shapes that a file may claim."""

import math

from dumpscope.errors import Unreadable

INT64_END = 1 << 63
_MOST_AXES = 64


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < INT64_END


def checked_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or not all(map(is_count, shape)):
        raise Unreadable("its shape is not a list of lengths; save it again")
    if len(shape) > _MOST_AXES:
        raise Unreadable(f"it has {len(shape):,} axes, and the limit is {_MOST_AXES}; save it with fewer")
    # The widest item has 16 bytes, and the count of bytes is stored too.
    if math.prod(filter(None, shape)) * 16 >= INT64_END:
        raise Unreadable("its shape claims more elements than any file holds; save it again")
    return tuple(shape)
