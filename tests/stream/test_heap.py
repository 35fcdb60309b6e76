import platform
import subprocess
import sys

import pytest

from tests.stream.rig import ROOT

MAPPED_BLOCKS = """
import ctypes
from monitor.stream.worker.heap import tune_allocator

class Info(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 3), ("mapped_blocks", ctypes.c_int), ("after", ctypes.c_int * 6)]

tune_allocator()
info = ctypes.CDLL(None).mallinfo
info.restype = Info
before, fetch = info().mapped_blocks, bytes(8 << 20)
print(info().mapped_blocks - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_block_as_large_as_a_fetch_comes_from_the_heap_and_not_from_fresh_pages():
    assert subprocess.check_output([sys.executable, "-c", MAPPED_BLOCKS], cwd=ROOT, text=True) == "0\n"
