"""Numba decorators. Every kernel in somrl is compiled through one of these."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba
import numpy as np

INDEX_DTYPE = np.dtype(np.int64)  # allocation is faster with a dtype than with a scalar type


def jit[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` with Numba, and cache it on disk if a cache directory is writable.

    The cache is not invalidated by edits to other files, so keep callers and callees together.
    """
    options |= {"no_cfunc_wrapper": True}  # needed only by a kernel that is passed as an argument
    compile_function = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return cast(Function, compile_function(cache=True))
    except RuntimeError:  # both the installation and the home directory are read-only
        return cast(Function, compile_function())


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that Numba inlines, to avoid call overhead in an inner loop."""
    return jit(function, inline="always")


def jit_no_refcount[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel without reference counting. It must not allocate arrays."""
    return jit(function, _nrt=False)


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that only other kernels can call. It must not allocate arrays.

    LLVM inlines it, which compiles faster than `jit_inline`.
    """
    return jit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)
