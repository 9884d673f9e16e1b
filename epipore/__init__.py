"""epipore: RNA editing, modification and turnover analysis.

`run` analyses files on this machine, and `Client` talks to a server.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epipore.client import Client
    from epipore.errors import EpiporeError, ServerError
    from epipore.notebook import Result, run

__all__ = ["Client", "EpiporeError", "Result", "ServerError", "run"]
_HOMES = {
    "Client": "client",
    "Result": "notebook",
    "run": "notebook",
    "EpiporeError": "errors",
    "ServerError": "errors",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the command starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'epipore' has no attribute '{name}'")
    return getattr(import_module(f"epipore.{_HOMES[name]}"), name)
