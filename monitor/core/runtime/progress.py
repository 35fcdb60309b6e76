"""Progress bars, shown only on a terminal and only once the work has proved slow."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    steps: Iterable[T], description: str, total: float | None = None, size: Callable[[T], float] = lambda _: 1
) -> Iterator[T]:
    """Yield the steps. `size` says how much of the `total` each one is, which by default is their number."""
    with tqdm(steps, description, total=total, disable=None, leave=False, delay=1) as bar:
        for step in steps:
            yield step
            bar.update(size(step))
