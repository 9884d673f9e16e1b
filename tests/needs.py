"""What a test needs from the machine may be absent on a laptop, but never in CI."""

import os
import shutil

import pytest


def absent(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def program(name):
    return shutil.which(name) or absent(f"the program {name}")
