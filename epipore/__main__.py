import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a user's own models.py would hide ours.
    if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
        sys.path.append(sys.path.pop(0))
    from epipore.cli import main

    main()
