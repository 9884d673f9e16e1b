"""The progress bar of an analysis. It shows only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Gives a function of the stage's name and the fraction done."""
    with tqdm(
        total=1, bar_format="{desc:<14}{percentage:3.0f}%|{bar}| {elapsed}", disable=None, leave=False
    ) as bar:

        def show(stage: str, fraction: float) -> None:
            bar.n = fraction
            bar.set_description_str(stage)

        yield show
