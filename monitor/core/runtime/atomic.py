"""Writing a file whole or not at all, even if the power fails."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which takes the place of `path` once all is on disk. Until then, what is there stays."""
    if path.exists() and not path.is_file():  # a pipe or a terminal
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft{path.suffix}")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        move_durably(draft, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def move_durably(draft: Path, path: Path) -> None:
    """Rename a file so that after a power failure `path` is either as it was, or whole."""
    _sync(draft)
    draft.replace(path)
    with suppress(OSError):  # some systems can't sync a folder
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
