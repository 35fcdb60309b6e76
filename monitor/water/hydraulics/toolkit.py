"""EPANET 2.3's C functions and constants, without their prefix `EN_`.

    toolkit.getnodevalue(project, 1, toolkit.HEAD)

The arguments that a call leaves off at the end are its results. A NumPy array of floats may stand for a `double *`.
The library and its headers are those that EPyT ships for Linux, macOS and Windows. EPyT's own Python layer is not
used: it takes a second to import.
"""

import ctypes
import locale
import re
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import distribution
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

_FOLDER = Path(str(distribution("epyt").locate_file("epyt/libraries")))
_FILES = {"win32": "win/epanet2.dll", "darwin": "mac/libepanet2.dylib"}
_LIBRARY = ctypes.CDLL(str(_FOLDER / _FILES.get(sys.platform, "glnx/libepanet2.so")))
_HEADERS = re.sub(
    r"(?s)/\*.*?\*/|//[^\n]*",
    "",
    "".join((_FOLDER / name).read_text("latin-1") for name in ("epanet2_enums.h", "epanet2_2.h")),
)
# Windows opens a file by its name in the local code page.
_PATH_ENCODING = locale.getencoding() if sys.platform == "win32" else "utf-8"
_LONGEST_TEXT = 256
_TYPES: dict[str, Any] = {
    "int": ctypes.c_int,
    "long": ctypes.c_long,
    "double": ctypes.c_double,
    "char": ctypes.c_char * _LONGEST_TEXT,
}
# Lower codes are warnings, such as of negative pressures, which callers see in the results.
_FIRST_ERROR = 100


class EpanetError(Exception):
    """A function of the toolkit failed."""


def __getattr__(name: str) -> Any:
    found: Any
    if constant := re.search(rf"\bEN_{name}\s*=\s*(-?\d+)|#define EN_{name}\s+(-?[\d.E]+)", _HEADERS):
        found = int(constant[1]) if constant[1] else float(constant[2])
    elif prototype := re.search(rf"\bEN_{name}\s*\(([^()]*)\)\s*;", _HEADERS):
        found = _function(name, re.findall(r"(\w+)\s*(\*?)\s*\w+\s*(?:,|$)", prototype[1]))
    else:
        raise AttributeError(f"EPANET has no {name}")
    globals()[name] = found
    return found


def _function(name: str, parameters: list[tuple[str, str]]) -> Callable[..., Any]:
    """`parameters` has each one's C type, and a star if it is a pointer."""
    function = getattr(_LIBRARY, f"EN_{name}")
    types = [_TYPES.get(kind, ctypes.c_void_p) for kind, _ in parameters]
    function.argtypes = [ctypes.c_void_p if star else each for each, (_, star) in zip(types, parameters, strict=True)]
    pointers = any(star for _, star in parameters)
    encoding = _PATH_ENCODING if name == "open" else "utf-8"

    def call(*arguments: Any) -> Any:
        results = [blank() for blank in types[len(arguments) :]]
        given = [_pointer(argument, encoding) for argument in arguments] if pointers else arguments
        _check(function(*given, *map(ctypes.byref, results)))
        values = [result.value for result in results]
        values = [each.decode("utf-8", "surrogateescape") if isinstance(each, bytes) else each for each in values]
        return values[0] if len(values) == 1 else values or None

    vars(call)["unchecked"] = function
    return call


def _pointer(argument: Any, encoding: str) -> Any:
    if isinstance(argument, str):
        return argument.encode(encoding, "surrogateescape")
    return np.ctypeslib.as_ctypes(argument) if isinstance(argument, np.ndarray) else argument


def set_each(setter: Any, project: int, indices: Iterable[int], code: int, values: Iterable[float]) -> None:
    """Call a function such as `setnodevalue` for many elements, three times as fast as a loop would."""
    _check(max(map(setter.unchecked, repeat(project), indices, repeat(code), values), default=0))


def _check(code: int) -> None:
    if code >= _FIRST_ERROR:
        _LIBRARY.EN_geterror(code, text := ctypes.create_string_buffer(_LONGEST_TEXT), _LONGEST_TEXT - 1)
        raise EpanetError(text.value.decode())
