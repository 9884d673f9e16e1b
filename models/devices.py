"""Whether this machine can run the stages that want a GPU."""

from pathlib import Path


def cuda_is_available() -> bool:
    """Asks the driver first, so that a machine without one never waits for torch."""
    if not Path("/dev/nvidiactl").exists() and not Path("/dev/dxg").exists():
        return False
    import torch
    from numba import cuda

    return bool(torch.cuda.is_available() and cuda.is_available())
