"""Maps Ascend's memory formats (NC1HWC0, FRACTAL_Z, FRACTAL_NZ) to a tensor's logical axes, without padding."""

import math

from dumpscope.tensors.encoding import Axis, c_axes

Shape = tuple[int, ...]

# What a host shape's axes can stand for. The file does not say, so the first that fits the stored shape is used.
_AXIS_ORDERS = {1: ("C",), 2: ("NC", "CH"), 3: ("CHW", "NCH"), 4: ("NCHW", "NHWC", "HWCN")}


def host_axes(memory_format: str, stored: Shape, host: Shape) -> tuple[Axis, ...] | None:
    """Where each host index lies among the stored elements, or None if that is not known.

    Axes are given only if packing `host` yields exactly `stored`, so every offset lies inside the stored values.
    """
    if 0 in stored or 0 in host:
        return None
    if memory_format == "FRACTAL_NZ":
        return _fractal_nz(stored, host)
    restore = {"NC1HWC0": _nc1hwc0, "FRACTAL_Z": _fractal_z}.get(memory_format)
    for letters in _AXIS_ORDERS.get(len(host), ()):
        lengths = dict(zip(letters, host, strict=True))
        if restore and (axes := restore(stored, *(lengths.get(letter, 1) for letter in "NCHW"))):
            return tuple(axes["NCHW".index(letter)] for letter in letters)
    return None


def _nc1hwc0(stored: Shape, n: int, c: int, h: int, w: int) -> tuple[Axis, ...] | None:
    if len(stored) != 5 or stored[:4] != (n, _blocks(c, stored[4]), h, w):
        return None
    c1, c0 = stored[1], stored[4]
    return Axis(c1 * h * w * c0), Axis(1, c0, h * w * c0), Axis(w * c0), Axis(c0)


def _fractal_z(stored: Shape, n: int, c: int, h: int, w: int) -> tuple[Axis, ...] | None:
    if len(stored) != 4 or stored[:2] != (_blocks(c, stored[3]) * h * w, _blocks(n, stored[2])):
        return None
    c0, plane = stored[3], math.prod(stored[1:])
    return Axis(c0), Axis(1, c0, h * w * plane), Axis(w * plane), Axis(plane)


def _fractal_nz(stored: Shape, host: Shape) -> tuple[Axis, ...] | None:
    if len(stored) < 4 or len(host) < 2 or math.prod(stored[:-4]) != math.prod(host[:-2]):
        return None
    n1, m1, m0, n0 = stored[-4:]
    if (m1, n1) != (_blocks(host[-2], m0), _blocks(host[-1], n0)):
        return None
    batch = c_axes((*host[:-2], n1 * m1 * m0 * n0))[:-1]
    return *batch, Axis(n0), Axis(1, n0, m1 * m0 * n0)


def _blocks(length: int, block: int) -> int:
    return -(-length // block)
