"""A decorator that compiles a loop with Numba. Importing this loads Numba, which takes half a second."""

from collections.abc import Callable
from typing import cast

import numba


def compiled(function: Callable[..., None]) -> Callable[..., None]:
    # Sums may be regrouped into vector lanes; nothing is assumed about NaN or Inf.
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}
    try:
        return cast(Callable[..., None], numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(Callable[..., None], numba.njit(**options)(function))
