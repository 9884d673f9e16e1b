"""The decorator of every numba kernel.

numba notices changes only in a cached kernel's own file, so kernels that call each other share a file.
"""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

# The package's own folder may be read-only.
numba.config.CACHE_DIR = numba.config.CACHE_DIR or user_cache_dir("epipore", version=version("epipore"))


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use and keep the code on disk. `options` are those of `numba.njit`."""
    compile_lazily = numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options})
    return cast(Callable[[Function], Function], compile_lazily)
