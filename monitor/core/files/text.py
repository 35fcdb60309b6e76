"""Users' paths and the text in them."""

import io
import os
from itertools import filterfalse, islice
from pathlib import Path

from monitor.core.errors import InputError

LINES_SAMPLED = 200


def existing_file(path: str | os.PathLike[str], role: str, largest: int | None = None) -> Path:
    file = Path(path)
    if file.is_dir():
        raise InputError(f"the {role} {file} is a folder, not a file")
    if not file.exists():
        raise InputError(f"the {role} {file} does not exist")
    if not file.is_file():
        raise InputError(f"the {role} {file} is a pipe or a device, and can't be read twice; save it as a file")
    if not file.stat().st_size:
        raise InputError(f"the {role} {file} is empty")
    if largest is not None and file.stat().st_size > largest:
        raise InputError(f"the {role} {file} is larger than the limit of {largest >> 20} MiB")
    return file


def encoding_of(content: bytes, name: object) -> str:
    import chardet  # which opening a model doesn't need

    # Thousands of lines of numbers would drown the few names that tell the encoding. UTF-16 has NULs on every line.
    lines = io.BytesIO(content) if b"\0" in content else filterfalse(bytes.isascii, io.BytesIO(content))
    telling = b"".join(islice(lines, LINES_SAMPLED))
    if encoding := chardet.detect(telling, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]:
        return encoding.lower()
    raise InputError(f"{name} is not a text file")
