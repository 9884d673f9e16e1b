"""The decorator of every numba kernel.

numba notices changes only in a cached kernel's own file, so kernels that call each other share a file.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])


def _cache_folder() -> str:
    """The package's own folder may be read-only, and so may the home of a service's account."""
    with suppress(OSError):
        folder = user_cache_path("epipore", version=version("epipore"), ensure_exists=True)
        if os.access(folder, os.W_OK):
            return str(folder)
    # Cached code gets run, so no other user may be able to write it.
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"epipore-{version('epipore')}-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        if (found := folder.lstat()).st_uid == os.getuid() and not found.st_mode & 0o022:
            return str(folder)
    return tempfile.mkdtemp(prefix="epipore-")


numba.config.CACHE_DIR = numba.config.CACHE_DIR or _cache_folder()


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use and keep the code on disk. `options` are those of `numba.njit`."""
    compile_lazily = numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options})
    return cast(Callable[[Function], Function], compile_lazily)
