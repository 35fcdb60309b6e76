"""Arrays as large as the network are kept in single precision, which halves their memory and their time."""

from typing import Any, cast

import numpy as np

from monitor.core.arrays import Floats


def single(array: Any) -> Floats:
    return cast(Floats, np.asarray(array, np.float32))
