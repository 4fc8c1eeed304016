"""Chunked thread-pool map whose results do not depend on the number of threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np
lazy from threadpoolctl import LibController, ThreadpoolController

MAX_CHUNK_COUNT = 32


def map_chunks[Result](
    function: Callable[..., Result], min_chunk_size: int, *arrays: np.ndarray
) -> Iterator[Result]:
    """Yield `function(*chunks)` in order, for chunks of at least `min_chunk_size` rows.

    Chunk boundaries do not depend on the thread count. No thread outlives the call, so the process
    can fork safely afterwards.
    """
    chunk_count = min(max(len(arrays[0]) // min_chunk_size, 1), MAX_CHUNK_COUNT)
    chunk_count = 1 << (chunk_count.bit_length() - 1)  # divides evenly among 2, 4, 8 ... threads
    chunks = [np.array_split(array, chunk_count) for array in arrays]
    thread_count = min(chunk_count, get_thread_limit()) if chunk_count > 1 else 1
    if thread_count == 1:
        yield from map(function, *chunks, strict=True)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(function, *chunks)


def get_thread_limit() -> int:
    """Return the lower of the current thread limits of NumPy's BLAS and of Numba.

    This respects `threadpool_limits`, `OMP_NUM_THREADS` and `NUMBA_NUM_THREADS`. A BLAS that does
    not report its limit counts as one thread.
    """
    blas_limit = min((library.num_threads or 1 for library in _find_blas_libraries()), default=1)
    return min(blas_limit, numba.config.NUMBA_NUM_THREADS)


@cache
def _find_blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
